//! The name of every HIP function, and the row that serves it.

use std::collections::HashMap;
use std::sync::LazyLock;

use rewarp_api::plugin::{Export, Host, Library};

use crate::calls::{self, Row};
use crate::dialect::Resolved;
use crate::names::Name;

pub const SONAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];

/// A function that each release was the first to have.
pub const FIRST_IN: [(u32, &str); 2] = [(7, "hipLaunchKernelExC"), (6, "hipGetDevicePropertiesR0600")];

struct Function {
    version: &'static str,
    alias: Option<&'static str>,
}

fn table() -> impl Iterator<Item = (&'static str, Function)> {
    include_str!("functions.txt").lines().skip(1).filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, Function { version: words.next()?, alias: words.next() }))
    })
}

static FUNCTIONS: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| table().collect());

pub fn library() -> Library {
    Library {
        stand_ins: &SONAMES,
        export: |soname, function| {
            let Some(&Function { version, .. }) = FUNCTIONS.get(function) else { return Export::Absent };
            // Version 6.5 came out as release 7.
            let since = if version == "hip_6.5" { "7" } else { &version[4..5] };
            if since <= &soname[soname.len() - 1..] { Export::Versioned(version) } else { Export::Absent }
        },
        aliases: &["libamdhip64.so"],
        markers: &["__hipRegisterFatBinary", "hipMalloc"],
        stripped: None,
        functions: table().map(|(name, _)| name.into()).collect(),
    }
}

pub fn own_rows() -> impl Iterator<Item = &'static Row> {
    [super::calls::ROWS, super::references::ROWS, super::rtc::ROWS].into_iter().flatten()
}

/// HIP's own row for a function, or else the name and row of the CUDA function that it mirrors.
pub fn row(name: &str) -> Option<(&'static str, &'static Row)> {
    let named = |row: &'static Row, name: &str| Some((*row.names.iter().find(|it| **it == name)?, row));
    if let Some(own) = own_rows().find_map(|row| named(row, name)) {
        return Some(own);
    }
    let shared = |name: &str| named(calls::find(name)?, name);
    if let Some(alias) = FUNCTIONS.get(name)?.alias {
        return shared(alias);
    }
    let prefixes = [("__hip", "__cuda"), ("hipDrv", "cu"), ("hip", "cuda"), ("hip", "cu")];
    prefixes.into_iter().find_map(|(own, theirs)| shared(&format!("{theirs}{}", name.strip_prefix(own)?)))
}

/// Some functions are also exported under their names in C++.
fn unmangled(symbol: &str) -> Option<&str> {
    let (len, rest) = symbol.strip_prefix("_Z")?.split_at_checked(2)?;
    rest.get(..len.parse().ok()?)
}

pub fn resolve<'a>(symbol: &'a str, host: &dyn Host) -> Resolved<'a> {
    static ROWS: LazyLock<HashMap<&str, (&str, &Row)>> =
        LazyLock::new(|| table().filter_map(|(name, _)| Some((name, row(name)?))).collect());
    let shorter = symbol.strip_suffix("_spt");
    let Name { base, revision, .. } = Name::parse(shorter.or(unmangled(symbol)).unwrap_or(symbol));
    let found = ROWS.get(base);
    Resolved {
        name: base,
        row: found.map(|it| it.1),
        driver: found.is_some_and(|it| it.0.starts_with("cu") && Name::parse(it.0).is_driver()),
        per_thread: shorter.is_some(),
        revision: revision.unwrap_or(1),
        release: FIRST_IN.into_iter().find(|it| host.is_linked(it.1)).map_or(5, |it| it.0),
    }
}
