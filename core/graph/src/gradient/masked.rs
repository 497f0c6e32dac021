//! Gradients that hold only where a `Select` chose their branch.
//!
//! A branch may overflow or divide by zero where it is not chosen, and a zero gradient times its slope there is NaN. So
//! the mask is carried back through the branch's elementwise ops, and applied after their slopes.

use crate::formula::select;
use crate::{Graph, MapOp, Result, Value};

/// Selects that nest deeper have their masks applied on the way.
const MAX_BRANCHES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Branch {
    pub condition: Value,
    /// The condition's value where this branch is chosen.
    pub chosen_if: bool,
}

/// Stands for `gradient` where all of `branches` are chosen, and for zero elsewhere.
#[derive(Clone)]
pub(super) struct Masked {
    pub gradient: Value,
    /// From the outermost.
    pub branches: Vec<Branch>,
}

impl Masked {
    pub fn everywhere(gradient: Value) -> Self {
        Self { gradient, branches: Vec::new() }
    }

    /// The gradient with its zeros in place.
    pub fn resolve(self, graph: &mut Graph) -> Result<Value> {
        Ok(self.keeping(graph, 0)?.gradient)
    }

    pub fn within(self, graph: &mut Graph, branch: Branch) -> Result<Self> {
        let mut inner = self.keeping(graph, MAX_BRANCHES - 1)?;
        inner.branches.push(branch);
        Ok(inner)
    }

    /// The sum keeps the masks that both terms have.
    pub fn plus(self, graph: &mut Graph, other: Self) -> Result<Self> {
        let shared = self.branches.iter().zip(&other.branches).take_while(|(a, b)| a == b).count();
        let first = self.keeping(graph, shared)?;
        let second = other.keeping(graph, shared)?;
        let gradient = graph.map(MapOp::Add, &[first.gradient, second.gradient])?;
        Ok(Self { gradient, ..first })
    }

    /// Applies all but the `count` outermost masks.
    fn keeping(mut self, graph: &mut Graph, count: usize) -> Result<Self> {
        for Branch { condition, chosen_if } in self.branches.split_off(count.min(self.branches.len())) {
            self.gradient = graph.formula(match chosen_if {
                true => select(condition, self.gradient, 0.0),
                false => select(condition, 0.0, self.gradient),
            })?;
        }
        Ok(self)
    }
}
