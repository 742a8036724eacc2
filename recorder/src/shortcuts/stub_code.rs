//! The machine code of stubs. It leaves the stack alone, and on its way to the trap it keeps the arguments.
//!
//! Another thread, or a signal's handler, may run between any two instructions.

use std::mem::offset_of;

use iced_x86::code_asm::*;
use rewarp_api::plugin::Shortcut;
use rewarp_host::record::TRAP_BYTES;
use rewarp_host::{Error, Result};
use zerocopy::{Immutable, IntoBytes};

/// Where glibc keeps a thread's id.
pub const TID_IN_THREAD_BLOCK: u32 = 0x2d0;
/// The number of entries in a stub's table, which is indexed by the low bits of that id.
pub const WORDS: u64 = 128;

/// A table's entry: the word that the stub writes through its first argument, when thread `tid` calls it.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Word {
    pub tid: i32,
    pub word: u32,
}

/// A launch's configuration, as `<<<...>>>` pushes and pops it. The stubs hold one, and leave any more to the plugin.
#[repr(C)]
struct Configuration {
    /// The thread block of the thread that has pushed it, or null.
    owner: u64,
    /// How many more configurations the owner has since pushed, which the plugin holds.
    later: u64,
    grid_xy: u64,
    block_xy: u64,
    grid_z: u32,
    block_z: u32,
    shared_bytes: u64,
    stream: u64,
}

pub struct Places {
    pub code: u64,
    pub trap: u64,
    pub data: u64,
}

type Assembled = std::result::Result<(), IcedError>;

/// `jmp [pointer]`, which takes the place of a trap.
pub fn jump_through(pointer: u32) -> [u8; TRAP_BYTES] {
    let [first, second, third, fourth] = pointer.to_le_bytes();
    [0xff, 0x24, 0x25, first, second, third, fourth]
}

pub fn assemble(kind: Shortcut, places: &Places) -> Result<Vec<u8>> {
    code_of(kind, places).map_err(|error| Error::Unsupported(format!("cannot assemble a stub: {error}")))
}

fn code_of(kind: Shortcut, places: &Places) -> std::result::Result<Vec<u8>, IcedError> {
    let mut a = CodeAssembler::new(64)?;
    match kind {
        Shortcut::GivesWord(_) => give_word(&mut a, places)?,
        Shortcut::PushesConfiguration => push(&mut a, places)?,
        Shortcut::PopsConfiguration => pop(&mut a, places)?,
        Shortcut::ReturnsZero => {}
    }
    a.xor(eax, eax)?;
    a.ret()?;
    a.assemble(places.code)
}

fn give_word(a: &mut CodeAssembler, places: &Places) -> Assembled {
    a.mov(eax, dword_ptr(TID_IN_THREAD_BLOCK).fs())?;
    a.mov(r11d, eax)?;
    a.and(r11d, WORDS as i32 - 1)?;
    a.mov(r11, qword_ptr(r11 * size_of::<Word>() + places.data as i32))?;
    a.cmp(r11d, eax)?;
    a.jne(places.trap)?;
    a.test(rdi, rdi)?;
    a.jz(places.trap)?;
    a.shr(r11, i32::BITS)?;
    a.mov(dword_ptr(rdi), r11d)
}

/// A field of the [`Configuration`] that `r10` points to.
macro_rules! field {
    ($name:ident) => {
        r10 + offset_of!(Configuration, $name)
    };
}

/// Points `r10` to the configuration, and `r11` to the thread's block.
fn begin(a: &mut CodeAssembler, places: &Places) -> Assembled {
    a.mov(r10d, places.data as u32)?;
    a.mov(r11, qword_ptr(0).fs())
}

fn push(a: &mut CodeAssembler, places: &Places) -> Assembled {
    let mut claimed = a.create_label();
    begin(a, places)?;
    a.xor(eax, eax)?;
    a.lock().cmpxchg(qword_ptr(field!(owner)), r11)?;
    a.je(claimed)?;
    a.cmp(rax, r11)?;
    a.jne(places.trap)?;
    a.inc(qword_ptr(field!(later)))?;
    a.jmp(places.trap)?;

    a.set_label(&mut claimed)?;
    a.mov(qword_ptr(field!(grid_xy)), rdi)?;
    a.mov(dword_ptr(field!(grid_z)), esi)?;
    a.mov(qword_ptr(field!(block_xy)), rdx)?;
    a.mov(dword_ptr(field!(block_z)), ecx)?;
    a.mov(qword_ptr(field!(shared_bytes)), r8)?;
    a.mov(qword_ptr(field!(stream)), r9)
}

fn pop(a: &mut CodeAssembler, places: &Places) -> Assembled {
    let mut latest = a.create_label();
    begin(a, places)?;
    a.cmp(qword_ptr(field!(owner)), r11)?;
    a.jne(places.trap)?;
    a.cmp(qword_ptr(field!(later)), 0)?;
    a.je(latest)?;
    a.dec(qword_ptr(field!(later)))?;
    a.jmp(places.trap)?;

    a.set_label(&mut latest)?;
    let words =
        [(rdi, field!(grid_xy)), (rsi, field!(block_xy)), (rdx, field!(shared_bytes)), (rcx, field!(stream))];
    for (out, word) in words {
        a.mov(rax, qword_ptr(word))?;
        a.mov(qword_ptr(out), rax)?;
    }
    for (size, z) in [(rdi, field!(grid_z)), (rsi, field!(block_z))] {
        a.mov(eax, dword_ptr(z))?;
        a.mov(dword_ptr(size + size_of::<u64>()), eax)?;
    }
    a.mov(qword_ptr(field!(owner)), 0)
}
