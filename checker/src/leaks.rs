//! Finds the buffers that a program has allocated and never freed.
//!
//! It runs after the last device record, only on request, and only if the trace covers the whole run.

use rewarp_api::check::Kind;
use rewarp_api::plugin::Role;

use crate::buffers::Buffers;
use crate::draft::{Draft, Place};
use crate::roles::Roles;

/// One draft for each leaked buffer, in the order of their allocation.
pub fn find(buffers: &Buffers, roles: &Roles) -> Vec<Draft> {
    let mut leaked: Vec<_> = buffers.live().filter(|it| roles.is(it.allocated, Role::Allocation)).collect();
    leaked.sort_by_key(|it| (it.allocated, std::cmp::Reverse(it.bytes.end - it.bytes.start)));
    // One call may make more than the buffer that the program asked for.
    leaked.dedup_by_key(|it| it.allocated);
    let mut drafts = Vec::new();
    for buffer in leaked {
        let bytes = buffer.bytes.end - buffer.bytes.start;
        let allocation = Place::Call(buffer.allocated).remark("the allocation");
        let mut draft = Draft::new(Kind::Leak, message(bytes), vec![allocation]);
        draft.leaked_bytes = bytes;
        drafts.push(draft);
    }
    drafts
}

pub fn message(bytes: u64) -> String {
    format!("{bytes} bytes that are allocated here are never freed")
}
