//! Fused elementwise expressions, evaluated for a few neighbouring positions at once.

use std::cmp::Reverse;

use tensorweft_compiler::{Expr, ExprNode, Term, View};
use tensorweft_graph::{DType, Dim, MapOp, Scalar};

use super::context::Context;
use super::index::{advance, divides, has_runs, lanes_for};
use crate::ir::{Argument, Type, Val};
use crate::library::corrected;
use crate::library::dtypes::{cast, literal, narrow};
use crate::library::map::apply;
use crate::library::requantise::Requantise;
use crate::target::IN_BROWSER;

impl<'b> Context<'b> {
    /// The values of `expr` at `lanes` positions along `axis` from `at`, all inside its shape. They start at a
    /// multiple of their number. `results` stands for [`Term::Result`].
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
        let mut values: Vec<Vec<Val<'b>>> = vec![Vec::new(); expr.nodes.len()];
        for (position, number) in deepest_first(expr).into_iter().enumerate() {
            let step = &expr.nodes[number];
            let pass = |slot: usize, bits: u32| b.argument(Argument::Literal { position: (position, slot), bits });
            values[number] = match &step.term {
                Term::Result => results.iter().map(|&result| narrow(result, step.dtype)).collect(),
                Term::Literal(bits) => each(&|_| literal(b, step.dtype, Scalar::from_bits(step.dtype, *bits))),
                Term::Index(view) => each(&|lane| {
                    let moved =
                        |index_axis: usize| (at[index_axis] + if index_axis == axis { lane } else { 0 }).to(Type::U64);
                    let strides = view.strides.iter().enumerate();
                    strides.fold(b.wide_dim(&view.offset), |sum, (index_axis, stride)| {
                        sum + moved(index_axis) * b.wide_dim(stride)
                    })
                }),
                Term::Map(op, operands) => each(&|lane| {
                    if let Some((requantise, x)) = self.as_requantise(expr, step) {
                        return requantise.apply(values[x][lane as usize], pass);
                    }
                    let dtype = expr.nodes[operands[operands.len() - 1]].dtype;
                    let operand = |(slot, &step): (usize, &usize)| match float_literal(&expr.nodes[step]) {
                        Some(x) if takes_arguments(*op) => pass(slot, x.to_bits()).as_float(),
                        _ => values[step][lane as usize],
                    };
                    let operands: Vec<Val<'b>> = operands.iter().enumerate().map(operand).collect();
                    match op {
                        MapOp::Sqrt if self.can.fast_math => narrow(corrected::root(operands[0]), dtype),
                        _ => apply(*op, dtype, &operands),
                    }
                }),
                Term::Load(access) => self.held(access).unwrap_or_else(|| {
                    let (source, view) = (self.typed_source(access.buffer, step.dtype), &access.view);
                    let loaded = match () {
                        () if has_runs(view, axis, lanes) => source.load(start(view, 0), lanes),
                        () if view.strides[axis] == 0 => source.load(start(view, 0), 1).repeat(lanes as usize),
                        () => each(&|lane| source.load(start(view, lane), 1)[0]),
                    };
                    self.hold(access, &loaded);
                    loaded
                }),
                Term::Gather { base, index, stride, len } => {
                    let (source, indices) = (self.typed_source(base.buffer, step.dtype), &values[*index]);
                    let gather = |lane: u32, lanes: u32| {
                        let (valid, position) =
                            self::position(indices[lane as usize], expr.nodes[*index].dtype, b.dim(len));
                        source.load_if(valid, start(&base.view, lane) + position * stride, lanes)
                    };
                    let one_index = indices.iter().all(|index| index.value == indices[0].value);
                    match one_index && has_runs(&base.view, axis, lanes) && divides(lanes, stride) {
                        true => gather(0, lanes),
                        false => each(&|lane| gather(lane, 1)[0]),
                    }
                }
            };
            // The model's arithmetic keeps its order. What is only stored has nothing to be regrouped with.
            let is_stored =
                number + 1 == expr.nodes.len() && std::ptr::eq(expr, &self.kernel.epilogue) && !self.is_holding();
            if self.can.fast_math && !is_stored && is_rounded_to_f32(step) {
                values[number].iter_mut().for_each(|value| *value = value.opaque());
            }
        }
        values.pop().unwrap_or_default()
    }

    /// A step that quantises another to bytes with known parameters, and that other. WGSL's `fma` may round twice.
    fn as_requantise(&self, expr: &Expr, step: &ExprNode) -> Option<(Requantise, usize)> {
        let Term::Map(MapOp::Cast(dtype), operands) = &step.term else { return None };
        let Term::Map(MapOp::Quantise, operands) = &expr.nodes[operands[0]].term else { return None };
        let [scale, zero] = [1, 2].map(|slot| float_literal(&expr.nodes[operands[slot]]));
        let is_fused = !IN_BROWSER && self.can.warp.is_some();
        Requantise::new(scale.filter(|_| is_fused)?, zero?, *dtype).map(|requantise| (requantise, operands[0]))
    }

    /// How many neighbours a thread takes of a last axis of this size, which the kernel's expressions and its output
    /// share. Elements of 16 bits or fewer go eight at a time where that keeps every vector whole.
    pub(super) fn lanes_along(&self, len: &Dim) -> u32 {
        const WIDE: u32 = 8;
        let steps = self.kernel.exprs().flat_map(|expr| &expr.nodes);
        let loads = steps.filter_map(|step| Some((step.dtype, &step.term.access()?.view)));
        let moved = loads.chain([(self.kernel.epilogue.dtype(), &self.kernel.output.view)]);
        let runs = |view: &View, lanes| has_runs(view, view.shape.len() - 1, lanes);
        let vectors: Vec<(DType, &View)> = moved.filter(|(_, view)| runs(view, 4)).collect();
        let gains = vectors.iter().any(|(dtype, _)| dtype.size() <= 2);
        let fits = vectors.iter().all(|(dtype, view)| dtype.size() <= 4 && runs(view, WIDE));
        if gains && fits && divides(WIDE, len) { WIDE } else { lanes_for(len) }
    }
}

/// A narrower float has been through bit operations, which no compiler looks past.
fn is_rounded_to_f32(step: &ExprNode) -> bool {
    use MapOp::*;
    step.dtype == DType::F32
        && match step.term {
            Term::Result => true,
            Term::Map(op, _) => !matches!(op, Neg | Abs | Sign | Floor | Ceil | Round | Min | Max | Select),
            _ => false,
        }
}

fn float_literal(step: &ExprNode) -> Option<f32> {
    let Term::Literal(bits) = step.term else { return None };
    step.dtype.is_float().then(|| Scalar::from_bits(step.dtype, bits).as_f64() as f32)
}

/// Whether a float literal is passed to this op at launch. Any other op has shorter code for a known one.
fn takes_arguments(op: MapOp) -> bool {
    matches!(op, MapOp::Add | MapOp::Sub | MapOp::Mul | MapOp::Div | MapOp::Quantise | MapOp::Dequantise)
}

/// An order for the steps in which each op's longest chain of operands comes first. It keeps few values alive, and is
/// the same for `chain + load` as for `load + chain`, which then share a shader.
fn deepest_first(expr: &Expr) -> Vec<usize> {
    fn visit(expr: &Expr, depths: &[usize], step: usize, order: &mut Vec<usize>) {
        if !order.contains(&step) {
            let mut operands = expr.nodes[step].term.operands().to_vec();
            operands.sort_by_key(|&operand| Reverse(depths[operand]));
            operands.into_iter().for_each(|operand| visit(expr, depths, operand, order));
            order.push(step);
        }
    }
    let (mut depths, mut order) = (Vec::new(), Vec::new());
    for step in &expr.nodes {
        depths.push(step.term.operands().iter().map(|&operand| depths[operand] + 1).max().unwrap_or(0));
    }
    visit(expr, &depths, expr.nodes.len() - 1, &mut order);
    order
}

/// Whether `index` lies in `-len..len`, and the position that it means if so.
pub(super) fn position<'b>(index: Val<'b>, dtype: DType, len: Val<'b>) -> (Val<'b>, Val<'b>) {
    let (index, len) = (cast(index, dtype, DType::I64), len.to(Type::U64));
    let position = index.below(len).select(index, index + len);
    (position.below(len), position.to(Type::U32))
}
