//! The records that open and close a trace, and the files that it holds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::generated::common_capnp::{end, header, stored_file};
use crate::message::Message;
use crate::{Blob, Error};

/// What was recorded, where and when.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The release that wrote the trace.
    pub recorder: String,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub directory: PathBuf,
    /// Seconds since 1970.
    pub started: u64,
    /// The names of the environment variables that look like secrets. They are noted only for `record --last`, whose
    /// trace may lose the start of the run.
    pub secret_variables: Vec<String>,
}

impl Header {
    /// The header for a recording of `command` that starts here and now.
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            recorder: env!("CARGO_PKG_VERSION").to_owned(),
            command,
            directory: std::env::current_dir().unwrap_or_default(),
            started: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            secret_variables: Vec::new(),
        }
    }
}

/// How a recording ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Exited(i32),
    Signaled(i32),
    /// rewarp stopped the program, for this reason.
    Failed(String),
}

/// A file that the program mapped, or the outline of a large one. The path is the recorded machine's, and is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredFile {
    pub path: PathBuf,
    pub contents: Blob,
}

/// The last frame of a complete trace.
pub(crate) struct End {
    pub outcome: Outcome,
    pub index: Vec<u8>,
}

impl Message for Header {
    type Schema = header::Owned;

    fn write(&self, mut to: header::Builder<'_>) {
        to.set_recorder(&self.recorder);
        to.set_directory(self.directory.as_os_str().as_bytes());
        to.set_started(self.started);
        let mut names = to.reborrow().init_secret_variables(self.secret_variables.len() as u32);
        for (i, name) in self.secret_variables.iter().enumerate() {
            names.set(i as u32, name);
        }
        let mut command = to.init_command(self.command.len() as u32);
        for (i, word) in self.command.iter().enumerate() {
            command.set(i as u32, word.as_bytes());
        }
    }

    fn read(from: header::Reader<'_>) -> Result<Self, Error> {
        let command = from.get_command()?.iter().map(|word| Ok(OsStr::from_bytes(word?).to_owned()));
        let names = from.get_secret_variables()?.iter().map(|name| Ok(name?.to_string()?));
        Ok(Self {
            secret_variables: names.collect::<Result<_, Error>>()?,
            recorder: from.get_recorder()?.to_string()?,
            command: command.collect::<Result<_, Error>>()?,
            directory: OsStr::from_bytes(from.get_directory()?).into(),
            started: from.get_started(),
        })
    }
}

impl Message for StoredFile {
    type Schema = stored_file::Owned;

    fn write(&self, mut to: stored_file::Builder<'_>) {
        to.set_path(self.path.as_os_str().as_bytes());
        self.contents.write(to.init_contents());
    }

    fn read(from: stored_file::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            path: OsStr::from_bytes(from.get_path()?).into(),
            contents: Blob::read(from.get_contents()?)?,
        })
    }
}

impl Message for End {
    type Schema = end::Owned;

    fn write(&self, mut to: end::Builder<'_>) {
        match &self.outcome {
            Outcome::Exited(code) => to.set_exited(*code),
            Outcome::Signaled(signal) => to.set_signaled(*signal),
            Outcome::Failed(reason) => to.set_failed(reason),
        }
        to.set_index(&self.index);
    }

    fn read(from: end::Reader<'_>) -> Result<Self, Error> {
        let outcome = match from.which()? {
            end::Exited(code) => Outcome::Exited(code),
            end::Signaled(signal) => Outcome::Signaled(signal),
            end::Failed(reason) => Outcome::Failed(reason?.to_string()?),
        };
        Ok(Self { outcome, index: from.get_index()?.to_vec() })
    }
}
