//! Passes a call of cuSPARSE on to the real library, with real descriptors of its matrices and vectors.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::object::Object;
use crate::sparse::descriptors::*;
use crate::sparse::triangular::ATTRIBUTES;

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let handle = gpu.handle("cusparseCreate", Some("cusparseSetStream"))?;
    gpu.call("cusparseSetPointerMode", &[handle, call.has_device_scalars().into()])?;
    call.set("handle", handle);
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

/// Makes a descriptor from these fields of an object.
fn create(gpu: &mut Gpu<'_>, kind: &str, family: &str, object: &Object, fields: &[&str]) -> Result<u64> {
    let arguments = fields.iter().map(|field| Ok(object.word(field)?)).collect::<Result<Vec<_>>>()?;
    gpu.descriptor(&format!("cusparseCreate{kind}"), &arguments, &format!("cusparseDestroy{family}"))
}

fn properties(gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
    let descriptor = create(gpu, "MatDescr", "MatDescr", object, &[])?;
    gpu.call("cusparseSetMatIndexBase", &[descriptor, object.word_or(BASE, 0)])?;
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
