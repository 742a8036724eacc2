//! The pass over one process's device records.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Checked, Kind, Knowledge, Mistake, Ranges, Spot};
use rewarp_api::isa::{FaultKind, Stop};
use rewarp_schema::device::{Action, LaunchEnd, MemoryKind, Operation, Region, Work};
use rewarp_schema::{CodeAddr, DeviceAddr, DeviceRecord, EventIndex, LaunchIndex, ModuleId};
use rewarp_symbols::Symbols;

use crate::ahead::{Guessed, Ready};
use crate::buffers::{Buffer, Buffers};
use crate::finding::{Draft, Frame, Place};
use crate::order::{Order, Use};
use crate::symbols::without_arguments;
use crate::{Error, Report, Unchecked, wording};

/// A copy of more rows than this counts as touching its gaps too.
const MAX_ROWS: u64 = 1 << 16;
const MAX_DRAFTS: usize = 10_000;
const LAUNCHES_PER_CORE: usize = 8;

/// The symbols of device code, read at each module's first use.
pub struct Modules<'a> {
    log: &'a DeviceLog,
    symbols: HashMap<ModuleId, Symbols>,
}

impl<'a> Modules<'a> {
    pub fn new(log: &'a DeviceLog) -> Self {
        Modules { log, symbols: HashMap::new() }
    }

    pub fn frames(&mut self, spot: &Spot) -> Vec<Frame> {
        let Ok(id) = self.log.launch(spot.launch).map(|launch| launch.module) else { return Vec::new() };
        let Ok(module) = self.log.code(id) else { return Vec::new() };
        let symbols = self
            .symbols
            .entry(id)
            .or_insert_with(|| Symbols::parse(&module.debug_image().unwrap_or_default()));
        spot.stack.iter().flat_map(|pc| symbols.frames(pc.0)).map(Frame::from).collect()
    }
}

/// The memory that one side of a copy covers.
pub fn bytes_of(region: &Region) -> Ranges {
    let mut bytes = Ranges::default();
    match region.span().filter(|span| !span.is_empty()) {
        None => {}
        Some(span) if region.rows.saturating_mul(region.slices) > MAX_ROWS => bytes.insert(span),
        Some(_) => {
            for (slice, row) in
                (0..region.slices).flat_map(|slice| (0..region.rows).map(move |row| (slice, row)))
            {
                let start = region.start + slice * region.slice_pitch + row * region.row_pitch;
                bytes.insert(start..start + region.width);
            }
        }
    }
    bytes
}

pub struct Pass<'a, 'r> {
    log: &'a DeviceLog,
    report: &'r mut Report,
    wanted: &'r dyn Fn(&LaunchRecord) -> bool,
    pub modules: Modules<'a>,
    pub drafts: Vec<Draft>,
    pub order: Order,
    buffers: Buffers,
    known: Knowledge,
    ahead: HashMap<LaunchIndex, Option<Guessed>>,
    /// The draft of each mistake, by its instructions.
    seen: HashMap<(Kind, bool, Vec<Vec<CodeAddr>>), usize>,
    /// After a kernel's fault every call fails, which is no news.
    faulted: bool,
    /// The last call that found no memory, and whether the program has since cleared the error.
    refusal: Option<(EventIndex, bool)>,
    /// Such calls after which it went on to get memory.
    recovered: HashSet<EventIndex>,
}

impl<'a, 'r> Pass<'a, 'r> {
    pub fn new(
        log: &'a DeviceLog,
        report: &'r mut Report,
        wanted: &'r dyn Fn(&LaunchRecord) -> bool,
    ) -> Self {
        let modules = Modules::new(log);
        let (drafts, order, buffers, known, seen, ahead, recovered) = Default::default();
        Pass {
            log,
            report,
            wanted,
            modules,
            drafts,
            order,
            buffers,
            known,
            seen,
            ahead,
            faulted: false,
            refusal: None,
            recovered,
        }
    }

    pub fn run(&mut self, done: &mut dyn FnMut()) -> Result<(), Error> {
        let mut launches = self.log.launches().iter();
        for DeviceRecord { event, tid, action, .. } in self.log.records() {
            match action {
                Action::Started(_) | Action::Loaded(_) | Action::Written(_) => {}
                Action::Called { function, .. } => {
                    self.refusal.iter_mut().for_each(|it| it.1 |= function.ends_with("GetLastError"))
                }
                &Action::Allocated { start, size, kind } => {
                    let bytes = start.0..start.0.saturating_add(size);
                    // Variables start as zeros, and the host's writes to what it shares are not followed.
                    // An extracted launch has none of the writes before it, and says what they left out.
                    if kind == MemoryKind::Global && self.log.trace().event_count() > 0 {
                        self.known.written.remove(bytes.clone())
                    } else {
                        self.known.written.insert(bytes.clone())
                    }
                    if let Some((refused, true)) = self.refusal.take() {
                        self.recovered.insert(refused);
                    }
                    self.buffers.add(Buffer { bytes, kind, allocated: *event, freed: None });
                }
                Action::Unwritten(ranges) => {
                    let ranges = ranges.iter().filter(|it| it.start < it.end);
                    ranges.for_each(|it| self.known.written.remove(it.start.0..it.end.0))
                }
                Action::Freed(start) => self
                    .buffers
                    .free(start.0, *event)
                    .into_iter()
                    .for_each(|bytes| self.order.release(&bytes, *event)),
                Action::Awaited(operations) => self.order.awaited(operations, *event),
                Action::Failed { function, error } => self.failed(function, error, *event),
                Action::Ran(operation) => {
                    let uses = match &operation.work {
                        Work::Launch(_) if let Some(launch) = launches.next() => {
                            self.launch(launch, operation).inspect(|_| done())?
                        }
                        Work::Copy { from, to } => self.copy(operation, from, to),
                        Work::Fill(to) => self.transfer(operation, to, true, "fill").into_iter().collect(),
                        Work::Free(start) => self.free(operation, *start).into_iter().collect(),
                        _ => Vec::new(),
                    };
                    for draft in self.order.ran(operation, *tid, uses, &self.buffers) {
                        self.add(draft);
                    }
                }
            }
        }
        let recovered =
            |it: &Draft| matches!(it.faults[0].0, Place::Call(event) if self.recovered.contains(&event));
        self.drafts.retain(|it| it.kind != Kind::ApiError || !recovered(it));
        Ok(())
    }

    fn add(&mut self, draft: Draft) {
        let stack = |(place, _): &(Place, String)| {
            if let Place::Device(spot) = place { Some(spot.stack.clone()) } else { None }
        };
        if let Some(stacks) = draft.faults.iter().map(stack).collect() {
            let index =
                *self.seen.entry((draft.kind, draft.in_lockstep, stacks)).or_insert(self.drafts.len());
            if let Some(earlier) = self.drafts.get_mut(index) {
                earlier.occurrences += 1;
                return;
            }
        }
        self.drafts.extend((self.drafts.len() < MAX_DRAFTS).then_some(draft));
    }

    /// Programs ask questions whose answer is an error, and those do not matter.
    fn failed(&mut self, function: &str, error: &str, event: EventIndex) {
        let asks = ["Get", "Query", "Peek", "CanAccess"].iter().any(|word| function.contains(word))
            && !function.contains("Symbol");
        let function = if function.contains("LaunchKernel") { "a kernel launch" } else { function };
        let harmless = ["alreadyenabled", "already_enabled", "unloading"]
            .iter()
            .any(|word| error.to_lowercase().contains(word));
        if error.ends_with("MemoryAllocation") || error.ends_with("OutOfMemory") {
            self.refusal = Some((event, false));
        }
        if !self.faulted && !asks && !harmless {
            self.add(Draft::new(
                Kind::ApiError,
                format!("{function} failed with {error}"),
                vec![(Place::Call(event), "the call".into())],
            ));
        }
    }

    /// A plain copy within the device takes along what is known of its bytes.
    fn copy(&mut self, operation: &Operation, from: &Region, to: &Region) -> Vec<Use> {
        let is_plain = |it: &Region| !it.on_host && it.rows == 1 && it.slices == 1 && it.span().is_some();
        let is_followed = self.buffers.holding(to.start).is_some_and(|it| it.kind == MemoryKind::Global);
        let source = if is_followed && is_plain(from) && is_plain(to) {
            from.start..from.start + from.width.min(to.width)
        } else {
            0..0
        };
        let (moved, mut gaps) = (|address: u64| address - from.start + to.start, Ranges::default());
        gaps.insert(source.clone());
        self.known.written.within(source.clone()).for_each(|part| gaps.remove(part));
        let infinities = self.known.infinities_in(source.clone());
        let infinities: Vec<_> =
            infinities.map(|(at, spot)| (DeviceAddr(moved(at.0)), spot.clone())).collect();
        let uses =
            [self.transfer(operation, from, false, "copy"), self.transfer(operation, to, true, "copy")];
        gaps.iter().for_each(|gap| self.known.written.remove(moved(gap.start)..moved(gap.end)));
        self.known.infinities.extend(infinities);
        uses.into_iter().flatten().collect()
    }

    fn is_opencl(&self) -> bool {
        self.log.device().is_some_and(|it| it.runtime.eq_ignore_ascii_case("opencl"))
    }

    /// OpenCL keeps a buffer for as long as any command uses it.
    fn free(&self, operation: &Operation, start: DeviceAddr) -> Option<Use> {
        let mut bytes = Ranges::default();
        bytes.insert(self.buffers.holding(start.0).filter(|_| !self.is_opencl())?.bytes.clone());
        Some(Use {
            place: Place::Call(operation.submitted),
            what: "free",
            writes: true,
            atomic: false,
            bytes,
        })
    }

    fn transfer(
        &mut self,
        operation: &Operation,
        region: &Region,
        writes: bool,
        what: &'static str,
    ) -> Option<Use> {
        // CUDA and HIP are done with ordinary host memory when the call returns. OpenCL need not be.
        let lingers = self.is_opencl();
        let bytes =
            Some(bytes_of(region)).filter(|it| it.iter().len() > 0 && (lingers || !region.on_host))?;
        if writes && !region.on_host {
            for range in bytes.iter() {
                let addresses = DeviceAddr(range.start)..DeviceAddr(range.end);
                self.known.infinities.extract_if(addresses, |_, _| true).for_each(drop);
                self.known.written.insert(range);
            }
        }
        Some(Use { place: Place::Call(operation.submitted), what, writes, atomic: false, bytes })
    }

    fn ready(&mut self, launch: &'a LaunchRecord) -> Result<Result<Ready<'a>, String>, LogError> {
        if !launch.snapshots {
            return Ok(Err("the trace has no snapshot of its memory".into()));
        }
        let memory = self.log.memory_before(launch.index)?;
        Ok(self.log.code(launch.module).map_err(|reason| reason.to_string()).map(|module| Ready {
            launch,
            module,
            memory,
        }))
    }

    /// Checks the launches from `first` on, as many as keep all cores busy.
    fn look_ahead(&mut self, first: &LaunchRecord) -> Result<(), LogError> {
        let (cores, mut batch) = (rayon::current_num_threads(), Vec::new());
        let later = self.log.launches()[first.index.0 as usize..].iter().filter(|it| (self.wanted)(it));
        for launch in later.take(LAUNCHES_PER_CORE * cores).collect::<Vec<_>>() {
            batch.extend(self.ready(launch)?);
        }
        if batch.len() > 1 {
            self.ahead =
                batch.into_par_iter().with_max_len(1).map(|it| (it.launch.index, it.guess())).collect();
        }
        Ok(())
    }

    fn re_execute(&mut self, launch: &'a LaunchRecord) -> Result<Result<Checked, String>, LogError> {
        if launch.snapshots && !self.ahead.contains_key(&launch.index) && rayon::current_num_threads() > 1 {
            self.look_ahead(launch)?;
        }
        match self.ahead.remove(&launch.index).flatten().and_then(|it| it.confirm(&mut self.known)) {
            Some(checked) => Ok(Ok(checked)),
            None => Ok(self.ready(launch)?.and_then(|ready| ready.check(&mut self.known))),
        }
    }

    fn launch(&mut self, launch: &'a LaunchRecord, operation: &Operation) -> Result<Vec<Use>, LogError> {
        let wanted = (self.wanted)(launch);
        self.faulted |= launch.end != LaunchEnd::Finished;
        let checked = if wanted { self.re_execute(launch)? } else { Err(String::new()) };
        let gap = match &checked {
            Err(reason) => Some(reason.clone()),
            Ok(Checked { stop: Stop::Fault(fault), .. }) if fault.kind == FaultKind::Unsupported => {
                Some(fault.message.clone())
            }
            Ok(Checked { stop: Stop::Reached, .. }) if launch.end != LaunchEnd::Interrupted => {
                Some("its re-execution runs on, though the recorded launch ended".into())
            }
            Ok(Checked { partial: true, .. }) => Some(
                "it touches more global memory than can be followed for races and unwritten reads".into(),
            ),
            Ok(_) => None,
        };
        let finished = matches!(checked, Ok(Checked { stop: Stop::Finished, .. }));
        if gap.is_some() || !finished {
            self.buffers.live().for_each(|buffer| self.known.written.insert(buffer.bytes.clone()));
        }
        match gap {
            Some(reason) if wanted => self.report.unchecked.push(Unchecked {
                launch: launch.index.0,
                kernel: launch.name.clone(),
                reason,
            }),
            Some(_) => {}
            None => self.report.checked += 1,
        }
        let Ok(Checked { mistakes, touches, stop, counts, .. }) = checked else { return Ok(Vec::new()) };
        let all = self.report.counts.entry(launch.name.clone()).or_default();
        all.divergent += counts.divergent;
        all.loaded += counts.loaded;
        all.stored += counts.stored;
        let cut_short = stop == Stop::Reached && launch.end != LaunchEnd::Interrupted;
        for mistake in
            mistakes.into_iter().filter(|it| !(it.spots.is_empty() || cut_short && it.kind == Kind::Hang))
        {
            let Mistake { kind, message, spots, address, base, in_lockstep, threads } = mistake;
            let mut draft = Draft::new(
                kind,
                message,
                spots.into_iter().map(|(spot, text)| (Place::Device(spot), text)).collect(),
            );
            (draft.launch, draft.threads) =
                (Some(launch.index), Some(wording::threads(&launch.launch, &threads)));
            draft.in_lockstep = in_lockstep;
            draft.context.push((
                Place::Call(operation.submitted),
                format!("`{}` was launched", without_arguments(&launch.name)),
            ));
            if let Some(address) = address {
                self.buffers.explain(&mut draft, address.0, base.map(|base| base.0));
            }
            self.add(draft);
        }
        Ok(touches
            .into_iter()
            .map(|it| Use {
                place: Place::Device(it.spot),
                what: "kernel",
                writes: it.writes,
                atomic: it.atomic,
                bytes: it.bytes,
            })
            .collect())
    }
}
