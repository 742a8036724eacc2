//! Compiles OpenCL C to PTX with clang and libclc, for the software device.
//!
//! It runs clang twice: first to LLVM's text form, which `ir.rs` reads and adapts, and then from that to PTX.

mod ir;
mod prelude;

use std::ffi::OsString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use prelude::Prelude;

use crate::constants::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS, CL_OUT_OF_HOST_MEMORY};
use crate::description::EXTENSIONS;
use crate::program::{BuildError, Signature, Unit};

/// The variable of `prelude.cl` that holds the global offset and the number of dimensions.
pub const LAUNCH_VARIABLE: &str = "__rewarp_launch";

/// Where debug info says that sources lie. The trace holds them under this path.
const SOURCE_ROOT: &str = "/opencl";
const VERSIONS: [&str; 5] = ["CL1.0", "CL1.1", "CL1.2", "CL2.0", "CL3.0"];
/// The release of LLVM whose clang and libclc are used.
const RELEASE: u32 = 22;
const LIBCLC: [&str; 3] = ["/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc"];

const TARGET: &str = "-target nvptx64-nvidia-nvcl -march=sm_75 -Xclang -target-feature -Xclang +ptx78 \
    -fno-dwarf-directory-asm -Wno-linker-warnings -Wno-override-module -Wno-unused-command-line-argument";
/// clang's options for OpenCL C. `inline` is defined away, since without optimisation a C99 `inline` function has no
/// definition. Mismatched pointers are only a warning, as with vendors' compilers.
const LANGUAGE: &str = "-S -x cl -cl-std=CL1.2 -cl-kernel-arg-info -emit-llvm -fgnu89-inline -Dinline= -U__NVPTX__ -U__PTX__ \
    -D__OPENCL_VERSION__=300 -D__IMAGE_SUPPORT__=1 -Wno-duplicate-decl-specifier -Wno-error=incompatible-pointer-types";

pub struct Compiler {
    clang: OsString,
    libclc: PathBuf,
}

#[derive(Clone, Default)]
pub struct Compiled {
    pub ptx: Vec<u8>,
    pub signatures: Vec<Signature>,
    pub sources: Vec<(PathBuf, Vec<u8>)>,
    pub log: String,
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", self.clang.display(), self.libclc.display())
    }
}

impl From<std::io::Error> for BuildError {
    fn from(error: std::io::Error) -> Self {
        Self(CL_OUT_OF_HOST_MEMORY, format!("cannot run the compiler: {error}"))
    }
}

/// The program's options that mean something here. No other reaches clang.
fn options(text: &str) -> Result<Vec<String>, BuildError> {
    let invalid = |what: &str| BuildError(CL_INVALID_BUILD_OPTIONS, format!("invalid build option: {what}"));
    let mut words = shlex::split(text).ok_or_else(|| invalid(text))?.into_iter();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match &*word {
            "-D" | "-I" => kept.push(format!("{word}{}", words.next().ok_or_else(|| invalid(&word))?)),
            "-w" | "-Werror" | "-cl-single-precision-constant" => kept.push(word),
            "-cl-fast-relaxed-math" => kept.push("-D__FAST_RELAXED_MATH__=1".into()),
            _ if word.starts_with("-D") || word.starts_with("-I") => kept.push(word),
            _ if word.strip_prefix("-cl-std=").is_some_and(|it| !VERSIONS.contains(&it)) => {
                return Err(invalid(&word));
            }
            // The rest only allow or forbid optimisations, or name a language version, for which 1.2 stands in.
            _ if word == "-g" || word.starts_with("-cl-") => {}
            _ => return Err(invalid(&word)),
        }
    }
    Ok(kept)
}

impl Compiler {
    /// The error says what to install.
    pub fn find() -> Result<Self, String> {
        let exists = |name: &OsString| {
            Path::new(name).is_file()
                || std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                    .any(|it| it.join(name).is_file())
        };
        let clang =
            Some(std::env::var_os("REWARP_CLANG").unwrap_or_else(|| format!("clang-{RELEASE}").into()))
                .filter(exists);
        let libclc = LIBCLC
            .iter()
            .map(|folder| Path::new(folder).join("nvptx64--nvidiacl.bc"))
            .find(|path| path.is_file());
        let missing =
            || format!("clang or libclc is missing: apt-get install clang-{RELEASE} libclc-{RELEASE}");
        clang.zip(libclc).map(|(clang, libclc)| Self { clang, libclc }).ok_or_else(missing)
    }

    /// `folder` is where the program's relative include paths start.
    pub fn compile(&self, units: &[Unit], name: &str, folder: &Path) -> Result<Compiled, BuildError> {
        let scratch = tempfile::tempdir()?;
        let mut compiled = Compiled::default();
        let mut earlier = None;
        for (number, unit) in (1..).zip(units) {
            let file = if units.len() == 1 { format!("{name}.cl") } else { format!("{name}-{number}.cl") };
            let stays_inside =
                |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            let headers =
                unit.headers.iter().filter(|(name, _)| stays_inside(name)).map(|(name, text)| (name, text));
            for (name, text) in headers.chain([(&file, &unit.source)]) {
                let path = scratch.path().join(name);
                path.parent()
                    .map_or(Ok(()), std::fs::create_dir_all)
                    .and_then(|()| std::fs::write(path, text))?;
                compiled.sources.push((Path::new(SOURCE_ROOT).join(name), text.clone()));
            }
            let (ir, log) = self.front_end(unit, scratch.path(), &file, folder)?;
            compiled.signatures.extend(ir::signatures(&ir));
            compiled.log += &log;
            let adapted = scratch.path().join("adapted.ll");
            std::fs::write(&adapted, ir::adapt(&ir))?;
            // Each unit is linked with the bitcode of those before it, and the last becomes PTX.
            let mut clang = self.command(scratch.path());
            clang.arg(adapted).args(if number == units.len() { &["-S"][..] } else { &["-c", "-emit-llvm"] });
            if let Some(earlier) = &earlier {
                clang.args(["-Xclang", "-mlink-bitcode-file", "-Xclang"]).arg(earlier);
            }
            compiled.ptx = self.run(&mut clang, scratch.path())?.0;
            std::fs::write(earlier.insert(scratch.path().join("earlier.bc")), &compiled.ptx)?;
        }
        Ok(compiled)
    }

    /// Returns LLVM's text form, and the log. It compiles again until the prelude has all that the code needs.
    fn front_end(
        &self,
        unit: &Unit,
        scratch: &Path,
        file: &str,
        folder: &Path,
    ) -> Result<(String, String), BuildError> {
        let mut prelude = Prelude::default();
        loop {
            let (ir, log) = self.compile_after(prelude, unit, scratch, file, folder)?;
            let needed = prelude.extended_for(&ir);
            if needed == prelude {
                return Ok((ir, log));
            }
            prelude = needed;
        }
    }

    fn compile_after(
        &self,
        prelude: Prelude,
        unit: &Unit,
        scratch: &Path,
        file: &str,
        folder: &Path,
    ) -> Result<(String, String), BuildError> {
        let header = scratch.join("rewarp-prelude.h");
        std::fs::write(&header, prelude.text())?;
        let mut clang = self.command(folder);
        clang.args(LANGUAGE.split_whitespace()).args(options(&unit.options)?);
        clang.args(["-Xclang", &format!("-cl-ext=-all,+{}", EXTENSIONS.join(",+"))]);
        clang.args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang"]).arg(&self.libclc);
        clang.arg(format!("-fdebug-prefix-map={}={SOURCE_ROOT}", scratch.display()));
        clang.arg("-I").arg(scratch).arg("-I.");
        clang.arg("-include").arg(&header).arg(scratch.join(file));
        let (ir, log) = self.run(&mut clang, scratch)?;
        Ok((String::from_utf8_lossy(&ir).into_owned(), log))
    }

    fn command(&self, folder: &Path) -> Command {
        let mut clang = Command::new(&self.clang);
        // The code that runs is the code that is stepped, so it is not optimised.
        clang.args(["-O0", "-g"]);
        clang.args(TARGET.split_whitespace()).args(["-o", "-"]).current_dir(folder).stdin(Stdio::null());
        clang
    }

    /// Returns the output and the log.
    fn run(&self, clang: &mut Command, scratch: &Path) -> Result<(Vec<u8>, String), BuildError> {
        let output = clang.output()?;
        let log = String::from_utf8_lossy(&output.stderr).replace(&format!("{}/", scratch.display()), "");
        if !output.status.success() {
            return Err(BuildError(CL_BUILD_PROGRAM_FAILURE, log));
        }
        Ok((output.stdout, log))
    }
}
