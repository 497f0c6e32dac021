//! Makes an error of an index that is out of range, which a kernel cannot do: it gives zero, or leaves an update out.
//!
//! [`Op::InRange`] marks the indices to check. Those that are an input are looked at on the host. Those that the graph
//! computes, unless they provably fit, are folded into one more output, which is read once the run is over.

mod proof;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, Dim, Error, Graph, MapOp, Misuse, Node, Op, ReduceOp, Result, Sizes, Value};

/// What the extra output holds for indices that all fit.
const ALL_FIT: i64 = i64::MIN;
/// What it holds for an index that is the cast of a NaN, and so is 0.
const NOT_A_NUMBER: i64 = ALL_FIT + 1;

const HELP: &str = if cfg!(target_family = "wasm") {
    "check the inputs, and that token ids are from the model's own tokenizer; a model that relies on zeros there, as \
     TensorFlow gives on a GPU, can be loaded with `zeroBadIndices: true`"
} else {
    "check the inputs, and that token ids are from the model's own tokenizer; a model that relies on zeros there, as \
     TensorFlow gives on a GPU, gets them with the option `zero_bad_indices`, or with WEFT_ZERO_BAD_INDICES=1"
};

#[derive(Clone)]
pub(crate) struct IndexBound {
    len: Dim,
    from_end: bool,
    node: Arc<str>,
}

/// The checks of one graph.
#[derive(Default)]
pub(crate) struct IndexChecks {
    /// With the input whose every element is an index.
    given: Vec<(usize, IndexBound)>,
    /// One for each element of the graph's last output.
    computed: Arc<[IndexBound]>,
}

/// A check that waits for data on a device.
pub(crate) enum Unread {
    Given(Data, IndexBound, Sizes),
    Computed(Data, Arc<[IndexBound]>, Sizes),
}

impl IndexChecks {
    /// Takes the marks out of `graph`, which may get one more output.
    pub(crate) fn take_from(graph: Graph) -> Result<(Graph, Self)> {
        // The body of a loop may have marks too.
        let (graph, given) = take_given(graph.unroll_loops()?)?;
        let (mut bounds, mut findings) = (Vec::new(), Vec::new());
        let mut graph = take_marks(graph, |new, indices, bound| {
            if !proof::fits(new, indices, &bound.len, bound.from_end) {
                findings.push(greatest_misfit(new, indices, &bound)?);
                bounds.push(bound);
            }
            Ok(true)
        })?;
        if !findings.is_empty() {
            let findings = graph.concat(&findings, 0)?;
            graph.outputs.push(findings);
        }
        Ok((graph, Self { given, computed: bounds.into() }))
    }

    /// Checks the inputs that are on the host, and adds the others to `unread`. `name` has the names of a model's own.
    pub(crate) fn check_inputs<'a>(
        &self,
        inputs: &[Data],
        sizes: &Sizes,
        name: impl Fn(usize) -> Option<&'a str>,
        unread: &mut Vec<Unread>,
    ) -> Result<()> {
        for (input, bound) in &self.given {
            match &inputs[*input] {
                Data::Host(indices) => bound.check(indices, sizes, name(*input))?,
                on_device => unread.push(Unread::Given(on_device.clone(), bound.clone(), sizes.clone())),
            }
        }
        Ok(())
    }

    /// Whether a run may find an index out of range only once it is over.
    pub(crate) fn has_findings(&self) -> bool {
        !self.computed.is_empty()
    }

    /// Removes the extra output, if there is one.
    pub(crate) fn take_findings(&self, outputs: &mut Vec<Data>, sizes: &Sizes) -> Option<Unread> {
        Some(Unread::Computed(outputs.pop_if(|_| !self.computed.is_empty())?, self.computed.clone(), sizes.clone()))
    }
}

/// Takes only the marks on inputs out of `graph`.
pub(crate) fn take_given(graph: Graph) -> Result<(Graph, Vec<(usize, IndexBound)>)> {
    let mut given = Vec::new();
    let graph = take_marks(graph, |new, mut indices, bound| {
        while let Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) | Op::Map(MapOp::Cast(DType::I32 | DType::I64)) =
            new.node(indices).op
        {
            indices = new.node(indices).inputs[0];
        }
        let Op::Input(input) = new.node(indices).op else { return Ok(false) };
        given.push((input, bound));
        Ok(true)
    })?;
    Ok((graph, given))
}

/// Removes each mark for which `take` gives true.
fn take_marks(graph: Graph, mut take: impl FnMut(&mut Graph, Value, IndexBound) -> Result<bool>) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| matches!(node.op, Op::InRange { .. })) {
        return Ok(graph);
    }
    let wants_zeros = std::env::var_os("WEFT_ZERO_BAD_INDICES").is_some_and(|value| value == "1");
    graph.rewrite(|new, value, moved| {
        let Node { op: Op::InRange { len, from_end }, inputs, label, .. } = graph.node(value) else { return Ok(None) };
        let (indices, bound) =
            (moved.get(inputs[0]), IndexBound { len: len.clone(), from_end: *from_end, node: label.clone() });
        Ok((wants_zeros || take(new, indices, bound)?).then_some(indices))
    })
}

/// An i64 vector of one element: the greatest of the `indices` that are out of range, or [`ALL_FIT`].
fn greatest_misfit(graph: &mut Graph, indices: Value, bound: &IndexBound) -> Result<Value> {
    let were_nan = were_nan(graph, indices)?;
    let indices = graph.cast(indices, DType::I64)?;
    let least = graph.push(Op::Size(bound.least()), &[])?;
    let len = graph.push(Op::Size(bound.len.clone()), &[])?;
    let limits = [graph.map(MapOp::LessEqual, &[least, indices])?, graph.map(MapOp::Less, &[indices, len])?];
    let (fits, all_fit) = (graph.map(MapOp::And, &limits)?, graph.scalar(DType::I64, ALL_FIT));
    let misfit = graph.map_scalar(MapOp::Max, indices, NOT_A_NUMBER + 1)?;
    let mut misfits = graph.map(MapOp::Select, &[fits, all_fit, misfit])?;
    if let Some(were_nan) = were_nan {
        let not_a_number = graph.scalar(DType::I64, NOT_A_NUMBER);
        misfits = graph.map(MapOp::Select, &[were_nan, not_a_number, misfits])?;
    }
    if graph.ty(misfits).count() != 1 {
        misfits = graph.push(Op::Reduce { op: ReduceOp::Max, axes: (0..graph.rank(misfits)).collect() }, &[misfits])?;
    }
    graph.reshape(misfits, &[Dim::ONE])
}

/// Which of the `indices` were NaN, if they are floats that have been cast.
fn were_nan(graph: &mut Graph, mut indices: Value) -> Result<Option<Value>> {
    let mut views = Vec::new();
    while !graph.dtype(indices).is_float() {
        let node = graph.node(indices);
        match &node.op {
            Op::Map(MapOp::Cast(dtype)) if dtype.is_integer() => {}
            view if view.is_view() => views.push(view.clone()),
            _ => return Ok(None),
        }
        indices = node.inputs[0];
    }
    let is_nan = graph.map(MapOp::IsNan, &[indices])?;
    views.into_iter().rev().try_fold(is_nan, |seen, view| graph.push(view, &[seen])).map(Some)
}

/// Reads what the checks wait for, and gives the error of the first that fails.
pub(crate) async fn verify(unread: Vec<Unread>) -> Result<()> {
    for check in unread {
        match check {
            Unread::Given(indices, bound, sizes) => bound.check(&indices.read().await?, &sizes, None)?,
            Unread::Computed(findings, bounds, sizes) => {
                let findings = findings.read().await?.to_vec::<i64>()?;
                let mut findings = findings.into_iter().zip(&*bounds);
                if let Some((index, bound)) = findings.find(|(index, _)| *index != ALL_FIT) {
                    let len = bound.len.value_at(&sizes)?;
                    let index: &dyn fmt::Display = if index == NOT_A_NUMBER { &"NaN" } else { &index };
                    return Err(
                        bound.locate(bound.misfit(format_args!("an index is out of range: it is {index}"), len))
                    );
                }
            }
        }
    }
    Ok(())
}

fn first_misfit<T: Copy + Into<i64>>(indices: &[T], range: &Range<i64>) -> Option<usize> {
    // One of these is negative for an index that is out of range. Without a comparison, any processor vectorises it.
    let margins = |index: i64| index.wrapping_sub(range.start) | (range.end - 1).wrapping_sub(index);
    if indices.iter().fold(0, |signs, &index| signs | margins(index.into())) >= 0 {
        return None;
    }
    indices.iter().position(|&index| !range.contains(&index.into()))
}

impl IndexBound {
    fn least(&self) -> Dim {
        if self.from_end { -&self.len } else { Dim::ZERO }
    }

    /// `input` is the name that the user knows `indices` by.
    pub(crate) fn check(&self, indices: &Array, sizes: &Sizes, input: Option<&str>) -> Result<()> {
        let range = self.least().value_at(sizes)?..self.len.value_at(sizes)?;
        let misfit = match indices.dtype() {
            DType::I64 => first_misfit(&indices.raw::<i64>(), &range),
            DType::I32 => first_misfit(&indices.raw::<i32>(), &range),
            _ => indices
                .scalars()
                .map(|index| index.as_f64())
                .position(|at| at.is_nan() || !range.contains(&(at as i64))),
        };
        let Some(position) = misfit else { return Ok(()) };
        let error = self.misfit(format_args!("element {position} is {}", indices.get(position)), range.end);
        Err(self.locate(match input {
            Some(name) => error.at(format_args!("input {name:?}")),
            None => error.at("the indices"),
        }))
    }

    fn misfit(&self, finding: fmt::Arguments, len: i64) -> Error {
        let cause = match self.from_end {
            true => format!("{finding}, but it indexes an axis of size {len}"),
            false => format!("{finding}, but it must be from 0 to {}", len - 1),
        };
        Error::misused(Misuse::Index, cause).with_help(HELP)
    }

    fn locate(&self, error: Error) -> Error {
        if self.node.is_empty() { error } else { error.at(format_args!("node {:?}", self.node)) }
    }
}
