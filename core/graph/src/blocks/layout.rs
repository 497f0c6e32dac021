//! Where each number of a block lies.

use super::BlockFormat::{self, *};

/// Some bits of one byte of a block.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) byte: usize,
    pub(super) shift: usize,
    pub(super) bits: usize,
}

/// The low bits of a number, and those above them.
pub(super) type Number = [Field; 2];

const NONE: Field = field(0, 0, 0);

const fn field(byte: usize, shift: usize, bits: usize) -> Field {
    Field { byte, shift, bits }
}

/// Field `index` of a list from byte `first` on. Each `span` bytes hold a run of fields in their lowest bits, the next
/// run in the bits above, and so on.
#[inline]
fn layered(first: usize, span: usize, bits: usize, index: usize) -> Field {
    let layers = 8 / bits;
    field(first + index / (span * layers) * span + index % span, index / span % layers * bits, bits)
}

impl Field {
    #[inline]
    pub(super) fn mask(self) -> u8 {
        ((1u16 << self.bits) - 1) as u8
    }
}

impl BlockFormat {
    #[inline]
    pub(super) fn d_at(self) -> usize {
        match self {
            Q2K => 80,
            Q3K => 108,
            Q6K => 208,
            _ => 0,
        }
    }

    #[inline]
    pub(super) fn dmin_at(self) -> Option<usize> {
        matches!(self, Q4_1 | Q5_1 | Q2K | Q4K | Q5K).then(|| self.d_at() + 2)
    }

    /// The older formats store what is added, rather than what is taken off.
    #[inline]
    pub(super) fn dmin_flip(self) -> u16 {
        if self.has_group_scales() { 0 } else { 0x8000 }
    }

    #[inline]
    pub(super) fn code(self, weight: usize) -> Number {
        match self {
            Q4_0 | Iq4Nl => [layered(2, 16, 4, weight), NONE],
            Q4_1 => [layered(4, 16, 4, weight), NONE],
            Q5_0 => [layered(6, 16, 4, weight), layered(2, 1, 1, weight)],
            Q5_1 => [layered(8, 16, 4, weight), layered(4, 1, 1, weight)],
            Q8_0 => [field(2 + weight, 0, 8), NONE],
            Q2K => [layered(16, 32, 2, weight), NONE],
            Q3K => [layered(32, 32, 2, weight), layered(0, 32, 1, weight)],
            Q4K => [layered(16, 32, 4, weight), NONE],
            Q5K => [layered(48, 32, 4, weight), layered(16, 32, 1, weight)],
            Q6K => [layered(0, 64, 4, weight), layered(128, 32, 2, weight)],
            Iq4Xs => [layered(8, 16, 4, weight), NONE],
        }
    }

    /// Turns a signed byte into a code.
    #[inline]
    pub(super) fn code_flip(self) -> u8 {
        if self == Q8_0 { 0x80 } else { 0 }
    }

    #[inline]
    pub(super) fn scale(self, group: usize) -> Number {
        match self {
            Q2K => [field(group, 0, 4), NONE],
            Q3K => [layered(96, 8, 4, group), layered(104, 4, 2, group)],
            Q4K | Q5K if group < 4 => [field(4 + group, 0, 6), NONE],
            Q4K | Q5K => [field(8 + group, 0, 4), field(group, 6, 2)],
            Q6K => [field(192 + group, 0, 8), NONE],
            Iq4Xs => [layered(4, 1, 4, group), layered(2, 1, 2, group)],
            _ => [NONE; 2],
        }
    }

    /// What is added to the stored number, wrapping, to give the scale as a signed byte.
    #[inline]
    pub(super) fn scale_bias(self) -> i8 {
        match self {
            Q3K | Iq4Xs => -32,
            _ => i8::from(!self.has_group_scales()),
        }
    }

    /// Of a format with group scales and mins.
    #[inline]
    pub(super) fn min(self, group: usize) -> Number {
        match self {
            Q2K => [field(group, 4, 4), NONE],
            Q4K | Q5K if group < 4 => [field(8 + group, 0, 6), NONE],
            Q4K | Q5K => [field(8 + group, 4, 4), field(4 + group, 6, 2)],
            _ => [NONE; 2],
        }
    }
}
