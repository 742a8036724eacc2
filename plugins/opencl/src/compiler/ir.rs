//! Reads the signatures of kernels from LLVM's text form, and adapts that text for debugging on the software device.

use std::collections::HashMap;

use crate::constants::*;
use crate::program::{Parameter, Signature};

/// clang makes each kernel a stub that calls a function with this prefix.
const BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

/// Each kernel's name and the line that defines it.
fn kernels(ir: &str) -> impl Iterator<Item = (&str, &str)> {
    let definitions = ir.lines().filter(|line| line.starts_with("define "));
    definitions.filter_map(|line| Some((line.split_once(" ptx_kernel void @")?.1.split_once('(')?.0, line)))
}

pub fn signatures(ir: &str) -> Vec<Signature> {
    let nodes: HashMap<_, _> =
        ir.lines().filter_map(|line| line.strip_suffix('}')?.split_once(" = !{")).collect();
    let signature = |(name, line): (&str, &str)| {
        let node = |key: &str| {
            line.split(' ').skip_while(|word| *word != key).nth(1).and_then(|id| nodes.get(id).copied())
        };
        let texts = |key| node(key).unwrap_or_default().split('"').skip(1).step_by(2).collect::<Vec<_>>();
        let numbers = |key| {
            node(key)
                .unwrap_or_default()
                .split([' ', ','])
                .filter_map(|it| it.parse().ok())
                .collect::<Vec<u64>>()
        };
        let [types, qualifiers, names] =
            ["!kernel_arg_type", "!kernel_arg_type_qual", "!kernel_arg_name"].map(texts);
        let columns = numbers("!kernel_arg_addr_space").into_iter().zip(types).zip(qualifiers).zip(names);
        Signature {
            name: name.into(),
            parameters: columns
                .map(|(((space, type_name), qualifiers), name)| parameter(space, type_name, qualifiers, name))
                .collect(),
            required_group: numbers("!reqd_work_group_size").try_into().unwrap_or_default(),
            ..Signature::default()
        }
    };
    kernels(ir).map(signature).collect()
}

fn parameter(space: u64, type_name: &str, qualifiers: &str, name: &str) -> Parameter {
    let address = match space {
        1 => CL_KERNEL_ARG_ADDRESS_GLOBAL,
        2 => CL_KERNEL_ARG_ADDRESS_CONSTANT,
        3 => CL_KERNEL_ARG_ADDRESS_LOCAL,
        _ => CL_KERNEL_ARG_ADDRESS_PRIVATE,
    };
    let bits = [
        ("const", CL_KERNEL_ARG_TYPE_CONST),
        ("restrict", CL_KERNEL_ARG_TYPE_RESTRICT),
        ("volatile", CL_KERNEL_ARG_TYPE_VOLATILE),
    ];
    let qualifiers = bits.into_iter().filter(|(word, _)| qualifiers.contains(word)).map(|(_, bit)| bit).sum();
    let (type_name, access, qualifiers) = match type_name.strip_prefix("__rewarp_") {
        None => (type_name, CL_KERNEL_ARG_ACCESS_NONE, qualifiers),
        Some(image) if qualifiers & CL_KERNEL_ARG_TYPE_VOLATILE != 0 => {
            (image.trim_end_matches('*'), CL_KERNEL_ARG_ACCESS_WRITE_ONLY, 0)
        }
        Some(image) => (image.trim_end_matches('*'), CL_KERNEL_ARG_ACCESS_READ_ONLY, 0),
    };
    Parameter { name: name.into(), type_name: type_name.into(), address, access, qualifiers }
}

/// Whether the code calls a function with this prefix that it does not define.
pub fn lacks(ir: &str, prefix: &str) -> bool {
    ir.lines().any(|line| line.starts_with("declare ") && line.contains(&format!(" @{prefix}")))
}

/// Puts each kernel's body in its stub's place, so that a debugger shows one frame under the kernel's own name.
pub fn adapt(ir: &str) -> String {
    let mut adapted = ir.replace("@printf(", "@vprintf(");
    for (name, line) in kernels(ir) {
        let body = format!("void @{BODY_PREFIX}{name}(");
        let stub =
            adapted.find(line).and_then(|start| Some(start..start + adapted[start..].find("\n}\n")? + 3));
        // Any further mention is a call from another kernel.
        if let Some(stub) = stub
            && adapted.matches(&body).count() == 2
        {
            adapted.replace_range(stub, "");
            adapted = adapted.replace(&body, &format!("ptx_kernel void @{name}("));
            adapted = adapted.replace(&format!("\"{BODY_PREFIX}{name}\""), &format!("\"{name}\""));
        }
    }
    adapted
}
