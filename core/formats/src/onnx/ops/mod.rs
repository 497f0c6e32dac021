//! How each op becomes graph ops or steps of the host: a file for each family, and the `table` of them all.

mod activation;
mod arc;
mod attention;
mod control;
mod conv;
mod create;
mod elementwise;
mod grid;
mod index;
mod integer;
mod linear;
mod linear_attention;
mod loss;
mod microsoft;
mod microsoft_attention;
mod microsoft_quantised;
mod norm;
mod pool;
mod quantise;
mod quantised_lstm;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod scatter;
mod sequence;
mod shape;
mod signal;
mod slice;
mod table;
mod window;

use tensorweft_graph::{Error, HostOp, ListOp, MapOp, Result, Value};

#[cfg(feature = "translate")]
pub(crate) use self::index::FROM_END;
use super::attributes::{Attribute, Attributes};
use super::composer::Compose;
use super::context::Context;
use super::host_ops::assertion;
use super::import::ImportResult;
use super::parse::is_standard;

#[derive(Clone, Copy)]
pub enum Import {
    /// One map over the inputs.
    Map(MapOp),
    One(fn(&mut Context) -> ImportResult<Value>),
    /// Optional outputs may be left off the end.
    Many(fn(&mut Context) -> ImportResult<Vec<Value>>),
    /// Likewise, and it may call [`Context::rng_key`].
    Random(fn(&mut Context) -> ImportResult<Vec<Value>>),
    /// The output is another name for the input, whatever that holds.
    Identity,
    Composed(Compose),
    /// With the most inputs that it reads.
    HostOp(usize, fn(&Attributes) -> Result<HostOp>),
    List(fn(&Attributes) -> Result<ListOp>),
    If,
    Loop,
}

/// No op of ONNX, but what a formula of them stands for.
pub const ATAN2: Import = Import::One(arc::atan2);

/// The attributes that are graphs.
const GRAPHS: [&str; 5] = ["body", "then_branch", "else_branch", "score_mod", "prob_mod"];

impl Import {
    pub fn run(self, cx: &mut Context) -> ImportResult<Vec<Value>> {
        match self {
            Self::Map(op) => Ok(vec![elementwise::map(cx, op)?]),
            Self::One(import) => Ok(vec![import(cx)?]),
            Self::Many(import) | Self::Random(import) => import(cx),
            _ => unreachable!("a subgraph holds no step of the host"),
        }
    }
}

/// An op that a model may use.
pub struct Operator {
    pub name: &'static str,
    /// Between spaces. One that is a choice of words has them after it, as in `mode=edge|wrap`.
    pub attributes: &'static str,
    pub(super) import: Import,
}

/// Every op, with its domain.
pub fn operators() -> impl Iterator<Item = (&'static str, &'static Operator)> {
    table::DOMAINS.into_iter().flat_map(|(domain, ops)| ops.iter().map(move |op| (domain, op)))
}

/// Only the translations of other formats have it.
const ASSERT: Operator =
    Operator { name: assertion::OP, attributes: "message", import: Import::HostOp(1, assertion::assert) };

/// The error's message is a noun phrase, for lists.
pub fn find(domain: &str, op_type: &str) -> Result<&'static Operator> {
    if (domain, op_type) == (assertion::DOMAIN, assertion::OP) {
        return Ok(&ASSERT);
    }
    let (wanted, prefix) =
        if is_standard(domain) { ("ai.onnx", String::new()) } else { (domain, format!("{domain}.")) };
    let found = operators().find(|(op_domain, op)| op.name == op_type && *op_domain == wanted);
    found.map(|(_, op)| op).ok_or_else(|| Error::unsupported(format!("op {}", (prefix + op_type).escape_debug())))
}

impl Operator {
    /// Refuses an attribute that the op does not have, or a word or dtype that it does not know. `None` is a graph.
    pub(super) fn admit(&self, name: &str, value: Option<&Attribute>) -> Result<()> {
        let mut known = self.attributes.split_whitespace().map(|entry| entry.split_once('=').unwrap_or((entry, "")));
        match (known.find(|(key, _)| *key == name), value) {
            (None, Some(_)) if name == index::FROM_END && matches!(self.name, "Gather" | "GatherND" | "ScatterND") => {
                Ok(())
            }
            (None, _) => Err(Error::unsupported(format!("attribute {name:?} of {}", self.name))),
            _ if GRAPHS.contains(&name) != value.is_none() => {
                Err(Error::unsupported(format!("attribute {name:?} of {} with that type", self.name)))
            }
            (Some((_, words)), Some(Attribute::Text(word)))
                if !words.is_empty() && !words.split('|').any(|allowed| allowed == word) =>
            {
                Err(Error::unsupported(format!("{name} {word:?} of {}", self.name)))
            }
            (Some(("to" | "dtype" | "output_dtype", _)), Some(Attribute::Int(code @ 1..))) => {
                super::tensor::dtype(*code).map(drop)
            }
            _ => Ok(()),
        }
    }
}

/// What every family uses.
mod prelude {
    pub use tensorweft_graph::{DType, Dim, Error, List, MapOp, Op, ReduceOp, Result, Slot, Value};
    pub use tensorweft_ops as ops;

    pub use super::Import;
    pub use crate::onnx::composer::{Composer, given};
    pub use crate::onnx::context::{Context, axes_of, axis_of, invalid, known, unsupported};
    pub use crate::onnx::import::ImportResult;
    pub use tensorweft_graph::formula::*;
}
