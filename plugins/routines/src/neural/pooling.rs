//! Pooling: the largest or the average value under a window that slides over a tensor.

use super::window::{OUTSIDE, Window};
use super::{Nans, Output, Shape};
use crate::{Memory, Operand, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Maximum(Nans),
    /// The padding counts as zeros.
    AverageWithPadding,
    Average,
}

pub struct Pooling {
    pub pool: Pool,
    pub window: Window,
    pub kernel: Vec<usize>,
    pub x: Operand,
    /// The gradient of the result. If it is given, the output is the gradient of `x`.
    pub dy: Option<Operand>,
    pub output: Output,
}

impl Pooling {
    /// The lengths of the result's axes.
    pub fn result(window: &Window, kernel: &[usize], x: &[usize]) -> Option<Vec<usize>> {
        let x = Shape::of(x)?;
        Some([&window.places(x.spatial, kernel)?[..], &[x.channels, x.batch]].concat())
    }

    fn y(&self) -> Vec<usize> {
        self.dy.as_ref().unwrap_or(&self.output.to).lens()
    }

    pub fn is_valid(&self) -> bool {
        Self::result(&self.window, &self.kernel, &self.x.lens()) == Some(self.y())
            && (self.dy.is_none() || self.output.to.lens() == self.x.lens())
    }

    /// Narrows `points`, which lie under the window, to those that count in the result. Returns the weight of each.
    fn choose(&self, x: &[f64], points: &mut Vec<usize>) -> f64 {
        match self.pool {
            Pool::Maximum(nans) => {
                let beats = |it: f64, best: f64| match nans {
                    Nans::Win => it > best || it.is_nan(),
                    Nans::Lose => it > best || best.is_nan(),
                };
                let best =
                    points.iter().copied().reduce(|best, it| if beats(x[it], x[best]) { it } else { best });
                points.clear();
                points.extend(best);
                1.0
            }
            Pool::AverageWithPadding => 1.0 / self.kernel.iter().product::<usize>() as f64,
            Pool::Average => 1.0 / points.len() as f64,
        }
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let lens = [self.x.lens(), self.y()];
        let [Some(from), Some(to)] = [Shape::of(&lens[0]), Shape::of(&lens[1])] else { return Ok(()) };
        memory.require(&self.output.to)?;
        let needs_x = self.dy.is_none() || matches!(self.pool, Pool::Maximum(_));
        let x: Vec<f64> = if needs_x { memory.load(&self.x)? } else { Vec::new() };
        let dy: Option<Vec<f64>> = self.dy.as_ref().map(|dy| memory.load(dy)).transpose()?;
        let taps = self.window.taps(from.spatial, &self.kernel, to.spatial)?;
        let mut output = vec![0.0; self.output.to.count()];
        let mut points = Vec::new();
        for index in 0..to.points() * to.channels * to.batch {
            let start = index / to.points() * from.points();
            let under = taps.iter().skip(index % to.points()).step_by(to.points());
            points.clear();
            points.extend(under.filter(|&&tap| tap != OUTSIDE).map(|&tap| start + tap as usize));
            let weight = self.choose(&x, &mut points);
            for &point in &points {
                match &dy {
                    Some(dy) => output[point] += weight * dy[index],
                    None => output[index] += weight * x[point],
                }
            }
        }
        self.output.store(memory, output)
    }
}
