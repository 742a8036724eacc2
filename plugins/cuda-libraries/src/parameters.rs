//! The kinds of parameter that a row can have, such as a size, a pointer to the device or a descriptor.
//!
//! Each kind says how the argument is passed, and into which Rust value it is turned for the row's body.

use std::ops::Deref;
use std::sync::Arc;

use rewarp_routines::Format::{BF16, E4M3, E5M2, F16, F32, F64, I8, I32, U8};
use rewarp_routines::{Buffer, Element};

use crate::context::{Cx, Slot};
use crate::error::{Result, size};
use crate::object::Object;

/// The fields of a handle.
pub const STREAM: &str = "stream";
pub const POINTER_MODE: &str = "pointer_mode";

/// How an argument is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Char,
    Int32,
    /// 64 bits in a function whose name ends in `_64`, and otherwise 32.
    Int,
    Int64,
    Pointer,
    Float,
    Double,
}

pub trait Parameter {
    type Value;
    const CLASS: Class;
    fn value(cx: &mut Cx<'_>, slot: Slot) -> Result<Self::Value>;
}

/// An object, as it was when the call began.
#[derive(Clone)]
pub struct Descriptor {
    pub slot: Slot,
    pub object: Arc<Object>,
}

impl Deref for Descriptor {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

macro_rules! parameters {
    ($cx:ident, $slot:ident; $($(#[$about:meta])* $kind:ident: $class:ident -> $type:ty = $value:expr;)*) => {$(
        $(#[$about])*
        pub struct $kind;

        impl Parameter for $kind {
            type Value = $type;
            const CLASS: Class = Class::$class;

            #[allow(unused_variables)]
            fn value($cx: &mut Cx<'_>, $slot: Slot) -> Result<$type> {
                Ok($value)
            }
        }
    )*};
}

parameters! { cx, slot;
    Char: Char -> u8 = slot.word as u8;
    /// An enumeration that is kept as its number, or an integer that never widens.
    Int32: Int32 -> i64 = slot.word as i64;
    Int: Int -> i64 = slot.word as i64;
    Long: Int64 -> i64 = slot.word as i64;
    /// It may not be negative.
    Size: Int -> usize = size(slot.word as i64)?;
    LongSize: Int64 -> usize = size(slot.word as i64)?;
    Float: Float -> f64 = f64::from_bits(slot.word);
    Double: Double -> f64 = f64::from_bits(slot.word);
    Stream: Pointer -> u64 = slot.word;
    /// Its elements are those that the function's name gives, until the row says otherwise.
    Device: Pointer -> Buffer = Buffer::new(slot.name, slot.word, cx.element);
    /// Its address means nothing once the call has returned.
    Host: Pointer -> Slot = cx.forget(slot);
    /// It points to the host or to the device, as the pointer mode says.
    Either: Pointer -> Slot = slot;
    /// It gives the call its stream and its pointer mode.
    Handle: Pointer -> Descriptor = cx.handle(slot)?;
    /// A handle that is an `int`.
    Plan: Int32 -> Descriptor = cx.handle(slot)?;
    Desc: Pointer -> Descriptor = cx.descriptor(slot)?;
    MaybeDesc: Pointer -> Option<Descriptor> = if slot.word == 0 { None } else { Some(cx.descriptor(slot)?) };
}

enumerations! {
    DataType: Element {
        CUDA_R_32F = 0 => F32.real(),
        CUDA_R_64F = 1 => F64.real(),
        CUDA_R_16F = 2 => F16.real(),
        CUDA_R_8I = 3 => I8.real(),
        CUDA_C_32F = 4 => F32.complex(),
        CUDA_C_64F = 5 => F64.complex(),
        CUDA_C_16F = 6 => F16.complex(),
        CUDA_C_8I = 7 => I8.complex(),
        CUDA_R_8U = 8 => U8.real(),
        CUDA_R_32I = 10 => I32.real(),
        CUDA_R_16BF = 14 => BF16.real(),
        CUDA_C_16BF = 15 => BF16.complex(),
        CUDA_R_8F_E4M3 = 28 => E4M3.real(),
        CUDA_R_8F_E5M2 = 29 => E5M2.real(),
    }
    Property: usize {
        MAJOR_VERSION = 0 => 0,
        MINOR_VERSION = 1 => 1,
        PATCH_LEVEL = 2 => 2,
    }
}
