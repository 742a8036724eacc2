//! Says where each of one process's records lies among those of all processes.
//!
//! They mostly lie side by side, so only the start of each such run is kept.

/// The first of some records that lie side by side.
struct Run {
    index: usize,
    place: usize,
}

#[derive(Default)]
pub(super) struct Places {
    runs: Vec<Run>,
    len: usize,
}

impl Places {
    pub fn len(&self) -> usize {
        self.len
    }

    /// `place` is beyond all earlier ones.
    pub fn push(&mut self, place: usize) {
        let follows_on = self.runs.last().is_some_and(|run| run.place + (self.len - run.index) == place);
        if !follows_on {
            self.runs.push(Run { index: self.len, place });
        }
        self.len += 1;
    }

    /// `index` is below [`Places::len`].
    pub fn at(&self, index: usize) -> usize {
        let run = &self.runs[self.runs.partition_point(|run| run.index <= index) - 1];
        run.place + (index - run.index)
    }

    pub fn index_of(&self, place: usize) -> Option<usize> {
        let next = self.runs.partition_point(|run| run.place <= place);
        let run = self.runs[..next].last()?;
        let end = self.runs.get(next).map_or(self.len, |next| next.index);
        let distance = place - run.place;
        if distance < end - run.index { Some(run.index + distance) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_those_of_a_plain_list() {
        let list = [2, 3, 4, 7, 9, 10];
        let mut places = Places::default();
        list.into_iter().for_each(|place| places.push(place));
        assert_eq!(places.runs.len(), 3);
        assert_eq!(Vec::from_iter((0..places.len()).map(|index| places.at(index))), list);
        for place in (0..13).chain([usize::MAX]) {
            assert_eq!(places.index_of(place), list.iter().position(|&it| it == place));
        }
    }
}
