//! One use of a TensorFlow op: its operands and its attributes, from whichever format.

use std::cell::Cell;
use std::rc::Rc;

use tensorweft_graph::{Array, DType, Error, Result};

use super::harmless;
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, Sizes, Value};

/// The refusal of complex64, which only some ops take.
pub const COMPLEX: &str = "dtype complex";

#[derive(Clone)]
pub enum Attr {
    /// Also a bool.
    Int(i64),
    Float(f32),
    Text(String),
    /// An error names a dtype that is not supported.
    Type(Result<DType>),
    /// `None` if even the rank is open.
    Shape(Option<Sizes>),
    /// Read only when it is wanted, as a few bytes can stand for a large tensor of one value. A complex one has its
    /// parts along a last axis.
    Tensor(Rc<dyn Fn() -> Result<Array>>),
    Function(String),
    List(Vec<Attr>),
}

/// Files leave out the attributes that have their default values.
#[derive(Clone, Default)]
pub struct Attrs(Rc<[Entry]>);

struct Entry {
    name: String,
    attr: Attr,
    is_read: Cell<bool>,
}

impl FromIterator<(String, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (String, Attr)>>(all: I) -> Self {
        Self(all.into_iter().map(|(name, attr)| Entry { name, attr, is_read: Cell::new(false) }).collect())
    }
}

impl Attrs {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        let entry = self.0.iter().filter(|entry| entry.name == name).inspect(|entry| entry.is_read.set(true)).last()?;
        Some(&entry.attr)
    }

    /// All of them. This does not count as reading them.
    pub fn values(&self) -> impl Iterator<Item = &Attr> {
        self.0.iter().map(|entry| &entry.attr)
    }

    /// Refuses those that the translation of `op` has not read, unless they are empty or harmless.
    pub fn finish(&self, op: &str) -> Result<()> {
        let matters = |entry: &&Entry| {
            let is_empty = matches!(&entry.attr, Attr::List(all) if all.is_empty());
            !entry.is_read.get() && !is_empty && !harmless::ATTRIBUTES.has(op, &entry.name)
        };
        refuse_unread("attribute", self.0.iter().filter(matters).map(|entry| entry.name.clone()).collect(), op)
    }

    fn read<'s, T>(&'s self, name: &str, default: Option<T>, read: impl Fn(&'s Attr) -> Option<T>) -> Result<T> {
        match self.get(name) {
            Some(attr) => read(attr).ok_or_else(|| damaged(format!("attribute {name:?} is of the wrong kind"))),
            None => default.ok_or_else(|| damaged(format!("attribute {name:?} is missing"))),
        }
    }

    /// One that is left out is empty.
    fn list<'s, T>(&'s self, name: &str, read: impl Fn(&'s Attr) -> Option<T>) -> Result<Vec<T>> {
        self.read(name, Some(Vec::new()), |attr| match attr {
            Attr::List(all) => all.iter().map(&read).collect(),
            _ => None,
        })
    }

    pub fn int(&self, name: &str, default: impl Into<Option<i64>>) -> Result<i64> {
        self.read(name, default.into(), Attr::int)
    }

    /// False if it is left out.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        self.read(name, Some(default), |attr| attr.float().map(f64::from))
    }

    pub fn text<'s>(&'s self, name: &str, default: impl Into<Option<&'s str>>) -> Result<&'s str> {
        self.read(name, default.into(), Attr::text)
    }

    pub fn dtype(&self, name: &str, default: impl Into<Option<DType>>) -> Result<DType> {
        self.read(
            name,
            default.into().map(Ok),
            |attr| if let Attr::Type(dtype) = attr { Some(dtype.clone()) } else { None },
        )?
    }

    pub fn is_complex(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Attr::Type(Err(refusal))) if refusal.message() == COMPLEX)
    }

    pub fn shape(&self, name: &str) -> Result<Option<Sizes>> {
        self.read(name, Some(None), Attr::shape)
    }

    pub fn tensor(&self, name: &str) -> Result<Array> {
        self.read(name, None, |attr| if let Attr::Tensor(read) = attr { Some(read()) } else { None })?
    }

    pub fn function(&self, name: &str) -> Result<&str> {
        self.read(name, None, Attr::function)
    }

    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.list(name, Attr::int)
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        self.list(name, Attr::float)
    }

    pub fn texts(&self, name: &str) -> Result<Vec<&str>> {
        self.list(name, Attr::text)
    }

    pub fn shapes(&self, name: &str) -> Result<Vec<Option<Sizes>>> {
        self.list(name, Attr::shape)
    }

    pub fn functions(&self, name: &str) -> Result<Vec<&str>> {
        self.list(name, Attr::function)
    }
}

impl Attr {
    fn int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    fn float(&self) -> Option<f32> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn shape(&self) -> Option<Option<Sizes>> {
        if let Self::Shape(sizes) = self { Some(sizes.clone()) } else { None }
    }

    pub fn function(&self) -> Option<&str> {
        if let Self::Function(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone)]
pub struct Call<'a> {
    pub builder: &'a Builder,
    pub inputs: Vec<Value<'a>>,
    pub attrs: Attrs,
}

impl std::ops::Deref for Call<'_> {
    type Target = Attrs;

    fn deref(&self) -> &Attrs {
        &self.attrs
    }
}

impl<'a> Call<'a> {
    pub fn new(builder: &'a Builder, inputs: &[Value<'a>], attrs: &[(&str, Attr)]) -> Self {
        let attrs = attrs.iter().map(|(name, attr)| ((*name).to_owned(), attr.clone())).collect();
        Self { builder, inputs: inputs.to_vec(), attrs }
    }

    pub fn operands<const N: usize>(&self) -> Result<[Value<'a>; N]> {
        self.inputs[..].try_into().map_err(|_| damaged(format!("it has {} inputs, and takes {N}", self.inputs.len())))
    }

    /// The first `N` operands, and any further ones.
    pub fn leading<const N: usize>(&self) -> Result<([Value<'a>; N], &[Value<'a>])> {
        let few = || damaged(format!("it has {} inputs, and takes at least {N}", self.inputs.len()));
        self.inputs.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or_else(few)
    }

    pub fn only(&self) -> Result<Value<'a>> {
        self.operands().map(|[x]| x)
    }
}

/// `what` is a noun phrase, for the list of all that a model lacks.
pub fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::unsupported(what))
}

/// `names` are those of the attributes, settings or arguments of `owner` that no code has read.
pub fn refuse_unread(kind: &str, mut names: Vec<String>, owner: &str) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    names.sort();
    let plural = if names.len() > 1 { "s" } else { "" };
    let names: Vec<String> = names.iter().map(|name| name.escape_debug().to_string()).collect();
    unsupported(format!("the {kind}{plural} {} of {}", names.join(", "), owner.escape_debug()))
}
