//! A test double for `libcuda.so.1`, `libnvidia-ml.so.1` and `libamdhip64`.
//!
//! It follows `cuda.h`, NVIDIA's guides and the source of ROCm's runtime, and takes nothing from rewarp's CUDA and HIP
//! plugin. Only its kernels run on rewarp's emulator. Where the documents allow two behaviours, it has the harsher:
//!
//! - Work runs later, on a thread. A fault shows at whichever call comes next, and at all after it.
//! - New memory holds junk, a GPU's memory runs out, and a kernel faults only outside mapped granules.
//! - Freeing, unmapping and unloading wait for all work. A copy from or to ordinary memory waits for its stream.
//! - What kernels print comes out only at a wait, and through C's buffers.
//!
//! [`settings`] lists the variables that change it.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

/// Declares exported functions. A body that is not `with` a driver can wait for work.
macro_rules! exports {
    ($($($name:ident)|+: $parameters:tt => $body:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(unused_variables, unused_unsafe, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name $parameters -> u32 {
            // SAFETY: the caller passes the pointers that the vendor's header asks for.
            let result: $crate::driver::Result = (|| unsafe { $body })();
            result.err().unwrap_or(0)
        }
    )+)*};
}

mod both;
mod cuda;
mod driver;
mod hip;
mod images;
mod kernels;
mod libraries;
mod memory;
mod models;
mod modules;
mod nvml;
pub mod settings;
mod streams;
mod textures;
mod transfers;
