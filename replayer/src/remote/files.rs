//! Lets a debugger on another machine read the program and its libraries, and no other file.
//!
//! It answers the protocol's `vFile` packets, for reading only.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use super::framing::{MOST_PACKET_BYTES, escape};
use super::packet::number;
use crate::target::Target;

/// The replies for `ENOENT` and `EBADF`.
const NO_SUCH_FILE: &[u8] = b"F-1,2";
const BAD_DESCRIPTOR: &[u8] = b"F-1,9";

/// The files that one debugger has opened, each numbered by its index. A file keeps its number when it is closed.
#[derive(Default)]
pub struct Files(Vec<std::path::PathBuf>);

impl Files {
    pub fn answer(&mut self, target: &dyn Target, request: &str) -> Option<Vec<u8>> {
        let (operation, arguments) = request.split_once(':')?;
        let arguments: Vec<_> = arguments.split(',').collect();
        Some(match (operation, &arguments[..]) {
            ("setfs" | "close", _) => "F0".into(),
            ("open", [name, "0", _]) => {
                self.open(target, name).map_or(NO_SUCH_FILE.into(), |it| format!("F{it:x}").into())
            }
            ("open", _) => NO_SUCH_FILE.into(),
            ("pread", [file, len, offset]) => self.read(file, len, offset).unwrap_or(BAD_DESCRIPTOR.into()),
            _ => return None,
        })
    }

    fn open(&mut self, target: &dyn Target, name: &str) -> Option<usize> {
        let name = hex::decode(name).ok()?;
        let mut known = target.libraries().into_iter().map(|it| it.path).chain(target.executable());
        let path = known.find(|path| path.as_os_str().as_bytes() == name)?;
        self.0.iter().position(|it| *it == path).or_else(|| {
            self.0.push(path);
            Some(self.0.len() - 1)
        })
    }

    fn read(&self, file: &str, len: &str, offset: &str) -> Option<Vec<u8>> {
        let mut bytes = vec![0; number(len)?.min(MOST_PACKET_BYTES as u64 / 2 - 16) as usize];
        let len = File::open(self.0.get(number(file)? as usize)?)
            .ok()?
            .read_at(&mut bytes, number(offset)?)
            .ok()?;
        Some([format!("F{len:x};").into(), escape(&bytes[..len])].concat())
    }
}
