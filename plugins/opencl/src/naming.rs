//! Finds the file that a program's source was read from, so that a debugger knows it by that name.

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
    /// The name without `.cl`. Text that the program has appended leaves the lines as they are.
    pub fn of(&mut self, units: &[Unit], thread: Tid) -> Option<String> {
        let [Unit { source, .. }] = units else { return None };
        let matching = nearby_files(thread).into_iter().filter_map(|path| {
            let len = fs::metadata(&path).ok().filter(|it| it.is_file())?.len();
            ((1..=source.len() as u64).contains(&len) && source.starts_with(&fs::read(&path).ok()?))
                .then_some((len, path))
        });
        let name = matching.max()?.1.file_stem()?.to_str()?.to_owned();
        (self.0.entry(name.clone()).or_insert_with(|| source.clone()) == source).then_some(name)
    }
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
    while let Some((folder, depth)) = folders.pop_front().filter(|_| paths.len() < MOST_ENTRIES) {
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
