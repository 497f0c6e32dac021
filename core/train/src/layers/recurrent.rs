//! Recurrent layers, with their weights named and laid out as in PyTorch's `nn.LSTM` and `nn.GRU`.

use tensorweft_graph::{Error, Result};
use tensorweft_runtime::{RecurrentOptions, Tensor};

use super::Layer;
use crate::{Init, LayerId, Scope, attempt};

#[derive(Clone, Copy, Debug)]
enum Cell {
    Lstm,
    Gru,
}

#[derive(Clone, Copy, Debug)]
struct Recurrent {
    id: LayerId,
    cell: Cell,
    units: usize,
    is_bidirectional: bool,
    gives_final_state: bool,
    mask: Option<usize>,
}

macro_rules! recurrent_layer {
    ($(#[$doc:meta])* $layer:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $layer(Recurrent);

        impl $layer {
            /// It gives the hidden state after each step, as `[batch, time, units]`. States start at zero, and weights
            /// uniform within `±1 / √units`.
            pub fn new(units: usize) -> Self {
                Self(Recurrent {
                    id: LayerId::unique(),
                    cell: Cell::$layer,
                    units,
                    is_bidirectional: false,
                    gives_final_state: false,
                    mask: None,
                })
            }

            /// Also runs from the last step to the first, with weights of its own. Those results follow the others
            /// along the last axis.
            pub fn bidirectional(self) -> Self {
                Self(Recurrent { is_bidirectional: true, id: LayerId::unique(), ..self.0 })
            }

            /// Gives only the hidden state that each direction ends with, as `[batch, units]`.
            pub fn final_state(self) -> Self {
                Self(Recurrent { gives_final_state: true, id: LayerId::unique(), ..self.0 })
            }

            /// Skips the steps at which the network's input at `position`, of `[batch, time]`, is zero. They keep the
            /// state as it is. That input may be the tokens themselves, if 0 is the padding.
            pub fn mask_input(self, position: usize) -> Self {
                Self(Recurrent { mask: Some(position), id: LayerId::unique(), ..self.0 })
            }
        }

        impl Layer for $layer {
            fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
                attempt(|| self.0.forward(x, &scope.owned_by(self.0.id)))
            }
        }
    };
}

recurrent_layer! {
    /// Long short-term memory over `[batch, time, features]`.
    Lstm
}

recurrent_layer! {
    /// Gated recurrent units over `[batch, time, features]`.
    Gru
}

impl Recurrent {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Result<Tensor> {
        let shape = x.sizes()?;
        let [_, _, features] = &shape[..] else {
            return Err(Error::invalid(format!("its input has shape {shape:?}, and it takes [batch, time, features]"))
                .with_help("put tokens through an embedding first, and give a series of numbers a last axis of 1"));
        };
        if self.units == 0 {
            return Err(Error::invalid("it has 0 units").with_help("give 1 or more"));
        }
        let features = features.value()?;
        let x = x.cast(scope.precision());
        let forward = self.direction(&x, features, false, scope);
        if !self.is_bidirectional {
            return Ok(forward);
        }
        Ok(Tensor::concat(&[&forward, &self.direction(&x, features, true, scope)], -1))
    }

    fn direction(&self, x: &Tensor, features: usize, is_reverse: bool, scope: &Scope) -> Tensor {
        let gates = match self.cell {
            Cell::Lstm => 4,
            Cell::Gru => 3,
        };
        let init = Init::Uniform((self.units as f32).sqrt().recip());
        let weight = |name: &str, columns: &[usize]| {
            let name = format!("{name}_l0{}", if is_reverse { "_reverse" } else { "" });
            let shape = [&[self.units.saturating_mul(gates)], columns].concat();
            self.in_keras_order(scope.weight(&name, &shape, init).cast(scope.precision()))
        };
        let kernel = weight("weight_ih", &[features]).transpose();
        let recurrent_kernel = weight("weight_hh", &[self.units]).transpose();
        let biases = Tensor::stack(&[&weight("bias_ih", &[]), &weight("bias_hh", &[])], 0);
        let mut options = RecurrentOptions::default().bias(&biases).reverse(is_reverse);
        if let Some(position) = self.mask {
            options = options.mask(&scope.input(position).not_equal(0));
        }
        let [sequence, hidden] = match self.cell {
            Cell::Gru => x.gru(&kernel, &recurrent_kernel, &options),
            Cell::Lstm => {
                let [sequence, hidden, _] = x.lstm(&kernel, &recurrent_kernel, &options);
                [sequence, hidden]
            }
        };
        if self.gives_final_state { hidden } else { sequence }
    }

    /// PyTorch has a GRU's reset gate before its update gate, and the ops of `Tensor` after.
    fn in_keras_order(&self, rows: Tensor) -> Tensor {
        let Cell::Gru = self.cell else { return rows };
        let gate = |number: usize| rows.slice(0, self.units.saturating_mul(number)..).slice(0, ..self.units);
        Tensor::concat(&[&gate(1), &gate(0), &gate(2)], 0)
    }
}
