//! Places on the timeline, and their text, which means the same on every machine.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use rewarp_host::replay::Moment;
use rewarp_schema::{EventIndex, HostAddr, LaunchIndex, Step, Ticks};

/// The step that stands for "after the last instruction", where memory is the recorded memory.
pub const AFTER_LAUNCH: Step = Step(u64::MAX);

/// A moment of the host, or a moment inside a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Host(Moment),
    /// A launch lies after every host moment that leads to `event`, the call in which it ran.
    Device {
        event: EventIndex,
        launch: LaunchIndex,
        step: Step,
    },
}

impl Position {
    pub fn event(self) -> EventIndex {
        match self {
            Position::Host(moment) => moment.event,
            Position::Device { event, .. } => event,
        }
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |position: &Self| match *position {
            Position::Host(moment) => (moment.event, None, Some(moment)),
            Position::Device { event, launch, step } => (event, Some((launch, step)), None),
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Position::Host(moment) => moment.fmt(f),
            Position::Device { launch, step: AFTER_LAUNCH, .. } => write!(f, "L{launch}:end"),
            Position::Device { launch, step, .. } => write!(f, "L{launch}:{step}"),
        }
    }
}

/// A position as a user names it. The recording may not hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Start,
    End,
    BeforeEvent(EventIndex),
    Moment(Moment),
    Launch(LaunchIndex, Step),
}

impl From<Position> for Destination {
    fn from(position: Position) -> Self {
        match position {
            Position::Host(moment) => Destination::Moment(moment),
            Position::Device { launch, step, .. } => Destination::Launch(launch, step),
        }
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).ok_or_else(|| {
            format!("{text:?} is not a position or a bookmark; give `start`, `end`, or what `when` prints")
        })
    }
}

fn parse(text: &str) -> Option<Destination> {
    if let Some(event) = text.strip_prefix('E') {
        return Some(Destination::BeforeEvent(EventIndex(event.parse().ok()?)));
    }
    if let Some(rest) = text.strip_prefix('L') {
        let (launch, step) = rest.split_once(':').unwrap_or((rest, "0"));
        let step = if step == "end" { AFTER_LAUNCH } else { Step(step.parse().ok()?) };
        return Some(Destination::Launch(LaunchIndex(launch.parse().ok()?), step));
    }
    let (event, ticks, pc, repeats) = match *text.split(':').collect::<Vec<_>>() {
        ["start"] => return Some(Destination::Start),
        ["end"] => return Some(Destination::End),
        [event, ticks, pc] => (event, ticks, pc, "0"),
        [event, ticks, pc, repeats] => (event, ticks, pc, repeats),
        _ => return None,
    };
    Some(Destination::Moment(Moment {
        event: EventIndex(event.parse().ok()?),
        ticks: Ticks(ticks.parse().ok()?),
        pc: HostAddr(u64::from_str_radix(pc, 16).ok()?),
        repeats: repeats.parse().ok()?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(event: u64, ticks: u64, repeats: u64) -> Position {
        Position::Host(Moment { event: EventIndex(event), ticks: Ticks(ticks), pc: HostAddr(0xabc), repeats })
    }

    fn device(event: u64, launch: u64, step: Step) -> Position {
        Position::Device { event: EventIndex(event), launch: LaunchIndex(launch), step }
    }

    #[test]
    fn positions_are_in_time_order_and_survive_as_text() {
        let positions = [
            host(4, 10, 0),
            host(4, 10, 3),
            host(4, 900, 0),
            device(4, 0, Step(0)),
            device(4, 0, AFTER_LAUNCH),
            device(4, 1, Step(7)),
            host(5, 900, 0),
        ];
        assert!(positions.is_sorted_by(|a, b| a < b));
        for position in positions {
            assert_eq!(position.to_string().parse(), Ok(Destination::from(position)));
        }
    }

    #[test]
    fn other_text_is_no_position() {
        for text in ["", "L", "L1:", "E-1", "1:2", "1:2:zz", "1:2:3:4:5", "L99999999999999999999"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }
}
