//! [`Decoder`]: reads one instruction's modifiers and operands, and checks them against the function's declarations.
//!
//! The function that decodes an opcode takes each part that it understands from here. What it has read and written is
//! kept in a [`Note`], from which the checks and the debug info learn of the instruction.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rewarp_simt::{Flow, Pc, Successors};

use super::lanewise::{self, Predicate, Source, Value};
use super::{Access, Extra, Given, Row, Run};
use crate::load::{Definition, Linked, Register, Symbol};
use crate::syntax::{Instruction, Number, Operand};
use crate::types::{Space, Type};

/// What is wrong with an instruction, or what rewarp lacks for it.
pub type Decoded<T = Run> = Result<T, String>;

/// The module's constants, each in every lane.
pub type Constants = HashMap<u64, Arc<[Row; 2]>>;

/// What is known of an instruction besides how to run it.
#[derive(Clone, Debug, Default)]
pub struct Note {
    /// Its place in the text.
    pub span: Range<usize>,
    /// That of its opcode, with the modifiers.
    pub opcode: Range<usize>,
    /// Set if its result is a coordinate or one of the kernel's arguments.
    pub given: Option<Given>,
    /// Set if all that it does is to return this.
    pub flow: Option<Flow>,
    /// Set if it is a load or a store that a formula may describe.
    pub access: Option<Access>,
    pub guard: Option<Predicate>,
    /// Its operands in order, other than its guard and its addresses.
    pub reads: Vec<Used>,
    pub addresses: Vec<Used>,
    /// The value of each variable's address among its `reads`.
    pub variable_values: Vec<u64>,
    /// The rows of local memory that a library function's result goes to.
    pub filled: Range<u32>,
    pub writes: Vec<Register>,
    /// Whether it only copies one register to another.
    pub copies: bool,
    /// Why it cannot be executed.
    pub unsupported: Option<String>,
}

impl Note {
    pub fn rows_read(&self) -> impl Iterator<Item = u32> {
        let registers = self.reads.iter().chain(&self.addresses).filter_map(|used| match used {
            Used::Register(register) => Some(register.row..register.row + register.rows()),
            _ => None,
        });
        registers.flatten().chain(self.guard_row())
    }

    pub fn guard_row(&self) -> Option<u32> {
        if let Some(Predicate(Source::Register(register), _)) = self.guard {
            Some(register.row)
        } else {
            None
        }
    }
}

/// An operand that is read.
#[derive(Clone, Debug)]
pub enum Used {
    Register(Register),
    Constant(u64),
    /// The address of the variable that begins at this generic address.
    Variable(u64),
    /// The address of the variable in these bytes of the frame.
    Frame(Range<u32>),
}

impl Used {
    pub fn variable(space: Space, address: u64) -> Used {
        Used::Variable(if space == Space::Shared { rewarp_simt::window::SHARED + address } else { address })
    }
}

pub struct Decoder<'a, 'b> {
    pub linked: &'b Linked<'a>,
    pub function: &'b Definition<'a>,
    scope: usize,
    pub pc: Pc,
    pub instruction: &'b Instruction<'a>,
    pub name: &'a str,
    /// The modifiers that have not been taken yet.
    pub modifiers: Vec<&'a str>,
    constants: &'b mut Constants,
    pub note: Note,
    pub successors: Successors,
    pub extra: Option<Extra>,
    /// No instruction reads what this one writes.
    pub result_is_unused: bool,
}

impl<'a, 'b> Decoder<'a, 'b> {
    pub fn new(
        linked: &'b Linked<'a>,
        function: &'b Definition<'a>,
        scope: usize,
        pc: Pc,
        instruction: &'b Instruction<'a>,
        constants: &'b mut Constants,
    ) -> Self {
        let mut words = instruction.opcode.split('.').map(str::trim);
        let name = words.next().unwrap_or_default();
        let modifiers = words.collect();
        let note = Note {
            span: instruction.span.clone(),
            opcode: instruction.opcode_start..instruction.opcode_start + instruction.opcode.len(),
            ..Note::default()
        };
        let successors = Successors::Next;
        let extra = None;
        Decoder {
            linked,
            function,
            scope,
            pc,
            instruction,
            name,
            modifiers,
            constants,
            note,
            successors,
            extra,
            result_is_unused: false,
        }
    }

    /// Takes the first modifier that `meaning` knows.
    pub fn take<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.modifiers.iter().enumerate().find_map(|(index, it)| Some((index, meaning(it)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    /// Takes the modifier if the instruction has it, and returns whether it did.
    pub fn has(&mut self, modifier: &str) -> bool {
        self.one_of(&[modifier]).is_some()
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take(|modifier| if choices.contains(&modifier) { Some(modifier) } else { None })
    }

    /// Takes one of `choices`, which the instruction must have.
    pub fn mode(&mut self, choices: &[&str]) -> Decoded<&'a str> {
        self.one_of(choices).ok_or_else(|| format!("it needs one of .{}", choices.join(", .")))
    }

    pub fn ty(&mut self) -> Decoded<Type> {
        self.take(Type::named).ok_or_else(|| "its type is unknown".into())
    }

    pub fn space(&mut self) -> Space {
        self.take(Space::named).unwrap_or(Space::Generic)
    }

    pub fn count(&self) -> usize {
        self.instruction.operands.len()
    }

    pub fn operand(&self, index: usize) -> Decoded<&'b Operand<'a>> {
        self.instruction.operands.get(index).ok_or_else(|| "an operand is missing".into())
    }

    pub fn symbol(&self, name: &'a str) -> Decoded<Symbol> {
        let element = || {
            let (vector, element) = name.rsplit_once('.')?;
            let index =
                ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|it| *it == element)? as u32 % 4;
            match self.function.layout.find(self.scope, vector)? {
                Symbol::Register(first, count) if index < count => {
                    Some(Symbol::Register(first.nth(index), 1))
                }
                _ => None,
            }
        };
        self.linked
            .find(self.function, self.scope, name)
            .or_else(element)
            .ok_or_else(|| format!("`{name}` is not defined"))
    }

    /// Maps `part` over the parts of `{a, b}`, of `a|b` or of a vector register, or else over the operand alone. An
    /// element of a vector register has no operand of its own, so `part` gets it as `Err(register)`.
    fn parts<T>(
        &mut self,
        index: usize,
        mut part: impl FnMut(&mut Self, Result<&Operand<'a>, Register>) -> Decoded<T>,
    ) -> Decoded<Vec<T>> {
        match self.operand(index)? {
            Operand::Vector(parts) | Operand::Pair(parts) => {
                parts.iter().map(|it| part(self, Ok(it))).collect()
            }
            Operand::Name(name, 0) if let Ok(Symbol::Register(first, count @ 2..)) = self.symbol(name) => {
                (0..count).map(|index| part(self, Err(first.nth(index)))).collect()
            }
            single => Ok(vec![part(self, Ok(single))?]),
        }
    }

    fn register(&self, operand: &Operand<'a>) -> Decoded<Register> {
        match operand {
            Operand::Name("_", 0) => Ok(Register::SINK),
            Operand::Name(name, 0) if let Symbol::Register(register, _) = self.symbol(name)? => Ok(register),
            Operand::Vector(parts) if let [only] = &parts[..] => self.register(only),
            _ => Err("an operand must be a register".into()),
        }
    }

    pub fn writes(&mut self, register: Register, ty: Type) -> Decoded<Register> {
        self.note.writes.push(register);
        wide_enough(register, ty)
    }

    pub fn reads(&mut self, register: Register, ty: Type) -> Decoded<Source> {
        self.note.reads.push(Used::Register(register));
        wide_enough(register, ty).map(Source::Register)
    }

    pub fn destination(&mut self, index: usize, ty: Type) -> Decoded<Register> {
        self.writes(self.register(self.operand(index)?)?, ty)
    }

    pub fn destinations(&mut self, index: usize, ty: Type) -> Decoded<Vec<Register>> {
        self.parts(index, |this, part| this.writes(part.map_or_else(Ok, |it| this.register(it))?, ty))
    }

    /// `d` or `d|p`.
    pub fn destination_pair(&mut self, ty: Type) -> Decoded<[Register; 2]> {
        match self.operand(0)? {
            Operand::Pair(parts) if let [d, p] = &parts[..] => {
                Ok([self.writes(self.register(d)?, ty)?, self.writes(self.register(p)?, Type::Pred)?])
            }
            _ => Ok([self.destination(0, ty)?, Register::SINK]),
        }
    }

    pub fn constant(&mut self, bits: u64) -> Source {
        let (low, high) = bits.split();
        let rows = || Arc::new([low, high].map(|word| rewarp_simt::Row([word; _])));
        Source::Constant(self.constants.entry(bits).or_insert_with(rows).clone())
    }

    pub fn value(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Source> {
        match *operand {
            Operand::Number(number) if ty != Type::B128 => {
                self.note.reads.push(Used::Constant(number.bits(ty)));
                Ok(self.constant(number.bits(ty)))
            }
            // What has been thrown away cannot be read back.
            Operand::Name("_", _) if ty != Type::B128 => self.value(&Operand::Number(Number::Integer(0)), ty),
            Operand::Name(name, offset) if ty != Type::B128 => match self.symbol(name)? {
                Symbol::Static { space, address } => {
                    self.note.reads.push(Used::variable(space, address));
                    let base = if space == Space::Shared { self.linked.shared_base } else { 0 };
                    let value = (base + address).wrapping_add_signed(offset);
                    self.note.variable_values.push(value);
                    Ok(self.constant(value))
                }
                Symbol::Function(function) => {
                    self.note.reads.push(Used::Constant(self.linked.entry(function)));
                    Ok(self.constant(self.linked.entry(function)))
                }
                Symbol::Register(register, _) if offset == 0 => self.reads(register, ty),
                _ => Err(format!("`{name}` has no value here")),
            },
            _ => self.reads(self.register(operand)?, ty),
        }
    }

    pub fn source(&mut self, index: usize, ty: Type) -> Decoded<Source> {
        self.value(self.operand(index)?, ty)
    }

    pub fn sources(&mut self, index: usize, ty: Type) -> Decoded<Vec<Source>> {
        self.parts(index, |this, part| match part {
            Ok(operand) => this.value(operand, ty),
            Err(register) => this.reads(register, ty),
        })
    }

    pub fn predicate(&mut self, index: usize) -> Decoded<Predicate> {
        match *self.operand(index)? {
            Operand::Not(name) => Ok(Predicate(self.value(&Operand::Name(name, 0), Type::Pred)?, true)),
            _ => Ok(Predicate(self.source(index, Type::Pred)?, false)),
        }
    }

    /// A destination and the `N` sources after it, which are all the operands.
    pub fn operands<const N: usize>(
        &mut self,
        d: Type,
        types: [Type; N],
    ) -> Decoded<(Register, [Source; N])> {
        if self.count() != N + 1 {
            return Err(format!("it takes {} operands", N + 1));
        }
        let sources: Decoded<Vec<_>> =
            types.iter().zip(1..).map(|(&ty, index)| self.source(index, ty)).collect();
        Ok((self.destination(0, d)?, exactly(sources?)?))
    }

    /// Like [`Decoder::operands`], for an instruction that has read its operands once already.
    pub fn operands_again<const N: usize>(
        &mut self,
        d: Type,
        types: [Type; N],
    ) -> Decoded<(Register, [Source; N])> {
        self.note.reads.clear();
        self.note.variable_values.clear();
        self.note.writes.clear();
        self.operands(d, types)
    }

    /// The instruction that only returns `flow`.
    pub fn only_flows(&mut self, flow: Flow) -> Decoded {
        self.note.flow = Some(flow);
        Ok(Box::new(move |_| flow))
    }

    pub fn map1<A: Value, D: Value>(&mut self, f: impl Fn(A) -> D + Send + Sync + 'static) -> Decoded {
        let (d, [a]) = self.operands(width::<D>(), [width::<A>()])?;
        Ok(lanewise::map1(d, a, f))
    }

    pub fn scalar<const N: usize>(
        &mut self,
        d: Type,
        types: [Type; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let (d, sources) = self.operands(d, types)?;
        Ok(lanewise::scalar(d, sources, f))
    }

    pub fn map2<A: Value, B: Value, D: Value>(
        &mut self,
        f: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) -> Decoded {
        let (d, [a, b]) = self.operands(width::<D>(), [width::<A>(), width::<B>()])?;
        Ok(lanewise::map2(d, a, b, f))
    }

    pub fn map3<A: Value, B: Value, C: Value, D: Value>(
        &mut self,
        f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Decoded {
        let (d, [a, b, c]) = self.operands(width::<D>(), [width::<A>(), width::<B>(), width::<C>()])?;
        Ok(lanewise::map3(d, a, b, c, f))
    }

    pub fn map4(&mut self, f: impl Fn(u32, u32, u32, u32) -> u32 + Send + Sync + 'static) -> Decoded {
        let (d, [a, b, c, e]) = self.operands(Type::B32, [Type::B32; 4])?;
        Ok(lanewise::map4(d, a, b, c, e, f))
    }
}

/// The type as which a constant of `T` is read.
pub fn width<T: Value>() -> Type {
    match size_of::<T>() {
        1 => Type::Pred,
        8 if std::any::TypeId::of::<T>() == std::any::TypeId::of::<f64>() => Type::F64,
        8 => Type::B64,
        _ => Type::B32,
    }
}

fn wide_enough(register: Register, ty: Type) -> Decoded<Register> {
    if 32 * register.rows() < ty.bits() {
        Err("a register is too narrow for its type".into())
    } else {
        Ok(register)
    }
}

pub fn exactly<T, const N: usize>(parts: Vec<T>) -> Decoded<[T; N]> {
    parts.try_into().map_err(|_| format!("a vector must have {N} elements"))
}

pub fn wrong_type<T>(ty: Type) -> Decoded<T> {
    Err(format!("it is not known for the type .{}", format!("{ty:?}").to_lowercase()))
}
