//! [`Global`]: a launch's global memory, with a table of the pages that compiled code has read lately.
//!
//! The table holds pointers, so it must not outlast a page. A page is replaced only through `&mut DeviceMemory`, and
//! there is no way to that but past the table.

use std::ops::{Deref, DerefMut, Range};

use rewarp_api::{DeviceMemory, MemoryError, PAGE_SIZE, PageBytes};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

const PAGE: u64 = PAGE_SIZE as u64;
pub(crate) const MAPPED_PAGES: usize = 256;
/// The top bits of the product of this and a page's number are its place in the table.
pub(crate) const PAGE_HASH: u32 = 0x9e37_79b9;

/// The bytes of one allocation in one page. Compiled code reads and writes this.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub(crate) struct Mapping {
    pub start: u64,
    /// A pointer to the byte at `start`.
    pub bytes: usize,
    /// 0 if nothing is mapped.
    pub len: u32,
    /// From `start`, the first byte that has been read, and the end of the last.
    pub least: u32,
    pub most: u32,
}

type Reads = FxHashMap<u64, Range<u64>>;

#[derive(Default)]
pub struct Global {
    memory: DeviceMemory,
    /// Empty until compiled code runs.
    table: Vec<Mapping>,
    has_mappings: bool,
    /// The allocation that was last written, if all of it may be.
    writable: Range<u64>,
    /// If somebody wants to know, what was read through mappings that are gone, by their starts.
    reads: Option<Reads>,
}

#[inline(always)]
fn slot_of(address: DeviceAddr) -> usize {
    (((address.0 / PAGE) as u32).wrapping_mul(PAGE_HASH) >> (u32::BITS - MAPPED_PAGES.ilog2())) as usize
}

impl Mapping {
    fn add_to(&self, reads: &mut Reads) {
        let own = self.read();
        let all = reads.entry(self.start).or_insert(own.clone());
        *all = all.start.min(own.start)..all.end.max(own.end);
    }

    fn read(&self) -> Range<u64> {
        self.start + u64::from(self.least)..self.start + u64::from(self.most)
    }
}

impl Global {
    pub(crate) fn new(memory: DeviceMemory) -> Global {
        Global { memory, ..Global::default() }
    }

    /// The table, for compiled code.
    #[inline(always)]
    pub(crate) fn mappings(&mut self) -> *mut Mapping {
        if self.table.is_empty() {
            self.table = vec![Mapping::default(); MAPPED_PAGES];
        }
        self.table.as_mut_ptr()
    }

    /// The `len` bytes at `address`, if they lie in one allocation and one page. That page is then in the table.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn map(&mut self, address: DeviceAddr, len: u32) -> Option<&[u8]> {
        let mapping = self.table.get_mut(slot_of(address))?;
        let offset = address.0.wrapping_sub(mapping.start);
        if mapping.len < len || offset > u64::from(mapping.len - len) || len == 0 {
            return self.map_anew(address, len);
        }
        mapping.least = mapping.least.min(offset as u32);
        mapping.most = mapping.most.max(offset as u32 + len);
        let start = std::ptr::with_exposed_provenance(mapping.bytes + offset as usize);
        // SAFETY: these are among the mapping's bytes, which are there until `self` is next borrowed mutably.
        Some(unsafe { std::slice::from_raw_parts(start, len as usize) })
    }

    #[inline(never)]
    fn map_anew(&mut self, address: DeviceAddr, len: u32) -> Option<&[u8]> {
        let allocation = self.memory.allocation_at(address)?.range();
        let page = address.0 - address.0 % PAGE;
        let start = allocation.start.max(page);
        let end = allocation.end.min(page + PAGE);
        if address.0 + u64::from(len) > end {
            return None;
        }
        let bytes = &self.memory.page(address).ok()?[(start - page) as usize..(end - page) as usize];
        let least = (address.0 - start) as u32;
        let pointer = bytes.as_ptr().expose_provenance();
        let mapping = Mapping { start, bytes: pointer, len: bytes.len() as u32, least, most: least + len };
        let old = std::mem::replace(self.table.get_mut(slot_of(address))?, mapping);
        if let Some(reads) = &mut self.reads
            && old.len != 0
        {
            old.add_to(reads);
        }
        self.has_mappings = true;
        Some(&bytes[least as usize..][..len as usize])
    }

    /// Copies bytes of one allocation that lie in two pages.
    pub(crate) fn copy_across_pages(&mut self, address: DeviceAddr, into: &mut [u8]) -> Option<()> {
        if !self.memory.allocation_at(address)?.holds(address, into.len() as u64) {
            return None;
        }
        let (head, tail) = into.split_at_mut_checked((PAGE - address.0 % PAGE) as usize)?;
        head.copy_from_slice(self.map(address, head.len() as u32)?);
        tail.copy_from_slice(self.map(DeviceAddr(address.0 + head.len() as u64), tail.len() as u32)?);
        Some(())
    }

    /// See [`DeviceMemory::check_write`].
    #[inline(always)]
    pub(crate) fn check_write(&mut self, address: DeviceAddr, len: u64) -> Result<(), MemoryError> {
        if self.writable.contains(&address.0) && len <= self.writable.end - address.0 {
            return Ok(());
        }
        self.check_write_anew(address, len)
    }

    #[inline(never)]
    fn check_write_anew(&mut self, address: DeviceAddr, len: u64) -> Result<(), MemoryError> {
        if let Some(allocation) = self.memory.allocation_at(address)
            && !self.memory.is_read_only(allocation.start, allocation.size)
        {
            self.writable = allocation.range();
        }
        self.memory.check_write(address, len)
    }

    /// See [`DeviceMemory::page_mut`]. The table keeps the page.
    #[inline(always)]
    pub fn page_mut(&mut self, address: DeviceAddr) -> Result<&mut PageBytes, MemoryError> {
        let page = self.memory.page_mut(address)?;
        if let Some(mapping) = self.table.get_mut(slot_of(address))
            && mapping.start / PAGE == address.0 / PAGE
        {
            mapping.bytes = page[(mapping.start % PAGE) as usize..].as_ptr().expose_provenance();
        }
        Ok(page)
    }

    /// Starts to keep what compiled code reads.
    pub(crate) fn note_reads(&mut self) {
        self.reads = Some(Reads::default());
    }

    /// What compiled code has read since [`Global::note_reads`]. Each range is within a page.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Range<u64>> {
        let mapped = self.table.iter().filter(|mapping| mapping.len != 0).map(Mapping::read);
        self.reads.iter().flat_map(Reads::values).cloned().chain(mapped)
    }

    #[cold]
    fn unmap(&mut self) {
        for mapping in self.table.iter_mut().filter(|mapping| mapping.len != 0) {
            if let Some(reads) = &mut self.reads {
                mapping.add_to(reads);
            }
            mapping.len = 0;
        }
        self.has_mappings = false;
    }
}

impl Clone for Global {
    fn clone(&self) -> Global {
        let mut reads = self.reads.clone();
        if let Some(reads) = &mut reads {
            self.table.iter().filter(|mapping| mapping.len != 0).for_each(|mapping| mapping.add_to(reads));
        }
        Global { reads, ..Global::new(self.memory.clone()) }
    }
}

impl Deref for Global {
    type Target = DeviceMemory;

    #[inline(always)]
    fn deref(&self) -> &DeviceMemory {
        &self.memory
    }
}

impl DerefMut for Global {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut DeviceMemory {
        self.writable = 0..0;
        if self.has_mappings {
            self.unmap();
        }
        &mut self.memory
    }
}
