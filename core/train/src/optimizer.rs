//! The rules by which gradients change weights. They are those of `torch.optim`.

use tensorweft_graph::{Error, Result};
use tensorweft_runtime::Tensor;

use crate::Schedule;

/// A rule for updating weights, with its settings.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Optimizer {
    rule: Rule,
    pub(crate) rate: Schedule,
    momentum: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
    pub(crate) clip_norm: Option<f64>,
    clip_value: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Sgd,
    Adam,
    AdamW,
}

impl Optimizer {
    /// Gradient descent, without momentum until [`Optimizer::momentum`] gives it some.
    pub fn sgd(rate: impl Into<Schedule>) -> Self {
        Self { rule: Rule::Sgd, ..Self::adam(rate) }
    }

    /// Adam, with betas of 0.9 and 0.999 and an epsilon of 1e-8.
    pub fn adam(rate: impl Into<Schedule>) -> Self {
        Self {
            rule: Rule::Adam,
            rate: rate.into(),
            momentum: 0.0,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            weight_decay: 0.0,
            clip_norm: None,
            clip_value: None,
        }
    }

    /// Adam whose weight decay, 0.01 by default, shrinks the weights directly instead of joining their gradients.
    pub fn adamw(rate: impl Into<Schedule>) -> Self {
        Self { rule: Rule::AdamW, weight_decay: 0.01, ..Self::adam(rate) }
    }

    /// SGD's momentum.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Adam's two betas.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// What Adam adds to its divisor.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// How strongly weights are pulled toward zero.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Scales all gradients down together, where their joint Euclidean norm is over `most`.
    pub fn clip_norm(self, most: f64) -> Self {
        Self { clip_norm: Some(most), ..self }
    }

    /// Keeps each element of each gradient within `±most`.
    pub fn clip_value(self, most: f64) -> Self {
        Self { clip_value: Some(most), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let untouched = Self::adam(0.0);
        let strays = match self.rule {
            Rule::Sgd => (self.betas, self.epsilon) != (untouched.betas, untouched.epsilon),
            Rule::Adam | Rule::AdamW => self.momentum != 0.0,
        };
        if strays {
            return Err(Error::invalid("the optimiser has a setting that its rule does not use")
                .with_help("momentum is for SGD, and betas and epsilon are for Adam"));
        }
        let (any, tiny) = (f64::INFINITY, f64::MIN_POSITIVE);
        let settings = [
            ("learning rate", self.rate.at(0), 0.0..any),
            ("momentum", self.momentum, 0.0..1.0),
            ("first beta", self.betas[0], 0.0..1.0),
            ("second beta", self.betas[1], 0.0..1.0),
            ("epsilon", self.epsilon, tiny..any),
            ("weight decay", self.weight_decay, 0.0..any),
            ("norm to clip at", self.clip_norm.unwrap_or(1.0), tiny..any),
            ("value to clip at", self.clip_value.unwrap_or(1.0), tiny..any),
        ];
        settings.into_iter().find(|(_, value, range)| !range.contains(value)).map_or(Ok(()), |(name, value, range)| {
            Err(Error::invalid(format!("the optimiser's {name} is {value}")).with_help(if range.end == any {
                "give a positive number"
            } else {
                "give a number from 0 up to 1"
            }))
        })
    }

    /// The names of what it keeps for each weight.
    pub(crate) fn slots(&self) -> &'static [&'static str] {
        match self.rule {
            Rule::Sgd if self.momentum == 0.0 => &[],
            Rule::Sgd => &["velocity"],
            Rule::Adam | Rule::AdamW => &["first_moment", "second_moment"],
        }
    }

    /// What changes from step to step: the rate, and the corrections of Adam's averages after `updates` earlier ones.
    pub(crate) fn numbers(&self, step: u64, updates: u64) -> [f64; 3] {
        let [first, second] = self.betas.map(|beta| 1.0 - libm::pow(beta, (updates + 1) as f64));
        [self.rate.at(step), self.rate.at(step) / first, second.sqrt().recip()]
    }

    /// The next weight, and then its next slots, which are the old ones unless the step `is_taken`.
    pub(crate) fn update(
        &self,
        weight: &Tensor,
        gradient: Tensor,
        slots: &[Tensor],
        [rate, corrected_rate, correction]: &[Tensor; 3],
        is_taken: &Tensor,
    ) -> Vec<Tensor> {
        let mut gradient =
            self.clip_value.iter().fold(gradient, |gradient, &most| gradient.maximum(-most).minimum(most));
        let mut weight = weight.clone();
        match self.rule {
            _ if self.weight_decay == 0.0 => {}
            Rule::AdamW => weight = weight * (1.0 - rate * self.weight_decay),
            _ => gradient = gradient + &weight * self.weight_decay,
        }
        match slots {
            [velocity] => {
                let velocity = is_taken.select(&(velocity * self.momentum + gradient), velocity);
                vec![weight - &velocity * rate, velocity]
            }
            [first, second] => {
                let first = is_taken.select(&(first * self.betas[0] + &gradient * (1.0 - self.betas[0])), first);
                let squares = &gradient * &gradient * (1.0 - self.betas[1]);
                let second = is_taken.select(&(second * self.betas[1] + squares), second);
                vec![weight - &first * corrected_rate / (second.sqrt() * correction + self.epsilon), first, second]
            }
            _ => vec![weight - gradient * rate],
        }
    }
}
