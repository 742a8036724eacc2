//! Overwrites secrets, and proves by replay that the run is the same without them.
//!
//! A program may branch on a secret's bytes, so several kinds of filler are tried. If none replays, the secrets that
//! the run depends on are narrowed down and reported.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use rewarp_host::replay::Calls;
use rewarp_schema::{Header, Outcome, Patch, Trace};

use super::derived::Samples;
use super::locate::{Occurrences, Place, inline_bytes, locate};
use super::search::Searcher;
use super::secret::{Cover, Secret};

pub enum Overwritten {
    Done(Cleaned),
    /// The run depends on these.
    Needed(Vec<Secret>),
    /// The original trace does not replay here, for this reason, so nothing can be proved.
    Unproven(rewarp_host::Error),
    /// The trace begins in mid-run, and nothing tells what the program had made of the secrets by then.
    BeginsInMidRun,
}

/// A trace without secrets. It replays as the original does. Its keyframes may still hold parts of them.
pub struct Cleaned {
    pub trace: Arc<Trace>,
    pub cover: Cover,
    /// The files that the program opened, if a replay was made.
    pub opened: Option<BTreeSet<PathBuf>>,
}

/// What two replays that agree have shown.
struct Agreement {
    samples: Samples,
    opened: BTreeSet<PathBuf>,
}

struct Attempts<'a> {
    trace: &'a Arc<Trace>,
    secrets: &'a [Secret],
    occurrences: Vec<Occurrences>,
}

/// A replay, and a digest of its output so far. Replay itself checks the registers at every event.
struct Run {
    calls: Calls,
    output: blake3::Hasher,
}

pub fn overwrite(trace: &Arc<Trace>, secrets: &[Secret]) -> Result<Overwritten, rewarp_host::Error> {
    if secrets.is_empty() {
        return Ok(Overwritten::Done(Cleaned { trace: trace.clone(), cover: Cover::WHOLE, opened: None }));
    }
    if trace.opening().is_some() {
        return Ok(Overwritten::BeginsInMidRun);
    }
    let attempts = Attempts { trace, secrets, occurrences: locate(trace, secrets)? };
    Ok(attempts.try_each_cover().unwrap_or_else(Overwritten::Unproven))
}

impl Run {
    fn start(trace: &Arc<Trace>) -> Result<Self, rewarp_host::Error> {
        Ok(Self { calls: Calls::start(trace.clone())?, output: blake3::Hasher::new() })
    }

    fn next_send(&mut self) -> Result<Option<Vec<u8>>, rewarp_host::Error> {
        self.calls.next_send(&mut |_, bytes| {
            self.output.update(bytes);
        })
    }
}

impl Attempts<'_> {
    fn try_each_cover(&self) -> Result<Overwritten, rewarp_host::Error> {
        let all: Vec<usize> = (0..self.secrets.len()).collect();
        for cover in Cover::all() {
            if let Some(cleaned) = self.without(&all, cover)? {
                return Ok(Overwritten::Done(cleaned));
            }
        }
        let needed = self.needed_among(&all)?;
        Ok(Overwritten::Needed(needed.into_iter().map(|index| self.secrets[index].clone()).collect()))
    }

    /// The trace without the chosen secrets, if it replays as the original does, and holds nothing made of them.
    fn without(&self, chosen: &[usize], cover: Cover) -> Result<Option<Cleaned>, rewarp_host::Error> {
        if chosen.iter().any(|&index| self.occurrences[index].is_used) {
            return Ok(None);
        }
        let secrets: Vec<Secret> = chosen.iter().map(|&index| self.secrets[index].clone()).collect();
        let searcher = Searcher::covering(&secrets, cover);
        let patched = Arc::new(self.trace.patched(self.patch(chosen, cover, &searcher)?));
        if patched.event_count() == 0 {
            return Ok(Some(Cleaned { trace: patched, cover, opened: None }));
        }
        let Some(Agreement { samples, opened }) = self.compare(&patched, &searcher)? else { return Ok(None) };
        if samples.are_in(&patched)? {
            tracing::info!("the trace holds something that was made of one of {} secrets", chosen.len());
            return Ok(None);
        }
        Ok(Some(Cleaned { trace: patched, cover, opened: Some(opened) }))
    }

    /// Replays both traces side by side. `None` if the patched one behaves otherwise.
    fn compare(
        &self,
        patched: &Arc<Trace>,
        searcher: &Searcher,
    ) -> Result<Option<Agreement>, rewarp_host::Error> {
        let differs = |error: rewarp_host::Error| {
            tracing::info!("without some secrets, {error}");
            Ok(None)
        };
        let mut original = Run::start(self.trace)?;
        let mut other = match Run::start(patched) {
            Ok(run) => run,
            Err(error) => return differs(error),
        };
        let mut samples = Samples::default();
        loop {
            match (original.next_send()?, other.next_send()) {
                (_, Err(error)) => return differs(error),
                (Some(mut sent), Ok(Some(other_sent))) => {
                    searcher.overwrite(&mut sent);
                    samples.add(&sent, &other_sent);
                }
                _ if original.output.finalize() == other.output.finalize() => {
                    return Ok(Some(Agreement { samples, opened: other.calls.files_opened()? }));
                }
                _ => return Ok(None),
            }
        }
    }

    /// Finds which secrets of a group cannot be overwritten, by trying its halves.
    fn needed_among(&self, group: &[usize]) -> Result<Vec<usize>, rewarp_host::Error> {
        let mut needed = Vec::new();
        if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            for half in [first, second] {
                if self.without(half, Cover::ALL_BUT_PUNCTUATION)?.is_none() {
                    needed.extend(self.needed_among(half)?);
                }
            }
        }
        if needed.is_empty() {
            needed.extend(group);
        }
        Ok(needed)
    }

    fn patch(
        &self,
        chosen: &[usize],
        cover: Cover,
        searcher: &Searcher,
    ) -> Result<Patch, rewarp_schema::Error> {
        let header = self.trace.header();
        let command = searcher.overwrite_command(&header.command);
        let mut patch = Patch {
            header: Some(Header { command, secret_variables: Vec::new(), ..header.clone() }),
            ..Patch::default()
        };
        if let Some(Outcome::Failed(reason)) = self.trace.outcome() {
            let mut reason = reason.clone().into_bytes();
            searcher.overwrite(&mut reason);
            patch.outcome = Some(Outcome::Failed(String::from_utf8_lossy(&reason).into_owned()));
        }
        for &index in chosen {
            let cover = self.secrets[index].cover(cover);
            for &place in &self.occurrences[index].places {
                let byte = self.byte_at(&mut patch, place)?;
                *byte = cover.byte(*byte);
            }
        }
        Ok(patch)
    }

    /// Brings the byte at `place` into `patch`, unless it is there.
    fn byte_at<'a>(&self, patch: &'a mut Patch, place: Place) -> Result<&'a mut u8, rewarp_schema::Error> {
        match place {
            Place::Stored(offset) => {
                let mut original = [0];
                self.trace.read_blob_at(&self.trace.chunk_store(), offset.0, &mut original)?;
                Ok(patch.stored.entry(offset).or_insert(original[0]))
            }
            Place::Inline { event, effect, offset } => {
                let event = match patch.events.entry(event) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(vacant) => vacant.insert(self.trace.event(event)?),
                };
                Ok(&mut inline_bytes(&mut event.effects[effect])[offset])
            }
        }
    }
}
