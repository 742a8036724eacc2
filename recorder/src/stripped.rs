//! Lists where a file's functions start, from `.eh_frame`, the table that unwinders search.
//!
//! `strip` leaves that table in place, so this works for a program with no symbols.

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

/// `frames` is the section `.eh_frame`, which lies at `address`. The result is sorted.
pub fn function_starts(frames: &[u8], address: u64) -> gimli::Result<Vec<u64>> {
    let frames = EhFrame::new(frames, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(address);
    let mut entries = frames.entries(&bases);
    let mut starts = Vec::new();
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(function) = entry {
            starts.push(function.parse(EhFrame::cie_from_offset)?.initial_address());
        }
    }
    starts.sort_unstable();
    starts.dedup();
    Ok(starts)
}
