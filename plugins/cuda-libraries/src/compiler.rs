//! Has NVRTC and nvJitLink keep the PTX in the cubins that they make, which they do when they are asked for line numbers.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use rewarp_api::plugin::{Call, Fatal, Host};
use rewarp_schema::HostAddr;

use crate::error::{Error, Result};
use crate::record::to_bytes;

pub const COMPILE: &str = "nvrtcCompileProgram";
pub const DESTROY: &str = "nvrtcDestroyProgram";
pub const LINK: &str = "nvJitLinkCreate";

const LINE_NUMBERS: &[u8] = b"-lineinfo\0";
/// With any of these, the cubin has its PTX already.
const KEEP_PTX: [&str; 5] = ["-lineinfo", "-g", "--generate-line-info", "-G", "--device-debug"];
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// Returns the count and the address of the compiler's options, with `-lineinfo` added unless they keep the PTX
/// already.
fn with_line_numbers(host: &mut dyn Host, count: u64, list: u64) -> Result<[u64; 2]> {
    let reader = Call::new(host, [0; 6], HostAddr(0));
    let mut options: Vec<u64> = reader.array(list, u64::from(count as u32))?;
    for &option in &options {
        if KEEP_PTX.contains(&reader.string(option)?.as_str()) {
            return Ok([count, list]);
        }
    }
    options.push(host.constant(LINE_NUMBERS)?.0);
    Ok([options.len() as u64, host.constant(&to_bytes(&options))?.0])
}

/// Changes the arguments of [`COMPILE`] or of [`LINK`], which both have their options second and third.
pub fn keep_ptx(host: &mut dyn Host, arguments: &mut [u64; 6]) -> std::result::Result<(), Fatal> {
    match with_line_numbers(host, arguments[1], arguments[2]) {
        Ok(options) => arguments[1..3].copy_from_slice(&options),
        Err(Error::Fatal(fatal)) => return Err(fatal),
        // The compiler deals with bad pointers as it would have.
        Err(_) => {}
    }
    Ok(())
}

fn holds_cubin_without_ptx(folder: &Path) -> bool {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
    files.filter_map(|entry| fs::read(entry.path()).ok()).any(|bytes| {
        let holds = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        holds(ELF_MAGIC) && !holds(PTX_SECTION)
    })
}

/// The variables that give PyTorch and CuPy another cache of kernels, where theirs holds cubins without PTX. Those
/// would be loaded as they are, and could not be stepped.
pub fn variables(environment: &[(OsString, OsString)]) -> Vec<(&'static str, OsString)> {
    let path = |name: &str| {
        environment.iter().find(|(key, _)| key == OsStr::new(name)).map(|(_, it)| PathBuf::from(it))
    };
    let home = path("HOME");
    let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
    let caches = [
        ("PYTORCH_KERNEL_CACHE_PATH", user_cache.map(|it| it.join("torch/kernels"))),
        ("CUPY_CACHE_DIR", home.map(|it| it.join(".cupy/kernel_cache"))),
    ];
    let mut variables = Vec::new();
    for (name, default) in caches {
        if let Some(folder) = path(name).or(default).filter(|folder| holds_cubin_without_ptx(folder)) {
            let own = folder.join("rewarp");
            // PyTorch does not make a folder that it is given. Without one it compiles all the same, and keeps nothing.
            let _ = fs::create_dir(&own);
            variables.push((name, own.into()));
        }
    }
    variables
}
