//! Copies a range of a trace's events into a new trace, for `rewarp pack --from`.
//!
//! The new trace opens with a keyframe of the host and of each device's memory, so it needs nothing from before the
//! range. It has no later keyframes of the host.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_host::replay::begin_cut;
use rewarp_schema::device::{Action, Agreement, Snapshot};
use rewarp_schema::host::Effect;
use rewarp_schema::{Blob, DeviceRecord, EventIndex, Pid, Standing, StoredFile, Tid, Trace, TraceWriter};

use crate::store::store_pages;
use crate::{DeviceLog, LogError};

/// The first event that a trace can run towards. The one before it starts the program, or is a keyframe's pause.
pub const FIRST_EVENT: EventIndex = EventIndex(1);
/// The most pages in one record, which keeps it far below the size limit of a message.
const PART_PAGES: usize = 1 << 18;

struct Cutter<'a> {
    trace: &'a Arc<Trace>,
    writer: TraceWriter,
    events: Range<EventIndex>,
    /// The files that have been copied already, from their old blobs to their new ones. Many mappings share one file.
    files: HashMap<Blob, Blob>,
    /// The new place of each device record that is kept.
    places: HashMap<u64, u64>,
    records: u64,
}

/// A device's memory at the start of the range.
struct DeviceStart<'a> {
    log: &'a DeviceLog,
    pid: Pid,
    /// The count of its records that lie before the range.
    count: usize,
    /// `None` if it is not known.
    memory: Option<DeviceMemory>,
}

/// Writes a trace of `events` to `file`, with the state of the run just before them.
pub fn cut(trace: &Arc<Trace>, events: Range<EventIndex>, file: File) -> Result<(), LogError> {
    let events = events.start.max(FIRST_EVENT)..events.end.min(EventIndex(trace.event_count()));
    let writer = TraceWriter::new(file, trace.header())?;
    let mut cutter =
        Cutter { trace, writer, events, files: HashMap::new(), places: HashMap::new(), records: 0 };
    cutter.copy_files()?;
    let logs = DeviceLog::open_all(trace)?;
    let mut starts = Vec::new();
    if cutter.events.start == FIRST_EVENT && trace.opening().is_none() {
        cutter.copy_event(EventIndex(0))?;
    } else {
        starts = device_starts(&logs, cutter.events.start)?;
        cutter.begin(&starts)?;
    }
    cutter.copy_device_records(&starts)?;
    (cutter.events.start.0..cutter.events.end.0)
        .try_for_each(|index| cutter.copy_event(EventIndex(index)))?;
    match trace.outcome() {
        Some(outcome) if cutter.has_end() => Ok(cutter.writer.finish(outcome)?),
        _ => Ok(cutter.writer.flush()?),
    }
}

fn device_starts<'a>(logs: &'a [DeviceLog], event: EventIndex) -> Result<Vec<DeviceStart<'a>>, LogError> {
    let mut starts = Vec::new();
    for log in logs {
        let count = log.records_before(event);
        // A process that makes no more use of its device needs none of it.
        if count == 0 || count == log.records().len() {
            continue;
        }
        let pid = log.records().at(0).pid;
        let mut memory = None;
        if log.stretches.around(count).is_none_or(|stretch| count <= stretch.broken_at) {
            memory = Some(log.memory_after_records(count)?);
        }
        if let Some(launch) = log.last_recomputed(count)
            && memory.is_some()
            && log.agreement(launch) != Agreement::Agrees
        {
            return Err(LogError::Unavailable(format!(
                "the trace cannot begin there, since the recording does not confirm the recomputed memory after launch {}",
                launch.index
            )));
        }
        starts.push(DeviceStart { log, pid, count, memory });
    }
    Ok(starts)
}

impl Cutter<'_> {
    fn has_end(&self) -> bool {
        self.events.end.0 == self.trace.event_count()
    }

    fn import_file(&mut self, contents: &Blob) -> Result<Blob, LogError> {
        if !self.files.contains_key(contents) {
            self.files.insert(contents.clone(), self.writer.import(self.trace, contents)?);
        }
        Ok(self.files[contents].clone())
    }

    fn copy_files(&mut self) -> Result<(), LogError> {
        for file in self.trace.files()? {
            let contents = self.import_file(&file.contents)?;
            self.writer.file(&StoredFile { contents, ..file })?;
        }
        for file in self.trace.attachments()? {
            let contents = self.writer.import(self.trace, &file.contents)?;
            self.writer.attachment(&StoredFile { contents, ..file })?;
        }
        let page_writer = self.writer.page_writer();
        for (file, runs) in self.trace.partial_files()? {
            page_writer.file(file)?;
            for run in runs {
                page_writer.pages(run.number, run.offset, &self.trace.read_blob(&run.contents)?)?;
            }
        }
        Ok(())
    }

    fn copy_event(&mut self, index: EventIndex) -> Result<(), LogError> {
        let mut event = self.trace.event(index)?;
        for effect in &mut event.effects {
            let is_file = matches!(effect, Effect::Map(_));
            if let Some(blob) = effect.blob_mut() {
                *blob =
                    if is_file { self.import_file(blob)? } else { self.writer.import(self.trace, blob)? };
            }
        }
        Ok(self.writer.host_event(&event)?)
    }

    /// Copies a record's blobs into the new trace, and numbers its events as the run did.
    fn adopt(&mut self, mut record: DeviceRecord) -> Result<DeviceRecord, LogError> {
        for blob in record.action.blobs_mut() {
            *blob = self.writer.import(self.trace, blob)?;
        }
        record.renumber_events(|event| event + self.trace.events_dropped());
        Ok(record)
    }

    /// Writes the opening of a trace that begins in mid-run: the records that still stand, such as allocations and
    /// modules, then each device's memory, and the host's keyframe.
    fn begin(&mut self, starts: &[DeviceStart]) -> Result<(), LogError> {
        let pause = EventIndex(self.trace.events_dropped() + self.events.start.0 - 1);
        self.writer.skip_events(pause.0)?;
        let mut standing = Standing::default();
        for start in starts {
            start.log.records().range(0..start.count).for_each(|record| standing.follow(&record));
        }
        let standing: Vec<_> =
            standing.records().map(|it| self.adopt(it.clone())).collect::<Result<_, _>>()?;
        self.records = standing.len() as u64;
        for DeviceStart { pid, memory, .. } in starts {
            let pages = memory.as_ref().map(|memory| memory.changed_pages(&DeviceMemory::default()));
            let mut parts = Vec::new();
            if let Some((memory, pages)) = memory.as_ref().zip(pages) {
                for part in pages.chunks(PART_PAGES) {
                    parts.push(store_pages(memory, part.iter().copied(), &mut self.writer)?);
                }
            }
            let last =
                Action::Keyframe { changes: parts.pop().unwrap_or_default(), is_last: memory.is_some() };
            let earlier = parts.into_iter().map(|changes| Action::Keyframe { changes, is_last: false });
            for action in earlier.chain([last]) {
                self.write_record(&DeviceRecord { event: pause, pid: *pid, tid: Tid(pid.0), action })?;
            }
        }
        Ok(begin_cut(self.trace, self.events.start, &standing, &mut self.writer)?)
    }

    fn write_record(&mut self, record: &DeviceRecord) -> Result<(), LogError> {
        self.records += 1;
        Ok(self.writer.device_record(record)?)
    }

    fn copy_device_records(&mut self, starts: &[DeviceStart]) -> Result<(), LogError> {
        for place in 0..self.trace.device_record_count() {
            let record = self.trace.device_record(place)?;
            let is_kept = match &record.action {
                Action::Recomputed(snapshot) => self.places.contains_key(&snapshot.record),
                // They tell how earlier work ended.
                Action::Finished(_) | Action::Abandoned { .. } => record.event >= self.events.start,
                _ => record.event >= self.events.start && (record.event < self.events.end || self.has_end()),
            };
            if !is_kept {
                continue;
            }
            let mut record = self.adopt(record)?;
            if let Action::Recomputed(snapshot) = &mut record.action {
                starts.iter().try_for_each(|start| self.rebase(snapshot, start))?;
                snapshot.record = self.places[&snapshot.record];
            }
            self.places.insert(place, self.records);
            self.write_record(&record)?;
        }
        Ok(())
    }

    /// Stores a snapshot's earlier memory anew, as its difference from the start of the range. It held what had changed
    /// since its own keyframe, which the new trace may lack.
    fn rebase(&mut self, snapshot: &mut Snapshot, start: &DeviceStart) -> Result<(), LogError> {
        let log = start.log;
        let Some(record) = log.records.index_of(snapshot.record as usize) else { return Ok(()) };
        if let Some(memory) = &start.memory
            && log.stretches.around(record).is_some_and(|stretch| stretch.first < start.count)
        {
            let before = log.added_snapshot(record, false);
            let pages = before.changed_pages(memory).into_iter().filter(|&page| before.page(page).is_ok());
            snapshot.before = store_pages(&before, pages, &mut self.writer)?;
        }
        Ok(())
    }
}
