//! What each input of a language model is for, which exporters say only by its name.

use tensorweft_graph::{
    Array, Built, Dim, Error, Graph, Guard, InputSpec, MapOp, ModelDefinition, Op, Port, Result, Scalar, TensorType,
    Value, dims,
};

use crate::kv_cache::PAST;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Tokens,
    Mask,
    Positions,
    /// One for each token.
    Zeros,
    /// A switch that is on, or a count of one.
    One,
    /// A KV cache: what the output at this position was in the step before. It grows along `time`, if it has such an
    /// axis.
    Past {
        present: usize,
        time: Option<usize>,
    },
}

pub(super) struct Roles {
    pub(super) inputs: Vec<(Role, Port)>,
    pub(super) logits: usize,
    /// Whether prefill has to go token by token.
    pub(super) one_at_a_time: bool,
}

impl Roles {
    pub(super) fn of(model: &dyn ModelDefinition) -> Result<Self> {
        let refuse = |why: String| {
            Error::unsupported(format!("{} cannot generate text: {why}", model.name())).with_help(
                "it must be a decoder that takes input_ids and gives logits, as `optimum-cli export onnx` makes one",
            )
        };
        let output_named = |name: &str| model.outputs().iter().position(|port| port.name == name);
        let mut presents =
            (0..model.outputs().len()).filter(|&position| model.outputs()[position].name.starts_with("present"));
        let batch =
            model.inputs().iter().find(|port| port.name == "input_ids").and_then(|port| port.shape.as_ref()?.first());
        let mut inputs = Vec::new();
        for port in model.inputs() {
            let role = match &port.name[..] {
                "attention_mask" => Role::Mask,
                "position_ids" | "cache_position" => Role::Positions,
                "token_type_ids" => Role::Zeros,
                "use_cache_branch" | "num_logits_to_keep" => Role::One,
                name if name == "input_ids" || (model.inputs().len() == 1 && port.dtype.is_integer()) => Role::Tokens,
                name if name.starts_with("past") && port.shape.is_some() => {
                    let named = ["past_key_values", "past"]
                        .iter()
                        .find_map(|prefix| output_named(&name.replacen(prefix, "present", 1)));
                    let present =
                        named.or(presents.next()).ok_or_else(|| refuse(format!("no output goes with {name:?}")))?;
                    Role::Past { present, time: time_axis(port, &model.outputs()[present], batch) }
                }
                name => return Err(refuse(format!("it needs the input {name:?}"))),
            };
            inputs.push((role, port.clone()));
        }
        let (_, tokens) = inputs
            .iter()
            .find(|(role, _)| *role == Role::Tokens)
            .ok_or_else(|| refuse("it has no input named \"input_ids\"".into()))?;
        // The branch of a merged decoder that takes a KV cache may have been traced without a causal mask.
        let one_at_a_time = tokens.shape.iter().flatten().last() == Some(&Dim::ONE)
            || inputs.iter().any(|(_, port)| port.name == "use_cache_branch");
        let logits = output_named("logits").ok_or_else(|| refuse("it has no output named \"logits\"".into()))?;
        let mut roles = Self { inputs, logits, one_at_a_time };
        roles.infer_kv_cache_sizes(model, batch);
        Ok(roles)
    }

    /// Some exports leave a KV cache's heads, or their size, open. What the import assumes of those says what they are.
    fn infer_kv_cache_sizes(&mut self, model: &dyn ModelDefinition, batch: Option<&Dim>) {
        let mut specs = Vec::new();
        let mut open = Vec::new();
        for (position, (role, port)) in self.inputs.iter().enumerate() {
            specs.push(role.spec(port, &Dim::ONE, &Dim::symbol(PAST)));
            let (Role::Past { time, .. }, Some(InputSpec::Type(ty))) = (role, specs.last_mut()) else { continue };
            for (axis, dim) in port.shape.iter().flatten().enumerate().skip(1) {
                if dim.known().is_none() && Some(axis) != *time && Some(dim) != batch {
                    ty.shape[axis] = Dim::symbol(&format!("axis {axis} of {position}"));
                    open.push((position, axis, ty.shape[axis].clone()));
                }
            }
        }
        let Some(Ok(Built::Graph(graph))) = (!open.is_empty()).then(|| model.host_program().build(&specs)) else {
            return;
        };
        for (position, axis, symbol) in open {
            let size = graph.guards().iter().find_map(|guard| match guard {
                Guard::Zero(zero) => (&symbol - zero).as_usize().or((&symbol + zero).as_usize()),
                Guard::NonNegative(_) => None,
            });
            self.inputs[position].1.shape.iter_mut().zip(size).for_each(|(shape, size)| shape[axis] = size.into());
        }
    }

    pub(super) fn has_kv_cache(&self) -> bool {
        self.inputs.iter().any(|(role, _)| matches!(role, Role::Past { .. }))
    }
}

/// The open axis that is not the batch. Of several, one whose name the present changes comes first, and then the usual ones.
fn time_axis(past: &Port, present: &Port, batch: Option<&Dim>) -> Option<usize> {
    let shape = past.shape.as_ref()?;
    let is_batch =
        |axis: usize| batch.filter(|batch| shape.contains(batch)).map_or(axis == 0, |batch| shape[axis] == *batch);
    let stays = |axis: usize| {
        present
            .shape
            .as_ref()
            .and_then(|dims| dims.get(axis))
            .is_some_and(|dim| dim.known().is_some() || *dim == shape[axis])
    };
    (0..shape.len())
        .filter(|&axis| shape[axis].known().is_none() && !is_batch(axis))
        .min_by_key(|&axis| (stays(axis), axis + 2 != shape.len(), axis + 1 != shape.len()))
}

impl Role {
    /// For a batch of one, `new` tokens and `past` earlier ones.
    pub(super) fn ty(self, port: &Port, new: &Dim, past: &Dim) -> TensorType {
        let row = |len: Dim| {
            [vec![Dim::ONE; port.shape.as_ref().map_or(1, |shape| shape.len().saturating_sub(1))], vec![len]].concat()
        };
        let declared = |time: Option<usize>| {
            port.shape.iter().flatten().enumerate().map(move |(axis, dim)| match dim.known() {
                None if Some(axis) == time => past.clone(),
                size => size.unwrap_or(1).into(),
            })
        };
        TensorType::new(
            port.dtype,
            match self {
                Self::Tokens | Self::Positions | Self::Zeros => row(new.clone()),
                Self::Mask => row(past + new),
                Self::One => declared(None).collect(),
                Self::Past { time, .. } => declared(time).collect(),
            },
        )
    }

    pub(super) fn spec(self, port: &Port, new: &Dim, past: &Dim) -> InputSpec {
        let ty = self.ty(port, new, past);
        match self {
            Self::Mask | Self::One => InputSpec::Sizes(ty, dims(&[1])),
            _ => InputSpec::Type(ty),
        }
    }

    /// Whether a decoder computes this input itself, and takes an empty one in its place.
    pub(super) fn is_computed(self) -> bool {
        !matches!(self, Self::Tokens | Self::Past { .. })
    }

    /// The values of [`Role::array`], for a role that [is computed](Role::is_computed).
    pub(super) fn computed(self, graph: &mut Graph, ty: &TensorType, past: &Dim) -> Result<Option<Value>> {
        match self {
            Self::Tokens | Self::Past { .. } => Ok(None),
            Self::Mask | Self::One => graph.full(ty.dtype, 1, &ty.shape).map(Some),
            Self::Zeros => graph.full(ty.dtype, 0, &ty.shape).map(Some),
            Self::Positions => {
                let steps = graph.push(Op::Iota(ty.count()), &[])?;
                let first = graph.push(Op::Size(past.clone()), &[])?;
                let positions = graph.map(MapOp::Add, &[steps, first])?;
                let positions = graph.cast(positions, ty.dtype)?;
                graph.reshape(positions, &ty.shape).map(Some)
            }
        }
    }

    /// A KV cache is all zeros.
    pub(super) fn array(self, port: &Port, tokens: &[u32], past: usize) -> Result<Array> {
        let shape = self.ty(port, &tokens.len().into(), &past.into()).shape_at(&Default::default())?;
        let element = |at: usize| {
            Scalar::Int(match self {
                Self::Tokens => tokens[at].into(),
                Self::Positions => (past + at) as i128,
                Self::Mask | Self::One => 1,
                Self::Zeros | Self::Past { .. } => 0,
            })
        };
        Array::from_scalars(port.dtype, &shape, (0..shape.iter().product()).map(element))
    }
}
