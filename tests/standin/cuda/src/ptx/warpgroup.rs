//! `wgmma` on halves in shared memory, with accumulators in f32. Each warp computes its own 16 rows.
//!
//! The descriptor's fields, the canonical layouts and that of the accumulators are those of `mma_sm90_desc.hpp` and
//! `mma_traits_sm90_gmma.hpp` in NVIDIA's CUTLASS library.

use half::{bf16, f16};

use super::collective::whole_warp;
use super::decoder::Decoder;
use super::syntax::{Parsed, Type};
use crate::machine::{Accumulators, Action, Finding, Lanes, Memory, POISON, Registers, Row, swizzled};

const K: usize = 16;

pub fn decode(d: &mut Decoder) -> Parsed<Action> {
    if !d.header.is_exact {
        return Err("needs .target sm_90a".into());
    }
    ["sync", "aligned"].into_iter().try_for_each(|modifier| d.require(modifier))?;
    match d.one_of(&["mma_async", "fence", "commit_group", "wait_group"])? {
        "mma_async" => multiply(d),
        "fence" => Ok(together(|_, memory| {
            memory.wgmmas[memory.warp].fenced = true;
            Ok(())
        })),
        "commit_group" => Ok(together(|_, memory| {
            memory.wgmmas[memory.warp].committed_groups += 1;
            Ok(())
        })),
        _ => d
            .immediate()
            .map(|may_remain| together(move |registers, memory| wait(registers, memory, may_remain as usize))),
    }
}

fn together(run: impl Fn(&mut Registers, &mut Memory) -> Result<(), Finding> + Send + Sync + 'static) -> Action {
    Action::effect(move |registers, memory, active| match memory.is_in_warpgroup() {
        true => whole_warp(active).and_then(|()| run(registers, memory)),
        false => Err(Finding::undefined("this warp is in no whole warpgroup".into())),
    })
}

fn wait(registers: &mut Registers, memory: &mut Memory, may_remain: usize) -> Result<(), Finding> {
    let wgmmas = &mut memory.wgmmas[memory.warp];
    let end = wgmmas.committed_groups.saturating_sub(may_remain);
    memory.proxy.end_wgmmas(memory.warp, end);
    for Accumulators { rows, values, .. } in wgmmas.in_flight.extract_if(.., |accumulators| accumulators.group < end) {
        untouched(registers, &rows)?;
        rows.into_iter().zip(values).for_each(|(row, values)| registers.write(row, u32::MAX, values));
        wgmmas.fenced = false;
    }
    Ok(())
}

/// The registers of accumulators that are in flight hold poison, unless something has written them.
fn untouched(registers: &Registers, rows: &[Row]) -> Result<(), Finding> {
    match rows.iter().all(|&row| registers.read::<u32>(row) == [POISON; 32]) {
        true => Ok(()),
        false => {
            Err(Finding::undefined("race: the accumulators of a wgmma were written before it was waited for".into()))
        }
    }
}

/// An operand in shared memory.
#[derive(Clone, Copy)]
struct Matrix {
    descriptor: Row,
    /// Whether it is M- or N-major, and not K-major.
    transposed: bool,
}

impl Matrix {
    /// The whole K of each of `rows` in turn.
    fn read(self, registers: &Registers, memory: &mut Memory, rows: std::ops::Range<u64>) -> Result<Vec<u16>, Finding> {
        let descriptors = registers.read::<u64>(self.descriptor);
        let descriptor = descriptors[0];
        if descriptors != [descriptor; 32] {
            return Err(Finding::undefined("divergent warp: its lanes have different descriptors".into()));
        }
        let [start, leading, stride] = [0, 16, 32].map(|bit| (descriptor >> bit & 0x3fff) << 4);
        let span: u64 = match (descriptor >> 62, descriptor & 0x3fff_c000_c000_c000) {
            (mode @ 1.., 0) => 256 >> mode,
            _ => return Err(Finding::undefined("only swizzled operands with no base offset are modelled".into())),
        };
        let offset = |row: u64, k: u64| match self.transposed {
            false => row / 8 * stride + row % 8 * span + 2 * k,
            true => 2 * row / span * leading + 2 * row % span + k / 8 * stride + k % 8 * span,
        };
        let addresses = rows.flat_map(|row| (0..K as u64).map(move |k| swizzled(start + offset(row, k), span)));
        memory.read_for_wgmma(&addresses.collect::<Vec<_>>())
    }
}

fn multiply(d: &mut Decoder) -> Parsed<Action> {
    let columns = (8..=256).step_by(8).find(|columns| d.has(&format!("m64n{columns}k{K}")));
    let columns: usize = columns.ok_or_else(|| d.unknown())?;
    let widen: fn(u16) -> f32 = match [d.ty()?, d.ty()?, d.ty()?].map(|ty| ty.name) {
        ["f32", "f16", "f16"] => |bits| f16::from_bits(bits).to_f32(),
        ["f32", "bf16", "bf16"] => |bits| bf16::from_bits(bits).to_f32(),
        _ => return Err(d.unknown()),
    };
    let (rows, a, b) = (d.destinations(columns / 2, Type::F32)?, d.source(Type::U64)?, d.source(Type::U64)?);
    let keeps = d.source(Type::PRED)?;
    let [1, 1, trans_a @ (0 | 1), trans_b @ (0 | 1)] = [d.immediate()?, d.immediate()?, d.immediate()?, d.immediate()?]
    else {
        return Err("expected scales of 1, and 0 or 1 for each transposition".into());
    };
    let [a, b] = [(a, trans_a), (b, trans_b)].map(|(descriptor, trans)| Matrix { descriptor, transposed: trans == 1 });
    Ok(together(move |registers, memory| {
        let top = 16 * (memory.warp as u64 % 4);
        let (left, right) = (a.read(registers, memory, top..top + 16)?, b.read(registers, memory, 0..columns as u64)?);
        let [left, right] = [left, right].map(|halves| halves.into_iter().map(widen).collect::<Vec<f32>>());
        let keeps = registers.read::<bool>(keeps);
        let wgmmas = &mut memory.wgmmas[memory.warp];
        let mut values: Vec<Lanes<f32>> =
            match wgmmas.in_flight.iter().position(|accumulators| accumulators.rows == rows) {
                Some(at) => untouched(registers, &rows).map(|()| wgmmas.in_flight.remove(at).values)?,
                None if wgmmas.fenced => {
                    let values = rows.iter().map(|&row| registers.read(row)).collect();
                    rows.iter().for_each(|&row| registers.write(row, u32::MAX, [POISON; 32]));
                    values
                }
                None => {
                    return Err(Finding::undefined(
                        "race: no wgmma.fence comes before the use of these accumulators".into(),
                    ));
                }
            };
        for (at, values) in values.iter_mut().enumerate() {
            for (lane, sum) in values.iter_mut().enumerate() {
                let (row, column) = (lane / 4 + at / 2 % 2 * 8, at / 4 * 8 + lane % 4 * 2 + at % 2);
                let terms = left[row * K..][..K].iter().zip(&right[column * K..][..K]);
                *sum = terms.fold(if keeps[lane] { *sum } else { 0.0 }, |sum, (x, y)| sum + x * y);
            }
        }
        wgmmas.in_flight.push(Accumulators { rows: rows.clone(), values, group: wgmmas.committed_groups });
        Ok(())
    }))
}
