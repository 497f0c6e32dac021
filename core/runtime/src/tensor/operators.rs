//! `+ - * /` between tensors and numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use tensorweft_graph::{DType, Dim, Error, MapOp, Op, Scalar};

use super::{Size, Tensor, failed};

/// The other side of an elementwise op: a tensor, or a number or a size, which takes the tensor's dtype.
#[derive(Clone, Debug)]
pub struct Operand(pub(super) Side);

#[derive(Clone, Debug)]
pub(super) enum Side {
    Tensor(Tensor),
    Number(Scalar),
    Symbolic(Dim),
}

impl Operand {
    pub(super) fn beside(self, other: &Tensor) -> Tensor {
        other.dtype().map_or_else(failed, |dtype| self.or_of(dtype))
    }

    /// The tensor that it is, or else one of `dtype`.
    pub(super) fn or_of(self, dtype: DType) -> Tensor {
        match self.0 {
            Side::Tensor(tensor) => tensor,
            Side::Number(number) => scalar(number, dtype),
            Side::Symbolic(dim) => Tensor::record(&[], |graph, _| graph.push(Op::Size(dim), &[])).cast(dtype),
        }
    }
}

/// `number` as a tensor of no axes. A float dtype may round it, and any other must hold it.
fn scalar(number: Scalar, dtype: DType) -> Tensor {
    Tensor::record(&[], |graph, _| {
        if !dtype.is_float() && number.cast(dtype).as_f64() != number.as_f64() {
            return Err(Error::invalid(format!("{number} is not a value of {dtype}, the tensor's dtype"))
                .with_help("cast the tensor to a dtype that holds it"));
        }
        Ok(graph.scalar(dtype, number))
    })
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Side::Tensor(tensor))
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<Size> for Operand {
    fn from(size: Size) -> Self {
        size.known().map_or(Self(Side::Symbolic(size.0)), Self::from)
    }
}

impl From<&Size> for Operand {
    fn from(size: &Size) -> Self {
        size.clone().into()
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand {
            fn from(number: $number) -> Self {
                Self(Side::Number(number.into()))
            }
        }
    )*};
}

numbers!(f32, f64, i32, i64);

macro_rules! operators {
    ($tensor:ty) => {
        operators!($tensor: Add add, Sub sub, Mul mul, Div div);

        impl Neg for $tensor {
            type Output = Tensor;
            fn neg(self) -> Tensor {
                Tensor::map(MapOp::Neg, &[&self])
            }
        }
    };
    ($tensor:ty: $($op:ident $method:ident),*) => {$(
        impl<T: Into<Operand>> $op<T> for $tensor {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                Tensor::map(MapOp::$op, &[&self, &other.into().beside(&self)])
            }
        }

        // One number type on the left, so that `1.0 - &x` needs no annotation.
        impl $op<$tensor> for f64 {
            type Output = Tensor;
            fn $method(self, tensor: $tensor) -> Tensor {
                Tensor::map(MapOp::$op, &[&Operand::from(self).beside(&tensor), &tensor])
            }
        }
    )*};
}

operators!(Tensor);
operators!(&Tensor);
