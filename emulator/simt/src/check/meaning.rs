//! What an instruction set tells the checks about its instructions.
//!
//! The checks know no opcodes. When a module is loaded, its instruction set fills a [`Meaning`] for each instruction:
//! what it reads and writes, and how its results depend on its inputs. Registers are given as *rows*, each a 32-bit
//! word for every lane. A *wave* is a warp whose code masks lanes itself and has scalar registers too.

use std::collections::HashMap;
use std::ops::Range;

use rewarp_api::flow::Arithmetic;
pub use rewarp_api::flow::Float;

use crate::{Completion, Program, Queue};

/// An operand that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// Its first row, and how many it has.
    Register(u32, u32),
    /// A wave's one or two scalar registers from this row, which hold a bit for each lane.
    Mask(u32),
    Constant(u64),
}

/// Something that an address may have been computed from, by adding an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// The 64-bit register at this row, which may or may not hold a pointer.
    Register(u32),
    /// The same, for a register that has been loaded from the function's parameters.
    Parameter(u32),
    /// The generic address of a variable.
    Variable(u64),
    /// These bytes of the frame's local memory.
    Local(Range<u32>),
}

/// A 64-bit register that a call passes, and that may be a pointer.
#[derive(Clone, Debug)]
pub struct Argument {
    pub row: u32,
    pub roots: Vec<Root>,
}

/// The finer points of how an instruction orders accesses. Leaving all false only adds order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handshake {
    /// It [releases](Meaning::releases) only for its own block, and for whoever reads shared memory.
    pub stays_in_block: bool,
    /// It updates a barrier only to wait at it, and tells nothing of its thread.
    pub only_waits: bool,
    /// It updates a flag, and learns nothing from it.
    pub only_tells: bool,
    pub arrives_at_cluster: bool,
    /// It waits only until bulk copies have read their sources.
    pub awaits_only_sources: bool,
    /// It is a barrier that also ends all of its threads' copies, whatever their groups.
    pub ends_copies: bool,
    /// It is a fence that makes earlier stores visible to bulk copies and asynchronous products.
    pub fences_proxy: bool,
    /// It is a fence that makes earlier writes of registers visible to asynchronous products.
    pub fences_products: bool,
    /// It is an asynchronous product, and some of its registers have been computed since the last product or wait.
    pub has_new_operands: bool,
}

/// How an instruction's results depend on its inputs, as far as the checks care.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Each result depends on every input.
    #[default]
    Compute,
    /// Its results are its inputs' bits.
    Move,
    /// The first input if the third is true, else the second.
    Select,
    /// An input with this value decides the result alone.
    Absorb(u32),
    /// Each lane takes the first input of the lane in `Context::targets`.
    Shuffle,
    /// Its results are not followed.
    Opaque,
    /// Its inputs decide where lanes go.
    Branch,
    /// Each result is an element of the access.
    Load,
    /// Each input is an element of the access.
    Store,
    /// An atomic update whose outcome depends on every thread's having made it.
    Tally,
    /// A barrier that all threads must reach at the same instruction.
    AlignedBarrier,
}

/// One word of a result that is a copy, a sum or a difference. Row `to` gets the sum of the rows in `terms`, minus
/// row `less`, plus any plain numbers.
#[derive(Clone, Debug)]
pub struct Sum {
    pub to: u32,
    pub terms: Vec<u32>,
    pub less: Option<u32>,
}

/// What a wave's instruction does to pointers, which take two registers.
#[derive(Clone, Debug, Default)]
pub struct Pointers {
    /// The row of its address's high word.
    pub address: Option<u32>,
    pub sums: Vec<Sum>,
    /// The words of the two terms of a 64-bit sum, of which one may be a variable's address.
    pub low_words: Vec<Input>,
    pub high_words: [Option<u32>; 2],
    /// Set if it completes an address within the module, which it leaves in the two rows from this one.
    pub locates: Option<u32>,
    /// The compiler may have added a constant to that address, and so made it another variable's.
    pub may_be_displaced: bool,
    /// It leaves what `malloc` returns in the two rows from this one.
    pub allocates: Option<u32>,
    /// From here on, instructions may use other registers than they name.
    pub scrambles: bool,
    /// All its lanes mean the same shared variable.
    pub one_variable: bool,
}

/// An array in a shared variable that is a structure.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    /// By generic address.
    pub bytes: Range<u64>,
}

/// Which of an instruction's operands hold two numbers side by side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pairs {
    pub inputs: bool,
    pub result: bool,
    /// A result's number is not made from the inputs' numbers in the same place.
    pub are_crossed: bool,
}

/// Where an input has its number, in an instruction that mixes formats or chooses halves.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub format: Float,
    /// Its lowest bit.
    pub shift: u32,
    pub is_pair: bool,
}

/// Which 16 bits of its register an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Both,
    Low,
    High,
}

/// The operands of an instruction that treats halves of registers as registers of their own.
#[derive(Clone, Debug)]
pub struct Halves {
    /// For the inputs that the instruction itself reads, which come first.
    pub inputs: Vec<Half>,
    pub result: Half,
}

/// All that the checks know of one instruction. In the comments of its fields, "it" is that instruction.
#[derive(Clone, Debug, Default)]
pub struct Meaning {
    pub role: Role,
    pub inputs: Vec<Input>,
    /// It only computes its results, from registers and the kernel's arguments. Leaving this false is always safe.
    pub only_computes: bool,
    /// Each result's first row, and how many it has.
    pub results: Vec<(u32, u32)>,
    /// The rows of the frame's local memory that it fills without an access, as a library function does.
    pub filled: Range<u32>,
    /// The rows of its predicate and of its address.
    pub guard: Option<u32>,
    pub address: Option<u32>,
    pub roots: Vec<Root>,
    /// For a call, the arguments that may be pointers.
    pub arguments: Vec<Argument>,
    /// The array in a structure that its address seems to be an element of.
    pub member: Option<Box<Member>>,
    /// The formats of its inputs and of its result, for arithmetic.
    pub floats: Option<(Float, Float)>,
    pub pairs: Pairs,
    /// One for each input, in place of what `floats` and `pairs` say of them. Usually empty.
    pub parts: Vec<Part>,
    pub halves: Option<Box<Halves>>,
    /// It packs numbers, or computes with them in a way that `floats` cannot say, and passes their NaNs and infinities on.
    pub keeps_numbers: bool,
    /// It is part of a function that converts to or from 8-bit numbers with integer instructions.
    pub converts: bool,
    /// It passes such a function the `f64` that is to be converted to 8 bits.
    pub narrows: bool,
    /// It is in such a function, and may replace the NaN that is being converted by a constant one.
    pub replaces_nan: bool,
    /// It moves a matrix, and not each input to one result.
    pub carries: bool,
    /// Each of its writes or updates takes the bytes of the read before it.
    pub copies: bool,
    /// It multiplies matrices, and its results are in this format.
    pub product: Option<Float>,
    /// It is an atomic sum of numbers in this format.
    pub sum: Option<Float>,
    /// It may add to a floating-point number, as a loop that sums by compare-and-swap does.
    pub adds: bool,
    /// For an asynchronous instruction, what ends its accesses to shared memory.
    pub completion: Option<Completion>,
    /// The mask that names the lanes that take part in it.
    pub members: Option<Input>,
    /// It is a shuffle that gives no defined value from a lane that takes no part.
    pub needs_source: bool,
    /// It may shift values up or down the warp, which leaves the lanes at one end with nothing to take.
    pub may_shift: bool,
    /// It is a volatile load of data, and not of a flag, in code whose lanes need not run in lockstep.
    pub trusts_lockstep: bool,
    /// What it computes from integers, if that can overflow.
    pub arithmetic: Option<Arithmetic>,
    /// It accesses memory in a way that is meant to meet other threads' accesses.
    pub strong: bool,
    /// It is an atomic update that may store its first input, as a loop that adds floats by compare-and-swap does.
    pub swaps: bool,
    /// It writes, in a function where a plain store may be what the compiler made of an atomic exchange.
    pub may_be_exchange: bool,
    /// It publishes the writes before it, as a fence does.
    pub releases: bool,
    pub handshake: Handshake,
    /// It may load the constant NaN that a maths function returns for an argument outside its domain.
    pub refuses: bool,
    /// It lies outside those maths functions. So its NaN may be one that the program means, unless one was inlined
    /// here.
    pub may_mean_nan: bool,
    /// The source makes its lanes wait for each other here, and orders their accesses.
    pub meets: bool,
    pub pointers: Pointers,
}

impl Meaning {
    /// Whether it is a matrix product that the checks follow.
    #[inline(always)]
    pub(crate) fn multiplies(&self) -> bool {
        self.product.is_some() || self.completion == Some(Completion::Group(Queue::Products))
    }

    /// The first row and the format of its result, if that is a floating-point number.
    #[inline(always)]
    pub(crate) fn number(&self) -> Option<(u32, Float)> {
        let &(row, rows) = self.results.first()?;
        let (_, format) = self.floats?;
        if 32 * rows >= format.bits { Some((row, format)) } else { None }
    }

    /// The inputs and results that belong to access number `index` of `count`. Only a wave divides them among its
    /// accesses.
    pub(crate) fn data_of<P: Program<W>, const W: usize>(&self, index: usize, count: usize) -> Data<'_> {
        if P::WAVE.is_none() {
            return Data { inputs: &self.inputs, results: &self.results };
        }
        let part = |length: usize| length * index / count..length * (index + 1) / count;
        Data {
            inputs: &self.inputs[part(self.inputs.len())],
            results: &self.results[part(self.results.len())],
        }
    }
}

/// The values that one access stores, and the registers that it loads.
#[derive(Clone, Copy)]
pub(crate) struct Data<'a> {
    pub inputs: &'a [Input],
    pub results: &'a [(u32, u32)],
}

/// A variable in a kernel's shared memory.
#[derive(Clone, Debug)]
pub struct SharedVariable {
    /// Empty for memory that the device's own libraries use.
    pub name: String,
    pub start: u32,
    /// `None` for the launch's dynamic shared memory.
    pub size: Option<u32>,
}

/// All that the checks ask of a module.
#[derive(Default)]
pub struct Meanings {
    /// For each instruction.
    pub instructions: Vec<Meaning>,
    /// For each function, its shared variables.
    pub shared: Vec<Vec<SharedVariable>>,
    /// For a kernel: a name for each argument that points to its own part of dynamic shared memory, and where it lies.
    pub shared_arguments: HashMap<usize, Vec<(String, usize)>>,
    /// The allocations that the device's libraries hand from thread to thread, in which nothing counts as a race.
    pub services: Vec<u64>,
    /// Where the memory that `malloc` takes from begins.
    pub heap: u64,
    pub has_cluster_barrier: bool,
    /// For a wave, the module's variables, in order.
    pub variables: Vec<Range<u64>>,
    /// The symbol of the variable that begins at an address.
    pub symbols: HashMap<u64, String>,
    /// For a wave, the local arrays of each function. Each has the index of one of the two pointers that `Wave::frame`
    /// gives, and its bytes counted from that pointer.
    pub arrays: HashMap<usize, Vec<(usize, Range<u32>)>>,
    /// The kernels whose blocks are at most one wave, so that the compiler leaves their barriers out.
    pub single_waves: Vec<usize>,
}
