//! The buffers that a launch's arguments point into, with their names and types where those are known.
//!
//! A launch's arguments are only bytes, so any aligned word that points into an allocation counts as a pointer. A
//! framework cuts its tensors, or *parts*, out of a large allocation, the *pool*. Where the trace has a part's
//! bounds, the buffer is that part. These buffers are all that can be shown of a launch that cannot be re-executed.

use std::collections::BTreeSet;

use rewarp_api::{Allocation, DeviceMemory};
use rewarp_schema::device::Action;
use rewarp_schema::{DeviceAddr, EventIndex};
use rewarp_symbols::{Numeric, Parameter, Symbols, parameters_in};

use crate::reach::pointers;
use crate::{DeviceLog, Element, LaunchRecord};

/// If a launch's own call names no part for a pointer, this many earlier calls are searched for one.
const MOST_EARLIER_CALLS: usize = 4096;

/// How the bounds of a buffer are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Allocation,
    /// It is a tensor or another part of an allocation, as the launch's own call says.
    Part,
    /// An earlier call had this part, and the pointer may be a view into it.
    EarlierPart,
    /// It is a whole pool, since the part that the pointer means is unknown.
    Pool,
}

/// One buffer that a launch was given.
#[derive(Clone, Debug)]
pub struct Given {
    pub buffer: Allocation,
    pub extent: Extent,
    /// The lowest pointer into it.
    pub pointer: DeviceAddr,
    /// Where that lies in the launch's arguments.
    pub offset: usize,
    /// What the kernel's signature says that it points to.
    pub pointee: Option<Numeric>,
}

impl Given {
    pub fn is_part(&self) -> bool {
        matches!(self.extent, Extent::Part | Extent::EarlierPart)
    }

    /// False only if the kernel's signature says otherwise.
    pub fn holds_floats(&self) -> bool {
        self.pointee.is_none() || self.element().is_some_and(|element| Element::FLOATS.contains(&element))
    }

    pub(crate) fn element(&self) -> Option<Element> {
        self.pointee.and_then(Element::of)
    }
}

/// The parts of allocations that each call was given.
pub struct Parts<'a> {
    pub(crate) log: &'a DeviceLog,
    /// Each call that was given parts, with the index of the record that lists them.
    calls: Vec<(EventIndex, usize)>,
    /// Where each part begins. An allocation that holds any of these is a pool.
    starts: BTreeSet<DeviceAddr>,
}

/// The parameters in a kernel's linkage name with their offsets, as far as the first whose size is unknown.
fn leading_parameters(kernel: &str) -> Vec<(usize, Parameter)> {
    let mut placed = Vec::new();
    let mut end = 0usize;
    for parameter in parameters_in(kernel) {
        let Some(size) = parameter.size() else { break };
        let offset = end.next_multiple_of(size);
        placed.push((offset, parameter));
        end = offset + size;
    }
    placed
}

impl<'a> Parts<'a> {
    pub fn of(log: &'a DeviceLog) -> Self {
        let mut parts = Self { log, calls: Vec::new(), starts: BTreeSet::new() };
        for (index, record) in log.records().iter().enumerate() {
            if let Action::Confined(ranges) = &record.action {
                parts.calls.push((record.event, index));
                parts.starts.extend(ranges.iter().map(|range| range.start));
            }
        }
        parts
    }

    /// The buffers of a launch, in the order of its arguments. `memory` is device memory before it.
    pub fn given_to(&self, launch: &LaunchRecord, memory: &DeviceMemory) -> Vec<Given> {
        let submitted = launch.submitted;
        let parameters = leading_parameters(&launch.launch.kernel);
        let mut all = Vec::<Given>::new();
        for (offset, pointer) in (0..).step_by(size_of::<u64>()).zip(pointers(&launch.launch.arguments)) {
            let Some(allocation) = memory.allocation_at(pointer) else { continue };
            let (buffer, extent) = self.bounds(allocation, pointer, submitted);
            let pointee = match parameters.iter().find(|(start, _)| *start == offset) {
                Some(&(_, Parameter::Pointer(pointee))) if extent != Extent::Pool => pointee,
                _ => None,
            };
            match all.iter_mut().find(|earlier| earlier.buffer == buffer) {
                None => all.push(Given { buffer, extent, pointer, offset, pointee }),
                Some(earlier) => {
                    if pointer < earlier.pointer {
                        earlier.pointer = pointer;
                        earlier.offset = offset;
                    }
                    // The program has cut it into arrays of several types.
                    if earlier.pointee != pointee {
                        earlier.pointee = None;
                    }
                }
            }
        }
        all
    }

    /// The buffer that `pointer` means within the allocation `whole`, as far as the calls up to `call` tell.
    pub(crate) fn bounds(
        &self,
        whole: Allocation,
        pointer: DeviceAddr,
        call: EventIndex,
    ) -> (Allocation, Extent) {
        if !self.is_pool(whole) {
            return (whole, Extent::Allocation);
        }
        let past = &self.calls[..self.calls.partition_point(|&(event, _)| event <= call)];
        for &(event, index) in past.iter().rev().take(MOST_EARLIER_CALLS) {
            let record = self.log.records().at(index);
            let Action::Confined(parts) = &record.action else { continue };
            let Some(part) = parts.iter().find(|part| part.contains(&pointer)) else { continue };
            let size = part.end.0 - part.start.0;
            if whole.holds(part.start, size) {
                let extent = if event == call { Extent::Part } else { Extent::EarlierPart };
                return (Allocation { start: part.start, size, ..whole }, extent);
            }
        }
        (whole, Extent::Pool)
    }

    fn is_pool(&self, allocation: Allocation) -> bool {
        self.starts.range(allocation.start..).next().is_some_and(|start| start.0 < allocation.range().end)
    }
}

impl DeviceLog {
    /// The number of the parameter that holds this byte of a launch's arguments, counted from 0.
    fn parameter_at(&self, launch: &LaunchRecord, offset: usize) -> Option<usize> {
        let Ok(module) = self.code(launch.module) else {
            return leading_parameters(&launch.launch.kernel).iter().position(|(start, _)| *start == offset);
        };
        let kernel = module.kernels().iter().find(|kernel| kernel.name == launch.launch.kernel)?;
        kernel.parameters.iter().position(|bytes| bytes.contains(&offset))
    }

    /// The names of a kernel's parameters, if it has debug info.
    pub(crate) fn parameter_names(&self, launch: &LaunchRecord) -> Vec<String> {
        let Ok(module) = self.code(launch.module) else { return Vec::new() };
        let Some(kernel) = module.kernels().iter().find(|kernel| kernel.name == launch.launch.kernel) else {
            return Vec::new();
        };
        let named = Symbols::parse(&module.debug_image().unwrap_or_default()).parameters(kernel.entry.0);
        if named.len() != kernel.parameters.len() {
            return Vec::new();
        }
        named.into_iter().map(|variable| variable.name).collect()
    }

    /// Names the argument that holds this byte, for a message. `names` are the parameters' names, and may be empty.
    pub fn argument_at(&self, launch: &LaunchRecord, offset: usize, names: &[String]) -> String {
        match self.parameter_at(launch, offset) {
            Some(number) if number < names.len() => format!("argument `{}`", names[number]),
            Some(number) => format!("argument {}", number + 1),
            None => format!("the argument at byte {offset}"),
        }
    }
}
