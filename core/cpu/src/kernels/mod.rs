//! One file a kind of work. Binding a kernel to a run's sizes does all its shape arithmetic, once.

mod attention;
mod attention_gradient;
mod bitonic;
mod block_matmul;
mod column_scan;
mod conv;
mod copy;
mod dequantise;
mod filter_gradient;
mod flash_decoding;
mod gather;
mod integer;
mod integer_ends;
mod integer_map;
mod kv_rows;
mod lanes;
mod map;
mod matmul;
mod pool_gradient;
mod recurrent;
mod reduce;
mod requantise;
mod rows;
pub mod s8_to_u8;
mod sample;
mod scatter;
mod scoring;
mod short_attention;
mod short_rows;
pub mod sliding;
mod sort;
mod top_k;
mod vector_groups;
mod wide_folds;
mod wide_matmul;
pub mod windows;
pub mod winograd;

use tensorweft_compiler::{Access, Kernel, Plan, RowOp, View, Work};
use tensorweft_graph::{DType, Dim, Result, Sizes, dims, ensure_room};

use self::integer_ends::{ByteInput, IntegerEpilogue};
use crate::SPECIALISES;
use crate::context::Context;
use crate::epilogue::Epilogue;
use crate::gemm::{Panels, Right};
use crate::interpreter::{Formula, Sink};
use crate::simd::Simd;
use crate::weights::Packed;

/// A kernel at one set of sizes, with at least one result to store.
pub trait Bound<S>: Send + Sync {
    /// The floats of working memory that its threads share.
    fn workspace(&self) -> usize {
        0
    }

    /// Whether it reads the length of a KV cache from [`Context::sizes`], and so need not be bound again for another.
    fn takes_any_length(&self) -> bool {
        false
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]);
}

/// `packed` is the kernel's [`right_matrices`], if they are constant.
pub fn bind<S: Simd>(
    plan: &Plan,
    kernel: &Kernel,
    packed: Option<&Packed>,
    shifted: &[bool],
    sizes: &Sizes,
) -> Result<Option<Box<dyn Bound<S>>>> {
    if kernel.output.view.count().size_at(sizes)? == 0 {
        return Ok(None);
    }
    // A broadcast row can be far longer than any buffer, and a task that takes room for it cannot report an error.
    let row = match &kernel.work {
        Work::Rows { op: RowOp::Sort { .. }, shape, .. } => &shape[shape.len() - 1] * 12,
        Work::Rows { shape, .. } => &shape[shape.len() - 1] * 4,
        Work::TopK { shape, .. } => &shape[shape.len() - 1] * 40,
        Work::Sample { logits, .. } => &logits.view.shape[1] * 24,
        Work::Attention { q, k, .. } => {
            (&k.view.shape[k.view.shape.len() - 2] + &q.view.shape[q.view.shape.len() - 1]) * 256
        }
        Work::AttentionGradient { operands, .. } => {
            let [.., keys, head_dim] = &operands[1].view.shape[..] else { unreachable!("keys have two axes") };
            (keys + head_dim) * 1024
        }
        _ => Dim::ZERO,
    };
    ensure_room(row.size_at(sizes)?)?;
    let sink = || Sink::new(&kernel.epilogue, &kernel.output.view, sizes);
    let epilogue = || Epilogue::new(kernel, sizes);
    let right = || -> Result<(Panels, Right)> {
        let (access, batch_axes) = right_matrices(&kernel.work).expect("the work is a GEMM");
        let panels = || Panels::new::<S>(&access.view, batch_axes, sizes);
        Ok(match packed {
            Some(Packed::Floats(block)) => (panels()?, Right::Packed(block.clone())),
            Some(Packed::QuantisedWeights(quants)) => (
                Panels::new::<S>(&View::dense(&dims(&[quants.k, quants.columns])), 0, sizes)?,
                Right::QuantisedWeights(quants.clone()),
            ),
            _ => (panels()?, Right::Buffer(access.buffer)),
        })
    };
    if let (Work::MatMul { a, .. }, Some(Packed::Blocks(weights))) = (kernel.work.gemm(), packed) {
        return Ok(Some(Box::new(block_matmul::BlockMatMul::new(a, weights.clone(), epilogue()?, sizes)?)));
    }
    if let (Work::Integer { gemm, zero, .. }, Some(Packed::Bytes(weights))) = (&kernel.work, packed) {
        let dtype = plan.buffer(gemm.operands()[0].buffer).dtype;
        return Ok(Some(Box::new(integer::Integer::new(kernel, zero, dtype, shifted, weights.clone(), sizes)?)));
    }
    if let (Work::Integer { zero, .. }, Work::Conv { x, window, .. }, Some(Packed::Floats(filter))) =
        (&kernel.work, kernel.work.gemm(), packed)
    {
        let input = ByteInput::new(x.buffer, plan.buffer(x.buffer).dtype, zero, shifted, sizes)?;
        let epilogue = IntegerEpilogue::new(kernel, shifted, sizes)?;
        return Ok(Some(Box::new(sliding::ByteDepthwise::new(x, window, input, filter.clone(), epilogue, sizes)?)));
    }
    if let (Work::Conv { x, window, groups, .. }, Some(Packed::Floats(filter))) = (&kernel.work, packed)
        && let Some(size) = sliding::narrow_group_size::<S>(&kernel.work)
    {
        let filter = filter.clone();
        return Ok(Some(match size == S::LANES {
            true => Box::new(vector_groups::VectorGroups::new(x, window, *groups, filter, epilogue()?, sizes)?),
            false => Box::new(sliding::NarrowGroups::new(x, window, size, filter, epilogue()?, sizes)?),
        }));
    }
    if let Work::Attention { q, k, v, bias, scale, zero_nan, band: None } = &kernel.work
        && !flash_decoding::suits([q, k, v], sizes)?
        && let Some(shape) = short_attention::Shape::of([q, k, v], sizes)?
    {
        let softmax = (scale.0, *zero_nan);
        let short =
            short_attention::ShortAttention::new(plan, [q, k, v], bias.as_ref(), shape, softmax, sink()?, sizes);
        return Ok(Some(Box::new(short?)));
    }
    if let Work::Rows { op: RowOp::Scan(op), source, .. } = &kernel.work
        && let Some(scan) = column_scan::ColumnScan::new(*op, source, kernel, sizes)?
    {
        return Ok(Some(Box::new(scan)));
    }
    Ok(Some(match kernel.work.gemm() {
        Work::Map => bind_map(kernel, sizes)?,
        Work::Reduce { op, source, shape, kept } => {
            Box::new(reduce::Reduce::new(*op, source, shape, *kept, sink()?, sizes)?)
        }
        Work::Rows { op, source, .. } => Box::new(rows::Rows::new(*op, source, sink()?, sizes)?),
        Work::MatMul { a, b } if plan.buffer(b.buffer).dtype != DType::F32 && packed.is_none() => {
            Box::new(wide_matmul::WideMatMul::new([a, b], plan.buffer(a.buffer).dtype, sink()?, sizes)?)
        }
        Work::MatMul { a, .. } => Box::new(matmul::MatMul::new(a, right()?, epilogue()?, sizes)?),
        Work::Conv { x, w, window, groups } if conv::is_depthwise(w, *groups) => {
            Box::new(sliding::Sliding::new(x, window, sliding::Fold::Weighted(right()?), epilogue()?, sizes)?)
        }
        Work::Conv { x, window, .. } => match right()? {
            right if winograd::suits(&kernel.work) => {
                Box::new(winograd::Winograd::new(x, window, right, epilogue()?, sizes)?)
            }
            right => Box::new(conv::Conv::new(x, window, right, epilogue()?, sizes)?),
        },
        Work::Pool { x, op, window } => {
            Box::new(sliding::Sliding::new(x, window, sliding::Fold::Pool(*op), epilogue()?, sizes)?)
        }
        Work::FilterGradient { x, gradient, window, groups, split_k } => {
            Box::new(filter_gradient::FilterGradient::new([x, gradient], window, *groups, *split_k, sink()?, sizes)?)
        }
        Work::PoolGradient { x, gradient, op, window } => {
            Box::new(pool_gradient::PoolGradient::new([x, gradient], *op, window, sink()?, sizes)?)
        }
        Work::Attention { q, k, v, bias, scale, zero_nan, band } => {
            let scoring =
                scoring::Scoring::new([q, k], bias.as_ref(), band.as_ref(), scale.0, *zero_nan, sink()?, sizes)?;
            match flash_decoding::suits([q, k, v], sizes)? {
                true => Box::new(flash_decoding::FlashDecoding::new(plan, [q, k, v], band.as_ref(), scoring, sizes)?),
                false => Box::new(attention::Attention::new::<S>(plan, [q, k, v], scoring, sizes)?),
            }
        }
        Work::AttentionGradient { operands, bias, scale, zero_nan, band } => {
            let [q, k, ..] = &**operands;
            let scoring =
                scoring::Scoring::new([q, k], bias.as_ref(), band.as_ref(), scale.0, *zero_nan, sink()?, sizes)?;
            Box::new(attention_gradient::AttentionGradient::new::<S>(operands, scoring, sizes)?)
        }
        Work::Dequantise { blocks, format } => {
            Box::new(dequantise::Dequantise { blocks: blocks.buffer, format: *format, sink: sink()? })
        }
        Work::Sample { logits, settings } => Box::new(sample::Sample {
            logits: logits.buffer,
            settings: settings.buffer,
            rows: logits.view.shape[0].size_at(sizes)?,
            vocabulary: logits.view.shape[1].size_at(sizes)?,
            sink: sink()?,
        }),
        Work::Scatter { indices, updates, len, join } => Box::new(scatter::Scatter::new(
            [indices, updates],
            len.size_at(sizes)?,
            kernel.epilogue.dtype(),
            *join,
            sizes,
        )?),
        Work::TopK { source, shape, descending } => Box::new(top_k::TopK {
            source: Formula::new(source, sizes)?,
            width: shape[shape.len() - 1].size_at(sizes)?,
            descending: *descending,
            sink: sink()?,
        }),
        Work::Recurrent { recurrence, operands } => {
            let steps = recurrent::Steps::new::<S>(operands, right()?, sizes)?;
            Box::new(recurrent::Recurrent { recurrence: recurrence.clone(), steps })
        }
        Work::RecurrentGradient { recurrence, operands } => {
            let steps = recurrent::Steps::new::<S>(operands, right()?, sizes)?;
            Box::new(recurrent::RecurrentGradient { recurrence: recurrence.clone(), steps })
        }
        Work::Quantised { .. } | Work::Integer { .. } => unreachable!("a GEMM is a matmul or a conv"),
    }))
}

fn bind_map<S: Simd>(kernel: &Kernel, sizes: &Sizes) -> Result<Box<dyn Bound<S>>> {
    if kernel.reads().contains(&kernel.output.buffer) {
        return Ok(Box::new(map::Map::in_place(kernel, sizes)?));
    }
    if let Some(copy) = copy::RowCopy::new(kernel, sizes)? {
        return Ok(Box::new(copy));
    }
    if SPECIALISES {
        if let Some(gather) = gather::Gather::new(kernel, sizes)? {
            return Ok(Box::new(gather));
        }
        if let Some(map) = integer_map::IntegerMap::new(kernel, sizes)? {
            return Ok(Box::new(map));
        }
    }
    Ok(Box::new(map::Map::new(kernel, sizes)?))
}

/// The work's second operand as [`Panels::new`] takes it, if the work multiplies by it.
pub fn right_matrices(work: &Work) -> Option<(Access, usize)> {
    match work.gemm() {
        Work::MatMul { b, .. } => Some((b.clone(), b.view.shape.len() - 2)),
        Work::Conv { w, groups, .. } => Some((conv::filter_matrices(w, *groups), 1)),
        Work::Recurrent { recurrence, operands } => Some((recurrent::matrices(recurrence.cell, &operands[1]), 2)),
        Work::RecurrentGradient { operands, .. } => Some((operands[1].clone(), 2)),
        _ => None,
    }
}
