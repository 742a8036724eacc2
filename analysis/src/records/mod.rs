//! One process's device records, in order. A long run has millions, so each is decoded when it is asked for.
//!
//! [`Records`] is a view of one process's part of the trace's `Store`. An *index* counts the records of that process,
//! and a *place* those of all processes.

mod places;
mod store;

use std::ops::Range;
use std::sync::Arc;

use rewarp_schema::device::Action;
use rewarp_schema::{DeviceRecord, EventIndex};

use self::places::Places;
pub(crate) use self::store::Store;

const SAMPLE_SPACING: usize = 16;

#[derive(Default)]
pub struct Records {
    store: Arc<Store>,
    places: Places,
    /// The event of one record in each [`SAMPLE_SPACING`], so that a search decodes few.
    sampled_events: Vec<EventIndex>,
    /// The indices of the [`Records::landmarks`].
    landmarks: Vec<usize>,
}

fn is_landmark(action: &Action) -> bool {
    matches!(
        action,
        Action::Started(_)
            | Action::Loaded(_)
            | Action::Allocated { .. }
            | Action::Freed(_)
            | Action::Selected(_)
            | Action::Configured(_)
            | Action::Failed { .. }
    )
}

impl Records {
    /// An empty view of `store`.
    pub(crate) fn within(store: Arc<Store>) -> Self {
        Self { store, ..Self::default() }
    }

    /// Takes in `record`, which is the store's at `place`.
    pub(crate) fn include(&mut self, place: usize, record: &DeviceRecord) {
        if self.len().is_multiple_of(SAMPLE_SPACING) {
            self.sampled_events.push(record.event);
        }
        if is_landmark(&record.action) {
            self.landmarks.push(self.places.len());
        }
        self.places.push(place);
    }

    /// Where a record lies among all of the trace's.
    pub(crate) fn place(&self, index: usize) -> usize {
        self.places.at(index)
    }

    pub(crate) fn index_of(&self, place: usize) -> Option<usize> {
        self.places.index_of(place)
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `index` is below [`Records::len`].
    pub fn at(&self, index: usize) -> Arc<DeviceRecord> {
        self.store.get(self.place(index))
    }

    pub fn get(&self, index: usize) -> Option<Arc<DeviceRecord>> {
        if index < self.len() { Some(self.at(index)) } else { None }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Arc<DeviceRecord>> + ExactSizeIterator {
        self.range(0..self.len())
    }

    /// The records at `indices`, leaving out any past the end.
    pub fn range(
        &self,
        indices: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Arc<DeviceRecord>> + ExactSizeIterator {
        (indices.start..indices.end.min(self.len())).map(|index| self.at(index))
    }

    /// The index of the first record for whose event `is_early` is false, as `slice::partition_point` gives it.
    pub fn partition_point(&self, is_early: impl Fn(EventIndex) -> bool) -> usize {
        let early_samples = self.sampled_events.partition_point(|&event| is_early(event));
        let first = early_samples.saturating_sub(1) * SAMPLE_SPACING;
        let between = self.range(first..early_samples * SAMPLE_SPACING);
        first + between.take_while(|record| is_early(record.event)).count()
    }

    /// The few records among `indices` that start a device, load, allocate, free, select, configure or fail,
    /// each with its index. They are found without decoding the others.
    pub fn landmarks(
        &self,
        indices: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, Arc<DeviceRecord>)> {
        let first = self.landmarks.partition_point(|&index| index < indices.start);
        let end = self.landmarks.partition_point(|&index| index < indices.end);
        self.landmarks[first..end.max(first)].iter().map(|&index| (index, self.at(index)))
    }

    pub fn all_landmarks(&self) -> impl DoubleEndedIterator<Item = (usize, Arc<DeviceRecord>)> {
        self.landmarks(0..self.len())
    }
}
