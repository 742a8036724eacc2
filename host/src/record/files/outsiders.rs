//! Looks for processes outside the recording that have the program's files or shared memory mapped for writing.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::{SharedKey, Sharing};
use crate::record::Recorder;
use crate::record::thread::Thread;
use crate::regions::FileId;
use crate::sys::procfs::{self, Area};
use crate::sys::shared::last_visitor;
use crate::{Error, Result};

/// After a search, the next waits this many times as long as the search took.
const REST_FACTOR: u32 = 50;
const INTERVAL: Duration = Duration::from_secs(1);
/// A file that is older than this has no writer that stores through a mapping. The kernel writes a dirty page back
/// within half a minute, and the next store to it sets the file's time again.
const RECENT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Outsiders {
    /// The files and segments that an outsider may write, by the inode number that `/proc` shows for each.
    suspects: HashMap<u64, SharedKey>,
    due: Option<Instant>,
    rests_until: Option<Instant>,
    /// The System V segments that the program has attached, until a visit to one is reported.
    segments: HashSet<i32>,
    /// Every recorded process that has been seen since the first segment was attached.
    insiders: HashSet<i32>,
}

impl Recorder<'_> {
    /// Decides whether a file that has just been mapped is worth a search for outsiders. A search reads the map of
    /// every process, so most files get none.
    pub(super) fn suspect_outsiders(&mut self, thread: &Thread, id: FileId, sharing: Sharing) -> Result<()> {
        let Some(mapped) = self.files.mapped.get(&id) else { return Ok(()) };
        let is_recent =
            mapped.stamp.modified.is_some_and(|time| !time.elapsed().is_ok_and(|age| age > RECENT));
        // A file in memory is never written back.
        let is_in_memory =
            ["/dev/shm/", "/memfd:"].iter().any(|it| mapped.path.to_string_lossy().starts_with(it));
        if sharing == Sharing::SharedWritable || mapped.is_data && (is_recent || is_in_memory) {
            self.add_suspect(thread, SharedKey::File(id), sharing)?;
        }
        Ok(())
    }

    pub fn add_suspect(&mut self, thread: &Thread, key: SharedKey, sharing: Sharing) -> Result<()> {
        let inode = match key {
            SharedKey::File(id) => id.inode,
            SharedKey::SystemV(id) => {
                self.files.outsiders.segments.insert(id);
                id as u64
            }
        };
        let outsiders = &mut self.files.outsiders;
        let is_new = outsiders.suspects.insert(inode, key).is_none();
        match outsiders.rests_until {
            Some(end) if Instant::now() < end && !(is_new && sharing == Sharing::SharedWritable) => {
                outsiders.due = Some(end);
                Ok(())
            }
            _ => self.look_for_outsiders(thread),
        }
    }

    /// Warns if an outside process has attached or detached one of the program's System V segments. The kernel
    /// remembers only the last to do so, so this runs before the program itself may do either.
    pub fn look_for_visitors(&mut self, thread: &Thread) {
        let Outsiders { segments, insiders, .. } = &mut self.files.outsiders;
        if segments.is_empty() {
            return;
        }
        insiders.extend(self.threads.values().chain([thread]).map(|thread| thread.pid));
        segments.retain(|&id| match last_visitor(id) {
            Some(pid) if !insiders.contains(&pid) => {
                eprintln!(
                    "rewarp: process {pid} has used the program's System V segment {id}, so replay may diverge from here; \
                     start both from one recorded command"
                );
                false
            }
            visitor => visitor.is_some(),
        });
    }

    pub fn look_for_outsiders_if_due(&mut self, thread: &Thread) -> Result<()> {
        match self.files.outsiders.due {
            Some(due) if Instant::now() > due => self.look_for_outsiders(thread),
            _ => Ok(()),
        }
    }

    fn look_for_outsiders(&mut self, thread: &Thread) -> Result<()> {
        let started = Instant::now();
        let inside: HashSet<i32> = self.threads.values().chain([thread]).map(|thread| thread.pid).collect();
        let areas_of = |pid: i32| procfs::areas(pid).unwrap_or_default();
        let mut ours: Vec<Area> = inside.iter().flat_map(|&pid| areas_of(pid)).collect();
        // Anonymous memory has inode 0, and so has the first System V segment.
        ours.retain(|area| {
            self.files.outsiders.suspects.contains_key(&area.inode) && area.path.is_absolute()
        });
        self.files.outsiders.suspects.retain(|&inode, _| ours.iter().any(|area| area.inode == inode));
        if ours.is_empty() {
            self.files.outsiders.due = None;
            return Ok(());
        }
        for pid in procfs::processes().filter(|pid| !inside.contains(pid)) {
            for theirs in areas_of(pid).iter().filter(|area| area.shared && area.prot & libc::PROT_WRITE != 0)
            {
                for own in ours.iter().filter(|own| own.inode == theirs.inode && own.path == theirs.path) {
                    self.found_outsider(pid, own)?;
                }
            }
        }
        let rest = started.elapsed() * REST_FACTOR;
        self.files.outsiders.rests_until = Some(Instant::now() + rest);
        self.files.outsiders.due = Some(Instant::now() + rest.max(INTERVAL));
        Ok(())
    }

    /// Ends the recording if the program's mapping `own` is shared. For a private one it only warns, since a program
    /// seldom waits for changes to such a file.
    fn found_outsider(&mut self, pid: i32, own: &Area) -> Result<()> {
        if own.shared {
            return Err(Error::Unsupported(format!(
                "the program shares {} with process {pid}, whose writes cannot be recorded; end that process, or start both from one recorded command",
                own.path.display()
            )));
        }
        if let Some(SharedKey::File(id)) = self.files.outsiders.suspects.get(&own.inode)
            && let Some(mapped) = self.files.mapped.get_mut(id)
        {
            mapped.warn_once(&format!("was open to stores by process {pid}"));
        }
        Ok(())
    }
}
