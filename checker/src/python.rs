//! Adds to a finding what a Python programmer needs: the PyTorch operator, and the Python line that called it.

use rewarp_schema::EventIndex;
use rewarp_symbols::{is_python_file, operator};

use crate::callers::Caller;
use crate::finding::{Frame, Note, Site};

/// Names the operator in each note that has one, and adds to `sites` the user's first Python line among the calls.
pub fn add_callers(notes: &mut [Note], sites: &mut Vec<Site>) {
    for note in notes.iter_mut() {
        if let Some(operator) = operator(note.frames.iter().map(|frame| frame.function.as_str())) {
            note.text += &format!(" by {operator}");
        }
    }
    let frames = notes.iter().filter(|note| note.is_call).flat_map(|note| &note.frames);
    add_sites(sites, users_line(frames));
}

/// Adds those of `new` that are not there yet.
pub fn add_sites(sites: &mut Vec<Site>, new: impl IntoIterator<Item = Site>) {
    for site in new {
        if !sites.contains(&site) {
            sites.push(site);
        }
    }
}

/// The user's Python line that made a call, and its forward line if it has one.
pub fn lines_of(caller: &Caller) -> Vec<Site> {
    let forward = caller.forward.as_ref().and_then(|frame| frame.site.clone());
    users_line(caller.frames.iter()).into_iter().chain(forward).collect()
}

fn users_line<'a>(frames: impl Iterator<Item = &'a Frame>) -> Option<Site> {
    let mut users = frames.filter(|frame| frame.is_users()).filter_map(|frame| frame.site.as_ref());
    users.find(|site| is_python_file(&site.file)).cloned()
}

/// The note for `frame`, the line of the forward pass that a `call` in the backward pass belongs to.
pub fn forward_note(call: EventIndex, frame: Frame) -> Note {
    let text = "that is the backward pass of this line".into();
    Note { text, position: format!("E{call}"), frames: vec![frame], is_call: true }
}
