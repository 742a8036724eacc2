//! Checks the arguments of a collective, and makes it an exchange.

use rewarp_api::isa::{Isa, Launch};
use rewarp_api::plugin::{KernelJob, Out};
use rewarp_collectives::{Deliveries, lock};
use rewarp_device::ModuleSource;
use rewarp_device::peers::{Buffers, Data, Factor};
use rewarp_schema::device::{Datatype, Pattern, Reduction, Signature};
use rewarp_schema::{DeviceAddr, Dim3};

use super::constants::{DATATYPES, ON_DEVICE, ON_HOST, REDUCTIONS, Status};
use super::groups::Queued;
use super::{Result, invalid, require};
use crate::calls::Needs;
use crate::context::Cx;
use crate::error::{Stop, ensure_same_device};

const ONE: Dim3 = Dim3 { x: 1, y: 1, z: 1 };

/// A call's arguments, as the program gave them.
#[derive(Clone, Copy)]
pub struct Request {
    pub function: &'static str,
    pub pattern: Pattern,
    pub send: u64,
    pub receive: u64,
    pub count: u64,
    pub datatype: i32,
    pub reduction: Option<i32>,
    pub peer: i32,
}

fn datatype_of(number: i32) -> Result<Datatype> {
    DATATYPES
        .get(number as usize)
        .map(|(_, it)| *it)
        .ok_or_else(|| invalid(format!("{number} is no data type")))
}

impl Cx<'_, '_> {
    pub(super) fn create_scaled_sum(
        &mut self,
        out: Out<i32>,
        at: u64,
        datatype: i32,
        residence: i32,
    ) -> Result {
        let datatype = datatype_of(datatype)?;
        let factor = match residence {
            ON_DEVICE => Factor::At(DeviceAddr(at)),
            ON_HOST => Factor::Value(self.call.bytes(at, datatype.bytes())?),
            other => return Err(invalid(format!("{other} is no residence"))),
        };
        let mut number = REDUCTIONS.len() as i32;
        while self.state.nccl.factors.contains_key(&number) {
            number += 1;
        }
        self.state.nccl.factors.insert(number, (datatype, factor));
        Ok(self.call.put(out, number)?)
    }

    fn reduction_of(&self, number: Option<i32>, datatype: Datatype) -> Result<(Reduction, Option<Factor>)> {
        let Some(number) = number else { return Ok((Reduction::None, None)) };
        if matches!(datatype, Datatype::E4m3 | Datatype::E5m2) && !self.flavour().reduces_8_bit_floats {
            return Err(Stop::Unsupported("of 8-bit floats".into()).into());
        }
        match (REDUCTIONS.get(number as usize), self.state.nccl.factors.get(&number)) {
            (Some(&(_, reduction)), _) => Ok((reduction, None)),
            (_, Some((own, factor))) if *own == datatype => Ok((Reduction::ScaledSum, Some(factor.clone()))),
            _ => Err(invalid(format!("{number} is no reduction for this data type"))),
        }
    }

    /// The launch that copies what arrives to the program's buffer. It bears the name of `function`.
    fn delivering_launch(&mut self, function: &'static str, ordinal: usize) -> Result<KernelJob> {
        if !self.state.nccl.modules.contains_key(function) {
            let portable = Some((&Deliveries as &dyn Isa, function.into()));
            let native = self.native_delivery(ordinal)?;
            let source = ModuleSource { name: function.into(), portable, native, managed: Vec::new() };
            let (device, host) = self.device()?;
            let module = device.load_module(host, &source)?;
            self.state.nccl.modules.insert(function, module);
        }
        let launch = Launch {
            kernel: function.into(),
            grid: ONE,
            block: ONE,
            cluster: None,
            dynamic_shared_bytes: 0,
            arguments: Vec::new(),
            shuffle: None,
            schedule: Default::default(),
        };
        let job = KernelJob::new(self.state.nccl.modules[function], function.into(), launch);
        Ok(KernelJob { device: ordinal, ..job })
    }

    fn queue(&mut self, comm: u64, stream: u64, request: Request) -> Result<Queued> {
        let Request { function, pattern, send, receive, count, peer, .. } = request;
        let peers = self.communicator(comm)?;
        let size = lock(&peers).seat.size;
        require((0..size as i32).contains(&peer), || format!("there is no rank {peer} of {size}"))?;
        let datatype = datatype_of(request.datatype)?;
        let (reduction, factor) = self.reduction_of(request.reduction, datatype)?;

        // The default stream is that of the communicator's device.
        let device = self.handle(comm)?.device;
        self.acting_device = Some(device);
        ensure_same_device(self.stream_device(stream)?, device)?;
        let launch = self.delivering_launch(function, device)?;
        let buffers = Buffers { send: DeviceAddr(send), receive: DeviceAddr(receive), factor, launch };
        let signature = Signature { pattern, count, datatype, reduction, peer: peer as u32 };
        Ok(Queued {
            comm,
            stream: self.stream(stream)?,
            exchange: self.exchange(function, peers, signature, Data::Device(Box::new(buffers))),
            tensors: self.tensors().given_by(&[send, receive].map(u64::to_le_bytes).concat()),
        })
    }

    pub(super) fn collect(&mut self, comm: u64, stream: u64, request: Request) -> Result<Status> {
        self.collect_all(comm, stream, vec![request])
    }

    pub(super) fn collect_all(&mut self, comm: u64, stream: u64, requests: Vec<Request>) -> Result<Status> {
        self.enter(Needs::Context)?;
        for request in requests {
            let queued = self.queue(comm, stream, request)?;
            // The library drops a collective of nothing, so the other ranks need not make it.
            if request.count > 0 || request.pattern.is_point_to_point() {
                self.group().queued.push(queued);
            }
        }
        self.conclude_group()
    }

    /// A send to each rank or a receive from each, with counts and offsets from these arrays.
    pub(super) fn with_each_rank(
        &mut self,
        comm: u64,
        model: Request,
        counts: u64,
        offsets: u64,
    ) -> Result<Vec<Request>> {
        let size = self.seat(comm)?.size;
        let bytes = datatype_of(model.datatype)?.bytes();
        let counts: Vec<u64> = self.call.array(counts, size.into())?;
        let offsets: Vec<u64> = self.call.array(offsets, size.into())?;
        let request = |(peer, (count, offset)): (i32, (u64, u64))| {
            let moved =
                |start: u64| if start == 0 { 0 } else { start.wrapping_add(offset.wrapping_mul(bytes)) };
            Request { peer, count, send: moved(model.send), receive: moved(model.receive), ..model }
        };
        Ok((0..).zip(counts.into_iter().zip(offsets)).map(request).collect())
    }
}
