//! Follows unwritten values, infinities and NaNs, and reports those that have an effect.
//!
//! Each value has a tag: 0, or the number of its cause and whether arithmetic has been done on it. Padding
//! may be copied, and a NaN may be made and then discarded, without any finding.

use std::collections::HashMap;

use rewarp_api::check::{Kind, Spot};
use rewarp_schema::DeviceAddr;

use super::cells::words;
use super::domain::NANS;
use super::report::{Details, SiteId};
use super::{BlockShadow, Checker, Float, Input, Meaning, Now, Role, WarpShadow};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Frame, Function, Mask, Program, Row, Stacks, each, first};

/// The value is used: computed with, or copied from a gap too large to be padding.
const USED: u32 = 1;
/// Local memory that was never written, and so has no cause yet.
const UNWRITTEN: u32 = u32::MAX;
const MAX_INFINITIES: usize = 1 << 20;

enum Cause {
    Unwritten(u64),
    Infinity,
    /// With the cause of the infinity that it came from.
    Nan(Option<usize>),
}

#[derive(Default)]
pub struct Causes {
    all: Vec<(Cause, SiteId, Spot)>,
    tags: HashMap<(u8, SiteId, Option<usize>), u32>,
}

impl Causes {
    fn get(&self, tag: u32) -> Option<&(Cause, SiteId, Spot)> {
        self.all.get((tag as usize / 2).checked_sub(1)?)
    }

    fn add(&mut self, cause: Cause, site: SiteId, spot: Spot) -> u32 {
        self.all.push((cause, site, spot));
        2 * self.all.len() as u32
    }

    fn is_unwritten(&self, tag: u32) -> bool {
        matches!(self.get(tag), Some((Cause::Unwritten(_), ..)))
    }
}

/// Makes room for a frame's tags.
pub fn open<const W: usize>(tags: &mut Stacks<W>, frame: Frame, function: &Function, lanes: Mask) {
    tags.open(frame, function, lanes, false);
    let locals = &mut tags.locals[frame.local_byte as usize / 4..][..function.local_bytes as usize / 4];
    locals.iter_mut().for_each(|row| row.assign(&Row([UNWRITTEN; W]), lanes));
}

pub fn grow<const W: usize>(tags: &mut Stacks<W>, rows: usize) {
    if tags.locals.len() < rows {
        tags.locals.resize(rows, Row([UNWRITTEN; W]));
    }
}

/// What must be read before an instruction, which may overwrite its inputs.
#[derive(Clone, Copy)]
pub struct Before<const W: usize> {
    /// The lanes in which some input is a NaN, and those in which a register is infinite.
    nan: Mask,
    infinite: Mask,
    /// For each input, the lanes in which it decides the result.
    pub decides: [Mask; 2],
}

/// The lanes whose number is a NaN, and those whose number is infinite.
#[inline(always)]
pub fn classify<const W: usize>(rows: &[Row<W>], format: Float) -> (Mask, Mask) {
    let (top, bits) = (&rows[usize::from(format.bits == 64)], format.bits.min(32));
    let magnitude = (1_u32 << (bits - 1)) - 1;
    let infinity = magnitude & !((1 << (format.fraction % 32)) - 1);
    let special = Row::<W>::from_fn(|lane| top[lane] & infinity).equal_to(infinity);
    if special == 0 {
        return (0, 0);
    }
    let infinite = Row::<W>::from_fn(|lane| top[lane] & magnitude).equal_to(infinity)
        & if format.bits == 64 { rows[0].equal_to(0) } else { !0 };
    (special & !infinite, infinite)
}

impl<const W: usize> Before<W> {
    pub fn read(meaning: &Meaning, registers: &[Row<W>]) -> Self {
        let mut before = Before { nan: 0, infinite: 0, decides: [0; 2] };
        let equal = |index: usize, value: u32| match meaning.inputs.get(index) {
            Some(&Input::Register(row, 1)) => registers[row as usize].equal_to(value),
            Some(&Input::Mask(row)) => {
                let mask =
                    Mask::from(registers[row as usize][0]) | Mask::from(registers[row as usize + 1][0]) << 32;
                if value == 0 { !mask } else { mask }
            }
            Some(&Input::Constant(bits)) if bits == value.into() => !0,
            _ => 0,
        };
        match meaning.role {
            Role::Select => before.decides = [!equal(2, 0), equal(2, 0)],
            Role::Absorb(value) => before.decides = [0, 1].map(|index| equal(index, value)),
            _ => {}
        }
        let Some((format, _)) = meaning.floats else { return before };
        for &input in &meaning.inputs {
            let (nan, infinite) = match input {
                Input::Register(row, rows) if 32 * rows >= format.bits => {
                    classify(&registers[row as usize..], format)
                }
                Input::Register(..) | Input::Mask(_) => (0, 0),
                Input::Constant(bits) => {
                    (classify(&[Row([bits as u32]), Row([(bits >> 32) as u32])], format).0.wrapping_neg(), 0)
                }
            };
            (before.nan, before.infinite) = (before.nan | nan, before.infinite | infinite);
        }
        before
    }
}

impl<const W: usize> WarpShadow<W> {
    pub(super) fn tags_of(&self, frame: Frame, input: Option<&Input>) -> Row<W> {
        match input {
            Some(&(Input::Register(row, _) | Input::Mask(row))) => {
                self.tags.registers[(frame.register_row + row) as usize]
            }
            _ => Row::ZERO,
        }
    }

    fn set_tags(&mut self, frame: Frame, (row, rows): (u32, u32), tags: &Row<W>, lanes: Mask) {
        self.tagged |= tags.nonzero() & lanes != 0;
        self.tags.registers[(frame.register_row + row) as usize..][..rows as usize]
            .iter_mut()
            .for_each(|row| row.assign(tags, lanes));
    }
}

impl<const W: usize> Checker<'_, W> {
    fn tag<P: Program<W>>(&mut self, now: &Now<'_, P, W>, lane: usize, cause: Cause) -> u32 {
        let site = self.report.here(now);
        let key = match cause {
            Cause::Unwritten(_) => (0, site, None),
            Cause::Infinity => (1, site, None),
            Cause::Nan(infinity) => (2, site, infinity),
        };
        if let Some(&tag) = self.causes.tags.get(&key) {
            return tag;
        }
        let tag = self.causes.add(cause, site, self.report.spot(site, now.at.step, now.thread(lane)));
        *self.causes.tags.entry(key).or_insert(tag)
    }

    /// Reports that the value with `tag` had an effect.
    fn report_use<P: Program<W>>(&mut self, now: &Now<'_, P, W>, lane: usize, tag: u32, effect: &str) {
        let (site, causes, variables) = (self.report.here(now), &self.causes, &self.variables);
        let Some((cause, origin, spot)) = causes.get(tag) else { return };
        let kind = if let Cause::Unwritten(_) = cause { Kind::Uninitialized } else { Kind::Nan };
        self.report.add(now, 1 << lane, (kind, *origin, *origin), |report| match *cause {
            Cause::Unwritten(address) => Details {
                message: format!("{} is read before anything has written it", variables.describe(address)),
                spots: vec![
                    (spot.clone(), "the read".into()),
                    (report.spot(site, now.at.step, now.thread(lane)), format!("the value {effect}")),
                ],
                address: Some(address),
                ..Details::default()
            },
            Cause::Nan(Some(infinity)) => Details {
                message: "a NaN is made from an infinity, and reaches global memory".into(),
                spots: vec![
                    (spot.clone(), "the NaN is made".into()),
                    (causes.all[infinity].2.clone(), "the result became infinite".into()),
                ],
                ..Details::default()
            },
            _ => Details {
                message: "a NaN is made from numbers, and reaches global memory".into(),
                spots: vec![(spot.clone(), "the NaN is made".into())],
                ..Details::default()
            },
        });
    }

    /// Looks for unwritten values in an address, or in whatever decides if a store or a jump happens.
    pub(super) fn check_decisions<P: Program<W>>(&mut self, now: &Now<'_, P, W>, warp: &WarpShadow<W>) {
        let meaning = now.meaning;
        let guard = meaning
            .guard
            .filter(|_| meaning.results.is_empty())
            .map(|row| (Input::Register(row, 1), now.at.present, "decides a branch"));
        let address =
            meaning.address.map(|row| (Input::Register(row, 1), now.lanes, "is part of an address"));
        let target = meaning
            .inputs
            .first()
            .filter(|_| meaning.role == Role::Branch)
            .map(|&it| (it, now.lanes, "decides a branch"));
        for (input, lanes, effect) in [guard, address, target].into_iter().flatten() {
            let tags = warp.tags_of(now.at.frame, Some(&input));
            for lane in each(tags.nonzero() & lanes) {
                if self.causes.is_unwritten(tags[lane]) {
                    self.report_use(now, lane, tags[lane], effect);
                }
            }
        }
    }

    /// Tags the results of an instruction that accesses no memory. With no `before`, its inputs are still there.
    pub(super) fn follow_values<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        warp: &mut WarpShadow<W>,
        before: Option<Before<W>>,
    ) {
        let (meaning, frame) = (now.meaning, now.at.frame);
        for row in meaning.filled.clone() {
            warp.tags.locals[(frame.local_byte / 4 + row) as usize].assign(&Row::ZERO, now.lanes);
        }
        let Some(&(row, rows)) = meaning.results.first() else { return };
        let (nan, infinite) =
            meaning.number().map_or((0, 0), |(_, format)| classify(&now.registers[row as usize..], format));
        let high = || &now.registers[(row + rows - 1) as usize];
        let refused =
            NANS.iter().filter(|_| meaning.refuses).fold(0, |lanes, &it| lanes | high().equal_to(it));
        if !warp.tagged && (nan | infinite | refused) & now.lanes == 0 {
            return;
        }
        let before = before.unwrap_or_else(|| Before::read(meaning, now.registers));
        let input = |index: usize| warp.tags_of(frame, meaning.inputs.get(index));
        let merged = || {
            (0..meaning.inputs.len())
                .map(input)
                .fold(Row::<W>::ZERO, |all, it| Row::from_fn(|lane| all[lane].max(it[lane])))
        };
        let mut tags = Row::ZERO;
        match meaning.role {
            // Words that are joined count as written if any is.
            Role::Move => {
                let registers = (0..meaning.inputs.len())
                    .filter(|&index| matches!(meaning.inputs[index], Input::Register(..)));
                let all = registers.fold(Row::<W>::ALL, |lanes, index| lanes & input(index).nonzero());
                tags.assign(&merged(), all);
            }
            Role::Select => {
                (0..2).for_each(|index| tags.assign(&input(index), before.decides[index]));
                // AMD's library chooses an infinity where a function overflows.
                for lane in each(infinite & !tags.nonzero() & now.lanes).filter(|_| P::WAVE.is_some()) {
                    tags[lane] = self.tag(now, lane, Cause::Infinity);
                }
            }
            Role::Shuffle => {
                let values = input(0);
                tags = Row::from_fn(|lane| values[now.grid.effects.targets[lane] as usize % W]);
            }
            Role::Compute | Role::Absorb(_) => {
                let decided =
                    (0..2).fold(0, |lanes, index| lanes | before.decides[index] & !input(index).nonzero());
                let inputs = merged();
                for lane in each((inputs.nonzero() & !decided | nan | infinite) & now.lanes) {
                    let (tag, is) = (inputs[lane], |lanes: Mask| lanes >> lane & 1 != 0);
                    tags[lane] = match self.causes.get(tag) {
                        Some((Cause::Unwritten(_), ..)) => tag | USED,
                        _ if is(nan) && is(before.nan) || is(infinite) && is(before.infinite) => tag,
                        Some((Cause::Infinity, ..)) if is(nan) => {
                            self.tag(now, lane, Cause::Nan(Some(tag as usize / 2 - 1)))
                        }
                        _ if is(nan) => self.tag(now, lane, Cause::Nan(None)),
                        _ if is(infinite) => self.tag(now, lane, Cause::Infinity),
                        _ => 0,
                    };
                }
            }
            _ => {}
        }
        for lane in each(refused & !tags.nonzero() & now.lanes) {
            tags[lane] = self.tag(now, lane, Cause::Nan(None));
        }
        let scalars = P::WAVE.map_or(0, |wave| (wave.vector_row)(&now.grid.program, now.at.pc));
        for (index, &result) in meaning.results.iter().enumerate() {
            // A mask is written whole.
            if result.0 < scalars {
                warp.set_tags(frame, result, &Row::ZERO, !now.lanes & Row::<W>::ALL);
            }
            warp.set_tags(
                frame,
                result,
                if index > 0 && meaning.role == Role::Shuffle { &Row::ZERO } else { &tags },
                now.lanes,
            );
        }
    }

    /// Moves tags between registers and memory.
    pub(super) fn follow_access<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
        (inputs, results): (&[Input], &[(u32, u32)]),
    ) {
        let (meaning, frame) = (now.meaning, now.at.frame);
        if access.lanes & access.addresses.high.equal_to((window::SHARED >> 32) as u32) != 0 {
            shadow.enter_postponed();
        }
        if access.kind != AccessKind::Read {
            let (count, followed) = if meaning.role == Role::Store {
                (inputs.len(), true)
            } else {
                (1, meaning.role == Role::Tally || meaning.swaps)
            };
            let size = access.size / count.max(1) as u32;
            for index in 0..count {
                let tags = shadow.warps[now.at.warp].tags_of(frame, inputs.get(index).filter(|_| followed));
                for lane in each(access.lanes) {
                    let address = access.addresses.get(lane) + u64::from(size) * index as u64;
                    let sum = if meaning.role == Role::Tally && strays >> lane & 1 == 0 {
                        self.load_tag(now, shadow, lane, address, size)
                    } else {
                        0
                    };
                    let sum = if self.causes.is_unwritten(sum) { sum | USED } else { sum };
                    self.store_tag(now, shadow, lane, address, size, tags[lane].max(sum));
                }
            }
        }
        let size = (access.size / results.len().max(1) as u32).max(1);
        for (index, &result) in results.iter().enumerate() {
            let mut tags = Row::ZERO;
            if meaning.role == Role::Load
                && !meaning.strong
                && window::of(access.addresses.get(first(access.lanes) % W)) != window::ARGUMENTS
            {
                for lane in each(access.lanes & !strays) {
                    tags[lane] = self.load_tag(
                        now,
                        shadow,
                        lane,
                        access.addresses.get(lane) + u64::from(size) * index as u64,
                        size,
                    );
                }
            }
            shadow.warps[now.at.warp].set_tags(frame, result, &tags, now.lanes);
        }
    }

    /// A value counts as written if any of its bytes is.
    #[inline]
    fn load_tag<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        lane: usize,
        address: u64,
        size: u32,
    ) -> u32 {
        let (mut tag, space) = (UNWRITTEN, window::of(address));
        for (word, bytes) in words(address, size) {
            let cell = match space {
                window::ARGUMENTS => return 0,
                window::LOCAL => {
                    tag = tag.min(
                        shadow.warps[now.at.warp].tags.locals[(word as u32 % LOCAL_BYTES) as usize / 4][lane],
                    );
                    continue;
                }
                window::SHARED => shadow.shared.get_mut(word as u32 as usize / 4),
                _ => self.global.loaded(word, bytes),
            };
            tag =
                tag.min(cell.map_or(0, |cell| if cell.defined & bytes != 0 { cell.tag } else { UNWRITTEN }));
        }
        match tag {
            UNWRITTEN => {
                self.tag(now, lane, Cause::Unwritten(address)) | u32::from(self.is_wide_gap(shadow, address))
            }
            0 if space < window::SHARED && !self.global.known.infinities.is_empty() => {
                self.earlier_infinity(address)
            }
            _ => tag,
        }
    }

    /// Whether so much around `address` is unwritten that it is not the padding of a structure or of a row.
    fn is_wide_gap(&mut self, shadow: &BlockShadow<W>, address: u64) -> bool {
        match window::of(address) {
            window::LOCAL => false,
            window::SHARED => shadow
                .shared
                .iter()
                .skip(address as u32 as usize / 32 * 8)
                .take(8)
                .all(|cell| cell.defined == 0),
            _ => words(address / 512 * 512, 512)
                .all(|(word, _)| self.global.cell(word).is_some_and(|cell| cell.defined == 0)),
        }
    }

    fn earlier_infinity(&mut self, address: u64) -> u32 {
        let Some(spot) = self.global.known.infinities.get(&DeviceAddr(address)) else { return 0 };
        let key = (3, spot.stack[0].0 as SiteId, Some(spot.launch.0 as usize));
        match self.causes.tags.get(&key) {
            Some(&tag) => tag,
            None => {
                let tag = self.causes.add(Cause::Infinity, 0, spot.clone());
                *self.causes.tags.entry(key).or_insert(tag)
            }
        }
    }

    #[inline]
    fn store_tag<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        lane: usize,
        address: u64,
        size: u32,
        mut tag: u32,
    ) {
        let space = window::of(address);
        if !matches!(space, window::LOCAL | window::SHARED) {
            self.global.forget_infinity(address);
            match self.causes.get(tag) {
                Some((Cause::Infinity, _, spot)) if self.global.known.infinities.len() < MAX_INFINITIES => {
                    self.global.known.infinities.insert(DeviceAddr(address), spot.clone());
                }
                Some((Cause::Unwritten(_), ..)) if tag & USED == 0 => {}
                Some((Cause::Unwritten(_) | Cause::Nan(_), ..)) => {
                    self.report_use(now, lane, tag, "reaches global memory")
                }
                _ => {}
            }
            tag = 0;
        }
        for (word, bytes) in words(address, size) {
            // A word has one tag, so a part of it cannot make the rest unwritten.
            let tag = if bytes == 0xf || !self.causes.is_unwritten(tag) { tag } else { 0 };
            let cell = match space {
                window::LOCAL => {
                    shadow.warps[now.at.warp].tags.locals[(word as u32 % LOCAL_BYTES) as usize / 4][lane] =
                        tag;
                    continue;
                }
                window::SHARED => shadow.shared.get_mut(word as u32 as usize / 4),
                _ => self.global.cell(word),
            };
            cell.into_iter().for_each(|cell| {
                (cell.defined, cell.stored, cell.tag) = (cell.defined | bytes, cell.stored | bytes, tag)
            });
        }
    }
}
