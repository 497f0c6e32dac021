//! What a layer is handed: its weights by name, and the circumstances of the pass.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tensorweft_compiler::steps::at_once;
pub(crate) use tensorweft_graph::ParameterKind as Kind;
use tensorweft_graph::formula::{add, mul};
use tensorweft_graph::{Array, DType, Error, Graph, Parameter, Result, dims};
use tensorweft_runtime::{Tensor, tensor};

use crate::imported::origin::{Choice, Origin};
use crate::loss::Mean;
use crate::ownership::{Claims, LayerId};
use crate::{Init, Layer, Loss, attempt, stream};

const FIRST_OUTPUT: &str = "output";

/// A layer's place in a network. Weights are named by the path of the layers around them, as `layer1.0.conv1.weight`.
#[derive(Clone)]
pub struct Scope {
    path: String,
    pass: Rc<Pass>,
    inputs: Rc<[Tensor]>,
    /// Each call of [`Scope::apply`] starts with none, so that the same name again shares the weights.
    claims: Rc<Claims>,
    /// The layers that were called on this scope and on those around it, outermost first.
    owners: Vec<(LayerId, Rc<Claims>)>,
}

/// A variable in one pass.
#[derive(Clone)]
pub(crate) struct BoundVariable {
    pub name: String,
    pub kind: Kind,
    pub value: Tensor,
    pub next: Option<Tensor>,
    /// The name that its layer asked for, if another layer had that.
    pub renamed_from: Option<String>,
    /// In the pass that makes it, where it comes from, if from a model.
    pub origin: Option<Origin>,
    /// What is applied to it after each update.
    pub constraint: Option<Rc<Graph>>,
    pub is_used: bool,
}

/// One run through the layers.
pub(crate) struct Pass {
    pub training: bool,
    pub precision: DType,
    pub guesses_parameters: bool,
    pub inputs: Vec<Tensor>,
    /// A u32 scalar that changes with each step.
    pub key: Tensor,
    /// The seed of new variables, in the passes that may make them.
    pub creating: Option<u64>,
    pub variables: RefCell<Vec<BoundVariable>>,
    pub positions: RefCell<HashMap<String, usize>>,
    /// What is added to the loss, each with the weight that it regularises, if it is of one.
    pub penalties: RefCell<Vec<(Option<String>, Tensor)>>,
    /// The network's outputs after the first, with their names.
    pub further_outputs: RefCell<Vec<(String, Tensor)>>,
    pub rng_counter: Cell<u32>,
    /// Whether an error has been given the name of its layer.
    pub located: Cell<bool>,
}

/// What a pass leaves.
pub(crate) struct Outcome {
    /// The layer's result, and then those of [`Scope::output`]. A half is widened to f32. Each carries any error.
    pub outputs: Vec<Tensor>,
    pub output_names: Vec<String>,
    pub variables: Vec<BoundVariable>,
    penalties: Vec<(Option<String>, Tensor)>,
}

impl Outcome {
    /// The f32 loss of the outputs, with the penalties.
    pub fn loss(&self, loss: &Loss, targets: &[Tensor]) -> Result<Mean> {
        self.outputs[0].shape()?;
        let Mean { value, weight } = loss.mean(&self.outputs, targets)?;
        let penalties = self.penalties.iter().map(|(_, penalty)| penalty.cast(DType::F32));
        Ok(Mean { value: penalties.fold(value.cast(DType::F32), |sum, penalty| sum + penalty), weight })
    }
}

impl Pass {
    pub fn run(self, layer: &dyn Layer) -> Outcome {
        let inputs = self.inputs[..].into();
        let scope = Scope { path: String::new(), pass: self.into(), inputs, claims: Rc::default(), owners: Vec::new() };
        let mut output_names = vec![FIRST_OUTPUT.to_owned()];
        let mut outputs = vec![layer.forward(&scope.input(0), &scope)];
        for (name, output) in scope.pass.further_outputs.take() {
            output_names.push(name);
            outputs.push(output);
        }
        let mut widen = || {
            for output in &mut outputs {
                let dtype = output.dtype()?;
                if dtype.is_float() {
                    *output = output.cast(dtype.accumulator());
                }
            }
            scope.pass.check_renamed()
        };
        if let Err(error) = widen() {
            outputs.fill(tensor::failed(error));
        }
        Outcome {
            outputs,
            output_names,
            variables: scope.pass.variables.take(),
            penalties: scope.pass.penalties.take(),
        }
    }

    /// Layers on one scope are told apart by their order. If one is left out, the next would take its weights.
    fn check_renamed(&self) -> Result<()> {
        let variables = self.variables.borrow();
        let positions = self.positions.borrow();
        for unused in variables.iter().filter(|variable| !variable.is_used) {
            if let Some(name) = &unused.renamed_from
                && positions.get(name).is_some_and(|&position| variables[position].is_used)
            {
                return Err(Error::invalid(format!("several layers ask for {name:?}, and not all of them always run"))
                    .with_help("give each a name of its own, with scope.apply"));
            }
        }
        Ok(())
    }
}

impl Scope {
    /// Runs `layer` with its weights under `name`. The same name again shares them.
    pub fn apply(&self, name: &str, layer: &(impl Layer + ?Sized), x: &Tensor) -> Tensor {
        if x.dtype().is_err() {
            return x.clone();
        }
        let inner = self.child(name);
        let y = tensor::labelled(&inner.path, || layer.forward(x, &inner));
        match y.dtype() {
            Err(error) if !self.pass.located.replace(true) => {
                tensor::failed(error.at(format_args!("layer {:?}", inner.path)))
            }
            _ => y,
        }
    }

    /// [`Scope::apply`] to the first of `inputs`. Within the layer, they stand in for the network's inputs: an imported
    /// model takes its mask from them, and so does [`Scope::input`].
    pub fn apply_with(&self, name: &str, layer: &(impl Layer + ?Sized), inputs: &[&Tensor]) -> Tensor {
        // Copies, so that the inputs can be told apart even if one is given twice.
        let scope = Self { inputs: inputs.iter().map(|input| distinct(input)).collect(), ..self.clone() };
        scope.apply(name, layer, &scope.input(0))
    }

    /// This scope as `layer` sees it, whose weights are then kept apart from those of other layers here.
    #[doc(hidden)]
    #[must_use]
    pub fn owned_by(&self, layer: LayerId) -> Self {
        let mut scope = self.clone();
        // A layer that stands for another, as TypeScript's do, has come first.
        if !self.is_owned() {
            scope.owners.push((layer, self.claims.clone()));
        }
        scope
    }

    fn is_owned(&self) -> bool {
        self.owners.last().is_some_and(|(_, claims)| Rc::ptr_eq(claims, &self.claims))
    }

    /// An f32 weight that is learned. It is made when the network is. Asking one scope for a name twice is an error.
    pub fn weight(&self, name: &str, shape: &[usize], init: Init) -> Tensor {
        self.drawn(name, Kind::Learning, shape, init)
    }

    /// An f32 tensor that is saved with the weights, and that only [`Scope::set_state`] changes.
    pub fn state(&self, name: &str, shape: &[usize], init: Init) -> Tensor {
        self.drawn(name, Kind::State, shape, init)
    }

    /// The value that a state has after this step of training. Outside of one, it does nothing.
    pub fn set_state(&self, name: &str, value: &Tensor) {
        if let Some(position) = self.owned_by(LayerId::ANONYMOUS).position_of(name) {
            self.pass.variables.borrow_mut()[position].next = Some(value.stop_gradient());
        }
    }

    /// Whether this pass is a step of training.
    pub fn is_training(&self) -> bool {
        self.pass.training
    }

    /// The dtype in which to multiply matrices and convolve.
    pub fn precision(&self) -> DType {
        self.pass.precision
    }

    /// One of the network's inputs, for a layer that needs more than one, such as a mask.
    pub fn input(&self, position: usize) -> Tensor {
        let missing =
            || Error::invalid(format!("there is no input {position}: the network was given {}", self.inputs.len()));
        attempt(|| self.inputs.get(position).cloned().ok_or_else(missing))
    }

    /// Makes `value` a further output of the network. Those follow the result of its layer, in the order of these calls,
    /// and each has a loss in [`Loss::weighted_sum`] and a target. `name` is the one that it has in an export.
    pub fn output(&self, name: &str, value: &Tensor) {
        let mut outputs = self.pass.further_outputs.borrow_mut();
        let is_taken = name == FIRST_OUTPUT || outputs.iter().any(|(other, _)| other == name);
        let value = if is_taken || name.is_empty() || name.starts_with("input") {
            let help = "give each a name of its own, other than \"output\", that does not start with \"input\"";
            tensor::failed(Error::invalid(format!("a further output cannot be named {name:?}")).with_help(help))
        } else {
            value.clone()
        };
        outputs.push((name.into(), value));
    }

    /// Random f32 numbers from 0 up to 1. They follow from the network's seed and the step, on any device.
    pub fn uniform(&self, shape: &[usize]) -> Tensor {
        tensor::record(&[&self.next_rng_key()], |graph, key| graph.uniform(key[0].into(), &dims(shape)))
    }

    /// A u32 scalar that no other call gives.
    pub(crate) fn next_rng_key(&self) -> Tensor {
        let number = self.pass.rng_counter.replace(self.pass.rng_counter.get() + 1);
        tensor::record(&[&self.pass.key], |graph, key| graph.scrambled(add(mul(key[0], 40_503.0), f64::from(number))))
    }

    pub(crate) fn guesses_parameters(&self) -> bool {
        self.pass.guesses_parameters
    }

    pub(crate) fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    pub(crate) fn is_frozen(&self, name: &str) -> bool {
        self.kind_of(name) == Some(Kind::Frozen)
    }

    /// `None` if the variable has not been made.
    pub(crate) fn kind_of(&self, name: &str) -> Option<Kind> {
        Some(self.pass.variables.borrow()[self.position_of(name)?].kind)
    }

    /// Adds the scalar `value` to the loss. That of a `weight` counts once, however often its layer is called.
    pub(crate) fn add_penalty(&self, weight: Option<&str>, value: &Tensor) {
        let weight = weight.map(|name| self.variable_name(name));
        let mut penalties = self.pass.penalties.borrow_mut();
        if weight.is_none() || penalties.iter().all(|(other, _)| *other != weight) {
            penalties.push((weight, value.clone()));
        }
    }

    pub(crate) fn constrain(&self, name: &str, constraint: Graph) {
        if let Some(position) = self.position_of(name) {
            self.pass.variables.borrow_mut()[position].constraint = Some(constraint.into());
        }
    }

    fn position_of(&self, name: &str) -> Option<usize> {
        self.pass.positions.borrow().get(&self.variable_name(name)).copied()
    }

    fn path_to(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }

    fn child(&self, name: &str) -> Self {
        Self { path: self.path_to(name), claims: Rc::default(), ..self.clone() }
    }

    fn variable_name(&self, name: &str) -> String {
        let mut name = self.path_to(name);
        for (layer, claims) in self.owners.iter().rev() {
            name = claims.name_for(*layer, &name);
        }
        name
    }

    fn drawn(&self, name: &str, kind: Kind, shape: &[usize], init: Init) -> Tensor {
        if !self.is_owned() && !self.claims.claim_anonymously(name) {
            let message =
                format!("{:?} is asked for twice on one scope, so two layers might share it", self.path_to(name));
            return tensor::failed(Error::invalid(message).with_help(
                "call each layer through scope.apply, with a name of its own, or with one name to share its weights; \
                 within a layer, ask once and keep the tensor",
            ));
        }
        if !self.is_owned() {
            // So that a layer which is known, and asks for the same name, gets another.
            return self.owned_by(LayerId::ANONYMOUS).drawn(name, kind, shape, init);
        }
        self.variable(name, kind, shape, None, |seed| init.draw(shape, stream(seed, self.variable_name(name))))
    }

    /// A variable that starts as a model's `parameter`, in f32. A state has the value that this pass last gave it.
    pub(crate) fn imported(&self, parameter: &Parameter) -> Tensor {
        let Parameter { name, value, kind, .. } = parameter;
        let first = self.variable(name, *kind, value.shape(), Some(parameter), |_| widened(value));
        self.position_of(name).and_then(|position| self.pass.variables.borrow()[position].next.clone()).unwrap_or(first)
    }

    fn variable(
        &self,
        name: &str,
        kind: Kind,
        shape: &[usize],
        imported: Option<&Parameter>,
        make: impl FnOnce(u64) -> Result<Array>,
    ) -> Tensor {
        let wanted = self.path_to(name);
        let name = self.variable_name(name);
        let mut variables = self.pass.variables.borrow_mut();
        let mut positions = self.pass.positions.borrow_mut();
        attempt(|| {
            if !positions.contains_key(&name) {
                let late = || {
                    Error::invalid(format!("{name:?} was not made with the network"))
                        .with_help("ask for the same weights whatever the input")
                };
                let value = tensor::from_array(make(self.pass.creating.ok_or_else(late)?)?);
                positions.insert(name.clone(), variables.len());
                let renamed_from = (wanted != name).then_some(wanted);
                variables.push(BoundVariable {
                    name: name.clone(),
                    kind,
                    value,
                    next: None,
                    renamed_from,
                    origin: imported.map(|parameter| Origin {
                        parameter: parameter.clone(),
                        scope: self.path_to(""),
                        choice: Choice::Clear,
                    }),
                    constraint: None,
                    is_used: false,
                });
            }
            variables[positions[&name]].is_used = true;
            let value = &variables[positions[&name]].value;
            if value.shape()? != shape {
                return Err(Error::invalid(format!(
                    "{name:?} has shape {:?}, and this input needs {shape:?}",
                    value.shape()?
                ))
                .with_help(
                    "give data shaped like the network's example, and layers of different sizes different names",
                ));
            }
            Ok(value.clone())
        })
    }
}

pub(crate) fn widened(array: &Array) -> Result<Array> {
    at_once(tensor::to_array(&tensor::from_array(array.clone()).cast(DType::F32)))
}

/// A new tensor with the value of `x`.
pub(crate) fn distinct(x: &Tensor) -> Tensor {
    tensor::record(&[x], |_, operands| Ok(operands[0]))
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Scope({:?})", self.path)
    }
}
