//! [`Context`]: all that an instruction can see and change while it runs.
//!
//! An instruction set gets one for each instruction. Besides registers and memory it holds [`Effects`], where the
//! instruction leaves notes for the schedule and for *observers*, which are the checks and the debugger's
//! watchpoints.

use std::ops::Range;

use rewarp_api::MemoryError;
use rewarp_api::isa::{FaultKind, Launch, Printed};
use rewarp_api::texture::{Coordinates, Texture};
use rewarp_schema::device::Schedule;
use rewarp_schema::{DeviceAddr, Step};

use crate::cluster::{Clusters, Peers};
use crate::footprint::Footprint;
use crate::program::Failure;
use crate::transfer::{Progress, Transfers};
use crate::{Access, AccessKind, Float, Flow, Global, Mask, Meeting, Row};

/// The most text that one launch keeps of each stream.
const MAX_PRINTED: usize = 64 << 20;

pub struct Context<'a, const W: usize> {
    /// The lanes that execute. An instruction may narrow them by its predicate.
    pub lanes: Mask,
    /// The frame's rows.
    pub registers: &'a mut [Row<W>],
    /// All live frames' local memory.
    pub locals: &'a mut [Row<W>],
    /// Where this frame's local memory begins.
    pub local_byte: u32,
    pub shared: &'a mut [u8],
    pub global: &'a mut Global,
    pub launch: &'a Launch,
    pub block: u64,
    pub first_thread: u32,
    /// The warp's lanes that have not exited.
    pub live: Mask,
    pub step: Step,
    /// What this path and others brought to a meeting, if there were others.
    pub met: Option<&'a Meeting<W>>,
    /// See [`Flow`].
    pub targets: &'a mut Row<W>,
    /// See [`crate::Program::ALLOWS_UNALIGNED`].
    pub(crate) allows_unaligned: bool,
    pub(crate) effects: &'a mut Effects<W>,
    pub clusters: &'a Clusters,
    pub(crate) peers: Peers<'a, W>,
    pub(crate) transfers: &'a mut Transfers,
}

/// What instructions leave for the schedule and for observers.
#[derive(Clone, Default)]
pub(crate) struct Effects<const W: usize> {
    pub printed: Printed,
    pub failure: Option<Failure>,
    /// How often this warp has polled memory in its turn, and how often this block has polled global memory.
    pub polls: u32,
    pub global_polls: u32,
    /// What this share of blocks has done to global memory. It is kept only while blocks run on several cores.
    pub footprint: Option<Box<Footprint>>,
    /// The last instruction's accesses, while somebody observes them.
    pub accesses: Option<Vec<Access<W>>>,
    /// For the same observers: what it stored, which lanes executed it, whom they met, and its targets.
    pub stored: Vec<Row<W>>,
    pub executed: Mask,
    pub met: Mask,
    pub targets: Row<W>,
    /// What it read through a texture. That is no [`Access`], since one lane may read several texels.
    pub texels: Vec<Texel>,
    pub progress: Vec<Progress>,
    /// The blocks that `malloc` has returned in the last instruction.
    pub allocated: Vec<Range<u64>>,
    /// What its atomic updates found and left.
    pub updates: Vec<Update>,
    /// What went into a matrix product.
    pub factors: Factors,
    /// The format of the numbers that it has added atomically, where its opcode does not say.
    pub summed: Option<Float>,
    pub links: crate::links::Links,
    /// The lanes that are to leave out the next instruction, since it faults in them.
    pub skipped: Mask,
    pub is_checked: bool,
}

/// One lane's atomic update.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub lane: usize,
    pub address: u64,
    pub old: u64,
    pub new: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Factors {
    pub has_nan: bool,
    pub has_infinity: bool,
}

/// An element of a texture that a lane has read.
#[derive(Clone)]
pub(crate) struct Texel {
    pub lane: usize,
    pub bytes: Range<u64>,
}

impl<const W: usize> Effects<W> {
    /// Notes an access to global memory, within one page.
    #[inline(always)]
    pub fn touch(&mut self, address: u64, len: usize, kind: AccessKind) {
        if let Some(footprint) = &mut self.footprint {
            footprint.add(address, len, kind);
        }
    }

    /// Says that what is being done must not come before the end of the blocks ahead.
    pub fn depend_on_order(&mut self) {
        if let Some(footprint) = &mut self.footprint {
            footprint.is_ordered = true;
        }
    }

    /// Starts to observe: clears the last instruction's effects, and has those of the next one kept.
    pub fn observe(&mut self) {
        self.accesses.get_or_insert_default().clear();
        self.stored.clear();
        self.texels.clear();
        self.progress.clear();
        self.allocated.clear();
        self.updates.clear();
        self.factors = Factors::default();
        self.summed = None;
    }
}

impl<const W: usize> Context<'_, W> {
    /// The same context, with other registers.
    #[inline(always)]
    pub(crate) fn with_registers<'a>(&'a mut self, registers: &'a mut [Row<W>]) -> Context<'a, W> {
        Context {
            registers,
            locals: self.locals,
            shared: self.shared,
            global: self.global,
            targets: self.targets,
            effects: self.effects,
            peers: Peers { before: self.peers.before, after: self.peers.after },
            transfers: self.transfers,
            ..*self
        }
    }

    #[cold]
    pub fn fail(&mut self, kind: FaultKind, lane: usize, message: String) -> Flow {
        self.effects.failure = Some(Failure { kind, lane, message });
        Flow::Fault
    }

    /// Says that the lanes may be waiting for another thread, which shortens their turn.
    pub fn poll(&mut self, other_blocks: bool) {
        self.effects.polls = self.effects.polls.saturating_add(1);
        self.effects.global_polls = self.effects.global_polls.saturating_add(other_blocks.into());
    }

    /// Says that this instruction must not run before the blocks ahead of it have ended.
    pub fn depend_on_order(&mut self) {
        self.effects.depend_on_order();
    }

    pub fn sample(
        &mut self,
        lane: usize,
        texture: &Texture,
        at: Coordinates,
    ) -> Result<[u32; 4], MemoryError> {
        let mut read = |address: DeviceAddr, into: &mut [u8]| {
            self.global.read(address, into)?;
            if self.is_observed() {
                self.effects.texels.push(Texel { lane, bytes: address.0..address.0 + into.len() as u64 });
            }
            Ok(())
        };
        texture.sample(&mut read, at)
    }

    /// Tells observers of numbers that go into a matrix product.
    pub fn multiplies(&mut self, values: &[f64]) {
        if self.is_observed() {
            self.effects.factors.has_nan |= values.iter().any(|it| it.is_nan());
            self.effects.factors.has_infinity |= values.iter().any(|it| it.is_infinite());
        }
    }

    /// Tells observers that the instruction's atomic updates add numbers of this format.
    pub fn sums(&mut self, format: Float) {
        self.effects.summed = Some(format);
    }

    /// Tells observers what `malloc` has returned.
    pub fn allocates(&mut self, pointer: u64, bytes: u64) {
        if self.is_observed() && pointer != 0 {
            self.effects.allocated.push(pointer..pointer + bytes);
        }
    }

    pub fn print(&mut self, text: &[u8]) {
        let printed = &mut self.effects.printed.stdout;
        if printed.len() >= MAX_PRINTED {
            return;
        }
        printed.extend_from_slice(text);
        if printed.len() >= MAX_PRINTED {
            tracing::warn!(kernel = self.launch.kernel, "the launch's further output is dropped");
            printed
                .extend_from_slice(b"\n[rewarp: this launch has printed 64 MiB, and the rest is dropped]\n");
        }
    }

    /// Whether somebody wants to see each access.
    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.effects.accesses.is_some()
    }

    /// Whether an overrun that a GPU would silently skip is to fault here. It does under the checks, so that they
    /// report it, and in launches of format 1, which were recorded that way.
    #[inline(always)]
    pub fn faults_on_harmless_overruns(&self) -> bool {
        self.effects.is_checked || self.launch.schedule == Schedule::Format1
    }

    /// What has been written to standard error so far, to add to.
    pub fn errors(&mut self) -> Option<&mut Vec<u8>> {
        let text = &mut self.effects.printed.stderr;
        if text.len() < MAX_PRINTED { Some(text) } else { None }
    }

    /// Sets the text that accompanies a fault.
    pub fn complain(&mut self, text: Vec<u8>) {
        self.effects.printed.stderr = text;
    }
}
