//! Reads the source line of each instruction from a code object's line table.
//!
//! It then moves a few lines by some instructions, where a breakpoint on the compiler's own choice would stop in the
//! wrong place.

use std::collections::HashMap;
use std::sync::Arc;

use rewarp_api::isa::SourceLine;
use rewarp_simt::{Pc, Successors};

use super::{Reader, Sections, Unit};
use crate::decode::{Encoding, code};
use crate::exec::Placed;
use crate::module::Amdgpu;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Line {
    pub file: u32,
    /// 0 for code that belongs to no line.
    pub line: u32,
    pub column: u32,
    pub ends_prologue: bool,
}

#[derive(Default)]
pub struct Lines {
    pub files: Vec<Arc<str>>,
    /// One for each instruction.
    pub rows: Vec<Line>,
}

/// The path of one of a unit's files.
pub fn path(unit: Unit<'_>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |it: Reader<'_>| it.to_string_lossy().into_owned();
    let folder = file.directory(header).and_then(|it| unit.attr_string(it).ok());
    let parts = unit.comp_dir.into_iter().chain(folder).chain([unit.attr_string(file.path_name()).ok()?]);
    let whole: std::path::PathBuf = parts.map(text).collect();
    Some(whole.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned())
}

impl Lines {
    pub fn of(module: &Amdgpu) -> &Lines {
        module.lines.get_or_init(|| {
            let mut lines = Lines { files: Vec::new(), rows: vec![Line::default(); module.code.sites.len()] };
            Sections::read(module).with_units(|units| units.iter().for_each(|&unit| lines.add(module, unit)));
            if !lines.files.is_empty() {
                lines.begin_after_joins(module);
                lines.move_aperture_lines(module);
            }
            lines
        })
    }

    pub fn line(&self, pc: Pc) -> Option<SourceLine> {
        let row = self.rows.get(pc as usize).filter(|row| row.line != 0)?;
        Some(SourceLine { file: self.files[row.file as usize].clone(), line: row.line })
    }

    fn add(&mut self, module: &Amdgpu, unit: Unit<'_>) {
        let Some(mut rows) = unit.line_program.clone().map(|it| it.rows()) else { return };
        let mut files = HashMap::new();
        let mut last = None::<(u64, Line)>;
        let mut is_discarded = None;
        while let Ok(Some((_, row))) = rows.next_row() {
            // The linker leaves the lines of functions that it has dropped at address 0.
            let skips = *is_discarded.get_or_insert(row.address() < module.text.start);
            if !skips && let Some((start, line)) = last {
                let range = module.pc_from(start) as usize..module.pc_from(row.address()) as usize;
                for (index, to) in self.rows.get_mut(range).into_iter().flatten().enumerate() {
                    *to = Line { ends_prologue: line.ends_prologue && index == 0, ..line };
                }
            }
            let file = *files.entry(row.file_index()).or_insert_with(|| {
                self.files.push(path(unit, row.file_index()).unwrap_or_default().into());
                self.files.len() as u32 - 1
            });
            let column = match row.column() {
                gimli::ColumnType::Column(column) => column.get() as u32,
                gimli::ColumnType::LeftEdge => 0,
            };
            let ends_prologue =
                row.prologue_end() || last.is_some_and(|(at, it)| at == row.address() && it.ends_prologue);
            last = Some((
                row.address(),
                Line { file, line: row.line().map_or(0, |it| it.get() as u32), column, ends_prologue },
            ));
            if row.end_sequence() {
                last = None;
                is_discarded = None;
            }
        }
    }

    /// Gives the moves that compute a shared variable's address the line of the instruction after them.
    ///
    /// A compiler computes that address once, at its first use, but may give it the line of a later use. A breakpoint
    /// on that line would stop too early.
    fn move_aperture_lines(&mut self, module: &Amdgpu) {
        let is_move = |pc: Pc| module.placed(pc).is_some_and(|it| it.it.spec.name.starts_with("s_mov_b"));
        for start in 0..self.rows.len() as Pc {
            let reads_aperture = |it: Placed<'_>| it.it.sources[0].code == code::SHARED_BASE;
            if self.rows[start as usize].line == 0 || !module.placed(start).is_some_and(reads_aperture) {
                continue;
            }
            // Every function ends with something that is no move.
            let Some(end) = (start..).find(|&pc| !is_move(pc)) else { continue };
            let next = self.rows[end as usize];
            for row in &mut self.rows[start as usize..end as usize] {
                *row = Line { ends_prologue: row.ends_prologue, ..next };
            }
        }
    }

    /// Takes the line away from the instructions at a branch's end, up to the one that turns the waiting lanes on
    /// again.
    ///
    /// Their mask may have to be reloaded first. A breakpoint on those instructions could not be hit by the waiting
    /// lanes.
    fn begin_after_joins(&mut self, module: &Amdgpu) {
        let targets = module.code.sites.iter().filter_map(|site| match &site.successors {
            Successors::Listed(targets) => targets.first().copied(),
            _ => None,
        });
        for target in targets {
            for placed in (target..).map_while(|pc| module.placed(pc)) {
                let name = &placed.it.spec.name[..];
                let it = placed.it;
                let is_spill = matches!(it.encoding, Encoding::Buffer { .. } | Encoding::Scratch)
                    || ["v_readlane", "v_accvgpr", "s_waitcnt", "s_nop", "s_mov", "s_delay_alu", "s_clause"]
                        .iter()
                        .any(|it| name.starts_with(it))
                    || name.starts_with("s_or_saveexec") && it.sources[0].code >= code::ZERO;
                if name.starts_with("s_or_b") && it.results[0] == it.exec() && placed.pc > target {
                    self.rows[target as usize..=placed.pc as usize].iter_mut().for_each(|row| row.line = 0);
                }
                if !is_spill {
                    break;
                }
            }
        }
    }
}
