//! A GEMV with the kernel that makes its row as a prologue; `launch_fusion` says where.

use tensorweft_compiler::{Buffer, Kernel, RowOp, Work};

use super::context::Context;
use super::index::{div_ceil, lanes_for, last, unravel};
use super::reduction_group::ReductionGroup;
use super::row::Row;
use super::{Form, Generated, Grid, MAX_BUFFERS, generate, norm, work};
use crate::ir::{Builder, Space, Type, Val};
use crate::target::Abilities;

/// WebGPU's default limit.
const WORKGROUP_BYTES: u32 = 16 << 10;

/// `None` if they do not fit in one launch after all.
pub(crate) fn generate_with_prologue(
    [producer, gemv]: [&Kernel; 2],
    form: Form,
    buffers: &[Buffer],
    can: &Abilities,
) -> Option<Generated> {
    let b = Builder::default();
    let [alone] = &generate(gemv, form, buffers, can)[..] else { return None };
    let cx = Context::new(&b, gemv, form.is_gemv().then_some(form)?, buffers, can);
    let (cx, grid) = with_prologue(cx, producer, alone.program.threads);
    let (buffers, maps) = cx.into_bindings();
    let program = b.finish(grid.threads);
    let fits = buffers.len() <= MAX_BUFFERS && program.workgroup_bytes() <= WORKGROUP_BYTES;
    fits.then_some(Generated {
        name: grid.name,
        program,
        buffers,
        maps,
        groups: grid.groups,
        tile: None,
        is_main: true,
    })
}

/// Each workgroup computes the producer's one row into workgroup memory, where the GEMV then finds it.
fn with_prologue<'b>(cx: Context<'b>, producer: &'b Kernel, threads: u32) -> (Context<'b>, Grid) {
    let (b, gemv) = (cx.b, cx.kernel);
    let len = last(producer.shape());
    let room = len.as_usize().expect("a prologue's row has a known length").next_multiple_of(8);
    cx.bind(producer.output.buffer, b.memory(Space::Workgroup(room as u32), Type::F32));

    let cx = cx.for_kernel(producer);
    match &producer.work {
        Work::Rows { op: RowOp::Norm { kind, epsilon }, source, shape } => {
            let reduction_group = ReductionGroup { size: threads, per_workgroup: 1, across: false };
            norm::normalise(
                &cx,
                &Row::in_reduction_group(&cx, source, shape, reduction_group, b.u32(0)),
                shape,
                *kind,
                epsilon.0,
            );
        }
        _ => b.repeat(&div_ceil(len, threads * lanes_for(len)), |step| map_at(&cx, step * threads + b.thread())),
    }
    b.barrier();

    let cx = cx.for_kernel(gemv);
    let grid = work(&cx);
    cx.unbind(producer.output.buffer);
    (cx, grid)
}

/// Stores the `number`th vector of a map's results, if it has that many.
fn map_at<'b>(cx: &Context<'b>, number: Val<'b>) {
    let shape = cx.kernel.shape();
    let lanes = lanes_for(last(shape));
    let first = number * lanes;
    cx.b.when(first.below(&cx.kernel.output.view.count()), || cx.finish_at(&unravel(first, shape), lanes, &[]));
}
