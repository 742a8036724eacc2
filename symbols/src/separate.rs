//! Finds debug info that is kept in a file of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use object::Object;

const DEBUG_ROOT: &str = "/usr/lib/debug";
const MOST_BYTES: u64 = 16 << 30;

/// The separate debug info of the ELF file that was at `path`: where a debugger looks for it first, and its bytes.
pub fn debug_file(
    path: &Path,
    bytes: &[u8],
    read: impl Fn(&Path) -> Option<Vec<u8>>,
) -> Option<(PathBuf, Vec<u8>)> {
    let elf = object::File::parse(bytes).ok()?;
    let folder = path.parent()?;
    let id = elf.build_id().ok().flatten().filter(|id| id.len() > 1);
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let by_id = id
        .map(|id| PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(&id[..1]), hex(&id[1..]))));
    let link = elf
        .gnu_debuglink()
        .ok()
        .flatten()
        .and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
    let folders =
        [folder.into(), folder.join(".debug"), Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)];
    let by_link: Vec<_> =
        link.iter().flat_map(|name| folders.iter().map(move |it: &PathBuf| it.join(name))).collect();
    let matches = |bytes: &Vec<u8>| {
        object::File::parse(&**bytes)
            .is_ok_and(|it| it.has_debug_symbols() && it.build_id().ok().flatten() == id)
    };
    let found = by_link.iter().chain(&by_id).find_map(|it| read(it).filter(matches))?;
    Some((by_link.into_iter().chain(by_id).next()?, found))
}

/// Like [`debug_file`], but only beside the file. The system's debug info is large, and has none of the user's lines.
pub fn own_debug_file(
    path: &Path,
    bytes: &[u8],
    read: impl Fn(&Path) -> Option<Vec<u8>>,
) -> Option<(PathBuf, Vec<u8>)> {
    debug_file(path, bytes, |it| if it.starts_with(DEBUG_ROOT) { None } else { read(it) })
}

/// Reads a file of this machine, unless it is a device or a pipe, which might never end.
///
/// A recording's copy of a large library is mostly holes. Those are skipped, and so take no memory.
pub fn read_regular(path: &Path) -> Option<Vec<u8>> {
    let len = std::fs::metadata(path).ok().filter(|it| it.is_file() && it.len() > 0)?.len();
    let file = File::open(path).ok()?;
    if len > MOST_BYTES {
        tracing::warn!(?path, "a file is too large to be read");
        return None;
    }
    let mut bytes = vec![0; len as usize];
    let mut end = 0;
    loop {
        let start = match lseek(&file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Some(bytes),
            found => found.ok()?,
        };
        end = lseek(&file, start, Whence::SeekHole).ok()?;
        file.read_exact_at(bytes.get_mut(start as usize..end as usize)?, start as u64).ok()?;
    }
}
