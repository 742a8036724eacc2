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
    /// Fast, where this argument is a descriptor that is known not to wait.
    FastOnFd(Arg),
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

#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    pub number: u32,
    pub name: &'static str,
    pub handling: Handling,
    pub outputs: &'static [Out],
}

/// Each syscall that may need no stop, with the command in argument 1 if that decides it.
pub fn fast_calls() -> Vec<(Option<u32>, Syscall)> {
    let mut calls = Vec::new();
    for &row in TABLE {
        match row.handling {
            Handling::Fast | Handling::FastOnFd(_) | Handling::FastOpen(_) => calls.push((None, row)),
            Handling::Command(1, u32::MAX, all) => {
                for &(command, _, outputs) in all.iter().filter(|it| commands::FAST.contains(&it.1)) {
                    calls.push((Some(command), Syscall { handling: Handling::FastOnFd(0), outputs, ..row }));
                }
            }
            _ => {}
        }
    }
    calls
}

pub fn lookup(number: u32) -> Option<&'static Syscall> {
    TABLE.binary_search_by_key(&number, |row| row.number).ok().map(|index| &TABLE[index])
}

pub fn name(number: u32) -> String {
    lookup(number).map_or_else(|| format!("syscall {number}"), |row| row.name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_syscall_in_the_kernel_headers_has_its_row() {
        let header = std::fs::read_to_string("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").unwrap();
        let defined = header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '));
        let known: Vec<_> = defined.map(|(name, number)| (name, number.parse::<u32>().unwrap())).collect();
        assert!(known.len() > 300 && TABLE.is_sorted_by_key(|row| row.number));
        // A syscall that is newer than the table is answered with `ENOSYS`.
        for (expected, number) in
            known.into_iter().filter(|(_, number)| *number <= TABLE[TABLE.len() - 1].number)
        {
            assert_eq!(name(number), expected);
        }
    }

    #[test]
    fn fast_rows_write_only_what_the_fast_path_can_copy() {
        let outputs = fast_calls().into_iter().flat_map(|(_, row)| row.outputs);
        outputs.for_each(|out| {
            assert!(matches!(out, Out::Fixed(_, ..=512) | Out::Returned(_, _, 1)), "{out:?}")
        });
    }

    #[test]
    fn the_manual_lists_what_is_not_recorded() {
        let mut groups = std::collections::BTreeMap::<String, Vec<&str>>::new();
        for row in TABLE {
            let answer = match row.handling {
                Handling::Fails(error) => format!("Fails with `{:?}`", nix::errno::Errno::from_raw(error)),
                Handling::Refused(_) => "Ends the recording".into(),
                _ => continue,
            };
            groups.entry(answer).or_default().push(row.name);
        }
        let rows: String =
            groups.iter().map(|(answer, names)| format!("| {answer} | {} |\n", names.join(", "))).collect();
        assert!(include_str!("../../../docs/host.md").contains(&rows), "docs/host.md should hold:\n{rows}");
    }
}
