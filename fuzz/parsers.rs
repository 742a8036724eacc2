//! Feeds one of rewarp's parsers, which `PARSER` names. `scripts/fuzz` runs it.

#![no_main]

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rewarp_analysis::DeviceLog;
use rewarp_schema::{CodeAddr, DeviceAddr, EventIndex, Trace};

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("scripts/fuzz sets PARSER"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match &**PARSER {
    "trace" => trace(bytes),
    "fatbin" | "bundle" => rewarp_cuda_hip::fuzz_image(bytes),
    "packets" => {
        let launch = Path::new(env!("CARGO_MANIFEST_DIR")).join("../traces/v1-cuda-dot.rwt");
        rewarp_replayer::fuzz_packets(&launch, bytes);
    }
    isa => code(isa, bytes),
});

/// A fuzzing build takes every checksum for right.
fn trace(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(trace) = Trace::open(file.path()).map(Arc::new) else { return };
    let _ = trace.check_integrity();
    let _ = (0..trace.event_count()).try_for_each(|index| trace.event(EventIndex(index)).map(drop));
    let _ = (trace.files(), trace.attachments());
    for log in DeviceLog::open_all(&trace).unwrap_or_default() {
        for memory in log.launches().iter().filter_map(|launch| log.memory_before(launch.index).ok()) {
            memory.allocations().iter().for_each(|it| _ = memory.read(it.start, &mut [0]));
        }
    }
}

fn code(isa: &str, bytes: &[u8]) {
    let isa = rewarp_plugins::isa(isa).expect("PARSER names a parser");
    let mut next = 0x2000_0000_0000;
    let module = isa.load(bytes, CodeAddr(1 << 32), &mut |variable| {
        next += 1 << 32;
        Ok(variable.inside.unwrap_or(DeviceAddr(next)))
    });
    if let Ok(module) = module {
        let _ = (module.initial_data(), module.debug_image(), module.disassemble(module.code_range()));
    }
}
