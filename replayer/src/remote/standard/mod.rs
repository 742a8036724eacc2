//! Answers the standard packets, through gdbstub.
//!
//! gdbstub has no hook for LLDB's packets or stop keys, so it is handed one packet at a time, and keeps no state.

// Writes the `support_*` methods by which gdbstub learns of an extension. With `where`, only that target has it.
macro_rules! supports {
    ($($method:ident -> $operations:ty $(where $side:path)?;)*) => {$(
        fn $method(&mut self) -> Option<$operations> {
            $(if !matches!(self.side, $side) { return None; })?
            Some(self)
        }
    )*};
}

mod arch;
mod documents;
mod motion;
mod state;

use std::convert::Infallible;

use gdbstub::conn;
use gdbstub::stub::GdbStub;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::target::TargetError;
use gdbstub::target::ext::breakpoints::BreakpointsOps;
use gdbstub::target::ext::libraries::{LibrariesOps, LibrariesSvr4Ops};
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverrideOps;
use gdbstub::target::ext::{auxv, base, exec_file};

use self::arch::AnyArch;
use super::framing::{MOST_PACKET_BYTES, frame};
use crate::session::{Resume, Session};
use crate::target::{Side, Target, ThreadId};

pub enum Answer {
    Reply(Vec<u8>),
    Resume(Resume),
}

/// Has a fresh gdbstub answer one packet, which is about `thread`.
pub fn answer(session: &mut Session, side: Side, thread: ThreadId, packet: &[u8]) -> Answer {
    let mut stub = Stub { session, side, thread, resume: Resume::default() };
    let mut written = Vec::new();
    let builder = GdbStub::builder(Written(&mut written)).packet_buffer_size(MOST_PACKET_BYTES + 4);
    let mut state = builder.build().ok().and_then(|it| it.run_state_machine(&mut stub).ok());
    for byte in frame(packet) {
        state = match state {
            Some(GdbStubStateMachine::Idle(idle)) => idle.incoming_data(&mut stub, byte).ok(),
            other => other,
        };
    }
    let is_running = matches!(state, Some(GdbStubStateMachine::Running(_)));
    let failed = state.is_none();
    drop(state);
    match written.as_slice() {
        _ if is_running => Answer::Resume(stub.resume),
        [b'+', b'$', payload @ .., b'#', _, _] if !failed => Answer::Reply(payload.into()),
        _ => Answer::Reply(b"E16".into()),
    }
}

struct Written<'a>(&'a mut Vec<u8>);

impl conn::Connection for Written<'_> {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Done {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Done {
        Ok(())
    }
}

struct Stub<'a> {
    session: &'a mut Session,
    side: Side,
    thread: ThreadId,
    resume: Resume,
}

type Done = Result<(), Infallible>;
type Outcome<T> = Result<T, TargetError<Infallible>>;

impl Stub<'_> {
    /// Gives a piece of a document that a debugger reads with `qXfer`.
    fn piece(
        &self,
        offset: u64,
        into: &mut [u8],
        whole: impl FnOnce(&dyn Target) -> Option<Vec<u8>>,
    ) -> Outcome<usize> {
        let whole = self.session.with_target(self.side, whole).ok_or(TargetError::NonFatal)?;
        let rest = whole.get(offset.try_into().unwrap_or(usize::MAX)..).unwrap_or_default();
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }
}

impl gdbstub::target::Target for Stub<'_> {
    type Arch = AnyArch;
    type Error = Infallible;

    fn base_ops(&mut self) -> base::BaseOps<'_, AnyArch, Infallible> {
        base::BaseOps::MultiThread(self)
    }

    fn use_rle(&self) -> bool {
        false
    }

    supports! {
        support_breakpoints -> BreakpointsOps<'_, Self>;
        support_target_description_xml_override -> TargetDescriptionXmlOverrideOps<'_, Self>;
        support_auxv -> auxv::AuxvOps<'_, Self> where Side::Cpu;
        support_exec_file -> exec_file::ExecFileOps<'_, Self> where Side::Cpu;
        support_libraries_svr4 -> LibrariesSvr4Ops<'_, Self> where Side::Cpu;
        support_libraries -> LibrariesOps<'_, Self> where Side::Gpu;
    }
}
