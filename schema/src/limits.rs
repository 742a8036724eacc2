//! The format's limits. They lie far above real use, and a trace past one is refused.

/// The bytes of one event or record.
pub const MESSAGE_BYTES: usize = 64 << 20;

/// The bytes of one frame, before or after compression.
pub const FRAME_BYTES: usize = 128 << 20;

/// The frames of one trace.
pub const FRAMES: usize = 1 << 20;

/// The items of one stream, with those that have been dropped.
pub const STREAM_ITEMS: u64 = 1 << 60;

/// The bytes of one blob.
pub const BLOB_BYTES: u64 = 1 << 40;

/// The bytes of a blob that is read into memory whole.
pub const BLOB_BYTES_IN_MEMORY: u64 = 4 << 30;

/// The bytes of device memory that one record changes.
pub const CHANGE_BYTES: u64 = 64 << 30;

/// How deeply one message's structures nest.
pub const NESTING: i32 = 16;
