//! Writes a core of whatever a session shows: a recording, a running program or another core.
//!
//! The host's memory goes into ELF segments. The device's goes into a trace that is appended to those.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use rewarp_analysis::secrets::{self, Secret};
use rewarp_api::DeviceMemory;
use rewarp_api::isa::LaneId;
use rewarp_host::replay::Mapping;
use rewarp_schema::device::{Action, KernelRun, ModuleRecord, Operation, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, Header, HostAddr, Outcome, StoredFile, TraceWriter};

use super::elf::{self, PAGE};
use super::secrets::Eraser;
use super::{MAGIC, MANIFEST, Manifest, SavedThread, Segment, frozen};
use crate::engine::{Engine, Process};
use crate::scratch::Scratch;
use crate::tensor::NamedTensor;
use crate::{Error, Result};

/// An ELF header counts segments in 16 bits, and the notes take one.
const MOST_SEGMENTS: usize = u16::MAX as usize - 2;
/// How much of the main stack is kept below the stack pointer. Replay maps far more.
const STACK_MARGIN: u64 = 128 << 10;
/// How much of the main stack is kept while no thread is on it, as when a coroutine runs. This is the usual limit on
/// its size.
const IDLE_STACK_BYTES: u64 = 8 << 20;
const PIECE_BYTES: usize = 1 << 20;

/// What only a recording can tell, and a core cannot work out.
pub struct Extras {
    /// The return addresses at the call that made the current launch.
    pub callers: Vec<u64>,
    pub tensors: Vec<NamedTensor>,
}

/// Writes the core to `file`, with the `unwanted` secrets overwritten. `signal` is reported for the current thread, and
/// `focus` is the GPU thread to select.
pub fn write(
    engine: &dyn Engine,
    scratch: &Scratch,
    focus: LaneId,
    extras: Extras,
    signal: i32,
    unwanted: &[Secret],
    mut file: File,
) -> Result<()> {
    let failed = || Error::system("write the core");
    let eraser = Eraser::new(unwanted);
    let mut manifest = manifest(engine, focus, extras, &eraser);
    for thread in &mut manifest.threads {
        eraser.erase_registers(thread);
    }
    let head = elf::head(&mut manifest, signal).map_err(|error| Error::refused(error.to_string()))?;
    file.write_all(&head).map_err(failed())?;
    for segment in &manifest.segments {
        write_segment(engine.process(), segment, &eraser, &file).map_err(failed())?;
    }

    let mut inner = tempfile::tempfile_in(scratch.folder.path("")).map_err(failed())?;
    let mut trace = TraceWriter::new(
        inner.try_clone().map_err(failed())?,
        &Header::new(vec![manifest.executable.clone().into()]),
    )?;
    let paths: BTreeSet<_> = manifest.segments.iter().filter_map(|it| Some(&it.file.as_ref()?.0)).collect();
    for path in paths {
        if let Some(mut copy) = scratch.copy_of(path).and_then(|copy| File::open(copy).ok()) {
            let held = secrets::held_by(&copy, unwanted.to_vec()).map_err(failed())?;
            copy.rewind().map_err(failed())?;
            let contents = if held.is_empty() {
                trace.store_reader(copy)?
            } else {
                let mut bytes = Vec::new();
                copy.read_to_end(&mut bytes).map_err(failed())?;
                eraser.erase(&mut bytes);
                trace.store(&bytes)?
            };
            trace.file(&StoredFile { path: path.clone(), contents })?;
        }
    }
    for (path, mut contents) in scratch.attachments()? {
        eraser.erase(&mut contents);
        let contents = trace.store(&contents)?;
        trace.attachment(&StoredFile { path, contents })?;
    }
    write_device(engine, &eraser, &mut trace)?;
    let contents =
        trace.store(&serde_json::to_vec(&manifest).map_err(|error| Error::refused(error.to_string()))?)?;
    trace.file(&StoredFile { path: MANIFEST.into(), contents })?;
    trace.finish(&Outcome::Signaled(signal))?;

    let offset = manifest.segments.last().map_or(head.len() as u64, |last| last.offset + last.len);
    let mut append = || {
        file.seek(SeekFrom::Start(offset))?;
        inner.rewind()?;
        io::copy(&mut inner, &mut file)?;
        file.write_all(&[offset.to_le_bytes(), *MAGIC].concat())
    };
    append().map_err(failed())
}

fn manifest(engine: &dyn Engine, focus: LaneId, extras: Extras, eraser: &Eraser) -> Manifest {
    let process = engine.process();
    let mut threads = process.threads();
    threads.sort_by_key(|thread| thread.tid != process.current_thread());

    let launch = engine.launch().zip(engine.execution()).and_then(|(record, execution)| {
        let module = engine.modules().get(record.module).ok()?;
        Some(frozen::Launch::capture(record.index.0, focus, &record.launch, &**module, execution, eraser))
    });
    let saved = threads
        .into_iter()
        .filter_map(|it| Some(SavedThread::new(it.tid.0, it.name, &process.registers(it.tid)?)));
    Manifest {
        pid: process.pid().0,
        threads: saved.collect(),
        auxv: process.auxv(),
        executable: process.executable(),
        segments: segments(process),
        launch,
        launch_index: engine.launch().map_or(0, |record| record.index.0),
        has_launch_ended: engine.has_launch_ended(),
        callers: extras.callers,
        tensors: extras.tensors,
    }
}

/// The lowest address of the main stack that is kept. Other mappings may have cut that stack into pieces.
fn stack_floor(process: &dyn Process, mappings: &[Mapping]) -> u64 {
    let pieces: Vec<_> =
        mappings.iter().filter(|it| it.is_stack).map(|it| it.start.0..it.start.0 + it.len).collect();
    let pointers =
        process.threads().into_iter().filter_map(|it| Some(process.registers(it.tid)?.general.rsp));
    let lowest = pointers.filter(|pointer| pieces.iter().any(|piece| piece.contains(pointer))).min();
    let top = pieces.iter().map(|piece| piece.end).max().unwrap_or_default();
    match lowest {
        Some(pointer) => pointer.saturating_sub(STACK_MARGIN) / PAGE * PAGE,
        None => top.saturating_sub(IDLE_STACK_BYTES),
    }
}

fn segments(process: &dyn Process) -> Vec<Segment> {
    let mappings = process.mappings();
    let floor = stack_floor(process, &mappings);
    let mut segments = Vec::new();
    for mapping in mappings {
        let start = if mapping.is_stack { mapping.start.0.max(floor) } else { mapping.start.0 };
        let end = mapping.start.0 + mapping.len;
        if mapping.prot == libc::PROT_NONE || start >= end {
            continue;
        }
        for run in process.recorded_runs(HostAddr(start)..HostAddr(end)) {
            if process.read(HostAddr(run.end.0 - 1), &mut [0]) == 1 {
                let offset = mapping.offset.wrapping_add(run.start.0 - start);
                let file = mapping.path.clone().filter(|path| path.is_absolute()).map(|path| (path, offset));
                let len = run.end.0 - run.start.0;
                segments.push(Segment { start: run.start.0, len, prot: mapping.prot, file, offset: 0 });
            }
        }
    }
    if segments.len() > MOST_SEGMENTS {
        tracing::warn!("the core leaves out the smallest runs of pages of mapped files");
        segments.sort_by_key(|it| (it.file.is_some() && it.prot & libc::PROT_WRITE == 0, Reverse(it.len)));
        segments.truncate(MOST_SEGMENTS);
        segments.sort_by_key(|it| it.start);
    }
    segments
}

/// Copies a segment's memory to its place in the file, and leaves a hole where a whole piece is zeros.
fn write_segment(process: &dyn Process, segment: &Segment, eraser: &Eraser, file: &File) -> io::Result<()> {
    let mut buffer = vec![0; PIECE_BYTES];
    for done in (0..segment.len).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(segment.len - done).min(PIECE_BYTES as u64) as usize];
        let len = process.read(HostAddr(segment.start + done), piece);
        if piece[..len].iter().any(|&byte| byte != 0) {
            eraser.erase_at(segment.start + done, &mut piece[..len], |at, into| {
                process.read(HostAddr(at), into)
            });
            file.write_all_at(&piece[..len], segment.offset + done)?;
        }
    }
    Ok(())
}

/// Writes device records that rebuild the device's state: its modules, buffers and memory, the current launch, and each
/// thread's current GPU.
fn write_device(engine: &dyn Engine, eraser: &Eraser, trace: &mut TraceWriter) -> Result<()> {
    let mut actions = Vec::new();
    for record in engine.modules().records() {
        let mut source = engine.module_source(record)?;
        eraser.erase(&mut source);
        let code = trace.store(&source)?;
        actions.push(Action::Loaded(ModuleRecord { code, native: Default::default(), ..record.clone() }));
    }
    let memory = engine.device_memory()?;
    let devices = engine.devices();
    actions.extend(memory.allocations().iter().map(|it| Action::Allocated {
        start: it.start,
        size: it.size,
        kind: it.kind.into(),
        device: devices.of_variable(it.start),
    }));
    let mut pages = Vec::new();
    for start in memory.changed_pages(&DeviceMemory::default()) {
        let mut page = *memory.page(start).map_err(|error| Error::refused(error.to_string()))?;
        eraser.erase_at(start.0, &mut page, |at, into| memory.read_allocated(DeviceAddr(at), into));
        trace.store_pages(&mut pages, start, &page)?;
    }
    actions.extend(pages.into_iter().map(|run| Action::Written(vec![run])));
    actions.extend(engine.launch().map(|record| {
        let mut launch = (*record.launch).clone();
        eraser.erase(&mut launch.arguments);
        let run = KernelRun {
            module: record.module,
            kernel: launch.kernel,
            name: record.name.to_string(),
            grid: launch.grid,
            cluster: launch.cluster,
            block: launch.block,
            dynamic_shared_bytes: launch.dynamic_shared_bytes,
            arguments: launch.arguments,
            shuffle: launch.shuffle,
            schedule: launch.schedule,
            end: record.end.clone(),
            fault: record.fault,
            steps: None,
            snapshots: true,
            out_of_reach: Vec::new(),
            read_only: Vec::new(),
            tensors: Vec::new(),
        };
        let (id, stream, submitted, time) = Default::default();
        Action::Ran(Operation {
            id,
            stream,
            submitted,
            time,
            after: Vec::new(),
            work: Work::Launch(run),
            changes: Vec::new(),
            recipe: None,
        })
    }));
    let pid = engine.process().pid();
    let tid = engine.process().current_thread();
    for action in actions {
        trace.device_record(&DeviceRecord { event: Default::default(), pid, tid, action })?;
    }
    for tid in engine.process().threads().into_iter().map(|thread| thread.tid) {
        if let Some(action) = devices.current(tid).map(Action::Selected) {
            trace.device_record(&DeviceRecord { event: Default::default(), pid, tid, action })?;
        }
    }
    Ok(())
}
