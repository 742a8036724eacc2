//! Finds which rows of a kernel's registers may still be read, at each of its instructions.
//!
//! Blocks that run to their end unseen need not set the others, nor start with them as zeros. A wave's code masks lanes
//! out, and an assignment then leaves those as they were. So it ends a row's life only for the reads that come before
//! the mask next changes.

use std::ops::Range;

use crate::{Code, Pc, Program, Row, Successors};

/// Longer basic blocks are cut up, which bounds the time of a question.
const MAX_PIECE: Pc = 256;
/// These bound the memory and the time of the analysis.
const MAX_BITS: usize = 1 << 27;
const MAX_PASSES: usize = 64;

/// What an instruction does with some rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Each executing lane reads its own words.
    Read,
    /// It reads only the first lane of a wave's scalar registers.
    ReadScalar,
    /// It may read the lanes of a wave that are masked out.
    ReadMasked,
    /// It may read the lanes of other paths, or of threads that have ended. Such a row is live everywhere.
    Pin,
    /// It sets every lane on its path.
    Write,
    /// It sets the lanes of a wave that are not masked out.
    WriteUnmasked,
    /// It may change which lanes of a wave are masked out.
    Remask,
}

/// All the rows that an instruction may read, and some that it is sure to write.
pub type Usage = Vec<(Use, Range<u32>)>;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Rows(Vec<u64>);

impl Rows {
    pub fn contains(&self, row: u32) -> bool {
        self.0.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 != 0)
    }

    fn set(&mut self, rows: &Range<u32>, is_member: bool) {
        for row in rows.clone() {
            if let Some(word) = self.0.get_mut(row as usize / 64) {
                *word = *word & !(1 << (row % 64)) | u64::from(is_member) << (row % 64);
            }
        }
    }

    fn add(&mut self, other: &Rows) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

/// The rows that are live in the lanes that execute, and those that are live in all.
#[derive(Clone, PartialEq, Eq)]
struct Live {
    unmasked: Rows,
    all: Rows,
}

impl Live {
    /// Goes from after an instruction to before it.
    fn step_back(&mut self, usage: &Usage) {
        if usage.iter().any(|it| it.0 == Use::Remask) {
            self.all.add(&self.unmasked);
        }
        for (kind, rows) in usage {
            if matches!(kind, Use::Write | Use::WriteUnmasked) {
                self.unmasked.set(rows, false);
            }
            if *kind == Use::Write {
                self.all.set(rows, false);
            }
        }
        for (kind, rows) in usage {
            match kind {
                Use::Read | Use::ReadScalar => self.unmasked.set(rows, true),
                Use::ReadMasked => self.all.set(rows, true),
                _ => {}
            }
        }
    }
}

/// Consecutive instructions that are entered only at the first.
struct Piece {
    pcs: Range<Pc>,
    successors: Vec<usize>,
    /// What is live before it.
    live: Live,
}

pub(crate) struct Liveness {
    start: Pc,
    usages: Vec<Usage>,
    pieces: Vec<Piece>,
    pinned: Rows,
    nothing: Live,
    /// The rows below this are a wave's scalar registers.
    scalar_rows: u32,
}

impl<Op> Code<Op> {
    /// Returns `None` if the function has an instruction whose reads are not known, or is too large.
    pub(crate) fn liveness<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        function: usize,
    ) -> Option<&Liveness> {
        self.livenesses[function].get_or_init(|| Liveness::new(program, function).map(Box::new)).as_deref()
    }
}

impl Liveness {
    fn new<P: Program<W>, const W: usize>(program: &P, function: usize) -> Option<Liveness> {
        let sites = &program.code().sites;
        let function = &program.code().functions[function];
        let Range { start, end } = function.code;
        let starts: Vec<Pc> = (start..end)
            .filter(|&pc| sites[pc as usize].joins || (pc - start).is_multiple_of(MAX_PIECE))
            .collect();
        let edges = sites[start as usize..end as usize].iter().map(|site| match &site.successors {
            Successors::Listed(targets) => targets.len(),
            _ => 0,
        });
        if (starts.len() + edges.sum::<usize>()) * function.register_rows as usize > MAX_BITS {
            return None;
        }
        let usages: Vec<Usage> = (start..end).map(|pc| program.usage(pc)).collect::<Option<_>>()?;
        let mut pinned = Rows(vec![0; function.register_rows.div_ceil(64) as usize]);
        let nothing = Live { unmasked: pinned.clone(), all: pinned.clone() };
        usages.iter().flatten().filter(|it| it.0 == Use::Pin).for_each(|(_, rows)| pinned.set(rows, true));
        let mut pieces = Vec::new();
        for (index, &first) in starts.iter().enumerate() {
            let next = starts.get(index + 1).copied().unwrap_or(end);
            let targets = match &sites[next as usize - 1].successors {
                Successors::Listed(targets) => targets.to_vec(),
                _ => vec![next],
            };
            let successors = targets.iter().map(|pc| starts.binary_search(pc).ok()).collect::<Option<_>>()?;
            pieces.push(Piece { pcs: first..next, successors, live: nothing.clone() });
        }
        let scalar_rows = P::WAVE.map_or(0, |wave| (wave.vector_row)(program, start));
        let mut liveness = Liveness { start, usages, pieces, pinned, nothing, scalar_rows };
        for _ in 0..MAX_PASSES {
            if !liveness.improve() {
                return Some(liveness);
            }
        }
        None
    }

    /// Makes one pass over the function. Returns whether it has found more rows live.
    fn improve(&mut self) -> bool {
        let mut has_changed = false;
        for index in (0..self.pieces.len()).rev() {
            let live = self.within(&self.pieces[index], self.pieces[index].pcs.start);
            has_changed |= live != self.pieces[index].live;
            self.pieces[index].live = live;
        }
        has_changed
    }

    fn within(&self, piece: &Piece, pc: Pc) -> Live {
        let mut live = self.nothing.clone();
        for &successor in &piece.successors {
            live.unmasked.add(&self.pieces[successor].live.unmasked);
            live.all.add(&self.pieces[successor].live.all);
        }
        for later in (pc..piece.pcs.end).rev() {
            live.step_back(&self.usages[(later - self.start) as usize]);
        }
        live
    }

    /// The rows that are live before any of these instructions.
    pub fn at(&self, pcs: &[Pc]) -> Rows {
        let mut rows = self.nothing.all.clone();
        for &pc in pcs {
            rows.add(&self.pinned);
            if let Some(piece) = self.pieces.get(self.pieces.partition_point(|it| it.pcs.end <= pc)) {
                let live = self.within(piece, pc);
                rows.add(&live.unmasked);
                rows.add(&live.all);
            }
        }
        rows
    }

    /// Compiled code may set only the first lane of a scalar register. This fills the others in those that the
    /// instruction at `pc` reads whole.
    #[inline(always)]
    pub fn fill_scalars<const W: usize>(&self, pc: Pc, registers: &mut [Row<W>]) {
        for (kind, rows) in &self.usages[(pc - self.start) as usize] {
            if matches!(kind, Use::Read | Use::ReadMasked) {
                for row in rows.start..rows.end.min(self.scalar_rows) {
                    registers[row as usize] = Row([registers[row as usize][0]; W]);
                }
            }
        }
    }
}
