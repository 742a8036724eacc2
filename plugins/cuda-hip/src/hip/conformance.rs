//! Checks the tables against the headers of releases 5 and 7, and against the library of release 5.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use rewarp_api::plugin::Export;
use rewarp_testing::{cuda_home, hip_7_headers, python_packages, run, tool};

use super::attributes::ATTRIBUTES;
use super::machine::{self, LAST_PROPERTIES, OLD_PROPERTIES};
use super::{errors, names, structures};
use crate::error::Code;
use crate::machine::{Machine, PROPERTIES};
use crate::structures::memory::{MemAccessDesc, MemAllocationProp, ON_DEVICE, PINNED};

const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libamdhip64.so.5";

fn headers(release: u32) -> PathBuf {
    if release == 5 { "/usr/include".into() } else { hip_7_headers() }
}

fn compiler(release: u32, source: &str, folder: &tempfile::TempDir) -> Command {
    std::fs::write(folder.path().join("a.c"), source).unwrap();
    let mut gcc = Command::new(tool("gcc"));
    gcc.current_dir(folder).args(["a.c", "-D__HIP_PLATFORM_AMD__", "-I"]).arg(headers(release));
    gcc
}

/// Asserts that C expressions have these values.
fn expect(release: u32, values: impl IntoIterator<Item = (String, usize)>) {
    let mut source = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n".to_string();
    for (expression, value) in values {
        writeln!(source, "_Static_assert({expression} == {value}, \"\");").unwrap();
    }
    run(compiler(release, &source, &tempfile::tempdir().unwrap()).arg("-fsyntax-only")).success();
}

/// The number of parameters of each function that a header declares.
fn declarations(header: &str, release: u32) -> HashMap<String, usize> {
    let folder = tempfile::tempdir().unwrap();
    let mut gcc = compiler(release, &format!("#include <{header}>"), &folder);
    gcc.arg("-I").arg(python_packages("cu12").join("nvidia/cuda_runtime/include"));
    run(gcc.arg("-I").arg(cuda_home().join("include")).args(["-fsyntax-only", "-aux-info", "list"]))
        .success();
    let list = std::fs::read_to_string(folder.path().join("list")).unwrap();
    let functions = list.lines().filter_map(|line| line.split_once("*/ extern ")?.1.split_once(" ("));
    let count = |rest: &str| if rest.starts_with("void)") { 0 } else { rest.split(',').count() };
    functions.map(|(start, rest)| (start.rsplit([' ', '*']).next().unwrap().into(), count(rest))).collect()
}

#[test]
fn the_stand_ins_export_what_the_real_library_and_the_newest_header_have() {
    let library = names::library();
    let symbols = run(Command::new(tool("nm")).args(["-D", "--defined-only", LIBRARY]));
    let real: Vec<_> =
        symbols.success().stdout.lines().filter_map(|it| it.split_once(" T ")?.1.split_once("@@")).collect();
    assert!(real.len() > 400);
    for (name, version) in real {
        assert!(
            matches!((library.export)(names::SONAMES[2], name), Export::Versioned(it) if it == version),
            "{name}"
        );
    }
    let declared: Vec<_> =
        declarations("hip/hip_runtime_api.h", 7).into_keys().filter(|it| it.starts_with("hip")).collect();
    let missing: Vec<_> =
        declared.iter().filter(|name| (library.export)(names::SONAMES[0], name) == Export::Absent).collect();
    assert!(declared.len() > 400 && missing.is_empty(), "{missing:?}");
    for ((_, function), older) in names::FIRST_IN.into_iter().zip(&names::SONAMES[1..]) {
        assert_eq!((library.export)(older, function), Export::Absent);
    }
    let mut own = names::own_rows().flat_map(|row| row.names);
    assert_eq!(own.find(|name| !library.functions.iter().any(|it| it == *name)), None);
}

#[test]
fn a_function_has_as_many_parameters_as_the_one_that_serves_it() {
    let mut cuda = declarations("cuda_runtime_api.h", 7);
    cuda.extend(declarations("cuda.h", 7));
    let hip = declarations("hip/hip_runtime_api.h", 7);
    let pairs: BTreeMap<_, _> = hip
        .iter()
        .filter_map(|(name, count)| {
            let theirs = names::row(name)?.0;
            Some((&**name, (count, cuda.get(theirs).or(cuda.get(&format!("{theirs}_v2")))?)))
        })
        .collect();
    let different: Vec<_> = pairs.iter().filter(|(_, (own, theirs))| own != theirs).map(|it| *it.0).collect();
    assert!(pairs.len() > 200);
    // These have CUDA's first revisions, which its header no longer declares.
    assert_eq!(different, ["hipGraphExecUpdate", "hipStreamGetCaptureInfo"]);
}

#[test]
fn errors_and_attributes_have_their_numbers() {
    for release in [5, 7] {
        let codes = Code::ALL.iter().map(|&code| errors::nearest(code));
        expect(release, codes.map(|code| (errors::name(code), code as usize)));
    }
    let numbered = ATTRIBUTES.iter().flat_map(|&(first, row)| row.iter().zip(first as usize..));
    expect(7, numbered.map(|((name, _), number)| (format!("hipDeviceAttribute{name}"), number)));
}

#[test]
fn structures_are_laid_out_as_in_the_headers() {
    for (release, own) in [(5, structures::release_5::claims()), (7, structures::later::claims())] {
        let claims = structures::claims().into_iter().chain(own).map(|claim| (format!("({claim})"), 1));
        let sampling = ("sizeof(hipTextureDesc)".into(), super::HIP.texturing.sampling_bytes as usize);
        expect(release, claims.chain([sampling]));
    }
}

/// Where HIP has a structure of CUDA's under its own prefix, the calls read it as CUDA's.
#[test]
fn shared_structures_are_laid_out_as_in_cuda() {
    use crate::structures::{copies, graphs, launches, memory, textures};
    let shared = [
        ("CUDA_MEMCPY2D", "hip_Memcpy2D"),
        ("cudaMemcpy3DParms", "hipMemcpy3DParms"),
        ("cudaMemcpy3DPeerParms", "hipMemcpy3DPeerParms"),
        ("cudaMemcpyAttributes", "hipMemcpyAttributes"),
        ("cudaMemPoolProps", "hipMemPoolProps"),
        ("cudaMemAccessDesc", "hipMemAccessDesc"),
        ("cudaMemAllocNodeParams", "hipMemAllocNodeParams"),
        ("cudaHostNodeParams", "hipHostNodeParams"),
        ("cudaGraphNodeParams", "hipGraphNodeParams"),
        ("cudaLaunchConfig_t", "hipLaunchConfig_t"),
        ("cudaLaunchAttribute", "hipLaunchAttribute"),
        ("cudaResourceDesc", "hipResourceDesc"),
        ("CUDA_RESOURCE_DESC", "HIP_RESOURCE_DESC"),
        ("CUDA_TEXTURE_DESC", "HIP_TEXTURE_DESC"),
        ("CUDA_ARRAY_DESCRIPTOR", "HIP_ARRAY_DESCRIPTOR"),
        ("CUDA_ARRAY3D_DESCRIPTOR", "HIP_ARRAY3D_DESCRIPTOR"),
    ];
    let all = [copies::claims(), graphs::claims(), launches::claims(), memory::claims(), textures::claims()]
        .concat();
    let mut claims = Vec::new();
    for (cuda, hip) in shared {
        let own: Vec<_> = all.iter().filter(|claim| claim.contains(cuda)).collect();
        assert!(!own.is_empty(), "{cuda}");
        claims.extend(own.iter().map(|claim| (format!("({})", claim.replace(cuda, hip)), 1)));
    }
    expect(7, claims);
}

#[test]
fn device_properties_are_laid_out_as_in_the_headers() {
    let check = |release, lay_out: fn(&Machine) -> Vec<u8>, rows: Vec<(&str, &[usize])>| {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine { attributes: (0..300).collect(), ..machine::posing_as("gfx942", 0) };
        let bytes = lay_out(&machine);
        let mut source = format!(
            "#include <assert.h>\n#include <string.h>\n#include <hip/hip_runtime_api.h>\n\
            union {{ unsigned char bytes[{}]; hipDeviceProp_t p; }} u = {{{{ {} }}}};\n\
            int main() {{ assert(sizeof u.p == sizeof u.bytes && u.p.totalGlobalMem == {});\n\
            assert(!strncmp(u.p.gcnArchName, \"gfx942:\", 7));\n",
            bytes.len(),
            format!("{bytes:?}").trim_matches(['[', ']']),
            machine.bytes
        );
        for (name, attributes) in rows {
            writeln!(source, "assert(*(int *)&u.p.{} == {});", name.replace("Cuda", "Hip"), attributes[0])
                .unwrap();
        }
        run(&mut compiler(release, &(source + "}"), &folder)).success();
        run(&mut Command::new(folder.path().join("a.out"))).success();
    };
    check(5, machine::old_properties, OLD_PROPERTIES.into_iter().flatten().map(|it| (it.0, it.2)).collect());
    let rows = PROPERTIES.iter().map(|it| (it.0, it.2)).chain(LAST_PROPERTIES.iter().map(|it| (it.0, it.2)));
    check(7, machine::properties, rows.collect());
}

#[test]
fn support_page() {
    let functions = names::library().functions;
    let bases =
        functions.iter().map(|symbol| crate::names::Name::parse(symbol.trim_end_matches("_spt")).base);
    let listed = bases.filter(|name| name.starts_with("hip")).map(|name| (name, names::row(name).is_some()));
    rewarp_testing::expect_support_page("hip", "HIP functions", listed);
}

#[test]
fn the_back_end_calls_each_function_as_its_header_declares_it() {
    let cuda = declarations("cuda.h", 7);
    let hip = declarations("hip/hip_runtime_api.h", 7);
    for &(names, parameters) in crate::vendor::functions::ALL {
        for (name, declared) in [(names.cuda, &cuda), (names.hip, &hip)] {
            assert!(
                name.is_empty() || declared.get(name) == Some(&parameters),
                "{name}: {:?}",
                declared.get(name)
            );
        }
    }
}

#[test]
fn what_the_back_end_shares_with_cuda_is_laid_out_alike() {
    let claims = [
        ("sizeof(hipMemAllocationProp)", size_of::<MemAllocationProp>()),
        ("offsetof(hipMemAllocationProp, location)", std::mem::offset_of!(MemAllocationProp, location)),
        ("sizeof(hipMemAccessDesc)", size_of::<MemAccessDesc>()),
        ("hipMemAllocationTypePinned", PINNED as usize),
        ("hipMemLocationTypeDevice", ON_DEVICE as usize),
    ];
    expect(7, claims.map(|(expression, value)| (expression.into(), value)));
}
