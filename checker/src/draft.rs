//! Drafts: mistakes that name instructions and events, and do not have their source lines yet.
//!
//! Every check produces drafts, because looking up lines is slow and may need a replay of the host. At the end,
//! `resolve.rs` looks them up all at once, and merges the drafts into the findings that the user sees.

use std::collections::{BTreeMap, HashMap};

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Circumstances, Effect, Kind, Spot};
use rewarp_schema::{CodeAddr, EventIndex, LaunchIndex};

use crate::finding::Frame;
use crate::options::Options;
use crate::report::Report;

const MAX_DRAFTS_OF_A_KIND: usize = 10_000;

/// Where in the run something happened.
#[derive(Clone, Debug)]
pub enum Place {
    Device(Spot),
    /// Somewhere in a launch that is known only by its boundaries.
    Launch(LaunchIndex),
    /// A call of the runtime.
    Call(EventIndex),
    Host {
        position: String,
        frames: Vec<Frame>,
    },
}

impl Place {
    /// A spot with no instruction stands for its whole launch.
    pub fn at(spot: Spot) -> Self {
        if spot.stack.is_empty() { Place::Launch(spot.launch) } else { Place::Device(spot) }
    }

    pub fn launch(&self) -> Option<LaunchIndex> {
        match self {
            Place::Device(spot) => Some(spot.launch),
            Place::Launch(launch) => Some(*launch),
            Place::Call(_) | Place::Host { .. } => None,
        }
    }

    /// The call of the runtime whose backtrace gives this place its lines, if it has no lines of its own.
    pub fn call(&self, log: &DeviceLog) -> Option<EventIndex> {
        match self {
            Place::Call(event) => Some(*event),
            Place::Launch(launch) => Some(log.launch(*launch).ok()?.submitted),
            Place::Device(_) | Place::Host { .. } => None,
        }
    }

    /// The call of the runtime that has led to this place.
    pub fn submission(&self, log: &DeviceLog) -> Option<EventIndex> {
        match self {
            Place::Device(spot) => Some(log.launch(spot.launch).ok()?.submitted),
            _ => self.call(log),
        }
    }

    pub fn remark(self, text: impl Into<String>) -> Remark {
        Remark { place: self, text: text.into() }
    }
}

/// A few words on what happened at a place.
#[derive(Clone)]
pub struct Remark {
    pub place: Place,
    pub text: String,
}

#[derive(Clone)]
pub struct Draft {
    pub kind: Kind,
    pub message: String,
    /// What went wrong. Never empty.
    pub faults: Vec<Remark>,
    /// Where launches and buffers came from.
    pub context: Vec<Remark>,
    pub launch: Option<LaunchIndex>,
    pub threads: Option<String>,
    pub circumstances: Circumstances,
    /// The other launches that made the same mistake at the same instructions.
    pub repeats: Vec<LaunchIndex>,
    pub leaked_bytes: u64,
}

impl Draft {
    pub fn new(kind: Kind, message: String, faults: Vec<Remark>) -> Self {
        Draft {
            kind,
            message,
            faults,
            context: Vec::new(),
            launch: None,
            threads: None,
            circumstances: Circumstances::default(),
            repeats: Vec::new(),
            leaked_bytes: 0,
        }
    }

    /// If `place` is in a launch, names that launch and the call that submitted it.
    pub fn mention_launch(&mut self, place: &Place, submitted: EventIndex) {
        self.launch = self.launch.or(place.launch());
        if let Place::Device(spot) = place {
            self.context.push(Place::Call(submitted).remark(format!("launch {} was submitted", spot.launch)));
        }
    }

    /// Names the call behind each fault in a launch, where no remark does yet.
    pub fn mention_other_launches(&mut self, log: &DeviceLog) {
        for fault in self.faults.clone() {
            let Some(call) = fault.place.submission(log) else { continue };
            let mut remarks = self.faults.iter().chain(&self.context);
            if !remarks.any(|remark| remark.place.call(log) == Some(call)) {
                self.mention_launch(&fault.place, call);
            }
        }
    }

    /// What another draft must share with this one to count as a repeat. Only drafts whose faults all lie at device
    /// instructions have an identity.
    fn identity(&self) -> Option<Identity> {
        let stack = |fault: &Remark| match &fault.place {
            Place::Device(spot) => Some(spot.stack.clone()),
            _ => None,
        };
        Some(Identity {
            kind: self.kind,
            effect: self.circumstances.effect,
            needs_source: self.circumstances.doubt.is_some() || self.circumstances.proviso.is_some(),
            stacks: self.faults.iter().map(stack).collect::<Option<_>>()?,
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    kind: Kind,
    effect: Option<Effect>,
    needs_source: bool,
    stacks: Vec<Vec<CodeAddr>>,
}

/// The drafts of one process. Launches that repeat a mistake share one.
#[derive(Default)]
pub struct Drafts {
    all: Vec<Draft>,
    indices: HashMap<Identity, usize>,
    /// How many different drafts of each kind there have been, including those that were dropped for the limit.
    counts: BTreeMap<Kind, usize>,
}

impl Drafts {
    pub fn add(&mut self, mut draft: Draft) {
        let identity = draft.identity();
        if let Some(&index) = identity.as_ref().and_then(|it| self.indices.get(it)) {
            let kept = &mut self.all[index];
            if draft.circumstances.distance > kept.circumstances.distance {
                std::mem::swap(kept, &mut draft);
            }
            kept.repeats.extend(draft.launch);
            kept.repeats.extend(draft.repeats);
            return;
        }
        let count = self.counts.entry(draft.kind).or_default();
        *count += 1;
        if *count <= MAX_DRAFTS_OF_A_KIND {
            if let Some(identity) = identity {
                self.indices.insert(identity, self.all.len());
            }
            self.all.push(draft);
        }
    }

    /// In the order in which they came.
    pub fn all(&self) -> &[Draft] {
        &self.all
    }

    pub fn finish(self, options: &Options, report: &mut Report) -> Vec<Draft> {
        for (kind, count) in self.counts {
            if count > MAX_DRAFTS_OF_A_KIND && options.wants_kind(kind) {
                let kind = kind.name();
                report.add_limit(format!(
                    "only the first {MAX_DRAFTS_OF_A_KIND} mistakes of kind `{kind}` are kept"
                ));
            }
        }
        self.all
    }
}
