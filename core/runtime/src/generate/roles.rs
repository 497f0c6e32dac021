//! What each input of a language model is for, which exporters say only by its name.

use tensorweft_graph::formula::{add, max, sub};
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
    /// axis, and has a row for each text along `row`.
    Past {
        present: usize,
        time: Option<usize>,
        row: Option<usize>,
    },
    /// The same in every step, as what an encoder gave is. A merged decoder takes the keys and values of its
    /// cross-attention so, and gives them in a first step as the output at `present`.
    Constant {
        present: Option<usize>,
    },
}

/// The sizes of the steps that a decoder is compiled for.
#[derive(Clone)]
pub(super) struct Extent {
    pub(super) batch: Dim,
    pub(super) new: Dim,
    pub(super) past: Dim,
    pub(super) form: Form,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Form {
    /// Whether texts may begin with padding.
    pub(super) is_padded: bool,
    /// Whether it gives the logits after each new token, and not only the last.
    pub(super) keeps_all_logits: bool,
}

impl Extent {
    pub(super) fn of_one_text(new: Dim, past: Dim) -> Self {
        Self { batch: Dim::ONE, new, past, form: Form::default() }
    }
}

/// What one step takes in.
pub(super) struct Step<'a> {
    /// The new ones of each text, one text after another.
    pub(super) tokens: &'a [u32],
    pub(super) past: usize,
    /// By text: how many of its first tokens are padding.
    pub(super) padding: &'a [usize],
}

impl Step<'_> {
    pub(super) fn new_tokens(&self) -> usize {
        self.tokens.len() / self.padding.len()
    }

    pub(super) fn is_padded(&self) -> bool {
        self.padding.iter().any(|&count| count > 0)
    }

    pub(super) fn extent(&self) -> Extent {
        let batch = self.padding.len().into();
        let form = Form { is_padded: self.is_padded(), keeps_all_logits: false };
        Extent { batch, new: self.new_tokens().into(), past: self.past.into(), form }
    }
}

pub(super) struct Roles {
    pub(super) inputs: Vec<(Role, Port)>,
    pub(super) logits: usize,
    /// Whether prefill has to go token by token.
    pub(super) one_at_a_time: bool,
    /// Whether it takes several texts at once.
    pub(super) has_batch: bool,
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
                "encoder_hidden_states" | "encoder_attention_mask" if port.shape.is_some() => {
                    Role::Constant { present: None }
                }
                name if name == "input_ids" || (model.inputs().len() == 1 && port.dtype.is_integer()) => Role::Tokens,
                name if name.starts_with("past") && port.shape.is_some() => {
                    let named = ["past_key_values", "past"]
                        .iter()
                        .find_map(|prefix| output_named(&name.replacen(prefix, "present", 1)));
                    let present =
                        named.or(presents.next()).ok_or_else(|| refuse(format!("no output goes with {name:?}")))?;
                    match name.contains(".encoder.") {
                        true => Role::Constant { present: Some(present) },
                        false => {
                            let row = batch_axis(port, batch);
                            Role::Past { present, time: time_axis(port, &model.outputs()[present], row), row }
                        }
                    }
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
        let has_batch = tokens.shape.as_ref().is_some_and(|shape| shape.len() == 2 && shape[0].known().is_none())
            && inputs.iter().all(|(role, port)| match role {
                Role::Past { row, .. } => {
                    row.zip(port.shape.as_ref()).is_some_and(|(row, shape)| shape[row].known().is_none())
                }
                _ => true,
            });
        let mut roles = Self { inputs, logits, one_at_a_time, has_batch };
        roles.infer_kv_cache_sizes(model, batch);
        Ok(roles)
    }

    /// Some exports leave a KV cache's heads, or their size, open. What the import assumes of those says what they are.
    fn infer_kv_cache_sizes(&mut self, model: &dyn ModelDefinition, batch: Option<&Dim>) {
        let mut specs = Vec::new();
        let mut open = Vec::new();
        for (position, (role, port)) in self.inputs.iter().enumerate() {
            specs.push(role.spec(port, &Extent::of_one_text(Dim::ONE, Dim::symbol(PAST))));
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

    /// The inputs that are the same in every step.
    pub(super) fn constants(&self) -> impl Iterator<Item = &(Role, Port)> {
        self.inputs.iter().filter(|(role, _)| matches!(role, Role::Constant { .. }))
    }

    pub(super) fn has_kv_cache(&self) -> bool {
        self.inputs.iter().any(|(role, _)| matches!(role, Role::Past { .. }))
    }
}

/// The axis that has the size of the tokens' `batch`, or else the first.
fn batch_axis(past: &Port, batch: Option<&Dim>) -> Option<usize> {
    let shape = past.shape.as_ref().filter(|shape| !shape.is_empty())?;
    Some(shape.iter().position(|dim| Some(dim) == batch).unwrap_or(0))
}

/// The open axis that is not the batch. Of several, one whose name the present changes comes first, and then the usual ones.
fn time_axis(past: &Port, present: &Port, row: Option<usize>) -> Option<usize> {
    let shape = past.shape.as_ref()?;
    let stays = |axis: usize| {
        present
            .shape
            .as_ref()
            .and_then(|dims| dims.get(axis))
            .is_some_and(|dim| dim.known().is_some() || *dim == shape[axis])
    };
    (0..shape.len())
        .filter(|&axis| shape[axis].known().is_none() && Some(axis) != row)
        .min_by_key(|&axis| (stays(axis), axis + 2 != shape.len(), axis + 1 != shape.len()))
}

impl Role {
    pub(super) fn ty(self, port: &Port, extent: &Extent) -> TensorType {
        let Extent { batch, new, past, .. } = extent;
        let rows = |len: Dim| {
            let mut shape = vec![Dim::ONE; port.shape.as_ref().map_or(1, |shape| shape.len().saturating_sub(1))];
            shape.iter_mut().take(1).for_each(|size| *size = batch.clone());
            [shape, vec![len]].concat()
        };
        let declared = |open: &dyn Fn(usize, &Dim) -> Dim| {
            let size = |(axis, dim): (usize, &Dim)| dim.known().map_or_else(|| open(axis, dim), Dim::from);
            port.shape.iter().flatten().enumerate().map(size).collect()
        };
        let shape = match self {
            Self::Tokens | Self::Positions | Self::Zeros => rows(new.clone()),
            Self::Mask => rows(past + new),
            Self::One => declared(&|_, _| Dim::ONE),
            Self::Past { time, row, .. } => declared(&|axis, _| match Some(axis) {
                axis if axis == time => past.clone(),
                axis if axis == row => batch.clone(),
                _ => Dim::ONE,
            }),
            Self::Constant { .. } => {
                declared(&|axis, dim| if axis == 0 { batch.clone() } else { Dim::symbol(&format!("constant {dim}")) })
            }
        };
        TensorType::new(port.dtype, shape)
    }

    pub(super) fn spec(self, port: &Port, extent: &Extent) -> InputSpec {
        let ty = self.ty(port, extent);
        match self {
            Self::Mask if extent.form.is_padded => InputSpec::Type(ty),
            Self::Mask | Self::One => InputSpec::Sizes(ty, dims(&[1])),
            _ => InputSpec::Type(ty),
        }
    }

    /// Whether a decoder computes this input itself, and takes an empty one in its place.
    pub(super) fn is_computed(self) -> bool {
        !matches!(self, Self::Tokens | Self::Past { .. } | Self::Constant { .. })
    }

    /// The values of [`Role::array`], for a role that [is computed](Role::is_computed). `padding` is `[batch, 1]`.
    pub(super) fn computed(
        self,
        graph: &mut Graph,
        ty: &TensorType,
        past: &Dim,
        padding: Option<Value>,
    ) -> Result<Value> {
        let counted = |graph: &mut Graph| graph.push(Op::Iota(ty.shape[ty.shape.len() - 1].clone()), &[]);
        let value = match (self, padding) {
            (Self::Mask, Some(padding)) => {
                let places = counted(graph)?;
                graph.map(MapOp::LessEqual, &[padding, places])?
            }
            (Self::Positions, _) => {
                let places = add(counted(graph)?, graph.push(Op::Size(past.clone()), &[])?);
                graph.formula(match padding {
                    Some(padding) => max(sub(places, padding), 0.0),
                    None => places,
                })?
            }
            _ => return graph.full(ty.dtype, i32::from(self != Self::Zeros), &ty.shape),
        };
        let value = graph.cast(value, ty.dtype)?;
        graph.broadcast(value, &ty.shape)
    }

    /// A KV cache is all zeros.
    pub(super) fn array(self, port: &Port, step: &Step) -> Result<Array> {
        let shape = self.ty(port, &step.extent()).shape_at(&Default::default())?;
        let columns = shape.last().copied().unwrap_or(1);
        let element = |at: usize| {
            let column = at % columns;
            Scalar::Int(match self {
                Self::Tokens => step.tokens[at].into(),
                Self::Positions => (step.past + column).saturating_sub(step.padding[at / columns]) as i128,
                Self::Mask => (column >= step.padding[at / columns]).into(),
                Self::One => 1,
                Self::Zeros | Self::Past { .. } | Self::Constant { .. } => 0,
            })
        };
        Array::from_scalars(port.dtype, &shape, (0..shape.iter().product()).map(element))
    }
}
