//! Compares what one launch prints in two runs.
//!
//! A trace has the program's output, but not which launch made it. So both launches are re-executed, unless their
//! code cannot print. The order of lines is the schedule's, and does not count.

use std::collections::HashMap;

use rewarp_api::isa::{Goal, Stop};
use rewarp_schema::Blob;

use crate::LogError;
use crate::boundary::Boundary;

/// In every instruction set, the name of the function that prints has this in it.
const PRINTF: &[u8] = b"printf";

#[derive(Default)]
pub(super) struct Printers {
    /// For each run, the digest of each module's code, if that may print.
    known: [HashMap<Blob, Option<blake3::Hash>>; 2],
}

impl Printers {
    /// A line that only the first run prints, and one that only the second does. `None` if they print the same.
    pub fn compare(
        &mut self,
        sides: [&Boundary<'_>; 2],
        has_same_memory: bool,
    ) -> Result<Option<[Option<String>; 2]>, LogError> {
        let codes = [self.printing_code(0, sides[0])?, self.printing_code(1, sides[1])?];
        if codes == [None, None] {
            return Ok(None);
        }
        if has_same_memory
            && codes[0] == codes[1]
            && sides[0].launch.launch.decoded() == sides[1].launch.launch.decoded()
        {
            return Ok(None);
        }
        let [Some(left), Some(right)] = sides.map(output) else {
            tracing::info!(
                "launch {} cannot be re-executed, so what it prints is unknown",
                sides[0].launch.index
            );
            return Ok(None);
        };
        let lines = [first_unmatched(&left, &right), first_unmatched(&right, &left)];
        Ok(if lines == [None, None] { None } else { Some(lines) })
    }

    /// The digest of the launch's module, or `None` if that module cannot print.
    fn printing_code(&mut self, run: usize, side: &Boundary<'_>) -> Result<Option<blake3::Hash>, LogError> {
        let log = side.parts().log;
        let code = &log.module(side.launch.module)?.code;
        if let Some(&known) = self.known[run].get(code) {
            return Ok(known);
        }
        let bytes = log.trace().read_blob(code)?;
        let may_print = bytes.windows(PRINTF.len()).any(|window| window == PRINTF);
        let digest = if may_print { Some(blake3::hash(&bytes)) } else { None };
        self.known[run].insert(code.clone(), digest);
        Ok(digest)
    }
}

/// Re-executes a launch, and returns what it prints. Returns `None` if it cannot be run to its end.
fn output(side: &Boundary<'_>) -> Option<String> {
    let launch = side.launch;
    let module = side.parts().log.code(launch.module).ok()?;
    let mut execution = module.begin(&launch.launch.decoded(), side.before.clone()).ok()?;
    if execution.run(&Goal { until: Some(launch.step_limit()), ..Goal::default() }) != Stop::Finished {
        return None;
    }
    Some(String::from_utf8_lossy(&execution.printed().stdout).into_owned())
}

/// The first line that `text` has more often than `other`.
fn first_unmatched(text: &str, other: &str) -> Option<String> {
    let mut unused = HashMap::<&str, usize>::new();
    for line in other.lines() {
        *unused.entry(line).or_default() += 1;
    }
    for line in text.lines() {
        match unused.get_mut(line) {
            Some(count @ 1..) => *count -= 1,
            _ => return Some(line.into()),
        }
    }
    None
}
