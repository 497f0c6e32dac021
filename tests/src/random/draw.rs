//! Draws a graph: a few steps, each on an earlier value, then its outputs, and perhaps their gradients.

use std::ops::{Deref, DerefMut};

use tensorweft_graph::{Array, DType, Dim, ErrorKind, Guard, Result, Scalar, Sizes, Value};

use super::check::Sample;
use super::steps::OP_GENERATORS;
use crate::{Builder, Family};

/// A larger result is not built on, so that the reference takes milliseconds.
const MOST_ELEMENTS: usize = 10_000;

/// Odd seeds have symbolic dims.
pub fn sample(seed: usize) -> Sample {
    let case = Family { name: "random graph", count: 0, build }.case(seed);
    Sample { graph: case.graph, inputs: case.inputs }
}

pub struct Draw<'a> {
    case: &'a mut Builder,
    /// What later steps may read.
    values: Vec<Value>,
    /// Whether sizes may cross the edges of tiles.
    is_large: bool,
}

impl Deref for Draw<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.case
    }
}

impl DerefMut for Draw<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.case
    }
}

fn build(case: &mut Builder) -> Result<Vec<Value>> {
    let mut draw = Draw { is_large: case.one_in(6), case, values: Vec::new() };
    let (dtype, mut shape) = (draw.dtype(), Vec::new());
    for _ in 0..draw.pick(&[0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]) {
        let dim = draw.axis(draw.count_of(&shape));
        let at = draw.rng.usize(..=shape.len());
        shape.insert(at, dim);
    }
    let first = draw.leaf(dtype, &shape, false)?;
    draw.values.push(first);
    let generators: Vec<_> =
        OP_GENERATORS.iter().flat_map(|&(generator, weight)| std::iter::repeat_n(generator, weight)).collect();
    for _ in 0..draw.rng.usize(2..13) {
        let x = if draw.one_in(4) { draw.earlier() } else { draw.values[draw.values.len() - 1] };
        let y = draw.pick(&generators)(&mut draw, x)?;
        draw.share(y);
    }
    let mut outputs = vec![draw.values[draw.values.len() - 1]];
    outputs.extend((0..draw.pick(&[0, 0, 1, 1, 3])).map(|_| draw.earlier()));
    for _ in 0..draw.pick(&[0, 0, 0, 0, 0, 1, 1, 1, 2]) {
        let gradients = draw.gradients(&outputs)?;
        if !gradients.is_empty() && draw.rng.bool() {
            outputs.clear();
        }
        outputs.splice(..0, gradients);
    }
    Ok(outputs)
}

fn sizes_in(dim: &Dim) -> Sizes {
    dim.symbols().into_iter().map(|name| (name.clone(), Builder::size_of(&Dim::symbol(&name)) as i64)).collect()
}

impl Draw<'_> {
    /// Of the first float among `outputs`, for a few inputs.
    fn gradients(&mut self, outputs: &[Value]) -> Result<Vec<Value>> {
        let Some(&y) = outputs.iter().find(|&&y| self.graph.dtype(y).is_float()) else { return Ok(Vec::new()) };
        let inputs = self.graph.inputs().to_vec();
        let seed = self.fresh(self.graph.dtype(y), &self.shape_of(y))?;
        let mut graph = self.graph.clone();
        let gradients = match graph.gradients(y, seed, &inputs) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Vec::new()),
            gradients => gradients?.into_iter().flatten().take(3).collect(),
        };
        // A rule may take a symbolic axis not to be empty, and where it is, a session builds the graph again.
        let holds = |guard @ (Guard::Zero(dim) | Guard::NonNegative(dim)): &Guard| guard.holds(&sizes_in(dim));
        if !graph.guards().iter().all(holds) {
            return Ok(Vec::new());
        }
        self.graph = graph;
        Ok(gradients)
    }

    /// Lets later steps and the outputs read `x`.
    pub fn share(&mut self, x: Value) {
        if self.count(x) <= MOST_ELEMENTS && self.graph.rank(x) <= 6 {
            self.values.push(x);
        }
    }

    fn earlier(&mut self) -> Value {
        self.case.pick(&self.values)
    }

    /// The size that `dim` has in this graph's inputs.
    pub fn len(&self, dim: &Dim) -> usize {
        dim.size_at(&sizes_in(dim)).expect("it is a size")
    }

    /// As if no axis were empty.
    fn count_of(&self, shape: &[Dim]) -> usize {
        shape.iter().map(|dim| self.len(dim).max(1)).product()
    }

    pub fn count(&self, x: Value) -> usize {
        self.count_of(self.graph.shape(x))
    }

    pub fn shape_of(&self, x: Value) -> Vec<Dim> {
        self.graph.shape(x).to_vec()
    }

    /// The size of a new axis, beside others that hold `others` elements.
    pub fn extent(&mut self, others: usize) -> usize {
        let (most, room) = if self.is_large { (self.pick(&[20, 40, 70, 140, 270, 1100]), 5000) } else { (7, 300) };
        match self.size(most.min(room / others.max(1)).max(2)) {
            // An empty axis leaves little to check downstream.
            0 if !self.one_in(3) => 2,
            size => size,
        }
    }

    /// [`Draw::extent`], perhaps as a symbol, which the caller must give to an input.
    pub fn axis(&mut self, others: usize) -> Dim {
        let (size, may_vary) = (self.extent(others), self.rng.bool());
        self.dim(size, may_vary)
    }

    pub fn dtype(&mut self) -> DType {
        if self.one_in(5) { self.pick(DType::ALL) } else { self.float() }
    }

    /// Mostly within ±1, or small. Some have ties, some span their dtype, and some hold NaN and infinities.
    pub fn numbers(&mut self, dtype: DType, shape: &[usize]) -> Array {
        let kind = self.rng.usize(..24);
        let plain = self.array(dtype, shape);
        let change = |x: Scalar| match (kind, dtype.is_float()) {
            (0..3, true) => ((x.as_f64() * 6.0).round() / 2.0).into(),
            (3, true) => (x.as_f64() * 40.0).into(),
            (4, true) if self.one_in(8) => self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0]).into(),
            (0..6, false) if dtype.is_integer() => (self.rng.i64(..) >> self.rng.u32(..64)).into(),
            _ => x,
        };
        Array::from_scalars(dtype, shape, plain.scalars().map(change)).expect("the shape is small")
    }

    /// An input, or where it `may_be_constant` and the shape is known, as often a constant.
    pub fn leaf(&mut self, dtype: DType, shape: &[Dim], may_be_constant: bool) -> Result<Value> {
        let can_bind = |dim: &Dim| dim.known().is_some() || dim.as_symbol().is_some();
        let stored: Vec<Dim> = shape.iter().map(|dim| if can_bind(dim) { dim.clone() } else { Dim::ONE }).collect();
        let sizes: Vec<usize> = stored.iter().map(Builder::size_of).collect();
        let array = self.numbers(dtype, &sizes);
        let is_constant = may_be_constant && stored.iter().all(|dim| dim.known().is_some()) && self.rng.bool();
        let x = match self.rng.usize(..4) {
            0 if may_be_constant => self.weights(dtype, &stored)?,
            0 => self.operand(dtype, &stored)?,
            _ if is_constant => self.graph.constant(array),
            _ => self.input_as(&stored, array),
        };
        self.graph.broadcast(x, shape)
    }

    pub fn fresh(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        self.leaf(dtype, shape, true)
    }

    /// An earlier value that has this shape, or else a fresh one.
    pub fn shaped(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let alike: Vec<Value> = self.values.iter().copied().filter(|&x| self.graph.shape(x) == shape).collect();
        if alike.is_empty() || self.one_in(3) {
            return self.fresh(dtype, shape);
        }
        let x = self.pick(&alike);
        self.graph.cast(x, dtype)
    }

    /// A value that broadcasts to the shape of `x`.
    pub fn partner(&mut self, dtype: DType, x: Value) -> Result<Value> {
        let whole = self.shape_of(x);
        let stretches = |candidate: &[Dim]| {
            candidate.len() <= whole.len()
                && candidate.iter().rev().zip(whole.iter().rev()).all(|(a, b)| a == b || *a == 1)
        };
        let fitting: Vec<Value> = self.values.iter().copied().filter(|&x| stretches(self.graph.shape(x))).collect();
        match self.rng.usize(..8) {
            0..3 if !fitting.is_empty() => {
                let other = self.pick(&fitting);
                self.graph.cast(other, dtype)
            }
            3 | 4 => {
                let number = self.pick(&[0.0, 0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 6.0, -0.3]);
                Ok(self.graph.scalar(dtype, number))
            }
            5 => self.fresh(dtype, &whole[whole.len().saturating_sub(1)..]),
            6 => self.fresh(dtype, &whole),
            _ => {
                let unit_axes: Vec<Dim> =
                    whole.into_iter().map(|dim| if self.rng.bool() { dim } else { Dim::ONE }).collect();
                self.fresh(dtype, &unit_axes)
            }
        }
    }

    pub fn as_float(&mut self, x: Value) -> Result<Value> {
        let dtype = if self.graph.dtype(x).is_float() { self.graph.dtype(x) } else { self.float() };
        self.graph.cast(x, dtype)
    }

    pub fn as_number(&mut self, x: Value) -> Result<Value> {
        if self.graph.dtype(x) == DType::Bool { self.as_float(x) } else { Ok(x) }
    }

    /// With axes of size 1 put in, until it has `rank`.
    pub fn with_rank(&mut self, mut x: Value, rank: usize) -> Result<Value> {
        while let current = self.graph.rank(x)
            && current < rank
        {
            let axis = self.rng.usize(..=current);
            x = self.graph.unsqueeze(x, axis)?;
        }
        Ok(x)
    }

    /// `x` with an axis at least, and one of them.
    pub fn with_axis(&mut self, x: Value) -> Result<(Value, usize)> {
        let x = self.with_rank(x, 1)?;
        let rank = self.graph.rank(x);
        Ok((x, self.rng.usize(..rank)))
    }
}
