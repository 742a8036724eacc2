//! Turns a formula into AVX2 code.
//!
//! The code is a loop over a warp's lanes, eight at a time. Each word of the formula is kept in a vector register,
//! and is spilled to the stack when those run out.

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, Register};

use super::formula::{Formula, Node, Word};
use super::wave::MAX_MASKS;
use crate::Coordinate;

/// The registers that hold words. The other two hold the executing lanes' signs, and a row's old words.
const FREE: usize = 14;
const SIGNS: AsmRegisterYmm = ymm15;
const OLD: AsmRegisterYmm = ymm14;
const YMM: [AsmRegisterYmm; FREE] =
    [ymm0, ymm1, ymm2, ymm3, ymm4, ymm5, ymm6, ymm7, ymm8, ymm9, ymm10, ymm11, ymm12, ymm13];
/// Keeps the frame within a page, so that it cannot reach past the stack's guard.
const MAX_SPILLS: usize = 120;
/// Keeps every displacement within 31 bits.
const MAX_PLACE: u32 = 1 << 22;

/// Machine code for a System V function. Its arguments are the frame's rows, the executing lanes, the kernel's
/// arguments, `constants`, a row for each of `coordinates`, and [`MAX_MASKS`] masks. It reads at most `rows` rows,
/// and `argument_bytes` bytes of the kernel's arguments.
#[derive(Default)]
pub(super) struct Emitted {
    pub code: Vec<u8>,
    pub constants: Vec<u32>,
    pub coordinates: Vec<Coordinate>,
    pub rows: usize,
    pub argument_bytes: usize,
}

struct Emitter<'a> {
    a: CodeAssembler,
    formula: &'a Formula,
    row_bytes: u32,
    emitted: Emitted,
    /// For each node, the nodes that have yet to use it, the next one last.
    uses: Vec<Vec<usize>>,
    held: [Option<Word>; FREE],
    spilled: Vec<Word>,
}

/// Compiles `formula` for warps of `lanes` lanes, whose rows have room for `row_lanes`. Returns `None` if the formula
/// is too large.
pub(super) fn emit(formula: &Formula, lanes: usize, row_lanes: usize) -> Option<Emitted> {
    // The first constants move each lane's bit to its sign.
    let emitted = Emitted { constants: (24..32).rev().collect(), ..Emitted::default() };
    let a = CodeAssembler::new(64).ok()?;
    let row_bytes = 4 * row_lanes as u32;
    let eights = lanes as u32 / 8;
    let mut emitter =
        Emitter { a, formula, row_bytes, emitted, uses: Vec::new(), held: [None; FREE], spilled: Vec::new() };
    let a = &mut emitter.a;
    let frame = 32 * MAX_SPILLS as i32;
    let all = a.create_label();
    let some = a.create_label();
    a.sub(rsp, frame).ok()?;
    a.mov(r10d, eights).ok()?;
    a.mov(rax, u64::MAX >> (64 - lanes)).ok()?;
    a.cmp(rsi, rax).and_then(|()| a.jne(some)).ok()?;
    emitter.each_eight(all, false)?;
    emitter.each_eight(some, true)?;
    let code = emitter.a.assemble(0).ok()?;
    Some(Emitted { code, ..emitter.emitted })
}

/// Where `item` is in `list`, to which it is added if need be.
pub(super) fn place<T: PartialEq>(list: &mut Vec<T>, item: T) -> u32 {
    list.iter().position(|it| *it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    }) as u32
}

/// The present eight lanes of a mask.
fn mask_byte(slot: u32) -> Option<AsmMemoryOperand> {
    if (slot as usize) < MAX_MASKS { Some(byte_ptr(r9 + 8 * slot)) } else { None }
}

impl Emitter<'_> {
    /// Emits the loop, which begins at `again`, and the function's end.
    fn each_eight(&mut self, mut again: CodeLabel, is_masked: bool) -> Option<()> {
        let Formula { nodes, rows, .. } = self.formula;
        // Scalar registers and masks are set in the lanes that do not execute too.
        let needs_all =
            rows.values().any(|it| it.is_scalar) || nodes.iter().any(|it| matches!(it, Node::StoreMask(..)));
        let a = &mut self.a;
        let mut next = a.create_label();
        a.set_label(&mut again).ok()?;
        if is_masked && !needs_all {
            a.test(sil, sil).and_then(|()| a.jz(next)).ok()?;
        }
        if is_masked {
            a.vmovd(xmm15, esi).and_then(|()| a.vpbroadcastd(SIGNS, xmm15)).ok()?;
            a.vpsllvd(SIGNS, SIGNS, ymmword_ptr(rcx)).ok()?;
        }
        self.body(is_masked)?;
        let a = &mut self.a;
        a.set_label(&mut next).ok()?;
        a.add(rdi, 32).and_then(|()| a.add(r8, 32)).ok()?;
        a.inc(r9).and_then(|()| a.shr(rsi, 8)).ok()?;
        if needs_all {
            a.dec(r10d).ok()?;
        }
        a.jnz(again).ok()?;
        a.add(rsp, 32 * MAX_SPILLS as i32).ok()?;
        a.vzeroupper().and_then(|()| a.ret()).ok()
    }

    fn body(&mut self, is_masked: bool) -> Option<()> {
        let Formula { nodes, rows, .. } = self.formula;
        let is_last_store = |index| matches!(nodes[index], Node::Store(row, _) if rows[&row].store == index);
        self.uses = vec![Vec::new(); nodes.len()];
        self.held = [None; FREE];
        self.spilled.clear();
        for (index, node) in nodes.iter().enumerate().rev() {
            match node {
                Node::Store(_, word) if is_last_store(index) => self.uses[word.0].push(index),
                Node::StoreMask(_, word) => self.uses[word.0].push(index),
                Node::Compute(_, words, _) if !self.uses[index].is_empty() => {
                    for word in words {
                        self.uses[word.0].push(index);
                    }
                }
                _ => {}
            }
        }
        for (index, node) in nodes.iter().enumerate() {
            match *node {
                Node::Store(row, word) if is_last_store(index) => {
                    let mut from = self.fetch(word, &[])?;
                    let to = self.row(row)?;
                    if is_masked && !rows[&row].is_scalar {
                        self.a
                            .vmovups(OLD, to)
                            .and_then(|()| self.a.vblendvps(OLD, OLD, from, SIGNS))
                            .ok()?;
                        from = OLD;
                    }
                    self.a.vmovups(to, from).ok()?;
                    self.uses[word.0].pop();
                }
                Node::StoreMask(slot, word) => {
                    let from = self.fetch(word, &[])?;
                    self.a.vmovmskps(eax, from).ok()?;
                    self.a.mov(mask_byte(slot)?, al).ok()?;
                    self.uses[word.0].pop();
                }
                _ if self.uses[index].is_empty() => {}
                // The row may be overwritten before the last use.
                Node::Row(row) => {
                    let to = self.take(Word(index), &[])?;
                    let from = self.row(row)?;
                    self.a.vmovups(to, from).ok()?;
                }
                Node::Compute(code, ref words, immediate) => {
                    self.compute(Word(index), code, words, immediate)?
                }
                _ => {}
            }
        }
        Some(())
    }

    fn row(&mut self, row: u32) -> Option<AsmMemoryOperand> {
        self.emitted.rows = self.emitted.rows.max(row as usize + 1);
        if row < MAX_PLACE { Some(ymmword_ptr(rdi + row * self.row_bytes)) } else { None }
    }

    fn compute(&mut self, result: Word, code: Code, words: &[Word], immediate: Option<u8>) -> Option<()> {
        let from: Vec<_> = words.iter().map(|&word| self.fetch(word, words)).collect::<Option<_>>()?;
        let to = self.take(result, words)?;
        for word in words {
            self.uses[word.0].pop();
        }
        let d = Register::from(to);
        let operand = |index: usize| Register::from(from[index]);
        let instruction = match (words.len(), immediate.map(u32::from)) {
            (1, None) => Instruction::with2(code, d, operand(0)),
            (1, Some(immediate)) => Instruction::with3(code, d, operand(0), immediate),
            (2, None) => Instruction::with3(code, d, operand(0), operand(1)),
            (2, Some(immediate)) => Instruction::with4(code, d, operand(0), operand(1), immediate),
            _ if code == Code::VEX_Vfmadd213ps_ymm_ymm_ymmm256 => {
                self.a.vmovaps(to, from[0]).ok()?;
                Instruction::with3(code, d, operand(1), operand(2))
            }
            _ => Instruction::with4(code, d, operand(0), operand(1), operand(2)),
        };
        self.a.add_instruction(instruction.ok()?).ok()
    }

    /// A register that holds `word`, which is loaded if need be. The registers of the words in `kept` are not
    /// disturbed.
    fn fetch(&mut self, word: Word, kept: &[Word]) -> Option<AsmRegisterYmm> {
        if let Some(index) = self.held.iter().position(|it| *it == Some(word)) {
            return Some(YMM[index]);
        }
        let to = self.take(word, kept)?;
        let emitted = &mut self.emitted;
        match self.formula.nodes[word.0] {
            Node::Constant(bits) => {
                self.a.vpbroadcastd(to, dword_ptr(rcx + 4 * place(&mut emitted.constants, bits)))
            }
            Node::Argument(MAX_PLACE..) => return None,
            Node::Argument(byte) => {
                emitted.argument_bytes = emitted.argument_bytes.max(byte as usize + 4);
                self.a.vpbroadcastd(to, dword_ptr(rdx + byte))
            }
            Node::Mask(slot) => {
                self.a.vpbroadcastb(to, mask_byte(slot)?).ok()?;
                self.a.vpsllvd(to, to, ymmword_ptr(rcx)).ok()?;
                self.a.vpsrad(to, to, 31)
            }
            Node::Coordinate(it) => {
                self.a.vmovups(to, ymmword_ptr(r8 + self.row_bytes * place(&mut emitted.coordinates, it)))
            }
            _ => self.a.vmovups(to, ymmword_ptr(rsp + 32 * place(&mut self.spilled, word))),
        }
        .ok()
        .map(|()| to)
    }

    /// Gives `word` a register. It takes the one whose present word is needed last or never, and spills that word if it
    /// is needed and cannot be loaded again.
    fn take(&mut self, word: Word, kept: &[Word]) -> Option<AsmRegisterYmm> {
        let next_use = |held: Option<Word>| held.and_then(|it| self.uses[it.0].last().copied());
        let candidates = (0..FREE).filter(|&index| self.held[index].is_none_or(|it| !kept.contains(&it)));
        let index = candidates.max_by_key(|&index| next_use(self.held[index]).unwrap_or(usize::MAX))?;
        if let Some(old) = self.held[index].replace(word)
            && !self.uses[old.0].is_empty()
            && matches!(self.formula.nodes[old.0], Node::Row(_) | Node::Compute(..))
        {
            let slot = place(&mut self.spilled, old);
            if slot as usize >= MAX_SPILLS {
                return None;
            }
            self.a.vmovups(ymmword_ptr(rsp + 32 * slot), YMM[index]).ok()?;
        }
        Some(YMM[index])
    }
}
