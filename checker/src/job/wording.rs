//! Puts the faults of a job's collectives into words.
//!
//! The result is one message, such as "rank 1 skips `ncclAllReduce(...)`, so ...", and a remark for each call that
//! the finding should show. `lines.rs` then gives those remarks their source lines.

use rewarp_analysis::job::{Absence, CallIndex, Cause, Fault, Job, name_ranks};
use rewarp_schema::EventIndex;
use rewarp_schema::device::{Channel, Collective, Signature};

use super::lines::{Lines, Remark, Standstill};
use super::standstill::When;

/// One fault can make many other ranks wait. A message names at most this many.
const MOST_FAULTS: usize = 8;

struct Describer<'a, 'b> {
    job: &'a Job,
    lines: &'a mut Lines<'b>,
    remarks: Vec<Remark>,
    standstills: Vec<Standstill>,
}

pub struct Story {
    pub message: String,
    /// The calls to show, of which there is at least one.
    pub remarks: Vec<Remark>,
    pub standstills: Vec<Standstill>,
}

pub fn tell(job: &Job, faults: &[Fault], lines: &mut Lines<'_>) -> Story {
    let mut teller = Describer { job, lines, remarks: Vec::new(), standstills: Vec::new() };
    let mut clauses = Vec::from_iter(faults.iter().take(MOST_FAULTS).map(|fault| teller.fault(fault)));
    if faults.len() > MOST_FAULTS {
        clauses.push(format!("and {} more waits follow from these", faults.len() - MOST_FAULTS));
    }
    Story { message: clauses.join("; "), remarks: teller.remarks, standstills: teller.standstills }
}

/// Names the first part in which two calls differ.
fn difference(one: &Signature, other: &Signature) -> &'static str {
    if one.pattern != other.pattern && !one.pattern.is_point_to_point() {
        "collective"
    } else if one.datatype != other.datatype {
        "type"
    } else if one.count != other.count {
        "count"
    } else if one.reduction != other.reduction {
        "reduction"
    } else {
        "root"
    }
}

fn verb(ranks: &[u32], singular: &'static str, plural: &'static str) -> String {
    format!("{} {}", name_ranks(ranks), if ranks.len() == 1 { singular } else { plural })
}

impl Describer<'_, '_> {
    fn collective(&self, call: CallIndex) -> &Collective {
        &self.job.calls[call].collective
    }

    fn call(&self, call: CallIndex) -> String {
        let Collective { function, signature, .. } = self.collective(call);
        format!("`{function}({signature})`")
    }

    /// Adds the remark "rank N `what`". If the communicator numbers the rank differently from the job, both numbers
    /// are given.
    fn remark(&mut self, call: CallIndex, what: String) {
        let call = &self.job.calls[call];
        let mut text = format!("rank {}", call.rank());
        if let [of_job] = self.job.processes[call.process].ranks.as_slice()[..]
            && of_job != call.rank()
        {
            text += &format!(" (the job's {of_job})");
        }
        let event = call.collective.called;
        if !self.remarks.iter().any(|it| it.process == call.process && it.event == event) {
            self.remarks.push(Remark { process: call.process, event, text: format!("{text} {what}") });
        }
        // A window has all earlier calls at its first event.
        if event == EventIndex(0) && call.is_stuck() {
            self.show_thread(Standstill {
                process: call.process,
                rank: call.rank(),
                when: When::TraceBegins,
            });
        }
    }

    fn show_thread(&mut self, standstill: Standstill) {
        if !self.standstills.contains(&standstill) {
            self.standstills.push(standstill);
        }
    }

    fn show(&mut self, call: CallIndex) {
        self.remark(call, format!("calls {}", self.call(call)));
    }

    /// The ranks in `fault` that make the same call as `model`.
    fn ranks_like(&self, fault: &Fault, model: CallIndex) -> Vec<u32> {
        let alike = fault
            .calls
            .iter()
            .filter(|&&it| self.collective(it).signature == self.collective(model).signature);
        alike.map(|&it| self.job.calls[it].rank()).collect()
    }

    fn contrast(&mut self, fault: &Fault, usual: CallIndex, odd: CallIndex) -> String {
        self.show(odd);
        self.show(usual);
        let [odd, usual] = [odd, usual]
            .map(|it| format!("{} {}", verb(&self.ranks_like(fault, it), "calls", "call"), self.call(it)));
        format!("{odd} where {usual}")
    }

    fn fault(&mut self, fault: &Fault) -> String {
        match fault.cause {
            Cause::Differs { usual, odd } => {
                let what = difference(&self.collective(odd).signature, &self.collective(usual).signature);
                format!("the ranks differ in the {what}: {}", self.contrast(fault, usual, odd))
            }
            Cause::Reordered { usual, odd } => {
                format!("the ranks differ in the order of their calls: {}", self.contrast(fault, usual, odd))
            }
            Cause::Skipped { skipped, next } => {
                let first = self.lines.first_skipped(skipped, self.job.calls[next].rank());
                self.show(first);
                let skippers = verb(&self.ranks_like(fault, next), "skips", "skip");
                format!("{skippers} {}, so {}", self.call(first), self.contrast(fault, skipped, next))
            }
            Cause::Absent(ref absent) => self.absence(fault, absent),
            Cause::Unanswered => self.unanswered(fault),
        }
    }

    fn waiting(&self, fault: &Fault) -> String {
        let ranks = Vec::from_iter(fault.calls.iter().map(|&it| self.job.calls[it].rank()));
        format!("{} in {}", verb(&ranks, "waits", "wait"), self.call(fault.calls[0]))
    }

    fn absence(&mut self, fault: &Fault, absent: &[Absence]) -> String {
        let job = self.job;
        let waiter = fault.calls[0];
        let Absence { rank, process, call } = absent[0];
        let ranks = Vec::from_iter(absent.iter().map(|it| it.rank));
        let waiting = format!("{} for {}", self.waiting(fault), name_ranks(&ranks));
        if let Some(stuck) = job.processes[process].stuck_in.filter(|it| !fault.calls.contains(it)) {
            self.show(waiter);
            self.remark(stuck, format!("is held up in {}", self.call(stuck)));
            return format!("{waiting}, and rank {rank} is held up in {}", self.call(stuck));
        }
        if let Some(call) = call {
            self.show(waiter);
            self.show(call);
            return format!("{waiting}, and the call of rank {rank} is behind other work");
        }

        let collective = &job.calls[waiter].collective;
        let mut skipped = waiter;
        if collective.channel() == Channel::Collectives {
            skipped = self.lines.first_skipped(waiter, rank);
        }
        self.show(skipped);
        self.show(waiter);
        if let Some(last) = job.neighbour(collective, rank, -1) {
            self.remark(last, format!("last calls {}", self.call(last)));
        }
        let member = &job.communicators[&collective.communicator].members[&rank];
        if let Some(left) = member.left {
            self.remark(left, "leaves the communicator".into());
        } else if let Some(event) = job.processes[process].last_call {
            self.remarks.push(Remark {
                process,
                event,
                text: format!("rank {rank} makes its last call of the runtime"),
            });
        }
        if member.left.is_none() {
            self.show_thread(Standstill { process, rank, when: When::JobEnds });
        }
        if skipped != waiter {
            format!("rank {rank} skips {}, so {waiting}", self.call(skipped))
        } else if member.left.is_some() {
            format!("{waiting}, and rank {rank} skips it")
        } else {
            format!("{waiting}, and rank {rank} skips it, or never gets that far")
        }
    }

    fn unanswered(&mut self, fault: &Fault) -> String {
        let call = fault.calls[0];
        self.show(call);
        let outcome = match &self.job.calls[call].failure {
            Some(failure) => format!("and that fails: {failure}"),
            None => "and gets no answer; give `check` the traces of all ranks".into(),
        };
        format!("{}, {outcome}", self.waiting(fault))
    }
}
