//! Checks `last` and `origin` against a plain log of every write, on programs that are made at random.
//!
//! `programs/writes.cu` takes its operations as arguments. Few values are used, so that many stores leave memory
//! as it was. The model here does the same operations in order, and keeps for each cell the write that made its value.

use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use regex_lite::Regex;
use rewarp_testing::{Recording, build, lldb, rewarp_path, run};

tests!(last_and_origin_agree_with_a_log_of_writes);

/// The program's buffers: two on the device, one pinned and one managed.
const BUFFERS: usize = 4;
const CELLS: usize = 4;
const PROGRAMS: usize = 4;
const OPERATIONS: usize = 24;

#[derive(Clone, Copy, Debug)]
struct Cell {
    buffer: usize,
    index: usize,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    /// One thread of a kernel stores a value, through an argument or through a pointer in device memory.
    Store {
        to: Cell,
        value: u32,
        is_indirect: bool,
    },
    /// One thread of a kernel copies a cell.
    Move {
        to: Cell,
        from: Cell,
    },
    /// The runtime copies two cells, to another buffer.
    Copy {
        to: Cell,
        from: Cell,
    },
    Fill {
        to: Cell,
    },
    /// The host waits for the device, and then stores to a cell that it can reach.
    HostStore {
        to: Cell,
        value: u32,
    },
}

/// What `last` should stop at, or `origin` end at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writer {
    Nothing,
    Kernel {
        launch: usize,
        thread: usize,
    },
    /// By the number of the operation.
    Fill(usize),
    Host(usize),
}

#[derive(Clone, Copy)]
struct Logged {
    last: Writer,
    /// This goes on through kernels' copies too.
    origin: Writer,
}

fn operation() -> impl Strategy<Value = Operation> {
    let cell = |buffers, cells| (buffers, 0..cells).prop_map(|(buffer, index)| Cell { buffer, index });
    let any_cell = || cell(0..BUFFERS, CELLS);
    let pair = || cell(0..BUFFERS, CELLS - 1);
    prop_oneof![
        3 => (any_cell(), 0..2u32, any::<bool>())
            .prop_map(|(to, value, is_indirect)| Operation::Store { to, value, is_indirect }),
        2 => (any_cell(), any_cell()).prop_map(|(to, from)| Operation::Move { to, from }),
        3 => (pair(), pair())
            .prop_filter("a copy's buffers differ", |(to, from)| to.buffer != from.buffer)
            .prop_map(|(to, from)| Operation::Copy { to, from }),
        1 => any_cell().prop_map(|to| Operation::Fill { to }),
        1 => (cell(2..BUFFERS, CELLS), 0..2u32).prop_map(|(to, value)| Operation::HostStore { to, value }),
    ]
}

impl Operation {
    /// A letter, the cell that is written, and a value or another cell.
    fn argument(self) -> String {
        let digits = |cell: Cell| format!("{}{}", cell.buffer, cell.index);
        match self {
            Operation::Store { to, value, is_indirect: false } => format!("s{}{value}", digits(to)),
            Operation::Store { to, value, is_indirect: true } => format!("i{}{value}", digits(to)),
            Operation::Move { to, from } => format!("m{}{}", digits(to), digits(from)),
            Operation::Copy { to, from } => format!("c{}{}", digits(to), digits(from)),
            Operation::Fill { to } => format!("f{}", digits(to)),
            Operation::HostStore { to, value } => format!("h{}{value}", digits(to)),
        }
    }
}

fn log_of(operations: &[Operation]) -> [[Logged; CELLS]; BUFFERS] {
    let made_by = |writer| Logged { last: writer, origin: writer };
    let mut log = [[made_by(Writer::Nothing); CELLS]; BUFFERS];
    let mut launches = 0..;
    for (number, &operation) in operations.iter().enumerate() {
        let mut kernel = |to: Cell| Writer::Kernel { launch: launches.next().unwrap(), thread: to.index };
        match operation {
            Operation::Store { to, .. } => log[to.buffer][to.index] = made_by(kernel(to)),
            Operation::Move { to, from } => {
                log[to.buffer][to.index] = Logged { last: kernel(to), ..log[from.buffer][from.index] };
            }
            Operation::Copy { to, from } => {
                for offset in 0..2 {
                    log[to.buffer][to.index + offset] = log[from.buffer][from.index + offset];
                }
            }
            Operation::Fill { to } => log[to.buffer][to.index] = made_by(Writer::Fill(number)),
            Operation::HostStore { to, .. } => log[to.buffer][to.index] = made_by(Writer::Host(number)),
        }
    }
    log
}

fn matches(text: &str, pattern: &str) -> bool {
    Regex::new(pattern).unwrap().is_match(text)
}

/// `text` is the output of `last`, `when` and `p number`. In a graph, one call makes all the fills.
fn is_last(text: &str, writer: Writer, in_graphs: bool) -> bool {
    match writer {
        Writer::Nothing => text.contains("nothing has written"),
        Writer::Kernel { launch, thread } => {
            matches(text, &format!(r"\nL{launch}:\d+ .*thread\({thread},0,0\)"))
        }
        Writer::Fill(number) => {
            text.contains("fills the memory") && (in_graphs || text.contains(&format!("(int) {number}\n")))
        }
        Writer::Host(number) => text.contains("// host") && text.contains(&format!("(int) {number}\n")),
    }
}

fn is_origin(text: &str, writer: Writer) -> bool {
    let last_row = text.lines().last().unwrap_or_default();
    match writer {
        Writer::Nothing => last_row.contains("nothing has written"),
        Writer::Kernel { launch, .. } => text.contains(&format!("launch {launch} in argument `value`")),
        Writer::Fill(_) => last_row.contains("fills the memory"),
        Writer::Host(_) => last_row.contains("host thread") && last_row.contains("constant"),
    }
}

fn check(operations: &[Operation], in_graphs: bool, record_options: &[&str]) {
    let program = build("tests/debugger/programs/writes.cu", &["-g", "-G"]);
    let mut arguments = vec![if in_graphs { "graphs" } else { "stream" }.to_owned()];
    arguments.extend(operations.iter().map(|operation| operation.argument()));
    let recording =
        Recording::with(|record| record.args(record_options).arg("--").arg(&program).args(&arguments));
    recording.output.success();

    let cells = (0..BUFFERS).flat_map(|buffer| (0..CELLS).map(move |index| Cell { buffer, index }));
    let mut commands = vec!["b done".to_owned(), "continue".into(), "bookmark done".into()];
    for Cell { buffer, index } in cells.clone() {
        let cell = format!("buffers[{buffer}][{index}]");
        commands.extend(["goto done".into(), format!("origin {cell}"), format!("last {cell}")]);
        commands.extend(["when".into(), "p number".into()]);
    }
    let mut replay = Command::new("sh");
    replay.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(rewarp_path());
    replay.env("REWARP_LLDB", lldb()).args(["replay", "--batch"]).arg(&recording.trace);
    let transcript = run(replay.args(commands.iter().flat_map(|it| ["-e", it]))).stdout;

    let log = log_of(operations);
    let answers: Vec<_> = transcript.split("(lldb) origin ").skip(1).collect();
    assert_eq!(answers.len(), BUFFERS * CELLS, "{transcript}");
    for (cell, answer) in cells.zip(answers) {
        let (origin, last) = answer.split_once("(lldb) last ").unwrap();
        let last = last.split("(lldb) goto").next().unwrap();
        let logged = log[cell.buffer][cell.index];
        let context = format!("{record_options:?} {}\n{answer}", arguments.join(" "));
        assert!(is_last(last, logged.last, in_graphs), "`last` is not {:?} after {context}", logged.last);
        assert!(is_origin(origin, logged.origin), "`origin` is not {:?} after {context}", logged.origin);
    }
}

fn last_and_origin_agree_with_a_log_of_writes() {
    let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() });
    let programs = prop::collection::vec(operation(), OPERATIONS);
    for number in 0..PROGRAMS {
        let operations = programs.new_tree(&mut runner).unwrap().current();
        let record_options: &[&str] = if number % 4 >= 2 { &["--chaos"] } else { &[] };
        check(&operations, number % 2 == 1, record_options);
    }
}
