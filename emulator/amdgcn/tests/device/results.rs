//! Each case's kernel must give what the same source computes on the host, in every kind of build.

use std::process::Command;
use std::sync::LazyLock;

use rewarp_api::isa::{Goal, Stop};
use rewarp_testing::{Hip, repository, run, tool};

use crate::support::{BUILDS, CASES, Loaded, cases, launch, load, output};

static LOADED: LazyLock<[Loaded; 6]> = LazyLock::new(|| BUILDS.map(|build| load(cases(build))));

/// The cases built for the host, to compute what waves of 64 lanes and of 32 must give.
static HOSTS: LazyLock<[String; 2]> = LazyLock::new(|| {
    [64, 32].map(|lanes| {
        let program = format!("{}/amdgcn-cases-{lanes}", env!("CARGO_TARGET_TMPDIR"));
        let flags = ["-w", "-ffp-contract=off", "-frounding-math", "-x", "c++", "-include", "cmath", "-o"];
        let mut compiler = Command::new(tool("g++"));
        run(compiler.arg(format!("-DWAVE={lanes}")).args(flags).arg(&program).arg(repository(CASES)))
            .success();
        program
    })
});

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// `agree` is given a result's index, and its words from the device and from the host.
fn compare<const WORDS: usize>(name: &str, agree: impl Fn(usize, [u32; WORDS], [u32; WORDS]) -> bool) {
    compare_waves(name, false, &agree);
    compare_waves(name, true, &agree);
}

fn compare_waves<const WORDS: usize>(
    name: &str,
    is_rdna: bool,
    agree: impl Fn(usize, [u32; WORDS], [u32; WORDS]) -> bool,
) {
    let host = run(Command::new(&HOSTS[usize::from(is_rdna)]).env("CASE", name));
    let numbers: Vec<u32> =
        host.success().stderr.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [grid, block] = [0, 1].map(|at| numbers.as_chunks().0[at]);
    let expected = &numbers[6..];
    assert!(expected.iter().any(|&word| word != 0), "the case computes nothing");
    let launch = launch(&format!("run_{name}"), grid, block);
    let threads = (launch.grid.count() * launch.block.count()) as usize;
    let mut wrong = Vec::new();
    for (build, loaded) in BUILDS.iter().zip(&*LOADED).filter(|(build, _)| (build.0 == Hip::Rdna) == is_rdna)
    {
        let mut execution = loaded.begin(&launch);
        assert_eq!(execution.run(&Goal::default()), Stop::Finished, "{build:?}");
        let found = output(&*execution);
        for result in 0..expected.len() / threads / WORDS {
            let words =
                |all: &[u32], thread| std::array::from_fn(|at| all[(result * WORDS + at) * threads + thread]);
            let pairs = (0..threads).map(|thread| (thread, words(&found, thread), words(expected, thread)));
            let first = pairs.filter(|it| !agree(result, it.1, it.2)).take(1);
            wrong.extend(first.map(|it| {
                format!("{build:?}: result {result} of thread {}: {:x?}, not {:x?}", it.0, it.1, it.2)
            }));
        }
        assert_eq!(
            sorted(&String::from_utf8_lossy(&execution.printed().stdout)),
            sorted(&host.stdout),
            "{build:?}"
        );
    }
    assert!(wrong.is_empty(), "the device differs from the host:\n{}", wrong.join("\n"));
}

macro_rules! exact {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            compare::<1>(stringify!($name), |_, found, expected| found == expected);
        }
    )*};
}

exact!(calls, floats, integers, lanes, matrices, memory, narrow, printing, rounding);

#[test]
fn library() {
    /// The functions come in `float`, then in `double`, then a few fast ones.
    const FUNCTIONS: usize = 28;
    compare("library", |result, found, expected| {
        let [found, expected] =
            [found, expected].map(|[low, high]| f64::from_bits(u64::from(high) << 32 | u64::from(low)));
        let (unit, least) = match result / FUNCTIONS {
            1 => (f64::EPSILON, f64::MIN_POSITIVE),
            _ => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        };
        found == expected || (found - expected).abs() <= 6.0 * unit * expected.abs().max(least)
    });
}
