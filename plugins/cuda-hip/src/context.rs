//! [`Cx`]: one call in progress, with the program's arguments and the process's state.
//!
//! Every row of `calls/` gets one. This file has what all calls share, such as starting the device and waiting for
//! it. It is not about CUDA's contexts, which are in `calls/contexts.rs`.

use std::path::PathBuf;

use rewarp_api::plugin::{Backend, Call, Fatal, Host, Out, Plain};
use rewarp_device::vendor::Remote;
use rewarp_device::{Device, Software};
use rewarp_schema::OperationId;
use rewarp_schema::device::DeviceInfo;

use crate::calls::{Needs, Pools, Settings};
use crate::dialect::Dialect;
use crate::error::{Code, Result, Stop, ensure};
use crate::machine::Machine;
use crate::state::{State, Thread};
use crate::vendor;

/// The primary context of device 0. Those of the others follow.
const PRIMARY_CONTEXTS: u64 = 0x1ffd_0000_0000;

/// The most devices that the software device poses as, unless the user names a number.
const MOST_DEVICES: u32 = 16;

pub struct Cx<'a, 'b> {
    pub call: &'a mut Call<'b>,
    pub state: &'a mut State,
    /// The call is one of the driver API, or is served by one.
    pub driver: bool,
    /// The null stream means the thread's own, as in the `_ptsz` and `_ptds` forms.
    pub per_thread: bool,
    /// Which of the function's signatures is meant, from 1.
    pub revision: u8,
    /// The major release of the runtime that the program is linked with.
    pub release: u32,
    /// The device that this call acts on, if that is not the thread's current one.
    pub acting_device: Option<usize>,
}

pub fn primary_context(ordinal: usize) -> u64 {
    PRIMARY_CONTEXTS + 16 * ordinal as u64
}

impl Cx<'_, '_> {
    pub fn thread(&mut self) -> &mut Thread {
        self.state.threads.entry(self.call.host.tid()).or_default()
    }

    /// Whether the call is one of CUDA's driver API, with its own rules. HIP has no separate one.
    pub fn is_separate_driver(&self) -> bool {
        self.driver && self.state.dialect.separate_driver
    }

    /// A path that the program gives. A relative one starts at the program's own folder.
    pub fn program_path(&self, at: u64) -> Result<PathBuf> {
        Ok(PathBuf::from(format!("/proc/{}/cwd", self.call.host.tid())).join(self.call.string(at)?))
    }

    /// Keeps an attribute of a stream or a node, only to give it back. `value` points to a `cudaLaunchAttributeValue`.
    pub fn set_hint(&mut self, owner: u64, attribute: u32, value: u64) -> Result {
        let value = self.call.get(value)?;
        self.state.hints.entry(owner).or_default().insert(attribute, value);
        Ok(())
    }

    pub fn put_hint(&mut self, owner: u64, attribute: u32, out: u64) -> Result {
        let value = self.state.hints.get(&owner).and_then(|hints| hints.get(&attribute));
        self.put(Out::at(out), value.copied().unwrap_or_default())
    }

    /// Starts the device if this is the first call that needs it, and checks what the call needs.
    pub fn enter(&mut self, needs: Needs) -> Result {
        ensure(!self.state.forked, Code::InitializationError)?;
        if self.state.device.is_none() {
            self.start()?;
        }
        if needs == Needs::Device {
            return Ok(());
        }
        self.check_sticky()?;
        self.move_unmapped_aside()?;
        if self.thread().contexts.is_empty() {
            ensure(!self.is_separate_driver(), Code::DeviceUninitialized)?;
            let thread = self.thread();
            thread.contexts.push(primary_context(thread.default_device));
        }
        Ok(())
    }

    fn check_sticky(&self) -> Result {
        self.state.sticky.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Starts the driver's process. `None` where kernels are to run on the software device.
    fn start_vendor(&mut self) -> Result<Option<(Remote, Vec<Machine>)>, Fatal> {
        let Dialect { runtime, maker, .. } = self.state.dialect;
        let backend = self.state.options.backend;
        if backend == Backend::Soft {
            return Ok(None);
        }
        self.state.environment = vendor::environment_of(Some(self.call));
        match vendor::start(self.state.dialect, self.state.environment.clone()) {
            Ok(vendor) => Ok(Some(vendor)),
            Err(why) if backend == Backend::Vendor => {
                Err(Fatal(format!("found no {maker} GPU ({why}); install its driver, or use --device soft")))
            }
            Err(why) => {
                self.call.host.warn(&format!(
                    "found no {maker} GPU ({why}), so {runtime} kernels run on the software device"
                ));
                Ok(None)
            }
        }
    }

    pub fn software_machines(&self) -> Vec<Machine> {
        let count = match self.state.options.devices {
            0 => self.launcher().local_ranks().unwrap_or(1).clamp(1, MOST_DEVICES),
            chosen => chosen,
        };
        (0..count).map(|ordinal| (self.state.dialect.software)(self, ordinal)).collect()
    }

    fn start(&mut self) -> Result<(), Fatal> {
        let dialect = self.state.dialect;
        let vendor = self.start_vendor()?;
        let machines =
            vendor.as_ref().map_or_else(|| self.software_machines(), |(_, machines)| machines.clone());
        let backend = if vendor.is_some() { "vendor" } else { "software" };
        let owner: Box<dyn rewarp_device::Backend> = match vendor {
            Some((remote, _)) => Box::new(remote),
            None => Box::<Software>::default(),
        };
        let info = DeviceInfo {
            runtime: dialect.runtime.into(),
            backend: backend.into(),
            name: machines[0].name.clone(),
        };
        let capacity = machines.iter().map(|machine| machine.bytes).sum();
        let mut device = Device::start(self.call.host, info, capacity, owner, &self.state.options)?;
        device.allow_postponing(dialect.idle_function);

        let state = &mut *self.state;
        state.contexts.extend((0..machines.len()).map(|ordinal| (primary_context(ordinal), ordinal)));
        state.settings = vec![Settings::default(); machines.len()];
        state.pools = Pools::new(machines.len());
        state.machines = machines;
        state.device = Some(device);
        Ok(())
    }

    pub fn vendor(&mut self) -> Option<&mut Remote> {
        self.state.device.as_mut()?.remote()
    }

    pub fn device(&mut self) -> Result<(&mut Device, &mut dyn Host)> {
        Ok((self.state.device.as_mut().ok_or(Code::InitializationError)?, &mut *self.call.host))
    }

    pub fn current_context(&self) -> Option<u64> {
        self.state.threads.get(&self.call.host.tid())?.contexts.last().copied()
    }

    /// The device that the call acts on: as a rule, the calling thread's current one.
    pub fn ordinal(&self) -> usize {
        self.acting_device.unwrap_or_else(|| self.state.current_device(self.call.host.tid()))
    }

    /// An attribute of the device that the call acts on.
    pub fn limit(&self, attribute: usize) -> u64 {
        self.state.machines[self.ordinal()].limit(attribute)
    }

    pub fn valid_ordinal(&self, ordinal: i32) -> Result<usize> {
        ensure((0..self.state.machines.len() as i32).contains(&ordinal), Code::InvalidDevice)?;
        Ok(ordinal as usize)
    }

    pub fn machine(&self, ordinal: i32) -> Result<&Machine> {
        Ok(&self.state.machines[self.valid_ordinal(ordinal)?])
    }

    pub fn put<T: Plain>(&mut self, out: Out<T>, value: T) -> Result {
        Ok(self.call.put(out, value)?)
    }

    pub fn put_optional<T: Plain>(&mut self, out: Out<T>, value: T) -> Result {
        Ok(self.call.put_optional(out, value)?)
    }

    /// Fills a buffer of `len` bytes with as much of `text` as fits before a NUL.
    pub fn put_text(&mut self, at: u64, len: i32, text: &str) -> Result {
        ensure(len > 0, Code::InvalidValue)?;
        Ok(self.call.write(at, &[&text.as_bytes()[..text.len().min(len as usize - 1)], &[0]].concat())?)
    }

    /// The address of a C string that lives as long as the program.
    pub fn constant_text(&mut self, text: &str) -> Result<u64> {
        Ok(self.call.host.constant(&[text.as_bytes(), &[0]].concat())?.0)
    }

    /// Whether `operations` are complete. If so, the program learns what they printed, and of any fault.
    pub fn poll(&mut self, operations: &[OperationId]) -> Result<bool> {
        let (device, host) = self.device()?;
        if !device.query_all(host, operations)? {
            return Ok(false);
        }
        self.learn_results().map(|()| true)
    }

    /// Waits for `operations`. If they cannot complete now, the whole call is made again when they have, so it must not
    /// have changed anything yet.
    pub fn wait(&mut self, operations: Vec<OperationId>) -> Result {
        let (device, host) = self.device()?;
        if device.await_all(host, &operations)? { self.learn_results() } else { Err(Stop::Wait(operations)) }
    }

    /// What has stopped the device, whether or not the program has learned of it.
    pub fn fault(&self) -> Option<Code> {
        let device = self.state.device.as_ref()?;
        device.failure().and_then(Code::of_driver).or(device.fault().map(Code::from))
    }

    fn learn_results(&mut self) -> Result {
        let (device, host) = self.device()?;
        device.flush_output(host)?;
        self.state.sticky = self.fault();
        self.check_sticky()
    }

    /// Waits for `operations` at the end of a call that has done its work. If the call is made again, it only waits.
    pub fn finish_after(&mut self, operations: Vec<OperationId>) -> Result {
        let result = self.wait(operations);
        if let Err(Stop::Wait(operations)) = &result {
            self.thread().finishing = Some(operations.clone());
        }
        result
    }
}
