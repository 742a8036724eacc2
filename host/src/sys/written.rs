//! Finds the pages that a program has written, without stopping it and without reading them.
//!
//! A `userfaultfd` in its asynchronous mode write-protects the pages, and the kernel itself lifts that at a write.
//! `PAGEMAP_SCAN` lists the pages that have lost their protection, and renews it. Both came with Linux 6.7. The
//! constants and structures are the kernel's: see its `admin-guide/mm/pagemap`.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rangemap::RangeSet;

use super::check;
use super::descriptors::take;
use super::tracee::Tracee;

const UFFD_USER_MODE_ONLY: u64 = 1;
const UFFD_API: u64 = 0xaa;
const UFFD_FEATURE_WP_UNPOPULATED: u64 = 1 << 13;
const UFFD_FEATURE_WP_ASYNC: u64 = 1 << 15;
const UFFDIO_REGISTER_MODE_WP: u64 = 1 << 1;
const PM_SCAN_WP_MATCHING: u64 = 1 << 0;
const PM_SCAN_CHECK_WPASYNC: u64 = 1 << 1;
const PAGE_IS_WRITTEN: u64 = 1 << 1;
const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_SWAPPED: u64 = 1 << 4;

const UFFDIO_API: libc::Ioctl = libc::_IOWR::<UffdioApi>(0xaa, 0x3f);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<UffdioRegister>(0xaa, 0);
const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<PmScanArg>(b'f' as u32, 16);

const RUNS_AT_ONCE: usize = 64;

#[repr(C)]
struct UffdioApi {
    api: u64,
    features: u64,
    ioctls: u64,
}

#[repr(C)]
struct UffdioRegister {
    start: u64,
    len: u64,
    mode: u64,
    ioctls: u64,
}

#[derive(Default)]
#[repr(C)]
struct PmScanArg {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct PageRegion {
    start: u64,
    end: u64,
    categories: u64,
}

/// Tracks the writes in one address space.
pub struct WriteTracker {
    /// The `userfaultfd`. No fault is ever read from it, but the protection lasts only while it is open.
    faults: File,
    pagemap: File,
    /// These pages have become zeros. They have no entries, so a scan leaves them out.
    discarded: RefCell<RangeSet<u64>>,
}

impl WriteTracker {
    /// Has the program make a `userfaultfd`, since one serves only the memory of the process that made it. The
    /// supervisor takes a copy, and the program's descriptor is closed.
    pub fn open(tracee: &mut Tracee, pid: i32) -> io::Result<Self> {
        let fd = tracee.inject(libc::SYS_userfaultfd, &[UFFD_USER_MODE_ONLY])?;
        let faults = take(pid, fd as i32);
        tracee.inject(libc::SYS_close, &[fd])?;
        let faults = faults?;
        let features = UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED;
        let mut api = UffdioApi { api: UFFD_API, features, ioctls: 0 };
        // SAFETY: the command's number holds the size of `api`.
        check(unsafe { libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &mut api) })?;
        let pagemap = File::open(format!("/proc/{}/pagemap", tracee.tid))?;
        Ok(Self { faults, pagemap, discarded: RefCell::default() })
    }

    pub fn note_discarded(&self, pages: Range<u64>) {
        if !pages.is_empty() {
            self.discarded.borrow_mut().insert(pages);
        }
    }

    /// The runs of `pages` that were written since they were last asked about. The first call for a range registers it,
    /// and gives every page that has been touched.
    pub fn written(&self, pages: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let mut written: RangeSet<u64> = self.register_and_scan(pages.clone())?.into_iter().collect();
        let mut discarded = self.discarded.borrow_mut();
        written
            .extend(discarded.overlapping(&pages).map(|it| it.start.max(pages.start)..it.end.min(pages.end)));
        if !pages.is_empty() {
            discarded.remove(pages);
        }
        Ok(written.into_iter().collect())
    }

    fn register_and_scan(&self, pages: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        match self.scan(pages.clone()) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
            result => return result,
        }
        let len = pages.end - pages.start;
        let mut register =
            UffdioRegister { start: pages.start, len, mode: UFFDIO_REGISTER_MODE_WP, ioctls: 0 };
        // SAFETY: the command's number holds the size of `register`.
        check(unsafe { libc::ioctl(self.faults.as_raw_fd(), UFFDIO_REGISTER, &mut register) })?;
        self.scan(pages)
    }

    /// Lists the written pages, and protects them again. Fails with `EPERM` if the pages are not registered.
    fn scan(&self, mut pages: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let mut written = Vec::new();
        let mut regions = [PageRegion::default(); RUNS_AT_ONCE];
        while !pages.is_empty() {
            let mut request = PmScanArg {
                size: size_of::<PmScanArg>() as u64,
                flags: PM_SCAN_WP_MATCHING | PM_SCAN_CHECK_WPASYNC,
                start: pages.start,
                end: pages.end,
                vec: regions.as_mut_ptr().expose_provenance() as u64,
                vec_len: RUNS_AT_ONCE as u64,
                category_mask: PAGE_IS_WRITTEN,
                // Pages that were never touched are left alone, and so cost no tables.
                category_anyof_mask: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
                return_mask: PAGE_IS_WRITTEN,
                ..PmScanArg::default()
            };
            // SAFETY: the kernel writes `request`, and at most `vec_len` of `regions`.
            let count = check(unsafe { libc::ioctl(self.pagemap.as_raw_fd(), PAGEMAP_SCAN, &mut request) })?;
            written.extend(regions[..count as usize].iter().map(|region| region.start..region.end));
            pages.start = request.walk_end;
        }
        Ok(written)
    }
}
