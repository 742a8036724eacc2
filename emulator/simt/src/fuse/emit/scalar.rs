//! Emits a stage's scalars, in general registers. A 32-bit value has zeros above it, in its register and in its home.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::pool::{Pool, Taken};
use super::{Emitted, Emitter, REGISTERS, Refusal, SCRATCH, field};
use crate::fuse::formula::Node;
use crate::fuse::run::Environment;
use crate::fuse::stages::Stages;
use crate::fuse::{Mode, Operation, Word};

/// One register, in both its sizes.
#[derive(Clone, Copy)]
pub(super) struct General {
    pub whole: AsmRegister64,
    pub low: AsmRegister32,
}

const fn general(whole: AsmRegister64, low: AsmRegister32) -> General {
    General { whole, low }
}

/// The first two need not be kept for the caller.
const GENERAL: [General; 8] = [
    general(r10, r10d),
    general(r11, r11d),
    general(rbx, ebx),
    general(rbp, ebp),
    general(r12, r12d),
    general(r13, r13d),
    general(r14, r14d),
    general(r15, r15d),
];

/// The inputs that a scalar node wants in registers.
fn operands(node: &Node) -> Vec<Word> {
    match node {
        Node::Locate(load) => vec![load.start, load.is_irregular],
        Node::Ballot(_) | Node::First(_) | Node::Highest(_) | Node::Interpret(_) => Vec::new(),
        _ => node.inputs(),
    }
}

/// The registers for all stages, and for the `results` that are stored after them.
pub(super) fn pool(stages: &Stages, results: &[(u32, Word)]) -> Pool {
    let nodes =
        (0..=stages.last + 1).flat_map(|stage| stages.nodes_of(stage)).map(|word| &stages.nodes[word.0]);
    let mut program: Vec<_> = nodes.filter(|node| node.is_scalar()).map(operands).collect();
    program.extend(results.iter().map(|&(_, word)| vec![word]));
    Pool::new(GENERAL.len(), &program)
}

pub(super) fn to_be_saved(pool: &Pool) -> Vec<AsmRegister64> {
    GENERAL[..pool.touched].iter().skip(2).map(|register| register.whole).collect()
}

/// Emits an instruction whose last operand is a word, as an immediate if it is a constant.
macro_rules! with_word {
    ($this:ident.$mnemonic:ident($first:expr, $word:expr), $kept:expr) => {
        match *$this.node($word) {
            Node::Constant(bits) => $this.a.$mnemonic($first, bits)?,
            _ => {
                let register = $this.scalar($word, $kept)?.low;
                $this.a.$mnemonic($first, register)?
            }
        }
    };
}

impl Emitter<'_> {
    pub(super) fn take_general(&mut self, word: Word, kept: &[Word]) -> Emitted<General> {
        let Taken { register, evicted } = self.scalars.take(word, kept);
        if let Some(old) = evicted {
            self.keep_scalar(old, GENERAL[register])?;
        }
        Ok(GENERAL[register])
    }

    fn keep_scalar(&mut self, word: Word, from: General) -> Emitted {
        if !self.homes.contains_key(&word) && !matches!(self.node(word), Node::Constant(_)) {
            let home = self.new_bytes(8);
            self.homes.insert(word, home);
            self.a.mov(qword_ptr(SCRATCH + home), from.whole)?;
        }
        Ok(())
    }

    /// A register that holds `word`. Those of the words in `kept` are not disturbed.
    pub(super) fn scalar(&mut self, word: Word, kept: &[Word]) -> Emitted<General> {
        if let Some(register) = self.scalars.find(word) {
            return Ok(GENERAL[register]);
        }
        let to = self.take_general(word, kept)?;
        match *self.node(word) {
            Node::Constant(bits) => self.a.mov(to.low, bits)?,
            _ => self.a.mov(to.whole, qword_ptr(SCRATCH + self.home(word)?))?,
        }
        Ok(to)
    }

    pub(super) fn scalar_stage(&mut self, stage: u32) -> Emitted {
        let stages = self.stages;
        for word in stages.nodes_of(stage).filter(|word| stages.nodes[word.0].is_scalar()) {
            let node = &stages.nodes[word.0];
            let used = operands(node);
            let kept = [&used[..], &[word]].concat();
            match *node {
                // The loop before has left a ballot in its home.
                Node::Constant(_) | Node::Ballot(_) => {}
                Node::AtMost([value, limit]) => {
                    let value = self.scalar(value, &kept)?.low;
                    with_word!(self.cmp(value, limit), &kept);
                    let exit = self.exit_for(word);
                    self.a.ja(exit)?;
                }
                Node::Interpret(ref call) => self.interpret(word, call)?,
                _ => {
                    let to = self.take_general(word, &kept)?;
                    self.compute_scalar(word, to, &kept)?;
                    if stages.needs_home[word.0] {
                        self.keep_scalar(word, to)?;
                    }
                }
            }
            self.scalars.pass(&used);
        }
        Ok(())
    }

    fn compute_scalar(&mut self, word: Word, to: General, kept: &[Word]) -> Emitted {
        match self.stages.nodes[word.0] {
            Node::ScalarRow(row) => {
                let row = self.register(row)?;
                self.a.mov(to.low, dword_ptr(REGISTERS + row * self.row_bytes))?;
            }
            Node::Given(offset) => self.a.mov(to.low, dword_ptr(field(offset)))?,
            Node::Argument { byte, size } => {
                self.a.mov(rax, qword_ptr(field(offset_of!(Environment, arguments))))?;
                self.read(to, rax + byte, size)?;
            }
            Node::FirstThread(axis) => {
                self.a.mov(rax, qword_ptr(field(offset_of!(Environment, threads))))?;
                self.read(to, rax + u32::from(axis) * self.row_bytes, 4)?;
            }
            Node::Fetch { pointer, byte, size } => {
                let pointer = self.scalar(pointer, kept)?.whole;
                self.read(to, pointer + byte, size)?;
            }
            Node::Scalar(operation, [a, b]) => self.operate(operation, to, [a, b], kept)?,
            Node::Choose([test, set, clear]) => {
                let test = self.scalar(test, kept)?.low;
                let set = self.scalar(set, kept)?.low;
                with_word!(self.mov(to.low, clear), kept);
                self.a.test(test, test)?;
                self.a.cmovs(to.low, set)?;
            }
            Node::Join([low, high]) => match (self.node(low), self.node(high)) {
                (&Node::Constant(low), &Node::Constant(high)) => {
                    self.a.mov(to.whole, u64::from(high) << 32 | u64::from(low))?;
                }
                _ => {
                    let low = self.scalar(low, kept)?.whole;
                    with_word!(self.mov(to.low, high), kept);
                    self.a.shl(to.whole, 32)?;
                    self.a.or(to.whole, low)?;
                }
            },
            Node::Half(whole, half) => {
                let whole = self.scalar(whole, kept)?;
                if half == 0 {
                    self.a.mov(to.low, whole.low)?;
                } else {
                    self.a.mov(to.whole, whole.whole)?;
                    self.a.shr(to.whole, 32)?;
                }
            }
            Node::First(vector) => {
                let place = self.place(vector)?;
                self.read(to, self.row_at(place)?, 4)?;
            }
            Node::Highest(vector) => self.highest(to, vector)?,
            Node::Locate(ref load) => self.locate(word, load, to, kept)?,
            ref other => return Err(Refusal(format!("{other:?} is taken for a scalar"))),
        }
        Ok(())
    }

    fn read(&mut self, to: General, from: AsmMemoryOperand, size: u32) -> Emitted {
        Ok(match size {
            1 => self.a.movzx(to.low, byte_ptr(from)),
            2 => self.a.movzx(to.low, word_ptr(from)),
            _ => self.a.mov(to.low, dword_ptr(from)),
        }?)
    }

    fn highest(&mut self, to: General, vector: Word) -> Emitted {
        /// The immediates of `vpshufd` that exchange the halves of four words, and of two.
        const EXCHANGES: [i32; 2] = [0x4e, 0xb1];
        let place = self.place(vector)?;
        let row = self.row_at(place)?;
        self.a.vmovdqu(xmm0, xmmword_ptr(row))?;
        for byte in (16..4 * self.width).step_by(16) {
            self.a.vpmaxud(xmm0, xmm0, xmmword_ptr(row + byte))?;
        }
        for exchange in EXCHANGES {
            self.a.vpshufd(xmm1, xmm0, exchange)?;
            self.a.vpmaxud(xmm0, xmm0, xmm1)?;
        }
        Ok(self.a.vmovd(to.low, xmm0)?)
    }

    fn operate(&mut self, operation: Operation, to: General, [a, b]: [Word; 2], kept: &[Word]) -> Emitted {
        use Operation::*;
        let d = to.low;
        with_word!(self.mov(d, a), kept);
        match (operation, self.node(b)) {
            (Add, _) => with_word!(self.add(d, b), kept),
            (Subtract, _) => with_word!(self.sub(d, b), kept),
            (And, _) => with_word!(self.and(d, b), kept),
            (Or, _) => with_word!(self.or(d, b), kept),
            (Xor, _) => with_word!(self.xor(d, b), kept),
            (ShiftLeft, &Node::Constant(count @ ..32)) => self.a.shl(d, count)?,
            (ShiftRight, &Node::Constant(count @ ..32)) => self.a.shr(d, count)?,
            (ShiftRightSigned, &Node::Constant(count @ ..32)) => self.a.sar(d, count)?,
            (Equal, _) => {
                with_word!(self.xor(d, b), kept);
                self.a.cmp(d, 1)?;
                self.a.sbb(d, d)?;
            }
            _ => {
                with_word!(self.mov(eax, b), kept);
                self.operate_with_eax(operation, to)?;
            }
        }
        Ok(())
    }

    /// The first operand is in `to`.
    fn operate_with_eax(&mut self, operation: Operation, to: General) -> Emitted {
        use Operation::*;
        let a = &mut self.a;
        let d = to.low;
        match operation {
            Multiply => a.imul_2(d, eax)?,
            MultiplyHigh | MultiplyHighSigned => {
                if operation == MultiplyHighSigned {
                    a.movsxd(to.whole, d)?;
                    a.cdqe()?;
                }
                a.imul_2(to.whole, rax)?;
                a.shr(to.whole, 32)?;
            }
            ShiftLeft | ShiftRight => {
                if operation == ShiftLeft {
                    a.shlx(d, d, eax)?
                } else {
                    a.shrx(d, d, eax)?
                }
                a.cmp(eax, 32)?;
                a.sbb(eax, eax)?;
                a.and(d, eax)?;
            }
            ShiftRightSigned => {
                a.mov(edx, 31)?;
                a.cmp(eax, edx)?;
                a.cmova(eax, edx)?;
                a.sarx(d, d, eax)?;
            }
            _ => {
                a.cmp(eax, d)?;
                match operation {
                    Least => a.cmovb(d, eax)?,
                    LeastSigned => a.cmovl(d, eax)?,
                    Most => a.cmova(d, eax)?,
                    MostSigned => a.cmovg(d, eax)?,
                    Greater => a.sbb(d, d)?,
                    GreaterSigned => {
                        a.setl(al)?;
                        a.movzx(d, al)?;
                        a.neg(d)?;
                    }
                    _ => return Err(Refusal(format!("{operation:?} is taken for an operation on scalars"))),
                }
            }
        }
        Ok(())
    }

    /// Stores a wave's scalar registers. Where nobody else looks, only the first lane of each is kept right.
    pub(super) fn set_scalar_rows(&mut self, results: &[(u32, Word)]) -> Emitted {
        for &(row, word) in results {
            let value = self.scalar(word, &[])?.low;
            let row = REGISTERS + self.register(row)? * self.row_bytes;
            self.scalars.pass(&[word]);
            if self.outline.variant.mode == Mode::Lossy {
                self.a.mov(dword_ptr(row), value)?;
                continue;
            }
            let is_unchanged = self.a.create_label();
            self.a.cmp(dword_ptr(row), value)?;
            self.a.je(is_unchanged)?;
            self.a.vmovd(xmm0, value)?;
            self.a.vpbroadcastd(ymm0, xmm0)?;
            for byte in (0..self.row_bytes).step_by(32) {
                self.a.vmovups(ymmword_ptr(row + byte), ymm0)?;
            }
            self.mark(is_unchanged)?;
        }
        Ok(())
    }
}
