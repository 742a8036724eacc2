//! Tells a value's trail in the terms of the user's source: one row for each line that it passed.
//!
//! A trail reports each step as a [`Hop`], the latest first. Hops on the same line of the same thread are gathered
//! into one row, which keeps only its most telling remarks. Rounds of a loop are counted and not listed.

use std::rc::Rc;

use rewarp_api::isa::LaneId;
use rewarp_schema::{CodeAddr, LaunchIndex};

use super::history::{Actor, Executed};
use super::judge::Weight;
use super::{Search, x86};
use crate::Result;
use crate::engine::{Engine, Process};
use crate::position::Position;
use crate::symbols::{Scope, host_frames, operator_of, shorten};
use crate::target::lane_name;

/// The middle of a longer story is left out.
const MOST_ROWS: usize = 40;
/// The summary has at most this many causes, the oldest.
const MOST_CAUSES: usize = 4;

/// All that `origin` has to say.
pub struct Account {
    /// The position, the source line, the thread, and what happens to the value. The latest step comes first.
    pub rows: Vec<[String; 4]>,
    /// The operations that made the value what it is, each with its place. The oldest comes first.
    pub causes: Vec<String>,
}

/// One step of a trail.
pub enum Hop {
    /// An instruction, with the words to print after its name.
    Instruction(Rc<Executed>, Option<(Weight, String)>),
    /// A row of plain text.
    Remark(Option<Position>, String),
    /// What a launch that cannot be looked into does. The position is its start.
    Launch(Position, String),
}

#[derive(Default)]
struct Row {
    position: Option<Position>,
    lane: Option<LaneId>,
    place: String,
    actor: String,
    /// The latest first.
    remarks: Vec<(Weight, String)>,
    /// How many more times the value passed this line.
    repeats: usize,
}

#[derive(Default)]
pub struct Story {
    rows: Vec<Row>,
    /// The row that hops are still being added to.
    open: Option<Row>,
    /// The last function outside the user's code that a host instruction was in, and the user's frame that had called
    /// it.
    caller: Option<(String, Scope)>,
    /// The launch that the latest row is in.
    launch: Option<LaunchIndex>,
    /// The operator and the Python line that asked for that launch.
    python_caller: Option<String>,
    /// The latest first.
    causes: Vec<String>,
}

impl Row {
    /// The row's remarks in the program's order: all that explain, the first and last moves, and the latest
    /// computation.
    fn text(&self) -> String {
        let first = |weight| self.remarks.iter().position(|it| it.0 == weight);
        let last_move = self.remarks.iter().rposition(|it| it.0 == Weight::Moves);
        let shown = self.remarks.iter().enumerate().rev().filter(|&(index, (weight, _))| match weight {
            Weight::Explains | Weight::Causes => true,
            Weight::Moves => [first(Weight::Moves), last_move].contains(&Some(index)),
            Weight::Computes => first(Weight::Computes) == Some(index),
        });
        let text = shown.map(|(_, it)| it.1.as_str()).collect::<Vec<_>>().join("; ");
        let text = if text.is_empty() { "passes it on" } else { &text };
        if self.repeats == 0 { text.into() } else { format!("{text} (and {} times before)", self.repeats) }
    }
}

impl Story {
    /// Finishes the open row. If it explains nothing and repeats a recent row, as in a loop, that row only counts it.
    fn close(&mut self) {
        let Some(row) = self.open.take() else { return };
        let is_plain = |row: &Row| row.remarks.iter().all(|(weight, _)| *weight < Weight::Explains);
        let mut recent = self.rows.iter_mut().rev().take(MOST_ROWS).take_while(|it| is_plain(it));
        match recent.find(|earlier| earlier.place == row.place && earlier.actor == row.actor) {
            Some(earlier) if is_plain(&row) => earlier.repeats += 1,
            _ => self.rows.push(row),
        }
    }

    /// Call this when the trail crosses to another process, where the remembered caller and launch do not hold.
    pub fn leave_process(&mut self) {
        self.close();
        self.caller = None;
        self.launch = None;
    }

    /// Adds to the summary what the launch of the latest row does as a whole.
    pub fn add_cause_in_launch(&mut self, text: &str, launch: LaunchIndex) {
        let place = self.python_caller.clone().unwrap_or_else(|| format!("launch {launch}"));
        self.causes.push(format!("{text}, in {place}"));
    }

    pub fn finish(mut self) -> Account {
        self.close();
        if self.rows.len() > MOST_ROWS {
            let middle = MOST_ROWS / 2..self.rows.len() - MOST_ROWS / 2;
            let remarks = vec![(Weight::Explains, format!("{} more steps", middle.len()))];
            self.rows.splice(middle, [Row { remarks, ..Row::default() }]);
        }
        let cells = |row: Row| {
            let text = row.text();
            let position = match (row.position, row.lane) {
                (Some(position), Some(lane)) => position.with_lane(lane),
                (Some(position), None) => position.to_string(),
                (None, _) => String::new(),
            };
            [position, row.place, row.actor, text]
        };
        Account {
            rows: self.rows.into_iter().map(cells).collect(),
            causes: self.causes.into_iter().rev().take(MOST_CAUSES).collect(),
        }
    }
}

/// The innermost frame of the user's own code, or else the innermost of all.
fn users(frames: &[Scope]) -> Option<&Scope> {
    frames.iter().find(|it| it.is_users()).or(frames.first())
}

/// The library's function that the user's code has called, if the innermost frame is a library's.
fn library_call(frames: &[Scope]) -> Option<&Scope> {
    let users = frames.iter().position(Scope::is_users)?;
    frames[..users].last().filter(|frame| frame.function != "?")
}

impl Search<'_> {
    fn host_caller(&mut self, position: Position) -> Result<Option<Scope>> {
        self.timeline.go(position.into())?;
        Ok(users(&host_frames(self.timeline, self.scratch, self.symbols)).cloned())
    }

    /// The frames of an instruction, innermost first. In a host library they are only its own function and the user's
    /// call.
    fn frames(&mut self, story: &mut Story, executed: &Executed) -> Result<Vec<Scope>> {
        if let Actor::Lane(..) = executed.actor {
            // A return address is just past its call.
            let pcs = executed.stack.iter().enumerate().map(|(index, pc)| pc - u64::from(index > 0));
            let frames =
                pcs.flat_map(|pc| self.symbols.device(self.timeline.modules(), CodeAddr(pc)).frames(pc));
            return Ok(frames.collect());
        }
        let pc = executed.stack[0];
        let mut frames = self.symbols.host(self.scratch, &self.timeline.mappings(), pc).frames(pc);
        if frames.iter().any(Scope::is_users) {
            story.caller = None;
        } else {
            if story.caller.as_ref().is_none_or(|it| it.0 != frames[0].function) {
                story.caller =
                    self.host_caller(executed.position)?.map(|it| (frames[0].function.clone(), it));
            }
            frames.extend(story.caller.clone().map(|it| it.1));
        }
        Ok(frames)
    }

    /// An instruction's name, and its operands too if `whole` is set.
    pub(super) fn instruction(&self, executed: &Executed, whole: bool) -> String {
        let pc = executed.stack.first().copied().unwrap_or_default();
        let Actor::Lane(..) = executed.actor else { return x86::name(&x86::decode(self.timeline, pc).0) };
        let module = self.timeline.modules().at(CodeAddr(pc));
        let text = module.and_then(|(_, module)| module.disassemble(CodeAddr(pc)..CodeAddr(pc + 4)).pop());
        let text = text.map(|it| it.1).unwrap_or_default();
        let text = text.split("//").next().unwrap_or_default();
        let words = text.trim_end_matches(';').split_whitespace().skip_while(|word| word.starts_with('@'));
        words.take(if whole { 4 } else { 1 }).collect::<Vec<_>>().join(" ").trim_end_matches(',').into()
    }

    /// Heads a launch's rows with the Python line that asked for it. The timeline stays where it is.
    fn tell_python_caller(&mut self, story: &mut Story, launch: LaunchIndex) -> Result<()> {
        story.python_caller = None;
        if !self.timeline.may_run_python() {
            return Ok(());
        }
        let here = self.timeline.position();
        let frames = self.launch_backtrace(launch)?;
        let position = Some(self.timeline.position());
        let forward = self.forward_line(launch, &frames)?;
        self.timeline.go(here.into())?;
        let Some(caller) = frames.iter().find(|frame| frame.is_users() && frame.is_python()) else {
            return Ok(());
        };
        let forward = forward.map(|line| format!(", for the forward pass of {line}")).unwrap_or_default();
        let operator = operator_of(&frames);
        let text = match &operator {
            Some(operator) => format!("calls {operator}, which makes launch {launch}{forward}"),
            None => format!("makes launch {launch}{forward}"),
        };
        let callee = operator.unwrap_or_else(|| format!("launch {launch}"));
        story.python_caller = Some(format!("{callee}, from {caller}{forward}"));
        story.close();
        let remarks = vec![(Weight::Explains, text)];
        story.rows.push(Row {
            position,
            place: caller.to_string(),
            actor: "python".into(),
            remarks,
            ..Row::default()
        });
        Ok(())
    }

    fn tell_launch(&mut self, story: &mut Story, start: Position, text: String) -> Result<()> {
        let mut place = String::new();
        if let Some(launch) = start.launch() {
            self.tell_python_caller(story, launch)?;
            place = shorten(&self.timeline.log().launch(launch)?.name);
        }
        story.close();
        let remarks = vec![(Weight::Explains, text)];
        story.rows.push(Row { position: Some(start), place, remarks, ..Row::default() });
        Ok(())
    }

    /// Adds one hop to the story.
    pub(super) fn tell(&mut self, story: &mut Story, hop: Hop) -> Result<()> {
        let (executed, remark) = match hop {
            Hop::Instruction(executed, remark) => (executed, remark),
            Hop::Launch(start, text) => return self.tell_launch(story, start, text),
            Hop::Remark(position, text) => {
                story.close();
                let call = position.filter(|it| matches!(it, Position::Host(_)));
                let place = call.map(|it| self.host_caller(it)).transpose()?.flatten();
                let place = place.map(|it| it.to_string()).unwrap_or_default();
                story.rows.push(Row {
                    position,
                    place,
                    remarks: vec![(Weight::Explains, text)],
                    ..Row::default()
                });
                return Ok(());
            }
        };
        if let Actor::Lane(launch, _) = executed.actor
            && story.launch.replace(launch) != Some(launch)
        {
            self.tell_python_caller(story, launch)?;
        }
        let frames = self.frames(story, &executed)?;
        let place = users(&frames).map(Scope::to_string).unwrap_or_default();
        // A library's call has no threads of its own.
        let is_library = self.is_in_library_call(&executed);
        let actor = match executed.actor {
            _ if is_library => "library".into(),
            Actor::Thread(thread) => format!("host thread {thread}"),
            Actor::Lane(launch, lane) => lane_name(&self.timeline.log().launch(launch)?.launch, lane),
        };
        let is_here = |row: &Row| {
            let launch = row.position.and_then(Position::launch);
            row.place == place && row.actor == actor && launch == executed.position.launch()
        };
        if !story.open.as_ref().is_some_and(is_here) {
            story.close();
        }
        let row = story.open.get_or_insert(Row {
            position: Some(executed.position),
            lane: if is_library { None } else { executed.actor.lane() },
            place,
            actor,
            ..Row::default()
        });
        let Some((weight, mut text)) = remark else { return Ok(()) };
        if weight != Weight::Moves {
            let within = library_call(&frames).map(|it| format!(" in {}", shorten(&it.function)));
            // If all operands are constants, the trail ends here, so show the instruction with its operands.
            let goes_on = executed.condition.is_some() && weight == Weight::Causes;
            let is_whole = !goes_on
                && executed.assignments.iter().all(|it| it.from.iter().all(|it| it.address.is_none()));
            text = format!(
                "`{}`{} {text}",
                self.instruction(&executed, is_whole && weight >= Weight::Explains),
                within.unwrap_or_default()
            );
        }
        if weight >= Weight::Explains {
            row.position = Some(executed.position);
        }
        if weight == Weight::Causes {
            let has_line = matches!(executed.actor, Actor::Thread(_)) || frames.iter().any(Scope::is_users);
            let place = match &story.python_caller {
                Some(caller) if !has_line => caller,
                _ => &row.place,
            };
            story.causes.push(format!("{text}, in {place}"));
        }
        row.remarks.push((weight, text));
        Ok(())
    }
}
