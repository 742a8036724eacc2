//! Finds debug info that is kept in a file of its own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

const DEBUG_ROOT: &str = "/usr/lib/debug";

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
pub fn read_regular(path: &Path) -> Option<Vec<u8>> {
    std::fs::metadata(path).ok().filter(|it| it.is_file() && it.len() > 0)?;
    std::fs::read(path).ok()
}
