//! Looks for processes outside the recording that can write the program's shared memory.

use std::time::{Duration, Instant};

use super::Recorder;
use super::image::read_maps;
use super::thread::Thread;
use crate::{Error, Result};

/// Looking again takes at most this share of the time, and is done at most this often.
const PATIENCE: u32 = 50;
const INTERVAL: Duration = Duration::from_secs(1);

impl Recorder<'_> {
    pub(super) fn check_outsiders_if_due(&mut self, thread: &Thread) -> Result<()> {
        if self.outsiders_due.is_some_and(|due| Instant::now() > due) {
            self.check_outsiders(thread)
        } else {
            Ok(())
        }
    }

    pub(super) fn check_outsiders(&mut self, thread: &Thread) -> Result<()> {
        let started = Instant::now();
        let mut inside: Vec<_> = self.threads.values().chain([thread]).map(|thread| thread.pid).collect();
        inside.sort_unstable();
        inside.dedup();
        let shared = |pid: i32| read_maps(pid).unwrap_or_default().into_iter().filter(|line| line.shared);
        let ours: Vec<_> = inside
            .iter()
            .flat_map(|&pid| shared(pid))
            .filter(|line| self.files.is_shared_inode(line.inode))
            .collect();
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let others = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
        for pid in others.filter(|pid| !ours.is_empty() && !inside.contains(pid)) {
            let mut writable = shared(pid).filter(|line| line.prot & libc::PROT_WRITE != 0);
            if let Some(line) = writable
                .find(|line| ours.iter().any(|own| (own.inode, &own.path) == (line.inode, &line.path)))
            {
                return Err(Error::Unsupported(format!(
                    "the program shares {} with process {pid}, whose writes cannot be recorded; end that process, or start both from one recorded command",
                    line.path.display()
                )));
            }
        }
        self.outsiders_due =
            (!ours.is_empty()).then(|| Instant::now() + INTERVAL.max(started.elapsed() * PATIENCE));
        Ok(())
    }
}
