//! Reads the page tables, and stores the pages that are new in them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rangemap::{RangeMap, RangeSet};
use rewarp_schema::{FileNumber, PageWriter, PartialFile};

use crate::layout::{overlap, span};
use crate::record::files::Stamp;
use crate::regions::Regions;
use crate::sys::pagemap::Pagemap;
use crate::sys::shared::data_runs;

const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;
const PIECE_BYTES: u64 = 1 << 20;
/// If a page is taken back this soon after it was touched, others may have come and gone between two scans.
const YOUNG: Duration = Duration::from_secs(2);
/// After a scan, the next that nothing waits for rests this many times as long as reading the tables took.
const REST_FACTOR: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    DataFiles,
}

pub struct Scanner {
    pub writer: Arc<PageWriter>,
    files: HashMap<FileNumber, Source>,
    spaces: HashMap<u64, Space>,
    last_id: u64,
    rests_until: Instant,
}

/// A partial file, from which touched pages are copied to the trace.
struct Source {
    listing: PartialFile,
    /// The file, which is open only while it is mapped.
    file: Option<File>,
    stamp: Stamp,
    is_data: bool,
    has_code: bool,
    stored: RangeSet<u64>,
    /// It changed while some of its touched pages may not have been stored.
    was_late: bool,
}

struct Space {
    pagemap: Arc<Pagemap>,
    views: RangeMap<u64, View>,
    activity: Arc<AtomicU64>,
    /// The value of `activity` up to which all touched pages are stored. The next field is the same for data files
    /// alone.
    scanned: u64,
    data_scanned: u64,
    /// The addresses whose pages the last scan stored, and when it ended.
    young: RangeSet<u64>,
    young_since: Instant,
}

/// Part of a mapping of a partial file.
#[derive(Clone, Copy, PartialEq, Eq)]
struct View {
    number: FileNumber,
    /// An address plus this is its offset in the file.
    bias: u64,
}

impl View {
    fn offsets(self, addresses: &Range<u64>) -> Range<u64> {
        span(addresses.start.wrapping_add(self.bias), addresses.end - addresses.start)
    }
}

impl Source {
    fn has_changed(&self) -> bool {
        let about = self.file.as_ref().and_then(|file| file.metadata().ok());
        about.is_some_and(|about| Stamp::of(&about) != self.stamp)
    }

    /// Stores what the trace lacks of `offsets`, and returns that.
    fn store(&mut self, writer: &PageWriter, number: FileNumber, offsets: Range<u64>) -> Vec<Range<u64>> {
        let Some(file) = &self.file else { return Vec::new() };
        let gaps: Vec<_> = self.stored.gaps(&offsets).collect();
        for gap in &gaps {
            let end = gap.end.min(self.stamp.len);
            for start in (gap.start..end).step_by(PIECE_BYTES as usize) {
                let mut bytes = vec![0; (end - start).min(PIECE_BYTES) as usize];
                if let Err(error) = file.read_exact_at(&mut bytes, start) {
                    tracing::warn!(%error, start, "pages of a mapped file cannot be read");
                    break;
                }
                // The recorder's next event fails with the same error.
                let _ = writer.pages(number, start, &bytes);
            }
            self.stored.insert(gap.clone());
        }
        gaps
    }

    /// Like [`Source::store`], for pages that may not have been touched. Holes stay holes in replay.
    fn store_data(&mut self, writer: &PageWriter, number: FileNumber, offsets: Range<u64>) {
        if self.has_changed() {
            return;
        }
        let Some(file) = &self.file else { return };
        let runs: Vec<_> = data_runs(file, offsets.start).take_while(|run| run.start < offsets.end).collect();
        for run in runs {
            self.store(writer, number, run.start..run.end.min(offsets.end));
        }
    }
}

impl Scanner {
    pub fn new(writer: PageWriter) -> Self {
        let writer = Arc::new(writer);
        Self {
            writer,
            files: HashMap::new(),
            spaces: HashMap::new(),
            last_id: 0,
            rests_until: Instant::now(),
        }
    }

    pub fn restamp(&mut self, number: FileNumber, stamp: Stamp) {
        if let Some(source) = self.files.get_mut(&number) {
            source.stamp = stamp;
            source.was_late = false;
        }
    }

    pub fn open(&mut self, listing: &PartialFile, file: &File, is_data: bool) -> io::Result<()> {
        let stamp = Stamp::of(&file.metadata()?);
        let source = Source {
            listing: listing.clone(),
            file: None,
            stamp,
            is_data,
            has_code: false,
            stored: RangeSet::new(),
            was_late: false,
        };
        let source = self.files.entry(listing.number).or_insert(source);
        if source.file.is_none() {
            // A description of its own, since both threads seek.
            source.file = Some(crate::sys::descriptors::reopen(file)?);
        }
        Ok(())
    }

    pub fn close(&mut self, number: FileNumber) -> bool {
        let Some(source) = self.files.get_mut(&number) else { return false };
        source.file = None;
        source.was_late
    }

    pub fn add_space(&mut self, pagemap: Arc<Pagemap>, activity: Arc<AtomicU64>) -> u64 {
        self.last_id += 1;
        let space = Space {
            pagemap,
            views: RangeMap::new(),
            scanned: activity.load(SeqCst),
            data_scanned: activity.load(SeqCst),
            activity,
            young: RangeSet::new(),
            young_since: Instant::now(),
        };
        self.spaces.insert(self.last_id, space);
        self.last_id
    }

    pub fn remove_space(&mut self, id: u64) {
        self.scan(id, ALL_ADDRESSES, Scope::Everything);
        self.spaces.remove(&id);
    }

    pub fn update(&mut self, id: u64, regions: &Regions, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let Some(space) = self.spaces.get_mut(&id) else { return };
        space.views.remove(range.clone());
        space.young.remove(range.clone());
        for region in regions.within(range) {
            if let Some(number) = region.partial() {
                if let Some(source) = self.files.get_mut(&number) {
                    source.has_code |= region.prot & libc::PROT_EXEC != 0;
                }
                space
                    .views
                    .insert(region.range(), View { number, bias: region.offset.wrapping_sub(region.start) });
            }
        }
    }

    pub fn is_only_data(&self, number: FileNumber) -> bool {
        self.files.get(&number).is_some_and(|source| source.is_data && !source.has_code)
    }

    /// Lists the mapped files again, for a segment that stands alone and so has no pages yet. Code that has been
    /// translated is not touched again, so all stored pages of code and system files are stored anew.
    pub fn start_anew(&mut self) -> Result<(), rewarp_schema::Error> {
        self.files.retain(|_, source| source.file.is_some());
        for (&number, source) in &mut self.files {
            self.writer.file(source.listing.clone())?;
            let stored = std::mem::take(&mut source.stored);
            if source.has_code || !source.is_data {
                stored.into_iter().for_each(|offsets| _ = source.store(&self.writer, number, offsets));
            }
        }
        for space in self.spaces.values() {
            space.activity.fetch_add(2, SeqCst);
        }
        self.scan_all(Scope::Everything);
        Ok(())
    }

    pub fn is_rested(&self) -> bool {
        Instant::now() >= self.rests_until
    }

    pub fn commit(&mut self) {
        // The recorder's next event fails with the same error.
        let _ = self.writer.clone().commit(|| self.scan_all(Scope::Everything));
    }

    pub fn scan_all(&mut self, scope: Scope) {
        for id in self.spaces.keys().copied().collect::<Vec<_>>() {
            self.scan(id, ALL_ADDRESSES, scope);
        }
    }

    pub fn scan_before_clearing(&mut self, id: u64, range: Range<u64>) {
        self.scan(id, range.clone(), Scope::Everything);
        if !range.is_empty()
            && let Some(space) = self.spaces.get_mut(&id)
        {
            space.young.remove(range);
        }
    }

    /// Stores the touched pages in `range` of the address space `id`. If some may have gone unseen, it stores all that
    /// the space has mapped.
    fn scan(&mut self, id: u64, range: Range<u64>, scope: Scope) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        let activity = space.activity.load(SeqCst);
        if space.young_since.elapsed() > YOUNG {
            space.young.clear();
        }
        let mut may_have_missed = false;
        let views: Vec<_> = space.views.overlapping(&range).map(|(it, view)| (it.clone(), *view)).collect();
        for (whole, view) in views {
            let Some(source) = self.files.get_mut(&view.number) else { continue };
            let scanned = if source.is_data { space.data_scanned } else { space.scanned };
            if scanned == activity || scope == Scope::DataFiles && !source.is_data {
                continue;
            }
            let addresses = whole.start.max(range.start)..whole.end.min(range.end);
            let started = Instant::now();
            let Ok(present) = space.pagemap.present(addresses.clone()) else {
                tracing::info!("a process's page table cannot be read");
                may_have_missed = true;
                continue;
            };
            self.rests_until = self.rests_until.max(started) + started.elapsed() * REST_FACTOR;
            let mut absent = present.gaps(&addresses);
            let has_lost_young = absent.any(|gap| space.young.overlapping(&gap).any(|it| overlap(it, &gap)));
            space.young.remove(addresses);
            for run in present.iter() {
                for new in source.store(&self.writer, view.number, view.offsets(run)) {
                    space.young.insert(span(new.start.wrapping_sub(view.bias), new.end - new.start));
                    space.young_since = Instant::now();
                }
            }
            if source.has_changed() {
                source.was_late = true;
            } else if has_lost_young {
                tracing::info!("the kernel has taken back pages that were just touched");
                may_have_missed = true;
            }
        }
        if may_have_missed {
            tracing::info!(
                "some touched pages may have gone unseen, so all that a process has mapped is stored"
            );
            for (addresses, view) in space.views.iter() {
                if let Some(source) = self.files.get_mut(&view.number) {
                    source.store_data(&self.writer, view.number, view.offsets(addresses));
                }
            }
        }
        let is_running = activity % 2 == 1;
        if range == ALL_ADDRESSES && !is_running {
            space.data_scanned = activity;
            if scope == Scope::Everything {
                space.scanned = activity;
            }
        }
    }
}
