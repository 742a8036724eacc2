//! Checks the numbers and structures against NVTX's headers.

use std::process::Command;

use rewarp_testing::{python_packages, run, tool};

use super::injection::{ETID_CALLBACKS, MEMORY_EXTENSION, MEMORY_FUNCTIONS, MODULES};
use super::ranges::{ASCII, REGISTERED, UNICODE};
use super::regions::VIRTUAL_ADDRESS;

#[test]
fn numbers_and_structures_are_those_of_the_headers() {
    let mut claims = crate::structures::nvtx::claims();
    let [extension, compatibility] = MEMORY_EXTENSION;
    claims.extend([
        format!("NVTX_ETID_CALLBACKS == {ETID_CALLBACKS}"),
        format!("NVTX_EXT_MODULEID_MEM == {extension} && NVTX_EXT_COMPATID_MEM == {compatibility}"),
        format!("NVTX_MESSAGE_TYPE_ASCII == {ASCII} && NVTX_MESSAGE_TYPE_UNICODE == {UNICODE}"),
        format!("NVTX_MESSAGE_TYPE_REGISTERED == {REGISTERED}"),
        format!("NVTX_MEM_TYPE_VIRTUAL_ADDRESS == {VIRTUAL_ADDRESS}"),
    ]);
    let mut installed = Vec::new();
    for (module, name) in MODULES.iter().zip(["CORE", "CORE2"]) {
        claims.push(format!("NVTX_CB_MODULE_{name} == {}", module.number));
        for &(function, place) in module.functions {
            claims.push(format!("NVTX_CBID_{name}_{} == {place}", function.trim_start_matches("nvtx")));
            installed.push(function);
        }
    }
    for &(function, place) in MEMORY_FUNCTIONS {
        claims.push(format!("NVTX3EXT_CBID_{function} == {place}"));
        installed.push(function);
    }
    let mut answered: Vec<_> = super::rows().flat_map(|row| row.names).copied().collect();
    answered.sort();
    installed.sort();
    assert_eq!(installed, answered);

    let statements: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();
    let header = python_packages("nvtx").join("nvidia/cu13/include/nvtx3/nvToolsExtMem.h");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.cc"), format!("#include {header:?}\n{statements}")).unwrap();
    run(Command::new(tool("g++")).current_dir(&folder).args(["-fsyntax-only", "a.cc"])).success();
}
