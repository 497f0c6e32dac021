//! Extends an axis with its own elements.

use tensorweft_graph::formula::*;
use tensorweft_graph::{Dim, Graph, Op, Result, Value};

use crate::check::{axis_size, invalid};
use crate::math::floor_mod;

/// What lies before `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Border {
    /// `a a`.
    Edge,
    /// `c b`.
    Reflect,
    /// `b a`.
    Symmetric,
    /// `b c`.
    Wrap,
}

pub fn pad_from_inside(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    [before, after]: [&Dim; 2],
    border: Border,
) -> Result<Value> {
    let size = axis_size(graph, x, axis)?;
    if !graph.assume_at_most(&Dim::ONE, &size) {
        return invalid(format!("axis {axis} of {} is empty, so there is nothing to pad with", graph.ty(x)));
    }
    let positions = sub(graph.push(Op::Iota(before + &size + after), &[])?, graph.push(Op::Size(before.clone()), &[])?);
    let len = graph.push(Op::Size(size.clone()), &[])?;
    let last = graph.push(Op::Size(size - 1), &[])?;
    let sources = graph.formula(match border {
        Border::Edge => min(max(positions, 0.0), last),
        Border::Wrap => floor_mod(positions, len),
        Border::Reflect => {
            let period = max(add(last, last), 1.0);
            let phase = rem(abs(positions), &period);
            min(&phase, &period - &phase)
        }
        Border::Symmetric => {
            let phase = floor_mod(positions, add(len, len));
            min(&phase, add(len, last) - &phase)
        }
    })?;
    graph.take(x, sources, axis)
}
