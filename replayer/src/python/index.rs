//! Finds where each module's bytecode lies, as a replay first passes its loading.
//!
//! CPython runs every module through `PyEval_EvalCode`, and the code of its functions hangs from the module's. So one
//! breakpoint finds it all, at the cost of a stop for each import.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use rewarp_host::replay::{Machine, Moment};
use rewarp_schema::{HostAddr, Trace};

use super::{Code, Image, Interpreter, Object, Triggers, may_be_interpreter, survey, with_reader};
use crate::Result;

const RUNS_MODULE: &str = "PyEval_EvalCode";

#[derive(Default)]
pub struct CodeIndex {
    /// The interpreters among the trace's files.
    images: Vec<(PathBuf, Rc<Image>)>,
    /// The interpreter, once the process has mapped one.
    pub interpreter: Option<Rc<Interpreter>>,
    /// In time order.
    pub modules: Vec<Module>,
    /// For each place that replay has started at: the moment up to which all modules from there on are listed.
    frontiers: BTreeMap<Moment, Moment>,
}

pub struct Module {
    /// When it is about to run.
    pub moment: Moment,
    pub file: String,
    /// Its code objects. Those of a library's module are read only when a breakpoint asks for them.
    pub functions: Option<Vec<Function>>,
    /// It was seen to load. If not, it was found in memory, where only some of its code is left, and its moment is
    /// unknown.
    pub is_whole: bool,
}

pub struct Function {
    pub code: Rc<Code>,
    pub loop_heads: Vec<u64>,
}

impl CodeIndex {
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut images = Vec::new();
        for file in trace.files()?.into_iter().filter(|file| may_be_interpreter(&file.path)) {
            if let Some(image) = Image::parse(&trace.read_blob(&file.contents)?) {
                images.push((file.path, Rc::new(image)));
            }
        }
        Ok(Self { images, ..Self::default() })
    }

    /// Whether the process may yet map an interpreter.
    pub fn awaits_interpreter(&self) -> bool {
        self.interpreter.is_none() && !self.images.is_empty()
    }

    /// The address of `PyEval_EvalCode`, at which a module is about to run.
    pub fn entry(&self) -> Option<HostAddr> {
        self.interpreter.as_ref()?.function(RUNS_MODULE).map(HostAddr)
    }

    /// The moment up to which the modules after `now` are listed. Past it, a run has to stop at [`CodeIndex::entry`] to
    /// list more.
    pub fn frontier(&self, now: Moment) -> Moment {
        self.frontiers.range(..=now).next_back().map_or_else(Moment::default, |(_, &frontier)| frontier)
    }

    /// Whether a part of the run has been left out, in which other modules may have come and gone.
    pub fn has_gaps(&self) -> bool {
        self.frontiers.len() > 1
    }

    /// Lists the modules that are in memory. Call this when the replay has started at a keyframe.
    pub fn look_after_jump(&mut self, machine: &Machine) {
        if self.awaits_interpreter() {
            self.interpreter = self.find_interpreter(machine).map(Rc::new);
        }
        let now = machine.now();
        if !self.frontiers.is_empty() && self.frontier(now) >= now {
            return;
        }
        self.frontiers.insert(now, now);
        let Some(interpreter) = &self.interpreter else { return };
        let functions = self.modules.iter().flat_map(|module| module.functions.iter().flatten());
        let known: HashSet<_> = functions.map(|function| function.code.identity()).collect();
        let is_new = |module: &Module| {
            module.functions.iter().flatten().any(|it| !known.contains(&it.code.identity()))
        };
        self.modules.splice(0..0, survey::modules(machine, interpreter).into_iter().filter(is_new));
    }

    /// Looks for the interpreter, and lists the module that is about to run, if any. Call this whenever the replay has
    /// stopped.
    pub fn look(&mut self, machine: &Machine) {
        if self.awaits_interpreter() {
            self.interpreter = self.find_interpreter(machine).map(Rc::new);
        }
        let now = machine.now();
        match self.frontiers.range_mut(..=now).next_back() {
            Some((_, frontier)) if now <= *frontier => return,
            Some((_, frontier)) => *frontier = now,
            None => _ = self.frontiers.insert(now, now),
        }
        let Some(module) = self.starting_module(machine) else { return };
        // Code that was made from a string has no file to set a breakpoint in.
        if module.file.starts_with('<') {
            return;
        }
        let is_again =
            |known: &Module| known.functions.iter().flatten().any(|it| it.code.is_same_as(&module));
        if self.modules.last().is_some_and(is_again) {
            return;
        }
        let functions = if module.is_users { self.starting_functions(machine) } else { None };
        let place = self.modules.partition_point(|known| known.moment <= now);
        self.modules
            .insert(place, Module { moment: now, file: module.file.clone(), functions, is_whole: true });
    }

    fn find_interpreter(&self, machine: &Machine) -> Option<Interpreter> {
        machine.mappings().into_iter().filter(|mapping| mapping.offset == 0).find_map(|mapping| {
            let (_, image) = self.images.iter().find(|(path, _)| mapping.path.as_ref() == Some(path))?;
            Some(Interpreter::new(image.clone(), mapping.start.0.wrapping_sub(image.base)))
        })
    }

    fn starting_module(&self, machine: &Machine) -> Option<Rc<Code>> {
        let registers = machine.general_registers(machine.current_thread()).ok()?;
        if Some(HostAddr(registers.rip)) != self.entry() || machine.now().pc.0 != registers.rip {
            return None;
        }
        with_reader(machine, self.interpreter.as_ref()?, |reader| reader.code(Object(registers.rdi)))
    }

    /// The code objects of the module that is about to run, with its own first.
    pub fn starting_functions(&self, machine: &Machine) -> Option<Vec<Function>> {
        let module = self.starting_module(machine)?;
        with_reader(machine, self.interpreter.as_ref()?, |reader| {
            let function = |code: Rc<Code>| Function { loop_heads: reader.loop_heads(&code), code };
            Some(reader.with_nested(module).into_iter().map(function).collect())
        })
    }

    /// The module that is about to run at `moment`.
    pub fn module_at(&self, moment: Moment) -> Option<&Module> {
        let place = self.modules.binary_search_by_key(&moment, |module| module.moment);
        self.modules.get(place.ok()?)
    }

    pub fn users_code(&self) -> impl Iterator<Item = &Rc<Code>> {
        let functions = self.modules.iter().flat_map(|module| module.functions.iter().flatten());
        functions.map(|function| &function.code).filter(|code| code.is_users)
    }
}

impl Module {
    /// Whether a run with these triggers may stop in this module.
    pub fn concerns(&self, triggers: &Triggers) -> bool {
        let has_breakpoint = triggers.breakpoints.iter().any(|it| it.is_in(&self.file));
        has_breakpoint || triggers.step.is_some() && self.functions.is_some()
    }

    /// The first line from `line` on that has code.
    pub fn line_with_code(&self, line: u32) -> Option<u32> {
        let codes = self.functions.iter().flatten().map(|function| &function.code);
        // A line before a function may have had code that is gone.
        let runs = codes.filter(|code| self.is_whole || code.first_line <= line).flat_map(|code| &code.lines);
        runs.map(|run| run.line).filter(|&found| found >= line).min()
    }
}
