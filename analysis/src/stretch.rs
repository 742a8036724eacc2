//! Finds the *stretches* of a device log in which the stored pages are out of date.
//!
//! A stretch begins at the first record whose changes were not stored, and ends at the next keyframe. Memory inside
//! one has to be recomputed.

use rewarp_schema::device::{Action, Operation, Recipe, Work};

/// One stretch. Its fields are indices of records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    /// The first record whose changes are not stored.
    pub first: usize,
    /// The count from which the stored pages are right again.
    pub known_from: usize,
    /// The first record that changes memory and has no recipe. Nothing past it can be recomputed.
    pub broken_at: usize,
}

#[derive(Default)]
pub(crate) struct Stretches {
    all: Vec<Stretch>,
    /// The records that hold something that recomputed memory can be compared with.
    evidence: Vec<usize>,
}

impl Stretches {
    /// Follows the record with the index `place`. Records must be added in order.
    pub fn add(&mut self, place: usize, action: &Action) {
        if is_evidence(action) {
            self.evidence.push(place);
        }
        let (known_from, has_recipe) = match action {
            Action::Keyframe { is_last: true, .. } => (Some(place + 1), true),
            // Where none is under way, this says that nothing will be stored.
            Action::Keyframe { .. } => (None, self.open().is_some()),
            Action::Input(_) | Action::Ran(Operation { recipe: Some(_), .. }) => (None, true),
            Action::Ran(Operation { work: Work::Launch(run), .. }) if run.snapshots => (Some(place), true),
            Action::Ran(Operation { work: Work::Launch(_), .. }) => (None, false),
            _ => return,
        };
        if known_from.is_none() && self.open().is_none() {
            self.all.push(Stretch { first: place, known_from: usize::MAX, broken_at: usize::MAX });
        }
        let Some(open) = self.open() else { return };
        if let Some(count) = known_from {
            open.known_from = count;
        }
        if !has_recipe {
            open.broken_at = open.broken_at.min(place);
        }
    }

    fn open(&mut self) -> Option<&mut Stretch> {
        self.all.last_mut().filter(|last| last.known_from == usize::MAX)
    }

    pub fn evidence_from(&self, place: usize) -> Option<usize> {
        self.evidence.get(self.evidence.partition_point(|&it| it < place)).copied()
    }

    /// The stretch that the memory after `count` records lies in, or `None` if the stored pages are right there.
    pub fn around(&self, count: usize) -> Option<Stretch> {
        let earlier = &self.all[..self.all.partition_point(|stretch| stretch.first < count)];
        earlier.last().copied().filter(|stretch| count < stretch.known_from)
    }
}

fn is_evidence(action: &Action) -> bool {
    match action {
        Action::Keyframe { is_last, .. } => *is_last,
        Action::Handed { .. } => true,
        Action::Ran(Operation { recipe: Some(Recipe::Download(_)), .. }) => true,
        Action::Ran(Operation { recipe: Some(Recipe::Launch(launch)), .. }) => launch.result.is_some(),
        _ => false,
    }
}
