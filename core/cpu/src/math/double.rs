//! Functions in f64 arithmetic without branches, so that loops of them vectorise. Each holds only in its domain, and
//! the caller leaves the rest to the standard library.
//!
//! They are Taylor series. With `FULL` the relative error is under 5e-16. Without, there are only enough terms for a
//! result that is rounded to f32.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};
use std::sync::LazyLock;

use tensorweft_graph::{DType, MapOp};

/// Adding this leaves the nearest integer in the low bits.
pub const ROUNDER: f64 = (3u64 << 51) as f64;
/// Constants in parts, of which all but the last are short enough that their products with an exponent are exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
const PI: [f64; 3] = [3.141_592_653_468_251_2, 1.215_420_101_260_793_2e-10, 4.044_532_497_591_901e-21];

const INVERSE_FACTORIALS: [f64; 22] = {
    let mut inverses = [1.0; 22];
    let mut factorial = 1.0;
    let mut n = 1;
    while n < inverses.len() {
        factorial *= n as f64;
        inverses[n] = 1.0 / factorial;
        n += 1;
    }
    inverses
};

/// `Σ coefficient(n) · xⁿ`.
#[inline(always)]
fn series(x: f64, terms: usize, coefficient: impl Fn(usize) -> f64) -> f64 {
    let mut sum = coefficient(terms - 1);
    for n in (0..terms - 1).rev() {
        sum = sum * x + coefficient(n);
    }
    sum
}

#[inline(always)]
pub fn in_exp_domain(x: f64) -> bool {
    x.abs() < 708.0
}

#[inline(always)]
pub fn exp<const FULL: bool>(x: f64) -> f64 {
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let near_one = series(r, if FULL { 14 } else { 9 }, |n| INVERSE_FACTORIALS[n]);
    f64::from_bits(near_one.to_bits().wrapping_add(shifted.to_bits() << 52))
}

#[inline(always)]
pub fn in_tanh_domain(x: f64) -> bool {
    in_exp_domain(2.0 * x)
}

/// Below it the sum with 1 cancels, and above it the cube is too large for `tanh`.
#[inline(always)]
pub fn in_gelu_domain(x: f64) -> bool {
    (-3.0..=15.0).contains(&x)
}

/// Relative error under 1e-15.
#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let twice = 2.0 * x.abs();
    let near_zero = twice * series(twice, 17, |n| INVERSE_FACTORIALS[n + 1]);
    let exp_minus_one = if twice < 0.7 { near_zero } else { exp::<true>(twice) - 1.0 };
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// The points in each unit about which erf is expanded, and the size from which it rounds to one.
const ERF_POINTS: usize = 64;
const ERF_REACH: usize = 6;

/// The value and the slope of erf at each of its points.
pub type ErfTable = [[f64; 2]; (ERF_POINTS * ERF_REACH).next_power_of_two()];

pub static ERF_TABLE: LazyLock<Box<ErfTable>> = LazyLock::new(|| {
    Box::new(std::array::from_fn(|point| {
        let x = point as f64 / ERF_POINTS as f64;
        [MapOp::Erf.apply(DType::F64, &[x.into()]).as_f64(), FRAC_2_SQRT_PI * (-x * x).exp()]
    }))
});

/// For any `x`. Relative error under 1e-15.
#[inline(always)]
pub fn erf(x: f64, table: &ErfTable) -> f64 {
    let size = if x.abs() > ERF_REACH as f64 { ERF_REACH as f64 } else { x.abs() };
    let shifted = size * ERF_POINTS as f64 + ROUNDER;
    let point = (shifted - ROUNDER) / ERF_POINTS as f64;
    let step = size - point;
    let [value, slope] = table[shifted.to_bits() as usize % table.len()];
    // The derivatives are the slope times Hermite's polynomials, of alternating sign.
    let mut hermite = [0.0, 1.0];
    let mut power = step;
    let mut sum = 0.0;
    for n in 1..8 {
        hermite = [hermite[1], -2.0 * point * hermite[1] - (2 * (n - 1)) as f64 * hermite[0]];
        power *= step;
        sum += hermite[1] * (power * INVERSE_FACTORIALS[n + 1]);
    }
    (value + slope * (step + sum)).copysign(x)
}

#[inline(always)]
pub fn in_log_domain(x: f64) -> bool {
    (f64::MIN_POSITIVE..=f64::MAX).contains(&x)
}

#[inline(always)]
pub fn log<const FULL: bool>(x: f64) -> f64 {
    // x is 2ⁿ · m, with m between √½ and √2.
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let m = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52));
    let n = f64::from_bits(ROUNDER.to_bits() | biased) - (ROUNDER + 1023.0);
    // ln m is 2 atanh s.
    let s = (m - 1.0) / (m + 1.0);
    let rest = s * s * series(s * s, if FULL { 10 } else { 6 }, |n| 2.0 / (2 * n + 3) as f64);
    n * LN_2[0] + (2.0 * s + (s * rest + n * LN_2[1]))
}

#[inline(always)]
pub fn in_sine_domain(x: f64) -> bool {
    x.abs() < 1e6
}

#[inline(always)]
pub fn sin<const FULL: bool>(x: f64) -> f64 {
    let shifted = x * FRAC_1_PI + ROUNDER;
    sine_from::<FULL>(x, shifted - ROUNDER, shifted.to_bits())
}

#[inline(always)]
pub fn cos<const FULL: bool>(x: f64) -> f64 {
    let shifted = (x * FRAC_1_PI + 0.5) + ROUNDER;
    sine_from::<FULL>(x, (shifted - ROUNDER) - 0.5, shifted.to_bits())
}

/// The sine of `x - half_turns · π`, which is at most π/2, negated if `flips` is odd.
#[inline(always)]
fn sine_from<const FULL: bool>(x: f64, half_turns: f64, flips: u64) -> f64 {
    let r = x - half_turns * PI[0] - half_turns * PI[1] - half_turns * PI[2];
    let sine = r * series(-(r * r), if FULL { 11 } else { 7 }, |n| INVERSE_FACTORIALS[2 * n + 1]);
    f64::from_bits(sine.clamp(-1.0, 1.0).to_bits() ^ flips << 63)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_keep_their_bounds_in_their_domains() {
        type Function = fn(f64) -> f64;
        type Domain = fn(f64) -> bool;
        let cases: [([Function; 3], Domain); 4] = [
            ([exp::<true>, exp::<false>, f64::exp], in_exp_domain),
            ([log::<true>, log::<false>, f64::ln], in_log_domain),
            ([sin::<true>, sin::<false>, f64::sin], in_sine_domain),
            ([cos::<true>, cos::<false>, f64::cos], in_sine_domain),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut xs: Vec<f64> = (0..200_000).map(|_| f64::from_bits(random.u64(..))).collect();
        xs.extend((0..200_000).map(|_| (random.f64() - 0.5) * (random.f64() * 21.0).exp2()));
        xs.extend((-300_000..300_000).step_by(7).map(|n| f64::from(n) * std::f64::consts::FRAC_PI_2));
        for x in xs.iter().copied().filter(|&x| in_tanh_domain(x)) {
            assert!((tanh(x) - x.tanh()).abs() <= 1e-15 * x.tanh().abs(), "tanh of {x:e}");
        }
        for x in xs.iter().copied().chain((0..100_000).map(|n| f64::from(n) * 7e-5)).filter(|x| x.is_normal()) {
            let exact = MapOp::Erf.apply(DType::F64, &[x.into()]).as_f64();
            assert!((erf(x, &ERF_TABLE) - exact).abs() <= 1e-15 * exact.abs(), "erf of {x:e}");
        }
        assert!((0..20_000).all(|n| cos::<true>(f64::from(n) * 1e-11) <= 1.0));
        for (number, ([full, short, exact], is_in_domain)) in cases.into_iter().enumerate() {
            for x in xs.iter().copied().filter(|&x| is_in_domain(x)) {
                assert!((full(x) - exact(x)).abs() <= 5e-16 * exact(x).abs(), "function {number} of {x:e}");
                assert!((short(x) - exact(x)).abs() <= 1e-9 * exact(x).abs(), "function {number} of {x:e}");
            }
        }
    }
}
