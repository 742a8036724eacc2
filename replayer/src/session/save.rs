//! Saves what a session shows as a core, without its secrets.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rewarp_analysis::secrets::{self, Secret};
use rewarp_schema::HostAddr;

use super::{Reason, Session};
use crate::core::{Extras, Moment};
use crate::engine::Process;
use crate::python::tensors_for_core;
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

fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.map_err(Error::system(format!("create {path:?}")))
}

impl Session {
    pub fn save_core(&mut self, path: &Path, keeps_secrets: bool) -> Result<()> {
        self.forget_interrupt();
        let secrets = self.secrets()?;
        let unwanted = if keeps_secrets { &[] } else { &secrets[..] };
        let file = create(path)?;
        if let Err(error) = self.write_core(file, unwanted) {
            if let Err(error) = std::fs::remove_file(path) {
                tracing::warn!("a part of a core stays at {path:?}: {error}");
            }
            return Err(error);
        }
        if secrets.is_empty() {
            return Ok(());
        }
        let names = secrets::names(&secrets);
        self.note(if keeps_secrets {
            format!("[the core keeps what looks like secrets: {names}]")
        } else if self.engine.timeline().is_some() {
            format!("[secrets that were overwritten in the core: {names}]")
        } else {
            format!(
                "[secrets that were overwritten in the core, but not what the program made of them: {names}]"
            )
        });
        Ok(())
    }

    /// Writes the core. A recording with `unwanted` secrets is replayed again without them, and that replay is saved.
    fn write_core(&mut self, file: File, unwanted: &[Secret]) -> Result<()> {
        let signal =
            if let Reason::Signal(signal) = self.report(Side::Cpu).reason { signal } else { libc::SIGSTOP };
        if let Some(timeline) = self.engine.timeline()
            && !unwanted.is_empty()
        {
            return Moment::same_as(timeline, self.focus.lane, signal, unwanted)?.write_core(file);
        }
        let callers = self.launch_callers()?;
        let tensors = match self.engine.timeline_mut() {
            Ok(timeline) => tensors_for_core(timeline, &self.scratch, &mut self.symbols),
            Err(_) => self.engine.saved_tensors().to_vec(),
        };
        let extras = Extras { callers, tensors };
        crate::core::write(&*self.engine, &self.scratch, self.focus.lane, extras, signal, unwanted, file)
    }

    fn secrets(&self) -> Result<Vec<Secret>> {
        match self.engine.timeline() {
            Some(timeline) => Ok(secrets::find(timeline.log().trace())?),
            None => Ok(secrets::find_in_strings(&initial_strings(self.engine.process()))),
        }
    }
}
