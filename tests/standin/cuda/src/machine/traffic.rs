//! Counts what a launch moves: bytes from global memory, and passes over the 32 banks of shared memory.

use std::fmt;

use super::{Lanes, lanes};

#[derive(Default)]
pub struct Traffic {
    loaded_bytes: u64,
    passes: u64,
    /// The passes that the same accesses would take with no conflict.
    fewest_passes: u64,
}

impl Traffic {
    pub fn add_loaded(&mut self, bytes: usize) {
        self.loaded_bytes += bytes as u64;
    }

    /// A warp's access goes in parts of up to 128 bytes. Each takes a pass for every distinct word of its busiest bank.
    pub fn add_shared(&mut self, addresses: &Lanes<u64>, active: u32, len: usize) {
        let (words, part) = (len.div_ceil(4) as u64, 32 / len.div_ceil(4));
        for mask in
            (0..32).step_by(part).map(|first| active & (u32::MAX >> (32 - part)) << first).filter(|&mask| mask != 0)
        {
            let mut touched: Vec<u64> =
                lanes(mask).flat_map(|lane| (0..words).map(move |word| addresses[lane] / 4 + word)).collect();
            touched.sort_unstable();
            touched.dedup();
            let mut banks = [0; 32];
            touched.into_iter().for_each(|word| banks[word as usize % 32] += 1);
            self.passes += banks.into_iter().max().unwrap_or(0);
            self.fewest_passes += 1;
        }
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { loaded_bytes, passes, fewest_passes } = self;
        write!(f, "{loaded_bytes} bytes loaded, {passes} passes of shared memory where {fewest_passes} would do")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_distinct_words_of_one_bank_conflict() {
        let passes = |stride: u64, len| {
            let mut traffic = Traffic::default();
            traffic.add_shared(&std::array::from_fn(|lane| lane as u64 * stride), u32::MAX, len);
            (traffic.passes, traffic.fewest_passes)
        };
        assert_eq!([0, 2, 4, 8, 128, 132].map(|stride| passes(stride, 2).0), [1, 1, 1, 2, 32, 1]);
        assert_eq!([16, 128, 144].map(|stride| passes(stride, 16)), [(4, 4), (32, 4), (4, 4)]);
    }
}
