//! A compiled [`Region`], and how it is called.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering;

use memmap2::Mmap;
use rewarp_api::isa::FaultKind;
use rewarp_schema::Dim3;

use super::Variant;
use super::hot_spot::Record;
use super::outline::{FULL_DOUBT, Step};
use super::services::{Service, StoreSite};
use crate::coordinate::thread_indices;
use crate::{Context, Flow, Mask, Pc, Program, Row, with_vector_units};

pub(crate) struct Region {
    pub(super) code: Mmap,
    pub(super) variant: Variant,
    pub(super) version: u8,
    pub(super) record: Record,
    pub steps: u64,
    /// Its instructions, in the order in which they run.
    pub pcs: Vec<Range<Pc>>,
    pub last_pc: Pc,
    /// Where the last instruction sends its lanes, or only those that are `taken`.
    pub flow: Flow,
    pub(super) taken: Option<Place>,
    /// An instruction before the last jumps.
    pub has_jumps: bool,
    pub highest_rank: u32,
    /// How many of its `steps` a run has not taken, since it has branched round them.
    pub(super) skipped: Option<Place>,
    pub looping: Looping,
    /// How many rows of the frame the code reaches, and how many its function has.
    pub(super) rows: usize,
    pub(super) frame_rows: usize,
    pub(super) scratch_rows: usize,
    pub(super) argument_bytes: usize,
    pub(super) needs_coordinates: bool,
    /// It may reach memory that is not global, other than the kernel's arguments.
    pub uses_block_memory: bool,
    pub(super) constants: Vec<u32>,
    pub(super) services: Vec<Service>,
    pub(super) exits: Vec<Exit>,
    pub(super) stores: Vec<StoreSite>,
}

/// A region has changed nothing.
pub(crate) struct NotRun {
    /// How many steps to interpret before a region is tried again.
    pub steps: u64,
}

/// Whether a region may be run again at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Looping {
    Never,
    /// Whenever all its lanes end with this flow.
    Together(Flow),
    /// For the lanes that jump. The schedule would have the others wait after the loop.
    AsLanesLeave,
}

/// A place at which a region can give up.
pub(super) struct Exit {
    pub culprits: Vec<Step>,
    /// How many steps it takes to get past the first of them.
    pub steps: u64,
}

/// Where compiled code has put a value.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Constant(u32),
    /// Eight bytes at this offset in the scratch rows.
    Scalar(u32),
    Register(u32),
    Scratch(u32),
}

/// What compiled code is told, besides its rows. The pointers are good for one call.
#[derive(Default)]
#[repr(C)]
pub(super) struct Environment {
    pub lanes: Mask,
    pub arguments: usize,
    pub shared: usize,
    pub argument_bytes: u32,
    pub shared_bytes: u32,
    /// Those of `Global`.
    pub mappings: usize,
    /// The warp's three rows of `threadIdx`.
    pub threads: usize,
    /// [`serve`], and its first argument.
    pub serve: usize,
    pub call: usize,
    /// This and all that follow are set only for a region that needs coordinates.
    pub block: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    /// Not 0 if a warp may have threads of several rows of its block.
    pub crosses_rows: u32,
}

/// The memory that a launch's compiled code works in. It holds nothing that would be missed.
#[derive(Default)]
pub(crate) struct Workspace<const W: usize> {
    environment: Environment,
    pub(super) scratch: Vec<Row<W>>,
    /// The registers that an instruction sees when it is interpreted for a region.
    pub(super) stand_ins: Vec<Row<W>>,
    threads: Vec<[Row<W>; 3]>,
    /// The block whose coordinates the environment has.
    block: Option<u64>,
}

/// All that a service may need.
pub(super) struct Call<'a, 'b, P, const W: usize> {
    pub region: &'a Region,
    pub program: &'a P,
    pub context: &'a mut Context<'b, W>,
    pub workspace: &'a mut Workspace<W>,
}

impl<const W: usize> Workspace<W> {
    #[cold]
    fn start_launch(&mut self, context: &Context<'_, W>, width: usize) {
        let Dim3 { x, y, z } = context.launch.block;
        let grid = context.launch.grid;
        self.environment.block_size = [x, y, z];
        self.environment.grid_size = [grid.x, grid.y, grid.z];
        self.environment.crosses_rows = u32::from(!(x as usize).is_multiple_of(width) && y * z > 1);
        let firsts = (0..x * y * z).step_by(width);
        self.threads = firsts
            .map(|first| [0, 1, 2].map(|axis| thread_indices(context.launch.block, first, axis)))
            .collect();
    }

    #[inline(always)]
    fn set_coordinates(&mut self, context: &Context<'_, W>, width: usize) {
        if self.block != Some(context.block) {
            if self.block.is_none() {
                self.start_launch(context, width);
            }
            let grid = context.launch.grid;
            let is_flat = grid.y == 1 && grid.z == 1;
            let point = if is_flat {
                Dim3 { x: context.block as u32, y: 0, z: 0 }
            } else {
                grid.point_at(context.block)
            };
            self.environment.block = [point.x, point.y, point.z];
            self.block = Some(context.block);
        }
        let warp = context.first_thread as usize >> width.trailing_zeros();
        self.environment.threads = self.threads[warp].as_ptr().expose_provenance();
    }

    /// The scalar that compiled code has left at `place`.
    #[inline(always)]
    pub(super) fn scalar(&self, place: Place) -> u64 {
        match place {
            Place::Constant(bits) => bits.into(),
            Place::Scalar(byte) => {
                let word = byte as usize / 4;
                let [low, high] = self.scratch[word / W].as_chunks().0[word % W / 2];
                u64::from(high) << 32 | u64::from(low)
            }
            Place::Register(_) | Place::Scratch(_) => 0,
        }
    }
}

/// The bytes of some rows.
pub(super) fn bytes_of<const W: usize>(rows: &mut [Row<W>]) -> &mut [u8] {
    const { assert!(size_of::<Row<W>>() == 4 * W) };
    // SAFETY: a row has no padding, and any bytes make one.
    unsafe { std::slice::from_raw_parts_mut(rows.as_mut_ptr().cast(), size_of_val(rows)) }
}

/// Runs a service for compiled code. Returns the pointer that it has found, or 0.
///
/// # Safety
/// `call` must be that of the region that is running, and nothing else may use it meanwhile.
unsafe extern "sysv64" fn serve<P: Program<W>, const W: usize>(
    call: *mut Call<'_, '_, P, W>,
    index: u32,
) -> usize {
    // SAFETY: the caller promises it.
    let call = unsafe { &mut *call };
    let lanes = call.context.lanes;
    let pointer = with_vector_units(
        #[inline(always)]
        || call.serve(index as usize),
    );
    call.context.lanes = lanes;
    pointer.map_or(0, <*const u8>::expose_provenance)
}

impl Region {
    /// Executes the region and counts its steps. It returns as its last instruction would.
    ///
    /// A loop goes round again while that ends by `last_step`. Lanes that have left it then count as not having jumped.
    #[inline(always)]
    pub fn run<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        context: &mut Context<'_, W>,
        workspace: &mut Workspace<W>,
        last_step: u64,
    ) -> Result<Flow, NotRun> {
        if context.registers.len() < self.rows || context.launch.arguments.len() < self.argument_bytes {
            return Err(NotRun { steps: self.steps });
        }
        if workspace.scratch.len() < self.scratch_rows {
            workspace.scratch.resize(self.scratch_rows, Row::ZERO);
        }
        if self.needs_coordinates {
            workspace.set_coordinates(context, program.width());
        }
        let all_lanes = context.lanes;
        let mut call = Call { region: self, program, context, workspace };
        call.prepare();
        let mut lanes = all_lanes;
        let mut outcome = None;
        let flow = loop {
            self.record.count_run();
            if let Some(exit) = call.enter(lanes).checked_sub(1) {
                let steps = self.give_up(program, &self.exits[exit as usize]);
                call.context.lanes = all_lanes;
                let Some(flow) = outcome else { return Err(NotRun { steps }) };
                break flow;
            }
            call.context.step.0 += self.steps - self.skipped.map_or(0, |it| call.workspace.scalar(it));
            if !self.stores.is_empty()
                && let Err(pc) = call.store_all()
            {
                return Ok(self.fail_at(program, pc, call.context));
            }
            let taken = self.taken.map_or(lanes, |it| call.workspace.scalar(it) & lanes);
            let flow = if taken == 0 { Flow::Next } else { self.flow };
            let goes_round = match self.looping {
                Looping::Never => false,
                Looping::Together(way) => flow == way && (taken == 0 || taken == lanes),
                Looping::AsLanesLeave => taken != 0,
            };
            lanes = if taken == 0 { all_lanes } else { taken };
            if !goes_round || call.context.step.0 + self.steps > last_step {
                break flow;
            }
            outcome = Some(flow);
        };
        context.lanes = lanes;
        Ok(flow)
    }

    #[cold]
    fn give_up<P: Program<W>, const W: usize>(&self, program: &P, exit: &Exit) -> u64 {
        if self.record.count_failure() {
            self.doubt(program, exit.culprits.iter().map(|step| (step.pc, step.doubt + 1)));
        }
        exit.steps
    }

    /// Ends a run whose work is dropped anyway. The interpreter then finds out what is wrong with the store.
    #[cold]
    fn fail_at<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        store: Pc,
        context: &mut Context<'_, W>,
    ) -> Flow {
        self.doubt(program, [(store, FULL_DOUBT)].into_iter());
        context.fail(FaultKind::Unsupported, 0, "compiled code cannot make this store".into())
    }

    fn doubt<P: Program<W>, const W: usize>(&self, program: &P, doubts: impl Iterator<Item = (Pc, u8)>) {
        let sites = &program.code().sites;
        for (pc, doubt) in doubts {
            tracing::trace!(pc, doubt, "an instruction is doubted");
            sites[pc as usize].hot_spot.doubt.fetch_max(doubt.min(FULL_DOUBT), Ordering::Relaxed);
        }
        sites[self.pcs[0].start as usize].hot_spot.retire(self);
    }
}

impl<P: Program<W>, const W: usize> Call<'_, '_, P, W> {
    #[inline(always)]
    fn prepare(&mut self) {
        let context = &mut *self.context;
        let environment = &mut self.workspace.environment;
        environment.arguments = context.launch.arguments.as_ptr().expose_provenance();
        environment.argument_bytes = context.launch.arguments.len().min(u32::MAX as usize) as u32;
        environment.shared_bytes = context.shared.len() as u32;
        environment.mappings = context.global.mappings().expose_provenance();
        environment.serve = (serve::<P, W> as *const ()).expose_provenance();
    }

    /// Calls the code. Only for [`Region::run`], which has made the checks and prepared the call.
    #[inline(always)]
    fn enter(&mut self, lanes: Mask) -> u32 {
        type Function<const W: usize> =
            unsafe extern "sysv64" fn(*const Environment, *mut Row<W>, *mut Row<W>, *const u32) -> u32;
        self.workspace.environment.lanes = lanes;
        self.workspace.environment.shared = self.context.shared.as_ptr().expose_provenance();
        let registers = self.context.registers.as_mut_ptr();
        let scratch = self.workspace.scratch.as_mut_ptr();
        let region = self.region;
        let call: *mut Self = self;
        // SAFETY: the code is such a function for rows of this width, and was made only because the processor can run
        // it. It reaches the rows, the scratch rows and the arguments that `Region::run` has checked, its constants,
        // what `emit/loads.rs` checks or a service gives it, and the shared memory that `load_near` has guards for.
        // Services change neither memory nor any row's address.
        unsafe {
            let environment = &raw mut (*call).workspace.environment;
            (*environment).call = call.expose_provenance();
            let function = std::mem::transmute::<*const u8, Function<W>>(region.code.as_ptr());
            function(environment, registers, scratch, region.constants.as_ptr())
        }
    }
}
