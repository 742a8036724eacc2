//! The numbers that routines compute with.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

use crate::matrix::{Matrix, View};
use crate::product;

pub type Complex = num_complex::Complex<f64>;

pub trait Number:
    Copy
    + Send
    + Sync
    + PartialEq
    + Sum
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + SubAssign
{
    const ZERO: Self;
    const ONE: Self;

    /// A real type drops the imaginary part.
    fn from_complex(value: Complex) -> Self;
    fn to_complex(self) -> Complex;
    fn conjugate(self) -> Self;
    fn magnitude(self) -> f64;
    fn scaled(self, factor: f64) -> Self;
    fn over(self, divisor: Self) -> Self;
    fn product(a: View<'_, Self>, b: View<'_, Self>) -> Matrix<Self>;

    #[inline]
    fn from_real(value: f64) -> Self {
        Self::from_complex(Complex::new(value, 0.0))
    }

    #[inline]
    fn real(self) -> f64 {
        self.to_complex().re
    }

    /// What BLAS takes for a magnitude: that of the real part, plus that of the imaginary one.
    fn manhattan(self) -> f64 {
        self.to_complex().re.abs() + self.to_complex().im.abs()
    }
}

macro_rules! real {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline]
            fn from_complex(value: Complex) -> Self {
                value.re as Self
            }

            #[inline]
            fn to_complex(self) -> Complex {
                Complex::new(self.into(), 0.0)
            }

            fn conjugate(self) -> Self {
                self
            }

            fn magnitude(self) -> f64 {
                self.abs().into()
            }

            fn scaled(self, factor: f64) -> Self {
                self * factor as Self
            }

            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            fn product(a: View<'_, Self>, b: View<'_, Self>) -> Matrix<Self> {
                product::real(a, b)
            }
        }
    )*};
}
real!(f32, f64);

impl Number for Complex {
    const ZERO: Self = Complex::new(0.0, 0.0);
    const ONE: Self = Complex::new(1.0, 0.0);

    fn from_complex(value: Complex) -> Self {
        value
    }

    fn to_complex(self) -> Complex {
        self
    }

    fn conjugate(self) -> Self {
        self.conj()
    }

    fn magnitude(self) -> f64 {
        libm::hypot(self.re, self.im)
    }

    fn scaled(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        // The square of the divisor's magnitude may overflow.
        let scale = divisor.re.abs().max(divisor.im.abs());
        (self / scale) / (divisor / scale)
    }

    fn product(a: View<'_, Self>, b: View<'_, Self>) -> Matrix<Self> {
        product::complex(a, b)
    }
}

/// The sum of the conjugates of `x` times `y`.
pub fn inner_product<T: Number>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::ZERO, |sum, (&x, &y)| sum + x.conjugate() * y)
}

/// Adds a multiple of `x` to `y`.
pub fn add_multiple<T: Number>(y: &mut [T], factor: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y += factor * x;
    }
}

/// The Euclidean norm, which overflows only if the result does.
pub fn norm<T: Number>(values: &[T]) -> f64 {
    let parts = || values.iter().flat_map(|value| [value.to_complex().re, value.to_complex().im]);
    let largest = parts().fold(0.0, |largest, part| part.abs().max(largest));
    // A power of two loses no bits.
    let exponent = if largest.is_normal() { libm::ilogb(largest) } else { f64::MIN_EXP };
    let scale = libm::scalbn(1.0, -exponent);
    parts().fold(0.0, |sum, part| sum + (part * scale) * (part * scale)).sqrt() / scale
}
