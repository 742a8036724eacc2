//! Finds the line of the program that asked for one launch. `callers.rs` does the same for many calls in one replay.

use rewarp_analysis::{DeviceLog, LaunchRecord};

use crate::backtrace::{Replay, Stopped};
use crate::{Error, Site};

/// The innermost line that is the user's own. This replays the host up to there.
pub fn launch_site(log: &DeviceLog, launch: &LaunchRecord) -> Result<Option<Site>, Error> {
    let mut host = Replay::start(log)?;
    if !host.skip_to(launch.submitted)? {
        return Ok(None);
    }
    let frames = host.backtrace(Stopped::InCall);
    Ok(frames.into_iter().find(|frame| frame.is_users()).and_then(|frame| frame.site))
}
