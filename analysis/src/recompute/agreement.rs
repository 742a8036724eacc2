//! Finds out whether recomputed memory is what the run really had.
//!
//! Atomics and races can make it differ. So recomputation goes on to the next *evidence*, a record that holds some of
//! the real memory, and compares with that.

use rewarp_schema::device::Agreement;

use super::{Recomputer, settings};
use crate::stretch::Stretch;
use crate::{DeviceLog, LogError, fidelity};

impl Recomputer {
    /// Whether the memory after the launch at `record` agrees with the recording.
    pub fn agreement(&mut self, log: &DeviceLog, stretch: Stretch, record: usize) -> Agreement {
        let added = log.added.range(record..).next().map(|(&place, _)| place);
        let candidates = [log.stretches.evidence_from(record), self.verdicts.first_from(record), added];
        let evidence = candidates
            .into_iter()
            .flatten()
            .min()
            .filter(|&it| it < stretch.known_from.min(stretch.broken_at));
        if let Some(evidence) = evidence
            && !self.verdicts.covers(evidence)
            && self.verdicts.first_difference(stretch.first..record).is_none()
            && let Err(error) = self.compare(log, stretch, record, evidence)
        {
            tracing::info!("recomputed memory cannot be compared with the recording: {error}");
        }
        if let Some(detail) = self.verdicts.first_difference(stretch.first..evidence.unwrap_or(record) + 1) {
            return Agreement::Differs(detail);
        }
        match evidence {
            // An added snapshot is as good as what it was compared with.
            Some(it) if self.verdicts.covers(it) => {
                log.added.get(&it).map_or(Agreement::Agrees, |it| it.agreement.clone())
            }
            // With no evidence, trust what the recording's own device makes of the same inputs.
            None if self.is_on_vendor == Some(true) && self.are_repeatable(log, stretch, record) => {
                Agreement::Agrees
            }
            _ => Agreement::Unconfirmed,
        }
    }

    /// Whether no launch of the stretch, up to that at `record`, is known to depend on the order of its atomics.
    fn are_repeatable(&mut self, log: &DeviceLog, stretch: Stretch, record: usize) -> bool {
        let repeatable_until = self.repeatable_until.entry(stretch.first).or_insert(stretch.first);
        for launch in log.launches_among(*repeatable_until..(record + 1).max(*repeatable_until)) {
            let depends_on_order = self.depend_on_order.entry((launch.module, launch.symbol.clone()));
            let ask = |(module, kernel): &(_, std::sync::Arc<str>)| {
                log.code(*module).is_ok_and(|code| code.arithmetic(kernel).depends_on_order)
            };
            if launch.steps.is_none() && *depends_on_order.or_insert_with_key(ask) {
                return false;
            }
            *repeatable_until = launch.record + 1;
        }
        true
    }

    /// Recomputes up to the record `evidence`, and notes in the verdicts whether the memory agrees with it.
    fn compare(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        record: usize,
        evidence: usize,
    ) -> Result<(), LogError> {
        let progress = settings::progress(log.launches_among(record..evidence).len());
        if !log.added.contains_key(&evidence) {
            self.go_to(log, stretch, evidence, &progress)?;
            return self.with_runner(log, |runner, verdicts| runner.advance(log, evidence + 1, verdicts));
        }
        // The snapshot itself would be the nearest state to start from.
        self.go_to(log, stretch, evidence - 1, &progress)?;
        self.with_runner(log, |runner, verdicts| {
            runner.advance(log, evidence, verdicts)?;
            let mut stored = log.added_snapshot(evidence, false);
            let found = runner.memory()?;
            for page in stored.changed_pages(&found) {
                if stored.page(page).is_err() {
                    stored.share_page(&found, page);
                }
            }
            let difference = fidelity::difference(&stored, &found)?;
            verdicts
                .note(evidence, difference.map(|words| format!("before the next stored launch, {words}")));
            Ok(())
        })
    }
}
