//! Tunes the C library's allocator in the supervisor, which frees and allocates large buffers all the time.

/// Keeps freed buffers of up to 32 MiB for the next, where glibc would unmap them and fault every page in again.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: the call only sets a number. If it refuses, the default stays.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}
