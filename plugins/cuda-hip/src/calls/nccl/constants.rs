//! The numbers of `nccl.h`. A test checks them against it.

use rewarp_device::peers::Trouble;
use rewarp_schema::device::{Datatype, Reduction};

macro_rules! statuses {
    ($($variant:ident = $number:literal, $text:literal;)*) => {
        /// `ncclResult_t`
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status { $($variant = $number),* }

        impl Status {
            pub const ALL: &[Status] = &[$(Status::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Status::$variant => concat!("nccl", stringify!($variant))),* }
            }

            pub fn text(self) -> &'static str {
                match self { $(Status::$variant => $text),* }
            }
        }
    };
}

statuses! {
    Success = 0, "no error";
    UnhandledCudaError = 1, "unhandled cuda error";
    SystemError = 2, "unhandled system error";
    InternalError = 3, "internal error";
    InvalidArgument = 4, "invalid argument";
    InvalidUsage = 5, "invalid usage";
    RemoteError = 6, "a remote process has ended, or the network has failed";
    InProgress = 7, "operation in progress";
    Timeout = 8, "timeout";
}

pub fn status_of(trouble: &Trouble) -> u32 {
    match trouble {
        Trouble::Aborted => Status::InternalError as u32,
        Trouble::Gone(_) => Status::RemoteError as u32,
        Trouble::Mismatch(_) => Status::InvalidUsage as u32,
        Trouble::Network(_) => Status::SystemError as u32,
        Trouble::Library { status, .. } => *status,
    }
}

/// In the order of their numbers, as are the reductions.
pub const DATATYPES: [(&str, Datatype); 12] = [
    ("ncclInt8", Datatype::I8),
    ("ncclUint8", Datatype::U8),
    ("ncclInt32", Datatype::I32),
    ("ncclUint32", Datatype::U32),
    ("ncclInt64", Datatype::I64),
    ("ncclUint64", Datatype::U64),
    ("ncclFloat16", Datatype::F16),
    ("ncclFloat32", Datatype::F32),
    ("ncclFloat64", Datatype::F64),
    ("ncclBfloat16", Datatype::Bf16),
    ("ncclFloat8e4m3", Datatype::E4m3),
    ("ncclFloat8e5m2", Datatype::E5m2),
];

pub const REDUCTIONS: [(&str, Reduction); 5] = [
    ("ncclSum", Reduction::Sum),
    ("ncclProd", Reduction::Product),
    ("ncclMax", Reduction::Maximum),
    ("ncclMin", Reduction::Minimum),
    ("ncclAvg", Reduction::Average),
];

/// The start of an `ncclConfig_t`, which is the same in every release.
#[derive(Default, zerocopy::FromBytes)]
#[repr(C)]
pub struct Config {
    _size: u64,
    pub magic: u32,
    _version: u32,
    pub blocking: i32,
    _cluster_size: i32,
}

/// `NCCL_API_MAGIC`
pub const CONFIG_MAGIC: u32 = 0xcafe_beef;
/// `NCCL_CONFIG_UNDEF_INT`
pub const UNDEFINED: i32 = i32::MIN;
/// `NCCL_SPLIT_NOCOLOR`
pub const NO_COLOUR: i32 = -1;
/// The values of `ncclScalarResidence_t`.
pub const ON_DEVICE: i32 = 0;
pub const ON_HOST: i32 = 1;

/// An `ncclUniqueId`, as it is passed by value.
pub type UniqueId = [u64; rewarp_collectives::ID_BYTES / size_of::<u64>()];
