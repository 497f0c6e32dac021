//! `D = A × B + C` over 16 × 16 matrices that lie across a wave.
//!
//! Where each element lies follows the formulas of AMD's Matrix Instruction Calculator, for CDNA and for RDNA 3.
//! gfx90a takes subnormal halves for zero.

use half::{bf16, f16};

use crate::block::{Meeting, Words};
use crate::devices::current_card;
use crate::settings::{Fault, SETTINGS};

/// A lane, and a position among its values.
type Place = (usize, usize);

/// Where `A[i][k]` lies, and so does `B[k][i]`; then where `C[i][j]` and `D[i][j]` do.
type Layout = [fn(usize, usize) -> Place; 2];

/// A lane has four neighbours along k, and four rows of one column of the result.
const MFMA: Layout = [|i, k| (16 * (k / 4) + i, k % 4), |i, j| (16 * (i / 4) + j, i % 4)];

/// A lane has a whole row of an operand. A register has two rows of the result, one in each half of the wave.
const WMMA: Layout = [|i, k| (i, k), |i, j| (16 * (i % 2) + j, i / 2)];

/// From each lane's A, B and C, its D.
pub fn multiply(instruction: Meeting, lanes: &[[Words; 3]]) -> Result<Vec<Words>, String> {
    let is_mfma = !matches!(instruction, Meeting::WmmaF16 | Meeting::WmmaBf16 | Meeting::WmmaI8);
    if !is_mfma && (0..16).any(|lane| lanes[lane][..2] != lanes[lane + 16][..2]) {
        return Err("the two halves of a wave give WMMA different operands".into());
    }
    let [operand_at, result_at] = if is_mfma { MFMA } else { WMMA };
    match instruction {
        Meeting::MfmaI8 | Meeting::WmmaI8 => return Ok(multiply_bytes([operand_at, result_at], 16, lanes)),
        Meeting::MfmaI8K32 => return Ok(multiply_bytes([|i, k| (16 * (k / 8) + i, k % 8), result_at], 32, lanes)),
        _ => {}
    }
    let flushes = current_card().is_ok_and(|card| card.gfx == "gfx90a");
    let element = |operand: usize, (lane, position): Place| {
        let bits = (lanes[lane][operand][position / 2] >> (16 * (position % 2))) as u16;
        match instruction {
            Meeting::MfmaF16 if flushes && bits & 0x7c00 == 0 => 0.0,
            Meeting::MfmaBf16 if flushes && bits & 0x7f80 == 0 => 0.0,
            Meeting::MfmaF16 | Meeting::WmmaF16 => f16::from_bits(bits).to_f32(),
            _ => bf16::from_bits(bits).to_f32(),
        }
    };
    let at = |operand: usize, i: usize, k: usize| match instruction {
        Meeting::MfmaF32 if k < 4 => f32::from_bits(lanes[16 * k + i][operand][0]),
        Meeting::MfmaF32 => 0.0,
        _ => element(operand, operand_at(i, k)),
    };
    let [a, b]: [[[f32; 16]; 16]; 2] =
        [0, 1].map(|operand| std::array::from_fn(|i| std::array::from_fn(|k| at(operand, i, k))));
    let (mut results, transposed) = (vec![Words::default(); lanes.len()], SETTINGS.fault == Some(Fault::WrongMatrices));
    for (i, row) in a.iter().enumerate() {
        for (j, column) in b.iter().enumerate() {
            let (lane, register) = if transposed { result_at(j, i) } else { result_at(i, j) };
            let sum = row.iter().zip(column).fold(f32::from_bits(lanes[lane][2][register]), |sum, (x, y)| sum + x * y);
            results[lane][register] = sum.to_bits();
        }
    }
    Ok(results)
}

/// Of signed bytes, with accumulators that wrap.
fn multiply_bytes([operand_at, result_at]: Layout, shape_k: usize, lanes: &[[Words; 3]]) -> Vec<Words> {
    let byte = |operand: usize, (lane, position): Place| {
        i32::from((lanes[lane][operand][position / 4] >> (8 * (position % 4))) as i8)
    };
    let (mut results, transposed) = (vec![Words::default(); lanes.len()], SETTINGS.fault == Some(Fault::WrongMatrices));
    for (i, j) in (0..16).flat_map(|i| (0..16).map(move |j| (i, j))) {
        let (lane, register) = if transposed { result_at(j, i) } else { result_at(i, j) };
        let products = (0..shape_k).map(|k| byte(0, operand_at(i, k)) * byte(1, operand_at(j, k)));
        results[lane][register] = products.fold(lanes[lane][2][register] as i32, i32::wrapping_add) as u32;
    }
    results
}
