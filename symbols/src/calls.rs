//! Finds the calls that a host thread is in, across the files that its process has mapped.
//!
//! It knows nothing of replay. The caller gives [`Calls`] a way to read memory and a way to find each file, so the
//! checker and the replayer share it.

use std::path::Path;
use std::rc::Rc;

use framehop::FrameAddress;

use crate::python::{Frame, Interpreter, may_be_interpreter};
use crate::stubs::{STUB, is_called_by_stub};
use crate::{Scope, Symbols, Unwinding};

const MOST_FRAMES: usize = 128;

/// A file's symbols, and what to add to its addresses.
#[derive(Clone, Default)]
pub struct Loaded {
    pub symbols: Rc<Symbols>,
    pub bias: u64,
}

impl Loaded {
    /// The symbols of a file whose byte at `offset` is mapped at `address`.
    pub fn mapped(symbols: Rc<Symbols>, offset: u64, address: u64) -> Option<Self> {
        Some(Self { bias: address.wrapping_sub(symbols.address_of_offset(offset)?), symbols })
    }

    pub fn frames(&self, pc: u64) -> Vec<Scope> {
        self.symbols.frames(pc.wrapping_sub(self.bias))
    }
}

/// A stopped process.
pub struct Calls<'a> {
    /// Gives the file that holds an address.
    pub loaded: &'a mut dyn FnMut(u64) -> Loaded,
    /// Returns how many bytes were readable.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> usize,
}

impl Calls<'_> {
    /// Unwinds the stack, and gives the return addresses, innermost first. `at_entry` says that the thread is at a
    /// function's first instruction.
    pub fn return_addresses(&mut self, at: Unwinding, at_entry: bool) -> impl Iterator<Item = u64> {
        self.callers(at, at_entry).map(|caller| caller.pc)
    }

    /// Like `return_addresses`, with the stack pointer and frame pointer that each caller has after the return.
    pub fn callers(&mut self, at: Unwinding, at_entry: bool) -> impl Iterator<Item = Unwinding> {
        let read = self.read;
        let loaded = &mut *self.loaded;
        let word = move |address| {
            let mut bytes = [0; 8];
            if read(address, &mut bytes) < bytes.len() {
                return None;
            }
            Some(u64::from_le_bytes(bytes))
        };
        let mut frame = at;
        let callers = (0..MOST_FRAMES).map_while(move |depth| {
            frame = if depth == 0 && at_entry {
                Unwinding { pc: word(at.sp)?, sp: at.sp.wrapping_add(8), fp: at.fp }
            } else if depth == 0 {
                let Loaded { symbols, bias } = loaded(frame.pc);
                symbols.caller(FrameAddress::InstructionPointer(frame.pc.wrapping_sub(bias)), frame, word)?
            } else {
                // A call may be the last instruction of its file.
                let Loaded { symbols, bias } = loaded(frame.pc.wrapping_sub(1));
                symbols.caller(
                    FrameAddress::from_return_address(frame.pc.wrapping_sub(bias))?,
                    frame,
                    word,
                )?
            };
            Some(frame)
        });
        callers.fuse()
    }

    /// The process's Python interpreter. `files` has the path and the start of each mapping of a file.
    pub fn interpreter<'a>(&mut self, files: impl Iterator<Item = (&'a Path, u64)>) -> Option<Interpreter> {
        files.filter(|(path, _)| may_be_interpreter(path)).find_map(|(_, start)| {
            let Loaded { symbols, bias } = (self.loaded)(start);
            Some(Interpreter::new(symbols.python.clone()?, bias))
        })
    }

    /// Like [`Calls::frames`], for the thread whose `fs` base is `thread_pointer`. If it runs Python, its Python frames
    /// replace the interpreter's native frames and all outside them.
    pub fn frames_with_python(
        &mut self,
        return_addresses: &[u64],
        interpreter: Option<&Interpreter>,
        thread_pointer: u64,
    ) -> Vec<Scope> {
        let (native, python) = self.split_at_python(return_addresses, interpreter, thread_pointer);
        let mut frames = self.frames(native);
        frames.extend(python);
        frames
    }

    /// The two halves of [`Calls::frames_with_python`]: the return addresses whose frames are shown, and the Python
    /// frames that follow those.
    pub fn split_at_python<'a>(
        &mut self,
        return_addresses: &'a [u64],
        interpreter: Option<&Interpreter>,
        thread_pointer: u64,
    ) -> (&'a [u64], Vec<Scope>) {
        let mut python = Vec::new();
        if let Some(reader) = interpreter.map(|it| it.reader(self.read)) {
            python = reader.frames(reader.principal(thread_pointer));
        }
        if python.is_empty() {
            return (return_addresses, Vec::new());
        }
        let is_native = |&&pc: &&u64| (self.loaded)(pc.wrapping_sub(1)).symbols.python.is_none();
        let native = return_addresses.iter().take_while(is_native).count();
        (&return_addresses[..native], python.iter().map(Frame::scope).collect())
    }

    /// The functions that made these calls, up to `main`, without those that a compiler made for a launch.
    pub fn frames(&mut self, return_addresses: &[u64]) -> Vec<Scope> {
        let mut frames = Vec::new();
        let mut is_callers_stub = false;
        for pc in return_addresses.iter().map(|it| it.wrapping_sub(1)) {
            let loaded = (self.loaded)(pc);
            // A stub may be inlined, so look at each inlined frame too. The frames within a stub are dropped with it.
            for frame in loaded.frames(pc) {
                let is_stub =
                    frame.function.contains(STUB) || (is_callers_stub && loaded.is_stub(pc, self.read));
                is_callers_stub = is_called_by_stub(&frame.function);
                if is_stub { frames.clear() } else { frames.push(frame) }
            }
            if loaded.symbols.function(pc.wrapping_sub(loaded.bias)).is_some_and(|it| it.name == "main") {
                break;
            }
        }
        frames
    }
}
