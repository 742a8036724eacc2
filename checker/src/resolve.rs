//! The checker's last stage: turns drafts into findings.
//!
//! Each draft gets its source lines. It is then dropped if the source shows it to be harmless, if a suppression hides
//! it, or if the user did not ask for its kind. The drafts that remain are merged where they have the same kind and
//! lines.

use std::collections::{BTreeSet, HashMap, HashSet};

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Distance, Kind};
use rewarp_schema::{EventIndex, LaunchIndex};

use crate::callers::Caller;
use crate::draft::{Draft, Place, Remark};
use crate::finding::{Finding, Frame, Identity, Note, Site};
use crate::frames::DeviceSymbols;
use crate::lockstep::{Sources, WaveOrder};
use crate::options::Options;
use crate::report::Report;
use crate::suppressions::{Candidate, Tally};
use crate::{leaks, provisos, python, wording};

const WAVE_ORDER_UNKNOWN: &str = "threads share memory, and only the source can tell whether they race; \
    build with -g, and keep the source or pack it into the trace";

/// A finding, while drafts may still join it.
struct Merged {
    finding: Finding,
    /// For a race, how far apart the two threads are that the finding shows.
    distance: Option<Distance>,
    /// The launches that have made the mistake. `others` counts the calls and host instructions that have.
    launches: BTreeSet<LaunchIndex>,
    others: u64,
    leaked_bytes: u64,
}

pub struct Resolver<'a, 's> {
    log: &'a DeviceLog,
    options: &'a Options,
    calls: &'a HashMap<EventIndex, Caller>,
    tally: &'a mut Tally<'s>,
    symbols: DeviceSymbols<'a>,
    sources: Sources<'a>,
    merged: Vec<Merged>,
    indices: HashMap<Identity, usize>,
    /// The findings that the user's options leave out.
    filtered: HashSet<Identity>,
    /// The reads of unwritten memory that have been dealt with. Only the first effect of each is reported.
    unwritten_reads: HashSet<Vec<Frame>>,
    /// The accesses that the source shows to race.
    racing: HashSet<Vec<Frame>>,
    /// The launches in which the source is needed to tell whether threads race, and is missing.
    undecided: BTreeSet<LaunchIndex>,
}

impl<'a, 's> Resolver<'a, 's> {
    pub fn new(
        log: &'a DeviceLog,
        options: &'a Options,
        calls: &'a HashMap<EventIndex, Caller>,
        tally: &'a mut Tally<'s>,
    ) -> Self {
        Resolver {
            log,
            options,
            calls,
            tally,
            symbols: DeviceSymbols::new(log),
            sources: Sources::new(log.trace()),
            merged: Vec::new(),
            indices: HashMap::new(),
            filtered: HashSet::new(),
            unwritten_reads: HashSet::new(),
            racing: HashSet::new(),
            undecided: BTreeSet::new(),
        }
    }

    pub fn resolve(mut self, drafts: Vec<Draft>, report: &mut Report) {
        for draft in drafts {
            self.add(draft);
        }
        report.filtered += self.filtered.len();
        for Merged { mut finding, launches, others, leaked_bytes, .. } in self.merged {
            // A read that came too early is a race, and is not also reported as a read of unwritten memory.
            if finding.kind == Kind::Uninitialized && self.racing.contains(&finding.notes[0].frames) {
                continue;
            }
            if finding.kind == Kind::Leak {
                finding.message = leaks::message(leaked_bytes);
            }
            finding.occurrences = launches.len() as u64 + others;
            report.findings.push(finding);
        }
        let unchecked: HashSet<_> = report.unchecked.iter().map(|it| LaunchIndex(it.launch)).collect();
        for index in self.undecided {
            if !unchecked.contains(&index)
                && let Ok(launch) = self.log.launch(index)
            {
                report.checked -= 1;
                report.add_unchecked(launch, WAVE_ORDER_UNKNOWN.into());
            }
        }
    }

    /// Adds a draft early, to show progress. Returns its finding if that is new, and its lines need no replay of the
    /// host.
    pub fn preview(&mut self, draft: &Draft) -> Option<&Finding> {
        if !draft.faults.iter().all(|fault| matches!(fault.place, Place::Device(_))) {
            return None;
        }
        let known = self.merged.len();
        self.add(draft.clone());
        Some(&self.merged.get(known)?.finding)
    }

    fn add(&mut self, draft: Draft) {
        let notes: Vec<_> = draft.faults.iter().map(|fault| self.note(fault)).collect();
        let sites = sites_of(&notes);
        if let Some(proviso) = &draft.circumstances.proviso
            && !provisos::holds(self.log.trace(), &notes[0], proviso)
        {
            return;
        }
        let mut wave_order = None;
        if let Some(doubt) = draft.circumstances.doubt {
            wave_order = Some(self.sources.order_of(&notes, doubt));
        }
        // A compiler may make two instructions of one barrier.
        let is_one_barrier = draft.kind == Kind::BarrierDivergence
            && !sites.is_empty()
            && notes.len() > 1
            && notes.iter().all(|note| note.frames == notes[0].frames);
        let is_further_effect = draft.kind == Kind::Uninitialized
            && self.unwritten_reads.contains(&notes[0].frames)
            && !self.indices.contains_key(&self.identity_of(&draft, &notes, &sites));
        if is_one_barrier || is_further_effect || wave_order == Some(WaveOrder::MayBeOrdered) {
            return;
        }
        if wave_order == Some(WaveOrder::Unordered) {
            self.racing.extend(notes.iter().map(|note| note.frames.clone()));
        }

        let identity = self.identity_of(&draft, &notes, &sites);
        let launch = draft.launch.and_then(|index| self.log.launch(index).ok());
        let kernel = launch.map(|launch| launch.name.to_string());
        let earlier = launch.map_or(&[][..], |launch| {
            let all = self.log.launches();
            &all[..all.partition_point(|other| other.index < launch.index)]
        });
        let earlier_kernels = Vec::from_iter(earlier.iter().rev().take(2).map(|launch| &*launch.name));
        let candidate = Candidate {
            kind: draft.kind,
            circumstances: &draft.circumstances,
            notes: &notes,
            sites: &sites,
            kernel: kernel.as_deref(),
            earlier_kernels: &earlier_kernels,
        };
        let hidden = self.tally.hide(&candidate, &identity);
        let has_lines = !sites.is_empty();
        if draft.kind == Kind::Uninitialized && has_lines && hidden.is_none_or(|by| !by.depends_on_effect()) {
            self.unwritten_reads.insert(notes[0].frames.clone());
        }
        if hidden.is_some() {
            return;
        }
        let is_wanted =
            self.options.wants_kind(draft.kind) && (launch.is_some() || !self.options.filters_launches());
        if wave_order == Some(WaveOrder::Unknown) {
            if is_wanted {
                self.undecided.extend(draft.launch.iter().chain(&draft.repeats));
            }
        } else if is_wanted {
            self.merge(identity, draft, notes, sites, kernel);
        } else {
            self.filtered.insert(identity);
        }
    }

    /// Adds a draft to the finding with its identity. The first draft gives the finding its words, unless a later one
    /// is a race between threads that are further apart.
    fn merge(
        &mut self,
        identity: Identity,
        draft: Draft,
        notes: Vec<Note>,
        sites: Vec<Site>,
        kernel: Option<String>,
    ) {
        let distance = draft.circumstances.distance;
        let index = *self.indices.entry(identity).or_insert(self.merged.len());
        if index == self.merged.len() {
            let finding = self.finding(&draft, notes, sites, kernel);
            self.merged.push(Merged {
                finding,
                distance,
                launches: BTreeSet::new(),
                others: 0,
                leaked_bytes: 0,
            });
        } else if distance > self.merged[index].distance {
            self.merged[index].finding = self.finding(&draft, notes, sites, kernel);
            self.merged[index].distance = distance;
        }
        let merged = &mut self.merged[index];
        merged.leaked_bytes += draft.leaked_bytes;
        merged.launches.extend(draft.launch.iter().chain(&draft.repeats));
        if draft.launch.is_none() {
            merged.others += 1;
        }
    }

    fn finding(
        &mut self,
        draft: &Draft,
        mut notes: Vec<Note>,
        mut sites: Vec<Site>,
        kernel: Option<String>,
    ) -> Finding {
        // An extracted launch has no calls to go to.
        let has_calls = self.log.trace().event_count() > 0;
        let mut places: Vec<_> = draft.faults.iter().map(|fault| &fault.place).collect();
        for remark in &draft.context {
            if has_calls || !matches!(remark.place, Place::Call(_)) {
                notes.push(self.note(remark));
                places.push(&remark.place);
            }
        }
        python::add_callers(&mut notes, &mut sites);

        // Each call behind a fault adds its Python lines, and its forward line follows its first note.
        let mut culprits: HashSet<_> =
            draft.faults.iter().filter_map(|it| it.place.submission(self.log)).collect();
        for (note, place) in std::mem::take(&mut notes).into_iter().zip(places) {
            notes.push(note);
            if let Some(call) = place.call(self.log)
                && culprits.remove(&call)
                && let Some(caller) = self.calls.get(&call)
            {
                python::add_sites(&mut sites, python::lines_of(caller));
                notes.extend(caller.forward.clone().map(|frame| python::forward_note(call, frame)));
            }
        }
        Finding {
            kind: draft.kind,
            message: draft.message.clone(),
            position: notes[0].position.clone(),
            trace: None,
            sites,
            launch: draft.launch.map(|launch| launch.0),
            kernel,
            threads: draft.threads.clone(),
            occurrences: 0,
            notes,
        }
    }

    fn identity_of(&self, draft: &Draft, notes: &[Note], sites: &[Site]) -> Identity {
        if !sites.is_empty() {
            // One call of a library may go wrong on several of its lines.
            let all_have_users_lines = notes.iter().all(|note| note.users_site().is_some());
            let lines = sites.iter().filter(|site| !(all_have_users_lines && site.is_in_toolkit()));
            return Identity::Lines(draft.kind, lines.cloned().collect());
        }
        // A framework's kernels have no lines, and their NaNs all have the same few messages. So those are told apart
        // by the Python lines of their cause, which is the last fault.
        let cause = draft.faults.last().and_then(|fault| fault.place.submission(self.log));
        let lines = cause.and_then(|call| self.calls.get(&call)).map(python::lines_of).unwrap_or_default();
        if draft.kind == Kind::Nan && !lines.is_empty() {
            return Identity::Lines(draft.kind, lines.into_iter().collect());
        }
        Identity::Message(draft.kind, draft.message.clone())
    }

    fn frames_of_call(&self, place: &Place) -> Vec<Frame> {
        let caller = place.call(self.log).and_then(|call| self.calls.get(&call));
        caller.map(|caller| caller.frames.clone()).unwrap_or_default()
    }

    fn note(&mut self, Remark { place, text }: &Remark) -> Note {
        match place {
            Place::Device(spot) => Note {
                text: format!("{text}, {}", wording::thread(self.log, spot)),
                position: format!(
                    "L{}:{}:{}:{}",
                    spot.launch,
                    wording::reachable_step(self.log, spot),
                    spot.lane.block,
                    spot.lane.thread
                ),
                frames: self.symbols.frames(spot),
                is_call: false,
            },
            Place::Launch(launch) => Note {
                text: format!("{text}, in launch {launch}"),
                position: format!("L{launch}:end"),
                frames: self.frames_of_call(place),
                is_call: true,
            },
            Place::Call(event) => Note {
                text: text.clone(),
                position: format!("E{event}"),
                frames: self.frames_of_call(place),
                is_call: true,
            },
            Place::Host { position, frames } => Note {
                text: text.clone(),
                position: position.clone(),
                frames: frames.clone(),
                is_call: false,
            },
        }
    }
}

/// The lines of a finding: for each note, its innermost line and the innermost that is the user's.
fn sites_of(notes: &[Note]) -> Vec<Site> {
    let mut sites = Vec::new();
    for note in notes {
        let innermost = note.frames.iter().find_map(|frame| frame.site.as_ref());
        for site in innermost.into_iter().chain(note.users_site()) {
            if !sites.contains(site) {
                sites.push(site.clone());
            }
        }
    }
    sites
}
