//! The user's choices for `rewarp check`: which launches to examine, and which kinds of finding to report.

use regex_lite::Regex;
use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::Kind;
use rewarp_schema::LaunchIndex;

use crate::error::Error;
use crate::suppressions::Suppressions;

/// By default, everything is checked, under the built-in suppressions.
pub struct Options {
    /// If this is not empty, only these kinds are reported.
    pub kinds: Vec<Kind>,
    /// Kinds from [`Kind::ON_REQUEST`] to report besides the usual ones.
    pub also: Vec<Kind>,
    /// Only launches whose kernel matches are checked.
    pub kernel: Option<Regex>,
    /// If this is not empty, only these launches are checked.
    pub launches: Vec<LaunchIndex>,
    pub suppressions: Suppressions,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            kinds: Vec::new(),
            also: Vec::new(),
            kernel: None,
            launches: Vec::new(),
            suppressions: Suppressions::builtin(),
        }
    }
}

impl Options {
    /// Refuses a filter that selects no launch, since that would make any trace pass.
    pub(crate) fn validate(&self, logs: &[DeviceLog]) -> Result<(), Error> {
        for &index in &self.launches {
            if logs.iter().all(|log| log.launch(index).is_err()) {
                return Err(LogError::NoLaunch(index).into());
            }
        }
        let Some(kernel) = &self.kernel else { return Ok(()) };
        if logs.iter().flat_map(DeviceLog::launches).any(|launch| self.selects(launch)) {
            Ok(())
        } else if self.launches.is_empty() {
            Err(Error::NoKernel(kernel.to_string()))
        } else {
            Err(Error::NoNamedKernel(kernel.to_string()))
        }
    }

    pub(crate) fn selects(&self, launch: &LaunchRecord) -> bool {
        (self.launches.is_empty() || self.launches.contains(&launch.index))
            && self.kernel.as_ref().is_none_or(|it| it.is_match(&launch.name))
    }

    /// Whether findings that belong to no launch are left out.
    pub(crate) fn filters_launches(&self) -> bool {
        self.kernel.is_some() || !self.launches.is_empty()
    }

    pub(crate) fn wants_kind(&self, kind: Kind) -> bool {
        let is_usual = self.kinds.is_empty() && !Kind::ON_REQUEST.contains(&kind);
        is_usual || self.kinds.contains(&kind) || self.also.contains(&kind)
    }

    /// Whether the launch must be re-executed. Failed calls and leaks are found without that.
    pub(crate) fn wants_launch(&self, launch: &LaunchRecord) -> bool {
        let needs_launches =
            |&kind: &Kind| !matches!(kind, Kind::ApiError | Kind::Leak) && self.wants_kind(kind);
        Kind::ALL.iter().any(needs_launches) && self.selects(launch)
    }
}
