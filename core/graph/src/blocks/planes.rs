//! How kernels hold codes: 32 along K at a time, which is a *step*, in one word for each bit of a code.
//!
//! A plane has some bits of every code. Byte `b` of one of its words has those of codes `b`, `b + 4` and so on, from
//! the low bits up, so a shift and a mask give four neighbours as bytes.

/// The words of four bytes that the codes of a step become.
pub const STEP_WORDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Planes {
    /// 2, 4 or 8.
    pub low_bits: usize,
    /// 0, 1 or 2.
    pub high_bits: usize,
    pub has_codebook: bool,
}

impl Planes {
    /// Of a step.
    pub fn words(self) -> usize {
        self.low_bits + self.high_bits
    }

    /// The bits that a level needs.
    pub fn level_bits(self) -> usize {
        if self.has_codebook { 8 } else { self.words() }
    }

    /// In a plane of `bits`: which word has the four codes of this number, and how far up.
    #[inline(always)]
    pub fn place(bits: usize, quad: usize) -> (usize, usize) {
        (quad * bits / 8, quad * bits % 8)
    }

    #[inline(always)]
    pub fn mask(bits: usize) -> u32 {
        0x0101_0101 * ((1 << bits) - 1)
    }

    /// The low plane of a step's codes, then the high one, then zeros.
    #[inline]
    pub fn pack(self, codes: &[u8]) -> [u32; STEP_WORDS] {
        let mut words = [0; STEP_WORDS];
        for (number, &quad) in codes.as_chunks().0[..STEP_WORDS].iter().enumerate() {
            let quad = u32::from_le_bytes(quad);
            let (word, shift) = Self::place(self.low_bits, number);
            words[word] |= (quad & Self::mask(self.low_bits)) << shift;
            if self.high_bits > 0 {
                let (word, shift) = Self::place(self.high_bits, number);
                words[self.low_bits + word] |= (quad >> self.low_bits & Self::mask(self.high_bits)) << shift;
            }
        }
        words
    }

    /// The reverse.
    pub fn unpack(self, words: &[u32; STEP_WORDS], codes: &mut [u8]) {
        for (number, quad) in codes.as_chunks_mut().0[..STEP_WORDS].iter_mut().enumerate() {
            let plane = |first: usize, bits: usize| {
                let (word, shift) = Self::place(bits, number);
                if bits == 0 { 0 } else { words[first + word] >> shift & Self::mask(bits) }
            };
            *quad = (plane(0, self.low_bits) | plane(self.low_bits, self.high_bits) << self.low_bits).to_le_bytes();
        }
    }
}
