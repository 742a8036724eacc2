//! cuRAND's host API, with the sequences of the real library.

use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_routines::random::{Distribution, Draw, Engine, Progress};
use rewarp_routines::{Format, Memory};
use rewarp_schema::DeviceAddr;

use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, Status, unsupported};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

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
/// Where a host generator's values are made, in memory of their own.
const SCRATCH: DeviceAddr = DeviceAddr(1 << 12);

const IS_PHILOX: &str = "is_philox";
const IS_ON_HOST: &str = "is_on_host";
const SEED: &str = "seed";
const OFFSET: &str = "offset";
/// It is empty until the first values are drawn.
const PROGRESS: &str = "progress";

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
    "curandSetPseudoRandomGeneratorSeed"(generator: Handle, seed: Long) => _ = cx.edit(&generator).set_int(SEED, seed).set_words(PROGRESS, []);
    "curandSetGeneratorOffset"(generator: Handle, offset: Long) => _ = cx.edit(&generator).set_int(OFFSET, offset).set_words(PROGRESS, []);
    "curandSetGeneratorOrdering"(generator: Handle, ordering: Ordering) => _ = cx.edit(&generator).set_words(PROGRESS, []);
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

fn engine(generator: &Object) -> Result<Engine> {
    let offset = generator.word_or(OFFSET, 0);
    if generator.word(IS_PHILOX)? != 0 {
        return Ok(Engine::Philox(generator.word_or(PROGRESS, offset)));
    }
    let progress = Progress::from_words(generator.words(PROGRESS).unwrap_or_default());
    Ok(Engine::Xorwow(progress.unwrap_or_else(|| Progress::at(offset))))
}

fn bytes_of(mut draw: Draw) -> Option<Vec<u8>> {
    let size = draw.output.count().checked_mul(draw.output.element().bytes())?;
    let mut device = DeviceMemory::default();
    device.allocate(Allocation { start: SCRATCH, size: size as u64, kind: AllocationKind::Global }).ok()?;
    let mut memory = Memory::new(device);
    draw.output.buffer.address = SCRATCH;
    draw.run(&mut memory).ok()?;
    let mut bytes = vec![0; size];
    memory.device.read(SCRATCH, &mut bytes).ok()?;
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
        let progress = match draw.next() {
            Engine::Xorwow(progress) => progress.to_words(),
            Engine::Philox(drawn) => vec![drawn],
        };
        self.edit(generator).set_words(PROGRESS, progress);
        self.show(generator.slot, || format!("{{seed={seed}}}"));
        if generator.has(IS_ON_HOST) {
            self.program()?;
            return self.write(output, &bytes_of(draw).ok_or(INVALID)?).map(|()| None);
        }
        Ok(Some(work(move |memory| draw.run(memory))))
    }
}
