//! Picks from a fat binary the code that a driver would run.
//!
//! A fat binary holds several builds of the same source, which may differ. So what is stepped must be the PTX of the
//! build that ran.

use std::cmp::Reverse;

use super::cubin::{self, Ptx};
use super::fatbin::{self, Entry, Reach};
use super::{MACHINE_CODE_ONLY, text};

/// The PTX that the software device runs when it poses as `architecture`. It picks as a driver does: the newest code
/// that it can run, and of that the most specific. Where all code is newer than the device, the device stands in for
/// the oldest GPU that the program was built for.
pub fn ptx_for(fatbin: &[u8], architecture: u32) -> Result<Ptx, String> {
    let mut entries = fatbin::entries(fatbin).unwrap_or_default();
    entries
        .retain(|entry| matches!(entry.kind, fatbin::PTX | fatbin::ELF) && !is_outgrown(entry, architecture));
    let distance =
        |entry: &Entry<'_>| (entry.architecture > architecture, entry.architecture.abs_diff(architecture));
    entries.sort_by_key(|entry| (entry.kind, distance(entry), Reverse(entry.reach())));
    let (chosen, ptx) =
        entries.iter().find_map(|entry| Some((entry, ptx_of(entry)?))).ok_or(MACHINE_CODE_ONLY)?;

    // A GPU of this device's own architecture would run general code, whatever newer ones have.
    if chosen.architecture > architecture
        && entries.iter().any(|it| it.architecture <= architecture && it.reach() == Reach::General)
    {
        return Ok(ptx);
    }
    // Machine code for one architecture or family may be another program than the general PTX beside it.
    let rivals =
        entries.iter().filter(|it| it.architecture == chosen.architecture && it.reach() > chosen.reach());
    let Some(rival) = rivals.max_by_key(|it| it.reach()) else { return Ok(ptx) };
    ptx_of(rival).ok_or_else(|| {
        let name = format!("{}{}", rival.architecture, rival.reach().suffix());
        format!(
            "a GPU would run its machine code for sm_{name}, which may differ from the only PTX that it has; \
             add `-gencode arch=compute_{name},code=compute_{name}` to the build, or record on a GPU"
        )
    })
}

/// The PTX of what a GPU of `architecture` runs. Its driver takes machine code if any fits, and only otherwise PTX.
pub fn ptx_run_by_gpu(fatbin: &[u8], architecture: u32) -> Result<Ptx, String> {
    let mut entries = fatbin::entries(fatbin).unwrap_or_default();
    entries.retain(|entry| entry.architecture <= architecture && !is_outgrown(entry, architecture));
    entries.sort_by_key(|entry| Reverse((entry.architecture, entry.reach())));
    let texts = || entries.iter().filter(|entry| entry.kind == fatbin::PTX);
    let is_of_generation =
        |entry: &&Entry<'_>| entry.kind == fatbin::ELF && entry.architecture / 10 == architecture / 10;
    let Some(cubin) = entries.iter().find(is_of_generation) else {
        return Ok(texts().find_map(ptx_of).ok_or(MACHINE_CODE_ONLY)?);
    };
    let twin = texts().find(|it| it.architecture == cubin.architecture && it.reach() == cubin.reach());
    if let Some(ptx) = twin.and_then(ptx_of).or_else(|| ptx_of(cubin)) {
        return Ok(ptx);
    }
    // PTX for another architecture may be another program.
    let name = format!("{}{}", cubin.architecture, cubin.reach().suffix());
    Err(format!(
        "the GPU runs its machine code for sm_{name}, and it has no PTX for that; \
         add `-lineinfo` or `-gencode arch=compute_{name},code=compute_{name}` to the build"
    ))
}

/// Whether the code is for an older GPU, and for that alone.
fn is_outgrown(entry: &Entry<'_>, architecture: u32) -> bool {
    let major = |architecture: u32| architecture / 10;
    match entry.reach() {
        Reach::General => false,
        Reach::Family => major(entry.architecture) < major(architecture),
        Reach::OneArchitecture => entry.architecture < architecture,
    }
}

fn ptx_of(entry: &Entry<'_>) -> Option<Ptx> {
    let code = entry.unpack()?;
    if entry.kind == fatbin::PTX { text(&code) } else { cubin::ptx_in(&code) }
}
