//! Makes a library's function look like a module, with one kernel of one instruction.
//!
//! A call is then recorded, re-executed and checked like any launch. The module's whole code is the function's
//! symbol, which says which routine to run.

use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_api::arithmetic::{Arithmetic, FloatFormat};
use rewarp_api::check::{Checked, Counts, Ranges, Request, Spot, Touch};
use rewarp_api::disguise::INSTRUCTION_BYTES;
use rewarp_api::disguise::{self, StandIn};
use rewarp_api::isa::{
    Execution, Isa, IsaError, Kernel, LaneId, Launch, Module, Register, SourceLine, Stop, Variable,
};
use rewarp_routines::Memory;
use rewarp_routines::check::Run;
use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::context::Cx;
use crate::execution::CallExecution;
use crate::library::{self, Function};
use crate::record::Record;
use crate::row::{Outcome, Work};

pub struct LibraryCalls;

impl Isa for LibraryCalls {
    fn name(&self) -> &'static str {
        "cuda-library"
    }

    fn triple(&self) -> &'static str {
        "aarch64-unknown-unknown"
    }

    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        _: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        let symbol = String::from_utf8_lossy(code);
        let unknown =
            || IsaError::Unsupported(format!("this release of rewarp lacks the function {symbol:?}"));
        let function = library::function(&symbol).ok_or_else(unknown)?;
        Ok(one_step(&symbol, function.row.parameters.len(), base, Box::new(function)))
    }
}

/// Which checks suit a call, beyond those of its addresses.
#[derive(Clone, Copy)]
pub struct Scrutiny {
    pub needs_written_inputs: bool,
    /// The call computes its results from its operands alone, so it is to blame for any new NaN among them.
    pub makes_results: bool,
}

/// What a launch of one step does. Its arguments may come from a trace, and `None` says that they are malformed.
pub trait Routine: Send + Sync {
    fn work(&self, launch: &Launch) -> Option<Work>;

    /// The arguments as text, each with its name.
    fn arguments(&self, launch: &Launch) -> Option<String>;

    fn scrutiny(&self, _launch: &Launch) -> Scrutiny {
        Scrutiny { needs_written_inputs: true, makes_results: true }
    }
}

impl Function {
    fn context(self, launch: &Launch) -> Option<Cx<'static>> {
        let record = Record::from_bytes(&launch.arguments, self.row.parameters.len())?;
        Some(Cx::new(self, record, None))
    }
}

impl Routine for Function {
    fn work(&self, launch: &Launch) -> Option<Work> {
        match (self.row.run)(&mut self.context(launch)?) {
            Ok(Outcome::Work(work)) => Some(work),
            _ => None,
        }
    }

    fn arguments(&self, launch: &Launch) -> Option<String> {
        let mut cx = self.context(launch)?;
        cx.shown = Some(Vec::new());
        (self.row.run)(&mut cx).ok()?;
        let arguments = self.row.parameters.iter().zip(cx.shown?).filter(|(_, text)| !text.is_empty());
        Some(arguments.map(|((name, _), text)| format!("{name}={text}")).collect::<Vec<_>>().join(", "))
    }
}

/// A module with one kernel, which runs `routine`. It has this number of `parameters`, of one word each.
pub fn one_step(
    symbol: &str,
    parameters: usize,
    base: CodeAddr,
    routine: Box<dyn Routine>,
) -> Arc<dyn Module> {
    let words = (0..parameters).map(|index| index * size_of::<u64>());
    let kernel = Kernel {
        name: symbol.to_string(),
        entry: base,
        parameters: words.map(|start| start..start + size_of::<u64>()).collect(),
        shared_parameters: Vec::new(),
        static_shared_bytes: 0,
        max_threads_per_block: None,
        clusters: Default::default(),
    };
    Arc::new(Code { routine, name: library::source_name(symbol), kernel })
}

pub struct Code {
    routine: Box<dyn Routine>,
    /// The function's name as the program's source has it.
    pub name: String,
    pub kernel: Kernel,
}

impl Code {
    fn plan(&self, launch: &Launch) -> Result<Work, IsaError> {
        let malformed =
            || IsaError::Malformed(format!("its arguments are not those of a call to {}", self.name));
        self.routine.work(launch).ok_or_else(malformed)
    }
}

impl Module for Code {
    fn kernels(&self) -> &[Kernel] {
        std::slice::from_ref(&self.kernel)
    }

    fn code_range(&self) -> Range<CodeAddr> {
        self.kernel.entry..CodeAddr(self.kernel.entry.0.saturating_add(INSTRUCTION_BYTES))
    }

    fn initial_data(&self) -> Vec<(DeviceAddr, Vec<u8>)> {
        Vec::new()
    }

    fn begin(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Box<dyn Execution>, IsaError> {
        let work = self.plan(launch)?;
        Ok(Box::new(CallExecution::new(self, work, memory)))
    }

    fn check(
        self: Arc<Self>,
        launch: &Launch,
        before: DeviceMemory,
        request: Request<'_>,
    ) -> Result<Checked, IsaError> {
        let mut after = Memory::observed(before.clone());
        let result = self.plan(launch)?(&mut after);
        let spot = Spot {
            launch: request.launch,
            step: Step(0),
            lane: LaneId::default(),
            stack: vec![self.kernel.entry],
        };
        let run = Run { function: &self.name, spot: spot.clone(), before: &before, after: &after };
        let mut checked = Checked {
            counts: Counts::default(),
            stop: Stop::Finished,
            mistakes: Vec::new(),
            touches: Vec::new(),
            inherited: Ranges::default(),
            partial: false,
            sums: Vec::new(),
        };
        if let Err(error) = result {
            checked.mistakes.extend(run.fault(&error));
            checked.stop = Stop::Fault(self.fault(&error));
            return Ok(checked);
        }
        checked.mistakes = run.overruns(request.confines);
        let scrutiny = self.routine.scrutiny(launch);
        if checked.mistakes.is_empty() && scrutiny.needs_written_inputs {
            checked.mistakes = run.unwritten_inputs(request.known);
        }
        if scrutiny.makes_results {
            checked.mistakes.extend(run.new_nan(request.known));
        }
        run.learn(request.known);
        for used in after.uses() {
            if used.writes {
                checked.counts.stored += used.bytes.count();
            } else {
                checked.counts.loaded += used.bytes.count();
                checked.inherited.extend(used.bytes.iter());
            }
            checked.touches.push(Touch {
                spot: spot.clone(),
                writes: used.writes,
                atomic: false,
                bytes: used.bytes.clone(),
            });
        }
        Ok(checked)
    }

    fn debug_image(&self) -> Result<Vec<u8>, IsaError> {
        disguise::image(self.kernel.entry, [StandIn::Return], &[(&self.name, self.code_range())], &[])
    }

    fn registers(&self) -> Vec<Register> {
        disguise::stand_in_registers()
    }

    fn line(&self, _: CodeAddr) -> Option<SourceLine> {
        None
    }

    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)> {
        if self.code_range().contains(&pc) { Some((self.name.clone(), self.code_range())) } else { None }
    }

    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)> {
        if range.contains(&self.kernel.entry) {
            vec![(self.kernel.entry, self.name.clone())]
        } else {
            Vec::new()
        }
    }

    /// Any format may be in use: a call's types are among its arguments, and the real library chooses its own
    /// precision.
    fn arithmetic(&self, _: &str) -> Arithmetic {
        Arithmetic { formats: FloatFormat::ALL.into(), depends_on_order: false }
    }

    fn library_arguments(&self, launch: &Launch) -> Option<String> {
        self.routine.arguments(launch)
    }
}
