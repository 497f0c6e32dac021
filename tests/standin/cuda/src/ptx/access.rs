//! Loads, stores, atomics and asynchronous copies.

use super::convert::{copy, extend};
use super::decoder::{Decoder, Symbol};
use super::syntax::{Operand, Parsed, Type};
use crate::machine::{Action, Finding, Intent, Space};

pub fn decode(d: &mut Decoder) -> Parsed<Action> {
    if d.name == "cp" {
        return if d.has("bulk") { super::tensor_copy::copy(d) } else { copy_async(d) };
    }
    let ty = d.ty()?;
    let space = match d.one_of(&["global", "shared", "local", "param"])? {
        "global" => Space::Global,
        "shared" => Space::Shared,
        "local" => Space::Local,
        _ if d.name == "ld" => return parameter(d, ty),
        _ => return Err("a kernel's parameters can only be read".into()),
    };
    if matches!(d.name, "atom" | "red") {
        return atomic(d, space, ty);
    }
    let count = d.choice(&["v2", "v4"]).map_or(1, |vector| if vector == "v2" { 2 } else { 4 });
    if !(8..=128).contains(&(count * ty.bits)) || matches!(ty.name, "f16" | "f16x2" | "bf16" | "bf16x2" | "tf32") {
        return Err("no access has this type".into());
    }
    if d.name == "ld" { load(d, space, ty, count) } else { store(d, space, ty, count) }
}

fn parameter(d: &mut Decoder, ty: Type) -> Parsed<Action> {
    let result = d.destination(ty)?;
    let &Operand::Address(name, 0) = d.next()? else { return Err("expected a parameter".into()) };
    match d.symbol(name)? {
        Symbol::Parameter(declared, row) if declared.bits == ty.bits => Ok(copy(result, row, ty.bits)),
        _ => Err(format!("{name} is no parameter of {} bits", ty.bits)),
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |upper, &byte| upper << 8 | u64::from(byte))
}

fn load(d: &mut Decoder, space: Space, ty: Type, count: usize) -> Parsed<Action> {
    if space == Space::Global {
        d.has("nc");
    }
    let results = d.vector(count)?.iter().map(|result| d.relaxed_register(result, ty)).collect::<Parsed<Vec<_>>>()?;
    let size = ty.bits / 8;
    let address = d.address(space, size * count)?;
    let words = size == 4 && results.iter().all(|&(_, bits)| bits == 32);
    Ok(Action::effect(move |registers, memory, active| {
        let addresses = address.of(registers);
        memory.access(space, Intent::Read, &addresses, active, size * count, |lane, bytes| {
            if words {
                for (&(row, _), word) in results.iter().zip(bytes.as_chunks().0) {
                    registers.set(row, 32, lane, u32::from_le_bytes(*word).into());
                }
            } else {
                for (&(row, bits), element) in results.iter().zip(bytes.chunks(size)) {
                    registers.set(row, bits, lane, extend(little_endian(element), ty));
                }
            }
        })
    }))
}

fn store(d: &mut Decoder, space: Space, ty: Type, count: usize) -> Parsed<Action> {
    let size = ty.bits / 8;
    let address = d.address(space, size * count)?;
    let values = d.vector(count)?.iter().map(|value| d.relaxed_value(value, ty)).collect::<Parsed<Vec<_>>>()?;
    Ok(Action::effect(move |registers, memory, active| {
        memory.access(space, Intent::Write, &address.of(registers), active, size * count, |lane, bytes| {
            for (at, &row) in values.iter().enumerate() {
                let value = registers.get(row, ty.bits, lane).to_le_bytes();
                match size {
                    4 => bytes[4 * at..][..4].copy_from_slice(&value[..4]),
                    _ => bytes[size * at..][..size].copy_from_slice(&value[..size]),
                }
            }
        })
    }))
}

fn atomic(d: &mut Decoder, space: Space, ty: Type) -> Parsed<Action> {
    let combine: fn(u64, u64) -> u64 = match (d.one_of(&["and", "or", "xor", "exch", "add"])?, ty.name) {
        _ if space == Space::Local => return Err("local memory has no atomics".into()),
        ("and", "b32" | "b64") => |old, new| old & new,
        ("or", "b32" | "b64") => |old, new| old | new,
        ("xor", "b32" | "b64") => |old, new| old ^ new,
        ("exch", "b32" | "b64") if d.name == "atom" => |_, new| new,
        ("add", "u32" | "s32" | "u64") => u64::wrapping_add,
        _ => return Err(d.unknown()),
    };
    let (result, size) = (if d.name == "atom" { Some(d.destination(ty)?) } else { None }, ty.bits / 8);
    let (address, value) = (d.address(space, size)?, d.source(ty)?);
    Ok(Action::effect(move |registers, memory, active| {
        let addresses = address.of(registers);
        memory.access(space, Intent::Atomic, &addresses, active, size, |lane, bytes| {
            let old = little_endian(bytes);
            bytes.copy_from_slice(&combine(old, registers.get(value, ty.bits, lane)).to_le_bytes()[..size]);
            if let Some(result) = result {
                registers.set(result, ty.bits, lane, old);
            }
        })
    }))
}

fn copy_async(d: &mut Decoder) -> Parsed<Action> {
    d.require("async")?;
    d.needs((7, 0), 80)?;
    let sizes: &[usize] = match d.one_of(&["ca", "cg", "commit_group", "wait_group", "wait_all"])? {
        "ca" => &[4, 8, 16],
        "cg" => &[16],
        name => {
            let (commit, wait) = (name != "wait_group", name != "commit_group");
            let may_remain = if commit { 0 } else { d.immediate()? as usize };
            return Ok(Action::effect(move |_, memory, active| {
                if commit {
                    memory.commit_copies(active);
                }
                if wait {
                    memory.wait_for_copies(active, may_remain);
                }
                Ok(())
            }));
        }
    };
    d.require("shared")?;
    d.require("global")?;
    let size = match d.peek(2) {
        Some(&Operand::Integer(size)) if sizes.contains(&(size as usize)) => size as usize,
        _ => return Err(format!("the size must be one of {sizes:?}")),
    };
    let (to, from) = (d.address(Space::Shared, size)?, d.address(Space::Global, size)?);
    d.next()?;
    let read = if d.peek(0).is_some() { d.source(Type::U32)? } else { d.constant(size as u64, 32) };
    Ok(Action::effect(move |registers, memory, active| {
        let (to, from, read) = (to.of(registers), from.of(registers), registers.read::<u32>(read));
        memory.count_passes(&to, active, size);
        crate::machine::lanes(active).try_for_each(|lane| match read[lane] as usize {
            read if read <= size => memory.start_copy(lane, to[lane], from[lane], size, read),
            read => Err(Finding::undefined(format!("a copy of {size} bytes reads {read}"))),
        })
    }))
}
