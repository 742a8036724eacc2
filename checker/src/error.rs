//! Why a trace cannot be checked.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] rewarp_analysis::LogError),
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
    #[error(transparent)]
    Host(#[from] rewarp_host::Error),
    #[error("cannot write the timeline: {0}")]
    Output(#[source] std::io::Error),
    #[error("no launch's kernel matches `{0}`; `rewarp info` lists the launches")]
    NoKernel(String),
    #[error(
        "none of the launches that were named has a kernel that matches `{0}`; `rewarp info` lists the launches"
    )]
    NoNamedKernel(String),
    #[error("cannot read the suppressions in {path:?}: {source}")]
    SuppressionsFile { path: PathBuf, source: std::io::Error },
    #[error("line {line} of {path:?} {problem}")]
    Suppression { path: PathBuf, line: usize, problem: String },
}
