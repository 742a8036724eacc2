//! Decides from the source whether accesses in AMD's machine code race. A barrier for one wave or a fence for the block
//! may leave no instruction, so the code alone cannot tell.
//!
//! Two accesses race if nothing that may excuse them is named in the functions that make them, nor in any function,
//! type or macro of the same files that those name.

mod declarations;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use declarations::Declaration;
use rewarp_api::check::Doubt;
use rewarp_schema::Trace;

use crate::finding::{Note, Site};
use crate::frames::read_file;

pub const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// Parts of the names of whatever may order a wave's accesses unseen.
const ORDERING: [&str; 8] =
    ["sync", "barrier", "fence", "ballot", "volatile", "atomic_load", "atomic_store", "exch"];
/// The same for whatever may put a fence before a flag. Atomic types do so by default.
const FENCES: [&str; 9] =
    ["sync", "barrier", "fence", "release", "acq_rel", "seq_cst", "atomic_", "semaphore", "latch"];
/// The same for atomic exchanges.
const EXCHANGES: [&str; 3] = ["exch", "xchg", "test_and_set"];
/// Names that match the lists above but excuse nothing. They leave an instruction, which the checks have seen.
const VISIBLE: [&str; 6] = [
    "__syncthreads",
    "__syncthreads_and",
    "__syncthreads_or",
    "__syncthreads_count",
    "__threadfence",
    "__threadfence_system",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaveOrder {
    Unordered,
    /// The source has something that may order them, or is a toolkit's.
    MayBeOrdered,
    /// There are no lines, or no source.
    Unknown,
}

pub struct Sources<'a> {
    trace: &'a Trace,
    /// `None` for a file that cannot be read.
    files: HashMap<String, Option<Vec<Declaration>>>,
}

impl<'a> Sources<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Sources { trace, files: HashMap::new() }
    }

    /// Looks in the source around `accesses` for something that would order them, of the kind that `doubt` names.
    pub fn order_of(&mut self, accesses: &[Note], doubt: Doubt) -> WaveOrder {
        let frames = || accesses.iter().flat_map(|note| &note.frames);
        let mut sites: Vec<&Site> = frames().filter_map(|frame| frame.site.as_ref()).collect();
        if sites.is_empty() {
            return WaveOrder::Unknown;
        }
        // Among frames that have lines, one that has none is a device library's, or the compiler's own.
        if doubt != Doubt::Exchange && !frames().all(|frame| frame.is_users()) {
            return WaveOrder::MayBeOrdered;
        }
        // The store that is made of an exchange has no line of its own, but its kernel has others.
        sites.retain(|site| !site.is_in_toolkit());
        if sites.is_empty() {
            return WaveOrder::Unknown;
        }
        for site in &sites {
            self.files.entry(site.file.clone()).or_insert_with(|| {
                let text = read_file(self.trace, Path::new(&site.file), MAX_SOURCE_BYTES)?;
                Some(declarations::split(&String::from_utf8_lossy(&text)))
            });
        }
        let mut all = HashMap::new();
        let mut enclosing = Vec::new();
        for site in &sites {
            let Some(file) = &self.files[&site.file] else {
                tracing::info!(file = site.file, "without this source, races in a wave cannot be told");
                return WaveOrder::Unknown;
            };
            all.insert(&site.file, file);
            enclosing.extend(file.iter().filter(|it| it.lines.contains(&site.line)));
        }
        let all: Vec<_> = all.into_values().flatten().collect();
        // A function that makes the access does not order it, whatever it is called.
        let is_accessing =
            |name: &str| frames().any(|frame| frame.function.split(['<', ':']).any(|it| it == name));
        if names_reached(enclosing, &all)
            .into_iter()
            .any(|name| may_excuse(name, doubt) && !is_accessing(name))
        {
            WaveOrder::MayBeOrdered
        } else {
            WaveOrder::Unordered
        }
    }
}

fn may_excuse(name: &str, doubt: Doubt) -> bool {
    let parts: &[&str] = match doubt {
        Doubt::Lockstep => &ORDERING,
        Doubt::BlockFence => &FENCES,
        Doubt::Exchange => &EXCHANGES,
    };
    let lower = name.to_lowercase();
    parts.iter().any(|part| lower.contains(part)) && !VISIBLE.contains(&name)
}

/// The names that the declarations in `open` mention. Each name leads on to the declarations in `all` that declare it,
/// and to the names that those mention.
fn names_reached<'a>(mut open: Vec<&'a Declaration>, all: &[&'a Declaration]) -> HashSet<&'a str> {
    let mut declaring = HashMap::<&str, Vec<&Declaration>>::new();
    for &declaration in all {
        for name in &declaration.declares {
            declaring.entry(name).or_default().push(declaration);
        }
    }
    let mut reached = HashSet::new();
    while let Some(declaration) = open.pop() {
        for name in &declaration.mentions {
            reached.insert(name.as_str());
            open.extend(declaring.remove(name.as_str()).unwrap_or_default());
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_function_can_reach_may_order_it() {
        let text = r#"#define PAUSE() \
  __builtin_amdgcn_wave_barrier()
typedef volatile int Cell;
namespace n {
__device__ void wait() { PAUSE(); }
__global__ void __launch_bounds__(64) waits(int *p) { if (*p) { wait(); } }
__global__ void typed(Cell *p) { *p = 1; }
__global__ void __launch_bounds__(64) bare(int *p) {
  __syncthreads(); /* é sync } */ printf("} fence"); *p = '}' + 1'0; // no barrier
}
}
int main() { hipDeviceSynchronize(); }"#;
        let file = declarations::split(text);
        let all: Vec<_> = file.iter().collect();
        let is_ordered = |line| {
            let enclosing = file.iter().filter(|it| it.lines.contains(&line)).collect();
            names_reached(enclosing, &all).into_iter().any(|name| may_excuse(name, Doubt::Lockstep))
        };
        assert_eq!([5, 6, 7, 9].map(is_ordered), [true, true, true, false]);
    }
}
