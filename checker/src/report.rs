//! The result of `rewarp check`: what it has found, and what it could not examine.
//!
//! The gaps matter as much as the findings, since a trace counts as clean only if there are none of either.

use std::collections::BTreeMap;

use rewarp_analysis::{LaunchRecord, Unfinished};
use rewarp_api::check::Counts;
use serde::Serialize;

use crate::finding::Finding;
use crate::suppressions::Suppressed;

#[derive(Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// How many launches were checked in full.
    pub checked: u64,
    pub unchecked: Vec<Unchecked>,
    /// Why races with the host may be missing, if they may.
    pub host_unchecked: Option<String>,
    /// Why the trace ends before its program did, if it does.
    pub unfinished: Option<Unfinished>,
    /// The checker's own limits that the trace went past, in words.
    pub limits_reached: Vec<String>,
    /// How many findings were left out for their kind, or for belonging to no launch that was asked for.
    pub filtered: usize,
    /// How many findings the suppressions hid.
    pub suppressed: usize,
    /// Each of the user's suppressions, and the built-in ones that hid something.
    pub suppressions: Vec<Suppressed>,
    /// By kernel, for those whose launches were all checked in full.
    #[serde(skip)]
    pub counts: BTreeMap<String, Counts>,
}

/// A launch that was checked only in part, or not at all.
#[derive(Serialize)]
pub struct Unchecked {
    pub launch: u64,
    pub kernel: String,
    pub reason: String,
}

impl Report {
    /// Whether something that was asked for could not be examined.
    pub fn has_gaps(&self) -> bool {
        !self.unchecked.is_empty()
            || self.host_unchecked.is_some()
            || self.unfinished.is_some()
            || !self.limits_reached.is_empty()
    }

    pub(crate) fn add_unchecked(&mut self, launch: &LaunchRecord, reason: String) {
        tracing::info!(launch = launch.index.0, reason, "a launch is not checked in full");
        self.unchecked.push(Unchecked { launch: launch.index.0, kernel: launch.name.to_string(), reason });
    }

    pub(crate) fn add_limit(&mut self, limit: String) {
        tracing::warn!(limit, "a limit of the checker is reached");
        self.limits_reached.push(limit);
    }
}
