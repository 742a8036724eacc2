//! Makes random kernels, and compares compiled runs of them with the interpreter. Both instruction sets use this.

use std::collections::BTreeSet;

use rewarp_api::isa::{Execution, Goal, Issue, LaneId, Stop};
use rewarp_schema::Step;

use crate::support::{Loaded, OUT, output};

/// Numbers at which arithmetic tends to go wrong, as integers and as floating-point numbers.
pub const EDGES: [u32; 16] = [
    0,
    1,
    2,
    3,
    31,
    32,
    33,
    64,
    !0,
    !0 - 40,
    1 << 31,
    !0 >> 1,
    0x3f80_0000,
    0x7f80_0000,
    0xff80_0001,
    0x7ff0_0001,
];
/// The words at the start of the buffer, which kernels read.
const TABLE_WORDS: usize = 1 << 14;
/// Runs are compared at every multiple of this. It is some blocks of a short kernel, and part of one of a long kernel.
const STRETCH: u64 = 4999;
const MAX_HITS: usize = 100;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ bits >> 31) % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// The seeds to try. `SEEDS=first..end` asks for others.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let asked = std::env::var("SEEDS").ok();
    let ends = asked.as_ref().and_then(|it| it.split_once(".."));
    ends.map_or(0..count, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

/// Statements with holes. `<a|b>` is one of its choices, `<body>` more statements, and `<id>` a number for this
/// statement's labels. Any other hole, or a choice that begins with `$`, is filled from `operands`.
pub struct Grammar {
    pub statements: &'static [&'static str],
    pub operands: &'static [(&'static str, &'static str)],
}

impl Grammar {
    /// `<depth>` is how many bodies a statement lies in, so that it can use registers of its own.
    pub fn body(&self, dice: &mut Dice, statements: usize, depth: usize) -> String {
        let mut text = String::new();
        for _ in 0..statements {
            let statement = dice.pick(self.statements);
            if depth < 2 || !statement.contains("<body>") {
                let statement = statement.replace("<id>", &dice.below(1 << 40).to_string());
                text += &self.fill(dice, &statement.replace("<depth>", &depth.to_string()), depth);
                text.push('\n');
            }
        }
        text
    }

    pub fn fill(&self, dice: &mut Dice, template: &str, depth: usize) -> String {
        let Some((before, rest)) = template.split_once('<') else { return template.into() };
        let (hole, after) = rest.split_once('>').unwrap();
        let filling = match hole {
            "body" => {
                let statements = 1 + dice.below(5);
                self.body(dice, statements, depth + 1)
            }
            "edge" => format!("{:#x}", dice.pick(&EDGES)),
            _ if hole.contains('|') => {
                let choice = dice.pick(&hole.split('|').collect::<Vec<_>>());
                let operand = choice.strip_prefix('$').map(|name| format!("<{name}>"));
                self.fill(dice, operand.as_deref().unwrap_or(choice), depth)
            }
            _ => self.fill(dice, self.operands.iter().find(|it| it.0 == hole).expect(hole).1, depth),
        };
        format!("{before}{filling}{}", self.fill(dice, after, depth))
    }
}

pub fn write_table(loaded: &mut Loaded, dice: &mut Dice) {
    let mut word = || match dice.below(4) {
        0 => dice.pick(&EDGES),
        1 => dice.below(1 << 32) as u32,
        _ => (dice.below(8000) as f32 / 1000.0 - 4.0).to_bits(),
    };
    let table: Vec<u8> = (0..TABLE_WORDS).flat_map(|_| word().to_le_bytes()).collect();
    loaded.memory.write(OUT, &table).unwrap();
}

/// What a debugger would see of the warp that runs next.
#[derive(Debug, PartialEq)]
struct Sight {
    stop: Stop,
    step: Step,
    issue: Option<Issue>,
    registers: Vec<Option<Vec<u8>>>,
}

fn sight(execution: &dyn Execution, stop: Stop, names: &[String]) -> Sight {
    let issue = execution.next_issue();
    let lanes = issue
        .iter()
        .flat_map(|it| [0, 13, 31].map(|lane| LaneId { thread: it.warp.thread + lane, ..it.warp }));
    let registers =
        lanes.flat_map(|lane| names.iter().map(move |name| execution.register(lane, name))).collect();
    Sight { stop, step: execution.step(), issue, registers }
}

/// Runs a launch one step at a time, which nothing compiled can do. Then runs it in longer stretches, to a breakpoint and whole, often
/// enough for its code to be compiled again after wrong guesses. Returns how it stops.
pub fn compare(begin: impl Fn() -> Box<dyn Execution>, registers: &[String], what: &str) -> Stop {
    let until = |step: u64| Goal { until: Some(Step(step)), ..Goal::default() };
    let mut stepped = begin();
    let mut sights = Vec::new();
    let mut issues = Vec::new();
    let stop = loop {
        issues.extend(stepped.next_issue().filter(|it| it.lanes != 0).map(|it| (stepped.step(), it.pc)));
        let stop = stepped.run(&until(stepped.step().0 + 1));
        if stop != Stop::Reached {
            break stop;
        }
        if stepped.step().0.is_multiple_of(STRETCH) {
            sights.push(sight(&*stepped, stop, registers));
        }
    };
    let end = sight(&*stepped, stop, registers);
    let memory = output(&*stepped);
    let breakpoint = issues[issues.len() / 2].1;
    for round in 0..6 {
        let mut execution = begin();
        if round == 4 {
            let goal = Goal { breakpoints: Some(&BTreeSet::from([breakpoint])), ..Goal::default() };
            for &(step, _) in issues[1..].iter().filter(|it| it.1 == breakpoint).take(MAX_HITS) {
                assert_eq!((execution.run(&goal), execution.step()), (Stop::Reached, step), "{what}");
            }
        }
        let stops = if round % 2 == 1 { &sights[..] } else { &[] };
        let mut forks = Vec::new();
        for expected in stops {
            let stop = execution.run(&until(expected.step.0));
            assert_eq!(sight(&*execution, stop, registers), *expected, "round {round} of {what}");
            forks.push(execution.fork());
        }
        // What the launch has done since must not show in a fork.
        if round == 5 && !forks.is_empty() {
            execution = forks.swap_remove(forks.len() / 2);
        }
        let stop = execution.run(&Goal::default());
        assert_eq!(sight(&*execution, stop, registers), end, "round {round} of {what}");
        let difference =
            output(&*execution).into_iter().zip(&memory).enumerate().find(|(_, it)| it.0 != *it.1);
        assert!(difference.is_none(), "word {difference:x?} differs in round {round} of {what}");
    }
    end.stop
}

/// Whether this process has made machine code of its own.
pub fn has_compiled() -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().any(|line| line.contains(" r-xp ") && line.trim_end().ends_with(" 0"))
}
