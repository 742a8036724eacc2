//! `rewarp diff`: finds the launches at which two recordings differ.
//!
//! It pairs the launches of the two runs (`pairing.rs`), then the buffers of each pair (`buffers.rs`), and compares
//! their contents (`memory.rs`). The first pair that differs is where the runs part. "Left" is always the first run.

mod buffers;
mod locate;
mod memory;
mod pairing;
mod partners;
mod printed;
mod report;
mod unequal;

use std::mem::discriminant;
use std::sync::Arc;

use regex_lite::Regex;
use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{DeviceAddr, LaunchIndex, Pid, Trace};

use self::buffers::Buffers;
use self::memory::Comparison;
use self::printed::Printers;
pub use self::report::{Call, Differences, Divergence, Example, Kind, Report, Unpaired};
use self::unequal::UnequalPages;
use crate::boundary::Boundary;
use crate::{DeviceLog, Element, LaunchRecord, LogError, Parts, Unfinished};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The type to compare memory as. By default a buffer has the type of its pointer, or else each word of four
    /// bytes is taken for a float or a small integer.
    pub element: Option<Element>,
    pub tolerance: Option<f64>,
    /// Only the launches of kernels that match are compared.
    pub kernel: Option<Regex>,
    /// The launch of the first run to begin with.
    pub from: Option<LaunchIndex>,
    /// Whether to go on past the first difference.
    pub all: bool,
    /// The one process of each trace to compare, such as two ranks.
    pub processes: Option<[Pid; 2]>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the filters leave no launch to compare; `rewarp info` lists the launches")]
    NothingSelected,
    #[error("process {0} has used no device; `rewarp info` lists those that have")]
    NoProcess(Pid),
}

/// The launches of one trace that are to be compared.
struct Run<'a> {
    /// One for each process.
    parts: Vec<Parts<'a>>,
    launches: Vec<&'a LaunchRecord>,
}

impl<'a> Run<'a> {
    fn new(logs: &'a [DeviceLog], options: &Options) -> Self {
        let mut launches: Vec<_> = logs.iter().flat_map(DeviceLog::launches).collect();
        launches.retain(|launch| options.kernel.as_ref().is_none_or(|kernel| kernel.is_match(&launch.name)));
        launches.sort_by_key(|launch| launch.index);
        Self { parts: logs.iter().map(Parts::of).collect(), launches }
    }

    fn boundary(&'a self, launch: &'a LaunchRecord) -> Result<Option<Boundary<'a>>, LogError> {
        let parts = self.parts.iter().find(|parts| parts.log.launch(launch.index).is_ok());
        Boundary::of(parts.ok_or(LogError::NoLaunch(launch.index))?, launch)
    }
}

type Pair<'a> = [Option<&'a LaunchRecord>; 2];

pub fn compare(traces: [&Arc<Trace>; 2], options: &Options) -> Result<Report, Error> {
    let mut logs = [DeviceLog::open_all(traces[0])?, DeviceLog::open_all(traces[1])?];
    for (logs, pid) in logs.iter_mut().zip(options.processes.into_iter().flatten()) {
        logs.retain(|log| log.pid() == Some(pid));
        if logs.is_empty() {
            return Err(Error::NoProcess(pid));
        }
    }
    let runs = logs.each_ref().map(|logs| Run::new(logs, options));
    let mut report = Report { unfinished: traces.map(|trace| Unfinished::of(trace)), ..Report::default() };
    let mut unequal = UnequalPages::default();
    let mut first_unpaired = None;
    let mut printers = Printers::default();
    // Two builds often print different names of files, which must not hide a difference in memory.
    let mut first_printing = None;
    let mut found = Vec::new();
    for pair in pairs(&runs, options, &report.unfinished)? {
        let [Some(left), Some(right)] = pair else {
            first_unpaired.get_or_insert(pair);
            for (unpaired, launch) in report.unpaired.iter_mut().zip(pair) {
                unpaired
                    .extend(launch.map(|it| Unpaired { launch: it.index.0, kernel: it.name.to_string() }));
            }
            continue;
        };
        if pairing::shape(left) != pairing::shape(right) {
            found.push(Divergence::new(Kind::Launch, pair));
        } else if let Some(left) = runs[0].boundary(left)?
            && let Some(right) = runs[1].boundary(right)?
        {
            let unequal_before = unequal.advance([left.before.clone(), right.before.clone()])?;
            let has_same_memory = unequal_before.is_empty();
            if let Some(divergence) = compare_launch([&left, &right], unequal_before, &mut unequal, options)?
            {
                found.push(divergence);
            } else if first_printing.is_none()
                && let Some(lines) = printers.compare([&left, &right], has_same_memory)?
            {
                let divergence = Divergence { printed: Some(lines), ..Divergence::new(Kind::Printed, pair) };
                if options.all {
                    found.push(divergence);
                } else {
                    first_printing = Some(divergence);
                }
            } else {
                report.compared += 1;
            }
        } else {
            report.unchecked += 1;
            if end_differently(left, right) {
                found.push(Divergence::new(Kind::End, pair));
            }
        }
        if !found.is_empty() && !options.all {
            break;
        }
    }
    let mut found = found.into_iter();
    report.first =
        found.next().or(first_printing).or(first_unpaired.map(|pair| Divergence::new(Kind::Launch, pair)));
    report.later = found.collect();
    Ok(report)
}

fn pairs<'a>(
    runs: &[Run<'a>; 2],
    options: &Options,
    unfinished: &[Option<Unfinished>; 2],
) -> Result<Vec<Pair<'a>>, Error> {
    let places = pairing::pair([&runs[0].launches, &runs[1].launches]);
    let launches = |pair: pairing::Pair| [0, 1].map(|run| Some(runs[run].launches[pair[run]?]));
    let mut pairs: Vec<Pair> = places.into_iter().map(launches).collect();
    if let Some(from) = options.from {
        let first = pairs.iter().position(|[left, _]| left.is_some_and(|launch| launch.index >= from));
        pairs.drain(..first.unwrap_or(pairs.len()));
    }
    if pairs.is_empty() && (options.kernel.is_some() || options.from.is_some()) {
        return Err(Error::NothingSelected);
    }
    // A run may well have had the launches that its trace lacks.
    let is_cut_off = |pair: &mut Pair| (0..2).any(|run| pair[run].is_none() && unfinished[run].is_some());
    while pairs.pop_if(is_cut_off).is_some() {}
    Ok(pairs)
}

fn end_differently(left: &LaunchRecord, right: &LaunchRecord) -> bool {
    let is_known = |launch: &LaunchRecord| !matches!(launch.end, LaunchEnd::Unknown { .. });
    is_known(left) && is_known(right) && discriminant(&left.end) != discriminant(&right.end)
}

fn compare_launch(
    sides: [&Boundary<'_>; 2],
    unequal_before: Vec<DeviceAddr>,
    unequal: &mut UnequalPages,
    options: &Options,
) -> Result<Option<Divergence>, LogError> {
    let [left, right] = sides;
    let ends_differ = end_differently(left.launch, right.launch);
    let unequal_after = unequal.advance(sides.map(|side| side.after.clone()))?;
    if unequal_before.is_empty() && unequal_after.is_empty() && !ends_differ {
        return Ok(None);
    }

    let comparison = Comparison { sides, buffers: Buffers::pair(left, right)?, options };
    let outputs = comparison.outputs()?;
    let candidates = if comparison.buffers.iter().all(|pair| pair.left.start == pair.right.start) {
        [unequal_before.clone(), unequal_before]
    } else {
        sides.map(|side| side.before.changed_pages(&Default::default()))
    };
    let has_effect = ends_differ || outputs.count > 0;
    let inputs = comparison.inputs(&candidates, has_effect)?;

    let (kind, differences) = if inputs.differences.count > 0 {
        (Kind::Inputs, inputs.differences)
    } else if ends_differ {
        (Kind::End, Differences::default())
    } else if outputs.count > 0 {
        (Kind::Outputs, outputs)
    } else {
        return Ok(None);
    };
    let mut divergence = Divergence::new(kind, [Some(left.launch), Some(right.launch)]);
    divergence.arguments_differ = comparison.buffers.arguments_differ();
    divergence.boundary_only = inputs.is_guess;
    divergence.differences = differences;
    locate::add_names(&mut divergence, left)?;
    locate::add_positions(&mut divergence, sides);
    Ok(Some(divergence))
}
