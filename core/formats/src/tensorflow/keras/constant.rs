//! The numbers and arrays that a configuration holds in place of tensors.

use serde_json::Value as Json;
use tensorweft_graph::{Array, DType, Result};

use super::dtypes;
use super::entry::class;
use crate::onnx::builder::{Builder, Value};

pub struct Constant<'a> {
    shape: Vec<usize>,
    elements: Vec<&'a Json>,
    /// Keras 3 writes that of a tensor or of NumPy's array.
    declared: Option<DType>,
}

impl<'a> Constant<'a> {
    /// `None` unless it is a number, a bool, or a whole array of them.
    pub fn of(json: &'a Json) -> Option<Self> {
        match json {
            Json::Number(_) | Json::Bool(_) => Some(Self { shape: Vec::new(), elements: vec![json], declared: None }),
            _ if is_array(json) => {
                let declared = Some(dtypes::named(&json["config"]["dtype"]).ok()?);
                Some(Self { declared, ..Self::of(&json["config"]["value"])? })
            }
            _ => Self::stacked(json.as_array()?.iter().map(Self::of).collect::<Option<_>>()?),
        }
    }

    /// Whether it may be an entry of a list that is one constant. A list of arrays is as many operands.
    pub fn is_row(&self) -> bool {
        self.is_literal() || self.shape.is_empty()
    }

    /// `None` unless the rows have one shape.
    pub fn stacked(rows: Vec<Self>) -> Option<Self> {
        let inner = rows.first().map_or(&[][..], |row| &row.shape);
        let shape = rows.iter().all(|row| row.shape == inner).then(|| [&[rows.len()], inner].concat())?;
        Some(Self { shape, elements: rows.into_iter().flat_map(|row| row.elements).collect(), declared: None })
    }

    fn is_literal(&self) -> bool {
        self.declared.is_none()
    }

    /// Whether it is one of Python's own numbers.
    pub fn is_scalar_literal(&self) -> bool {
        self.is_literal() && self.shape.is_empty()
    }

    /// As `tf.constant` chooses it, with halves in f32.
    pub fn dtype(&self) -> DType {
        match (self.declared, self.elements.first()) {
            (Some(declared), _) if !declared.is_float() => declared,
            (Some(declared), _) => dtypes::real(declared),
            (_, Some(Json::Bool(_))) => DType::Bool,
            _ if self.elements.iter().any(|element| element.is_f64()) => DType::F32,
            _ => DType::I32,
        }
    }

    pub fn number(&self) -> Option<f64> {
        if let [only] = self.elements[..] { Some(real(only)) } else { None }
    }

    /// If they are small enough to compute with.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.elements.iter().copied().map(small_int).collect()
    }

    pub fn value<'b>(&self, builder: &'b Builder, dtype: DType) -> Result<Value<'b>> {
        let scalars =
            self.elements.iter().map(|element| element.as_i64().map_or_else(|| real(element).into(), Into::into));
        Ok(builder.constant(Array::from_scalars(dtype, &self.shape, scalars)?))
    }
}

/// Whether it is Keras 3's form of a tensor or of NumPy's array.
pub fn is_array(json: &Json) -> bool {
    matches!(class(json), "__numpy__" | "__tensor__")
}

/// Small enough to compute with.
pub fn small_int(json: &Json) -> Option<i64> {
    json.as_i64().filter(|&number| i32::try_from(number).is_ok())
}

fn real(number: &Json) -> f64 {
    number.as_f64().unwrap_or(f64::from(*number == true))
}
