//! Works out where a reverse step ends, by walking back over the instructions of one thread.
//!
//! Debuggers step forward by themselves, but a reverse step by lines is worked out here. The logic is the same for
//! the host and the device, so it is written against the [`Walk`] trait, which `host.rs` and `lane.rs` implement.

mod host;
mod lane;

use std::collections::BTreeSet;

pub use host::ThreadWalk;
pub use lane::LaneWalk;

use crate::Result;
use crate::position::Position;
use crate::symbols::{Line, Loaded, Scope, is_helper_name, is_toolkit_file};

/// After this many instructions of one line, its start is searched for with breakpoints.
const LONG_LINE: usize = 200;
/// A walk through code without lines gives up after this many instructions.
const LONG_WALK: usize = 5_000;

/// A moment just before the thread executes an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub position: Position,
    pub pc: u64,
    /// The level of its frame, which grows toward the outermost. On the host it is the stack pointer.
    pub level: u64,
}

/// What an instruction does to the call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Plain,
    Call,
    Return,
}

/// The past of one host thread or one lane.
pub trait Walk {
    fn here(&self) -> Visit;

    /// The instruction that led to `visit`.
    fn previous(&mut self, visit: Visit) -> Result<Option<(Visit, Link)>>;

    /// The last call before `end` that returns to `address`, from a frame at `level`.
    fn call(&mut self, end: Visit, address: u64, level: u64) -> Result<Option<Visit>>;

    /// The last visit before `end` to one of `pcs`, at the level of `end` or outside it.
    fn last_at(&mut self, end: Visit, pcs: &BTreeSet<u64>) -> Result<Option<Visit>>;

    /// The first visit after `start` to one of `pcs`, at the level of `end` or outside it. `end` itself is such a
    /// visit.
    fn first_at(&mut self, start: Visit, end: Visit, pcs: &BTreeSet<u64>) -> Result<Visit>;

    fn symbols(&mut self, pc: u64) -> Loaded;

    /// Whether the code there only stands for device code.
    fn is_stub(&mut self, _pc: u64) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StepKind {
    Instruction,
    Into,
    Over,
    Out,
}

/// A call that has yet to return.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub return_address: u64,
    /// The level of the frame that made the call.
    pub level: u64,
}

/// The frame that the user has selected, as the debugger has unwound it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    /// How many inlined functions deep it is, within its real function.
    pub inlined: usize,
    /// The call that it waits in, unless it is the innermost real frame.
    pub waits_in: Option<Call>,
    /// The call that made it.
    pub made_by: Option<Call>,
}

/// Where the step ends. `None` if the thread has no earlier instruction.
pub fn step_back(walk: &mut dyn Walk, kind: StepKind, frame: Frame) -> Result<Option<Visit>> {
    let here = walk.here();
    if kind == StepKind::Instruction {
        return Ok(walk.previous(here)?.map(|(visit, _)| visit));
    }
    let from = match frame.waits_in {
        Some(call) if kind != StepKind::Into => {
            walk.call(here, call.return_address, call.level)?.unwrap_or(here)
        }
        _ => here,
    };
    let mut scopes = scopes(walk, from.pc);
    scopes.truncate(frame.inlined + 1);
    match (kind, frame.made_by) {
        (StepKind::Out, _) if frame.inlined > 0 => leave_inlined(walk, from, &scopes),
        (StepKind::Out, None) => Ok(None),
        (StepKind::Out, Some(call)) => walk.call(from, call.return_address, call.level),
        (_, Some(call)) if scopes.is_empty() => walk.call(from, call.return_address, call.level),
        _ => LineWalk { walk, over: kind == StepKind::Over, frame: scopes }.run(from),
    }
}

fn scopes(walk: &mut dyn Walk, pc: u64) -> Vec<Scope> {
    let loaded = walk.symbols(pc);
    loaded.symbols.scopes(pc.wrapping_sub(loaded.bias))
}

/// How many scopes, from the outermost, are the same.
fn shared(a: &[Scope], b: &[Scope]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a.id == b.id).count()
}

/// Steps pass over the C++ library and a compiler's helpers, as they do forward.
fn is_avoided(scope: &Scope) -> bool {
    let is_toolkits = scope.line.as_ref().is_some_and(|line| is_toolkit_file(&line.file));
    scope.function.starts_with("std::") || is_toolkits && is_helper_name(&scope.function)
}

/// Walks back to the last visit outside the inlined function that ends `frame`, and passes over calls.
fn leave_inlined(walk: &mut dyn Walk, mut visit: Visit, frame: &[Scope]) -> Result<Option<Visit>> {
    loop {
        visit = match walk.previous(visit)? {
            Some((previous, Link::Return)) => walk.call(previous, visit.pc, visit.level)?.unwrap_or(previous),
            Some((previous, Link::Plain)) => previous,
            Some((previous, Link::Call)) => return Ok(Some(previous)),
            None => return Ok(Some(visit)),
        };
        if shared(&scopes(walk, visit.pc), frame) < frame.len() {
            return Ok(Some(visit));
        }
    }
}

/// Walks to the start of the last line that began before a visit.
struct LineWalk<'a> {
    walk: &'a mut dyn Walk,
    over: bool,
    /// When stepping over, what is inlined deeper than this is part of the line.
    frame: Vec<Scope>,
}

impl LineWalk<'_> {
    fn run(&mut self, from: Visit) -> Result<Option<Visit>> {
        let mut visit = from;
        let mut walked = 0;
        // The line, and its earliest visit so far.
        let mut found: Option<(Line, Visit)> = None;
        while let Some((mut previous, link)) = self.walk.previous(visit)? {
            match link {
                // The line begins where a call of the line before it returns, however long that call took.
                Link::Return
                    if found.as_ref().is_some_and(|(line, _)| self.is_called_from_other(line, visit)) =>
                {
                    break;
                }
                Link::Return if !self.over && self.can_enter(previous.pc) => {
                    found = None;
                    walked = 0;
                }
                Link::Return => {
                    previous = self.walk.call(previous, visit.pc, visit.level)?.unwrap_or(previous)
                }
                Link::Call if found.is_some() => break,
                Link::Call if !self.can_enter(previous.pc) && self.can_enter(visit.pc) => {
                    return Ok(Some(previous));
                }
                Link::Call => self.frame = scopes(self.walk, previous.pc),
                Link::Plain => {}
            }
            visit = previous;
            walked += 1;
            let all = scopes(self.walk, visit.pc);
            if found.is_none() {
                self.frame.truncate(shared(&all, &self.frame).max(1));
            }
            match (self.line_in(&all), &mut found) {
                _ if self.is_prologue(visit.pc) => match found {
                    Some(_) => break,
                    None => continue,
                },
                (None, _) if walked > LONG_WALK => break,
                (None, _) => {}
                (Some(line), None) => found = Some((line, visit)),
                (Some(line), Some((wanted, _))) if line != *wanted => break,
                (Some(line), Some((_, first))) if walked == LONG_LINE => *first = self.skip(&line, visit)?,
                (Some(_), Some((_, first))) => *first = visit,
            }
            if let Some((_, first)) = found.as_ref().filter(|(_, first)| first.position < visit.position) {
                visit = *first;
            }
        }
        let visit = found.map_or(visit, |(_, first)| first);
        Ok(if visit.position == self.walk.here().position { None } else { Some(visit) })
    }

    fn is_called_from_other(&mut self, line: &Line, returned_to: Visit) -> bool {
        let call = scopes(self.walk, returned_to.pc.wrapping_sub(1));
        self.line_in(&call).is_some_and(|it| it != *line)
    }

    fn can_enter(&mut self, pc: u64) -> bool {
        scopes(self.walk, pc).first().is_some_and(|scope| !is_avoided(scope)) && !self.walk.is_stub(pc)
    }

    fn is_prologue(&mut self, pc: u64) -> bool {
        let loaded = self.walk.symbols(pc);
        loaded.symbols.is_prologue(pc.wrapping_sub(loaded.bias))
    }

    fn line_in(&self, scopes: &[Scope]) -> Option<Line> {
        let depth = if self.over {
            shared(scopes, &self.frame)
        } else {
            scopes.iter().take_while(|scope| !is_avoided(scope)).count()
        };
        scopes.get(depth.saturating_sub(1))?.line.clone()
    }

    /// Jumps to the first visit of a line that loops, without walking over each turn.
    fn skip(&mut self, line: &Line, visit: Visit) -> Result<Visit> {
        let Loaded { symbols, bias } = self.walk.symbols(visit.pc);
        let Some(function) = symbols.function(visit.pc.wrapping_sub(bias)) else { return Ok(visit) };
        let range = &function.code;
        let mut own = BTreeSet::from([visit.pc]);
        let mut others = BTreeSet::new();
        for (start, _) in symbols.rows(range.clone()) {
            match self.line_in(&symbols.scopes(start)) {
                Some(found) if found == *line && start != range.start => own.insert(start.wrapping_add(bias)),
                Some(_) => others.insert(start.wrapping_add(bias)),
                None => false,
            };
        }
        match self.walk.last_at(visit, &others)? {
            Some(before) => self.walk.first_at(before, visit, &own),
            None => Ok(visit),
        }
    }
}
