//! Tells a debugger which parameters and registers are declared as floats.

use rewarp_api::declarations::Declarations;
use rewarp_schema::CodeAddr;

use crate::load::NamedRegister;
use crate::module::PtxModule;

impl Declarations for PtxModule {
    fn float_parameters(&self, kernel: &str) -> Option<Vec<usize>> {
        let mut entries = self.text().split(".entry").skip(1);
        let list = entries
            .find_map(|rest| rest.trim_start().strip_prefix(kernel)?.trim_start().strip_prefix('('))?;
        let (list, _) = list.split_once(')')?;
        let is_float =
            |parameter: &str| parameter.split_whitespace().any(|word| [".f32", ".f64"].contains(&word));
        Some(list.split(',').enumerate().filter(|(_, it)| is_float(it)).map(|(number, _)| number).collect())
    }

    fn is_float_register(&self, pc: CodeAddr, name: &str) -> bool {
        let Some(function) = self.function_at(pc) else { return false };
        let is_named = |register: &&NamedRegister| match name.strip_prefix(&register.name) {
            Some(index) if register.family.is_some() => index.parse::<u32>().is_ok(),
            rest => rest == Some(""),
        };
        let registers = self.linked().definitions[function].layout.named_registers();
        registers.iter().find(is_named).is_some_and(|register| register.first.ty.is_float())
    }
}
