//! The package's `Init`, `Schedule`, `Optimizer` and `Loss`, as the Rust library's.

use pyo3::prelude::*;
use tensorweft::train;

use crate::lazy::extracted;
use crate::tensor::Tensor;

extracted! {
    getattr;
    pub struct Init {
        _name: String,
        _value: f32,
    }
}

impl From<Init> for train::Init {
    fn from(Init { _name: name, _value: value }: Init) -> Self {
        match &name[..] {
            "constant" => Self::Constant(value),
            "uniform" => Self::Uniform(value),
            "normal" => Self::Normal(value),
            "he_normal" => Self::HeNormal,
            _ => Self::GlorotUniform,
        }
    }
}

/// The decay's name, the rate, its steps, its factor, and the steps of the warm-up.
#[derive(FromPyObject)]
pub struct Schedule(String, f64, u64, f64, u64);

impl From<Schedule> for train::Schedule {
    fn from(Schedule(decay, rate, steps, factor, warm_up): Schedule) -> Self {
        match &decay[..] {
            "linear" => Self::linear(rate, steps),
            "cosine" => Self::cosine(rate, steps),
            "stairs" => Self::stairs(rate, steps, factor),
            _ => Self::constant(rate),
        }
        .warm_up(warm_up)
    }
}

extracted! {
    get_item;
    pub struct Optimizer {
        name: String,
        rate: Schedule,
        momentum: f64,
        betas: (f64, f64),
        epsilon: f64,
        weight_decay: f64,
        clip_norm: Option<f64>,
        clip_value: Option<f64>,
    }
}

impl From<Optimizer> for train::Optimizer {
    fn from(given: Optimizer) -> Self {
        let rule = match &given.name[..] {
            "sgd" => Self::sgd(given.rate),
            "adamw" => Self::adamw(given.rate),
            _ => Self::adam(given.rate),
        };
        let mut tuned = rule
            .momentum(given.momentum)
            .betas(given.betas.0, given.betas.1)
            .epsilon(given.epsilon)
            .weight_decay(given.weight_decay);
        if let Some(norm) = given.clip_norm {
            tuned = tuned.clip_norm(norm);
        }
        if let Some(value) = given.clip_value {
            tuned = tuned.clip_value(value);
        }
        tuned
    }
}

extracted! {
    get_item;
    /// The loss of one output.
    pub struct Term {
        formula: Formula,
        weight: f32,
        ignore_label: Option<i64>,
        class_weights: Option<Vec<f32>>,
    }
}

pub fn loss_of(terms: Vec<Term>) -> train::Loss {
    train::Loss::weighted_sum(terms.into_iter().map(|term| {
        let mut loss = train::Loss::from(term.formula);
        if let Some(label) = term.ignore_label {
            loss = loss.ignore_label(label);
        }
        if let Some(weights) = term.class_weights {
            loss = loss.class_weights(&weights);
        }
        (term.weight, loss)
    }))
}

#[derive(FromPyObject)]
enum Formula {
    Named(String, f32),
    Custom(Py<PyAny>),
}

impl From<Formula> for train::Loss {
    fn from(formula: Formula) -> Self {
        match formula {
            Formula::Named(name, number) => match &name[..] {
                "binary_cross_entropy" => Self::binary_cross_entropy(),
                "mean_squared_error" => Self::mean_squared_error(),
                "mean_absolute_error" => Self::mean_absolute_error(),
                "next_token" => Self::next_token(),
                "huber" => Self::huber(number),
                _ => Self::smoothed_cross_entropy(number),
            },
            Formula::Custom(function) => Self::custom(move |output, target| {
                if output.shape().is_err() {
                    return output.clone();
                }
                let both = (Tensor(output.clone()), Tensor(target.clone()));
                Python::attach(|py| Tensor::returned(function.bind(py).call1(both)))
            }),
        }
    }
}
