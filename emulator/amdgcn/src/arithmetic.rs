//! Finds the floating-point formats and the atomics of a kernel, from the names of its instructions.

use rewarp_api::arithmetic::{Arithmetic, FloatFormat};
use rewarp_api::isa::Module;
use rewarp_simt::Pc;

use crate::module::Amdgpu;

const CALL: &str = "s_swappc_b64";
const DUAL_SEPARATOR: &str = " :: ";
/// With one of these, an atomic returns what memory held.
const RETURNING: [&str; 2] = ["glc", "sc0"];

pub fn of(module: &Amdgpu, kernel: &str) -> Arithmetic {
    let is_kernel = |name: &str| module.kernels().iter().any(|it| it.name == name);
    let mut texts: Vec<String> = Vec::new();
    for function in module.code.functions.iter().filter(|it| it.name == kernel) {
        texts.extend(function.code.clone().map(|pc: Pc| module.text(pc)));
    }
    // A call's target is computed, so it may be any function.
    if texts.iter().any(|text| text.starts_with(CALL)) {
        for function in module.code.functions.iter().filter(|it| !is_kernel(&it.name)) {
            texts.extend(function.code.clone().map(|pc| module.text(pc)));
        }
    }
    let mut arithmetic = Arithmetic::default();
    for text in texts.iter().flat_map(|it| it.split(DUAL_SEPARATOR)) {
        let mut words = text.split_whitespace();
        let name = words.next().unwrap_or_default();
        let formats: Vec<_> = name.split('_').filter_map(FloatFormat::named).collect();
        let is_atomic = name.contains("_atomic_");
        let returns = name.starts_with("ds_") && name.contains("_rtn_")
            || is_atomic && words.any(|word| RETURNING.contains(&word));
        let updates_floats = !formats.is_empty() && (is_atomic || name.starts_with("ds_"));
        arithmetic.depends_on_order |= returns || updates_floats;
        arithmetic.formats.extend(formats);
    }
    arithmetic
}
