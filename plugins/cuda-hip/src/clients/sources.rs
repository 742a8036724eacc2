//! Keeps the source that a program gives NVRTC, which lies in no file, or in one that is soon deleted.
//!
//! It goes into the user's cache, under the hash of the code that it became. Whenever that code is loaded, in this run
//! or from the program's own cache in a later one, its line table is made to name those files.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use rewarp_api::plugin::{Callback, Reply};

use crate::code::Image;
use crate::context::Cx;
use crate::error::{Code, Result};

pub const CREATE: &str = "nvrtcCreateProgram";
pub const GET_CUBIN: &str = "nvrtcGetCUBIN";
pub const GET_PTX: &str = "nvrtcGetPTX";

/// The name that NVRTC gives a program without one.
const DEFAULT_NAME: &str = "default_program";
const PRIVATE: u32 = 0o700;

pub struct Source {
    name: String,
    text: Vec<u8>,
}

/// The files of each of NVRTC's programs, by its handle. A later one with the same handle replaces it.
pub type Programs = HashMap<u64, Vec<Source>>;

fn folder_of(code: &[u8]) -> Option<PathBuf> {
    let home = || Some(Path::new(&std::env::var_os("HOME")?).join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home)?;
    Some(cache.join("rewarp/sources").join(blake3::hash(code).to_hex().as_str()))
}

/// The plain names in a path. Roots and `..` are dropped, so that it cannot lead out of a folder.
fn names_in(path: &str) -> Vec<Component<'_>> {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn store(folder: &Path, sources: &[Source]) -> io::Result<()> {
    for source in sources {
        let path = folder.join(PathBuf::from_iter(names_in(&source.name)));
        DirBuilder::new().recursive(true).mode(PRIVATE).create(path.parent().unwrap_or(folder))?;
        fs::write(path, &source.text)?;
    }
    Ok(())
}

/// The kept file for a name in a line table, to which the compiler may have added its own folder.
fn kept_file(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    if Path::new(name).is_file() {
        return None;
    }
    let names = names_in(name);
    let tails = (0..names.len()).map(|first| PathBuf::from_iter(&names[first..]));
    tails.flat_map(|tail| folders.iter().map(move |folder| folder.join(&tail))).find(|path| path.is_file())
}

/// The folders with the sources that `image` was compiled from.
pub fn kept_sources(image: &Image) -> Vec<PathBuf> {
    let inputs = image.parts.iter().chain([&image.bytes]);
    inputs.filter_map(|code| folder_of(code)).filter(|folder| folder.is_dir()).collect()
}

/// Has each `.file` directive that names a missing file name the one in these folders.
pub fn point_at(folders: &[PathBuf], ptx: &mut Vec<u8>) {
    if folders.is_empty() {
        return;
    }
    let mut text = String::new();
    for line in String::from_utf8_lossy(ptx).split_inclusive('\n') {
        let name = if line.trim_start().starts_with(".file") { line.split('"').nth(1) } else { None };
        match name.and_then(|name| Some((name, kept_file(folders, name)?))) {
            Some((name, kept)) => text += &line.replacen(&format!("\"{name}\""), &format!("{kept:?}"), 1),
            None => text += line,
        }
    }
    *ptx = text.into_bytes();
}

impl Cx<'_, '_> {
    /// Handles a call to one of the three functions of NVRTC. The real function runs first, and this call is then made
    /// again to keep what it gave.
    pub(super) fn keep_sources(&mut self, symbol: &str, arguments: [u64; 6]) -> Result<Reply> {
        let [first, second, third, fourth, ..] = arguments;
        let Some(&status) = self.call.host.results().first() else {
            let function = self.call.host.own_code()?.ok_or(Code::InvalidValue)?;
            return Ok(Reply::Call(Callback { function, arguments: [first, second, third, fourth] }));
        };
        match symbol {
            _ if status as u32 != 0 => {}
            CREATE => self.note_program(arguments)?,
            _ => self.store_program(first, second)?,
        }
        Ok(Reply::Return(status))
    }

    fn note_program(&mut self, [out, text, name, header_count, headers, header_names]: [u64; 6]) -> Result {
        let handle = self.call.get(out)?;
        self.state.clients.sources.remove(&handle);
        let name = self.call.string(name).ok().filter(|name| !name.is_empty());
        let mut sources =
            vec![Source { name: name.unwrap_or(DEFAULT_NAME.into()), text: self.call.c_bytes(text)? }];
        let count = u64::from(header_count as u32);
        let names: Vec<u64> = self.call.array(header_names, count)?;
        for (name, text) in names.into_iter().zip(self.call.array(headers, count)?) {
            sources.push(Source { name: self.call.string(name)?, text: self.call.c_bytes(text)? });
        }
        self.state.clients.sources.insert(handle, sources);
        Ok(())
    }

    fn store_program(&mut self, program: u64, code: u64) -> Result {
        if let Some(sources) = self.state.clients.sources.get(&program)
            && let Some(folder) = folder_of(&self.image(code)?.bytes)
            && let Err(error) = store(&folder, sources)
        {
            tracing::warn!(%error, ?folder, "the source of code that is compiled at run time is not kept");
        }
        Ok(())
    }
}
