//! Installs rewarp as the tool that NVTX reports to.
//!
//! NVTX calls through tables of function pointers, which a tool fills when it is asked to. Each library of a program
//! has its own copy of NVTX, so this happens once for each.

use std::collections::HashMap;

use rewarp_api::plugin::{Callback, Reply};
use rewarp_schema::{HostAddr, Tid};

use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::structures::nvtx::{CallbackTable, Extension, Segment};

pub const CORE: &str = "InitializeInjectionNvtx2";
pub const EXTENSION: &str = "InitializeInjectionNvtxExtension";

pub const ETID_CALLBACKS: u64 = 1;
/// The memory extension, in the one version that there is.
pub const MEMORY_EXTENSION: [u16; 2] = [1, 0x0102];
const SUCCESS: Reply = Reply::Return(1);
const WORD: u64 = 8;

/// A table of NVTX. A function that is not listed does nothing.
pub struct Module {
    pub number: u64,
    /// Each function that rewarp answers, with its index in the table.
    pub functions: &'static [(&'static str, u64)],
}

pub const MODULES: [Module; 2] = [
    Module {
        number: 1,
        functions: &[
            ("nvtxMarkEx", 1),
            ("nvtxMarkA", 2),
            ("nvtxMarkW", 3),
            ("nvtxRangeStartEx", 4),
            ("nvtxRangeStartA", 5),
            ("nvtxRangeStartW", 6),
            ("nvtxRangeEnd", 7),
            ("nvtxRangePushEx", 8),
            ("nvtxRangePushA", 9),
            ("nvtxRangePushW", 10),
            ("nvtxRangePop", 11),
        ],
    },
    Module {
        number: 5,
        functions: &[
            ("nvtxDomainMarkEx", 1),
            ("nvtxDomainRangeStartEx", 2),
            ("nvtxDomainRangeEnd", 3),
            ("nvtxDomainRangePushEx", 4),
            ("nvtxDomainRangePop", 5),
            ("nvtxDomainRegisterStringA", 10),
            ("nvtxDomainRegisterStringW", 11),
            ("nvtxDomainCreateA", 12),
            ("nvtxDomainCreateW", 13),
        ],
    },
];

pub const MEMORY_FUNCTIONS: &[(&str, u64)] = &[
    ("nvtxMemHeapRegister", 0),
    ("nvtxMemHeapUnregister", 1),
    ("nvtxMemHeapReset", 2),
    ("nvtxMemRegionsRegister", 3),
    ("nvtxMemRegionsResize", 4),
    ("nvtxMemRegionsUnregister", 5),
];

/// For each thread, two words in which NVTX gives the address and the length of a table.
pub type Injections = HashMap<Tid, HostAddr>;

impl Cx<'_, '_> {
    fn answer_space(&mut self) -> Result<u64> {
        let thread = self.call.host.tid();
        if let Some(space) = self.state.nvtx.injections.get(&thread) {
            return Ok(space.0);
        }
        let space = self.call.host.reserve(2 * WORD)?;
        self.state.nvtx.injections.insert(thread, space);
        Ok(space.0)
    }

    fn install(&mut self, function: &str, slot: u64) -> Result {
        let trap = self.call.host.function(function)?.ok_or(Code::InvalidValue)?;
        Ok(self.call.set(slot, trap.0)?)
    }

    /// Fills NVTX's core tables with traps. To find them, it has the thread run functions of NVTX, and is called again
    /// after each: first the one that finds the getter of tables, and then that getter for each module.
    pub(super) fn inject_core(&mut self) -> Result<Reply> {
        let get_export_table = HostAddr(self.call.argument()?);
        let results = self.call.host.results().to_vec();
        let Some((&callbacks, answers)) = results.split_first() else {
            return Ok(Reply::Call(Callback {
                function: get_export_table,
                arguments: [ETID_CALLBACKS, 0, 0, 0],
            }));
        };
        let table_at = self.answer_space()?;
        let length_at = table_at + WORD;
        if let Some((module, &was_found)) = MODULES.iter().zip(answers).next_back()
            && was_found as u32 != 0
        {
            let table: u64 = self.call.get(table_at)?;
            let length: u32 = self.call.get(length_at)?;
            for &(function, place) in module.functions.iter().filter(|(_, place)| *place < length.into()) {
                let slot = self.call.get(table.wrapping_add(WORD * place))?;
                self.install(function, slot)?;
            }
        }
        let Some(next) = MODULES.get(answers.len()) else { return Ok(SUCCESS) };
        let function = HostAddr(self.call.get::<CallbackTable>(callbacks)?.get_functions);
        Ok(Reply::Call(Callback { function, arguments: [next.number, table_at, length_at, 0] }))
    }

    pub(super) fn inject_extension(&mut self) -> Result<Reply> {
        let at = self.call.argument()?;
        let extension: Extension = self.call.get(at)?;
        if extension.module_and_compatibility != MEMORY_EXTENSION {
            return Ok(SUCCESS);
        }
        ensure(extension.segment_count > 0, Code::InvalidValue)?;
        let segment: Segment = self.call.get(extension.segments)?;
        for &(function, place) in MEMORY_FUNCTIONS.iter().filter(|(_, place)| *place < segment.slot_count) {
            self.install(function, segment.slots.wrapping_add(WORD * place))?;
        }
        Ok(SUCCESS)
    }
}
