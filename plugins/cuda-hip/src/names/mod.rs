//! The name of every function of CUDA's runtime and driver APIs, supported or not, and what a name's suffixes mean.

mod releases;

use rewarp_api::plugin::{Export, Host, Library, Stripped};

use crate::dialect::Resolved;

/// Exported by release 12 of the runtime alone.
const ONLY_IN_12: &str = "cudaGetDeviceProperties_v2";

/// Stands for whichever revision of a function is the newest.
pub const NEWEST_REVISION: u8 = u8::MAX;

const STRIPPED: Stripped = Stripped {
    section: ".nvFatBinSegment",
    // Every release needs these, and little else needs them all.
    imports: &["dlvsym", "mkfifo", "shmget"],
    recognize: releases::recognize,
    refusal: "it holds a release of NVIDIA's static CUDA runtime that rewarp does not know, without symbols, so its \
        calls cannot be redirected; keep its symbols (no `strip`, no `-s`), or link it with `-cudart shared`",
};

fn rows(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    table.lines().skip(1).map(|line| line.split_once(' ').unwrap_or((line, "")))
}

pub fn runtime() -> Library {
    const TABLE: &str = include_str!("runtime.txt");
    Library {
        stand_ins: &["libcudart.so.13", "libcudart.so.12"],
        export: |soname, function| {
            static LIMITED: std::sync::LazyLock<Vec<(&str, &str)>> =
                std::sync::LazyLock::new(|| rows(TABLE).filter(|(_, release)| !release.is_empty()).collect());
            let absent =
                LIMITED.iter().any(|(name, release)| *name == function && !soname.ends_with(release));
            if absent { Export::Absent } else { Export::Versioned(soname) }
        },
        aliases: &[],
        markers: &["__cudaRegisterFatBinary", "cudaMalloc"],
        stripped: Some(STRIPPED),
        functions: rows(TABLE).map(|(name, _)| name.into()).collect(),
    }
}

/// A function of the driver API.
struct Revisions {
    name: &'static str,
    /// The CUDA release that brought each revision, the oldest first.
    releases: Vec<u32>,
    per_thread_suffix: Option<&'static str>,
}

impl Revisions {
    fn all() -> impl Iterator<Item = Self> {
        rows(include_str!("driver.txt")).map(|(name, rest)| Self {
            name,
            releases: rest.split(' ').filter_map(|word| word.parse().ok()).collect(),
            per_thread_suffix: rest.split(' ').find(|word| word.starts_with('_')),
        })
    }

    fn symbol(&self, revision: usize, per_thread: bool) -> String {
        let suffix = if per_thread { self.per_thread_suffix.unwrap_or_default() } else { "" };
        if revision > 1 {
            format!("{}_v{revision}{suffix}", self.name)
        } else {
            format!("{}{suffix}", self.name)
        }
    }
}

pub fn driver() -> Library {
    let mut functions = Vec::new();
    for function in Revisions::all() {
        for revision in 1..=function.releases.len() {
            functions.push(function.symbol(revision, false));
            functions.extend(function.per_thread_suffix.map(|_| function.symbol(revision, true)));
        }
    }
    Library {
        stand_ins: &["libcuda.so.1"],
        export: |_, _| Export::Plain,
        aliases: &["libcuda.so"],
        markers: &["cuInit", "cuGetExportTable", "cuMemAlloc_v2"],
        stripped: None,
        functions,
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoSymbol {
    Unknown,
    InLaterRelease,
}

/// The symbol that `cuGetProcAddress` means.
pub fn driver_symbol(name: &str, release: u32, per_thread: bool) -> Result<String, NoSymbol> {
    let function = Revisions::all().find(|function| function.name == name).ok_or(NoSymbol::Unknown)?;
    match function.releases.partition_point(|&since| since <= release) {
        0 => Err(NoSymbol::InLaterRelease),
        revision => Ok(function.symbol(revision, per_thread)),
    }
}

pub fn resolve<'a>(symbol: &'a str, host: &dyn Host) -> Resolved<'a> {
    let name = Name::parse(symbol);
    let driver = name.is_driver();
    // Libraries may bring runtimes of different releases into one process.
    let is_12 = if driver { host.is_linked(ONLY_IN_12) } else { host.is_beside(ONLY_IN_12) };
    let release = if is_12 { 12 } else { 13 };
    // Release 13 of the runtime dropped the old revisions, and gave their names to the newest.
    let revision = name.revision.unwrap_or(if driver || release == 12 { 1 } else { NEWEST_REVISION });
    let row = crate::calls::find(name.base);
    Resolved { name: name.base, row, driver, per_thread: name.per_thread, revision, release }
}

/// A symbol and its suffixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub base: &'a str,
    /// From a suffix such as `_v2`.
    pub revision: Option<u8>,
    /// The null stream means the thread's own.
    pub per_thread: bool,
}

impl<'a> Name<'a> {
    pub fn parse(symbol: &'a str) -> Self {
        let shorter = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
        let rest = shorter.unwrap_or(symbol);
        let revised =
            rest.rsplit_once("_v").and_then(|(base, number)| Some((base, Some(number.parse().ok()?))));
        let (base, revision) = revised.unwrap_or((rest, None));
        Self { base, revision, per_thread: shorter.is_some() }
    }

    pub fn is_driver(&self) -> bool {
        !self.base.trim_start_matches('_').starts_with("cuda")
    }
}
