//! Puts the user's questions about the past to the timeline: `last`, `origin`, and who made a launch.
//!
//! This file translates what the debugger names, an address of one target, into the bytes that `origin::Search`
//! follows. It then turns the answer into a stop or into rows.

use rewarp_schema::LaunchIndex;

use super::resume::Plan;
use super::{Reason, Session, StopKind, unavailable_variable};
use crate::engine::{Cause, no_kernel};
use crate::number::Reading;
use crate::origin::{Account, Bytes, Found, Route, Search};
use crate::symbols::{Scope, frames_of, host_frames, is_backward, return_addresses};
use crate::target::{Location, Side, Target};
use crate::{Error, Result};

impl Session {
    /// The bytes that a target shows at `start`, where they really are.
    fn bytes(&self, side: Side, start: u64, len: u64) -> Result<Bytes> {
        if side == Side::Gpu {
            let owner =
                if self.is_private(start) { Some((self.focus.launch, self.focus.lane.block)) } else { None };
            return Ok(Bytes { side, start, len, owner });
        }
        match self.cpu().locate(start) {
            Location::Host(start) | Location::Mirrored(start) => Ok(Bytes { side, start, len, owner: None }),
            Location::Device(start) => Ok(Bytes { side: Side::Gpu, start, len, owner: None }),
            Location::Unavailable => Err(unavailable_variable()),
        }
    }

    pub fn last_write(&mut self, side: Side, start: u64, len: u64) -> Result<()> {
        let bytes = self.bytes(side, start, len)?;
        let mut outcome = None;
        let cause = self.engine.timeline_mut()?.moving(|timeline| {
            outcome = Some(Search::new(timeline, &self.scratch, &mut self.symbols).last_write(bytes)?);
            Ok(Cause::Arrived)
        })?;
        self.run.plan = Some(Plan::Stay);
        let Some((found, copies)) = outcome else {
            self.stopped(Ok(cause), None);
            return Ok(());
        };
        for copy in copies {
            self.note(copy);
        }
        let text = match &found {
            Found::Other(text) | Found::Boundary(text) => format!("last write: {text}"),
            _ => "last write".into(),
        };
        self.stopped(Ok(cause), Some(Reason::note(StopKind::LastWrite, &text)));
        self.thread = self.engine.process().current_thread();
        if let Found::Instruction(Some(lane)) = found {
            self.focus.lane = lane;
        }
        Ok(())
    }

    /// The register that holds the address of the focused lane's next access.
    fn accessed_address(&mut self) -> Result<Bytes> {
        let mut execution = self.engine.execution().ok_or_else(no_kernel)?.fork();
        let register = execution.flow().and_then(|flow| flow.address_operand(self.focus.lane));
        let register = register.ok_or_else(|| {
            Error::refused("the thread is at no access through a register; name a variable or an element")
        })?;
        self.bytes(Side::Gpu, register.start.0, register.end.0 - register.start.0)
    }

    /// The steps that led to a value, the latest first. The position stays.
    pub fn origin(
        &mut self,
        side: Side,
        memory: Option<(u64, u64)>,
        reading: Reading,
        route: Route,
    ) -> Result<Account> {
        self.engine.timeline_mut()?;
        let bytes = match memory {
            Some((start, len)) => self.bytes(side, start, len)?,
            None => self.accessed_address()?,
        };
        if !(1..=8).contains(&bytes.len) {
            return Err(Error::refused(
                "`origin` follows one number or pointer; name a member or an element",
            ));
        }
        let mut value = vec![0; bytes.len as usize];
        let len = match memory {
            Some((start, _)) => self.with_target(side, |target| target.read(start, &mut value)),
            None => self.gpu().read(bytes.start, &mut value),
        };
        if len < value.len() {
            return Err(Error::refused(format!(
                "there is no memory at {:#x} here; at a fault, `origin` alone follows the address",
                bytes.start
            )));
        }
        self.looking_back(|search| search.origin(bytes, value, reading, route))
    }

    /// The host's calls that made each launch. A trace of one launch has none.
    pub fn launch_frames(&mut self, launches: &[LaunchIndex]) -> Result<Vec<Vec<Scope>>> {
        if self.engine.timeline().is_some() {
            return self
                .looking_back(|search| launches.iter().map(|&it| search.launch_backtrace(it)).collect());
        }
        Ok(launches.iter().map(|&launch| self.saved_frames(launch)).collect())
    }

    /// A launch's backtrace where there is no timeline. It has Python's frames only if the host is still in the
    /// launch's call.
    fn saved_frames(&mut self, launch: LaunchIndex) -> Vec<Scope> {
        let callers = self.engine.launch_callers(launch);
        let process = self.engine.process();
        let is_current = self.engine.launch().is_some_and(|it| it.index == launch);
        if is_current
            && callers == return_addresses(process, &mut self.symbols, &|it| self.scratch.copy_of(it))
        {
            return host_frames(process, &self.scratch, &mut self.symbols);
        }
        frames_of(callers, process, &self.scratch, &mut self.symbols)
    }

    /// The user's line of the forward pass, for a launch of a backward pass. `frames` is the backtrace of the
    /// launch's call.
    pub fn forward_line(&mut self, launch: LaunchIndex, frames: &[Scope]) -> Result<Option<Scope>> {
        if self.engine.timeline().is_none() || !is_backward(frames) {
            return Ok(None);
        }
        self.looking_back(|search| search.forward_line(launch, frames))
    }

    /// Like [`Session::forward_line`], for many launches at once.
    pub fn forward_lines(
        &mut self,
        launches: &[LaunchIndex],
        frames: &[Vec<Scope>],
    ) -> Result<Vec<Option<Scope>>> {
        if self.engine.timeline().is_none() {
            return Ok(vec![None; launches.len()]);
        }
        self.looking_back(|search| search.forward_lines(launches, frames))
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
