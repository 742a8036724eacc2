//! Gives a number to every function of every plugin.
//!
//! A trap in the program holds only that number. The catalog turns it back into a plugin and a name.

use rewarp_api::plugin::{Export, Library, Plugin};
use rewarp_host::record::TrapId;
use rustc_hash::FxHashMap;

use crate::library_folder::StandIn;
use crate::stand_in;

/// Lower numbers are the recorder's own traps.
const FIRST_FUNCTION: u32 = 16;

/// A place in [`Catalog::plugins`].
pub type PluginIndex = usize;

/// What becomes of the calls to a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// The plugin answers them.
    Answered,
    /// The plugin is told of them, and the program's own code still runs.
    Observed,
    /// Like `Observed`, but the function has a trap only while the plugin asks for one.
    ObservedOnRequest,
}

#[derive(Clone, Copy)]
struct Entry {
    plugin: PluginIndex,
    /// A place in [`Catalog::libraries`].
    library: usize,
    /// A place in that library's functions.
    function: usize,
    handling: Handling,
}

pub struct Catalog {
    pub plugins: &'static [&'static dyn Plugin],
    pub libraries: Vec<Library>,
    /// In the order of their ids.
    entries: Vec<Entry>,
    /// The ids by name. There may be several, since two vendors' libraries may have functions of the same name.
    ids: FxHashMap<Box<[u8]>, Vec<TrapId>>,
    /// The few functions that have C++ names.
    pub mangled: Vec<&'static str>,
}

/// A library with no markers, so that its functions are looked for in every mapped file.
fn in_any_file(functions: &[&str]) -> Library {
    Library {
        stand_ins: &[],
        export: |_, _| Export::Absent,
        aliases: &[],
        markers: &[],
        stripped: None,
        functions: functions.iter().map(|&name| name.into()).collect(),
    }
}

impl Catalog {
    pub fn new(plugins: &'static [&'static dyn Plugin]) -> Self {
        let mut catalog = Self {
            plugins,
            libraries: Vec::new(),
            entries: Vec::new(),
            ids: FxHashMap::default(),
            mangled: Vec::new(),
        };
        for (index, plugin) in plugins.iter().enumerate() {
            for library in plugin.libraries() {
                catalog.add(index, library, Handling::Answered);
            }
            catalog.add(index, in_any_file(plugin.observed()), Handling::Observed);
            catalog.add(index, in_any_file(plugin.observed_on_request()), Handling::ObservedOnRequest);
            catalog.mangled.extend(plugin.observed().iter().filter(|name| name.starts_with("_Z")));
        }
        catalog
    }

    fn add(&mut self, plugin: PluginIndex, library: Library, handling: Handling) {
        for (function, name) in library.functions.iter().enumerate() {
            let id = TrapId(FIRST_FUNCTION + self.entries.len() as u32);
            self.ids.entry(name.as_bytes().into()).or_default().push(id);
            self.entries.push(Entry { plugin, library: self.libraries.len(), function, handling });
        }
        self.libraries.push(library);
    }

    pub fn handling(&self, id: TrapId) -> Handling {
        self.entry(id).map_or(Handling::Answered, |entry| entry.handling)
    }

    pub fn id(&self, name: &[u8]) -> Option<TrapId> {
        self.ids.get(name)?.last().copied()
    }

    pub fn id_in(&self, library: usize, name: &[u8]) -> Option<TrapId> {
        self.ids.get(name)?.iter().copied().find(|&id| self.library(id) == Some(library))
    }

    fn entry(&self, id: TrapId) -> Option<Entry> {
        self.entries.get(id.0.checked_sub(FIRST_FUNCTION)? as usize).copied()
    }

    /// The function's plugin and name.
    pub fn function(&self, id: TrapId) -> Option<(PluginIndex, &str)> {
        let entry = self.entry(id)?;
        Some((entry.plugin, &self.libraries[entry.library].functions[entry.function]))
    }

    pub fn library(&self, id: TrapId) -> Option<usize> {
        self.entry(id).map(|entry| entry.library)
    }

    pub fn stand_ins(&self) -> object::write::Result<Vec<StandIn>> {
        let mut all = Vec::new();
        for (index, library) in self.libraries.iter().enumerate() {
            for (place, &soname) in library.stand_ins.iter().enumerate() {
                let mut functions = Vec::new();
                for name in &library.functions {
                    let export = (library.export)(soname, name);
                    if export != Export::Absent
                        && let Some(id) = self.id_in(index, name.as_bytes())
                    {
                        functions.push(stand_in::Function { name, id, export });
                    }
                }
                let aliases = if place == 0 { library.aliases } else { &[] };
                all.push(StandIn { soname, aliases, bytes: stand_in::generate(soname, &functions)? });
            }
        }
        Ok(all)
    }
}
