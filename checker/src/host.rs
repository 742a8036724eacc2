//! Replays the host, for its races with the device and for the backtraces of its calls.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Kind, Ranges};
use rewarp_host::replay::{Goal, Machine, Options, Stop, Watch};
use rewarp_schema::{Blob, EventIndex, HostAddr, Trace};
use rewarp_symbols::{Calls, Loaded, Symbols, Unwinding};

use crate::Error;
use crate::finding::{Draft, Frame, Place};
use crate::order::{Window, Windows};
use crate::strings::Scan;
use crate::symbols::read;

const MAX_FRAMES: usize = 64;
const MAX_DEBUG_BYTES: u64 = 4 << 30;
const MAX_WATCHES: usize = 256;
/// After so many hits of watches between two events, the rest until the next event is not watched.
const MAX_HITS: usize = 200;

struct Host<'a> {
    machine: Machine,
    trace: &'a Trace,
    files: HashMap<PathBuf, Blob>,
    symbols: HashMap<PathBuf, Rc<Symbols>>,
    /// The host's instructions that have been found in a race, each with its caller, as for `memcpy`.
    racing: HashSet<Vec<u64>>,
    scans: HashMap<HostAddr, Option<Scan>>,
}

/// Adds the host's races to `drafts`, and returns the backtrace of each call that they name.
pub fn replay(
    log: &DeviceLog,
    windows: &Windows,
    drafts: &mut Vec<Draft>,
) -> Result<HashMap<EventIndex, Vec<Frame>>, Error> {
    let mut waiting: Vec<_> = windows.all.iter().filter(|window| !window.events.is_empty()).collect();
    waiting.sort_by_key(|window| std::cmp::Reverse(window.events.start));
    if log.trace().event_count() == 0 {
        return Ok(HashMap::new());
    }
    if !waiting.is_empty() {
        Host::start(log)?.find_races(waiting, windows, drafts)?;
    }
    let places = drafts.iter().flat_map(|draft| draft.faults.iter().chain(&draft.context));
    let calls: BTreeSet<_> = places
        .filter_map(|(place, _)| if let Place::Call(event) = place { Some(*event) } else { None })
        .collect();
    let mut backtraces = HashMap::new();
    if !calls.is_empty() {
        let mut host = Host::start(log)?;
        for event in calls {
            if host.go_to(event)? {
                backtraces.insert(event, host.backtrace(true));
            }
        }
    }
    Ok(backtraces)
}

impl<'a> Host<'a> {
    fn start(log: &'a DeviceLog) -> Result<Self, Error> {
        let machine =
            Machine::start(log.trace().clone(), Options { process: log.pid(), ..Options::default() })?;
        let files = rewarp_host::replay::files(log.trace())?.into_iter().collect();
        let (symbols, racing, scans) = Default::default();
        Ok(Host { machine, trace: log.trace(), files, symbols, racing, scans })
    }

    fn run(&mut self, goal: &Goal<'_>) -> Result<Stop, Error> {
        loop {
            match self.machine.run(goal, &mut |_, _| {})? {
                Stop::Signal(_) => {}
                stop => return Ok(stop),
            }
        }
    }

    /// False if the process ends first.
    fn go_to(&mut self, event: EventIndex) -> Result<bool, Error> {
        Ok(self.run(&Goal { before_event: Some(event), ..Goal::default() })? != Stop::End
            && self.machine.now().event == event)
    }

    /// `waiting` is in the reverse order of opening.
    fn find_races(
        &mut self,
        mut waiting: Vec<&Window>,
        windows: &Windows,
        drafts: &mut Vec<Draft>,
    ) -> Result<(), Error> {
        let mut open: Vec<&Window> = Vec::new();
        loop {
            if open.is_empty() && !waiting.last().map_or(Ok(false), |next| self.go_to(next.events.start))? {
                return Ok(());
            }
            // What the runtime itself writes comes with the event, and is not watched.
            let event = self.machine.now().event;
            if self.run(&Goal { single_step: true, ..Goal::default() })? == Stop::End {
                return Ok(());
            }
            let next = self.machine.now().event.max(EventIndex(event.0 + 1));
            open.extend(std::iter::from_fn(|| waiting.pop_if(|window| window.events.start < next)));
            open.retain(|window| window.events.end >= next);
            let watches = watches(&open);
            for hit in 0.. {
                let watches = if hit < MAX_HITS { &watches[..] } else { &[] };
                match self.run(&Goal { before_event: Some(next), watches, ..Goal::default() })? {
                    Stop::End => return Ok(()),
                    Stop::Watch { .. }
                        if windows.callback_threads.contains(&self.machine.current_thread()) => {}
                    Stop::Watch { watch } => drafts.extend(self.race(&watches[watch], &open)),
                    _ => break,
                }
            }
        }
    }

    fn race(&mut self, watch: &Watch, open: &[&Window]) -> Option<Draft> {
        let now = self.machine.now();
        let overlaps = |window: &&&Window| {
            window.by.writes == watch.reads
                && (watch.range.start.0..watch.range.end.0).contains(&window.bytes.start)
        };
        let window = open.iter().rev().find(overlaps).filter(|_| !self.is_overread(now.pc, watch))?;
        let calls = self.return_addresses(false, 2);
        let position = self.racing.insert(calls).then(|| now.to_string())?;
        let verb = if watch.reads { "uses" } else { "writes" };
        let message =
            format!("the host {verb} memory before it has waited for {} of it", window.by.describe());
        let host = (Place::Host { position, frames: self.backtrace(false) }, format!("the host {verb} it"));
        let mut draft =
            Draft::new(Kind::HostRace, message, vec![host, (window.by.place.clone(), window.by.describe())]);
        if let Place::Device(spot) = &window.by.place {
            draft.launch = Some(spot.launch);
            draft
                .context
                .push((Place::Call(window.events.start), format!("launch {} was submitted", spot.launch)));
        }
        Some(draft)
    }

    fn with_calls<T>(&mut self, look: impl FnOnce(&mut Calls) -> T) -> T {
        let (mappings, machine) = (self.machine.mappings(), &self.machine);
        let parse = |path: &PathBuf| {
            let bytes = self.files.get(path).and_then(|blob| self.trace.read_blob(blob).ok());
            Rc::new(Symbols::parse_host(path, &bytes.unwrap_or_default(), |it| {
                read(self.trace, it, MAX_DEBUG_BYTES)
            }))
        };
        let mut find = |pc: u64| {
            let mapping = mappings.iter().find(|it| pc.wrapping_sub(it.start.0) < it.len)?;
            let symbols = self.symbols.entry(mapping.path.clone()?).or_insert_with_key(parse).clone();
            Loaded::mapped(symbols, mapping.offset.checked_add(pc - mapping.start.0)?, pc)
        };
        look(&mut Calls {
            loaded: &mut |pc| find(pc).unwrap_or_default(),
            read: &|at, into| machine.read(HostAddr(at), into),
        })
    }

    /// The current thread's, where it is just past an access or else at the entry of a runtime's function.
    fn return_addresses(&mut self, in_call: bool, most: usize) -> Vec<u64> {
        let Ok(registers) = self.machine.registers(self.machine.current_thread()) else { return Vec::new() };
        let at =
            Unwinding { pc: registers.general.rip, sp: registers.general.rsp, fp: registers.general.rbp };
        let own = (!in_call).then_some(at.pc);
        self.with_calls(|calls| {
            own.into_iter().chain(calls.return_addresses(at, in_call)).take(most).collect()
        })
    }

    fn backtrace(&mut self, in_call: bool) -> Vec<Frame> {
        let addresses = self.return_addresses(in_call, MAX_FRAMES);
        self.with_calls(|calls| calls.frames(&addresses)).into_iter().map(Frame::from).collect()
    }

    /// Whether the access just made was a string function's, of bytes in `watch` that are not its string's.
    fn is_overread(&mut self, pc: HostAddr, watch: &Watch) -> bool {
        if !self.scans.contains_key(&pc) {
            let scan = self.with_calls(|calls| Scan::before(pc.0, &(calls.loaded)(pc.0), calls.read));
            self.scans.insert(pc, scan);
        }
        let registers = self.machine.registers(self.machine.current_thread()).ok();
        let range = watch.range.start.0..watch.range.end.0;
        self.scans[&pc].zip(registers).is_some_and(|(scan, registers)| !scan.reaches(&registers, range))
    }
}

/// The host may not touch what the device writes, nor write what it reads.
fn watches(open: &[&Window]) -> Vec<Watch> {
    let watches = [true, false].into_iter().flat_map(|device_writes| {
        let mut ranges = Ranges::default();
        open.iter()
            .filter(|window| window.by.writes == device_writes)
            .for_each(|window| ranges.insert(window.bytes.clone()));
        let watch = |range: std::ops::Range<u64>| Watch {
            range: HostAddr(range.start)..HostAddr(range.end),
            reads: device_writes,
            writes: true,
        };
        ranges.iter().take(MAX_WATCHES).map(watch).collect::<Vec<_>>()
    });
    watches.collect()
}
