//! Goals, watches and checkpoints.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rewarp_api::isa::{Execution, Goal, LaneId, LaneState, Launch, Space, Stop, Watch};
use rewarp_api::texture::Texture;
use rewarp_schema::device::Schedule;
use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::support::{OUT, kernel, launch, load, output, ptx};

fn until(step: u64) -> Goal<'static> {
    Goal { until: Some(Step(step)), ..Goal::default() }
}

fn shuffled(seed: u64, blocks: u32, threads: u32) -> Launch {
    Launch { shuffle: seed.try_into().ok(), ..launch("run", blocks, threads) }
}

fn state(execution: &dyn Execution) -> impl PartialEq + std::fmt::Debug + use<> {
    let lanes = (0..480).map(|index| LaneId { block: index / 160, thread: index as u32 % 160 });
    let lanes: Vec<_> = lanes.map(|lane| (execution.lane(lane), execution.register(lane, "%r5"))).collect();
    (execution.step(), execution.next_issue(), lanes, output(execution)[..4096].to_vec())
}

#[test]
fn where_a_run_stops_does_not_change_the_schedule() {
    for (name, seed) in [("waiting", 0), ("collectives", 0), ("waiting", 1), ("collectives", 2)] {
        let launch = shuffled(seed, 3, 160);
        let loaded = load(&ptx(name, &["-lineinfo", "--fmad=false"]));
        let start = loaded.begin(&launch);
        let code = loaded.module.disassemble(loaded.module.code_range());
        let end = loaded.finish(&launch).step().0.min(60_000);
        let config =
            Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome =
            TestRunner::new(config).run(&(0..end, 1..40_u64, 0..code.len()), |(goal, stride, breakpoint)| {
                let mut direct = start.fork();
                let mut halting = start.fork();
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
fn a_seed_picks_the_order_of_blocks_and_warps() {
    let loaded = load(&kernel(
        "mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 128, %r0; atom.global.add.u32 %r2, [%rd0], 1;
        mad.wide.u32 %rd1, %r2, 4, %rd0; st.global.u32 [%rd1+4], %r1; ret;",
    ));
    let arrivals = |seed| output(&*loaded.finish(&shuffled(seed, 300, 128)))[1..=300 * 128].to_vec();
    let mut order = arrivals(1);
    assert!(arrivals(0).is_sorted() && order == arrivals(1) && order != arrivals(2));
    assert!(!order.iter().map(|thread| thread / 128).is_sorted());
    assert!(order.windows(2).any(|pair| pair[0] / 128 == pair[1] / 128 && pair[0] > pair[1]));
    order.sort();
    assert_eq!(order, arrivals(0));

    let mut execution = loaded.begin(&shuffled(1, 300, 128));
    let first = execution.next_issue().unwrap().warp.block;
    execution.run(&until(1));
    let begun =
        (0..300).filter(|&block| execution.lane(LaneId { block, thread: 0 }) != LaneState::NotStarted);
    assert_eq!((begun.collect::<Vec<_>>(), first != 0), (vec![first], true));
}

#[test]
fn a_shuffle_loses_updates_that_the_plain_schedule_keeps() {
    let loaded =
        load(&kernel("ld.global.u32 %r1, [%rd0]; add.u32 %r1, %r1, 1; st.global.u32 [%rd0], %r1; ret;"));
    let count = |seed| output(&*loaded.finish(&shuffled(seed, 200, 64)))[0];
    assert!(count(0) == 400 && count(1) < 400);
}

#[test]
fn shuffled_blocks_can_wait_for_earlier_ones() {
    let loaded = load(&kernel(
        "mov.u32 %r1, %ctaid.x; mad.wide.u32 %rd1, %r1, 4, %rd0;
        wait: ld.volatile.global.u32 %r2, [%rd1]; setp.ne.u32 %p0, %r2, %r1; @%p0 bra wait;
        add.u32 %r2, %r2, 1; st.volatile.global.u32 [%rd1+4], %r2; ret;",
    ));
    assert_eq!(output(&*loaded.finish(&shuffled(1, 300, 32)))[300], 300);
}

#[test]
fn a_wait_by_atomics_that_change_memory_ends_in_a_loop_with_no_backward_jump() {
    // The first block takes and returns a count until the second has added its own.
    let loaded = load(&kernel(
        "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 0; @%p0 bra head; red.global.add.u32 [%rd0], 7; ret;
        body: red.global.add.u32 [%rd0], -1;
        head: atom.global.add.u32 %r2, [%rd0], 1; setp.eq.u32 %p0, %r2, 0; @%p0 bra body; ret;",
    ));
    let mut execution = loaded.begin(&launch("run", 2, 1));
    assert_eq!(execution.run(&until(5 << 20)), Stop::Finished);
    assert_eq!(output(&*execution)[0], 8);
}

#[test]
fn a_launch_of_format_1_never_yields_in_a_loop_with_no_backward_jump() {
    // The first warp polls for a long time. Then each thread takes a ticket, and the first ticket names its taker.
    let loaded = load(&kernel(
        "setp.lt.u32 %p0, %r0, 32; selp.u32 %r1, 20000, 1, %p0; bra head;
        body: ld.volatile.global.u32 %r2, [%rd0+8]; add.u32 %r3, %r3, 1;
        head: setp.lt.u32 %p0, %r3, %r1; @%p0 bra body;
        atom.global.add.u32 %r2, [%rd0], 1; setp.eq.u32 %p0, %r2, 0; @%p0 st.global.u32 [%rd0+4], %r0; ret;",
    ));
    let first = |schedule| output(&*loaded.finish(&Launch { schedule, ..launch("run", 1, 64) }))[1];
    assert_eq!(first(Schedule::Format1), 0);
    assert_eq!(first(Schedule::Format2), 32);
}

#[test]
fn a_watch_for_reads_sees_a_texture_fetch() {
    // The descriptor is at the start of the buffer, and the texels are a page further on.
    let mut loaded = load(&kernel("tex.1d.v4.u32.s32 {%r1, %r2, %r3, %r4}, [%rd0, {%r0}]; ret;"));
    let start = DeviceAddr(OUT.0 + 4096);
    let texture = Texture { start, size: [64, 1, 1], channel_bytes: 4, channels: 1, ..Texture::default() };
    loaded.memory.write(OUT, &texture.descriptor()).unwrap();
    let range = DeviceAddr(start.0 + 4 * 40)..DeviceAddr(start.0 + 4 * 41);
    let stop = |reads| {
        let watches = &[Watch { range: range.clone(), block: 0, reads, writes: true }];
        loaded.begin(&launch("run", 1, 64)).run(&Goal { watches, ..Goal::default() })
    };
    assert_eq!(stop(true), Stop::Watch { watch: 0, lane: LaneId { block: 0, thread: 40 } });
    assert_eq!(stop(false), Stop::Finished);
}

#[test]
fn all_cores_give_what_one_gives() {
    // Each thread works a while, and then makes one of these accesses. `%r1` is its index, and `%rd1` its word.
    let endings = [
        "st.global.u32 [%rd1], %r2;",
        "ld.global.u32 %r3, [%rd1]; add.u32 %r3, %r3, %r2; st.global.u32 [%rd1+256], %r3;",
        "st.global.u32 [%rd1], %r1; st.global.u32 [%rd1+256], 0;",
        "rem.u32 %r3, %r1, 61; mad.lo.u32 %r3, %r3, 1024, %r4; mad.wide.u32 %rd1, %r3, 4, %rd0; st.global.u32 [%rd1], %r1;",
        "atom.global.add.u32 %r3, [%rd0], 1; st.global.u32 [%rd1+4], %r3;",
        "cvt.rn.f32.u32 %r2, %r2; and.b32 %r3, %r1, 2047; mad.wide.u32 %rd1, %r3, 4, %rd0; atom.global.add.f32 %r6, [%rd1], %r2;",
        "st.global.u32 [%rd1+8], %r2; setp.eq.u32 %p0, %r0, 3; @%p0 red.global.add.u64 [%rd0], %rd1;",
        "red.global.add.u32 [%rd0], 1; setp.eq.u32 %p0, %r4, 900; @%p0 ld.global.u32 %r3, [%rd0]; st.global.u32 [%rd1+4], %r3;",
        "setp.lt.u32 %p0, %r4, 800; @%p0 red.global.add.u32 [%rd0], 1; @!%p0 ld.global.u32 %r3, [%rd0]; st.global.u32 [%rd1+4], %r3;",
        "mov.u32 %r3, %clock; st.global.u32 [%rd1], %r3;",
        "setp.eq.u32 %p0, %r4, 900; @%p0 trap; st.global.u32 [%rd1], %r2;",
    ];
    for ending in endings {
        let start = load(&kernel(&format!(
            "mov.u32 %r4, %ctaid.x; mad.lo.u32 %r1, %r4, 64, %r0; mad.wide.u32 %rd1, %r1, 4, %rd0; mov.u32 %r2, %r1;
            again: mad.lo.u32 %r2, %r2, 5, 1; add.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 32; @%p0 bra again;
            {ending} ret;"
        )))
        .begin(&launch("run", 1001, 64));
        // A breakpoint, even where there is no code, keeps a run on one core.
        let nowhere = BTreeSet::from([CodeAddr(0)]);
        let [one, all] = [Some(&nowhere), None].map(|breakpoints| {
            [250_001, u64::MAX].map(|step| {
                let mut execution = start.fork();
                let stop = execution.run(&Goal { breakpoints, ..until(step) });
                (stop, execution.step(), execution.next_issue(), output(&*execution))
            })
        });
        assert!(one == all, "{ending}");
    }
}

#[test]
fn a_followed_lane_stops_at_its_own_instructions_only() {
    let loaded = load(&kernel(
        "setp.lt.u32 %p0, %r0, 40; @%p0 bra low; add.u32 %r1, %r0, 7; bra end; low: mov.u32 %r1, 1; end: ret;",
    ));
    let mut execution = loaded.begin(&launch("run", 2, 64));
    let lane = LaneId { block: 1, thread: 45 };
    assert_eq!(execution.lane(lane), LaneState::NotStarted);
    let mut seen = Vec::new();
    let mut last = None;
    while execution.run(&Goal { lane: Some(lane), ..Goal::default() }) == Stop::Reached {
        let issue = execution.next_issue().unwrap();
        seen.push(((issue.pc.0 & 0xff) / 4, issue.lanes));
        last = execution.register(lane, "%r1");
    }
    let all = 0xffff_ffff;
    let high = 0xffff_ff00;
    assert_eq!(seen, [(0, all), (1, all), (2, all), (3, all), (4, high), (5, high), (7, all)]);
    assert_eq!((last, execution.lane(lane)), (Some(52_u32.to_le_bytes().into()), LaneState::Exited));
}

#[test]
fn watches_name_the_lane_in_each_space() {
    let loaded = load(&kernel(
        ".shared .b32 s[64]; .local .b32 l[2]; st.local.b32 [l+4], %r0; shl.b32 %r1, %r0, 2; st.shared.b32 [%r1], %r0;
        mad.wide.u32 %rd1, %r0, 4, %rd0; ld.global.b32 %r2, [%rd1]; st.global.b32 [%rd1], %r0; ret;",
    ));
    let start = loaded.begin(&launch("run", 2, 64));
    let lane = LaneId { block: 1, thread: 37 };
    for (space, address, block) in
        [(Space::Local, 4, 1), (Space::Shared, 4 * 37, 1), (Space::Global, OUT.0 + 4 * 37, 0)]
    {
        let mut execution = start.fork();
        let address = start.generic(lane, space, address);
        let mut word = [0; 4];
        let watches =
            [Watch { range: address..DeviceAddr(address.0 + 4), block: 1, reads: false, writes: true }];
        let stop = execution.run(&Goal { watches: &watches, ..Goal::default() });
        assert_eq!(stop, Stop::Watch { watch: 0, lane: LaneId { block, ..lane } });
        assert_eq!((execution.read(block, address, &mut word), word), (4, [37, 0, 0, 0]));
    }
}

#[test]
fn a_write_watch_stops_where_one_that_looks_at_every_step_does() {
    // Three blocks store what is already there. The others work on other pages, or beside the watched word.
    let loaded = load(&kernel(
        "mov.u32 %r1, %ctaid.x; mov.u32 %r2, 0; again: add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 40; @%p0 bra again;
        rem.u32 %r3, %r1, 400; mul.lo.u32 %r3, %r3, 20; mad.wide.u32 %rd1, %r3, 4, %rd0; setp.eq.u32 %p0, %r0, 33;
        @%p0 st.global.b32 [%rd1], 0; ret;",
    ));
    let start = loaded.begin(&launch("run", 1001, 64));
    let range = DeviceAddr(OUT.0 + 80)..DeviceAddr(OUT.0 + 84);
    let [quick, slow] = [false, true].map(|reads| {
        let mut execution = start.fork();
        let watches = [Watch { range: range.clone(), block: 0, reads, writes: true }];
        [(); 4].map(|()| (execution.run(&Goal { watches: &watches, ..Goal::default() }), execution.step()))
    });
    assert_eq!(quick, slow);
    assert_eq!(quick[2].0, Stop::Watch { watch: 0, lane: LaneId { block: 801, thread: 33 } });
    assert_eq!(quick[3].0, Stop::Finished);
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
    let mut execution = loaded.begin(&launch("run", 1, 1));
    let lane = LaneId::default();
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
