//! Chooses which bytecode to probe for the Python breakpoints and the step that are in force.
//!
//! A *probe* stops the replay when the interpreter's own code reads a range of bytecode. [`Armed`] holds those ranges
//! for one run, and remembers what each is for, so that `follow.rs` can ask whether a hit is a reason to stop.

use std::ops::Range;
use std::rc::Rc;

use rewarp_host::replay::Probes;
use rewarp_schema::HostAddr;

use crate::Result;
use crate::python::index::Function;
use crate::python::{Breakpoint, Code, Frame, Interpreter, Step, Triggers, with_reader};
use crate::timeline::HostTrack;

const INSTRUCTION_BYTES: u64 = 2;

pub struct Armed<'a> {
    pub probes: Probes,
    places: Vec<Place<'a>>,
    step: Option<&'a Step>,
    /// The frames in which the step may stop, as they were when it was armed.
    frames: Vec<Frame>,
    /// CPython 3.10 updates the frame before its fetch, so a probe never finds the old line there.
    stores_first: bool,
}

/// A breakpoint's line in one function.
struct Place<'a> {
    breakpoint: &'a Breakpoint,
    code: Rc<Code>,
    line: u32,
    /// The instructions at which the line is entered.
    entries: Vec<u64>,
}

/// The addresses of the bytecode through which `line` can be entered.
fn entries(function: &Function, line: u32, stores_first: bool) -> Vec<u64> {
    let mut entries = Vec::new();
    for run in function.code.lines.iter().filter(|run| run.line == line) {
        let head = function.loop_heads.iter().copied().filter(|head| run.addresses.contains(head));
        if stores_first {
            // Each hit of a probe is a hit of the breakpoint here, so a loop's first round must pass only one.
            let is_loop = function.code.line_at(run.addresses.end) > Some(line);
            let loop_head = if is_loop { head.max() } else { None };
            entries.push(loop_head.unwrap_or(run.addresses.start));
        } else {
            // Probe two instructions. The first may be fused with the last of the line before, and is then never
            // fetched.
            entries.extend(run.addresses.clone().step_by(INSTRUCTION_BYTES as usize).take(2));
            // The head of a long loop has a prefix instruction before it.
            entries.extend(head.flat_map(|head| [head.saturating_sub(INSTRUCTION_BYTES), head]));
        }
    }
    entries.sort();
    entries.dedup();
    entries
}

/// Reads the code of the libraries in which there are breakpoints, by going back to where each was loaded.
fn read_libraries(host: &mut HostTrack, triggers: &Triggers) -> Result<()> {
    let here = host.now();
    for index in 0..host.python.modules.len() {
        let module = &host.python.modules[index];
        if module.functions.is_none() && triggers.breakpoints.iter().any(|it| it.is_in(&module.file)) {
            host.seek(module.moment)?;
            let functions = host.python.starting_functions(host.machine()?);
            host.python.modules[index].functions = Some(functions.unwrap_or_default());
        }
    }
    if host.now() == here { Ok(()) } else { host.seek(here) }
}

impl<'a> Armed<'a> {
    pub fn new(host: &mut HostTrack, interpreter: &Interpreter, triggers: &'a Triggers) -> Result<Self> {
        read_libraries(host, triggers)?;
        let address = |at: u64| HostAddr(at.wrapping_add(interpreter.bias));
        let code = address(interpreter.image.code.start)..address(interpreter.image.code.end);
        let mut armed = Self {
            probes: Probes { code, ranges: Vec::new() },
            places: Vec::new(),
            step: triggers.step.as_ref(),
            frames: Vec::new(),
            stores_first: interpreter.image.layout.minor == 10,
        };
        for breakpoint in &triggers.breakpoints {
            for module in host.python.modules.iter().filter(|module| breakpoint.is_in(&module.file)) {
                let Some(line) = module.line_with_code(breakpoint.line) else { continue };
                for function in module.functions.iter().flatten() {
                    armed.add_place(breakpoint, function, line);
                }
            }
        }
        if let Some(step) = &triggers.step {
            armed.frames = with_reader(host.machine()?, interpreter, |it| it.frames(step.thread_pointer));
            let too_deep = armed.frames.len().saturating_sub(step.most_callers.saturating_add(1));
            armed.frames.drain(..too_deep);
            for code in &step.codes {
                armed.add_other_lines(step, code);
            }
            if step.enters_calls {
                for code in host.python.users_code() {
                    armed.add_other_lines(step, code);
                }
            }
        }
        Ok(armed)
    }

    fn add_probe(&mut self, addresses: Range<u64>) {
        match self.probes.ranges.last_mut() {
            Some(last) if last.end.0 == addresses.start => last.end = HostAddr(addresses.end),
            _ => self.probes.ranges.push(HostAddr(addresses.start)..HostAddr(addresses.end)),
        }
    }

    fn add_place(&mut self, breakpoint: &'a Breakpoint, function: &Function, line: u32) {
        // The same code may be listed twice: once as found in memory, and once as seen to load.
        if self
            .places
            .iter()
            .any(|it| it.breakpoint.id == breakpoint.id && it.code.is_same_as(&function.code))
        {
            return;
        }
        let entries = entries(function, line, self.stores_first);
        for &entry in &entries {
            // Where each hit counts, probe only the opcode, which is read exactly once.
            let len = if self.stores_first { 1 } else { INSTRUCTION_BYTES };
            self.add_probe(entry..entry.saturating_add(len));
        }
        if !entries.is_empty() {
            self.places.push(Place { breakpoint, code: function.code.clone(), line, entries });
        }
    }

    /// Probes all lines of `code` except the line that its frame is on. So that line runs at full speed, however long
    /// it loops.
    fn add_other_lines(&mut self, step: &Step, code: &Code) {
        let innermost = self.frames.iter().find(|frame| frame.code.is_same_as(code));
        let current = if step.stops_at_return { None } else { innermost.and_then(Frame::exact_line) };
        for run in code.lines.iter().filter(|run| Some(run.line) != current) {
            self.add_probe(run.addresses.clone());
        }
    }

    /// The breakpoints that are hit, now that `frame` has begun the instruction that was fetched from `at`.
    pub fn breakpoints_at(&self, frame: &Frame, at: HostAddr, is_new_line: bool) -> Vec<&'a Breakpoint> {
        let is_hit = |place: &&Place| {
            let is_entry = if self.stores_first { place.entries.contains(&at.0) } else { is_new_line };
            is_entry && place.code.is_same_as(&frame.code) && frame.exact_line() == Some(place.line)
        };
        self.places.iter().filter(is_hit).map(|place| place.breakpoint).collect()
    }

    /// Whether the step ends at this line. `callers` counts the callers of `frame`, which is slow and so done last.
    pub fn ends_step(
        &self,
        thread_pointer: u64,
        frame: &Frame,
        is_new_line: bool,
        callers: impl FnOnce() -> Option<usize>,
    ) -> bool {
        let Some(step) = self.step else { return false };
        // Before the first frame, there is no telling which thread will run it.
        let is_its_thread = step.thread_pointer == thread_pointer || step.codes.is_empty();
        let is_wanted = step.enters_calls && frame.code.is_users
            || step.codes.iter().any(|code| code.is_same_as(&frame.code));
        let differs_from_armed = || match self.frames.iter().find(|old| old.address == frame.address) {
            Some(old) => old.exact_line() != frame.exact_line(),
            // A generator resumes in the middle of a line.
            None => frame.code.lines.iter().any(|run| run.addresses.start == frame.instruction),
        };
        let is_start = is_new_line || self.stores_first && differs_from_armed();
        is_its_thread
            && is_wanted
            && frame.exact_line().is_some()
            && (is_start || step.stops_at_return)
            && callers().is_some_and(|callers| callers <= step.most_callers)
    }
}
