//! Joins the ranks of a job by their collectives.
//!
//! Ranks share no clock and no numbering of events. But the calls of one communicator and channel that have the same
//! sequence number are one *meeting*, in whichever traces they lie.

mod arrival;
mod clocks;
mod faults;
mod flow;
mod release;

use std::collections::{BTreeMap, HashMap};

pub use arrival::{Arrival, Share};
pub use clocks::{Clocks, Wait};
pub use faults::{Absence, Cause, Fault};
use rewarp_schema::device::{Action, Channel, Collective, ExchangeStage, Exchanged, Pattern};
use rewarp_schema::{CommunicatorId, Error, EventIndex, OperationId, Pid, Trace};

use crate::own_ranks::OwnRanks;

/// A place in [`Job::processes`].
pub type ProcessIndex = usize;
/// A place in [`Job::calls`].
pub type CallIndex = usize;

#[derive(Default)]
pub struct Process {
    /// Counts the traces in the order in which they were added.
    pub trace: usize,
    pub pid: Pid,
    /// Its last call of the runtime.
    pub last_call: Option<EventIndex>,
    /// The first of its calls that began and got no answer.
    pub stuck_in: Option<CallIndex>,
    pub ranks: OwnRanks,
    has_failed: bool,
}

/// One rank's part in a meeting. Times are by its own recorder's clock.
pub struct Call {
    pub process: ProcessIndex,
    pub collective: Collective,
    pub operation: OperationId,
    pub began: Option<u64>,
    pub arrived: Option<u64>,
    pub failure: Option<String>,
    /// It has waited for over a second.
    pub is_overdue: bool,
    /// Its turn came only after another call of its process had failed.
    pub is_aftermath: bool,
    /// Its answer came only from the aftermath of another rank's failure.
    is_released: bool,
}

/// One rank of a communicator.
pub struct Member {
    pub process: ProcessIndex,
    /// Its trace has the making of the communicator, and so all its calls.
    pub is_whole: bool,
    pub left: Option<CallIndex>,
}

/// By sequence number, and then by rank.
pub type Meetings = BTreeMap<u64, Vec<CallIndex>>;

pub struct Communicator {
    pub size: u32,
    /// The members whose traces have been added, by rank.
    pub members: BTreeMap<u32, Member>,
    pub channels: BTreeMap<Channel, Meetings>,
}

#[derive(Default)]
pub struct Job {
    pub processes: Vec<Process>,
    pub calls: Vec<Call>,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    traces: usize,
}

impl Call {
    pub fn rank(&self) -> u32 {
        self.collective.seat.rank
    }

    /// Whether it waited for the others, and in vain.
    pub fn is_stuck(&self) -> bool {
        self.began.is_some() && !self.is_answered()
    }

    fn is_answered(&self) -> bool {
        self.arrived.is_some() && !self.is_released
    }
}

impl Job {
    pub fn add(&mut self, trace: &Trace) -> Result<(), Error> {
        let first_call = self.calls.len();
        let mut processes: HashMap<Pid, ProcessIndex> = HashMap::new();
        let mut pending: HashMap<(ProcessIndex, OperationId), CallIndex> = HashMap::new();
        for index in 0..trace.device_record_count() {
            let record = trace.device_record(index)?;
            let Exchanged { operation, time, stage } = match record.action {
                Action::Exchanged(exchanged) => exchanged,
                Action::Called { .. } if let Some(&process) = processes.get(&record.pid) => {
                    self.processes[process].last_call = Some(record.event);
                    continue;
                }
                _ => continue,
            };
            let process = *processes.entry(record.pid).or_insert_with(|| self.add_process(record.pid));
            if let ExchangeStage::Submitted(collective) = stage {
                pending.extend(
                    self.add_call(process, operation, collective).map(|it| ((process, operation), it)),
                );
            } else if let Some(&call) = pending.get(&(process, operation)) {
                if stage == ExchangeStage::Arrived {
                    pending.remove(&(process, operation));
                }
                self.advance(call, time, stage);
            }
        }
        for (index, call) in self.calls.iter().enumerate().skip(first_call).filter(|(_, it)| it.is_stuck()) {
            self.processes[call.process].stuck_in.get_or_insert(index);
        }
        self.find_released();
        self.traces += 1;
        Ok(())
    }

    fn add_process(&mut self, pid: Pid) -> ProcessIndex {
        self.processes.push(Process { trace: self.traces, pid, ..Process::default() });
        self.processes.len() - 1
    }

    /// Adds a call to its meeting. Returns `None` if another process has that rank, as when a trace is given twice.
    fn add_call(
        &mut self,
        process: ProcessIndex,
        operation: OperationId,
        collective: Collective,
    ) -> Option<CallIndex> {
        let index = self.calls.len();
        self.processes[process].ranks.note_seat(&collective);
        let communicator = self.communicators.entry(collective.communicator).or_insert(Communicator {
            size: collective.seat.size,
            members: BTreeMap::new(),
            channels: BTreeMap::new(),
        });
        let is_whole = collective.signature.pattern == Pattern::Join;
        let member = communicator.members.entry(collective.seat.rank).or_insert(Member {
            process,
            is_whole,
            left: None,
        });
        if member.process != process {
            return None;
        }
        match collective.channel() {
            Channel::Own(_) => member.left = Some(index),
            channel => {
                let meeting =
                    communicator.channels.entry(channel).or_default().entry(collective.sequence).or_default();
                meeting.insert(
                    meeting.partition_point(|&it| self.calls[it].rank() <= collective.seat.rank),
                    index,
                );
            }
        }
        let call = Call {
            process,
            collective,
            operation,
            began: None,
            arrived: None,
            failure: None,
            is_overdue: false,
            is_aftermath: false,
            is_released: false,
        };
        self.calls.push(call);
        Some(index)
    }

    fn advance(&mut self, call: CallIndex, time: u64, stage: ExchangeStage) {
        let call = &mut self.calls[call];
        let process = &mut self.processes[call.process];
        match stage {
            ExchangeStage::Submitted(_) => {}
            ExchangeStage::Began => {
                call.began = Some(time);
                call.is_aftermath = process.has_failed;
            }
            ExchangeStage::Overdue => call.is_overdue = true,
            ExchangeStage::Arrived => call.arrived = Some(time),
            ExchangeStage::Failed(reason) => {
                call.failure = Some(reason);
                process.has_failed = true;
            }
        }
    }

    pub fn meetings(&self) -> impl Iterator<Item = &[CallIndex]> {
        let channels = self.communicators.values().flat_map(|it| it.channels.values());
        channels.flat_map(|meetings| meetings.values()).map(Vec::as_slice)
    }

    /// The calls that are to match `call`, and itself.
    pub fn meeting_of(&self, call: &Collective) -> &[CallIndex] {
        let meetings =
            self.communicators.get(&call.communicator).and_then(|it| it.channels.get(&call.channel()));
        meetings.and_then(|it| it.get(&call.sequence)).map_or(&[], Vec::as_slice)
    }

    /// The call that `rank` makes in the channel of `call`, so many places later.
    pub fn neighbour(&self, call: &Collective, rank: u32, distance: i64) -> Option<CallIndex> {
        let sequence = call.sequence.checked_add_signed(distance)?;
        let meeting = self.meeting_of(&Collective { sequence, ..call.clone() });
        meeting.iter().copied().find(|&it| self.calls[it].rank() == rank)
    }

    pub fn process(&self, trace: usize, pid: Pid) -> Option<ProcessIndex> {
        self.processes.iter().position(|it| it.trace == trace && it.pid == pid)
    }
}

/// Such as `rank 1` or `ranks 0, 2-7`. `ranks` are sorted.
pub fn name_ranks(ranks: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => Vec::from_iter(run.iter().map(u32::to_string)).join(", "),
    };
    let runs = Vec::from_iter(ranks.chunk_by(|rank, next| next.checked_sub(1) == Some(*rank)).map(run));
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(", "))
}
