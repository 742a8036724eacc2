//! The memory through which translated code and the supervisor talk.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Result;
use crate::error::Attempt;
use crate::sys::shared::SharedMemory;
use crate::translate::layout::{CONTEXT, CONTEXT_BYTES, RETURN_MISS, RETURN_TABLE};
use crate::translate::routines::Routines;
use crate::translate::{Cache, Mode, Shelf};

/// Bounds the memory that is kept for programs that may run again.
const KEPT_CACHES: usize = 16;
const KEPT_CODE_BYTES: u64 = 40 << 20;

/// Whether a syscall of the process may go ahead unseen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Sealed,
}

/// There is one for a whole process tree. The program can write it, so nothing in it is trusted.
pub struct Context {
    pub memory: SharedMemory,
    pub routines: Routines,
    pub trust: Trust,
    shelf: Option<Shelf>,
    /// The epoch of the cache into which the return table points.
    epoch: Cell<u64>,
    /// The caches of the programs that were started last, newest first.
    caches: RefCell<VecDeque<(PathBuf, Rc<RefCell<Cache>>)>>,
}

impl Context {
    pub fn new(routines: Routines, trust: Trust) -> Result<Self> {
        Ok(Self {
            memory: SharedMemory::new(CONTEXT_BYTES as usize).to("make shared memory")?,
            routines,
            trust,
            shelf: Shelf::find(),
            epoch: Cell::new(0),
            caches: RefCell::default(),
        })
    }

    /// A cache that no process uses. If `program` has run before, it likely holds most of what it will need.
    pub fn cache_for(&self, program: &Path, mode: Mode) -> Result<Rc<RefCell<Cache>>> {
        let mut caches = self.caches.borrow_mut();
        let idle = caches.iter().position(|(path, cache)| path == program && Rc::strong_count(cache) == 1);
        let cache = match idle.and_then(|place| caches.remove(place)) {
            Some((_, cache)) => cache,
            None => {
                let mut cache = Cache::new(mode).to("make a code cache")?;
                self.shelf.iter().for_each(|shelf| shelf.load(program, &mut cache));
                Rc::new(cache.into())
            }
        };
        cache.borrow_mut().set_mode(mode);
        caches.push_front((program.to_owned(), cache.clone()));
        let mut bytes = 0;
        caches.retain(|(_, cache)| {
            bytes += if Rc::strong_count(cache) == 1 { cache.borrow().code_bytes() } else { 0 };
            bytes <= KEPT_CODE_BYTES
        });
        caches.truncate(KEPT_CACHES);
        Ok(cache)
    }

    /// Once no process runs any more.
    pub fn save_caches(&self) {
        let Some(shelf) = &self.shelf else { return };
        let mut caches = Vec::from(self.caches.take());
        caches.sort_by_key(|(path, cache)| (path.clone(), u64::MAX - cache.borrow().code_bytes()));
        caches.dedup_by(|a, b| a.0 == b.0);
        caches.iter().for_each(|(path, cache)| shelf.save(path, &mut cache.borrow_mut()));
    }

    /// Empties the return table, unless it is for the same `epoch`.
    pub fn serve(&self, epoch: u64) {
        if self.epoch.replace(epoch) != epoch {
            let empty = [(RETURN_MISS as u32).to_le_bytes(); 1024];
            for at in RETURN_TABLE.step_by(size_of_val(&empty)) {
                self.write(at, empty.as_flattened());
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
