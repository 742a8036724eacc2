//! Why a trace cannot be packed.

use rewarp_schema::LaunchIndex;

use crate::secrets::{Secret, Source, names};
use crate::{LaunchRecord, LogError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
    #[error(transparent)]
    Host(#[from] rewarp_host::Error),
    #[error("cannot use a scratch file in {folder:?}: {source}")]
    Scratch { folder: std::path::PathBuf, source: std::io::Error },
    #[error("launch {0} cannot be stored: {why}", why = LaunchRecord::NO_SNAPSHOTS)]
    NoSnapshots(LaunchIndex),
    /// The secrets cannot be overwritten. `reason` names them.
    #[error("no file was written{reason}. Record again {advice}, or pack with --keep-secrets")]
    Secrets { reason: String, advice: String },
}

impl Error {
    pub(super) fn needed(secrets: &[Secret]) -> Self {
        let reason = format!(", since the run depends on what looks like a secret: {}", names(secrets));
        Self::Secrets { reason, advice: how_to_record_without(secrets) }
    }

    pub(super) fn in_mid_run(secrets: &[Secret]) -> Self {
        let reason =
            format!(": the trace begins in mid-run, so its memory may hold {} in any form", names(secrets));
        Self::Secrets { reason, advice: how_to_record_without(secrets) }
    }

    pub(super) fn unproven(secrets: &[Secret], error: &rewarp_host::Error) -> Self {
        let reason =
            format!(": only a replay can show that the run does without {}, and {error}", names(secrets));
        Self::Secrets { reason, advice: how_to_record_without(secrets) }
    }
}

fn how_to_record_without(secrets: &[Secret]) -> String {
    let variables = secrets.iter().filter(|secret| secret.source == Source::Variable);
    let names: Vec<&str> = variables.map(|secret| secret.label.as_str()).collect();
    if names.is_empty() {
        "without it or with a made-up value".into()
    } else {
        format!("with `--unset {}` or with made-up values", names.join(","))
    }
}
