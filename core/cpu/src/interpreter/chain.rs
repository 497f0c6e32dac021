//! Runs of quick nodes, which would spend their time storing and loading if each had a pass of its own. A chain takes
//! a strip of elements through all of them, in vector registers.

#![allow(unsafe_code)]

use arrayvec::ArrayVec;
use tensorweft_compiler::{Expr, MAX_EXPR_NODES, Term};
use tensorweft_graph::{DType, MapOp, Scalar};

use super::{Pieces, Values};
use crate::epilogue::leak_of;
use crate::simd::Simd;

/// Vectors in a strip: enough to hide the latency of a node, and the cost of choosing it.
const VECTORS: usize = 8;
/// The floats that hold one strip for later.
const SLOT: usize = VECTORS * 16;
/// A node may have to be loaded and saved, and a quantisation is three actions.
const MAX_LINKS: usize = 5 * MAX_EXPR_NODES;

pub(super) struct Chain {
    links: Vec<(Action, LinkInput)>,
    slots: usize,
}

/// What happens to the strip in hand, `x`, given the link's operand `y`.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Load,
    Save,
    Add,
    Sub,
    /// `y - x`.
    SubFrom,
    Mul,
    Div,
    /// `y / x`.
    DivInto,
    /// `y` is not NaN, here and in the next.
    AtLeast,
    AtMost,
    /// `y` where `x` is positive, and else zero.
    Admit,
    /// `x` where `y` is positive, and else zero.
    Gate,
    /// `x · y` where `x` is negative.
    Leak,
    Round,
    ToHalf,
    ToU8,
    ToI8,
}

#[derive(Clone, Copy)]
pub(super) enum LinkInput {
    Node(usize),
    /// A node whose values are all alike.
    Uniform(usize),
    Number(f32),
    Slot(usize),
}

/// A node of `expr` as the operand to start from and the actions on it, if a chain can do it. It starts from `held`
/// if it can. All its operands are narrow.
pub(super) fn actions(expr: &Expr, position: usize, held: Option<usize>) -> Option<(usize, Vec<(Action, LinkInput)>)> {
    use Action::*;
    use LinkInput::{Node, Number};
    let (Term::Map(op, operands), dtype) = (&expr.nodes[position].term, expr.nodes[position].dtype) else {
        return None;
    };
    let either = |x: usize, y: usize, forward, backward| match held == Some(y) {
        true => (y, vec![(backward, Node(x))]),
        false => (x, vec![(forward, Node(y))]),
    };
    let is_number = |bits: u64| !Scalar::from_bits(dtype, bits).as_f64().is_nan();
    let bound = |node: usize| matches!(expr.nodes[node].term, Term::Literal(bits) if is_number(bits));
    let unused = Number(0.0);
    let (first, mut links) = match (op, &operands[..]) {
        (MapOp::Cast(DType::U8), &[x]) => (x, vec![(ToU8, unused)]),
        (MapOp::Cast(DType::I8), &[x]) => (x, vec![(ToI8, unused)]),
        (MapOp::Less, &[x, y]) => {
            let (first, mut links) = either(x, y, SubFrom, Sub);
            links.push((Admit, Number(1.0)));
            (first, links)
        }
        _ if !matches!(dtype, DType::F32 | DType::F16) => return None,
        (MapOp::Cast(_), &[x]) => (x, Vec::new()),
        (MapOp::Neg, &[x]) => (x, vec![(Mul, Number(-1.0))]),
        (MapOp::Round, &[x]) => (x, vec![(Round, unused)]),
        (MapOp::Add, &[x, y]) => either(x, y, Add, Add),
        (MapOp::Sub, &[x, y]) => either(x, y, Sub, SubFrom),
        (MapOp::Mul, &[x, y]) => either(x, y, Mul, Mul),
        (MapOp::Div, &[x, y]) => either(x, y, Div, DivInto),
        (MapOp::Max, &[x, y] | &[y, x]) if bound(y) => (x, vec![(AtLeast, Node(y))]),
        (MapOp::Min, &[x, y] | &[y, x]) if bound(y) => (x, vec![(AtMost, Node(y))]),
        (MapOp::Select, &[take, x, zero]) if expr.nodes[zero].term == Term::Literal(0) => either(take, x, Admit, Gate),
        (MapOp::Select, &[_, yes, no]) if dtype == DType::F32 => {
            let leak = |x: usize| leak_of(expr, x).filter(|found| found.0 == position).map(|(_, slope)| (x, slope));
            leak(yes).or_else(|| leak(no)).map(|(x, slope)| (x, vec![(Leak, Node(slope))]))?
        }
        (MapOp::Quantise, &[x, scale, zero]) => (x, vec![(Div, Node(scale)), (Round, unused), (Add, Node(zero))]),
        (MapOp::Dequantise, &[x, scale, zero]) => (x, vec![(Sub, Node(zero)), (Mul, Node(scale))]),
        _ => return None,
    };
    if dtype == DType::F16 && !matches!(op, MapOp::Neg | MapOp::Max | MapOp::Min | MapOp::Select) {
        links.push((ToHalf, unused));
    }
    Some((first, links))
}

/// `members` without those that a later one's action does along with its own.
fn needed(expr: &Expr, members: &[usize]) -> Vec<usize> {
    let mut is_read = vec![false; expr.nodes.len()];
    is_read[members[members.len() - 1]] = true;
    for &member in members.iter().rev() {
        let Some((first, links)) = actions(expr, member, None).filter(|_| is_read[member]) else { continue };
        is_read[first] = true;
        for (_, input) in links {
            if let LinkInput::Node(node) = input {
                is_read[node] = true;
            }
        }
    }
    members.iter().copied().filter(|&member| is_read[member]).collect()
}

/// A [`LinkInput`], for the length of one block.
#[derive(Clone, Copy)]
enum Operand {
    Number(f32),
    /// The mask keeps all of an element's position, or for a slot none of it.
    Memory(*const f32, usize),
}

impl Chain {
    /// `members` are nodes that have [`actions`], in order. Only the last is read by other nodes.
    pub fn new(expr: &Expr, members: &[usize], uniform: &[bool]) -> Self {
        let (mut links, mut saved, mut held) = (Vec::new(), Vec::new(), None);
        let members = &needed(expr, members);
        let mut by_member = Vec::new();
        for &member in members {
            let (first, rest) = actions(expr, member, held).expect("it was chosen for this");
            let load = (held != Some(first)).then_some((Action::Load, LinkInput::Node(first)));
            by_member.push(load.into_iter().chain(rest).collect::<Vec<_>>());
            held = Some(member);
        }
        for (&member, actions) in members.iter().zip(&by_member) {
            links.extend(actions.iter().map(|&(action, input)| match input {
                LinkInput::Node(node) if uniform[node] => (action, LinkInput::Uniform(node)),
                LinkInput::Node(node) => {
                    (action, saved.iter().position(|&at| at == node).map_or(input, LinkInput::Slot))
                }
                _ => (action, input),
            }));
            if by_member.iter().flatten().any(|(_, input)| matches!(*input, LinkInput::Node(node) if node == member)) {
                links.push((Action::Save, LinkInput::Slot(saved.len())));
                saved.push(member);
            }
        }
        Self { links, slots: saved.len() }
    }

    /// The floats of working memory that it needs.
    pub fn room(&self) -> usize {
        self.slots * SLOT
    }

    /// `values` are those of the earlier nodes, at `len` positions or at one that stands for all.
    pub fn run<S: Simd>(&self, simd: S, values: &[Values], room: &mut [f32], len: usize, pieces: Pieces) {
        let room = room[..self.room()].as_mut_ptr();
        let mut links = ArrayVec::<(Action, Operand), MAX_LINKS>::new();
        for &(action, input) in &self.links {
            let operand = match input {
                LinkInput::Node(node) if values[node].narrow().len() > 1 => {
                    Operand::Memory(values[node].narrow()[..len].as_ptr(), usize::MAX)
                }
                LinkInput::Node(node) | LinkInput::Uniform(node) => Operand::Number(values[node].narrow()[0]),
                LinkInput::Number(number) => Operand::Number(number),
                LinkInput::Slot(slot) => Operand::Memory(room.wrapping_add(slot * SLOT), 0),
            };
            links.push((action, operand));
        }
        let links = &links[..];
        // SAFETY: each strip lies within its piece and within `len`, for which the nodes' values are valid; a slot
        // holds a strip.
        simd.run(
            #[inline(always)]
            move || unsafe {
                let mut at = 0;
                for piece in pieces {
                    let (out, end) = (piece.as_mut_ptr().wrapping_sub(at), at + piece.len());
                    assert!(end <= len);
                    while at + VECTORS * S::LANES <= end {
                        strip::<S, VECTORS>(simd, links, at, S::LANES, out);
                        at += VECTORS * S::LANES;
                    }
                    if S::LANES == 16 && at + 4 * S::LANES <= end {
                        strip::<S, 4>(simd, links, at, S::LANES, out);
                        at += 4 * S::LANES;
                    }
                    while at < end {
                        strip::<S, 1>(simd, links, at, S::LANES.min(end - at), out);
                        at = end.min(at + S::LANES);
                    }
                }
            },
        );
    }
}

/// # Safety
/// `V` vectors of `lanes` each, from element `at`, can be read from each operand and written to `out` and to each slot.
#[inline(always)]
unsafe fn strip<S: Simd, const V: usize>(simd: S, links: &[(Action, Operand)], at: usize, lanes: usize, out: *mut f32) {
    let zero = simd.splat(0.0);
    let mut held = [zero; V];
    // SAFETY: the caller vouches for every address.
    unsafe {
        for &(action, operand) in links {
            macro_rules! each {
                (|$x:ident| $body:expr) => {
                    for vector in 0..V {
                        let $x = held[vector];
                        held[vector] = $body;
                    }
                };
                (|$x:ident, $y:ident| $body:expr) => {
                    match operand {
                        Operand::Number(number) => {
                            let $y = simd.splat(number);
                            each!(|$x| $body)
                        }
                        Operand::Memory(start, mask) => {
                            for vector in 0..V {
                                let ($x, $y) =
                                    (held[vector], simd.load(start.add(at & mask).add(vector * S::LANES), lanes));
                                held[vector] = $body;
                            }
                        }
                    }
                };
            }
            match action {
                Action::Load => each!(|_x, y| y),
                Action::Save => {
                    if let Operand::Memory(slot, _) = operand {
                        for (vector, &x) in held.iter().enumerate() {
                            simd.store(slot.cast_mut().add(vector * S::LANES), x, S::LANES);
                        }
                    }
                }
                Action::Add => each!(|x, y| simd.add(x, y)),
                Action::Sub => each!(|x, y| simd.sub(x, y)),
                Action::SubFrom => each!(|x, y| simd.sub(y, x)),
                Action::Mul => each!(|x, y| simd.mul(x, y)),
                Action::Div => each!(|x, y| simd.div(x, y)),
                Action::DivInto => each!(|x, y| simd.div(y, x)),
                Action::AtLeast => each!(|x, y| simd.max(y, x)),
                Action::AtMost => each!(|x, y| simd.min(y, x)),
                Action::Admit => each!(|x, y| simd.gated(x, y)),
                Action::Gate => each!(|x, y| simd.gated(y, x)),
                Action::Leak => each!(|x, y| simd.if_less(x, zero, simd.mul(x, y), x)),
                Action::Round => each!(|x| simd.round(x)),
                Action::ToHalf => each!(|x| simd.round_to_half(x)),
                Action::ToU8 => each!(|x| simd.trunc(simd.min(simd.max(x, zero), simd.splat(255.0)))),
                // In two halves, of which each turns NaN into zero, and their sum a negative zero.
                Action::ToI8 => each!(|x| {
                    let above = simd.trunc(simd.min(simd.max(x, zero), simd.splat(127.0)));
                    simd.add(above, simd.trunc(simd.max(simd.min(x, zero), simd.splat(-128.0))))
                }),
            }
        }
        for (vector, &x) in held.iter().enumerate() {
            simd.store(out.wrapping_add(at + vector * S::LANES), x, lanes);
        }
    }
}
