//! The geometry of a window that slides over the spatial axes of a tensor. Convolutions and pooling share it.

use crate::Result;
use crate::memory::room_for;

/// A place in the padding.
pub const OUTSIDE: u32 = u32::MAX;

/// How the window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub padding_before: u32,
    pub padding_after: u32,
    pub stride: u32,
    pub dilation: u32,
}

/// The innermost axis comes first.
#[derive(Clone, Debug)]
pub struct Window(pub Vec<Slide>);

impl Window {
    /// How many places a window of size `kernel` has along each axis of `input`. `None` if it has none.
    pub fn places(&self, input: &[usize], kernel: &[usize]) -> Option<Vec<usize>> {
        if input.len() != self.0.len() || kernel.len() != self.0.len() {
            return None;
        }
        let along = |slide: &Slide, input: usize, kernel: usize| {
            let padded = input.checked_add(slide.padding_before as usize + slide.padding_after as usize)?;
            let reach = kernel.checked_sub(1)?.checked_mul(slide.dilation as usize)?.checked_add(1)?;
            Some(padded.checked_sub(reach)?.checked_div(slide.stride as usize)? + 1)
        };
        self.0
            .iter()
            .zip(input)
            .zip(kernel)
            .map(|((slide, &input), &kernel)| along(slide, input, kernel))
            .collect()
    }

    /// For each point of the kernel, and within that for each place of the window: the point of the input under it.
    pub(super) fn taps(&self, input: &[usize], kernel: &[usize], output: &[usize]) -> Result<Vec<u32>> {
        room_for(input)?;
        room_for(&[kernel, output].concat())?;
        let mut taps = vec![0];
        let mut places = 1;
        let mut input_stride = 1;
        for (axis, slide) in self.0.iter().enumerate() {
            let mut wider = Vec::with_capacity(taps.len() * kernel[axis] * output[axis]);
            for point in 0..kernel[axis] {
                for inner in taps.chunks(places) {
                    for place in 0..output[axis] {
                        let padded = place * slide.stride as usize + point * slide.dilation as usize;
                        let at =
                            padded.checked_sub(slide.padding_before as usize).filter(|&at| at < input[axis]);
                        wider.extend(inner.iter().map(|&tap| match at {
                            Some(at) if tap != OUTSIDE => tap + (at * input_stride) as u32,
                            _ => OUTSIDE,
                        }));
                    }
                }
            }
            taps = wider;
            places *= output[axis];
            input_stride *= input[axis];
        }
        Ok(taps)
    }
}
