//! One step of a language model as a program that extends its KV cache in place, and samples the next token.
//!
//! All that changes from one token to the next is the token, a random number and the KV cache's length, so a GPU plans
//! the step once for each capacity of the KV cache.

use tensorweft_graph::{
    Built, Composite, Dim, Graph, InputSpec, ModelDefinition, Op, Result, Sizes, TensorType, Value,
};

use super::roles::{Role, Roles};
use super::sampler::sample;
use crate::indices::{self, IndexBound};
use crate::kv_cache::{self, Append, PAST};
use crate::{DeviceHandle, Program};

pub(super) const NEW: &str = "new";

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
    let mut sizes = kv_cache::sizes(new, past, capacity);
    sizes.insert(NEW.into(), new as i64);
    sizes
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
        let program = Program::compile_varying(step, device, true, Some(kv_cache::varying())).await?;
        Ok(Some(Self { program, new, past, in_place, index_bounds }))
    }

    pub(super) fn accepts(&self, sizes: &Sizes) -> bool {
        [(&self.new, NEW), (&self.past, PAST)].iter().all(|(dim, name)| dim.eval(sizes) == sizes.get(*name).copied())
            && self.program.accepts(sizes)
    }
}

/// Preallocates each KV cache that the model only appends to, and updates it in place.
fn with_kv_caches(graph: Graph, roles: &Roles, past: &Dim) -> Result<(Graph, Vec<bool>)> {
    let mut appends = Vec::new();
    for (input, (role, _)) in roles.inputs.iter().enumerate() {
        if let Role::Past { present, time: Some(axis) } = *role {
            appends.extend(Some(Append { input, output: present, axis }).filter(|append| append.is_in(&graph)));
        }
    }
    let graph = kv_cache::update_in_place(&graph, &appends)?;
    let mut step = Graph::new();
    let mut inputs = Vec::new();
    for (&input, (role, _)) in graph.inputs().iter().zip(&roles.inputs) {
        let ty = graph.ty(input).clone();
        inputs.push(match role.computed(&mut step, &ty, past)? {
            Some(computed) => {
                step.input(TensorType::new(ty.dtype, vec![Dim::ZERO]));
                computed
            }
            None => step.input(ty),
        });
    }
    let outputs = step.inline(&graph, &inputs)?;
    let logits = last_row(&mut step, outputs[roles.logits], 4)?;
    step.outputs = sample(&mut step, logits)?.into();
    let in_place: Vec<bool> = (0..inputs.len()).map(|at| appends.iter().any(|append| append.input == at)).collect();
    for ((role, _), in_place) in roles.inputs.iter().zip(&in_place) {
        if let (Role::Past { present, .. }, false) = (role, in_place) {
            step.outputs.push(outputs[*present]);
        }
    }
    kv_cache::keep_updates(&mut step, appends.iter().map(|append| outputs[append.output]))?;
    Ok((step, in_place))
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
