//! The code that asked for a launch: its operator and its backtrace, as text.
//!
//! Only a replay of the host can tell this. So the checker works it out, and hands it to the timeline in this form.

use std::sync::Arc;

use rewarp_schema::EventIndex;
use serde::Serialize;

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct Caller {
    pub operator: Option<String>,
    /// The user's own, innermost first.
    pub frames: Vec<String>,
    /// In a backward pass, the line of the forward pass that it belongs to.
    pub forward: Option<String>,
}

/// The callers of some calls, in the order of their events. Equal callers are shared, since a long run repeats a few.
#[derive(Default)]
pub struct Callers(pub Vec<(EventIndex, Arc<Caller>)>);

impl Callers {
    pub fn of(&self, call: EventIndex) -> Option<&Caller> {
        let place = self.0.binary_search_by_key(&call, |&(event, _)| event).ok()?;
        Some(&self.0[place].1)
    }
}
