//! Skips the updates of a sum that was a NaN or an infinity already, of which there may be millions.

use rewarp_api::isa;
use rewarp_host::replay as host;
use rewarp_schema::{DeviceAddr, HostAddr, Step};

use super::Search;
use super::judge::Kind;
use super::trail::Datum;
use crate::Result;
use crate::engine::Process;
use crate::position::Position;
use crate::timeline::Floor;

impl Search<'_> {
    /// The position after the write since which the memory has held such a value, and that value.
    ///
    /// The timeline must be at the last write. `None` if there is nothing to skip.
    pub(super) fn turning_point(&mut self, datum: &Datum, kind: Kind) -> Result<Option<(Position, Vec<u8>)>> {
        let (start, end) = (datum.bytes.start, datum.bytes.start + datum.bytes.len);
        let class = |value: &[u8]| kind.special(value).map(f64::is_nan);
        let (wanted, mut value) = (class(&datum.value), datum.value.clone());
        let last = self.timeline.position();
        match last {
            Position::Host(moment) => {
                let watches =
                    [host::Watch { range: HostAddr(start)..HostAddr(end), reads: false, writes: true }];
                let goal = host::Goal { watches: &watches, ..host::Goal::default() };
                let track = self.timeline.host_track()?;
                let other =
                    track.search_back(Floor::Moment(track.start()), moment, &goal, |machine, _| {
                        machine.read(HostAddr(start), &mut value);
                        (class(&value) != wanted).then(|| machine.now())
                    })?;
                let Some(other) = other else { return Ok(None) };
                track.seek(other)?;
                track.rerun(&goal)?;
                self.timeline.read(HostAddr(start), &mut value);
            }
            Position::Device { step, .. } => {
                let (range, block) =
                    (DeviceAddr(start)..DeviceAddr(end), datum.bytes.owner.map_or(0, |it| it.1));
                let watches = [isa::Watch { range, block, reads: false, writes: true }];
                let (goal, mut other) = (isa::Goal { watches: &watches, ..isa::Goal::default() }, None);
                let track = self.timeline.launch_track()?;
                track.search_back(Step(0), step, &goal, None, |execution, _| {
                    execution.read(block, DeviceAddr(start), &mut value);
                    other = (class(&value) != wanted).then(|| execution.step()).or(other);
                    other.is_some()
                })?;
                track.seek(other.unwrap_or_default())?;
                track.run(&goal)?;
                track.execution().read(block, DeviceAddr(start), &mut value);
            }
        }
        Ok(Some((self.timeline.position(), value)).filter(|it| it.0 < last && class(&it.1) == wanted))
    }
}
