//! The vendors' C structures, each declared once. The tests check these declarations against the headers.

/// Declares `repr(C)` structures: `Name = "C type" | "another" { field: type = "member" | "another's", ... }`.
///
/// The last name of a member serves the remaining C types. A field without one is padding, or is not used.
/// The name of a nested structure is a prefix for the names of its own members.
macro_rules! structures {
    ($($(#[$note:meta])* $name:ident $(= $($c_type:literal)|+)? {
        $($field:ident: $type:ty $(= $($member:literal)|+)?,)*
    })*) => {
        $(
            $(#[$note])*
            #[derive(Clone, Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl rewarp_api::plugin::Plain for $name {
                const BYTES: usize = size_of::<Self>();

                fn from_bytes(bytes: &[u8]) -> Self {
                    zerocopy::FromBytes::read_from_bytes(bytes).unwrap_or_default()
                }

                fn to_bytes(&self) -> Vec<u8> {
                    zerocopy::IntoBytes::as_bytes(self).to_vec()
                }
            }

            #[cfg(test)]
            impl $crate::structures::layout::Declared for $name {
                fn list(place: $crate::structures::layout::Place<'_>, into: &mut Vec<String>) {
                    $($(
                        let member = place.member(&[$($member),+], std::mem::offset_of!(Self, $field));
                        <$type as $crate::structures::layout::Declared>::list(member, into);
                    )?)*
                }
            }
        )*

        /// Expressions in C that must all be true.
        #[cfg(test)]
        pub fn claims() -> Vec<String> {
            let mut claims = Vec::new();
            $($($crate::structures::layout::claim::<$name>(&[$($c_type),+], &mut claims);)?)*
            claims
        }
    };
}
pub(crate) use structures;

pub mod copies;
pub mod graphs;
pub mod launches;
#[cfg(test)]
pub mod layout;
pub mod memory;
pub mod nvtx;
pub mod properties;
pub mod textures;

use rewarp_api::plugin::{BadPointer, Call};

use copies::{Memcpy2D, Memcpy3D};
use graphs::{KernelNodeParams, MemsetParams};

/// Reads and writes the structures that HIP lays out in its own way. All calls work on CUDA's.
pub trait Layouts: Sync {
    fn kernel_node(&self, call: &Call<'_>, at: u64) -> Result<KernelNodeParams, BadPointer> {
        call.get(at)
    }

    fn put_kernel_node(
        &self,
        call: &mut Call<'_>,
        at: u64,
        node: KernelNodeParams,
    ) -> Result<(), BadPointer> {
        call.set(at, node)
    }

    fn memset(&self, call: &Call<'_>, at: u64) -> Result<MemsetParams, BadPointer> {
        call.get(at)
    }

    fn put_memset(&self, call: &mut Call<'_>, at: u64, fill: MemsetParams) -> Result<(), BadPointer> {
        call.set(at, fill)
    }

    fn memcpy_2d(&self, call: &Call<'_>, at: u64, _release: u32) -> Result<Memcpy2D, BadPointer> {
        call.get(at)
    }

    fn memcpy_3d(&self, call: &Call<'_>, at: u64, _release: u32) -> Result<Memcpy3D, BadPointer> {
        call.get(at)
    }

    fn put_memcpy_3d(&self, call: &mut Call<'_>, at: u64, copy: Memcpy3D) -> Result<(), BadPointer> {
        call.set(at, copy)
    }
}

pub struct CudaLayouts;

impl Layouts for CudaLayouts {}
