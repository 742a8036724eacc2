//! Follows a value through a collective, to the rank that gave it.
//!
//! The other ranks are processes of the same trace, or have traces of their own in its folder.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarp_analysis::job::{Arrival, Share, name_ranks};
use rewarp_api::flow::Home;
use rewarp_schema::{DeviceAddr, LaunchIndex, Step, Trace};

use super::judge::Kind;
use super::route::Route;
use super::story::{Hop, Story};
use super::trail::Datum;
use super::{Bytes, Search};
use crate::Result;
use crate::engine::Budget;
use crate::position::Destination;
use crate::scratch::Scratch;
use crate::symbols::SymbolCache;
use crate::target::Side;
use crate::timeline::Timeline;

/// The most times that one trail crosses to another rank, since each crossing replays one more process.
const MOST_CROSSINGS: usize = 4;
/// The recorders of one job start within this time of each other, by their own clocks.
const MOST_SECONDS_APART: u64 = 24 * 3600;

/// One rank's contribution to a value, with the trace that has it.
struct Found {
    share: Share,
    trace: Arc<Trace>,
    path: Option<PathBuf>,
}

/// The other traces in the folder of `path` that may be of the same job, those that began nearest to it first.
fn neighbours(path: &Path, own: &Trace) -> Vec<PathBuf> {
    let folder = path.parent().unwrap_or(path);
    let mut found = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let other = entry.path();
        if other != path
            && other.extension() == path.extension()
            && let Ok(trace) = Trace::open(&other)
            && let apart @ ..=MOST_SECONDS_APART = trace.header().started.abs_diff(own.header().started)
        {
            found.push((apart, other));
        }
    }
    found.sort();
    found.into_iter().map(|(_, other)| other).collect()
}

/// A NaN is more to blame than an infinity, and a large number more than a small one.
fn compare_blame(kind: Kind, one: &[u8], other: &[u8]) -> Ordering {
    kind.number(one).abs().total_cmp(&kind.number(other).abs())
}

impl Search<'_> {
    /// What a collective has delivered in `bytes`, if the timeline is in such a launch.
    pub(super) fn arrival(&self, bytes: Bytes) -> Option<Arrival> {
        let log = self.timeline.log();
        let launch = log.launch(self.timeline.position().launch()?).ok()?;
        Arrival::of(log, launch, DeviceAddr(bytes.start), bytes.len as usize)
    }

    /// Finds what the ranks gave for `value`. It stops looking once one has the very cause: a NaN for a NaN, or an
    /// infinity for an infinity.
    fn shares(&mut self, arrival: &Arrival, kind: Kind, value: &[u8]) -> Result<Vec<Found>> {
        let own = self.timeline.log().trace().clone();
        let own_path = self.timeline.path.clone();
        let in_trace = |trace: Arc<Trace>, path: Option<PathBuf>| -> Result<Vec<Found>> {
            let shares = arrival.shares_in(&trace)?.into_iter();
            Ok(Vec::from_iter(shares.map(|share| Found { share, trace: trace.clone(), path: path.clone() })))
        };
        let mut found = in_trace(own.clone(), own_path.clone())?;
        let is_cause = |found: &Found| {
            kind.special(value).is_some() && compare_blame(kind, &found.share.value, value).is_ge()
                || kind.number(&found.share.value).is_nan()
        };
        for path in own_path.map(|path| neighbours(&path, &own)).unwrap_or_default() {
            if found.len() >= arrival.ranks.len() || found.iter().any(is_cause) {
                break;
            }
            self.timeline.check_interrupt()?;
            let Ok(trace) = Trace::open(&path) else { continue };
            match in_trace(Arc::new(trace), Some(path.clone())) {
                Ok(mut more) => {
                    // A folder may also hold copies, and packs.
                    more.retain(|new| found.iter().all(|known| known.share.rank != new.share.rank));
                    found.append(&mut more);
                }
                Err(error) => {
                    tracing::info!("{path:?} is passed over in the search for other ranks: {error}")
                }
            }
        }
        if found.iter().any(is_cause) {
            found.retain(is_cause);
        }
        Ok(found)
    }

    /// Follows `datum` to the rank that gave it. The timeline must be at the start of the launch that delivered it.
    /// If that rank is this process, returns the value to go on with. Otherwise the other rank's trail is told to its
    /// end here.
    pub(super) fn cross_ranks(
        &mut self,
        arrival: &Arrival,
        datum: &Datum,
        kind: Kind,
        story: &mut Story,
    ) -> Result<Option<Datum>> {
        let start = self.timeline.position();
        let mut found = self.shares(arrival, kind, &datum.value)?;
        let is_special = |found: &Found| kind.special(&found.share.value).is_some();
        let unseen = arrival.ranks.clone().filter(|&rank| found.iter().all(|it| it.share.rank != rank));
        let unseen = Vec::from_iter(unseen);
        if !unseen.is_empty() && !found.iter().any(is_special) {
            let text = format!(
                "takes it from {}, whose memory at this call is in no trace in this folder; put it there",
                name_ranks(&unseen)
            );
            return self.tell(story, Hop::Launch(start, text)).map(|()| None);
        }
        // `max_by` takes the last of equals, so put this process's own share last. It is the cheapest to follow.
        found.sort_by_key(|it| self.is_own(it));
        let worst =
            found.into_iter().max_by(|one, other| compare_blame(kind, &one.share.value, &other.share.value));
        let Some(worst) = worst else { return Ok(None) };

        let Share { rank, launch, address, ref value, .. } = worst.share;
        let given = kind.show(value);
        let text = match kind.special(&datum.value) {
            _ if arrival.ranks.len() == 1 => format!("takes it from rank {rank}"),
            Some(result) if kind.special(value).is_some_and(|it| it.is_nan() == result.is_nan()) => {
                format!("takes it from rank {rank}, which gives {given}")
            }
            Some(result) => {
                format!("makes {result} of the ranks' values; the largest is {given}, of rank {rank}")
            }
            None => format!("combines the ranks' values; the largest is {given}, of rank {rank}"),
        };
        self.tell(story, Hop::Launch(start, text))?;
        if self.is_own(&worst) {
            return self.sent(launch, address, value.clone()).map(Some);
        }
        self.follow_elsewhere(worst, kind, story).map(|()| None)
    }

    fn is_own(&self, found: &Found) -> bool {
        let log = self.timeline.log();
        Arc::ptr_eq(&found.trace, log.trace()) && log.pid() == Some(found.share.pid)
    }

    /// Goes to the start of a collective's launch, where `address` holds what it sends.
    fn sent(&mut self, launch: LaunchIndex, address: DeviceAddr, value: Vec<u8>) -> Result<Datum> {
        self.timeline.go(Destination::Launch(launch, Step(0)))?;
        let bytes = Bytes { side: Side::Gpu, start: address.0, len: value.len() as u64, owner: None };
        Ok(Datum { bytes, home: Home::Global, owner: None, at: self.timeline.position().into(), value })
    }

    /// Replays the process of another rank, and adds the rest of the trail there to `story`.
    fn follow_elsewhere(&mut self, found: Found, kind: Kind, story: &mut Story) -> Result<()> {
        let Found { share, trace, path } = found;
        let name = path.as_deref().and_then(Path::file_name).unwrap_or("TRACE".as_ref()).display();
        let command = format!("`rewarp replay {name} --process {}`", share.pid);
        if self.crossings == MOST_CROSSINGS {
            let text = format!("and so on; ask about {} at L{}:0 in {command}", share.address, share.launch);
            return self.tell(story, Hop::Remark(None, text));
        }
        let text = format!("the positions from here on are of rank {}: {command}", share.rank);
        self.tell(story, Hop::Remark(None, text))?;
        story.leave_process();

        let scratch = Scratch::of_trace(trace.clone())?;
        let mut timeline =
            Timeline::open(trace, Some(share.pid), Budget::default(), self.timeline.interrupt())?;
        timeline.path = path;
        let mut symbols = SymbolCache::default();
        let mut search = Search::new(&mut timeline, &scratch, &mut symbols);
        search.crossings = self.crossings + 1;
        let datum = search.sent(share.launch, share.address, share.value)?;
        search.follow(datum, kind, &mut Route::default(), story)?;
        search.tell_doubts(story)
    }
}
