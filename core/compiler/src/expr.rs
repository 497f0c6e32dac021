//! Elementwise expressions: what fusion makes of chains of maps.

use std::fmt;

use tensorweft_graph::{DType, Dim, MapOp, Op, Scalar};

use crate::{BufferId, View};

/// Fusion stops here: longer expressions gain nothing more, and cost registers and shader compile time.
pub const MAX_EXPR_NODES: usize = 48;

/// A buffer, seen through a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub view: View,
}

/// A value at each position of a shape, which all its views share. Nodes refer to earlier nodes by position, every
/// node is used, and the last is the value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    pub nodes: Vec<ExprNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExprNode {
    pub dtype: DType,
    pub term: Term,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// In an epilogue, what the kernel's work gave at this position, rounded to the node's dtype.
    Result,
    Load(Access),
    /// The bits of a [`Scalar`] in the node's dtype.
    Literal(u64),
    /// The view's own element number, as an i64.
    Index(View),
    Map(MapOp, Vec<usize>),
    /// Loads `stride · i` elements past `base`, where `i` is node `index`, plus `len` if it is negative.
    /// Zero if `i` then lies outside `0..len`.
    Gather {
        base: Access,
        index: usize,
        stride: Dim,
        len: Dim,
    },
}

impl Term {
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Gather { base: access, .. } => Some(access),
            _ => None,
        }
    }

    /// The earlier nodes that this one reads.
    pub fn operands(&self) -> &[usize] {
        match self {
            Self::Map(_, operands) => operands,
            Self::Gather { index, .. } => std::slice::from_ref(index),
            _ => &[],
        }
    }

    fn renumbered(&self, moved: &[usize]) -> Self {
        let mut term = self.clone();
        match &mut term {
            Self::Map(_, operands) => operands.iter_mut().for_each(|operand| *operand = moved[*operand]),
            Self::Gather { index, .. } => *index = moved[*index],
            _ => {}
        }
        term
    }
}

impl Expr {
    pub fn of(dtype: DType, term: Term) -> Self {
        Self { nodes: vec![ExprNode { dtype, term }] }
    }

    pub fn dtype(&self) -> DType {
        self.nodes[self.nodes.len() - 1].dtype
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.nodes.iter().filter_map(|node| node.term.access())
    }

    /// Appends a node, unless it is there already, and returns its position.
    pub fn add(&mut self, dtype: DType, term: Term) -> usize {
        let node = ExprNode { dtype, term };
        self.nodes.iter().position(|existing| *existing == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    /// This expression with `replacement` in place of each load of `buffer`.
    #[must_use]
    pub fn substitute(&self, buffer: BufferId, replacement: &Expr) -> Expr {
        let (mut result, mut moved) = (Expr::default(), Vec::new());
        for node in &self.nodes {
            let position = match &node.term {
                Term::Load(access) if access.buffer == buffer => result.append(replacement),
                term => result.add(node.dtype, term.renumbered(&moved)),
            };
            moved.push(position);
        }
        result
    }

    /// What is left to do once node `done` is known, with that node as the [`Term::Result`].
    #[must_use]
    pub fn resumed_from(&self, done: usize) -> Expr {
        let term = |position: usize| if position == done { &Term::Result } else { &self.nodes[position].term };
        let mut needed = vec![false; self.nodes.len()];
        needed[self.nodes.len() - 1] = true;
        for position in (0..self.nodes.len()).rev() {
            if needed[position] {
                term(position).operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        let mut rest = Expr::default();
        let mut moved = vec![0; self.nodes.len()];
        for position in (0..self.nodes.len()).filter(|&position| needed[position]) {
            moved[position] = rest.add(self.nodes[position].dtype, term(position).renumbered(&moved));
        }
        rest
    }

    fn append(&mut self, other: &Expr) -> usize {
        let mut moved = Vec::new();
        for node in &other.nodes {
            moved.push(self.add(node.dtype, node.term.renumbered(&moved)));
        }
        moved[moved.len() - 1]
    }

    /// Every size, stride and offset that it depends on.
    pub fn dims(&self) -> Vec<&Dim> {
        let mut dims = Vec::new();
        for node in &self.nodes {
            let view = match &node.term {
                Term::Load(Access { view, .. }) | Term::Index(view) => view,
                Term::Gather { base, stride, len, .. } => {
                    dims.extend([stride, len]);
                    &base.view
                }
                Term::Result | Term::Literal(_) | Term::Map(..) => continue,
            };
            dims.extend(view.shape.iter().chain(&view.strides).chain([&view.offset]));
        }
        dims
    }

    pub(crate) fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.nodes.iter_mut().filter_map(|node| match &mut node.term {
            Term::Load(access) | Term::Gather { base: access, .. } => Some(&mut access.view),
            Term::Index(view) => Some(view),
            _ => None,
        })
    }

    /// The expression over another shape, if `change` can carry every view there.
    pub fn with_views(&self, change: impl Fn(&View) -> Option<View>) -> Option<Expr> {
        let mut expr = self.clone();
        for view in expr.views_mut() {
            *view = change(view)?;
        }
        Some(expr)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.buffer, self.view)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut texts: Vec<String> = Vec::new();
        for (position, node) in self.nodes.iter().enumerate() {
            let operands: Vec<&str> = node.term.operands().iter().map(|&operand| &*texts[operand]).collect();
            let operands = operands.join(", ");
            let mut text = match &node.term {
                Term::Result => "it".into(),
                Term::Load(access) => access.to_string(),
                Term::Literal(bits) => Scalar::from_bits(node.dtype, *bits).to_string(),
                Term::Index(view) => format!("index{view}"),
                Term::Map(MapOp::Cast(dtype), _) => format!("{dtype}({operands})"),
                Term::Map(op, _) => format!("{}({operands})", Op::Map(*op).name()),
                Term::Gather { base, .. } => format!("gather({base}, {operands})"),
            };
            let uses = self.nodes.iter().flat_map(|later| later.term.operands()).filter(|&&used| used == position);
            if !operands.is_empty() && uses.count() > 1 {
                write!(f, "t{position} = {text}; ")?;
                text = format!("t{position}");
            }
            texts.push(text);
        }
        f.write_str(&texts[texts.len() - 1])
    }
}
