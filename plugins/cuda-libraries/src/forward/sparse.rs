//! Passes a call of cuSPARSE on to the real library, with real descriptors of its matrices and vectors.

use rewarp_routines::Format;

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::error::{INVALID, Status};
use crate::object::Object;
use crate::sparse::descriptors::*;
use crate::sparse::triangular::ATTRIBUTES;
use crate::sparse::{LIBRARY, pivots};

/// The values of `cusparsePointerMode_t`.
const HOST_POINTERS: u64 = 0;
const DEVICE_POINTERS: u64 = 1;

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let handle = gpu.handle("cusparseCreate", Some("cusparseSetStream"))?;
    gpu.call("cusparseSetPointerMode", &[handle, call.has_device_scalars().into()])?;
    call.set("handle", handle);
    if call.has("info") {
        return find_pivots(gpu, call, handle);
    }
    let family = call.symbol.trim_end_matches("_solve");
    call.describe(|name, object| match name {
        "plan" => gpu.descriptor(&format!("{family}_createDescr"), &[], &format!("{family}_destroyDescr")),
        "vector" => sparse_vector(gpu, object),
        "x" | "y" => dense_vector(gpu, object),
        _ if object.has(ENTRIES) => sparse_matrix(gpu, object),
        _ if object.has(LEADING) => dense_matrix(gpu, object),
        _ => properties(gpu, object),
    })?;
    if call.has("plan") {
        let bytes = call.ask(gpu, &format!("{family}_bufferSize"))?;
        call.set("workspace", gpu.workspace(bytes)?);
        call.make_as(gpu, &format!("{family}_analysis"))?;
    } else if call.has("workspace") {
        let query = match call.symbol.split_once("sort") {
            Some((format, _)) => format!("{format}sort_bufferSizeExt"),
            None if call.has("dl") => format!("{}_bufferSizeExt", call.symbol),
            None => format!("{}_bufferSize", call.symbol),
        };
        let bytes = call.ask(gpu, &query)?;
        call.set("workspace", gpu.workspace(bytes)?);
    }
    call.make(gpu)
}

/// Makes a call that has an `info`, after an analysis of its own. Its first zero pivot goes to that info's word.
fn find_pivots(gpu: &mut Gpu<'_>, call: &mut Call<'_>, handle: u64) -> Result {
    // Such as `cusparseSbsrsv2`, `bsrsv2` and `Bsrsv2Info`.
    let family = call.symbol.trim_end_matches("_solve").trim_end_matches("_analysis");
    let method = family.get("cusparseS".len()..).ok_or(INVALID)?;
    let kind = format!("{}{}Info", method[..1].to_uppercase(), &method[1..]);
    call.describe(|name, object| match name {
        "info" => create(gpu, &kind, &kind, object, &[]),
        _ => properties(gpu, object),
    })?;
    let info = call.get("info")?;
    if let Some(mut boost) = pivots::boost(&*call.object("info")?) {
        let mut doubles = [boost.value.re, boost.value.im];
        let mut singles = doubles.map(|part| part as f32);
        let is_double = call.function.element.format == Format::F64;
        let value = if is_double { address(&mut doubles) } else { address(&mut singles) };
        gpu.call("cusparseSetPointerMode", &[handle, HOST_POINTERS])?;
        gpu.call(
            &format!("{family}_numericBoost"),
            &[handle, info, 1, address(&mut boost.tolerance), value],
        )?;
    }
    let position = call.object("info")?.word(pivots::FOUND_AT)?;
    let bytes = call.ask(gpu, &format!("{family}_bufferSize"))?;
    call.set("workspace", gpu.workspace(bytes)?);
    if !call.symbol.ends_with("_analysis") {
        call.make_as(gpu, &format!("{family}_analysis"))?;
    }
    call.make(gpu)?;
    gpu.call("cusparseSetPointerMode", &[handle, DEVICE_POINTERS])?;
    let (found, _) = LIBRARY.status(Status::ZeroPivot);
    gpu.call_allowing(&format!("cusparseX{method}{}", pivots::FETCH), &[handle, info, position], found)
}

/// Makes a descriptor from these fields of an object.
fn create(gpu: &mut Gpu<'_>, kind: &str, family: &str, object: &Object, fields: &[&str]) -> Result<u64> {
    let arguments = fields.iter().map(|field| Ok(object.word(field)?)).collect::<Result<Vec<_>>>()?;
    gpu.descriptor(&format!("cusparseCreate{kind}"), &arguments, &format!("cusparseDestroy{family}"))
}

pub fn properties(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let descriptor = create(gpu, "MatDescr", "MatDescr", object, &[])?;
    gpu.call("cusparseSetMatIndexBase", &[descriptor, object.word_or(BASE, 0)])?;
    for (setter, key) in ["cusparseSetMatFillMode", "cusparseSetMatDiagType"].into_iter().zip(ATTRIBUTES) {
        if let Ok(value) = object.word(key) {
            gpu.call(setter, &[descriptor, value])?;
        }
    }
    Ok(descriptor)
}

fn dense_vector(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let [rows, _] = AXES;
    create(gpu, "DnVec", "DnVec", object, &[rows.len, VALUES, TYPE])
}

fn sparse_vector(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let [rows, _] = AXES;
    create(
        gpu,
        "SpVec",
        "SpVec",
        object,
        &[rows.len, ENTRIES, rows.pointer, VALUES, rows.element, BASE, TYPE],
    )
}

fn dense_matrix(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let [rows, columns] = AXES;
    let matrix =
        create(gpu, "DnMat", "DnMat", object, &[rows.len, columns.len, LEADING, VALUES, TYPE, ORDER])?;
    if let Ok(count) = object.word(BATCH) {
        gpu.call("cusparseDnMatSetStridedBatch", &[matrix, count, object.word(STRIDE)?])?;
    }
    Ok(matrix)
}

fn sparse_matrix(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let [rows, columns] = &AXES;
    let (kind, first, second) = match object.words(COMPRESSED)? {
        [] => ("Coo", rows, columns),
        [0] => ("Csr", rows, columns),
        _ => ("Csc", columns, rows),
    };
    let mut fields =
        vec![rows.len, columns.len, ENTRIES, first.pointer, second.pointer, VALUES, first.element];
    if kind != "Coo" {
        fields.push(second.element);
    }
    fields.extend([BASE, TYPE]);
    let matrix = create(gpu, kind, "SpMat", object, &fields)?;
    for (attribute, key) in (0..).zip(ATTRIBUTES) {
        if let Ok(mut value) = object.word(key) {
            gpu.call(
                "cusparseSpMatSetAttribute",
                &[matrix, attribute, address(&mut value), size_of::<u32>() as u64],
            )?;
        }
    }
    if let Ok(count) = object.word(BATCH) {
        let mut arguments = vec![matrix, count];
        arguments.extend(object.word(OFFSET_STRIDE));
        arguments.push(object.word(STRIDE)?);
        gpu.call(&format!("cusparse{kind}SetStridedBatch"), &arguments)?;
    }
    Ok(matrix)
}
