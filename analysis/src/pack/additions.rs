//! Gathers the source files and the separate debug info that a trace refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rewarp_schema::Trace;
use rewarp_symbols::{debug_file, is_toolkit_file, read_regular};

use super::sources;
use crate::{DeviceLog, LogError};

const SOURCE_EXTENSIONS: &str = "c cc cpp cxx c++ h hh hpp hxx inc inl ipp tcc def cu cuh hip cl ptx s asm py pyx pxd rs go zig jl f f90 f03 cuf";
const SOURCE_LIMIT: u64 = 64 << 20;

/// The files of this machine that a trace refers to.
#[derive(Default)]
pub struct Additions {
    /// By the paths under which the debugger will look for them.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// The sources that are newer than the recording.
    pub changed: Vec<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
}

/// Finds the files that the trace lacks. Those of the system and of toolkits are included only if `with_system` is
/// set. `sources` are further files that the caller knows of.
pub(super) fn gather(
    trace: &Arc<Trace>,
    mut sources: BTreeSet<PathBuf>,
    with_system: bool,
) -> Result<Additions, LogError> {
    let present: BTreeSet<PathBuf> = trace.attachments()?.into_iter().map(|file| file.path).collect();
    let is_wanted = |path: &PathBuf| (with_system || !is_toolkit_file(path)) && !present.contains(path);
    let mut additions = Additions::default();
    for file in trace.files()?.into_iter().filter(|file| is_wanted(&file.path)) {
        let elf = trace.read_blob(&file.contents)?;
        match debug_file(&file.path, &elf, read_regular) {
            Some((path, debug_info)) if !present.contains(&path) => {
                sources.extend(sources::of_elf(&debug_info));
                additions.files.insert(path, debug_info);
            }
            _ => sources.extend(sources::of_elf(&elf)),
        }
    }
    for log in DeviceLog::open_all(trace)? {
        for module in log.modules() {
            sources.extend(sources::of_module(&log, module.id));
        }
    }
    let is_own = rewarp_host::is_own_trace(trace.file_metadata());
    for path in sources.into_iter().filter(is_wanted) {
        let source = trace.header().directory.join(&path);
        if is_own || looks_like_source(&source) {
            additions.add_source(trace, path);
        } else if source.is_file() {
            let why = "it does not look like source code, and the trace was not recorded here; pack it where it was";
            additions.unreadable.push((source, io::Error::other(why)));
        }
    }
    Ok(additions)
}

/// Whether a file may be packed as a source. A trace from elsewhere can name any file of this machine, such as a
/// private key.
fn looks_like_source(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    SOURCE_EXTENSIONS.split(' ').any(|known| extension == known)
        || path.starts_with("/usr/include") && !path.components().any(|part| part == Component::ParentDir)
}

impl Additions {
    fn add_source(&mut self, trace: &Trace, path: PathBuf) {
        let source = trace.header().directory.join(&path);
        let metadata = match source.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.len() <= SOURCE_LIMIT => metadata,
            _ => return tracing::info!("{source:?} is left out: it is missing, or too large for a source"),
        };
        let started = trace.header().started;
        if started > 0 && metadata.mtime() > started as i64 {
            self.changed.push(source.clone());
        }
        match fs::read(&source) {
            Ok(bytes) => {
                self.files.insert(path, bytes);
            }
            Err(error) => self.unreadable.push((source, error)),
        }
    }
}
