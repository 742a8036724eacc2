//! Writes the types of `recipe.rs` as Cap'n Proto messages, and reads them back.

use super::encoding::{read_ranges, write_ranges};
use super::*;
use crate::Error;
use crate::generated::device_capnp::{digest, ending, finished, recipe, snapshot};
use crate::message::write_list;

impl Digest {
    pub(super) fn write(self, mut to: digest::Builder<'_>) {
        to.set_low(self.0 as u64);
        to.set_high((self.0 >> u64::BITS) as u64);
    }

    pub(super) fn read(from: digest::Reader<'_>) -> Self {
        Self(u128::from(from.get_high()) << u64::BITS | u128::from(from.get_low()))
    }
}

impl Recipe {
    pub(super) fn write(&self, mut to: recipe::Builder<'_>) {
        match self {
            Self::Upload(runs) => write_list!(to.init_upload, runs),
            Self::Download(digest) => digest.write(to.init_download()),
            Self::Copy => to.set_copy(()),
            Self::Fill(pattern) => to.set_fill(pattern),
            Self::Launch(launch) => {
                let mut to = to.init_launch();
                to.set_device(launch.device);
                to.set_native(&launch.native);
                if let Some(LaunchResult { changed, digest }) = &launch.result {
                    write_ranges(changed, to.reborrow().init_changed(changed.len() as u32));
                    digest.write(to.init_digest());
                }
            }
        }
    }

    pub(super) fn read(from: recipe::Reader<'_>) -> Result<Self, Error> {
        Ok(match from.which()? {
            recipe::Upload(runs) => Self::Upload(Pages::read_all(runs?)?),
            recipe::Download(digest) => Self::Download(Digest::read(digest?)),
            recipe::Copy(()) => Self::Copy,
            recipe::Fill(pattern) => Self::Fill(pattern?.to_vec()),
            recipe::Launch(from) => {
                let mut result = None;
                if from.has_digest() {
                    let changed = read_ranges(from.get_changed()?);
                    result = Some(LaunchResult { changed, digest: Digest::read(from.get_digest()?) });
                }
                Self::Launch(LaunchRecipe {
                    device: from.get_device(),
                    native: from.get_native()?.to_vec(),
                    result,
                })
            }
        })
    }
}

impl Finished {
    pub(super) fn write(&self, mut to: finished::Builder<'_>) {
        to.set_operation(self.operation.0);
        to.set_began(self.time.began);
        to.set_nanoseconds(self.time.nanoseconds);
    }

    pub(super) fn read(from: finished::Reader<'_>) -> Self {
        let time = Span { began: from.get_began(), nanoseconds: from.get_nanoseconds() };
        Self { operation: OperationId(from.get_operation()), time }
    }
}

impl Ending {
    pub(super) fn write(&self, mut to: ending::Builder<'_>) {
        to.set_fault(FaultCause::write(self.fault));
        match &self.end {
            LaunchEnd::Finished => to.set_finished(()),
            LaunchEnd::Faulted { message } => to.set_faulted(message),
            LaunchEnd::Interrupted => to.set_interrupted(()),
            LaunchEnd::Unknown { reason } => to.set_unknown(reason),
        }
    }

    pub(super) fn read(from: ending::Reader<'_>) -> Result<Self, Error> {
        let end = match from.which()? {
            ending::Finished(()) => LaunchEnd::Finished,
            ending::Faulted(message) => LaunchEnd::Faulted { message: message?.to_string()? },
            ending::Interrupted(()) => LaunchEnd::Interrupted,
            ending::Unknown(reason) => LaunchEnd::Unknown { reason: reason?.to_string()? },
        };
        Ok(Self { end, fault: FaultCause::read(from.get_fault()?) })
    }
}

impl Snapshot {
    pub(super) fn write(&self, mut to: snapshot::Builder<'_>) {
        to.set_record(self.record);
        write_list!(to.init_before, &self.before);
        write_list!(to.init_after, &self.after);
        write_ranges(&self.left_out, to.reborrow().init_left_out(self.left_out.len() as u32));
        self.ending.write(to.reborrow().init_ending());
        match &self.agreement {
            Agreement::Agrees => to.set_agrees(()),
            Agreement::Unconfirmed => to.set_unconfirmed(()),
            Agreement::Differs(detail) => to.set_differs(detail),
        }
    }

    pub(super) fn read(from: snapshot::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            record: from.get_record(),
            before: Pages::read_all(from.get_before()?)?,
            after: Pages::read_all(from.get_after()?)?,
            left_out: read_ranges(from.get_left_out()?),
            ending: Ending::read(from.get_ending()?)?,
            agreement: match from.which()? {
                snapshot::Agrees(()) => Agreement::Agrees,
                snapshot::Unconfirmed(()) => Agreement::Unconfirmed,
                snapshot::Differs(detail) => Agreement::Differs(detail?.to_string()?),
            },
        })
    }
}
