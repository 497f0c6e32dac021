//! Fused attention for many queries, as in prefill. A task packs one head's keys and values, and takes its queries a
//! few rows at a time through both GEMMs and the softmax, so scores never leave the cache and the full score matrix
//! never exists. Keys that a causal mask or a window hides from all of those rows are skipped.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Plan, View};
use tensorweft_graph::{Result, Sizes};

use super::Bound;
use super::kv_rows::KvRows;
use super::scoring::{Scoring, pitch_for};
use crate::context::{Context, chunks, share};
use crate::epilogue::Target;
use crate::gemm::{Left, Panels, multiply};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

/// Queries taken at a time: a multiple of the micro-kernel's rows.
const QUERIES: usize = 24;

pub struct Attention {
    scoring: Scoring,
    keys: Operand,
    values: Operand,
    heads: usize,
    /// The queries, keys and values, each with the size of an element, for prefetching.
    operands: [(BufferId, Strided, usize); 3],
}

/// Keys or values, and how a head of them is packed.
struct Operand {
    buffer: BufferId,
    /// Those of all heads; or if they are halves, of the one head that has been widened.
    panels: Panels,
    halves: Option<KvRows>,
}

impl Operand {
    fn new<S: Simd>(plan: &Plan, access: &Access, is_transposed: bool, sizes: &Sizes) -> Result<Self> {
        let halves = Some(KvRows::new(plan, access, sizes)?).filter(|rows| rows.is_half);
        let matrix = &access.view.shape[access.view.shape.len() - 2..];
        let view = if halves.is_some() { View::dense(matrix) } else { access.view.clone() };
        let batch_axes = view.shape.len() - 2;
        let last = if is_transposed { [batch_axes + 1, batch_axes] } else { [batch_axes, batch_axes + 1] };
        let order: Vec<usize> = (0..batch_axes).chain(last).collect();
        Ok(Self { buffer: access.buffer, panels: Panels::new::<S>(&view.permute(&order), batch_axes, sizes)?, halves })
    }

    fn widened_len(&self) -> usize {
        if self.halves.is_some() { self.panels.k * self.panels.columns() } else { 0 }
    }

    fn pack<S: Simd>(&self, context: &Context<S>, head: usize, room: &mut [f32], out: &mut [f32]) {
        let (simd, count) = (context.simd, self.panels.per_matrix());
        let Some(halves) = &self.halves else {
            return self.panels.pack(simd, context.read(self.buffer), head * count..(head + 1) * count, out);
        };
        let tokens = self.widened_len().checked_div(halves.width()).unwrap_or(0);
        simd.run(
            #[inline(always)]
            || _ = halves.read(context, head, 0..tokens, room),
        );
        self.panels.pack(simd, bytemuck::cast_slice(room), 0..count, out);
    }
}

impl Attention {
    pub fn new<S: Simd>(plan: &Plan, [q, k, v]: [&Access; 3], scoring: Scoring, sizes: &Sizes) -> Result<Self> {
        let operand = |access: &Access| {
            let size = plan.buffer(access.buffer).dtype.size();
            Strided::new(&access.view, sizes).map(|view| (access.buffer, view, size))
        };
        Ok(Self {
            scoring,
            operands: [operand(q)?, operand(k)?, operand(v)?],
            heads: sizes_of(&k.view.shape[..k.view.shape.len() - 2], sizes)?.iter().product(),
            keys: Operand::new::<S>(plan, k, true, sizes)?,
            values: Operand::new::<S>(plan, v, false, sizes)?,
        })
    }

    /// Prefetches some rows of an operand. A head's rows are short and far apart, which the processor does not foresee.
    fn prefetch<S: Simd>(&self, context: &Context<S>, operand: usize, rows: Range<usize>) {
        let (buffer, view, size) = &self.operands[operand];
        let tile = Tile { rows: rows.start..rows.end.min(view.row_count()), columns: 0..view.columns };
        view.each_line(context.read::<u8>(*buffer).as_ptr(), *size, &tile, |line| context.simd.prefetch(line));
    }
}

impl<S: Simd> Bound<S> for Attention {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let (simd, heads) = (context.simd, self.heads);
        let (keys, values) = (&self.keys.panels, &self.values.panels);
        let head_dim = keys.k;
        let tokens = keys.columns();
        let width = values.columns();
        let height = self.scoring.sink.view.row_count() / heads;
        // A head is split only to give every thread work, since each part packs it again.
        let cost = (heads * height).saturating_mul(tokens * (head_dim + width)) / S::LANES;
        let parts =
            context.tasks_for(cost).min(2 * context.pool.threads()).div_ceil(heads).min(height.div_ceil(QUERIES));
        context.for_ranges(heads * parts, cost / (heads * parts) + 1, |tasks, scratch| {
            let [key_len, value_len] = [keys, values].map(|panels| panels.per_matrix() * panels.panel_len());
            let bias_pitch = if self.scoring.has_bias() { tokens } else { 0 };
            // A target that starts within the first row of results reaches into one more.
            let lens = [
                key_len,
                value_len,
                QUERIES * head_dim,
                QUERIES * pitch_for(tokens),
                QUERIES * bias_pitch,
                (QUERIES + 1) * width,
                self.keys.widened_len().max(self.values.widened_len()),
            ];
            let [packed_keys, packed_values, queries, scores, bias, results, widened] = scratch.floats.take(lens);
            for (head, part) in tasks.map(|task| (task / parts, task % parts)) {
                self.keys.pack(context, head, widened, packed_keys);
                self.values.pack(context, head, widened, packed_values);
                let query_rows = share(height, parts, part);
                let mut coming = chunks(
                    (head + 1) * tokens..(head + 2) * tokens,
                    tokens.div_ceil(query_rows.len().div_ceil(QUERIES)).max(1),
                );
                for rows in chunks(head * height + query_rows.start..head * height + query_rows.end, QUERIES) {
                    let next_head = coming.next().unwrap_or_default();
                    let gemm = |data: &[f32], stride: usize, run: usize, panels: &[f32], target: &Target| {
                        let offsets: [usize; QUERIES] = std::array::from_fn(|row| row * stride);
                        multiply(
                            simd,
                            &Left { data, rows: &offsets[..rows.len()], segments: &[0], run },
                            panels,
                            target,
                        );
                    };
                    self.scoring.load_queries(
                        context,
                        rows.start,
                        head_dim,
                        &mut queries[..rows.len() * head_dim],
                        &mut scratch.registers,
                    );
                    self.prefetch(context, 0, rows.end..rows.end + QUERIES);
                    let needed = self.scoring.keys_for(context, rows.clone(), &mut scratch.registers);
                    let needed = needed.start / S::PANEL * S::PANEL..needed.end;
                    let pitch = pitch_for(needed.len());
                    let target = Target::plain(scores, rows.len(), needed.len(), pitch);
                    gemm(queries, head_dim, head_dim, &packed_keys[needed.start * head_dim..], &target);
                    self.prefetch(context, 1, next_head.clone());
                    let mut scales = [0.0; QUERIES];
                    self.scoring.weigh(
                        context,
                        rows.start,
                        needed.clone(),
                        [scores, bias, &mut scales[..rows.len()]],
                        &mut scratch.registers,
                    );
                    self.prefetch(context, 2, next_head);
                    self.scoring.sink.prefetch(context, &Tile { rows: rows.clone(), columns: 0..width });
                    // A part of K is one run of memory only within a panel.
                    let at_once = if needed.len() == tokens { width } else { S::PANEL };
                    for columns in chunks(0..width, at_once) {
                        let panels = &packed_values[columns.start * tokens + needed.start * S::PANEL..];
                        let target = Target::plain(&mut results[columns.start..], rows.len(), columns.len(), width);
                        gemm(scores, pitch, needed.len(), panels, &target);
                    }
                    simd.run(
                        #[inline(always)]
                        || {
                            for (row, scale) in results.chunks_exact_mut(width).zip(scales).take(rows.len()) {
                                row.iter_mut().for_each(|x| *x *= scale);
                            }
                        },
                    );
                    self.scoring.sink.store(
                        context,
                        &Tile { rows, columns: 0..width },
                        results,
                        &mut scratch.registers,
                    );
                }
            }
        });
    }
}
