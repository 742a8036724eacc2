//! Checks the tables against NVIDIA's own headers and runtime library.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSymbol};
use rewarp_api::plugin::Export;
use rewarp_testing::{cuda_home, python_packages, run, tool};

use crate::error::Code;
use crate::machine::{Machine, PROPERTIES};
use crate::names::{self, Name};

fn releases() -> [(u32, &'static str, PathBuf); 2] {
    [
        (12, "libcudart.so.12", python_packages("cu12").join("nvidia/cuda_runtime")),
        (13, "libcudart.so.13", cuda_home()),
    ]
}

/// Builds and runs C++ statements against a release's headers and library.
fn evaluate(home: &Path, soname: &str, statements: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let headers = ["cstddef", "cstdio", "cuda.h", "cuda_runtime_api.h", "fatbinary_section.h"]
        .map(|it| format!("#include <{it}>\n"))
        .concat();
    std::fs::write(folder.path().join("a.cc"), format!("{headers}int main() {{\n{statements}}}")).unwrap();
    let mut compile = Command::new(tool("g++"));
    compile.current_dir(&folder).arg("a.cc").arg(home.join("lib").join(soname));
    run(compile.arg("-I").arg(home.join("include")).arg("-I").arg(cuda_home().join("include"))).success();
    run(Command::new(folder.path().join("a.out")).env("LD_LIBRARY_PATH", home.join("lib")))
        .success()
        .stdout
        .clone()
}

#[test]
fn each_runtime_stand_in_exports_what_the_real_library_does() {
    let library = names::runtime();
    for (_, soname, home) in releases() {
        let bytes = std::fs::read(home.join("lib").join(soname)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let functions =
            file.dynamic_symbols().filter(|it| it.is_definition() && it.kind() == object::SymbolKind::Text);
        let real: BTreeSet<_> = functions.map(|it| it.name().unwrap()).collect();
        let ours = library.functions.iter().filter(|name| (library.export)(soname, name) != Export::Absent);
        assert_eq!(ours.map(String::as_str).collect::<BTreeSet<_>>(), real);
    }
}

#[test]
fn the_driver_stand_in_exports_all_that_the_header_declares() {
    let functions = names::driver().functions;
    for flags in [&[][..], &["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]] {
        let header = run(Command::new(tool("gcc"))
            .args(["-E", "-P"])
            .args(flags)
            .arg(cuda_home().join("include/cuda.h")));
        let exported = header.success().stdout.replace("inline CUresult", "");
        let declarations = exported.split("CUresult cu").skip(1);
        let declared: Vec<_> =
            declarations.map(|rest| format!("cu{}", rest.split(['(', ' ']).next().unwrap())).collect();
        let missing: Vec<_> = declared.iter().filter(|name| !functions.contains(name)).collect();
        assert!(declared.len() > 400 && missing.is_empty(), "{missing:?}");
    }
    assert_eq!(names::driver_symbol("cuCtxCreate", 12000, false).as_deref(), Ok("cuCtxCreate_v3"));
    assert_eq!(names::driver_symbol("cuMemcpyHtoD", 13000, true).as_deref(), Ok("cuMemcpyHtoD_v2_ptds"));
    assert_eq!(names::driver_symbol("cuLaunchKernelEx", 11000, false), Err(names::NoSymbol::InLaterRelease));
}

#[test]
fn each_row_names_real_functions_once() {
    let functions = [names::runtime().functions, names::driver().functions].concat();
    let mut unclaimed: BTreeSet<_> = functions.iter().map(|symbol| Name::parse(symbol).base).collect();
    let wrong: Vec<_> =
        crate::calls::rows().flat_map(|row| row.names).filter(|name| !unclaimed.remove(*name)).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn error_codes_agree() {
    let mut statements = String::new();
    let mut expected = String::new();
    for &code in Code::ALL {
        let name = code.name(false);
        let driver = code.name(true);
        writeln!(statements, r#"printf("%d %d %s\n", {name}, {driver}, cudaGetErrorString({name}));"#)
            .unwrap();
        writeln!(expected, "{} {} {}", code as u32, code.for_driver() as u32, code.text()).unwrap();
    }
    assert_eq!(evaluate(&cuda_home(), "libcudart.so.13", &statements), expected);
}

#[test]
fn device_attributes_have_their_numbers() {
    let claim =
        |(name, number): &(&str, usize)| format!("static_assert(CU_DEVICE_ATTRIBUTE_{name} == {number});\n");
    let statements: String = crate::machine::attribute::NAMED.iter().map(claim).collect();
    evaluate(&cuda_home(), "libcudart.so.13", &statements);
}

#[test]
fn device_properties_are_laid_out_as_in_both_releases() {
    let machine = Machine { attributes: (0..200).collect(), ..Machine::software(0) };
    for (release, soname, home) in releases() {
        let fields: BTreeMap<_, _> =
            PROPERTIES.iter().filter(|it| [0, release].contains(&it.3)).map(|it| (it.0, it.2)).collect();
        let print = |value: String| format!("printf(\"%zu\\n\", {value});\n");
        let offsets = fields.keys().map(|name| print(format!("offsetof(cudaDeviceProp, {name})")));
        let output = evaluate(
            &home,
            soname,
            &offsets.chain([print("sizeof(cudaDeviceProp)".into())]).collect::<String>(),
        );
        let mut numbers = output.lines().map(|line| line.parse().unwrap());
        let ours = machine.properties(release);
        for ((name, attributes), offset) in fields.iter().zip(&mut numbers) {
            assert_eq!(
                crate::code::field::<u32>(&ours, offset).unwrap() as usize,
                attributes[0],
                "{name} in release {release}"
            );
        }
        assert_eq!(numbers.next(), Some(ours.len()));
    }
}

#[test]
fn support_page() {
    let functions = [names::runtime().functions, names::driver().functions].concat();
    let names = functions.iter().map(|symbol| Name::parse(symbol).base).filter(|name| !name.starts_with('_'));
    // These have rows only to say why they are refused.
    let is_served = |name: &str| crate::calls::find(name).is_some() && !name.ends_with("GetExportTable");
    rewarp_testing::expect_support_page("cuda", "CUDA functions", names.map(|name| (name, is_served(name))));
}

#[test]
fn structures_are_laid_out_as_in_both_releases() {
    use crate::structures::{copies, graphs, launches, memory, properties, textures};
    let claims = [
        copies::claims(),
        graphs::claims(),
        launches::claims(),
        memory::claims(),
        properties::claims(),
        textures::claims(),
    ]
    .concat();
    assert!(claims.len() > 300);
    let statements: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();
    for (_, soname, home) in releases() {
        evaluate(&home, soname, &statements);
    }
}

#[test]
fn each_row_of_nvml_has_the_parameters_that_its_header_declares() {
    use crate::management::table::{Parameter, ROWS};
    let header = python_packages("nvml").join("nvidia/cu13/include/nvml.h");
    let mut statements = String::new();
    for row in ROWS {
        // 0 stands for what is no pointer to data of a fixed size.
        let sizes = row.parameters.iter().map(|parameter| match *parameter {
            Parameter::Word | Parameter::Gpu | Parameter::Versioned => 0,
            Parameter::Text | Parameter::OutText => 1,
            Parameter::FoundGpu => size_of::<u64>() as u64,
            Parameter::Out(bytes) | Parameter::List(bytes) | Parameter::Array(bytes) => bytes,
        });
        let sizes = Vec::from_iter(sizes.map(|it| it.to_string())).join(", ");
        for name in row.names {
            writeln!(statements, "static_assert(std::is_same_v<decltype(sizes({name})), Sizes<{sizes}>>);")
                .unwrap();
        }
    }
    let source = format!(
        "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include {header:?}\n#include <type_traits>\n\
         template <unsigned long...> struct Sizes;\n\
         template <class T> constexpr unsigned long size = 0;\n\
         template <class T> constexpr unsigned long size<T *> = sizeof(T);\n\
         template <> constexpr unsigned long size<nvmlDevice_t> = 0;\n\
         template <> constexpr unsigned long size<nvmlGpuFabricInfoV_t *> = 0;\n\
         template <class... T> Sizes<size<T>...> sizes(nvmlReturn_t (*)(T...));\n{statements}"
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.cc"), source).unwrap();
    run(Command::new(tool("g++")).current_dir(&folder).args(["-w", "-fsyntax-only", "a.cc"])).success();
    let functions = crate::management::library().functions;
    assert!(ROWS.iter().flat_map(|row| row.names).all(|name| functions.iter().any(|it| it == name)));
}

#[test]
fn the_inputs_of_a_link_are_told_apart() {
    use crate::code::LinkInput;
    let folder = tempfile::tempdir().unwrap();
    let object = rewarp_testing::build("tests/cuda/programs/linked_part.cu", &["-rdc=true", "-c"]);
    let archive = folder.path().join("part.a");
    run(Command::new(tool("ar")).arg("rc").arg(&archive).arg(&object)).success();
    let built = |flag| rewarp_testing::build("tests/cuda/programs/linked_part.cu", &["-rdc=true", flag]);
    for (path, kind) in [
        (built("-cubin"), LinkInput::Cubin),
        (built("-ptx"), LinkInput::Ptx),
        (built("-fatbin"), LinkInput::Fatbin),
        (object, LinkInput::Object),
        (archive, LinkInput::Library),
    ] {
        assert_eq!(LinkInput::of(&std::fs::read(path).unwrap()), kind);
    }
}
