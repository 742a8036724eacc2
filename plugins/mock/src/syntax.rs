//! Beads, the instruction set of Abacus, as text: a line `kernel NAME FILE LINE`, then one instruction a line.
//!
//! `FILE` and `LINE` say where the first line is in the user's source.

use rewarp_api::isa::IsaError;

pub const REGISTERS: usize = 8;

#[derive(Clone, Copy)]
pub enum Operand {
    Register(usize),
    Constant(u64),
}

/// A register to write is given by its number. Memory is accessed 32 bits at a time.
#[derive(Clone, Copy)]
pub enum Instruction {
    Add(usize, Operand, Operand),
    Multiply(usize, Operand, Operand),
    Load(usize, Operand),
    /// The address, then the value.
    Store(Operand, Operand),
    End,
}

pub struct Listing {
    pub name: String,
    pub file: String,
    /// Each instruction, with its line and its text. The last is `End`.
    pub instructions: Vec<(Instruction, u32, String)>,
}

pub fn register(word: &str) -> Option<usize> {
    word.strip_prefix('r')?.parse().ok().filter(|&number| number < REGISTERS)
}

fn operand(word: &str) -> Option<Operand> {
    let constant = if word == "shared" { Some(crate::execution::SHARED) } else { word.parse().ok() };
    register(word).map(Operand::Register).or(constant.map(Operand::Constant))
}

fn instruction(line: &str) -> Option<Instruction> {
    Some(match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["add", to, a, b] => Instruction::Add(register(to)?, operand(a)?, operand(b)?),
        ["mul", to, a, b] => Instruction::Multiply(register(to)?, operand(a)?, operand(b)?),
        ["load", to, address] => Instruction::Load(register(to)?, operand(address)?),
        ["store", address, value] => Instruction::Store(operand(address)?, operand(value)?),
        ["end"] => Instruction::End,
        _ => return None,
    })
}

pub fn parse(code: &[u8]) -> Result<Listing, IsaError> {
    let text = String::from_utf8_lossy(code).replace('\0', " ");
    let malformed = IsaError::Malformed;
    let mut lines = text.lines();
    let heading = lines.next().and_then(|line| {
        let (name, place) = line.strip_prefix("kernel ")?.split_once(' ')?;
        let (file, line) = place.rsplit_once(' ').filter(|it| !it.0.is_empty() && !name.is_empty())?;
        Some((name.into(), file.into(), line.parse::<u16>().ok()?))
    });
    let (name, file, first) =
        heading.ok_or(malformed("Beads code must begin with `kernel NAME FILE LINE`".into()))?;
    let instructions = lines.zip(u32::from(first) + 1..).map(|(text, line)| {
        let parsed =
            instruction(text).ok_or_else(|| malformed(format!("line {line} is no instruction: {text}")))?;
        Ok((parsed, line, text.trim().into()))
    });
    let instructions: Vec<_> = instructions.collect::<Result<_, IsaError>>()?;
    match instructions.last() {
        Some((Instruction::End, ..)) => Ok(Listing { name, file, instructions }),
        _ => Err(malformed("a kernel must end with `end`".into())),
    }
}
