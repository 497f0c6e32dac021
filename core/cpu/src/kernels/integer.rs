//! int8 matmul and conv. `Σ (x - zero)(w - zeros)` is the plain product, less a term for each column and one for
//! each row. A scale and a bias that follow are applied in registers.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::{Access, BufferId, Expr, Kernel, Term, View, Work};
use tensorweft_graph::{DType, MapOp, Result, Sizes, Window};

use super::Bound;
use super::requantise::Requantise;
use super::windows::{Border, windows};
use crate::context::{Context, Scratch, Shared, chunks, share};
use crate::epilogue::only_use;
use crate::gemm::bytes::{ByteWeights, Finish, Left, STRIP, Unit};
use crate::gemm::{MAX_COLUMNS, for_each_block};
use crate::interpreter::{Formula, Sink, Tile};
use crate::simd::Simd;
use crate::strided::Strided;

/// The most bytes of weights that all the strips reuse.
const GROUP_BYTES: usize = 128 << 10;

pub struct Integer {
    weights: Arc<ByteWeights>,
    input: BufferId,
    /// What makes the input's zero point unsigned, and what makes its bytes so.
    shift: u8,
    flip: u8,
    zero: (BufferId, usize),
    left: Strided,
    segments: Vec<usize>,
    /// How the input is copied, if it is signed or padded, or its rows end within a word.
    copy: Option<Border>,
    /// If the accumulators become floats at once: their factor and their addend, by column.
    affine: Option<[Formula; 2]>,
    rest: Sink,
    /// A quicker way to do the rest, if there is one.
    requantise: Option<Requantise>,
    /// The output's row stride, if nothing is left to do but store.
    direct: Option<usize>,
}

impl Integer {
    pub fn new(
        kernel: &Kernel,
        zero: &Access,
        dtype: DType,
        shifted: &[bool],
        weights: Arc<ByteWeights>,
        sizes: &Sizes,
    ) -> Result<Self> {
        let (input, (left, segments, border)) = match kernel.work.gemm() {
            Work::Conv { x, window, .. } => (x.buffer, windows(x, window, 1, sizes)?),
            gemm => {
                let x = gemm.operands()[0];
                let line =
                    Access { view: View::dense(&[x.view.shape[0].clone(), 1.into(), x.view.shape[1].clone()]), ..*x };
                (x.buffer, windows(&line, &Window::new(&[1]), 1, sizes)?)
            }
        };
        let (shift, (affine, rest)) = (if dtype == DType::I8 { 0x80 } else { 0 }, split(&kernel.epilogue));
        let flip = if shifted[input.0] { 0 } else { shift };
        let copies = flip != 0 || !border.is_empty() || !left.columns.is_multiple_of(4);
        let affine = affine.map(|terms| terms.map(|term| Formula::new(&Expr::of(DType::F32, term), sizes)));
        let sink = Sink::new(&rest, &kernel.output.view, sizes)?;
        Ok(Self {
            requantise: Requantise::new(&rest, &kernel.output.view, sizes)?
                .map(|requantise| requantise.with_u8_shift(kernel.output.buffer, shifted)),
            direct: sink.view.row_major_stride().filter(|_| affine.is_some() && rest.nodes.len() == 1),
            weights,
            input,
            shift,
            flip,
            zero: (zero.buffer, zero.view.offset.size_at(sizes)?),
            left,
            segments,
            copy: copies.then_some(border),
            affine: affine.map(|[factor, addend]| Ok([factor?, addend?])).transpose()?,
            rest: sink,
        })
    }

    fn block<S: Simd>(
        &self,
        context: &Context<S>,
        data: &[u8],
        zero: i32,
        rows: Range<usize>,
        panels: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (weights, first) = (&*self.weights, panels.start * S::PANEL);
        let (end, mut offsets) = (weights.columns.min(panels.end * S::PANEL), [0; MAX_COLUMNS]);
        let restored = if context.simd.has_fused_dot() { S::FUSED_DOT_LOWERS } else { 0 };
        offsets
            .iter_mut()
            .zip(&weights.totals[first..])
            .for_each(|(offset, total)| *offset = total.wrapping_mul(restored - zero));
        let unit = Unit::choose(context.simd, weights, self.left.row_count());
        let [factors, addends, results, room] =
            scratch.floats.take([MAX_COLUMNS, MAX_COLUMNS, STRIP * MAX_COLUMNS, unit.scratch_len(rows.len())]);
        let mut task = unit.begin(room);
        for (formula, out) in self.affine.iter().flatten().zip([&mut *factors, &mut *addends]) {
            formula.fill(context, first, weights.columns, &mut out[..end - first], &mut scratch.registers);
        }
        let off_centre = weights.zeros[first..end].iter().any(|&zero| zero != 0);
        for group in chunks(panels, (GROUP_BYTES / (4 * weights.rows * S::PANEL)).max(1)) {
            let columns = group.start * S::PANEL..end.min(group.end * S::PANEL);
            let prefetcher = &unit.prefetcher(group.end, rows.len());
            for (strip, rows) in chunks(rows.clone(), unit.strip()).enumerate() {
                let (mut starts, mut deficits) = ([0; STRIP], [0; STRIP]);
                self.left.row_starts(rows.start, &mut starts[..rows.len()]);
                let left = Left::new(data, &starts[..rows.len()], &self.segments, prefetcher);
                if off_centre {
                    self.find_deficits(context.simd, data, &starts[..rows.len()], zero, &mut deficits);
                }
                // A lone group needs the rows once, and then they can share one place in the cache.
                let place = if columns == (first..end) { 0 } else { strip };
                let mut gemm = task.rows(&left, place, columns.start > first);
                for (panel, column) in group.clone().map(|panel| (panel, panel * S::PANEL)) {
                    let finish = Finish {
                        offsets: &offsets[column - first..],
                        outer: off_centre.then(|| [&deficits[..], &weights.zeros[column..]]),
                        affine: self.affine.is_some().then(|| [&factors[column - first..], &addends[column - first..]]),
                    };
                    let out = match self.direct {
                        Some(stride) => {
                            let len = (rows.len() - 1) * stride + S::PANEL.min(end - column);
                            (context.output().part(self.rest.view.at(rows.start, column) as usize, len), stride)
                        }
                        None => (Shared::new(&mut results[column - columns.start..]), columns.len()),
                    };
                    let prefetch_rows = share(rows.len(), group.len(), panel - group.start);
                    let coming = Tile {
                        rows: rows.start + prefetch_rows.start..rows.start + prefetch_rows.end,
                        columns: columns.clone(),
                    };
                    self.rest.prefetch(context, &coming);
                    self.requantise.iter().for_each(|requantise| requantise.prefetch(context, &coming));
                    gemm.multiply(panel, &finish, out);
                }
                if self.direct.is_some() {
                    continue;
                }
                let tile = Tile { rows, columns: columns.clone() };
                if let Some(requantise) = &self.requantise {
                    requantise.store(context, &tile, results);
                    continue;
                }
                if self.affine.is_some() {
                    self.rest.store(context, &tile, results, &mut scratch.registers);
                    continue;
                }
                scratch.words.clear();
                scratch.words.extend(results[..tile.len()].iter().map(|sum| sum.to_bits() as i32 as u64));
                self.rest.store_wide(context, &tile, &scratch.words, &mut scratch.registers);
            }
        }
    }

    /// `Σ (zero - x)` for each row.
    fn find_deficits<S: Simd>(&self, simd: S, data: &[u8], rows: &[usize], zero: i32, deficits: &mut [i32]) {
        let (run, whole) = (self.left.columns, zero.wrapping_mul((self.left.columns * self.segments.len()) as i32));
        simd.run(
            #[inline(always)]
            || {
                for (deficit, row) in deficits.iter_mut().zip(rows) {
                    *deficit = whole;
                    for segment in &self.segments {
                        *deficit =
                            data[row + segment..][..run].iter().fold(*deficit, |rest, &x| rest.wrapping_sub(x.into()));
                    }
                }
            },
        );
    }
}

/// The factor and addend of the floats that `epilogue` first makes of its accumulators, if any, and what is left of it.
pub fn split(epilogue: &Expr) -> (Option<[Term; 2]>, Expr) {
    let acc = epilogue.nodes.iter().position(|node| node.term == Term::Result).expect("it has a result");
    let users: Vec<usize> =
        (0..epilogue.nodes.len()).filter(|&user| epilogue.nodes[user].term.operands().contains(&acc)).collect();
    let mut done = match users[..] {
        [user] if matches!(epilogue.nodes[user].term, Term::Map(MapOp::Cast(DType::F32), _)) => user,
        _ => return (None, epilogue.clone()),
    };
    let by_column = |term: &Term| match term {
        Term::Load(access) => access.view.strides.iter().rev().skip(1).all(|stride| *stride == 0),
        _ => matches!(term, Term::Literal(_)),
    };
    let terms = [(MapOp::Mul, 1f32), (MapOp::Add, -0.0)].map(|(wanted, neutral)| match only_use(epilogue, done) {
        Some((next, op, other)) if op == wanted && by_column(other) => {
            done = next;
            other.clone()
        }
        _ => Term::Literal(neutral.to_bits().into()),
    });
    (Some(terms), epilogue.resumed_from(done))
}

impl<S: Simd> Bound<S> for Integer {
    fn workspace(&self) -> usize {
        self.copy.as_ref().map_or(0, |border| border.padded_len() / 4 + 2)
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (zero, flip) = (context.read::<f32>(self.zero.0)[self.zero.1], self.flip);
        let (zero, mut data) = (i32::from(zero as i16) + i32::from(self.shift), context.read::<u8>(self.input));
        if let Some(border) = &self.copy {
            let copy = bytemuck::cast_slice_mut(workspace);
            border.surround(context, data, zero as u8, copy, |x| x ^ flip);
            data = copy;
        }
        let shape = [1, self.left.row_count(), self.weights.columns, self.weights.rows];
        let grain = Unit::choose(context.simd, &self.weights, shape[1]).grain();
        for_each_block(context, grain, shape, |_, rows, panels, scratch| {
            self.block(context, data, zero, rows, panels, scratch)
        });
    }
}
