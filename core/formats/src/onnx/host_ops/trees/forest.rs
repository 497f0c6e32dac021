//! Walks decision trees, several at a time and without branching, since a processor cannot predict the way.

use std::collections::HashMap;

use tensorweft_graph::{Error, Result};

use super::misfit;
use crate::onnx::host_ops::zeros;

/// Walks that go on side by side.
const LANES: usize = 8;
/// The rows that go through one tree while it is in the cache.
const BLOCK_ROWS: usize = 256;

pub enum Node {
    /// The first child is for the rows that pass.
    Branch { feature: usize, test: Test, nan_passes: bool, children: [usize; 2] },
    /// What it adds to which scores.
    Leaf(Vec<(usize, f64)>),
}

pub enum Test {
    AtMost(f64),
    Among(Vec<f64>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Sum,
    Mean,
    Min,
    Max,
}

/// A feature in the form that makes every test of it a comparison with a threshold.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Column {
    feature: usize,
    nan_passes: bool,
    /// The bits of some values, in order. The column then has 0 for those, and 1 for any other.
    among: Option<Vec<u64>>,
}

impl Column {
    fn of(&self, value: f64) -> f64 {
        match &self.among {
            _ if value.is_nan() && self.nan_passes => f64::NEG_INFINITY,
            Some(set) => set.binary_search(&(value + 0.0).to_bits()).is_err().into(),
            None => value,
        }
    }
}

/// A row goes on to `fails`, or to the step after that one if it passes. A leaf fails every row, and leads to itself.
#[derive(Clone, Copy)]
struct Step {
    threshold: f64,
    column: u32,
    fails: u32,
}

pub struct Forest {
    /// The roots come first.
    steps: Vec<Step>,
    /// Where in `weights` those of each step start and end.
    spans: Vec<[u32; 2]>,
    weights: Vec<(usize, f64)>,
    columns: Vec<Column>,
    trees: usize,
    pub targets: usize,
    aggregate: Aggregate,
}

fn ensure_acyclic(nodes: &[Node]) -> Result<()> {
    let children = |at: usize| if let Node::Branch { children, .. } = &nodes[at] { &children[..] } else { &[] };
    let mut parents = vec![0usize; nodes.len()];
    (0..nodes.len()).flat_map(children).for_each(|&child| parents[child] += 1);
    let mut free: Vec<usize> = (0..nodes.len()).filter(|&at| parents[at] == 0).collect();
    while let Some(at) = free.pop() {
        for &child in children(at) {
            parents[child] -= 1;
            free.extend((parents[child] == 0).then_some(child));
        }
    }
    if parents.iter().all(|&count| count == 0) { Ok(()) } else { Err(misfit("a branch leads back to itself")) }
}

/// The node of each step, and for each branch the step of its failing child. A tree's steps are together.
fn lay_out(nodes: &[Node], roots: &[usize]) -> (Vec<usize>, Vec<u32>) {
    let (mut order, mut fails) = (roots.to_vec(), vec![0; nodes.len()]);
    for &root in roots {
        let mut pending = vec![root];
        while let Some(at) = pending.pop() {
            if let (Node::Branch { children: [yes, no], .. }, 0) = (&nodes[at], fails[at]) {
                fails[at] = order.len() as u32;
                order.extend([no, yes]);
                pending.extend([no, yes]);
            }
        }
    }
    (order, fails)
}

impl Forest {
    pub fn new(nodes: &[Node], roots: &[usize], targets: usize, aggregate: Aggregate) -> Result<Self> {
        ensure_acyclic(nodes)?;
        let (order, fails) = lay_out(nodes, roots);
        let (mut steps, mut starts, mut weights) = (Vec::new(), vec![0u32], Vec::new());
        let (mut columns, mut known) = (Vec::new(), HashMap::new());
        // By node first, since a node may have any number of parents.
        for (at, node) in nodes.iter().enumerate() {
            steps.push(match node {
                Node::Leaf(scores) => {
                    weights.extend(scores.iter().filter(|(_, weight)| *weight != 0.0 || !aggregate.adds()));
                    Step { threshold: f64::NAN, column: 0, fails: 0 }
                }
                &Node::Branch { feature, ref test, nan_passes, .. } => {
                    let (threshold, among) = match test {
                        Test::AtMost(threshold) => (*threshold, None),
                        Test::Among(values) => {
                            let mut set: Vec<u64> = values.iter().map(|value| (value + 0.0).to_bits()).collect();
                            set.sort_unstable();
                            (0.0, Some(set))
                        }
                    };
                    let column = *known.entry(Column { feature, nan_passes, among }).or_insert_with_key(|column| {
                        columns.push(column.clone());
                        columns.len() as u32 - 1
                    });
                    Step { threshold, column, fails: fails[at] }
                }
            });
            starts.push(u32::try_from(weights.len()).map_err(|_| misfit("its leaves have too many weights"))?);
        }
        let placed = |(own, &at): (u32, &usize)| match nodes[at] {
            Node::Leaf(_) => Step { fails: own, ..steps[at] },
            Node::Branch { .. } => steps[at],
        };
        let spans = order.iter().map(|&at| [starts[at], starts[at + 1]]).collect();
        Ok(Self {
            steps: (0..).zip(&order).map(placed).collect(),
            spans,
            weights,
            columns,
            trees: roots.len(),
            targets,
            aggregate,
        })
    }

    /// Those of each of `rows` rows of `width` features.
    pub fn scores<T: Copy + Into<f64>>(&self, features: &[T], rows: usize, width: usize) -> Result<Vec<f64>> {
        if let Some(Column { feature, .. }) = self.columns.iter().find(|column| column.feature >= width) {
            return Err(Error::invalid(format!("its trees read feature {feature}, and a row has {width}"))
                .with_help("give the features that the model was fitted to"));
        }
        let mut scores = zeros(&[rows, self.targets])?;
        if !self.aggregate.adds() {
            scores.fill(f64::NAN);
        }
        let stride = self.columns.len().max(1);
        let mut values = zeros(&[rows.min(BLOCK_ROWS), stride])?;
        for (block, scores) in scores.chunks_mut(BLOCK_ROWS * self.targets).enumerate() {
            let count = scores.len() / self.targets;
            for (row, values) in values.chunks_mut(stride).take(count).enumerate() {
                let given = &features[(block * BLOCK_ROWS + row) * width..];
                for (value, column) in values.iter_mut().zip(&self.columns) {
                    *value = column.of(given[column.feature].into());
                }
            }
            self.walk(&values, count, scores);
        }
        match self.aggregate {
            Aggregate::Sum => {}
            Aggregate::Mean => scores.iter_mut().for_each(|score| *score /= self.trees as f64),
            // No leaf has scored it.
            _ => scores.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = 0.0),
        }
        Ok(scores)
    }

    fn walk(&self, values: &[f64], rows: usize, scores: &mut [f64]) {
        let stride = self.columns.len().max(1);
        let (mut tree, mut row) = (0, 0);
        while tree < self.trees {
            // A spare lane repeats the first.
            let (mut places, mut lane_rows, mut used) = ([tree as u32; LANES], [row; LANES], 0);
            while used < LANES && tree < self.trees {
                (places[used], lane_rows[used]) = (tree as u32, row);
                used += 1;
                (tree, row) = if row + 1 == rows { (tree + 1, 0) } else { (tree, row + 1) };
            }
            let leaves = self.descend(places, lane_rows.map(|row| row * stride), values);
            for (&leaf, &row) in leaves.iter().zip(&lane_rows).take(used) {
                let [start, end] = self.spans[leaf as usize];
                for &(target, weight) in &self.weights[start as usize..end as usize] {
                    let score = &mut scores[row * self.targets + target];
                    *score = match self.aggregate {
                        Aggregate::Sum | Aggregate::Mean => *score + weight,
                        Aggregate::Min => score.min(weight),
                        Aggregate::Max => score.max(weight),
                    };
                }
            }
        }
    }

    fn descend(&self, mut places: [u32; LANES], row_starts: [usize; LANES], values: &[f64]) -> [u32; LANES] {
        loop {
            let mut moved = 0;
            for lane in 0..LANES {
                let Step { threshold, column, fails } = self.steps[places[lane] as usize];
                let next = fails + u32::from(values[row_starts[lane] + column as usize] <= threshold);
                moved |= next ^ places[lane];
                places[lane] = next;
            }
            if moved == 0 {
                return places;
            }
        }
    }
}

impl Aggregate {
    fn adds(self) -> bool {
        matches!(self, Self::Sum | Self::Mean)
    }
}
