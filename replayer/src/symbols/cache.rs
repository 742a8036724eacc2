//! Finds the symbols for an address of either target, and keeps them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rewarp_host::replay::Mapping;
use rewarp_schema::{CodeAddr, ModuleId};

use super::{Loaded, Symbols, read_regular};
use crate::engine::Modules;
use crate::scratch::Scratch;

/// Finds a file that the program has mapped.
pub type Locate<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

#[derive(Default)]
pub struct SymbolCache {
    host: HashMap<PathBuf, Rc<Symbols>>,
    device: HashMap<ModuleId, Rc<Symbols>>,
}

impl SymbolCache {
    pub fn host(&mut self, scratch: &Scratch, mappings: &[Mapping], pc: u64) -> Loaded {
        self.host_in(&|path| scratch.copy_of(path), mappings, pc)
    }

    pub(super) fn host_in(&mut self, locate: Locate, mappings: &[Mapping], pc: u64) -> Loaded {
        let mut find = || {
            let mapping = mappings.iter().find(|it| pc.wrapping_sub(it.start.0) < it.len)?;
            let path = locate(mapping.path.as_ref()?)?;
            let parse = |path: &PathBuf| {
                Rc::new(Symbols::parse_host(path, &read_regular(path).unwrap_or_default(), read_regular))
            };
            let symbols = self.host.entry(path).or_insert_with_key(parse).clone();
            Loaded::mapped(symbols, mapping.offset.checked_add(pc - mapping.start.0)?, pc)
        };
        find().unwrap_or_default()
    }

    pub fn device(&mut self, modules: &Modules, pc: CodeAddr) -> Loaded {
        let Some((record, module)) = modules.at(pc) else { return Loaded::default() };
        let parse = || match module.debug_image() {
            Ok(image) => Rc::new(Symbols::parse(&image)),
            Err(error) => {
                tracing::warn!("{} has no symbols: {error}", record.name);
                Rc::default()
            }
        };
        Loaded { symbols: self.device.entry(record.id).or_insert_with(parse).clone(), bias: 0 }
    }
}
