//! Finds the file that a program's source was read from, so that a debugger knows it by that name.
//!
//! OpenCL is given only the text. So this looks for a nearby `.cl` file that the text begins with, and breakpoints
//! can then be set in that file.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rewarp_schema::Tid;

use crate::program::Unit;

const MOST_DEPTH: u32 = 2;
const MOST_ENTRIES: usize = 4096;

/// The source that each name has been given to.
#[derive(Default)]
pub struct Names(HashMap<String, Vec<u8>>);

impl Names {
    /// The name, without `.cl`, of the longest nearby file that the source begins with. Text that the program has
    /// appended leaves that file's lines as they are. `None` if there is no such file, or another source has its name.
    pub fn of(&mut self, units: &[Unit], thread: Tid) -> Option<String> {
        let [Unit { source, .. }] = units else { return None };
        let texts = nearby_files(thread)
            .into_iter()
            .filter_map(|path| Some((length_as_prefix(&path, source)?, path)));
        let (_, longest) = texts.max()?;
        let name = longest.file_stem()?.to_str()?.to_owned();
        let owner = self.0.entry(name.clone()).or_insert_with(|| source.clone());
        if owner == source { Some(name) } else { None }
    }
}

/// The length of the file, if `source` begins with it.
fn length_as_prefix(path: &Path, source: &[u8]) -> Option<u64> {
    let metadata = fs::metadata(path).ok()?;
    let may_fit = metadata.is_file() && (1..=source.len() as u64).contains(&metadata.len());
    if may_fit && source.starts_with(&fs::read(path).ok()?) { Some(metadata.len()) } else { None }
}

/// The `.cl` files on the command line, and in and below the program's own folder and the one it runs in.
fn nearby_files(thread: Tid) -> Vec<PathBuf> {
    let process = PathBuf::from(format!("/proc/{thread}"));
    let here = process.join("cwd");
    let words = fs::read(process.join("cmdline")).unwrap_or_default();
    let mut paths: Vec<_> =
        words.split(|&byte| byte == 0).map(|word| here.join(OsStr::from_bytes(word))).collect();
    let home = fs::read_link(process.join("exe")).ok().and_then(|exe| exe.parent().map(Path::to_path_buf));
    let mut folders: VecDeque<_> = [here].into_iter().chain(home).map(|folder| (folder, 0)).collect();
    while paths.len() < MOST_ENTRIES
        && let Some((folder, depth)) = folders.pop_front()
    {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES) {
            if depth < MOST_DEPTH && entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.push_back((entry.path(), depth + 1));
            }
            paths.push(entry.path());
        }
    }
    paths.retain(|path| path.extension().is_some_and(|it| it == "cl"));
    paths
}
