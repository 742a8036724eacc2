//! The list of libraries, and the way from a symbol to its row.

use std::collections::HashMap;
use std::sync::LazyLock;

use rewarp_api::plugin::{self, Export, Failure, Role};
use rewarp_routines::{Element, Format};

use crate::context::{Cx, Slot};
use crate::error::{Result, Status};
use crate::row::{Row, Value};
use crate::{blas, dnn, fft, lt, rand, solver, sparse};

pub struct Library {
    /// The file names of its releases, the newest first.
    pub sonames: &'static [&'static str],
    /// A file that defines these holds a copy of the library.
    pub markers: &'static [&'static str],
    /// The names of all its functions, the unsupported ones too, one a line.
    pub names: &'static str,
    pub rows: &'static [&'static [Row]],
    /// Each status with its number and name. One that is missing here is given as [`Status::InvalidValue`].
    pub statuses: &'static [(Status, u32, &'static str)],
    /// Major, minor and patch: the release that goes with CUDA 12, and with 13.
    pub versions: [[u32; 3]; 2],
}

pub static ALL: &[&Library] = &[
    &blas::LIBRARY,
    &lt::LIBRARY,
    &dnn::LIBRARY,
    &fft::LIBRARY,
    &rand::LIBRARY,
    &solver::LIBRARY,
    &sparse::LIBRARY,
];

/// A supported symbol.
#[derive(Clone, Copy)]
pub struct Function {
    pub library: &'static Library,
    pub row: &'static Row,
    /// The name in its row that it matches, such as `cublas{S,D}dot_v2`.
    pub pattern: &'static str,
    /// The letters that it has in place of the pattern's braces, such as `S`.
    pub choice: &'static str,
    pub element: Element,
    /// Its integers have 64 bits.
    pub is_wide: bool,
}

/// The type of the elements, from the letters in a function's name. Pairs such as `Sc` and `Zd` mean complex vectors
/// with a real result or factor. In the others, the second letter is a precision for intermediate results.
fn element_of(letters: &str) -> Element {
    match &letters.to_lowercase()[..] {
        "sc" | "c" | "cs" | "cc" | "ce" | "ck" | "cy" => Format::F32.complex(),
        "dz" | "z" | "zd" | "zz" | "zc" | "ze" | "zk" | "zy" => Format::F64.complex(),
        "d" | "dd" | "ds" | "dh" | "db" | "dx" => Format::F64.real(),
        "h" => Format::F16.real(),
        "t" => Format::BF16.real(),
        _ => Format::F32.real(),
    }
}

/// The names that a pattern stands for, each with its choice.
pub fn expand(pattern: &str) -> Vec<(String, &str)> {
    let mut parts = pattern.split(['{', '}']);
    let start = parts.next().unwrap_or_default();
    let choices = parts.next().unwrap_or_default();
    let end = parts.next().unwrap_or_default();
    choices.split(',').map(|letters| (format!("{start}{letters}{end}"), letters)).collect()
}

static OWNERS: LazyLock<HashMap<&str, &Library>> = LazyLock::new(|| {
    ALL.iter().flat_map(|&library| library.names.lines().map(move |name| (name, library))).collect()
});

static FUNCTIONS: LazyLock<HashMap<String, Function>> = LazyLock::new(|| {
    let mut functions = HashMap::new();
    for &library in ALL {
        for row in library.rows.iter().copied().flatten() {
            for &pattern in row.names {
                for (name, choice) in expand(pattern) {
                    functions.insert(
                        name,
                        Function {
                            library,
                            row,
                            pattern,
                            choice,
                            element: element_of(choice),
                            is_wide: false,
                        },
                    );
                }
            }
        }
    }
    functions
});

pub fn owner(symbol: &str) -> Option<&'static Library> {
    OWNERS.get(symbol).copied()
}

pub fn function(symbol: &str) -> Option<Function> {
    let narrow = symbol.strip_suffix("_64");
    let function = FUNCTIONS.get(narrow.unwrap_or(symbol))?;
    Some(Function { is_wide: narrow.is_some(), ..*function })
}

/// The name that the program's source has for a symbol.
pub fn source_name(symbol: &str) -> String {
    symbol.replace("_v2", "")
}

/// Whether [`crate::Libraries::call`] is for this symbol.
pub fn is_function(symbol: &str) -> bool {
    owner(symbol).is_some() || crate::OBSERVED.contains(&symbol)
}

pub fn libraries() -> Vec<plugin::Library> {
    let describe = |library: &&Library| plugin::Library {
        stand_ins: library.sonames,
        export: |soname, _| Export::Versioned(soname),
        aliases: &[],
        markers: library.markers,
        stripped: None,
        functions: library.names.lines().map(String::from).collect(),
    };
    ALL.iter().map(describe).collect()
}

/// The sonames of the libraries whose own code never runs. cuRAND's does, for its host generators.
pub fn dormant() -> Vec<&'static str> {
    let others = ALL.iter().filter(|library| library.sonames != rand::LIBRARY.sonames);
    others.flat_map(|library| library.sonames).copied().collect()
}

pub fn role(symbol: &str) -> Option<Role> {
    function(symbol).map(|function| function.row.role)
}

/// How serious a failed call is. `None` unless `error` is a status of the library that has `symbol`.
pub fn failure(symbol: &str, error: &str) -> Option<Failure> {
    let (status, ..) = owner(symbol)?.statuses.iter().find(|(_, _, name)| *name == error)?;
    Some(match status {
        _ if role(symbol) == Some(Role::Query) => Failure::Harmless,
        Status::AllocationFailed => Failure::OutOfMemory,
        Status::ExecutionFailed => Failure::StickyFault,
        _ => Failure::Mistake,
    })
}

impl Library {
    /// This library's number and name for a status.
    pub fn status(&self, wanted: Status) -> (u32, &'static str) {
        match self.statuses.iter().find(|(status, ..)| *status == wanted) {
            Some(&(_, number, name)) => (number, name),
            None => self.status(Status::InvalidValue),
        }
    }
}

impl Cx<'_> {
    pub fn version(&mut self) -> Result<[u32; 3]> {
        let is_13 = self.program()?.runtime.release() >= 13;
        Ok(self.function.library.versions[usize::from(is_13)])
    }

    /// The version as one number, in which the major version is multiplied by `major_weight`.
    pub fn version_number(&mut self, major_weight: u32) -> Result<u32> {
        let [major, minor, patch] = self.version()?;
        Ok(major * major_weight + minor * 100 + patch)
    }

    pub fn runtime_version(&mut self) -> Result<Value> {
        Ok(Value(if self.program()?.runtime.release() >= 13 { 13000 } else { 12090 }))
    }

    pub fn put_property(&mut self, property: usize, out: Slot) -> Result {
        let value = self.version()?[property];
        self.put(out, value)
    }

    pub fn status_name(&mut self, number: i64) -> Result<Value> {
        let known = self.function.library.statuses.iter().find(|(_, own, _)| i64::from(*own) == number);
        self.text(known.map_or("<unknown>", |(_, _, name)| name))
    }

    /// Whether the function's pattern holds `part`. A row with several names uses this to tell them apart.
    pub fn is_named(&self, part: &str) -> bool {
        self.function.pattern.contains(part)
    }
}
