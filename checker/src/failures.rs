//! Tells which failed calls of the runtime are mistakes.
//!
//! Programs probe the runtime with calls that they expect to fail, so the plugin classifies each failure. Two more
//! cases are left out here: the failures that follow a device fault, and an allocation that runs out of memory in a
//! program that recovers from it.

use rewarp_api::check::Kind;
use rewarp_api::plugin::{Failure, Plugin, Role};
use rewarp_schema::EventIndex;

use crate::draft::{Draft, Place};

/// The last allocation that failed for lack of memory. It is no mistake if the program clears the error, and a later
/// allocation succeeds.
struct Refusal {
    /// The index of its draft in [`Failures::drafts`].
    index: usize,
    is_cleared: bool,
}

pub struct Failures {
    /// `None` for a runtime that this build does not know, all of whose failures count.
    plugin: Option<&'static dyn Plugin>,
    drafts: Vec<Draft>,
    /// After a fault every call fails, which is no news.
    has_faulted: bool,
    refusal: Option<Refusal>,
}

impl Failures {
    pub fn new(plugin: Option<&'static dyn Plugin>) -> Self {
        Failures { plugin, drafts: Vec::new(), has_faulted: false, refusal: None }
    }

    fn role(&self, function: &str) -> Role {
        self.plugin.map_or(Role::Other, |plugin| plugin.role(function))
    }

    pub fn called(&mut self, function: &str) {
        if self.refusal.is_some()
            && self.role(function) == Role::ClearsError
            && let Some(refusal) = &mut self.refusal
        {
            refusal.is_cleared = true;
        }
    }

    /// Notes a successful allocation, which withdraws the last refusal if the program had cleared that error.
    pub fn allocated(&mut self) {
        if let Some(Refusal { index, is_cleared: true }) = self.refusal.take() {
            self.drafts.remove(index);
        }
    }

    pub fn launch_faulted(&mut self) {
        self.has_faulted = true;
    }

    pub fn failed(&mut self, function: &str, error: &str, event: EventIndex) {
        if self.has_faulted {
            return;
        }
        let mut kind = Kind::ApiError;
        match self.plugin.map_or(Failure::Mistake, |plugin| plugin.failure(function, error)) {
            Failure::Harmless => return,
            Failure::StickyFault => self.has_faulted = true,
            Failure::OutOfMemory => {
                self.refusal = Some(Refusal { index: self.drafts.len(), is_cleared: false })
            }
            Failure::WrongDevice => kind = Kind::WrongDevice,
            Failure::Mistake => {}
        }
        let what = if self.role(function) == Role::Launch { "a kernel launch" } else { function };
        let message = format!("{what} failed with {error}");
        self.drafts.push(Draft::new(kind, message, vec![Place::Call(event).remark("the call")]));
    }

    pub fn finish(self) -> Vec<Draft> {
        self.drafts
    }
}
