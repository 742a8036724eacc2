//! The plain data that describes OpenCL programs, kernels and arguments.
//!
//! The recorder, the compiler and the vendor's process all use these types.

use borsh::{BorshDeserialize, BorshSerialize};

/// One source text, to be compiled by itself.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Unit {
    pub source: Vec<u8>,
    pub options: String,
    /// The headers given to `clCompileProgram`: the name under which each is included, and its text.
    pub headers: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// The kernel's `reqd_work_group_size`, or zeros if any size will do.
    pub required_group: [u64; 3],
    /// These two are known only to a vendor's runtime.
    pub largest_group: Option<u64>,
    pub local_bytes: Option<u64>,
}

/// A kernel's parameter, as `clGetKernelArgInfo` describes it. Where that does not, the qualifiers are 0.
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
    /// `descriptor` is the address of the structure through which the software device reads the image.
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
