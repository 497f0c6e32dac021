//! Instructions that the lanes of a warp carry out together. The layouts are those of the PTX ISA's sections on
//! `ldmatrix` and on the matrix fragments of `mma.m16n8k8` and `mma.m16n8k16`, and for
//! bytes of `mma.m8n8k16` and `mma.m16n8k32`.

use std::array::from_fn;

use half::{bf16, f16};

use super::decoder::Decoder;
use super::syntax::{Parsed, Type};
use crate::machine::{Action, Finding, Intent, Lanes, POISON, Space, lanes};

pub fn decode(d: &mut Decoder) -> Parsed<Action> {
    d.require("sync")?;
    if d.name == "shfl" {
        return shuffle(d);
    }
    d.require("aligned")?;
    d.needs((6, 5), 75)?;
    if d.name == "mma" { multiply(d) } else { load_matrices(d) }
}

pub fn whole_warp(active: u32) -> Result<(), Finding> {
    match active {
        u32::MAX => Ok(()),
        _ => Err(Finding::undefined(format!("divergent warp: only the lanes {active:#010x} reach this instruction"))),
    }
}

fn shuffle(d: &mut Decoder) -> Parsed<Action> {
    d.needs((6, 0), 30)?;
    d.require("b32")?;
    // From a lane, the operand `b`, and the first and last lanes of its segment, to the lane that it reads.
    let source: fn(i32, i32, i32, i32) -> Option<i32> = match d.one_of(&["up", "down", "bfly", "idx"])? {
        "up" => |lane, b, _, bound| Some(lane - b).filter(|&from| from >= bound),
        "down" => |lane, b, _, bound| Some(lane + b).filter(|&from| from <= bound),
        "bfly" => |lane, b, _, bound| Some(lane ^ b).filter(|&from| from <= bound),
        _ => |lane, b, segment, bound| Some((lane & segment) | (b & !segment)).filter(|&from| from <= bound),
    };
    let (result, a) = (d.destination(Type::B32)?, d.source(Type::B32)?);
    let (b, c, members) = (d.source(Type::B32)?, d.source(Type::B32)?, d.source(Type::B32)?);
    Ok(Action::effect(move |registers, memory, active| {
        let (a, b, c) = (registers.read::<u32>(a), registers.read::<i32>(b), registers.read::<i32>(c));
        let (members, mut values) = (registers.read::<u32>(members), [POISON; 32]);
        for lane in lanes(active) {
            let named = members[lane];
            let lane_id = lane as i32;
            if named >> lane & 1 == 0 || named & memory.lanes_in_warp() & !active != 0 {
                let problem = format!("divergent warp: the lanes {active:#010x} shuffle with the mask {named:#010x}");
                return Err(Finding::undefined(problem));
            }
            let segment = c[lane] >> 8 & 31;
            let from = source(lane_id, b[lane] & 31, segment, (lane_id & segment) | (c[lane] & 31 & !segment))
                .unwrap_or(lane_id);
            if (named & active) >> from & 1 == 1 {
                values[lane] = a[from as usize];
            }
        }
        registers.write(result, active, values);
        Ok(())
    }))
}

fn load_matrices(d: &mut Decoder) -> Parsed<Action> {
    ["m8n8", "shared", "b16"].into_iter().try_for_each(|modifier| d.require(modifier))?;
    let (count, transposed) = (usize::from(d.one_of(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0'), d.has("trans"));
    let (results, address) = (d.destinations(count, Type::B32)?, d.address(Space::Shared, 16)?);
    // Each of the first lanes names a row. On sm_75 the others' addresses must be valid too.
    let naming = u32::MAX >> (32 - 8 * count);
    let only_valid = if d.header.sm == 75 { !naming } else { 0 };
    Ok(Action::effect(move |registers, memory, active| {
        whole_warp(active)?;
        let (addresses, mut rows) = (address.of(registers), [[0u16; 8]; 32]);
        memory.access(Space::Shared, Intent::Name, &addresses, only_valid, 16, |_, _| {})?;
        memory.access(Space::Shared, Intent::ReadForWarp, &addresses, naming, 16, |lane, bytes| {
            rows[lane] = from_fn(|at| u16::from_le_bytes([bytes[2 * at], bytes[2 * at + 1]]));
        })?;
        for (&result, matrix) in results.iter().zip(rows.chunks(8)) {
            let element =
                |major: usize, minor: usize| if transposed { matrix[minor][major] } else { matrix[major][minor] };
            let half = |lane: usize, which: usize| u32::from(element(lane / 4, lane % 4 * 2 + which));
            registers.write(result, active, from_fn(|lane| half(lane, 0) | half(lane, 1) << 16));
        }
        Ok(())
    }))
}

/// A register of A holds four neighbours of one row, and one of B four of a column. A group of four lanes has 16.
fn multiply_bytes(d: &mut Decoder, rows: usize, shape_k: usize) -> Parsed<Action> {
    if [d.ty()?, d.ty()?, d.ty()?, d.ty()?].map(|ty| ty.name) != ["s32", "s8", "s8", "s32"] {
        return Err(d.unknown());
    }
    if rows == 16 {
        d.needs((7, 0), 80)?;
    }
    let results = d.destinations(rows / 4, Type::B32)?;
    let a = d.sources(rows / 8 * shape_k / 16, Type::B32)?;
    let b = d.sources(shape_k / 16, Type::B32)?;
    let c = d.sources(rows / 4, Type::B32)?;
    Ok(Action::effect(move |registers, memory, active| {
        whole_warp(active)?;
        let read = |rows: &[_]| rows.iter().map(|&row| registers.read::<u32>(row)).collect::<Vec<_>>();
        let (a, b, c) = (read(&a), read(&b), read(&c));
        let byte = |words: &Lanes<u32>, group: usize, k: usize| {
            i32::from((words[4 * group + k % 16 / 4] >> (k % 4 * 8)) as i8)
        };
        let moved = usize::from(memory.faults.wrong_matrices);
        for (at, &result) in results.iter().enumerate() {
            let sum = |lane: usize| {
                let (row, column) = (lane / 4 + at / 2 * 8, lane % 4 * 2 + at % 2);
                let left = |k: usize| byte(&a[k / 16 * (rows / 8) + row / 8], row % 8, k);
                let products = (0..shape_k).map(|k| left(k) * byte(&b[k / 16], column, k ^ moved));
                products.fold(c[at][lane] as i32, i32::wrapping_add)
            };
            registers.write(result, active, from_fn(sum));
        }
        Ok(())
    }))
}

fn multiply(d: &mut Decoder) -> Parsed<Action> {
    let shape = d.one_of(&["m16n8k8", "m16n8k16", "m8n8k16", "m16n8k32"])?;
    if [d.one_of(&["row", "col"])?, d.one_of(&["row", "col"])?] != ["row", "col"] {
        return Err("the layouts must be .row.col".into());
    }
    let shape_k = match shape {
        "m8n8k16" => return multiply_bytes(d, 8, 16),
        "m16n8k32" => return multiply_bytes(d, 16, 32),
        "m16n8k8" => 8,
        _ => 16,
    };
    // How many elements a register holds, and their values.
    let (packed, unpack): (usize, fn(u32) -> [f32; 2]) =
        match ([d.ty()?, d.ty()?, d.ty()?, d.ty()?].map(|ty| ty.name), shape_k) {
            (["f32", "f16", "f16", "f32"], _) => {
                (2, |bits| [0, 16].map(|by| f16::from_bits((bits >> by) as u16).to_f32()))
            }
            (["f32", "bf16", "bf16", "f32"], _) => {
                d.needs((7, 0), 80)?;
                (2, |bits| [0, 16].map(|by| bf16::from_bits((bits >> by) as u16).to_f32()))
            }
            (["f32", "tf32", "tf32", "f32"], 8) => (1, |bits| [f32::from_bits(bits & !0x1fff), 0.0]),
            _ => return Err(d.unknown()),
        };
    // The four lanes of a group hold this much of K in one register.
    let span = 4 * packed;
    if shape_k > span {
        d.needs((7, 0), 80)?;
    }
    let results = d.destinations(4, Type::F32)?;
    let a = d.sources(2 * shape_k / span, Type::B32)?;
    let b = d.sources(shape_k / span, Type::B32)?;
    let c = d.sources(4, Type::F32)?;
    Ok(Action::effect(move |registers, memory, active| {
        whole_warp(active)?;
        let mut left = [[0f32; 16]; 16];
        let mut right = [[0f32; 8]; 16];
        let mut accumulators = [[0f32; 8]; 16];
        for lane in 0..32 {
            let (group, member) = (lane / 4, lane % 4);
            let elements = |row| unpack(registers.get(row, 32, lane) as u32).into_iter().take(packed);
            for (at, &row) in a.iter().enumerate() {
                for (k, value) in (at / 2 * span + member * packed..).zip(elements(row)) {
                    left[group + at % 2 * 8][k] = value;
                }
            }
            for (at, &row) in b.iter().enumerate() {
                for (k, value) in (at * span + member * packed..).zip(elements(row)) {
                    right[k][group] = value;
                }
            }
            for (at, &row) in c.iter().enumerate() {
                accumulators[group + at / 2 * 8][2 * member + at % 2] =
                    f32::from_bits(registers.get(row, 32, lane) as u32);
            }
        }
        if memory.faults.wrong_matrices {
            right.swap(1, 2);
        }
        for (accumulators, left) in accumulators.iter_mut().zip(&left) {
            for (left, right) in left.iter().zip(&right).take(shape_k) {
                *accumulators = from_fn(|column| accumulators[column] + left * right[column]);
            }
        }
        for (at, &result) in results.iter().enumerate() {
            let values: Lanes<f32> = from_fn(|lane| accumulators[lane / 4 + at / 2 * 8][lane % 4 * 2 + at % 2]);
            registers.write(result, active, values);
        }
        Ok(())
    }))
}
