//! The code caches of a process tree.
//!
//! Scripts run the same programs many times, so a cache is kept when its process ends, and handed to the next one
//! that runs the same program.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::routines::Routines;
use super::saved::SavedCaches;
use super::{Cache, Mode};
use crate::Result;
use crate::error::Attempt;

/// Bounds the memory that is kept for programs that may run again.
const KEPT_CACHES: usize = 16;
const KEPT_CODE_BYTES: u64 = 40 << 20;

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

pub struct Caches {
    pub routines: Routines,
    saved: Option<SavedCaches>,
    /// The caches of the programs that were started last, newest first.
    caches: RefCell<VecDeque<KeptCache>>,
}

impl Caches {
    pub fn new(routines: Routines, saved: Option<SavedCaches>) -> Self {
        Self { routines, saved, caches: RefCell::default() }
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
    pub fn save(&self) {
        let Some(saved) = &self.saved else { return };
        let mut caches = Vec::from(self.caches.take());
        caches.sort_by_key(|kept| (kept.program.clone(), Reverse(kept.cache.borrow().code_bytes())));
        caches.dedup_by(|a, b| a.program == b.program);
        for kept in caches {
            saved.save(&kept.program, &mut kept.cache.borrow_mut());
        }
    }
}
