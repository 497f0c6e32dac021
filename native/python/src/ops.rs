//! The ops of tensors, by their names in Rust.

use pyo3::prelude::*;
use tensorweft_runtime::tensor::declarations::{self, Argument};

use crate::errors::OrRaise;
use crate::size::{Size, SizeLike, sizes_of};
use crate::tensor::{Number, Tensor, borrowed};

#[derive(FromPyObject)]
pub enum Passed {
    Tensor(Tensor),
    Size(Size),
    Number(Number),
    List(Vec<SizeLike>),
}

#[pyfunction]
pub fn apply(op: &str, arguments: Vec<Option<Passed>>) -> PyResult<Tensor> {
    let argument = |passed| match passed {
        None => Argument::Absent,
        Some(Passed::Tensor(tensor)) => Argument::Tensor(tensor.0),
        Some(Passed::Size(size)) => Argument::Size(size.0),
        Some(Passed::Number(number)) => Argument::Number(number.scalar()),
        Some(Passed::List(sizes)) => Argument::List(sizes_of(sizes)),
    };
    Tensor::checked(declarations::apply(op, arguments.into_iter().map(argument).collect()).or_raise()?)
}

#[pyfunction]
pub fn concat(parts: Vec<Tensor>, axis: isize) -> PyResult<Tensor> {
    Tensor::checked(tensorweft::Tensor::concat(&borrowed(&parts), axis))
}

#[pyfunction]
pub fn einsum(equation: &str, operands: Vec<Tensor>) -> PyResult<Tensor> {
    Tensor::checked(tensorweft::Tensor::einsum(equation, &borrowed(&operands)))
}
