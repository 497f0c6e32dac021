//! What the import of one node works with: its operands, its attributes and the graph.

use std::cell::Cell;
use std::fmt::Display;

use tensorweft_graph::formula::Formula;
use tensorweft_graph::{Array, DType, Dim, Error, Graph, MAX_RANK, Scalar, Slot, TensorType, Value};

use super::attributes::{Attributes, FromAttribute};
use super::fold::{Folder, as_data};
use super::stop::{ImportResult, Stop};

/// What an op's import may read of its node.
pub struct Signature<'a> {
    pub opset: i64,
    pub attributes: &'a Attributes,
    pub outputs: &'a [Option<Slot>],
}

/// Notes which inputs and attributes the op asks for, so that none is ignored in silence.
pub struct Context<'a> {
    pub graph: &'a mut Graph,
    pub opset: i64,
    folder: &'a mut Folder,
    node: Signature<'a>,
    inputs: Vec<Option<Value>>,
    rng_key: Option<Value>,
    inputs_read: Vec<Cell<bool>>,
    attributes_read: Vec<Cell<bool>>,
}

pub fn invalid<T>(message: impl Into<String>) -> ImportResult<T> {
    Err(Error::invalid(message).into())
}

pub fn unsupported<T>(what: impl Display) -> ImportResult<T> {
    let help = "export the model without it; docs/operators.md lists the limits of each op";
    Err(Error::unsupported(format!("{what} is not supported")).with_help(help).into())
}

/// A size that the op cannot leave symbolic.
pub fn known(dim: &Dim) -> ImportResult<i64> {
    dim.known().ok_or(Stop::NeedsShapes)
}

/// Resolves an axis that may count from the end.
pub fn axis_of(rank: usize, axis: i64) -> ImportResult<usize> {
    let count = rank as i64;
    if (-count..count).contains(&axis) {
        Ok(axis.rem_euclid(count) as usize)
    } else {
        invalid(format!("there is no axis {axis} among {rank}"))
    }
}

pub fn axes_of(rank: usize, axes: &[i64]) -> ImportResult<Vec<usize>> {
    if rank > MAX_RANK {
        return invalid(format!("the result has more than {MAX_RANK} axes"));
    }
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = axis_of(rank, axis)?;
        if resolved.contains(&axis) {
            return invalid(format!("the axes {axes:?} repeat"));
        }
        resolved.push(axis);
    }
    Ok(resolved)
}

impl<'a> Context<'a> {
    pub fn new(
        graph: &'a mut Graph,
        folder: &'a mut Folder,
        node: Signature<'a>,
        inputs: Vec<Option<Value>>,
        rng_key: Option<Value>,
    ) -> Self {
        let inputs_read = inputs.iter().map(|input| Cell::new(input.is_none())).collect();
        let attributes_read = vec![Cell::new(false); node.attributes.0.len()];
        Self { graph, opset: node.opset, folder, node, inputs, rng_key, inputs_read, attributes_read }
    }

    /// Refuses an attribute or an input that the op did not ask for.
    pub fn finish(self) -> ImportResult<()> {
        let opset = self.opset;
        if let Some(unread) = self.attributes_read.iter().position(|read| !read.get()) {
            return unsupported(format_args!("attribute {:?} in opset {opset}", self.node.attributes.0[unread].0));
        }
        if let Some(unread) = self.inputs_read.iter().position(|read| !read.get()) {
            return unsupported(format_args!("input {unread} in opset {opset}"));
        }
        Ok(())
    }

    /// Refuses the opsets in which the op meant something else.
    pub fn since(&self, opset: i64) -> ImportResult<()> {
        if self.opset < opset { unsupported(format_args!("its form before opset {opset}")) } else { Ok(()) }
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(Option::is_some)
    }

    pub fn optional(&self, index: usize) -> Option<Value> {
        self.inputs_read.get(index)?.set(true);
        self.inputs[index]
    }

    pub fn input(&self, index: usize) -> ImportResult<Value> {
        self.optional(index).map_or_else(|| invalid(format!("input {index} is missing")), Ok)
    }

    /// Every input of a variadic op; there is at least one.
    pub fn inputs(&self) -> ImportResult<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// For a random op: the keys of [`tensorweft_graph::RNG_KEY`], and a number that differs from node to node.
    pub fn rng_key(&self) -> (Value, usize) {
        (self.rng_key.expect("the table says that the op is random"), self.node.outputs.iter().flatten().sum())
    }

    /// Accepts an attribute that has no bearing on the result, and any value of it.
    pub fn irrelevant(&self, name: &str) {
        self.node.attributes.position(name).into_iter().for_each(|index| self.attributes_read[index].set(true));
    }

    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> ImportResult<Option<T>> {
        self.irrelevant(name);
        Ok(self.node.attributes.optional(name)?)
    }

    pub fn required<T: FromAttribute<'a>>(&self, name: &str) -> ImportResult<T> {
        self.irrelevant(name);
        Ok(self.node.attributes.required(name)?)
    }

    pub fn get<T: FromAttribute<'a>>(&self, name: &str, default: T) -> ImportResult<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&self, x: Value, default: i64) -> ImportResult<usize> {
        Ok(self.graph.axis(x, self.get("axis", default)?)?)
    }

    pub fn shape(&self, x: Value) -> Vec<Dim> {
        self.graph.shape(x).to_vec()
    }

    /// The shape of an operand that must have `N` axes.
    pub fn shape_of_rank<const N: usize>(&self, x: Value) -> ImportResult<[Dim; N]> {
        Ok(tensorweft_ops::shape_of_rank(self.graph, x)?)
    }

    pub fn peek(&mut self, x: Value) -> Option<Vec<Dim>> {
        Some(self.folder.peek(self.graph, x)?.to_vec())
    }

    /// Like [`Context::peek`], but a size may be assumed to fit a narrow integer.
    pub fn peek_sizes(&mut self, x: Value) -> Option<Vec<Dim>> {
        self.folder.guess(self.graph, x);
        self.peek(x)
    }

    /// The elements of an operand that must be known, though they may be symbolic.
    pub fn dims(&mut self, x: Value) -> ImportResult<Vec<Dim>> {
        self.folder.dims(self.graph, x)
    }

    pub fn dim(&mut self, x: Value) -> ImportResult<Dim> {
        let dims = self.dims(x)?;
        self.only(x, dims)
    }

    pub fn ints(&mut self, x: Value) -> ImportResult<Vec<i64>> {
        self.dims(x)?.iter().map(known).collect()
    }

    pub fn floats(&mut self, x: Value) -> ImportResult<Vec<f64>> {
        Ok(self.folder.array(self.graph, x)?.scalars().map(Scalar::as_f64).collect())
    }

    pub fn float(&mut self, x: Value) -> ImportResult<f64> {
        let floats = self.floats(x)?;
        self.only(x, floats)
    }

    fn only<T>(&self, x: Value, elements: Vec<T>) -> ImportResult<T> {
        <[T; 1]>::try_from(elements)
            .map(|[only]| only)
            .or_else(|_| invalid(format!("{} must hold one value", self.graph.ty(x))))
    }

    /// A list that is the attribute `name` in older opsets, and input `index` in newer ones.
    pub fn dims_from(&mut self, name: &str, index: usize) -> ImportResult<Option<Vec<Dim>>> {
        match self.attribute::<&[i64]>(name)? {
            Some(list) => Ok(Some(list.iter().map(|&entry| entry.into()).collect())),
            None => self.optional(index).map(|x| self.dims(x)).transpose(),
        }
    }

    pub fn ints_from(&mut self, name: &str, index: usize) -> ImportResult<Option<Vec<i64>>> {
        self.dims_from(name, index)?.map(|dims| dims.iter().map(known).collect()).transpose()
    }

    /// Whether `a <= b`, built on the `likely` answer where only a run can tell.
    pub fn assume(&mut self, a: &Dim, b: &Dim, likely: bool) -> bool {
        self.folder.sizes.assume(self.graph, a, b, likely)
    }

    /// Like [`Context::assume`], where the likely answer is that of typical sizes.
    pub fn guess(&mut self, a: &Dim, b: &Dim) -> bool {
        self.folder.sizes.guess(self.graph, a, b)
    }

    /// A dim as an i64 scalar.
    pub fn size(&mut self, dim: &Dim) -> ImportResult<Value> {
        Ok(as_data(self.graph, &TensorType::new(DType::I64, Vec::new()), std::slice::from_ref(dim))?)
    }

    pub fn size_as(&mut self, dim: &Dim, dtype: DType) -> ImportResult<Value> {
        let size = self.size(dim)?;
        Ok(self.graph.cast(size, dtype)?)
    }

    /// Dims as an i64 vector.
    pub fn sizes(&mut self, dims: &[Dim]) -> ImportResult<Value> {
        let parts = dims.iter().map(|dim| self.size(dim).and_then(|size| Ok(self.graph.unsqueeze(size, 0)?)));
        match &parts.collect::<ImportResult<Vec<_>>>()?[..] {
            [] => Ok(self.graph.constant(Array::from_vec::<i64>(Vec::new(), &[0])?)),
            parts => Ok(self.graph.concat(parts, 0)?),
        }
    }

    pub fn build(&mut self, formula: Formula) -> ImportResult<Value> {
        Ok(formula.build(self.graph)?)
    }

    /// `x` in the dtype that a computation of several steps is carried out in.
    pub fn widen(&mut self, x: Value) -> ImportResult<Value> {
        Ok(tensorweft_ops::widen(self.graph, x)?)
    }

    /// Builds `formula`, and gives it the dtype of `like`.
    pub fn narrow(&mut self, formula: impl Into<Formula>, like: Value) -> ImportResult<Value> {
        Ok(tensorweft_ops::narrow(self.graph, formula.into(), like)?)
    }

    /// A formula of the first input, which rounds half floats only once.
    pub fn formula(&mut self, formula: impl FnOnce(Value) -> Formula) -> ImportResult<Value> {
        let x = self.input(0)?;
        let wide = self.widen(x)?;
        self.narrow(formula(wide), x)
    }
}
