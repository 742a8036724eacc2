//! Global and constant device memory, in copy-on-write pages.

/// The device's allocations and their contents. Cloning is cheap.
#[derive(Clone, Default)]
pub struct DeviceMemory {}
