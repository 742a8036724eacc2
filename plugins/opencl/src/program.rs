//! The plain data that describes OpenCL programs, kernels and arguments.
//!
//! The recorder, the compiler and the vendor's process all use these types.

use borsh::{BorshDeserialize, BorshSerialize};

/// One source text, to be compiled by itself.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Unit {
    pub source: Vec<u8>,
    pub options: String,
    /// By the names under which they are included.
    pub headers: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// Zeros if any size will do.
    pub required_group: [u64; 3],
    /// These two are known only to a vendor's runtime.
    pub largest_group: Option<u64>,
    pub local_bytes: Option<u64>,
}

/// The qualifiers are as `clGetKernelArgInfo` gives them, and 0 where it does not.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Parameter {
    pub name: String,
    pub type_name: String,
    pub address: u32,
    pub access: u32,
    pub qualifiers: u64,
}

/// A failed build: the error code and the log.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct BuildError(pub i32, pub String);

/// Where an image lies and what it holds. Layers count as slices.
#[derive(Clone, Copy, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Image {
    pub kind: u32,
    pub order: u32,
    pub data_type: u32,
    pub element_bytes: u64,
    pub size: [u64; 3],
    pub row_pitch: u64,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Argument {
    Value(Vec<u8>),
    Local(u64),
    /// An address of 0 is the null buffer.
    Buffer {
        start: u64,
        size: u64,
    },
    /// `descriptor` is what the software device reads it through.
    Image {
        start: u64,
        size: u64,
        image: Image,
        descriptor: u64,
    },
    Sampler {
        normalized: bool,
        addressing: u32,
        filter: u32,
    },
}

/// What a vendor's runtime needs besides the grid.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Range {
    pub dimensions: u32,
    pub offset: [u64; 3],
    pub arguments: Vec<Argument>,
}
