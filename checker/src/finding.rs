//! Findings: first as drafts that name instructions and events, then with their source lines.

use std::collections::{BTreeSet, HashMap};

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Kind, Spot};
use rewarp_schema::{EventIndex, LaunchIndex};
use serde::Serialize;

use crate::device::Modules;
use crate::lockstep::Sources;
use crate::wording;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(serialize_with = "kind_name")]
    pub kind: Kind,
    pub message: String,
    /// For the debugger's `goto`.
    pub position: String,
    /// The faulting lines, each followed by the user's line if it is a library's.
    pub sites: Vec<Site>,
    pub launch: Option<u64>,
    pub kernel: Option<String>,
    pub threads: Option<String>,
    /// How often it was found, counting each launch or call once.
    pub occurrences: u64,
    /// What happened at each site, then where launches and buffers came from.
    pub notes: Vec<Note>,
}

fn kind_name<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Site {
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub text: String,
    pub position: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Frame {
    pub function: String,
    pub site: Option<Site>,
}

impl Site {
    /// Whether it lies in the headers of a compiler or a vendor.
    pub fn is_in_library(&self) -> bool {
        rewarp_symbols::is_toolkit_file(&*self.file)
    }
}

#[derive(Clone, Debug)]
pub enum Place {
    Device(Spot),
    /// A call of the runtime.
    Call(EventIndex),
    Host {
        position: String,
        frames: Vec<Frame>,
    },
}

pub struct Draft {
    pub kind: Kind,
    pub message: String,
    /// Never empty.
    pub faults: Vec<(Place, String)>,
    pub context: Vec<(Place, String)>,
    pub launch: Option<LaunchIndex>,
    pub threads: Option<String>,
    pub occurrences: u64,
    /// See [`rewarp_api::check::Mistake::in_lockstep`].
    pub in_lockstep: bool,
}

impl Draft {
    pub fn new(kind: Kind, message: String, faults: Vec<(Place, String)>) -> Self {
        Draft {
            kind,
            message,
            faults,
            context: Vec::new(),
            launch: None,
            threads: None,
            occurrences: 1,
            in_lockstep: false,
        }
    }
}

/// Gives drafts their lines, and makes one finding of those that have the same.
pub fn resolve(
    drafts: Vec<Draft>,
    log: &DeviceLog,
    modules: &mut Modules<'_>,
    calls: &HashMap<EventIndex, Vec<Frame>>,
) -> Vec<Finding> {
    let (mut findings, mut known) = (Vec::<Finding>::new(), HashMap::new());
    let (mut sources, mut racing) = (Sources::new(log.trace()), Vec::new());
    for draft in drafts {
        let mut note = |(place, text): &(Place, String)| match place {
            Place::Device(spot) => Note {
                text: format!("{text}, {}", wording::thread(log, spot)),
                position: format!("L{}:{}", spot.launch, spot.step),
                frames: modules.frames(spot),
            },
            Place::Call(event) => Note {
                text: text.clone(),
                position: format!("E{event}"),
                frames: calls.get(event).cloned().unwrap_or_default(),
            },
            Place::Host { position, frames } => {
                Note { text: text.clone(), position: position.clone(), frames: frames.clone() }
            }
        };
        let mut notes: Vec<_> = draft.faults.iter().map(&mut note).collect();
        if draft.in_lockstep
            && !sources.leave_unordered(&Vec::from_iter(notes.iter().flat_map(|it| &it.frames)))
        {
            continue;
        }
        // Unoptimised, rocPRIM's own kernels read shared values early in threads that do not use them.
        let is_rocprims = |note: &Note| {
            note.frames.last().is_some_and(|it| it.function.starts_with("rocprim::"))
                && note.frames.iter().all(|it| it.site.as_ref().is_some_and(Site::is_in_library))
        };
        if draft.kind == Kind::SharedRace && notes.iter().all(is_rocprims) {
            continue;
        }
        if draft.in_lockstep {
            racing.extend(notes.iter().map(|note| note.frames.clone()));
        }
        let mut sites = Vec::new();
        for note in &notes {
            let mut lines = note.frames.iter().filter_map(|frame| frame.site.as_ref()).peekable();
            for site in
                [lines.peek().copied(), lines.find(|site| !site.is_in_library())].into_iter().flatten()
            {
                sites.extend((!sites.contains(site)).then(|| site.clone()));
            }
        }
        // A compiler may make two instructions of one barrier.
        if draft.kind == Kind::BarrierDivergence
            && !sites.is_empty()
            && notes.windows(2).all(|pair| pair[0].frames == pair[1].frames)
        {
            continue;
        }
        // One call of a library may go wrong on several of its lines.
        let has_own = |note: &Note| note.frames.iter().flat_map(|it| &it.site).any(|it| !it.is_in_library());
        let by_own = notes.iter().all(has_own);
        let lines: BTreeSet<_> = sites.iter().filter(|it| !(by_own && it.is_in_library())).cloned().collect();
        let key = (draft.kind, lines, if sites.is_empty() { draft.message.clone() } else { String::new() });
        let launch = draft.launch.map(|launch| launch.0);
        if let Some(&index) = known.get(&key) {
            let finding: &mut Finding = &mut findings[index];
            finding.occurrences +=
                if launch.is_some() && finding.launch == launch { 0 } else { draft.occurrences };
            continue;
        }
        known.insert(key, findings.len());
        // An extracted launch has no calls to go to.
        let exists = |it: &&(Place, String)| !matches!(it.0, Place::Call(_)) || log.trace().event_count() > 0;
        notes.extend(draft.context.iter().filter(exists).map(note));
        let kernel =
            draft.launch.and_then(|launch| log.launch(launch).ok()).map(|launch| launch.name.clone());
        let Draft { kind, message, threads, occurrences, .. } = draft;
        findings.push(Finding {
            kind,
            message,
            position: notes[0].position.clone(),
            sites,
            launch,
            kernel,
            threads,
            occurrences,
            notes,
        });
    }
    // A read that came too early is a race, and is not also reported as a read of unwritten memory.
    findings.retain(|it| it.kind != Kind::Uninitialized || !racing.contains(&it.notes[0].frames));
    findings
}
