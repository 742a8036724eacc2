//! Lets the CPU target reach device memory, through device pointers and through the shadows of device variables.
//!
//! The program itself can read neither. Device addresses are the same on both sides and hold nothing on the host,
//! so a read there goes to the device. A read of a shadow goes to the variable that it stands for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use rewarp_api::AllocationKind;
use rewarp_api::plugin::{DEVICE_WINDOW, MIRRORED_WINDOW};
use rewarp_host::replay::Mapping;
use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{DeviceAddr, HostAddr, ModuleId};

use super::Cpu;
use crate::symbols::{Pointer, Shadows, Storage, read_regular};

/// The shadows of each executable and library, by the path that the program mapped.
#[derive(Default)]
pub struct ShadowCache(RefCell<HashMap<PathBuf, Rc<Shadows>>>);

/// Where the bytes really are that the CPU target shows at some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host(u64),
    /// In memory that both sides can write.
    Mirrored(u64),
    Device(u64),
    /// In a device variable whose module has not been loaded, or has machine code only.
    Unavailable,
}

/// A shadow in the process.
struct Placed {
    range: Range<u64>,
    real: Real,
}

/// What a shadow stands for.
enum Real {
    Variable(ModuleId, DeviceAddr),
    /// The current device never loads its own copy of the variable, which so keeps the initial value that this module
    /// has.
    Initial(ModuleId, DeviceAddr),
    Managed(u64),
    /// The shadow is itself the address of a managed variable.
    Pointer,
    Unavailable,
}

/// The first mapping of the executable or library whose data `address` could be in. Its zeroed data has no file.
fn owner(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    let is_code = |mapping: &&Mapping| mapping.prot & libc::PROT_EXEC != 0;
    let files = || mappings.iter().filter(|it| it.path.is_some() && it.start.0 <= address);
    let code = files().filter(is_code).max_by_key(|it| it.start)?;
    if address - code.start.0 < code.len {
        return None;
    }
    files().filter(|it| it.path == code.path && it.offset == 0).max_by_key(|it| it.start)
}

impl Cpu<'_> {
    pub fn locate(&self, address: u64) -> Location {
        let shadow = self.shadows(address..address.saturating_add(1)).pop();
        match shadow.map(|it| (address - it.range.start, it.real)) {
            Some((offset, Real::Variable(_, start))) => Location::Device(start.0 + offset),
            Some((offset, Real::Managed(start))) => Location::Mirrored(start.wrapping_add(offset)),
            Some((_, Real::Unavailable | Real::Initial(..))) => Location::Unavailable,
            Some((_, Real::Pointer)) | None => self.locate_pointer(address),
        }
    }

    fn locate_pointer(&self, address: u64) -> Location {
        match self.engine.device_layout().allocation_at(DeviceAddr(address)) {
            Some(allocation) if allocation.is_mirrored() => Location::Mirrored(address),
            Some(_) => Location::Device(address),
            None if MIRRORED_WINDOW.contains(&address) => Location::Mirrored(address),
            None if DEVICE_WINDOW.contains(&address) => Location::Device(address),
            None => Location::Host(address),
        }
    }

    /// Whether the host variable there is only the address of a `__managed__` variable.
    pub fn is_managed_pointer(&self, address: u64) -> bool {
        self.shadows(address..address.saturating_add(1)).iter().any(|it| matches!(it.real, Real::Pointer))
    }

    /// Returns how many bytes were readable. A shadow whose variable is unavailable is not.
    pub(super) fn read_through(&self, address: u64, into: &mut [u8]) -> usize {
        let mut len = self.read_pointer(address, into);
        for shadow in self.shadows(address..address + len as u64) {
            let start = shadow.range.start.max(address);
            let end = shadow.range.end.min(address + into.len() as u64);
            let offset = start - shadow.range.start;
            let piece = &mut into[(start - address) as usize..(end - address) as usize];
            let read = match shadow.real {
                Real::Variable(module, at) => self.read_variable(module, DeviceAddr(at.0 + offset), piece),
                Real::Initial(module, at) => self.read_initial(module, DeviceAddr(at.0 + offset), piece),
                Real::Managed(at) => self.read_pointer(at.wrapping_add(offset), piece),
                Real::Pointer => piece.len(),
                Real::Unavailable => 0,
            };
            if read < piece.len() {
                len = len.min((start - address) as usize + read);
            }
        }
        len
    }

    fn read_pointer(&self, address: u64, into: &mut [u8]) -> usize {
        let is_on_device =
            match self.engine.device_layout().allocation_at(DeviceAddr(address)).map(|it| it.kind) {
                None | Some(AllocationKind::Pinned) => false,
                // The host's copy is brought up to date when the call returns.
                Some(AllocationKind::Managed) => self.engine.launch().is_some(),
                Some(_) => true,
            };
        if is_on_device {
            self.engine.device_memory().map_or(0, |memory| memory.read_allocated(DeviceAddr(address), into))
        } else {
            self.engine.process().read(HostAddr(address), into)
        }
    }

    fn read_variable(&self, module: ModuleId, address: DeviceAddr, into: &mut [u8]) -> usize {
        if self.engine.device_layout().allocation_at(address).is_some() || self.engine.has_loaded(module) {
            return self.engine.device_memory().map_or(0, |memory| memory.read_allocated(address, into));
        }
        // A module is loaded at its first use. Until then, its variables have their initial values.
        self.read_initial(module, address, into)
    }

    fn read_initial(&self, module: ModuleId, address: DeviceAddr, into: &mut [u8]) -> usize {
        let Ok(code) = self.engine.modules().get(module) else { return 0 };
        into.fill(0);
        for (start, bytes) in code.initial_data() {
            let from = bytes.iter().skip(address.0.saturating_sub(start.0) as usize);
            let to = into.iter_mut().skip(start.0.saturating_sub(address.0) as usize);
            to.zip(from).for_each(|(to, from)| *to = *from);
        }
        into.len()
    }

    /// The shadows that overlap `range`.
    fn shadows(&self, range: Range<u64>) -> Vec<Placed> {
        if range.is_empty() {
            return Vec::new();
        }
        let mappings = self.engine.process().mappings();
        let Some(Mapping { start, path: Some(path), .. }) = owner(&mappings, range.start) else {
            return Vec::new();
        };
        let parse = |path: &PathBuf| {
            let bytes = self.scratch.copy_of(path).and_then(|copy| read_regular(&copy));
            Rc::new(Shadows::parse(&bytes.unwrap_or_default()))
        };
        let shadows = self.shadow_cache.0.borrow_mut().entry(path.clone()).or_insert_with_key(parse).clone();
        let bias = start.0.wrapping_sub(shadows.base);
        let placed = shadows.all.iter().filter_map(|shadow| {
            let start = self.evaluate(shadow.address, bias)?;
            let end = start.checked_add(shadow.size)?;
            if end <= range.start || range.end <= start {
                return None;
            }
            Some(Placed { range: start..end, real: self.real(&shadow.storage, bias)? })
        });
        placed.collect()
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        if self.engine.process().read(HostAddr(address), &mut bytes) < bytes.len() {
            return None;
        }
        Some(u64::from_le_bytes(bytes))
    }

    fn evaluate(&self, pointer: Pointer, bias: u64) -> Option<u64> {
        match pointer {
            Pointer::Direct(address) => Some(address.wrapping_add(bias)),
            Pointer::Indirect(address) => self.word(address.wrapping_add(bias)),
        }
    }

    /// What a shadow stands for now. `None` for a managed variable that has yet to be allocated, whose shadow holds its
    /// initial value.
    fn real(&self, storage: &Storage, bias: u64) -> Option<Real> {
        match storage {
            Storage::Device { name, kernels } => Some(self.variable(name, kernels)),
            Storage::Managed(pointer) => match self.word(self.evaluate(*pointer, bias)?)? {
                0 => None,
                address => Some(Real::Managed(address)),
            },
            Storage::ManagedPointer => Some(Real::Pointer),
        }
    }

    /// Finds the device variable `name`. Static variables of several source files may have one name, so the `kernels`
    /// of the shadow's file tell which module is meant.
    fn variable(&self, name: &str, kernels: &[String]) -> Real {
        let modules = self.engine.modules();
        let own_kernels =
            |record: &ModuleRecord| modules.get(record.id).map_or(&[][..], |module| module.kernels());
        let address_in =
            |record: &ModuleRecord| record.variables.iter().find(|(own, _)| own == name).map(|it| it.1);
        let has_kernels = |record: &ModuleRecord| {
            kernels.iter().all(|name| own_kernels(record).iter().any(|kernel| kernel.name == *name))
        };
        let mut found: Vec<_> =
            modules.records().filter(|it| address_in(it).is_some() && has_kernels(it)).collect();
        // A module that was linked from several files has more kernels than any of them.
        let fewest = found.iter().map(|record| own_kernels(record).len()).min();
        found.retain(|record| Some(own_kernels(record).len()) == fewest);
        // Each device has a copy of the same code.
        let devices = self.engine.devices();
        if let Some(current) = devices.current(self.thread)
            && let Some(&first) = found.first()
            && found.iter().all(|record| record.code == first.code)
        {
            found.retain(|record| {
                address_in(record).is_some_and(|start| devices.of_variable(start) == current)
            });
            if let ([], Some(address)) = (&found[..], address_in(first)) {
                return Real::Initial(first.id, address);
            }
        }
        // A reset of the device leaves an older copy behind.
        if found.len() > 1
            && found.iter().all(|record| record.code == found[0].code)
            && let Some(used) = self.engine.used_last(&found)
        {
            found.retain(|record| record.id == used);
        }
        if let Some(first) = found.first()
            && found.iter().all(|record| record.code == first.code)
            && let Some(address) = address_in(first)
        {
            return Real::Variable(first.id, address);
        }
        tracing::debug!("the device variable {name} is unavailable: {} modules may hold it", found.len());
        Real::Unavailable
    }
}
