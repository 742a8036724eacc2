//! The result of `rewarp diff`, which is serialized as it is for `--json`.
//!
//! A field that is an array of two has one value for each run.

use rewarp_schema::{DeviceAddr, EventIndex};
use serde::Serialize;

use crate::{Caller, LaunchRecord, Unfinished};

#[derive(Default, Serialize)]
pub struct Report {
    /// The first pair of launches that differ, or else the first launch that has no partner.
    pub first: Option<Divergence>,
    /// The pairs that differ after it, if all were asked for.
    pub later: Vec<Divergence>,
    /// For each run, its launches that the other lacks, as far as they were compared.
    pub unpaired: [Vec<Unpaired>; 2],
    /// The pairs whose memory was compared, and agrees.
    pub compared: u64,
    /// The pairs whose memory could not be compared, for lack of snapshots.
    pub unchecked: u64,
    /// For each run, why its trace ends before its program did.
    pub unfinished: [Option<Unfinished>; 2],
}

#[derive(Serialize)]
pub struct Unpaired {
    pub launch: u64,
    pub kernel: String,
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
    /// Only what it prints differs.
    Printed,
}

#[derive(Serialize)]
pub struct Divergence {
    /// Its number in the first run that has it.
    pub launch: u64,
    pub launches: [Option<u64>; 2],
    pub kind: Kind,
    /// The kernel in each run that has the launch.
    pub kernels: [Option<Call>; 2],
    pub arguments_differ: bool,
    /// Each run's arguments as text, if they differ.
    pub arguments: Option<[String; 2]>,
    /// It cannot be re-executed, so what it reads is unknown.
    pub boundary_only: bool,
    /// A position in each run: where the first element is read if inputs differ, or last written if outputs do.
    /// Failing that, it is the launch's.
    pub positions: [Option<String>; 2],
    /// If only what it prints differs: for each run, the first line that the other lacks.
    pub printed: Option<[Option<String>; 2]>,
    #[serde(flatten)]
    pub caller: Caller,
    #[serde(flatten)]
    pub differences: Differences,
}

/// A kernel and its shape.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub struct Call {
    pub name: String,
    pub shape: String,
}

impl From<Call> for String {
    fn from(call: Call) -> Self {
        call.name + &call.shape
    }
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
    pub buffer_bytes: u64,
    /// Whether the buffer is a tensor, or another part of an allocation.
    pub is_part: bool,
    /// The argument that points into it, or the variable that it is.
    pub name: Option<String>,
    /// The call that made its allocation, and the user's line of that.
    #[serde(serialize_with = "call_position")]
    pub allocated: Option<EventIndex>,
    pub allocated_by: Option<String>,
    /// The element in Python's terms, such as `model.weight[2, 0]`.
    pub tensor: Option<String>,
    pub offset: u64,
    pub index: u64,
    pub values: [String; 2],
    /// In each run.
    #[serde(skip)]
    pub addresses: [DeviceAddr; 2],
}

fn call_position<S: serde::Serializer>(call: &Option<EventIndex>, serializer: S) -> Result<S::Ok, S::Error> {
    call.map(|event| format!("E{event}")).serialize(serializer)
}

impl Report {
    /// Whether the runs could differ where they were not compared.
    pub fn has_gaps(&self) -> bool {
        self.unchecked > 0 || self.unfinished.iter().any(Option::is_some)
    }
}

impl Divergence {
    pub(super) fn new(kind: Kind, launches: [Option<&LaunchRecord>; 2]) -> Self {
        let call = |record: &LaunchRecord| Call {
            name: record.name.to_string(),
            shape: format!("<<<{}, {}>>>", record.launch.grid, record.launch.block),
        };
        let arguments_differ = match launches {
            [Some(left), Some(right)] => left.launch.arguments != right.launch.arguments,
            _ => false,
        };
        let numbers = launches.map(|launch| Some(launch?.index.0));
        Self {
            launch: numbers[0].or(numbers[1]).unwrap_or_default(),
            launches: numbers,
            kind,
            kernels: launches.map(|launch| launch.map(call)),
            arguments_differ,
            arguments: None,
            boundary_only: false,
            positions: numbers.map(|number| Some(format!("L{}", number?))),
            printed: None,
            caller: Caller::default(),
            differences: Differences::default(),
        }
    }
}
