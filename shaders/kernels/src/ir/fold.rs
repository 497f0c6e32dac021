//! Constant folding. No op of WGSL on constants alone survives it, so that language's own rules for those never apply.

use super::Value::Constant;
use super::{Op, Type, Value};

/// The result of an op, if it needs no instruction.
pub(super) fn fold(op: Op, ty: Type, operands: &[Value]) -> Option<Value> {
    let ones = u64::MAX >> (64 - ty.bits());
    match (op, operands) {
        _ if op.is_subgroup() => None,
        (
            Op::RoundToHalf
            | Op::Dot4
            | Op::AndOr
            | Op::FromHalf
            | Op::ToHalf
            | Op::ToTf32
            | Op::PackHalves
            | Op::PackBf16,
            _,
        ) => None,
        (Op::Select, &[Constant(_, condition), yes, no]) => Some(if condition != 0 { yes } else { no }),
        (Op::Select, &[_, yes, no]) => (yes == no).then_some(yes),
        (_, &[Constant(from, x)]) => Some(Constant(ty, unary(op, from, ty, x) & ones)),
        (_, &[Constant(Type::F32, x), Constant(_, y)]) => Some(Constant(ty, on_floats(op, float(x), float(y)))),
        (_, &[Constant(_, x), Constant(_, y)]) => Some(Constant(ty, on_integers(op, x, y) & ones)),
        (Op::MulAdd, &[Constant(_, x), Constant(_, y), Constant(_, z)]) => {
            Some(Constant(ty, bits(float(x).mul_add(float(y), float(z)))))
        }
        (_, &[x, y]) if x.ty() != Type::F32 => identity(op, x, y, ones),
        _ => None,
    }
}

fn identity(op: Op, x: Value, y: Value, ones: u64) -> Option<Value> {
    use Op::*;
    let zero = Constant(x.ty(), 0);
    match (op, x, y) {
        (Add | Mul | And | Or | Xor, Constant(..), _) => identity(op, y, x, ones),
        (Add | Sub | Or | Xor | ShiftLeft | ShiftRight, _, Constant(_, 0)) | (Mul | Div, _, Constant(_, 1)) => Some(x),
        (Mul | And | Div | Rem, _, Constant(_, 0)) | (Rem, _, Constant(_, 1)) => Some(zero),
        (Div | Rem | ShiftLeft | ShiftRight, Constant(_, 0), _) => Some(zero),
        (And, _, Constant(_, mask)) if mask == ones => Some(x),
        (Or, _, Constant(_, mask)) if mask == ones => Some(y),
        (Less, _, Constant(_, 0)) => Some(Constant(Type::Bool, 0)),
        _ => None,
    }
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn bits(value: f32) -> u64 {
    value.to_bits().into()
}

fn unary(op: Op, from: Type, to: Type, x: u64) -> u64 {
    match op {
        Op::Neg => bits(-float(x)),
        Op::Abs => bits(float(x).abs()),
        Op::Floor => bits(float(x).floor()),
        Op::Ceil => bits(float(x).ceil()),
        Op::Round => bits(float(x).round_ties_even()),
        Op::Sqrt => bits(float(x).sqrt()),
        Op::Exp2 => bits(float(x).exp2()),
        Op::IsNan => float(x).is_nan().into(),
        Op::Not => x ^ 1,
        Op::LeadingZeros => (x as u32).leading_zeros().into(),
        Op::Convert if from == Type::F32 => float(x) as u64,
        Op::Convert if to == Type::F32 => bits(x as f32),
        Op::Convert | Op::Bitcast => x,
        _ => unreachable!("{op:?} does not take one operand"),
    }
}

fn on_floats(op: Op, x: f32, y: f32) -> u64 {
    match op {
        Op::Add => bits(x + y),
        Op::Sub => bits(x - y),
        Op::Mul => bits(x * y),
        Op::Div | Op::Quotient => bits(x / y),
        Op::Min => bits(x.min(y)),
        Op::Max => bits(x.max(y)),
        Op::Equal => (x == y).into(),
        Op::Less => (x < y).into(),
        Op::LessEqual => (x <= y).into(),
        _ => unreachable!("{op:?} does not take two floats"),
    }
}

fn on_integers(op: Op, x: u64, y: u64) -> u64 {
    match op {
        Op::Add => x.wrapping_add(y),
        Op::Sub => x.wrapping_sub(y),
        Op::Mul => x.wrapping_mul(y),
        Op::Div => x.checked_div(y).unwrap_or(0),
        Op::Rem => x.checked_rem(y).unwrap_or(0),
        Op::Min => x.min(y),
        Op::Max => x.max(y),
        Op::And => x & y,
        Op::Or => x | y,
        Op::Xor => x ^ y,
        Op::ShiftLeft => x.wrapping_shl(y as u32),
        Op::ShiftRight => x.wrapping_shr(y as u32),
        Op::Equal => (x == y).into(),
        Op::Less => (x < y).into(),
        Op::LessEqual => (x <= y).into(),
        _ => unreachable!("{op:?} does not take two integers"),
    }
}
