//! Applies a graph over symbols to operands of other sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Composite, Dim, Error, Graph, Guard, Op, Result, ScanLoop, Value};

/// The size that each symbol takes.
type Bound = BTreeMap<Arc<str>, Dim>;

impl Graph {
    /// Like [`Graph::inline`], but each symbol in an input of `other` takes the size that `inputs` have there.
    pub fn inline_specialised(&mut self, other: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let mut bound = BTreeMap::new();
        let mut sizes = Vec::new();
        for (&declared, &given) in other.inputs().iter().zip(inputs) {
            if other.rank(declared) != self.rank(given) || other.dtype(declared) != self.dtype(given) {
                let (given, declared) = (self.ty(given), other.ty(declared));
                return Err(Error::invalid(format!("an input is {given}, and was traced as {declared}")));
            }
            sizes.extend(other.shape(declared).iter().zip(self.shape(given).to_vec()));
        }
        for (declared, given) in &sizes {
            if let Some(symbol) = declared.as_symbol() {
                bound.entry(symbol.clone()).or_insert_with(|| given.clone());
            }
        }
        for (declared, given) in &sizes {
            let expected = declared.substitute(&bound);
            if !self.assume_equal(&expected, given) {
                return Err(Error::invalid(format!("{declared} is {expected} in one input and {given} in another")));
            }
        }
        self.inline_substituted(other, inputs, &bound)
    }

    fn inline_substituted(&mut self, other: &Graph, inputs: &[Value], bound: &Bound) -> Result<Vec<Value>> {
        for guard in other.guards() {
            let may_hold = match guard {
                Guard::Zero(dim) => self.assume_equal(&dim.substitute(bound), &Dim::ZERO),
                Guard::NonNegative(dim) => self.assume_at_most(&Dim::ZERO, &dim.substitute(bound)),
            };
            if !may_hold {
                return Err(guard.broken(|symbol| bound.get(symbol).cloned()));
            }
        }
        let uses = other.use_counts();
        let mut moved: Vec<Option<Value>> = vec![None; uses.len()];
        let of = |moved: &[Option<Value>], values: &[Value]| -> Vec<Value> {
            values.iter().filter_map(|value| moved[value.index()]).collect()
        };
        for (value, node) in other.nodes().filter(|(value, _)| uses[value.index()] > 0) {
            self.set_label(node.label.clone());
            let mut op = node.op.clone();
            op.dims_mut().into_iter().for_each(|dim| *dim = dim.substitute(bound));
            if let Op::Composite(Composite::ScanLoop { scan, .. }) = &mut op {
                *scan = Arc::new(scan.substitute(bound)?);
            }
            if let Op::Call { callee, .. } = &mut op {
                *callee = Arc::new(callee.with_graphs(|graph| graph.substitute(bound))?);
            }
            let operands = of(&moved, &node.inputs);
            let new = match op {
                Op::Input(position) => Ok(inputs[position]),
                Op::Reshape(shape) => self.reshape(operands[0], &shape),
                Op::Broadcast(shape) => self.broadcast(operands[0], &shape),
                op => self.push(op, &operands),
            };
            moved[value.index()] = Some(new.map_err(|error| node.locate(error))?);
        }
        Ok(of(&moved, &other.outputs))
    }

    fn substitute(&self, bound: &Bound) -> Result<Self> {
        let mut new = Graph::new();
        let mut inputs = Vec::new();
        for &input in self.inputs() {
            let mut ty = self.ty(input).clone();
            ty.shape.iter_mut().for_each(|dim| *dim = dim.substitute(bound));
            inputs.push(new.input(ty));
        }
        new.outputs = new.inline_substituted(self, &inputs, bound)?;
        Ok(new)
    }

    /// The symbols of all its nodes.
    pub fn symbols(&self) -> BTreeSet<Arc<str>> {
        let mut symbols = BTreeSet::new();
        for (_, node) in self.nodes() {
            let mut op = node.op.clone();
            symbols.extend(op.dims_mut().into_iter().flat_map(|dim| dim.symbols()));
            symbols.extend(node.ty.shape.iter().flat_map(Dim::symbols));
            if let Some((scan, _)) = node.as_loop() {
                symbols.extend(scan.trip_count.symbols());
                symbols.extend(scan.body.symbols());
            }
            if let Op::Call { callee, .. } = &node.op {
                symbols.extend(callee.graphs().into_iter().flat_map(Graph::symbols));
            }
        }
        symbols
    }
}

impl ScanLoop {
    pub(crate) fn substitute(&self, bound: &Bound) -> Result<Self> {
        let trip_count = self.trip_count.substitute(bound);
        Ok(Self { body: self.body.substitute(bound)?, inputs: self.inputs.clone(), trip_count, reverse: self.reverse })
    }
}

impl Guard {
    /// The error for sizes at which the guard of a trace does not hold.
    pub fn broken(&self, size_of: impl Fn(&str) -> Option<Dim>) -> Error {
        let (relation, dim) = match self {
            Self::Zero(dim) => ("equals", dim),
            Self::NonNegative(dim) => ("is at most", dim),
        };
        let (added, subtracted) = dim.by_sign();
        let mut message = format!("the trace assumed that {subtracted} {relation} {added}");
        for symbol in BTreeSet::from_iter(dim.symbols()) {
            message.extend(size_of(&symbol).map(|size| format!(", and {symbol} is {size}")));
        }
        Error::invalid(message).with_help("give inputs of such sizes, or trace the function for these")
    }
}

impl Op {
    /// Those among its attributes, apart from any inner graph.
    pub fn dims_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Self::Size(dim)
            | Self::Iota(dim)
            | Self::InRange { len: dim, .. }
            | Self::Update { start: dim, .. }
            | Self::Composite(Composite::TopK { count: dim, .. }) => vec![dim],
            Self::Reshape(shape) | Self::Broadcast(shape) => shape.iter_mut().collect(),
            Self::Slice { start, len, .. } => vec![start, len],
            Self::Composite(
                Composite::Attention { band: Some(band), .. } | Composite::AttentionGradient { band: Some(band), .. },
            ) => band.first.iter_mut().chain(&mut band.last).collect(),
            _ => Vec::new(),
        }
    }
}
