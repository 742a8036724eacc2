//! One call in progress: the caller, the process's state, and what all calls share.

use std::path::PathBuf;

use rewarp_api::plugin::{Backend, Call, Fatal, Fields, Host, Out, Plain};
use rewarp_device::{Device, Executor, Software};
use rewarp_schema::OperationId;
use rewarp_schema::device::DeviceInfo;

use crate::calls::Needs;
use crate::dialect::{Dialect, Structure};
use crate::error::{Code, Result, Stop, ensure};
use crate::machine::Machine;
use crate::state::{State, Thread};
use crate::vendor::Vendor;

/// The primary context of device 0. Those of the others follow.
const PRIMARY_CONTEXTS: u64 = 0x1ffd_0000_0000;

pub struct Cx<'a, 'b> {
    pub call: &'a mut Call<'b>,
    pub state: &'a mut State,
    /// The call is one of the driver API, or is served by one.
    pub driver: bool,
    pub per_thread: bool,
    /// Which of the function's signatures is meant, from 1.
    pub revision: u8,
    /// Of the runtime that the program is linked with.
    pub release: u32,
}

pub fn primary_context(ordinal: usize) -> u64 {
    PRIMARY_CONTEXTS + 16 * ordinal as u64
}

impl Cx<'_, '_> {
    pub fn thread(&mut self) -> &mut Thread {
        self.state.threads.entry(self.call.host.tid()).or_default()
    }

    pub fn is_separate_driver(&self) -> bool {
        self.driver && self.state.dialect.separate_driver
    }

    pub fn structure(&self, structure: Structure, at: u64) -> Result<Fields> {
        Ok((self.state.dialect.structure)(self, structure, at)?)
    }

    pub fn put_structure(&mut self, structure: Structure, at: u64, fields: &Fields) -> Result {
        Ok(self.call.write(at, &(self.state.dialect.own_structure)(structure, fields).0)?)
    }

    /// A path that the program gives. A relative one starts at the program's own folder.
    pub fn program_path(&self, at: u64) -> Result<PathBuf> {
        Ok(PathBuf::from(format!("/proc/{}/cwd", self.call.host.tid())).join(self.call.string(at)?))
    }

    /// Takes a `cudaLaunchAttributeValue`.
    pub fn set_hint(&mut self, owner: u64, attribute: u32, value: u64) -> Result {
        self.state.hints.insert((owner, attribute), self.call.get(value)?);
        Ok(())
    }

    pub fn put_hint(&mut self, owner: u64, attribute: u32, out: u64) -> Result {
        self.put(Out::at(out), self.state.hints.get(&(owner, attribute)).copied().unwrap_or_default())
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
        self.state.sticky.map_or(Ok(()), Err)?;
        if self.thread().contexts.is_empty() {
            ensure(!self.is_separate_driver(), Code::DeviceUninitialized)?;
            self.thread().contexts.push(primary_context(0));
        }
        Ok(())
    }

    fn start(&mut self) -> Result<(), Fatal> {
        let Dialect { runtime, maker, software, .. } = self.state.dialect;
        let start = || Vendor::start(self.state.dialect, self.state.isa);
        let vendor = match self.state.options.backend {
            Backend::Soft => None,
            Backend::Vendor => Some(start().map_err(|why| {
                Fatal(format!("found no {maker} GPU ({why}); install its driver, or use --device soft"))
            })?),
            Backend::Auto => start()
                .inspect_err(|why| {
                    self.call.host.warn(&format!(
                        "found no {maker} GPU ({why}), so {runtime} kernels run on the software device"
                    ));
                })
                .ok(),
        };
        let (backend, executor): (_, Box<dyn Executor>);
        (backend, self.state.machines, executor) = match vendor {
            Some(vendor) => ("vendor", vec![vendor.machine.clone()], Box::new(vendor) as _),
            None => {
                let ordinals = 0..self.state.options.devices.max(1);
                ("software", ordinals.map(|it| software(self, it)).collect(), Box::new(Software) as _)
            }
        };
        let (state, host) = (&mut *self.state, &mut *self.call.host);
        state.contexts.extend((0..state.machines.len()).map(|ordinal| (primary_context(ordinal), ordinal)));
        let Machine { name, free_bytes, .. } = state.machines[0].clone();
        let info = DeviceInfo { runtime: (*runtime).into(), backend: backend.into(), name };
        state.device = Some(Device::start(host, info, free_bytes, executor, &state.options)?);
        Ok(())
    }

    pub fn vendor(&mut self) -> Option<&mut Vendor> {
        self.state.device.as_mut()?.executor()
    }

    pub fn device(&mut self) -> Result<(&mut Device, &mut dyn Host)> {
        Ok((self.state.device.as_mut().ok_or(Code::InitializationError)?, &mut *self.call.host))
    }

    pub fn current_context(&self) -> Option<u64> {
        self.state.threads.get(&self.call.host.tid())?.contexts.last().copied()
    }

    /// The calling thread's current device.
    pub fn ordinal(&self) -> usize {
        self.current_context().and_then(|context| self.state.contexts.get(&context)).copied().unwrap_or(0)
    }

    pub fn valid_ordinal(&self, ordinal: i32) -> Result<usize> {
        Ok(usize::try_from(ordinal)
            .ok()
            .filter(|&it| it < self.state.machines.len())
            .ok_or(Code::InvalidDevice)?)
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

    pub fn set(&mut self, name: &'static str, owner: u64, key: u32, value: u64) {
        self.state.settings.insert((name, owner, key.into()), value);
    }

    pub fn setting(&self, name: &'static str, owner: u64, key: u32) -> Option<u64> {
        self.state.settings.get(&(name, owner, key.into())).copied()
    }

    /// Whether `operations` are complete. If so, the program learns what they printed, and of any fault.
    pub fn poll(&mut self, operations: &[OperationId]) -> Result<bool> {
        let (device, host) = self.device()?;
        if !device.await_all(host, operations)? {
            return Ok(false);
        }
        device.flush_output(host)?;
        self.state.sticky = device.fault().map(Code::from);
        Ok(self.state.sticky.map_or(Ok(true), Err)?)
    }

    /// If `operations` are not complete, the whole call is made again when they are.
    pub fn wait(&mut self, operations: Vec<OperationId>) -> Result {
        if self.poll(&operations)? { Ok(()) } else { Err(Stop::Wait(operations)) }
    }

    /// Ends a call that has done its work, and must not do it again.
    pub fn finish_after(&mut self, operations: Vec<OperationId>) -> Result {
        let result = self.wait(operations);
        if let Err(Stop::Wait(operations)) = &result {
            self.thread().finishing = Some(operations.clone());
        }
        result
    }
}
