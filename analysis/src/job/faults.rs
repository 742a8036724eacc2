//! Finds where a job's collectives go wrong: ranks that disagree on a call, skip one, or never come.
//!
//! Only the first bad meeting of each channel counts, since all later ones are out of step. One fault can also hold
//! up ranks elsewhere, so faults that wait for each other are grouped, with the cause first.

use std::collections::{BTreeMap, HashMap};

use rewarp_schema::device::{Channel, Pattern, Signature};

use super::{CallIndex, Communicator, Job, Meetings, ProcessIndex};

/// This many of the following calls are compared, to tell calls in another order from different calls.
const LOOKAHEAD: i64 = 16;

/// A rank that the others wait for.
pub struct Absence {
    pub rank: u32,
    pub process: ProcessIndex,
    /// The rank's own call, if it has made one. That call is then held up behind other work.
    pub call: Option<CallIndex>,
}

pub enum Cause {
    /// `odd` does not fit `usual`, which most ranks make.
    Differs {
        usual: CallIndex,
        odd: CallIndex,
    },
    /// `odd` does not fit `usual`, but the two ranks go on to make the same calls in another order.
    Reordered {
        usual: CallIndex,
        odd: CallIndex,
    },
    /// The rank of `next` is one call ahead: it has not made `skipped`.
    Skipped {
        skipped: CallIndex,
        next: CallIndex,
    },
    Absent(Vec<Absence>),
    /// It gets no answer, and the traces that would say why are not there.
    Unanswered,
}

pub struct Fault {
    /// The calls of the meeting, but for those that are absent. Never empty.
    pub calls: Vec<CallIndex>,
    pub cause: Cause,
}

/// What must be equal within a meeting.
fn agreed_part(signature: Signature) -> Signature {
    if signature.pattern.is_point_to_point() {
        Signature { pattern: Pattern::Send, peer: 0, ..signature }
    } else {
        signature
    }
}

impl Job {
    fn signature(&self, call: CallIndex) -> Signature {
        agreed_part(self.calls[call].collective.signature)
    }

    /// The signatures of a call and of its rank's next ones.
    fn signatures_from(&self, call: CallIndex) -> Vec<Signature> {
        let first = &self.calls[call];
        let later =
            (0..LOOKAHEAD).map_while(|distance| self.neighbour(&first.collective, first.rank(), distance));
        later.map(|it| self.signature(it)).collect()
    }

    /// Says how the calls of a meeting differ, if they do.
    fn disagreement(&self, meeting: &[CallIndex]) -> Option<Cause> {
        let mut votes: HashMap<Signature, usize> = HashMap::new();
        for &call in meeting {
            *votes.entry(self.signature(call)).or_default() += 1;
        }
        let usual = *meeting.iter().rev().max_by_key(|&&it| votes[&self.signature(it)])?;
        let odd = *meeting.iter().find(|&&it| self.signature(it) != self.signature(usual))?;
        let usuals = self.signatures_from(usual);
        let odds = self.signatures_from(odd);
        let count = |list: &[Signature], wanted: &Signature| list.iter().filter(|it| *it == wanted).count();
        let is_permutation =
            |len: usize| usuals[..len].iter().all(|it| count(&usuals[..len], it) == count(&odds[..len], it));
        // Where both stop after as many calls, each may only have another count than it should.
        let is_ahead = |ahead: &[Signature], behind: &[Signature]| {
            behind.get(1..).is_some_and(|rest| !rest.is_empty() && ahead.starts_with(rest))
                && (ahead.len() < behind.len() || ahead.len() == LOOKAHEAD as usize)
        };
        Some(if is_ahead(&odds, &usuals) {
            Cause::Skipped { skipped: usual, next: odd }
        } else if is_ahead(&usuals, &odds) {
            Cause::Skipped { skipped: odd, next: usual }
        } else if (2..=usuals.len().min(odds.len())).any(is_permutation) {
            Cause::Reordered { usual, odd }
        } else {
            Cause::Differs { usual, odd }
        })
    }

    /// Each rank that takes part and whose trace is there, with its call.
    fn parties(&self, communicator: &Communicator, channel: Channel, meeting: &[CallIndex]) -> Vec<Absence> {
        let party =
            |rank: u32, call| Some(Absence { rank, process: communicator.members.get(&rank)?.process, call });
        if let Channel::Pair { from, to } = channel {
            let end = |pattern| {
                meeting.iter().copied().find(|&it| self.calls[it].collective.signature.pattern == pattern)
            };
            return party(from, end(Pattern::Send))
                .into_iter()
                .chain(party(to, end(Pattern::Receive)))
                .collect();
        }
        let call_of = |rank| {
            meeting.binary_search_by_key(&rank, |&it| self.calls[it].rank()).ok().map(|it| meeting[it])
        };
        communicator.members.keys().filter_map(|&rank| party(rank, call_of(rank))).collect()
    }

    /// The first meeting of a channel in which the ranks disagree, or wait in vain.
    fn first_fault(
        &self,
        communicator: &Communicator,
        channel: Channel,
        meetings: &Meetings,
    ) -> Option<Fault> {
        // A trace of only the end of a run has forgotten the calls before its first.
        let mut is_known =
            BTreeMap::from_iter(communicator.members.iter().map(|(&rank, it)| (rank, it.is_whole)));
        let wanted = if channel == Channel::Collectives { communicator.size as usize } else { 2 };
        for meeting in meetings.values() {
            is_known.extend(meeting.iter().map(|&it| (self.calls[it].rank(), true)));
            if let Some(cause) = self.disagreement(meeting) {
                return Some(Fault { calls: meeting.clone(), cause });
            }
            let waiting = |&call: &CallIndex| self.calls[call].is_stuck() && !self.calls[call].is_aftermath;
            let mut calls = Vec::from_iter(meeting.iter().copied().filter(waiting));
            let mut absent = self.parties(communicator, channel, meeting);
            absent.retain(|party| is_known[&party.rank]);
            let lacks_traces = absent.len() < wanted;
            absent.retain(|party| {
                party.call.is_none_or(|it| self.calls[it].began.is_none() || self.calls[it].is_aftermath)
            });
            if meeting.iter().all(|&it| self.calls[it].is_answered()) {
                continue;
            }
            // A call that never had its turn is a mistake only if nothing has held it up.
            if calls.is_empty() {
                calls.extend(
                    meeting.iter().filter(|&&it| self.processes[self.calls[it].process].stuck_in.is_none()),
                );
                absent.retain(|party| party.call.is_none());
                if calls.is_empty() || absent.is_empty() {
                    continue;
                }
            }
            if !absent.is_empty() {
                return Some(Fault { calls, cause: Cause::Absent(absent) });
            }
            if lacks_traces
                || calls.iter().any(|&it| {
                    self.calls[it].collective.signature.pattern == Pattern::Join
                        && self.calls[it].failure.is_some()
                })
            {
                return Some(Fault { calls, cause: Cause::Unanswered });
            }
        }
        None
    }

    /// Faults that wait for one another are in one list. The first of a list is where the waiting ends, or is in a cycle.
    pub fn faults(&self) -> Vec<Vec<Fault>> {
        let mut faults = Vec::new();
        for communicator in self.communicators.values() {
            let channels = communicator.channels.iter();
            faults.extend(
                channels.filter_map(|(&channel, meetings)| self.first_fault(communicator, channel, meetings)),
            );
        }
        let mut fault_of: HashMap<CallIndex, usize> = HashMap::new();
        for (index, fault) in faults.iter().enumerate() {
            fault_of.extend(fault.calls.iter().map(|&call| (call, index)));
        }
        let awaited = |index: usize| {
            let Cause::Absent(absent) = &faults[index].cause else { return None };
            let mut theirs =
                absent.iter().filter_map(|it| fault_of.get(&self.processes[it.process].stuck_in?));
            theirs.find(|&&other| other != index).copied()
        };
        let mut roots: Vec<Option<usize>> = vec![None; faults.len()];
        for start in 0..faults.len() {
            let mut path = Vec::new();
            let mut at = start;
            // A fault on the path is its own root for now, so coming to it again ends a cycle.
            while roots[at].is_none() {
                roots[at] = Some(at);
                path.push(at);
                at = awaited(at).unwrap_or(at);
            }
            let root = roots[at];
            path.into_iter().for_each(|it| roots[it] = root);
        }
        let mut lists: BTreeMap<Option<usize>, Vec<Fault>> = BTreeMap::new();
        for (index, (fault, root)) in faults.into_iter().zip(roots).enumerate() {
            let list = lists.entry(root).or_default();
            list.insert(if root == Some(index) { 0 } else { list.len() }, fault);
        }
        lists.into_values().collect()
    }
}
