//! Convolutions and their gradients, as products with a matrix of patches.

use std::ops::Range;

use rayon::prelude::*;

use super::Shape;
use super::window::{OUTSIDE, Window};
use crate::matrix::View;
use crate::number::add_multiple;
use crate::{Number, Result};

/// So many images' gradients are computed side by side, and then added in order.
const IMAGES_AT_ONCE: usize = 16;
/// The most that a matrix of patches has, unless one patch is larger.
const STRIP_ELEMENTS: usize = 1 << 20;

/// Which of the three tensors is computed. The other two are the inputs, in the order `x`, `w`, `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    DataGradient,
    FilterGradient,
}

#[derive(Clone, Debug)]
pub struct Convolution {
    pub pass: Pass,
    pub window: Window,
    /// The filter is mirrored, as in mathematics. Networks mostly correlate.
    pub is_mirrored: bool,
}

/// The sizes of a convolution. `channels` and `filters` are those of one group, `points` are those of one input
/// channel, and `places` those of one output channel.
struct Plan {
    taps: Vec<u32>,
    groups: usize,
    batch: usize,
    channels: usize,
    filters: usize,
    points: usize,
    places: usize,
}

impl Convolution {
    /// The shapes of `x`, `w` and `y`, if they agree.
    fn shapes<'a>(&self, [first, second]: [&'a [usize]; 2], output: &'a [usize]) -> Option<[Shape<'a>; 3]> {
        let [x, w, y] = match self.pass {
            Pass::Forward => [first, second, output],
            Pass::DataGradient => [output, first, second],
            Pass::FilterGradient => [first, output, second],
        };
        let [x, w, y] = [Shape::of(x)?, Shape::of(w)?, Shape::of(y)?];
        let is_grouped =
            x.channels.is_multiple_of(w.channels) && w.batch.is_multiple_of(x.channels / w.channels);
        let fits = x.batch == y.batch
            && w.batch == y.channels
            && self.window.places(x.spatial, w.spatial)? == y.spatial;
        if is_grouped && fits { Some([x, w, y]) } else { None }
    }

    pub(super) fn is_valid(&self, inputs: [&[usize]; 2], output: &[usize]) -> bool {
        self.shapes(inputs, output).is_some()
    }

    pub(super) fn compute<T: Number>(
        &self,
        inputs: [&[T]; 2],
        lens: [&[usize]; 2],
        output: &[usize],
    ) -> Result<Vec<T>> {
        let Some([x, w, y]) = self.shapes(lens, output) else { return Ok(Vec::new()) };
        let mut taps = self.window.taps(x.spatial, w.spatial, y.spatial)?;
        if self.is_mirrored {
            taps = taps.chunks(y.points()).rev().flatten().copied().collect();
        }
        let groups = x.channels / w.channels;
        let plan = Plan {
            taps,
            groups,
            batch: x.batch,
            channels: w.channels,
            filters: w.batch / groups,
            points: x.points(),
            places: y.points(),
        };
        let [first, second] = inputs;
        Ok(match self.pass {
            Pass::Forward => plan.forward(first, second),
            Pass::DataGradient => plan.data_gradient(first, second),
            Pass::FilterGradient => plan.filter_gradient(first, second),
        })
    }
}

/// A *part* is one group of one image.
impl Plan {
    fn patch_len(&self) -> usize {
        self.channels * self.taps.len() / self.places
    }

    fn filter<'a, T: Copy>(&self, w: &'a [T], part: usize) -> View<'a, T> {
        let len = self.patch_len() * self.filters;
        View::dense(&w[part % self.groups * len..][..len], self.patch_len(), self.filters)
    }

    /// The places are taken in strips, which bounds the memory of a thread.
    fn strips(&self) -> impl Iterator<Item = Range<usize>> {
        let len = (STRIP_ELEMENTS / self.patch_len()).max(1);
        (0..self.places).step_by(len).map(move |first| first..self.places.min(first + len))
    }

    /// For each point of the kernel, what lies under it at each place of a strip.
    fn taps_in(&self, strip: &Range<usize>) -> Vec<u32> {
        self.taps.chunks(self.places).flat_map(|taps| &taps[strip.clone()]).copied().collect()
    }

    /// A strip of one part of `y`, with a row for each place and a column for each filter.
    fn outputs<T: Copy>(&self, y: &[T], part: usize, strip: &Range<usize>) -> Vec<T> {
        let filters = y.chunks(self.places).skip(part * self.filters).take(self.filters);
        filters.map(|filter| &filter[strip.clone()]).collect::<Vec<_>>().concat()
    }

    /// A row for each place of the window, with all that is under it.
    fn patches<T: Number>(&self, x: &[T], part: usize, strip: &Range<usize>) -> Vec<T> {
        let taps = self.taps_in(strip);
        let mut patches = Vec::with_capacity(self.channels * taps.len());
        for channel in x.chunks(self.points).skip(part * self.channels).take(self.channels) {
            patches.extend(taps.iter().map(|&tap| channel.get(tap as usize).copied().unwrap_or(T::ZERO)));
        }
        patches
    }

    fn forward<T: Number>(&self, x: &[T], w: &[T]) -> Vec<T> {
        let mut y = vec![T::ZERO; self.batch * self.groups * self.filters * self.places];
        y.par_chunks_mut(self.filters * self.places).enumerate().for_each(|(part, y)| {
            for strip in self.strips() {
                let patches = self.patches(x, part, &strip);
                let patches = View::dense(&patches, strip.len(), self.patch_len());
                let product = T::product(patches, self.filter(w, part));
                for (filter, values) in y.chunks_mut(self.places).zip(product.values.chunks(strip.len())) {
                    filter[strip.clone()].copy_from_slice(values);
                }
            }
        });
        y
    }

    fn data_gradient<T: Number>(&self, w: &[T], dy: &[T]) -> Vec<T> {
        let mut dx = vec![T::ZERO; self.batch * self.groups * self.channels * self.points];
        dx.par_chunks_mut(self.channels * self.points).enumerate().for_each(|(part, dx)| {
            for strip in self.strips() {
                let taps = self.taps_in(&strip);
                let outputs = self.outputs(dy, part, &strip);
                let outputs = View::dense(&outputs, strip.len(), self.filters);
                let patches = T::product(outputs, self.filter(w, part).transposed());
                for (channel, values) in dx.chunks_mut(self.points).zip(patches.values.chunks(taps.len())) {
                    for (&tap, &value) in taps.iter().zip(values).filter(|(tap, _)| **tap != OUTSIDE) {
                        channel[tap as usize] += value;
                    }
                }
            }
        });
        dx
    }

    fn filter_gradient_of<T: Number>(&self, x: &[T], dy: &[T], part: usize) -> Vec<T> {
        let mut gradient = vec![T::ZERO; self.patch_len() * self.filters];
        for strip in self.strips() {
            let patches = self.patches(x, part, &strip);
            let patches = View::dense(&patches, strip.len(), self.patch_len());
            let outputs = self.outputs(dy, part, &strip);
            let product = T::product(patches.transposed(), View::dense(&outputs, strip.len(), self.filters));
            add_multiple(&mut gradient, T::ONE, &product.values);
        }
        gradient
    }

    fn filter_gradient<T: Number>(&self, x: &[T], dy: &[T]) -> Vec<T> {
        let len = self.patch_len() * self.filters;
        let mut dw = vec![T::ZERO; self.groups * len];
        for first in (0..self.batch).step_by(IMAGES_AT_ONCE) {
            let parts = first * self.groups..self.batch.min(first + IMAGES_AT_ONCE) * self.groups;
            let gradients = parts.clone().into_par_iter().map(|part| self.filter_gradient_of(x, dy, part));
            for (part, gradient) in parts.zip(gradients.collect::<Vec<_>>()) {
                add_multiple(&mut dw[part % self.groups * len..][..len], T::ONE, &gradient);
            }
        }
        dw
    }
}
