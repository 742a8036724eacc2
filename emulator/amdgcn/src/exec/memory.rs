//! Executes loads, stores and atomics.
//!
//! `addressing.rs` gives the addresses, and the software device makes the access. `regular.rs` has faster paths that
//! are tried first.

use std::ops::Range;

use rewarp_simt::{Flow, Pc, first, vectorised, window};

use super::addressing::{Addresses, Addressing, Pieces, in_window};
use super::{Compiled, Context, Placed, Run, regular};
use crate::decode::Encoding;
use crate::registers::{EXEC, LANES, M0, Row, Source, pair, splat};
use crate::table::memory::{Kind, Transfer, Update};

/// Tells the scheduler that the lanes may be waiting for other threads. Accesses to local memory do not count, nor do
/// those to `services`, the memory for calls to the host.
#[inline(always)]
fn poll(context: &mut Context<'_>, addresses: &Addresses, services: &Range<u64>) {
    let address = addresses.lead(context.lanes);
    if window::of(address) != window::LOCAL && !services.contains(&address) {
        context.poll(window::of(address) != window::SHARED);
    }
}

/// Runs `access` for the active lanes, if there are any.
#[inline(always)]
pub(super) fn masked(access: impl Fn(&mut Context<'_>) -> Result<(), Flow> + Send + Sync + 'static) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            context.lanes = pair(context.registers, EXEC);
            if context.lanes == 0 { Flow::Next } else { access(context).err().unwrap_or(Flow::Next) }
        },
    )
}

/// What every kind of memory instruction needs at run time.
#[derive(Clone)]
struct Operands {
    at: Addressing,
    whole: Pieces,
    /// The row of the result.
    result: usize,
    /// The rows of the data, and of an atomic's or a double store's further data.
    data: [usize; 2],
    services: Range<u64>,
}

impl Operands {
    #[inline(always)]
    fn words(&self) -> usize {
        self.whole.bytes.div_ceil(4) as usize
    }

    /// The addresses of access number `index`. Lanes that lie beyond a buffer or the block's shared memory are taken
    /// out of `context.lanes`.
    #[inline(always)]
    fn addresses(&self, context: &mut Context<'_>, pieces: Pieces, index: usize) -> Addresses {
        let addresses =
            self.at.addresses(context.registers, pieces.offsets[index], pieces.bytes, &mut context.lanes);
        if self.at.encoding == Encoding::Shared && !context.faults_on_harmless_overruns() {
            let end = (context.shared.len() as u32).saturating_sub(pieces.bytes.saturating_sub(1));
            context.lanes &= Row::from_fn(|lane| (addresses.low[lane] < end).into()).nonzero();
        }
        addresses
    }

    /// Loads into the result's registers, or into one `half` of the first. Lanes that lie beyond a buffer load zeros.
    #[inline(always)]
    fn load(
        &self,
        context: &mut Context<'_>,
        polls: bool,
        signed: bool,
        half: Option<u32>,
    ) -> Result<(), Flow> {
        let exec = context.lanes;
        let mut loaded = [Row::ZERO; 4];
        let pieces = self.at.pieces(self.whole, context.registers, exec);
        let parts = loaded.chunks_mut(pieces.bytes.div_ceil(4) as usize);
        for (index, into) in parts.take(pieces.count).enumerate() {
            let addresses = self.addresses(context, pieces, index);
            if context.lanes != 0 {
                context.load(&addresses, pieces.bytes, into)?;
            }
            if polls {
                poll(context, &addresses, &self.services);
            }
            if context.lanes != exec {
                for row in into {
                    row.assign(&Row::ZERO, !context.lanes);
                }
                context.lanes = exec;
            }
        }
        if signed || half.is_some() {
            loaded[0] = widened(&loaded[0], &context.registers[self.result], self.whole.bytes, signed, half);
        }
        let rows = &mut context.registers[self.result..][..self.whole.count * self.words()];
        for (to, from) in rows.iter_mut().zip(&loaded) {
            to.assign(from, exec);
        }
        Ok(())
    }

    fn load_into_shared(&self, context: &mut Context<'_>) -> Result<(), Flow> {
        let exec = context.lanes;
        let mut loaded = [Row::ZERO];
        let addresses = self.addresses(context, self.whole, 0);
        if context.lanes != 0 {
            context.load(&addresses, 4, &mut loaded)?;
        }
        loaded[0].assign(&Row::ZERO, !context.lanes);
        context.lanes = exec;
        let start = (context.registers[M0][0] & 0xffff).wrapping_add_signed(self.whole.offsets[0]);
        context.store(&in_window(window::SHARED, |lane| start.wrapping_add(4 * lane as u32)), 4, &loaded)
    }

    /// With `high`, it stores from the upper half of its register.
    #[inline(always)]
    fn store(&self, context: &mut Context<'_>, high: bool) -> Result<(), Flow> {
        let exec = context.lanes;
        let is_double = self.whole.count == 2;
        // If the second of two stores faults, the first must not have happened.
        if is_double {
            let second = self.addresses(context, self.whole, 1);
            let end = (context.shared.len() as u32).saturating_sub(self.whole.bytes - 1);
            if Row::from_fn(|lane| (second.low[lane] >= end).into()).nonzero() & context.lanes != 0 {
                context.store(&second, self.whole.bytes, &[Row::ZERO; 2][..self.words()])?;
            }
        }
        let pieces = self.at.pieces(self.whole, context.registers, exec);
        for index in 0..pieces.count {
            context.lanes = exec;
            let row = if is_double { self.data[index] } else { self.data[0] + index };
            let addresses = self.addresses(context, pieces, index);
            if context.lanes == 0 {
                continue;
            }
            // A store needs none of the registers that the context holds.
            let registers = std::mem::take(&mut context.registers);
            let rows = &registers[row..][..pieces.bytes.div_ceil(4) as usize];
            let stored = if high {
                context.store(&addresses, pieces.bytes, &[Row::from_fn(|lane| rows[0][lane] >> 16)])
            } else {
                context.store(&addresses, pieces.bytes, rows)
            };
            context.registers = registers;
            stored?;
        }
        Ok(())
    }

    /// `update` takes `operands` values besides the old one.
    #[inline(always)]
    fn atomic(
        &self,
        context: &mut Context<'_>,
        pc: Pc,
        update: Update,
        operands: u8,
        returns: bool,
    ) -> Result<(), Flow> {
        let bytes = self.whole.bytes;
        let exec = context.lanes;
        let addresses = self.addresses(context, self.whole, 0);
        if returns && context.lanes != exec {
            for row in &mut context.registers[self.result..][..self.words()] {
                row.assign(&Row::ZERO, exec & !context.lanes);
            }
        }
        if context.lanes == 0 {
            return Ok(());
        }
        let registers = std::mem::take(&mut context.registers);
        let operand = |index: usize, lane| Source::Row(self.data[index]).lane(registers, bytes == 8, lane);
        if !returns && operands == 1 && context.defer(pc, &addresses, bytes, |lane| operand(0, lane)) {
            context.registers = registers;
            return Ok(());
        }
        let mut old = [Row::ZERO; 2];
        let mut changed = false;
        let updated = context.update(&addresses, bytes, |lane, value| {
            let new = update(value, operand(0, lane), operand(usize::from(operands) - 1, lane));
            old[0][lane] = value as u32;
            old[1][lane] = (value >> 32) as u32;
            changed |= (new ^ value) << (64 - 8 * bytes) != 0;
            new
        });
        context.registers = registers;
        updated?;
        if returns {
            for (to, from) in context.registers[self.result..][..self.words()].iter_mut().zip(&old) {
                to.assign(from, context.lanes);
            }
            if !changed {
                poll(context, &addresses, &self.services);
            }
        }
        Ok(())
    }
}

impl Placed<'_> {
    pub(super) fn pieces(&self, Transfer { bytes, stride, .. }: Transfer) -> Pieces {
        match stride {
            // Each byte of the offset is that of one access, in units of the stride.
            Some(stride) => {
                let [first, second] =
                    [self.it.immediate & 0xff, self.it.immediate >> 8].map(|units| units * stride as i32);
                Pieces { count: 2, bytes, offsets: [first, second, 0, 0] }
            }
            None => Pieces { count: 1, bytes, offsets: [self.it.immediate, 0, 0, 0] },
        }
    }

    fn memory_operands(&self, transfer: Transfer) -> Compiled<Operands> {
        let it = &self.it;
        let [address, data, more, scalar] = it.sources;
        let at = Addressing {
            encoding: it.encoding,
            vector: self.integer(address)?,
            scalar: self.integer(scalar)?,
            is_whole: address.words == 2,
            buffer: self.row(more)?,
        };
        let whole = self.pieces(transfer);
        let data = self.row(data)?;
        let further = if it.encoding == Encoding::Shared {
            self.row(more)?
        } else {
            data + whole.bytes.div_ceil(4) as usize
        };
        let result = self.row(it.results[0])?;
        Ok(Operands { at, whole, result, data: [data, further], services: self.module.services.clone() })
    }

    pub(super) fn memory(&self, transfer: Transfer) -> Compiled {
        let operands = self.memory_operands(transfer)?;
        let Operands { at, whole, result, data, .. } = operands.clone();
        let offsets = &whole.offsets[..whole.count];
        Ok(match transfer.kind {
            Kind::GridBarrier => self.grid_barrier()?,
            Kind::Fence => Box::new(|_| Flow::Next),
            Kind::Swizzle | Kind::Permute { .. } => self.permute(transfer.kind)?,
            Kind::IntoShared => masked(move |context| operands.load_into_shared(context)),
            Kind::Load { signed, half } => {
                let polls = self.it.modifiers.glc || self.it.modifiers.scc;
                let general = masked(
                    #[inline(always)]
                    move |context| operands.load(context, polls, signed, half),
                );
                if polls || half.is_some() {
                    general
                } else {
                    regular::load(at, whole.bytes, offsets, result, general)
                }
            }
            Kind::Store { high } => {
                let general = masked(
                    #[inline(always)]
                    move |context| operands.store(context, high),
                );
                if high { general } else { regular::store(at, whole.bytes, offsets, data[0], general) }
            }
            Kind::Atomic { update, operands: count, .. } => {
                let pc = self.pc;
                let returns = self.it.results[0].exists();
                masked(
                    #[inline(always)]
                    move |context| operands.atomic(context, pc, update, count, returns),
                )
            }
        })
    }

    pub(super) fn scalar_load(&self, words: usize) -> Compiled {
        let d = self.row(self.it.results[0])?;
        let base = self.row(self.it.sources[0])?;
        let more = self.integer(self.it.sources[1])?;
        let offset = i64::from(self.it.immediate);
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let is_observed = context.is_observed();
                let rows = &mut *context.registers;
                let address =
                    pair(rows, base).wrapping_add(more.lane(rows, false, 0)).wrapping_add_signed(offset) & !3;
                if window::of(address) == window::ARGUMENTS
                    && !is_observed
                    && let Some(bytes) = context.launch.arguments.get(address as u32 as usize..)
                    && let Some(values) = bytes.as_chunks().0.get(..words)
                {
                    rows[d..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(to, from)| *to = splat(u32::from_le_bytes(*from)));
                    return Flow::Next;
                }
                load_uniform(context, address, d..d + words).err().unwrap_or(Flow::Next)
            },
        ))
    }
}

/// Makes a scalar load into `rows`, as an access of one lane. The compiler widens such loads past an allocation's end,
/// and moves them out of branches that no lane takes. Neither may fault, so the missing words read as 0.
fn load_uniform(context: &mut Context<'_>, address: u64, rows: Range<usize>) -> Result<(), Flow> {
    let mut loaded = [Row::ZERO; 16];
    let active = pair(context.registers, EXEC) & context.live;
    let arguments = window::ARGUMENTS..window::ARGUMENTS + context.launch.arguments.len() as u64;
    let end = match context.global.allocation_at(rewarp_schema::DeviceAddr(address)) {
        Some(allocation) => Some(allocation.range().end),
        None if arguments.contains(&address) => Some(arguments.end),
        None => None,
    };
    let words = end.map_or(1, |end| (end - address).div_ceil(4) as usize).min(rows.len());
    let all = context.lanes;
    let lane = first(active) % LANES;
    if active != 0 || end.is_some() {
        let whole = end.map_or(4, |end| (end - address).min(4 * words as u64) as u32);
        context.lanes = 1 << lane;
        let addresses = Addresses { low: splat(address as u32), high: splat((address >> 32) as u32) };
        context.load(&addresses, (whole & !3).max(4), &mut loaded[..(whole as usize / 4).max(1)])?;
        if whole > 4 && !whole.is_multiple_of(4) {
            context.depend_on_order();
            let mut tail = [0; 4];
            context.peek(lane, address + u64::from(whole & !3), &mut tail[..whole as usize % 4]);
            loaded[words - 1][lane] = u32::from_le_bytes(tail);
        }
    }
    context.lanes = all;
    for (to, from) in context.registers[rows].iter_mut().zip(&loaded) {
        *to = splat(from[lane]);
    }
    Ok(())
}

/// Extends a narrow loaded value to a word, or to one `half` of a word whose other half comes from `old`.
#[inline(always)]
fn widened(loaded: &Row, old: &Row, bytes: u32, signed: bool, half: Option<u32>) -> Row {
    let unused = if signed { 32 - 8 * bytes } else { 0 };
    let (field, low) = half.map_or((u32::MAX, 0), |half| (0xffff << (16 * half), 16 * half));
    Row::from_fn(|lane| {
        (((loaded[lane] << unused) as i32 >> unused) as u32) << low & field | old[lane] & !field
    })
}
