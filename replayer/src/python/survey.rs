//! Lists the Python modules of a replay that has started at a keyframe, and so has not seen them load.
//!
//! It searches the process's heap for code objects, and groups them by file. Breakpoints need that list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use rewarp_host::replay::{Machine, Moment, Options};
use rewarp_schema::Trace;

use super::index::{Function, Module};
use super::{CodeIndex, Interpreter, may_be_interpreter, with_reader};
use crate::Result;

/// One module for each file that has code in memory now.
pub fn modules(machine: &Machine, interpreter: &Interpreter) -> Vec<Module> {
    let heap = machine.private_pages().unwrap_or_else(|error| {
        tracing::warn!(%error, "breakpoints do not work in Python code that was loaded before the keyframe");
        Vec::new()
    });
    let mappings = machine.mappings();
    let code = interpreter.image.code.start.wrapping_add(interpreter.bias);
    let path = mappings.iter().find(|it| code.wrapping_sub(it.start.0) < it.len).map(|it| &it.path);
    let own: Vec<_> = mappings.iter().filter(|it| Some(&it.path) == path).collect();
    let Some((first, last)) = own.first().zip(own.last()) else { return Vec::new() };

    let mut files = BTreeMap::<_, Vec<_>>::new();
    with_reader(machine, interpreter, |reader| {
        for code in reader.codes_in(&heap, first.start.0..last.start.0 + last.len) {
            // Code that was made from a string has no file to set a breakpoint in.
            if !code.file.starts_with('<') {
                let loop_heads = reader.possible_loop_heads(&code);
                files.entry(code.file.clone()).or_default().push(Function { code, loop_heads });
            }
        }
    });
    let module = |(file, functions)| Module {
        moment: Moment::default(),
        file,
        functions: Some(functions),
        is_whole: false,
    };
    files.into_iter().map(module).collect()
}

/// The Python files that had been loaded when a trace that begins in mid-run begins.
pub fn files_at_opening(trace: &Arc<Trace>) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    if !trace.files()?.iter().any(|file| may_be_interpreter(&file.path)) {
        return Ok(files);
    }
    for &pid in trace.opening().iter().flat_map(|opening| &opening.processes) {
        let machine = Machine::start(trace.clone(), Options { process: Some(pid), ..Options::default() })?;
        let mut index = CodeIndex::of(trace)?;
        index.look_after_jump(&machine);
        files.extend(index.modules.into_iter().map(|module| PathBuf::from(module.file)));
    }
    Ok(files)
}
