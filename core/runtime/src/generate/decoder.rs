//! One step of a language model as a program that extends its KV cache in place, and samples the next token.
//!
//! All that changes from one token to the next is the token, a random number and the KV cache's length, so a GPU plans
//! the step once for each capacity of the KV cache.

use tensorweft_compiler::Varying;
use tensorweft_graph::{
    Built, Composite, Dim, Graph, InputSpec, ModelDefinition, Op, Result, Sizes, TensorType, Value,
};

use super::roles::{Role, Roles};
use super::sampler::sample;
use crate::indices::{self, IndexBound};
use crate::{DeviceHandle, Program};

pub(super) const NEW: &str = "new";
pub(super) const PAST: &str = "past";
const CAPACITY: &str = "capacity";
const LONGEST_PAST: &str = "longest past";

/// The program takes the model's inputs and then the sampler's settings. It gives the token, its logits, and then anew
/// each KV cache that is not updated in place.
pub(super) struct Decoder {
    pub(super) program: Program,
    new: Dim,
    past: Dim,
    /// By input: whether it is a KV cache with room to grow.
    pub(super) in_place: Vec<bool>,
    /// Of the model's inputs, of which the program computes some itself.
    pub(super) index_bounds: Vec<(usize, IndexBound)>,
}

pub(super) fn sizes(new: usize, past: usize, capacity: usize) -> Sizes {
    // A prefill chunk is planned at its own sizes: its temporaries would be large at the KV cache's capacity.
    let longest_past = if new == 1 { capacity - 1 } else { past };
    let sizes = [(NEW, new), (PAST, past), (CAPACITY, capacity), (LONGEST_PAST, longest_past)];
    sizes.map(|(name, size)| (name.into(), size as i64)).into()
}

impl Decoder {
    /// `None` if the model is not one graph at these sizes, or its KV cache does not grow by the new tokens, as with a
    /// sliding window.
    pub(super) async fn compile(
        model: &dyn ModelDefinition,
        roles: &Roles,
        [new, past]: [Dim; 2],
        device: &DeviceHandle,
    ) -> Result<Option<Self>> {
        let specs: Vec<InputSpec> = roles.inputs.iter().map(|(role, port)| role.spec(port, &new, &past)).collect();
        let Built::Graph(graph) = model.host_program().build(&specs)? else { return Ok(None) };
        let follows = |(role, port): &(Role, _)| match *role {
            Role::Past { present, .. } => *graph.ty(graph.outputs[present]) == role.ty(port, &new, &(&past + &new)),
            _ => true,
        };
        if !roles.inputs.iter().all(follows) {
            return Ok(None);
        }
        let (graph, index_bounds) = indices::take_given(graph)?;
        let (step, in_place) = with_kv_caches(graph, roles, &past)?;
        let varying = Varying { symbol: PAST.into(), bound: LONGEST_PAST.into() };
        let program = Program::compile_varying(step, device, true, Some(varying)).await?;
        Ok(Some(Self { program, new, past, in_place, index_bounds }))
    }

    pub(super) fn accepts(&self, sizes: &Sizes) -> bool {
        [(&self.new, NEW), (&self.past, PAST)].iter().all(|(dim, name)| dim.eval(sizes) == sizes.get(*name).copied())
            && self.program.accepts(sizes)
    }
}

/// Preallocates each KV cache that the model only appends to, and updates it in place.
fn with_kv_caches(graph: Graph, roles: &Roles, past: &Dim) -> Result<(Graph, Vec<bool>)> {
    let mut step = Graph::new();
    let mut inputs = Vec::new();
    let mut kv_caches = Vec::new();
    for (&input, (role, _)) in graph.inputs().iter().zip(&roles.inputs) {
        let mut ty = graph.ty(input).clone();
        let appends = |present: Value, axis| {
            matches!(&graph.node(present).inputs[..], &[first, _] if first == input)
                && graph.node(present).op == Op::Concat { axis }
        };
        let &Role::Past { present, time: Some(axis) } = role else {
            inputs.push(match role.computed(&mut step, &ty, past)? {
                Some(computed) => {
                    step.input(TensorType::new(ty.dtype, vec![Dim::ZERO]));
                    computed
                }
                None => step.input(ty),
            });
            kv_caches.push(None);
            continue;
        };
        let in_place = appends(graph.outputs[present], axis);
        if in_place {
            ty.shape[axis] = Dim::symbol(CAPACITY);
        }
        let cache = step.input(ty);
        inputs.push(step.slice(cache, axis, Dim::ZERO, 1, past.clone())?);
        kv_caches.push(in_place.then_some((graph.outputs[present], cache, axis)));
    }
    let outputs = graph.replay(&mut step, &inputs, |step, value, moved| {
        let Some(&(_, cache, axis)) = kv_caches.iter().flatten().find(|(present, ..)| *present == value) else {
            return Ok(None);
        };
        let updated =
            step.push(Op::Update { axis, start: past.clone() }, &[cache, moved.get(graph.node(value).inputs[1])])?;
        step.slice(updated, axis, Dim::ZERO, 1, graph.shape(value)[axis].clone()).map(Some)
    })?;
    let logits = last_row(&mut step, outputs[roles.logits], 4)?;
    step.outputs = sample(&mut step, logits)?.into();
    let presents = || {
        roles.inputs.iter().zip(&kv_caches).filter_map(|((role, _), cache)| {
            if let Role::Past { present, .. } = role { Some((outputs[*present], cache)) } else { None }
        })
    };
    step.outputs.extend(presents().filter(|(_, cache)| cache.is_none()).map(|(present, _)| present));
    // An update that nothing reads in this step would be dropped.
    let uses = step.use_counts();
    for (present, _) in presents().filter(|(present, _)| uses[present.index()] == 0) {
        let nothing = step.slice(present, 0, Dim::ZERO, 1, Dim::ZERO)?;
        let nothing = step.reshape(nothing, &[Dim::ZERO])?;
        step.outputs.push(nothing);
    }
    Ok((step, kv_caches.iter().map(Option::is_some).collect()))
}

/// The last row of each matrix of `x`. It is taken before the matmul that makes it, if that lies within `depth` ops.
fn last_row(graph: &mut Graph, x: Value, depth: usize) -> Result<Value> {
    let node = graph.node(x).clone();
    let [.., rows, _] = &node.ty.shape[..] else { return Ok(x) };
    let (axis, mut operands) = (node.ty.shape.len() - 2, node.inputs.clone());
    match node.op {
        _ if depth == 0 => {}
        Op::Map(_) => {
            for operand in &mut operands {
                *operand = last_row(graph, *operand, depth - 1)?;
            }
            return graph.push(node.op, &operands);
        }
        Op::Reshape(_) if graph.shape(operands[0]).ends_with(&node.ty.shape[axis..]) => {
            let row = last_row(graph, operands[0], depth - 1)?;
            return graph.reshape(row, &[&node.ty.shape[..axis], &[Dim::ONE], &node.ty.shape[axis + 1..]].concat());
        }
        Op::Composite(Composite::MatMul | Composite::Quantised { .. } | Composite::Integer { .. })
            if axis == 0 || node.op == Op::Composite(Composite::MatMul) =>
        {
            operands[0] = last_row(graph, operands[0], 0)?;
            return graph.push(node.op, &operands);
        }
        _ => {}
    }
    graph.slice(x, axis, rows - 1, 1, Dim::ONE)
}
