//! cuRAND's host API, with the sequences of the real library.

use rewarp_api::{Allocation, AllocationKind, DeviceMemory, PAGE_SIZE};
use rewarp_routines::random::{Distribution, Draw, Engine, Progress};
use rewarp_routines::{Buffer, Format, Memory};
use rewarp_schema::DeviceAddr;

use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, Status, unsupported};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::record::{to_bytes, to_words};
use crate::row::{Work, work};
use crate::session::is_own_handle;

pub static LIBRARY: Library = Library {
    sonames: &["libcurand.so.10"],
    markers: &["curandSetPseudoRandomGeneratorSeed"],
    names: include_str!("names/curand.txt"),
    rows: &[ROWS],
    statuses: &[
        (Status::Success, 0, "CURAND_STATUS_SUCCESS"),
        (Status::NotInitialized, 101, "CURAND_STATUS_NOT_INITIALIZED"),
        (Status::AllocationFailed, 102, "CURAND_STATUS_ALLOCATION_FAILED"),
        (Status::NotSupported, 103, "CURAND_STATUS_TYPE_ERROR"),
        (Status::InvalidValue, 104, "CURAND_STATUS_OUT_OF_RANGE"),
        (Status::InvalidSize, 105, "CURAND_STATUS_LENGTH_NOT_MULTIPLE"),
        (Status::ExecutionFailed, 202, "CURAND_STATUS_PREEXISTING_FAILURE"),
    ],
    versions: [[10, 3, 10], [10, 4, 0]],
};

const MAJOR_WEIGHT: u32 = 1000;

pub const IS_PHILOX: &str = "is_philox";
const IS_ON_HOST: &str = "is_on_host";
pub const SEED: &str = "seed";
pub const OFFSET: &str = "offset";
/// A generator's field for how far it has come. It is empty until the first values are drawn.
pub const PROGRESS: &str = "progress";
/// A generator's field for the device address at which its progress is kept, from its first draw in a graph on. The
/// host cannot count a graph's draws.
pub const COUNTER: &str = "counter";
/// The room at that address: for a count of words, and then the longest progress.
const COUNTER_BYTES: u64 = 65 << 10;
const WORD: usize = size_of::<u64>();

/// The functions that have no generator, and need no device.
const FOR_THE_HOST: [&str; 3] =
    ["curandCreateGeneratorHost", "curandGetDirectionVectors", "curandGetScrambleConstants"];
const WITH_A_GENERATOR: [&str; 3] = ["curandDestroyGenerator", "curandGenerate", "curandSet"];

enumerations! {
    GeneratorType: bool {
        CURAND_RNG_PSEUDO_DEFAULT = 100 => false,
        CURAND_RNG_PSEUDO_XORWOW = 101 => false,
        CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161 => true,
    }
    Ordering: () {
        CURAND_ORDERING_PSEUDO_BEST = 100 => (),
        CURAND_ORDERING_PSEUDO_DEFAULT = 101 => (),
        CURAND_ORDERING_PSEUDO_LEGACY = 103 => (),
    }
}

calls! { cx;
    "curandCreateGenerator"(out: Host, is_philox: GeneratorType) => {
        let mut generator = cx.new_handle()?;
        generator.set(IS_PHILOX, is_philox.into());
        cx.create(out, generator)
    };
    "curandCreateGeneratorHost"(out: Host, is_philox: GeneratorType) =>
        cx.create(out, Object::of(&[(STREAM, 0), (IS_ON_HOST, 1), (IS_PHILOX, is_philox.into())]));
    "curandDestroyGenerator"(generator: Handle) => cx.destroy(generator.slot);
    #[Query] "curandGetVersion"(out: Host) => cx.version_number(MAJOR_WEIGHT).and_then(|it| cx.put(out, it));
    #[Query] "curandGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    "curandSetStream"(generator: Handle, stream: Stream) => cx.set(&generator, &[(STREAM, stream as i64)]);
    "curandSetPseudoRandomGeneratorSeed"(generator: Handle, seed: Long) => restart(cx.edit(&generator).set_int(SEED, seed));
    "curandSetGeneratorOffset"(generator: Handle, offset: Long) => restart(cx.edit(&generator).set_int(OFFSET, offset));
    "curandSetGeneratorOrdering"(generator: Handle, ordering: Ordering) => restart(cx.edit(&generator));
    "curandGenerateSeeds"(generator: Handle) => ();

    "curandGenerate"(generator: Handle, output: Either, count: LongSize) => cx.draw(&generator, Distribution::Bits, Format::U32, output, count);
    "curandGenerateUniform"(generator: Handle, output: Either, count: LongSize) => cx.draw(&generator, Distribution::Uniform, Format::F32, output, count);
    "curandGenerateUniformDouble"(generator: Handle, output: Either, count: LongSize) =>
        cx.draw(&generator, Distribution::Uniform, Format::F64, output, count);
    "curandGenerateNormal" | "curandGenerateLogNormal"(generator: Handle, output: Either, count: LongSize, mean: Float, deviation: Float) =>
        cx.draw(&generator, cx.normal(mean, deviation), Format::F32, output, count);
    "curandGenerateNormalDouble" | "curandGenerateLogNormalDouble"(generator: Handle, output: Either, count: LongSize, mean: Double, deviation: Double) =>
        cx.draw(&generator, cx.normal(mean, deviation), Format::F64, output, count);
}

/// Whether the real library can run this call in the program. Its host generators are its own.
pub fn needs_no_device(symbol: &str, first_argument: u64) -> bool {
    let is_among = |prefixes: [&str; 3]| prefixes.iter().any(|prefix| symbol.starts_with(prefix));
    is_among(FOR_THE_HOST) || is_among(WITH_A_GENERATOR) && !is_own_handle(first_argument)
}

fn restart(generator: &mut Object) {
    generator.set_words(PROGRESS, []).0.remove(COUNTER);
}

fn engine(generator: &Object) -> Result<Engine> {
    let offset = generator.word_or(OFFSET, 0);
    let first = if generator.word(IS_PHILOX)? != 0 {
        Engine::Philox(offset)
    } else {
        Engine::Xorwow(Progress::at(offset))
    };
    Ok(resumed(first, generator.words(PROGRESS).unwrap_or_default()))
}

/// `engine` as it is after `progress`, or unchanged if that is empty.
fn resumed(engine: Engine, progress: &[u64]) -> Engine {
    match engine {
        Engine::Philox(drawn) => Engine::Philox(progress.first().copied().unwrap_or(drawn)),
        Engine::Xorwow(own) => Engine::Xorwow(Progress::from_words(progress).unwrap_or(own)),
    }
}

fn progress_after(draw: &Draw) -> Vec<u64> {
    match draw.next() {
        Engine::Xorwow(progress) => progress.to_words(),
        Engine::Philox(drawn) => vec![drawn],
    }
}

/// Goes on from the progress that `counter` holds, and leaves its own there.
fn draw_counted(memory: &mut Memory, draw: &Draw, counter: Buffer) -> rewarp_routines::Result {
    let mut load = |first: usize, words: usize| -> rewarp_routines::Result<Vec<u64>> {
        let bytes: Vec<f64> =
            memory.load(&counter.offset((first * WORD) as i64).array(words.saturating_mul(WORD)))?;
        Ok(to_words(&bytes.iter().map(|&byte| byte as u8).collect::<Vec<_>>()).collect())
    };
    let count = load(0, 1)?[0] as usize;
    let draw = Draw { engine: resumed(draw.engine.clone(), &load(1, count)?), ..draw.clone() };
    draw.run(memory)?;
    let mut progress = progress_after(&draw);
    progress.insert(0, progress.len() as u64);
    let bytes: Vec<f64> = to_bytes(&progress).into_iter().map(f64::from).collect();
    memory.store(&counter.array(bytes.len()), &bytes)
}

/// Runs a draw in memory of its own, and returns the `size` bytes that it has written at `output`.
pub fn bytes_of(draw: &Work, output: u64, size: u64) -> Option<Vec<u8>> {
    let start = DeviceAddr(output - output % PAGE_SIZE as u64);
    let mut device = DeviceMemory::default();
    let whole =
        Allocation { start, size: size.checked_add(output - start.0)?.max(1), kind: AllocationKind::Global };
    device.allocate(whole).ok()?;
    let mut memory = Memory::new(device);
    draw(&mut memory).ok()?;
    let mut bytes = vec![0; size as usize];
    memory.device.read(DeviceAddr(output), &mut bytes).ok()?;
    Some(bytes)
}

impl Cx<'_> {
    fn normal(&self, mean: f64, deviation: f64) -> Distribution {
        if self.is_named("Log") {
            Distribution::LogNormal { mean, deviation }
        } else {
            Distribution::Normal { mean, deviation }
        }
    }

    fn draw(
        &mut self,
        generator: &Descriptor,
        distribution: Distribution,
        format: Format,
        output: Slot,
        count: usize,
    ) -> Result<Option<Work>> {
        let seed = generator.word_or(SEED, 0);
        let draw = Draw {
            seed,
            engine: engine(generator)?,
            distribution,
            output: output.on_device(format.real()).array(count),
        };
        if !count.is_multiple_of(draw.values_a_turn()) {
            return Err(Status::InvalidSize.into());
        }
        if let Engine::Philox(drawn) = draw.engine
            && (format == Format::F64 || !drawn.is_multiple_of(draw.values_a_turn() as u64))
        {
            return unsupported("with Philox, for doubles or at an odd offset,");
        }
        self.edit(generator).set_words(PROGRESS, progress_after(&draw));
        self.show(generator.slot, || format!("{{seed={seed}}}"));
        if generator.has(IS_ON_HOST) {
            self.program()?;
            let size = count.saturating_mul(format.bytes()) as u64;
            let bytes = bytes_of(&work(move |memory| draw.run(memory)), output.word, size).ok_or(INVALID)?;
            return self.write(output, &bytes).map(|()| None);
        }
        Ok(Some(match self.counter(generator)? {
            Some(counter) => work(move |memory| draw_counted(memory, &draw, counter)),
            None => work(move |memory| draw.run(memory)),
        }))
    }

    fn counter(&mut self, generator: &Descriptor) -> Result<Option<Buffer>> {
        let mut address = generator.word(COUNTER).ok();
        if let Some(program) = &mut self.program
            && address.is_none()
            && program.runtime.is_capturing(self.stream)?
        {
            let new = program.runtime.allocate(COUNTER_BYTES)?;
            self.set_and_record(generator, COUNTER, new);
            address = Some(new);
        }
        Ok(address.map(|address| Buffer::new(COUNTER, address, Format::U8.real())))
    }
}
