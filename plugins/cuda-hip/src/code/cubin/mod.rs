//! Takes the PTX out of a cubin that was built with `-G` or `-lineinfo`, and gives it back its debug info.
//!
//! The assembler keeps the PTX text, but blanks its `.loc` directives and drops its DWARF sections. What they said is
//! in the cubin's own DWARF, in terms of machine code addresses. A second line table leads from those addresses to
//! lines of the PTX. So the directives and sections can be written again, without a look at the machine code.

mod lines;
mod section;
mod text;
mod variables;

use object::{Object, ObjectSection, ObjectSymbol};

use lines::LineTable;
use section::{Cubin, Section};
use text::Text;

const PTX_SECTION: &str = ".nv_debug_ptx_txt";
const PTX_LINES_SECTION: &str = ".nv_debug_line_sass";

const REMOVED: &str = "the PTX comes out of a cubin, which has no source lines for instructions that the \
    assembler optimised away; a build that also embeds PTX has them all";

/// PTX units, joined by NUL, and what they lack.
#[derive(Default)]
pub struct Ptx {
    pub text: Vec<u8>,
    pub losses: Vec<String>,
}

/// One unit's PTX, and the name of the section that had it.
struct Unit {
    section: String,
    ptx: String,
}

/// The PTX in a cubin, with its debug info restored. `None` if the cubin has no PTX.
pub fn ptx_in(bytes: &[u8]) -> Option<Ptx> {
    let cubin = Cubin::parse(bytes).ok()?;
    let sections = cubin.sections().filter(|it| it.name().is_ok_and(|name| name.starts_with(PTX_SECTION)));
    let unit = |section: object::read::elf::ElfSection64<'_, '_, _>| {
        let ptx = String::from_utf8_lossy(section.data().ok()?).replace('\0', "\n");
        Some(Unit { section: section.name().ok()?.into(), ptx })
    };
    let mut units: Vec<_> = sections.filter_map(unit).collect();
    if units.is_empty() {
        return None;
    }
    let losses = restore(&cubin, &mut units).unwrap_or_else(|why| {
        tracing::warn!("cannot restore a cubin's debug info: {why}");
        vec![format!("the PTX comes out of a cubin, and has no source lines or variables, since {why}; a build that also embeds PTX has them")]
    });
    let texts: Vec<_> = units.into_iter().map(|unit| unit.ptx).collect();
    Some(Ptx { text: texts.join("\0").into_bytes(), losses })
}

/// Gives the unit that has source lines its debug info. Returns what is lost.
fn restore(cubin: &Cubin<'_>, units: &mut [Unit]) -> Result<Vec<String>, String> {
    let tables = |name| {
        let section = Section::read(cubin, name).ok_or(format!("it has no section {name}"))?;
        LineTable::parse_all(&section.bytes)
            .map_err(|error| format!("its section {name} is damaged ({error})"))
    };
    let mut source_tables = tables(".debug_line")?;
    source_tables.retain(|table| !table.is_empty());
    let source_lines = match &source_tables[..] {
        [] => return Ok(Vec::new()),
        [only] => only,
        _ => return Err("it was linked from several units that have them".into()),
    };
    let ptx_tables = tables(PTX_LINES_SECTION)?;
    let ptx_lines =
        ptx_tables.iter().find(|table| table.meets(source_lines)).ok_or("its two line tables disagree")?;
    let is_alone = units.len() == 1;
    let unit = units.iter_mut().find(|unit| is_alone || ptx_lines.has_file(&unit.section));
    let unit = unit.ok_or("its line table names no PTX")?;
    let text = Text::new(&unit.ptx);
    let located = lines::locate(&text, ptx_lines, source_lines);
    let mut restored = located.ptx;
    let mut losses = Vec::new();
    if !located.is_complete {
        tracing::info!("{REMOVED}");
    }
    if let Some(strings) = Section::read(cubin, ".debug_str") {
        restored += &strings.as_ptx();
    }
    match variables::sections(cubin, &text, ptx_lines) {
        Ok(sections) => restored += &sections,
        Err(error) => {
            tracing::warn!("cannot restore a cubin's variables: {error}");
            losses.push(format!(
                "the PTX comes out of a cubin, and has no variables, since its DWARF is damaged ({error})"
            ));
        }
    }
    unit.ptx = restored;
    Ok(losses)
}

/// The variables in a cubin's machine code, and whether each is constant.
pub fn variable_names(bytes: &[u8]) -> Vec<(String, bool)> {
    let Ok(cubin) = Cubin::parse(bytes) else { return Vec::new() };
    let mut variables = Vec::new();
    for symbol in cubin.symbols().filter(|symbol| symbol.size() > 0) {
        let section = symbol.section_index().and_then(|index| cubin.section_by_index(index).ok());
        let section = section.as_ref().and_then(|it| it.name().ok()).unwrap_or_default();
        let is_constant = section == ".nv.constant3";
        if (is_constant || section.starts_with(".nv.global"))
            && let Ok(name) = symbol.name()
        {
            variables.push((name.into(), is_constant));
        }
    }
    variables
}
