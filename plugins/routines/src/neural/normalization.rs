//! Batch normalisation.

use super::Output;
use crate::{Buffer, Memory, Operand, Result};

/// The means and spreads of all channels.
#[derive(Clone, Copy)]
pub struct Statistics {
    pub mean: Buffer,
    /// The variance in running statistics, and the inverse of the standard deviation in saved ones.
    pub spread: Buffer,
}

pub struct BatchNorm {
    pub x: Operand,
    pub y: Output,
    /// It has a value for each channel, or for each point of each channel.
    pub scale: Operand,
    pub bias: Buffer,
    pub epsilon: f64,
    pub running: Option<Statistics>,
    /// In training, the weight of this batch in the running statistics. With `None`, those statistics normalise `x`.
    pub momentum: Option<f64>,
    pub saved: Option<Statistics>,
}

pub struct BatchNormGradient {
    pub x: Operand,
    pub dy: Operand,
    pub dx: Output,
    pub scale: Operand,
    pub dscale: Output,
    pub dbias: Output,
    pub epsilon: f64,
    pub saved: Option<Statistics>,
}

/// Which elements of a tensor share their statistics.
#[derive(Clone, Copy)]
struct Groups {
    count: usize,
    /// So many elements in a row are of one group.
    run: usize,
    members: usize,
}

impl Groups {
    fn of(x: &Operand, parameters: &Operand) -> Option<Self> {
        let lens = x.lens();
        let shape = super::Shape::of(&lens)?;
        let count = parameters.count();
        let run = match count {
            _ if count == shape.channels => shape.points(),
            _ if count == shape.channels.saturating_mul(shape.points()) => 1,
            _ => return None,
        };
        Some(Self { count, run, members: run.saturating_mul(shape.batch) })
    }

    /// The group of each element, in order.
    fn each(self) -> impl Iterator<Item = usize> {
        (0..self.count).cycle().flat_map(move |group| std::iter::repeat_n(group, self.run))
    }

    fn sums(self, terms: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut sums = vec![0.0; self.count];
        for (term, group) in terms.zip(self.each()) {
            sums[group] += term;
        }
        sums
    }

    fn means(self, terms: impl Iterator<Item = f64>) -> Vec<f64> {
        self.sums(terms).iter().map(|sum| sum / self.members as f64).collect()
    }

    /// The means and the variances.
    fn moments(self, x: &[f64]) -> [Vec<f64>; 2] {
        let means = self.means(x.iter().copied());
        let deviations = x.iter().zip(self.each()).map(|(x, group)| x - means[group]);
        let variances = self.means(deviations.map(|deviation| deviation * deviation));
        [means, variances]
    }
}

fn inverse_deviations(variances: &[f64], epsilon: f64) -> Vec<f64> {
    variances.iter().map(|variance| 1.0 / (variance + epsilon).sqrt()).collect()
}

impl Statistics {
    fn load(&self, memory: &mut Memory, scale: &Operand) -> Result<[Vec<f64>; 2]> {
        Ok([memory.load(&self.mean.like(scale))?, memory.load(&self.spread.like(scale))?])
    }
}

impl BatchNorm {
    pub fn is_valid(&self) -> bool {
        let has_statistics = self.momentum.is_some() || self.running.is_some();
        has_statistics && self.x.lens() == self.y.to.lens() && Groups::of(&self.x, &self.scale).is_some()
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let Some(groups) = Groups::of(&self.x, &self.scale) else { return Ok(()) };
        let x: Vec<f64> = memory.load(&self.x)?;
        let scale: Vec<f64> = memory.load(&self.scale)?;
        let bias: Vec<f64> = memory.load(&self.bias.like(&self.scale))?;
        let [means, variances] = match (self.momentum, &self.running) {
            (None, Some(running)) => running.load(memory, &self.scale)?,
            _ => groups.moments(&x),
        };
        let inverses = inverse_deviations(&variances, self.epsilon);
        let y =
            x.iter().zip(groups.each()).map(|(x, it)| (x - means[it]) * inverses[it] * scale[it] + bias[it]);
        self.y.store(memory, y.collect())?;
        if let Some(saved) = &self.saved {
            memory.store(&saved.mean.like(&self.scale), &means)?;
            memory.store(&saved.spread.like(&self.scale), &inverses)?;
        }
        if let (Some(momentum), Some(running)) = (self.momentum, &self.running) {
            let unbiased = groups.members as f64 / (groups.members as f64 - 1.0).max(1.0);
            let output =
                |buffer: Buffer, alpha| Output { to: buffer.like(&self.scale), alpha, beta: 1.0 - momentum };
            output(running.mean, momentum).store(memory, means)?;
            output(running.spread, momentum * unbiased).store(memory, variances)?;
        }
        Ok(())
    }
}

impl BatchNormGradient {
    pub fn is_valid(&self) -> bool {
        [&self.dy, &self.dx.to].iter().all(|it| it.lens() == self.x.lens())
            && [&self.dscale, &self.dbias].iter().all(|it| it.to.count() == self.scale.count())
            && Groups::of(&self.x, &self.scale).is_some()
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let Some(groups) = Groups::of(&self.x, &self.scale) else { return Ok(()) };
        let x: Vec<f64> = memory.load(&self.x)?;
        let dy: Vec<f64> = memory.load(&self.dy)?;
        let scale: Vec<f64> = memory.load(&self.scale)?;
        let [means, inverses] = match &self.saved {
            Some(saved) => saved.load(memory, &self.scale)?,
            None => {
                let [means, variances] = groups.moments(&x);
                [means, inverse_deviations(&variances, self.epsilon)]
            }
        };
        let normal: Vec<f64> =
            x.iter().zip(groups.each()).map(|(x, it)| (x - means[it]) * inverses[it]).collect();
        let dbias = groups.sums(dy.iter().copied());
        let dscale = groups.sums(dy.iter().zip(&normal).map(|(dy, normal)| dy * normal));
        let dx = dy.iter().zip(&normal).zip(groups.each()).map(|((dy, normal), it)| {
            scale[it] * inverses[it] * (dy - (dbias[it] + normal * dscale[it]) / groups.members as f64)
        });
        self.dx.store(memory, dx.collect())?;
        self.dscale.store(memory, dscale)?;
        self.dbias.store(memory, dbias)
    }
}

/// The gradient of a bias. `sums` has an element for each channel.
pub fn sum_channels(memory: &mut Memory, x: &Operand, sums: &Output) -> Result {
    let Some(groups) = Groups::of(x, &sums.to) else { return Ok(()) };
    let x: Vec<f64> = memory.load(x)?;
    sums.store(memory, groups.sums(x.into_iter()))
}
