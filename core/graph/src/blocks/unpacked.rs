//! A block with a byte for each of its numbers.

use half::f16;

use super::layout::{Field, Number};
use super::{BlockFormat, CODEBOOK};

const LOWEST_BITS: u64 = 0x0101_0101_0101_0101;

/// A format uses as much of each array as it needs.
#[derive(Clone)]
pub struct UnpackedBlock {
    pub format: BlockFormat,
    /// Eight in each.
    codes: [u64; 32],
    pub d: f16,
    pub dmin: f16,
    pub scales: [i8; 16],
    pub mins: [u8; 16],
}

#[inline]
fn number(block: &[u8], [low, high]: Number) -> u8 {
    let value = |field: Field| u16::from(block[field.byte] >> field.shift & field.mask());
    (value(low) | value(high) << low.bits) as u8
}

fn put(block: &mut [u8], [low, high]: Number, value: u8) {
    block[low.byte] |= (value & low.mask()) << low.shift;
    block[high.byte] |= ((u16::from(value) >> low.bits) as u8 & high.mask()) << high.shift;
}

/// The fields of eight weights that lie in neighbouring bytes, from `first` on.
#[inline]
fn across_bytes(block: &[u8], first: Field) -> u64 {
    let bytes: u64 = bytemuck::pod_read_unaligned(&block[first.byte..][..8]);
    bytes >> first.shift & (LOWEST_BITS * u64::from(first.mask()))
}

/// Each bit of `byte` in a byte of its own.
#[inline]
fn within_byte(byte: u8) -> u64 {
    let picked = (u64::from(byte) * LOWEST_BITS) & 0x8040_2010_0804_0201;
    (picked + 0x7f * LOWEST_BITS) >> 7 & LOWEST_BITS
}

impl UnpackedBlock {
    pub fn new(format: BlockFormat) -> Self {
        Self { format, codes: [0; 32], d: f16::ZERO, dmin: f16::ZERO, scales: [1; 16], mins: [1; 16] }
    }

    pub fn groups(&self) -> usize {
        self.format.weights() / self.format.group()
    }

    pub fn codes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.codes)[..self.format.weights()]
    }

    pub fn codes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::bytes_of_mut(&mut self.codes)[..self.format.weights()]
    }

    /// Takes the numbers of `block`.
    #[inline]
    pub fn read(&mut self, block: &[u8]) {
        let format = self.format;
        let half = |at: usize| u16::from_le_bytes([block[at], block[at + 1]]);
        self.d = f16::from_bits(half(format.d_at()));
        self.dmin = f16::from_bits(format.dmin_at().map_or(0, |at| half(at) ^ format.dmin_flip()));
        if format.has_group_scales() {
            for group in 0..self.groups() {
                self.scales[group] = (number(block, format.scale(group)) as i8).wrapping_add(format.scale_bias());
                self.mins[group] = number(block, format.min(group));
            }
        }
        let flip = LOWEST_BITS * u64::from(format.code_flip());
        for (at, codes) in self.codes[..format.weights() / 8].iter_mut().enumerate() {
            let [low, high] = format.code(8 * at);
            let upper = match high.bits {
                0 => 0,
                _ if format.has_group_scales() => across_bytes(block, high),
                _ => within_byte(block[high.byte]),
            };
            *codes = (across_bytes(block, low) | upper << low.bits) ^ flip;
        }
    }

    /// The reverse.
    pub fn write(&self, block: &mut [u8]) {
        let format = self.format;
        block.fill(0);
        block[format.d_at()..][..2].copy_from_slice(&self.d.to_le_bytes());
        if let Some(at) = format.dmin_at() {
            block[at..][..2].copy_from_slice(&(self.dmin.to_bits() ^ format.dmin_flip()).to_le_bytes());
        }
        for group in 0..self.groups() {
            put(block, format.scale(group), self.scales[group].wrapping_sub(format.scale_bias()) as u8);
            put(block, format.min(group), self.mins[group]);
        }
        let flip = LOWEST_BITS * u64::from(format.code_flip());
        for (at, &codes) in self.codes[..format.weights() / 8].iter().enumerate() {
            let [low, high] = format.code(8 * at);
            if high.bits == 0 {
                let bytes = &mut block[low.byte..][..8];
                let before: u64 = bytemuck::pod_read_unaligned(bytes);
                bytes.copy_from_slice(&(before | (codes ^ flip) << low.shift).to_le_bytes());
                continue;
            }
            (8 * at..).zip(codes.to_le_bytes()).for_each(|(weight, code)| put(block, format.code(weight), code));
        }
    }

    /// Writes its weights.
    #[inline(always)]
    pub fn dequantise(&self, out: &mut [f32]) {
        let format = self.format;
        let (d, dmin) = (self.d.to_f32(), self.dmin.to_f32());
        let (zero, has_codebook) = (i32::from(format.zero()), format.planes().has_codebook);
        let sixteens = self.codes().as_chunks::<16>().0.iter().zip(out.as_chunks_mut::<16>().0);
        for (at, (&codes, out)) in sixteens.enumerate() {
            let group = at * 16 / format.group();
            let scale = d * f32::from(self.scales[group]);
            let offset = if format.has_mins() { dmin * f32::from(self.mins[group]) } else { 0.0 };
            let levels = if has_codebook { codes.map(|code| CODEBOOK[usize::from(code & 15)]) } else { codes };
            for (out, level) in out.iter_mut().zip(levels) {
                *out = scale * (i32::from(level) - zero) as f32 - offset;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bit_of_a_block_is_read_and_written_back() {
        for format in BlockFormat::ALL {
            let (mut unpacked, mut again) = (UnpackedBlock::new(format), vec![0; format.bytes()]);
            for bit in 0..8 * format.bytes() {
                let mut block = vec![0; format.bytes()];
                block[bit / 8] = 1 << (bit % 8);
                unpacked.read(&block);
                unpacked.write(&mut again);
                assert_eq!(again, block, "{format:?}");
            }
        }
    }
}
