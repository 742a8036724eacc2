//! Places on the timeline, and their text, which means the same on every machine.
//!
//! A [`Position`] is a place that the recording has, on the host or in a launch, and positions have one order. A
//! [`Destination`] is what a user asks for, which may not exist. `when` prints the text, and `goto` parses it.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use rewarp_api::isa::{LaneId, Launch};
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

    pub fn launch(self) -> Option<LaunchIndex> {
        match self {
            Position::Host(_) => None,
            Position::Device { launch, .. } => Some(launch),
        }
    }

    /// The text of a [`Place`] that selects `lane` here. The position must be in a launch.
    pub fn with_lane(self, lane: LaneId) -> String {
        format!("{self}:{}:{}", lane.block, lane.thread)
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        let within_event = match (*self, *other) {
            (Position::Host(own), Position::Host(other)) => own.cmp(&other),
            (Position::Host(_), Position::Device { .. }) => Ordering::Less,
            (Position::Device { .. }, Position::Host(_)) => Ordering::Greater,
            (
                Position::Device { launch, step, .. },
                Position::Device { launch: other_launch, step: other_step, .. },
            ) => launch.cmp(&other_launch).then(step.cmp(&other_step)),
        };
        self.event().cmp(&other.event()).then(within_event)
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

/// A destination, and the thread to select there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub destination: Destination,
    pub lane: Option<LaneId>,
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = match text.strip_prefix('L') {
            Some(rest) => parse_in_launch(rest),
            None => parse_on_host(text).map(|destination| Place { destination, lane: None }),
        };
        place.ok_or_else(|| {
            format!("{text:?} is not a position or a bookmark; give `start`, `end`, or what `when` prints")
        })
    }
}

/// Refuses a thread that the launch does not have.
pub fn check_lane(launch: &Launch, lane: LaneId) -> Result<(), String> {
    let blocks = launch.grid.count();
    let threads = launch.block.count();
    if lane.block < blocks && u64::from(lane.thread) < threads {
        return Ok(());
    }
    Err(format!(
        "there is no thread {} in block {}: the launch has {blocks} blocks of {threads} threads, counted from 0",
        lane.thread, lane.block
    ))
}

/// Reads `LAUNCH[:STEP[:BLOCK:THREAD]]`.
fn parse_in_launch(text: &str) -> Option<Place> {
    let fields: Vec<&str> = text.split(':').collect();
    let launch = LaunchIndex(fields[0].parse().ok()?);
    let step = match fields.get(1) {
        None => Step(0),
        Some(&"end") => AFTER_LAUNCH,
        Some(digits) => Step(digits.parse().ok()?),
    };
    let lane = match fields[..] {
        [_] | [_, _] => None,
        [_, _, block, thread] => Some(LaneId { block: block.parse().ok()?, thread: thread.parse().ok()? }),
        _ => return None,
    };
    Some(Place { destination: Destination::Launch(launch, step), lane })
}

fn parse_on_host(text: &str) -> Option<Destination> {
    if let Some(event) = text.strip_prefix('E') {
        return Some(Destination::BeforeEvent(EventIndex(event.parse().ok()?)));
    }
    match *text.split(':').collect::<Vec<_>>() {
        ["start"] => Some(Destination::Start),
        ["end"] => Some(Destination::End),
        [event, ticks, pc] => parse_moment(event, ticks, pc, "0"),
        [event, ticks, pc, repeats] => parse_moment(event, ticks, pc, repeats),
        _ => None,
    }
}

fn parse_moment(event: &str, ticks: &str, pc: &str, repeats: &str) -> Option<Destination> {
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
            assert_eq!(position.to_string().parse(), Ok(Place { destination: position.into(), lane: None }));
        }
    }

    #[test]
    fn a_position_in_a_launch_can_select_a_thread() {
        let position = device(4, 3, Step(1234));
        let lane = LaneId { block: 5, thread: 7 };
        assert_eq!(position.with_lane(lane), "L3:1234:5:7");
        assert_eq!("L3:1234:5:7".parse(), Ok(Place { destination: position.into(), lane: Some(lane) }));
    }

    #[test]
    fn other_text_is_no_position() {
        for text in [
            "",
            "L",
            "L1:",
            "L1:2:3",
            "L1:2:3:-4",
            "L1:2:3:4:5",
            "E-1",
            "1:2",
            "1:2:zz",
            "1:2:3:4:5",
            "L99999999999999999999",
        ] {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
