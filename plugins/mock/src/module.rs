//! The mock's instruction set, Beads, as an `Isa` and a `Module`: loads its code, and tells a debugger about it.
//!
//! It is the smallest example of those two traits, for `docs/plugins.md`.

use std::ops::Range;
use std::sync::Arc;

use gimli::write::{Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections};
use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Request};
use rewarp_api::disguise::{self, StandIn};
use rewarp_api::isa::{Execution, Isa, IsaError, Kernel, Launch, Module, Register, SourceLine, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};

use crate::execution::Run;
use crate::syntax::{self, Listing, REGISTERS};

pub struct Beads;

impl Isa for Beads {
    fn name(&self) -> &'static str {
        "beads"
    }

    fn triple(&self) -> &'static str {
        "aarch64-unknown-unknown"
    }

    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        _: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        let listing = syntax::parse(code)?;
        let kernel = Kernel {
            name: listing.name.clone(),
            entry: base,
            parameters: vec![0..8, 8..16],
            shared_parameters: Vec::new(),
            static_shared_bytes: 0,
            max_threads_per_block: None,
            clusters: Default::default(),
        };
        Ok(Arc::new(Code { listing, kernel }))
    }
}

pub struct Code {
    pub listing: Listing,
    kernel: Kernel,
}

impl Code {
    pub fn address(&self, index: usize) -> CodeAddr {
        CodeAddr(self.kernel.entry.0.wrapping_add(4 * index as u64))
    }

    /// One unit, with one function and its lines.
    fn dwarf(&self) -> gimli::write::Result<Vec<(&'static str, Vec<u8>)>> {
        let encoding = gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 };
        let start = Address::Constant(self.kernel.entry.0);
        let len = 4 * self.listing.instructions.len() as u64;
        let [folder, path] = [".", &self.listing.file].map(|it| LineString::String(it.into()));
        let mut lines = LineProgram::new(encoding, Default::default(), folder, None, path.clone(), None);
        let file = lines.add_file(path, lines.default_directory(), None);
        lines.begin_sequence(Some(start));
        for (&(_, line, _), index) in self.listing.instructions.iter().zip(0..) {
            let row = lines.row();
            row.address_offset = 4 * index;
            row.file = file;
            row.line = line.into();
            row.prologue_end = index == 0;
            lines.generate_row();
        }
        lines.end_sequence(len);

        let mut dwarf = DwarfUnit::new(encoding);
        dwarf.unit.line_program = lines;
        let root = dwarf.unit.root();
        let function = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
        for (entry, name) in [(root, &self.listing.file), (function, &self.listing.name)] {
            let entry = dwarf.unit.get_mut(entry);
            entry.set(gimli::DW_AT_name, AttributeValue::String(name.clone().into()));
            entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(start));
            entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(len));
        }
        dwarf.unit.get_mut(root).set(gimli::DW_AT_language, AttributeValue::Language(gimli::DW_LANG_C99));
        let mut sections = Sections::new(EndianVec::new(gimli::LittleEndian));
        let mut all = Vec::new();
        dwarf.write(&mut sections)?;
        sections.for_each_mut(|id, data| {
            all.extend(Some((id.name(), data.take())).filter(|it| !it.1.is_empty()));
            gimli::write::Result::Ok(())
        })?;
        Ok(all)
    }
}

impl Module for Code {
    fn kernels(&self) -> &[Kernel] {
        std::slice::from_ref(&self.kernel)
    }

    fn code_range(&self) -> Range<CodeAddr> {
        self.address(0)..self.address(self.listing.instructions.len())
    }

    fn initial_data(&self) -> Vec<(DeviceAddr, Vec<u8>)> {
        Vec::new()
    }

    fn begin(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Box<dyn Execution>, IsaError> {
        Ok(Box::new(Run::new(self, launch, memory)?))
    }

    fn check(self: Arc<Self>, _: &Launch, _: DeviceMemory, _: Request<'_>) -> Result<Checked, IsaError> {
        Err(IsaError::Unsupported("Beads has no checks".into()))
    }

    fn debug_image(&self) -> Result<Vec<u8>, IsaError> {
        let dwarf = self.dwarf().map_err(|error| IsaError::Malformed(error.to_string()))?;
        let code = self.listing.instructions.iter().map(|_| StandIn::Plain);
        disguise::image(self.kernel.entry, code, &[(&self.kernel.name, self.code_range())], &dwarf)
    }

    fn registers(&self) -> Vec<Register> {
        let own = |number| Register {
            name: format!("r{number}"),
            bits: 64,
            dwarf: None,
            generic: None,
            stand_in: false,
        };
        disguise::stand_in_registers().into_iter().chain((0..REGISTERS).map(own)).collect()
    }

    fn line(&self, pc: CodeAddr) -> Option<SourceLine> {
        let &(_, line, _) =
            self.listing.instructions.get(pc.0.checked_sub(self.kernel.entry.0)? as usize / 4)?;
        Some(SourceLine { file: self.listing.file.as_str().into(), line })
    }

    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)> {
        let code = self.code_range();
        if code.contains(&pc) { Some((self.kernel.name.clone(), code)) } else { None }
    }

    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)> {
        let all = self
            .listing
            .instructions
            .iter()
            .enumerate()
            .map(|(index, it)| (self.address(index), it.2.clone()));
        all.filter(|it| range.contains(&it.0)).collect()
    }
}
