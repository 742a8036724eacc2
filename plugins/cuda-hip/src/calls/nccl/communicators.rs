//! NCCL's calls that make, split and end communicators.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rewarp_api::plugin::Out;
use rewarp_collectives::{
    Communicator, Invitation, Launcher, Rendezvous, Shared, Sockets, Transport, communicator_of, interface,
    lock, split_request,
};
use rewarp_device::Job;
use rewarp_schema::OperationId;
use rewarp_schema::device::{Pattern, Seat, Signature};

use super::constants::{CONFIG_MAGIC, Config, NO_COLOUR, Status, UNDEFINED};
use super::handles::{Change, Handle};
use super::{Error, Result, invalid, require};
use crate::calls::Needs;
use crate::context::Cx;
use crate::error::Stop;
use crate::vendor::settings_of;

const INTERFACES: &str = "NCCL_SOCKET_IFNAME";
/// With this variable set, each rank makes the same unique id for itself, so nothing in that id can be secret.
const FIXED_ADDRESS: &str = "NCCL_COMM_ID";
/// Far more than any job has.
const MOST_RANKS: i32 = 1 << 20;

impl Cx<'_, '_> {
    pub fn launcher(&self) -> Launcher {
        Launcher::from_settings(settings_of(self.call).iter().map(Vec::as_slice))
    }

    /// Makes an `ncclUniqueId`. It does not start the device, so the program may fork its ranks afterwards.
    pub(super) fn unique_id(&mut self) -> Result<Vec<u8>> {
        if let Some(id) = self.real_unique_id()? {
            return Ok(id);
        }
        let launcher = self.launcher();
        if launcher.variables.contains_key(FIXED_ADDRESS) {
            return Err(Stop::Unsupported(format!("with {FIXED_ADDRESS} set")).into());
        }
        let interface = interface(launcher.variables.get(INTERFACES).map(String::as_str), &launcher)
            .map_err(|why| Error::Refused(Status::InvalidUsage, format!("{why}; correct {INTERFACES}")))?;
        let failed =
            |error| Error::Refused(Status::SystemError, format!("cannot listen on {interface}: {error}"));
        let rendezvous = Rendezvous::open(interface).map_err(failed)?;
        self.state.nccl.rendezvous.retain(|it| !it.is_over());
        self.state.nccl.rendezvous.push_mut(rendezvous).invitation.to_id().map_err(failed)
    }

    /// Whether the `ncclConfig_t` at `config` asks for calls that block. Returns `otherwise` if it does not say.
    fn is_blocking(&self, config: u64, otherwise: bool) -> Result<bool> {
        if config == 0 {
            return Ok(otherwise);
        }
        let bytes = self.call.bytes(config, size_of::<Config>() as u64)?;
        let Config { magic, blocking, .. } = zerocopy::FromBytes::read_from_bytes(&bytes).unwrap_or_default();
        require(magic == CONFIG_MAGIC, || "the configuration lacks NCCL_CONFIG_INITIALIZER".into())?;
        Ok(if blocking == UNDEFINED { otherwise } else { blocking != 0 })
    }

    fn add_handle(
        &mut self,
        out: Out<u64>,
        communicator: Shared,
        device: usize,
        is_blocking: bool,
    ) -> Result<u64> {
        let comm = self.state.handle();
        self.call.put(out, comm)?;
        let handle = Handle { communicator, device, is_blocking, change: None, latest: BTreeMap::new() };
        self.state.nccl.handles.insert(comm, handle);
        self.group().changed.push(comm);
        Ok(comm)
    }

    fn join(
        &mut self,
        function: &str,
        out: Out<u64>,
        id: &[u8],
        seat: Seat,
        device: usize,
        config: u64,
    ) -> Result {
        let is_blocking = self.is_blocking(config, true)?;
        let transport: Box<dyn Transport> = match Invitation::from_id(id) {
            Some(invitation) => Box::new(Sockets::join(invitation, seat).map_err(|trouble| {
                self.call.host.warn(&format!("{function} fails on rank {}: {trouble}", seat.rank));
                Error::Refused(Status::SystemError, trouble.to_string())
            })?),
            None => self.real_transport(device)?,
        };
        let communicator = Arc::new(Mutex::new(Communicator::new(communicator_of(id), seat, transport)));
        let comm = self.add_handle(out, communicator, device, is_blocking)?;
        self.meet(function, comm, Signature::bare(Pattern::Join), id.into(), Vec::new()).map(drop)
    }

    pub(super) fn join_one(
        &mut self,
        function: &str,
        out: Out<u64>,
        size: i32,
        id: &[u8],
        rank: i32,
        config: u64,
    ) -> Result<Status> {
        self.enter(Needs::Context)?;
        require((0..size).contains(&rank) && size <= MOST_RANKS, || {
            format!("there is no rank {rank} of {size}")
        })?;
        self.join(function, out, id, Seat { rank: rank as u32, size: size as u32 }, self.ordinal(), config)?;
        self.conclude_group()
    }

    pub(super) fn join_all(&mut self, function: &str, out: u64, count: i32, devices: u64) -> Result<Status> {
        self.enter(Needs::Context)?;
        require((1..=MOST_RANKS).contains(&count), || format!("there cannot be {count} ranks"))?;
        let ordinals: Vec<i32> =
            if devices == 0 { (0..count).collect() } else { self.call.array(devices, count as u64)? };
        if let Some(lacking) = ordinals.iter().find(|&&it| self.valid_ordinal(it).is_err()) {
            return Err(invalid(format!("there is no device {lacking}")));
        }
        let id = self.unique_id()?;
        for (rank, ordinal) in (0..).zip(ordinals) {
            let place = Out::at(out.wrapping_add(u64::from(rank) * size_of::<u64>() as u64));
            self.join(function, place, &id, Seat { rank, size: count as u32 }, ordinal as usize, 0)?;
        }
        self.conclude_group()
    }

    pub(super) fn split(
        &mut self,
        function: &'static str,
        comm: u64,
        colour: i32,
        key: i32,
        out: Out<u64>,
        config: u64,
    ) -> Result<Status> {
        let parent = self.communicator(comm)?;
        let Handle { device, is_blocking, .. } = *self.handle(comm)?;
        require(colour >= NO_COLOUR, || format!("{colour} is no colour"))?;
        let is_blocking = self.is_blocking(config, is_blocking)?;
        self.call.put(out, 0)?;
        let (signature, request) = split_request(colour, key);
        let operation = self.meet(function, comm, signature, request, Vec::new())?;
        self.group().changed.push(comm);
        if colour != NO_COLOUR {
            let child = self.add_handle(out, parent, device, is_blocking)?;
            self.handle(child)?.change = Some((operation, Change::BeingSplitOff(function)));
        }
        self.conclude_group()
    }

    /// The operations that must end before a communicator can.
    fn outstanding(&mut self, comm: u64) -> Result<Vec<OperationId>> {
        let handle = self.handle(comm)?;
        Ok(handle.latest.values().chain(&lock(&handle.communicator).unfinished).copied().collect())
    }

    pub(super) fn finalize(&mut self, comm: u64) -> Result<Status> {
        self.await_change(comm)?;
        let after = self.outstanding(comm)?;
        self.submit_change(comm, Job::Marker, after, Change::Finalizing)?;
        self.group().changed.push(comm);
        self.conclude_group()
    }

    /// Destroys or aborts a communicator, as `pattern` says. Unless it aborts, the communicator's work ends first.
    pub(super) fn leave(&mut self, function: &str, comm: u64, pattern: Pattern) -> Result<Status> {
        if comm == 0 {
            return Ok(Status::Success);
        }
        if pattern == Pattern::Leave {
            self.await_change(comm)?;
        }
        let handle = self.handle(comm)?;
        // A communicator that is still being split off has nothing of its own yet.
        if matches!(handle.change, Some((_, Change::BeingSplitOff(_)))) {
            self.state.nccl.handles.remove(&comm);
            return Ok(Status::Success);
        }
        handle.is_blocking = true;
        let after = if pattern == Pattern::Leave { self.outstanding(comm)? } else { Vec::new() };
        self.meet(function, comm, Signature::bare(pattern), Vec::new(), after)?;
        self.group().changed.push(comm);
        self.conclude_group()
    }
}
