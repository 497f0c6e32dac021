//! ONNX models.
//!
//! Loading (`parse`, `functions`, `link`) checks the file and leaves its weights where they lie. Each build (`import`) then turns
//! every node into graph ops through one table (`ops`), while `fold` works out the shape arithmetic.

mod context;
mod external;
mod fold;
mod formula;
mod functions;
mod import;
mod link;
mod node;
mod ops;
mod parse;
mod sizes;
mod tensor;
mod wire;

use std::collections::BTreeMap;

use tensorweft_graph::{Array, Built, Bytes, Fact, Port, Result, Source};

use self::external::ExternalFiles;
use self::node::Node;
pub(crate) use self::tensor::decode_tensor;

/// A checked ONNX model, all of whose ops and dtypes are supported.
pub struct OnnxModel {
    name: String,
    opset: i64,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    weights: Vec<(String, Array)>,
    /// Each after those it reads from.
    nodes: Vec<Node>,
}

impl OnnxModel {
    /// Maps the file, and any external data in its folder.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(path: &std::path::Path) -> Result<Self> {
        let open = |location: &std::path::Path| {
            crate::read_file(&path.parent().unwrap_or(path).join(location))
                .map_err(|error| error.with_help("keep the model's external data in the same folder as the model"))
        };
        Self::decode(&path.display().to_string(), &crate::read_file(path)?, ExternalFiles::new(&open))
    }

    /// Reads a model that has no external data. `name` is for messages.
    pub fn from_bytes(name: &str, bytes: Bytes) -> Result<Self> {
        Self::decode(name, &bytes, ExternalFiles::none())
    }

    /// Reads a model whose external data `open` gives, by its path from the model's folder.
    pub fn from_parts(name: &str, bytes: &Bytes, open: &dyn Fn(&std::path::Path) -> Result<Bytes>) -> Result<Self> {
        Self::decode(name, bytes, ExternalFiles::new(open))
    }

    fn decode(name: &str, bytes: &Bytes, external: ExternalFiles) -> Result<Self> {
        let model = parse::model(name, bytes, external);
        // Reading the headers between the weights makes the system map their neighbouring pages too.
        bytes.release();
        model.map_err(|cause| crate::diagnose::explain("an ONNX model", bytes, cause).at(name))
    }

    /// How many nodes there are of each op type.
    pub fn op_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.nodes.iter().for_each(|node| *counts.entry(node.op_type.clone()).or_default() += 1);
        counts
    }

    /// The version of the standard operator set.
    pub fn opset(&self) -> i64 {
        self.opset
    }
}

impl Source for OnnxModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn build(&self, facts: &[Fact]) -> Result<Built> {
        import::build(self, facts)
    }
}

impl std::fmt::Debug for OnnxModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnnxModel").field("name", &self.name).field("opset", &self.opset).finish_non_exhaustive()
    }
}
