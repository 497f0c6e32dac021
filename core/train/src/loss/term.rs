//! The loss of one output, and what it demands of its targets.

use std::sync::Arc;

use tensorweft_compiler::Shareable;
use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::Tensor;

/// The label of a token that does not count, as in transformers.
const IGNORED: i64 = -100;

#[derive(Clone)]
pub(super) enum Kind {
    Classes { smoothing: f32 },
    NextToken,
    Binary,
    Squared,
    Absolute,
    Huber(f32),
    Custom(Arc<dyn Formula>),
}

pub(super) trait Formula: Fn(&Tensor, &Tensor) -> Tensor + Shareable {}
impl<F: Fn(&Tensor, &Tensor) -> Tensor + Shareable> Formula for F {}

#[derive(Clone)]
pub(super) struct Term {
    pub kind: Kind,
    /// Its factor in the sum.
    pub factor: f32,
    pub ignored_label: Option<i64>,
    pub class_weights: Option<Vec<f32>>,
}

/// A mean over a batch.
pub(crate) struct Mean {
    pub value: Tensor,
    /// The mean weight of its elements, if they do not all count alike.
    pub weight: Option<Tensor>,
}

impl Mean {
    fn plain(value: Tensor) -> Self {
        Self { value, weight: None }
    }

    /// The sum of `each` over that of the `weights`, or 0 if nothing counts.
    fn of(each: &Tensor, weights: Option<Tensor>) -> Result<Self> {
        let mean = mean_of_all(each)?;
        let Some(weights) = weights else { return Ok(Self::plain(mean)) };
        let weight = mean_of_all(&weights.cast(each.dtype()?))?;
        Ok(Self { value: mean / weight.equal(0).select(&weight.full_like(1), &weight), weight: Some(weight) })
    }
}

impl Term {
    pub fn has_classes(&self) -> bool {
        matches!(self.kind, Kind::Classes { .. } | Kind::Binary)
    }

    pub fn check_settings(&self) -> Result<()> {
        if !self.has_classes() && (self.ignored_label.is_some() || self.class_weights.is_some()) {
            return Err(Error::invalid("only a cross-entropy of classes takes an ignored label or class weights")
                .with_help("leave them out, or write a loss of your own"));
        }
        let mut weights = self.class_weights.iter().flatten().chain([&self.factor]);
        match weights.find(|weight| !(0.0..f32::INFINITY).contains(weight)) {
            Some(weight) => Err(Error::invalid(format!("the loss has a weight of {weight}"))
                .with_help("give finite numbers that are not negative")),
            None => Ok(()),
        }
    }

    /// Without its factor.
    pub fn loss(&self, output: &Tensor, target: &Tensor) -> Result<Mean> {
        self.check_settings()?;
        let wide = output.cast(output.dtype()?.accumulator());
        let difference = || Result::<_>::Ok(&wide - like(&wide, target)?);
        let each = match &self.kind {
            Kind::Custom(function) => return Ok(Mean::plain(function(output, target).reshape(&[]))),
            Kind::NextToken => return next_token(&wide, &labels(output, target)?).map(Mean::plain),
            Kind::Classes { smoothing } => return self.cross_entropy(&wide, target, *smoothing),
            Kind::Binary => return self.binary_cross_entropy(&wide, &like(&wide, target)?),
            Kind::Squared => difference()?.pow(2),
            Kind::Absolute => difference()?.abs(),
            Kind::Huber(delta) => {
                let size = difference()?.abs();
                let near = size.minimum(*delta);
                &near * (size - &near * 0.5)
            }
        };
        Mean::of(&each, None)
    }

    fn cross_entropy(&self, logits: &Tensor, target: &Tensor, smoothing: f32) -> Result<Mean> {
        let class_weights = self.weights_of(classes(logits.shape()?)?)?;
        let class_weights = class_weights.map(|all| Tensor::from_vec(all.to_vec(), &[all.len()])).transpose()?;
        let mut logs = logits.log_softmax(-1);
        if let Some(class_weights) = &class_weights {
            logs = logs * class_weights.cast(logits.dtype()?);
        }
        let smoothed = |likelihood: Tensor| match smoothing {
            0.0 => -likelihood,
            _ => -(likelihood * (1.0 - smoothing) + logs.mean(&[-1]) * smoothing),
        };
        if target.dtype()?.is_float() {
            if let Some(label) = self.ignored_label {
                return Err(Error::invalid(format!("the targets are floats, so none is the ignored label {label}"))
                    .with_help("give labels as integers"));
            }
            return Mean::of(&smoothed((&logs * like(logits, target)?).sum(&[-1])), None);
        }
        let labels = labels(logits, target)?;
        let counts = self.counts(&labels);
        let labels = only(&counts, labels);
        let weights = match class_weights {
            Some(class_weights) => Some(only(&counts, at_labels(&class_weights, &labels)?)),
            None => counts.clone(),
        };
        Mean::of(&only(&counts, smoothed(at_labels(&logs, &labels)?)), weights)
    }

    fn binary_cross_entropy(&self, logits: &Tensor, target: &Tensor) -> Result<Mean> {
        let counts = self.counts(target);
        let target = only(&counts, target.clone());
        // `relu` and `abs` have no slope at zero, where the loss has one. So the largest exponent is a constant.
        let peak = logits.relu().stop_gradient();
        let spread = ((logits - &peak).exp() + (-&peak).exp()).log();
        let each = match self.weights_of(2)? {
            Some(&[no, yes]) => (1.0 - &target) * no * (&spread + &peak) + &target * yes * (spread + (peak - logits)),
            _ => spread + (peak - logits * target),
        };
        Mean::of(&only(&counts, each), counts)
    }

    fn weights_of(&self, classes: usize) -> Result<Option<&[f32]>> {
        match self.class_weights.as_deref() {
            Some(weights) if weights.len() != classes => {
                Err(Error::invalid(format!("there are {} class weights for {classes} classes", weights.len()))
                    .with_help("give one for each class, in the order of their labels"))
            }
            weights => Ok(weights),
        }
    }

    /// Which labels count, if some may not.
    fn counts(&self, labels: &Tensor) -> Option<Tensor> {
        self.ignored_label.map(|label| labels.not_equal(label))
    }

    /// The share of the labels that count which is classed right.
    pub fn accuracy(&self, output: &Tensor, target: &Tensor) -> Result<Mean> {
        let (right, counts) = match self.kind {
            Kind::Binary => {
                let target = shaped(target, output.shape()?)?.cast(DType::F32);
                (output.greater(0).equal(target.greater(0.5)), self.counts(&target))
            }
            _ if target.dtype()?.is_float() => (output.argmax(-1).equal(target.argmax(-1)), None),
            _ => {
                let labels = labels(output, target)?;
                (output.argmax(-1).equal(&labels), self.counts(&labels))
            }
        };
        Mean::of(&only(&counts, right.cast(DType::F32)), counts)
    }

    /// Refuses the targets that an output of this shape cannot meet.
    pub fn check(&self, output: &[usize], targets: &Array) -> Result<()> {
        let (most, wanted) = match self.kind {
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
        let ignored = if matches!(self.kind, Kind::NextToken) { Some(IGNORED) } else { self.ignored_label };
        let fits =
            |value: f64| (0.0..=most as f64).contains(&value) || ignored.is_some_and(|label| value == label as f64);
        let Some((at, value)) = targets.scalars().enumerate().find(|(_, value)| !fits(value.as_f64())) else {
            return if matches!(self.kind, Kind::Classes { .. }) && targets.dtype().is_float() {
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

/// `x` where it `counts`, and zero elsewhere.
fn only(counts: &Option<Tensor>, x: Tensor) -> Tensor {
    match counts {
        Some(counts) => counts.select(&x, 0),
        None => x,
    }
}

/// `target` in the shape and dtype of `output`.
fn like(output: &Tensor, target: &Tensor) -> Result<Tensor> {
    Ok(shaped(target, output.shape()?)?.cast(output.dtype()?))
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
