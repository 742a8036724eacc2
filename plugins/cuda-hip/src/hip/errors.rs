//! HIP's errors. It has most of CUDA's numbers, names and texts.

use crate::error::Code;

const RENAMED: &[(Code, &str)] = &[
    (Code::MemoryAllocation, "OutOfMemory"),
    (Code::InitializationError, "NotInitialized"),
    (Code::CudartUnloading, "Deinitialized"),
    (Code::InvalidKernelImage, "InvalidImage"),
    (Code::DeviceUninitialized, "InvalidContext"),
    (Code::NoKernelImageForDevice, "NoBinaryForGpu"),
    (Code::ECCUncorrectable, "ECCNotCorrectable"),
    (Code::InvalidPtx, "InvalidKernelFile"),
    (Code::InvalidResourceHandle, "InvalidHandle"),
    (Code::SymbolNotFound, "NotFound"),
    (Code::LaunchTimeout, "LaunchTimeOut"),
];

/// The nearest code that HIP has.
pub fn nearest(code: Code) -> Code {
    match code {
        Code::InvalidChannelDescriptor | Code::InvalidFilterSetting | Code::InvalidNormSetting => {
            Code::InvalidValue
        }
        Code::HardwareStackError
        | Code::IllegalInstruction
        | Code::InvalidAddressSpace
        | Code::InvalidPc
        | Code::NvlinkUncorrectable
        | Code::Contained
        | Code::TensorMemoryLeak => Code::LaunchFailure,
        Code::UnsupportedPtxVersion => Code::InvalidPtx,
        Code::DevicesUnavailable | Code::SystemNotReady | Code::SystemDriverMismatch => Code::NoDevice,
        Code::TooManyPeers => Code::PeerAccessUnsupported,
        Code::MisalignedAddress => Code::IllegalAddress,
        Code::NotPermitted => Code::NotSupported,
        _ => code,
    }
}

pub fn from_number(number: u32) -> Option<Code> {
    Code::from_number(number).filter(|&code| nearest(code) == code)
}

pub fn name(code: Code) -> String {
    match RENAMED.iter().find(|it| it.0 == code) {
        Some((_, name)) => format!("hipError{name}"),
        None => code.name(false).replacen("cuda", "hip", 1),
    }
}

pub fn text(code: Code) -> &'static str {
    match code {
        Code::InsufficientDriver => "driver version is insufficient for runtime version",
        Code::NoDevice => "no ROCm-capable device is detected",
        Code::InvalidPtx => "invalid kernel file",
        _ => code.text(),
    }
}
