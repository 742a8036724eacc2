//! A thread that waits by spinning or polling does not use up its turn.

use rewarp_schema::{EventIndex, Trace};
use rewarp_testing::{Recording, build};

const ROUNDS: u64 = 20;

fn record(how: &str) -> Trace {
    let program = build("tests/host/taking_turns.c", &["-O1", "-pthread"]);
    let recording = Recording::of(program, &[how, &ROUNDS.to_string()]);
    assert_eq!(recording.expect_same_replay().output.success().stdout, "done\n");
    Trace::open(&recording.trace).unwrap()
}

#[test]
fn a_thread_that_spins_gives_way() {
    let trace = record("spinning");
    let ticks = trace.event(EventIndex(trace.event_count() - 1)).unwrap().ticks.0;
    // Each round would take two whole turns of 200,000.
    assert!(ticks < ROUNDS * 40_000, "{ticks}");
}

#[test]
fn a_thread_that_polls_gives_way() {
    let events = record("polling").event_count();
    // A whole turn would hold tens of thousands of its syscalls.
    assert!(events < ROUNDS * 4_000, "{events}");
}

#[test]
fn busy_processes_run_side_by_side_where_there_are_cores() {
    let program = build("tests/host/programs/side_by_side.c", &["-O1", "-pthread"]);
    let recording =
        Recording::with(|record| record.env("REWARP_LOG", "rewarp_host::record::aside=trace").arg(program));
    let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
    let log = &recording.expect_same_replay().output.success().stderr;
    assert_eq!(
        log.lines().any(|line| line.contains("runs aside") && line.contains("guarded=2")),
        has_cores,
        "{log}"
    );
}
