//! Applies the effects that change memory, or the memory map.
//!
//! To change the map, the sealed process is made to call `mmap` or a relative, with arguments that the supervisor has
//! checked.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE,
};
use rewarp_schema::host::{Backing, Mapping};
use rewarp_schema::{Blob, Tid};

use super::Machine;
use super::backing::{check_file_limit, check_size, partial_file};
use crate::Result;
use crate::error::Attempt;
use crate::layout::{NO_FD, span};
use crate::space::Placement;
use crate::sys::procfs;
use crate::sys::shared::punch_hole;
use crate::sys::tracee::Tracee;

const PIECE_BYTES: u64 = 1 << 20;

/// The protection that replay gives a mapping. It is never executable, since only translations run.
pub fn real_protection(prot: i32) -> i32 {
    let real = prot & (PROT_READ | PROT_WRITE);
    if prot & PROT_EXEC != 0 { real | PROT_READ } else { real }
}

/// Cuts `range` into pieces, and gives the start of each and a buffer for it.
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, Vec<u8>)> {
    let starts = range.clone().step_by(PIECE_BYTES as usize);
    starts.map(move |at| (at, vec![0; (range.end - at).min(PIECE_BYTES) as usize]))
}

/// Moves or resizes what the kernel keeps as one area.
fn remap_area(tracee: &mut Tracee, from: Range<u64>, to: Range<u64>) -> std::io::Result<()> {
    let flags = if from.start == to.start { 0 } else { libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED };
    let args = [from.start, from.end - from.start, to.end - to.start, flags as u64, to.start];
    tracee.inject(libc::SYS_mremap, &args).map(drop)
}

/// Does an `mremap`. The recording's kernel may have merged mappings that are still apart here, and those then move one
/// by one.
fn remap(tracee: &mut Tracee, from: Range<u64>, to: Range<u64>) -> std::io::Result<()> {
    // The room to grow may be part of what is set aside for the stack.
    if from.start == to.start && to.end > from.end {
        tracee.inject(libc::SYS_munmap, &[from.end, to.end - from.end])?;
    }
    let refusal = match remap_area(tracee, from.clone(), to.clone()) {
        Err(error) if error.raw_os_error() == Some(libc::EFAULT) => error,
        other => return other,
    };
    let areas = procfs::areas_within(tracee.tid, &from)?;
    if areas.is_empty() || to.end - to.start < from.end - from.start {
        return Err(refusal);
    }
    for area in areas {
        let start = to.start + (area.range.start - from.start);
        let end = if area.range.end == from.end { to.end } else { to.start + (area.range.end - from.start) };
        remap_area(tracee, area.range, start..end)?;
    }
    Ok(())
}

impl Machine {
    /// Makes a syscall that arranges the memory of `tid`.
    pub(super) fn change_map(&mut self, tid: Tid, number: i64, args: &[u64]) -> Result<()> {
        self.world
            .process_mut(tid)?
            .tracee
            .inject(number, args)
            .map(drop)
            .to("change the replayed memory map")
    }

    pub(super) fn remap(&mut self, tid: Tid, from: Range<u64>, to: Range<u64>) -> Result<()> {
        remap(&mut self.world.process_mut(tid)?.tracee, from, to).to("change the replayed memory map")
    }

    pub(super) fn map(&mut self, tid: Tid, mapping: &Mapping) -> Result<()> {
        let range = span(mapping.at.0, mapping.len);
        let prot = real_protection(mapping.prot);
        let private = MAP_PRIVATE | MAP_NORESERVE;
        let file = match &mapping.backing {
            Backing::File(contents) => self.backings.file(&self.trace, contents)?,
            Backing::Partial(number) => match self.partial_files.get(*number) {
                Some(backing) => partial_file(&self.trace, backing)?,
                None => return Err(self.world.diverged("the trace maps a file that it does not list")),
            },
            Backing::Shared(number) | Backing::CopyOnWrite(number) => {
                check_file_limit(mapping.offset.saturating_add(mapping.len))?;
                self.backings.shared(*number)?
            }
            Backing::Zeros => {
                let flags = private | MAP_ANONYMOUS | MAP_FIXED;
                let args = [mapping.at.0, mapping.len, prot as u64, flags as u64, NO_FD, 0];
                return self.change_map(tid, libc::SYS_mmap, &args);
            }
        };
        let placement =
            Placement { range, prot, flags: private, offset: mapping.offset, access: libc::O_RDONLY };
        let placement = match mapping.backing {
            Backing::Shared(_) => Placement { flags: MAP_SHARED, access: libc::O_RDWR, ..placement },
            _ => placement,
        };
        let process = self.world.process_mut(tid)?;
        process.space.map_file(&mut process.tracee, file, placement)
    }

    /// Calls `take` with the offset and the bytes of each piece of `blob`.
    pub(super) fn each_piece(
        &mut self,
        blob: &Blob,
        mut take: impl FnMut(&mut Self, u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        check_size(blob.len())?;
        for (offset, mut piece) in pieces(0..blob.len()) {
            self.trace.read_blob_at(blob, offset, &mut piece)?;
            take(self, offset, &piece)?;
        }
        Ok(())
    }

    /// Writes the memory of `tid`. Shared memory is written through its file, since the mapping may be read-only.
    pub(super) fn write(&mut self, tid: Tid, at: u64, bytes: &[u8]) -> Result<()> {
        let space = &self.world.process(tid)?.space;
        for region in space.regions.within(span(at, bytes.len() as u64)) {
            let part = &bytes[(region.start - at) as usize..(region.end - at) as usize];
            match region.shared() {
                Some(number) => self
                    .backings
                    .shared(number)?
                    .write_all_at(part, region.offset)
                    .to("write shared memory")?,
                None => space.memory.write(region.start, part)?,
            }
        }
        Ok(())
    }

    /// Makes `offsets` of the shared memory `number` hold `bytes`, and then zeros.
    pub(super) fn write_shared(&mut self, number: u32, offsets: Range<u64>, bytes: &Blob) -> Result<()> {
        let zeros = offsets.start.saturating_add(bytes.len())..offsets.end;
        punch_hole(self.backings.shared(number)?, zeros).to("write shared memory")?;
        self.each_piece(bytes, |machine, offset, piece| {
            let file = machine.backings.shared(number)?;
            file.write_all_at(piece, offsets.start.saturating_add(offset)).to("write shared memory")
        })
    }
}
