//! The documents that a debugger reads in pieces: registers, the auxiliary vector, the program and its libraries.

use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

use gdbstub::common::Pid;
use gdbstub::target::ext::libraries::{Libraries, LibrariesSvr4};
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverride;
use gdbstub::target::ext::{auxv, exec_file};

use super::{Outcome, Stub};
use crate::target::{Side, describe};

fn first(buffer: &mut [u8], len: usize) -> &mut [u8] {
    let len = len.min(buffer.len());
    &mut buffer[..len]
}

impl Stub<'_> {
    fn library_list(&self, offset: u64, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, into, |target| {
            let list = if self.side == Side::Cpu { "library-list-svr4" } else { "library-list" };
            let mut xml = format!(r#"<{list} version="1.0">"#);
            for it in target.libraries() {
                let name = it
                    .path
                    .to_string_lossy()
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('"', "&quot;");
                let _ = match self.side {
                    Side::Cpu => write!(
                        xml,
                        r#"<library name="{name}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>"#,
                        it.link_map, it.base, it.dynamic
                    ),
                    Side::Gpu => {
                        write!(xml, r#"<library name="{name}"><section address="{:#x}"/></library>"#, it.base)
                    }
                };
            }
            Some(format!("{xml}</{list}>").into())
        })
    }
}

impl TargetDescriptionXmlOverride for Stub<'_> {
    fn target_description_xml(&self, _: &[u8], offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| {
            Some(describe(target.triple(), target.registers()).into())
        })
    }
}

impl auxv::Auxv for Stub<'_> {
    fn get_auxv(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| target.auxv())
    }
}

impl exec_file::ExecFile for Stub<'_> {
    fn get_exec_file(&self, _: Option<Pid>, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.piece(offset, first(into, len), |target| Some(target.executable()?.into_os_string().into_vec()))
    }
}

impl LibrariesSvr4 for Stub<'_> {
    fn get_libraries_svr4(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.library_list(offset, first(into, len))
    }
}

impl Libraries for Stub<'_> {
    fn get_libraries(&self, offset: u64, len: usize, into: &mut [u8]) -> Outcome<usize> {
        self.library_list(offset, first(into, len))
    }
}
