//! Losses, and what they demand of their targets.

use std::sync::Arc;

use tensorweft_compiler::Shareable;
use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::Tensor;

use crate::attempt;

/// The label of a token that does not count, as in transformers.
const IGNORED: i64 = -100;

/// How far a network's output is from its target, as a mean over the batch.
#[derive(Clone)]
pub struct Loss(Kind);

#[derive(Clone)]
enum Kind {
    Classes { smoothing: f32 },
    NextToken,
    Binary,
    Squared,
    Absolute,
    Huber(f32),
    Custom(Arc<dyn Formula>),
}

trait Formula: Fn(&Tensor, &Tensor) -> Tensor + Shareable {}
impl<F: Fn(&Tensor, &Tensor) -> Tensor + Shareable> Formula for F {}

impl Loss {
    /// Of the softmax of logits `[.., classes]`. The target is integer labels `[..]`, or probabilities of the logits' shape.
    pub fn cross_entropy() -> Self {
        Self::smoothed_cross_entropy(0.0)
    }

    /// [`Loss::cross_entropy`] with a share of each target spread evenly over all classes.
    pub fn smoothed_cross_entropy(smoothing: f32) -> Self {
        Self(Kind::Classes { smoothing })
    }

    /// A language model's cross-entropy, of logits `[batch, tokens, vocabulary]` for the token after each. The target is the
    /// tokens themselves, with -100 for those that do not count, such as padding. The mean is over those that do.
    pub fn next_token() -> Self {
        Self(Kind::NextToken)
    }

    /// Of the sigmoid of each logit, against targets from 0 to 1.
    pub fn binary_cross_entropy() -> Self {
        Self(Kind::Binary)
    }

    /// The mean of the squared differences.
    pub fn mean_squared_error() -> Self {
        Self(Kind::Squared)
    }

    /// The mean of the absolute differences.
    pub fn mean_absolute_error() -> Self {
        Self(Kind::Absolute)
    }

    /// Half the square of a difference up to `delta`, and linear beyond.
    pub fn huber(delta: f32) -> Self {
        Self(Kind::Huber(delta))
    }

    /// Any function of the output and the target that gives one number.
    pub fn custom(function: impl Fn(&Tensor, &Tensor) -> Tensor + Shareable + 'static) -> Self {
        Self(Kind::Custom(Arc::new(function)))
    }

    /// The loss as a tensor, for a loop that takes its own gradients. Here a label that is out of range makes it NaN.
    pub fn of(&self, output: &Tensor, target: &Tensor) -> Tensor {
        attempt(|| {
            let wide = output.cast(output.dtype()?.accumulator());
            let alike = || Result::<_>::Ok(shaped(target, output.shape()?)?.cast(wide.dtype()?));
            let each = match &self.0 {
                Kind::Custom(function) => return Ok(function(output, target).reshape(&[])),
                Kind::NextToken => return next_token(&wide, &labels(output, target)?),
                Kind::Classes { smoothing } => {
                    let logs = wide.log_softmax(-1);
                    classes(output.shape()?)?;
                    let likelihood = if target.dtype()?.is_float() {
                        (&logs * alike()?).sum(&[-1])
                    } else {
                        at_labels(&logs, &labels(output, target)?)?
                    };
                    -if *smoothing == 0.0 {
                        likelihood
                    } else {
                        likelihood * (1.0 - smoothing) + logs.mean(&[-1]) * *smoothing
                    }
                }
                // `relu` and `abs` have no slope at zero, where the loss has one. So the largest exponent is a constant.
                Kind::Binary => {
                    let peak = wide.relu().stop_gradient();
                    ((&wide - &peak).exp() + (-&peak).exp()).log() + (peak - &wide * alike()?)
                }
                Kind::Squared => (&wide - alike()?).pow(2),
                Kind::Absolute => (&wide - alike()?).abs(),
                Kind::Huber(delta) => {
                    let size = (&wide - alike()?).abs();
                    let near = size.minimum(*delta);
                    &near * (size - &near * 0.5)
                }
            };
            mean_of_all(&each)
        })
    }

    /// The share of the batch that is classed right, if the loss is of classes.
    pub(crate) fn accuracy(&self, output: &Tensor, target: &Tensor) -> Option<Tensor> {
        let right = || {
            Ok(match self.0 {
                Kind::Binary => output.greater(0).equal(shaped(target, output.shape()?)?.cast(DType::F32).greater(0.5)),
                _ if target.dtype()?.is_float() => output.argmax(-1).equal(target.argmax(-1)),
                _ => output.argmax(-1).equal(labels(output, target)?),
            })
        };
        matches!(self.0, Kind::Classes { .. } | Kind::Binary)
            .then(|| attempt(|| mean_of_all(&right()?.cast(DType::F32))))
    }

    /// Refuses the targets that an output of this shape cannot meet.
    pub(crate) fn check(&self, output: &[usize], targets: &Array) -> Result<()> {
        let (most, wanted) = match self.0 {
            Kind::NextToken if targets.dtype().is_float() => {
                return Err(
                    Error::invalid("the targets are floats, and not tokens").with_help("give the ids, as integers")
                );
            }
            Kind::Classes { .. } | Kind::NextToken if !targets.dtype().is_float() => {
                let classes = classes(output)?;
                (classes - 1, format!("the network has {classes} classes, so labels run from 0 to {}", classes - 1))
            }
            Kind::Classes { .. } | Kind::Binary => (1, "a probability runs from 0 to 1".into()),
            _ => return Ok(()),
        };
        let fits = |value: f64| {
            (0.0..=most as f64).contains(&value) || (matches!(self.0, Kind::NextToken) && value == IGNORED as f64)
        };
        let Some((at, value)) = targets.scalars().enumerate().find(|(_, value)| !fits(value.as_f64())) else {
            return if matches!(self.0, Kind::Classes { .. }) && targets.dtype().is_float() {
                check_sums(targets)
            } else {
                Ok(())
            };
        };
        let example = at / targets.shape().iter().skip(1).product::<usize>();
        Err(Error::invalid(format!("the target of example {example} is {value}, but {wanted}"))
            .with_help("correct the labels, or give the network an output for each class"))
    }
}

/// The element of each row that its label names, or NaN for a label that is out of range.
fn at_labels(logs: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let classes = classes(logs.shape()?)?;
    let picked = labels.unsqueeze(-1).equal(Tensor::arange(classes)).select(logs, 0).sum(&[-1]);
    Ok(labels.maximum(0).minimum(classes as i64 - 1).equal(labels).select(&picked, f32::NAN))
}

/// The labels are shifted rather than the logits, which are large.
fn next_token(logits: &Tensor, tokens: &Tensor) -> Result<Tensor> {
    let &[batch, (1..)] = tokens.shape()? else {
        return Err(Error::invalid(format!(
            "the output has shape {:?}, and is not a language model's",
            logits.shape()?
        ))
        .with_help("give logits of [batch, tokens, vocabulary]"));
    };
    let labels = Tensor::concat(&[&tokens.slice(1, 1..), &Tensor::full(IGNORED, &[batch, 1])], 1);
    let counts = labels.not_equal(IGNORED);
    let likelihood = counts.select(&at_labels(&logits.log_softmax(-1), &counts.select(&labels, 0))?, 0);
    Ok(-likelihood.sum(&[0, 1]) / counts.cast(logits.dtype()?).sum(&[0, 1]).maximum(1))
}

/// Rows of zeros would give a loss of zero, and teach nothing.
fn check_sums(shares: &Array) -> Result<()> {
    let width = shares.shape().last().map_or(1, |&width| width.max(1));
    let sum = |row: usize| (0..width).map(|column| shares.get(row * width + column).as_f64()).sum::<f64>();
    let Some(row) = (0..shares.len() / width).find(|&row| (sum(row) - 1.0).abs() > 0.02) else { return Ok(()) };
    Err(Error::invalid(format!("the probabilities in row {row} of the targets add up to {}", sum(row)))
        .with_help("give rows that add up to 1, or labels as integers"))
}

fn classes(shape: &[usize]) -> Result<usize> {
    match *shape {
        [.., classes @ (2..)] => Ok(classes),
        _ => Err(Error::invalid(format!("an output of shape {shape:?} has no classes to choose among"))
            .with_help("for a single logit, use binary cross-entropy")),
    }
}

fn labels(output: &Tensor, target: &Tensor) -> Result<Tensor> {
    let shape = output.shape()?;
    Ok(shaped(target, &shape[..shape.len().saturating_sub(1)])?.cast(DType::I64))
}

/// `target` under `shape`, from which it may differ by a last axis of size 1. Broadcasting would hide a mistake.
fn shaped(target: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let actual = target.shape()?;
    if actual == shape || actual.strip_suffix(&[1]) == Some(shape) || shape.strip_suffix(&[1]) == Some(actual) {
        return Ok(target.reshape(shape));
    }
    Err(Error::invalid(format!("the target has shape {actual:?}, and the loss needs {shape:?}"))
        .with_help("give labels as integers, and any other target in the shape of the output"))
}

fn mean_of_all(x: &Tensor) -> Result<Tensor> {
    Ok(x.mean(&(0..x.shape()?.len() as isize).collect::<Vec<_>>()))
}

impl std::fmt::Debug for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loss").finish_non_exhaustive()
    }
}
