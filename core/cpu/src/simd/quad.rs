//! Four vectors that take each step together. A long formula on one vector would wait on its own results: a processor
//! looks too few instructions ahead to overlap it with the next.

use std::ops::{Add, Div, Mul, Sub};

use super::Simd;

#[derive(Clone, Copy)]
pub struct Quad<S: Simd> {
    pub simd: S,
    pub vectors: [S::Vector; 4],
}

/// A quad, or a number that stands for one.
pub trait Operand<S: Simd>: Copy {
    fn vector(self, simd: S, at: usize) -> S::Vector;
}

impl<S: Simd> Operand<S> for f32 {
    #[inline(always)]
    fn vector(self, simd: S, _: usize) -> S::Vector {
        simd.splat(self)
    }
}

impl<S: Simd> Operand<S> for Quad<S> {
    #[inline(always)]
    fn vector(self, _: S, at: usize) -> S::Vector {
        self.vectors[at]
    }
}

/// The methods of [`Simd`] of the same names.
macro_rules! each_vector {
    ($($visibility:vis $name:ident($($operand:ident: $ty:ty),*);)*) => {$(
        #[inline(always)]
        $visibility fn $name(mut self, $($operand: $ty),*) -> Self {
            for at in 0..4 {
                self.vectors[at] = self.simd.$name(self.vectors[at], $($operand.vector(self.simd, at)),*);
            }
            self
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident::$name:ident),*) => {$(
        impl<S: Simd, T: Operand<S>> $operator<T> for Quad<S> {
            type Output = Self;

            each_vector!($name(other: T););
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<S: Simd> Quad<S> {
    pub const LEN: usize = 4 * S::LANES;

    each_vector! {
        pub mul_add(b: impl Operand<S>, c: impl Operand<S>);
        pub max(b: impl Operand<S>);
        pub min(b: impl Operand<S>);
        pub round();
        pub abs();
        pub if_less(b: impl Operand<S>, yes: impl Operand<S>, no: impl Operand<S>);
        pub if_nan(yes: impl Operand<S>, no: impl Operand<S>);
        pub add_exponent(words: Self);
    }

    /// `number` in every lane.
    #[inline(always)]
    pub fn all(self, number: f32) -> Self {
        Self { vectors: [self.simd.splat(number); 4], ..self }
    }

    /// The first [`Quad::LEN`] of `from`, or all of it and then zeros.
    #[inline(always)]
    pub fn read(simd: S, from: &[f32]) -> Self {
        let mut vectors = [simd.splat(0.0); 4];
        for (at, vector) in vectors.iter_mut().enumerate() {
            *vector = simd.read(&from[from.len().min(at * S::LANES)..]);
        }
        Self { simd, vectors }
    }

    /// Stores as many lanes as `to` has.
    #[inline(always)]
    pub fn write(self, to: &mut [f32]) {
        for (at, vector) in self.vectors.into_iter().enumerate() {
            let start = to.len().min(at * S::LANES);
            self.simd.write(&mut to[start..], vector);
        }
    }

    /// Fills `out` with `function` of `from`, or of what it holds itself.
    #[inline(always)]
    pub fn map(simd: S, from: Option<&[f32]>, out: &mut [f32], function: impl Fn(Self) -> Self) {
        for at in (0..out.len()).step_by(Self::LEN) {
            // One copy of the function, between loads and stores that are masked only at the end.
            let (source, whole) = (&from.unwrap_or(out)[at..out.len()], at + Self::LEN <= out.len());
            let y = function(if whole { Self::read(simd, &source[..Self::LEN]) } else { Self::read(simd, source) });
            if whole { y.write(&mut out[at..][..Self::LEN]) } else { y.write(&mut out[at..]) }
        }
    }
}
