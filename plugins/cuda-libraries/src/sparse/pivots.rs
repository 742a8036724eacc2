//! cuSPARSE's functions that find zero pivots: incomplete factorisations, and triangular solves in the BSR format.
//!
//! Each leaves the place of the first zero pivot in a word of device memory that belongs to its *info*.
//! `zeroPivot` waits for it, and fetches it.

use rewarp_routines::sparse::{Blocks, Boost, Factorization, Pivots, Sparse, SparseSolve};
use rewarp_routines::{Buffer, Complex, Format, Operand, Operation};
use rewarp_schema::HostAddr;

use super::blocks::IsByRows;
use super::conversions::{compressed, listed, matrix};
use super::descriptors::base;
use super::triangular::{is_unit, triangle};
use crate::blas::{Trans, operated};
use crate::context::{Cx, Program, Slot};
use crate::error::{INVALID, Result, Status, ensure, unsupported};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};
use crate::session::{Copy, Libraries, Runtime};

/// The end of the names of the functions that fetch a pivot's place.
pub const FETCH: &str = "_zeroPivot";
/// The size of that place. It is also what a query for a workspace gets, since zero may be taken for a failure.
const POSITION_BYTES: u32 = 4;
/// An info's fields for the address of its word, and for the word on the host that it is copied to.
pub const FOUND_AT: &str = "pivot_at";
const COPIED_TO: &str = "pivot_copy";
/// An info's field for a boost: the bits of its tolerance, and of its value's real and imaginary parts.
const BOOST: &str = "boost";

calls! { cx;
    "cusparseCreate{Csrilu02,Csric02,Bsrilu02,Bsric02,Bsrsv2,Bsrsm2}Info"(out: Host) => cx.create(out, Object::default());
    "cusparseDestroy{Csrilu02,Csric02,Bsrilu02,Bsric02,Bsrsv2,Bsrsm2}Info"(info: MaybeDesc) => info.map(|info| cx.destroy_info(&info));
    #[Query] "cusparseX{csrilu02,csric02,bsrilu02,bsric02,bsrsv2,bsrsm2}_zeroPivot"(handle: Handle, info: Desc, position: Either) =>
        cx.fetch_pivot(&info, position);
    "cusparse{S,D,C,Z}csrilu02_numericBoost" | "cusparse{S,D,C,Z}bsrilu02_numericBoost"
        (handle: Handle, info: Desc, is_enabled: Int32, tolerance: Host, value: Host) => cx.set_boost(&info, is_enabled != 0, tolerance, value);

    "cusparse{S,D,C,Z}csrilu02_bufferSize" | "cusparse{S,D,C,Z}csric02_bufferSize"(handle: Handle, m: Size, nnz: Size, a: Desc, values: Device,
        offsets: Device, columns: Device, info: Desc, out: Host) => cx.put(out, POSITION_BYTES);
    "cusparse{S,D,C,Z}csrilu02_analysis" | "cusparse{S,D,C,Z}csric02_analysis" | "cusparse{S,D,C,Z}csrilu02" | "cusparse{S,D,C,Z}csric02"
        (handle: Handle, m: Size, nnz: Size, a: Desc, values: Device, offsets: Device, columns: Device, info: Desc, policy: Int32, workspace: Device) =>
        cx.factorize(square(&a, m, nnz, [offsets, columns, values], Blocks::NUMBERS)?, &info);
    "cusparse{S,D,C,Z}bsrilu02_bufferSize" | "cusparse{S,D,C,Z}bsric02_bufferSize"(handle: Handle, is_by_rows: IsByRows, mb: Size, nnzb: Size,
        a: Desc, values: Device, offsets: Device, columns: Device, side: Size, info: Desc, out: Host) => cx.put(out, POSITION_BYTES);
    "cusparse{S,D,C,Z}bsrilu02_analysis" | "cusparse{S,D,C,Z}bsric02_analysis" | "cusparse{S,D,C,Z}bsrilu02" | "cusparse{S,D,C,Z}bsric02"
        (handle: Handle, is_by_rows: IsByRows, mb: Size, nnzb: Size, a: Desc, values: Device, offsets: Device, columns: Device, side: Size,
        info: Desc, policy: Int32, workspace: Device) =>
        cx.factorize(square(&a, mb, nnzb, [offsets, columns, values], Blocks { side, is_by_rows })?, &info);

    "cusparse{S,D,C,Z}bsrsv2_bufferSize"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, mb: Size, nnzb: Size, a: Desc, values: Device,
        offsets: Device, columns: Device, side: Size, info: Desc, out: Host) => cx.put(out, POSITION_BYTES);
    "cusparse{S,D,C,Z}bsrsm2_bufferSize"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, op_b: Trans, mb: Size, n: Size, nnzb: Size, a: Desc,
        values: Device, offsets: Device, columns: Device, side: Size, info: Desc, out: Host) => cx.put(out, POSITION_BYTES);
    "cusparse{S,D,C,Z}bsrsv2_analysis"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, mb: Size, nnzb: Size, a: Desc, values: Device,
        offsets: Device, columns: Device, side: Size, info: Desc, policy: Int32, workspace: Device) =>
        analyze(&a, cx.pivots(square(&a, mb, nnzb, [offsets, columns, values], Blocks { side, is_by_rows })?, &info)?);
    "cusparse{S,D,C,Z}bsrsm2_analysis"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, op_b: Trans, mb: Size, n: Size, nnzb: Size, a: Desc,
        values: Device, offsets: Device, columns: Device, side: Size, info: Desc, policy: Int32, workspace: Device) =>
        analyze(&a, cx.pivots(square(&a, mb, nnzb, [offsets, columns, values], Blocks { side, is_by_rows })?, &info)?);
    "cusparse{S,D,C,Z}bsrsv2_solve"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, mb: Size, nnzb: Size, alpha: Either, a: Desc, values: Device,
        offsets: Device, columns: Device, side: Size, info: Desc, b: Device, result: Device, policy: Int32, workspace: Device) => {
        let pivots = cx.pivots(square(&a, mb, nnzb, [offsets, columns, values], Blocks { side, is_by_rows })?, &info)?;
        cx.block_solve(&a, pivots, op_a, alpha, [b, result].map(|it| it.matrix(pivots.a.order(), 1, 0)))
    };
    "cusparse{S,D,C,Z}bsrsm2_solve"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, op_b: Trans, mb: Size, n: Size, nnzb: Size, alpha: Either,
        a: Desc, values: Device, offsets: Device, columns: Device, side: Size, info: Desc, b: Device, ldb: Size, result: Device, ldx: Size,
        policy: Int32, workspace: Device) => {
        ensure(op_b != Operation::Adjoint)?;
        let pivots = cx.pivots(square(&a, mb, nnzb, [offsets, columns, values], Blocks { side, is_by_rows })?, &info)?;
        let shape = [pivots.a.order(), n];
        cx.block_solve(&a, pivots, op_a, alpha, [operated(b, op_b, shape, ldb)?, operated(result, op_b, shape, ldx)?])
    };
}

/// A matrix by compressed rows. Its `order` and its `entries` count blocks.
pub fn square(
    properties: &Object,
    order: usize,
    entries: usize,
    [offsets, columns, values]: [Buffer; 3],
    blocks: Blocks,
) -> Result<Sparse> {
    ensure(blocks.side > 0)?;
    let base = base(properties)?;
    let sparse = matrix(compressed(offsets, order, base), listed(columns, order, base), entries, values);
    Ok(Sparse { blocks, ..sparse })
}

/// The search for a zero on a triangle's diagonal. A diagonal of ones has none.
fn search(properties: &Object, pivots: Pivots, needs_values: bool) -> Result<Work> {
    if is_unit(properties)? {
        return Ok(work(move |memory| pivots.report(memory, None)));
    }
    Ok(work(move |memory| pivots.search(memory, needs_values)))
}

fn analyze(properties: &Object, pivots: Pivots) -> Result<Work> {
    search(properties, pivots, false)
}

pub fn boost(info: &Object) -> Option<Boost> {
    let words = <[u64; 3]>::try_from(info.words(BOOST).ok()?).ok()?;
    let [tolerance, real, imaginary] = words.map(f64::from_bits);
    Some(Boost { tolerance, value: Complex::new(real, imaginary) })
}

impl Cx<'_> {
    fn pivots(&mut self, a: Sparse, info: &Descriptor) -> Result<Pivots> {
        let mut address = info.word(FOUND_AT).ok();
        if let Some(Program { runtime, libraries }) = &mut self.program
            && address.is_none()
        {
            let word = match libraries.spare_pivots.entry(self.stream).or_default().pop() {
                Some(word) if runtime.is_allocated(word) => word,
                _ => runtime.allocate(POSITION_BYTES.into())?,
            };
            self.set_and_record(info, FOUND_AT, word);
            address = Some(word);
        }
        let stream = self.stream;
        self.edit(info).set(STREAM, stream);
        Ok(Pivots { a, first_zero: Buffer::new(FOUND_AT, address.ok_or(INVALID)?, Format::I32.real()) })
    }

    /// Keeps the info's word for a later one in the same stream, whose work cannot race with this one's.
    fn destroy_info(&mut self, info: &Descriptor) -> Result {
        if let (Ok(stream), Ok(word)) = (info.word(STREAM), info.word(FOUND_AT)) {
            self.program()?.libraries.spare_pivots.entry(stream).or_default().push(word);
        }
        self.destroy(info.slot)
    }

    fn factorize(&mut self, a: Sparse, info: &Descriptor) -> Result<Work> {
        let pivots = self.pivots(a, info)?;
        if self.is_named("analysis") {
            return Ok(work(move |memory| pivots.search(memory, false)));
        }
        let factorization =
            if self.is_named("ilu") { Factorization::Lu(boost(info)) } else { Factorization::Cholesky };
        Ok(work(move |memory| pivots.factorize(memory, factorization)))
    }

    fn block_solve(
        &mut self,
        properties: &Object,
        pivots: Pivots,
        operation: Operation,
        alpha: Slot,
        [b, x]: [Operand; 2],
    ) -> Result<Work> {
        let solve = SparseSolve {
            alpha: self.scalar(alpha)?,
            a: pivots.a.apply(operation),
            triangle: triangle(properties, operation)?,
            is_unit: is_unit(properties)?,
            b,
            x,
        };
        let search = search(properties, pivots, true)?;
        Ok(work(move |memory| {
            solve.run(memory)?;
            search(memory)
        }))
    }

    fn set_boost(&mut self, info: &Descriptor, is_enabled: bool, tolerance: Slot, value: Slot) -> Result {
        if !is_enabled {
            self.edit(info).0.remove(BOOST);
            return Ok(());
        }
        if self.scalars_are_on_device {
            return unsupported("with the device's pointer mode");
        }
        let tolerance = self.array::<u64>(tolerance, 1)?[0];
        let bytes = self.read(value, self.element.bytes())?;
        let value = self.element.decode(&bytes);
        self.edit(info).set_words(BOOST, [tolerance, value.re.to_bits(), value.im.to_bits()]);
        Ok(())
    }

    /// The status depends on the position, so that is copied to the host in either pointer mode.
    fn fetch_pivot(&mut self, info: &Descriptor, position: Slot) -> Result {
        let from = info.word(FOUND_AT)?;
        let stream = self.stream;
        let is_on_device = self.scalars_are_on_device;
        let mut on_host = position.word;
        if is_on_device {
            let runtime = &mut self.program()?.runtime;
            runtime.copy(Copy::of(from, position.word, POSITION_BYTES.into()), Some(stream))?;
            on_host = match info.word(COPIED_TO) {
                Ok(word) => word,
                Err(_) => runtime.host().reserve(POSITION_BYTES.into())?.0,
            };
            self.edit(info).set(COPIED_TO, on_host);
        }
        let Program { runtime, libraries } = self.program()?;
        libraries.awaited_pivots.insert(runtime.host().tid(), HostAddr(on_host));
        runtime.copy(Copy::of(from, on_host, POSITION_BYTES.into()), Some(stream))?;
        runtime.synchronize(stream)?;
        libraries.pivot_status(&mut **runtime)
    }
}

impl Libraries {
    /// What `zeroPivot` returns, once its wait is over.
    pub(crate) fn pivot_status(&mut self, runtime: &mut dyn Runtime) -> Result {
        let at = self.awaited_pivots.remove(&runtime.host().tid()).ok_or(INVALID)?;
        let mut bytes = [0; POSITION_BYTES as usize];
        runtime.host().read(at, &mut bytes)?;
        if i32::from_le_bytes(bytes) < 0 { Ok(()) } else { Err(Status::ZeroPivot.into()) }
    }
}
