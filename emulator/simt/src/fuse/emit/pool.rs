//! Gives out the registers of one kind. When they run out, the word that is needed last loses its register.

use rustc_hash::FxHashMap;

use crate::fuse::Word;

pub(super) struct Pool {
    held: Vec<Option<Word>>,
    /// For each word, the positions at which it has yet to be used, the next one last.
    uses: FxHashMap<Word, Vec<usize>>,
    /// How many registers, from the first, have ever been given out.
    pub touched: usize,
}

/// A register, and the word that was in it if that is still needed.
pub(super) struct Taken {
    pub register: usize,
    pub evicted: Option<Word>,
}

impl Pool {
    /// `program` has the words that are used at each position.
    pub fn new(registers: usize, program: &[Vec<Word>]) -> Pool {
        let mut uses = FxHashMap::<Word, Vec<usize>>::default();
        for (position, words) in program.iter().enumerate().rev() {
            for &word in words {
                uses.entry(word).or_default().push(position);
            }
        }
        Pool { held: vec![None; registers], uses, touched: 0 }
    }

    pub fn find(&self, word: Word) -> Option<usize> {
        self.held.iter().position(|it| *it == Some(word))
    }

    fn next_use(&self, word: Word) -> Option<usize> {
        self.uses.get(&word)?.last().copied()
    }

    pub fn is_needed(&self, word: Word) -> bool {
        self.next_use(word).is_some()
    }

    /// Says that a position has used these words.
    pub fn pass(&mut self, words: &[Word]) {
        for word in words {
            self.uses.get_mut(word).and_then(Vec::pop);
        }
    }

    /// Gives `word` a register other than those of the words in `kept`, which must be fewer than the registers.
    pub fn take(&mut self, word: Word, kept: &[Word]) -> Taken {
        let candidates =
            (0..self.held.len()).filter(|&at| self.held[at].is_none_or(|it| !kept.contains(&it)));
        let distance = |at: &usize| self.held[*at].and_then(|it| self.next_use(it)).unwrap_or(usize::MAX);
        let register = candidates.rev().max_by_key(distance).unwrap_or(0);
        self.touched = self.touched.max(register + 1);
        let evicted = self.held[register].replace(word).filter(|&old| self.is_needed(old));
        Taken { register, evicted }
    }
}
