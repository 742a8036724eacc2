//! The `py` commands: their arguments, and the text that they print.
//!
//! The work is done in `session/python.rs` and `session/python_values.rs`. The comments on [`Command`] are the help
//! that users see.

use std::fmt::Write;
use std::num::NonZeroUsize;

use super::table;
use crate::engine::Output;
use crate::origin::Route;
use crate::python::{Answer, Frame, Request};
use crate::session::python_listing::{describe_frame, heading, source};
use crate::session::{Session, Stack};
use crate::stepping::StepKind;
use crate::target::Side;
use crate::{Error, Result, printable};

/// How many lines `py list` shows on either side of the middle one.
const LIST_CONTEXT: u32 = 5;
/// `py locals` shows the values of a tensor up to this size.
const BRIEF_ELEMENTS: u64 = 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the Python frames. In a kernel, those of its launch
    Bt {
        /// Do not fold the frames of Python's library and of packages
        #[arg(long)]
        all: bool,
    },
    /// Select the caller, past the frames of libraries
    Up,
    /// Select the callee, past the frames of libraries
    Down,
    /// Select any frame by its number, or show the selected one
    Frame { number: Option<usize> },
    /// Show the source around the selected frame's line, or around another
    List { line: Option<u32> },
    /// Show the selected frame's variables
    Locals,
    /// Print the value of a Python expression
    Print { expression: String },
    /// Run to the next line, into your own functions and kernels
    Step,
    /// Run to the next line, over calls
    Next,
    /// Run until the selected frame returns
    Finish,
    /// Go back one line, into your own functions
    ReverseStep,
    /// Go back one line, over calls
    ReverseNext,
    /// Go back to the line that called the selected frame
    ReverseFinish,
    /// Go back to the write of an element; for a tensor, of its first NaN or infinity, else of its first element
    Last { expression: String },
    /// Print where that element's value came from, step by step
    Origin {
        expression: String,
        /// Follow this operand, counted from 1, of the latest operation. Again for the operation before it
        #[arg(long, value_name = "N")]
        operand: Vec<NonZeroUsize>,
        /// Follow the address of the next load that a kernel makes from global or shared memory
        #[arg(long)]
        address: bool,
    },
}

pub fn run(session: &mut Session, command: Command, output: Output) -> Result<String> {
    let mut step = |session: &mut Session, kind, reverse| {
        session.step_python(kind, reverse, output).map(|()| String::new())
    };
    match command {
        Command::Bt { all } => backtrace(&session.python_stack()?, all),
        Command::Up => select_neighbour(session, |selected, count| (selected + 1..count).collect()),
        Command::Down => select_neighbour(session, |selected, _| (0..selected).rev().collect()),
        Command::Frame { number } => select(session, number),
        Command::List { line } => {
            let stack = session.python_stack()?;
            let frame = stack.frame()?;
            source(session, frame, line.unwrap_or(frame.line()), LIST_CONTEXT)
        }
        Command::Locals => {
            let line = |Variable { name, text, .. }| printable(&format!("{name} = {text}")) + "\n";
            Ok(variables(session, None)?.into_iter().map(line).collect())
        }
        Command::Print { expression } => print(session, &expression),
        Command::Step => step(session, StepKind::Into, false),
        Command::Next => step(session, StepKind::Over, false),
        Command::Finish => step(session, StepKind::Out, false),
        Command::ReverseStep => step(session, StepKind::Into, true),
        Command::ReverseNext => step(session, StepKind::Over, true),
        Command::ReverseFinish => step(session, StepKind::Out, true),
        Command::Last { expression } => session.python_last(&expression),
        Command::Origin { expression, operand, address } => {
            let (heading, steps) =
                session.python_origin(&expression, Route { operands: operand.into(), address })?;
            Ok(heading + &table::origin(steps))
        }
    }
}

fn backtrace(stack: &Stack, all: bool) -> Result<String> {
    stack.frame()?;
    let numbered: Vec<_> = stack.frames.iter().enumerate().collect();
    let is_folded =
        |&(index, frame): &(usize, &Frame)| !all && !frame.code.is_users && index != stack.selected;
    let mut text = String::new();
    for run in numbered.chunk_by(|one, next| is_folded(one) && is_folded(next)) {
        let _ = match *run {
            [(first, _), .., (last, outermost)] => {
                writeln!(
                    text,
                    "  #{first}-{last} in libraries, called as {}",
                    printable(&outermost.code.name)
                )
            }
            [(index, frame)] if index == stack.selected => writeln!(text, "* {}", heading(index, frame)),
            _ => writeln!(text, "  {}", heading(run[0].0, run[0].1)),
        };
    }
    Ok(text)
}

/// `py up` and `py down`. From the selected frame's index and the number of frames, `others` gives the frames in that
/// direction, the nearest first.
fn select_neighbour(session: &mut Session, others: fn(usize, usize) -> Vec<usize>) -> Result<String> {
    let stack = session.python_stack()?;
    stack.frame()?;
    let others = others(stack.selected, stack.frames.len());
    let users = others.iter().find(|&&index| stack.frames[index].code.is_users);
    let index =
        users.or(others.first()).ok_or_else(|| Error::refused("there is no Python frame beyond this one"))?;
    select(session, Some(*index))
}

fn select(session: &mut Session, number: Option<usize>) -> Result<String> {
    let count = session.python_stack()?.frames.len();
    if let Some(number) = number.filter(|&number| number >= count) {
        return Err(Error::refused(format!("there is no Python frame {number}; `py bt --all` lists them")));
    }
    session.python_frame = number.or(session.python_frame);
    describe_frame(session)
}

#[derive(serde::Serialize)]
pub struct Variable {
    name: String,
    /// Its value, on one line.
    text: String,
    has_members: bool,
}

/// The selected frame's variables, or the members of the expression `parent`.
pub fn variables(session: &mut Session, parent: Option<&str>) -> Result<Vec<Variable>> {
    let mut variables = Vec::new();
    let request = parent.map_or(Request::Locals, Request::Members);
    for Answer { name, mut text, tensor, has_members, .. } in session.ask_python(request)? {
        if let Some(description) = tensor.filter(|it| it.count() <= BRIEF_ELEMENTS) {
            match session.read_tensor(Side::Cpu, description) {
                Ok(tensor) => text = format!("{text} {}", tensor.show_briefly()),
                Err(error) => text = format!("{text} ({error})"),
            }
        }
        variables.push(Variable { name, text, has_members });
    }
    Ok(variables)
}

fn print(session: &mut Session, expression: &str) -> Result<String> {
    let mut text = String::new();
    for answer in session.ask_python(Request::Value(expression))? {
        match answer.tensor {
            Some(description) => text += &session.read_tensor(Side::Cpu, description)?.show(),
            None => text.extend(answer.text.split('\n').map(|line| printable(line) + "\n")),
        }
        if answer.is_from_copies {
            text += "[computed on the CPU, from copies]\n";
        }
    }
    Ok(text)
}
