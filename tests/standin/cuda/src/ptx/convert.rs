//! Moves, packing and conversions.

use std::array::from_fn;

use half::{bf16, f16};

use super::decoder::{Decoder, Symbol};
use super::syntax::{Kind, Operand, Parsed, Type};
use crate::machine::{Action, CANONICAL_NAN, Preset, Row};

/// The generic address of the first parameter.
pub const PARAMETER_WINDOW: u64 = 1 << 63;

/// From one reading of the clock to the next, so that a long wait takes few rounds.
const CLOCK_STEP: u64 = 1 << 26;

pub fn decode(d: &mut Decoder) -> Parsed<Action> {
    match (d.name, d.ty()?) {
        ("cvt", to) => convert(d, to),
        ("cvta", Type::U64) if d.has("param") => {
            d.needs((7, 7), 70)?;
            let (to, from) = (d.destination(Type::U64)?, d.source(Type::U64)?);
            Ok(Action::compute(move |r, active| {
                r.write(to, active, r.read::<u64>(from).map(|at| at ^ PARAMETER_WINDOW))
            }))
        }
        // A global address is its own generic address.
        ("cvta", ty) => {
            d.has("to");
            d.require("global")?;
            Ok(copy(d.destination(ty)?, d.source(Type::U64)?, 64))
        }
        (_, ty) => match (d.peek(0), d.peek(1)) {
            (Some(Operand::Vector(parts)), _) => unpack(d, ty, parts.len()),
            (_, Some(Operand::Vector(parts))) => pack(d, ty, parts.len()),
            (_, Some(Operand::Name("%clock64"))) if ty == Type::U64 => {
                let (to, _) = (d.destination(ty)?, d.next()?);
                Ok(Action::effect(move |registers, memory, active| {
                    memory.clock += CLOCK_STEP;
                    registers.write(to, active, [memory.clock; 32]);
                    Ok(())
                }))
            }
            _ => Ok(copy(d.destination(ty)?, moved(d, ty)?, ty.bits)),
        },
    }
}

pub fn copy(to: Row, from: Row, bits: usize) -> Action {
    if bits == 64 {
        Action::compute(move |registers, active| registers.write(to, active, registers.read::<u64>(from)))
    } else {
        Action::compute(move |registers, active| registers.write(to, active, registers.read::<u32>(from)))
    }
}

/// Beside what any instruction reads, `mov` reads special registers and the addresses of variables.
fn moved(d: &mut Decoder, ty: Type) -> Parsed<Row> {
    let operand = d.next()?;
    let Operand::Name(name) = *operand else { return d.value(operand, ty) };
    let special = match name {
        "%tid.x" => Preset::Thread,
        "%laneid" => Preset::Lane,
        "%ntid.x" => Preset::Threads,
        "%ctaid.x" => Preset::Block,
        "%nctaid.x" => Preset::Blocks,
        _ => match d.symbol(name)? {
            Symbol::Variable(_, address) if ty.bits >= 32 => return Ok(d.constant(address, ty.bits)),
            Symbol::TensorMap(row) if ty.bits == 64 => return Ok(row),
            _ => return d.value(operand, ty),
        },
    };
    if Type::U32.serves_as(ty) { Ok(d.preset(special)) } else { Err(format!("{name} is .u32")) }
}

fn part_type(ty: Type, parts: usize) -> Parsed<Type> {
    match (ty.name, parts) {
        ("b32", 2) | ("b64", 2 | 4) => Ok(Type { bits: ty.bits / parts, ..ty }),
        _ => Err(format!("{parts} parts do not make a .{}", ty.name)),
    }
}

fn pack(d: &mut Decoder, ty: Type, count: usize) -> Parsed<Action> {
    let part = part_type(ty, count)?;
    let (whole, parts) = (d.destination(ty)?, d.sources(count, part)?);
    Ok(Action::compute(move |registers, active| {
        let packed = parts.iter().rev().fold([0u64; 32], |upper, &row| {
            let lower = registers.read::<u32>(row);
            from_fn(|lane| upper[lane] << part.bits | u64::from(lower[lane]))
        });
        registers.write_bits(whole, ty.bits, active, packed);
    }))
}

fn unpack(d: &mut Decoder, ty: Type, count: usize) -> Parsed<Action> {
    let part = part_type(ty, count)?;
    let row = |d: &mut _, operand: &_| match operand {
        Operand::Name("_") => Ok(None),
        _ => Decoder::register(d, operand, part).map(Some),
    };
    let parts = d.vector(count)?.iter().map(|operand| row(d, operand)).collect::<Parsed<Vec<_>>>()?;
    let whole = d.source(ty)?;
    Ok(Action::compute(move |registers, active| {
        let packed = registers.read_bits(whole, ty.bits);
        for (at, row) in parts.iter().enumerate() {
            if let Some(row) = *row {
                registers.write_bits(row, part.bits, active, packed.map(|bits| bits >> (at * part.bits)));
            }
        }
    }))
}

/// The low bits that `ty` has, extended by its sign.
pub fn extend(bits: u64, ty: Type) -> u64 {
    let unused = 64 - ty.bits;
    if ty.kind == Kind::Signed { ((bits << unused) as i64 >> unused) as u64 } else { bits << unused >> unused }
}

fn single(value: f32) -> u64 {
    (if value.is_nan() { CANONICAL_NAN } else { value.to_bits() }).into()
}

fn narrowed(value: f32, to: Type) -> u64 {
    match to.name {
        _ if value.is_nan() => 0x7fff,
        "f16" | "f16x2" => f16::from_f32(value).to_bits().into(),
        _ => bf16::from_f32(value).to_bits().into(),
    }
}

fn to_integer(d: &mut Decoder) -> Parsed<fn(f32) -> f32> {
    Ok(match d.one_of(&["rni", "rzi", "rmi", "rpi"])? {
        "rni" => f32::round_ties_even,
        "rzi" => f32::trunc,
        "rmi" => f32::floor,
        _ => f32::ceil,
    })
}

fn convert(d: &mut Decoder, to: Type) -> Parsed<Action> {
    fn with(d: &mut Decoder, [to, from]: [Type; 2], f: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Parsed<Action> {
        let (result, bits) = d.next().and_then(|operand| d.relaxed_register(operand, to))?;
        let a = d.next().and_then(|operand| d.relaxed_value(operand, from))?;
        Ok(Action::compute(move |r, active| r.write_bits(result, bits, active, r.read_bits(a, from.bits).map(&f))))
    }
    let from = d.ty()?;
    let (types, float) = ([to, from], |bits: u64| f32::from_bits(bits as u32));
    if matches!(to.name, "bf16" | "bf16x2" | "f16x2" | "tf32") {
        d.needs((7, 0), 80)?;
    }
    match (to.name, from.name) {
        _ if to.is_integer() && from.is_integer() => with(d, types, move |a| extend(extend(a, from), to)),
        ("f32", _) if from.is_integer() => {
            d.require("rn")?;
            let signed = from.kind == Kind::Signed;
            with(d, types, move |a| single(if signed { extend(a, from) as i64 as f32 } else { extend(a, from) as f32 }))
        }
        (_, "f32") if to.is_integer() => {
            let (round, span) = (to_integer(d)?, 1i128 << to.bits);
            let least = if to.kind == Kind::Signed { -span / 2 } else { 0 };
            with(d, types, move |a| match float(a) {
                value if value.is_nan() && to.bits == 64 => 1 << 63,
                value => (round(value) as i128).clamp(least, least + span - 1) as u64,
            })
        }
        ("f32", "f32") => to_integer(d).and_then(|round| with(d, types, move |a| single(round(float(a))))),
        ("f32", "f16") => with(d, types, |a| single(f16::from_bits(a as u16).to_f32())),
        ("f32", "bf16") => d.needs((7, 1), 80).and_then(|()| with(d, types, |a| a << 16)),
        ("f16" | "bf16", "f32") => d.require("rn").and_then(|()| with(d, types, move |a| narrowed(float(a), to))),
        ("tf32", "f32") => {
            d.require("rna")?;
            with(d, types, move |a| if float(a).is_nan() { CANONICAL_NAN.into() } else { a + 0x1000 } & !0x1fff)
        }
        ("f16x2" | "bf16x2", "f32") => {
            d.require("rn")?;
            let (result, upper, lower) = (d.destination(to)?, d.source(from)?, d.source(from)?);
            Ok(Action::compute(move |registers, active| {
                let (upper, lower) = (registers.read(upper), registers.read(lower));
                let pairs = from_fn(|lane| narrowed(upper[lane], to) << 16 | narrowed(lower[lane], to));
                registers.write_bits(result, 32, active, pairs);
            }))
        }
        _ => Err(d.unknown()),
    }
}
