//! cuFFT, on one device and without callbacks.

use rewarp_routines::fourier::Transform;
use rewarp_routines::{Axis, Buffer, Element, Operand};

use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, Status, ensure};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

pub static LIBRARY: Library = Library {
    sonames: &["libcufft.so.12", "libcufft.so.11"],
    markers: &["cufftDestroy"],
    names: include_str!("names/cufft.txt"),
    rows: &[ROWS],
    statuses: &[
        (Status::Success, 0, "CUFFT_SUCCESS"),
        (Status::NotInitialized, 1, "CUFFT_INVALID_PLAN"),
        (Status::AllocationFailed, 2, "CUFFT_ALLOC_FAILED"),
        (Status::InvalidValue, 4, "CUFFT_INVALID_VALUE"),
        (Status::ExecutionFailed, 6, "CUFFT_EXEC_FAILED"),
        (Status::InvalidSize, 8, "CUFFT_INVALID_SIZE"),
        (Status::NotSupported, 16, "CUFFT_NOT_SUPPORTED"),
    ],
    versions: [[11, 4, 1], [12, 0, 0]],
};

const MAJOR_WEIGHT: u32 = 1000;
const MOST_AXES: usize = 3;

/// The fields of a plan. A plan with the basic, contiguous layout lacks those in `LAYOUTS`.
pub const SIZES: &str = "sizes";
pub const BATCH: &str = "batch";
pub const TYPES: &str = "types";
pub const LAYOUTS: [&str; 2] = ["input_layout", "output_layout"];

enumerations! {
    // The `cudaDataType` of the input and of the output.
    TransformType: [i64; 2] {
        CUFFT_C2C = 0x29 => [4, 4],
        CUFFT_R2C = 0x2a => [0, 4],
        CUFFT_C2R = 0x2c => [4, 0],
        CUFFT_Z2Z = 0x69 => [5, 5],
        CUFFT_D2Z = 0x6a => [1, 5],
        CUFFT_Z2D = 0x6c => [5, 1],
    }
    Direction: bool {
        CUFFT_FORWARD = -1 => false,
        CUFFT_INVERSE = 1 => true,
    }
}

/// How the input or the output of a plan lies in memory.
struct Layout {
    /// Points to the sizes of the array that holds one signal.
    room: Slot,
    /// From one element to the next.
    stride: i64,
    /// From one signal of the batch to the next.
    distance: i64,
}

impl Layout {
    fn new(room: Slot, stride: i64, distance: i64) -> Self {
        Self { room, stride, distance }
    }
}

calls! { cx;
    "cufftCreate"(out: Host) => cx.create_plan(out, Object::default());
    "cufftDestroy"(plan: Plan) => cx.destroy(plan.slot);
    #[Query] "cufftGetVersion"(out: Host) => cx.version_number(MAJOR_WEIGHT).and_then(|it| cx.put(out, it));
    #[Query] "cufftGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    "cufftSetStream"(plan: Plan, stream: Stream) => cx.set(&plan, &[(STREAM, stream as i64)]);
    "cufftSetAutoAllocation"(plan: Plan, is_automatic: Int32) => ();
    "cufftSetWorkArea"(plan: Plan, area: Device) => ();

    "cufftPlan1d"(out: Host, n: Int32, types: TransformType, batch: Int32) => cx.create_plan(out, basic(&[n], types, batch)?);
    "cufftPlan2d"(out: Host, nx: Int32, ny: Int32, types: TransformType) => cx.create_plan(out, basic(&[nx, ny], types, 1)?);
    "cufftPlan3d"(out: Host, nx: Int32, ny: Int32, nz: Int32, types: TransformType) => cx.create_plan(out, basic(&[nx, ny, nz], types, 1)?);
    "cufftPlanMany"(out: Host, rank: Size, n: Host, inembed: Host, istride: Int32, idist: Int32, onembed: Host, ostride: Int32, odist: Int32,
        types: TransformType, batch: Int32) =>
        cx.many(rank, n, [Layout::new(inembed, istride, idist), Layout::new(onembed, ostride, odist)], types, batch).and_then(|it| cx.create_plan(out, it));
    "cufftMakePlan1d"(plan: Plan, n: Int32, types: TransformType, batch: Int32, bytes: Host) => cx.make_plan(&plan, basic(&[n], types, batch)?, bytes);
    "cufftMakePlan2d"(plan: Plan, nx: Int32, ny: Int32, types: TransformType, bytes: Host) => cx.make_plan(&plan, basic(&[nx, ny], types, 1)?, bytes);
    "cufftMakePlan3d"(plan: Plan, nx: Int32, ny: Int32, nz: Int32, types: TransformType, bytes: Host) =>
        cx.make_plan(&plan, basic(&[nx, ny, nz], types, 1)?, bytes);
    "cufftMakePlanMany"(plan: Plan, rank: Size, n: Host, inembed: Host, istride: Int32, idist: Int32, onembed: Host, ostride: Int32, odist: Int32,
        types: TransformType, batch: Int32, bytes: Host) =>
        cx.many(rank, n, [Layout::new(inembed, istride, idist), Layout::new(onembed, ostride, odist)], types, batch).and_then(|it| cx.make_plan(&plan, it, bytes));
    "cufftMakePlanMany64"(plan: Plan, rank: Size, n: Host, inembed: Host, istride: Long, idist: Long, onembed: Host, ostride: Long, odist: Long,
        types: TransformType, batch: Long, bytes: Host) =>
        cx.many(rank, n, [Layout::new(inembed, istride, idist), Layout::new(onembed, ostride, odist)], types, batch).and_then(|it| cx.make_plan(&plan, it, bytes));
    "cufftXtMakePlanMany"(plan: Plan, rank: Size, n: Host, inembed: Host, istride: Long, idist: Long, input: Int32, onembed: Host, ostride: Long,
        odist: Long, output: Int32, batch: Long, bytes: Host, compute: Int32) =>
        cx.many(rank, n, [Layout::new(inembed, istride, idist), Layout::new(onembed, ostride, odist)], [input, output], batch).and_then(|it| cx.make_plan(&plan, it, bytes));

    "cufftGetSize"(plan: Plan, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftEstimate1d"(n: Int32, types: TransformType, batch: Int32, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftEstimate2d"(nx: Int32, ny: Int32, types: TransformType, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftEstimate3d"(nx: Int32, ny: Int32, nz: Int32, types: TransformType, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftGetSize1d"(plan: Plan, n: Int32, types: TransformType, batch: Int32, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftGetSize2d"(plan: Plan, nx: Int32, ny: Int32, types: TransformType, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftGetSize3d"(plan: Plan, nx: Int32, ny: Int32, nz: Int32, types: TransformType, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftEstimateMany"(rank: Size, n: Host, inembed: Host, istride: Int32, idist: Int32, onembed: Host, ostride: Int32, odist: Int32,
        types: TransformType, batch: Int32, bytes: Host) => cx.put(bytes, 0_u64);
    "cufftGetSizeMany"(plan: Plan, rank: Size, n: Host, inembed: Host, istride: Int32, idist: Int32, onembed: Host, ostride: Int32, odist: Int32,
        types: TransformType, batch: Int32, bytes: Host) => cx.put(bytes, 0_u64);

    "cufftExec{C2C,Z2Z}" | "cufftXtExec"(plan: Plan, input: Device, output: Device, direction: Int32) => cx.execute(&plan, input, output, direction);
    "cufftExec{R2C,C2R,D2Z,Z2D}"(plan: Plan, input: Device, output: Device) => cx.execute(&plan, input, output, 0);
}

fn basic(sizes: &[i64], types: [i64; 2], batch: i64) -> Result<Object> {
    if !(1..=MOST_AXES).contains(&sizes.len()) || batch < 1 || sizes.iter().any(|&len| len < 1) {
        return Err(Status::InvalidSize.into());
    }
    let [input, output] = [DataType::of(types[0] as u64)?, DataType::of(types[1] as u64)?];
    ensure(input.format == output.format && (input.is_complex || output.is_complex))?;
    let mut plan = Object::default();
    plan.set_ints(SIZES, sizes).set_int(BATCH, batch).set_ints(TYPES, &types);
    Ok(plan)
}

/// The input or the output of a batch of transforms. `lens` are one signal's sizes, the innermost first. Without a
/// `layout`, the data is contiguous, and a row has room for `width` elements.
fn signal(
    buffer: Buffer,
    lens: &[usize],
    width: usize,
    layout: Option<Vec<i64>>,
    batch: usize,
) -> Result<Operand> {
    let own = [&[width], &lens[1..]].concat().into_iter().map(|len| len as i64);
    let (mut stride, distance, room) = match layout.as_deref() {
        Some([stride, distance, room @ ..]) => {
            (*stride, Some(*distance), room.iter().rev().copied().collect())
        }
        _ => (1, None, own.collect::<Vec<_>>()),
    };
    ensure(room.len() == lens.len())?;
    let mut axes = Vec::new();
    for (&len, room) in lens.iter().zip(room) {
        axes.push(Axis { len, stride });
        stride = stride.saturating_mul(room);
    }
    axes.push(Axis { len: batch, stride: distance.unwrap_or(stride) });
    Ok(buffer.tensor(axes))
}

impl Cx<'_> {
    fn create_plan(&mut self, out: Slot, mut plan: Object) -> Result {
        plan.0.extend(self.new_handle()?.0);
        let libraries = &mut self.program()?.libraries;
        let number = libraries.number();
        libraries.insert(number, plan);
        self.put(out, number as u32)
    }

    fn make_plan(&mut self, handle: &Descriptor, plan: Object, bytes: Slot) -> Result {
        let stream = self.stream;
        *self.edit(handle) = plan;
        self.edit(handle).set(STREAM, stream);
        self.put_optional(bytes, 0_u64)
    }

    fn sizes(&mut self, pointer: Slot, rank: usize) -> Result<Vec<i64>> {
        if self.is_named("Xt") || self.is_named("64") {
            self.array(pointer, rank)
        } else {
            self.ints(pointer, rank)
        }
    }

    fn many(
        &mut self,
        rank: usize,
        sizes: Slot,
        layouts: [Layout; 2],
        types: [i64; 2],
        batch: i64,
    ) -> Result<Object> {
        let mut plan = basic(&self.sizes(sizes, rank)?, types, batch)?;
        if layouts.iter().all(|layout| layout.room.word != 0) {
            for (key, Layout { room, stride, distance }) in LAYOUTS.into_iter().zip(layouts) {
                plan.set_ints(key, &[&[stride, distance], &self.sizes(room, rank)?[..]].concat());
            }
        }
        Ok(plan)
    }

    /// Whether this function fits a plan with these input and output types, as `cufftExecR2C` fits real and complex
    /// floats.
    fn suits(&self, elements: [Element; 2]) -> bool {
        let letter = |element: Element| match (element.format.bytes() == size_of::<f64>(), element.is_complex)
        {
            (false, false) => 'R',
            (false, true) => 'C',
            (true, false) => 'D',
            (true, true) => 'Z',
        };
        self.is_named("Xt")
            || self.function.choice == format!("{}2{}", letter(elements[0]), letter(elements[1]))
    }

    fn execute(&mut self, plan: &Descriptor, input: Buffer, output: Buffer, direction: i64) -> Result<Work> {
        let types = plan.ints(TYPES).map_err(|_| Status::NotInitialized)?.try_into().map_err(|_| INVALID)?;
        basic(&plan.ints(SIZES)?, types, plan.int(BATCH)?)?;
        self.show(plan.slot, || plan.to_string());
        let elements = [DataType::of(types[0] as u64)?, DataType::of(types[1] as u64)?];
        ensure(self.suits(elements))?;
        let lens: Vec<usize> = plan.sizes(SIZES)?.into_iter().rev().collect();
        let is_real = elements.iter().any(|element| !element.is_complex);
        let half = lens[0] / 2 + 1;
        let operand = |index: usize, buffer: Buffer| {
            let mut lens = lens.clone();
            if is_real && elements[index].is_complex {
                lens[0] = half;
            }
            // In place, a real row has the room of a complex one.
            let is_padded = input.address == output.address && !elements[index].is_complex;
            let width = if is_padded { 2 * half } else { lens[0] };
            signal(
                buffer.of(elements[index]),
                &lens,
                width,
                plan.ints(LAYOUTS[index]).ok(),
                plan.size(BATCH)?,
            )
        };
        let is_inverse = if is_real {
            elements[0].is_complex
        } else {
            Direction::of(direction as u64).map_err(|_| INVALID)?
        };
        let transform =
            Transform { input: operand(0, input)?, output: operand(1, output)?, lens, is_inverse };
        Ok(work(move |memory| transform.run(memory)))
    }
}
