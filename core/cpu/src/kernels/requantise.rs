//! The usual epilogue inside a quantised region, from floats to bytes in one loop: a quantisation, and then perhaps
//! the sum with other bytes and a second one. Each node rounds as it would on its own.

#![allow(unsafe_code)]

use tensorweft_compiler::{BufferId, Expr, Term, View};
use tensorweft_graph::{DType, MapOp, Result, Sizes};

use crate::context::Context;
use crate::interpreter::Tile;
use crate::simd::{Quad, Simd};
use crate::strided::Strided;

pub struct Requantise {
    first: Quantiser,
    sum: Option<Sum>,
    output: Strided,
    /// Whether the output has the s8-to-u8 shift.
    shifted: bool,
}

/// Floats to quantised values. They are counted from the zero point, and an earlier clamp narrows their bounds.
#[derive(Clone, Copy)]
struct Quantiser {
    scale: f32,
    inverse: f32,
    zero: f32,
    low: f32,
    high: f32,
}

struct Sum {
    buffer: BufferId,
    view: Strided,
    /// Makes the other bytes unsigned. Their zero point has moved with them.
    flip: u8,
    scale: f32,
    zero: f32,
    last: Quantiser,
}

impl Requantise {
    /// `None` for an epilogue of another form.
    pub fn new(epilogue: &Expr, output: &View, sizes: &Sizes) -> Result<Option<Self>> {
        let (pattern, output) = (Pattern(epilogue), Strided::new(output, sizes)?);
        let Some((last, inner)) = pattern.quantised(epilogue.nodes.len() - 1).filter(|_| output.column_stride == 1)
        else {
            return Ok(None);
        };
        if epilogue.nodes[inner].term == Term::Result {
            return Ok(Some(Self { first: last, sum: None, output, shifted: false }));
        }
        let addends = pattern.map(inner, MapOp::Add).into_iter().flat_map(|[a, b]| [[a, b], [b, a]]);
        for (main, other) in addends.filter_map(|[a, b]| pattern.dequantised(a).zip(pattern.dequantised(b))) {
            if let (Some((first, result)), Term::Load(access)) =
                (pattern.quantised(main.0), &epilogue.nodes[other.0].term)
                && epilogue.nodes[result].term == Term::Result
                && main.1 == [first.scale, first.zero]
                && let view = Strided::new(&access.view, sizes)?
                && view.column_stride == 1
            {
                let flip = if epilogue.nodes[other.0].dtype == DType::I8 { 0x80 } else { 0 };
                let [scale, zero] = [other.1[0], other.1[1] + f32::from(flip)];
                let sum = Sum { buffer: access.buffer, view, flip, scale, zero, last };
                return Ok(Some(Self { first, sum: Some(sum), output, shifted: false }));
            }
        }
        Ok(None)
    }

    /// Follows the choice of [`super::s8_to_u8::shifted_buffers`].
    pub fn with_u8_shift(mut self, output: BufferId, shifted: &[bool]) -> Self {
        self.shifted = shifted[output.0];
        self.sum.iter_mut().filter(|sum| shifted[sum.buffer.0]).for_each(|sum| sum.flip = 0);
        self
    }

    /// Prefetches the other bytes of a sum.
    pub fn prefetch<S: Simd>(&self, context: &Context<S>, tile: &Tile) {
        if let Some(Sum { buffer, view, .. }) = &self.sum {
            view.each_line(context.read(*buffer).as_ptr(), 1, tile, |line| context.simd.prefetch(line));
        }
    }

    /// No two tasks of a kernel may store the same position.
    pub fn store<S: Simd>(&self, context: &Context<S>, tile: &Tile, results: &[f32]) {
        // Adding the large number leaves a small integer in the low bits.
        let simd = context.simd;
        let first = self.first;
        let offset = (3 << 22) as f32 + if self.shifted { 128.0 } else { 0.0 };
        match self.sum {
            // The lower bound already takes NaN to the byte zero, and adding an even number rounds ties as they should go.
            None if S::ROUNDS_ONCE && first.low == -first.zero && first.zero % 2.0 == 0.0 => self.each_quad(
                context,
                tile,
                results,
                #[inline(always)]
                move |x, _| first.bounded_quotient(x) + (first.zero + offset),
            ),
            None => self.each_quad(
                context,
                tile,
                results,
                #[inline(always)]
                move |x, _| first.quantise_or_zero(x) + (first.zero + offset),
            ),
            Some(Sum { flip, scale, zero, last, .. }) => self.each_quad(
                context,
                tile,
                results,
                #[inline(always)]
                move |x, bytes| {
                    let mut others = x;
                    for (at, vector) in others.vectors.iter_mut().enumerate() {
                        *vector = simd.word_to_float(simd.read_bytes(&bytes[at * S::LANES..], flip));
                    }
                    last.quantise(first.quantise_or_zero(x) * first.scale + (others - zero) * scale)
                        + (last.zero + offset)
                },
            ),
        }
    }

    /// Stores the low bytes of `words` of each quad of results, and of as many of the sum's other bytes.
    fn each_quad<S: Simd>(
        &self,
        context: &Context<S>,
        tile: &Tile,
        results: &[f32],
        words: impl Fn(Quad<S>, &[u8]) -> Quad<S> + Copy,
    ) {
        let simd = context.simd;
        let output = context.output::<u8>();
        let sum = self.sum.as_ref().map(|sum| (&sum.view, context.read::<u8>(sum.buffer)));
        // Rows that adjoin are one, which has only one ragged end.
        let adjoin = |view: &Strided| view.row_major_stride() == Some(tile.columns.len());
        let is_one_row = adjoin(&self.output) && sum.is_none_or(|(view, _)| adjoin(view));
        let width = if is_one_row { tile.len() } else { tile.columns.len() };
        let results = &results[..tile.len()];
        simd.run(
            #[inline(always)]
            || {
                // A copy, whose numbers stay in registers while bytes are stored.
                let (len, words) = (Quad::<S>::LEN, words);
                let whole = width / len * len;
                for (row, xs) in tile.rows.clone().zip(results.chunks_exact(width)) {
                    let start = |view: &Strided| view.at(row, tile.columns.start) as usize;
                    // SAFETY: an output view reaches each element from one position, and each belongs to one task.
                    let out = unsafe { output.part(start(&self.output), width).as_mut_slice() };
                    let others = &sum.map_or(bytemuck::cast_slice(xs), |(view, bytes)| &bytes[start(view)..])[..width];
                    for ((xs, others), out) in
                        xs.chunks_exact(len).zip(others.chunks_exact(len)).zip(out.chunks_exact_mut(len))
                    {
                        simd.write_bytes(out, words(Quad::read(simd, xs), others).vectors);
                    }
                    if whole < width {
                        let [mut padded, mut bytes] = [[0; 64]; 2];
                        padded[..width - whole].copy_from_slice(&others[whole..]);
                        simd.write_bytes(&mut bytes, words(Quad::read(simd, &xs[whole..]), &padded).vectors);
                        out[whole..].copy_from_slice(&bytes[..width - whole]);
                    }
                }
            },
        );
    }
}

impl Quantiser {
    /// NaN is stored as the byte zero.
    #[inline(always)]
    fn quantise_or_zero<S: Simd>(self, x: Quad<S>) -> Quad<S> {
        x.if_nan(-self.zero, self.quantise(x))
    }

    #[inline(always)]
    fn quantise<S: Simd>(self, x: Quad<S>) -> Quad<S> {
        if !S::ROUNDS_ONCE {
            return (x / self.scale).round().max(self.low).min(self.high);
        }
        self.bounded_quotient(x).round()
    }

    /// Needs [`Simd::ROUNDS_ONCE`]. One correction by the exact remainder gives the very quotient, several times sooner
    /// than a division does.
    #[inline(always)]
    fn bounded_quotient<S: Simd>(self, x: Quad<S>) -> Quad<S> {
        let x = x.max(self.low * self.scale).min(self.high * self.scale);
        let near = x * self.inverse;
        near.mul_add(-self.scale, x).mul_add(self.inverse, near)
    }
}

struct Pattern<'a>(&'a Expr);

impl Pattern<'_> {
    fn map<const N: usize>(&self, node: usize, wanted: MapOp) -> Option<[usize; N]> {
        let term = &self.0.nodes[node].term;
        term.operands().try_into().ok().filter(|_| matches!(term, Term::Map(op, _) if *op == wanted))
    }

    fn number(&self, node: usize) -> Option<f32> {
        let Term::Literal(bits) = self.0.nodes[node].term else { return None };
        Some(f32::from_bits(bits as u32)).filter(|number| number.is_finite())
    }

    /// The operand of a quantisation or its reverse, if the scale and the zero point are such that nothing over- or underflows.
    fn scaled(&self, node: usize, op: MapOp) -> Option<(usize, [f32; 2])> {
        let [x, scale, zero] = self.map(node, op).filter(|_| self.0.nodes[node].dtype == DType::F32)?;
        let (scale, zero) = (self.number(scale)?, self.number(zero)?);
        ((1e-20..1e20).contains(&scale) && zero.fract() == 0.0 && zero.abs() < 256.0).then_some((x, [scale, zero]))
    }

    fn range(&self, node: usize) -> Option<[f32; 2]> {
        match self.0.nodes[node].dtype {
            DType::U8 => Some([0.0, 255.0]),
            DType::I8 => Some([-128.0, 127.0]),
            _ => None,
        }
    }

    /// The bytes that a node is made from, with their scale and zero point.
    fn dequantised(&self, node: usize) -> Option<(usize, [f32; 2])> {
        let (floats, parameters) = self.scaled(node, MapOp::Dequantise)?;
        let [bytes] = self.map(floats, MapOp::Cast(DType::F32))?;
        self.range(bytes).map(|_| (bytes, parameters))
    }

    /// How a node of bytes is made, and from which node.
    fn quantised(&self, node: usize) -> Option<(Quantiser, usize)> {
        let [low, high] = self.range(node)?;
        let [floats] = self.map(node, MapOp::Cast(self.0.nodes[node].dtype))?;
        let (mut x, [scale, zero]) = self.scaled(floats, MapOp::Quantise)?;
        let mut quantiser = Quantiser { scale, inverse: 1.0 / scale, zero, low: low - zero, high: high - zero };
        for op in [MapOp::Min, MapOp::Max] {
            if let Some((inner, bound)) = self.map(x, op).and_then(|[inner, bound]| Some((inner, self.number(bound)?)))
            {
                let quant = (bound / scale).round_ties_even().clamp(quantiser.low, quantiser.high);
                *(if op == MapOp::Min { &mut quantiser.high } else { &mut quantiser.low }) = quant;
                x = inner;
            }
        }
        Some((quantiser, x))
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn quantised_values_beside_every_tie_are_those_of_a_division() {
        fn check<S: Simd>(simd: S) {
            let mut random = fastrand::Rng::with_seed(7);
            let scales = (0..300).map(|_| (random.f32() * 80.0 - 40.0).exp());
            for scale in scales.chain([1.0, 2f32.next_down(), 1f32.next_up()]) {
                let quantiser = Quantiser { scale, inverse: 1.0 / scale, zero: 0.0, low: -255.0, high: 255.0 };
                let ties = (-258..258).map(|quant| ((quant as f32 + 0.5) * scale).to_bits());
                let near = ties.flat_map(|tie| (tie - 3..=tie + 3).map(f32::from_bits));
                let xs: Vec<f32> = near.chain([0.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY]).collect();
                let mut quants = vec![0.0; xs.len()];
                Quad::map(simd, Some(&xs), &mut quants, |x| quantiser.quantise(x));
                for (x, quant) in xs.into_iter().zip(quants) {
                    assert_eq!(quant, (x / scale).round_ties_even().clamp(-255.0, 255.0), "{x:e} / {scale:e}");
                }
            }
        }
        match crate::simd::Avx2::detect() {
            Some(simd) => check(simd),
            None => check(crate::simd::Portable::<4, 2>),
        }
    }
}
