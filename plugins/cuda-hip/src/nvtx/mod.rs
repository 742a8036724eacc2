//! NVTX, through which a program names the parts of its run and of its buffers.
//!
//! Its headers hold all of it. At the first call they load the tool that a variable names, and let it fill their
//! tables of functions. Here that tool is a stand-in.

#[cfg(test)]
mod conformance;
mod injection;
mod ranges;
mod regions;

use std::ffi::OsString;

use rewarp_api::plugin::{Export, Fatal, Library, Reply};

use crate::calls::Row;
use crate::context::Cx;
use crate::error::Stop;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";
const SONAME: &str = "librewarp-nvtx.so";

#[derive(Clone, Default)]
pub struct State {
    injections: injection::Injections,
    ranges: ranges::Ranges,
    heaps: regions::Heaps,
}

impl State {
    /// The child of a `fork` keeps its parent's handles, but none of the ranges.
    pub fn forked(&self) -> Self {
        Self { ranges: self.ranges.forked(), ..Self::default() }
    }
}

fn rows() -> impl Iterator<Item = &'static Row> {
    ranges::ROWS.iter().chain(regions::ROWS)
}

pub fn library() -> Library {
    let functions = rows().flat_map(|row| row.names).chain(&[injection::CORE, injection::EXTENSION]);
    Library {
        stand_ins: &[SONAME],
        export: |_, _| Export::Plain,
        aliases: &[],
        // A real tool has only the first, and `libnvToolsExt` only the second.
        markers: &[injection::CORE, "nvtxRangePushA"],
        stripped: None,
        functions: functions.map(|&name| name.into()).collect(),
    }
}

/// The environment variable that makes NVTX load the stand-in. `None` if the user has chosen a tool already.
pub fn variable(environment: &[(OsString, OsString)]) -> Option<(&'static str, OsString)> {
    if environment.iter().any(|(name, _)| name == VARIABLE) { None } else { Some((VARIABLE, SONAME.into())) }
}

pub fn is_own(symbol: &str) -> bool {
    symbol.starts_with("nvtx") || [injection::CORE, injection::EXTENSION].contains(&symbol)
}

impl Cx<'_, '_> {
    /// Answers a call to NVTX. None of its functions can fail, so one with bad arguments does nothing.
    pub fn call_nvtx(&mut self, symbol: &str) -> Result<Reply, Fatal> {
        let result = match rows().find(|row| row.names.contains(&symbol)) {
            Some(row) => (row.run)(self).map(Reply::Return),
            None if symbol == injection::CORE => self.inject_core(),
            None => self.inject_extension(),
        };
        match result {
            Ok(reply) => Ok(reply),
            Err(Stop::Fatal(fatal)) => Err(fatal),
            Err(_) => {
                tracing::info!("a call to {symbol} is left out, since its arguments are not valid");
                Ok(Reply::Return(0))
            }
        }
    }
}
