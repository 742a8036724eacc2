//! AMD machine code in whole programs.

use rewarp_testing::{Hip, Recording, build_as_hip};

#[test]
fn rocprim_agrees_with_the_cpu_and_gives_no_finding() {
    for release in [Hip::Five, Hip::Rdna] {
        let recording =
            Recording::of(build_as_hip("tests/amdgcn/primitives.hip", release, &["-O2", "-std=c++17"]), &[]);
        assert_eq!(recording.output.success().stdout, "reduce agrees\nscan agrees\nsort agrees\n");
        recording.run("check", &[]).success();
    }
}

#[test]
fn printf_and_a_failed_assertion_reach_the_programs_streams() {
    const SOURCE: &str = "tests/debugger/programs/waves.hip";
    let text = std::fs::read_to_string(rewarp_testing::repository(SOURCE)).unwrap();
    let line = 1 + text.lines().position(|it| it.ends_with("// asserted")).unwrap();
    let program = build_as_hip(SOURCE, Hip::Seven, &["-g", "-O0"]);
    let output = Recording::of(program, &[]).output;
    assert!(output.stdout.starts_with("lane 69 has printed\nhipError"), "{}", output.stdout);
    let complaint =
        format!("waves.hip:{line}: void work(int *, int): Device-side assertion `t != limit' failed.\n");
    assert!(output.stderr.contains(&complaint), "{}", output.stderr);
}

#[test]
fn blocks_of_a_cooperative_launch_wait_for_each_other() {
    for (release, level) in [(Hip::Five, "-O2"), (Hip::Seven, "-O2"), (Hip::Seven, "-O0"), (Hip::Rdna, "-O2")]
    {
        let recording = Recording::of(build_as_hip("tests/amdgcn/cooperative.hip", release, &[level]), &[]);
        assert_eq!(recording.output.success().stdout, "383\n127\n", "{release:?} {level}");
        recording.expect_exact_launches().run("check", &[]).success();
    }
}
