//! Turns addresses of device code into the frames that a finding shows, with function, file and line.
//!
//! It also reads the source files that frames name, for the checks that must look at the text of a line.

use std::collections::HashMap;
use std::path::Path;

use rewarp_analysis::DeviceLog;
use rewarp_api::check::Spot;
use rewarp_schema::{ModuleId, Trace};
use rewarp_symbols::{Scope, Symbols, read_regular};

use crate::finding::{Frame, Site};

/// The symbols of device code, read at each module's first use.
pub struct DeviceSymbols<'a> {
    log: &'a DeviceLog,
    modules: HashMap<ModuleId, Symbols>,
}

impl<'a> DeviceSymbols<'a> {
    pub fn new(log: &'a DeviceLog) -> Self {
        DeviceSymbols { log, modules: HashMap::new() }
    }

    pub fn frames(&mut self, spot: &Spot) -> Vec<Frame> {
        let Ok(launch) = self.log.launch(spot.launch) else { return Vec::new() };
        let Ok(module) = self.log.code(launch.module) else { return Vec::new() };
        let symbols = self.modules.entry(launch.module).or_insert_with(|| {
            let image = module.debug_image().unwrap_or_else(|error| {
                tracing::warn!(%error, kernel = &*launch.name, "findings lack the module's lines");
                Vec::new()
            });
            Symbols::parse(&image)
        });
        spot.stack.iter().flat_map(|pc| symbols.frames(pc.0)).map(frame_of).collect()
    }
}

pub fn frame_of(scope: Scope) -> Frame {
    // Python has names such as `<module>`.
    let function =
        if scope.is_python() { scope.function } else { without_template_arguments(&scope.function) };
    Frame { function, site: scope.line.map(|it| Site { file: it.file, line: it.line }) }
}

/// Leaves only the brackets of template arguments, which in libraries fill pages.
pub fn without_template_arguments(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    for character in name.chars() {
        if character == '>' {
            depth = depth.saturating_sub(1);
        }
        if depth == 0 {
            short.push(character);
        }
        let is_operator = short.ends_with("operator<") || short.ends_with("operator<<");
        if character == '<' && !is_operator {
            depth += 1;
        }
    }
    short
}

/// Reads a source or a file of debug info. Prefers the copy in a packed trace.
pub fn read_file(trace: &Trace, path: &Path, most_bytes: u64) -> Option<Vec<u8>> {
    match trace.attachments().ok()?.iter().find(|file| file.path == path) {
        Some(file) if file.contents.len() <= most_bytes => trace.read_blob(&file.contents).ok(),
        None if path.metadata().ok()?.len() <= most_bytes => read_regular(path),
        _ => None,
    }
}
