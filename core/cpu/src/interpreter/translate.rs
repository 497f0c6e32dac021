//! From an expression to the interpreter's instructions, with the shortcuts that keep quantised chains in f32 registers.

use tensorweft_compiler::{BufferId, Expr, Term};
use tensorweft_graph::{DType, MapOp, Result, Scalar, Sizes};

use super::chain::{Chain, actions};
use super::is_narrow;
use crate::strided::Strided;

pub(super) struct Instruction {
    pub dtype: DType,
    pub operation: Operation,
    /// Bytes are narrow too, where they are only on their way to or from floats.
    pub narrow: bool,
    /// Whether all its values are alike, and only the first is read.
    pub single: bool,
    /// Whether it is the indices of whole rows, and only its first column is read.
    pub by_row: bool,
    /// Whether it is the same along each row and only chains read it, so that a tile of one row needs one number.
    pub is_chained_column: bool,
}

impl Instruction {
    /// Whether it computes over a whole block.
    pub fn is_pass(&self) -> bool {
        !self.single && matches!(self.operation, Operation::Map(..) | Operation::Chain(_))
    }
}

pub(super) enum Operation {
    Result,
    Load(BufferId, Strided),
    Literal(Scalar),
    Index(Strided),
    Map(MapOp, Vec<usize>),
    /// An earlier node's register as it is.
    Same(usize),
    /// The last node of a chain, and any other.
    Chain(Chain),
    Chained,
    Gather {
        buffer: BufferId,
        base: Strided,
        index: usize,
        stride: isize,
        len: i64,
    },
}

/// `stored` says that a sink takes the last node's values.
pub(super) fn translate(expr: &Expr, sizes: &Sizes, stored: bool) -> Result<Vec<Instruction>> {
    let users =
        |used: usize| (used..expr.nodes.len()).filter(move |&user| expr.nodes[user].term.operands().contains(&used));
    let mut nodes: Vec<Instruction> = Vec::new();
    let mut uniform: Vec<bool> = Vec::new();
    let last: usize = expr.nodes.len() - 1;
    for (position, node) in expr.nodes.iter().enumerate() {
        let operation = match &node.term {
            Term::Result => Operation::Result,
            Term::Load(access) => Operation::Load(access.buffer, Strided::new(&access.view, sizes)?),
            Term::Literal(bits) => Operation::Literal(Scalar::from_bits(node.dtype, *bits)),
            Term::Index(view) => Operation::Index(Strided::new(view, sizes)?),
            Term::Map(op, operands) => match (op, &operands[..]) {
                (MapOp::Cast(DType::F32), &[x]) if nodes[x].narrow => Operation::Same(x),

                _ => Operation::Map(*op, operands.clone()),
            },
            Term::Gather { base, index, stride, len } => Operation::Gather {
                buffer: base.buffer,
                base: Strided::new(&base.view, sizes)?,
                index: *index,
                stride: stride.value_at(sizes)? as isize,
                len: len.value_at(sizes)?,
            },
        };
        let from_floats = match &node.term {
            Term::Map(MapOp::Cast(_), x) => is_narrow(expr.nodes[x[0]].dtype),
            term => term.access().is_some(),
        };
        let to_floats =
            users(position).all(|user| matches!(expr.nodes[user].term, Term::Map(MapOp::Cast(DType::F32), _)));
        let passing =
            matches!(node.dtype, DType::U8 | DType::I8) && from_floats && to_floats && (stored || position < last);
        uniform.push(match &node.term {
            Term::Load(access) => access.view.strides.iter().all(|stride| *stride == 0),
            Term::Map(_, operands) => operands.iter().all(|&operand| uniform[operand]),
            term => matches!(term, Term::Literal(_)),
        });
        let by_row = matches!(&operation, Operation::Load(_, view) if view.column_stride == 0)
            && position < last
            && users(position).all(|user| matches!(expr.nodes[user].term, Term::Gather { .. }));
        nodes.push(Instruction {
            by_row,
            is_chained_column: false,
            dtype: node.dtype,
            operation,
            narrow: passing || is_narrow(node.dtype),
            single: false,
        });
    }
    // By node: the last of its chain. A node joins the chain that has all its users.
    let mut ends: Vec<Option<usize>> = vec![None; nodes.len()];
    for position in (0..=last).rev() {
        let mut involved = expr.nodes[position].term.operands().iter().chain([&position]);
        if !uniform[position] && involved.all(|&node| nodes[node].narrow) && actions(expr, position, None).is_some() {
            let shared = users(position).map(|user| ends[user]).reduce(|a, b| a.filter(|_| a == b)).flatten();
            ends[position] =
                shared.or(Some(position).filter(|_| !matches!(nodes[position].operation, Operation::Same(_))));
        }
        let reads_first = |user: usize| nodes[user].single || ends[user].is_some();
        nodes[position].single = position < last && uniform[position] && users(position).all(reads_first);
        nodes[position].is_chained_column = position < last
            && matches!(&nodes[position].operation, Operation::Load(_, view) if view.column_stride == 0)
            && users(position).all(|user| ends[user].is_some());
    }
    for (position, node) in nodes.iter_mut().enumerate() {
        if ends[position] == Some(position) {
            let members: Vec<usize> = (0..=position).filter(|&member| ends[member] == Some(position)).collect();
            node.operation = Operation::Chain(Chain::new(expr, &members, &uniform));
        } else if ends[position].is_some() {
            node.operation = Operation::Chained;
        }
    }
    Ok(nodes)
}
