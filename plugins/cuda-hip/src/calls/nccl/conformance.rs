//! Checks the tables against `nccl.h`.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use rewarp_testing::{conda_environment, cuda_home, expect_support_page, run, tool};

use super::constants::*;
use super::{NCCL, RCCL, find};

const PROLOGUE: &str = "
    #include <nccl.h>
    #include <cstddef>
    #include <type_traits>
    template <size_t... Bytes> struct Row {
        template <class R, class... P> static constexpr bool fits(R (*)(P...)) {
            return std::is_same_v<Row, Row<sizeof(P)...>> && (!std::is_floating_point_v<P> && ...);
        }
    };
";

#[test]
fn rows_and_constants_are_those_of_the_header() {
    let mut claims = Vec::new();
    for (name, row) in NCCL.names().filter_map(find) {
        let bytes = Vec::from_iter(row.parameter_bytes.iter().map(usize::to_string));
        claims.push(format!("Row<{}>::fits(&{name})", bytes.join(", ")));
    }
    claims.extend(Status::ALL.iter().enumerate().map(|(number, it)| format!("{} == {number}", it.name())));
    claims.extend(DATATYPES.iter().enumerate().map(|(number, (name, _))| format!("{name} == {number}")));
    claims.extend(REDUCTIONS.iter().enumerate().map(|(number, (name, _))| format!("{name} == {number}")));
    claims.extend([
        format!("ncclNumOps == {}", REDUCTIONS.len()),
        format!("sizeof(ncclUniqueId) == {}", size_of::<UniqueId>()),
        format!("NCCL_API_MAGIC == {CONFIG_MAGIC}"),
        format!("offsetof(ncclConfig_t, magic) == {}", offset_of!(Config, magic)),
        format!("offsetof(ncclConfig_t, blocking) == {}", offset_of!(Config, blocking)),
        format!("NCCL_CONFIG_UNDEF_INT == {UNDEFINED}"),
        format!("NCCL_SPLIT_NOCOLOR == {NO_COLOUR}"),
        format!("ncclScalarDevice == {ON_DEVICE} && ncclScalarHostImmediate == {ON_HOST}"),
    ]);
    let mut source = PROLOGUE.to_owned();
    for claim in claims {
        writeln!(source, "static_assert({claim});").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.cc"), source).unwrap();
    let mut compile = Command::new(tool("g++"));
    compile.current_dir(&folder).args(["-std=c++17", "-w", "-fsyntax-only", "a.cc"]);
    compile.arg("-I").arg(cuda_home().join("include"));
    run(compile.arg("-idirafter").arg(conda_environment("pytorch").join("include"))).success();
}

#[test]
fn each_row_names_real_functions() {
    for name in super::table::ROWS.iter().flat_map(|row| row.names) {
        assert!(RCCL.names().any(|it| it == *name), "{name}");
    }
}

#[test]
fn support_page() {
    expect_support_page("nccl", "NCCL and RCCL", RCCL.names().map(|name| (name, find(name).is_some())));
}
