//! Adds to a finding what a Python programmer needs: the PyTorch operator, and the Python line that called it.

use rewarp_schema::EventIndex;
use rewarp_symbols::{is_python_file, operator};

use crate::finding::{Frame, Note, Site};

/// Names the operator in each note that has one, and adds to `sites` the user's first Python line among the calls.
pub fn add_callers(notes: &mut [Note], sites: &mut Vec<Site>) {
    for note in notes.iter_mut() {
        if let Some(operator) = operator(note.frames.iter().map(|frame| frame.function.as_str())) {
            note.text += &format!(" by {operator}");
        }
    }
    let frames = notes.iter().filter(|note| note.is_call).flat_map(|note| &note.frames);
    let mut users = frames.filter(|frame| frame.is_users()).filter_map(|frame| frame.site.as_ref());
    if let Some(site) = users.find(|site| is_python_file(&site.file)).filter(|site| !sites.contains(site)) {
        sites.push(site.clone());
    }
}

/// Adds a note for `frame`, the line of the forward pass that a `call` in the backward pass belongs to.
pub fn add_forward_line(notes: &mut Vec<Note>, sites: &mut Vec<Site>, call: EventIndex, frame: Frame) {
    sites.extend(frame.site.clone().filter(|site| !sites.contains(site)));
    let text = "that is the backward pass of this line".into();
    notes.push(Note { text, position: format!("E{call}"), frames: vec![frame], is_call: true });
}
