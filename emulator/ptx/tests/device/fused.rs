//! Compiled runs of arithmetic, against the interpreter.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rewarp_api::isa::{Goal, Launch, Stop};
use rewarp_schema::{Dim3, Step};

use crate::support::{OUT, launch, load, output};

/// Opcodes, with a letter for each operand: a register of 32 or 64 bits, a predicate, or a shift's count.
const FORMS: [(&str, &str); 27] = [
    ("add sub mul.lo mul.hi min max|s32 u32", "rrr"),
    ("add sub mul.lo|s64 u64", "ddd"),
    ("and or xor|b32", "rrr"),
    ("and or xor|b64", "ddd"),
    ("and or xor|pred", "ppp"),
    ("mov not|pred", "pp"),
    ("mov not|b32", "rr"),
    ("mov.b64 not.b64 cvta.to.global.u64 cvta.global.u64|", "dd"),
    ("neg.s32 neg.f32 abs.f32 sqrt.rn.f32 sqrt.approx.f32 cvt.rn.f32.s32|", "rr"),
    ("shl.b32 shr.u32 shr.s32|", "rrc"),
    ("shl.b64 shr.u64 shr.s64|", "ddc"),
    ("mad.lo.s32 fma.rn.f32|", "rrrr"),
    ("mul.wide|s32 u32", "drr"),
    ("mad.wide|s32 u32", "drrd"),
    ("add sub.rn mul div.rn div.full add.ftz add.rz|f32", "rrr"),
    ("setp.eq setp.ne setp.lt setp.le setp.gt setp.ge|s32 u32 f32", "prr"),
    ("setp.equ setp.neu setp.ltu setp.leu setp.gtu setp.geu|f32", "prr"),
    ("setp.eq setp.ne setp.lt setp.le setp.gt setp.ge|s64 u64", "pdd"),
    ("selp|b32", "rrrp"),
    ("selp|b64", "dddp"),
    ("cvt.u32 cvt.s32|u64 s64", "rd"),
    ("cvt.u64 cvt.s64|u32 s32", "dr"),
    ("cvt.u32 cvt.s32|u64 s64", "dd"),
    ("mov|b64", "dj"),
    ("mov|u32", "rt"),
    ("ld.param|u32", "ra"),
    ("ld.param|u64", "da"),
];
const EDGES: [u32; 12] = [0, 1, 31, 32, 33, 64, !0, 1 << 31, !0 >> 1, 0x3f80_0000, 0x7f80_0000, 0xff80_0001];
/// More than the processor has, so that some are spilled.
const REGISTERS: usize = 12;
const THREADS: usize = 60;
/// Enough for a warp's run to be compiled, with some to spare.
const ROUNDS: usize = 300;

fn operand(kind: char, is_result: bool, choice: usize) -> String {
    let register = choice % REGISTERS;
    let edge = |shift: usize| EDGES[(choice >> shift) % EDGES.len()];
    match kind {
        'r' | 'c' if !is_result && choice.is_multiple_of(5) => format!("0f{:08x}", edge(8)),
        'd' if !is_result && choice.is_multiple_of(5) => {
            format!("{:#x}", u64::from(edge(8)) << 32 | u64::from(edge(16)))
        }
        'r' | 'c' => format!("%r{register}"),
        'j' => format!("{{%r{register}, %r0}}"),
        't' => format!("%{}.{}", ["tid", "ntid", "ctaid", "nctaid"][choice % 4], ["x", "y", "z"][choice % 3]),
        'a' => "[out]".into(),
        _ => format!("%{kind}{register}"),
    }
}

/// Each round loads the registers from a table, and adds what the instructions make of them to the thread's sum.
fn kernel(instructions: &[String]) -> String {
    let each = |line: &dyn Fn(usize) -> String| (0..REGISTERS).map(line).collect::<String>();
    let loads = each(&|n| {
        format!(
            "ld.global.u32 %r{n}, [%at+{}]; ld.global.u32 %low, [%at+{}]; ld.global.u32 %high, [%at+{}];
            mov.b64 %d{n}, {{%low, %high}}; setp.lt.s32 %p{n}, %low, 33;",
            12 * n,
            12 * n + 4,
            12 * n + 8
        )
    });
    let sums = each(&|n| {
        format!("mov.b64 {{%low, %high}}, %d{n}; @%p{n} add.u32 %sum, %sum, 1; mad24.lo.u32 %sum, %sum, 77, %r{n};
            sad.u32 %sum, %sum, %low, %high;")
    });
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry run(.param .u64 out) {{
        .reg .pred %p<{REGISTERS}>, %more; .reg .b32 %r<{REGISTERS}>, %thread, %round, %sum, %low, %high;
        .reg .b64 %d<{REGISTERS}>, %at, %own;
        ld.param.u64 %own, [out]; mov.u32 %low, %tid.y; mov.u32 %thread, %tid.x; mad.lo.u32 %thread, %low, 20, %thread;
        mov.u32 %low, %ctaid.y; mad.lo.u32 %thread, %low, {THREADS}, %thread; mad.wide.u32 %own, %thread, 4, %own; mov.b64 %at, %own;
        again: add.u64 %at, %at, 4; {loads} {} {sums}
        add.u32 %round, %round, 1; setp.lt.u32 %more, %round, {ROUNDS}; @%more bra again;
        st.global.u32 [%own+65536], %sum; ret; }}",
        instructions.concat()
    )
}

#[test]
fn compiled_runs_give_what_single_steps_give() {
    let forms = FORMS.iter().flat_map(|&(opcodes, operands)| {
        let (names, types) = opcodes.split_once('|').unwrap();
        let opcodes =
            names.split(' ').flat_map(move |name| types.split(' ').map(move |ty| format!("{name}.{ty}")));
        opcodes.map(move |opcode| (opcode.trim_end_matches('.').to_owned(), operands))
    });
    let word =
        prop_oneof![prop::sample::select(&EDGES[..]), any::<u32>(), (-4.0_f32..4.0).prop_map(f32::to_bits)];
    let forms = forms.collect::<Vec<_>>();
    let choices = prop::collection::vec(any::<[usize; 4]>(), forms.len());
    let inputs = (Just(forms).prop_shuffle(), choices, prop::collection::vec(word, 512));
    let config = Config {
        cases: 4,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&inputs, |(forms, choices, table)| {
        let instructions = forms.iter().zip(choices).map(|((opcode, kinds), choices)| {
            let operands = kinds
                .chars()
                .zip(choices)
                .enumerate()
                .map(|(at, (kind, choice))| operand(kind, at == 0, choice));
            format!("{opcode} {};\n", operands.collect::<Vec<_>>().join(", "))
        });
        for instructions in instructions.collect::<Vec<_>>().chunks(36) {
            let mut loaded = load(&kernel(instructions));
            loaded
                .memory
                .write(OUT, table.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>().as_slice())
                .unwrap();
            // The second warp of each block has lanes that do not execute.
            let grid = Dim3 { x: 1, y: 2, z: 1 };
            let block = Dim3 { x: 20, y: 3, z: 1 };
            let launch = Launch { grid, block, ..launch("run", 1, 1) };
            let mut stepped = loaded.begin(&launch);
            while stepped.run(&Goal { until: Some(Step(stepped.step().0 + 1)), ..Goal::default() })
                == Stop::Reached
            {}
            for _ in 0..2 {
                let whole = loaded.finish(&launch);
                prop_assert!(
                    (whole.step(), output(&*whole)) == (stepped.step(), output(&*stepped)),
                    "{}",
                    instructions.concat()
                );
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{}", error.to_string().split("minimal failing").next().unwrap()));
}

#[test]
fn hot_arithmetic_is_compiled() {
    let loaded = load(&kernel(&["add.s32 %r1, %r1, 123456;".into(), "xor.b32 %r2, %r1, %r3;".into()]));
    loaded.finish(&launch("run", 4, 64));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let has_anonymous_code =
        maps.lines().any(|line| line.contains(" r-xp ") && line.trim_end().ends_with(" 0"));
    assert_eq!(has_anonymous_code, rewarp_simt::has_vector_units());
}
