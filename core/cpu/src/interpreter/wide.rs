//! Maps that involve integers or f64. The ones that masks and indices need have loops; the rest go one at a time.

use tensorweft_graph::{DType, MapOp, Scalar};

use super::{Register, Values};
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

/// Returns false for an op that has no loop here.
pub(super) fn apply<S: Simd>(simd: S, op: MapOp, [from, to]: [DType; 2], args: &[Values], out: &mut Register) -> bool {
    macro_rules! each {
        ($out:ident, |$x:ident, $y:ident| $body:expr) => {{
            let (xs, ys) = (args[0].wide(), args[args.len() - 1].wide());
            simd.run(
                #[inline(always)]
                || {
                    for ((out, &$x), &$y) in $out.iter_mut().zip(xs).zip(ys) {
                        let ($x, $y) = ($x as i64, $y as i64);
                        *out = $body;
                    }
                },
            )
        }};
    }
    if let (MapOp::Select, Register::Wide(out)) = (op, &mut *out) {
        let choices = args[0].narrow().iter().zip(args[1].wide()).zip(args[2].wide());
        out.iter_mut().zip(choices).for_each(|(out, ((&take, &yes), &no))| *out = if take != 0.0 { yes } else { no });
        return true;
    }
    if let (Values::Narrow(xs), Register::Wide(out), DType::I32 | DType::I64, MapOp::Cast(_)) =
        (args[0], &mut *out, to, op)
    {
        let whole = |x: f32| if to == DType::I32 { i64::from(x as i32) } else { x as i64 };
        out.iter_mut().zip(xs).for_each(|(out, &x)| *out = whole(x) as u64);
        return true;
    }
    // Every other integer type fits an i64.
    if !from.is_integer() || from == DType::U64 {
        return false;
    }
    let unused = 64 - 8 * to.size() as u32;
    let wrap = |value: i64| {
        if to.is_signed() { (value << unused >> unused) as u64 } else { (value as u64) << unused >> unused }
    };
    match (op, out) {
        (MapOp::Cast(DType::F32), Register::Narrow(out)) => each!(out, |x, _y| x as f32),
        (MapOp::Cast(DType::Bool), Register::Narrow(out)) => each!(out, |x, _y| f32::from(x != 0)),
        (MapOp::Equal, Register::Narrow(out)) => each!(out, |x, y| f32::from(x == y)),
        (MapOp::Less, Register::Narrow(out)) => each!(out, |x, y| f32::from(x < y)),
        (MapOp::LessEqual, Register::Narrow(out)) => each!(out, |x, y| f32::from(x <= y)),
        (MapOp::Cast(_), Register::Wide(out)) if to.is_integer() => each!(out, |x, _y| wrap(x)),
        (MapOp::Add, Register::Wide(out)) => each!(out, |x, y| wrap(x.wrapping_add(y))),
        (MapOp::Sub, Register::Wide(out)) => each!(out, |x, y| wrap(x.wrapping_sub(y))),
        (MapOp::Mul, Register::Wide(out)) => each!(out, |x, y| wrap(x.wrapping_mul(y))),
        (MapOp::And, Register::Wide(out)) => each!(out, |x, y| (x & y) as u64),
        (MapOp::Or, Register::Wide(out)) => each!(out, |x, y| (x | y) as u64),
        (MapOp::Xor, Register::Wide(out)) => each!(out, |x, y| (x ^ y) as u64),
        (MapOp::ShiftRight, Register::Wide(out)) => each!(out, |x, y| (x >> (y as u64).min(63)) as u64),
        (MapOp::Min, Register::Wide(out)) => each!(out, |x, y| x.min(y) as u64),
        (MapOp::Max, Register::Wide(out)) => each!(out, |x, y| x.max(y) as u64),
        _ => return false,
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
