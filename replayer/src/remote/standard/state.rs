//! gdbstub's traits for reading and writing threads, registers and memory, implemented on a session.

use std::convert::Infallible;

use gdbstub::common::Tid;
use gdbstub::target::TargetError;
use gdbstub::target::ext::base::multithread::{MultiThreadBase, MultiThreadResumeOps};
use gdbstub::target::ext::base::single_register_access::{SingleRegisterAccess, SingleRegisterAccessOps};
use gdbstub::target::ext::thread_extra_info;

use super::arch::{RegisterBytes, RegisterNumber};
use super::{Done, Outcome, Stub};
use crate::target::{Side, Target};

fn refusal(_: crate::Error) -> TargetError<Infallible> {
    TargetError::Errno(libc::EROFS as u8)
}

impl Stub<'_> {
    fn register(&self, target: &dyn Target, number: usize) -> Option<Vec<u8>> {
        let report = self.session.report(self.side);
        if report.is_pretended && target.registers().get(number)?.kind == "code_ptr" {
            return Some(report.pc(self.thread)?.to_le_bytes().into());
        }
        target.register(self.thread, number)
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
