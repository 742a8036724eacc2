//! The state of the driver, and the rules that hold for every call.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};

use crate::memory::Memory;
use crate::modules::Modules;
use crate::settings::{SETTINGS, Switch};
use crate::streams::Streams;
use crate::textures::Textures;

pub type Result<T = ()> = std::result::Result<T, u32>;

/// Both vendors have these numbers.
pub mod error {
    pub const INVALID_VALUE: u32 = 1;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const NOT_INITIALIZED: u32 = 3;
    pub const NO_DEVICE: u32 = 100;
    pub const INVALID_DEVICE: u32 = 101;
    pub const INVALID_CONTEXT: u32 = 201;
    pub const NO_BINARY_FOR_GPU: u32 = 209;
    pub const UNSUPPORTED_LIMIT: u32 = 215;
    pub const PEER_ACCESS_UNSUPPORTED: u32 = 217;
    pub const INVALID_PTX: u32 = 218;
    pub const JIT_COMPILATION_DISABLED: u32 = 223;
    pub const INVALID_HANDLE: u32 = 400;
    pub const NOT_FOUND: u32 = 500;
    pub const NOT_READY: u32 = 600;
    pub const ILLEGAL_ADDRESS: u32 = 700;
    pub const LAUNCH_OUT_OF_RESOURCES: u32 = 701;
    pub const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
    pub const PEER_ACCESS_NOT_ENABLED: u32 = 705;
    pub const ASSERT: u32 = 710;
    pub const HOST_MEMORY_ALREADY_REGISTERED: u32 = 712;
    pub const HOST_MEMORY_NOT_REGISTERED: u32 = 713;
    pub const MISALIGNED_ADDRESS: u32 = 716;
    pub const COOPERATIVE_LAUNCH_TOO_LARGE: u32 = 720;
    pub const INVALID_CLUSTER_SIZE: u32 = 912;
    pub const UNKNOWN: u32 = 999;
}
use error::*;

/// What a context takes of its GPU's memory.
const CONTEXT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(Default)]
pub struct Gpu {
    /// Its number among all the machine's GPUs, visible or not.
    pub physical: usize,
    pub used: u64,
    pub has_context: bool,
    pub peers: BTreeSet<usize>,
    pub limits: HashMap<u32, u64>,
}

#[derive(Default)]
pub struct Driver {
    pub vendor: Vendor,
    /// The visible ones. It is empty until the driver has started.
    pub gpus: Vec<Gpu>,
    pub memory: Memory,
    pub streams: Streams,
    pub modules: Modules,
    pub textures: Textures,
    pub fault: Option<u32>,
    /// What kernels have printed, and what a failed assertion says.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
/// Work has been added, or has ended.
pub static PROGRESS: Condvar = Condvar::new();

thread_local! {
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

pub fn require(condition: bool, error: u32) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

pub fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap()
}

/// The list ends at the first entry that is no GPU's number.
pub fn start(vendor: Vendor, variables: &[&str]) -> Result {
    let mut driver = lock();
    if driver.gpus.is_empty() {
        let mut visible = Vec::from_iter(0..SETTINGS.gpus);
        for list in variables.iter().filter_map(|name| std::env::var(name).ok()) {
            visible =
                list.split(',').map_while(|it| visible.get(it.parse::<usize>().ok()?).copied()).collect();
        }
        require(!visible.is_empty(), NO_DEVICE)?;
        driver.vendor = vendor;
        driver.gpus = visible.into_iter().map(|physical| Gpu { physical, ..Gpu::default() }).collect();
        std::thread::spawn(crate::streams::serve);
    }
    Ok(())
}

/// For a call that needs no context.
pub fn with<T>(call: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
    let mut driver = lock();
    require(!driver.gpus.is_empty(), NOT_INITIALIZED)?;
    call(&mut driver)
}

/// The call gets the ordinal of the current GPU.
pub fn in_context<T>(call: impl FnOnce(&mut Driver, usize) -> Result<T>) -> Result<T> {
    with(|driver| {
        driver.fault.map_or(Ok(()), Err)?;
        call(driver, CURRENT.get().ok_or(INVALID_CONTEXT)?)
    })
}

/// Waits for the device, and prints what kernels have printed.
pub fn wait_until(is_done: impl Fn(&Driver) -> bool) -> Result {
    let mut driver =
        PROGRESS.wait_while(lock(), |driver| driver.fault.is_none() && !is_done(driver)).unwrap();
    let print = |bytes: Vec<u8>, file| {
        // SAFETY: the bytes are there, and the file is one of C's own.
        unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), file) };
    };
    // SAFETY: the C library has set both, and nothing changes them.
    let files = unsafe { [stdout, stderr] };
    print(std::mem::take(&mut driver.stdout), files[0]);
    print(std::mem::take(&mut driver.stderr), files[1]);
    driver.fault.map_or(Ok(()), Err)
}

pub fn wait_until_idle() -> Result {
    wait_until(|driver| driver.streams.is_idle())
}

impl Driver {
    pub fn gpu(&mut self, ordinal: usize) -> Result<&mut Gpu> {
        self.gpus.get_mut(ordinal).ok_or(INVALID_DEVICE)
    }

    pub fn make_context(&mut self, ordinal: usize) -> Result {
        if !self.gpu(ordinal)?.has_context {
            self.charge(ordinal, CONTEXT_BYTES)?;
            self.gpus[ordinal].has_context = true;
        }
        Ok(())
    }

    pub fn charge(&mut self, ordinal: usize, bytes: u64) -> Result {
        let gpu = self.gpu(ordinal)?;
        require(bytes <= SETTINGS.bytes - gpu.used, OUT_OF_MEMORY)?;
        gpu.used += bytes;
        Ok(())
    }

    pub fn are_peers(&mut self, ordinal: usize, peer: usize) -> Result<bool> {
        self.gpu(ordinal.max(peer))?;
        Ok(ordinal != peer && !Switch::NoPeers.is_on())
    }

    pub fn enable_peer(&mut self, ordinal: usize, peer: usize, refusal: u32) -> Result {
        require(self.are_peers(ordinal, peer)?, refusal)?;
        require(self.gpus[ordinal].peers.insert(peer), PEER_ACCESS_ALREADY_ENABLED)
    }

    pub fn disable_peer(&mut self, ordinal: usize, peer: usize) -> Result {
        require(self.gpus[ordinal].peers.remove(&peer), PEER_ACCESS_NOT_ENABLED)
    }
}
