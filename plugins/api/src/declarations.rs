//! The types that code declares for its own parameters and registers, which need no debug info.
//!
//! A debugger uses them to show a float as a float in a kernel that was built without `-g`.

use rewarp_schema::CodeAddr;

pub trait Declarations {
    /// The numbers of a kernel's parameters that are floats, counted from 0.
    fn float_parameters(&self, kernel: &str) -> Option<Vec<usize>>;

    /// Whether the register `name` is declared as a float in the function that holds `pc`.
    fn is_float_register(&self, pc: CodeAddr, name: &str) -> bool;
}
