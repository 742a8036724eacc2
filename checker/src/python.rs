//! Puts a finding in a Python program's terms.

use rewarp_schema::EventIndex;
use rewarp_symbols::{is_python_file, operator};

use crate::finding::{Frame, Note, Site};

/// Names the operator of each call, and adds to `sites` the user's Python line that made the first.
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

/// `frame` is the line of the forward pass that a `call` of the backward pass belongs to.
pub fn add_forward_line(notes: &mut Vec<Note>, sites: &mut Vec<Site>, call: EventIndex, frame: Frame) {
    sites.extend(frame.site.clone().filter(|site| !sites.contains(site)));
    let text = "that is the backward pass of this line".into();
    notes.push(Note { text, position: format!("E{call}"), frames: vec![frame], is_call: true });
}
