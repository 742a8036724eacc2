//! Collects the reasons why a search's answer may be wrong, to be shown with that answer.
//!
//! A boundary-only launch shows only the bytes that it changed, so a store of the same value goes unseen. And the
//! searches in `oldest.rs` and `overflow.rs` have budgets, so they may miss a cause.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_analysis::Parts;
use rewarp_schema::{DeviceAddr, LaunchIndex};

use super::story::{Hop, Story};
use super::{Bytes, Search};
use crate::Result;
use crate::engine::Engine;

/// At most this many launches are named, the latest first.
const MOST_NAMED: usize = 5;

#[derive(Default)]
pub struct Doubts {
    /// The boundary-only launches that were given the bytes, and left them as they were.
    passed: BTreeSet<LaunchIndex>,
    /// The search for the oldest NaN or infinity has reached a limit, and the trail has not ended at a cause.
    pub older_cause: bool,
    /// The search for an integer's overflow has reached a limit, and found none.
    pub overflow: bool,
}

impl Doubts {
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.passed.is_empty() {
            let mut named: Vec<_> =
                self.passed.iter().rev().take(MOST_NAMED).map(|it| format!("L{it}")).collect();
            if self.passed.len() > MOST_NAMED {
                named.push("...".into());
            }
            let named = named.join(", ");
            sentences.push(format!("boundary-only launches may have stored the same value since: {named}"));
        }
        if self.older_cause {
            sentences.push("the search reached its limit, so another operand may have an older cause".into());
        }
        if self.overflow {
            sentences
                .push("the search for an overflow reached its limit, so one may lie further back".into());
        }
        sentences
    }
}

impl Search<'_> {
    pub(super) fn tell_doubts(&mut self, story: &mut Story) -> Result<()> {
        for doubt in self.doubts.sentences() {
            self.tell(story, Hop::Remark(None, doubt))?;
        }
        Ok(())
    }

    /// Notes the boundary-only launches among `records` whose arguments point into the buffer of `bytes`.
    pub(super) fn note_passed_launches(&mut self, bytes: Bytes, records: Range<usize>) {
        let log = self.timeline.log();
        let launches = log.launches_among(records.clone()).iter().rev();
        let mut opaque = launches.filter(|it| self.timeline.modules().get(it.module).is_err()).peekable();
        if bytes.owner.is_some() || opaque.peek().is_none() {
            return;
        }
        let layout = log.stored_pages(records.end);
        let parts = Parts::of(log);
        let given = opaque.filter(|launch| {
            parts.given_to(launch, &layout).iter().any(|it| it.buffer.holds(DeviceAddr(bytes.start), 1))
        });
        self.doubts.passed.extend(given.take(MOST_NAMED + 1).map(|launch| launch.index));
    }
}
