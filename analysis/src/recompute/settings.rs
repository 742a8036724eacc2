//! The user's choices for recomputation, which hold for every trace that this process opens.

use std::sync::OnceLock;

use rewarp_api::plugin::Backend;

/// Is called with the number of launches that have just been done, and dropped at the end.
pub type Progress = Box<dyn Fn(u64)>;

pub struct Settings {
    /// With `Auto`, only a trace that this user recorded on this machine goes to a vendor's device.
    pub device: Backend,
    /// Begins to show the progress of this many launches.
    pub progress: fn(u64) -> Progress,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Only the first call counts. Without one, the software device recomputes, and nothing is shown.
pub fn configure(settings: Settings) {
    SETTINGS.get_or_init(|| settings);
}

pub(super) fn device() -> Backend {
    SETTINGS.get().map_or(Backend::Soft, |settings| settings.device)
}

pub(super) fn progress(launches: usize) -> Progress {
    match SETTINGS.get() {
        Some(settings) if launches > 1 => (settings.progress)(launches as u64),
        _ => Box::new(|_| {}),
    }
}
