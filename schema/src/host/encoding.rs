//! Writes host events as Cap'n Proto messages, and reads them back.
//!
//! Each type of this module's parent has a `write` and a `read` here, which must mirror each other. The messages are
//! declared in `schema/capnp`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{Backing, Cause, Effect, HostEvent, Image, Mapping};
use crate::generated::host_capnp::{effect, event, image, mapping};
use crate::message::{Message, write_list};
use crate::{Blob, Error, FileNumber, HostAddr, Pid, Ticks, Tid};

/// Calls each setter on one builder.
macro_rules! set {
    ($builder:expr, $($setter:ident($value:expr)),*) => {{
        let mut to = $builder;
        $(to.$setter($value);)*
        to
    }};
}

impl Message for HostEvent {
    type Schema = event::Owned;

    fn write(&self, to: event::Builder<'_>) {
        let mut to = set!(
            to,
            set_tid(self.tid.0),
            set_ticks(self.ticks.0),
            set_pc(self.pc.0),
            set_digest(self.digest)
        );
        write_list!(to.init_effects, &self.effects);
        match self.cause {
            Cause::Start => to.set_start(()),
            Cause::Syscall(number) => to.set_syscall(number),
            Cause::Instruction => to.set_instruction(()),
            Cause::Trap(id) => to.set_trap(id),
            Cause::Pause => to.set_pause(()),
            Cause::Signal { number, rcx } => _ = set!(to.init_signal(), set_number(number), set_rcx(rcx)),
        }
    }

    fn read(from: event::Reader<'_>) -> Result<Self, Error> {
        let mut effects = Vec::new();
        for effect in from.get_effects()? {
            effects.push(Effect::read(effect)?);
        }
        Ok(Self {
            tid: Tid(from.get_tid()),
            ticks: Ticks(from.get_ticks()),
            pc: HostAddr(from.get_pc()),
            digest: from.get_digest(),
            cause: match from.which()? {
                event::Start(()) => Cause::Start,
                event::Syscall(number) => Cause::Syscall(number),
                event::Instruction(()) => Cause::Instruction,
                event::Trap(id) => Cause::Trap(id),
                event::Pause(()) => Cause::Pause,
                event::Signal(it) => Cause::Signal { number: it.get_number(), rcx: it.get_rcx() },
            },
            effects,
        })
    }
}

impl Effect {
    fn write(&self, mut to: effect::Builder<'_>) {
        match *self {
            Self::Register { index, value } => {
                _ = set!(to.init_register(), set_index(index), set_value(value))
            }
            Self::Vectors(ref area) => to.set_vectors(area),
            Self::Write { at, ref bytes } => _ = set!(to.init_write(), set_at(at.0), set_bytes(bytes)),
            Self::WriteStored { at, ref bytes } => {
                bytes.write(set!(to.init_write_stored(), set_at(at.0)).init_bytes())
            }
            Self::WriteShared { number, offset, len, ref bytes } => {
                let to = set!(to.init_write_shared(), set_number(number), set_offset(offset), set_len(len));
                bytes.write(to.init_bytes())
            }
            Self::Map(ref mapping) => mapping.write(to.init_map()),
            Self::Unmap { at, len } => _ = set!(to.init_unmap(), set_at(at.0), set_len(len)),
            Self::Protect { at, len, prot } => {
                set!(to.init_protect(), set_at(at.0), set_len(len), set_prot(prot));
            }
            Self::Remap { at, len, to: target, new_len } => {
                set!(to.init_remap(), set_at(at.0), set_len(len), set_to(target.0), set_new_len(new_len));
            }
            Self::Discard { at, len } => _ = set!(to.init_discard(), set_at(at.0), set_len(len)),
            Self::Output { fd, at, len, digest } => {
                _ = set!(to.init_output(), set_fd(fd), set_at(at.0), set_len(len), set_digest(digest))
            }
            Self::OutputStored { fd, ref bytes } => {
                bytes.write(set!(to.init_output_stored(), set_fd(fd)).init_bytes())
            }
            Self::Spawn { tid, pid, shares_memory } => {
                set!(to.init_spawn(), set_tid(tid.0), set_pid(pid.0), set_shares_memory(shares_memory));
            }
            Self::Exec(ref image) => image.write(to.init_exec()),
            Self::Select(tid) => to.set_select(tid.0),
            Self::Name(ref name) => to.set_name(name),
            Self::ReleaseShared(number) => to.set_release_shared(number),
            Self::Feature(ref name) => to.set_feature(name),
            Self::Estimates(ref steps) => {
                let mut list = to.init_estimates(2 * steps.len() as u32);
                (0..).zip(steps.as_flattened()).for_each(|(i, word)| list.set(i, *word));
            }
            Self::EndThread => to.set_end_thread(()),
            Self::EndProcess { pid, status } => {
                set!(to.init_end_process(), set_pid(pid.0), set_status(status));
            }
        }
    }

    fn read(from: effect::Reader<'_>) -> Result<Self, Error> {
        Ok(match from.which()? {
            effect::Register(it) => Self::Register { index: it.get_index(), value: it.get_value() },
            effect::Vectors(area) => Self::Vectors(area?.to_vec()),
            effect::Write(it) => Self::Write { at: HostAddr(it.get_at()), bytes: it.get_bytes()?.to_vec() },
            effect::WriteStored(it) => {
                Self::WriteStored { at: HostAddr(it.get_at()), bytes: Blob::read(it.get_bytes()?)? }
            }
            effect::WriteShared(it) => Self::WriteShared {
                number: it.get_number(),
                offset: it.get_offset(),
                len: it.get_len(),
                bytes: Blob::read(it.get_bytes()?)?,
            },
            effect::Map(it) => Self::Map(Box::new(Mapping::read(it?)?)),
            effect::Unmap(it) => Self::Unmap { at: HostAddr(it.get_at()), len: it.get_len() },
            effect::Protect(it) => {
                Self::Protect { at: HostAddr(it.get_at()), len: it.get_len(), prot: it.get_prot() }
            }
            effect::Remap(it) => Self::Remap {
                at: HostAddr(it.get_at()),
                len: it.get_len(),
                to: HostAddr(it.get_to()),
                new_len: it.get_new_len(),
            },
            effect::Discard(it) => Self::Discard { at: HostAddr(it.get_at()), len: it.get_len() },
            effect::Output(it) => Self::Output {
                fd: it.get_fd(),
                at: HostAddr(it.get_at()),
                len: it.get_len(),
                digest: it.get_digest(),
            },
            effect::OutputStored(it) => {
                Self::OutputStored { fd: it.get_fd(), bytes: Blob::read(it.get_bytes()?)? }
            }
            effect::Spawn(it) => Self::Spawn {
                tid: Tid(it.get_tid()),
                pid: Pid(it.get_pid()),
                shares_memory: it.get_shares_memory(),
            },
            effect::Exec(it) => Self::Exec(Box::new(Image::read(it?)?)),
            effect::Select(tid) => Self::Select(Tid(tid)),
            effect::Name(name) => Self::Name(name?.to_vec()),
            effect::ReleaseShared(number) => Self::ReleaseShared(number),
            effect::Feature(name) => Self::Feature(String::from_utf8_lossy(name?.as_bytes()).into_owned()),
            effect::Estimates(words) => {
                Self::Estimates(words?.iter().collect::<Vec<_>>().as_chunks().0.to_vec())
            }
            effect::EndThread(()) => Self::EndThread,
            effect::EndProcess(it) => Self::EndProcess { pid: Pid(it.get_pid()), status: it.get_status() },
        })
    }
}

impl Mapping {
    fn write(&self, to: mapping::Builder<'_>) {
        let mut to =
            set!(to, set_at(self.at.0), set_len(self.len), set_prot(self.prot), set_offset(self.offset));
        to.set_path(self.path.as_os_str().as_bytes());
        match &self.backing {
            Backing::Zeros => to.set_zeros(()),
            Backing::File(contents) => contents.write(to.init_file()),
            Backing::Partial(number) => to.set_partial(number.0),
            Backing::Shared(number) => to.set_shared(*number),
            Backing::CopyOnWrite(number) => to.set_copy_on_write(*number),
        }
    }

    fn read(from: mapping::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            at: HostAddr(from.get_at()),
            len: from.get_len(),
            prot: from.get_prot(),
            offset: from.get_offset(),
            path: OsStr::from_bytes(from.get_path()?).into(),
            backing: match from.which()? {
                mapping::Zeros(()) => Backing::Zeros,
                mapping::File(contents) => Backing::File(Blob::read(contents?)?),
                mapping::Partial(number) => Backing::Partial(FileNumber(number)),
                mapping::Shared(number) => Backing::Shared(number),
                mapping::CopyOnWrite(number) => Backing::CopyOnWrite(number),
            },
        })
    }
}

impl Image {
    fn write(&self, to: image::Builder<'_>) {
        let path = self.path.as_os_str().as_bytes();
        let to = set!(to, set_path(path), set_arguments(&self.arguments), set_auxv(&self.auxv));
        let mut features = to.init_features(self.features.len() as u32);
        for (i, word) in self.features.iter().enumerate() {
            features.set(i as u32, *word);
        }
    }

    fn read(from: image::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            path: OsStr::from_bytes(from.get_path()?).into(),
            arguments: from.get_arguments()?.to_vec(),
            auxv: from.get_auxv()?.to_vec(),
            features: from.get_features()?.iter().collect(),
        })
    }
}
