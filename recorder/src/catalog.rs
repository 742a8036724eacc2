//! Numbers every function of every plugin.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use rewarp_api::plugin::{Export, Library, Plugin};
use rewarp_host::record::TrapId;

use crate::stand_in;

/// Lower numbers are the recorder's own traps.
const FIRST_FUNCTION: u32 = 16;

pub struct Catalog {
    pub plugins: &'static [&'static dyn Plugin],
    pub libraries: Vec<Library>,
    /// Each function's plugin and library, and its place there.
    functions: Vec<[usize; 3]>,
    ids: HashMap<Box<[u8]>, TrapId>,
}

impl Catalog {
    pub fn new(plugins: &'static [&'static dyn Plugin]) -> Self {
        let mut catalog = Self { plugins, libraries: Vec::new(), functions: Vec::new(), ids: HashMap::new() };
        for (plugin, libraries) in plugins.iter().map(|plugin| plugin.libraries()).enumerate() {
            for library in libraries {
                for (place, name) in library.functions.iter().enumerate() {
                    let id = TrapId(FIRST_FUNCTION + catalog.functions.len() as u32);
                    catalog.ids.insert(name.as_bytes().into(), id);
                    catalog.functions.push([plugin, catalog.libraries.len(), place]);
                }
                catalog.libraries.push(library);
            }
        }
        catalog
    }

    pub fn id(&self, name: &[u8]) -> Option<TrapId> {
        self.ids.get(name).copied()
    }

    fn entry(&self, id: TrapId) -> Option<[usize; 3]> {
        self.functions.get(id.0.checked_sub(FIRST_FUNCTION)? as usize).copied()
    }

    /// The function's plugin and name.
    pub fn function(&self, id: TrapId) -> Option<(usize, &str)> {
        self.entry(id).map(|[plugin, library, place]| (plugin, &*self.libraries[library].functions[place]))
    }

    pub fn library(&self, id: TrapId) -> Option<usize> {
        self.entry(id).map(|[_, library, _]| library)
    }

    pub fn write_stand_ins(&self, folder: &Path) -> io::Result<()> {
        for library in &self.libraries {
            for soname in library.stand_ins {
                let functions = library.functions.iter();
                let functions: Vec<_> = functions
                    .map(|name| (name.as_str(), self.ids[name.as_bytes()], (library.export)(soname, name)))
                    .filter(|(.., export)| *export != Export::Absent)
                    .collect();
                let bytes = stand_in::generate(soname, &functions).map_err(io::Error::other)?;
                std::fs::write(folder.join(soname), bytes)?;
            }
            for alias in library.aliases {
                std::os::unix::fs::symlink(library.stand_ins[0], folder.join(alias))?;
            }
        }
        Ok(())
    }
}
