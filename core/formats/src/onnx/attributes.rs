//! A node's attributes, other than its graphs.

use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, Result};

use super::external::ExternalFiles;
use super::wire::Message;
use super::{sparse, tensor};
use crate::diagnose::damaged;

const FLOAT: u64 = 2;
const INT: u64 = 3;
const TEXT: u64 = 4;
pub const TENSOR: u64 = 5;
const FLOATS: u64 = 7;
const INTS: u64 = 8;
const TEXTS: u64 = 9;
const SPARSE_TENSOR: u64 = 22;
pub const KIND: u64 = 20;

#[derive(Clone)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Array),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// The type of a value that is absent.
    Type,
}

impl Attribute {
    pub fn read(name: &str, stored: &Message, external: &mut ExternalFiles) -> Result<Self> {
        let floats = |number| -> Result<Vec<f32>> {
            match stored.joined(number)?.as_chunks() {
                (words, []) => Ok(words.iter().map(|&word| f32::from_le_bytes(word)).collect()),
                _ => Err(damaged(format!("attribute {name:?} is cut off"))),
            }
        };
        Ok(match stored.int(KIND)?.unwrap_or(0) {
            1 => Self::Float(floats(FLOAT)?.pop().unwrap_or(0.0)),
            2 => Self::Int(stored.int(INT)?.unwrap_or(0)),
            3 => Self::Text(stored.text(TEXT)?),
            4 => {
                let tensor = stored.message(TENSOR)?;
                let tensor = tensor.ok_or_else(|| damaged(format!("attribute {name:?} holds no tensor")))?;
                Self::Tensor(tensor::array(&tensor, external)?)
            }
            6 => Self::Floats(floats(FLOATS)?),
            7 => Self::Ints(stored.ints(INTS)?),
            8 => Self::Texts(stored.texts(TEXTS)?),
            11 => {
                let stored = stored.message(SPARSE_TENSOR)?;
                let stored = stored.ok_or_else(|| damaged(format!("attribute {name:?} holds no tensor")))?;
                Self::Tensor(sparse::dense(&stored, external)?)
            }
            13 => Self::Type,
            ..=0 => return Err(damaged(format!("attribute {name:?} has no type"))),
            _ => return Err(Error::unsupported(format!("attribute {name:?}"))),
        })
    }
}

#[derive(Clone, Default)]
pub struct Attributes(pub Arc<[(String, Attribute)]>);

impl Attributes {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(key, _)| key == name)
    }

    pub fn optional<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let read = |index: usize| {
            T::from_attribute(&self.0[index].1)
                .ok_or_else(|| Error::invalid(format!("attribute {name:?} must be {}", T::DESCRIPTION)))
        };
        self.position(name).map(read).transpose()
    }

    pub fn required<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("attribute {name:?} is missing")))
    }

    pub fn get<'a, T: FromAttribute<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }
}

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    const DESCRIPTION: &'static str;
    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! attribute_types {
    ($($ty:ty, $description:literal, $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $ty {
            const DESCRIPTION: &'static str = $description;
            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                if let $pattern = attribute { $value } else { None }
            }
        }
    )*};
}

attribute_types! {
    i64, "an integer", Attribute::Int(value) => Some(*value);
    usize, "a positive integer", Attribute::Int(value @ 1..) => (*value).try_into().ok();
    bool, "0 or 1", Attribute::Int(value @ (0 | 1)) => Some(*value == 1);
    DType, "a dtype", Attribute::Int(code) => tensor::dtype(*code).ok();
    f64, "a float", Attribute::Float(value) => Some((*value).into());
    &'a str, "a string", Attribute::Text(text) => Some(text);
    &'a Array, "a tensor", Attribute::Tensor(array) => Some(array);
    &'a [i64], "a list of integers", Attribute::Ints(values) => Some(values);
    &'a [f32], "a list of floats", Attribute::Floats(values) => Some(values);
    &'a [String], "a list of strings", Attribute::Texts(values) => Some(values);
}
