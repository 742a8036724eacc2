//! PTX text as a tree. The parser knows declarations and the shape of operands, but no opcode.

mod declarations;
mod lexer;
mod operands;
mod outline;
mod parser;

use std::collections::HashMap;
use std::ops::Range;

pub use parser::{Bodies, parse, parse_body};
use rewarp_schema::Dim3;

use crate::types::{Space, Type};

#[derive(Debug, thiserror::Error)]
#[error("line {line} of the PTX: {message}")]
pub struct SyntaxError {
    line: usize,
    message: String,
}

impl SyntaxError {
    pub fn at(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        SyntaxError { line, message: message.into() }
    }
}

/// One translation unit.
#[derive(Debug, Default)]
pub struct Unit<'a> {
    /// Of PTX, such as 8.5. No minor version has two digits.
    pub version: f64,
    /// Only OpenCL's compilers give the target `texmode_independent`.
    pub is_opencl: bool,
    /// Its target is older than Volta.
    pub is_for_lockstep: bool,
    pub files: Vec<(u32, String)>,
    pub variables: Vec<Declaration<'a>>,
    pub functions: Vec<Function<'a>>,
    pub aliases: Vec<(&'a str, &'a str)>,
    pub sections: Vec<Section<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Internal,
    Visible,
    Weak,
    External,
}

/// A variable, a parameter or a family of registers.
#[derive(Clone, Debug)]
pub struct Declaration<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub space: Space,
    pub ty: Type,
    pub vector: u32,
    pub align: u64,
    /// In bytes. 0 for an array of unknown length.
    pub size: u64,
    /// `N` of `name<N>`.
    pub family: Option<u32>,
    /// A parameter with `.ptr.shared`.
    pub points_to_shared: bool,
    pub initial: Vec<Initial<'a>>,
}

/// One element of an initialiser.
#[derive(Clone, Debug)]
pub enum Initial<'a> {
    Number(Number),
    /// `byte` picks one byte of the address, as `0xFF00(name)` does.
    Address {
        name: &'a str,
        offset: i64,
        byte: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(u64),
    Single(u32),
    Double(f64),
}

impl Number {
    /// The number as a value of `ty`. An integer is taken as it is, even for a floating-point type.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Number::Integer(value), Type::Pred) => u64::from(value != 0),
            (Number::Integer(value), _) => value,
            (Number::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Number::Single(bits), _) => bits.into(),
            (Number::Double(value), _) if ty.bits() == 64 => value.to_bits(),
            (Number::Double(value), _) => (value as f32).to_bits().into(),
        }
    }
}

#[derive(Debug)]
pub struct Function<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Declaration<'a>>,
    pub parameters: Vec<Declaration<'a>>,
    pub demands: Demands,
    pub body: Option<Vec<Statement<'a>>>,
    /// Where its body begins in the text, after the brace.
    pub body_start: usize,
    /// How many instructions it has, with the `ret` that is implied if lanes could run past its end.
    pub length: u32,
}

/// What a kernel's directives demand of its launches.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    pub max_threads: Option<u32>,
    /// From `.reqntid`.
    pub block: Option<Dim3>,
    /// The blocks of a cluster, from `.reqnctapercluster`.
    pub cluster: Option<Dim3>,
    pub is_explicit_cluster: bool,
    /// From `.maxclusterrank`.
    pub max_cluster_blocks: Option<u32>,
    /// A directive that the software device does not follow.
    pub unsupported: Option<String>,
}

#[derive(Debug)]
pub enum Statement<'a> {
    Open,
    Close,
    Declare(Box<Declaration<'a>>),
    Label(&'a str),
    BranchTargets(&'a str, Vec<&'a str>),
    Location(Location<'a>),
    Instruction(Instruction<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Point {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A `.loc` directive.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    pub point: Point,
    /// The label and offset of the inlined function's name in `.debug_str`, and where it was inlined.
    pub inlined: Option<(&'a str, i64, Point)>,
}

#[derive(Debug)]
pub struct Instruction<'a> {
    /// The predicate register, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    /// With all its modifiers.
    pub opcode: &'a str,
    /// Where the opcode begins in the text.
    pub opcode_start: usize,
    pub operands: Vec<Operand<'a>>,
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, a variable, a function or a label, plus an offset.
    Name(&'a str, i64),
    Not(&'a str),
    Negated(&'a str),
    Number(Number),
    /// `[a]`, and `[texture, {x, y}]`.
    Address(Vec<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// `a|b`
    Pair(Vec<Operand<'a>>),
}

/// A DWARF section, with zeros where labels are still to be filled in.
#[derive(Debug, Default)]
pub struct Section<'a> {
    pub name: &'a str,
    pub bytes: Vec<u8>,
    pub labels: HashMap<&'a str, usize>,
    pub references: Vec<Reference<'a>>,
}

/// `name - minus`, to be added to the `size` bytes at `offset` of a section.
#[derive(Debug)]
pub struct Reference<'a> {
    pub offset: usize,
    pub size: usize,
    pub name: &'a str,
    pub minus: Option<&'a str>,
}
