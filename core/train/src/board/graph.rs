//! A graph as TensorFlow's `GraphDef`. TensorBoard groups nodes by the slashes in their names, so each layer is a box.

use tensorweft_formats::protobuf::{Writer, message};
use tensorweft_graph::{Graph, Op, TensorType};

const GRAPH_NODES: u64 = 1;
const NODE_NAME: u64 = 1;
const NODE_OP: u64 = 2;
const NODE_INPUTS: u64 = 3;
const NODE_ATTRIBUTES: u64 = 5;

/// Views and literals are left out: they compute nothing, and would be most of the picture.
pub fn encode(graph: &Graph, inputs: &[&str]) -> Writer {
    let (uses, mut names, mut encoded) = (graph.use_counts(), Vec::<Option<String>>::new(), message());
    for (value, node) in graph.nodes() {
        let label = match node.op {
            Op::Input(position) => inputs.get(position).copied().unwrap_or("batch"),
            _ => &node.label,
        };
        let shown = uses[value.index()] > 0
            && !node.op.is_view()
            && !matches!(&node.op, Op::Constant(array) if array.len() == 1);
        let path: String = label
            .chars()
            .map(|c| {
                if c.is_ascii_alphanumeric() || c == '_' {
                    c
                } else if matches!(c, '.' | '/') {
                    '/'
                } else {
                    '_'
                }
            })
            .collect();
        let leaf = format!("{}_{}", node.op.name(), value.index());
        names.push(
            shown.then(|| {
                path.split('/').filter(|part| !part.is_empty()).chain([&leaf[..]]).collect::<Vec<_>>().join("/")
            }),
        );
        let Some(name) = &names[value.index()] else { continue };
        let operands = node.inputs.iter().filter_map(|&input| names[graph.under(input).index()].as_ref());
        let attributes = [("_output_shapes", shapes(&node.ty)), ("type", message().bytes(2, node.ty.to_string()))];
        let attributes = attributes.map(|(key, value)| message().bytes(1, key).bytes(2, value));
        encoded = encoded.bytes(
            GRAPH_NODES,
            message()
                .bytes(NODE_NAME, name)
                .bytes(NODE_OP, node.op.name())
                .each(NODE_INPUTS, operands)
                .each(NODE_ATTRIBUTES, attributes),
        );
    }
    encoded
}

/// An attribute that lists one shape.
fn shapes(ty: &TensorType) -> Writer {
    let (list, shape, dim, size) = (1, 7, 2, 1);
    message().bytes(
        list,
        message().bytes(
            shape,
            message().each(dim, ty.shape.iter().map(|extent| message().int(size, extent.known().unwrap_or(-1)))),
        ),
    )
}
