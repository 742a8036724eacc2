//! Emits a stage's vectors, as a loop over the warp's lanes, eight at a time.

use std::mem::offset_of;

use iced_x86::code_asm::*;
use iced_x86::{Code, Instruction, Register};
use rustc_hash::FxHashMap;

use super::pool::{Pool, Taken};
use super::{Emitted, Emitter, LANE, Refusal, SCRATCH, field};
use crate::fuse::Word;
use crate::fuse::formula::Node;
use crate::fuse::run::{Environment, Place};

const YMM: [AsmRegisterYmm; 16] =
    [ymm0, ymm1, ymm2, ymm3, ymm4, ymm5, ymm6, ymm7, ymm8, ymm9, ymm10, ymm11, ymm12, ymm13, ymm14, ymm15];
const XMM: [AsmRegisterXmm; 16] =
    [xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15];

#[derive(Clone, Copy)]
enum Action {
    Compute(Word),
    Write(Place, Word),
    /// Adds the bits of a mask to the scalar at this offset in the scratch rows.
    Ballot(u32, Word),
}

/// The state of one loop's body.
struct Body {
    pool: Pool,
    /// Where the present eight lanes of the words that have lost their registers are.
    spilled: FxHashMap<Word, u32>,
    /// The nodes of the rows that are read, and those among them whose row has been overwritten.
    rows: FxHashMap<u32, Word>,
    overwritten: Vec<Word>,
    /// The home of the ballot that is collected in `rdx`.
    quick_ballot: Option<u32>,
}

/// Whether it is made once, where it stands. Any other vector is made wherever it is wanted.
fn is_computed(node: &Node) -> bool {
    matches!(node, Node::Compute(..) | Node::Leader(_) | Node::LeaderOfEight(_))
}

impl Emitter<'_> {
    /// What a loop does, in order. Each value is put where it belongs as soon as it is there.
    fn actions(&mut self, stage: u32, writes: &[(Place, Word)]) -> Emitted<Vec<Action>> {
        let stages = self.stages;
        let mut outputs: Vec<_> =
            writes.iter().map(|&(place, word)| (word, Action::Write(place, word))).collect();
        for word in stages.nodes_of(stage + 1) {
            if let Node::Ballot(mask) = stages.nodes[word.0] {
                let home = self.new_bytes(8);
                self.homes.insert(word, home);
                outputs.push((mask, Action::Ballot(home, mask)));
            }
        }
        let is_made_here = |word: Word| stages.is_in(word, stage) && is_computed(&stages.nodes[word.0]);
        let mut actions = Vec::new();
        for word in stages.nodes_of(stage).filter(|word| !stages.nodes[word.0].is_scalar()) {
            if is_made_here(word) {
                actions.push(Action::Compute(word));
                actions.extend(outputs.iter().filter(|it| it.0 == word).map(|it| it.1));
            }
            if stages.needs_home[word.0] && !stages.nodes[word.0].is_in_memory() {
                let row = self.new_rows(1);
                self.homes.insert(word, row * self.row_bytes);
                actions.push(Action::Write(Place::Scratch(row), word));
            }
        }
        actions.extend(outputs.iter().filter(|it| !is_made_here(it.0)).map(|it| it.1));
        Ok(actions)
    }

    fn operands(&self, action: Action) -> Vec<Word> {
        match action {
            Action::Compute(word) if let Node::Compute(_, words, _) = self.node(word) => words.clone(),
            Action::Compute(_) => Vec::new(),
            Action::Write(_, word) | Action::Ballot(_, word) => vec![word],
        }
    }

    pub(super) fn vector_stage(&mut self, stage: u32, writes: &[(Place, Word)]) -> Emitted {
        let actions = self.actions(stage, writes)?;
        if actions.is_empty() {
            return Ok(());
        }
        let program: Vec<_> = actions.iter().map(|&action| self.operands(action)).collect();
        let row_of =
            |&word: &Word| if let Node::Row(row) = *self.node(word) { Some((row, word)) } else { None };
        let mut ballots =
            actions.iter().filter_map(|it| if let Action::Ballot(home, _) = *it { Some(home) } else { None });
        let mut body = Body {
            quick_ballot: ballots.next_back(),
            pool: Pool::new(YMM.len(), &program),
            spilled: FxHashMap::default(),
            rows: program.iter().flatten().filter_map(row_of).collect(),
            overwritten: Vec::new(),
        };
        for home in ballots {
            self.a.mov(qword_ptr(SCRATCH + home), 0)?;
        }
        let again = self.a.create_label();
        self.a.xor(edx, edx)?;
        self.a.xor(ecx, ecx)?;
        self.mark(again)?;
        for (action, used) in actions.into_iter().zip(&program) {
            self.act(&mut body, action, used)?;
            body.pool.pass(used);
        }
        self.a.add(ecx, 8)?;
        self.a.cmp(ecx, self.width)?;
        self.a.jne(again)?;
        if let Some(home) = body.quick_ballot {
            self.a.mov(qword_ptr(SCRATCH + home), rdx)?;
        }
        Ok(())
    }

    fn act(&mut self, body: &mut Body, action: Action, used: &[Word]) -> Emitted {
        let mut from = Vec::new();
        for &word in used {
            from.push(self.vector(body, word, used)?);
        }
        match action {
            Action::Compute(word) => {
                let to = self.take_vector(body, word, used)?;
                self.compute(word, to, &from)?;
            }
            Action::Write(place, _) => {
                if let Place::Register(row) = place
                    && let Some(&old) = body.rows.get(&row)
                    && body.pool.is_needed(old)
                {
                    self.vector(body, old, used)?;
                    body.overwritten.push(old);
                }
                self.a.vmovups(self.eight_of(place)?, YMM[from[0]])?;
            }
            Action::Ballot(home, _) => {
                self.a.vmovmskps(eax, YMM[from[0]])?;
                self.a.shlx(rax, rax, LANE)?;
                if body.quick_ballot == Some(home) {
                    self.a.or(rdx, rax)?;
                } else {
                    self.a.or(qword_ptr(SCRATCH + home), rax)?;
                }
            }
        }
        Ok(())
    }

    /// The present eight lanes of a row.
    fn eight_of(&self, place: Place) -> Emitted<AsmMemoryOperand> {
        Ok(ymmword_ptr(self.row_at(place)? + LANE * 4))
    }

    fn compute(&mut self, word: Word, to: usize, from: &[usize]) -> Emitted {
        let (code, immediate) = match *self.node(word) {
            Node::Compute(code, _, immediate) => (code, immediate.map(u32::from)),
            Node::Leader(vector) | Node::LeaderOfEight(vector) => {
                let place = self.place(vector)?;
                let is_of_all = matches!(self.node(word), Node::Leader(_));
                let first = if is_of_all { self.row_at(place)? } else { self.row_at(place)? + LANE * 4 };
                return Ok(self.a.vpbroadcastd(YMM[to], dword_ptr(first))?);
            }
            ref other => return Err(Refusal(format!("{other:?} is taken for an operation"))),
        };
        let d = Register::from(YMM[to]);
        let operand = |index: usize| Register::from(YMM[from[index]]);
        let instruction = match (code, from.len(), immediate) {
            (Code::VEX_Vcvtph2ps_ymm_xmmm128 | Code::VEX_Vpmovzxwd_ymm_xmmm128, ..) => {
                Instruction::with2(code, d, Register::from(XMM[from[0]]))
            }
            (Code::VEX_Vcvtps2ph_xmmm128_ymm_imm8, _, Some(immediate)) => {
                Instruction::with3(code, Register::from(XMM[to]), operand(0), immediate)
            }
            (Code::VEX_Vfmadd213ps_ymm_ymm_ymmm256 | Code::VEX_Vfmadd213pd_ymm_ymm_ymmm256, ..) => {
                self.a.vmovaps(YMM[to], YMM[from[0]])?;
                Instruction::with3(code, d, operand(1), operand(2))
            }
            (_, 1, None) => Instruction::with2(code, d, operand(0)),
            (_, 1, Some(immediate)) => Instruction::with3(code, d, operand(0), immediate),
            (_, 2, None) => Instruction::with3(code, d, operand(0), operand(1)),
            (_, 2, Some(immediate)) => Instruction::with4(code, d, operand(0), operand(1), immediate),
            _ => Instruction::with4(code, d, operand(0), operand(1), operand(2)),
        };
        Ok(self.a.add_instruction(instruction?)?)
    }

    /// Gives `word` a register, and spills the one that was there if it cannot be had again.
    fn take_vector(&mut self, body: &mut Body, word: Word, kept: &[Word]) -> Emitted<usize> {
        let Taken { register, evicted } = body.pool.take(word, kept);
        if let Some(old) = evicted
            && !body.spilled.contains_key(&old)
            && (is_computed(self.node(old)) || body.overwritten.contains(&old))
        {
            let place = self.new_bytes(32);
            body.spilled.insert(old, place);
            self.a.vmovups(ymmword_ptr(SCRATCH + place), YMM[register])?;
        }
        Ok(register)
    }

    /// A register that holds `word`. Those of the words in `kept` are not disturbed.
    fn vector(&mut self, body: &mut Body, word: Word, kept: &[Word]) -> Emitted<usize> {
        if let Some(register) = body.pool.find(word) {
            return Ok(register);
        }
        let register = self.take_vector(body, word, kept)?;
        let to = YMM[register];
        if let Some(&place) = body.spilled.get(&word) {
            self.a.vmovups(to, ymmword_ptr(SCRATCH + place))?;
            return Ok(register);
        }
        match *self.node(word) {
            ref node if node.is_scalar() => self.broadcast(to, word)?,
            Node::Thread(axis) => {
                self.a.mov(rax, qword_ptr(field(offset_of!(Environment, threads))))?;
                self.a.vmovups(to, ymmword_ptr(rax + LANE * 4 + u32::from(axis) * self.row_bytes))?;
            }
            Node::Ramp(base, stride) => {
                let steps: Vec<_> = (0..self.width).map(|lane| stride.wrapping_mul(lane)).collect();
                let steps = self.constants(&steps);
                self.broadcast(to, base)?;
                self.a.vpaddd(to, to, ymmword_ptr(steps + LANE * 4))?;
            }
            Node::Spread(bits) => {
                let own_bits = ymmword_ptr(self.constants(&[1, 2, 4, 8, 16, 32, 64, 128]));
                self.a.mov(eax, ecx)?;
                self.a.shr(eax, 3)?;
                self.a.vpbroadcastb(to, byte_ptr(SCRATCH + rax + self.home(bits)?))?;
                self.a.vpand(to, to, own_bits)?;
                self.a.vpcmpeqd(to, to, own_bits)?;
            }
            Node::Piece { pointer, size, part } => self.piece(register, pointer, size, part)?,
            Node::Near { places, offset, .. } => {
                let place = self.place(places)?;
                self.a.mov(eax, dword_ptr(self.row_at(place)? + LANE * 4))?;
                self.a.add(rax, qword_ptr(field(offset_of!(Environment, shared))))?;
                self.a.vmovups(to, ymmword_ptr(rax + offset))?;
            }
            _ => {
                let place = self.place(word)?;
                self.a.vmovups(to, self.eight_of(place)?)?;
            }
        }
        Ok(register)
    }

    fn broadcast(&mut self, to: AsmRegisterYmm, scalar: Word) -> Emitted {
        let from = match *self.node(scalar) {
            Node::Constant(0) => return Ok(self.a.vpxor(to, to, to)?),
            Node::Constant(bits) => self.constants(&[bits]),
            _ => SCRATCH + self.home(scalar)?,
        };
        Ok(self.a.vpbroadcastd(to, dword_ptr(from))?)
    }

    fn piece(&mut self, register: usize, pointer: Word, size: u32, part: u32) -> Emitted {
        let to = YMM[register];
        self.a.mov(rax, qword_ptr(SCRATCH + self.home(pointer)?))?;
        match size {
            1 => self.a.vpmovzxbd(to, qword_ptr(rax + LANE))?,
            2 => self.a.vpmovzxwd(to, xmmword_ptr(rax + LANE * 2))?,
            4 => self.a.vmovups(to, ymmword_ptr(rax + LANE * 4))?,
            _ => {
                if size == 16 {
                    self.a.lea(rax, rax + LANE * 8)?;
                }
                let lower = rax + LANE * 8 + 16 * part;
                self.a.vmovups(XMM[register], xmmword_ptr(lower))?;
                self.a.vinsertf128(to, to, xmmword_ptr(lower + 4 * size), 1)?;
            }
        }
        Ok(())
    }
}
