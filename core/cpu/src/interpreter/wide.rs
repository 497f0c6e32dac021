//! Maps that involve integers or f64.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tensorweft_graph::{DType, MapOp, Scalar};

use super::{Integer, Register, Values, compare, fill, mend};
use crate::SPECIALISES;
use crate::math::double::{self, ROUNDER};
use crate::math::{round_to_bf16, round_to_half};
use crate::simd::Simd;

/// A wide value as it is held in a register.
#[inline]
pub fn to_word(dtype: DType, value: Scalar) -> u64 {
    if dtype.is_float() { value.as_f64().to_bits() } else { value.as_int() as u64 }
}

#[inline]
pub fn from_word(dtype: DType, word: u64) -> Scalar {
    Scalar::from_bits(dtype, word)
}

/// Takes an integer to the word of the one in `dtype` that has its low bits.
#[inline(always)]
pub fn wrapper(dtype: DType) -> impl Fn(i64) -> u64 + Copy {
    let mask = u64::MAX >> (64 - 8 * dtype.size());
    let sign = if dtype.is_signed() { mask / 2 + 1 } else { 0 };
    move |value| ((value as u64 & mask) ^ sign).wrapping_sub(sign)
}

/// Returns false for an op that has no loop here.
pub(super) fn apply<S: Simd>(simd: S, op: MapOp, [from, to]: [DType; 2], args: &[Values], out: &mut Register) -> bool {
    match (op, args, out) {
        (MapOp::Select, &[Values::Narrow(takes), Values::Wide(yeses), Values::Wide(noes)], Register::Wide(out)) => {
            simd.run(
                #[inline(always)]
                || {
                    for (((out, &take), &yes), &no) in out.iter_mut().zip(takes).zip(yeses).zip(noes) {
                        let mask = u64::from(take != 0.0).wrapping_neg();
                        *out = yes & mask | no & !mask;
                    }
                },
            );
            true
        }
        (MapOp::Cast(_), &[Values::Narrow(xs)], Register::Wide(out)) => cast_float(simd, xs, to, out),
        (MapOp::Bitcast { .. }, &[Values::Narrow(xs)], Register::Wide(out)) if SPECIALISES && from == DType::F32 => {
            let wrap = wrapper(to);
            fill(simd, [xs, xs], out, move |x, _| wrap(x.to_bits().into()));
            true
        }
        (MapOp::Bitcast { .. }, &[Values::Wide(xs)], Register::Narrow(out)) if SPECIALISES && to == DType::F32 => {
            fill(simd, [xs, xs], out, |x, _| f32::from_bits(x as u32));
            true
        }
        (_, &[Values::Wide(xs), ..], Register::Wide(out)) if only_wraps(op, from) => {
            let wrap = wrapper(to);
            fill(simd, [xs, xs], out, move |x, _| wrap(x as i64));
            true
        }
        (_, &[Values::Wide(xs), ..], out) => {
            let ys = args[args.len() - 1].wide();
            match from {
                DType::F64 => on_doubles(simd, op, [xs, ys].map(bytemuck::cast_slice), to, out),
                DType::U64 => SPECIALISES && on_integers(simd, op, [xs, ys], out, |x| x, |x| (x as f32, x as f64)),
                // Every other integer type fits an i64.
                _ => {
                    let args: [&[i64]; 2] = [xs, ys].map(bytemuck::cast_slice);
                    let wrap = wrapper(to);
                    from.is_integer()
                        && on_integers(simd, op, args, out, move |x| wrap(x) as i64, |x| (x as f32, x as f64))
                }
            }
        }
        _ => false,
    }
}

/// Whether an op between wide dtypes keeps the low bits of its operand.
fn only_wraps(op: MapOp, from: DType) -> bool {
    match op {
        MapOp::Cast(to) => from.is_integer() && to.is_integer(),
        op => matches!(op, MapOp::Bitcast { .. }),
    }
}

fn cast_float<S: Simd, T: Copy + Into<f64>>(simd: S, xs: &[T], to: DType, out: &mut [u64]) -> bool {
    if to == DType::F64 {
        fill(simd, [xs, xs], out, |x, _| x.into().to_bits());
        return true;
    }
    if !to.is_integer() {
        return false;
    }
    // The language's own conversion does not vectorise. A sum with the rounder leaves a small integer in the low bits.
    const SMALL: f64 = (1u64 << 51) as f64;
    let [low, high] = [Scalar::lowest(to), Scalar::highest(to)].map(Scalar::as_f64);
    fill(
        simd,
        [xs, xs],
        out,
        #[inline(always)]
        move |x, _| {
            let x: f64 = x.into();
            let whole = if x < low {
                low
            } else if x > high {
                high
            } else if x.is_nan() {
                0.0
            } else {
                x
            }
            .trunc();
            (whole + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits())
        },
    );
    let exact = |x: T, _| to_word(to, Scalar::from(x.into()).cast(to));
    mend(simd, [xs, xs], out, |x, _| x.into().abs() < SMALL, exact);
    true
}

fn on_doubles<S: Simd>(simd: S, op: MapOp, args: [&[f64]; 2], to: DType, out: &mut Register) -> bool {
    let out: &mut [f64] = match (op, out) {
        (MapOp::Cast(_), Register::Wide(out)) => return cast_float(simd, args[0], to, out),
        (_, Register::Wide(out)) => bytemuck::cast_slice_mut(out),
        (_, Register::Narrow(out)) => {
            match op {
                MapOp::Cast(DType::F32) => fill(simd, args, out, |x, _| x as f32),
                MapOp::Cast(DType::F16) => fill(simd, args, out, |x, _| round_to_half(x as f32)),
                MapOp::Cast(DType::BF16) if SPECIALISES => fill(simd, args, out, |x, _| round_to_bf16(x as f32)),
                MapOp::Cast(DType::Bool) => fill(simd, args, out, |x, _| f32::from(x != 0.0)),
                MapOp::IsNan => fill(simd, args, out, |x, _| f32::from(x.is_nan())),
                MapOp::Equal => fill(simd, args, out, |x, y| f32::from(x == y)),
                MapOp::Less => fill(simd, args, out, |x, y| f32::from(x < y)),
                MapOp::LessEqual => fill(simd, args, out, |x, y| f32::from(x <= y)),
                _ => return false,
            }
            return true;
        }
    };
    macro_rules! series {
        (|$x:ident| $body:expr, $domain:ident) => {{
            fill(
                simd,
                args,
                out,
                #[inline(always)]
                |$x, _| $body,
            );
            mend(simd, args, out, |x, _| double::$domain(x), |x, _| op.apply(to, &[x.into()]).as_f64());
        }};
    }
    match op {
        MapOp::Neg => fill(simd, args, out, |x, _| -x),
        MapOp::Abs => fill(simd, args, out, |x, _| x.abs()),
        MapOp::Sign => fill(simd, args, out, |x, _| if x == 0.0 { 0.0 } else { x.signum() }),
        MapOp::Floor => fill(simd, args, out, |x, _| x.floor()),
        MapOp::Ceil => fill(simd, args, out, |x, _| x.ceil()),
        MapOp::Round => fill(simd, args, out, |x, _| x.round_ties_even()),
        MapOp::Sqrt => fill(simd, args, out, |x, _| x.sqrt()),
        MapOp::Add => fill(simd, args, out, |x, y| x + y),
        MapOp::Sub => fill(simd, args, out, |x, y| x - y),
        MapOp::Mul => fill(simd, args, out, |x, y| x * y),
        MapOp::Div => fill(simd, args, out, |x, y| x / y),
        MapOp::Min => fill(simd, args, out, |x, y| if x < y || x.is_nan() { x } else { y }),
        MapOp::Max => fill(simd, args, out, |x, y| if x > y || x.is_nan() { x } else { y }),
        MapOp::Exp => series!(|x| double::exp::<true>(x), in_exp_domain),
        MapOp::Sigmoid => series!(|x| 1.0 / (1.0 + double::exp::<true>(-x)), in_exp_domain),
        MapOp::Log => series!(|x| double::log::<true>(x), in_log_domain),
        MapOp::Sin => series!(|x| double::sin::<true>(x), in_sine_domain),
        MapOp::Cos => series!(|x| double::cos::<true>(x), in_sine_domain),
        MapOp::Tanh => series!(|x| double::tanh(x), in_tanh_domain),
        MapOp::Erf if SPECIALISES => {
            let table = &**double::ERF_TABLE;
            fill(
                simd,
                args,
                out,
                #[inline(always)]
                move |x, _| double::erf(x, table),
            )
        }
        MapOp::Gelu if SPECIALISES => {
            let table = &**double::ERF_TABLE;
            series!(|x| 0.5 * x * (1.0 + double::erf(x * FRAC_1_SQRT_2, table)), in_gelu_domain)
        }
        MapOp::GeluTanh if SPECIALISES => {
            series!(|x| 0.5 * x * (1.0 + double::tanh((2.0 / PI).sqrt() * (x + 0.044715 * x * x * x))), in_gelu_domain)
        }
        MapOp::Pow => fill(simd, args, out, f64::powf),
        MapOp::Rem => fill(simd, args, out, |x, y| x % y),
        _ => return false,
    }
    true
}

/// `floats` gives the nearest of each kind.
fn on_integers<S: Simd, T: Integer>(
    simd: S,
    op: MapOp,
    args: [&[T]; 2],
    out: &mut Register,
    wrap: impl Fn(T) -> T + Copy,
    floats: impl Fn(T) -> (f32, f64) + Copy,
) -> bool {
    match (op, out) {
        (MapOp::Cast(DType::F32), Register::Narrow(out)) => fill(simd, args, out, move |x, _| floats(x).0),
        (MapOp::Cast(DType::F16), Register::Narrow(out)) => {
            fill(simd, args, out, move |x, _| round_to_half(floats(x).0))
        }
        (MapOp::Cast(DType::BF16), Register::Narrow(out)) if SPECIALISES => {
            fill(simd, args, out, move |x, _| round_to_bf16(floats(x).0))
        }
        (MapOp::Cast(DType::F64), Register::Wide(out)) => fill(simd, args, out, move |x, _| floats(x).1.to_bits()),
        (_, Register::Narrow(out)) => return compare(simd, op, args, out),
        (_, Register::Wide(out)) => return T::map(simd, op, args, bytemuck::cast_slice_mut(out), wrap),
    }
    true
}

pub(super) fn apply_by_definition(op: MapOp, [from, to]: [DType; 2], args: &[Values], out: &mut Register) {
    let len = match out {
        Register::Narrow(values) => values.len(),
        Register::Wide(words) => words.len(),
    };
    for index in 0..len {
        let scalars = [0, args.len() - 1].map(|arg| args[arg].get(from, index));
        out.set(to, index, op.apply(to, &scalars[..args.len()]));
    }
}
