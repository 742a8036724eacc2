//! Debug images, as LLVM's tools read them.

use std::process::Command;

use rewarp_testing::{run, tool};

use crate::support::{clang_ptx, load, ptx};

fn image(ptx: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, load(ptx).module.debug_image().unwrap()).unwrap();
    file
}

fn dump(ptx: &str, arguments: &[&str]) -> String {
    let file = image(ptx);
    run(Command::new(tool("llvm-dwarfdump-22")).args(arguments).arg(file.path())).success().stdout.clone()
}

#[test]
fn every_kind_of_build_verifies() {
    let nvcc =
        [&["-G", "--fmad=false"][..], &["-lineinfo", "--fmad=false"], &[]].map(|flags| ptx("calls", flags));
    for ptx in
        nvcc.into_iter().chain([clang_ptx("calls", &["-O0", "-g"]), clang_ptx("calls", &["-O2", "-g"])])
    {
        assert!(dump(&ptx, &["--verify"]).contains("No errors."));
    }
}

#[test]
fn variables_of_both_compilers_have_locations() {
    for ptx in [ptx("calls", &["-G", "--fmad=false"]), clang_ptx("calls", &["-O0", "-g"])] {
        for name in ["steps", "own", "count", "primes", "threadIdx"] {
            let entries = dump(&ptx, &["--name", name]);
            assert!(entries.contains("DW_AT_location"), "{entries}");
        }
    }
}

#[test]
fn optimised_code_has_inlined_frames_on_the_modules_own_lines() {
    let ptx = ptx("calls", &["-lineinfo", "--fmad=false"]);
    let module = load(&ptx).module;
    let code = module.disassemble(module.code_range());
    let (store, _) = code.iter().find(|(_, text)| text.starts_with("st.global")).unwrap();
    let line = module.line(*store).unwrap();
    let file = image(&ptx);
    let frames =
        run(Command::new(tool("llvm-symbolizer-22")).arg("--obj").arg(file.path()).arg(store.to_string()));
    let frames: Vec<_> = frames.success().stdout.trim().lines().collect();
    assert!(frames[1].starts_with(&format!("{}:{}:", line.file, line.line)), "{line:?}, {frames:?}");
    let names: Vec<_> = frames.into_iter().step_by(2).collect();
    assert_eq!(
        names,
        [
            "Results::operator()(unsigned int)",
            "Results::operator()(int)",
            "compute(Results&, unsigned int)",
            "run"
        ]
    );
}
