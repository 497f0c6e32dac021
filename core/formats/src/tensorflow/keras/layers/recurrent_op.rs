//! A recurrent layer as ONNX's RNN, GRU or LSTM, which is one kernel. Those have no mask, and few activations.

use tensorweft_graph::Result;

use super::activation::hard_sigmoid_slope;
use crate::onnx::builder::Value;
use crate::tensorflow::keras::config::Config;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::recurrent::TimeLoop;

pub struct RecurrentOp {
    name: &'static str,
    /// Keras's number for each of ONNX's gates.
    gates: &'static [usize],
    activations: Vec<&'static str>,
    resets_after: bool,
}

impl RecurrentOp {
    /// `None` if the layer has to be a loop, or asks to be unrolled.
    pub fn of(kind: &str, config: Config, steps: &TimeLoop) -> Option<Self> {
        let (name, gates, keys): (_, &[usize], &[&str]) = match kind {
            _ if steps.mask.is_some() || steps.unrolled => return None,
            "SimpleRNN" => ("RNN", &[0], &["activation"]),
            "GRU" => ("GRU", &[0, 1, 2], &["recurrent_activation", "activation"]),
            "LSTM" => ("LSTM", &[0, 3, 1, 2], &["recurrent_activation", "activation", "activation"]),
            _ => return None,
        };
        let activation = |key: &&str| match config.get(key).as_str()? {
            "tanh" => Some("Tanh"),
            "sigmoid" => Some("Sigmoid"),
            "relu" => Some("Relu"),
            "hard_sigmoid" => Some("HardSigmoid"),
            _ => None,
        };
        let activations = keys.iter().map(activation).collect::<Option<_>>()?;
        Some(Self { name, gates, activations, resets_after: config.flag("reset_after", false).ok()? })
    }

    /// The output, and the last states. The weights and biases are those of the input, and then those of the state.
    pub fn run<'a>(
        &self,
        l: &Layer<'a>,
        steps: &TimeLoop<'a>,
        weights: [Value<'a>; 2],
        biases: [Option<Value<'a>>; 2],
        first: Option<&[Value<'a>]>,
    ) -> Result<(Value<'a>, Vec<Value<'a>>)> {
        let builder = l.builder;
        let reordered = |x: Value<'a>| {
            if self.gates.is_sorted() {
                return x;
            }
            let parts = x.split(-1, self.gates.len());
            builder.concat(&self.gates.iter().map(|&gate| parts[gate]).collect::<Vec<_>>(), -1)
        };
        let x = if steps.backwards { steps.fed.flip(1) } else { steps.fed };
        let mut inputs = vec![x.permute(&[1, 0, 2])];
        inputs.extend(weights.map(|matrix| reordered(matrix).permute(&[1, 0]).unsqueeze(&[0])));
        inputs.push(biases[0].map_or(builder.absent(), |bias| {
            let second = biases[1].unwrap_or_else(|| bias.number(0.0).expand(bias.shape()));
            builder.concat(&[reordered(bias), second], 0).unsqueeze(&[0])
        }));
        if let Some(first) = first {
            inputs.push(builder.absent());
            inputs.extend(first.iter().map(|state| state.unsqueeze(&[0])));
        }

        let mut node = builder.node(self.name, &inputs).int("hidden_size", weights[1].fixed_size(-2)?);
        node = node.texts("activations", &self.activations);
        let hard_sigmoids = self.activations.iter().filter(|&&name| name == "HardSigmoid").count();
        if hard_sigmoids > 0 {
            node = node.floats("activation_alpha", vec![hard_sigmoid_slope(l) as f32; hard_sigmoids]);
            node = node.floats("activation_beta", vec![0.5; hard_sigmoids]);
        }
        if self.name == "GRU" {
            node = node.int("linear_before_reset", self.resets_after);
        }
        let results = node.many(if self.name == "LSTM" { 3 } else { 2 });
        let states: Vec<Value> = results[1..].iter().map(|state| state.squeeze(&[0])).collect();
        let output = if steps.every_output { results[0].squeeze(&[1]).permute(&[1, 0, 2]) } else { states[0] };
        Ok((output, states))
    }
}
