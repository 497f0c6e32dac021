//! Pools. A thread takes four neighbouring channels at one position where their number divides, else one, and walks
//! the window. Neighbouring threads take neighbouring channels.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, PoolOp, Window};

use super::Grid;
use super::context::{Context, InputBuffer};
use super::index::{lanes_for, leading, unravel};
use super::map::for_each_result;
use super::reduction_group::Fold;
use super::window::Patches;
use crate::ir::Val;

pub(super) fn generate(cx: &Context<'_>, x: &Access, op: PoolOp, window: &Window) -> Grid {
    let (b, patches, input) = (cx.b, Patches { x, window }, cx.source(x.buffer));
    let (fold, lanes) = (Fold::Exact(op.reduction(), DType::F32), lanes_for(patches.channels()));
    for_each_result(cx, "pool", lanes, |first| {
        let (position, channel) = (first / patches.channels(), first % patches.channels());
        let totals: Vec<_> = (0..lanes).map(|_| b.var(fold.identity(cx))).collect();
        patches.for_each_tap(b, |tap| {
            let (inside, start) = patches.locate(position, tap);
            for (total, x) in totals.iter().zip(input.load(inside.select(start + channel, 0), lanes)) {
                total.update(|total| inside.select(fold.join(total, x), total));
            }
        });
        cx.finish(position, channel, &totals.iter().map(|total| total.get()).collect::<Vec<_>>());
    })
}

/// A thread takes channels of one pixel of the input, and walks the windows that hold it. For a greatest element it
/// looks through each of those, so no thread adds to another's result.
pub(super) fn gradient(cx: &Context<'_>, [x, gradient]: [&Access; 2], op: PoolOp, window: &Window) -> Grid {
    let (b, patches, input, shares) = (cx.b, Patches { x, window }, cx.source(x.buffer), cx.source(gradient.buffer));
    let (channels, lanes, positions) = (patches.channels(), lanes_for(patches.channels()), patches.shape());
    let most: Vec<usize> = (0..window.size.len())
        .map(|axis| ((window.size[axis] - 1) * window.dilations[axis]) / window.strides[axis] + 1)
        .collect();
    for_each_result(cx, "pool_gradient", lanes, |first| {
        let (at, channel) = (unravel(first / channels, leading(&x.view.shape)), first % channels);
        let totals: Vec<_> = (0..lanes).map(|_| b.var(b.f32(0.0))).collect();
        Patches { x, window: &Window::new(&most) }.for_each_tap(b, |back| {
            let mut holds = b.bool(true);
            let mut position = at[0];
            let mut pixel_tap = b.u32(0);
            for (axis, &back) in back.iter().enumerate() {
                let [size, stride, dilation, front] =
                    [window.size[axis], window.strides[axis], window.dilations[axis], window.pads[axis].0]
                        .map(|each| each as u32);
                // Before the first window, this wraps to a number that is past the last.
                let (place, offset) =
                    ((at[axis + 1] + front) / stride - back, (at[axis + 1] + front) % stride + back * stride);
                holds = holds
                    & place.below(&positions[axis + 1])
                    & (offset % dilation).equals(0)
                    & (offset / dilation).below(size);
                (position, pixel_tap) = (position * &positions[axis + 1] + place, pixel_tap * size + offset / dilation);
            }
            b.when(holds, || {
                let chosen = if op == PoolOp::Max {
                    winners(&patches, input, position, channel, lanes)
                } else {
                    vec![pixel_tap; lanes as usize]
                };
                for ((total, share), chosen) in
                    totals.iter().zip(shares.load(position * channels + channel, lanes)).zip(chosen)
                {
                    total.update(|total| chosen.equals(pixel_tap).select(total + share, total));
                }
            });
        });
        cx.finish(first / channels, channel, &totals.iter().map(|total| total.get()).collect::<Vec<_>>());
    })
}

/// The number of the first greatest tap of a window, for each of some channels.
fn winners<'b>(
    patches: &Patches<'_>,
    input: InputBuffer<'b>,
    position: Val<'b>,
    channel: Val<'b>,
    lanes: u32,
) -> Vec<Val<'b>> {
    let (b, number) = (position.builder, position.builder.var(position.like(0)));
    let so_far: Vec<_> = (0..lanes).map(|_| (b.var(b.f32(f32::NEG_INFINITY)), b.var(b.u32(0)))).collect();
    patches.for_each_tap(b, |tap| {
        let (inside, start) = patches.locate(position, tap);
        for ((best, winner), x) in so_far.iter().zip(input.load(inside.select(start + channel, 0), lanes)) {
            let wins = inside & !best.get().is_nan() & (x.is_nan() | x.above(best.get()));
            best.update(|best| wins.select(x, best));
            winner.update(|winner| wins.select(number.get(), winner));
        }
        number.update(|number| number + 1);
    });
    so_far.iter().map(|(_, winner)| winner.get()).collect()
}
