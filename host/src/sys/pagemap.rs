//! Reads a process's page table, in the format of the kernel's `admin-guide/mm/pagemap`.
//!
//! It tells which pages a program has touched or written, without stopping it at each access.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rangemap::RangeSet;
use zerocopy::IntoBytes;

use crate::layout::PAGE;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_PAGE: u64 = 1 << 61;
const PAGES_AT_ONCE: u64 = 4096;

/// One address space. Reads fail once that has ended.
pub struct Pagemap(io::Result<File>);

impl Pagemap {
    pub fn open(tid: i32) -> Self {
        Self(File::open(format!("/proc/{tid}/pagemap")))
    }

    /// The pages that have been touched, and their neighbours that the kernel has entered along with them.
    pub fn present(&self, range: Range<u64>) -> io::Result<RangeSet<u64>> {
        self.pages(range, 0)
    }

    /// The pages of a private mapping of a file that have been copied on a write, and so no longer show the file.
    pub fn copied(&self, range: Range<u64>) -> io::Result<RangeSet<u64>> {
        self.pages(range, FILE_PAGE)
    }

    /// The pages that have an entry, with none of the bits of `excluded`.
    fn pages(&self, range: Range<u64>, excluded: u64) -> io::Result<RangeSet<u64>> {
        let file = self.0.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        let mut runs: Vec<Range<u64>> = Vec::new();
        let mut buffer = vec![0u64; PAGES_AT_ONCE.min((range.end - range.start) / PAGE) as usize];
        for start in range.clone().step_by((PAGES_AT_ONCE * PAGE) as usize) {
            let entries = &mut buffer[..PAGES_AT_ONCE.min((range.end - start) / PAGE) as usize];
            file.read_exact_at(entries.as_mut_bytes(), start / PAGE * size_of::<u64>() as u64)?;
            for (index, entry) in entries.iter().enumerate() {
                if entry & (PRESENT | SWAPPED) == 0 || entry & excluded != 0 {
                    continue;
                }
                let page = start + index as u64 * PAGE;
                match runs.last_mut() {
                    Some(last) if last.end == page => last.end += PAGE,
                    _ => runs.push(page..page + PAGE),
                }
            }
        }
        Ok(runs.into_iter().collect())
    }
}
