//! Stores the pages of large mapped files that the run touches.
//!
//! Whoever touches a page, be it the program, the kernel in a syscall or the recorder itself, the kernel enters it in the
//! process's page table, which `/proc/PID/pagemap` shows to an ordinary user. So nothing is trapped. The tables are read:
//!
//! - before anything that the program does can clear an entry or change the file (see `before`);
//! - ten times a second, by a thread of its own. Host events reach the trace's file only after such a scan.
//!
//! Where entries may have gone unseen, all that the process has mapped is stored: if it is killed from outside, if
//! the kernel is so short of memory that it takes back pages that were just touched, or if there is no `pagemap`.

mod before;
mod scan;

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use rewarp_schema::{FileNumber, PageWriter, PartialFile};

pub use self::before::{may_cut_some_file, written_descriptor};
use self::scan::{Scanner, Scope};
use crate::error::Attempt;
use crate::record::files::Stamp;
use crate::regions::Regions;
use crate::sys::pagemap::Pagemap;
use crate::{Result, on_all_cores, spawn_without_signals};

const SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Events are written after every so many scans.
const SCANS_PER_COMMIT: u64 = 5;
/// The scans that are only a precaution take at most a tenth of the time, after the first few.
const PRECAUTION_SHARE: u32 = 10;
const PRECAUTION_START: Duration = Duration::from_millis(100);

type Shared = Arc<Mutex<Scanner>>;

fn lock(scanner: &Mutex<Scanner>) -> MutexGuard<'_, Scanner> {
    scanner.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Touched {
    scanner: Shared,
    /// When the first partial file was mapped.
    started: Option<Instant>,
    has_data_file: bool,
    precaution_time: Duration,
}

/// One address space's place in the scans.
pub struct PageTable {
    scanner: Shared,
    id: u64,
    /// Rises whenever pages may have been touched, and is odd while a thread runs.
    activity: Arc<AtomicU64>,
    pagemap: Arc<Pagemap>,
}

impl Touched {
    pub fn new(writer: PageWriter) -> Self {
        let scanner = Arc::new(Mutex::new(Scanner::new(writer)));
        Self { scanner, started: None, has_data_file: false, precaution_time: Duration::ZERO }
    }

    /// Adds the address space of thread `tid`, which has `regions` already, to the scans.
    pub fn page_table(&self, tid: i32, regions: &Regions) -> PageTable {
        let activity = Arc::new(AtomicU64::new(2));
        let pagemap = Arc::new(Pagemap::open(tid));
        let id = lock(&self.scanner).add_space(pagemap.clone(), activity.clone());
        let table = PageTable { scanner: self.scanner.clone(), id, activity, pagemap };
        if self.started.is_some() {
            table.update(regions, 0..u64::MAX);
        }
        table
    }

    /// Adds `file`, which is about to be mapped, to the scans. The first file starts the scanning thread.
    pub fn open(&mut self, partial: &PartialFile, file: &File, is_data: bool) -> Result<()> {
        lock(&self.scanner).open(partial, file, is_data).to("open a mapped file")?;
        self.has_data_file |= is_data;
        if self.started.is_none() {
            self.started = Some(Instant::now());
            lock(&self.scanner).writer.hold_events();
            let scanner = Arc::downgrade(&self.scanner);
            on_all_cores(|| spawn_without_signals("page scanner", move || scan_at_intervals(&scanner)))
                .to("start a thread")?;
        }
        Ok(())
    }

    /// The file's times have changed, and its contents have not.
    pub fn restamp(&self, number: FileNumber, stamp: Stamp) {
        lock(&self.scanner).restamp(number, stamp);
    }

    /// No mapping is to show the file any more. Returns whether it changed before all its touched pages were stored.
    pub fn close(&self, number: FileNumber) -> bool {
        lock(&self.scanner).close(number)
    }

    /// Stores all that has been touched so far.
    pub fn scan_all(&self) {
        if self.started.is_some() {
            lock(&self.scanner).scan_all(Scope::Everything);
        }
    }

    /// Like [`Touched::scan_all`], and then writes the events so far.
    pub fn commit(&self) {
        lock(&self.scanner).commit();
    }

    /// Whether no code has been run from the file.
    fn is_only_data(&self, number: FileNumber) -> bool {
        lock(&self.scanner).is_only_data(number)
    }

    /// Once `begin` has begun a segment that stands alone, lists the mapped files again, with the pages that it may need.
    pub fn start_anew<T>(&self, begin: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut scanner = lock(&self.scanner);
        scanner.scan_all(Scope::Everything);
        let begun = begin()?;
        scanner.start_anew()?;
        Ok(begun)
    }

    /// Scans the data files before the program may wait, since another process could change them meanwhile.
    fn take_precaution(&mut self) {
        if !self.has_data_file {
            return;
        }
        let Some(started) = self.started else { return };
        if self.precaution_time < PRECAUTION_START + started.elapsed() / PRECAUTION_SHARE {
            let mut scanner = lock(&self.scanner);
            let now = Instant::now();
            scanner.scan_all(Scope::DataFiles);
            self.precaution_time += now.elapsed();
        }
    }
}

impl Drop for Touched {
    fn drop(&mut self) {
        let mut scanner = lock(&self.scanner);
        scanner.scan_all(Scope::Everything);
        scanner.writer.stop_holding_events();
    }
}

fn scan_at_intervals(scanner: &Weak<Mutex<Scanner>>) {
    for round in 1.. {
        std::thread::sleep(SCAN_INTERVAL);
        let Some(scanner) = scanner.upgrade() else { return };
        let mut scanner = lock(&scanner);
        if round % (SCANS_PER_COMMIT * u64::from(scanner.writer.commit_spacing())) == 0 {
            scanner.commit();
        } else if scanner.is_rested() {
            scanner.scan_all(Scope::Everything);
        }
    }
}

impl PageTable {
    /// Tells the scanner what is now mapped in `range`.
    pub fn update(&self, regions: &Regions, range: Range<u64>) {
        lock(&self.scanner).update(self.id, regions, range);
    }

    /// Whether none of these pages of a mapped file has been written.
    pub fn shows_file(&self, pages: Range<u64>) -> bool {
        self.pagemap.copied(pages).is_ok_and(|copied| copied.is_empty())
    }

    /// Notes that a thread starts to run, or has stopped.
    pub fn toggle_running(&self) {
        self.activity.fetch_add(1, SeqCst);
    }

    /// Notes that the kernel or a runtime may have touched pages, so that the next scan is not skipped.
    pub fn note_access(&self) {
        self.activity.fetch_add(2, SeqCst);
    }

    /// Stores what has been touched in `range`, whose entries are about to be cleared.
    pub fn scan_before_clearing(&self, range: Range<u64>) {
        lock(&self.scanner).scan_before_clearing(self.id, range);
    }
}

impl Drop for PageTable {
    fn drop(&mut self) {
        lock(&self.scanner).remove_space(self.id);
    }
}
