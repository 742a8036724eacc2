//! Opens a core as two targets that can only be read.
//!
//! [`Core`] implements the same `Engine` trait as a recording, so a session needs nothing special for it. Every
//! motion is refused.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, LaneId};
use rewarp_host::Registers;
use rewarp_host::replay::{Mapping, Thread};
use rewarp_schema::device::{LaunchEnd, ModuleRecord};
use rewarp_schema::{EventIndex, HostAddr, LaunchIndex, Outcome, Pid, Tid, Trace};

use super::frozen::Frozen;
use super::{MAGIC, MANIFEST, Manifest};
use crate::engine::{Cause, Devices, Engine, Modules, Motion, Output, Process, Triggers};
use crate::scratch::Scratch;
use crate::tensor::NamedTensor;
use crate::{Error, Result};

const TRAILER_BYTES: u64 = 16;
/// All of a core's device records belong to event 0.
const AFTER_RECORDS: EventIndex = EventIndex(1);

struct Core {
    file: File,
    manifest: Manifest,
    log: DeviceLog,
    modules: Modules,
    launch: Option<LaunchRecord>,
    frozen: Option<Frozen>,
}

/// Where the core's trace begins and ends.
fn trailer(file: &File) -> Option<(u64, u64)> {
    let end = file.metadata().ok()?.len().checked_sub(TRAILER_BYTES)?;
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), end).ok()?;
    let [offset, magic] = words;
    let start = u64::from_le_bytes(offset);
    if magic == *MAGIC && start <= end { Some((start, end)) } else { None }
}

pub fn is_core(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| trailer(&file).is_some())
}

pub fn open(path: &Path) -> Result<(Box<dyn Engine>, Scratch)> {
    let damaged = |what: &dyn std::fmt::Display| {
        Error::refused(format!("the core is damaged ({what}); get another copy"))
    };
    let mut file = File::open(path).map_err(Error::system(format!("open {path:?}")))?;
    let (start, end) = trailer(&file).ok_or_else(|| damaged(&"it has no trailer"))?;
    let mut extract = || {
        let mut inner = tempfile::NamedTempFile::new()?;
        file.seek(SeekFrom::Start(start))?;
        io::copy(&mut (&file).take(end - start), &mut inner).map(|_| inner)
    };
    let inner = extract().map_err(Error::system("unpack the core into $TMPDIR"))?;
    let trace = Arc::new(Trace::open(inner.path())?);

    let files = trace.files()?;
    let manifest = files
        .iter()
        .find(|it| it.path.as_os_str() == MANIFEST)
        .ok_or_else(|| damaged(&"it has no manifest"))?;
    let mut manifest: Manifest =
        serde_json::from_slice(&trace.read_blob(&manifest.contents)?).map_err(|it| damaged(&it))?;
    let scratch =
        Scratch::of_files(trace.clone(), files.into_iter().map(|it| (it.path, it.contents)).collect())?;

    let log = DeviceLog::open(trace, None)?;
    let frozen = manifest
        .launch
        .take()
        .map(|launch| Frozen { launch: launch.into(), memory: log.memory_at(AFTER_RECORDS) });
    let index = LaunchIndex(frozen.as_ref().map_or(manifest.launch_index, |frozen| frozen.launch.index));
    let launch = log.launches().first().map(|record| LaunchRecord { index, ..record.clone() });
    Ok((Box::new(Core { file, manifest, modules: Modules::load(&log), log, launch, frozen }), scratch))
}

impl Engine for Core {
    fn process(&self) -> &dyn Process {
        self
    }

    fn modules(&self) -> &Modules {
        &self.modules
    }

    fn module_source(&self, record: &ModuleRecord) -> Result<Vec<u8>> {
        Ok(self.log.trace().read_blob(&record.code)?)
    }

    fn launches(&self) -> &[LaunchRecord] {
        self.launch.as_slice()
    }

    fn devices(&self) -> Devices {
        Devices::at(self.log.records(), usize::MAX)
    }

    fn has_launch_ended(&self) -> bool {
        self.manifest.has_launch_ended
    }

    fn saved_tensors(&self) -> &[NamedTensor] {
        &self.manifest.tensors
    }

    fn launch_callers(&self, _: LaunchIndex) -> &[u64] {
        &self.manifest.callers
    }

    fn launch(&self) -> Option<&LaunchRecord> {
        self.launch.as_ref()
    }

    fn execution(&self) -> Option<&dyn Execution> {
        self.frozen.as_ref().map(|frozen| frozen as _)
    }

    fn device_memory(&self) -> Result<DeviceMemory> {
        Ok(self.log.memory_at(AFTER_RECORDS))
    }

    fn first_stop(&self) -> Option<(Cause, LaneId)> {
        let (block, thread) = self.frozen.as_ref().map(|frozen| frozen.launch.focus).unwrap_or_default();
        let cause = match (self.launch.as_ref().map(|record| &record.end), self.log.trace().outcome()) {
            (Some(LaunchEnd::Faulted { message }), _) => {
                Cause::Notice(format!("in a launch that faults: {message}"))
            }
            (None, Some(&Outcome::Signaled(signal))) if signal != libc::SIGSTOP => Cause::Signal(signal),
            _ => Cause::Arrived,
        };
        Some((cause, LaneId { block, thread }))
    }

    fn advance(&mut self, _: Motion, _: &Triggers, _: Output) -> Result<Cause> {
        self.check_runs().map(|()| Cause::End)
    }

    fn check_runs(&self) -> Result<()> {
        Err(Error::refused("a core cannot run; open the trace that it came from"))
    }
}

impl Process for Core {
    fn pid(&self) -> Pid {
        Pid(self.manifest.pid)
    }

    fn current_thread(&self) -> Tid {
        Tid(self.manifest.threads.first().map_or(0, |thread| thread.tid))
    }

    fn threads(&self) -> Vec<Thread> {
        self.manifest.threads.iter().map(|it| Thread { tid: Tid(it.tid), name: it.name.clone() }).collect()
    }

    fn registers(&self, thread: Tid) -> Option<Registers> {
        self.manifest.threads.iter().find(|it| it.tid == thread.0)?.registers()
    }

    fn read(&self, at: HostAddr, into: &mut [u8]) -> usize {
        let mut done = 0;
        for segment in &self.manifest.segments {
            let skipped = at.0.wrapping_add(done as u64).wrapping_sub(segment.start);
            let len = segment.len.saturating_sub(skipped).min((into.len() - done) as u64) as usize;
            if len > 0
                && self
                    .file
                    .read_exact_at(&mut into[done..][..len], segment.offset.wrapping_add(skipped))
                    .is_ok()
            {
                done += len;
            }
        }
        done
    }

    fn auxv(&self) -> Vec<u8> {
        self.manifest.auxv.clone()
    }

    fn executable(&self) -> PathBuf {
        self.manifest.executable.clone()
    }

    fn mappings(&self) -> Vec<Mapping> {
        let mappings = self.manifest.segments.iter().map(|it| {
            let (path, offset) = it.file.clone().unzip();
            Mapping {
                start: HostAddr(it.start),
                len: it.len,
                prot: it.prot,
                offset: offset.unwrap_or(0),
                path,
                is_stack: false,
            }
        });
        mappings.collect()
    }
}
