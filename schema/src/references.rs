//! Finds the blobs of events and records, so that they can move to another chunk store.
//!
//! Cutting a range out of a trace copies each blob that is still needed, and renumbers the events that records name.

use crate::Blob;
use crate::device::{Action, DeviceRecord, ExchangeStage, Exchanged, Pages, Recipe};
use crate::host::{Backing, Effect};

impl Effect {
    pub fn blob_mut(&mut self) -> Option<&mut Blob> {
        match self {
            Effect::WriteStored { bytes, .. }
            | Effect::WriteShared { bytes, .. }
            | Effect::OutputStored { bytes, .. } => Some(bytes),
            Effect::Map(mapping) => match &mut mapping.backing {
                Backing::File(contents) => Some(contents),
                Backing::Zeros | Backing::Partial(_) | Backing::Shared(_) | Backing::CopyOnWrite(_) => None,
            },
            Effect::Register { .. }
            | Effect::Vectors(_)
            | Effect::Write { .. }
            | Effect::Unmap { .. }
            | Effect::Protect { .. }
            | Effect::Remap { .. }
            | Effect::Discard { .. }
            | Effect::Output { .. }
            | Effect::Spawn { .. }
            | Effect::Exec(_)
            | Effect::Select(_)
            | Effect::Name(_)
            | Effect::ReleaseShared(_)
            | Effect::EndThread
            | Effect::EndProcess { .. }
            | Effect::Feature(_)
            | Effect::Estimates(_) => None,
        }
    }
}

fn contents(runs: &mut [Pages]) -> impl Iterator<Item = &mut Blob> {
    runs.iter_mut().map(|run| &mut run.contents)
}

impl Action {
    pub fn blobs_mut(&mut self) -> Vec<&mut Blob> {
        match self {
            Action::Loaded(module) => vec![&mut module.code, &mut module.native],
            Action::Written(runs) | Action::Input(runs) | Action::Keyframe { changes: runs, .. } => {
                contents(runs).collect()
            }
            Action::Recomputed(snapshot) => {
                contents(&mut snapshot.before).chain(contents(&mut snapshot.after)).collect()
            }
            Action::Ran(operation) => {
                let mut blobs: Vec<_> = contents(&mut operation.changes).collect();
                if let Some(Recipe::Upload(runs)) = &mut operation.recipe {
                    blobs.extend(contents(runs));
                }
                blobs
            }
            Action::Started(_)
            | Action::Allocated { .. }
            | Action::Freed(_)
            | Action::Handed { .. }
            | Action::Overdue(_)
            | Action::Exchanged(_)
            | Action::Selected(_)
            | Action::Unloaded(_)
            | Action::Configured(_)
            | Action::Finished(_)
            | Action::Abandoned { .. }
            | Action::Unwritten(_)
            | Action::Borrowed(_)
            | Action::Confined(_)
            | Action::Annotated(_)
            | Action::Awaited(_)
            | Action::Failed { .. }
            | Action::Called { .. } => Vec::new(),
        }
    }
}

impl DeviceRecord {
    /// Changes the number of every event that it names.
    pub fn renumber_events(&mut self, renumber: impl Fn(u64) -> u64) {
        self.event.0 = renumber(self.event.0);
        match &mut self.action {
            Action::Ran(operation) => operation.submitted.0 = renumber(operation.submitted.0),
            Action::Exchanged(Exchanged { stage: ExchangeStage::Submitted(call), .. }) => {
                call.called.0 = renumber(call.called.0);
            }
            _ => {}
        }
    }
}
