//! Kernels that cannot go on, and text that is not PTX.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rewarp_api::check::{Kind, Knowledge, Request};
use rewarp_api::isa::{FaultKind, Goal, Stop};
use rewarp_schema::{LaunchIndex, Step};

use crate::support::{kernel, launch, load, output, ptx, try_load};

#[test]
fn a_fault_names_its_lane_changes_nothing_and_repeats() {
    let only_lane_35 = "setp.eq.u32 %p0, %r0, 35; @%p0";
    let cases = [
        ("setp.lt.u32 %p1, %r0, 32; @%p1 ret; setp.eq.u32 %p0, %r0, 35; selp.b64 %rd1, 8, %rd0, %p0; st.u32 [%rd1], 1;".into(), FaultKind::IllegalAddress, "write at 0x8"),
        (format!("{only_lane_35} ld.global.u64 %rd1, [%rd0+4];"), FaultKind::Misaligned, "8-byte read"),
        (format!("{only_lane_35} ld.global.u32 %r1, [%rd0+1048576];"), FaultKind::IllegalAddress, "every allocation"),
        (format!("{only_lane_35} atom.shared.add.u32 %r1, [4096], 1;"), FaultKind::IllegalAddress, "shared memory"),
        (format!(".local .b32 l; {only_lane_35} st.local.u32 [l+64], 1;"), FaultKind::IllegalAddress, "local memory"),
        (format!("{only_lane_35} trap;"), FaultKind::Trap, "trap"),
        (format!("{only_lane_35} call %rd0, (), any;"), FaultKind::IllegalAddress, "no device function"),
        (format!("{only_lane_35} call deeper; }} .func deeper {{ call deeper;"), FaultKind::StackOverflow, "stack"),
        (format!("{only_lane_35} tcgen05.fence::before_thread_sync;"), FaultKind::Unsupported, "`tcgen05.fence::before_thread_sync`"),
        (format!("{only_lane_35} add.novel.u32 %r1, %r1, 1;"), FaultKind::Unsupported, ".novel"),
        (format!("{only_lane_35} call cublasSgemm;"), FaultKind::Unsupported, "`cublasSgemm`"),
    ];
    for (body, kind, text) in cases {
        let mut execution = load(&kernel(&body)).begin(&launch("run", 2, 64));
        let Stop::Fault(fault) = execution.run(&Goal::default()) else { panic!("{body} does not fault") };
        assert!(
            (fault.kind, fault.lane.thread) == (kind, 35) && fault.message.contains(text),
            "{body}: {fault:?}"
        );
        assert_eq!(execution.next_issue().unwrap().pc, fault.pc);
        let step = execution.step();
        assert_eq!((execution.run(&Goal::default()), execution.step()), (Stop::Fault(fault), step));
        assert!(output(&*execution).iter().all(|&word| word == 0), "{body}");
    }
}

#[test]
fn warps_at_different_barriers_are_a_deadlock() {
    let mut execution = load(&kernel("shr.u32 %r1, %r0, 5; bar.sync %r1; ret;")).begin(&launch("run", 1, 64));
    assert!(
        matches!(execution.run(&Goal::default()), Stop::Fault(fault) if fault.kind == FaultKind::Deadlock)
    );
}

#[test]
fn directives_that_are_not_followed_are_refused_by_name() {
    let module = |target: &str, rest: &str| format!(".version 9.0 .target {target} .address_size 64 {rest}");
    let launches = [
        (".reqntid 32, 2", ".reqntid"),
        (".reqnctapercluster 2", "whole clusters"),
        (".reqntid 64 .reqnctapercluster 3 .blocksareclusters", ".blocksareclusters"),
    ];
    for (directives, named) in launches {
        let loaded = load(&module("sm_90", &format!(".entry run(.param .b64 out) {directives} {{ ret; }}")));
        let error = loaded.module.begin(&launch("run", 3, 64), loaded.memory).err().unwrap();
        assert!(error.to_string().contains(named), "{error}");
    }
    let loads = [
        (module("sm_90, map_f64_to_f32", ""), "map_f64_to_f32"),
        (module("sm_90", ".global .attribute(.unified(1, 2)) .b32 word;"), ".unified"),
    ];
    for (text, named) in loads {
        let error = try_load(&text).err().unwrap();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn a_syntax_error_names_its_line() {
    let error = try_load(&kernel("\nadd.u32 %r1 %r2;")).err().unwrap().to_string();
    assert!(error.contains("line 7") && error.contains("expected `;`, found `%r2`"), "{error}");
}

#[test]
fn damaged_text_never_panics() {
    let texts = [ptx("calls", &["-G", "--fmad=false"]), ptx("collectives", &["-lineinfo", "--fmad=false"])];
    for text in texts {
        let words: Vec<_> = text.split_inclusive([' ', '\t', '\n', ',', '.', '+', ']', ';']).collect();
        let cases = std::env::var("REWARP_DAMAGE_CASES").map_or(60, |cases| cases.parse().unwrap());
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            max_shrink_iters: 0,
            ..Config::default()
        };
        let swaps = prop::collection::vec((0..words.len(), 0..words.len()), 1..40);
        let outcome = TestRunner::new(config).run(&swaps, |swaps| {
            let mut damaged = words.clone();
            // A word of the same shape mostly still parses, and so reaches the decoder and the debug image.
            let shape = |word: &str| {
                (word.bytes().next().map(|it| it.is_ascii_digit() || it == b'%'), word.bytes().last())
            };
            for (to, from) in swaps {
                damaged[to] =
                    words[from..].iter().find(|word| shape(word) == shape(words[to])).unwrap_or(&"");
            }
            let Ok(loaded) = try_load(&damaged.concat()) else { return Ok(()) };
            drop(loaded.module.debug_image());
            if let Ok(mut execution) = loaded.module.clone().begin(&launch("run", 1, 40), loaded.memory) {
                execution.run(&Goal { until: Some(Step(20_000)), ..Goal::default() });
                prop_assert!(execution.step() <= Step(20_000));
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn the_quick_paths_of_the_checks_change_no_finding() {
    // Lane 0 reads the kernel's argument, and the others read at `%rd2`.
    let beside = |others: &str| {
        format!(
            "mov.u64 %rd1, out; cvta.param.u64 %rd1, %rd1; add.u64 %rd2, {others}; setp.eq.u32 %p0, %r0, 0;
            selp.b64 %rd3, %rd1, %rd2, %p0; ld.u32 %r1, [%rd3]; mad.wide.u32 %rd3, %r0, 4, %rd0; st.u32 [%rd3+512], %r1;"
        )
    };
    let elected =
        "setp.eq.u32 %p0, %r0, 0; @%p0 st.u32 [%rd0], 1; elect.sync %r1|%p1, -1; ld.u32 %r2, [%rd0];";
    let elected_after_reads =
        "setp.eq.u32 %p0, %r0, 0; ld.u32 %r2, [%rd0]; elect.sync %r1|%p1, -1; @%p0 st.u32 [%rd0], 1;";
    let cases = [
        (beside("%rd0, 0"), vec![(Kind::Uninitialized, 31)]),
        (beside("%rd1, 4096"), vec![(Kind::OutOfBounds, 31)]),
        // Like a vote, it waits for the lanes, but does not make their writes visible.
        (elected.into(), vec![(Kind::GlobalRace, 31)]),
        (elected_after_reads.into(), vec![]),
        // All lanes store the same over what lane 1 has stored.
        (
            "mad.wide.u32 %rd1, %r0, 4, %rd0; st.u32 [%rd1], 1; st.u32 [%rd0+4], 2;".into(),
            vec![(Kind::GlobalRace, 1)],
        ),
    ];
    for (body, wanted) in cases {
        let loaded = load(&kernel(&body));
        let known = &mut Knowledge::default();
        let request = Request::new(LaunchIndex(0), known);
        let checked = loaded.module.check(&launch("run", 1, 32), loaded.memory, request).unwrap();
        let count = |it: &rewarp_api::check::Mistake| it.threads.iter().flatten().count();
        let found: Vec<_> = checked.mistakes.iter().map(|it| (it.kind, count(it))).collect();
        assert_eq!(found, wanted, "{body}");
    }
}
