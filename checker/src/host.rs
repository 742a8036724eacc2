//! Replays the host, for its races with the device and for the backtraces of its calls.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use rewarp_api::DeviceLog;
use rewarp_api::check::{Kind, Ranges};
use rewarp_host::replay::{Goal, Machine, Moment, Options, Stop, Watch};
use rewarp_schema::{Blob, EventIndex, HostAddr, Trace};
use rewarp_symbols::{Symbols, Unwinding};

use crate::Error;
use crate::finding::{Draft, Frame, Place};
use crate::order::{Window, Windows};

const MAX_FRAMES: usize = 24;
const MAX_WATCHES: usize = 256;
/// After so many hits of watches between two events, the rest until the next event is not watched.
const MAX_HITS: usize = 200;

struct Host<'a> {
    machine: Machine,
    trace: &'a Trace,
    files: HashMap<PathBuf, Blob>,
    symbols: HashMap<PathBuf, Rc<Symbols>>,
    /// The host's instructions that have been found in a race.
    racing: HashSet<HostAddr>,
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
        Ok(Host { machine, trace: log.trace(), files, symbols: HashMap::new(), racing: HashSet::new() })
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
        let Moment { event, ticks, pc, repeats } = self.machine.now();
        let overlaps = |window: &&&Window| {
            window.by.writes == watch.reads
                && (watch.range.start.0..watch.range.end.0).contains(&window.bytes.start)
        };
        let window = open.iter().rev().find(overlaps).filter(|_| self.racing.insert(pc))?;
        let position = format!(
            "{event}:{ticks}:{:x}{}",
            pc.0,
            if repeats == 0 { String::new() } else { format!(":{repeats}") }
        );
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

    /// The symbols of the file that holds `pc`, and its address in that file.
    fn symbols(&mut self, pc: u64) -> Option<(Rc<Symbols>, u64)> {
        let mapping = self.machine.mappings().into_iter().find(|it| pc.wrapping_sub(it.start.0) < it.len)?;
        let read = |path: &PathBuf| {
            self.files.get(path).and_then(|blob| self.trace.read_blob(blob).ok()).unwrap_or_default()
        };
        let symbols = self
            .symbols
            .entry(mapping.path?)
            .or_insert_with_key(|path| Rc::new(Symbols::parse(&read(path))))
            .clone();
        let address = symbols.address_of_offset(mapping.offset.checked_add(pc - mapping.start.0)?)?;
        Some((symbols, address))
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.machine.read(HostAddr(address), &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }

    /// In a call of the runtime the thread is at the function's entry. Else it is just past an access.
    fn backtrace(&mut self, in_call: bool) -> Vec<Frame> {
        let Ok(registers) = self.machine.registers(self.machine.current_thread()) else { return Vec::new() };
        let (mut frames, general) = (Vec::<Frame>::new(), registers.general);
        let mut state = match in_call {
            true => self.word(general.rsp).map(|pc| Unwinding {
                pc,
                sp: general.rsp.wrapping_add(8),
                fp: general.rbp,
            }),
            false => Some(Unwinding { pc: general.rip, sp: general.rsp, fp: general.rbp }),
        };
        while let Some(current) = state
            .filter(|_| frames.len() < MAX_FRAMES && frames.last().is_none_or(|it| it.function != "main"))
        {
            let Some((symbols, address)) = self.symbols(current.pc.wrapping_sub(1)) else { break };
            frames.extend(crate::symbols::frames(&symbols, address));
            state = symbols.caller(address, current, |address| self.word(address));
        }
        without_stubs(frames)
    }
}

/// A compiler launches a kernel through a stub, and nvcc calls that from a host function named like the kernel.
fn without_stubs(mut frames: Vec<Frame>) -> Vec<Frame> {
    let Some(last) = frames.iter().rposition(|frame| frame.function.contains("__device_stub_")) else {
        return frames;
    };
    let is_wrapper = frames.get(last + 1).is_some_and(|frame| {
        let name = frame.function.trim_end_matches("<>").rsplit("::").next().unwrap_or_default();
        frames[..=last].iter().any(|stub| stub.function.contains(&format!("{}{name}", name.len())))
    });
    frames.split_off(last + 1 + usize::from(is_wrapper))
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
