//! One step of a language model as a program that extends its KV cache in place, and samples the next token.
//!
//! All that changes from one token to the next is the token, a random number and the KV cache's length, so a GPU plans
//! the step once for each capacity of the KV cache.

use tensorweft_graph::{
    Built, Composite, DType, Dim, Graph, InputSpec, ModelDefinition, Op, Result, Sizes, TensorType, Value,
};

use super::prelude;
use super::roles::{Extent, Form, Role, Roles, Step};
use super::sampler::{sample, settings_input};
use crate::indices::{self, IndexBound};
use crate::kv_cache::{self, Append, PAST};
use crate::{DeviceHandle, Program};

pub(super) const NEW: &str = "new";
pub(super) const BATCH: &str = "texts";

/// The program takes the model's inputs, the padding of each text if there may be some, the sampler's settings, and the
/// prelude's results. It gives the tokens, their logits, and then anew each KV cache that is not updated in place.
pub(super) struct Decoder {
    pub(super) program: Program,
    /// What follows from the constant inputs alone, given those.
    pub(super) prelude: Option<Program>,
    extent: Extent,
    /// By input: whether it is a KV cache with room to grow.
    pub(super) in_place: Vec<bool>,
    /// Of the model's inputs, of which the program computes some itself.
    pub(super) index_bounds: Vec<(usize, IndexBound)>,
}

pub(super) fn sizes(step: &Step, capacity: usize) -> Sizes {
    let mut sizes = kv_cache::sizes(step.new_tokens(), step.past, capacity);
    sizes.insert(NEW.into(), step.new_tokens() as i64);
    sizes.insert(BATCH.into(), step.padding.len() as i64);
    sizes
}

impl Decoder {
    /// `None` if the model is not one graph at these sizes, or its KV cache does not grow by the new tokens, as with a
    /// sliding window.
    pub(super) async fn compile(
        model: &dyn ModelDefinition,
        roles: &Roles,
        extent: Extent,
        device: &DeviceHandle,
    ) -> Result<Option<Self>> {
        let specs: Vec<InputSpec> = roles.inputs.iter().map(|(role, port)| role.spec(port, &extent)).collect();
        let Built::Graph(graph) = model.host_program().build(&specs)? else { return Ok(None) };
        let after = Extent { past: &extent.past + &extent.new, ..extent.clone() };
        let follows = |(role, port): &(Role, _)| match *role {
            Role::Past { present, .. } => *graph.ty(graph.outputs[present]) == role.ty(port, &after),
            _ => true,
        };
        let has_all_logits = graph.shape(graph.outputs[roles.logits]).iter().nth_back(1) == Some(&extent.new);
        if !roles.inputs.iter().all(follows) || (extent.form.keeps_all_logits && !has_all_logits) {
            return Ok(None);
        }
        let (graph, index_bounds) = indices::take_given(graph)?;
        let (step, in_place) = with_kv_caches(graph, roles, &extent)?;
        let is_constant = |input: usize| matches!(roles.inputs.get(input), Some((Role::Constant { .. }, _)));
        let (step, prelude) = prelude::split(step, &is_constant)?;
        let prelude = match prelude {
            Some(graph) => Some(Program::compile_in_steps(graph, device, true).await?),
            None => None,
        };
        let program = Program::compile_varying(step, device, true, Some(kv_cache::varying())).await?;
        Ok(Some(Self { program, prelude, extent, in_place, index_bounds }))
    }

    pub(super) fn accepts(&self, sizes: &Sizes, form: Form) -> bool {
        let Extent { batch, new, past, .. } = &self.extent;
        [(batch, BATCH), (new, NEW), (past, PAST)]
            .iter()
            .all(|(dim, name)| dim.eval(sizes) == sizes.get(*name).copied())
            && form == self.extent.form
            && self.program.accepts(sizes)
    }
}

/// Preallocates each KV cache that the model only appends to, and updates it in place.
fn with_kv_caches(graph: Graph, roles: &Roles, extent: &Extent) -> Result<(Graph, Vec<bool>)> {
    let mut appends = Vec::new();
    for (input, (role, _)) in roles.inputs.iter().enumerate() {
        if let Role::Past { present, time: Some(axis), .. } = *role {
            appends.extend(Some(Append { input, output: present, axis }).filter(|append| append.is_in(&graph)));
        }
    }
    let graph = kv_cache::update_in_place(&graph, &appends)?;
    let mut step = Graph::new();
    let types = graph.inputs().iter().map(|&input| graph.ty(input)).zip(&roles.inputs);
    let mut inputs = Vec::new();
    for (ty, (role, _)) in types.clone() {
        inputs.push(step.input(if role.is_computed() {
            TensorType::new(ty.dtype, vec![Dim::ZERO])
        } else {
            ty.clone()
        }));
    }
    let padding =
        extent.form.is_padded.then(|| step.input(TensorType::new(DType::I64, vec![extent.batch.clone(), Dim::ONE])));
    for (input, (ty, (role, _))) in inputs.iter_mut().zip(types) {
        if role.is_computed() {
            *input = role.computed(&mut step, ty, &extent.past, padding)?;
        }
    }
    let outputs = step.inline(&graph, &inputs)?;
    let logits = outputs[roles.logits];
    if extent.form.keeps_all_logits {
        let logits = step.cast(logits, DType::F32)?;
        // The host samples, and the settings only keep their place.
        let settings = settings_input(&mut step, &extent.batch);
        step.outputs = vec![settings, logits];
    } else {
        let last = last_row(&mut step, logits, 4)?;
        step.outputs = sample(&mut step, last, &extent.batch)?.into();
    }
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
