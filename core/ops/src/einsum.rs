//! Einstein summation, as batched matmuls of the operands from left to right.

use tensorweft_graph::formula::mul;
use tensorweft_graph::{DType, Dim, Error, Graph, Op, ReduceOp, Result, Value};

use crate::check::invalid;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted from the last.
    Elided(usize),
    Letter(char),
}

/// A value with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// NumPy's `einsum`, with `...` and an implicit output.
pub fn einsum(graph: &mut Graph, equation: &str, operands: &[Value]) -> Result<Value> {
    let compact: String = equation.split_whitespace().collect();
    let ranks: Vec<usize> = operands.iter().map(|&x| graph.rank(x)).collect();
    let Some((inputs, output)) = parse(&compact, &ranks) else {
        let help =
            "give each operand one letter an axis, as in \"ij,jk->ik\"; the output takes each of those at most once";
        let message = format!("the equation {equation:?} does not fit operands of ranks {ranks:?}");
        return Err(Error::invalid(message).with_help(help));
    };
    let mut result = without_repeats(graph, Term { value: operands[0], labels: inputs[0].clone() })?;
    for next in 1..operands.len() {
        let term = without_repeats(graph, Term { value: operands[next], labels: inputs[next].clone() })?;
        result = contract(graph, result, term, &[&inputs[next + 1..].concat()[..], &output].concat())?;
    }
    let result = summed(graph, result, &output)?;
    graph.permute(result.value, &result.axes(&output))
}

/// The labels of each operand and of the result.
fn parse(equation: &str, ranks: &[usize]) -> Option<(Vec<Vec<Label>>, Vec<Label>)> {
    let labels = |text: &str, elided: usize| {
        let letters = |text: &str| -> Option<Vec<Label>> {
            text.chars().map(|letter| letter.is_ascii_alphabetic().then_some(Label::Letter(letter))).collect()
        };
        let Some((before, after)) = text.split_once("...") else { return letters(text) };
        Some([letters(before)?, (0..elided).rev().map(Label::Elided).collect(), letters(after)?].concat())
    };
    let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    let texts: Vec<&str> = left.split(',').collect();
    let operand = |(text, &rank): (&&str, &usize)| {
        labels(text, (rank + "...".len()).checked_sub(text.len())?).filter(|labels| labels.len() == rank)
    };
    let inputs: Vec<Vec<Label>> = texts.iter().zip(ranks).map(operand).collect::<Option<_>>()?;

    let mut all = inputs.concat();
    all.sort_unstable();
    let elided = all.iter().filter_map(|label| if let Label::Elided(axis) = label { Some(axis + 1) } else { None });
    let elided = elided.max().unwrap_or(0);
    let output = match right {
        Some(text) => labels(text, elided)?,
        None => {
            let single = all.chunk_by(PartialEq::eq).filter(|run| matches!(run, [Label::Letter(_)])).flatten();
            (0..elided).rev().map(Label::Elided).chain(single.copied()).collect()
        }
    };
    let valid = output.iter().enumerate().all(|(at, label)| all.contains(label) && !output[..at].contains(label));
    (valid && texts.len() == ranks.len()).then_some((inputs, output))
}

impl Term {
    /// The axes that carry `labels`, in their order.
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|other| other == label)).collect()
    }

    fn sizes(&self, graph: &Graph, labels: &[Label]) -> Vec<Dim> {
        self.axes(labels).into_iter().map(|axis| graph.shape(self.value)[axis].clone()).collect()
    }

    fn labels_where(&self, keep: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(keep).collect()
    }
}

/// Takes the diagonal of axes that share a label.
fn without_repeats(graph: &mut Graph, Term { mut value, mut labels }: Term) -> Result<Term> {
    while let Some(second) = (0..labels.len()).find(|&axis| labels[..axis].contains(&labels[axis])) {
        let label = labels.remove(second);
        let first = labels.iter().position(|other| *other == label).unwrap_or_default();
        value = graph.move_axis(value, second, first + 1)?;
        let mut shape = graph.shape(value).to_vec();
        let size = shape.remove(first + 1);
        if !graph.assume_equal(&size, &shape[first]) {
            return invalid(format!("axes of sizes {} and {size} share a label", shape[first]));
        }
        shape[first] = &size * &size;
        value = graph.reshape(value, &shape)?;
        value = match size.known() {
            Some(len) => graph.slice(value, first, Dim::ZERO, len + 1, size)?,
            // A view's step has to be known.
            None => {
                let step = graph.push(Op::Size(&size + 1), &[])?;
                let rows = graph.push(Op::Iota(size), &[])?;
                let diagonal = graph.formula(mul(rows, step))?;
                graph.take(value, diagonal, first)?
            }
        };
    }
    Ok(Term { value, labels })
}

/// Sums over every label that is not `kept`.
fn summed(graph: &mut Graph, term: Term, kept: &[Label]) -> Result<Term> {
    let axes = term.axes(&term.labels_where(|label| !kept.contains(label)));
    let sums = graph.reduce(ReduceOp::Sum, term.value, &axes)?;
    Ok(Term { value: graph.squeeze(sums, &axes)?, labels: term.labels_where(|label| kept.contains(label)) })
}

fn contract(graph: &mut Graph, a: Term, b: Term, kept: &[Label]) -> Result<Term> {
    let a = summed(graph, a, &[kept, &b.labels].concat())?;
    let b = summed(graph, b, &[kept, &a.labels].concat())?;
    let batch = a.labels_where(|label| b.labels.contains(label) && kept.contains(label));
    let inner = a.labels_where(|label| !kept.contains(label));
    let rows = a.labels_where(|label| !b.labels.contains(label));
    let columns = b.labels_where(|label| !a.labels.contains(label));

    let (row_sizes, column_sizes) = (a.sizes(graph, &rows), b.sizes(graph, &columns));
    let inner_sizes = graph.broadcast_shape(&a.sizes(graph, &inner), &b.sizes(graph, &inner))?;
    let mut matrices = |term: &Term, labels: [&[Label]; 2], sizes: [&[Dim]; 2]| -> Result<Value> {
        let outer = term.sizes(graph, &batch);
        let x = graph.permute(term.value, &term.axes(&[&batch, labels[0], labels[1]].concat()))?;
        let x = graph.broadcast(x, &[&outer, sizes[0], sizes[1]].concat())?;
        graph.reshape(x, &[&outer[..], &sizes.map(|sizes| sizes.iter().product())].concat())
    };
    let left = matrices(&a, [&rows, &inner], [&row_sizes, &inner_sizes])?;
    let right = matrices(&b, [&inner, &columns], [&inner_sizes, &column_sizes])?;
    let last = graph.rank(left) - 1;
    let is_half = matches!(graph.dtype(left), DType::F16 | DType::BF16);
    let product = if inner.is_empty() {
        graph.formula(mul(left, right))?
    } else if rows.is_empty() && columns.is_empty() && !is_half {
        // A GEMM's tile would hold one result. Halves go there all the same, where their products are not rounded.
        let right = graph.transpose(right)?;
        let products = graph.formula(mul(left, right))?;
        graph.reduce(ReduceOp::Sum, products, &[last])?
    } else {
        graph.matmul(left, right)?
    };
    let shape = [&graph.shape(product)[..batch.len()], &row_sizes, &column_sizes].concat();
    Ok(Term { value: graph.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
}
