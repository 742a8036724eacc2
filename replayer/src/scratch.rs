//! A private folder with the sockets, and with the files that a debugger needs to read.
//!
//! A debugger reads programs, libraries and sources from disk, but a trace holds its own copies. [`Scratch`] writes
//! each out when it is first asked for. A trace may be hostile, so its names and paths are never used as they are.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rewarp_schema::{Blob, Trace};
use rewarp_symbols::{own_debug_file, read_regular};

use crate::folder::Folder;
use crate::outline::mark_absent_sections;
use crate::{Error, Result};

pub struct Scratch {
    pub folder: Folder,
    /// The debugger that reads the files is GDB.
    pub is_for_gdb: bool,
    trace: Option<Arc<Trace>>,
    /// The mapped files by recorded path, each with a number of its own.
    files: HashMap<PathBuf, (usize, Blob)>,
    /// Source text that a running program has given its runtime.
    attached: Vec<(PathBuf, Vec<u8>)>,
}

/// A name from a trace, made safe for a path, a packet and a terminal.
pub fn plain_name(name: &str) -> String {
    let plain = |character: char| {
        if character.is_alphanumeric() || "+-._".contains(character) { character } else { '_' }
    };
    let name: String = name.trim_start_matches('.').chars().map(plain).take(60).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

fn packed_or_local(trace: &Trace, path: &Path) -> Option<Vec<u8>> {
    let packed = trace.attachments().ok()?.into_iter().find(|it| it.path == path);
    packed.map_or_else(|| read_regular(path), |it| trace.read_blob(&it.contents).ok())
}

/// Puts a file's separate debug info where debuggers look for that of its copy.
fn copy_debug_info(trace: &Trace, recorded: &Path, copy: &Path) -> Option<()> {
    let read = |path: &Path| packed_or_local(trace, path);
    let (path, contents) = own_debug_file(recorded, &read_regular(copy)?, read)?;
    let folder = copy.with_file_name(".debug");
    fs::create_dir_all(&folder).ok()?;
    fs::write(folder.join(path.file_name()?), contents).ok()
}

fn open_to_patch(copy: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).open(copy)
}

/// Gives a large copy a build ID. The ID holds `number`, which is unique in the session, and a hash of the copy's path,
/// which differs between sessions.
fn identify(copy: &Path, number: usize) -> std::io::Result<()> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(copy);
    let id = u128::from(hash) << u64::BITS | number as u128;
    crate::build_id::add_if_large(&open_to_patch(copy)?, &id.to_le_bytes())
}

impl Scratch {
    /// For a program that runs on this machine, whose files are where it says.
    pub fn of_this_machine() -> Result<Self> {
        Ok(Self {
            folder: Folder::new()?,
            is_for_gdb: false,
            trace: None,
            files: HashMap::new(),
            attached: Vec::new(),
        })
    }

    pub fn is_this_machines(&self) -> bool {
        self.trace.is_none()
    }

    pub fn of_trace(trace: Arc<Trace>) -> Result<Self> {
        let files = rewarp_host::replay::files(&trace)?;
        Self::of_files(trace, files)
    }

    pub fn of_files(trace: Arc<Trace>, files: Vec<(PathBuf, Blob)>) -> Result<Self> {
        let files =
            files.into_iter().enumerate().map(|(number, (path, blob))| (path, (number, blob))).collect();
        Ok(Self {
            folder: Folder::new()?,
            is_for_gdb: false,
            trace: Some(trace),
            files,
            attached: Vec::new(),
        })
    }

    /// Writes out the files that `rewarp pack` added, under a folder that stands for `/`. Returns that folder if it has
    /// any files, or if a running program may add some.
    pub fn unpack_attachments(&self) -> Result<Option<PathBuf>> {
        let root = self.folder.path("attached");
        let Some(trace) = &self.trace else {
            return fs::create_dir_all(&root).map(|()| Some(root)).map_err(Error::system("make a folder"));
        };
        for file in if root.exists() { Vec::new() } else { trace.attachments()? } {
            self.unpack(&file.path, &trace.read_blob(&file.contents)?);
        }
        Ok(Some(root).filter(|root| root.is_dir()))
    }

    /// The sources and debug info that came with the trace, or from the running program.
    pub fn attachments(&self) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let Some(trace) = &self.trace else { return Ok(self.attached.clone()) };
        trace.attachments()?.into_iter().map(|it| Ok((it.path, trace.read_blob(&it.contents)?))).collect()
    }

    /// A source file, as it was packed or else as this machine has it.
    pub fn source(&self, path: &Path) -> Option<Vec<u8>> {
        match &self.trace {
            Some(trace) => packed_or_local(trace, &trace.header().directory.join(path)),
            None => read_regular(path),
        }
    }

    pub fn attach(&mut self, path: PathBuf, contents: Vec<u8>) {
        self.unpack(&path, &contents);
        self.attached.push((path, contents));
    }

    fn unpack(&self, path: &Path, contents: &[u8]) {
        let mut inside = PathBuf::new();
        for component in path.components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => _ = inside.pop(),
                _ => {}
            }
        }
        if let Err(error) = self.folder.write(Path::new("attached").join(inside), contents) {
            tracing::warn!("a source is unavailable: {error}");
        }
    }

    /// Writes out a file that the program mapped, the first time that it is asked for.
    ///
    /// Each has a folder to itself, so that no other file of the trace can pass for a script beside it.
    pub fn copy_of(&self, recorded: &Path) -> Option<PathBuf> {
        let Some(trace) = &self.trace else {
            return if recorded.is_file() { Some(recorded.into()) } else { None };
        };
        let (number, blob) = self.files.get(recorded)?;
        let Some(Component::Normal(name)) = recorded.components().next_back() else { return None };
        let path = self.folder.path(format!("host/{number}/{}", plain_name(&name.to_string_lossy())));
        if !path.exists() {
            fs::create_dir_all(path.parent()?).ok()?;
            if let Err(error) = trace.copy_blob(blob, &File::create(&path).ok()?) {
                tracing::warn!("{} cannot be shown to the debugger: {error}", recorded.display());
                return fs::remove_file(&path).ok().and(None);
            }
            if self.is_for_gdb
                && let Err(error) = open_to_patch(&path).and_then(|copy| mark_absent_sections(&copy))
            {
                tracing::info!("GDB may warn of {}: {error}", recorded.display());
            }
            if let Err(error) = identify(&path, *number) {
                tracing::info!("LLDB may be slow to load {}: {error}", recorded.display());
            }
            if copy_debug_info(trace, recorded, &path).is_none() {
                tracing::debug!("{} has no separate debug info", recorded.display());
            }
        }
        Some(path)
    }
}
