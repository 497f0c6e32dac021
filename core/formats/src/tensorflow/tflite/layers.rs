//! TFLite's convolutions, pools and other layers, whose filters have their own order and whose activations are fused.

use tensorweft_graph::Result;

use super::flatbuffer::entry;
use super::op::Op;
use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::call::{Call, unsupported};
use crate::tensorflow::ops::recurrent::{self, TimeLoop};
use crate::tensorflow::ops::windows::{Padding, Window};

/// Applies an op's fused activation.
pub fn activated(x: Value, code: u8) -> Result<Value> {
    Ok(match code {
        0 => x,
        1 => x.map("Relu"),
        2 => x.clip(-1.0, 1.0),
        3 => x.clip(0.0, 6.0),
        4 => x.map("Tanh"),
        _ => return unsupported(format!("fused activation {code}")),
    })
}

/// The fields are given from the first axis to the last, which is not their order in the file. Field 0 is the padding.
fn window(op: &Op, strides: &[usize], dilations: &[usize]) -> Result<Window> {
    let strides = strides.iter().map(|&field| op.options.int(field)).collect::<Result<Vec<_>>>()?;
    let dilations = dilations.iter().map(|&field| op.options.number_or(field, 1i32).map(i64::from));
    let mut dilations = dilations.collect::<Result<Vec<_>>>()?;
    dilations.resize(strides.len(), 1);
    Window::new(strides, dilations, if op.options.byte(0)? == 0 { Padding::Same } else { Padding::Valid }, false)
}

fn finish<'a>(op: &Op, y: Value<'a>, bias: &[Value<'a>], activation: usize) -> Result<Value<'a>> {
    activated(bias.first().filter(|bias| !bias.is_absent()).map_or(y, |&bias| y + bias), op.options.byte(activation)?)
}

pub fn conv<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let ([x, filter], bias) = call.leading()?;
    finish(op, window(op, &[2, 1], &[5, 4])?.convolve(x, filter.permute(&[0, 3, 1, 2]))?, bias, 3)
}

pub fn conv_3d<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let (([x, filter], bias), window) = (call.leading()?, window(op, &[1, 3, 2], &[5, 7, 6])?);
    finish(op, window.convolve(x, window.filter(filter))?, bias, 4)
}

pub fn depthwise<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let ([x, filter], bias) = call.leading()?;
    // LiteRT trusts the shapes, as some files have a wrong multiplier.
    let groups = x.size(3).unwrap_or(filter.fixed_size(3)? / op.options.int(3)?.max(1));
    finish(op, window(op, &[2, 1], &[6, 5])?.convolve_groups(x, filter.permute(&[3, 0, 1, 2]), groups)?, bias, 4)
}

pub fn transposed<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let ([shape, filter, x], bias) = call.leading()?;
    let sizes = shape.list().slice(0, 1, 3, 1);
    finish(op, window(op, &[2, 1], &[])?.convolve_transposed(x, filter.permute(&[3, 0, 1, 2]), sizes)?, bias, 3)
}

pub fn transposed_3d<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let (([shape, filter, x], bias), window) = (call.leading()?, window(op, &[1, 3, 2], &[5, 7, 6])?);
    finish(op, window.convolve_transposed(x, window.filter(filter), shape.list().slice(0, 1, 4, 1))?, bias, 4)
}

/// Its options are three i32: the padding, in which 1 is SAME and 2 VALID, and the strides across and down.
pub fn mediapipe_transposed<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let ([x, filter, bias], shape) = (call.operands()?, entry(&op.outputs, 0, "output")?.shape()?);
    let options: Vec<i64> =
        op.custom_options.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word).into()).collect();
    let (&[padding @ (1 | 2), across, down, ..], &[_, height, width, _]) = (&options[..], &shape[..]) else {
        return Err(damaged("its options or its output are not those of a transposed conv"));
    };
    let window =
        Window::new(vec![down, across], vec![1, 1], if padding == 1 { Padding::Same } else { Padding::Valid }, false)?;
    let sizes = x.builder.ints(&[height as i64, width as i64]);
    Ok(window.convolve_transposed(x, filter.permute(&[3, 0, 1, 2]), sizes)? + bias)
}

pub fn pool<'a>(op: &Op, x: Value<'a>, kind: &'static str) -> Result<Value<'a>> {
    finish(op, pooled(op, x, kind)?, &[], 5)
}

pub fn root_mean_square_pool<'a>(op: &Op, x: Value<'a>) -> Result<Value<'a>> {
    finish(op, pooled(op, x * x, "AveragePool")?.map("Sqrt"), &[], 5)
}

fn pooled<'a>(op: &Op, x: Value<'a>, kind: &'static str) -> Result<Value<'a>> {
    Ok(window(op, &[2, 1], &[])?.pool(x, kind, &[op.options.int(4)?, op.options.int(3)?]))
}

pub fn dense<'a>(op: &Op, call: &Call<'a>) -> Result<Value<'a>> {
    let (([x, weights], bias), keeps_axes) = (call.leading()?, op.options.byte(2)? != 0);
    if op.options.byte(1)? != 0 {
        return unsupported("shuffled weights");
    }
    let rows = if keeps_axes { x } else { x.regroup(&[x.builder.int(-1), weights.len(1)]) };
    finish(op, rows.with("MatMul", weights.permute(&[1, 0])), bias, 0)
}

/// After the input come four weights of it, four of the last output, three peepholes and four biases, each in the order
/// of the input, forget, candidate and output gates; then the projection, the two states and the norms.
pub fn long_short_term<'a>(op: &Op<'a>) -> Result<Value<'a>> {
    let (builder, options, inputs) = (op.builder, &op.options, &op.inputs);
    let plain = inputs.len() >= 20
        && (0..inputs.len()).all(|at| inputs[at].is_absent() != matches!(at, 0..9 | 12..16))
        && options.byte(5)? == 0;
    if !plain {
        return unsupported("an LSTM with peepholes, a projection, norms, coupled gates or a given state");
    }
    if entry(&op.outputs, 0, "output")?.quantisation()?.is_some() {
        return unsupported("an LSTM of integers");
    }
    let by_time = |x: Value<'a>| options.byte(3).map(|major| if major != 0 { x.permute(&[1, 0, 2]) } else { x });
    let [weights, recurrence] = [1, 5].map(|first| builder.concat(&inputs[first..first + 4], 0).permute(&[1, 0]));
    let fed = by_time(inputs[0])?.with("MatMul", weights) + builder.concat(&inputs[12..16], 0);
    let steps = TimeLoop { fed, mask: None, zero_masked: false, backwards: false, every_output: true, unrolled: false };
    let (activation, limit) =
        (options.byte(0)?, Some(f64::from(options.number::<f32>(1)?)).filter(|&limit| limit > 0.0));
    let cell = |fed: Value<'a>, states: &[Value<'a>]| {
        let sums = fed + states[0].with("MatMul", recurrence);
        recurrent::long_short_term(sums, states[1], [&|x| Ok(x.map("Sigmoid")), &|x| activated(x, activation)], limit)
    };
    by_time(steps.run(&[steps.zeros(recurrence.len(0)); 2], &cell)?.0)
}
