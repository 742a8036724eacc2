//! A finding, as `rewarp check` reports it: one mistake, with its source lines and a position to go to.
//!
//! `resolve.rs` makes findings from drafts. These types are serialized as they are for `--json`.

use std::collections::BTreeSet;

use rewarp_api::check::Kind;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(serialize_with = "kind_name")]
    pub kind: Kind,
    pub message: String,
    /// For the debugger's `goto`. In a launch, it selects the thread too.
    pub position: String,
    /// The trace that `position` is in. It is set only if several traces are checked, or the finding is about several
    /// ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The faulting lines, each followed by the user's line if it is a toolkit's.
    pub sites: Vec<Site>,
    pub launch: Option<u64>,
    pub kernel: Option<String>,
    pub threads: Option<String>,
    /// How often it was found, counting each launch or call once.
    pub occurrences: u64,
    /// What happened at each site, then where launches and buffers came from.
    pub notes: Vec<Note>,
}

impl Finding {
    /// The first of its lines that is the user's own, or else its first.
    pub fn chief_site(&self) -> Option<&Site> {
        self.sites.iter().find(|site| !site.is_in_toolkit()).or(self.sites.first())
    }
}

fn kind_name<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Site {
    pub file: String,
    pub line: u32,
}

impl Site {
    /// Whether it lies in the headers of a compiler or a vendor.
    pub fn is_in_toolkit(&self) -> bool {
        rewarp_symbols::is_toolkit_file(&self.file)
    }
}

/// One remark of a finding, with its position and backtrace.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub text: String,
    pub position: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether it is of a call of the runtime, and not of an instruction.
    #[serde(skip)]
    pub is_call: bool,
}

impl Note {
    /// The innermost line that is the user's own.
    pub(crate) fn users_site(&self) -> Option<&Site> {
        self.frames.iter().find(|frame| frame.is_users())?.site.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Frame {
    pub function: String,
    pub site: Option<Site>,
}

impl Frame {
    /// Whether it is known to be in the program's own source.
    pub fn is_users(&self) -> bool {
        self.site.as_ref().is_some_and(|site| !site.is_in_toolkit())
    }
}

impl std::fmt::Display for Frame {
    /// Shows the file's name without its folders.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.function)?;
        let Some(Site { file, line }) = &self.site else { return Ok(()) };
        write!(f, " at {}:{line}", file.rsplit('/').next().unwrap_or(file))
    }
}

/// What makes two mistakes one finding.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    Lines(Kind, BTreeSet<Site>),
    /// For code that has no lines.
    Message(Kind, String),
}
