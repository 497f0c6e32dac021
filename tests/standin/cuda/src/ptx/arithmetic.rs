//! Integer, float and predicate instructions that work lane by lane.

use std::array::from_fn;
use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::decoder::Decoder;
use super::syntax::{Kind, Parsed, Type};
use crate::machine::{Action, Lane, Lanes, POISON};

fn unary<A: Lane, D: Lane>(
    d: &mut Decoder,
    ty: [Type; 2],
    f: impl Fn(A) -> D + Send + Sync + 'static,
) -> Parsed<Action> {
    let (result, a) = (d.destination(ty[0])?, d.source(ty[1])?);
    Ok(Action::compute(move |registers, active| registers.write(result, active, registers.read(a).map(&f))))
}

fn binary<A: Lane, B: Lane, D: Lane>(
    d: &mut Decoder,
    ty: [Type; 3],
    f: impl Fn(A, B) -> D + Send + Sync + 'static,
) -> Parsed<Action> {
    let (result, a, b) = (d.destination(ty[0])?, d.source(ty[1])?, d.source(ty[2])?);
    Ok(Action::compute(move |registers, active| {
        let (a, b) = (registers.read(a), registers.read(b));
        registers.write(result, active, from_fn(|lane| f(a[lane], b[lane])));
    }))
}

fn ternary<A: Lane, C: Lane, D: Lane>(
    d: &mut Decoder,
    ty: [Type; 4],
    f: impl Fn(A, A, C) -> D + Send + Sync + 'static,
) -> Parsed<Action> {
    let (result, a, b, c) = (d.destination(ty[0])?, d.source(ty[1])?, d.source(ty[2])?, d.source(ty[3])?);
    Ok(Action::compute(move |registers, active| {
        let (a, b, c) = (registers.read(a), registers.read(b), registers.read(c));
        registers.write(result, active, from_fn(|lane| f(a[lane], b[lane], c[lane])));
    }))
}

pub fn decode(d: &mut Decoder) -> Parsed<Action> {
    let ty = d.ty()?;
    match (d.name, ty.kind, ty.bits) {
        ("selp", _, 64) => ternary(d, [ty, ty, ty, Type::PRED], |a: u64, b, c| if c { a } else { b }),
        ("selp", _, 16 | 32) => ternary(d, [ty, ty, ty, Type::PRED], |a: u32, b, c| if c { a } else { b }),
        ("dp4a", Kind::Signed, 32) => {
            d.needs((5, 0), 61)?;
            d.require("s32")?;
            let products = |a: i32, b: i32| a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            ternary(d, [ty; 4], move |a, b, c: i32| {
                products(a, b).fold(c, |sum, (x, y)| sum.wrapping_add(i32::from(x as i8) * i32::from(y as i8)))
            })
        }
        ("lop3", Kind::Bits, 32) => look_up_bits(d),
        ("setp", ..) => compare(d, ty),
        (_, Kind::Predicate, _) => logic(d),
        (_, Kind::Float, _) if ty == Type::F32 => float(d),
        (_, Kind::Bits, 32) => bits32(d, ty),
        (_, Kind::Bits, 64) => bits64(d, ty),
        (_, Kind::Unsigned, 32) => unsigned32(d, ty),
        (_, Kind::Signed, 32) => signed32(d, ty),
        (_, Kind::Unsigned, 64) => unsigned64(d, ty),
        (_, Kind::Signed, 64) => signed64(d, ty),
        _ => Err(d.unknown()),
    }
}

/// Each bit of the result is the entry of a truth table at `4a + 2b + c`.
fn look_up_bits(d: &mut Decoder) -> Parsed<Action> {
    let result = d.destination(Type::B32)?;
    let operands = [d.source(Type::B32)?, d.source(Type::B32)?, d.source(Type::B32)?];
    let table = d.immediate()?;
    Ok(Action::compute(move |registers, active| {
        let [a, b, c] = operands.map(|row| registers.read::<u32>(row));
        let matching = |x: u32, wanted: u64| if wanted == 0 { !x } else { x };
        let bits = |lane: usize| {
            let entries = (0..8).filter(|entry| table >> entry & 1 == 1);
            entries.fold(0, |bits, at| {
                bits | matching(a[lane], at & 4) & matching(b[lane], at & 2) & matching(c[lane], at & 1)
            })
        };
        registers.write(result, active, from_fn(bits));
    }))
}

fn logic(d: &mut Decoder) -> Parsed<Action> {
    match d.name {
        "and" => binary(d, [Type::PRED; 3], |a: bool, b: bool| a & b),
        "or" => binary(d, [Type::PRED; 3], |a: bool, b: bool| a | b),
        "xor" => binary(d, [Type::PRED; 3], |a: bool, b: bool| a ^ b),
        "not" => unary(d, [Type::PRED; 2], |a: bool| !a),
        _ => Err(d.unknown()),
    }
}

macro_rules! bits {
    ($name:ident, $t:ty) => {
        fn $name(d: &mut Decoder, ty: Type) -> Parsed<Action> {
            match d.name {
                "and" => binary(d, [ty; 3], |a: $t, b: $t| a & b),
                "or" => binary(d, [ty; 3], |a: $t, b: $t| a | b),
                "xor" => binary(d, [ty; 3], |a: $t, b: $t| a ^ b),
                "not" => unary(d, [ty; 2], |a: $t| !a),
                "shl" => binary(d, [ty, ty, Type::U32], |a: $t, by: u32| a.unbounded_shl(by)),
                "shr" => binary(d, [ty, ty, Type::U32], |a: $t, by: u32| a.unbounded_shr(by)),
                "clz" => unary(d, [Type::U32, ty], <$t>::leading_zeros),
                _ => Err(d.unknown()),
            }
        }
    };
}

bits!(bits32, u32);
bits!(bits64, u64);

macro_rules! integer {
    ($name:ident, $t:ty, $double:ty) => {
        fn $name(d: &mut Decoder, ty: Type) -> Parsed<Action> {
            let whole = |a: $t, b: $t| <$double>::from(a) * <$double>::from(b);
            let wide = Type { bits: 64, ..ty };
            match (d.name, matches!(d.name, "mul" | "mad").then(|| d.one_of(&["lo", "hi", "wide"])).transpose()?) {
                ("add", _) => binary(d, [ty; 3], <$t>::wrapping_add),
                ("sub", _) => binary(d, [ty; 3], <$t>::wrapping_sub),
                ("mul", Some("lo")) => binary(d, [ty; 3], <$t>::wrapping_mul),
                ("mul", Some("hi")) => binary(d, [ty; 3], move |a, b| (whole(a, b) >> <$t>::BITS) as $t),
                ("mul", _) if ty.bits == 32 => binary(d, [wide, ty, ty], move |a, b| whole(a, b) as u64),
                ("mad", Some("lo")) => ternary(d, [ty; 4], |a: $t, b, c| a.wrapping_mul(b).wrapping_add(c)),
                ("mad", Some("wide")) if ty.bits == 32 => {
                    ternary(d, [wide, ty, ty, wide], move |a, b, c| (whole(a, b) as u64).wrapping_add(c))
                }
                // What a division by zero gives is up to the machine.
                ("div", _) => binary(d, [ty; 3], |a: $t, b: $t| if b == 0 { POISON as $t } else { a.wrapping_div(b) }),
                ("rem", _) => binary(d, [ty; 3], |a: $t, b: $t| if b == 0 { POISON as $t } else { a.wrapping_rem(b) }),
                ("min", _) => binary(d, [ty; 3], <$t>::min),
                ("max", _) => binary(d, [ty; 3], <$t>::max),
                ("neg", _) if ty.kind == Kind::Signed => unary(d, [ty; 2], <$t>::wrapping_neg),
                ("shr", _) => binary(d, [ty, ty, Type::U32], |a: $t, by: u32| a.unbounded_shr(by)),
                _ => Err(d.unknown()),
            }
        }
    };
}

integer!(unsigned32, u32, u64);
integer!(signed32, i32, i64);
integer!(unsigned64, u64, u128);
integer!(signed64, i64, i128);

/// `ex2.approx.ftz` may be off by two units of the last place, so this is off by one, but for the zeros and infinities
/// whose results the specification lists.
fn approximate_exp2(x: f32) -> f32 {
    match x.exp2() {
        exact if exact.is_subnormal() => 0.0,
        exact if exact.is_normal() && x.is_normal() => f32::from_bits(exact.to_bits() ^ 1),
        exact => exact,
    }
}

/// Only rounding to nearest is known, and of the approximate forms, whose bits the specification leaves open, one.
fn float(d: &mut Decoder) -> Parsed<Action> {
    const F32: Type = Type::F32;
    match d.name {
        "add" | "sub" | "mul" => drop(d.has("rn")),
        "fma" | "mad" | "div" | "sqrt" | "rcp" => d.require("rn")?,
        "ex2" => d.require("approx").and_then(|()| d.require("ftz"))?,
        _ => {}
    }
    // A NaN loses to a number, and -0 is below +0.
    let pick = |side: Ordering| {
        move |a: f32, b: f32| if b.is_nan() || (!a.is_nan() && a.total_cmp(&b) == side) { a } else { b }
    };
    match d.name {
        "add" => binary(d, [F32; 3], |a: f32, b: f32| a + b),
        "sub" => binary(d, [F32; 3], |a: f32, b: f32| a - b),
        "mul" => binary(d, [F32; 3], |a: f32, b: f32| a * b),
        "div" => binary(d, [F32; 3], |a: f32, b: f32| a / b),
        "min" => binary(d, [F32; 3], pick(Less)),
        "max" => binary(d, [F32; 3], pick(Greater)),
        "neg" => unary(d, [F32; 2], |a: f32| -a),
        "abs" => unary(d, [F32; 2], f32::abs),
        "sqrt" => unary(d, [F32; 2], f32::sqrt),
        "ex2" => unary(d, [F32; 2], approximate_exp2),
        "rcp" => unary(d, [F32; 2], f32::recip),
        "testp" => d.require("notanumber").and_then(|()| unary(d, [Type::PRED, F32], f32::is_nan)),
        "fma" | "mad" => {
            let (result, a, b, c) = (d.destination(F32)?, d.source(F32)?, d.source(F32)?, d.source(F32)?);
            Ok(Action::compute(move |r, active| r.write(result, active, fused(&r.read(a), &r.read(b), &r.read(c)))))
        }
        _ => Err(d.unknown()),
    }
}

/// Most of what the tests run, and a call for each lane unless the processor's own instruction is enabled.
#[allow(unsafe_code)]
fn fused(a: &Lanes<f32>, b: &Lanes<f32>, c: &Lanes<f32>) -> Lanes<f32> {
    #[inline(always)]
    fn lanes(a: &Lanes<f32>, b: &Lanes<f32>, c: &Lanes<f32>) -> Lanes<f32> {
        let mut sums = *c;
        for lane in 0..sums.len() {
            sums[lane] = a[lane].mul_add(b[lane], c[lane]);
        }
        sums
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        #[target_feature(enable = "fma")]
        fn with_fma(a: &Lanes<f32>, b: &Lanes<f32>, c: &Lanes<f32>) -> Lanes<f32> {
            lanes(a, b, c)
        }
        // SAFETY: the processor has FMA.
        return unsafe { with_fma(a, b, c) };
    }
    lanes(a, b, c)
}

fn compare(d: &mut Decoder, ty: Type) -> Parsed<Action> {
    fn with<T: Lane + PartialOrd>(d: &mut Decoder, ty: Type, holds: [bool; 4]) -> Parsed<Action> {
        let [less, equal, greater, unordered] = holds;
        binary(d, [Type::PRED, ty, ty], move |a: T, b: T| {
            let (below, same, above) = (a < b, a == b, a > b);
            (below & less) | (same & equal) | (above & greater) | (!(below | same | above) & unordered)
        })
    }
    let relation = d.one_of(match ty.kind {
        Kind::Float => &["eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"],
        Kind::Unsigned => &["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"],
        Kind::Signed => &["eq", "ne", "lt", "le", "gt", "ge"],
        _ => &["eq", "ne"],
    })?;
    let orders: &[Ordering] = match relation.trim_end_matches('u') {
        "eq" => &[Equal],
        "ne" => &[Less, Greater],
        "lt" | "lo" => &[Less],
        "le" | "ls" => &[Less, Equal],
        "gt" | "hi" => &[Greater],
        "ge" | "hs" => &[Equal, Greater],
        "num" => &[Less, Equal, Greater],
        _ => &[],
    };
    let [less, equal, greater] = [Less, Equal, Greater].map(|order| orders.contains(&order));
    let holds = [less, equal, greater, relation.ends_with('u') || relation == "nan"];
    match (ty.kind, ty.bits) {
        (Kind::Float, _) if ty == Type::F32 => with::<f32>(d, ty, holds),
        (Kind::Bits | Kind::Unsigned, 16 | 32) => with::<u32>(d, ty, holds),
        (Kind::Bits | Kind::Unsigned, 64) => with::<u64>(d, ty, holds),
        (Kind::Signed, 32) => with::<i32>(d, ty, holds),
        (Kind::Signed, 64) => with::<i64>(d, ty, holds),
        _ => Err(d.unknown()),
    }
}
