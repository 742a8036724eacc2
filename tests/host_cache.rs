//! Translations that are kept on disk never change what a program does.

use std::fs;
use std::process::Command;

use rewarp_testing::{Recording, rewarp, run, tool};

#[test]
fn a_saved_cache_serves_only_the_code_that_it_was_made_from() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("code.s"), folder.path().join("code"));
    // The program's status is `step`. With an argument, it also uses `popcnt`.
    let build = |step: i32| {
        let text = format!(
            ".intel_syntax noprefix; .globl _start
            _start: .rept 120000; movabs rax, 0x123456789; .endr
            cmp dword ptr [rsp], 1; je 1f; popcnt eax, eax; 1: mov edi, {step}; mov eax, 60; syscall\n"
        );
        fs::write(&source, text).unwrap();
        run(Command::new(tool("gcc")).args(["-static", "-nostdlib", "-o"]).args([&program, &source]))
            .success();
    };
    let check = |args: &[&str], status| {
        let recording =
            Recording::with(|record| record.env("XDG_CACHE_HOME", folder.path()).arg(&program).args(args));
        recording.expect_same_replay().output.expect_status(status);
        assert_eq!(recording.run("info", &[]).stdout.contains(" popcnt"), !args.is_empty());
    };
    build(3);
    check(&["count"], 3);
    let saved = fs::read_dir(folder.path().join("rewarp/code")).unwrap().next().unwrap().unwrap().path();
    let written = || fs::metadata(&saved).unwrap().modified().unwrap();
    let first = written();
    check(&[], 3);
    check(&["count"], 3);
    build(4);
    check(&[], 4);
    assert_eq!(written(), first, "the code was translated again");

    let mut bytes = fs::read(&saved).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..].fill(0);
    fs::write(&saved, bytes).unwrap();
    check(&[], 4);

    // That saved a cache which still stops at `popcnt`, and a replay reads it.
    let elsewhere =
        Recording::with(|record| record.env("XDG_CACHE_HOME", &source).arg(&program).arg("count"));
    run(rewarp().env("XDG_CACHE_HOME", folder.path()).args(["replay", "--run"]).arg(&elsewhere.trace))
        .expect_status(4);
}
