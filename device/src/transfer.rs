//! Performs copies and fills, of up to three dimensions, in host or device memory.
//!
//! A transfer within the device is handed to the back end. One that touches the host goes through this process, in
//! pieces.

use rewarp_api::MemoryError;
use rewarp_api::plugin::{BadPointer, Host};
use rewarp_schema::device::{Digest, Recipe, Region, Work};
use rewarp_schema::{DeviceAddr, HostAddr};
use twox_hash::XxHash3_128;

use crate::backend::Command;
use crate::journal::Keeping;
use crate::region::{is_dense, paired_runs, runs};
use crate::run::{Done, Turn};
use crate::{Device, DeviceError};

/// An upload of up to this size is handed to the back end whole, to be done in its turn. A larger one waits until the
/// work before it has finished.
const SMALL_UPLOAD_BYTES: u64 = 32 << 20;

impl Device {
    /// Succeeds if the region lies in one allocation, or for the host, if both its ends are mapped.
    pub fn check(&self, host: &dyn Host, region: &Region) -> Result<(), DeviceError> {
        let outside = MemoryError::Outside { address: DeviceAddr(region.start), len: region.width };
        let span = region.span().ok_or(outside)?;
        if !region.on_host {
            return Ok(self.layout.check(DeviceAddr(span.start), span.end - span.start)?);
        }
        if !span.is_empty() {
            host.read(HostAddr(span.start), &mut [0])?;
            host.read(HostAddr(span.end - 1), &mut [0])?;
        }
        Ok(())
    }

    fn is_mirrored(&self, at: u64) -> bool {
        self.layout.allocation_at(DeviceAddr(at)).is_some_and(|it| it.is_mirrored())
    }

    /// Whether the region is in the device's own memory: neither the host's nor mirrored.
    pub(super) fn is_own(&self, region: &Region) -> bool {
        !region.on_host && !self.is_mirrored(region.start)
    }

    /// Whether a copy is an upload that can be handed over while earlier work is still in flight.
    pub(super) fn is_small_upload(&self, from: &Region, to: &Region) -> bool {
        let is_small = to.span().is_some_and(|span| span.end - span.start <= SMALL_UPLOAD_BYTES);
        // A kernel in flight may yet write the source.
        let is_settled = from.span().is_some_and(|span| !self.mirror.overlaps(span));
        is_settled && !self.is_own(from) && self.is_own(to) && is_dense(to) && is_small
    }

    /// Reads host or device memory. Mirrored memory is read from the program, whose copy is the true one.
    fn load(&mut self, host: &dyn Host, on_host: bool, at: u64, into: &mut [u8]) -> Result<(), DeviceError> {
        if on_host || self.is_mirrored(at) {
            return Ok(host.read(HostAddr(at), into)?);
        }
        self.layout.check(DeviceAddr(at), into.len() as u64)?;
        Ok(self.backend.read(DeviceAddr(at), into)?)
    }

    /// Writes host or device memory. Mirrored memory is written in the program, and on the device too if it is exposed.
    pub(super) fn store(
        &mut self,
        host: &mut dyn Host,
        on_host: bool,
        at: u64,
        bytes: &[u8],
    ) -> Result<(), DeviceError> {
        let mirrored = self.layout.allocation_at(DeviceAddr(at)).filter(|it| !on_host && it.is_mirrored());
        if on_host || mirrored.is_some() {
            host.write(HostAddr(at), bytes)?;
        }
        if on_host || mirrored.is_some_and(|it| !self.mirror.is_exposed(it.start)) {
            return Ok(());
        }
        self.put(host, DeviceAddr(at), bytes)
    }

    /// Writes device memory, and notes the bytes for the trace. It leaves the program's copy of mirrored memory alone.
    pub(super) fn put(
        &mut self,
        host: &mut dyn Host,
        at: DeviceAddr,
        bytes: &[u8],
    ) -> Result<(), DeviceError> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.layout.check(at, bytes.len() as u64)?;
        if self.is_mirrored(at.0) {
            self.layout.write(at, bytes)?;
        }
        self.backend.write(at, bytes)?;
        self.note_input(host, at, bytes)?;
        self.expose(at.0, bytes)
    }

    /// The bytes of a region, without its gaps.
    pub fn gather(&mut self, host: &dyn Host, from: &Region) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = Vec::new();
        for (at, len) in runs(from) {
            let done = bytes.len();
            bytes.try_reserve(len as usize).map_err(|_| BadPointer(HostAddr(at)))?;
            bytes.resize(done + len as usize, 0);
            self.load(host, from.on_host, at, &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    fn scatter(&mut self, host: &mut dyn Host, to: &Region, mut bytes: &[u8]) -> Result<(), DeviceError> {
        for (at, len) in runs(to) {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(len as usize));
            self.store(host, to.on_host, at, piece)?;
        }
        Ok(())
    }

    /// Performs a copy whose source has been read into `bytes`.
    pub(super) fn upload(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        from: Region,
        to: Region,
        bytes: Vec<u8>,
    ) -> Result<Done, DeviceError> {
        let work = Work::Copy { from, to };
        if self.flight.among(&turn.after).is_empty() || self.check(host, &to).is_err() || bytes.is_empty() {
            let result = self.scatter(host, &to, &bytes);
            return self.end_transfer(host, work, result);
        }
        let at = DeviceAddr(to.start);
        self.note_input(host, at, &bytes)?;
        self.expose(at.0, &bytes)?;
        let recipe = Recipe::Upload(std::mem::take(&mut self.journal.inputs));
        self.delegate(host, turn.task(Command::Write { at, bytes }), Done::new(work, Some(recipe)))
    }

    /// Performs a copy. Both regions have the same width, rows and slices.
    pub(super) fn copy(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        from: Region,
        to: Region,
    ) -> Result<Done, DeviceError> {
        let work = Work::Copy { from, to };
        if self.is_own(&from) && self.is_own(&to) {
            return match self.check(host, &from).and_then(|()| self.check(host, &to)) {
                Ok(()) => {
                    self.transfer_within(host, turn.task(Command::Copy { from, to }), &to, work, Recipe::Copy)
                }
                fault => self.end_transfer(host, work, fault),
            };
        }
        if !self.flight.among(&turn.after).is_empty() {
            return match self.gather(host, &from) {
                Ok(bytes) => self.upload(host, turn, from, to, bytes),
                Err(error) => self.end_transfer(host, work, Err(error)),
            };
        }
        let is_evidence = self.is_own(&from) && self.journal.keeping == Keeping::Recipes;
        let mut hasher = XxHash3_128::new();
        let mut buffer = Vec::new();
        let result = paired_runs(&from, &to).try_for_each(|(source, target, len)| {
            buffer.resize(len as usize, 0);
            self.load(host, from.on_host, source, &mut buffer)?;
            if is_evidence {
                hasher.write(&buffer);
            }
            self.store(host, to.on_host, target, &buffer)
        });
        let is_whole = result.is_ok();
        let mut done = self.end_transfer(host, work, result)?;
        if is_evidence && is_whole && done.recipe == Some(Recipe::Upload(Vec::new())) {
            done.recipe = Some(Recipe::Download(Digest(hasher.finish_128())));
        }
        Ok(done)
    }

    pub(super) fn fill(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        to: Region,
        pattern: Vec<u8>,
    ) -> Result<Done, DeviceError> {
        let work = Work::Fill(to);
        if !self.is_own(&to) {
            let result = runs(&to).try_for_each(|(at, len)| {
                let bytes = pattern.repeat((len as usize).div_ceil(pattern.len()));
                self.store(host, to.on_host, at, &bytes[..len as usize])
            });
            return self.end_transfer(host, work, result);
        }
        let recipe = Recipe::Fill(pattern.clone());
        match self.check(host, &to) {
            Ok(()) => self.transfer_within(host, turn.task(Command::Fill { to, pattern }), &to, work, recipe),
            fault => self.end_transfer(host, work, fault),
        }
    }

    /// Has the back end perform a copy or fill that touches only the device's own memory.
    fn transfer_within(
        &mut self,
        host: &mut dyn Host,
        task: crate::Task,
        to: &Region,
        work: Work,
        recipe: Recipe,
    ) -> Result<Done, DeviceError> {
        let done = self.delegate(host, task, Done::new(work, Some(recipe)))?;
        if self.fault.is_none() && self.follows_changes(host) {
            self.look_for_changes(host, to.span().as_slice())?;
            self.pay_for_changes();
        }
        Ok(done)
    }

    /// Ends a transfer that went through this process.
    fn end_transfer(
        &mut self,
        host: &mut dyn Host,
        work: Work,
        result: Result<(), DeviceError>,
    ) -> Result<Done, DeviceError> {
        self.note_transfer(host, result)?;
        self.look_at_written(host)?;
        Ok(Done::new(work, Some(Recipe::Upload(std::mem::take(&mut self.journal.inputs)))))
    }
}
