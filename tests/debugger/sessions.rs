//! How a session starts, fails and ends, at a terminal, in an editor, and in debuggers with no script.

use std::process::Command;

use rewarp_testing::{
    Recording, build, build_together, lldb, python_packages, repository, rewarp, rewarp_path, run, tool,
};
use serde_json::json;

tests!(
    the_tour_runs,
    bad_input_gets_one_line,
    files_of_commands_run_in_any_locale,
    a_failure_of_the_script_is_an_error,
    a_quoted_file_name_takes_a_breakpoint,
    editors_debug_traces_and_running_programs,
    ctrl_c_stops_a_kernel,
    static_variables_of_one_name_are_kept_apart,
    a_variable_is_that_of_the_device_used_last,
    stock_debuggers_open_a_core,
    a_core_leaves_out_the_unused_stack,
    save_core_overwrites_secrets,
    a_live_core_overwrites_a_kernels_secrets,
    kernels_have_symbols_after_an_exec,
    a_killed_session_leaves_nothing,
    packed_sources_are_shown,
    opencl_source_is_named_after_its_file,
    live_mode_runs_with_no_debugger
);

const TOKEN: &str = "q7Zr41xWk9Lm2Vb8";

pub fn dot() -> Recording {
    Recording::of(build("examples/dot.cu", &["-g", "-G"]), &[])
}

fn the_tour_runs() {
    let recording = dot();
    let tour = repository("examples/tour.lldb");
    let output = run(rewarp().current_dir(recording.folder()).args(["replay", "--batch", "-x"]).arg(tour));
    for shown in ["dot = 1047552", "old value: 0\nnew value: 212864\n"] {
        assert!(output.success().stdout.contains(shown), "{}", output.stdout);
    }
    recording
        .run("replay", &["--batch", "-e", "goto nowhere"])
        .expect_status(2)
        .expect_stderr("not a position");
}

fn bad_input_gets_one_line() {
    let recording = dot();
    let empty = tempfile::tempdir().unwrap();
    let fails = |command: &mut Command, text: &str| {
        assert_eq!(run(command).expect_status(2).expect_stderr(text).stderr.lines().count(), 1);
    };
    let replay = || {
        let mut command = rewarp();
        command.arg("replay").current_dir(recording.folder()).env_remove("REWARP_LLDB");
        command
    };
    fails(replay().env("PATH", empty.path()), "no lldb on $PATH; install");
    fails(replay().env("REWARP_LLDB", "/bin/true"), "does not run as LLDB");
    fails(replay().current_dir(&empty), "no .rwt file");
    fails(replay().arg(repository("Cargo.toml")), "trace");
    fails(replay().args(["-x", "missing"]), "missing");
    fails(replay().args(["-x", "."]), "names the folder");
    run(replay().args(["--batch", "-e", "script 1 / 0"])).expect_status(2);
    for (command, status) in [("p block", 0), ("p missing", 2)] {
        let set = format!("br set -f dot.cu -l 57 -C '{command}'");
        run(replay().args(["--batch", "-e", &set, "-e", "continue"])).expect_status(status);
    }
    fails(replay().args(["--process", "1"]), "process 1");
}

/// The output is piped, and must keep the order of the commands.
fn files_of_commands_run_in_any_locale() {
    let recording = dot();
    let folder = recording.folder().join("é");
    std::fs::create_dir(&folder).unwrap();
    for (debugger, python) in [(&[][..], "script"), (&["--gdb"], "python")] {
        std::fs::write(folder.join("commands"), format!("p 40 + 1\n{python} print('é' * 2)\np 40 + 3\n"))
            .unwrap();
        let mut replay = rewarp();
        replay.env("LC_ALL", "C").env("TMPDIR", &folder).env_remove("PYTHONUNBUFFERED");
        replay
            .arg("replay")
            .arg(&recording.trace)
            .args(debugger)
            .args(["--batch", "-x"])
            .arg(folder.join("commands"));
        let output = run(&mut replay);
        let places = [" 41\n", "\néé\n", " 43\n"].map(|text| output.success().stdout.find(text));
        assert!(places[0].is_some() && places.is_sorted(), "{output:?}");
    }
}

/// A module of the same name takes the place of one that the scripts import, or that they use later.
fn a_failure_of_the_script_is_an_error() {
    let recording = dot();
    let broken = tempfile::tempdir().unwrap();
    for text in ["raise ImportError('broken')", "def quote(text): raise TypeError('broken')\njoin = quote"] {
        std::fs::write(broken.path().join("shlex.py"), text).unwrap();
        for debugger in [&[][..], &["--gdb"]] {
            let mut replay = rewarp();
            replay.env("PYTHONPATH", broken.path()).arg("replay").arg(&recording.trace).args(debugger);
            run(replay.args(["--batch", "-e", "when"])).expect_status(2).expect_stderr("broken");
        }
    }
}

fn a_quoted_file_name_takes_a_breakpoint() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("my file.cu");
    std::fs::copy(repository("examples/dot.cu"), &source).unwrap();
    let recording = Recording::of(build(&source, &["-g", "-G"]), &[]);
    let commands =
        [r#"b "my file.cu:11""#, "c", "br delete 1", "b 'my file.cu':57 if block == 3", "c", "p block"];
    let arguments: Vec<_> =
        commands.into_iter().flat_map(|command| ["-e", command]).chain(["--batch"]).collect();
    let output = recording.run("replay", &arguments);
    assert!(output.success().stdout.contains("-> 11") && output.stdout.ends_with("(int) 3\n"), "{output:?}");
}

fn editors_debug_traces_and_running_programs() {
    let recording = dot();
    let program = build("examples/dot.cu", &["-g", "-G"]);
    for launch in [json!({ "trace": recording.trace }), json!({ "program": program })] {
        let mut node = Command::new(tool("node"));
        node.env("NODE_PATH", python_packages("node").join("node_modules"))
            .arg(repository("tests/debugger/dap.js"));
        let output = run(node.args([rewarp_path(), repository("examples/dot.cu")]).arg(launch.to_string()));
        assert_eq!(output.success().stdout, "done\n");
    }
}

/// At its prompt, GDB does not wait for a stop as it does in a batch.
fn ctrl_c_stops_a_kernel() {
    for debugger in [&[][..], &["--gdb"]] {
        let mut python = Command::new(tool("python3"));
        python.arg(repository("tests/debugger/terminal.py")).arg(rewarp_path()).arg("live").args(debugger);
        python.args(["-e", "b long.cu:5", "--"]);
        let output = run(python.arg(build("tests/debugger/programs/long.cu", &["-g", "-G"])));
        assert!(
            !["Traceback", "error:"].iter().any(|it| output.success().stdout.contains(it)),
            "{}",
            output.stdout
        );
    }
}

fn static_variables_of_one_name_are_kept_apart() {
    let sources =
        [".cu", "_other.cu", "_host.cc"].map(|end| format!("tests/debugger/programs/same_names{end}"));
    let recording = Recording::of(build_together(&sources, &["-g"]), &[]);
    let commands = ["b same_names.cu:13", "continue", "target variable level"];
    let arguments: Vec<_> =
        commands.into_iter().flat_map(|command| ["-e", command]).chain(["--batch"]).collect();
    let output = recording.run("replay", &arguments);
    for value in ["level = 11\n", "level = 22\n", "level = 33\n"] {
        assert!(output.success().stdout.contains(value), "{output:?}");
    }
}

fn a_variable_is_that_of_the_device_used_last() {
    let program = build("tests/debugger/programs/two_devices.cu", &["-g"]);
    let recording = Recording::with(|record| record.args(["--devices", "2", "--"]).arg(&program));
    let commands = ["b look", "c", "p counter", "c", "p counter", "c", "p counter"];
    let arguments: Vec<_> =
        commands.into_iter().flat_map(|command| ["-e", command]).chain(["--batch"]).collect();
    let output = recording.run("replay", &arguments);
    let printed = output.success().stdout.lines().filter_map(|line| line.strip_prefix("(int) "));
    assert!(printed.eq(["11", "201", "11"]), "{output:?}");
    assert_eq!(output.stdout.matches("each device has its own copy").count(), 1, "{output:?}");
}

fn a_core_leaves_out_the_unused_stack() {
    let program = build("tests/debugger/programs/aborts.c", &["-g", "-static"]);
    let recording = Recording::with(|record| record.arg("--").arg(&program));
    recording.run("core", &["-o", "core"]).success();
    let core = recording.folder().join("core");
    assert!(core.metadata().unwrap().len() < 16 << 20);
    let mut replay = rewarp();
    replay.arg("replay").arg(core).args(["--batch", "-e", "frame select 3", "-e", "p *mapped"]);
    let output = run(&mut replay);
    assert!(output.success().stdout.ends_with("(int) 42\n"), "{output:?}");
}

fn save_core_overwrites_secrets() {
    let program = build("tests/debugger/programs/two_calls.c", &["-g"]);
    let password = "--password=h5Tn03pYc6Ds";
    let recording =
        Recording::with(|record| record.env("SERVICE_TOKEN", TOKEN).arg("--").arg(&program).arg(password));
    let replayed = recording.run("replay", &["--batch", "-e", "save-core replayed"]);
    let mut live = rewarp();
    live.current_dir(recording.folder()).env("SERVICE_TOKEN", TOKEN);
    let live = run(live.args(["live", "--batch", "-e", "save-core live", "--"]).arg(&program).arg(password));
    for output in [replayed, live] {
        for name in ["SERVICE_TOKEN (variable)", "--password (argument)"] {
            assert!(output.success().stdout.contains(name), "{output:?}");
        }
        assert!(!output.stdout.contains(TOKEN));
    }
    recording.run("replay", &["--batch", "-e", "save-core --keep-secrets kept"]).success();
    for (name, is_kept) in [("replayed", false), ("live", false), ("kept", true)] {
        let core = std::fs::read(recording.folder().join(name)).unwrap();
        assert_eq!(core.windows(TOKEN.len()).any(|bytes| bytes == TOKEN.as_bytes()), is_kept, "{name}");
    }
}

fn a_live_core_overwrites_a_kernels_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let mut live = rewarp();
    live.current_dir(&folder).env("SERVICE_TOKEN", TOKEN).args(["live", "--batch"]);
    for command in ["b token.cu:14", "c", "save-core cleaned", "save-core --keep-secrets kept"] {
        live.args(["-e", command]);
    }
    run(live.arg("--").arg(build("tests/debugger/programs/token.cu", &["-g", "-G"]))).success();
    // The frame's own line shows the argument too.
    for (name, copies) in [("cleaned", 0), ("kept", 3)] {
        let mut replay = rewarp();
        replay.current_dir(&folder).args(["replay", name, "--batch", "-e", "p token", "-e", "p kept"]);
        let output = run(&mut replay);
        assert_eq!(output.success().stdout.matches(&format!("\"{TOKEN}\"")).count(), copies, "{output:?}");
    }
}

fn kernels_have_symbols_after_an_exec() {
    let mut live = rewarp();
    live.env("SERVICE_TOKEN", TOKEN).args(["live", "--gdb", "--batch"]);
    live.args(["-e", "break numbers.cu:11", "-e", "continue", "-e", "p n", "--"]);
    for name in ["token", "numbers"] {
        live.arg(build(format!("tests/debugger/programs/{name}.cu"), &["-g", "-G"]));
    }
    let output = run(&mut live);
    assert!(output.success().stdout.ends_with(" = 4\n"), "{output:?}");
}

/// The output's pipe closes only when the debugger has ended too.
fn a_killed_session_leaves_nothing() {
    let recording = dot();
    let scratch = tempfile::tempdir().unwrap();
    let replay = |command: &str| {
        let mut replay = rewarp();
        replay
            .env("TMPDIR", scratch.path())
            .arg("replay")
            .arg(&recording.trace)
            .args(["--batch", "-e", command]);
        replay.output().unwrap()
    };
    let killed =
        replay("script import os, time; os.kill(os.getppid(), 9); time.sleep(60); print('al' + 'ive')");
    assert!(!killed.status.success() && !String::from_utf8_lossy(&killed.stdout).contains("alive"));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
    assert!(replay("when").status.success());
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

fn stock_debuggers_open_a_core() {
    let recording = dot();
    let program = build("examples/dot.cu", &["-g", "-G"]);
    recording.run("core", &["--at", "L0:100", "-o", "core"]).success();
    recording.run("core", &["--at", "L7", "-o", "other"]).expect_status(2).expect_stderr("no launch 7");
    let core = recording.folder().join("core");
    let lldb = run(Command::new(lldb())
        .args(["-O", "settings clear plugin.symbol-locator.debuginfod.server-urls"])
        .arg(&program)
        .arg("-c")
        .arg(&core)
        .args(["-b", "-o", "f 4", "-o", "p a[777]"]));
    let gdb = run(Command::new(tool("gdb"))
        .args([&program, &core])
        .args(["-batch", "-ex", "f 4", "-ex", "p a[777]"]));
    for output in [lldb, gdb] {
        assert!(output.stdout.contains("dot.cu:51") && output.stdout.ends_with(" 777\n"), "{output:?}");
    }
}

fn packed_sources_are_shown() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("moved.cu");
    std::fs::copy(repository("examples/dot.cu"), &source).unwrap();
    let recording = Recording::of(build(&source, &["-g", "-G"]), &[]);
    recording.run("pack", &["-o", "packed.rwt"]).success();
    drop(folder);
    for debugger in [&[][..], &["--gdb"]] {
        let mut replay = rewarp();
        replay.current_dir(recording.folder()).args(["replay", "packed.rwt", "--batch"]).args(debugger);
        let output =
            run(replay.args(["b main", "c", "b moved.cu:11", "c"].into_iter().flat_map(|it| ["-e", it])));
        assert!(
            output.success().stdout.contains("i < N; i++") && output.stdout.contains("return product;"),
            "{output:?}"
        );
    }
}

/// The commands come from a file, so that they pass through LLDB's own prompt.
fn opencl_source_is_named_after_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("tests/debugger/programs/from_file.c", &["-lOpenCL"]);
    let source =
        "kernel void halve(global float *out) {\n  int i = get_global_id(0);\n  out[i] = i / 2.f;\n}\n";
    for (name, text) in [
        ("kernels/halve.cl", source),
        ("kernels/other.cl", &source.replace('2', "3")),
        (
            "commands",
            "b halve.cl:3 if i == 5\ncontinue\np i * 0.5\ncommand source more\np i * 0.25\nsave-core saved\nquit\np i * 2.\n",
        ),
        ("more", "p i\np i * 0.125\n\np i * 0.125\np i\n"),
    ] {
        std::fs::create_dir_all(folder.path().join("kernels")).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut live = rewarp();
    live.current_dir(&folder).args(["live", "--batch", "-x", "commands", "--"]).arg(program);
    let output = run(&mut live);
    // LLDB takes each `p` for an error, and would end its file there.
    let printed = output.success().stdout.lines().filter_map(|line| line.strip_prefix("(double) "));
    assert!(printed.eq(["2.5", "0.625", "0.625", "1.25"]), "{output:?}");
    let core = run(rewarp().current_dir(&folder).args(["replay", "--batch", "-e", "f 0", "saved"]));
    for shown in [output, core] {
        assert!(shown.stdout.contains("out[i] = i / 2.f;"), "{shown:?}");
    }
}

fn live_mode_runs_with_no_debugger() {
    let live = |words: &[&str]| run(rewarp().args(["live", "--run", "--"]).args(words));
    let program = build("examples/dot.cu", &["-g", "-G", "-cudart", "shared"]);
    let output = live(&["sh", "-c", r#""$0" | tr = :; exit 3"#, program.to_str().unwrap()]);
    assert_eq!(output.expect_status(3).stdout, "dot : 1047552\n");
    live(&["sh", "-c", "kill -SEGV $$"]).expect_status(139);
    live(&["no-such-program"]).expect_status(127);
}
