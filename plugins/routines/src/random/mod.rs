//! Pseudorandom numbers, from many sequences that take turns.

mod xorwow;

use std::f64::consts::PI;

use crate::{Format, Memory, Operand, Result};
pub use xorwow::Progress;

/// So many sequences of Philox take turns, with a block of four words each.
const PHILOX_SEQUENCES: u64 = 1 << 16;

/// Salmon and others' Philox4x32 with ten rounds.
pub(crate) fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
    const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
    for _ in 0..10 {
        let first = MULTIPLIERS[0] * u64::from(counter[0]);
        let second = MULTIPLIERS[1] * u64::from(counter[2]);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    counter
}

#[derive(Clone, Debug)]
pub enum Engine {
    Xorwow(Progress),
    /// So many words have been drawn.
    Philox(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Bits,
    /// Above 0, and up to 1.
    Uniform,
    /// Normal values come in pairs.
    Normal {
        mean: f64,
        deviation: f64,
    },
    LogNormal {
        mean: f64,
        deviation: f64,
    },
}

#[derive(Clone, Debug)]
pub struct Draw {
    pub seed: u64,
    pub engine: Engine,
    pub distribution: Distribution,
    pub output: Operand,
}

/// A uniform number above 0 and up to 1, from one word for an `f32` or from two for an `f64`.
fn uniform(words: &[u32]) -> f64 {
    const SINGLE_STEP: f32 = 1.0 / (1_u64 << 32) as f32;
    const DOUBLE_STEP: f64 = 1.0 / (1_u64 << f64::MANTISSA_DIGITS) as f64;
    match *words {
        [low, high] => {
            let bits = u64::from(low) ^ u64::from(high) << (f64::MANTISSA_DIGITS - u32::BITS);
            bits as f64 * DOUBLE_STEP + DOUBLE_STEP / 2.0
        }
        _ => (words[0] as f32 * SINGLE_STEP + SINGLE_STEP / 2.0).into(),
    }
}

/// Box and Muller's pair.
fn normal(words: &[u32]) -> [f64; 2] {
    let (first, second) = words.split_at(words.len() / 2);
    let radius = (-2.0 * libm::log(uniform(first))).sqrt();
    let (sine, cosine) = libm::sincos(2.0 * PI * uniform(second));
    [radius * sine, radius * cosine]
}

impl Draw {
    /// How many values one turn gives.
    pub fn values_a_turn(&self) -> usize {
        if matches!(self.distribution, Distribution::Bits | Distribution::Uniform) { 1 } else { 2 }
    }

    fn words_a_turn(&self) -> usize {
        self.values_a_turn() * if self.output.element().format == Format::F64 { 2 } else { 1 }
    }

    fn turns(&self) -> usize {
        self.output.count().div_ceil(self.values_a_turn())
    }

    /// The engine after this draw.
    pub fn next(&self) -> Engine {
        let turns = self.turns() as u64;
        let words = self.words_a_turn() as u64;
        match &self.engine {
            Engine::Xorwow(progress) => Engine::Xorwow(progress.after(turns, words)),
            Engine::Philox(drawn) => Engine::Philox(drawn.wrapping_add(turns.wrapping_mul(words))),
        }
    }

    fn words(&self) -> Vec<u32> {
        let drawn = match &self.engine {
            Engine::Xorwow(progress) => return progress.draw(self.seed, self.turns(), self.words_a_turn()),
            Engine::Philox(drawn) => *drawn,
        };
        let blocks = (drawn / 4..).flat_map(|block| {
            let round = block / PHILOX_SEQUENCES;
            let counter = [round as u32, (round >> 32) as u32, (block % PHILOX_SEQUENCES) as u32, 0];
            philox(counter, [self.seed as u32, (self.seed >> 32) as u32])
        });
        blocks.skip(drawn as usize % 4).take(self.turns() * self.words_a_turn()).collect()
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        memory.require(&self.output)?;
        let mut values: Vec<f64> = Vec::new();
        for words in self.words().chunks(self.words_a_turn()) {
            match self.distribution {
                Distribution::Bits => values.push(words[0].into()),
                Distribution::Uniform => values.push(uniform(words)),
                Distribution::Normal { mean, deviation } => {
                    values.extend(normal(words).map(|it| mean + deviation * it))
                }
                Distribution::LogNormal { mean, deviation } => {
                    values.extend(normal(words).map(|it| libm::exp(mean + deviation * it)));
                }
            }
        }
        memory.store(&self.output, &values[..self.output.count()])
    }
}
