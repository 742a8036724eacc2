//! cuDNN's descriptors of tensors and filters, and how they become the operands of routines.

use rewarp_routines::Format::{BF16, F16, F32, F64, I8, I32, U8};
use rewarp_routines::{Axis, Buffer, Element, Operand};

use crate::context::Cx;
use crate::error::{Result, ensure, size};
use crate::object::Object;
use crate::parameters::*;

pub const TYPE: &str = "type";
pub const SIZES: &str = "sizes";
pub const STRIDES: &str = "strides";
pub const FORMAT: &str = "format";
const MOST_AXES: usize = 8;

enumerations! {
    TensorType: Element {
        CUDNN_DATA_FLOAT = 0 => F32.real(),
        CUDNN_DATA_DOUBLE = 1 => F64.real(),
        CUDNN_DATA_HALF = 2 => F16.real(),
        CUDNN_DATA_INT8 = 3 => I8.real(),
        CUDNN_DATA_INT32 = 4 => I32.real(),
        CUDNN_DATA_UINT8 = 6 => U8.real(),
        CUDNN_DATA_BFLOAT16 = 9 => BF16.real(),
    }
    TensorFormat: bool {
        CUDNN_TENSOR_NCHW = 0 => false,
        CUDNN_TENSOR_NHWC = 1 => true,
    }
}

calls! { cx;
    "cudnnSetTensor4dDescriptor"(tensor: Desc, format: Int32, element: Int32, n: Int32, c: Int32, h: Int32, w: Int32) =>
        cx.set_packed(&tensor, element, format, &[n, c, h, w]);
    "cudnnSetFilter4dDescriptor"(filter: Desc, element: Int32, format: Int32, k: Int32, c: Int32, h: Int32, w: Int32) =>
        cx.set_packed(&filter, element, format, &[k, c, h, w]);
    "cudnnSetTensorNdDescriptorEx"(tensor: Desc, format: Int32, element: Int32, count: Size, sizes: Host) =>
        cx.ints(sizes, count).and_then(|sizes| cx.set_packed(&tensor, element, format, &sizes));
    "cudnnSetFilterNdDescriptor"(filter: Desc, element: Int32, format: Int32, count: Size, sizes: Host) =>
        cx.ints(sizes, count).and_then(|sizes| cx.set_packed(&filter, element, format, &sizes));
    "cudnnSetTensor4dDescriptorEx"(tensor: Desc, element: Int32, n: Int32, c: Int32, h: Int32, w: Int32,
        n_stride: Int32, c_stride: Int32, h_stride: Int32, w_stride: Int32) =>
        cx.set_tensor(&tensor, element, &[n, c, h, w], &[n_stride, c_stride, h_stride, w_stride]);
    "cudnnSetTensorNdDescriptor"(tensor: Desc, element: Int32, count: Size, sizes: Host, strides: Host) => {
        let sizes = cx.ints(sizes, count)?;
        let strides = cx.ints(strides, count)?;
        cx.set_tensor(&tensor, element, &sizes, &strides)
    };

    "cudnnGetTensor4dDescriptor"(tensor: Desc, element: Host, n: Host, c: Host, h: Host, w: Host,
        n_stride: Host, c_stride: Host, h_stride: Host, w_stride: Host) => {
        let values = [tensor.ints(TYPE)?, tensor.ints(SIZES)?, tensor.ints(STRIDES)?].concat();
        cx.put_each(&[element, n, c, h, w, n_stride, c_stride, h_stride, w_stride], &values)
    };
    "cudnnGetFilter4dDescriptor"(filter: Desc, element: Host, format: Host, k: Host, c: Host, h: Host, w: Host) =>
        cx.put_each(&[element, format, k, c, h, w], &[filter.ints(TYPE)?, filter.ints(FORMAT)?, filter.ints(SIZES)?].concat());
    "cudnnGetTensorNdDescriptor"(tensor: Desc, room: Size, element: Host, count: Host, sizes: Host, strides: Host) => {
        let own = tensor.ints(SIZES).unwrap_or_default();
        cx.put_each(&[element, count], &[tensor.int(TYPE).unwrap_or(0), own.len() as i64])?;
        cx.put_ints(sizes, room, &own)?;
        cx.put_ints(strides, room, &tensor.ints(STRIDES).unwrap_or_default())
    };
    "cudnnGetFilterNdDescriptor"(filter: Desc, room: Size, element: Host, format: Host, count: Host, sizes: Host) => {
        let own = filter.ints(SIZES)?;
        cx.put_each(&[element, format, count], &[filter.int(TYPE)?, filter.int(FORMAT)?, own.len() as i64])?;
        cx.put_ints(sizes, room, &own)
    };
    "cudnnGet{Tensor,Filter}SizeInBytes"(tensor: Desc, out: Host) => {
        let reaches = tensor.ints(SIZES)?.into_iter().zip(tensor.ints(STRIDES)?).map(|(len, stride)| (len - 1).saturating_mul(stride));
        let bytes = TensorType::of(tensor.word(TYPE)?)?.bytes() as i64;
        cx.put(out, reaches.fold(1, i64::saturating_add).saturating_mul(bytes))
    };
}

/// A tensor as an operand of routines. The axes are reversed, since cuDNN lists the batch first and the routines last.
pub fn operand(buffer: Buffer, element: u64, sizes: &[i64], strides: &[i64]) -> Result<Operand> {
    ensure(
        sizes.len() == strides.len()
            && (1..=MOST_AXES).contains(&sizes.len())
            && sizes.iter().all(|&len| len > 0),
    )?;
    let axes = sizes.iter().zip(strides).rev().map(|(&len, &stride)| Ok(Axis { len: size(len)?, stride }));
    Ok(buffer.of(TensorType::of(element)?).tensor(axes.collect::<Result<_>>()?))
}

pub fn tensor(descriptor: &Object, buffer: Buffer) -> Result<Operand> {
    operand(buffer, descriptor.word(TYPE)?, &descriptor.ints(SIZES)?, &descriptor.ints(STRIDES)?)
}

/// A descriptor's sizes in the routines' order, the innermost first.
pub fn lens(descriptor: &Object) -> Result<Vec<usize>> {
    Ok(descriptor.sizes(SIZES)?.into_iter().rev().collect())
}

/// The reverse of [`lens`].
pub fn sizes(lens: &[usize]) -> Vec<i64> {
    lens.iter().rev().map(|&len| len as i64).collect()
}

impl Cx<'_> {
    fn set_tensor(&mut self, tensor: &Descriptor, element: i64, sizes: &[i64], strides: &[i64]) -> Result {
        TensorType::of(element as u64)?;
        ensure((1..=MOST_AXES).contains(&sizes.len()) && sizes.iter().all(|&len| len > 0))?;
        self.edit(tensor).set_int(TYPE, element).set_ints(SIZES, sizes).set_ints(STRIDES, strides);
        Ok(())
    }

    pub(super) fn set_packed(
        &mut self,
        tensor: &Descriptor,
        element: i64,
        format: i64,
        sizes: &[i64],
    ) -> Result {
        let mut inward: Vec<usize> = (0..sizes.len()).collect();
        if TensorFormat::of(format as u64)? && sizes.len() > 1 {
            inward[1..].rotate_left(1);
        }
        let mut strides = vec![0; sizes.len()];
        let mut stride = 1_i64;
        for &axis in inward.iter().rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(sizes[axis]);
        }
        self.set_tensor(tensor, element, sizes, &strides)?;
        self.set(tensor, &[(FORMAT, format)]);
        Ok(())
    }
}
