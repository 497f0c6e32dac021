//! One step of training as one graph: forward, loss, backward and update.

use tensorweft_graph::{DType, Error, Graph, Result};
use tensorweft_runtime::tensor::{self, Trace};
use tensorweft_runtime::{Tensor, value_and_grad};

use crate::scope::{Kind, Pass};
use crate::sparse::with_sparse_updates;
use crate::{Batch, Trainer, attempt};

/// The dtype and shape of each input of a batch, and of each target.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BatchTypes {
    inputs: Vec<(DType, Vec<usize>)>,
    targets: Vec<(DType, Vec<usize>)>,
}

impl BatchTypes {
    pub fn of(batch: &Batch) -> Result<Self> {
        let types = |all: &[Tensor]| -> Result<Vec<_>> {
            all.iter().map(|each| Ok((each.dtype()?, each.shape()?.to_vec()))).collect()
        };
        Ok(Self { inputs: types(&batch.inputs)?, targets: types(&batch.targets)? })
    }
}

pub(crate) struct Traced {
    /// It takes the variables, the optimiser's slots, the batch, a u32 key, and f32 numbers: the optimiser's three and the
    /// loss's scale. It gives f32 metrics, and then the next value of some of its inputs. The metrics are the loss, the
    /// gradients' norm if that is needed, and the accuracy if there is one.
    pub graph: Graph,
    /// The positions of those inputs.
    pub changed: Vec<usize>,
    pub output_shapes: Vec<Vec<usize>>,
}

/// A step as tensors.
pub(crate) struct Recorded {
    pub trace: Trace,
    pub inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    changed: Vec<usize>,
    output_shapes: Vec<Vec<usize>>,
}

/// Comes between the backward pass and the update. It may replace the gradients, and the other means over the batch.
pub(crate) type Between<'a> = &'a mut dyn FnMut(&Trace, &mut [Tensor], Vec<&mut Tensor>) -> Result<()>;

impl Recorded {
    /// The graph takes the placeholders in `more` last.
    pub async fn traced(self, more: &[Tensor]) -> Result<Traced> {
        let inputs: Vec<&Tensor> = self.inputs.iter().chain(more).collect();
        let graph = self.trace.graph(&inputs, &self.outputs.iter().collect::<Vec<_>>()).await?;
        Ok(Traced { graph: with_sparse_updates(graph)?, changed: self.changed, output_shapes: self.output_shapes })
    }
}

pub(crate) async fn trace(trainer: &Trainer, batch: &BatchTypes) -> Result<Traced> {
    record(trainer, batch, &mut |_, _, _| Ok(()))?.traced(&[]).await
}

pub(crate) fn record(trainer: &Trainer, batch: &BatchTypes, between: Between) -> Result<Recorded> {
    let (Trainer { network, optimizer, loss, .. }, trace) = (trainer, Trace::default());
    let held: Vec<Tensor> = trainer.state().map(|(_, data)| trace.placeholder(data.dtype(), data.shape())).collect();
    let given: Vec<Tensor> =
        batch.inputs.iter().chain(&batch.targets).map(|(dtype, shape)| trace.placeholder(*dtype, shape)).collect();
    let (key, numbers) = (trace.placeholder(DType::U32, &[]), trace.placeholder(DType::F32, &[4]));
    let [rate, corrected_rate, correction, scale] = [0, 1, 2, 3].map(|at| numbers.slice(0, at..=at).reshape(&[]));
    let (inputs, targets) = given.split_at(batch.inputs.len());
    let scaled = network.precision == DType::F16;
    network.check_inputs(&inputs.iter().collect::<Vec<_>>())?;

    let learning: Vec<usize> =
        (0..network.variables.len()).filter(|&at| network.variables[at].kind == Kind::Learning).collect();
    let mut forward = None;
    let objective = |weights: &[Tensor]| {
        let mut variables = network.bind(held.iter().cloned());
        learning.iter().zip(weights).for_each(|(&at, weight)| variables[at].value = weight.clone());
        let outcome =
            Pass { training: true, key: key.clone(), ..network.pass(inputs.to_vec(), variables) }.run(&*network.layer);
        let value = tensor::labelled("loss", || attempt(|| Ok(outcome.loss(loss, targets)?.value)));
        forward = Some((outcome.outputs, outcome.variables, value.clone()));
        if scaled { value * &scale } else { value }
    };
    let (_, mut gradients) = value_and_grad(objective, &learning.iter().map(|&at| &held[at]).collect::<Vec<_>>());
    let (outputs, variables, value) = forward.expect("the objective was called");
    value.shape()?;

    let mut metrics = vec![value];
    let mut next = Vec::new();
    metrics.extend(loss.accuracy(&outputs, targets)?.map(|accuracy| accuracy.value));
    for (at, variable) in variables.iter().enumerate().filter(|(_, variable)| variable.kind == Kind::State) {
        let Some(value) = &variable.next else { continue };
        if value.shape()? != held[at].shape()? {
            return Err(Error::invalid(format!(
                "the state {:?} has shape {:?}, and is set to {:?}",
                variable.name,
                held[at].shape()?,
                value.shape()?
            )));
        }
        next.push((at, value.cast(DType::F32)));
    }
    between(&trace, &mut gradients, metrics.iter_mut().chain(next.iter_mut().map(|(_, value)| value)).collect())?;
    metrics.insert(1, Tensor::full(0f32, &[]));
    tensor::labelled("update", || {
        if scaled {
            gradients.iter_mut().for_each(|gradient| *gradient = &*gradient / &scale);
        }
        if scaled || optimizer.clip_norm.is_some() {
            let square = |gradient: &Tensor| {
                gradient.pow(2).sum(&(0..gradient.shape().map_or(0, <[_]>::len) as isize).collect::<Vec<_>>())
            };
            // Side by side the sums are independent, and so share launches.
            let squares: Vec<Tensor> = gradients.iter().map(|gradient| square(gradient).unsqueeze(0)).collect();
            metrics[1] = Tensor::concat(&squares.iter().collect::<Vec<_>>(), 0).sum(&[0]).sqrt();
        }
        // The update is in place, so the device itself skips a step that is not finite.
        let is_taken = metrics[0].is_finite() & metrics[1].is_finite();
        next.iter_mut().for_each(|(at, state)| *state = is_taken.select(state, &held[*at]));
        let shrink = optimizer.clip_norm.map(|most| (most / (&metrics[1] + 1e-6)).minimum(1));
        let (count, numbers) = (optimizer.slots().len(), [rate, corrected_rate, correction]);
        for (number, (&at, gradient)) in learning.iter().zip(gradients).enumerate() {
            let slots = network.variables.len() + number * count..network.variables.len() + (number + 1) * count;
            let gradient = shrink.iter().fold(gradient, |gradient, shrink| gradient * shrink);
            let mut updated = optimizer.update(&held[at], gradient, &held[slots.clone()], &numbers, &is_taken);
            if let Some(constraint) = &variables[at].constraint {
                updated[0] = constrained(&updated[0], constraint);
            }
            updated[0] = is_taken.select(&updated[0], &held[at]);
            next.extend([at].into_iter().chain(slots).zip(updated));
        }
    });
    let metrics: Vec<Tensor> = metrics.iter().map(|metric| metric.reshape(&[1])).collect();
    let metrics = Tensor::concat(&metrics.iter().collect::<Vec<_>>(), 0);
    Ok(Recorded {
        trace,
        inputs: [held, given, vec![key, numbers]].concat(),
        changed: next.iter().map(|(at, _)| *at).collect(),
        outputs: [metrics].into_iter().chain(next.into_iter().map(|(_, value)| value)).collect(),
        output_shapes: shapes_of(&outputs)?,
    })
}

pub(crate) fn shapes_of(tensors: &[Tensor]) -> Result<Vec<Vec<usize>>> {
    tensors.iter().map(|tensor| Ok(tensor.shape()?.to_vec())).collect()
}

/// `constraint` works in the dtype that the weight has in its model.
fn constrained(weight: &Tensor, constraint: &Graph) -> Tensor {
    let narrow = weight.cast(constraint.dtype(constraint.inputs()[0]));
    tensor::record(&[&narrow], |graph, operands| Ok(graph.inline(constraint, operands)?[0])).cast(DType::F32)
}
