//! Skips the updates of a sum that was already a NaN or an infinity, of which there may be millions.
//!
//! A trail would otherwise step back through each addition. This goes straight to the *turning point*: the write at
//! which the memory changed class, such as from finite to NaN.

use rewarp_api::isa;
use rewarp_host::replay::{self as host, Moment};
use rewarp_schema::{DeviceAddr, HostAddr, Step};

use super::judge::Kind;
use super::trail::Datum;
use super::{Bytes, Search};
use crate::Result;
use crate::engine::Process;
use crate::position::Position;
use crate::timeline::Floor;

/// Two values are *alike* if they are of one class.
#[derive(PartialEq)]
enum Class {
    Finite,
    Infinite,
    Nan,
}

impl Class {
    fn of(kind: Kind, value: &[u8]) -> Self {
        match kind.special(value) {
            None => Self::Finite,
            Some(special) if special.is_nan() => Self::Nan,
            Some(_) => Self::Infinite,
        }
    }
}

impl Search<'_> {
    /// Finds the turning point of `datum`, and returns the position just after it and the value that it wrote. The
    /// timeline must be at the last write. Returns `None` if there is nothing to skip.
    pub(super) fn turning_point(&mut self, datum: &Datum, kind: Kind) -> Result<Option<(Position, Vec<u8>)>> {
        let is_alike = |value: &[u8]| Class::of(kind, value) == Class::of(kind, &datum.value);
        let last = self.timeline.position();
        let value = match last {
            Position::Host(moment) => self.turn_on_host(datum.bytes, moment, is_alike)?,
            Position::Device { step, .. } => Some(self.turn_in_launch(datum.bytes, step, is_alike)?),
        };
        let turn = self.timeline.position();
        Ok(value.filter(|value| turn < last && is_alike(value)).map(|value| (turn, value)))
    }

    /// Searches back from `end` for a write whose value is not alike. The write after that one is the turning point.
    /// This stops just after the turning point, and returns the value that it wrote.
    fn turn_on_host(
        &mut self,
        bytes: Bytes,
        end: Moment,
        is_alike: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let start = HostAddr(bytes.start);
        let watches =
            [host::Watch { range: start..HostAddr(bytes.start + bytes.len), reads: false, writes: true }];
        let goal = host::Goal { watches: &watches, ..host::Goal::default() };
        let mut value = vec![0; bytes.len as usize];
        let track = self.timeline.host_track()?;
        let unlike = track.search_back(Floor::Moment(track.start()), end, &goal, |machine, _| {
            machine.read(start, &mut value);
            if is_alike(&value) { None } else { Some(machine.now()) }
        })?;
        let Some(unlike) = unlike else { return Ok(None) };
        track.seek(unlike)?;
        track.rerun(&goal)?;
        self.timeline.read(start, &mut value);
        Ok(Some(value))
    }

    /// Like [`Search::turn_on_host`], within a launch. If all the launch's writes are alike, it goes past the first.
    fn turn_in_launch(
        &mut self,
        bytes: Bytes,
        end: Step,
        is_alike: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>> {
        let start = DeviceAddr(bytes.start);
        let block = bytes.owner.map_or(0, |(_, block)| block);
        let range = start..DeviceAddr(bytes.start + bytes.len);
        let watches = [isa::Watch { range, block, reads: false, writes: true }];
        let goal = isa::Goal { watches: &watches, ..isa::Goal::default() };
        let mut value = vec![0; bytes.len as usize];
        let mut unlike = None;
        let track = self.timeline.launch_track()?;
        track.search_back(Step(0), end, &goal, None, |execution, _| {
            execution.read(block, start, &mut value);
            if !is_alike(&value) {
                unlike = Some(execution.step());
            }
            unlike.is_some()
        })?;
        track.seek(unlike.unwrap_or_default())?;
        track.run(&goal)?;
        track.execution().read(block, start, &mut value);
        Ok(value)
    }
}
