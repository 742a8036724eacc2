//! Finds accesses that nothing orders, and barriers that threads disagree on.
//!
//! Order is followed generously, by the steps at which threads last met: a race may be missed where threads
//! also synchronise in other ways, but ordered accesses are never taken for one.

use rewarp_api::check::Kind;
use rewarp_schema::DeviceAddr;

use super::cells::{Stamp, Strength, words};
use super::report::Details;
use super::{BlockShadow, Checker, Now, Role, WarpShadow};
use crate::block::Block;
use crate::{Access, AccessKind, Mask, Program, each, first, window};

/// Whether the access `earlier` is known to come before whatever `lane` of `warp` does now.
#[inline]
fn is_ordered<const W: usize>(
    warps: &[WarpShadow<W>],
    threads: std::ops::Range<u32>,
    warp: usize,
    lane: usize,
    earlier: Stamp,
) -> bool {
    let (own, step, other) =
        (&warps[warp], earlier.step(), earlier.thread.wrapping_sub(threads.start) as usize);
    if step < own.horizon || other == warp * W + lane {
        return true;
    }
    other < threads.end.wrapping_sub(threads.start) as usize
        && (step < own.passed.min(warps[other / W].passed)
            || other / W == warp && step < own.met[lane].min(own.met[other % W]))
}

/// Whether two accesses to the same bytes, the first of which writes, need an order.
///
/// A wave's atomic and volatile stores look like any other, so whatever such a load or an exchange meets may be one.
fn conflict(is_wave: bool, write: Strength, other: Strength, other_writes: bool) -> bool {
    match (write, other) {
        (Strength::Strong | Strength::Update, _) | (_, Strength::Strong | Strength::Update) if is_wave => {
            false
        }
        (Strength::Update, Strength::Plain) => other_writes,
        _ => write == Strength::Plain || other == Strength::Plain,
    }
}

impl<const W: usize> Checker<'_, W> {
    pub(super) fn check_races<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
    ) {
        let is_remembered = |lane: &usize| {
            !matches!(window::of(access.addresses.get(*lane)), window::LOCAL | window::ARGUMENTS)
        };
        if !each(access.lanes).any(|lane| is_remembered(&lane)) {
            return;
        }
        let strength = match access.kind {
            AccessKind::Atomic if now.meaning.role == Role::Tally => Strength::Tally,
            AccessKind::Atomic => Strength::Update,
            _ if now.meaning.strong => Strength::Strong,
            _ => Strength::Plain,
        };
        let (warp, writes, is_wave) = (now.at.warp, access.kind != AccessKind::Read, P::WAVE.is_some());
        let start = (now.thread(0) as u32).wrapping_sub((warp * W) as u32);
        let threads = start..start.wrapping_add(now.grid.launch.block.count() as u32);
        let mut stamp = Stamp::new(now.at.step, self.report.here(now), strength);
        for lane in each(access.lanes & !strays).filter(is_remembered) {
            let address = access.addresses.get(lane);
            let (is_shared, mut rival) = (window::of(address) == window::SHARED, None);
            stamp.thread = start.wrapping_add((warp * W + lane) as u32);
            for (index, (word, bytes)) in words(address, access.size).enumerate() {
                let cell = if is_shared {
                    shadow.shared.get_mut(word as u32 as usize / 4)
                } else {
                    self.global.cell(word)
                };
                let Some(cell) = cell else { continue };
                if strength != Strength::Plain
                    && access.kind != AccessKind::Write
                    && (cell.released || is_wave)
                {
                    shadow.warps[warp].horizon = shadow.warps[warp].horizon.max(cell.write.step());
                }
                if strength == Strength::Strong && !writes && cell.write.strength == Strength::Strong {
                    shadow.warps[warp].read_horizon = shadow.warps[warp].read_horizon.max(cell.write.step());
                }
                let read_horizon = shadow.warps[warp].read_horizon;
                let unordered = |earlier: Stamp| {
                    earlier.bytes & bytes != 0
                        && !is_ordered(&shadow.warps, threads.clone(), warp, lane, earlier)
                };
                let stored = (access.kind == AccessKind::Write).then(|| {
                    now.grid.effects.stored[access.stored + index][lane]
                        & u32::MAX >> (32 - 8 * access.size.min(4))
                });
                // Threads that all store the same value, as in setting a flag, get the same outcome in any order.
                let repeats = stored == Some(cell.value) && cell.write.bytes == bytes;
                // Nor does it matter to a reader whether a word has been stored over itself, as in-place algorithms do.
                let was_there = |value: u32| {
                    let mut old = [0; 4];
                    value != 0
                        && self.initial.read(DeviceAddr(word), &mut old).is_ok()
                        && u32::from_le_bytes(old) == value
                };
                if unordered(cell.write)
                    && conflict(is_wave, cell.write.strength, strength, writes)
                    && !repeats
                    && (writes || !was_there(cell.value))
                {
                    rival = Some((cell.write, true));
                }
                stamp.bytes = bytes;
                if writes {
                    let read = cell.reads.into_iter().find(|&read| {
                        read.step() >= read_horizon
                            && unordered(read)
                            && conflict(is_wave, strength, read.strength, false)
                    });
                    let read = read.filter(|_| cell.written != 0 || !stored.is_some_and(was_there));
                    rival = rival.or(read.map(|read| (read, false)));
                    cell.released = strength != Strength::Plain
                        && (shadow.fenced || cell.released && access.kind == AccessKind::Atomic);
                    (cell.write, cell.value, cell.written) =
                        (stamp, stored.unwrap_or(u32::MAX), cell.written | bytes);
                } else {
                    let [last, earlier] = cell.reads;
                    // Of two reads to keep beside the new one, that of a thread further away is more often a rival.
                    let distance = |it: Stamp| if unordered(it) { it.thread ^ stamp.thread } else { 0 };
                    (cell.reads, cell.read) = (
                        [stamp, if distance(last) > distance(earlier) { last } else { earlier }],
                        cell.read | bytes,
                    );
                }
            }
            if let Some((rival, rival_wrote)) = rival {
                let kind = if is_shared { Kind::SharedRace } else { Kind::GlobalRace };
                let (variables, noun) = (&self.variables, if rival_wrote { "write" } else { "read" });
                self.report.add(
                    now,
                    1 << lane,
                    (kind, stamp.site.min(rival.site), stamp.site.max(rival.site)),
                    |report| Details {
                        message: format!(
                            "nothing orders one thread's {} of {} and another's {noun}",
                            access.kind.noun(),
                            variables.describe(address)
                        ),
                        spots: vec![
                            (
                                report.spot(stamp.site, now.at.step, now.thread(lane)),
                                format!("the {}", access.kind.noun()),
                            ),
                            (
                                report.spot(rival.site, rival.step(), rival.thread.into()),
                                format!("the other thread's {noun}"),
                            ),
                        ],
                        address: Some(address),
                        base: None,
                    },
                );
            }
        }
    }

    pub(super) fn follow_synchronisation<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        block: &Block<W>,
    ) {
        let (step, own) = (now.at.step, &mut shadow.warps[now.at.warp]);
        if P::WAVE.is_some() {
            own.met = [step + 1; W];
        } else if now.grid.program.code().sites[now.at.pc as usize].meets {
            each(now.grid.effects.met | now.lanes).for_each(|lane| own.met[lane] = step);
        }
        // What a thread did before it exited is seen by all who synchronise later.
        let live = block.warps[now.at.warp].live;
        each(now.at.present & !live).for_each(|lane| own.met[lane] = u64::MAX);
        if now.meaning.role == Role::AlignedBarrier && now.lanes != 0 {
            self.check_barrier(now, shadow);
        }
        for &(id, warps) in &block.opened {
            let horizon = each(warps).map(|warp| shadow.warps[warp].horizon).max().unwrap_or(0);
            let read_horizon = each(warps).map(|warp| shadow.warps[warp].read_horizon).max().unwrap_or(0);
            for warp in each(warps) {
                shadow.warps[warp].read_horizon = read_horizon;
                (shadow.warps[warp].passed, shadow.warps[warp].horizon) =
                    (shadow.warps[warp].passed.max(step), horizon);
            }
            shadow.barrier = shadow.barrier.filter(|_| id != 0);
        }
        if live == 0 {
            shadow.warps[now.at.warp].passed = u64::MAX;
        }
    }

    fn check_barrier<P: Program<W>>(&mut self, now: &Now<'_, P, W>, shadow: &mut BlockShadow<W>) {
        let mut lanes =
            now.lanes & P::WAVE.map_or(!0, |wave| (wave.active)(&now.grid.program, now.at.pc, now.registers));
        let site = self.report.here(now);
        let arrival = |lanes| (site, now.at.step, now.thread(first(lanes) % W));
        let mut rival = Some(*shadow.barrier.get_or_insert(arrival(lanes))).filter(|it| it.0 != site);
        // A lane that has returned is masked out too, but it never comes to another barrier.
        if P::WAVE.is_some()
            && lanes != 0
            && let Some((absent, earlier)) =
                shadow.warps[now.at.warp].absent.replace((!lanes, arrival(lanes)))
            && absent & lanes != 0
        {
            (rival, lanes) = (Some(earlier), absent & lanes);
        }
        if let Some((other, step, other_thread)) = rival.filter(|_| lanes != 0) {
            let thread = now.thread(first(lanes));
            self.report.add(now, lanes, (Kind::BarrierDivergence, site.min(other), site.max(other)), |report| Details {
                message: "threads of one block wait at different barriers, which all of them must reach together".into(),
                spots: vec![
                    (report.spot(other, step, other_thread), "some threads wait here".into()),
                    (report.spot(site, now.at.step, thread), "others went past it, and wait here".into()),
                ],
                ..Details::default()
            });
        }
    }
}
