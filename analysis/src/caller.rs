//! What asked for a launch. Only a replay of the host can tell, so other crates fill this in.

use serde::Serialize;

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct Caller {
    pub operator: Option<String>,
    /// The user's own, innermost first.
    pub frames: Vec<String>,
    /// In a backward pass, the line of the forward pass that it belongs to.
    pub forward: Option<String>,
}
