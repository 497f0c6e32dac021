//! How each op becomes graph ops or steps of the host: a file for each family, and the `table` of them all.

mod activation;
mod attention;
mod control;
mod conv;
mod create;
mod elementwise;
mod experts;
mod grid;
mod index;
mod integer;
mod linear;
mod linear_attention;
mod loss;
mod microsoft;
mod microsoft_attention;
mod microsoft_quantised;
mod ml;
mod norm;
mod operator;
mod pool;
mod prelude;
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

use tensorweft_graph::{Error, Graph, Result, Value};

pub(crate) use self::index::FROM_END;
pub use self::operator::Operator;
pub(crate) use self::table::is_common;
use super::context::{Context, Signature};
use super::fold::Folder;
use super::host_ops::assertion;
use super::node::{Import, Node};
use super::opset::is_standard;
use super::stop::ImportResult;

/// No op of ONNX, but what a formula of them stands for.
pub const ATAN2: Import = Import::One(elementwise::atan2);

/// Adds the graph ops of `node`, and returns its outputs.
pub fn import_node(
    graph: &mut Graph,
    folder: &mut Folder,
    node: &Node,
    inputs: Vec<Option<Value>>,
    rng_key: Option<Value>,
) -> ImportResult<Vec<Value>> {
    let signature = Signature { opset: node.opset, attributes: &node.attributes, outputs: &node.outputs };
    let mut cx = Context::new(graph, folder, signature, inputs, rng_key);
    let outputs = match node.import {
        Import::Map(op) => vec![elementwise::map(&mut cx, op)?],
        Import::One(import) => vec![import(&mut cx)?],
        Import::Many(import) | Import::Random(import) => import(&mut cx)?,
        _ => unreachable!("a subgraph holds no step of the host"),
    };
    // The parts of a composed node share its attributes, so none reads them all.
    if !node.composed {
        cx.finish()?;
    }
    Ok(outputs)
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
