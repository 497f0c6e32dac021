//! Every [`MapOp`], to the letter of [`MapOp::apply`].

use tensorweft_graph::{DType, MapOp};

use super::dtypes::{bitcast, cast, narrow};
use super::{integer, math};
use crate::ir::{Type, Val};

/// Applies `op` to operands of `dtype` (a select's condition aside).
pub(crate) fn apply<'b>(op: MapOp, dtype: DType, operands: &[Val<'b>]) -> Val<'b> {
    use MapOp::*;
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let result = match op {
        Cast(to) => return cast(x, dtype, to),
        Select => return x.select(operands[1], y),
        Bitcast { from, to } => return bitcast(x, from, to),
        Quantise => return x.quotient(operands[1]).round() + y,
        Dequantise => return (x - y) * operands[1],
        _ if dtype == DType::Bool => on_bools(op, x, y),
        _ if dtype.is_float() => on_floats(op, x, y),
        _ => on_integers(op, dtype.is_signed(), x, y),
    };
    if result.ty() == Type::Bool || matches!(op, Min | Max) { result } else { narrow(result, dtype) }
}

fn on_bools<'b>(op: MapOp, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    match op {
        MapOp::Not => !x,
        MapOp::And | MapOp::Min => x & y,
        MapOp::Or | MapOp::Max => x | y,
        MapOp::Xor => x ^ y,
        MapOp::Equal => !(x ^ y),
        MapOp::Less => !x & y,
        MapOp::LessEqual => !x | y,
        _ => unreachable!("the graph refuses {op:?} on bools"),
    }
}

fn on_floats<'b>(op: MapOp, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let ordered = !(x.is_nan() | y.is_nan());
    match op {
        MapOp::Neg => (x.bits() ^ 0x8000_0000).as_float(),
        MapOp::Abs => x.abs(),
        MapOp::Sign => {
            let unit = math::with_sign_of(x.builder.f32(1.0), x);
            x.is_nan().select(x, (x.bits() << 1).above(0).select(unit, 0.0))
        }
        MapOp::Floor => x.floor(),
        MapOp::Ceil => x.ceil(),
        MapOp::Round => x.round(),
        MapOp::Sqrt => x.sqrt(),
        MapOp::Exp => math::exp(x),
        MapOp::Log => math::log(x),
        MapOp::Sin => math::sin(x),
        MapOp::Cos => math::cos(x),
        MapOp::Tanh => math::tanh(x),
        MapOp::Erf => math::erf(x),
        MapOp::Sigmoid => math::sigmoid(x),
        MapOp::Gelu => math::gelu(x),
        MapOp::GeluTanh => math::gelu_tanh(x),
        MapOp::IsNan => x.is_nan(),
        MapOp::Add => x + y,
        MapOp::Sub => x - y,
        MapOp::Mul => x * y,
        MapOp::Div => x.quotient(y),
        MapOp::Rem => math::remainder(x, y),
        MapOp::Pow => math::pow(x, y),
        MapOp::Min => x.is_nan().select(x, y.is_nan().select(y, x.min(y))),
        MapOp::Max => x.is_nan().select(x, y.is_nan().select(y, x.max(y))),
        MapOp::Equal => ordered & x.equals(y),
        MapOp::Less => ordered & x.below(y),
        MapOp::LessEqual => ordered & x.at_most(y),
        _ => unreachable!("the graph refuses {op:?} on floats"),
    }
}

fn on_integers<'b>(op: MapOp, signed: bool, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    match op {
        MapOp::Neg => -x,
        MapOp::Abs => integer::magnitude(x, signed),
        MapOp::Sign => integer::is_negative(x, signed).select(x.like(u64::MAX), x.min(1)),
        MapOp::Not => !x,
        MapOp::Add => x + y,
        MapOp::Sub => x - y,
        MapOp::Mul => x * y,
        MapOp::Div => integer::divide(x, y, signed),
        MapOp::Rem => integer::remainder(x, y, signed),
        MapOp::Pow => integer::power(x, y, signed),
        MapOp::Min => integer::less(x, y, signed).select(x, y),
        MapOp::Max => integer::less(x, y, signed).select(y, x),
        MapOp::And => x & y,
        MapOp::Or => x | y,
        MapOp::Xor => x ^ y,
        MapOp::ShiftLeft => integer::shift_left(x, y),
        MapOp::ShiftRight => integer::shift_right(x, y, signed),
        MapOp::Equal => x.equals(y),
        MapOp::Less => integer::less(x, y, signed),
        MapOp::LessEqual => !integer::less(y, x, signed),
        _ => unreachable!("the graph refuses {op:?} on integers"),
    }
}
