//! Sizes that are symbols. One that is a number crosses as an `int`.

use pyo3::prelude::*;

use crate::errors::OrRaise;

#[pyclass(frozen, from_py_object, eq, hash)]
#[derive(Clone, PartialEq, Hash)]
pub struct Size(pub tensorweft::Size);

#[derive(FromPyObject, IntoPyObject)]
pub enum SizeLike {
    Symbolic(Size),
    Number(i64),
}

impl From<tensorweft::Size> for SizeLike {
    fn from(size: tensorweft::Size) -> Self {
        size.known().map_or(Self::Symbolic(Size(size)), Self::Number)
    }
}

impl SizeLike {
    pub fn size(self) -> tensorweft::Size {
        match self {
            Self::Symbolic(size) => size.0,
            Self::Number(number) => number.into(),
        }
    }
}

pub fn sizes_of(sizes: Vec<SizeLike>) -> Vec<tensorweft::Size> {
    sizes.into_iter().map(SizeLike::size).collect()
}

#[pymethods]
impl Size {
    #[new]
    fn new(name: &str) -> Self {
        Self(name.into())
    }

    #[staticmethod]
    fn add(left: SizeLike, right: SizeLike) -> SizeLike {
        (left.size() + right.size()).into()
    }

    #[staticmethod]
    fn mul(left: SizeLike, right: SizeLike) -> SizeLike {
        (left.size() * right.size()).into()
    }

    #[staticmethod]
    fn floor_div(left: SizeLike, right: SizeLike) -> SizeLike {
        (left.size() / right.size()).into()
    }

    fn value(&self) -> PyResult<i64> {
        self.0.signed_value().or_raise()
    }

    fn is_negative(&self) -> PyResult<bool> {
        self.0.is_negative().or_raise()
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}
