//! The files that commands write: no old one is lost, no new one is open to others, and no draft stays behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;

use rewarp_testing::{Recording, rewarp, run, tool};

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_program_that_never_starts_leaves_the_old_trace() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, mode| {
        fs::write(folder.path().join(name), text).unwrap();
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode)).unwrap();
    };
    write("good.rwt", "precious", 0o644);
    write("plain", "text", 0o644);
    write("script", "#!/no/such/interpreter\n", 0o755);
    for program in ["./typo", "./plain", "./script"] {
        let output =
            run(rewarp().current_dir(&folder).args(["record", "--force", "-o", "good.rwt", program]));
        assert!([126, 127].contains(&output.status), "{output:?}");
        run(rewarp().current_dir(&folder).args(["record", program]));
        assert_eq!(fs::read_to_string(folder.path().join("good.rwt")).unwrap(), "precious");
        assert_eq!(names(folder.path()), ["good.rwt", "plain", "script"]);
    }
}

#[test]
fn a_replaced_file_is_its_owners_alone_and_a_link_stays() {
    let folder = tempfile::tempdir().unwrap();
    let old = folder.path().join("old");
    symlink("old", folder.path().join("link")).unwrap();
    for command in
        [&["record", "--force", "-o", "link", "true"][..], &["pack", "old", "--force", "-o", "link"]]
    {
        if !old.exists() {
            fs::write(&old, "old").unwrap();
        }
        fs::set_permissions(&old, Permissions::from_mode(0o644)).unwrap();
        run(rewarp().current_dir(&folder).args(command)).success();
        assert_eq!(mode(&old), 0o600);
        assert!(folder.path().join("link").is_symlink());
        run(rewarp().arg("verify").arg(&old)).success();
    }
}

#[test]
fn a_killed_pack_leaves_nothing() {
    let recording = Recording::of(tool("python3"), &["-c", "pass"]);
    let mut pack = rewarp();
    pack.current_dir(recording.folder()).args(["pack", "trace.rwt", "-o", "packed.rwt"]);
    let mut pack = pack.stdout(Stdio::null()).spawn().unwrap();
    let descriptors = Path::new("/proc").join(pack.id().to_string()).join("fd");
    let is_output = |target: &Path| target.starts_with(recording.folder()) && target != recording.trace;
    while !fs::read_dir(&descriptors)
        .unwrap()
        .flatten()
        .flat_map(|fd| fd.path().read_link())
        .any(|to| is_output(&to))
    {
        assert!(pack.try_wait().unwrap().is_none(), "it ended before it opened its output");
    }
    pack.kill().unwrap();
    pack.wait().unwrap();
    assert_eq!(names(recording.folder()), ["trace.rwt"]);
}
