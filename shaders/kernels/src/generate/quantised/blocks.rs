//! Reads GGUF's blocks as `weights/blocks.rs` has packed them.

use std::ops::Range;

use tensorweft_compiler::{Access, View};
use tensorweft_graph::{BlockFormat, CODEBOOK, Planes, STEP_WORDS, dims};

use crate::generate::context::Context;
use crate::generate::matrix::{Matrix, Quad, Strided};
use crate::ir::Val;
use crate::library::dtypes::{from_half, small_to_float};
use crate::weights::blocks::Parts;
use crate::weights::packed;

/// The columns that are read together.
#[derive(Clone, Copy)]
pub(super) enum Columns<'b> {
    One(Val<'b>),
    Four(Val<'b>),
}

impl<'b> Columns<'b> {
    pub(super) fn of(self, matrix: &Strided<'b>, row: Val<'b>) -> Quad<'b> {
        match self {
            Self::One(column) => vec![matrix.value(row, column)],
            Self::Four(column) => matrix.quad(row, column),
        }
    }
}

#[derive(Clone)]
pub(super) struct Blocks<'b> {
    pub(super) format: BlockFormat,
    high: Strided<'b>,
    halves: Strided<'b>,
    scales: Strided<'b>,
    mins: Strided<'b>,
}

impl<'b> Blocks<'b> {
    pub(super) fn new(cx: &Context<'b>, format: BlockFormat) -> Self {
        let [k, n] = packed::extent(&cx.kernel.work);
        let (parts, pitch) = (Parts::of(format, k), n.next_multiple_of(4));
        let part = |rows: Range<usize>| {
            let view = View { offset: (rows.start * pitch).into(), ..View::dense(&dims(&[rows.len(), pitch])) };
            Strided::new(cx, &Access { buffer: cx.kernel.work.operands()[1].buffer, view }, cx.b.u32(0))
        };
        Self {
            format,
            high: part(parts.high),
            halves: part(parts.halves),
            scales: part(parts.scales),
            mins: part(parts.mins),
        }
    }

    /// Whether the low plane alone does not give the levels. Kernels then see words of four bytes.
    pub(super) fn expands(&self) -> bool {
        self.format.planes().level_bits() != self.format.planes().low_bits
    }

    /// The levels of weights `4 · quad` and on, as bytes.
    pub(super) fn levels(&self, low: &Strided<'b>, quad: Val<'b>, columns: Columns<'b>) -> Quad<'b> {
        let fields = |plane: &Strided<'b>, bits: usize| {
            let position = quad * bits as u32;
            let field = |word: Val<'b>| (word >> (position % 8)) & Planes::mask(bits);
            columns.of(plane, position / 8).into_iter().map(field).collect::<Quad<'b>>()
        };
        let Planes { low_bits, high_bits, .. } = self.format.planes();
        self.join(fields(low, low_bits), (high_bits > 0).then(|| fields(&self.high, high_bits)))
    }

    /// The same for a whole step, each word of which is loaded once.
    pub(super) fn step_levels(&self, low: &Strided<'b>, step: Val<'b>, column: Val<'b>) -> Vec<Quad<'b>> {
        let Planes { low_bits, high_bits, .. } = self.format.planes();
        let load = |plane: &Strided<'b>, bits: usize| plane.quads_down(step * bits as u32, column, bits as u32);
        let (low, high) = (load(low, low_bits), load(&self.high, high_bits));
        let fields = |words: &[Quad<'b>], bits: usize, quad: usize| {
            let (word, shift) = Planes::place(bits, quad);
            words[word].iter().map(|&word| (word >> shift as u32) & Planes::mask(bits)).collect::<Quad<'b>>()
        };
        let levels =
            |quad| self.join(fields(&low, low_bits, quad), (high_bits > 0).then(|| fields(&high, high_bits, quad)));
        (0..STEP_WORDS).map(levels).collect()
    }

    fn join(&self, low: Quad<'b>, high: Option<Quad<'b>>) -> Quad<'b> {
        let low_bits = self.format.planes().low_bits as u32;
        match high {
            Some(high) => low.into_iter().zip(high).map(|(low, high)| low | (high << low_bits)).collect(),
            None => low.into_iter().map(looked_up).collect(),
        }
    }

    /// The zero points and the scales at `k`. A zero point is a `U32` where the format has no mins.
    pub(super) fn parameters(&self, k: Val<'b>, columns: Columns<'b>) -> [Quad<'b>; 2] {
        let format = self.format;
        let halves = columns.of(&self.halves, k / format.weights() as u32);
        let group = k / format.group() as u32;
        let times_group_byte = |half: &dyn Fn(Val<'b>) -> Val<'b>, bytes: &Strided<'b>, bias: f32| -> Quad<'b> {
            let of_block = halves.iter().map(|&word| from_half(half(word)));
            if !format.has_group_scales() {
                return of_block.collect();
            }
            let of_group = |word: Val<'b>| small_to_float((word >> (group % 4 * 8)) & 0xff) - bias;
            of_block.zip(columns.of(bytes, group / 4)).map(|(half, word)| half * of_group(word)).collect()
        };
        let scales = times_group_byte(&|word| word & 0xffff, &self.scales, 128.0);
        if !format.has_mins() {
            return [vec![k.like(format.zero().into()); scales.len()], scales];
        }
        let mins = times_group_byte(&|word| word >> 16, &self.mins, 0.0);
        // Only outside the matrix is a scale zero.
        let zero = |(min, &scale): (Val<'b>, &Val<'b>)| scale.abs().above(0.0).select(min / scale, 0.0);
        [mins.into_iter().zip(&scales).map(zero).collect(), scales]
    }
}

/// The [`CODEBOOK`]'s levels for four codes.
fn looked_up(codes: Val<'_>) -> Val<'_> {
    let table = [0, 1, 2, 3].map(|word| codes.builder.u32(u32::from_le_bytes(CODEBOOK.as_chunks().0[word])));
    let level = |byte: u32| {
        let code = codes >> (8 * byte);
        let is_odd = (code & 4).above(0);
        let word = (code & 8).above(0).select(is_odd.select(table[3], table[2]), is_odd.select(table[1], table[0]));
        ((word >> ((code & 3) * 8)) & 0xff) << (8 * byte)
    };
    level(0) | level(1) | level(2) | level(3)
}
