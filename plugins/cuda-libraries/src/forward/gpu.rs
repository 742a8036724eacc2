//! [`Gpu`]: the real library, as the code that forwards one call uses it.
//!
//! Descriptors last only for that call. Handles, plans and workspaces take long to make, so they are kept for each
//! stream.

use std::collections::{HashMap, VecDeque};

use super::{Failed, Real, Result};
use crate::object::Object;

/// The most plans or generators that are kept for one library and one stream.
const MOST_CACHED: usize = 256;
const LEAST_WORKSPACE_BYTES: u64 = 1 << 20;

/// A real plan or generator, with the object that it was made from.
struct Cached {
    key: Object,
    handle: u64,
}

/// What is kept for one stream from call to call.
#[derive(Default)]
pub struct Kept {
    /// Each library's handle, by the name of the function that made it.
    handles: HashMap<&'static str, u64>,
    /// Plans and generators, by the name of the function that destroys them. The most recently used is last.
    caches: HashMap<&'static str, VecDeque<Cached>>,
    /// The value that each setter function was last given.
    settings: HashMap<&'static str, u64>,
    workspace: u64,
    workspace_bytes: u64,
    host_workspace: Vec<u64>,
}

pub struct Gpu<'a> {
    real: Real<'a>,
    pub stream: u64,
    kept: &'a mut Kept,
    /// The descriptors made for this call, each with the name of the function that destroys it.
    descriptors: Vec<(String, u64)>,
}

pub fn address<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

fn expect_success(symbol: &str, status: u32) -> Result {
    if status == 0 { Ok(()) } else { Err(Failed(format!("{symbol} gave the status {status}"))) }
}

impl<'a> Gpu<'a> {
    pub fn new<'r: 'a>(real: Real<'r>, stream: u64, kept: &'a mut Kept) -> Self {
        Self { real, stream, kept, descriptors: Vec::new() }
    }

    pub fn call_with_floats(&mut self, symbol: &str, words: &[u64], vectors: &[u64]) -> Result {
        expect_success(symbol, (self.real)(symbol, words, vectors)?)
    }

    /// Like `call`, for a function whose status `answer` is no failure.
    pub fn call_allowing(&mut self, symbol: &str, arguments: &[u64], answer: u32) -> Result {
        let status = (self.real)(symbol, arguments, &[])?;
        if status == answer { Ok(()) } else { expect_success(symbol, status) }
    }

    pub fn call(&mut self, symbol: &str, arguments: &[u64]) -> Result {
        self.call_with_floats(symbol, arguments, &[])
    }

    /// Calls a function that gives a handle through its first parameter, and returns that handle.
    pub fn create(&mut self, symbol: &str, arguments: &[u64]) -> Result<u64> {
        let mut handle = 0_u64;
        self.call(symbol, &[&[address(&mut handle)], arguments].concat())?;
        Ok(handle)
    }

    /// Like `create`, for a descriptor that is destroyed when this call has been made.
    pub fn descriptor(&mut self, create: &str, arguments: &[u64], destroy: &str) -> Result<u64> {
        let descriptor = self.create(create, arguments)?;
        self.destroy_later(destroy, descriptor);
        Ok(descriptor)
    }

    pub fn destroy_later(&mut self, destroy: &str, descriptor: u64) {
        self.descriptors.push((destroy.into(), descriptor));
    }

    pub fn destroy_descriptors(&mut self) -> Result {
        while let Some((destroy, descriptor)) = self.descriptors.pop() {
            self.call(&destroy, &[descriptor])?;
        }
        Ok(())
    }

    /// The stream's handle of a library.
    pub fn handle(&mut self, create: &'static str, set_stream: Option<&str>) -> Result<u64> {
        if let Some(&handle) = self.kept.handles.get(create) {
            return Ok(handle);
        }
        let handle = self.create(create, &[])?;
        if let Some(set_stream) = set_stream {
            self.call(set_stream, &[handle, self.stream])?;
        }
        self.kept.handles.insert(create, handle);
        Ok(handle)
    }

    /// Calls `setter` only if the stream's handle has another value. Older releases lack some setters, and so never see
    /// one for a setting that stays at its `default`.
    pub fn keep_set(&mut self, setter: &'static str, handle: u64, value: u64, default: u64) -> Result {
        if self.kept.settings.get(setter).copied().unwrap_or(default) != value {
            self.call(setter, &[handle, value])?;
            self.kept.settings.insert(setter, value);
        }
        Ok(())
    }

    /// Takes something out of the cache of those that `destroy` destroys.
    pub fn take_cached(&mut self, destroy: &'static str, key: &Object) -> Option<u64> {
        let cache = self.kept.caches.get_mut(destroy)?;
        let place = cache.iter().rposition(|cached| cached.key == *key)?;
        Some(cache.remove(place)?.handle)
    }

    pub fn cache(&mut self, destroy: &'static str, key: Object, handle: u64) -> Result {
        let cache = self.kept.caches.entry(destroy).or_default();
        cache.push_back(Cached { key, handle });
        if cache.len() > MOST_CACHED
            && let Some(oldest) = cache.pop_front()
        {
            self.synchronize()?;
            self.call(destroy, &[oldest.handle])?;
        }
        Ok(())
    }

    pub fn synchronize(&mut self) -> Result {
        self.call("cuStreamSynchronize", &[self.stream])
    }

    /// Device memory that the stream's next call may use.
    pub fn workspace(&mut self, bytes: u64) -> Result<u64> {
        let bytes = bytes.max(LEAST_WORKSPACE_BYTES);
        if bytes > self.kept.workspace_bytes {
            if std::mem::take(&mut self.kept.workspace_bytes) > 0 {
                self.synchronize()?;
                self.call("cuMemFree_v2", &[self.kept.workspace])?;
            }
            self.kept.workspace = self.create("cuMemAlloc_v2", &[bytes])?;
            self.kept.workspace_bytes = bytes;
        }
        Ok(self.kept.workspace)
    }

    pub fn host_workspace(&mut self, bytes: u64) -> Result<u64> {
        let words = (bytes as usize).div_ceil(size_of::<u64>());
        if words > self.kept.host_workspace.len() {
            self.synchronize()?;
            self.kept.host_workspace = vec![0; words];
        }
        Ok(address(&mut self.kept.host_workspace[..]))
    }
}
