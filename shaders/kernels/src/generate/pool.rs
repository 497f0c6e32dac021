//! Pools. A thread takes four neighbouring channels at one position where their number divides, else one, and walks
//! the window. Neighbouring threads take neighbouring channels.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, PoolOp, Window};

use super::Grid;
use super::context::Context;
use super::index::lanes_for;
use super::map::for_each_result;
use super::team::Fold;
use super::window::Patches;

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
