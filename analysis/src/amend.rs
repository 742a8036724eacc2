//! Reads a trace's device records, and corrects each by what later ones say of it.
//!
//! Work on a vendor's device is logged when it is handed over. Its time and its end come later, and so may its snapshots.

use std::collections::{HashMap, HashSet};

use rewarp_schema::device::{Action, Ending, KernelRun, LaunchEnd, Operation, Snapshot, Work};
use rewarp_schema::{DeviceRecord, Error, OperationId, Pid, Trace};

use crate::history;
use crate::records::Store;

#[derive(Default)]
pub(crate) struct Amended {
    pub records: Store,
    /// The snapshots that were added after the recording, by the place of their launch in `records`.
    pub snapshots: HashMap<usize, Snapshot>,
    /// For each fault whose launch is unknown, the places of the launches that were in flight.
    pub suspects: Vec<Vec<usize>>,
    /// The place of each operation whose end has not been seen yet.
    unfinished: HashMap<(Pid, OperationId), usize>,
    /// For each process, the operations of its last wait that took long.
    overdue: HashMap<Pid, Vec<OperationId>>,
}

impl Amended {
    pub fn read(trace: &Trace) -> Result<Self, Error> {
        let mut amended = Self::default();
        for index in 0..trace.device_record_count() {
            let record = trace.device_record(index)?;
            history::check(&record)?;
            amended.add(record)?;
        }
        amended.interrupt_hung();
        Ok(amended)
    }

    /// A process that ended while it waited for the device was interrupted, and so were its launches.
    fn interrupt_hung(&mut self) {
        for (pid, awaited) in std::mem::take(&mut self.overdue) {
            if !awaited.iter().any(|&id| self.unfinished.contains_key(&(pid, id))) {
                continue;
            }
            let mut places: Vec<_> =
                self.unfinished.iter().filter(|(key, _)| key.0 == pid).map(|(_, &place)| place).collect();
            places.retain(|&place| {
                self.launch(place).is_some_and(|run| matches!(run.end, LaunchEnd::Unknown { .. }))
            });
            places.sort();
            self.abandon(places, &Ending { end: LaunchEnd::Interrupted, fault: None });
        }
    }

    fn add(&mut self, mut record: DeviceRecord) -> Result<(), Error> {
        match &mut record.action {
            Action::Ran(operation) if !matches!(operation.work, Work::Callback | Work::Free(_)) => {
                self.unfinished.insert((record.pid, operation.id), self.records.len());
            }
            Action::Finished(work) => {
                for finished in std::mem::take(work) {
                    let Some(place) = self.unfinished.remove(&(record.pid, finished.operation)) else {
                        continue;
                    };
                    if let Some(operation) = self.operation(place) {
                        operation.time = finished.time;
                    }
                    self.end(place, Ending { end: LaunchEnd::Finished, fault: None });
                }
            }
            // These launches go on running, but can no longer be recomputed.
            Action::Abandoned { launches, ending } if !ending.end.is_abnormal() => {
                for &id in launches.iter() {
                    if let Some(operation) =
                        self.unfinished.get(&(record.pid, id)).copied().and_then(|it| self.operation(it))
                    {
                        operation.recipe = None;
                    }
                }
            }
            Action::Abandoned { launches, ending } => {
                let places = launches.iter().filter_map(|&id| self.unfinished.remove(&(record.pid, id)));
                let mut places: Vec<_> = places.collect();
                places.sort();
                self.overdue.remove(&record.pid);
                self.abandon(places, ending);
            }
            Action::Overdue(operations) => _ = self.overdue.insert(record.pid, std::mem::take(operations)),
            Action::Recomputed(snapshot) => self.add_snapshot(snapshot)?,
            _ => {}
        }
        self.records.push(record);
        Ok(())
    }

    fn operation(&mut self, place: usize) -> Option<&mut Operation> {
        match &mut self.records.get_mut(place)?.action {
            Action::Ran(operation) => Some(operation),
            _ => None,
        }
    }

    fn launch(&mut self, place: usize) -> Option<&mut KernelRun> {
        match &mut self.operation(place)?.work {
            Work::Launch(run) => Some(run),
            _ => None,
        }
    }

    fn end(&mut self, place: usize, ending: Ending) {
        if let Some(run) = self.launch(place) {
            run.end = ending.end;
            run.fault = ending.fault;
        }
    }

    /// Turns a launch into a marker, since it was queued behind one that never ended.
    fn never_began(&mut self, place: usize) {
        if let Some(operation) = self.operation(place) {
            operation.work = Work::Marker;
            operation.recipe = None;
        }
    }

    /// Ends the launches at `places`, which were in flight at a fault or an interrupt. If several may have faulted, all
    /// become suspects. Otherwise the first of each stream gets `ending`, and the rest never began.
    fn abandon(&mut self, places: Vec<usize>, ending: &Ending) {
        if let LaunchEnd::Faulted { message } = &ending.end
            && places.len() > 1
        {
            let reason =
                format!("one of the {} launches that were under way faulted: {message}", places.len());
            // The first stands for the fault.
            let mut fault = ending.fault;
            for &place in &places {
                self.end(
                    place,
                    Ending { end: LaunchEnd::Unknown { reason: reason.clone() }, fault: fault.take() },
                );
            }
            self.suspects.push(places);
            return;
        }
        let mut streams = HashSet::new();
        for place in places {
            if self.operation(place).is_some_and(|operation| streams.insert(operation.stream)) {
                self.end(place, ending.clone());
            } else {
                self.never_began(place);
            }
        }
    }

    /// Keeps a snapshot that was added later. If it shows which suspect faulted, that settles the other suspects too.
    fn add_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let place = usize::try_from(snapshot.record).unwrap_or(usize::MAX);
        if self.launch(place).is_none() {
            return Err(Error::Damaged(format!("device record {place} has snapshots, but is no launch")));
        }
        let group = self.suspects.iter().position(|suspects| suspects.binary_search(&place).is_ok());
        if let Some(group) = group
            && snapshot.ending.end.is_abnormal()
        {
            for suspect in self.suspects.swap_remove(group) {
                if suspect > place {
                    self.never_began(suspect);
                } else {
                    self.end(suspect, Ending { end: LaunchEnd::Finished, fault: None });
                }
            }
            self.end(place, snapshot.ending.clone());
        }
        self.snapshots.insert(place, snapshot.clone());
        Ok(())
    }
}
