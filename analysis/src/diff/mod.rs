//! Finds the first launch at which two recordings differ.

mod buffers;
mod element;
mod memory;
mod unequal;

use std::mem::discriminant;
use std::sync::Arc;

use rewarp_schema::device::{Agreement, LaunchEnd};
use rewarp_schema::{LaunchIndex, Trace};
use serde::Serialize;

use self::buffers::{Buffers, Side};
pub use self::element::Element;
use self::memory::Comparison;
use self::unequal::UnequalPages;
use crate::{DeviceLog, LaunchRecord, LogError, Unfinished};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Without one, each word of four bytes is a float or a small integer.
    pub element: Option<Element>,
    pub tolerance: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub first: Option<Divergence>,
    /// The launches before the first that differs, whose memory was compared.
    pub compared: u64,
    /// The launches whose memory could not be compared, for lack of snapshots.
    pub unchecked: u64,
    /// For each run, why its trace ends before its program did.
    pub unfinished: [Option<Unfinished>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// One run has no such launch, or another kernel, grid or block.
    Launch,
    /// Memory that the launch reads differs before it.
    Inputs,
    /// One finishes and the other does not.
    End,
    /// Only what it writes differs.
    Outputs,
}

#[derive(Serialize)]
pub struct Divergence {
    pub launch: u64,
    pub kind: Kind,
    /// The kernel and its shape in each run that has the launch.
    pub kernels: [Option<String>; 2],
    pub arguments_differ: bool,
    #[serde(flatten)]
    pub differences: Differences,
}

#[derive(Default, Serialize)]
pub struct Differences {
    pub count: u64,
    /// The first few.
    pub elements: Vec<Example>,
}

#[derive(Serialize)]
pub struct Example {
    /// Where the buffer starts in the first run.
    pub buffer: String,
    pub offset: u64,
    pub index: u64,
    pub values: [String; 2],
}

impl Report {
    /// Whether the runs could differ where they were not compared.
    pub fn has_gaps(&self) -> bool {
        self.unchecked > 0 || self.unfinished.iter().any(Option::is_some)
    }
}

impl Divergence {
    fn new(index: LaunchIndex, kind: Kind, launches: [Option<&LaunchRecord>; 2]) -> Self {
        let describe = |record: &LaunchRecord| {
            format!("{}<<<{}, {}>>>", record.name, record.launch.grid, record.launch.block)
        };
        let arguments_differ = match launches {
            [Some(left), Some(right)] => left.launch.arguments != right.launch.arguments,
            _ => false,
        };
        Self {
            launch: index.0,
            kind,
            kernels: launches.map(|launch| launch.map(describe)),
            arguments_differ,
            differences: Differences::default(),
        }
    }
}

/// Launches are paired by number.
pub fn compare(traces: [&Arc<Trace>; 2], options: Options) -> Result<Report, LogError> {
    let runs = [DeviceLog::open_all(traces[0])?, DeviceLog::open_all(traces[1])?];
    let mut report = Report { unfinished: traces.map(|trace| Unfinished::of(trace)), ..Report::default() };
    let mut unequal = UnequalPages::default();
    for index in (0..).map(LaunchIndex) {
        let found = runs.each_ref().map(|logs| DeviceLog::find_launch(logs, index));
        let launches = found.map(|found| found.map(|(_, launch)| launch));
        let [(left_log, left), (right_log, right)] = match found {
            [Some(left), Some(right)] if have_same_shape(left.1, right.1) => [left, right],
            [None, None] => break,
            // The run may well have had the launch that its trace lacks.
            [None, _] if report.unfinished[0].is_some() => break,
            [_, None] if report.unfinished[1].is_some() => break,
            _ => {
                report.first = Some(Divergence::new(index, Kind::Launch, launches));
                break;
            }
        };
        let mut sides = None;
        if let Some(left) = side(left_log, left)?
            && let Some(right) = side(right_log, right)?
        {
            sides = Some([left, right]);
        }
        let has_snapshots = sides.is_some();
        if let Some(sides) = sides {
            report.first = compare_launch(sides.each_ref(), &mut unequal, options)?;
        } else {
            report.unchecked += 1;
            if end_differently(left, right) {
                report.first = Some(Divergence::new(index, Kind::End, launches));
            }
        }
        if report.first.is_some() {
            break;
        }
        report.compared += u64::from(has_snapshots);
    }
    Ok(report)
}

fn have_same_shape(left: &LaunchRecord, right: &LaunchRecord) -> bool {
    left.name == right.name
        && left.launch.grid == right.launch.grid
        && left.launch.block == right.launch.block
        && left.launch.dynamic_shared_bytes == right.launch.dynamic_shared_bytes
}

fn end_differently(left: &LaunchRecord, right: &LaunchRecord) -> bool {
    let is_known = |launch: &LaunchRecord| !matches!(launch.end, LaunchEnd::Unknown { .. });
    is_known(left) && is_known(right) && discriminant(&left.end) != discriminant(&right.end)
}

/// `None` unless the run's own memory can be had.
fn side<'a>(log: &'a DeviceLog, launch: &'a LaunchRecord) -> Result<Option<Side<'a>>, LogError> {
    if !launch.snapshots {
        return Ok(None);
    }
    let memories =
        log.memory_before(launch.index).and_then(|before| Ok((before, log.memory_after(launch.index)?)));
    let (before, after) = match memories {
        Err(LogError::Unavailable(reason)) => {
            tracing::info!("launch {} is not compared: {reason}", launch.index);
            return Ok(None);
        }
        memories => memories?,
    };
    let is_the_runs = !matches!(log.agreement(launch), Agreement::Differs(_));
    Ok(if is_the_runs { Some(Side { log, launch, before, after }) } else { None })
}

fn compare_launch(
    sides: [&Side<'_>; 2],
    unequal: &mut UnequalPages,
    options: Options,
) -> Result<Option<Divergence>, LogError> {
    let [left, right] = sides;
    let ends_differ = end_differently(left.launch, right.launch);
    let unequal_before = unequal.advance(sides.map(|side| side.before.clone()))?;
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
    // Builds nearly always differ in some string. Asking of every launch whether it reads that would be slow.
    let has_effect = ends_differ || outputs.count > 0;
    let inputs = comparison.inputs(&candidates, has_effect)?;

    let (kind, differences) = if inputs.count > 0 {
        (Kind::Inputs, inputs)
    } else if ends_differ {
        (Kind::End, Differences::default())
    } else if outputs.count > 0 {
        (Kind::Outputs, outputs)
    } else {
        return Ok(None);
    };
    let mut divergence = Divergence::new(left.launch.index, kind, [Some(left.launch), Some(right.launch)]);
    divergence.arguments_differ = comparison.buffers.arguments_differ();
    divergence.differences = differences;
    Ok(Some(divergence))
}
