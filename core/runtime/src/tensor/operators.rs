//! Operators between tensors and numbers.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use tensorweft_graph::{DType, Dim, Error, MapOp, Misuse, Op, Scalar};

use super::{Shape, Size, State, Tensor, failed};

/// The other side of an elementwise op: a tensor, or a number or a size, which takes the tensor's dtype.
#[derive(Clone, Debug)]
pub struct Operand(pub(super) Side);

#[derive(Clone, Debug)]
pub(super) enum Side {
    Tensor(Tensor),
    Number(Scalar),
    Complex([f64; 2]),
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
            Side::Complex(parts) if dtype.is_complex() => Tensor::complex_number(parts, dtype),
            Side::Complex(_) => {
                failed(Error::misused(Misuse::DType, format!("a complex number is not a value of {dtype}")))
            }
            Side::Symbolic(dim) => Tensor::record(&[], |graph, _| graph.push(Op::Size(dim), &[])).cast(dtype),
        }
    }
}

/// `number` as a tensor of no axes. A float dtype may round it, and any other must hold it.
fn scalar(number: Scalar, dtype: DType) -> Tensor {
    if dtype.is_complex() {
        return Tensor::complex_number([number.as_f64(), 0.0], dtype);
    }
    if dtype.is_storage() {
        return scalar(number, dtype.unpacked()).cast(dtype);
    }
    let held = number.cast(dtype);
    let is_held = if let Scalar::Int(_) = number { held == number } else { held.as_f64() == number.as_f64() };
    if !dtype.is_float() && !is_held {
        return failed(
            Error::misused(Misuse::Overflow, format!("{number} is not a value of {dtype}, the tensor's dtype"))
                .with_help("cast the tensor to a dtype that holds it"),
        );
    }
    Tensor::with_state(dtype, Shape::Known(Vec::new()), None, State::Number(held))
}

impl From<Scalar> for Operand {
    fn from(number: Scalar) -> Self {
        Self(Side::Number(number))
    }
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

macro_rules! bitwise {
    ($tensor:ty: $($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Operand>> $trait<T> for $tensor {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                Tensor::map(MapOp::$op, stringify!($method), &[&self, &other.into().beside(&self)])
            }
        }
    )*};
}

macro_rules! operators {
    ($tensor:ty) => {
        operators!($tensor: Add add, Sub sub, Mul mul, Div div, Rem rem);
        bitwise!($tensor: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

        impl Neg for $tensor {
            type Output = Tensor;
            fn neg(self) -> Tensor {
                Tensor::map(MapOp::Neg, "neg", &[&self])
            }
        }

        impl Not for $tensor {
            type Output = Tensor;
            fn not(self) -> Tensor {
                Tensor::map(MapOp::Not, "not", &[&self])
            }
        }
    };
    ($tensor:ty: $($op:ident $method:ident),*) => {$(
        impl<T: Into<Operand>> $op<T> for $tensor {
            type Output = Tensor;
            fn $method(self, other: T) -> Tensor {
                Tensor::map(MapOp::$op, stringify!($method), &[&self, &other.into().beside(&self)])
            }
        }

        // One number type on the left, so that `1.0 - &x` needs no annotation.
        impl $op<$tensor> for f64 {
            type Output = Tensor;
            fn $method(self, tensor: $tensor) -> Tensor {
                Tensor::map(MapOp::$op, stringify!($method), &[&Operand::from(self).beside(&tensor), &tensor])
            }
        }
    )*};
}

operators!(Tensor);
operators!(&Tensor);
