//! `rewarp check` on programs with one marked fault, on their fixed builds, and on correct idioms.

use std::collections::BTreeSet;
use std::path::Path;

use rewarp_testing::{Hip, Recording, build, build_as_hip, repository, rewarp, run};
use serde_json::Value;

const DEBUG: &[&str] = &["-g", "-G"];
const OPTIMISED: &[&str] = &["-g", "-O2", "-lineinfo"];

const AMPERE: &[&str] = &["-arch=compute_80", "-code=compute_80"];
const HOPPER: &[&str] = &["-arch=compute_90a", "-code=compute_90a"];

fn record(source: &str, flags: &[&str]) -> Recording {
    Recording::of(build(source, flags), &[])
}

fn findings(recording: &Recording, options: &[&str]) -> Vec<Value> {
    let output = recording.run("check", &[&["--json"], options].concat());
    let report = output.json();
    assert!(
        report["unchecked"] == Value::Array(Vec::new()) && report["host_unchecked"].is_null(),
        "{report:#}"
    );
    let findings = report["findings"].as_array().unwrap().clone();
    output.expect_status(i32::from(!findings.is_empty()));
    findings
}

#[track_caller]
fn expect_no_finding(recording: &Recording) {
    recording.output.success();
    assert!(findings(recording, &[]).is_empty(), "{}", recording.run("check", &[]).stdout);
}

#[track_caller]
fn expect_clean(source: &str, flags: &[&str]) {
    expect_no_finding(&record(source, flags));
}

fn expect_marked_finding(source: &str, flags: &[&str]) {
    expect_marked(&record(source, flags), source, "");
}

/// The marks that count have `case` before their kind.
fn expect_marked(recording: &Recording, source: &str, case: &str) {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let marks: Vec<_> = text
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((line.split_once("// BUG ")?.1.strip_prefix(case)?, number)))
        .collect();
    let asked = marks.iter().find(|(kind, _)| ["leak", "nondeterministic"].contains(kind));
    let options = asked.map_or(Vec::new(), |(kind, _)| vec!["--also", kind]);
    let found = findings(recording, &options);
    let shown = || recording.run("check", &options).stdout;
    let [finding] = &found[..] else { panic!("{source} {case}should have one finding:\n{}", shown()) };
    let sites = finding["sites"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|site| site["file"].as_str().unwrap().ends_with(source));
    let lines: BTreeSet<_> = sites.map(|site| site["line"].as_u64().unwrap()).collect();
    assert!(
        marks.iter().all(|(kind, line)| finding["kind"] == *kind && lines.contains(line)),
        "{source} {case}\n{}",
        shown()
    );
}

macro_rules! bugs {
    ($($name:ident: $($flags:ident)+,)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/bugs/", stringify!($name), ".cu");
            $(expect_marked_finding(source, $flags);)+
            expect_clean(source, &["-g", "-G", "-DFIXED"]);
        }
    )*};
}

bugs! {
    early_read: DEBUG,
    failed_assert: DEBUG,
    freed_workspace: DEBUG,
    global_neighbour: DEBUG OPTIMISED,
    host_pointer: DEBUG,
    local_neighbour: DEBUG,
    lost_update: DEBUG,
    managed_result: DEBUG OPTIMISED,
    misaligned_body: DEBUG,
    missing_barrier: DEBUG OPTIMISED,
    narrow_offset: DEBUG,
    negative_variance: DEBUG,
    oversized_block: DEBUG,
    partial_tile: DEBUG OPTIMISED,
    refilled_upload: DEBUG,
    shared_neighbour: DEBUG OPTIMISED,
    softmax_overflow: DEBUG OPTIMISED,
    split_barrier: DEBUG,
    swapped_texture: DEBUG OPTIMISED,
    tail_overrun: DEBUG,
    uncleared_sum: DEBUG,
    unopened_barrier: DEBUG,
    unordered_streams: DEBUG,
}

/// The same for faults that need Ampere's instructions, or are found only on request.
macro_rules! reported_bugs {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/bugs/", stringify!($name), ".cu");
            for level in [DEBUG, OPTIMISED] {
                expect_marked_finding(source, &[level, AMPERE].concat());
                let fixed = record(source, &[level, AMPERE, &["-DFIXED"]].concat());
                fixed.output.success();
                let found = findings(&fixed, &["--also=leak,nondeterministic"]);
                assert!(found.is_empty(), "{found:#?}");
            }
        }
    )*};
}

reported_bugs! {
    async_copy_no_wait,
    float_atomic_order,
    graph_dangling_host,
    half2_overflow,
    leak_per_frame,
    lockstep_volatile_sum,
    mask_without_caller,
    mma_half_accumulator,
    pageable_upload_unfinished,
    shuffle_absent_lane,
    vote_is_no_barrier,
}

#[test]
fn leaks_and_sums_are_reported_only_on_request() {
    for name in ["leak_per_frame", "float_atomic_order"] {
        assert!(
            findings(&record(&format!("tests/bugs/{name}.cu"), &[DEBUG, AMPERE].concat()), &[]).is_empty()
        );
    }
    let leak =
        &findings(&record("tests/bugs/leak_per_frame.cu", &[DEBUG, AMPERE].concat()), &["--kind=leak"])[0];
    assert!(
        leak["occurrences"] == 21 && leak["message"].as_str().unwrap().starts_with("88080384 bytes"),
        "{leak}"
    );
}

#[test]
fn under_chaos_a_copy_that_nothing_waits_for_never_arrives() {
    let with_chaos = |flags: &[&str]| {
        let program = build("tests/bugs/async_copy_no_wait.cu", &[DEBUG, AMPERE, flags].concat());
        Recording::with(|record| record.args(["--chaos=1", "--"]).arg(program))
    };
    with_chaos(&[]).output.expect_status(1);
    with_chaos(&["-DFIXED"]).expect_exact_launches().output.success();
}

#[test]
fn a_fault_does_not_hide_the_rest_of_its_launch() {
    for level in [DEBUG, OPTIMISED] {
        let found = findings(&record("tests/bugs/several.cu", level), &[]);
        let found: BTreeSet<_> = found
            .iter()
            .map(|it| {
                (
                    it["kind"].as_str().unwrap(),
                    it["sites"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|it| it["line"].as_u64().unwrap())
                        .min()
                        .unwrap(),
                )
            })
            .collect();
        assert_eq!(found, [("out-of-bounds", 5), ("shared-race", 7), ("out-of-bounds", 9)].into());
    }
}

#[test]
fn a_refused_launch_names_its_limit() {
    let shown = record("tests/bugs/oversized_block.cu", DEBUG).run("check", &[]).stdout;
    assert!(shown.contains("over the device's limit of 1024"), "{shown}");
}

#[test]
fn correct_idioms_give_no_finding() {
    expect_clean("tests/idioms/handmade.cu", DEBUG);
    expect_clean("tests/idioms/handmade.cu", OPTIMISED);
}

#[test]
fn thrust_gives_no_finding() {
    expect_clean("tests/idioms/algorithms.cu", &["-lineinfo", "-arch=compute_80", "-code=compute_80"]);
}

#[test]
fn a_finding_names_its_threads_its_buffer_and_its_launch() {
    let shown = record("tests/bugs/tail_overrun.cu", DEBUG).run("check", &[]).stdout;
    let wanted = [
        "tail_overrun.cu:7: out-of-bounds: a 4-byte write at offset 360 of a buffer, which has 360 bytes",
        "38 threads: block(1,0,0) thread(26,0,0)-(63,0,0)",
        "(goto L0:",
        "tail_overrun.cu:13\n",
        "tail_overrun.cu:14\n",
    ];
    assert!(wanted.iter().all(|text| shown.contains(text)), "{shown}");
}

#[test]
fn findings_can_be_filtered_suppressed_and_exported() {
    let recording = record("tests/bugs/softmax_overflow.cu", DEBUG);
    let count = |options: &[&str]| findings(&recording, options).len();
    assert_eq!([count(&["--kind=nan,hang"]), count(&["--kind=hang"])], [1, 0]);
    assert_eq!([count(&["--kernel=normal"]), count(&["--launch=0"])], [1, 0]);
    for (line, left) in
        [("nan softmax_overflow.cu:11", 0), ("* normalize", 0), ("nan overflow.cu", 1), ("hang normalize", 1)]
    {
        std::fs::write(recording.folder().join("known"), line).unwrap();
        assert_eq!(count(&["--suppressions=known"]), left, "{line}");
    }
    std::fs::write(recording.folder().join("known"), "\nnonsense here").unwrap();
    recording.run("check", &["--suppressions=known"]).expect_status(2).expect_stderr("line 2");
    recording.run("check", &["--launch=2"]).expect_status(2).expect_stderr("no launch 2");
    let result = &recording.run("check", &["--sarif"]).json()["runs"][0]["results"][0];
    assert!(
        result["ruleId"] == "nan" && result["locations"][0]["physicalLocation"]["region"]["startLine"] == 11,
        "{result}"
    );
}

#[test]
fn findings_do_not_depend_on_the_number_of_cores() {
    for name in ["softmax_overflow", "uncleared_sum", "unordered_streams", "negative_variance"] {
        let recording = record(&format!("tests/bugs/{name}.cu"), DEBUG);
        let [one, four] = ["1", "4"].map(|cores| {
            let output = run(rewarp().env("RAYON_NUM_THREADS", cores).arg("check").arg(&recording.trace));
            output.expect_status(1).stdout.clone()
        });
        assert_eq!(one, four);
    }
}

#[test]
fn another_devices_buffer_needs_peer_access() {
    const SOURCE: &str = "tests/bugs/foreign_buffer.cu";
    let record = |flags: &[&str]| {
        Recording::with(|record| record.args(["--devices", "2", "--"]).arg(build(SOURCE, flags)))
    };
    expect_marked(&record(DEBUG), SOURCE, "");
    expect_no_finding(&record(&["-DFIXED"]));
}

#[test]
fn built_in_suppressions_hide_only_what_a_library_does_on_purpose() {
    let program = build("tests/idioms/keyed.cu", DEBUG);
    let correct = Recording::of(&program, &[]);
    expect_no_finding(&correct);
    let hidden = &correct.run("check", &["--json"]).json()["suppressions"][0];
    assert!(hidden["builtin"] == true && hidden["hidden"] == 1, "{hidden}");
    assert_eq!(findings(&correct, &["--no-builtin-suppressions"]).len(), 1);
    let faulty = findings(&Recording::of(&program, &["unwritten"]), &[]);
    assert!(!faulty.is_empty() && faulty.iter().all(|it| it["kind"] == "uninitialized"), "{faulty:#?}");
}

#[test]
fn the_tutorial_shows_what_check_prints() {
    let shown = record("tests/bugs/softmax_overflow.cu", DEBUG).run("check", &[]).stdout;
    let shown = shown.replace(repository("").to_str().unwrap(), "");
    let manual = std::fs::read_to_string(repository("docs/check.md")).unwrap();
    // Event numbers and the place of CUDA's headers depend on the machine.
    let lines = shown
        .lines()
        .filter(|line| !line.contains("/include/"))
        .map(|line| line.split("(goto E").next().unwrap());
    assert!(lines.clone().count() > 8 && lines.into_iter().all(|line| manual.contains(line)), "{shown}");
}

/// One program of `names`, whose argument chooses one. With no argument it runs the fixed form of each.
fn joined(names: &[&str]) -> String {
    let mut text =
        String::from("#include <cassert>\n#include <cmath>\n#include <cstring>\n#include <vector>\n");
    for space in ["faulty", "fixed"] {
        for name in names {
            let path = repository(format!("tests/bugs/{name}.cu"));
            let source = std::fs::read_to_string(&path).unwrap();
            text += &format!("namespace {space}::{name} {{\n#line 1 {path:?}\n{source}\n}}\n");
        }
        text += "#define FIXED\n";
    }
    let run = |name| {
        format!(
            "if (count == 1 ? fixed::{name}::main() : !strcmp(words[1], {name:?}) && faulty::{name}::main()) return 1;\n"
        )
    };
    text + "int main(int count, char **words) {\n" + &names.iter().map(run).collect::<String>() + "}\n"
}

/// AMD's GPUs allow what `misaligned_body` does.
fn expect_hip_findings(level: &str, more: &[&str]) {
    let common = [
        "early_read",
        "freed_workspace",
        "global_neighbour",
        "host_pointer",
        "missing_barrier",
        "narrow_offset",
        "partial_tile",
        "refilled_upload",
        "shared_neighbour",
        "softmax_overflow",
        "split_barrier",
        "tail_overrun",
        "unordered_streams",
    ];
    let names = [&common, more].concat();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bugs{level}"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("all.cu"), joined(&names)).unwrap();
    let program = build_as_hip(folder.join("all.cu"), Hip::Five, &["-g", level, "-std=c++17"]);
    for name in names {
        expect_marked(&Recording::of(&program, &[name]), &format!("tests/bugs/{name}.cu"), "");
    }
    expect_no_finding(&Recording::of(&program, &[]));
}

#[test]
fn hip_builds_give_the_same_findings() {
    expect_hip_findings("-O0", &["local_neighbour"]);
}

#[test]
fn optimised_hip_builds_give_the_same_findings() {
    expect_hip_findings("-O2", &[]);
}

const SHAPES: &str = "tests/bugs/shapes.cu";

fn expect_shapes(program: &Path, is_wanted: impl Fn(&str) -> bool) {
    expect_cases(SHAPES, program, is_wanted);
}

/// The program's argument names its faulty case, and with none it is correct.
fn expect_cases(source: &str, program: &Path, is_wanted: impl Fn(&str) -> bool) {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let names: BTreeSet<_> =
        text.split("// BUG ").skip(1).filter_map(|mark| mark.split(' ').next()).collect();
    for name in names.into_iter().filter(|name| is_wanted(name)) {
        expect_marked(&Recording::of(program, &[name]), source, &format!("{name} "));
    }
    expect_no_finding(&Recording::of(program, &[]));
}

/// Members are told apart only without optimisation.
fn expect_cases_at_both_levels(source: &str, architecture: &[&str]) {
    for level in [DEBUG, OPTIMISED] {
        let program = build(source, &[level, architecture].concat());
        expect_cases(source, &program, |name| level == DEBUG || name != "member_tail");
        let shuffled = Recording::with(|record| record.args(["--chaos=3", "--"]).arg(&program));
        expect_no_finding(shuffled.expect_exact_launches());
        assert!(findings(&shuffled, &["--also=nondeterministic"]).is_empty());
    }
}

#[test]
fn faults_of_warps_are_found() {
    // Before Ada, the header converts to 8-bit numbers with integer code, which loses a NaN's history.
    expect_cases_at_both_levels("tests/bugs/warps.cu", &["-arch=compute_89", "-code=compute_89"]);
}

#[test]
fn faults_on_hopper_are_found() {
    expect_cases_at_both_levels("tests/bugs/hopper.cu", HOPPER);
}

const PORTABLE: &str = "tests/bugs/portable.cu";

#[test]
fn faults_of_memory_and_numbers_are_found() {
    expect_cases_at_both_levels(PORTABLE, AMPERE);
}

#[test]
fn faults_of_memory_and_numbers_are_found_in_hip() {
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Five, "-O2"), (Hip::Seven, "-O2")] {
        expect_cases(PORTABLE, &build_as_hip(PORTABLE, release, &["-g", level, "-std=c++17"]), |name| {
            level == "-O0" || name != "pairs"
        });
    }
}

#[test]
fn other_shapes_of_fault_are_found() {
    expect_shapes(&build(SHAPES, DEBUG), |_| true);
}

#[test]
fn other_shapes_of_fault_are_found_in_hip() {
    let both = [
        "far_buffer",
        "stored_pointer",
        "halo",
        "shared_tail",
        "neighbour_lane",
        "late_zero",
        "hasty_flag",
        "summed_roots",
    ];
    let unoptimised = |name: &str| both.contains(&name) || ["module_array", "negative_base"].contains(&name);
    expect_shapes(&build_as_hip(SHAPES, Hip::Five, &["-g", "-O0"]), unoptimised);
    expect_shapes(&build_as_hip(SHAPES, Hip::Seven, &["-g", "-O2"]), |name| both.contains(&name));
}

#[test]
fn a_race_in_a_wave_is_told_by_the_source_or_left_unchecked() {
    const SOURCE: &str = "tests/bugs/waves.cu";
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Seven, "-O2")] {
        let program = build_as_hip(SOURCE, release, &["-g", level]);
        expect_no_finding(&Recording::of(&program, &[]));
        for name in ["hasty", "unfenced"] {
            expect_marked(&Recording::of(&program, &[name]), SOURCE, &format!("{name} "));
        }
    }
    let without_lines = Recording::of(build_as_hip(SOURCE, Hip::Seven, &["-O2"]), &[]).run("check", &[]);
    assert!(without_lines.expect_status(3).stdout.contains("build with -g"), "{without_lines:?}");
}

#[test]
fn correct_pointers_and_waves_give_no_finding() {
    const SOURCE: &str = "tests/idioms/pointers.cu";
    expect_clean(SOURCE, DEBUG);
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Seven, "-O2")] {
        expect_no_finding(&Recording::of(build_as_hip(SOURCE, release, &["-g", level]), &[]));
    }
}

#[test]
fn an_extracted_launch_knows_what_had_been_written() {
    let program = build(SHAPES, DEBUG);
    // The inputs come from a copy, a fill with zeros, and nowhere.
    for (words, launch, wanted) in [(&[][..], "2", 0), (&["unset_index"], "0", 1)] {
        expect_unwritten_reads(&Recording::of(&program, words), launch, wanted);
    }
}

#[test]
fn an_extracted_launch_runs_to_its_fault() {
    let recording = record("tests/bugs/failed_assert.cu", DEBUG);
    recording.run("extract", &["--launch", "0", "-o", "one.rwt"]).success();
    let replay = run(rewarp().args(["replay", "--run"]).arg(recording.folder().join("one.rwt")));
    replay.expect_status(1).expect_stderr("failed_assert.cu:4").expect_stderr("the launch faulted");
}

fn expect_unwritten_reads(recording: &Recording, launch: &str, wanted: usize) {
    recording.run("extract", &["--launch", launch, "-o", "one.rwt"]).success();
    let report = run(rewarp().args(["check", "--json"]).arg(recording.folder().join("one.rwt"))).json();
    let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert!(kinds == vec!["uninitialized"; wanted] && report["checked"] == 1, "{report:#}");
}
