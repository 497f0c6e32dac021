//! Maps over f32 registers.

use tensorweft_graph::{DType, MapOp};

use super::{Values, mend};
use crate::math::{self, Function, double};
use crate::simd::Simd;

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
    macro_rules! in_f64 {
        ($name:ident in $domain:ident, $exact:path) => {{
            each!(|x in xs| double::$name::<false>(x.into()) as f32);
            mend(simd, [xs, xs], out, |x, _| double::$domain(x.into()), |x, _| $exact(x));
        }};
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
        MapOp::Log => in_f64!(log in in_log_domain, f32::ln),
        MapOp::Sin => in_f64!(sin in in_sine_domain, f32::sin),
        MapOp::Cos => in_f64!(cos in in_sine_domain, f32::cos),
        MapOp::Exp | MapOp::Erf | MapOp::Tanh | MapOp::Sigmoid | MapOp::Gelu | MapOp::GeluTanh => {
            Function::of(op).expect("it is one of them").map(simd, Some(xs), out)
        }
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
        MapOp::Pow => {
            let log_of_power = |x: f32, y: f32| f64::from(y) * double::log::<false>(x.into());
            // Past these bounds, an f32 is zero or infinite.
            each!(|x in xs, y in ys| double::exp::<false>(log_of_power(x, y).clamp(-200.0, 200.0)) as f32);
            mend(simd, [xs, ys], out, |x, y| double::in_log_domain(x.into()) & y.is_finite(), f32::powf);
        }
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
        DType::F16 => simd.run(
            #[inline(always)]
            || out.chunks_mut(S::LANES).for_each(|lanes| simd.write(lanes, simd.round_to_half(simd.read(lanes)))),
        ),
        DType::BF16 => simd.run(
            #[inline(always)]
            || out.iter_mut().for_each(|value| *value = math::round_to_bf16(*value)),
        ),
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
