//! Fused elementwise expressions, evaluated for a few neighbouring positions at once.

use std::cmp::Reverse;

use tensorweft_compiler::{Expr, Term, View};
use tensorweft_graph::{DType, Scalar};

use super::context::Context;
use super::index::{advance, divides, is_vector};
use crate::ir::{Type, Val};
use crate::library::dtypes::{cast, literal, narrow};
use crate::library::map::apply;

impl<'b> Context<'b> {
    /// The values of `expr` at `lanes` positions along `axis` from `at`, all inside its shape. Four lanes start at a
    /// multiple of four. `results` stands for [`Term::Result`].
    pub(super) fn evaluate(
        &self,
        expr: &Expr,
        at: &[Val<'b>],
        axis: usize,
        lanes: u32,
        results: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let b = self.b;
        let each = |value: &dyn Fn(u32) -> Val<'b>| (0..lanes).map(value).collect::<Vec<_>>();
        let start = |view: &View, lane: u32| {
            advance(b.dim(&view.offset), at, &view.strides) + b.u32(lane) * &view.strides[axis]
        };
        let mut values: Vec<Vec<Val<'b>>> = vec![Vec::new(); expr.steps.len()];
        for number in deepest_first(expr) {
            let step = &expr.steps[number];
            values[number] = match &step.term {
                Term::Result => results.iter().map(|&result| narrow(result, step.dtype)).collect(),
                Term::Literal(bits) => each(&|_| literal(b, step.dtype, Scalar::from_bits(step.dtype, *bits))),
                Term::Index(view) => each(&|lane| {
                    let moved = |own: usize| (at[own] + if own == axis { lane } else { 0 }).to(Type::U64);
                    let strides = view.strides.iter().enumerate();
                    strides.fold(b.wide_dim(&view.offset), |sum, (own, stride)| sum + moved(own) * b.wide_dim(stride))
                }),
                Term::Map(op, operands) => each(&|lane| {
                    let dtype = expr.steps[operands[operands.len() - 1]].dtype;
                    apply(*op, dtype, &operands.iter().map(|&own| values[own][lane as usize]).collect::<Vec<_>>())
                }),
                Term::Load(access) => {
                    let (source, view) = (self.typed_source(access.buffer, step.dtype), &access.view);
                    match () {
                        () if is_vector(view, axis) => source.load(start(view, 0), lanes),
                        () if view.strides[axis] == 0 => source.load(start(view, 0), 1).repeat(lanes as usize),
                        () => each(&|lane| source.load(start(view, lane), 1)[0]),
                    }
                }
                Term::Gather { base, index, stride, len } => {
                    let (source, indices) = (self.typed_source(base.buffer, step.dtype), &values[*index]);
                    let gather = |lane: u32, lanes: u32| {
                        let (valid, position) = position(indices[lane as usize], expr.steps[*index].dtype, b.dim(len));
                        source.load_if(valid, start(&base.view, lane) + position * stride, lanes)
                    };
                    let one_index = indices.iter().all(|index| index.value == indices[0].value);
                    match one_index && is_vector(&base.view, axis) && divides(4, stride) {
                        true => gather(0, lanes),
                        false => each(&|lane| gather(lane, 1)[0]),
                    }
                }
            };
        }
        values.pop().unwrap_or_default()
    }
}

/// An order for the steps in which each op's longest chain of operands comes first. It keeps few values alive, and is
/// the same for `chain + load` as for `load + chain`, which then share a shader.
fn deepest_first(expr: &Expr) -> Vec<usize> {
    fn visit(expr: &Expr, depths: &[usize], step: usize, order: &mut Vec<usize>) {
        if !order.contains(&step) {
            let mut operands = expr.steps[step].term.operands().to_vec();
            operands.sort_by_key(|&operand| Reverse(depths[operand]));
            operands.into_iter().for_each(|operand| visit(expr, depths, operand, order));
            order.push(step);
        }
    }
    let (mut depths, mut order) = (Vec::new(), Vec::new());
    for step in &expr.steps {
        depths.push(step.term.operands().iter().map(|&operand| depths[operand] + 1).max().unwrap_or(0));
    }
    visit(expr, &depths, expr.steps.len() - 1, &mut order);
    order
}

/// Whether `index` lies in `-len..len`, and the position that it means if so.
pub(super) fn position<'b>(index: Val<'b>, dtype: DType, len: Val<'b>) -> (Val<'b>, Val<'b>) {
    let (index, len) = (cast(index, dtype, DType::I64), len.to(Type::U64));
    let position = index.below(len).select(index, index + len);
    (position.below(len), position.to(Type::U32))
}
