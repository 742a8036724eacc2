//! What a trace keeps of work whose changes it does not store, and what is added to it later.
//!
//! A [`Recipe`] has what it takes to do an operation again, so that its memory can be recomputed. A [`Snapshot`] is
//! such recomputed memory, appended to the trace afterwards.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use super::{FaultCause, LaunchEnd, Pages, Span};
use crate::{DeviceAddr, OperationId};

/// The 128-bit XXH3 hash of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub u128);

/// What it takes to do an operation again, besides its `Work`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipe {
    /// The bytes that came from the host. These runs need not be whole pages.
    Upload(Vec<Pages>),
    /// The digest of the bytes that went to the host, row after row.
    Download(Digest),
    /// A copy within device memory, which needs nothing more.
    Copy,
    /// The pattern that is repeated.
    Fill(Vec<u8>),
    Launch(LaunchRecipe),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchRecipe {
    /// The ordinal of the GPU that ran it.
    pub device: u32,
    /// Whatever else the vendor's driver needed, in the plugin's own encoding.
    pub native: Vec<u8>,
    /// What recomputing the launch should give. It is known only if the launch ran on the software device.
    pub result: Option<LaunchResult>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchResult {
    /// Sorted ranges that cover every page which the launch changed.
    pub changed: Vec<Range<DeviceAddr>>,
    /// The digest of each changed page's address and new bytes.
    pub digest: Digest,
}

/// Work that a device has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Finished {
    pub operation: OperationId,
    pub time: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub end: LaunchEnd,
    pub fault: Option<FaultCause>,
}

/// How recomputed memory compares with what was recorded after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Agreement {
    Agrees,
    /// Nothing was recorded to compare it with.
    Unconfirmed,
    Differs(String),
}

/// Device memory around a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The place of the launch among all of the trace's device records.
    pub record: u64,
    /// What has changed since the keyframe.
    pub before: Vec<Pages>,
    /// What the launch changes.
    pub after: Vec<Pages>,
    /// Pages that have changed since the keyframe, but that `before` omits because the launch cannot reach them.
    pub left_out: Vec<Range<DeviceAddr>>,
    pub ending: Ending,
    pub agreement: Agreement,
}
