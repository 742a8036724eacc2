//! Writes `target.xml`, the document from which a debugger learns a target's registers.

use std::fmt::Write;

#[derive(Clone, Debug)]
pub struct Register {
    pub name: String,
    pub bits: u32,
    /// The `<feature>` that holds it, by whose name GDB knows an architecture. The registers of one feature must be
    /// adjacent.
    pub feature: &'static str,
    pub group: &'static str,
    /// A type that GDB predefines, or `vec128`.
    pub kind: &'static str,
    pub dwarf: Option<u32>,
    /// LLDB's name for its role, such as `pc` or `fp`.
    pub generic: Option<&'static str>,
}

const VECTOR_TYPES: &str = r#"<vector id="v4f" type="ieee_single" count="4"/>
<vector id="v2d" type="ieee_double" count="2"/><vector id="v16i8" type="int8" count="16"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<union id="vec128"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v4_int32" type="v4i32"/>
<field name="v2_int64" type="v2i64"/><field name="uint128" type="uint128"/></union>"#;

pub fn describe(triple: &str, registers: &[Register]) -> String {
    let mut xml = String::from(r#"<?xml version="1.0"?><target version="1.0">"#);
    xml += if triple.starts_with("x86_64") {
        "<architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>"
    } else {
        "<architecture>aarch64</architecture>"
    };
    let mut numbers = 0..;
    for feature in registers.chunk_by(|a, b| a.feature == b.feature) {
        let _ = write!(xml, r#"<feature name="{}">"#, feature[0].feature);
        if feature.iter().any(|register| register.kind == "vec128") {
            xml += VECTOR_TYPES;
        }
        for (Register { name, bits, group, kind, dwarf, generic, .. }, number) in
            feature.iter().zip(&mut numbers)
        {
            let _ = write!(
                xml,
                r#"<reg name="{name}" bitsize="{bits}" regnum="{number}" group="{group}" type="{kind}""#
            );
            if let Some(dwarf) = dwarf {
                let _ = write!(xml, r#" dwarf_regnum="{dwarf}" ehframe_regnum="{dwarf}""#);
            }
            if let Some(generic) = generic {
                let _ = write!(xml, r#" generic="{generic}""#);
            }
            xml += "/>";
        }
        xml += "</feature>";
    }
    xml + "</target>"
}
