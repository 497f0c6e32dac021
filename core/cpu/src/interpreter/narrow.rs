//! Maps over f32 registers.

use half::{bf16, f16};
use tensorweft_graph::{DType, MapOp};

use super::Values;
use crate::math;
use crate::simd::{Quad, Simd};

/// Returns false for an op that has no loop here.
pub(super) fn apply<S: Simd>(simd: S, op: MapOp, dtype: DType, args: &[Values], out: &mut [f32]) -> bool {
    let [xs, ys, zs] = [0, 1, 2].map(|arg: usize| &args[arg.min(args.len() - 1)].narrow()[..out.len()]);
    macro_rules! each {
        (|$($name:ident in $slice:ident),*| $body:expr) => {
            simd.run(#[inline(always)] || {
                let out = &mut *out;
                $(let $slice = &$slice[..out.len()];)*
                for (index, out) in out.iter_mut().enumerate() {
                    $(let $name = $slice[index];)*
                    *out = $body;
                }
            })
        };
    }
    macro_rules! function {
        ($name:ident) => {
            simd.run(
                #[inline(always)]
                || {
                    Quad::map(
                        simd,
                        Some(xs),
                        out,
                        #[inline(always)]
                        |x| math::$name(x),
                    )
                },
            )
        };
    }
    let truth = |holds: bool| if holds { 1.0 } else { 0.0 };
    match op {
        MapOp::Neg => each!(|x in xs| -x),
        MapOp::Abs => each!(|x in xs| x.abs()),
        MapOp::Sign => each!(|x in xs| if x == 0.0 { 0.0 } else { x.signum() }),
        MapOp::Floor => each!(|x in xs| x.floor()),
        MapOp::Ceil => each!(|x in xs| x.ceil()),
        MapOp::Round => each!(|x in xs| x.round_ties_even()),
        MapOp::Sqrt => each!(|x in xs| x.sqrt()),
        MapOp::Exp => function!(exp),
        MapOp::Log => each!(|x in xs| x.ln()),
        MapOp::Sin => each!(|x in xs| x.sin()),
        MapOp::Cos => each!(|x in xs| x.cos()),
        MapOp::Tanh => function!(tanh),
        MapOp::Erf => function!(erf),
        MapOp::Sigmoid => function!(sigmoid),
        MapOp::Gelu => function!(gelu),
        MapOp::GeluTanh => function!(gelu_tanh),
        MapOp::IsNan => each!(|x in xs| truth(x.is_nan())),
        MapOp::Not => each!(|x in xs| 1.0 - x),
        MapOp::Cast(DType::Bool) => each!(|x in xs| truth(x != 0.0)),
        MapOp::Cast(DType::U8) => each!(|x in xs| whole(x, 0.0, 255.0)),
        MapOp::Cast(DType::I8) => each!(|x in xs| whole(x, -128.0, 127.0)),
        MapOp::Cast(_) => out.copy_from_slice(xs),
        MapOp::Quantise => each!(|x in xs, y in ys, z in zs| (x / y).round_ties_even() + z),
        MapOp::Dequantise => each!(|x in xs, y in ys, z in zs| (x - z) * y),
        MapOp::Add => each!(|x in xs, y in ys| x + y),
        MapOp::Sub => each!(|x in xs, y in ys| x - y),
        MapOp::Mul | MapOp::And => each!(|x in xs, y in ys| x * y),
        MapOp::Div => each!(|x in xs, y in ys| x / y),
        MapOp::Rem => each!(|x in xs, y in ys| x % y),
        MapOp::Pow => each!(|x in xs, y in ys| x.powf(y)),
        MapOp::Min => each!(|x in xs, y in ys| math::min(x, y)),
        MapOp::Max | MapOp::Or => each!(|x in xs, y in ys| math::max(x, y)),
        MapOp::Xor => each!(|x in xs, y in ys| truth(x != y)),
        MapOp::Equal => each!(|x in xs, y in ys| truth(x == y)),
        MapOp::Less => each!(|x in xs, y in ys| truth(x < y)),
        MapOp::LessEqual => each!(|x in xs, y in ys| truth(x <= y)),
        MapOp::Select => each!(|x in xs, y in ys, z in zs| {
            // As a choice, the compiler would pick one address to load from, an element at a time.
            let mask = u32::from(x != 0.0).wrapping_neg();
            f32::from_bits(y.to_bits() & mask | z.to_bits() & !mask)
        }),
        MapOp::ShiftLeft | MapOp::ShiftRight | MapOp::Bitcast { .. } => return false,
    }
    // Each node rounds to its dtype, so that fusing changes no value.
    match dtype {
        DType::F16 => out.iter_mut().for_each(|value| *value = f16::from_f32(*value).into()),
        DType::BF16 => out.iter_mut().for_each(|value| *value = bf16::from_f32(*value).into()),
        _ => {}
    }
    true
}

/// A cast to an integer type with these bounds. The sum turns a negative zero into zero.
#[inline(always)]
fn whole(x: f32, low: f32, high: f32) -> f32 {
    let above = if x > low { x } else { low };
    let inside = if above < high { above } else { high };
    if x.is_nan() { 0.0 } else { inside.trunc() + 0.0 }
}
