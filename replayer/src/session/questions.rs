//! Puts the user's questions about the past to the timeline: `last`, `origin`, and who made a launch.

use rewarp_schema::LaunchIndex;

use super::resume::Plan;
use super::{Reason, Session};
use crate::engine::{Cause, no_kernel};
use crate::origin::{Bytes, Reading, Search};
use crate::symbols::{Scope, frames_of};
use crate::target::Side;
use crate::{Error, Result};

impl Session {
    fn bytes(&self, side: Side, start: u64, len: u64) -> Bytes {
        let owner =
            (side == Side::Gpu && self.is_private(start)).then_some((self.focus.0, self.focus.1.block));
        Bytes { side, start, len, owner }
    }

    pub fn last_write(&mut self, start: u64, len: u64) -> Result<()> {
        let (bytes, mut copies) = (self.bytes(self.side, start, len), Vec::new());
        let cause = self.engine.timeline_mut()?.moving(|timeline| {
            let cause;
            (cause, copies) = Search::new(timeline, &self.scratch, &mut self.symbols).last_write(bytes)?;
            Ok(cause)
        })?;
        copies.into_iter().for_each(|copy| self.note(copy));
        let is_write = matches!(cause, Cause::HostWatch(_) | Cause::DeviceWatch(_, Some(_)));
        self.run.plan = Some(Plan::Stay);
        self.stopped(Ok(cause), None);
        if is_write {
            self.views[self.side as usize].pending = Some(Reason::Note("last write".into()));
        }
        Ok(())
    }

    /// The register that holds the address of the focused lane's next access.
    fn accessed_address(&mut self) -> Result<Bytes> {
        let mut execution = self.engine.execution().ok_or_else(no_kernel)?.fork();
        let register = execution.flow().and_then(|flow| flow.address_operand(self.focus.1));
        let register = register.ok_or_else(|| {
            Error::refused("the thread is at no access through a register; name a variable or an element")
        })?;
        Ok(self.bytes(Side::Gpu, register.start.0, register.end.0 - register.start.0))
    }

    /// The steps that led to a value, the latest first. The position stays.
    pub fn origin(&mut self, memory: Option<(u64, u64)>, reading: Reading) -> Result<Vec<[String; 4]>> {
        self.engine.timeline_mut()?;
        let bytes = match memory {
            Some((start, len)) => self.bytes(self.side, start, len),
            None => self.accessed_address()?,
        };
        if !(1..=8).contains(&bytes.len) {
            return Err(Error::refused(
                "`origin` follows one number or pointer; name a member or an element",
            ));
        }
        let mut value = vec![0; bytes.len as usize];
        if self.with_target(bytes.side, |target| target.read(bytes.start, &mut value)) < value.len() {
            return Err(Error::refused(format!(
                "there is no memory at {:#x} here; at a fault, `origin` alone follows the address",
                bytes.start
            )));
        }
        self.looking_back(|search| search.origin(bytes, value, reading))
    }

    /// The host's calls that made each launch. A trace of one launch has none.
    pub fn launch_backtraces(&mut self, launches: &[LaunchIndex]) -> Result<Vec<Vec<Scope>>> {
        let mut backtraces: Vec<_> = if self.engine.timeline().is_some() {
            self.looking_back(|search| launches.iter().map(|&it| search.launch_backtrace(it)).collect())?
        } else {
            let (engine, symbols) = (&*self.engine, &mut self.symbols);
            launches
                .iter()
                .map(|&it| frames_of(engine.launch_callers(it), engine.process(), &self.scratch, symbols))
                .collect()
        };
        for frames in &mut backtraces {
            // What lies beyond only starts the thread.
            let outermost = frames.iter().rposition(Scope::is_users);
            frames.truncate(outermost.map_or(usize::MAX, |last| last + 1));
        }
        Ok(backtraces)
    }

    /// The host's return addresses at the call that made the current launch.
    pub(super) fn launch_callers(&mut self) -> Result<Vec<u64>> {
        match self.engine.launch().map(|it| it.index) {
            Some(index) if self.engine.timeline().is_some() => {
                self.looking_back(|it| it.launch_callers(index))
            }
            index => Ok(index.map(|it| self.engine.launch_callers(it).to_vec()).unwrap_or_default()),
        }
    }

    fn looking_back<T>(&mut self, look: impl FnOnce(&mut Search) -> Result<T>) -> Result<T> {
        Search::run(self.engine.timeline_mut()?, &self.scratch, &mut self.symbols, look)
    }
}
