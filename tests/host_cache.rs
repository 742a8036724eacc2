//! Translations that are kept on disk never change what a program does.

use std::fs;
use std::path::Path;
use std::process::Command;

use rewarp_testing::{Recording, rewarp, run, tool};

#[test]
fn a_saved_cache_serves_only_the_code_that_it_was_made_from() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("code.s");
    let program = folder.path().join("code");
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
        recording.output.expect_status(status);
        run(rewarp().env("XDG_CACHE_HOME", folder.path()).args(["replay", "--run"]).arg(&recording.trace))
            .expect_status(status);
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
    let elsewhere = Recording::with(|record| {
        record.env("XDG_CACHE_HOME", folder.path().join("other")).arg(&program).arg("count")
    });
    fs::remove_dir_all(folder.path().join("rewarp/own-traces")).unwrap();
    fs::rename(folder.path().join("other/rewarp/own-traces"), folder.path().join("rewarp/own-traces"))
        .unwrap();
    run(rewarp().env("XDG_CACHE_HOME", folder.path()).args(["replay", "--run"]).arg(&elsewhere.trace))
        .expect_status(4);
}

/// The program exits with 1 if its code cache holds a constant of a program that ran at the same path.
#[test]
fn only_the_users_own_traces_get_the_saved_translations() {
    const SECRET: u64 = 0x5ec2_e75e_c2e7_1234;
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("code.s");
    let program = folder.path().join("code");
    let record = |cache: &str, code: &str| {
        fs::write(
            &source,
            format!(".intel_syntax noprefix; .globl _start; _start: {code}; mov eax, 60; syscall\n"),
        )
        .unwrap();
        run(Command::new(tool("gcc")).args(["-static", "-nostdlib", "-o"]).args([&program, &source]))
            .success();
        Recording::with(|record| record.env("XDG_CACHE_HOME", folder.path().join(cache)).arg(&program))
    };
    let replay = |trace: &Path| {
        run(rewarp().env("XDG_CACHE_HOME", folder.path().join("user")).args(["replay", "--run"]).arg(trace))
    };
    record("user", &format!(".rept 120000; movabs rax, {SECRET}; .endr; mov edi, 0")).output.success();
    let search = format!(
        "movabs rdx, {}; not rdx; mov esi, 0x74100000; mov edi, 0
        1: cmp [rsi], rdx; jne 2f; mov edi, 1; 2: inc esi; cmp esi, 0x74101000; jb 1b",
        !SECRET
    );

    let foreign = record("stranger", &search);
    foreign.output.success();
    replay(&foreign.trace).success();

    // The search does find it in the user's own trace, but not once another has taken that file's place.
    let own = record("user", &search);
    own.output.expect_status(1);
    replay(&own.trace).expect_status(1);
    fs::write(&own.trace, fs::read(&foreign.trace).unwrap()).unwrap();
    replay(&own.trace).success();
}
