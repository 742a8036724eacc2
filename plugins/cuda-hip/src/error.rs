//! CUDA's error codes, and the other ways in which a call stops short.

use rewarp_api::isa::FaultKind;
use rewarp_api::plugin::{BadPointer, Failure, Fatal};
use rewarp_device::DeviceError;
use rewarp_schema::OperationId;

macro_rules! codes {
    ($($name:ident = $value:literal, $driver:literal, $text:literal $(, $failure:ident)?;)*) => {
        /// The variants are the runtime's names, without `cudaError`. Both APIs share the numbers.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum Code {
            #[default]
            $($name = $value,)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$name),*];

            /// Programs print these, and so they are part of the API.
            pub fn text(self) -> &'static str {
                match self { $(Self::$name => $text,)* }
            }

            pub fn failure(self) -> Failure {
                match self {
                    $($(Self::$name => Failure::$failure,)?)*
                    _ => Failure::Mistake,
                }
            }

            /// The name in the driver API, after `CUDA_ERROR_`. Empty where only the runtime has the code.
            fn driver_suffix(self) -> &'static str {
                match self { $(Self::$name => $driver,)* }
            }
        }
    };
}

// The number, the name in the driver API, the text, and what the error means if not a mistake.
codes! {
    Success = 0, "SUCCESS", "no error";
    InvalidValue = 1, "INVALID_VALUE", "invalid argument";
    MemoryAllocation = 2, "OUT_OF_MEMORY", "out of memory", OutOfMemory;
    InitializationError = 3, "NOT_INITIALIZED", "initialization error";
    CudartUnloading = 4, "DEINITIALIZED", "driver shutting down", Harmless;
    InvalidConfiguration = 9, "", "invalid configuration argument";
    InvalidPitchValue = 12, "", "invalid pitch argument";
    InvalidSymbol = 13, "", "invalid device symbol";
    InvalidDevicePointer = 17, "", "invalid device pointer";
    InvalidChannelDescriptor = 20, "", "invalid channel descriptor";
    InvalidMemcpyDirection = 21, "", "invalid copy direction for memcpy";
    InvalidFilterSetting = 26, "", "linear filtering not supported for non-float type";
    InvalidNormSetting = 27, "", "read as normalized float not supported for data type";
    InsufficientDriver = 35, "", "CUDA driver version is insufficient for CUDA runtime version";
    DevicesUnavailable = 46, "DEVICE_UNAVAILABLE", "CUDA-capable device(s) is/are busy or unavailable";
    MissingConfiguration = 52, "", "__global__ function call is not configured";
    InvalidDeviceFunction = 98, "", "invalid device function";
    NoDevice = 100, "NO_DEVICE", "no CUDA-capable device is detected";
    InvalidDevice = 101, "INVALID_DEVICE", "invalid device ordinal";
    InvalidKernelImage = 200, "INVALID_IMAGE", "device kernel image is invalid";
    DeviceUninitialized = 201, "INVALID_CONTEXT", "invalid device context";
    NoKernelImageForDevice = 209, "NO_BINARY_FOR_GPU", "no kernel image is available for execution on the device";
    ECCUncorrectable = 214, "ECC_UNCORRECTABLE", "uncorrectable ECC error encountered", StickyFault;
    UnsupportedLimit = 215, "UNSUPPORTED_LIMIT", "limit is not supported on this architecture";
    PeerAccessUnsupported = 217, "PEER_ACCESS_UNSUPPORTED", "peer access is not supported between these two devices";
    InvalidPtx = 218, "INVALID_PTX", "a PTX JIT compilation failed";
    NvlinkUncorrectable = 220, "NVLINK_UNCORRECTABLE", "uncorrectable NVLink error detected during the execution", StickyFault;
    UnsupportedPtxVersion = 222, "UNSUPPORTED_PTX_VERSION", "the provided PTX was compiled with an unsupported toolchain.";
    Contained = 226, "CONTAINED", "Invalid access of peer GPU memory over nvlink or a hardware error", StickyFault;
    FileNotFound = 301, "FILE_NOT_FOUND", "file not found";
    InvalidResourceHandle = 400, "INVALID_HANDLE", "invalid resource handle";
    IllegalState = 401, "ILLEGAL_STATE", "the operation cannot be performed in the present state";
    SymbolNotFound = 500, "NOT_FOUND", "named symbol not found";
    NotReady = 600, "NOT_READY", "device not ready", Harmless;
    IllegalAddress = 700, "ILLEGAL_ADDRESS", "an illegal memory access was encountered", StickyFault;
    LaunchOutOfResources = 701, "LAUNCH_OUT_OF_RESOURCES", "too many resources requested for launch";
    LaunchTimeout = 702, "LAUNCH_TIMEOUT", "the launch timed out and was terminated", StickyFault;
    PeerAccessAlreadyEnabled = 704, "PEER_ACCESS_ALREADY_ENABLED", "peer access is already enabled", Harmless;
    PeerAccessNotEnabled = 705, "PEER_ACCESS_NOT_ENABLED", "peer access has not been enabled";
    Assert = 710, "ASSERT", "device-side assert triggered", StickyFault;
    TooManyPeers = 711, "TOO_MANY_PEERS", "peer mapping resources exhausted";
    HostMemoryAlreadyRegistered = 712, "HOST_MEMORY_ALREADY_REGISTERED", "part or all of the requested memory range is already mapped";
    HostMemoryNotRegistered = 713, "HOST_MEMORY_NOT_REGISTERED", "pointer does not correspond to a registered memory region";
    HardwareStackError = 714, "HARDWARE_STACK_ERROR", "hardware stack error", StickyFault;
    IllegalInstruction = 715, "ILLEGAL_INSTRUCTION", "an illegal instruction was encountered", StickyFault;
    MisalignedAddress = 716, "MISALIGNED_ADDRESS", "misaligned address", StickyFault;
    InvalidAddressSpace = 717, "INVALID_ADDRESS_SPACE", "operation not supported on global/shared address space", StickyFault;
    InvalidPc = 718, "INVALID_PC", "invalid program counter", StickyFault;
    LaunchFailure = 719, "LAUNCH_FAILED", "unspecified launch failure", StickyFault;
    CooperativeLaunchTooLarge = 720, "COOPERATIVE_LAUNCH_TOO_LARGE", "too many blocks in cooperative launch";
    TensorMemoryLeak = 721, "TENSOR_MEMORY_LEAK", "tensor memory not completely freed", StickyFault;
    NotPermitted = 800, "NOT_PERMITTED", "operation not permitted";
    NotSupported = 801, "NOT_SUPPORTED", "operation not supported";
    SystemNotReady = 802, "SYSTEM_NOT_READY", "system not yet initialized";
    SystemDriverMismatch = 803, "SYSTEM_DRIVER_MISMATCH", "system has unsupported display driver / cuda driver combination";
    StreamCaptureUnsupported = 900, "STREAM_CAPTURE_UNSUPPORTED", "operation not permitted when stream is capturing";
    StreamCaptureInvalidated = 901, "STREAM_CAPTURE_INVALIDATED", "operation failed due to a previous error during capture";
    StreamCaptureMerge = 902, "STREAM_CAPTURE_MERGE", "operation would result in a merge of separate capture sequences";
    StreamCaptureUnmatched = 903, "STREAM_CAPTURE_UNMATCHED", "capture was not ended in the same stream as it began";
    StreamCaptureUnjoined = 904, "STREAM_CAPTURE_UNJOINED", "capturing stream has unjoined work";
    StreamCaptureIsolation = 905, "STREAM_CAPTURE_ISOLATION", "dependency created on uncaptured work in another stream";
    StreamCaptureImplicit = 906, "STREAM_CAPTURE_IMPLICIT", "operation would make the legacy stream depend on a capturing blocking stream";
    CapturedEvent = 907, "CAPTURED_EVENT", "operation not permitted on an event last recorded in a capturing stream";
    StreamCaptureWrongThread = 908, "STREAM_CAPTURE_WRONG_THREAD", "attempt to terminate a thread-local capture sequence from another thread";
    GraphExecUpdateFailure = 910, "GRAPH_EXEC_UPDATE_FAILURE", "the graph update was not performed because it included changes which violated constraints specific to instantiated graph update";
    InvalidClusterSize = 912, "INVALID_CLUSTER_SIZE", "a kernel launch error has occurred due to cluster misconfiguration";
    Unknown = 999, "UNKNOWN", "unknown error";
}

impl Code {
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&code| code as u32 == number)
    }

    /// What the program gets for a failure of a vendor's driver. `None` if the failure is rewarp's.
    pub fn of_driver(failure: &rewarp_device::Failure) -> Option<Self> {
        let own =
            failure.code.map(|number| Self::from_number(number.cast_unsigned()).unwrap_or(Self::Unknown));
        own.or(failure.fault().map(Self::from))
    }

    /// The nearest code that the driver API has.
    pub fn for_driver(self) -> Self {
        match self {
            Self::InvalidDeviceFunction => Self::InvalidResourceHandle,
            Self::InvalidSymbol => Self::SymbolNotFound,
            _ if self.driver_suffix().is_empty() => Self::InvalidValue,
            _ => self,
        }
    }

    pub fn name(self, driver: bool) -> String {
        match (self, driver) {
            (Self::Success, true) => "CUDA_SUCCESS".into(),
            (Self::Success, false) => "cudaSuccess".into(),
            (_, true) => format!("CUDA_ERROR_{}", self.for_driver().driver_suffix()),
            (_, false) => format!("cudaError{self:?}"),
        }
    }
}

impl From<FaultKind> for Code {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::IllegalAddress | FaultKind::StackOverflow => Self::IllegalAddress,
            FaultKind::Misaligned => Self::MisalignedAddress,
            FaultKind::Assert => Self::Assert,
            FaultKind::Trap => Self::LaunchFailure,
            FaultKind::Deadlock => Self::LaunchTimeout,
            FaultKind::Unsupported => Self::IllegalInstruction,
        }
    }
}

/// An error as one of the APIs has it.
pub struct Named {
    pub code: Code,
    pub name: String,
}

/// Follows the name of an error in the trace where the APIs give one code for this and for other mistakes.
pub const OF_ANOTHER_DEVICE: &str = " (it belongs to another device)";

/// Why a call does not succeed now.
#[derive(Debug)]
pub enum Stop {
    Error(Code),
    /// An error, and an explanation that only the trace gets.
    Explained(Code, String),
    /// A stream or event belongs to another device. The program gets the invalid-handle error.
    WrongDevice,
    /// rewarp lacks what is named. The program gets the not-supported error.
    Unsupported(String),
    /// Start the call again once these are complete.
    Wait(Vec<OperationId>),
    Fatal(Fatal),
}

pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

pub fn ensure(condition: bool, code: Code) -> Result {
    if condition { Ok(()) } else { Err(code.into()) }
}

pub fn ensure_that(condition: bool, code: Code, why: impl FnOnce() -> String) -> Result {
    if condition { Ok(()) } else { Err(Stop::Explained(code, why())) }
}

pub fn ensure_same_device(one: usize, other: usize) -> Result {
    if one == other { Ok(()) } else { Err(Stop::WrongDevice) }
}

pub fn unsupported<T>(what: &str) -> Result<T> {
    Err(Stop::Unsupported(what.into()))
}

impl From<Code> for Stop {
    fn from(code: Code) -> Self {
        Self::Error(code)
    }
}

impl From<Fatal> for Stop {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}

impl From<BadPointer> for Stop {
    fn from(_: BadPointer) -> Self {
        Code::InvalidValue.into()
    }
}

impl From<DeviceError> for Stop {
    fn from(error: DeviceError) -> Self {
        match error {
            DeviceError::OutOfMemory => Code::MemoryAllocation.into(),
            DeviceError::Memory(_) | DeviceError::Pointer(_) => Code::InvalidValue.into(),
            DeviceError::Code(error) => Fatal(error.to_string()).into(),
            DeviceError::Backend(failure) => {
                Code::of_driver(&failure).map_or(Fatal(failure.message).into(), Self::Error)
            }
            DeviceError::Fatal(fatal) => fatal.into(),
        }
    }
}
