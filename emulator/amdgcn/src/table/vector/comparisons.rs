//! The table's rows for the vector instructions whose result is a mask, with a bit for each lane.

use super::vector_rows;
use crate::table::arithmetic::class;
use crate::table::kernel::{H, Input, to_half};
use crate::table::{Form, Table};

/// Adds the rows that compare one type, from opcode `first` on. The low bits of an opcode say which of less, equal,
/// greater and unordered pass.
fn comparisons<T: Input + PartialOrd + 'static>(table: &mut Table, first: u32, ty: &str) {
    const FLOAT: &str = "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt tru";
    let names = if T::TYPE.is_float() { FLOAT } else { "f lt eq le gt ne ge t" };
    for (test, name) in (0..).zip(names.split(' ')) {
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| test & bit != 0);
        let compare = move |a: T, b: T| {
            less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & a.partial_cmp(&b).is_none()
        };
        table.vector(first + test, &format!("v_cmp_{name}_{ty}"), Form::Plain, compare);
        table.vector(first + 0x10 + test, &format!("v_cmpx_{name}_{ty}"), Form::Masking, compare);
    }
}

pub(super) fn rows(table: &mut Table) {
    use Form::*;
    comparisons::<H>(table, 0x20, "f16");
    comparisons::<f32>(table, 0x40, "f32");
    comparisons::<f64>(table, 0x60, "f64");
    comparisons::<i16>(table, 0xa0, "i16");
    comparisons::<u16>(table, 0xa8, "u16");
    comparisons::<i32>(table, 0xc0, "i32");
    comparisons::<u32>(table, 0xc8, "u32");
    comparisons::<i64>(table, 0xe0, "i64");
    comparisons::<u64>(table, 0xe8, "u64");
    vector_rows! { table, Plain =>
        0x010 v_cmp_class_f32 |a: f32, b: u32| class(a.to_bits().into(), 32, 23) & b != 0;
        0x012 v_cmp_class_f64 |a: f64, b: u32| class(a.to_bits(), 64, 52) & b != 0;
        0x014 v_cmp_class_f16 |a: H, b: u32| class(to_half(a.0).into(), 16, 10) & b != 0;
    }
    vector_rows! { table, Masking =>
        0x011 v_cmpx_class_f32 |a: f32, b: u32| class(a.to_bits().into(), 32, 23) & b != 0;
        0x013 v_cmpx_class_f64 |a: f64, b: u32| class(a.to_bits(), 64, 52) & b != 0;
        0x015 v_cmpx_class_f16 |a: H, b: u32| class(to_half(a.0).into(), 16, 10) & b != 0;
    }
}
