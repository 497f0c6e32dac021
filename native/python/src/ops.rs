//! The ops of tensors, by their names in Rust.

use pyo3::prelude::*;
use tensorweft::{ConvOptions, Error, PoolOptions, Result};
use tensorweft_runtime::tensor::promotion::{self, Argument};

use crate::errors::OrRaise;
use crate::tensor::{Number, Tensor, borrowed};

#[pyfunction]
#[pyo3(signature = (op, operands, numbers, epsilon = 0.0))]
pub fn apply(op: &str, operands: Vec<Tensor>, numbers: Vec<isize>, epsilon: f32) -> PyResult<Tensor> {
    Tensor::checked(record(op, &borrowed(&operands), &numbers, epsilon).or_raise()?)
}

#[derive(FromPyObject)]
pub enum Operand {
    Tensor(Tensor),
    Number(Number),
}

impl Operand {
    fn argument(&self) -> Argument<'_> {
        match self {
            Self::Tensor(tensor) => Argument::Tensor(&tensor.0),
            Self::Number(number) => Argument::Number(number.scalar()),
        }
    }
}

/// An elementwise op of two operands.
#[pyfunction]
pub fn binary(name: &str, left: Operand, right: Operand) -> PyResult<Tensor> {
    let op = promotion::binary_op(name).ok_or_else(|| Error::invalid(format!("there is no op {name}"))).or_raise()?;
    Tensor::checked(promotion::binary(op, left.argument(), right.argument()).or_raise()?)
}

fn record(op: &str, operands: &[&tensorweft::Tensor], numbers: &[isize], epsilon: f32) -> Result<tensorweft::Tensor> {
    let sizes = || {
        let negative = |_| Error::invalid(format!("{op} was given {numbers:?}")).with_help("give no negative number");
        numbers.iter().map(|&number| usize::try_from(number).map_err(negative)).collect::<Result<Vec<_>>>()
    };
    let pool = || sizes().map(|window| PoolOptions::new(window[0]).stride(window[1]).padding(window[2]));
    Ok(match (op, operands, numbers) {
        ("neg", &[x], []) => -x,
        ("abs", &[x], []) => x.abs(),
        ("floor", &[x], []) => x.floor(),
        ("ceil", &[x], []) => x.ceil(),
        ("round", &[x], []) => x.round(),
        ("sqrt", &[x], []) => x.sqrt(),
        ("exp", &[x], []) => x.exp(),
        ("log", &[x], []) => x.log(),
        ("sin", &[x], []) => x.sin(),
        ("cos", &[x], []) => x.cos(),
        ("tanh", &[x], []) => x.tanh(),
        ("erf", &[x], []) => x.erf(),
        ("sigmoid", &[x], []) => x.sigmoid(),
        ("gelu", &[x], []) => x.gelu(),
        ("relu", &[x], []) => x.relu(),
        ("is_nan", &[x], []) => x.is_nan(),
        ("transpose", &[x], []) => x.transpose(),
        ("stop_gradient", &[x], []) => x.stop_gradient(),
        ("layer_norm", &[x], []) => x.layer_norm(epsilon),
        ("rms_norm", &[x], []) => x.rms_norm(epsilon),
        ("matmul", &[x, y], []) => x.matmul(y),
        ("select", &[x, yes, no], []) => x.select(yes, no),
        ("attention", &[x, keys, values, ref bias @ ..], []) => x.attention(keys, values, bias.first().copied()),
        ("causal_attention", &[x, keys, values, ref bias @ ..], []) => {
            x.causal_attention(keys, values, bias.first().copied())
        }
        ("sum", &[x], axes) => promotion::sum(x, axes),
        ("mean", &[x], axes) => promotion::mean(x, axes),
        ("min", &[x], axes) => x.min(axes),
        ("max", &[x], axes) => x.max(axes),
        ("argmax", &[x], &[axis]) => x.argmax(axis),
        ("cumsum", &[x], &[axis]) => promotion::cumsum(x, axis),
        ("softmax", &[x], &[axis]) => x.softmax(axis),
        ("log_softmax", &[x], &[axis]) => x.log_softmax(axis),
        ("unsqueeze", &[x], &[axis]) => x.unsqueeze(axis),
        ("squeeze", &[x], &[axis]) => x.squeeze(axis),
        ("take", &[x, indices], &[axis]) => x.take(axis, indices),
        ("concat", parts, &[axis]) => tensorweft::Tensor::concat(parts, axis),
        ("reshape", &[x], _) => x.reshape(&sizes()?),
        ("permute", &[x], _) => x.permute(&sizes()?),
        ("broadcast_to", &[x], _) => x.broadcast_to(&sizes()?),
        ("slice", &[x], &[axis, start, end]) if start.min(end) >= 0 => x.slice(axis, start as usize..end as usize),
        ("max_pool", &[x], [_, _, _]) => x.max_pool(pool()?),
        ("avg_pool", &[x], [_, _, _]) => x.avg_pool(pool()?),
        ("conv", &[x, filters], [_, _, _, _]) => {
            let window = sizes()?;
            x.conv(
                filters,
                ConvOptions::default().stride(window[0]).padding(window[1]).dilation(window[2]).groups(window[3]),
            )
        }
        _ => return Err(Error::invalid(format!("{op} cannot take {} tensor(s) and {numbers:?}", operands.len()))),
    })
}
