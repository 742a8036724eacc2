//! The `Walk` for a host thread: lists its instructions backward, for a reverse step.
//!
//! Replay only runs forward. So this goes back a few ticks, single-steps through that *window*, and then hands out
//! its instructions last first.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use rewarp_host::record::trap_at;
use rewarp_host::replay::{Goal, Machine, Moment, Stop};
use rewarp_schema::{EventIndex, HostAddr, Ticks, Tid, Trace};

use super::{Link, Visit, Walk};
use crate::Result;
use crate::engine::MOST_INSTRUCTION_BYTES;
use crate::position::Position;
use crate::scratch::Scratch;
use crate::symbols::{Loaded, SymbolCache};
use crate::timeline::{Floor, HostTrack};

/// How many ticks are single-stepped at a time.
const WINDOW_TICKS: u64 = 4;
/// The lengths of a call instruction.
const CALL_BYTES: std::ops::RangeInclusive<u64> = 2..=9;

pub struct ThreadWalk<'a> {
    host: &'a mut HostTrack,
    trace: &'a Trace,
    scratch: &'a Scratch,
    symbols: &'a mut SymbolCache,
    thread: Tid,
    here: Visit,
    /// The visits that lead up to `window_end`, in time order.
    window: Vec<(Visit, Link)>,
    window_end: Position,
}

fn visit(machine: &Machine, thread: Tid) -> Option<Visit> {
    let registers = machine.registers(thread).ok()?.general;
    Some(Visit { position: Position::Host(machine.now()), pc: registers.rip, level: registers.rsp })
}

fn running_visit(machine: &Machine, thread: Tid) -> Option<Visit> {
    if machine.current_thread() == thread { visit(machine, thread) } else { None }
}

fn moment(visit: Visit) -> Moment {
    match visit.position {
        Position::Host(moment) => moment,
        Position::Device { event, .. } => Moment { event, ..Moment::default() },
    }
}

fn link(machine: &Machine) -> Link {
    let mut code = [0; MOST_INSTRUCTION_BYTES];
    let len = machine.read(machine.now().pc, &mut code);
    let instruction = Decoder::new(64, &code[..len], DecoderOptions::NONE).decode();
    match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Call => Link::Call,
        FlowControl::Return => Link::Return,
        // A trap stands for a whole runtime function.
        _ if trap_at(&code[..len]).is_some() => Link::Return,
        _ => Link::Plain,
    }
}

fn addresses(pcs: &BTreeSet<u64>) -> BTreeSet<HostAddr> {
    pcs.iter().copied().map(HostAddr).collect()
}

impl<'a> ThreadWalk<'a> {
    pub fn new(
        host: &'a mut HostTrack,
        trace: &'a Trace,
        scratch: &'a Scratch,
        symbols: &'a mut SymbolCache,
        thread: Tid,
    ) -> Result<Self> {
        let here = visit(host.machine()?, thread)
            .ok_or_else(|| crate::Error::refused(format!("there is no thread {thread} here")))?;
        Ok(Self {
            host,
            trace,
            scratch,
            symbols,
            thread,
            here,
            window: Vec::new(),
            window_end: here.position,
        })
    }

    /// The last event before `end` that the thread ran up to.
    fn last_turn(&self, end: EventIndex) -> Result<Option<EventIndex>> {
        for event in (0..end.0.min(self.trace.event_count())).rev().map(EventIndex) {
            if self.trace.event(event)?.tid == self.thread {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Single-steps the thread through the ticks just before `ticks`, as far as `end`.
    fn fill(&mut self, ticks: Ticks, end: Moment) -> Result<()> {
        self.host.seek_ticks(Ticks(ticks.0.saturating_sub(WINDOW_TICKS)))?;
        while self.host.now() < end {
            let machine = self.host.machine()?;
            let goal = match running_visit(machine, self.thread) {
                Some(visit) => {
                    self.window.push((visit, link(machine)));
                    Goal { single_step: true, ..Goal::default() }
                }
                None => Goal { thread: Some(self.thread), until: Some(end), ..Goal::default() },
            };
            if self.host.rerun(&goal)? == Stop::End {
                break;
            }
        }
        Ok(())
    }

    fn search(&mut self, end: Visit, pcs: &BTreeSet<u64>, level: u64) -> Result<Option<Visit>> {
        let thread = self.thread;
        let floor = Floor::Moment(self.host.start());
        let goal = Goal { breakpoints: Some(&addresses(pcs)), ..Goal::default() };
        let accept = |machine: &Machine, _| running_visit(machine, thread).filter(|it| it.level >= level);
        self.host.search_back(floor, moment(end), &goal, accept)
    }
}

impl Walk for ThreadWalk<'_> {
    fn here(&self) -> Visit {
        self.here
    }

    fn previous(&mut self, visit: Visit) -> Result<Option<(Visit, Link)>> {
        let end = moment(visit);
        self.window.retain(|(it, _)| it.position < visit.position && visit.position <= self.window_end);
        self.window_end = visit.position;
        if self.window.is_empty() {
            self.fill(end.ticks, end)?;
        }
        if self.window.is_empty()
            && let Some(event) = self.last_turn(end.event)?
        {
            self.host.seek_event(event)?;
            let after = Moment { event: EventIndex(event.0 + 1), ..Moment::default() };
            self.fill(self.host.now().ticks, after)?;
        }
        match self.window.pop() {
            // The thread was only preempted there.
            Some((previous, _)) if previous.pc == visit.pc && moment(previous).event != end.event => {
                self.previous(previous)
            }
            previous => Ok(previous),
        }
    }

    fn call(&mut self, end: Visit, address: u64, level: u64) -> Result<Option<Visit>> {
        self.search(end, &CALL_BYTES.map(|len| address.wrapping_sub(len)).collect(), level)
    }

    fn last_at(&mut self, end: Visit, pcs: &BTreeSet<u64>) -> Result<Option<Visit>> {
        self.search(end, pcs, end.level)
    }

    fn first_at(&mut self, start: Visit, end: Visit, pcs: &BTreeSet<u64>) -> Result<Visit> {
        self.host.seek(moment(start))?;
        let goal = Goal { breakpoints: Some(&addresses(pcs)), until: Some(moment(end)), ..Goal::default() };
        while self.host.rerun(&goal)? != Stop::End && self.host.now() < moment(end) {
            if let Some(found) =
                running_visit(self.host.machine()?, self.thread).filter(|it| it.level >= end.level)
            {
                return Ok(found);
            }
        }
        Ok(end)
    }

    fn is_stub(&mut self, pc: u64) -> bool {
        let loaded = self.symbols(pc);
        self.host
            .machine()
            .is_ok_and(|machine| loaded.is_stub(pc, |at, into| machine.read(HostAddr(at), into)))
    }

    fn symbols(&mut self, pc: u64) -> Loaded {
        self.symbols.host(self.scratch, &self.host.machine().map(Machine::mappings).unwrap_or_default(), pc)
    }
}
