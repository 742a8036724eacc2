//! Puts collectives into streams. The calls of a group begin together, and their streams go on when all have ended.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_device::peers::Exchange;
use rewarp_device::{Job, log_confined};
use rewarp_schema::{DeviceAddr, OperationId, StreamId};

use super::constants::Status;
use super::{Error, Result};
use crate::calls::graph::{Action, Graph, Node};
use crate::context::Cx;
use crate::error::Stop;

/// A collective that waits for the end of its group.
pub struct Queued {
    pub comm: u64,
    pub stream: StreamId,
    pub exchange: Exchange,
    pub tensors: Vec<Range<DeviceAddr>>,
}

/// A thread's calls since its outermost `ncclGroupStart`. A call outside any is a group of its own.
#[derive(Default)]
pub struct Group {
    pub depth: u32,
    /// The communicators that the group makes or ends. Its end waits for them.
    pub changed: Vec<u64>,
    /// The current call has done its work, and only waits for the communicators in `changed`.
    pub is_concluding: bool,
    pub queued: Vec<Queued>,
    error: Option<Status>,
}

impl Group {
    /// Notes that a call has failed, which fails any group that it is in.
    pub fn spoil(&mut self, status: Status) {
        if self.depth > 0 {
            self.error.get_or_insert(status);
        } else {
            *self = Self::default();
        }
    }
}

impl Cx<'_, '_> {
    pub(super) fn group(&mut self) -> &mut Group {
        self.state.nccl.groups.entry(self.call.host.tid()).or_default()
    }

    pub(super) fn end_group(&mut self) -> Result<Status> {
        let group = self.group();
        let unopened = || Error::Refused(Status::InvalidUsage, "no group is open".into());
        group.depth = group.depth.checked_sub(1).ok_or_else(unopened)?;
        self.conclude_group()
    }

    /// Unless a group is open, submits its work, and waits for the communicators that it makes or ends.
    pub(super) fn conclude_group(&mut self) -> Result<Status> {
        if self.group().depth > 0 {
            return Ok(Status::Success);
        }
        let Group { changed, queued, error, .. } = std::mem::take(self.group());
        if let Some(status) = error {
            return Ok(status);
        }
        self.submit_together(queued)?;
        let mut status = Status::Success;
        for &comm in &changed {
            if self.handle(comm).is_ok_and(|it| !it.is_blocking) {
                if self.is_in_progress(comm)? {
                    status = Status::InProgress;
                }
            } else if let Err(error) = self.await_change(comm) {
                if matches!(error, Error::Runtime(Stop::Wait(_))) {
                    *self.group() = Group { changed, is_concluding: true, ..Group::default() };
                }
                return Err(error);
            }
        }
        Ok(status)
    }

    fn submit_together(&mut self, mut queued: Vec<Queued>) -> Result {
        let mut lens: BTreeMap<u64, usize> = BTreeMap::new();
        for it in &queued {
            *lens.entry(it.comm).or_default() += 1;
        }
        for it in &mut queued {
            it.exchange.group_len = lens[&it.comm];
        }
        let (captured, direct) = queued.into_iter().partition(|it| self.is_capturing(it.stream));
        self.capture_together(captured)?;
        self.run_together(direct)
    }

    fn capture_together(&mut self, queued: Vec<Queued>) -> Result {
        let mut graphs: BTreeMap<StreamId, Graph> = BTreeMap::new();
        for Queued { stream, exchange, .. } in queued {
            let node =
                Node { action: Action::Job(Job::Exchange(exchange)), enabled: true, after: Vec::new() };
            graphs.entry(stream).or_default().nodes.insert(self.state.handle(), node);
        }
        Ok(graphs.into_iter().try_for_each(|(stream, graph)| self.capture(stream, Action::Child(graph)))?)
    }

    fn run_together(&mut self, queued: Vec<Queued>) -> Result {
        let tensors = Vec::from_iter(queued.iter().flat_map(|it| it.tensors.clone()));
        if !tensors.is_empty() {
            log_confined(self.call.host, tensors)?;
        }
        let mut starts: BTreeMap<StreamId, OperationId> = BTreeMap::new();
        let mut members: BTreeMap<StreamId, Vec<(u64, OperationId)>> = BTreeMap::new();
        for Queued { comm, stream, exchange, .. } in queued {
            let start = match starts.get(&stream) {
                Some(&start) => start,
                None => self.submit(stream, Job::Marker, Vec::new())?,
            };
            starts.insert(stream, start);
            let (device, host) = self.device()?;
            let operation = device.submit(host, stream, vec![start], Job::Exchange(exchange))?;
            members.entry(stream).or_default().push((comm, operation));
        }
        for (stream, members) in members {
            let end = self.submit(stream, Job::Marker, members.iter().map(|&(_, it)| it).collect())?;
            for (comm, _) in members {
                self.handle(comm)?.latest.insert(stream, end);
            }
        }
        Ok(())
    }
}
