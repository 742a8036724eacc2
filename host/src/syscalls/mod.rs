//! Every syscall, declared once: how it is recorded, and which memory it writes.

mod commands;
pub mod outputs;
mod table;

pub use table::TABLE;

/// The place of a syscall's argument, from 0.
pub type Arg = usize;

/// Memory that a syscall may write. The first field is always the argument that points to it.
#[derive(Clone, Copy, Debug)]
pub enum Out {
    /// This many bytes.
    Fixed(Arg, u64),
    /// As many items as the result says. The other fields are the room for items, and the bytes of one.
    Returned(Arg, Arg, u64),
    /// A header of this many bytes, then as many items as an argument says, of this many bytes each.
    Counted(Arg, u64, Arg, u64),
    /// As many bytes as the `socklen_t` behind the second argument says, and that too.
    Measured(Arg, Arg),
    /// As many bytes as the result says, spread over the `iovec`s that the second argument counts.
    Vectored(Arg, Arg),
    /// As many bits as the second argument says, in whole words.
    Bits(Arg, Arg),
    /// A byte for each page of the length in argument 1.
    PerPage(Arg),
    /// A received `msghdr`.
    Message(Arg),
    /// As many `mmsghdr`s as the result says, of as many as the second argument says.
    Messages(Arg, Arg),
    /// A header of this many bytes, then as many items as its 32 bits at an offset say, of this many bytes each.
    Flexible(Arg, u64, u64, u64),
    /// A structure that points, at the first offset, to as many bytes as its 32 bits at the second say.
    Pointed(Arg, u64, u64),
}

/// The commands of a syscall such as `ioctl`, each with its name and what it writes.
pub type Commands = &'static [(u32, &'static str, &'static [Out])];

#[derive(Clone, Copy, Debug)]
pub enum Handling {
    /// The kernel does it, and the result is logged.
    Plain,
    /// Plain, and it never waits for another task, so it needs no stop.
    Fast,
    /// Fast, where argument 0 is a descriptor that is known not to wait.
    FastOnFd,
    /// Fast, unless the path in this argument may name a device.
    FastOpen(Arg),
    /// Plain, but what it writes depends on the command in this argument, under this mask.
    Command(Arg, u32, Commands),
    /// The recorder has code for it.
    Own,
    /// It is answered with an error that programs fall back from.
    Fails(i32),
    /// It ends the recording, for this reason.
    Refused(&'static str),
}

#[derive(Debug)]
pub struct Syscall {
    pub number: u32,
    pub name: &'static str,
    pub handling: Handling,
    pub outputs: &'static [Out],
}

impl Syscall {
    pub fn is_fast(&self) -> bool {
        matches!(self.handling, Handling::Fast | Handling::FastOnFd | Handling::FastOpen(_))
    }
}

pub fn lookup(number: u32) -> Option<&'static Syscall> {
    TABLE.binary_search_by_key(&number, |row| row.number).ok().map(|index| &TABLE[index])
}

pub fn name(number: u32) -> String {
    lookup(number).map_or_else(|| format!("syscall {number}"), |row| row.name.to_owned())
}
