//! Traces read back as written, and damaged ones never pass for good.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rewarp_schema::device::*;
use rewarp_schema::*;

fn noise(len: usize, seed: u8) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

fn header() -> Header {
    Header::new(vec!["prögram".into(), "an argument".into()])
}

fn records(blob: &Blob) -> Vec<DeviceRecord> {
    let region =
        Region { on_host: true, start: 1, width: 2, rows: 3, row_pitch: 4, slices: 5, slice_pitch: 12 };
    let changes = vec![Pages { start: DeviceAddr(4096), contents: blob.clone() }];
    let launch = |end, steps| {
        let (grid, block) = (Dim3 { x: 1, y: 2, z: 3 }, Dim3 { x: 4, y: 5, z: 6 });
        let (kernel, name, arguments) = ("_Z1kv".into(), "k".into(), vec![1, 2]);
        Work::Launch(KernelRun {
            module: ModuleId(1),
            kernel,
            name,
            grid,
            block,
            cluster: Some(block),
            dynamic_shared_bytes: 7,
            arguments,
            shuffle: std::num::NonZeroU64::new(8),
            schedule: Schedule::Format2,
            end,
            steps,
            snapshots: false,
            fault: Some(FaultCause::WrongDevice),
            out_of_reach: vec![DeviceAddr(1)..DeviceAddr(2), DeviceAddr(4)..DeviceAddr(9)],
            tensors: vec![DeviceAddr(3)..DeviceAddr(3), DeviceAddr(12)..DeviceAddr(13)],
            read_only: vec![DeviceAddr(2)..DeviceAddr(3), DeviceAddr(9)..DeviceAddr(12)],
        })
    };
    let work = [
        Work::Marker,
        Work::Callback,
        Work::Copy { from: region, to: Region { on_host: false, ..region } },
        Work::Fill(region),
        Work::Allocate(DeviceAddr(6)),
        Work::Free(DeviceAddr(7)),
        launch(LaunchEnd::Finished, None),
        launch(LaunchEnd::Faulted { message: "why".into() }, Some(Step(0))),
        launch(LaunchEnd::Interrupted, Some(Step(9))),
        launch(LaunchEnd::Unknown { reason: "unsaid".into() }, None),
    ];
    let (id, stream, submitted) = (OperationId(3), StreamId(2), EventIndex(1));
    let time = Span { began: 10, nanoseconds: 11 };
    let ranges = vec![DeviceAddr(8)..DeviceAddr(12), DeviceAddr(16)..DeviceAddr(17)];
    let digest = Digest(5 << 70 | 3);
    let launch_recipe = |result| Recipe::Launch(LaunchRecipe { device: 2, native: vec![1, 2], result });
    let mut recipes = [
        Recipe::Upload(changes.clone()),
        Recipe::Download(digest),
        Recipe::Copy,
        Recipe::Fill(vec![7, 8]),
        launch_recipe(None),
        launch_recipe(Some(LaunchResult { changed: ranges.clone(), digest })),
    ]
    .into_iter();
    let ending = Ending { end: LaunchEnd::Faulted { message: "how".into() }, fault: Some(FaultCause::Trap) };
    let ran = work.map(|work| {
        Action::Ran(Operation {
            id,
            stream,
            submitted,
            after: vec![OperationId(1)],
            work,
            time,
            changes: changes.clone(),
            recipe: recipes.next(),
        })
    });
    let variables = vec![("v".into(), DeviceAddr(8))];
    let exchanged = |stage| Action::Exchanged(Exchanged { operation: id, time: 9, stage });
    let others = [
        Action::Started(DeviceInfo { runtime: "a".into(), backend: "b".into(), name: "c".into() }),
        Action::Loaded(ModuleRecord {
            id: ModuleId(1),
            name: "m".into(),
            isa: "i".into(),
            code: blob.clone(),
            native: blob.clone(),
            base: CodeAddr(16),
            variables,
        }),
        Action::Allocated { start: DeviceAddr(8), size: 9, kind: MemoryKind::Managed, device: 3 },
        Action::Freed(DeviceAddr(8)),
        Action::Unloaded(ModuleId(1)),
        Action::Input(changes.clone()),
        Action::Keyframe { changes: changes.clone(), is_last: true },
        Action::Handed { bytes: ranges.clone(), digest },
        Action::Overdue(vec![id]),
        exchanged(ExchangeStage::Submitted(Collective {
            communicator: CommunicatorId(1),
            seat: Seat { rank: 2, size: 7 },
            sequence: 3,
            function: "reduce".into(),
            called: EventIndex(4),
            signature: Signature {
                pattern: Pattern::Reduce,
                count: 5,
                datatype: Datatype::Bf16,
                reduction: Reduction::Average,
                peer: 6,
            },
        })),
        exchanged(ExchangeStage::Began),
        exchanged(ExchangeStage::Arrived),
        exchanged(ExchangeStage::Failed("why".into())),
        Action::Configured(vec![4, 5]),
        Action::Annotated(Annotation {
            stage: Stage::End,
            id: 3,
            name: "step".into(),
            domain: "solver".into(),
            is_nested: true,
            time: Span { began: 5, nanoseconds: 6 },
        }),
        Action::Finished(vec![Finished { operation: id, time }]),
        Action::Abandoned { launches: vec![id], ending: ending.clone() },
        Action::Recomputed(Snapshot {
            record: 12,
            before: changes.clone(),
            after: Vec::new(),
            left_out: ranges.clone(),
            ending,
            agreement: Agreement::Differs("where".into()),
        }),
        Action::Written(changes),
        Action::Unwritten(ranges),
        Action::Awaited(vec![id]),
        Action::Called { function: "g".into(), time },
        Action::Failed { function: "f".into(), error: "e".into() },
    ];
    let actions = others.into_iter().chain(ran).zip(0..);
    actions
        .map(|(action, event)| DeviceRecord { event: EventIndex(event), pid: Pid(5), tid: Tid(6), action })
        .collect()
}

/// A trace with a frame for every record.
fn sample(folder: &Path) -> (PathBuf, Vec<DeviceRecord>) {
    let path = folder.join("sample.rwt");
    let mut writer = TraceWriter::create(&path, &header()).unwrap();
    let records = records(&writer.store(&noise(100, 0)).unwrap());
    for record in &records {
        writer.device_record(record).unwrap();
        writer.flush().unwrap();
    }
    writer.finish(&Outcome::Signaled(9)).unwrap();
    (path, records)
}

fn all_records(trace: &Trace) -> Result<Vec<DeviceRecord>, Error> {
    (0..trace.device_record_count()).map(|index| trace.device_record(index)).collect()
}

#[test]
fn everything_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let (path, records) = sample(folder.path());
    let trace = Trace::open(&path).unwrap();
    trace.check_integrity().unwrap();
    assert_eq!((&trace.header().command, trace.outcome()), (&header().command, Some(&Outcome::Signaled(9))));
    assert_eq!(all_records(&trace).unwrap(), records);
}

#[test]
fn a_cut_trace_reads_up_to_its_last_whole_frame() {
    let folder = tempfile::tempdir().unwrap();
    let (path, records) = sample(folder.path());
    let (bytes, mut longest) = (fs::read(&path).unwrap(), None);
    for len in 0..bytes.len() {
        fs::write(&path, &bytes[..len]).unwrap();
        let read = Trace::open(&path).ok().map(|trace| all_records(&trace).unwrap());
        assert!(records.starts_with(read.as_deref().unwrap_or_default()), "cut at {len}");
        assert!(read.as_ref().map(Vec::len) >= longest, "cut at {len}");
        longest = read.map(|read| read.len());
    }
    assert_eq!(longest, Some(records.len()));
}

#[test]
fn every_flipped_byte_is_found_and_never_read_as_good() {
    let folder = tempfile::tempdir().unwrap();
    let (path, records) = sample(folder.path());
    let bytes = fs::read(&path).unwrap();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        let Ok(trace) = Trace::open(&path) else { continue };
        assert!(trace.check_integrity().is_err(), "byte {at}");
        assert!(records.starts_with(&all_records(&trace).unwrap_or_default()), "byte {at}");
    }
}

#[test]
fn other_files_and_newer_formats_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, _) = sample(folder.path());
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] += 1;
    fs::write(&path, bytes).unwrap();
    assert!(matches!(Trace::open(&path), Err(Error::NewerFormat(format)) if format == FORMAT_VERSION + 1));
    fs::write(&path, "#!/bin/sh\necho this is no trace\n").unwrap();
    assert!(matches!(Trace::open(&path), Err(Error::NotATrace(_))));
}

#[test]
fn a_module_stands_until_it_is_unloaded() {
    let mut standing = Standing::default();
    for record in records(&Blob::default()) {
        standing.follow(&record);
        let has_module = standing.records().any(|it| matches!(it.action, Action::Loaded(_)));
        match record.action {
            Action::Loaded(_) | Action::Freed(_) => assert!(has_module),
            Action::Unloaded(_) => return assert!(!has_module),
            _ => {}
        }
    }
    panic!("the sample unloads no module");
}

#[test]
fn equal_chunks_and_zeros_take_no_space() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (mut writer, data) = (TraceWriter::create(file.path(), &header()).unwrap(), noise(3 << 20, 1));
    assert_eq!(writer.store(&data).unwrap(), writer.store(&data).unwrap());
    writer.store(&data[8192..]).and(writer.store(&vec![0; 64 << 20])).unwrap();
    writer.finish(&Outcome::Exited(0)).unwrap();
    assert!(file.as_file().metadata().unwrap().len() < (3 << 20) + 4096);
}

#[test]
fn a_shifted_copy_takes_little_space_and_reads_back() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = TraceWriter::create(file.path(), &header()).unwrap();
    let data = noise(3 << 20, 1);
    let mut copies = Vec::new();
    for shift in [0, 4, 64, 1000, 4092] {
        let mut copy = [&noise(shift, 2), &data[..], &[0; 9000], &data[..100_000]].concat();
        copy[2_000_000] ^= 1;
        let contents = writer.store(&copy).unwrap();
        writer.file(&StoredFile { path: shift.to_string().into(), contents }).unwrap();
        copies.push(copy);
    }
    assert!(writer.stored_bytes() < 4 << 20);
    writer.finish(&Outcome::Exited(0)).unwrap();
    let trace = Trace::open(file.path()).unwrap();
    let stored: Vec<_> =
        trace.files().unwrap().iter().map(|it| trace.read_blob(&it.contents).unwrap()).collect();
    assert!(stored == copies);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn any_part_of_any_blob_reads_back(pieces in prop::collection::vec((0..3u8, prop_oneof![Just(4096), 1..9000usize]), 1..12), cut in 0.0..1.0) {
        let data: Vec<u8> = pieces.iter().flat_map(|&(seed, len)| if seed == 0 { vec![0; len] } else { noise(len, seed) }).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = TraceWriter::create(file.path(), &header()).unwrap();
        let contents = writer.store(&data).unwrap();
        writer.file(&StoredFile { path: "a".into(), contents }).unwrap();
        writer.finish(&Outcome::Exited(0)).unwrap();

        let (trace, from) = (Trace::open(file.path()).unwrap(), (data.len() as f64 * cut) as usize);
        let mut tail = vec![1; data.len() - from];
        trace.read_blob_at(&trace.files().unwrap()[0].contents, from as u64, &mut tail).unwrap();
        prop_assert_eq!(tail, &data[from..]);
    }
}
