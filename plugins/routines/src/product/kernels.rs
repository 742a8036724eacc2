//! The innermost loop of a product, for each kind of vector unit.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use crate::number::Number;

/// Adds the product of two packed panels to a tile, which lies column by column.
pub struct Kernel<T> {
    pub rows: usize,
    pub columns: usize,
    pub run: fn(left: &[T], right: &[T], tile: &mut [T]),
}

pub trait Real: Number {
    /// The kernels that this processor can run, the fastest first.
    fn kernels() -> Vec<Kernel<Self>>;
}

/// A kernel whose tile is two vectors high, and stays in registers. The processor must have `feature`.
macro_rules! vector_kernel {
    ($type:ty, $feature:literal, $vector:ty, $columns:literal, $splat:ident, $fused:ident) => {{
        const LANES: usize = size_of::<$vector>() / size_of::<$type>();
        type Column = [$type; 2 * LANES];

        #[inline]
        #[target_feature(enable = $feature)]
        fn vectors(column: Column) -> [$vector; 2] {
            // SAFETY: both types are the same numbers, and any bits are valid in them.
            unsafe { std::mem::transmute::<Column, [$vector; 2]>(column) }
        }

        #[target_feature(enable = $feature)]
        fn run(left: &[$type], right: &[$type], tile: &mut [$type]) {
            let tile: &mut [Column] = &mut tile.as_chunks_mut().0[..$columns];
            let mut sums = [[$splat(0.0); 2]; $columns];
            for index in 0..$columns {
                sums[index] = vectors(tile[index]);
            }
            for (&column, row) in left.as_chunks().0.iter().zip(right.as_chunks::<$columns>().0) {
                let [upper, lower] = vectors(column);
                for index in 0..$columns {
                    let factor = $splat(row[index]);
                    sums[index] =
                        [$fused(upper, factor, sums[index][0]), $fused(lower, factor, sums[index][1])];
                }
            }
            for index in 0..$columns {
                // SAFETY: as in `vectors`.
                tile[index] = unsafe { std::mem::transmute::<[$vector; 2], Column>(sums[index]) };
            }
        }

        Kernel {
            rows: 2 * LANES,
            columns: $columns,
            // SAFETY: the kernel is made only where the processor has the feature.
            run: |left, right, tile| unsafe { run(left, right, tile) },
        }
    }};
}

macro_rules! real {
    ($type:ty, $fused:path, $wide:ty, $wide_splat:ident, $wide_fused:ident, $narrow:ty, $narrow_splat:ident, $narrow_fused:ident) => {
        impl Real for $type {
            fn kernels() -> Vec<Kernel<Self>> {
                let mut kernels = Vec::new();
                if is_x86_feature_detected!("avx512f") {
                    kernels.push(vector_kernel!($type, "avx512f", $wide, 12, $wide_splat, $wide_fused));
                }
                if is_x86_feature_detected!("fma") {
                    kernels.push(vector_kernel!($type, "fma", $narrow, 6, $narrow_splat, $narrow_fused));
                }
                kernels.push(Kernel {
                    rows: 1,
                    columns: 1,
                    run: |left, right, tile| {
                        tile[0] = left.iter().zip(right).fold(tile[0], |sum, (&a, &b)| $fused(a, b, sum));
                    },
                });
                kernels
            }
        }
    };
}

real!(f32, libm::fmaf, __m512, _mm512_set1_ps, _mm512_fmadd_ps, __m256, _mm256_set1_ps, _mm256_fmadd_ps);
real!(f64, libm::fma, __m512d, _mm512_set1_pd, _mm512_fmadd_pd, __m256d, _mm256_set1_pd, _mm256_fmadd_pd);
