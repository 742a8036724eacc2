//! Shows a Python frame with the source lines around it. Both a stop and the `py` commands print this.

use std::fmt::Write;
use std::path::Path;

use super::Session;
use crate::python::Frame;
use crate::{Error, Result, printable};

/// How many lines are shown on either side of the line at which a frame has stopped.
const STOP_CONTEXT: u32 = 2;

/// A frame as one row of a backtrace.
pub fn heading(index: usize, frame: &Frame) -> String {
    printable(&format!("#{index} {} at {}:{}", frame.code.name, frame.code.file, frame.line()))
}

/// The selected frame, and a few lines of its source.
pub fn describe_frame(session: &mut Session) -> Result<String> {
    let stack = session.python_stack()?;
    let frame = stack.frame()?;
    let lines =
        source(session, frame, frame.line(), STOP_CONTEXT).unwrap_or_else(|error| format!("{error}\n"));
    Ok(format!("{}\n{lines}", heading(stack.selected, frame)))
}

/// The numbered lines of the frame's file, from `context` before line `middle` to as many after it.
pub fn source(session: &Session, frame: &Frame, middle: u32, context: u32) -> Result<String> {
    let file = &frame.code.file;
    let missing = || Error::refused(format!("{file:?} is neither in the trace nor on this machine"));
    let bytes = session.scratch.source(Path::new(file)).ok_or_else(missing)?;
    let mut text = String::new();
    for (number, line) in (1u32..).zip(String::from_utf8_lossy(&bytes).lines()) {
        if number.abs_diff(middle) <= context {
            let arrow = if number == frame.line() { "->" } else { "" };
            let _ = writeln!(text, "{arrow:2} {number:<4} {}", printable(&line.replace('\t', "    ")));
        }
    }
    Ok(text)
}
