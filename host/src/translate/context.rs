//! The memory through which translated code and the supervisor talk, and the caches of a process tree.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use zerocopy::IntoBytes;

use super::routines::Routines;
use super::saved::SavedCaches;
use super::{Cache, Mode};
use crate::Result;
use crate::error::Attempt;
use crate::layout::{CONTEXT, CONTEXT_BYTES, RETURN_MISS, RETURN_TABLE};
use crate::sys::shared::SharedMemory;

/// Bounds the memory that is kept for programs that may run again.
const KEPT_CACHES: usize = 16;
const KEPT_CODE_BYTES: u64 = 40 << 20;

/// Whether a syscall of the process may go ahead unseen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Sealed,
}

struct KeptCache {
    program: PathBuf,
    cache: Rc<RefCell<Cache>>,
}

impl KeptCache {
    /// No process uses it.
    fn is_idle(&self) -> bool {
        Rc::strong_count(&self.cache) == 1
    }
}

/// There is one for a whole process tree. The program can write it, so nothing in it is trusted.
pub struct Context {
    pub memory: SharedMemory,
    pub routines: Routines,
    pub trust: Trust,
    saved: Option<SavedCaches>,
    /// The epoch of the cache into which the return table points.
    epoch: Cell<u64>,
    /// The caches of the programs that were started last, newest first.
    caches: RefCell<VecDeque<KeptCache>>,
}

impl Context {
    pub fn new(routines: Routines, trust: Trust, saved: Option<SavedCaches>) -> Result<Self> {
        let memory = SharedMemory::new(CONTEXT_BYTES as usize).to("make shared memory")?;
        Ok(Self { memory, routines, trust, saved, epoch: Cell::new(0), caches: RefCell::default() })
    }

    /// A cache that no process uses. If `program` has run before, it likely holds most of what it will need.
    pub fn cache_for(&self, program: &Path, mode: Mode) -> Result<Rc<RefCell<Cache>>> {
        let mut caches = self.caches.borrow_mut();
        let idle = caches.iter().position(|kept| kept.program == program && kept.is_idle());
        let cache = match idle.and_then(|place| caches.remove(place)) {
            Some(kept) => kept.cache,
            None => {
                let mut cache = Cache::new(mode).to("make a code cache")?;
                if let Some(saved) = &self.saved {
                    saved.load(program, &mut cache);
                }
                Rc::new(cache.into())
            }
        };
        cache.borrow_mut().set_mode(mode);
        caches.push_front(KeptCache { program: program.to_owned(), cache: cache.clone() });
        let mut idle_bytes = 0;
        caches.retain(|kept| {
            if kept.is_idle() {
                idle_bytes += kept.cache.borrow().code_bytes();
            }
            idle_bytes <= KEPT_CODE_BYTES
        });
        caches.truncate(KEPT_CACHES);
        Ok(cache)
    }

    /// Saves the largest cache of each program, once no process runs any more.
    pub fn save_caches(&self) {
        let Some(saved) = &self.saved else { return };
        let mut caches = Vec::from(self.caches.take());
        caches.sort_by_key(|kept| (kept.program.clone(), Reverse(kept.cache.borrow().code_bytes())));
        caches.dedup_by(|a, b| a.program == b.program);
        for kept in caches {
            saved.save(&kept.program, &mut kept.cache.borrow_mut());
        }
    }

    /// Empties the return table, unless it points into a cache of the same `epoch`.
    pub fn prepare_return_table(&self, epoch: u64) {
        if self.epoch.replace(epoch) != epoch {
            let empty = [RETURN_MISS as u32; 1024];
            for at in RETURN_TABLE.step_by(size_of_val(&empty)) {
                self.write(at, empty.as_bytes());
            }
        }
    }

    pub fn read(&self, at: u64, into: &mut [u8]) {
        self.memory.read((at - CONTEXT) as usize, into);
    }

    pub fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write((at - CONTEXT) as usize, bytes);
    }

    pub fn get(&self, slot: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(slot, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    pub fn set(&self, slot: u64, value: u64) {
        self.write(slot, &value.to_le_bytes());
    }
}
