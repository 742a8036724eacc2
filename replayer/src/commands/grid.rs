//! `gpu blocks`, `gpu warps` and `gpu lanes`: lists what the threads of a launch are doing.
//!
//! A launch may have millions of threads, so neighbours in the same state at the same line share one row.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use clap::ValueEnum;
use rewarp_api::disguise::INSTRUCTION_BYTES;
use rewarp_api::isa::{Execution, LaneId, LaneState, Launch, Module, SourceLine};
use rewarp_schema::{CodeAddr, Dim3};

use super::table;
use crate::engine::issues;
use crate::session::Session;
use crate::symbols::Loaded;
use crate::{Error, Result};

const MOST_ROWS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Blocks,
    Warps,
    Lanes,
}

/// What a thread is doing. A group of threads has the first of these states that any of them has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum State {
    /// About to execute the next instruction.
    Active,
    Ready,
    Waiting,
    /// Masked out, while other lanes of its wave run.
    Inactive,
    NotStarted,
    Exited,
}

#[derive(Default)]
pub struct Filter {
    block: Option<Dim3>,
    thread: Option<Dim3>,
    pub line: Option<u32>,
    pub state: Option<State>,
}

fn point(text: &str) -> Option<Dim3> {
    let numbers = text.trim_matches(['(', ')']).split(',').map(|number| number.parse().ok());
    match *numbers.collect::<Option<Vec<u32>>>()? {
        [x] => Some(Dim3 { x, y: 0, z: 0 }),
        [x, y] => Some(Dim3 { x, y, z: 0 }),
        [x, y, z] => Some(Dim3 { x, y, z }),
        _ => None,
    }
}

impl Filter {
    /// Parses pairs of words such as `line 12`. It also takes a thread's name, `block(1,0,0) thread(2,0,0)`.
    pub fn parse(words: &[String]) -> Result<Self> {
        let text = words.join(" ").replace('(', " (");
        let mut filter = Self::default();
        for pair in text.split_whitespace().collect::<Vec<_>>().chunks(2) {
            let understood = match *pair {
                ["block", value] => point(value).map(|it| filter.block = Some(it)),
                ["thread", value] => point(value).map(|it| filter.thread = Some(it)),
                ["line", value] => value.parse().ok().map(|it| filter.line = Some(it)),
                ["state", value] => State::from_str(value, true).ok().map(|it| filter.state = Some(it)),
                _ => None,
            };
            understood.ok_or_else(|| {
                Error::refused(format!(
                    "{:?} is not understood; give `block X[,Y,Z]`, `thread X[,Y,Z]`, `line N`, \
                     or `state active|ready|waiting|exited|not-started`",
                    pair.join(" ")
                ))
            })?;
        }
        Ok(filter)
    }

    /// The linear indices of the block and the thread.
    pub fn indices(&self, launch: &Launch) -> Result<(Option<u64>, Option<u32>)> {
        let index = |what: &str, point: Option<Dim3>, whole: &str, size: Dim3| {
            let outside =
                |point| Error::refused(format!("there is no {what} {point}: the {whole} has size {size}"));
            point.map(|point| size.index_of(point).ok_or_else(|| outside(point))).transpose()
        };
        let thread = index("thread", self.thread, "block", launch.block)?;
        Ok((index("block", self.block, "grid", launch.grid)?, thread.map(|thread| thread as u32)))
    }
}

pub fn short_line(line: &SourceLine) -> String {
    format!("{}:{}", line.file.rsplit('/').next().unwrap_or_default(), line.line)
}

/// Threads of one block that are next to each other and doing the same.
#[derive(PartialEq)]
struct Run {
    threads: RangeInclusive<u32>,
    state: State,
    pc: Option<CodeAddr>,
}

struct Lister<'a> {
    execution: &'a dyn Execution,
    module: &'a dyn Module,
    symbols: Loaded,
    /// What [`Lister::users_line`] has found.
    lines: RefCell<HashMap<CodeAddr, Option<SourceLine>>>,
    filter: &'a Filter,
    threads: RangeInclusive<u32>,
    /// How many threads make one row.
    group: u32,
}

impl Lister<'_> {
    /// The innermost line at `pc` that is not a library's.
    fn users_line(&self, pc: CodeAddr) -> Option<SourceLine> {
        let find = || {
            let line = self.symbols.frames(pc.0).into_iter().find(|it| it.is_users())?.line?;
            Some(SourceLine { file: line.file.into(), line: line.line })
        };
        self.lines.borrow_mut().entry(pc).or_insert_with(find).clone()
    }

    fn line(&self, pc: CodeAddr) -> Option<SourceLine> {
        self.users_line(pc).or_else(|| self.module.line(pc))
    }

    /// A lane's state and pc. A lane in a library's function, such as HIP's barrier, counts as being at the user's call
    /// of it.
    fn state(&self, lane: LaneId) -> (State, Option<CodeAddr>) {
        let (state, pc) = self.innermost_state(lane);
        if pc.is_none_or(|pc| self.users_line(pc).is_some()) {
            return (state, pc);
        }
        let returns = self.execution.return_addresses(lane).into_iter();
        let mut calls = returns.map(|after| CodeAddr(after.0.saturating_sub(INSTRUCTION_BYTES)));
        (state, calls.find(|&call| self.users_line(call).is_some()).or(pc))
    }

    fn innermost_state(&self, lane: LaneId) -> (State, Option<CodeAddr>) {
        match self.execution.lane(lane) {
            LaneState::NotStarted => (State::NotStarted, None),
            LaneState::Exited => (State::Exited, None),
            LaneState::Live { pc, inactive: true, .. } => (State::Inactive, Some(pc)),
            // A waiting lane's pc is already past its barrier.
            LaneState::Live { pc, waiting: true, .. } => {
                (State::Waiting, Some(CodeAddr(pc.0.saturating_sub(INSTRUCTION_BYTES))))
            }
            LaneState::Live { pc, .. } => {
                let is_active = self.execution.next_issue().is_some_and(|issue| issues(&issue, lane));
                (if is_active { State::Active } else { State::Ready }, Some(pc))
            }
        }
    }

    fn runs(&self, block: u64) -> Vec<Run> {
        let first = *self.threads.start();
        let last = *self.threads.end();
        let has_begun = self.execution.lane(LaneId { block, thread: 0 }) != LaneState::NotStarted;
        let group = if has_begun { self.group } else { last + 1 };
        let is_wanted = |&(state, pc): &(State, Option<CodeAddr>)| {
            let line = || pc.and_then(|pc| self.line(pc)).map(|line| line.line);
            self.filter.state.is_none_or(|it| it == state)
                && self.filter.line.is_none_or(|it| Some(it) == line())
        };
        let mut runs = Vec::<Run>::new();
        for start in (first..=last).step_by(group as usize) {
            let end = (start + group - 1).min(last);
            let states = (start..=if has_begun { end } else { start })
                .map(|thread| self.state(LaneId { block, thread }));
            // A group has exited only once all of it has.
            let wanted = match self.filter.state {
                Some(State::Exited) => states.min().filter(is_wanted),
                _ => states.filter(is_wanted).min(),
            };
            let Some((state, pc)) = wanted else { continue };
            match runs.last_mut() {
                Some(run) if (run.state, run.pc, run.threads.end() + 1) == (state, pc, start) => {
                    run.threads = *run.threads.start()..=end;
                }
                _ => runs.push(Run { threads: start..=end, state, pc }),
            }
        }
        runs
    }
}

fn span<T: PartialEq + ToString>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{}-{}", first.to_string(), last.to_string()) }
}

pub fn list(session: &mut Session, grouping: Grouping, filter: &Filter) -> Result<String> {
    let engine = &session.engine;
    let (record, execution) = engine.running()?;
    let launch = &record.launch;
    let warp_size = execution.warp_size();
    let module = &**engine.modules().get(record.module).map_err(Error::Refused)?;
    let (block, thread) = filter.indices(launch)?;
    let size = launch.block.count() as u32;
    let threads = thread.map_or(0..=size.saturating_sub(1), |thread| thread..=thread);
    let symbols = session.symbols.device(engine.modules(), module.code_range().start);
    let lines = RefCell::default();
    let group = match grouping {
        Grouping::Blocks => size,
        Grouping::Warps => warp_size,
        Grouping::Lanes => 1,
    };
    let lister = Lister { execution, module, symbols, lines, filter, threads, group };

    let mut rows = Vec::<(RangeInclusive<u64>, Vec<Run>)>::new();
    for block in block.map_or(0..launch.grid.count(), |block| block..block + 1) {
        if session.interrupt.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let runs = lister.runs(block);
        match rows.last_mut() {
            Some((blocks, same)) if *same == runs && blocks.end() + 1 == block => {
                *blocks = *blocks.start()..=block
            }
            _ if runs.is_empty() => {}
            _ => rows.push((block..=block, runs)),
        }
    }

    let focus = session.focus();
    let rows = rows.iter().flat_map(|(blocks, runs)| runs.iter().map(move |run| (blocks, run)));
    let row = |(blocks, run): (&RangeInclusive<u64>, &Run)| {
        let first = *run.threads.start();
        let last = *run.threads.end();
        [
            if blocks.contains(&focus.block) && run.threads.contains(&focus.thread) { "*" } else { "" }
                .into(),
            span(launch.grid.point_at(*blocks.start()), launch.grid.point_at(*blocks.end())),
            match grouping {
                Grouping::Warps => span(first / warp_size, last / warp_size),
                _ => span(launch.block.point_at(first.into()), launch.block.point_at(last.into())),
            },
            run.state.to_possible_value().map_or(String::new(), |it| it.get_name().into()),
            run.pc.map_or(String::new(), |pc| lister.line(pc).map_or(pc.to_string(), |it| short_line(&it))),
        ]
    };
    let header = ["", "blocks", if grouping == Grouping::Warps { "warps" } else { "threads" }, "state", "at"];
    let text = table::format(header, rows.clone().take(MOST_ROWS).map(row));
    Ok(match rows.count().saturating_sub(MOST_ROWS) {
        0 => text,
        more => {
            format!("{text}and {more} more rows; narrow them with `block`, `thread`, `line` or `state`\n")
        }
    })
}
