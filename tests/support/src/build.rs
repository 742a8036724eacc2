//! Compiles C, C++ and CUDA programs, once for each content and set of flags.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{cuda_home, repository, rewarp_path, run, tool};

/// Compiles `source`, a path in the repository, with the compiler for its extension. Returns the output.
#[track_caller]
pub fn build(source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    build_together(&[source.as_ref()], flags)
}

/// Like [`build`], for a program of several files. The first one gives its name and language.
#[track_caller]
pub fn build_together(sources: &[impl AsRef<Path>], flags: &[&str]) -> PathBuf {
    let sources: Vec<PathBuf> = sources.iter().map(repository).collect();
    compile(compiler(&sources[0]), &sources, flags)
}

#[track_caller]
pub fn compile(mut command: Command, sources: &[PathBuf], flags: &[&str]) -> PathBuf {
    command.args(sources).args(flags);

    let mut key = blake3::Hasher::new();
    key.update(format!("{command:?}").as_bytes());
    for path in sources.iter().cloned().chain(headers_beside(&sources[0])) {
        key.update(&fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())));
    }
    let folder = rewarp_path().with_file_name("test-programs").join(&key.finalize().to_hex()[..16]);
    let program = folder.join(sources[0].file_stem().expect("a source has a name"));

    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let partial = folder.join(".partial");
        run(command.arg("-o").arg(&partial)).success();
        fs::rename(partial, &program).unwrap();
    }
    program
}

fn compiler(source: &Path) -> Command {
    match source.extension().and_then(|extension| extension.to_str()) {
        Some("cu") => {
            let mut nvcc = Command::new(cuda_home().join("bin/nvcc"));
            nvcc.arg("-L").arg(cuda_home().join("lib"));
            nvcc
        }
        Some("cc" | "cpp") => Command::new(tool("g++")),
        _ => Command::new(tool("gcc")),
    }
}

pub fn headers_beside(source: &Path) -> Vec<PathBuf> {
    let folder = fs::read_dir(source.parent().expect("a source is in a folder")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "h" || extension == "cuh"));
    paths.sort();
    paths
}
