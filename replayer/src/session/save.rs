//! Saves what a session shows as a core, and names the secrets in it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rewarp_analysis::secrets::{self, Secret};
use rewarp_schema::HostAddr;

use super::{Reason, Session};
use crate::core::Extras;
use crate::engine::Process;
use crate::python::named_tensors;
use crate::target::{Side, auxiliary};
use crate::{Error, Result};

/// The kernel allows no larger initial stack.
const MOST_STRING_BYTES: u64 = 16 << 20;

/// The program's arguments and environment. The kernel puts them on the stack between `AT_RANDOM` and `AT_EXECFN`.
fn initial_strings(process: &dyn Process) -> Vec<u8> {
    let auxv = process.auxv();
    let start = auxiliary(&auxv, libc::AT_RANDOM).unwrap_or_default();
    let end = auxiliary(&auxv, libc::AT_EXECFN).unwrap_or_default();
    let mut strings = vec![0; end.saturating_sub(start).min(MOST_STRING_BYTES) as usize];
    let len = process.read(HostAddr(start), &mut strings);
    strings.truncate(len);
    strings
}

impl Session {
    pub fn save_core(&mut self, path: &Path) -> Result<()> {
        let callers = self.launch_callers()?;
        let tensors = match self.engine.timeline_mut() {
            Ok(timeline) => named_tensors(timeline, &self.scratch, &mut self.symbols),
            Err(_) => self.engine.saved_tensors().to_vec(),
        };
        let secrets = self.secrets()?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let signal =
            if let Reason::Signal(signal) = self.report(Side::Cpu).reason { signal } else { libc::SIGSTOP };
        let file = file.map_err(Error::system(format!("create {path:?}")))?;
        crate::core::write(
            &*self.engine,
            &self.scratch,
            self.focus.lane,
            Extras { callers, tensors },
            signal,
            file,
        )?;

        let held = File::open(path).and_then(|core| secrets::held_by(core, secrets));
        let held = held.map_err(Error::system(format!("search {path:?} for secrets")))?;
        if !held.is_empty() {
            let names = secrets::names(&held);
            self.note(format!(
                "[the core holds what looks like secrets: {names}. A core of a packed trace has them overwritten]"
            ));
        }
        Ok(())
    }

    fn secrets(&self) -> Result<Vec<Secret>> {
        match self.engine.timeline() {
            Some(timeline) => Ok(secrets::find(timeline.log().trace())?),
            None => Ok(secrets::find_in_strings(&initial_strings(self.engine.process()))),
        }
    }
}
