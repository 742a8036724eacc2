//! Answers the standard packets, through gdbstub.
//!
//! gdbstub has no hook for LLDB's packets or stop keys, so it is handed one packet at a time, and keeps no state.

use std::convert::Infallible;
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStringExt;

use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::stub::GdbStub;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::base::single_register_access::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::libraries::*;
use gdbstub::target::ext::target_description_xml_override::*;
use gdbstub::target::ext::{auxv, base, exec_file, thread_extra_info};
use gdbstub::target::{TargetError, TargetResult};
use gdbstub::{arch, conn};

use super::framing::{MOST_PACKET_BYTES, frame};
use crate::session::{Access, Resume, Session};
use crate::target::{Side, Target, ThreadId, describe};

pub enum Answer {
    Reply(Vec<u8>),
    Resume(Resume),
}

/// `thread` is the one that the packet is about.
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

/// Both targets have 64-bit addresses, and describe their registers at run time.
enum AnyArch {}

#[derive(Clone, Debug, Default, PartialEq)]
struct RegisterBytes(Vec<Option<u8>>);

#[derive(Debug)]
struct RegisterNumber(usize);

impl arch::Arch for AnyArch {
    type Usize = u64;
    type Registers = RegisterBytes;
    type BreakpointKind = usize;
    type RegId = RegisterNumber;
}

impl arch::Registers for RegisterBytes {
    type ProgramCounter = u64;

    /// Only tracepoints use it, and they are not offered.
    fn pc(&self) -> u64 {
        0
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.iter().copied().map(Some).collect();
        Ok(())
    }
}

impl arch::RegId for RegisterNumber {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        Some((Self(number), None))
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

fn refusal(_: crate::Error) -> TargetError<Infallible> {
    TargetError::Errno(libc::EROFS as u8)
}

macro_rules! supports {
    ($($method:ident -> $operations:ty $(where $side:path)?;)*) => {$(
        fn $method(&mut self) -> Option<$operations> {
            $(if !matches!(self.side, $side) { return None; })?
            Some(self)
        }
    )*};
}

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

    fn register(&self, target: &dyn Target, number: usize) -> Option<Vec<u8>> {
        let report = self.session.report(self.side);
        if report.is_pretended && target.registers().get(number)?.kind == "code_ptr" {
            return Some(report.pc(self.thread)?.to_le_bytes().into());
        }
        target.register(self.thread, number)
    }

    fn library_list(&self, offset: u64, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, into, |target| {
            let list = if self.side == Side::Cpu { "library-list-svr4" } else { "library-list" };
            let mut xml = format!(r#"<{list} version="1.0">"#);
            for it in target.libraries() {
                let name = it
                    .path
                    .to_string_lossy()
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('"', "&quot;");
                let _ = match self.side {
                    Side::Cpu => write!(
                        xml,
                        r#"<library name="{name}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>"#,
                        it.link_map, it.base, it.dynamic
                    ),
                    Side::Gpu => {
                        write!(xml, r#"<library name="{name}"><section address="{:#x}"/></library>"#, it.base)
                    }
                };
            }
            Some(format!("{xml}</{list}>").into())
        })
    }

    fn watch(&mut self, address: u64, len: u64, kind: WatchKind, present: bool) -> Outcome<bool> {
        let access = Access { reads: kind != WatchKind::Write, writes: kind != WatchKind::Read };
        self.session.set_watchpoint(self.side, address, len, access, present);
        Ok(true)
    }
}

fn first(buffer: &mut [u8], len: usize) -> &mut [u8] {
    let len = len.min(buffer.len());
    &mut buffer[..len]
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

impl MultiThreadBase for Stub<'_> {
    fn read_registers(&mut self, into: &mut RegisterBytes, _: Tid) -> Outcome<()> {
        self.session.with_target(self.side, |target| {
            // The device gains registers as a running program loads code, and GDB asks for those one by one.
            let fixed = target
                .registers()
                .iter()
                .take_while(|it| self.side == Side::Cpu || it.feature != "rewarp.device");
            for (number, register) in fixed.enumerate() {
                let value = self.register(target, number).unwrap_or_default();
                into.0.extend((0..register.bits as usize / 8).map(|i| value.get(i).copied()));
            }
        });
        Ok(())
    }

    fn write_registers(&mut self, all: &RegisterBytes, _: Tid) -> Outcome<()> {
        let sizes = |target: &dyn Target| target.registers().iter().map(|it| it.bits as usize / 8).collect();
        let mut bytes = all.0.iter().flatten().copied();
        for (number, size) in self.session.with_target::<Vec<_>>(self.side, sizes).into_iter().enumerate() {
            let value: Vec<_> = bytes.by_ref().take(size).collect();
            let known = self.session.with_target(self.side, |target| target.register(self.thread, number));
            if value.len() == size && known.is_some_and(|known| known != value) {
                self.session.write_register(self.side, self.thread, number, &value).map_err(refusal)?;
            }
        }
        Ok(())
    }

    fn read_addrs(&mut self, address: u64, into: &mut [u8], _: Tid) -> Outcome<usize> {
        let len = self.session.with_target(self.side, |target| target.read(address, into));
        if len == 0 { Err(TargetError::Errno(libc::EFAULT as u8)) } else { Ok(len) }
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> Outcome<()> {
        self.session.write_memory(self.side, address, bytes).map_err(refusal)
    }

    fn list_active_threads(&mut self, each: &mut dyn FnMut(Tid)) -> Done {
        self.session
            .report(self.side)
            .threads
            .iter()
            .filter_map(|it| Tid::new(it.id.0 as usize))
            .for_each(each);
        Ok(())
    }

    supports! {
        support_single_register_access -> SingleRegisterAccessOps<'_, Tid, Self>;
        support_resume -> MultiThreadResumeOps<'_, Self>;
        support_thread_extra_info -> thread_extra_info::ThreadExtraInfoOps<'_, Self>;
    }
}

impl SingleRegisterAccess<Tid> for Stub<'_> {
    fn read_register(&mut self, _: Tid, number: RegisterNumber, into: &mut [u8]) -> Outcome<usize> {
        self.piece(0, into, |target| self.register(target, number.0))
    }

    fn write_register(&mut self, _: Tid, number: RegisterNumber, bytes: &[u8]) -> Outcome<()> {
        self.session.write_register(self.side, self.thread, number.0, bytes).map_err(refusal)
    }
}

impl thread_extra_info::ThreadExtraInfo for Stub<'_> {
    fn thread_extra_info(&self, tid: Tid, into: &mut [u8]) -> Result<usize, Infallible> {
        let thread = self.session.report(self.side).threads.iter().find(|it| it.id.0 as usize == tid.get());
        Ok(self.piece(0, into, |_| Some(crate::printable(&thread?.name).into())).unwrap_or(0))
    }
}

/// The recording decides which threads run and which signals they get, so only a step matters.
impl MultiThreadResume for Stub<'_> {
    fn resume(&mut self) -> Done {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Done {
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Done {
        Ok(())
    }

    supports! {
        support_single_step -> MultiThreadSingleStepOps<'_, Self>;
        support_reverse_step -> ReverseStepOps<'_, Tid, Self>;
        support_reverse_cont -> ReverseContOps<'_, Tid, Self>;
        support_scheduler_locking -> MultiThreadSchedulerLockingOps<'_, Self>;
    }
}

impl MultiThreadSchedulerLocking for Stub<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Done {
        Ok(())
    }
}

impl MultiThreadSingleStep for Stub<'_> {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Done {
        self.resume.step.get_or_insert(ThreadId(tid.get() as u32));
        Ok(())
    }
}

impl ReverseStep<Tid> for Stub<'_> {
    fn reverse_step(&mut self, _: Tid) -> Done {
        self.resume = Resume { reverse: true, step: Some(self.thread) };
        Ok(())
    }
}

impl ReverseCont<Tid> for Stub<'_> {
    fn reverse_cont(&mut self) -> Done {
        self.resume.reverse = true;
        Ok(())
    }
}

impl Breakpoints for Stub<'_> {
    supports! {
        support_sw_breakpoint -> SwBreakpointOps<'_, Self>;
        support_hw_watchpoint -> HwWatchpointOps<'_, Self>;
    }
}

impl SwBreakpoint for Stub<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.session.set_breakpoint(self.side, address, true);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.session.set_breakpoint(self.side, address, false);
        Ok(true)
    }
}

impl HwWatchpoint for Stub<'_> {
    fn add_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Outcome<bool> {
        self.watch(address, len, kind, true)
    }

    fn remove_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Outcome<bool> {
        self.watch(address, len, kind, false)
    }
}

impl TargetDescriptionXmlOverride for Stub<'_> {
    fn target_description_xml(&self, _: &[u8], offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| {
            Some(describe(target.triple(), target.registers()).into())
        })
    }
}

impl auxv::Auxv for Stub<'_> {
    fn get_auxv(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| target.auxv())
    }
}

impl exec_file::ExecFile for Stub<'_> {
    fn get_exec_file(&self, _: Option<Pid>, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| Some(target.executable()?.into_os_string().into_vec()))
    }
}

impl LibrariesSvr4 for Stub<'_> {
    fn get_libraries_svr4(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.library_list(offset, first(into, len))
    }
}

impl Libraries for Stub<'_> {
    fn get_libraries(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.library_list(offset, first(into, len))
    }
}
