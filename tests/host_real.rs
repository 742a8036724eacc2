//! Programs that others wrote give their native output when recorded, and again once their input is gone.

use std::fs;
use std::process::Command;

use rewarp_testing::{Recording, python_packages, run};

/// Runs a bash script in a folder that holds `files`. Its standard error may differ from run to run.
fn check(files: &[(&str, &str)], script: &str) {
    let [native, recorded] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for folder in [&native, &recorded] {
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    }
    let script = format!("set -euo pipefail; {script}");
    let expected = run(Command::new("bash").args(["-c", &script]).current_dir(&native));
    assert!(!expected.success().stdout.is_empty());
    let recording =
        Recording::with(|record| record.current_dir(&recorded).args(["--", "bash", "-c", &script]));
    assert_eq!(recording.output.success().stdout, expected.stdout);
    recorded.close().unwrap();
    assert_eq!(recording.run("replay", &["--run"]), recording.output);
}

#[test]
fn python_with_threads_numpy_and_multiprocessing() {
    let program = r#"
import multiprocessing, os, random, sys, threading
import numpy

def square(x):
    return x * x

order = []
threads = [threading.Thread(target=lambda i=i: [order.append(i) for _ in range(30000)]) for i in range(3)]
for thread in threads: thread.start()
for thread in threads: thread.join()
with multiprocessing.Pool(2) as pool:
    print(sum(pool.map(square, range(100))), len(order))
matrix = numpy.arange(90000.0).reshape(300, 300)
print((matrix @ matrix).sum())
print(hash(tuple(order)), os.getpid(), random.random(), numpy.random.rand(), file=sys.stderr)
"#;
    let python =
        run(Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"])).stdout;
    check(&[("main.py", program)], &format!("PYTHONPATH={:?} {python} main.py", python_packages("numpy")));
}

#[test]
fn make_over_gcc() {
    let files = [
        ("Makefile", "both: a.o b.o\n\tgcc -o $@ $^\n"),
        ("a.c", "#include <stdio.h>\nint b(int);\nint main(void) { printf(\"%d\\n\", b(6)); }\n"),
        ("b.c", "int b(int x) { return x * 7; }\n"),
    ];
    check(&files, "make -s -j2 CC=gcc CFLAGS=-O2; ./both");
}

#[test]
fn git() {
    let script = "export GIT_CONFIG_GLOBAL=/dev/null; git init -q .; git add .
        git -c user.name=A -c user.email=a@example.com commit -qm one; echo more >> notes; git gc -q
        git diff; git log --format=%s; git rev-parse HEAD >&2";
    check(&[("notes", "some\n")], script);
}

#[test]
fn sqlite3() {
    let statements = "pragma journal_mode = wal; pragma mmap_size = 1000000; create table t(a, b);
        insert into t select value, random() from generate_series(1, 5000); create index i on t(b);
        pragma wal_checkpoint; select sum(a) from t indexed by i;";
    check(&[("in.sql", statements)], "sqlite3 db < in.sql; sqlite3 db 'select max(b) from t' >&2");
}

#[test]
fn xz_in_a_pipeline() {
    check(
        &[],
        "seq 300000 | xz -1 -T2 --block-size=500000 | tee packed | xz -d | gzip | zcat | sort -rn | sed -n 1p; cksum packed",
    );
}

#[test]
fn node() {
    let program = "let sum = 0; for (let i = 0; i < 3e6; i++) sum += [i % 7].length + i % 3;
        const server = require('http').createServer((_, reply) => reply.end(`${sum}`)).listen(0, '127.0.0.1', () =>
            require('http').get({host: '127.0.0.1', port: server.address().port, agent: false}, reply =>
                reply.on('data', text => { console.log(`${text}`); console.error(Math.random()); server.close(); })));";
    check(&[("main.js", program)], "node main.js");
}

#[test]
fn java() {
    let program = "public class Main { public static void main(String[] words) {
        System.out.println(java.util.stream.LongStream.range(0, 300000).parallel().map(i -> i % 7).sum());
        System.err.println(System.nanoTime()); } }";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Main.java"), program).unwrap();
    run(Command::new("javac").arg("Main.java").current_dir(&folder)).success();
    check(&[], &format!("java -cp {:?} Main", folder.path()));
}
