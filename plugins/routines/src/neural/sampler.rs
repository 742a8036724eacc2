//! Bilinear sampling of images at the points of a grid, where -1 and 1 are the centres of the corner pixels.

use super::Output;
use crate::memory::room_for;
use crate::{Buffer, Memory, Operand, Result};

pub struct Sampler {
    pub x: Operand,
    /// A column and a row for each point of each image of the result.
    pub grid: Buffer,
    /// The result, or its gradient.
    pub y: Output,
}

/// One of the four pixels around a point.
struct Corner {
    pixel: usize,
    weight: f64,
    /// The weight's derivatives by the grid's two coordinates.
    slopes: [f64; 2],
}

impl Sampler {
    pub fn is_valid(&self) -> bool {
        let x = self.x.lens();
        let y = self.y.to.lens();
        x.len() == 4 && y.len() == 4 && x[2..] == y[2..] && !x.contains(&0) && !y.contains(&0)
    }

    pub fn grid_len(&self) -> usize {
        (self.y.to.count() / self.y.to.len(2)).saturating_mul(2)
    }

    /// Those of the four pixels around a point that lie in the image. The others count as zeros.
    fn corners(&self, point: [f64; 2]) -> Vec<Corner> {
        let sizes = [0, 1].map(|axis| self.x.len(axis) as f64);
        let scales = sizes.map(|size| (size - 1.0) / 2.0);
        let at = [0, 1].map(|axis| (point[axis] + 1.0) * scales[axis]);
        let mut corners = Vec::new();
        for step in [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]] {
            let pixel = [0, 1].map(|axis| at[axis].floor() + step[axis]);
            if (0..2).all(|axis| (0.0..sizes[axis]).contains(&pixel[axis])) {
                let weights = [0, 1].map(|axis| 1.0 - (at[axis] - pixel[axis]).abs());
                let slopes = [0, 1].map(|axis| (2.0 * step[axis] - 1.0) * scales[axis] * weights[1 - axis]);
                let pixel = (pixel[1] * sizes[0] + pixel[0]) as usize;
                corners.push(Corner { pixel, weight: weights[0] * weights[1], slopes });
            }
        }
        corners
    }

    /// Calls `visit` with the places in the grid, in `x` and in `y` of each term of the result.
    fn for_each_term(&self, grid: &[f64], mut visit: impl FnMut(usize, usize, usize, &Corner)) {
        let pixels = self.x.len(0) * self.x.len(1);
        let points = self.y.to.len(0) * self.y.to.len(1);
        let channels = self.x.len(2);
        for (index, &point) in grid.as_chunks().0.iter().enumerate() {
            for corner in self.corners(point) {
                for plane in (0..channels).map(|channel| index / points * channels + channel) {
                    visit(2 * index, plane * pixels + corner.pixel, plane * points + index % points, &corner);
                }
            }
        }
    }

    pub fn forward(&self, memory: &mut Memory) -> Result {
        memory.require(&self.y.to)?;
        let x: Vec<f64> = memory.load(&self.x)?;
        let grid = memory.load(&self.grid.array(self.grid_len()))?;
        let mut y = vec![0.0; self.y.to.count()];
        self.for_each_term(&grid, |_, from, to, corner| y[to] += corner.weight * x[from]);
        self.y.store(memory, y)
    }

    /// The outputs have the shapes of `x` and the grid.
    pub fn backward(&self, memory: &mut Memory, dx_output: &Output, dgrid_output: &Output) -> Result {
        let x: Vec<f64> = memory.load(&self.x)?;
        let dy: Vec<f64> = memory.load(&self.y.to)?;
        let grid = memory.load(&self.grid.array(self.grid_len()))?;
        let mut dx = vec![0.0; x.len()];
        let mut dgrid = vec![0.0; grid.len()];
        self.for_each_term(&grid, |point, from, to, corner| {
            dx[from] += corner.weight * dy[to];
            for axis in 0..2 {
                dgrid[point + axis] += corner.slopes[axis] * x[from] * dy[to];
            }
        });
        dx_output.store(memory, dx)?;
        dgrid_output.store(memory, dgrid)
    }
}

/// The grids that affine maps make of the pixels' own places.
pub struct AffineGrid {
    /// Two rows of three numbers for each image, or their gradients.
    pub maps: Buffer,
    /// As for a [`Sampler`], or its gradient.
    pub grid: Buffer,
    pub images: usize,
    pub height: usize,
    pub width: usize,
}

impl AffineGrid {
    /// Computes the grids from the maps, or else the maps' gradients from those of the grids.
    pub fn run(&self, memory: &mut Memory, is_backward: bool) -> Result {
        let points = room_for(&[self.height, self.width])?;
        let maps = self.maps.array(room_for(&[self.images, 2, 3])?);
        let grid = self.grid.array(room_for(&[self.images, points, 2])?);
        let [from, to] = if is_backward { [&grid, &maps] } else { [&maps, &grid] };
        memory.require(to)?;
        let given: Vec<f64> = memory.load(from)?;
        let mut result = vec![0.0; to.count()];
        let place = |index: usize, len: usize| 2.0 * index as f64 / (len - 1).max(1) as f64 - 1.0;
        for in_grid in 0..grid.count() {
            let point = in_grid / 2 % points;
            let row_of_map = in_grid / 2 / points * 2 + in_grid % 2;
            let factors =
                [place(point % self.width, self.width), place(point / self.width, self.height), 1.0];
            for (in_maps, factor) in (3 * row_of_map..).zip(factors) {
                if is_backward {
                    result[in_maps] += factor * given[in_grid];
                } else {
                    result[in_grid] += factor * given[in_maps];
                }
            }
        }
        memory.store(to, &result)
    }
}
