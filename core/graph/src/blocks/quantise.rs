//! Rounds floats to Q8_0 or Q4_0, with the results of ggml's own rounding.

use half::f16;

use super::{BlockFormat, UnpackedBlock};

impl BlockFormat {
    /// Appends the blocks of `weights`, which are whole ones. Only Q8_0 and Q4_0 can be made.
    pub fn quantise(self, weights: &[f32], out: &mut Vec<u8>) {
        let mut block = UnpackedBlock::new(self);
        for weights in weights.as_chunks::<32>().0 {
            // As bits, a NaN is the greatest, and so reaches the scale.
            let size = weights.iter().fold(0, |size, weight| size.max(weight.abs().to_bits()));
            let peak = weights.iter().copied().find(|weight| weight.abs().to_bits() == size).unwrap_or(0.0);
            let d = match self {
                Self::Q8_0 => peak.abs() / 127.0,
                // The peak takes the level that has no opposite.
                Self::Q4_0 => peak / -8.0,
                _ => unreachable!("{self:?} is only read"),
            };
            let inverse = if d == 0.0 { 0.0 } else { d.recip() };
            for (code, weight) in block.codes_mut().iter_mut().zip(weights) {
                let level = weight * inverse;
                *code = match self {
                    Self::Q8_0 => ((level + 0.5f32.next_down().copysign(level)) as i32 + 128) as u8,
                    _ => ((level + 8.5) as u8).min(15),
                };
            }
            block.d = f16::from_f32(d);
            let start = out.len();
            out.resize(start + self.bytes(), 0);
            block.write(&mut out[start..]);
        }
    }
}
