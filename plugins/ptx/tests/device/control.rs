//! Goals, watches and checkpoints.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rewarp_api::isa::{Execution, Goal, LaneId, LaneState, Space, Stop, Watch};
use rewarp_schema::{DeviceAddr, Step};

use crate::support::{OUT, kernel, launch, load, output, ptx};

fn until(step: u64) -> Goal<'static> {
    Goal { until: Some(Step(step)), ..Goal::default() }
}

fn state(execution: &dyn Execution) -> impl PartialEq + std::fmt::Debug + use<> {
    let lanes = (0..480).map(|index| LaneId { block: index / 160, thread: index as u32 % 160 });
    let lanes: Vec<_> = lanes.map(|lane| (execution.lane(lane), execution.register(lane, "%r5"))).collect();
    (execution.step(), execution.next_issue(), lanes, output(execution)[..4096].to_vec())
}

#[test]
fn where_a_run_stops_does_not_change_the_schedule() {
    for name in ["waiting", "collectives"] {
        let loaded = load(&ptx(name, &["-lineinfo", "--fmad=false"]));
        let (start, code) =
            (loaded.begin(&launch("run", 3, 160)), loaded.module.disassemble(loaded.module.code_range()));
        let end = loaded.finish(&launch("run", 3, 160)).step().0.min(60_000);
        let config =
            Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome =
            TestRunner::new(config).run(&(0..end, 1..40_u64, 0..code.len()), |(goal, stride, breakpoint)| {
                let (mut direct, mut halting) = (start.fork(), start.fork());
                direct.run(&until(goal));
                let breakpoints = BTreeSet::from([code[breakpoint].0]);
                while halting.step().0 < goal {
                    let next = goal.min(halting.step().0 + stride);
                    halting.run(&Goal {
                        breakpoints: Some(&breakpoints),
                        lane: Some(LaneId { block: 1, thread: 33 }),
                        ..until(next)
                    });
                    if next % 64 == 0 {
                        halting.fork().run(&until(next + 50));
                    }
                }
                prop_assert_eq!(state(&*direct), state(&*halting));
                Ok(())
            });
        outcome.unwrap();
    }
}

#[test]
fn a_followed_lane_stops_at_its_own_instructions_only() {
    let loaded = load(&kernel(
        "setp.lt.u32 %p0, %r0, 40; @%p0 bra low; add.u32 %r1, %r0, 7; bra end; low: mov.u32 %r1, 1; end: ret;",
    ));
    let (mut execution, lane) = (loaded.begin(&launch("run", 2, 64)), LaneId { block: 1, thread: 45 });
    assert_eq!(execution.lane(lane), LaneState::NotStarted);
    let (mut seen, mut last) = (Vec::new(), None);
    while execution.run(&Goal { lane: Some(lane), ..Goal::default() }) == Stop::Reached {
        let issue = execution.next_issue().unwrap();
        seen.push(((issue.pc.0 & 0xff) / 4, issue.lanes));
        last = execution.register(lane, "%r1");
    }
    let (all, high) = (0xffff_ffff, 0xffff_ff00);
    assert_eq!(seen, [(0, all), (1, all), (2, all), (3, all), (4, high), (5, high), (7, all)]);
    assert_eq!((last, execution.lane(lane)), (Some(52_u32.to_le_bytes().into()), LaneState::Exited));
}

#[test]
fn watches_name_the_lane_in_each_space() {
    let loaded = load(&kernel(
        ".shared .b32 s[64]; .local .b32 l[2]; st.local.b32 [l+4], %r0; shl.b32 %r1, %r0, 2; st.shared.b32 [%r1], %r0;
        mad.wide.u32 %rd1, %r0, 4, %rd0; ld.global.b32 %r2, [%rd1]; st.global.b32 [%rd1], %r0; ret;",
    ));
    let (start, lane) = (loaded.begin(&launch("run", 2, 64)), LaneId { block: 1, thread: 37 });
    for (space, address, block) in
        [(Space::Local, 4, 1), (Space::Shared, 4 * 37, 1), (Space::Global, OUT.0 + 4 * 37, 0)]
    {
        let (mut execution, address, mut word) = (start.fork(), start.generic(lane, space, address), [0; 4]);
        let watches =
            [Watch { range: address..DeviceAddr(address.0 + 4), block: 1, reads: false, writes: true }];
        let stop = execution.run(&Goal { watches: &watches, ..Goal::default() });
        assert_eq!(stop, Stop::Watch { watch: 0, lane: LaneId { block, ..lane } });
        assert_eq!((execution.read(block, address, &mut word), word), (4, [37, 0, 0, 0]));
    }
}

#[test]
fn an_endless_kernel_can_be_interrupted() {
    let mut execution = load(&kernel("again: bra again;")).begin(&launch("run", 1000, 1024));
    let interrupt = AtomicBool::new(true);
    assert_eq!(execution.run(&Goal { interrupt: Some(&interrupt), ..Goal::default() }), Stop::Interrupted);
}

#[test]
fn what_a_debugger_changes_is_what_the_kernel_then_reads() {
    let loaded = load(&kernel(
        ".shared .b32 s; .local .b32 l; ld.local.b32 %r1, [l]; ld.shared.b32 %r2, [s];
        st.global.v4.b32 [%rd0], {%r0, %r1, %r2, %r3}; ret;",
    ));
    let (mut execution, lane) = (loaded.begin(&launch("run", 1, 1)), LaneId::default());
    execution.run(&until(2));
    assert!(
        execution.set_register(lane, "%r0", &[5, 0, 0, 0]) && !execution.set_register(lane, "pc", &[0; 8])
    );
    assert_eq!(execution.write(0, execution.generic(lane, Space::Local, 0), &[6]), 1);
    assert_eq!(execution.write(0, execution.generic(lane, Space::Shared, 1024), &[7]), 1);
    for range in execution.private_memory(0) {
        let size = (range.end.0 - range.start.0) as usize;
        assert_eq!(execution.read(0, range.start, &mut vec![0; size]), size);
    }
    execution.run(&Goal::default());
    assert_eq!(output(&*execution)[..4], [5, 6, 7, 0]);
}
