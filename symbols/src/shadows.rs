//! Finds the host's stand-ins for device variables.
//!
//! A compiler gives each `__device__` and `__constant__` variable a shadow: a host variable of the same name and
//! type, whose bytes mean nothing. When the program starts, generated code tells the runtime each shadow's address
//! and the device variable's name. That code is straight calls with constant arguments, so it is read here, not run.

use std::collections::HashMap;
use std::ffi::CStr;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

/// The generated functions, one for each source file, have one of these in their names.
const REGISTRARS: [&str; 4] =
    ["__nv_cudaEntityRegisterCallback", "__cudaRegisterAll", "__hip_register_globals", "__hip_module_ctor"];
/// Where nvcc keeps the host's pointers to managed variables.
const MANAGED_POINTERS: &str = "__nv_managed_data__";
/// How clang ends the name of a managed variable's initial value.
const MANAGED_SUFFIX: &str = ".managed";
/// The fifth argument of a call that registers a kernel, which tells such a call from one for a variable.
const NO_THREAD_LIMIT: u64 = u32::MAX as u64;
const CALLER_SAVED: [Register; 9] = [
    Register::RAX,
    Register::RCX,
    Register::RDX,
    Register::RSI,
    Register::RDI,
    Register::R8,
    Register::R9,
    Register::R10,
    Register::R11,
];
const PAGE: u64 = 4096;

/// An argument, in the file's own addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Direct(u64),
    /// The word at this address, which is set when the program runs.
    Indirect(u64),
}

/// Where the real value of a shadow is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In the variable of this name, in the module that has these kernels.
    Device { name: String, kernels: Rc<[String]> },
    /// In managed memory, whose address the runtime puts at this place.
    Managed(Pointer),
    /// The shadow only holds the address of the managed memory, and its debug info describes it as a pointer.
    ManagedPointer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shadow {
    pub address: Pointer,
    pub size: u64,
    pub storage: Storage,
}

/// The shadows of one executable or library.
#[derive(Debug, Default)]
pub struct Shadows {
    pub all: Vec<Shadow>,
    /// The address that the file gives its own first byte.
    pub base: u64,
}

/// The argument registers that are known at a call.
type Arguments = HashMap<Register, Pointer>;

impl Shadows {
    pub fn parse(bytes: &[u8]) -> Self {
        let Ok(file) = object::File::parse(bytes) else { return Self::default() };
        let mut registrars = Vec::new();
        let mut initial_values = Vec::new();
        for symbol in file.symbols() {
            let name = symbol.name().unwrap_or_default();
            if symbol.kind() == SymbolKind::Text && REGISTRARS.iter().any(|it| name.contains(it)) {
                registrars.push(symbol);
            } else if name.ends_with(MANAGED_SUFFIX) {
                initial_values.push(symbol);
            }
        }
        let mut all = Vec::new();
        for registrar in registrars {
            let code =
                bytes_at(&file, registrar.address()).and_then(|it| it.get(..registrar.size() as usize));
            let calls = calls(code.unwrap_or_default(), registrar.address());
            let (kernels, variables): (Vec<_>, Vec<_>) =
                calls.iter().partition(|call| constant(call, Register::R8) == Some(NO_THREAD_LIMIT));
            let kernels: Rc<[String]> = kernels.into_iter().filter_map(|call| name(&file, call)).collect();
            all.extend(
                variables.into_iter().filter_map(|call| shadow(&file, call, &kernels, &initial_values)),
            );
        }
        let base = file.segments().map(|segment| segment.address() / PAGE * PAGE).min().unwrap_or(0);
        Self { all, base }
    }
}

/// Reads a call that registers a variable. Both runtimes take `(unit, shadow, _, name, _, size)`, but HIP takes a
/// managed variable as `(unit, pointer, initial value, name, size)`.
fn shadow(
    file: &object::File,
    call: &Arguments,
    kernels: &Rc<[String]>,
    initial_values: &[object::Symbol],
) -> Option<Shadow> {
    let name = name(file, call)?;
    let address = *call.get(&Register::RSI)?;
    let third = *call.get(&Register::RDX)?;
    let is_initial_value = match third {
        Pointer::Direct(at) => initial_values.iter().any(|symbol| symbol.address() == at),
        // Of the third arguments, only this one is a symbol that a library exports.
        Pointer::Indirect(_) => true,
    };
    if is_initial_value {
        let size = constant(call, Register::R8)?;
        return Some(Shadow { address: third, size, storage: Storage::Managed(address) });
    }
    let is_managed_pointer = match (address, file.section_by_name(MANAGED_POINTERS)) {
        (Pointer::Direct(at), Some(section)) => at.wrapping_sub(section.address()) < section.size(),
        _ => false,
    };
    if is_managed_pointer {
        return Some(Shadow { address, size: size_of::<u64>() as u64, storage: Storage::ManagedPointer });
    }
    let storage = Storage::Device { name, kernels: kernels.clone() };
    Some(Shadow { address, size: constant(call, Register::R9)?, storage })
}

fn constant(call: &Arguments, register: Register) -> Option<u64> {
    match call.get(&register)? {
        Pointer::Direct(value) => Some(*value),
        Pointer::Indirect(_) => None,
    }
}

/// The device's name for what a call registers.
fn name(file: &object::File, call: &Arguments) -> Option<String> {
    let text = CStr::from_bytes_until_nul(bytes_at(file, constant(call, Register::RCX)?)?).ok()?;
    Some(text.to_string_lossy().into_owned())
}

/// From `address` to the end of its segment.
fn bytes_at<'a>(file: &object::File<'a>, address: u64) -> Option<&'a [u8]> {
    let segment = file.segments().find(|it| address.wrapping_sub(it.address()) < it.size())?;
    segment.data().ok()?.get((address - segment.address()) as usize..)
}

/// The arguments of each call in straight code.
fn calls(code: &[u8], address: u64) -> Vec<Arguments> {
    let mut calls = Vec::new();
    let mut known = Arguments::new();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        if matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp) {
            calls.push(known.clone());
            known.retain(|register, _| !CALLER_SAVED.contains(register));
        } else if instruction.op0_kind() == OpKind::Register && instruction.mnemonic() != Mnemonic::Push {
            let register = instruction.op0_register().full_register();
            match result(&instruction, &known) {
                Some(value) => known.insert(register, value),
                None => known.remove(&register),
            };
        }
    }
    calls
}

/// The value that an instruction puts in its register, if that is a known constant or address.
fn result(instruction: &Instruction, known: &Arguments) -> Option<Pointer> {
    let is_relative = instruction.is_ip_rel_memory_operand();
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) if is_relative => Some(Pointer::Direct(instruction.ip_rel_memory_address())),
        (Mnemonic::Mov, _) if is_relative => Some(Pointer::Indirect(instruction.ip_rel_memory_address())),
        (Mnemonic::Mov, OpKind::Register) => known.get(&instruction.op1_register().full_register()).copied(),
        (Mnemonic::Mov, _) => instruction.try_immediate(1).ok().map(Pointer::Direct),
        _ => None,
    }
}
