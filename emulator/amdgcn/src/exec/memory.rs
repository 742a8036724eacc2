//! Loads, stores and atomics.

use std::ops::Range;

use rewarp_simt::{Flow, Mask, first, vectorised, window};

use super::{Compiled, Context, Placed, regular};
use crate::decode::Encoding;
use crate::registers::{EXEC, LANES, M0, Row, Source, pair, splat};
use crate::table::memory::{Kind, Transfer};

type Addresses = rewarp_simt::Addresses<LANES>;

/// An access beyond a block's shared memory faults here, where a GPU reads zeros and drops stores. rocBLAS counts on
/// the GPU's way, at addresses whose top twelve bits are these.
const NOWHERE: u32 = 0x00f;

/// How an instruction finds its addresses.
#[derive(Clone)]
pub(super) struct Addressing {
    pub encoding: Encoding,
    pub vector: Source,
    pub scalar: Source,
    /// Whether the vector part is the whole address.
    pub is_whole: bool,
    /// The row of a buffer's descriptor.
    buffer: usize,
}

/// The accesses that an instruction makes: how many, the bytes of each, and their offsets.
#[derive(Clone, Copy)]
struct Pieces {
    count: usize,
    bytes: u32,
    offsets: [i32; 4],
}

#[inline(always)]
fn in_window(window: u64, offset: impl Fn(usize) -> u32) -> Addresses {
    Addresses { low: Row::from_fn(offset), high: splat((window >> 32) as u32) }
}

#[inline(always)]
fn sum(low: &Row, high: &Row, add: u64) -> Addresses {
    let sums = Row::from_fn(|lane| low[lane].wrapping_add(add as u32));
    let carry = |lane: usize| u32::from(sums[lane] < low[lane]);
    Addresses {
        high: Row::from_fn(|lane| high[lane].wrapping_add((add >> 32) as u32).wrapping_add(carry(lane))),
        low: sums,
    }
}

impl Addressing {
    /// Whether a buffer's descriptor is that of scratch memory, which interleaves the lanes.
    #[inline(always)]
    pub fn is_scratch(&self, rows: &[Row]) -> bool {
        rows[self.buffer + 1][0] >> 31 == 1
    }

    /// A buffer's end is checked for each word, so an access that passes it goes word by word.
    #[inline(always)]
    fn pieces(&self, whole: Pieces, rows: &[Row], lanes: Mask) -> Pieces {
        let (mut inside, Pieces { bytes, offsets: [offset, ..], .. }) = (lanes, whole);
        if bytes > 4 && matches!(self.encoding, Encoding::Buffer { .. }) {
            self.addresses(rows, offset, bytes, &mut inside);
        }
        match inside == lanes {
            true => whole,
            false => {
                Pieces { count: bytes as usize / 4, bytes: 4, offsets: [0, 4, 8, 12].map(|it| offset + it) }
            }
        }
    }

    /// Takes those that lie beyond a buffer out of `lanes`.
    #[inline(always)]
    fn addresses(&self, rows: &[Row], offset: i32, bytes: u32, lanes: &mut Mask) -> Addresses {
        let (low, high) = self.vector.rows(rows, self.is_whole);
        let near = self.scalar.row(rows)[0];
        match self.encoding {
            Encoding::Shared => {
                if low.iter().fold(0, |all, word| all | word) >> 20 != 0 {
                    *lanes &= Row::from_fn(|lane| low[lane] >> 20 ^ NOWHERE).nonzero();
                }
                in_window(window::SHARED, |lane| low[lane].wrapping_add_signed(offset))
            }
            Encoding::Scratch => {
                in_window(window::LOCAL, |lane| low[lane].wrapping_add(near).wrapping_add_signed(offset))
            }
            // A scalar offset counts the bytes of all lanes.
            Encoding::Buffer { .. } if self.is_scratch(rows) => {
                let add = (near / LANES as u32).wrapping_add_signed(offset);
                in_window(window::LOCAL, |lane| low[lane].wrapping_add(add))
            }
            Encoding::Buffer { offset: has_offset, index } => {
                self.in_buffer(rows, offset, bytes, [index, has_offset], lanes)
            }
            Encoding::Global if !self.is_whole => {
                sum(low, &Row::ZERO, self.scalar.lane(rows, true, 0).wrapping_add_signed(offset.into()))
            }
            _ => {
                let Addresses { low, high } = sum(low, high, offset as u64);
                let top = |address: u64| (address >> 32) as u32;
                let high = Row::from_fn(|lane| match high[lane] {
                    it if it == top(window::SHARED_APERTURE) => top(window::SHARED),
                    it if it == top(window::LOCAL_APERTURE) && low[lane] < window::LOCAL_BYTES => {
                        top(window::LOCAL)
                    }
                    it => it,
                });
                Addresses { low, high }
            }
        }
    }

    fn in_buffer(
        &self,
        rows: &[Row],
        offset: i32,
        bytes: u32,
        [has_index, has_offset]: [bool; 2],
        lanes: &mut Mask,
    ) -> Addresses {
        let (descriptor, records) = (pair(rows, self.buffer), u64::from(rows[self.buffer + 2][0]));
        let (stride, near) = (descriptor >> 48 & 0x3fff, self.scalar.lane(rows, false, 0));
        let (first, second) = self.vector.rows(rows, has_index && has_offset);
        let index = |lane: usize| if has_index { u64::from(first[lane]) } else { 0 };
        let within = |lane: usize| u64::from(if has_offset { second[lane] } else { 0 }) + offset as u64;
        let is_inside = |lane| match stride {
            0 => within(lane) + near + u64::from(bytes) <= records,
            _ => index(lane) < records,
        };
        *lanes &= Row::from_fn(|lane| is_inside(lane).into()).nonzero();
        Addresses::from_fn(|lane| (descriptor & ((1 << 48) - 1)) + near + index(lane) * stride + within(lane))
    }
}

/// Says that the lanes may be waiting for others, unless it is for the device's own services.
#[inline(always)]
fn poll(context: &mut Context<'_>, addresses: &Addresses, services: &Range<u64>) {
    let address = addresses.get(first(context.lanes) % LANES);
    if window::of(address) != window::LOCAL && !services.contains(&address) {
        context.poll(window::of(address) != window::SHARED);
    }
}

/// Runs `access` for the active lanes, if there are any.
#[inline(always)]
pub(super) fn masked(
    access: impl Fn(&mut Context<'_>) -> Result<(), Flow> + Send + Sync + 'static,
) -> super::Run {
    vectorised(
        #[inline(always)]
        move |context| {
            context.lanes = pair(context.registers, EXEC);
            if context.lanes == 0 { Flow::Next } else { access(context).err().unwrap_or(Flow::Next) }
        },
    )
}

impl Placed<'_> {
    pub(super) fn memory(&self, Transfer { kind, bytes, stride }: Transfer) -> Compiled {
        let (it, [address, data, more, scalar]) = (&self.it, self.it.sources);
        let at = Addressing {
            encoding: it.encoding,
            vector: self.integer(address)?,
            scalar: self.integer(scalar)?,
            is_whole: address.words == 2,
            buffer: self.row(more)?,
        };
        let (d, words, services) =
            (self.row(it.results[0])?, bytes.div_ceil(4) as usize, self.module.services.clone());
        let second = if it.encoding == Encoding::Shared { self.row(more)? } else { self.row(data)? + words };
        let data = [self.row(data)?, second];
        let (count, offsets) = match stride {
            Some(stride) => (2, [it.immediate & 0xff, it.immediate >> 8].map(|units| units * stride as i32)),
            None => (1, [it.immediate; 2]),
        };
        let whole = Pieces { count, bytes, offsets: [offsets[0], offsets[1], 0, 0] };
        let (polls, returns) = (it.modifiers.cache[0] || it.modifiers.cache[2], it.results[0].exists());
        let (pc, again) = (self.pc, at.clone());
        let general: super::Run = match kind {
            Kind::GridBarrier => self.grid_barrier()?,
            Kind::Fence => Box::new(|_| Flow::Next),
            Kind::Swizzle | Kind::Permute { .. } => self.permute(kind)?,
            Kind::Load { signed, half } => masked(
                #[inline(always)]
                move |context| {
                    let (exec, mut loaded) = (context.lanes, [Row::ZERO; 4]);
                    let pieces = at.pieces(whole, context.registers, exec);
                    let rows = loaded.chunks_mut(pieces.bytes.div_ceil(4) as usize);
                    for (into, &offset) in rows.zip(&pieces.offsets[..pieces.count]) {
                        let addresses =
                            at.addresses(context.registers, offset, pieces.bytes, &mut context.lanes);
                        if context.lanes != 0 {
                            context.load(&addresses, pieces.bytes, into)?;
                        }
                        if polls {
                            poll(context, &addresses, &services);
                        }
                        if context.lanes != exec {
                            into.iter_mut().for_each(|row| row.assign(&Row::ZERO, !context.lanes));
                            context.lanes = exec;
                        }
                    }
                    if signed || half.is_some() {
                        loaded[0] = widened(&loaded[0], &context.registers[d], bytes, signed, half);
                    }
                    for (to, from) in context.registers[d..][..count * words].iter_mut().zip(&loaded) {
                        to.assign(from, exec);
                    }
                    Ok(())
                },
            ),
            Kind::IntoShared => masked(move |context| {
                let (exec, mut loaded, mut words) = (context.lanes, [Row::ZERO], [Row::ZERO]);
                let addresses = at.addresses(context.registers, offsets[0], bytes, &mut context.lanes);
                if context.lanes != 0 {
                    context.load(&addresses, 4, &mut loaded)?;
                }
                words[0].assign(&loaded[0], std::mem::replace(&mut context.lanes, exec));
                let start = (context.registers[M0][0] & 0xffff).wrapping_add_signed(offsets[0]);
                context.store(
                    &in_window(window::SHARED, |lane| start.wrapping_add(4 * lane as u32)),
                    4,
                    &words,
                )
            }),
            Kind::Store { high } => masked(
                #[inline(always)]
                move |context| {
                    let exec = context.lanes;
                    // If the second of two stores faults, the first must not have happened.
                    if count == 2 {
                        let second = at.addresses(context.registers, offsets[1], bytes, &mut context.lanes);
                        let end = (context.shared.len() as u32).saturating_sub(bytes - 1);
                        if Row::from_fn(|lane| (second.low[lane] >= end).into()).nonzero() & context.lanes
                            != 0
                        {
                            context.store(&second, bytes, &[Row::ZERO; 2][..words])?;
                        }
                    }
                    let Pieces { count, bytes, offsets } = at.pieces(whole, context.registers, exec);
                    let words = bytes.div_ceil(4) as usize;
                    for (index, &offset) in offsets[..count].iter().enumerate() {
                        context.lanes = exec;
                        let row = if stride.is_some() { data[index] } else { data[0] + index };
                        let addresses = at.addresses(context.registers, offset, bytes, &mut context.lanes);
                        // A store needs none of the registers that the context holds.
                        let registers = std::mem::take(&mut context.registers);
                        let stored = match &registers[row..][..words] {
                            _ if context.lanes == 0 => Ok(()),
                            rows if high => {
                                context.store(&addresses, bytes, &[Row::from_fn(|lane| rows[0][lane] >> 16)])
                            }
                            rows => context.store(&addresses, bytes, rows),
                        };
                        context.registers = registers;
                        stored?;
                    }
                    Ok(())
                },
            ),
            Kind::Atomic { update, operands, .. } => masked(
                #[inline(always)]
                move |context| {
                    let addresses = at.addresses(context.registers, offsets[0], bytes, &mut context.lanes);
                    if context.lanes == 0 {
                        return Ok(());
                    }
                    let (registers, mut old, mut changed) =
                        (std::mem::take(&mut context.registers), [Row::ZERO; 2], false);
                    let operand =
                        |index: usize, lane| Source::Row(data[index]).lane(registers, words == 2, lane);
                    if !returns
                        && operands == 1
                        && context.defer(pc, &addresses, bytes, |lane| operand(0, lane))
                    {
                        context.registers = registers;
                        return Ok(());
                    }
                    let updated = context.update(&addresses, bytes, |lane, value| {
                        let new = update(value, operand(0, lane), operand(usize::from(operands) - 1, lane));
                        (old[0][lane], old[1][lane]) = (value as u32, (value >> 32) as u32);
                        changed |= (new ^ value) << (64 - 8 * bytes) != 0;
                        new
                    });
                    context.registers = registers;
                    updated?;
                    if returns {
                        (0..words)
                            .for_each(|word| context.registers[d + word].assign(&old[word], context.lanes));
                        if !changed {
                            poll(context, &addresses, &services);
                        }
                    }
                    Ok(())
                },
            ),
        };
        Ok(match kind {
            Kind::Load { half: None, .. } if !polls => {
                regular::load(again, bytes, &offsets[..count], d, general)
            }
            Kind::Store { high: false } => regular::store(again, bytes, &offsets[..count], data[0], general),
            _ => general,
        })
    }

    pub(super) fn scalar_load(&self, words: usize) -> Compiled {
        let (d, base) = (self.row(self.it.results[0])?, self.row(self.it.sources[0])?);
        let (more, offset) = (self.integer(self.it.sources[1])?, i64::from(self.it.immediate));
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let (is_observed, rows) = (context.is_observed(), &mut *context.registers);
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

/// The compiler widens scalar loads, and moves them out of branches that no lane takes. Neither may fault.
fn load_uniform(context: &mut Context<'_>, address: u64, rows: Range<usize>) -> Result<(), Flow> {
    let (mut loaded, active) = ([Row::ZERO; 16], pair(context.registers, EXEC) & context.live);
    let end = context.global.allocation_at(rewarp_schema::DeviceAddr(address)).map(|it| it.start.0 + it.size);
    let end = end.or(Some(window::ARGUMENTS + context.launch.arguments.len() as u64)
        .filter(|end| (window::ARGUMENTS..*end).contains(&address)));
    let words = end.map_or(1, |end| (end - address).div_ceil(4) as usize).min(rows.len());
    let (all, lane) = (context.lanes, first(active) % LANES);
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
    context.registers[rows].iter_mut().zip(&loaded).for_each(|(to, from)| *to = splat(from[lane]));
    Ok(())
}

#[inline(always)]
fn widened(loaded: &Row, old: &Row, bytes: u32, signed: bool, half: Option<u32>) -> Row {
    let unused = if signed { 32 - 8 * bytes } else { 0 };
    let (field, low) = half.map_or((u32::MAX, 0), |half| (0xffff << (16 * half), 16 * half));
    Row::from_fn(|lane| {
        (((loaded[lane] << unused) as i32 >> unused) as u32) << low & field | old[lane] & !field
    })
}
