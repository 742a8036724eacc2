//! Compiles runs of arithmetic that are executed often to the processor's own code.
//!
//! A compiled run leaves every register as its instructions would, and takes as many steps. So it can stand in for
//! them wherever nothing stops in between. Without AVX2, or where memory cannot be made executable, nothing is compiled.

mod emit;
mod formula;
mod integers;
mod wave;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering};

use emit::Emitted;
pub use formula::{Formula, Operation, Word};
pub use integers::Wide;
use memmap2::{Mmap, MmapMut};
use wave::{Frame, MAX_MASKS};

use crate::vector::with_vector_units;
use crate::{Context, Mask, Pc, Program, Row, has_vector_units};

/// Compiling a run costs about as much as interpreting it this often.
const VISITS_BEFORE: u16 = 1000;
const NEVER: u16 = u16::MAX;
const MAX_INSTRUCTIONS: Pc = 48;

/// How often an instruction has been reached, and then the compiled run that begins at it.
#[derive(Default)]
pub(crate) struct HotSpot {
    visits: AtomicU16,
    run: OnceLock<Option<Box<CompiledRun>>>,
}

pub(crate) struct CompiledRun {
    pub instructions: usize,
    code: Mmap,
    needs: Emitted,
    wave: Option<Frame>,
}

impl HotSpot {
    /// Counts a visit of the instruction at `pc`, which this belongs to.
    #[inline(always)]
    pub fn visit<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        pc: impl FnOnce() -> Pc,
    ) -> Option<&CompiledRun> {
        match self.visits.load(Ordering::Relaxed) {
            NEVER => None,
            _ if let Some(Some(run)) = self.run.get() => Some(run),
            visits => {
                self.count(visits, program, pc());
                None
            }
        }
    }

    #[cold]
    fn count<P: Program<W>, const W: usize>(&self, visits: u16, program: &P, pc: Pc) {
        if visits < VISITS_BEFORE {
            // Cores may lose each other's visits, which only delays the compiler.
            self.visits.store(visits + 1, Ordering::Relaxed);
            return;
        }
        match self.run.get_or_init(|| compile(program, pc)) {
            None => self.visits.store(NEVER, Ordering::Relaxed),
            // The rest of the run has been visited as often, and is about to be once more.
            Some(run) => {
                for site in &program.code().sites[pc as usize..][1..run.instructions] {
                    if site.hot_spot.run.get().is_none() {
                        site.hot_spot.visits.store(0, Ordering::Relaxed);
                    }
                }
            }
        }
    }
}

fn compile<P: Program<W>, const W: usize>(program: &P, start: Pc) -> Option<Box<CompiledRun>> {
    let mut formula = Formula::default();
    let sites = &program.code().sites;
    // A run ends before a join, where diverged lanes stop and loops begin.
    let pcs = (start..start + MAX_INSTRUCTIONS).take_while(|&pc| {
        sites.get(pc as usize).is_some_and(|site| pc == start || !site.joins)
            && program.describe(pc, &mut formula)
    });
    let instructions = pcs.count();
    // A wave's run costs more to enter and to leave than one instruction does.
    let least = if P::WAVE.is_some() { 2 } else { 1 };
    let wave = formula.finish_wave();
    if instructions < least || formula.nodes.is_empty() || !has_vector_units() {
        return None;
    }
    let Some(needs) = emit::emit(&formula, program.width(), W) else {
        tracing::debug!(pc = start, "this run is too large to compile, and stays interpreted");
        return None;
    };
    match executable(&needs.code) {
        Ok(code) => Some(Box::new(CompiledRun { instructions, code, needs, wave })),
        Err(error) => {
            tracing::info!(pc = start, %error, "no memory can be made executable, so this run stays interpreted");
            None
        }
    }
}

fn executable(code: &[u8]) -> std::io::Result<Mmap> {
    let mut memory = MmapMut::map_anon(code.len())?;
    memory.copy_from_slice(code);
    memory.make_exec()
}

impl CompiledRun {
    /// Executes the run. Returns false, having changed nothing, if its instructions have to be interpreted.
    #[inline(always)]
    pub fn run<P: Program<W>, const W: usize>(&self, context: &mut Context<'_, W>) -> bool {
        let Emitted { coordinates, rows, argument_bytes, .. } = &self.needs;
        if context.registers.len() < *rows || context.launch.arguments.len() < *argument_bytes {
            return false;
        }
        if P::WAVE.is_some() {
            return with_vector_units(
                #[inline(always)]
                || {
                    let Some(wave) = &self.wave else { return false };
                    let Some(mut masks) = wave.enter(context.registers) else { return false };
                    self.call(context, masks[0], &mut masks);
                    wave.leave(context.registers, &masks);
                    true
                },
            );
        }
        if !coordinates.is_empty() {
            with_vector_units(
                #[inline(always)]
                || {
                    let mut rows = std::mem::take(&mut context.effects.coordinates);
                    if rows.len() < coordinates.len() {
                        rows = vec![Row::ZERO; coordinates.len()];
                    }
                    for (row, &coordinate) in rows.iter_mut().zip(coordinates) {
                        *row = context.coordinate(coordinate);
                    }
                    context.effects.coordinates = rows;
                },
            );
        }
        self.call(context, context.lanes, std::ptr::null_mut());
        true
    }

    /// Only for [`CompiledRun::run`], which has made the checks. `masks` may be null unless it is a wave's run.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn call<const W: usize>(&self, context: &mut Context<'_, W>, lanes: Mask, masks: *mut [Mask; MAX_MASKS]) {
        type Function<const W: usize> = unsafe extern "sysv64" fn(
            *mut Row<W>,
            Mask,
            *const u8,
            *const u32,
            *const Row<W>,
            *mut [Mask; MAX_MASKS],
        );
        // SAFETY: the code is such a function for rows of this width, and `compile` has seen that the processor can run
        // it. It reaches only the rows and the bytes that `run` has checked, its own constants, and a wave's masks.
        unsafe {
            let function = std::mem::transmute::<*const u8, Function<W>>(self.code.as_ptr());
            function(
                context.registers.as_mut_ptr(),
                lanes & Row::<W>::ALL,
                context.launch.arguments.as_ptr(),
                self.needs.constants.as_ptr(),
                context.effects.coordinates.as_ptr(),
                masks,
            );
        }
    }
}
