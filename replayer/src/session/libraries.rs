//! Spares a debugger the host's libraries while the user works only in Python.
//!
//! A debugger keeps an internal breakpoint that stops it at each library that is loaded, and then reads the library's
//! symbols. For a framework that takes longer than the replay. So if all the user's host breakpoints are in Python, a
//! run passes the internal ones, and at a Python line the list of libraries grows only by those on the stack. The
//! script asks for the rest when a command needs them.

use super::Session;
use crate::symbols::return_addresses;
use crate::target::Side;

impl Session {
    /// Whether the motion in progress can stop on the host only at Python's lines.
    pub(super) fn is_in_python_only(&self) -> bool {
        self.run.only_python && !self.triggers.python.is_empty()
    }

    /// Decides which libraries the CPU target lists. Call this at each stop, before the debugger is told of it.
    pub(super) fn choose_libraries(&mut self, is_python_line: bool) {
        self.listed_files = None;
        if !is_python_line || !self.is_in_python_only() {
            return;
        }
        let process = self.engine.process();
        let mut addresses = return_addresses(process, &mut self.symbols, &|path| self.scratch.copy_of(path));
        addresses.extend(self.views[Side::Cpu as usize].libraries.iter().map(|known| known.dynamic));
        let mut mappings = process.mappings();
        mappings.retain(|it| addresses.iter().any(|address| address.wrapping_sub(it.start.0) < it.len));
        self.listed_files = Some(mappings.into_iter().filter_map(|mapping| mapping.path).collect());
    }

    /// Leaves the last stop pending again, so that the debugger learns of all libraries when it picks that up.
    pub fn list_all_libraries(&mut self) {
        if self.listed_files.take().is_some() {
            let view = &mut self.views[Side::Cpu as usize];
            view.pending = Some(view.report.reason.clone());
        }
    }
}
