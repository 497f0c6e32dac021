//! A fused elementwise kernel: the interpreter over ranges of positions.

use super::Bound;
use crate::context::Context;
use crate::interpreter::Sink;
use crate::simd::Simd;

pub struct Map(pub Sink);

impl<S: Simd> Bound<S> for Map {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let Self(sink) = self;
        context.for_ranges(sink.len(), sink.formula.cost(), |range, scratch| {
            sink.store_range(context, range, None, &mut scratch.registers);
        });
    }
}
