//! The arguments of a plain operation. Each is given by position or by name, or in Keras 3 in the configuration.

use tensorweft_graph::{DType, Result};

use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::call::{Arg, NAMED, Tensor, truth};
use crate::tensorflow::keras::constant::Constant;
use crate::tensorflow::keras::dtypes::promoted;
use crate::tensorflow::keras::layer::Layer;

/// What one of Python's own numbers does to the dtype of an operation in Keras 3.
#[derive(Clone, Copy, PartialEq)]
pub enum Scalars {
    /// It takes that of the tensors, if that is of its kind.
    Weak,
    /// It counts as a tensor of 32 bits.
    Strong,
}

/// `keys` are the names that the two versions have for an argument.
#[derive(Clone, Copy)]
pub struct Arguments<'l, 'a>(pub &'l Layer<'a>);

impl<'a> Arguments<'_, 'a> {
    pub fn get(self, position: usize, keys: &[&str]) -> Option<Arg<'a>> {
        let Self(l) = self;
        match keys.iter().find_map(|key| l.args.get(position, key)) {
            // Keras 2 puts its first argument in a list.
            Some(Arg::List(all)) if position == 0 && all.len() == 1 && !l.is_three() => Some(all[0].clone()),
            Some(given) => Some(given.clone()),
            // The configuration in Keras 2 is that of the layer around the operation.
            None => keys.iter().find(|key| l.is_three() && l.config.has(key)).map(|key| Arg::Plain(l.config.get(key))),
        }
    }

    pub fn required(self, position: usize, keys: &[&str]) -> Result<Arg<'a>> {
        self.get(position, keys).ok_or_else(|| damaged(format!("it has no {}", keys[0])))
    }

    pub fn flag(self, keys: &[&str]) -> Result<bool> {
        self.get(NAMED, keys).map_or(Ok(false), |arg| truth(&arg, keys[0]))
    }

    pub fn text(self, key: &str, default: &'a str) -> Result<&'a str> {
        match self.get(NAMED, &[key]) {
            None => Ok(default),
            Some(Arg::Plain(serde_json::Value::String(text))) => Ok(text),
            Some(_) => unsupported(format!("a {key} that is not a name")),
        }
    }

    pub fn float(self, keys: &[&str], default: f64) -> Result<f64> {
        Ok(self.constant(NAMED, keys, Constant::number)?.unwrap_or(default))
    }

    /// One integer or a nest of lists, flattened. They are small enough to compute with.
    pub fn ints(self, position: usize, keys: &[&str]) -> Result<Option<Vec<i64>>> {
        self.constant(position, keys, Constant::ints)
    }

    fn constant<T>(self, position: usize, keys: &[&str], read: fn(&Constant<'a>) -> Option<T>) -> Result<Option<T>> {
        let Some(arg) = self.get(position, keys) else { return Ok(None) };
        match arg.constant().as_ref().and_then(read) {
            None => unsupported(format!("a computed {}", keys[0])),
            found => Ok(found),
        }
    }

    pub fn int(self, position: usize, keys: &[&str], default: impl Into<Option<i64>>) -> Result<i64> {
        match (self.ints(position, keys)?.as_deref(), default.into()) {
            (Some(&[only]), _) | (None, Some(only)) => Ok(only),
            _ => unsupported(format!("a {} that is not one number", keys[0])),
        }
    }

    /// An i64 vector, of which some entries may be computed.
    pub fn sizes(self, position: usize, keys: &[&str]) -> Result<Value<'a>> {
        Ok(match self.required(position, keys)? {
            Arg::List(all) if !all.is_empty() => {
                self.0.builder.join(&all.iter().map(|arg| self.typed(arg, DType::I64)).collect::<Result<Vec<_>>>()?)
            }
            whole => self.typed(&whole, DType::I64)?.list(),
        })
    }

    pub fn tensor(self, position: usize, keys: &[&str], dtype: DType) -> Result<Value<'a>> {
        self.typed(&self.required(position, keys)?, dtype)
    }

    pub fn first(self) -> Result<Tensor<'a>> {
        self.required(0, &["x"])?.tensor(self.0.builder)
    }

    pub fn operands<const N: usize>(self, places: [(usize, &[&str]); N], scalars: Scalars) -> Result<[Value<'a>; N]> {
        let args = places.iter().map(|&(position, keys)| self.required(position, keys)).collect::<Result<Vec<_>>>()?;
        let values = self.promote(&args, scalars)?;
        Ok(std::array::from_fn(|at| values[at]))
    }

    pub fn promote(self, args: &[Arg<'a>], scalars: Scalars) -> Result<Vec<Value<'a>>> {
        let dtype = self.common_dtype(args, scalars)?;
        args.iter().map(|arg| self.typed(arg, dtype)).collect()
    }

    /// The dtype that they meet in. In Keras 2 every constant is weak, as its file does not give the dtype.
    pub fn common_dtype(self, args: &[Arg<'a>], scalars: Scalars) -> Result<DType> {
        let mut strong = DType::Bool;
        let mut weak = DType::Bool;
        for arg in args {
            match arg.constant() {
                Some(constant) if !self.0.is_three() || (scalars == Scalars::Weak && constant.is_scalar_literal()) => {
                    weak = promoted(weak, constant.dtype());
                }
                Some(constant) => strong = promoted(strong, constant.dtype()),
                None => strong = promoted(strong, arg.tensor(self.0.builder)?.value.dtype()),
            }
        }
        Ok(if strong == DType::Bool || weak.is_float() { promoted(strong, weak) } else { strong })
    }

    fn typed(self, arg: &Arg<'a>, dtype: DType) -> Result<Value<'a>> {
        match (arg, arg.constant()) {
            (Arg::Tensor(x), _) => Ok(x.value.cast(dtype)),
            (_, Some(constant)) => constant.value(self.0.builder, dtype),
            _ => unsupported("an operand that is neither a tensor nor an array of numbers"),
        }
    }
}
