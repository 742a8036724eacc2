//! Checks the tables against the Khronos headers and the system's ICD loader.

use std::collections::BTreeSet;
use std::process::Command;

use object::{Object, ObjectSymbol};
use rewarp_testing::{run, tool};

use crate::{calls, constants, functions};

const HEADER: &str =
    "#define CL_TARGET_OPENCL_VERSION 300\n#define CL_USE_DEPRECATED_OPENCL_1_0_APIS\n#include <CL/cl.h>\n";

fn compile(source: &str, flag: &str) -> String {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, [HEADER, source].concat()).unwrap();
    run(Command::new(tool("gcc")).arg(flag).arg(file.path())).success().stdout.clone()
}

#[test]
fn constants_agree() {
    let assertions = constants::ALL
        .iter()
        .map(|(name, value)| format!("_Static_assert({name} == {value}, \"{name}\");\n"));
    compile(&format!("#include <CL/cl_ext.h>\n{}", assertions.collect::<String>()), "-fsyntax-only");
}

#[test]
fn an_images_description_is_laid_out_as_in_the_header() {
    macro_rules! offsets {
        ($($field:ident),*) => { [$((stringify!($field), std::mem::offset_of!(calls::ImageDesc, $field))),*] };
    }
    let offsets = offsets!(
        image_type,
        image_width,
        image_height,
        image_depth,
        image_array_size,
        image_row_pitch,
        image_slice_pitch,
        num_mip_levels,
        num_samples,
        buffer
    );
    let assertions = offsets.map(|(field, offset)| {
        format!("_Static_assert(offsetof(cl_image_desc, {field}) == {offset}, \"\");\n")
    });
    compile(&assertions.concat(), "-fsyntax-only");
}

#[test]
fn every_function_of_the_header_has_one_row() {
    let header = compile("", "-E");
    let calls = header.split('(').filter_map(|before| before.rsplit([' ', '\n']).next());
    let mut declared: Vec<_> = calls.filter(|name| name.starts_with("cl") && !name.contains('_')).collect();
    let mut rows: Vec<_> = calls::rows().flat_map(|row| row.names).copied().collect();
    declared.sort();
    rows.sort();
    assert_eq!(rows, declared);
}

#[test]
fn the_stand_in_exports_all_that_the_loader_does() {
    let path = run(Command::new(tool("gcc")).arg("-print-file-name=libOpenCL.so")).success().stdout.clone();
    let bytes = std::fs::read(path.trim()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let real = file.dynamic_symbols().filter(|it| it.is_definition()).filter_map(|it| it.name().ok());
    assert_eq!(
        functions().map(|it| it.0).collect::<BTreeSet<_>>(),
        real.filter(|name| name.starts_with("cl")).collect()
    );
}

#[test]
fn support_page() {
    let names = functions().map(|(name, _)| (name, calls::find(name).is_some()));
    rewarp_testing::expect_support_page("opencl", "OpenCL functions", names);
}
