//! Tells whether a trace ends before its program did, and why.
//!
//! No answer about such a trace covers the whole run, so the reports that examine one say so.

use std::fmt;

use rewarp_schema::{Outcome, Trace};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unfinished {
    CutShort,
    /// rewarp stopped the program, for this reason.
    Stopped(String),
}

impl Unfinished {
    pub fn of(trace: &Trace) -> Option<Self> {
        match trace.outcome() {
            None => Some(Self::CutShort),
            Some(Outcome::Failed(reason)) => Some(Self::Stopped(reason.clone())),
            Some(Outcome::Exited(_) | Outcome::Signaled(_)) => None,
        }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutShort => write!(f, "the trace was cut short"),
            Self::Stopped(reason) => write!(f, "rewarp stopped the program: {reason}"),
        }
    }
}

impl Serialize for Unfinished {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
