//! The supported functions of NVML, one row each. They only ask: none changes a GPU's settings.

use Parameter::*;

use super::software::{self as soft, Answer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Word,
    Gpu,
    /// Where a GPU's handle goes.
    FoundGpu,
    Text,
    /// A pointer to so many bytes.
    Out(u64),
    /// A pointer to a structure that begins with its version, which gives its size.
    Versioned,
    /// Room for a text. The next parameter says how much.
    OutText,
    /// Elements of so many bytes. The parameter before points to their count.
    List(u64),
    /// The same, where the parameter before is the count.
    Array(u64),
}

pub struct Row {
    pub names: &'static [&'static str],
    pub parameters: &'static [Parameter],
    /// The software device's answer. Without one, it says that it does not support the function, as a GPU may.
    pub software: Option<Answer>,
}

const INT: Parameter = Out(4);
const LONG: Parameter = Out(8);

macro_rules! rows {
    ($($($name:ident)|+ ($($parameter:expr),*) $(=> $software:expr)?;)*) => {
        pub static ROWS: &[Row] = &[$(Row {
            names: &[$(stringify!($name)),+],
            parameters: &[$($parameter),*],
            software: rows!(@software $($software)?),
        }),*];
    };
    (@software) => { None };
    (@software $software:expr) => { Some($software) };
}

rows! {
    nvmlSystemGetDriverVersion(OutText, Word) => |_| soft::text(soft::DRIVER_VERSION);
    nvmlSystemGetNVMLVersion(OutText, Word) => |_| soft::text(soft::LIBRARY_VERSION);
    nvmlSystemGetCudaDriverVersion | nvmlSystemGetCudaDriverVersion_v2(INT) => |_| soft::int(crate::calls::DRIVER_VERSION);
    nvmlSystemGetProcessName(Word, OutText, Word);
    nvmlSystemGetConfComputeState(Out(12)) => |_| Ok(vec![vec![0; 12]]);
    nvmlDeviceGetCount | nvmlDeviceGetCount_v2(INT) => |it| soft::int(it.machines.len() as u32);
    nvmlDeviceGetHandleByIndex | nvmlDeviceGetHandleByIndex_v2(Word, FoundGpu) => soft::by_index;
    nvmlDeviceGetHandleByUUID(Text, FoundGpu) => soft::by_uuid;
    nvmlDeviceGetHandleByPciBusId | nvmlDeviceGetHandleByPciBusId_v2(Text, FoundGpu) => soft::by_bus_id;

    nvmlDeviceGetIndex(Gpu, INT) => |it| soft::int(it.index as u32);
    nvmlDeviceGetMinorNumber(Gpu, INT) => |it| soft::int(it.index as u32);
    nvmlDeviceGetName(Gpu, OutText, Word) => |it| soft::text(&it.machine().name);
    nvmlDeviceGetUUID(Gpu, OutText, Word) => |it| soft::text(&soft::uuid(it.machine()));
    nvmlDeviceGetSerial | nvmlDeviceGetVbiosVersion | nvmlDeviceGetBoardPartNumber(Gpu, OutText, Word);
    nvmlDeviceGetCudaComputeCapability(Gpu, INT, INT) => soft::capability;
    nvmlDeviceGetPciInfo_v3(Gpu, Out(68)) => soft::pci;
    nvmlDeviceGetMemoryInfo(Gpu, Out(24)) => soft::memory;
    nvmlDeviceGetMemoryInfo_v2(Gpu, Out(40)) => soft::versioned_memory;
    nvmlDeviceGetBAR1MemoryInfo(Gpu, Out(24));
    nvmlDeviceGetComputeRunningProcesses_v2 | nvmlDeviceGetComputeRunningProcesses_v3
        | nvmlDeviceGetGraphicsRunningProcesses_v3(Gpu, INT, List(24)) => |_| soft::int(0);
    nvmlDeviceGetComputeRunningProcesses(Gpu, INT, List(16)) => |_| soft::int(0);
    nvmlDeviceGetGpuFabricInfoV(Gpu, Versioned) => soft::nothing;
    nvmlDeviceGetComputeMode(Gpu, INT) => |_| soft::int(0);

    nvmlDeviceGetArchitecture | nvmlDeviceGetBrand | nvmlDeviceGetNumGpuCores | nvmlDeviceGetMemoryBusWidth
        | nvmlDeviceGetPowerUsage | nvmlDeviceGetPowerManagementLimit | nvmlDeviceGetEnforcedPowerLimit
        | nvmlDeviceGetPerformanceState | nvmlDeviceGetFanSpeed | nvmlDeviceGetPersistenceMode
        | nvmlDeviceGetCurrPcieLinkGeneration | nvmlDeviceGetCurrPcieLinkWidth | nvmlDeviceGetMaxPcieLinkGeneration
        | nvmlDeviceGetMaxPcieLinkWidth | nvmlDeviceGetPcieSpeed | nvmlDeviceGetNumaNodeId
        | nvmlDeviceIsMigDeviceHandle | nvmlDeviceGetMaxMigDeviceCount(Gpu, INT);
    nvmlDeviceGetTotalEnergyConsumption | nvmlDeviceGetCurrentClocksEventReasons
        | nvmlDeviceGetCurrentClocksThrottleReasons | nvmlDeviceGetUtilizationRates(Gpu, LONG);
    nvmlDeviceGetTemperature | nvmlDeviceGetTemperatureThreshold | nvmlDeviceGetClockInfo | nvmlDeviceGetMaxClockInfo
        | nvmlDeviceGetApplicationsClock | nvmlDeviceGetPcieThroughput | nvmlDeviceGetNvLinkState
        | nvmlDeviceGetNvLinkVersion | nvmlDeviceGetNvLinkRemoteDeviceType(Gpu, Word, INT);
    nvmlDeviceGetMigMode | nvmlDeviceGetEccMode | nvmlDeviceGetEncoderUtilization
        | nvmlDeviceGetDecoderUtilization(Gpu, INT, INT);
    nvmlDeviceGetTotalEccErrors(Gpu, Word, Word, LONG);
    nvmlDeviceGetNvLinkCapability(Gpu, Word, Word, INT);
    nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu, Word, Out(68));
    nvmlDeviceGetP2PStatus(Gpu, Gpu, Word, INT);
    nvmlDeviceGetTopologyCommonAncestor(Gpu, Gpu, INT);
    nvmlDeviceGetCpuAffinity(Gpu, Word, Array(8));
    nvmlDeviceGetFieldValues(Gpu, Word, Array(40));
    nvmlDeviceGetGpuFabricInfo(Gpu, Out(28));
}

pub fn find(function: &str) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.names.contains(&function))
}
