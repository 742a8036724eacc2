//! Names the PyTorch operator that a backtrace is in.
//!
//! PyTorch's kernels have generic names, so the operator, such as `aten::div`, tells a user more. It is read from the
//! names of the C++ functions on the stack.

use crate::{Numeric, Scalar};

/// The namespace in which each operator has a structure, named after it and its overload, as in `div_Tensor`.
const OPERATORS: &str = "at::_ops::";
const BACKWARD_NODES: [&str; 2] = ["torch::autograd::generated::", "torch::autograd::"];
const NODE_EVALUATOR: &str = "torch::autograd::Engine::evaluate_function";
/// Overloads begin with a capital, or with one of these.
const LOWER_CASE_OVERLOADS: [&str; 14] = [
    "correction",
    "device",
    "dim",
    "dtype",
    "generator",
    "grad_input",
    "int",
    "memory_format",
    "out",
    "self",
    "source",
    "start",
    "stable",
    "values",
];

/// Whether a mapped file is the library that defines the operators.
pub fn may_have_operators(path: &std::path::Path) -> bool {
    path.ends_with("libtorch_cpu.so")
}

fn without_overload(structure: &str) -> &str {
    let is_overload = |rest: &str| {
        let is_listed =
            |word: &&str| rest.strip_prefix(word).is_some_and(|it| it.is_empty() || it.starts_with('_'));
        rest.starts_with(char::is_uppercase) || LOWER_CASE_OVERLOADS.iter().any(is_listed)
    };
    let mut separators = structure.match_indices('_').map(|(at, _)| at);
    match separators.find(|&at| at > 0 && is_overload(&structure[at + 1..])) {
        Some(at) => &structure[..at],
        None => structure,
    }
}

/// The innermost operator of a backtrace, such as `aten::div`. In a backward pass, its node follows: `aten::mul in DivBackward0`.
pub fn operator<'a>(mut functions: impl Iterator<Item = &'a str>) -> Option<String> {
    let structure = functions.find_map(|it| it.strip_prefix(OPERATORS)?.strip_suffix("::call"))?;
    let name = format!("aten::{}", without_overload(structure));
    Some(match backward_node(functions) {
        Some(node) => format!("{name} in {node}"),
        None => name,
    })
}

/// The node of a backward pass that a backtrace is in, such as `DivBackward0`.
fn backward_node<'a>(mut functions: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    functions.find_map(|function| {
        let method = BACKWARD_NODES.iter().find_map(|space| function.strip_prefix(space))?;
        method.strip_suffix("::apply").filter(|node| node.chars().all(char::is_alphanumeric))
    })
}

/// Whether a backtrace works for a node of the backward pass. The engine itself sums a node's results.
pub fn is_in_backward_pass<'a>(mut functions: impl Iterator<Item = &'a str> + Clone) -> bool {
    backward_node(functions.clone()).is_some() || functions.any(|function| function == NODE_EVALUATOR)
}

/// Whether a kernel is the one with which a gradient scaler looks for overflows.
pub fn checks_scaled_gradients(kernel: &str) -> bool {
    kernel.contains("_amp_foreach_non_finite_check_and_unscale")
}

/// If a demangled kernel is that of `where` or `masked_fill` for real floats, gives their type.
pub fn selected_type(kernel: &str) -> Option<Numeric> {
    const TYPES: [(&str, Numeric); 4] = [
        ("float", Numeric::Scalar(Scalar::Float(4))),
        ("double", Numeric::Scalar(Scalar::Float(8))),
        ("c10::Half", Numeric::Scalar(Scalar::Float(2))),
        ("c10::BFloat16", Numeric::Bfloat),
    ];
    if !kernel.contains("::where_kernel_impl(") && !kernel.contains("::masked_fill_kernel(") {
        return None;
    }
    let selects = |name: &str| {
        kernel.contains(&format!("{{lambda(bool, {name}, {name})"))
            || kernel.contains(&format!("{{lambda({name}, bool)"))
    };
    TYPES.into_iter().find(|(name, _)| selects(name)).map(|(_, numeric)| numeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_lose_their_overloads() {
        for (structure, name) in [
            ("div_Tensor", "div"),
            ("add__Tensor", "add_"),
            ("copy_", "copy_"),
            ("sum_dim_IntList", "sum"),
            ("_log_softmax_backward_data", "_log_softmax_backward_data"),
            ("empty_memory_format", "empty"),
            ("_foreach_add__Scalar", "_foreach_add_"),
            ("outer", "outer"),
            ("_int_mm", "_int_mm"),
        ] {
            assert_eq!(without_overload(structure), name);
        }
    }
}
