//! `mremap`, whose range may hold several of the mappings that the program made.

use std::ops::Range;

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED};
use rewarp_schema::HostAddr;
use rewarp_schema::host::{Effect, Mapping};

use super::Recorder;
use super::syscall::Call;
use super::thread::{RegionOf, Thread};
use crate::Result;
use crate::error::Attempt;
use crate::layout::{PAGE, RESERVED, overlap, span, whole_pages};
use crate::regions::Region;
use crate::space::reserved_error;
use crate::sys::procfs;

struct Remap {
    from: Range<u64>,
    new_len: u64,
    flags: i32,
    /// The new address, which counts only with `MREMAP_FIXED`.
    target: u64,
}

impl Remap {
    fn of(call: &Call) -> Self {
        let [at, len, new_len, flags, target, _] = call.args;
        Self { from: span(at, whole_pages(len)), new_len: whole_pages(new_len), flags: flags as i32, target }
    }

    fn old_len(&self) -> u64 {
        self.from.end - self.from.start
    }
}

pub fn check_mremap(call: &Call) -> Result<()> {
    let remap = Remap::of(call);
    let lands_there =
        remap.flags & MREMAP_FIXED != 0 && overlap(&span(remap.target, remap.new_len), &RESERVED);
    if lands_there || overlap(&remap.from, &RESERVED) { Err(reserved_error()) } else { Ok(()) }
}

impl Recorder<'_> {
    /// Logs a successful `mremap`, after which the memory starts at `to`.
    pub fn log_mremap(&mut self, thread: &Thread, call: &Call, to: u64) -> Result<()> {
        let remap = Remap::of(call);
        let at = remap.from.start;
        let old_len = remap.old_len();
        let kept = span(at, old_len.min(remap.new_len));
        if old_len > remap.new_len {
            self.log.unmap(&thread.memory, kept.end..remap.from.end);
        }
        let parts = thread.regions_within(kept.clone());
        if old_len == 0 {
            // That asks for a second mapping of shared memory.
            for first in thread.regions_within(span(at, PAGE)) {
                self.map_again(thread, &first, span(to, remap.new_len));
            }
        } else if remap.new_len > old_len {
            let effect =
                Effect::Remap { at: HostAddr(at), len: old_len, to: HostAddr(to), new_len: remap.new_len };
            self.log.effect(&thread.memory, effect);
        } else if to != at {
            // Since Linux 6.17 the range may have holes, and what lies behind those at the target stays.
            for part in &parts {
                self.log_move(thread, part.range(), to + (part.start - at));
            }
        }
        if remap.flags & MREMAP_DONTUNMAP != 0 {
            for part in &parts {
                self.map_again(thread, part, part.range());
            }
        }
        let added = to + (kept.end - kept.start)..to + remap.new_len;
        for region in thread.regions_within(added.clone()) {
            self.log_grown_view(thread, &region)?;
        }
        self.log_populated(thread, added)
    }

    /// Logs what a failed `mremap` has done. It may have cleared its target, cut its range short, or moved some areas.
    pub fn log_failed_mremap(&mut self, thread: &Thread, call: &Call) -> Result<()> {
        let remap = Remap::of(call);
        if remap.flags & MREMAP_FIXED == 0 {
            return Ok(());
        }
        if remap.flags & MREMAP_DONTUNMAP != 0 {
            self.log_possible_moves(thread, &remap)?;
        } else if remap.new_len == remap.old_len() {
            let left = procfs::areas_within(thread.tid(), &remap.from).to("read the program's memory map")?;
            let moved = remap.from.start..left.first().map_or(remap.from.start, |area| area.range.start);
            for part in thread.regions_within(moved) {
                self.log_move(thread, part.range(), remap.target + (part.start - remap.from.start));
            }
        }
        self.log_vanished(thread, span(remap.target, remap.new_len), |_| true)?;
        self.log_vanished(thread, remap.from, |_| true)
    }

    /// Logs the areas that a failed `MREMAP_DONTUNMAP` may have moved. Such an area stays mapped at its source too, so
    /// wherever the target looks like the source, both are logged as they are now. The last area cannot have moved, or
    /// the call would not have failed.
    fn log_possible_moves(&mut self, thread: &Thread, remap: &Remap) -> Result<()> {
        let areas = |range: &Range<u64>| {
            procfs::areas_within(thread.tid(), range).to("read the program's memory map")
        };
        let target_of = |at: u64| remap.target.saturating_add(at - remap.from.start);
        let mut sources = areas(&remap.from)?;
        sources.pop();
        for source in sources {
            let target = target_of(source.range.start)..target_of(source.range.end);
            if !matches!(&areas(&target)?[..], [twin] if twin.range == target && twin.maps_the_same_as(&source))
            {
                continue;
            }
            for part in thread.regions_within(source.range.clone()) {
                self.map_again(thread, &part, target_of(part.start)..target_of(part.end));
            }
            for region in [source.range, target].into_iter().flat_map(|range| thread.regions_within(range)) {
                if region.shared().is_none() {
                    self.log_copied_pages(&RegionOf {
                        tid: thread.tid(),
                        memory: thread.memory.clone(),
                        region,
                    })?;
                }
            }
        }
        Ok(())
    }

    fn log_move(&mut self, thread: &Thread, from: Range<u64>, to: u64) {
        let len = from.end - from.start;
        self.log.effect(
            &thread.memory,
            Effect::Remap { at: HostAddr(from.start), len, to: HostAddr(to), new_len: len },
        );
    }

    /// Logs a new mapping at `range` of what lies behind `region`.
    fn map_again(&mut self, thread: &Thread, region: &Region, range: Range<u64>) {
        let mapping = Mapping {
            at: HostAddr(range.start),
            len: range.end - range.start,
            prot: region.prot,
            offset: region.offset,
            ..Mapping::clone(&region.source)
        };
        self.log.map(&thread.memory, mapping, region.view.clone());
    }
}
