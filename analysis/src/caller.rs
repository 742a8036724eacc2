//! The code that asked for a launch: its operator and its backtrace, as text.
//!
//! Only a replay of the host can tell this. So the checker works it out, and hands it to the timeline in this form.

use serde::Serialize;

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct Caller {
    pub operator: Option<String>,
    /// The user's own, innermost first.
    pub frames: Vec<String>,
    /// In a backward pass, the line of the forward pass that it belongs to.
    pub forward: Option<String>,
}
