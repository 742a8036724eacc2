//! Turns cuBLASLt's descriptors into a product or a sum.

use rewarp_routines::blas::{self, Activation, BiasGradient, Epilogue, Gemm, Scale, Side};
use rewarp_routines::{Batched, Buffer, Element, Format, Operation, Scalar, Spacing};

use super::{layout, product, transform};
use crate::blas::products::precision;
use crate::blas::{ComputeType, Trans, matrix, operated};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure, size, unsupported};
use crate::object::Object;
use crate::parameters::{DataType, Descriptor};
use crate::row::{Work, work};

/// The activation function of an *epilogue*: what cuBLASLt does to a product before it stores it.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    None,
    Relu,
    Gelu,
}

/// What an epilogue does beside its function.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    Bias,
    /// It stores what the gradient will need.
    Auxiliary,
    Gradient,
    SumOfResult,
    SumOfA,
    SumOfB,
}

/// Where a product's alpha or beta lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Device,
    /// On the device, with one factor for each row.
    Rows,
    Zero,
}

use Extra::{Auxiliary, Bias, Gradient, SumOfA, SumOfB, SumOfResult};

enumerations! {
    EpilogueKind: (Function, &'static [Extra]) {
        CUBLASLT_EPILOGUE_DEFAULT = 1 => (Function::None, &[]),
        CUBLASLT_EPILOGUE_RELU = 2 => (Function::Relu, &[]),
        CUBLASLT_EPILOGUE_BIAS = 4 => (Function::None, &[Bias]),
        CUBLASLT_EPILOGUE_RELU_BIAS = 6 => (Function::Relu, &[Bias]),
        CUBLASLT_EPILOGUE_GELU = 32 => (Function::Gelu, &[]),
        CUBLASLT_EPILOGUE_GELU_BIAS = 36 => (Function::Gelu, &[Bias]),
        CUBLASLT_EPILOGUE_RELU_AUX = 130 => (Function::Relu, &[Auxiliary]),
        CUBLASLT_EPILOGUE_RELU_AUX_BIAS = 134 => (Function::Relu, &[Auxiliary, Bias]),
        CUBLASLT_EPILOGUE_DRELU = 136 => (Function::Relu, &[Gradient]),
        CUBLASLT_EPILOGUE_DRELU_BGRAD = 152 => (Function::Relu, &[Gradient, SumOfResult]),
        CUBLASLT_EPILOGUE_GELU_AUX = 160 => (Function::Gelu, &[Auxiliary]),
        CUBLASLT_EPILOGUE_GELU_AUX_BIAS = 164 => (Function::Gelu, &[Auxiliary, Bias]),
        CUBLASLT_EPILOGUE_DGELU = 192 => (Function::Gelu, &[Gradient]),
        CUBLASLT_EPILOGUE_DGELU_BGRAD = 208 => (Function::Gelu, &[Gradient, SumOfResult]),
        CUBLASLT_EPILOGUE_BGRADA = 256 => (Function::None, &[SumOfA]),
        CUBLASLT_EPILOGUE_BGRADB = 512 => (Function::None, &[SumOfB]),
    }
    PointerMode: [Place; 2] {
        CUBLASLT_POINTER_MODE_HOST = 0 => [Place::Host, Place::Host],
        CUBLASLT_POINTER_MODE_DEVICE = 1 => [Place::Device, Place::Device],
        CUBLASLT_POINTER_MODE_DEVICE_VECTOR = 2 => [Place::Rows, Place::Rows],
        CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO = 3 => [Place::Rows, Place::Zero],
        CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST = 4 => [Place::Rows, Place::Host],
    }
    Order: Operation {
        CUBLASLT_ORDER_COL = 0 => Operation::None,
        CUBLASLT_ORDER_ROW = 1 => Operation::Transpose,
    }
    BatchMode: bool {
        CUBLASLT_BATCH_MODE_STRIDED = 0 => false,
        CUBLASLT_BATCH_MODE_POINTER_ARRAY = 1 => true,
    }
    ScaleMode: bool {
        CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F = 0 => false,
        CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F = 3 => true,
    }
}

fn batch(buffer: Buffer, layout: &Object, operation: u64) -> Result<Batched> {
    if layout.word_or(layout::PLANE_OFFSET, 0) != 0 {
        return unsupported("with planar complex matrices");
    }
    let buffer = buffer.of(DataType::of(layout.word(layout::TYPE)?)?);
    let shape = [layout.size(layout::ROWS)?, layout.size(layout::COLS)?];
    let stored =
        operated(buffer, Order::of(layout.word_or(layout::ORDER, 0))?, shape, layout.size(layout::LD)?)?;
    let is_indirect = BatchMode::of(layout.word_or(layout::BATCH_MODE, 0))?;
    let stride = layout.word_or(layout::STRIDED_BATCH_OFFSET, 0) as i64;
    let spacing = if is_indirect { Spacing::Pointers } else { Spacing::Stride(stride) };
    Ok(Batched { first: stored.apply(Trans::of(operation)?), spacing })
}

fn batch_count(layout: &Object) -> Result<usize> {
    size(layout.word_or(layout::BATCH_COUNT, 1) as i64)
}

/// The product without its factors and its epilogue.
fn bare(operation: &Object, buffers: [Buffer; 4], layouts: [&Descriptor; 4]) -> Result<Gemm> {
    let a = batch(buffers[0], layouts[0], operation.word_or(product::TRANSA, 0))?;
    let b = batch(buffers[1], layouts[1], operation.word_or(product::TRANSB, 0))?;
    let c = batch(buffers[2], layouts[2], operation.word_or(product::TRANSC, 0))?;
    let d = batch(buffers[3], layouts[3], 0)?;
    let shape = [a.first.rows(), b.first.columns()];
    ensure(a.first.columns() == b.first.rows() && c.first.lens() == shape && d.first.lens() == shape)?;
    let count = batch_count(layouts[3])?;
    for layout in layouts {
        ensure(batch_count(layout)? == count)?;
    }
    let compute = ComputeType::of(operation.word(product::COMPUTE_TYPE)?)?;
    let precision = precision(compute, [&a, &b, &d].map(|it| it.first.element()))?;
    Ok(Gemm { precision, count, alpha: Scalar::ONE, a, b, beta: Scalar::ONE, c, d, epilogue: None })
}

/// Whether the product could be done.
pub fn check(operation: &Object, layouts: [&Descriptor; 4]) -> Result {
    let nowhere = Buffer::new("", 0, Format::F32.real());
    epilogue(operation, &bare(operation, [nowhere; 4], layouts)?).map(drop)
}

fn pointer(operation: &Object, key: &str, name: &'static str, element: Element) -> Buffer {
    Buffer::new(name, operation.word_or(key, 0), element)
}

/// The type in an attribute, where -1 stands for `default`.
fn element_or(operation: &Object, key: &str, default: Element) -> Result<Element> {
    operation.word(key).ok().filter(|&word| word != u64::MAX).map_or(Ok(default), DataType::of)
}

fn activation(operation: &Object, gemm: &Gemm, function: Function, extras: &[Extra]) -> Result<Activation> {
    let d = &gemm.d.first;
    let mut kept = None;
    if extras.contains(&Auxiliary) || extras.contains(&Gradient) {
        let is_mask = function == Function::Relu;
        let element = if is_mask {
            Format::U8.real()
        } else {
            element_or(operation, product::EPILOGUE_AUX_DATA_TYPE, d.element())?
        };
        // A mask's sizes count bits.
        let unit = if is_mask { u8::BITS as usize } else { 1 };
        let buffer = pointer(operation, product::EPILOGUE_AUX_POINTER, "aux", element);
        let stride = operation.word_or(product::EPILOGUE_AUX_BATCH_STRIDE, 0) as i64 / unit as i64;
        kept = Some(
            matrix(
                buffer,
                d.rows().div_ceil(unit),
                d.columns(),
                operation.size(product::EPILOGUE_AUX_LD)? / unit,
            )?
            .strided(stride),
        );
    }
    Ok(match (function, kept) {
        (Function::None, _) => Activation::None,
        (Function::Relu, Some(mask)) if extras.contains(&Gradient) => Activation::ReluGradient { mask },
        (Function::Gelu, Some(input)) if extras.contains(&Gradient) => Activation::GeluGradient { input },
        (Function::Relu, mask) => Activation::Relu { mask },
        (Function::Gelu, input) => Activation::Gelu { input },
    })
}

fn epilogue(operation: &Object, gemm: &Gemm) -> Result<Epilogue> {
    let d = &gemm.d.first;
    let (function, extras) = EpilogueKind::of(operation.word_or(product::EPILOGUE, 1))?;
    let mut epilogue =
        Epilogue { activation: activation(operation, gemm, function, extras)?, ..Epilogue::default() };
    let usual = match (gemm.a.first.element().format, d.element().format) {
        (_, Format::I8) => Format::F32.real(),
        (Format::E4M3 | Format::E5M2, Format::F32) => Format::BF16.real(),
        (_, Format::E4M3 | Format::E5M2) => gemm.c.first.element(),
        _ => d.element(),
    };
    let bias = pointer(
        operation,
        product::BIAS_POINTER,
        "bias",
        element_or(operation, product::BIAS_DATA_TYPE, usual)?,
    );
    let bias = |len| bias.array(len).strided(operation.word_or(product::BIAS_BATCH_STRIDE, 0) as i64);
    for extra in extras {
        match extra {
            Bias => epilogue.bias = Some(bias(d.rows())),
            SumOfResult => epilogue.bias_gradient = Some((BiasGradient::OfResult, bias(d.rows()))),
            SumOfA => epilogue.bias_gradient = Some((BiasGradient::OfA, bias(d.rows()))),
            SumOfB => epilogue.bias_gradient = Some((BiasGradient::OfB, bias(d.columns()))),
            Auxiliary | Gradient => {}
        }
    }
    let single = |key, name| pointer(operation, key, name, Format::F32.real()).optional();
    let scales = [
        (single(product::A_SCALE_POINTER, "a_scale"), product::A_SCALE_MODE, Side::Left, d.rows()),
        (single(product::B_SCALE_POINTER, "b_scale"), product::B_SCALE_MODE, Side::Right, d.columns()),
    ];
    for (buffer, mode, side, len) in scales {
        let is_vector = ScaleMode::of(operation.word_or(mode, 0))?;
        epilogue.scales.extend(buffer.map(|it| {
            if is_vector { Scale::Diagonal(side, it.array(len).into()) } else { Scale::Whole(it) }
        }));
    }
    epilogue.c_scales.extend(single(product::C_SCALE_POINTER, "c_scale").map(Scale::Whole));
    epilogue.d_scale = single(product::D_SCALE_POINTER, "d_scale").map(Scale::Whole);
    epilogue.maximum = single(product::AMAX_D_POINTER, "amax_d");
    Ok(epilogue)
}

impl Cx<'_> {
    pub(super) fn matmul(
        &mut self,
        operation: &Object,
        factors: [Slot; 2],
        buffers: [Buffer; 4],
        layouts: [&Descriptor; 4],
    ) -> Result<Gemm> {
        let mut gemm = bare(operation, buffers, layouts)?;
        let mut epilogue = epilogue(operation, &gemm)?;
        let element = DataType::of(operation.word(product::SCALE_TYPE)?)?;
        let places = PointerMode::of(operation.word_or(product::POINTER_MODE, 0))?;
        let alpha_stride = operation.word_or(product::ALPHA_VECTOR_BATCH_STRIDE, 0) as i64;
        let targets = [
            (&mut gemm.alpha, &mut epilogue.scales, alpha_stride),
            (&mut gemm.beta, &mut epilogue.c_scales, 0),
        ];
        for ((factor, scales, stride), (pointer, place)) in
            targets.into_iter().zip(factors.into_iter().zip(places))
        {
            self.scalars_are_on_device = place == Place::Device;
            match place {
                Place::Host | Place::Device => *factor = self.scalar_of(pointer, element)?,
                Place::Zero => *factor = Scalar::ZERO,
                Place::Rows => scales.push(Scale::Diagonal(
                    Side::Left,
                    pointer.on_device(element).array(gemm.d.first.rows()).strided(stride),
                )),
            }
        }
        ensure(epilogue.bias.iter().all(|bias| !bias.first.buffer.is_null()))?;
        if !epilogue.is_empty() {
            if gemm.d.first.element().is_complex {
                return unsupported("with an epilogue for complex matrices");
            }
            gemm.epilogue = Some(Box::new(epilogue));
        }
        Ok(gemm)
    }

    /// `cublasLtMatrixTransform`: adds two scaled matrices into `c`. Each of `given` is a factor, a matrix and its
    /// layout.
    pub(super) fn transform(
        &mut self,
        operation: &Object,
        given: [(Slot, Buffer, Option<Descriptor>); 2],
        c: Buffer,
        layout: &Object,
    ) -> Result<Work> {
        let c = batch(c, layout, 0)?;
        let count = batch_count(layout)?;
        let element = DataType::of(operation.word(transform::SCALE_TYPE)?)?;
        self.scalars_are_on_device = operation.word_or(transform::POINTER_MODE, 0) != 0;
        let mut terms = Vec::new();
        for ((factor, buffer, layout), key) in given.into_iter().zip([transform::TRANSA, transform::TRANSB]) {
            if factor.word == 0 {
                continue;
            }
            let Some(layout) = layout else { continue };
            let term = batch(buffer, &layout, operation.word_or(key, 0))?;
            ensure(term.first.lens() == c.first.lens())?;
            terms.push((self.scalar_of(factor, element)?, term));
        }
        Ok(work(move |memory| blas::add(memory, &terms, &c, count)))
    }
}
