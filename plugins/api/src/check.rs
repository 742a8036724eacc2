//! What the checker and an instruction set exchange about one launch.
//!
//! The checker sends a [`Request`], with its [`Knowledge`] of memory so far. The instruction set re-executes the
//! launch under its checks, and returns [`Checked`]: the mistakes that it found, and the memory that it touched.

mod ranges;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

pub use ranges::Ranges;
use rewarp_schema::{CodeAddr, DeviceAddr, LaunchIndex, Step};

use crate::launch::{LaneId, Space, Stop};

macro_rules! kinds {
    ($($variant:ident = $name:literal,)*) => {
        /// A kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($variant),* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Kind::$variant => $name),* }
            }

            pub fn named(name: &str) -> Option<Kind> {
                match name { $($name => Some(Kind::$variant),)* _ => None }
            }
        }
    };
}

kinds! {
    OutOfBounds = "out-of-bounds",
    UseAfterFree = "use-after-free",
    Misaligned = "misaligned",
    HostPointer = "host-pointer",
    WrongDevice = "wrong-device",
    Uninitialized = "uninitialized",
    SharedRace = "shared-race",
    GlobalRace = "global-race",
    StreamRace = "stream-race",
    HostRace = "host-race",
    BarrierDivergence = "barrier-divergence",
    Nan = "nan",
    Assert = "assert",
    Hang = "hang",
    ApiError = "api-error",
    Collective = "collective",
    Leak = "leak",
    Nondeterministic = "nondeterministic",
}

impl Kind {
    /// The kinds that are looked for only on request, since correct programs often have them.
    pub const ON_REQUEST: &[Kind] = &[Kind::Leak, Kind::Nondeterministic];
}

/// One thread's execution of one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub launch: LaunchIndex,
    pub step: Step,
    pub lane: LaneId,
    /// The instruction, then each call that led to it.
    pub stack: Vec<CodeAddr>,
}

impl Spot {
    pub fn remark(self, text: impl Into<String>) -> Remark {
        Remark { spot: self, text: text.into() }
    }
}

/// A few words on what happened at a spot.
#[derive(Clone, Debug)]
pub struct Remark {
    pub spot: Spot,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    /// A read and a write in one.
    Atomic,
}

impl AccessKind {
    pub fn noun(self) -> &'static str {
        match self {
            AccessKind::Read => "read",
            AccessKind::Write => "write",
            AccessKind::Atomic => "atomic update",
        }
    }
}

/// One thread's access to memory.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub kind: AccessKind,
    pub address: DeviceAddr,
    pub size: u32,
    /// The pointer that the address was computed from, where that is known.
    pub base: Option<DeviceAddr>,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}-byte {} at {:#x}", self.size, self.kind.noun(), self.address.0)
    }
}

/// What a bad value did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Branch,
    Address,
    /// It reached global memory.
    Store,
}

/// How far apart two racing threads are. A GPU is more likely to reorder those that are further apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    SameWarp,
    SameBlock,
    OtherBlock,
}

/// Why machine code cannot show whether two accesses race, so that the source must decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    /// The accesses are by lanes of one wave, whose barrier leaves no instruction.
    Lockstep,
    /// A flag of their block lies between them, and a fence for a block leaves no instruction.
    BlockFence,
    /// Both write, and the compiler makes a plain store of an atomic exchange whose result is unused.
    Exchange,
}

/// A condition on the line of source, which must hold for a mistake to count. It is set where correct code may compile
/// to the same instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proviso {
    /// The line indexes this member of a structure, and not the whole.
    IndexesMember(String),
    /// The line indexes the variable with this symbol, and subtracts nothing from an index.
    IndexesVariable(String),
    /// The line calls one of the [`PARTIAL_FUNCTIONS`], and asks for no NaN itself.
    CallsPartialFunction,
}

/// The maths functions that may return a constant NaN for an argument outside their domain, such as `log(-1)`.
pub const PARTIAL_FUNCTIONS: &str = "log log2 log10 log1p pow powr rootn asin acos asinpi acospi acosh atanh fmod \
    remainder remquo tgamma normcdfinv erfinv erfcinv y0 y1 yn jn sin cos tan sincos sinpi cospi tanpi";

/// What is known of a mistake beyond its kind. Each field is for some kinds only.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub proviso: Option<Proviso>,
    pub memory: Option<Space>,
    pub effect: Option<Effect>,
    pub distance: Option<Distance>,
    pub doubt: Option<Doubt>,
}

/// One mistake in a launch, however many threads made it.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub kind: Kind,
    pub message: String,
    /// First the spot where the mistake showed, and then the other spots that take part.
    pub spots: Vec<Remark>,
    /// The access at fault, if it is one to memory that the runtime may know of.
    pub access: Option<Access>,
    pub circumstances: Circumstances,
    /// The threads that made the mistake, by their indices in the grid.
    pub threads: Ranges,
}

/// Global memory that one instruction read or wrote.
#[derive(Clone, Debug)]
pub struct Touch {
    pub spot: Spot,
    pub writes: bool,
    pub atomic: bool,
    pub bytes: Ranges,
}

/// Floating-point terms that atomics have added to one number, since it was last set or since a barrier.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The number's bits before the first term, and after the last.
    pub before: u64,
    pub after: u64,
    pub count: u32,
    pub starts_at_zero: bool,
    pub first: f64,
    /// How well `first` is known: the value of the sum's last bit at that time.
    pub precision: f64,
    pub are_unequal: bool,
    /// The sum has needed the last bit of its format.
    pub is_rounded: bool,
}

impl Terms {
    /// Adds the terms that came next.
    pub fn append(&mut self, next: Terms) {
        self.after = next.after;
        self.count = self.count.saturating_add(next.count);
        self.are_unequal |=
            next.are_unequal || (next.first - self.first).abs() > next.precision.max(self.precision);
        self.is_rounded |= next.is_rounded;
    }

    /// Whether another order may give another sum. Two numbers give the same in either order.
    pub fn depend_on_order(&self) -> bool {
        let least = if self.starts_at_zero { 3 } else { 2 };
        self.count >= least && self.are_unequal && self.is_rounded
    }
}

/// What a launch has added to one number in global memory.
#[derive(Clone, Debug)]
pub struct Sum {
    pub address: DeviceAddr,
    /// Where the last term was added.
    pub spot: Spot,
    pub terms: Terms,
}

/// What is known of global memory between launches.
#[derive(Clone, Default)]
pub struct Knowledge {
    pub written: Ranges,
    /// Where the infinity at an address was made.
    pub infinities: BTreeMap<DeviceAddr, Spot>,
}

impl Knowledge {
    /// Every byte has been written, and none holds an infinity that a kernel made.
    pub fn all_written() -> Self {
        let mut known = Knowledge::default();
        known.written.insert(0..u64::MAX);
        known
    }

    /// The infinities that begin in these bytes.
    pub fn infinities_in(&self, bytes: Range<u64>) -> impl Iterator<Item = (&DeviceAddr, &Spot)> {
        self.infinities.range(DeviceAddr(bytes.start)..DeviceAddr(bytes.end.max(bytes.start)))
    }
}

/// Asks an instruction set to check one launch.
pub struct Request<'a> {
    pub launch: LaunchIndex,
    /// Where to stop, if the launch has not ended by then.
    pub until: Option<Step>,
    pub known: &'a mut Knowledge,
    /// Parts of buffers, such as tensors. The launch's arguments point at their starts, and it must stay within them.
    pub confines: &'a [Range<DeviceAddr>],
    /// Whether to look for [`Kind::Nondeterministic`].
    pub follows_sums: bool,
    /// Whether to go on past a fault, and past `until` with it.
    pub passes_faults: bool,
}

impl<'a> Request<'a> {
    /// For a check of a whole launch, up to its first fault.
    pub fn new(launch: LaunchIndex, known: &'a mut Knowledge) -> Self {
        Request { launch, until: None, known, confines: &[], follows_sums: false, passes_faults: false }
    }
}

/// What launches did, in numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The warp instructions that ran without some of the warp's live threads.
    pub divergent: u64,
    /// Bytes of global memory, summed over all threads' accesses.
    pub loaded: u64,
    pub stored: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.divergent += other.divergent;
        self.loaded += other.loaded;
        self.stored += other.stored;
    }
}

/// What the check of one launch has found.
#[derive(Clone)]
pub struct Checked {
    pub counts: Counts,
    pub stop: Stop,
    pub mistakes: Vec<Mistake>,
    pub touches: Vec<Touch>,
    /// The global memory in which the launch used values from before it began.
    pub inherited: Ranges,
    /// Whether it touched more global memory than can be followed.
    pub partial: bool,
    /// If sums are followed: some of those that are no mistake by themselves, but may be with another launch's.
    pub sums: Vec<Sum>,
}
