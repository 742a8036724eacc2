//! Writes device records as Cap'n Proto messages, and reads them back.
//!
//! The rest of rewarp uses the plain Rust types of this module's parent. Each has a `write` and a `read` here, which
//! must mirror each other. The messages are declared in `schema/capnp`.

use capnp::{primitive_list, struct_list};

use super::*;
use crate::Error;
use crate::generated::device_capnp::FaultCause as StoredCause;
use crate::generated::device_capnp::{
    self as schema, bytes, dim3, launch, module, operation, pages, record, region,
};
use crate::message::{Message, write_list};

const UNCOUNTED: u64 = u64::MAX;

impl Message for DeviceRecord {
    type Schema = record::Owned;

    fn write(&self, mut to: record::Builder<'_>) {
        to.set_event(self.event.0);
        to.set_pid(self.pid.0);
        to.set_tid(self.tid.0);
        match &self.action {
            Action::Started(device) => {
                let mut to = to.init_started();
                to.set_runtime(&device.runtime);
                to.set_backend(&device.backend);
                to.set_device(&device.name);
            }
            Action::Loaded(module) => module.write(to.init_loaded()),
            Action::Allocated { start, size, kind, device } => {
                let mut to = to.init_allocated();
                to.set_start(start.0);
                to.set_size(*size);
                to.set_device(*device);
                to.set_kind(match kind {
                    MemoryKind::Global => schema::MemoryKind::Global,
                    MemoryKind::Variable => schema::MemoryKind::Variable,
                    MemoryKind::Constant => schema::MemoryKind::Constant,
                    MemoryKind::Pinned => schema::MemoryKind::Pinned,
                    MemoryKind::Managed => schema::MemoryKind::Managed,
                });
            }
            Action::Freed(start) => to.set_freed(start.0),
            Action::Written(changes) => write_list!(to.init_written, changes),
            Action::Input(runs) => write_list!(to.init_input, runs),
            Action::Keyframe { changes, is_last } => {
                let mut to = to.init_keyframe();
                to.set_is_last(*is_last);
                write_list!(to.init_changes, changes);
            }
            Action::Handed { bytes, digest } => {
                let mut to = to.init_handed();
                write_ranges(bytes, to.reborrow().init_bytes(bytes.len() as u32));
                digest.write(to.init_digest());
            }
            Action::Unloaded(module) => to.set_unloaded(module.0),
            Action::Selected(device) => to.set_selected(*device),
            Action::Overdue(ids) => write_ids(ids, to.init_overdue(ids.len() as u32)),
            Action::Exchanged(exchanged) => exchanged.write(to.init_exchanged()),
            Action::Configured(setting) => to.set_configured(setting),
            Action::Finished(work) => write_list!(to.init_finished, work),
            Action::Abandoned { launches, ending } => {
                let mut to = to.init_abandoned();
                write_ids(launches, to.reborrow().init_launches(launches.len() as u32));
                ending.write(to.init_ending());
            }
            Action::Recomputed(snapshot) => snapshot.write(to.init_recomputed()),
            Action::Unwritten(ranges) => write_ranges(ranges, to.init_unwritten(ranges.len() as u32)),
            Action::Borrowed(ranges) => write_ranges(ranges, to.init_borrowed(ranges.len() as u32)),
            Action::Confined(ranges) => write_ranges(ranges, to.init_confined(ranges.len() as u32)),
            Action::Annotated(annotation) => annotation.write(to.init_annotated()),
            Action::Ran(operation) => operation.write(to.init_ran()),
            Action::Awaited(ids) => write_ids(ids, to.init_awaited(ids.len() as u32)),
            Action::Failed { function, error } => {
                let mut to = to.init_failed();
                to.set_function(function);
                to.set_error(error);
            }
            Action::Called { function, time } => {
                let mut to = to.init_called();
                to.set_function(function);
                to.set_began(time.began);
                to.set_nanoseconds(time.nanoseconds);
            }
        }
    }

    fn read(from: record::Reader<'_>) -> Result<Self, Error> {
        let action = match from.which()? {
            record::Started(from) => Action::Started(DeviceInfo {
                runtime: from.get_runtime()?.to_string()?,
                backend: from.get_backend()?.to_string()?,
                name: from.get_device()?.to_string()?,
            }),
            record::Loaded(from) => Action::Loaded(ModuleRecord::read(from?)?),
            record::Allocated(from) => Action::Allocated {
                start: DeviceAddr(from.get_start()),
                size: from.get_size(),
                device: from.get_device(),
                kind: match from.get_kind()? {
                    schema::MemoryKind::Global => MemoryKind::Global,
                    schema::MemoryKind::Variable => MemoryKind::Variable,
                    schema::MemoryKind::Constant => MemoryKind::Constant,
                    schema::MemoryKind::Pinned => MemoryKind::Pinned,
                    schema::MemoryKind::Managed => MemoryKind::Managed,
                },
            },
            record::Freed(start) => Action::Freed(DeviceAddr(start)),
            record::Written(from) => Action::Written(Pages::read_all(from?)?),
            record::Input(from) => Action::Input(Pages::read_all(from?)?),
            record::Keyframe(from) => Action::Keyframe {
                changes: Pages::read_all(from.get_changes()?)?,
                is_last: from.get_is_last(),
            },
            record::Handed(from) => Action::Handed {
                bytes: read_ranges(from.get_bytes()?),
                digest: Digest::read(from.get_digest()?),
            },
            record::Unloaded(module) => Action::Unloaded(ModuleId(module)),
            record::Selected(device) => Action::Selected(device),
            record::Overdue(from) => Action::Overdue(from?.iter().map(OperationId).collect()),
            record::Exchanged(from) => Action::Exchanged(Exchanged::read(from?)?),
            record::Configured(setting) => Action::Configured(setting?.to_vec()),
            record::Finished(from) => Action::Finished(from?.iter().map(Finished::read).collect()),
            record::Abandoned(from) => Action::Abandoned {
                launches: from.get_launches()?.iter().map(OperationId).collect(),
                ending: Ending::read(from.get_ending()?)?,
            },
            record::Recomputed(from) => Action::Recomputed(Snapshot::read(from?)?),
            record::Unwritten(from) => Action::Unwritten(read_ranges(from?)),
            record::Borrowed(from) => Action::Borrowed(read_ranges(from?)),
            record::Confined(from) => Action::Confined(read_ranges(from?)),
            record::Annotated(from) => Action::Annotated(Annotation::read(from?)?),
            record::Ran(from) => Action::Ran(Operation::read(from?)?),
            record::Awaited(from) => Action::Awaited(from?.iter().map(OperationId).collect()),
            record::Failed(from) => Action::Failed {
                function: from.get_function()?.to_string()?,
                error: from.get_error()?.to_string()?,
            },
            record::Called(from) => Action::Called {
                function: from.get_function()?.to_string()?,
                time: Span { began: from.get_began(), nanoseconds: from.get_nanoseconds() },
            },
        };
        Ok(Self {
            event: EventIndex(from.get_event()),
            pid: Pid(from.get_pid()),
            tid: Tid(from.get_tid()),
            action,
        })
    }
}

fn write_ids(ids: &[OperationId], mut to: primitive_list::Builder<'_, u64>) {
    for (i, id) in ids.iter().enumerate() {
        to.set(i as u32, id.0);
    }
}

pub(super) fn write_ranges(ranges: &[Range<DeviceAddr>], mut list: struct_list::Builder<'_, bytes::Owned>) {
    for (i, range) in ranges.iter().enumerate() {
        let mut to = list.reborrow().get(i as u32);
        to.set_start(range.start.0);
        to.set_end(range.end.0);
    }
}

pub(super) fn read_ranges(list: struct_list::Reader<'_, bytes::Owned>) -> Vec<Range<DeviceAddr>> {
    list.iter().map(|it| DeviceAddr(it.get_start())..DeviceAddr(it.get_end())).collect()
}

impl ModuleRecord {
    fn write(&self, mut to: module::Builder<'_>) {
        to.set_id(self.id.0);
        to.set_name(&self.name);
        to.set_isa(&self.isa);
        to.set_base(self.base.0);
        self.code.write(to.reborrow().init_code());
        self.native.write(to.reborrow().init_native());
        let mut variables = to.init_variables(self.variables.len() as u32);
        for (i, (name, address)) in self.variables.iter().enumerate() {
            let mut to = variables.reborrow().get(i as u32);
            to.set_name(name);
            to.set_address(address.0);
        }
    }

    fn read(from: module::Reader<'_>) -> Result<Self, Error> {
        let variables = from.get_variables()?.iter();
        Ok(Self {
            id: ModuleId(from.get_id()),
            name: from.get_name()?.to_string()?,
            isa: from.get_isa()?.to_string()?,
            code: Blob::read(from.get_code()?)?,
            native: Blob::read(from.get_native()?)?,
            base: CodeAddr(from.get_base()),
            variables: variables
                .map(|from| Ok((from.get_name()?.to_string()?, DeviceAddr(from.get_address()))))
                .collect::<Result<_, Error>>()?,
        })
    }
}

impl Pages {
    pub(super) fn write(&self, mut to: pages::Builder<'_>) {
        to.set_start(self.start.0);
        self.contents.write(to.init_contents());
    }

    pub(super) fn read_all(from: struct_list::Reader<'_, pages::Owned>) -> Result<Vec<Self>, Error> {
        from.iter()
            .map(|from| {
                Ok(Self { start: DeviceAddr(from.get_start()), contents: Blob::read(from.get_contents()?)? })
            })
            .collect()
    }
}

impl Operation {
    fn write(&self, mut to: operation::Builder<'_>) {
        to.set_id(self.id.0);
        to.set_stream(self.stream.0);
        to.set_submitted(self.submitted.0);
        to.set_began(self.time.began);
        to.set_nanoseconds(self.time.nanoseconds);
        write_ids(&self.after, to.reborrow().init_after(self.after.len() as u32));
        write_list!(to.init_changes, &self.changes);
        if let Some(recipe) = &self.recipe {
            recipe.write(to.reborrow().init_recipe());
        }
        match &self.work {
            Work::Marker => to.set_marker(()),
            Work::Callback => to.set_callback(()),
            Work::Copy { from: source, to: target } => {
                let mut to = to.init_copy();
                source.write(to.reborrow().init_from());
                target.write(to.init_to());
            }
            Work::Fill(region) => region.write(to.init_fill()),
            Work::Allocate(start) => to.set_allocate(start.0),
            Work::Free(start) => to.set_free(start.0),
            Work::Launch(run) => run.write(to.init_launch()),
        }
    }

    fn read(from: operation::Reader<'_>) -> Result<Self, Error> {
        let work = match from.which()? {
            operation::Marker(()) => Work::Marker,
            operation::Callback(()) => Work::Callback,
            operation::Copy(copy) => {
                Work::Copy { from: Region::read(copy.get_from()?), to: Region::read(copy.get_to()?) }
            }
            operation::Fill(region) => Work::Fill(Region::read(region?)),
            operation::Allocate(start) => Work::Allocate(DeviceAddr(start)),
            operation::Free(start) => Work::Free(DeviceAddr(start)),
            operation::Launch(run) => Work::Launch(KernelRun::read(run?)?),
        };
        Ok(Self {
            id: OperationId(from.get_id()),
            stream: StreamId(from.get_stream()),
            submitted: EventIndex(from.get_submitted()),
            time: Span { began: from.get_began(), nanoseconds: from.get_nanoseconds() },
            after: from.get_after()?.iter().map(OperationId).collect(),
            work,
            changes: Pages::read_all(from.get_changes()?)?,
            recipe: if from.has_recipe() { Some(Recipe::read(from.get_recipe()?)?) } else { None },
        })
    }
}

impl Region {
    fn write(&self, mut to: region::Builder<'_>) {
        to.set_on_host(self.on_host);
        to.set_start(self.start);
        to.set_width(self.width);
        to.set_rows(self.rows);
        to.set_row_pitch(self.row_pitch);
        to.set_slices(self.slices);
        to.set_slice_pitch(self.slice_pitch);
    }

    fn read(from: region::Reader<'_>) -> Self {
        Self {
            on_host: from.get_on_host(),
            start: from.get_start(),
            width: from.get_width(),
            rows: from.get_rows(),
            row_pitch: from.get_row_pitch(),
            slices: from.get_slices(),
            slice_pitch: from.get_slice_pitch(),
        }
    }
}

impl KernelRun {
    fn write(&self, mut to: launch::Builder<'_>) {
        to.set_module(self.module.0);
        to.set_kernel(&self.kernel);
        to.set_name(&self.name);
        self.grid.write(to.reborrow().init_grid());
        self.block.write(to.reborrow().init_block());
        if let Some(cluster) = self.cluster {
            cluster.write(to.reborrow().init_cluster());
        }
        to.set_dynamic_shared_bytes(self.dynamic_shared_bytes);
        to.set_arguments(&self.arguments);
        to.set_shuffle(self.shuffle.map_or(0, u64::from));
        to.set_schedule(match self.schedule {
            Schedule::Format1 => schema::Schedule::Format1,
            Schedule::Format2 => schema::Schedule::Format2,
        });
        to.set_steps(self.steps.map_or(UNCOUNTED, |steps| steps.0));
        to.set_snapshots(self.snapshots);
        to.set_fault(FaultCause::write(self.fault));
        write_ranges(&self.out_of_reach, to.reborrow().init_out_of_reach(self.out_of_reach.len() as u32));
        if !self.tensors.is_empty() {
            write_ranges(&self.tensors, to.reborrow().init_tensors(self.tensors.len() as u32));
        }
        if !self.read_only.is_empty() {
            write_ranges(&self.read_only, to.reborrow().init_read_only(self.read_only.len() as u32));
        }
        match &self.end {
            LaunchEnd::Finished => to.set_finished(()),
            LaunchEnd::Faulted { message } => to.set_faulted(message),
            LaunchEnd::Interrupted => to.set_interrupted(()),
            LaunchEnd::Unknown { reason } => to.set_unknown(reason),
        }
    }

    fn read(from: launch::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            module: ModuleId(from.get_module()),
            kernel: from.get_kernel()?.to_string()?,
            name: from.get_name()?.to_string()?,
            grid: Dim3::read(from.get_grid()?),
            block: Dim3::read(from.get_block()?),
            cluster: if from.has_cluster() { Some(Dim3::read(from.get_cluster()?)) } else { None },
            dynamic_shared_bytes: from.get_dynamic_shared_bytes(),
            arguments: from.get_arguments()?.to_vec(),
            shuffle: from.get_shuffle().try_into().ok(),
            schedule: match from.get_schedule()? {
                schema::Schedule::Format1 => Schedule::Format1,
                schema::Schedule::Format2 => Schedule::Format2,
            },
            end: match from.which()? {
                launch::Finished(()) => LaunchEnd::Finished,
                launch::Faulted(message) => LaunchEnd::Faulted { message: message?.to_string()? },
                launch::Interrupted(()) => LaunchEnd::Interrupted,
                launch::Unknown(reason) => LaunchEnd::Unknown { reason: reason?.to_string()? },
            },
            steps: Some(Step(from.get_steps())).filter(|steps| steps.0 != UNCOUNTED),
            snapshots: from.get_snapshots(),
            fault: from.get_fault().ok().and_then(FaultCause::read),
            out_of_reach: read_ranges(from.get_out_of_reach()?),
            read_only: read_ranges(from.get_read_only()?),
            tensors: read_ranges(from.get_tensors()?),
        })
    }
}

impl FaultCause {
    pub(super) fn write(cause: Option<Self>) -> StoredCause {
        match cause {
            None => StoredCause::None,
            Some(Self::IllegalAddress) => StoredCause::IllegalAddress,
            Some(Self::Misaligned) => StoredCause::Misaligned,
            Some(Self::Assert) => StoredCause::Assert,
            Some(Self::Trap) => StoredCause::Trap,
            Some(Self::StackOverflow) => StoredCause::StackOverflow,
            Some(Self::Deadlock) => StoredCause::Deadlock,
            Some(Self::Unsupported) => StoredCause::Unsupported,
            Some(Self::WrongDevice) => StoredCause::WrongDevice,
        }
    }

    pub(super) fn read(cause: StoredCause) -> Option<Self> {
        match cause {
            StoredCause::None => None,
            StoredCause::IllegalAddress => Some(Self::IllegalAddress),
            StoredCause::Misaligned => Some(Self::Misaligned),
            StoredCause::Assert => Some(Self::Assert),
            StoredCause::Trap => Some(Self::Trap),
            StoredCause::StackOverflow => Some(Self::StackOverflow),
            StoredCause::Deadlock => Some(Self::Deadlock),
            StoredCause::Unsupported => Some(Self::Unsupported),
            StoredCause::WrongDevice => Some(Self::WrongDevice),
        }
    }
}

impl Dim3 {
    fn write(self, mut to: dim3::Builder<'_>) {
        to.set_x(self.x);
        to.set_y(self.y);
        to.set_z(self.z);
    }

    fn read(from: dim3::Reader<'_>) -> Self {
        Self { x: from.get_x(), y: from.get_y(), z: from.get_z() }
    }
}
