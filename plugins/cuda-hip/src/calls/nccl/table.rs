//! NCCL's supported functions, one row each, and the macro that declares a row.

use rewarp_api::AllocationKind;
use rewarp_api::plugin::{Out, Plain};
use rewarp_collectives::ID_BYTES;
use rewarp_schema::device::Pattern::{self, *};

use super::constants::{Status, UniqueId};
use super::requests::Request;
use super::{Result, require};
use crate::calls::{Needs, Value};
use crate::context::Cx;
use crate::error::Code;

pub struct Row {
    pub names: &'static [&'static str],
    #[cfg(test)]
    pub parameter_bytes: &'static [usize],
    /// The row's body. Its second argument is the name by which the function was called.
    pub run: fn(&mut Cx<'_, '_>, &'static str) -> Result<u64>,
}

/// Declares rows: `name | name (parameters) => body;`. A body gives nothing, a [`Status`] or a [`Value`].
macro_rules! rows {
    ($cx:ident, $function:ident; $($($name:ident)|+ ($($parameter:tt: $type:ty),*) => $body:expr;)*) => {
        pub static ROWS: &[Row] = &[$(Row {
            names: &[$(stringify!($name)),+],
            #[cfg(test)]
            parameter_bytes: &[$(size_of::<$type>()),*],
            #[allow(unused_variables)]
            run: |$cx, $function| {
                $(let $parameter: $type = $cx.call.argument()?;)*
                let value = $body;
                Ok(Returned::word(value))
            },
        }),*];
    };
}

trait Returned {
    fn word(self) -> u64;
}

impl Returned for () {
    fn word(self) -> u64 {
        0
    }
}

impl Returned for Status {
    fn word(self) -> u64 {
        self as u64
    }
}

impl Returned for Value {
    fn word(self) -> u64 {
        self.0
    }
}

fn request(
    function: &'static str,
    pattern: Pattern,
    send: u64,
    receive: u64,
    count: u64,
    datatype: i32,
) -> Request {
    Request { function, pattern, send, receive, count, datatype, reduction: None, peer: 0 }
}

rows! { c, f;
    ncclGetVersion(out: Out<u32>) => c.call.put(out, c.flavour().version)?;
    ncclGetErrorString(status: u32) =>
        Value(c.constant_text(Status::ALL.get(status as usize).map_or("unknown result code", |it| it.text()))?);
    ncclGetLastError(_: u64) => Value(c.constant_text(&c.state.nccl.last_error.clone())?);

    ncclGetUniqueId(out: u64) => {
        let id = c.unique_id()?;
        c.call.write(out, &id)?
    };
    ncclCommInitRank(out: Out<u64>, size: i32, id: UniqueId, rank: i32) => c.join_one(f, out, size, &id.to_bytes(), rank, 0)?;
    ncclCommInitRankConfig(out: Out<u64>, size: i32, id: UniqueId, rank: i32, config: u64) =>
        c.join_one(f, out, size, &id.to_bytes(), rank, config)?;
    // Further ids would only share the work of the rendezvous.
    ncclCommInitRankScalable(out: Out<u64>, size: i32, rank: i32, count: i32, ids: u64, config: u64) => {
        require(count > 0, || "there is no unique id".into())?;
        let id = c.call.bytes(ids, ID_BYTES as u64)?;
        c.join_one(f, out, size, &id, rank, config)?
    };
    ncclCommInitAll(out: u64, count: i32, devices: u64) => c.join_all(f, out, count, devices)?;
    ncclCommSplit(comm: u64, colour: i32, key: i32, out: Out<u64>, config: u64) => c.split(f, comm, colour, key, out, config)?;
    ncclCommFinalize(comm: u64) => c.finalize(comm)?;
    ncclCommDestroy(comm: u64) => c.leave(f, comm, Leave)?;
    ncclCommAbort(comm: u64) => c.leave(f, comm, Abort)?;

    ncclCommGetAsyncError(comm: u64, out: Out<u32>) => {
        let status = c.asynchronous_status(comm)?;
        c.call.put(out, status)?
    };
    ncclCommCount(comm: u64, out: Out<u32>) => {
        let size = c.seat(comm)?.size;
        c.call.put(out, size)?
    };
    ncclCommUserRank(comm: u64, out: Out<u32>) => {
        let rank = c.seat(comm)?.rank;
        c.call.put(out, rank)?
    };
    ncclCommCuDevice(comm: u64, out: Out<u32>) => {
        let device = c.handle(comm)?.device;
        c.call.put(out, device as u32)?
    };

    ncclMemAlloc(out: Out<u64>, size: u64) => {
        c.enter(Needs::Context)?;
        c.allocate_to(out, size, AllocationKind::Global, 0)?
    };
    ncclMemFree(at: u64) => {
        c.enter(Needs::Context)?;
        c.free(at, |it| it.kind == AllocationKind::Global, Code::InvalidValue)?
    };
    // Registering only spares the library a copy.
    ncclCommRegister(comm: u64, at: u64, _: u64, out: Out<u64>) => {
        c.handle(comm)?;
        c.call.put(out, at)?
    };
    ncclCommWindowRegister(comm: u64, at: u64, _: u64, out: Out<u64>, _: i32) => {
        c.handle(comm)?;
        c.call.put(out, at)?
    };
    ncclCommDeregister | ncclCommWindowDeregister(comm: u64, _: u64) => _ = c.handle(comm)?;

    ncclRedOpCreatePreMulSum(out: Out<i32>, factor: u64, datatype: i32, residence: i32, comm: u64) => {
        c.handle(comm)?;
        c.create_scaled_sum(out, factor, datatype, residence)?
    };
    ncclRedOpDestroy(op: i32, _: u64) =>
        require(c.state.nccl.factors.remove(&op).is_some(), || format!("the program has made no reduction {op}"))?;

    ncclGroupStart() => c.group().depth += 1;
    ncclGroupEnd() => c.end_group()?;

    ncclAllReduce(send: u64, receive: u64, count: u64, datatype: i32, op: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { reduction: Some(op), ..request(f, AllReduce, send, receive, count, datatype) })?;
    ncclReduce(send: u64, receive: u64, count: u64, datatype: i32, op: i32, root: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { reduction: Some(op), peer: root, ..request(f, Reduce, send, receive, count, datatype) })?;
    ncclReduceScatter(send: u64, receive: u64, count: u64, datatype: i32, op: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { reduction: Some(op), ..request(f, ReduceScatter, send, receive, count, datatype) })?;
    ncclBroadcast(send: u64, receive: u64, count: u64, datatype: i32, root: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer: root, ..request(f, Broadcast, send, receive, count, datatype) })?;
    ncclBcast(buffer: u64, count: u64, datatype: i32, root: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer: root, ..request(f, Broadcast, buffer, buffer, count, datatype) })?;
    ncclAllGather(send: u64, receive: u64, count: u64, datatype: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, request(f, AllGather, send, receive, count, datatype))?;
    ncclAlltoAll | ncclAllToAll(send: u64, receive: u64, count: u64, datatype: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, request(f, AllToAll, send, receive, count, datatype))?;
    ncclGather(send: u64, receive: u64, count: u64, datatype: i32, root: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer: root, ..request(f, Gather, send, receive, count, datatype) })?;
    ncclScatter(send: u64, receive: u64, count: u64, datatype: i32, root: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer: root, ..request(f, Scatter, send, receive, count, datatype) })?;
    ncclSend(send: u64, count: u64, datatype: i32, peer: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer, ..request(f, Send, send, 0, count, datatype) })?;
    ncclRecv(receive: u64, count: u64, datatype: i32, peer: i32, comm: u64, stream: u64) =>
        c.collect(comm, stream, Request { peer, ..request(f, Receive, 0, receive, count, datatype) })?;
    ncclAllToAllv(send: u64, send_counts: u64, send_offsets: u64, receive: u64, counts: u64, offsets: u64, datatype: i32, comm: u64, stream: u64) => {
        let mut requests = c.with_each_rank(comm, request(f, Send, send, 0, 0, datatype), send_counts, send_offsets)?;
        requests.extend(c.with_each_rank(comm, request(f, Receive, 0, receive, 0, datatype), counts, offsets)?);
        c.collect_all(comm, stream, requests)?
    };
}
