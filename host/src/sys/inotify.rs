//! Hears of changes that any process of this machine makes to files by a syscall.
//!
//! A trace stores the pages of a large mapped file only after the program has touched them, so the recorder must know
//! if the file changes meanwhile.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use zerocopy::{FromZeros, IntoBytes};

use super::abi::InotifyEvent;
use super::check;

/// Names one watched file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WatchId(i32);

pub enum Notice {
    /// The file's contents or length have changed.
    Modified(WatchId),
    /// Its times, owner, mode or links have.
    Attributes(WatchId),
    /// The last descriptor or mapping has gone that came from one opening of the file for writing.
    WriterLeft(WatchId),
    /// Notices were lost.
    Overflow,
}

pub struct Inotify(File);

impl Inotify {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes only a number, and the new descriptor has no other owner.
        unsafe {
            Ok(Self(File::from_raw_fd(check(libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC))?)))
        }
    }

    pub fn watch(&self, file: &File) -> io::Result<WatchId> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let events = libc::IN_MODIFY | libc::IN_ATTRIB | libc::IN_CLOSE_WRITE;
        // SAFETY: the path is a C string.
        check(unsafe { libc::inotify_add_watch(self.0.as_raw_fd(), path.as_ptr(), events) }).map(WatchId)
    }

    pub fn unwatch(&self, watch: WatchId) {
        // SAFETY: the call takes only numbers.
        unsafe { libc::inotify_rm_watch(self.0.as_raw_fd(), watch.0) };
    }

    /// The next notice, if one is there already.
    pub fn next_notice(&self) -> Option<Notice> {
        loop {
            // Only the events of a folder are followed by a name.
            let mut event = InotifyEvent::new_zeroed();
            (&self.0).read_exact(event.as_mut_bytes()).ok()?;
            if event.mask & libc::IN_Q_OVERFLOW != 0 {
                return Some(Notice::Overflow);
            } else if event.mask & libc::IN_MODIFY != 0 {
                return Some(Notice::Modified(WatchId(event.wd)));
            } else if event.mask & libc::IN_CLOSE_WRITE != 0 {
                return Some(Notice::WriterLeft(WatchId(event.wd)));
            } else if event.mask & libc::IN_ATTRIB != 0 {
                return Some(Notice::Attributes(WatchId(event.wd)));
            }
        }
    }
}
