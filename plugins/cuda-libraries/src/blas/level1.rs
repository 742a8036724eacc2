//! cuBLAS's level 1: the functions on vectors, such as `dot` and `axpy`.

use rewarp_routines::blas::{self, Extreme, Reduction};
use rewarp_routines::{Buffer, Element, Format, Operand};

use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, Status};
use crate::parameters::*;
use crate::row::{Work, work};

calls! { c;
    "cublas{S,D,Sc,Dz}nrm2_v2"(handle: Handle, n: Int, x: Device, incx: Int, result: Either) =>
        c.reduce(&handle, Reduction::Norm, forward(x, n, incx), result, c.element.format.real());
    "cublasNrm2Ex"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, result: Either, rtype: DataType, compute: DataType) =>
        c.reduce(&handle, Reduction::Norm, forward(x.of(xtype), n, incx), result, rtype);
    "cublas{S,D,Sc,Dz}asum_v2"(handle: Handle, n: Int, x: Device, incx: Int, result: Either) =>
        c.reduce(&handle, Reduction::AbsoluteSum, forward(x, n, incx), result, c.element.format.real());
    "cublasAsumEx"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, result: Either, rtype: DataType, compute: DataType) =>
        c.reduce(&handle, Reduction::AbsoluteSum, forward(x.of(xtype), n, incx), result, rtype);
    "cublasI{s,d,c,z}amax_v2" | "cublasI{s,d,c,z}amin_v2"(handle: Handle, n: Int, x: Device, incx: Int, result: Either) =>
        c.position(&handle, forward(x, n, incx), result);
    "cublasIamaxEx" | "cublasIaminEx"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, result: Either) =>
        c.position(&handle, forward(x.of(xtype), n, incx), result);
    "cublas{S,D}dot_v2" | "cublas{C,Z}dotu_v2" | "cublas{C,Z}dotc_v2"
        (handle: Handle, n: Int, x: Device, incx: Int, y: Device, incy: Int, result: Either) =>
        c.dot(&handle, vector(x, n, incx), vector(y, n, incy), result, c.element);
    "cublasDotEx" | "cublasDotcEx"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, y: Device, ytype: DataType, incy: Int,
        result: Either, rtype: DataType, compute: DataType) =>
        c.dot(&handle, vector(x.of(xtype), n, incx), vector(y.of(ytype), n, incy), result, rtype);

    "cublas{S,D,C,Z}scal_v2"(handle: Handle, n: Int, alpha: Either, x: Device, incx: Int) => c.scale(alpha, c.element, forward(x, n, incx));
    "cublas{Cs,Zd}scal_v2"(handle: Handle, n: Int, alpha: Either, x: Device, incx: Int) =>
        c.scale(alpha, c.element.format.real(), forward(x, n, incx));
    "cublasScalEx"(handle: Handle, n: Int, alpha: Either, atype: DataType, x: Device, xtype: DataType, incx: Int, compute: DataType) =>
        c.scale(alpha, atype, forward(x.of(xtype), n, incx));
    "cublas{S,D,C,Z}axpy_v2"(handle: Handle, n: Int, alpha: Either, x: Device, incx: Int, y: Device, incy: Int) =>
        c.axpy(alpha, c.element, vector(x, n, incx), vector(y, n, incy));
    "cublasAxpyEx"(handle: Handle, n: Int, alpha: Either, atype: DataType, x: Device, xtype: DataType, incx: Int,
        y: Device, ytype: DataType, incy: Int, compute: DataType) =>
        c.axpy(alpha, atype, vector(x.of(xtype), n, incx), vector(y.of(ytype), n, incy));
    "cublas{S,D,C,Z}copy_v2" | "cublas{S,D,C,Z}swap_v2"(handle: Handle, n: Int, x: Device, incx: Int, y: Device, incy: Int) =>
        c.copy_or_swap(vector(x, n, incx), vector(y, n, incy));
    "cublasCopyEx" | "cublasSwapEx"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, y: Device, ytype: DataType, incy: Int) =>
        c.copy_or_swap(vector(x.of(xtype), n, incx), vector(y.of(ytype), n, incy));

    "cublas{S,D,C,Z}rot_v2"(handle: Handle, n: Int, x: Device, incx: Int, y: Device, incy: Int, cosine: Either, sine: Either) =>
        c.rotate(vector(x, n, incx), vector(y, n, incy), cosine, sine, c.element);
    "cublas{Cs,Zd}rot_v2"(handle: Handle, n: Int, x: Device, incx: Int, y: Device, incy: Int, cosine: Either, sine: Either) =>
        c.rotate(vector(x, n, incx), vector(y, n, incy), cosine, sine, c.element.format.real());
    "cublasRotEx"(handle: Handle, n: Int, x: Device, xtype: DataType, incx: Int, y: Device, ytype: DataType, incy: Int,
        cosine: Either, sine: Either, cstype: DataType, compute: DataType) =>
        c.rotate(vector(x.of(xtype), n, incx), vector(y.of(ytype), n, incy), cosine, sine, cstype);
    "cublas{S,D}rotm_v2"(handle: Handle, n: Int, x: Device, incx: Int, y: Device, incy: Int, param: Either) => {
        let parameters = c.scalars(param, c.element, 5)?.try_into().map_err(|_| INVALID)?;
        work(move |memory| blas::rotate_modified(memory, &vector(x, n, incx), &vector(y, n, incy), parameters))
    };
    "cublas{S,D,C,Z}rotg_v2"(handle: Handle, a: Either, b: Either, cosine: Either, sine: Either) => c.make_rotation([a, b, cosine, sine]);
}

/// A length below zero counts as zero.
fn vector(buffer: Buffer, len: i64, increment: i64) -> Operand {
    buffer.vector(len.max(0) as usize, increment)
}

/// The operand of a function of one vector. BLAS takes that vector to be empty unless its increment is positive.
fn forward(buffer: Buffer, len: i64, increment: i64) -> Operand {
    vector(buffer, if increment > 0 { len } else { 0 }, increment)
}

impl Cx<'_> {
    fn reduce(
        &mut self,
        handle: &Descriptor,
        reduction: Reduction,
        x: Operand,
        result: Slot,
        element: Element,
    ) -> Result<Work> {
        let result = self.result(handle, result, element)?;
        Ok(work(move |memory| blas::reduce(memory, &reduction, &x, result)))
    }

    fn position(&mut self, handle: &Descriptor, x: Operand, result: Slot) -> Result<Work> {
        let extreme = if self.is_named("amax") { Extreme::Largest } else { Extreme::Least };
        let format = if self.function.is_wide { Format::I64 } else { Format::I32 };
        self.reduce(handle, Reduction::Position(extreme), x, result, format.real())
    }

    fn dot(
        &mut self,
        handle: &Descriptor,
        mut x: Operand,
        y: Operand,
        result: Slot,
        element: Element,
    ) -> Result<Work> {
        // The routine conjugates `x`, as `dotc` does. For the other forms, conjugating it here too cancels that.
        x.is_conjugate = !self.is_named("otc");
        self.reduce(handle, Reduction::InnerProduct(y), x, result, element)
    }

    fn scale(&mut self, alpha: Slot, element: Element, x: Operand) -> Result<Work> {
        let alpha = self.scalar_of(alpha, element)?;
        Ok(work(move |memory| blas::scale(memory, alpha, &x)))
    }

    fn axpy(&mut self, alpha: Slot, element: Element, x: Operand, y: Operand) -> Result<Work> {
        let alpha = self.scalar_of(alpha, element)?;
        Ok(work(move |memory| blas::axpy(memory, alpha, &x, &y)))
    }

    fn copy_or_swap(&mut self, x: Operand, y: Operand) -> Result<Work> {
        if x.element() != y.element() {
            return Err(Status::NotSupported.into());
        }
        let routine = if self.is_named("wap") { blas::swap } else { blas::copy };
        Ok(work(move |memory| routine(memory, &x, &y)))
    }

    fn rotate(&mut self, x: Operand, y: Operand, cosine: Slot, sine: Slot, element: Element) -> Result<Work> {
        let cosine = self.scalar_of(cosine, element.format.real())?;
        let sine = self.scalar_of(sine, element)?;
        Ok(work(move |memory| blas::rotate(memory, &x, &y, cosine, sine)))
    }

    /// `rotg`. With pointers to the host it is computed at once, and gives the device no work.
    fn make_rotation(&mut self, pointers: [Slot; 4]) -> Result<Option<Work>> {
        let element = self.element;
        let elements = [element, element, element.format.real(), element];
        if self.scalars_are_on_device {
            let buffers = std::array::from_fn(|index| pointers[index].on_device(elements[index]));
            return Ok(Some(work(move |memory| blas::make_rotation(memory, buffers))));
        }
        let a = element.decode(&self.read(pointers[0], element.bytes())?);
        let b = element.decode(&self.read(pointers[1], element.bytes())?);
        for (index, value) in blas::givens(a, b, element.is_complex).into_iter().enumerate() {
            self.write(pointers[index], &elements[index].encode(value))?;
        }
        Ok(None)
    }
}
