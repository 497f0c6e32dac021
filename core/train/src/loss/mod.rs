//! Losses: one term for each output of a network.

mod term;

use std::sync::Arc;

use tensorweft_compiler::Shareable;
use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::Tensor;

pub(crate) use self::term::Mean;
use self::term::{Kind, Term};
use crate::attempt;

/// How far a network's output is from its target, as a mean over the batch.
#[derive(Clone)]
pub struct Loss {
    terms: Vec<Term>,
}

impl Loss {
    /// Of the softmax of logits `[.., classes]`. The target is integer labels `[..]`, or probabilities of the logits' shape.
    pub fn cross_entropy() -> Self {
        Self::smoothed_cross_entropy(0.0)
    }

    /// [`Loss::cross_entropy`] with a share of each target spread evenly over all classes.
    pub fn smoothed_cross_entropy(smoothing: f32) -> Self {
        Self::of_kind(Kind::Classes { smoothing })
    }

    /// A language model's cross-entropy, of logits `[batch, tokens, vocabulary]` for the token after each. The target is the
    /// tokens themselves, with -100 for those that do not count, such as padding. The mean is over those that do.
    pub fn next_token() -> Self {
        Self::of_kind(Kind::NextToken)
    }

    /// Of the sigmoid of each logit, against targets from 0 to 1.
    pub fn binary_cross_entropy() -> Self {
        Self::of_kind(Kind::Binary)
    }

    /// The mean of the squared differences.
    pub fn mean_squared_error() -> Self {
        Self::of_kind(Kind::Squared)
    }

    /// The mean of the absolute differences.
    pub fn mean_absolute_error() -> Self {
        Self::of_kind(Kind::Absolute)
    }

    /// Half the square of a difference up to `delta`, and linear beyond.
    pub fn huber(delta: f32) -> Self {
        Self::of_kind(Kind::Huber(delta))
    }

    /// Any function of the output and the target that gives one number.
    pub fn custom(function: impl Fn(&Tensor, &Tensor) -> Tensor + Shareable + 'static) -> Self {
        Self::of_kind(Kind::Custom(Arc::new(function)))
    }

    fn of_kind(kind: Kind) -> Self {
        Self { terms: vec![Term { kind, factor: 1.0, ignored_label: None, class_weights: None }] }
    }

    /// For a network of [several outputs](crate::Scope::output): a weight and a loss for each, in their order. The
    /// accuracy is that of the first cross-entropy.
    pub fn weighted_sum(losses: impl IntoIterator<Item = (f32, Loss)>) -> Self {
        let mut terms = Vec::new();
        for (weight, loss) in losses {
            terms.extend(loss.terms.into_iter().map(|term| Term { factor: term.factor * weight, ..term }));
        }
        Self { terms }
    }

    /// Leaves the targets that are `label`, such as padding, out of a cross-entropy and its accuracy. The mean is over
    /// the others, and is 0 if there are none.
    #[must_use]
    pub fn ignore_label(mut self, label: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.ignored_label = Some(label));
        self
    }

    /// Weights a cross-entropy by class, as PyTorch's `weight` does: with integer labels, the sum is divided by that of
    /// their weights. A binary one takes the weights of 0 and of 1, and stays a plain mean.
    #[must_use]
    pub fn class_weights(mut self, weights: &[f32]) -> Self {
        self.terms.iter_mut().for_each(|term| term.class_weights = Some(weights.to_vec()));
        self
    }

    /// The loss as a tensor, for a loop that takes its own gradients. Here a label that is out of range makes it NaN.
    pub fn of(&self, output: &Tensor, target: &Tensor) -> Tensor {
        attempt(|| Ok(self.mean(std::slice::from_ref(output), std::slice::from_ref(target))?.value))
    }

    pub(crate) fn mean(&self, outputs: &[Tensor], targets: &[Tensor]) -> Result<Mean> {
        self.check_counts(outputs.len(), targets.len())?;
        let mut sum: Option<Mean> = None;
        for (position, term) in self.terms.iter().enumerate() {
            let loss = term.loss(&outputs[position], &targets[position]);
            let mut mean = loss.map_err(|error| self.of_output(position, error))?;
            if term.factor != 1.0 {
                mean.value = mean.value * term.factor;
            }
            sum = Some(match sum {
                Some(sum) => Mean { value: sum.value.cast(DType::F32) + mean.value.cast(DType::F32), weight: None },
                None => mean,
            });
        }
        Ok(sum.expect("a network has an output"))
    }

    pub(crate) fn has_accuracy(&self) -> bool {
        self.terms.iter().any(Term::has_classes)
    }

    /// The share of the batch that is classed right, if the loss is of classes.
    pub(crate) fn accuracy(&self, outputs: &[Tensor], targets: &[Tensor]) -> Result<Option<Mean>> {
        let mut terms = self.terms.iter().zip(outputs.iter().zip(targets));
        let first = terms.find(|(term, _)| term.has_classes());
        first.map(|(term, (output, target))| term.accuracy(output, target)).transpose()
    }

    /// For a network of so many outputs.
    pub(crate) fn check_settings(&self, outputs: usize) -> Result<()> {
        self.check_counts(outputs, outputs)?;
        self.terms.iter().try_for_each(Term::check_settings)
    }

    fn check_counts(&self, outputs: usize, targets: usize) -> Result<()> {
        if self.terms.len() != outputs {
            return Err(Error::invalid(format!("the loss has {} term(s) for {outputs} output(s)", self.terms.len()))
                .with_help("give a weight and a loss for each output"));
        }
        if targets != outputs {
            return Err(Error::invalid(format!("the data has {targets} target(s) for {outputs} output(s)"))
                .with_help("give one for each output, in their order"));
        }
        Ok(())
    }

    /// Refuses the targets that outputs of these shapes cannot meet.
    pub(crate) fn check(&self, outputs: &[Vec<usize>], targets: &[Array]) -> Result<()> {
        self.check_counts(outputs.len(), targets.len())?;
        for (position, term) in self.terms.iter().enumerate() {
            term.check(&outputs[position], &targets[position]).map_err(|error| self.of_output(position, error))?;
        }
        Ok(())
    }

    fn of_output(&self, position: usize, error: Error) -> Error {
        if self.terms.len() == 1 { error } else { error.at(format_args!("output {position}")) }
    }
}

impl std::fmt::Debug for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loss").finish_non_exhaustive()
    }
}
