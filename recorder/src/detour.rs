//! *Detours*: makes a thread that is stopped at a trap call a function of the program, such as `printf`.
//!
//! The thread's registers are saved, and it is given a return address that holds another trap. There the recorder
//! gets control back, and restores them.

use libc::user_regs_struct;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_host::record::TrapId;
use rewarp_schema::{HostAddr, OperationId};

use crate::catalog::PluginIndex;
use crate::process::{Caller, fatal};

const WORD: u64 = 8;
const STACK_ALIGNMENT: u64 = 16;

/// Where a detour returns to.
pub const RETURNED: TrapId = TrapId(0);
/// The start of the thread that runs callbacks.
pub const WORKER_STARTED: TrapId = TrapId(1);
/// That thread asks for its next callback.
pub const WORKER_IDLE: TrapId = TrapId(2);

/// A call that a thread is making for the recorder.
pub struct Detour {
    pub resume: user_regs_struct,
    pub purpose: Purpose,
}

/// A buffer in the program's memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub at: HostAddr,
    pub len: u64,
}

pub enum Purpose {
    /// The text lies in this buffer, which is free again afterwards.
    Print(Buffer),
    StartWorker,
    DetachWorker,
    Callback {
        plugin: PluginIndex,
        operation: OperationId,
    },
    /// A plugin has asked for the detour while it answered `trap`. It is then asked again, with the `results` of the
    /// call's earlier detours and that of this one.
    Call {
        trap: TrapId,
        results: Vec<u64>,
    },
}

impl Caller<'_> {
    /// Returns `value` from the function whose first instruction the thread is at.
    pub fn emulate_return(&mut self, value: u64) -> Result<(), Fatal> {
        let mut registers = self.program.general_registers();
        let mut target = [0; WORD as usize];
        self.program.read(HostAddr(registers.rsp), &mut target).map_err(fatal)?;
        registers.rax = value;
        registers.rip = u64::from_le_bytes(target);
        registers.rsp += WORD;
        self.program.set_general_registers(&registers);
        Ok(())
    }

    /// Has the thread call `exit` in place of the function whose first instruction it is at.
    pub fn exit(&mut self, status: i32) -> Result<(), Fatal> {
        let mut registers = self.program.general_registers();
        registers.rip = self.libc("exit")?.0;
        registers.rdi = status.cast_unsigned().into();
        self.program.set_general_registers(&registers);
        Ok(())
    }

    pub fn libc(&self, name: &str) -> Result<HostAddr, Fatal> {
        let missing =
            || Fatal(format!("the runtime needs `{name}`, which the program lacks; link it with -pthread"));
        self.space.libc.get(name).copied().ok_or_else(missing)
    }

    /// Sends the thread into a function. It is at the start of a call, so it has no red zone and no vector register
    /// to keep. A function with more than four parameters gets its fifth and sixth from the call that the thread is
    /// in.
    pub fn detour(
        &mut self,
        function: HostAddr,
        arguments: [u64; 4],
        purpose: Purpose,
    ) -> Result<Detour, Fatal> {
        let resume = self.program.general_registers();
        let mut registers = resume;
        // A frame-pointer frame, so that debuggers unwind through the trap that has no CFI.
        let frame = [self.trap_address(RETURNED)?.0, resume.rbp, resume.rip];
        registers.rsp = resume.rsp - resume.rsp % STACK_ALIGNMENT - size_of_val(&frame) as u64;
        self.write(HostAddr(registers.rsp), frame.map(u64::to_le_bytes).as_flattened())
            .map_err(|_| Fatal("a thread's stack overflowed in a runtime call".into()))?;
        [registers.rdi, registers.rsi, registers.rdx, registers.rcx] = arguments;
        registers.rip = function.0;
        registers.rbp = registers.rsp + WORD;
        // A variadic function is told that no vector register holds an argument.
        registers.rax = 0;
        self.program.set_general_registers(&registers);
        Ok(Detour { resume, purpose })
    }
}
