//! The arguments of one call of a layer, which note whether they have been read.

use std::cell::Cell;

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::constant::Constant;
use crate::onnx::builder::{Builder, Value};
use crate::tensorflow::call::{refuse_unread, unsupported};

/// The position of an argument that is given by name alone.
pub const NAMED: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub value: Value<'a>,
    /// Bools, for all its axes but the last: false where a step is padding.
    pub mask: Option<Value<'a>>,
}

impl<'a> From<Value<'a>> for Tensor<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { value, mask: None }
    }
}

#[derive(Clone)]
pub enum Arg<'a> {
    Tensor(Tensor<'a>),
    List(Vec<Arg<'a>>),
    /// A dictionary that holds tensors, sorted by its keys.
    Map(Vec<&'a str>, Vec<Arg<'a>>),
    Plain(&'a Json),
}

impl<'a> Arg<'a> {
    /// Those of a list or a dictionary, or else itself.
    pub fn entries(&self) -> &[Self] {
        match self {
            Self::List(all) | Self::Map(_, all) => all,
            only => std::slice::from_ref(only),
        }
    }

    /// `None` unless it is a number, a bool, or a whole array of them.
    pub fn constant(&self) -> Option<Constant<'a>> {
        match self {
            Self::Plain(json) => Constant::of(json),
            Self::List(all) => {
                Constant::stacked(all.iter().map(|row| row.constant().filter(Constant::is_row)).collect::<Option<_>>()?)
            }
            Self::Tensor(_) | Self::Map(..) => None,
        }
    }

    /// Python's `None`, or a list of nothing else.
    fn is_none(&self) -> bool {
        match self {
            Self::List(all) => !all.is_empty() && all.iter().all(Self::is_none),
            other => matches!(other, Self::Plain(Json::Null)),
        }
    }

    /// As a list of operands, each of which may be a constant.
    pub fn tensors(&self, builder: &'a Builder) -> Result<Vec<Tensor<'a>>> {
        let mut tensors = Vec::new();
        for entry in self.entries() {
            match (entry, entry.constant()) {
                (Self::Tensor(tensor), _) => tensors.push(*tensor),
                (_, Some(constant)) => tensors.push(constant.value(builder, constant.dtype())?.into()),
                (Self::Plain(Json::Null), _) => {}
                (Self::Plain(_), _) => {
                    return unsupported("an operand that is neither a tensor nor an array of numbers");
                }
                _ => tensors.extend(entry.tensors(builder)?),
            }
        }
        Ok(tensors)
    }

    /// As one operand.
    pub fn tensor(&self, builder: &'a Builder) -> Result<Tensor<'a>> {
        match self.constant() {
            Some(constant) => constant.value(builder, constant.dtype()).map(Tensor::from),
            None => only(self.tensors(builder)?),
        }
    }
}

pub fn only(tensors: Vec<Tensor>) -> Result<Tensor> {
    match tensors[..] {
        [only] => Ok(only),
        _ => unsupported("a list of tensors in place of one"),
    }
}

#[derive(Clone)]
struct Argument<'a> {
    position: Option<usize>,
    name: Option<&'a str>,
    value: Arg<'a>,
    is_read: Cell<bool>,
}

#[derive(Clone)]
pub struct Args<'a> {
    all: Vec<Argument<'a>>,
    /// That of the first argument in Keras, which may be a half where it is f32 here. Only Keras 3 writes it.
    pub first_dtype: Option<&'a Json>,
}

impl<'a> Args<'a> {
    pub fn new(positional: Vec<Arg<'a>>, named: Vec<(&'a str, Arg<'a>)>) -> Self {
        let argument = |position, name, value| Argument { position, name, value, is_read: Cell::new(false) };
        let positional = positional.into_iter().enumerate().map(|(at, value)| argument(Some(at), None, value));
        let named = named.into_iter().map(|(name, value)| argument(None, Some(name), value));
        Self { all: positional.chain(named).collect(), first_dtype: None }
    }

    pub fn of(tensors: Vec<Tensor<'a>>) -> Self {
        Self::new(vec![Arg::List(tensors.into_iter().map(Arg::Tensor).collect())], Vec::new())
    }

    /// Gives the positional arguments of a layer the names of its `parameters`, which are between spaces.
    pub fn bind(&mut self, parameters: &'static str) {
        for argument in &mut self.all {
            argument.name = match (argument.position, argument.name) {
                (Some(position), _) => parameters.split(' ').nth(position),
                (_, Some("data" | "sequences" | "x")) => Some("inputs"),
                (_, name) => name,
            };
        }
    }

    pub fn positional_count(&self) -> usize {
        self.all.iter().filter(|argument| argument.position.is_some()).count()
    }

    /// Also one that is `None`.
    pub fn find(&self, position: usize, name: &str) -> Option<&Arg<'a>> {
        let found =
            self.all.iter().find(|argument| argument.position == Some(position) || argument.name == Some(name))?;
        found.is_read.set(true);
        Some(&found.value)
    }

    /// Python's `None` counts as an absent argument.
    pub fn get(&self, position: usize, name: &str) -> Option<&Arg<'a>> {
        self.find(position, name).filter(|arg| !arg.is_none())
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.get(NAMED, name).map_or(Ok(false), |arg| truth(arg, name))
    }

    /// What the argument `mask` gives for each of `count` inputs, as bools.
    pub fn masks(&self, builder: &'a Builder, count: usize) -> Result<Option<Vec<Option<Value<'a>>>>> {
        let Some(given) = self.get(NAMED, "mask") else { return Ok(None) };
        let mask = |arg: &Arg<'a>| match arg.is_none() {
            true => Ok(None),
            false => arg.tensor(builder).map(|mask| Some(mask.value.cast(DType::Bool))),
        };
        let each = if count == 1 { std::slice::from_ref(given) } else { given.entries() };
        let mut masks = each.iter().map(mask).collect::<Result<Vec<_>>>()?;
        masks.resize(count, None);
        Ok(Some(masks))
    }

    /// Refuses those that no code has read, unless they are `None` or harmless.
    pub fn finish(&self, owner: &str, is_harmless: impl Fn(&str) -> bool) -> Result<()> {
        let matters = |argument: &&Argument| {
            !argument.is_read.get() && !argument.value.is_none() && !argument.name.is_some_and(&is_harmless)
        };
        let label = |argument: &Argument| {
            argument.name.map_or(format!("number {}", argument.position.unwrap_or(0) + 1), String::from)
        };
        refuse_unread("argument", self.all.iter().filter(matters).map(label).collect(), owner)
    }
}

pub fn truth(arg: &Arg, name: &str) -> Result<bool> {
    match arg.constant().and_then(|constant| constant.number()) {
        Some(number) => Ok(number != 0.0),
        None => unsupported(format!("a computed {name}")),
    }
}
