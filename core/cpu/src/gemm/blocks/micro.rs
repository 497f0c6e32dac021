//! The micro-kernel: one panel, times any number of rows.

#![allow(unsafe_code)]

use tensorweft_graph::{CODEBOOK, Planes, STEP_WORDS};

use super::{BlockWeights, Record, STEP, panel_width, vectors};
use crate::block::CACHE_LINE;
use crate::simd::Simd;

/// The most vectors across a panel.
const VECTORS: usize = 2;
/// Rows that are taken together, so that their chains of dots overlap.
const ROWS: usize = 4;
/// How far ahead of its reads the panel is prefetched, in bytes.
const PREFETCH_DISTANCE: usize = 4096;

/// How four products are added to a lane: in one instruction, or exactly whatever the levels. Any other number is how
/// many pairs of products an i16 can hold.
const FUSED: usize = usize::MAX;
const WIDE: usize = 0;

fn dot_of<S: Simd>(simd: S, weights: &BlockWeights) -> usize {
    match weights.coding.planes.level_bits() {
        _ if simd.has_fused_dot() => FUSED,
        bits if bits == 8 || !S::ADDS_PAIRS => WIDE,
        _ if weights.coding.group < STEP => 2,
        5 => 4,
        _ => 8,
    }
}

/// What the kernel's dot takes off each level.
pub(super) fn dot_lowers<S: Simd>(simd: S, weights: &BlockWeights) -> i32 {
    match dot_of(simd, weights) {
        FUSED => S::FUSED_DOT_LOWERS,
        WIDE => S::WIDE_DOT_LOWERS,
        _ => 0,
    }
}

/// A step of a panel, by vector.
struct Step<S: Simd> {
    levels: [[S::Vector; STEP_WORDS]; VECTORS],
    /// By group.
    scales: [[S::Vector; VECTORS]; 2],
    negated_mins: [[S::Vector; VECTORS]; 2],
}

impl BlockWeights {
    /// Adds to each row of `sums`, which are `pitch` apart, the product of a row of activations and `panel`. `records`
    /// has the first step of all `rows`, then the second, and so on.
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        panel: usize,
        (records, rows): (&[Record], usize),
        sums: &mut [f32],
        pitch: usize,
    ) {
        assert!(records.len() == rows * self.k / STEP && (rows - 1) * pitch + panel_width::<S>() <= sums.len());
        let job = Job { weights: self, bytes: self.panel(panel), records, rows, sums: sums.as_mut_ptr(), pitch };
        macro_rules! run {
            ($run:ident, $dot:expr, $groups:literal) => {
                match self.coding.has_mins {
                    true => simd.$run(
                        #[inline(always)]
                        || job.run::<S, { $dot }, $groups, true>(simd),
                    ),
                    false => simd.$run(
                        #[inline(always)]
                        || job.run::<S, { $dot }, $groups, false>(simd),
                    ),
                }
            };
        }
        match (dot_of(simd, self), STEP / self.coding.group) {
            (FUSED, 1) if S::MAY_FUSE_DOT => run!(run_fused, FUSED, 1),
            (FUSED, _) if S::MAY_FUSE_DOT => run!(run_fused, FUSED, 2),
            (2, _) if S::ADDS_PAIRS => run!(run, 2, 2),
            (4, _) if S::ADDS_PAIRS => run!(run, 4, 1),
            (8, _) if S::ADDS_PAIRS => run!(run, 8, 1),
            (_, 2) if !S::ADDS_PAIRS => run!(run, WIDE, 2),
            _ => run!(run, WIDE, 1),
        }
    }
}

#[derive(Clone, Copy)]
struct Job<'a> {
    weights: &'a BlockWeights,
    /// What is left of the panel.
    bytes: &'a [u8],
    records: &'a [Record],
    rows: usize,
    /// Valid for a panel's width in each row.
    sums: *mut f32,
    pitch: usize,
}

impl<'a> Job<'a> {
    #[inline(always)]
    fn run<S: Simd, const DOT: usize, const GROUPS: usize, const MINS: bool>(mut self, simd: S) {
        let coding = self.weights.coding;
        let zero = simd.splat(0.0);
        let (mut d, mut negated_dmin) = ([zero; VECTORS], [zero; VECTORS]);
        let mut left_in_span = 0;
        for records in self.records.chunks_exact(self.rows) {
            if left_in_span == 0 {
                left_in_span = coding.span;
                d = self.floats(simd);
                if MINS {
                    negated_dmin = self.floats(simd);
                    (0..vectors::<S>()).for_each(|at| negated_dmin[at] = simd.sub(zero, negated_dmin[at]));
                }
            }
            left_in_span -= 1;
            let (mut scales, mut negated_mins) = ([d; 2], [negated_dmin; 2]);
            if GROUPS > 1 || coding.has_group_scales {
                for group in 0..GROUPS {
                    scales[group] = self.times_bytes(simd, d, 128.0);
                    if MINS {
                        negated_mins[group] = self.times_bytes(simd, negated_dmin, 0.0);
                    }
                }
            }
            let levels = match coding.planes {
                Planes { low_bits: 8, .. } if DOT == FUSED || DOT == WIDE => self.levels::<S, 8, 0, false>(simd),
                Planes { has_codebook: true, .. } if DOT == FUSED || DOT == WIDE => self.levels::<S, 4, 0, true>(simd),
                Planes { low_bits: 2, high_bits: 0, .. } => self.levels::<S, 2, 0, false>(simd),
                Planes { low_bits: 2, .. } if GROUPS > 1 => self.levels::<S, 2, 1, false>(simd),
                _ if GROUPS > 1 => self.levels::<S, 4, 2, false>(simd),
                Planes { high_bits: 0, .. } => self.levels::<S, 4, 0, false>(simd),
                _ => self.levels::<S, 4, 1, false>(simd),
            };
            let step = Step::<S> { levels, scales, negated_mins };
            let (bunches, rest) = records.as_chunks::<ROWS>();
            let mut sums = self.sums;
            for records in bunches {
                // SAFETY: `multiply` has checked that each row has room for a panel, and chosen the dot.
                unsafe { step.add::<ROWS, DOT, GROUPS, MINS>(simd, records, sums, self.pitch) };
                sums = sums.wrapping_add(ROWS * self.pitch);
            }
            for record in rest {
                // SAFETY: as above.
                unsafe { step.add::<1, DOT, GROUPS, MINS>(simd, std::array::from_ref(record), sums, self.pitch) };
                sums = sums.wrapping_add(self.pitch);
            }
        }
    }

    /// The next `len` bytes for each column.
    #[inline(always)]
    fn take<S: Simd>(&mut self, simd: S, len: usize) -> &'a [u8] {
        let (taken, rest) = self.bytes.split_at(len * panel_width::<S>());
        for line in 0..taken.len().div_ceil(CACHE_LINE) {
            simd.prefetch(taken.as_ptr().wrapping_add(PREFETCH_DISTANCE + line * CACHE_LINE).cast());
        }
        self.bytes = rest;
        taken
    }

    #[inline(always)]
    fn floats<S: Simd>(&mut self, simd: S) -> [S::Vector; VECTORS] {
        let mut floats = [simd.splat(0.0); VECTORS];
        if self.weights.coding.d_bytes == size_of::<u16>() {
            let halves: &[u16] = bytemuck::cast_slice(self.take(simd, size_of::<u16>()));
            for at in 0..vectors::<S>() {
                floats[at] = simd.read_halves(&halves[at * S::LANES..]);
            }
        } else {
            let stored = self.take(simd, size_of::<f32>());
            for (at, float) in floats[..vectors::<S>()].iter_mut().enumerate() {
                *float = vector_at(simd, stored, at);
            }
        }
        floats
    }

    /// `factors` times the next bytes, which are less `bias` first.
    #[inline(always)]
    fn times_bytes<S: Simd>(&mut self, simd: S, mut factors: [S::Vector; VECTORS], bias: f32) -> [S::Vector; VECTORS] {
        let bytes = self.take(simd, 1);
        for at in 0..vectors::<S>() {
            let numbers = simd.word_to_float(simd.read_bytes(&bytes[at * S::LANES..], 0));
            factors[at] = simd.mul(factors[at], simd.sub(numbers, simd.splat(bias)));
        }
        factors
    }

    #[inline(always)]
    fn levels<S: Simd, const LOW: usize, const HIGH: usize, const LOOKS_UP: bool>(
        &mut self,
        simd: S,
    ) -> [[S::Vector; STEP_WORDS]; VECTORS] {
        let planes = self.take(simd, size_of::<u32>() * (LOW + HIGH));
        let mut levels = [[simd.splat(0.0); STEP_WORDS]; VECTORS];
        for (at, levels) in levels[..vectors::<S>()].iter_mut().enumerate() {
            for (quad, level) in levels.iter_mut().enumerate() {
                let (word, shift) = Planes::place(LOW, quad);
                *level = vector_at(simd, planes, word * vectors::<S>() + at);
                if LOW < 8 {
                    *level = simd.field(*level, shift as u32, Planes::mask(LOW));
                }
                if HIGH > 0 {
                    let (word, shift) = Planes::place(HIGH, quad);
                    let high = vector_at(simd, planes, (LOW + word) * vectors::<S>() + at);
                    *level = simd.with_field(*level, high, LOW as i32 - shift as i32, Planes::mask(HIGH) << LOW);
                }
                if LOOKS_UP {
                    *level = simd.look_up(&CODEBOOK, *level);
                }
            }
        }
        levels
    }
}

#[inline(always)]
fn vector_at<S: Simd>(simd: S, bytes: &[u8], number: usize) -> S::Vector {
    let len = S::LANES * size_of::<f32>();
    let lanes = &bytes[number * len..][..len];
    // SAFETY: the slice has that many floats, and a load needs no alignment.
    unsafe { simd.load(lanes.as_ptr().cast(), S::LANES) }
}

#[inline(always)]
fn splat_word<S: Simd>(simd: S, word: u32) -> S::Vector {
    simd.splat(f32::from_bits(word))
}

impl<S: Simd> Step<S> {
    /// # Safety
    /// `N` rows from `sums` on have a panel's width each, and `DOT` is `FUSED` only where the processor has that.
    #[inline(always)]
    unsafe fn add<const N: usize, const DOT: usize, const GROUPS: usize, const MINS: bool>(
        &self,
        simd: S,
        records: &[Record; N],
        sums: *mut f32,
        pitch: usize,
    ) {
        let zero = simd.splat(0.0);
        let quads = STEP_WORDS / GROUPS;
        let mut products = [[zero; VECTORS]; N];
        for group in 0..GROUPS {
            let (mut dots, mut pairs) = ([[zero; VECTORS]; N], [[zero; VECTORS]; N]);
            let adds_pairs = DOT != FUSED && DOT != WIDE;
            if !adds_pairs {
                (0..N).for_each(|row| dots[row] = [splat_word(simd, records[row].starts[group]); VECTORS]);
            }
            for quad in group * quads..(group + 1) * quads {
                for row in 0..N {
                    let x = splat_word(simd, records[row].bytes[quad]);
                    for at in 0..vectors::<S>() {
                        let (dot, pair, level) = (&mut dots[row][at], &mut pairs[row][at], self.levels[at][quad]);
                        match DOT {
                            // SAFETY: the caller vouches for it.
                            FUSED => *dot = unsafe { simd.fused_dot(*dot, level, x) },
                            WIDE => *dot = simd.wide_dot(*dot, level, x),
                            _ => *pair = simd.add_pairs(*pair, level, x),
                        }
                        if adds_pairs && (quad + 1).is_multiple_of(DOT) {
                            let is_first = quad < group * quads + DOT;
                            let before = if is_first { splat_word(simd, records[row].starts[group]) } else { *dot };
                            *dot = simd.add_widened(before, std::mem::replace(pair, zero));
                        }
                    }
                }
            }
            for row in 0..N {
                for at in 0..vectors::<S>() {
                    let (dot, scale) = (simd.word_to_float(dots[row][at]), self.scales[group][at]);
                    let product = &mut products[row][at];
                    *product = if group == 0 { simd.mul(dot, scale) } else { simd.mul_add(dot, scale, *product) };
                }
            }
        }
        for (row, record) in records.iter().enumerate() {
            for (at, &product) in products[row][..vectors::<S>()].iter().enumerate() {
                let place = sums.wrapping_add(row * pitch + at * S::LANES);
                // SAFETY: the caller vouches for the row.
                let mut sum = simd.mul_add(product, simd.splat(record.scale), unsafe { simd.load(place, S::LANES) });
                for group in 0..if MINS { GROUPS } else { 0 } {
                    sum = simd.mul_add(self.negated_mins[group][at], simd.splat(record.sums[group]), sum);
                }
                // SAFETY: as above.
                unsafe { simd.store(place, sum, S::LANES) };
            }
        }
    }
}
