//! SimpleRNN, GRU, LSTM and ConvLSTM: alone, stacked, or in both directions.

use serde_json::Value as Json;
use tensorweft_graph::Result;

use super::recurrent_op::RecurrentOp;
use super::{activation, noise, spatial};
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::list;
use crate::tensorflow::keras::call::Tensor;
use crate::tensorflow::keras::config::Config;
use crate::tensorflow::keras::entry::{class, is_standard, name};
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::recurrent::{TimeLoop, long_short_term};
use crate::tensorflow::ops::windows::{Padding, Window};

pub fn is_one_way(class: &str) -> bool {
    matches!(class, "ConvLSTM1D" | "ConvLSTM2D" | "ConvLSTM3D" | "GRU" | "LSTM" | "RNN" | "SimpleRNN")
}

/// The sequence, and any first states, which Keras 2 lists after it.
fn given<'a>(l: &Layer<'a>) -> Result<(Tensor<'a>, Vec<Value<'a>>)> {
    let all = [l.inputs()?, l.tensors("initial_state")?].concat();
    let (sequence, states) = all.split_first().ok_or_else(|| damaged("it is given nothing"))?;
    Ok((l.masked(*sequence, "mask")?, states.iter().map(|state| l.real(*state)).collect()))
}

/// The outputs, with the mask if there is one for each step, and then the states if they are asked for.
fn results<'a>(
    l: &Layer,
    config: Config,
    outputs: Vec<Value<'a>>,
    mask: Option<Value<'a>>,
    states: Vec<Value<'a>>,
) -> Result<Vec<Tensor<'a>>> {
    let (every_output, with_states) = (config.flag("return_sequences", false)?, config.flag("return_state", false)?);
    let mask = mask.filter(|_| every_output && l.translator.dialect.passes_masks_through_time());
    let outputs = outputs.into_iter().map(|value| Tensor { value, mask });
    Ok(outputs.chain(states.into_iter().filter(|_| with_states).map(Tensor::from)).collect())
}

pub fn one_way<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let (x, first) = given(l)?;
    let how = [l.config.flag("go_backwards", false)?, l.config.flag("zero_output_for_mask", false)?];
    let (output, states) = run(l, l.entry, x, &first, how, "")?;
    results(l, l.config, vec![output], x.mask, states)
}

pub fn both_ways<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let ((x, first), forward) = (given(l)?, l.config.get("layer"));
    let (config, backward) =
        (l.config_of(forward), Some(l.config.get("backward_layer")).filter(|json| json.is_object()));
    // Keras sets these itself, or makes sure that they mirror those of the forward layer.
    for direction in [forward, backward.unwrap_or(forward)] {
        l.config_of(direction).ignore(&["go_backwards", "return_state", "zero_output_for_mask"]);
    }
    let (reversed, every_output) = (config.flag("go_backwards", false)?, config.flag("return_sequences", false)?);
    let (first, others) = first.split_at(first.len() / 2);
    let (forward_output, states) = run(l, forward, x, first, [reversed, every_output], "forward/")?;
    let (backward_output, more) =
        run(l, backward.unwrap_or(forward), x, others, [!reversed, every_output], "backward/")?;
    let with_states = config.flag("return_state", false)?;
    for (direction, output, states) in
        [(forward, forward_output, &states), (backward.unwrap_or(forward), backward_output, &more)]
    {
        let states = if with_states { &states[..] } else { &[] };
        l.translator.note_activity(&[&[output], states].concat(), direction);
    }
    let backward_output = if every_output { backward_output.flip(1) } else { backward_output };
    let outputs = match l.config.text("merge_mode", "concat")? {
        _ if l.config.is_none("merge_mode") => vec![forward_output, backward_output],
        "concat" => vec![l.builder.concat(&[forward_output, backward_output], -1)],
        "sum" => vec![forward_output + backward_output],
        "mul" => vec![forward_output * backward_output],
        "ave" => vec![(forward_output + backward_output) / 2.0],
        other => return unsupported(format!("merge mode {other:?}")),
    };
    results(l, config, outputs, x.mask, [states, more].concat())
}

/// Runs the recurrent layer `entry` on the next weights of `l`.
fn run<'a>(
    l: &Layer<'a>,
    entry: &'a Json,
    x: Tensor<'a>,
    mut first: &[Value<'a>],
    [backwards, zero_masked]: [bool; 2],
    prefix: &str,
) -> Result<(Value<'a>, Vec<Value<'a>>)> {
    let config = l.config_of(entry);
    let is_stateful = config.flag("stateful", false)?;
    if is_stateful && !first.is_empty() {
        return unsupported("a stateful layer that is given a state");
    }
    config.without(&["time_major"])?;
    if config.int("num_constants", 0)? + l.config.int("num_constants", 0)? != 0 {
        return unsupported("a recurrent layer that is given constants");
    }
    let cell = if class(entry) == "RNN" { config.get("cell") } else { entry };
    let is_stack = class(cell) == "StackedRNNCells";
    let cells = if is_stack { list(l.config_of(cell).get("cells")) } else { std::slice::from_ref(cell) };
    if let Some(custom) = [entry, cell].into_iter().chain(cells).find(|json| !is_standard(json)) {
        return unsupported(format!("custom recurrent layer or cell {}", class(custom).escape_debug()));
    }
    // Keras 3 hands a layer the mask of its input only if that is its one tensor.
    let is_given = l.tensor("mask")?.is_some();
    let mask = x.mask.filter(|_| !l.is_three() || first.is_empty() || is_given);
    let given = first.len();
    let (unrolled, every_output) = (config.flag("unroll", false)?, config.flag("return_sequences", false)?);
    let (mut steps, mut states) =
        (TimeLoop { fed: l.real(x), mask, zero_masked, backwards, every_output, unrolled }, Vec::new());
    // Each cell of a stack runs over all steps before the next does.
    for (position, cell) in cells.iter().enumerate() {
        let count = if class(cell).contains("LSTM") { 2 } else { 1 };
        let prefix = if is_stack { format!("{prefix}cell_{position}/") } else { prefix.to_owned() };
        let names =
            (0..count).filter(|_| is_stateful).map(|number| format!("{}/{prefix}state_{number}", name(l.entry)));
        let kept = names.clone().map(|name| kept_state(l, cell, &name, x.value)).collect::<Result<Vec<_>>>()?;
        let initial = if is_stateful { Some(&kept[..]) } else { first.split_off(..count) };
        let every_output = every_output || position + 1 < cells.len();
        let (output, last) = run_cell(l, cell, TimeLoop { every_output, ..steps }, initial, &prefix)?;
        // The shape may be lost in a loop, and a state's must be declared.
        let next = names.zip(last.iter().zip(&kept)).map(|(name, (last, kept))| (name, last.reshape(kept.shape())));
        l.translator.next_states.borrow_mut().extend(next.map(|(name, value)| (format!("present.{name}"), value)));
        let mask = steps.mask.map(|mask| if steps.backwards { mask.flip(1) } else { mask });
        steps = TimeLoop { fed: output, mask, backwards: false, ..steps };
        states.extend(last);
    }
    if cells.is_empty() || (given != 0 && given != states.len()) {
        return Err(damaged(format!("it has {} states, and is given {given}", states.len())));
    }
    Ok((steps.fed, states))
}

/// A state that stays from one run to the next, for the batch of `x`.
fn kept_state<'a>(l: &Layer<'a>, cell: &'a Json, name: &str, x: Value<'a>) -> Result<Value<'a>> {
    let is_used =
        l.translator.next_states.borrow().iter().any(|(known, _)| known.strip_prefix("present.") == Some(name));
    let (Some(batch), false, false) = (x.size(0), is_used, class(cell).starts_with("Conv")) else {
        return unsupported("a stateful layer that is a ConvLSTM, is used twice, or has no fixed batch");
    };
    let sizes = [batch, l.config_of(cell).int("units", None)?].map(|size| usize::try_from(size).ok());
    Ok(l.builder.input(&format!("past.{name}"), l.float(), Some(sizes.to_vec()))?.refusing_training("a stateful layer"))
}

/// `steps` has the cell's input as it is. Without `first` states it starts from zeros.
fn run_cell<'a>(
    l: &Layer<'a>,
    cell: &'a Json,
    steps: TimeLoop<'a>,
    first: Option<&[Value<'a>]>,
    prefix: &str,
) -> Result<(Value<'a>, Vec<Value<'a>>)> {
    let kind = class(cell).trim_end_matches("Cell");
    let config = l.config_of(cell);
    // All steps of a sequence drop the same features.
    let one_step = l.builder.join(&[steps.fed.len(0), l.builder.int(1), steps.fed.shape_of(2, END)]);
    let mut x = noise::dropout(l, steps.fed, config.float("dropout", 0.0)?, one_step);
    if l.is_training() && config.float("recurrent_dropout", 0.0)? > 0.0 {
        x = x.refusing_training("recurrent dropout");
    }
    let steps = TimeLoop { fed: x, ..steps };
    let windows = match (1..=3).find(|rank| kind == format!("ConvLSTM{rank}D")) {
        Some(_) if config.channels_first()? => return unsupported("a ConvLSTM that is channels-first"),
        Some(rank) => {
            Some([spatial::window(config, rank)?, Window::new(vec![1; rank], vec![1; rank], Padding::Same, false)?])
        }
        None if matches!(kind, "GRU" | "LSTM" | "SimpleRNN") => None,
        None => return unsupported(format!("recurrent cell {}", class(cell).escape_debug())),
    };
    let kernel = l.stored(config, &format!("{prefix}kernel"))?.cast(l.float());
    let recurrence = l.stored(config, &format!("{prefix}recurrent_kernel"))?.cast(l.float());
    let resets_after = kind == "GRU" && config.flag("reset_after", false)?;
    // Such a GRU has a second row of biases, for the last output.
    let (bias, second_bias) = match l.weight_if(config, "use_bias", &format!("{prefix}bias"))? {
        Some(both) if resets_after => (Some(both.at(0, 0)), Some(both.at(0, 1))),
        only => (only, None),
    };
    if let Some(op) = RecurrentOp::of(kind, config, &steps) {
        return op.run(l, &steps, [kernel, recurrence], [bias, second_bias], first);
    }
    let biased = |sums: Value<'a>, bias: Option<Value<'a>>| bias.map_or(sums, |bias| sums + bias);
    let sums = match &windows {
        Some([window, _]) => {
            let frames = x.regroup(&[x.len(0) * x.len(1), x.shape_of(2, END)]);
            let sums = window.convolve_groups(frames, window.filter(kernel), 1)?;
            sums.regroup(&[x.shape_of(0, 2), sums.shape_of(1, END)])
        }
        None => x.with("MatMul", kernel),
    };
    let steps = TimeLoop { fed: biased(sums, bias), ..steps };

    let (units, count) = (recurrence.fixed_size(-2)?, if kind.contains("LSTM") { 2 } else { 1 });
    let first = first.map_or_else(|| vec![steps.zeros(l.builder.int(units)); count], Vec::from);
    let (gate, activate) =
        (|x| activation::of(l, config, "recurrent_activation", x), |x| activation::of(l, config, "activation", x));
    let gates = |x: Value<'a>, start: i64, end: i64| x.slice(-1, start * units, end * units, 1);
    steps.run(&first, &|fed, states| {
        let last = states[0];
        let remember = |recurred: Value<'a>| long_short_term(fed + recurred, states[1], [&gate, &activate], None);
        match (kind, &windows) {
            (_, Some([_, same])) => remember(same.convolve_groups(last, same.filter(recurrence), 1)?),
            ("LSTM", _) => remember(last.with("MatMul", recurrence)),
            ("SimpleRNN", _) => Ok(vec![activate(fed + last.with("MatMul", recurrence))?]),
            _ => {
                let recurred =
                    biased(last.with("MatMul", gates(recurrence, 0, if resets_after { 3 } else { 2 })), second_bias);
                let opening = |number| gate(gates(fed, number, number + 1) + gates(recurred, number, number + 1));
                let (update, reset) = (opening(0)?, opening(1)?);
                let recalled = match resets_after {
                    true => reset * gates(recurred, 2, 3),
                    false => (reset * last).with("MatMul", gates(recurrence, 2, 3)),
                };
                Ok(vec![update * last + (-update + 1.0) * activate(gates(fed, 2, 3) + recalled)?])
            }
        }
    })
}
