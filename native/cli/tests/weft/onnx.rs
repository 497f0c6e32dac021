//! Writes small ONNX models and tensors.

pub const F32: u64 = 1;
pub const U8: u64 = 2;
pub const I32: u64 = 6;
pub const I64: u64 = 7;
pub const F64: u64 = 11;

fn varint(value: u64) -> Vec<u8> {
    if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn nested(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&varint(field << 3 | 2), &varint(content.len() as u64), content].concat()
}

/// `values` as little-endian elements.
pub fn raw(dtype: u64, values: &[f64]) -> Vec<u8> {
    let element = |&value: &f64| match dtype {
        F32 => (value as f32).to_le_bytes().to_vec(),
        F64 => value.to_le_bytes().to_vec(),
        I32 => (value as i32).to_le_bytes().to_vec(),
        I64 => (value as i64).to_le_bytes().to_vec(),
        _ => vec![value as u8],
    };
    values.iter().flat_map(element).collect()
}

fn tensor_head(name: &str, dtype: u64, shape: &[u64]) -> Vec<u8> {
    [shape.iter().flat_map(|&size| number(1, size)).collect(), number(2, dtype), nested(8, name)].concat()
}

/// A `.pb` file.
pub fn tensor(name: &str, dtype: u64, shape: &[u64], values: &[f64]) -> Vec<u8> {
    [tensor_head(name, dtype, shape), nested(9, raw(dtype, values))].concat()
}

#[derive(Default)]
pub struct Graph(Vec<u8>);

impl Graph {
    fn with(mut self, field: u64, content: &[Vec<u8>]) -> Self {
        self.0.extend(nested(field, content.concat()));
        self
    }

    /// `shape` is sizes and symbols with spaces between them.
    fn port(self, field: u64, name: &str, dtype: u64, shape: &str) -> Self {
        let dim = |dim: &str| nested(1, dim.parse().map_or_else(|_| nested(2, dim), |size| number(1, size)));
        let shape = nested(2, shape.split_whitespace().flat_map(dim).collect::<Vec<u8>>());
        self.with(field, &[nested(1, name), nested(2, nested(1, [number(1, dtype), shape].concat()))])
    }

    pub fn input(self, name: &str, dtype: u64, shape: &str) -> Self {
        self.port(11, name, dtype, shape)
    }

    pub fn output(self, name: &str, dtype: u64, shape: &str) -> Self {
        self.port(12, name, dtype, shape)
    }

    pub fn weight(self, name: &str, shape: &[u64], values: &[f64]) -> Self {
        self.with(5, &[tensor(name, F32, shape, values)])
    }

    pub fn external_weight(self, name: &str, shape: &[u64], file: &str) -> Self {
        let location = nested(13, [nested(1, "location"), nested(2, file)].concat());
        self.with(5, &[tensor_head(name, F32, shape), location, number(14, 1)])
    }

    /// The node is called `make_` and the name of its output.
    pub fn node(self, op: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().flat_map(|input| nested(1, input)).collect();
        self.with(1, &[inputs, nested(2, output), nested(3, format!("make_{output}")), nested(4, op)])
    }

    pub fn model(self) -> Vec<u8> {
        [number(1, 8), nested(7, self.0), nested(8, number(2, 17))].concat()
    }
}

/// Gives each input back as `out_` and its name.
pub fn echo(inputs: &[(&str, u64, &str)]) -> Vec<u8> {
    let add = |graph: Graph, &(name, dtype, shape): &(&str, u64, &str)| {
        let output = format!("out_{name}");
        graph.input(name, dtype, shape).node("Identity", &[name], &output).output(&output, dtype, shape)
    };
    inputs.iter().fold(Graph::default(), add).model()
}

/// `y = relu(x [[1, 0, -1], [0, 1, 1]] + [0.5, 0, 0])`, so that `[1, 2]` gives `[1.5, 2, 1]`.
pub fn dense() -> Vec<u8> {
    Graph::default()
        .input("x", F32, "batch 2")
        .weight("w", &[2, 3], &[1.0, 0.0, -1.0, 0.0, 1.0, 1.0])
        .weight("b", &[3], &[0.5, 0.0, 0.0])
        .node("MatMul", &["x", "w"], "product")
        .node("Add", &["product", "b"], "sum")
        .node("Relu", &["sum"], "y")
        .output("y", F32, "batch 3")
        .model()
}

/// `y = a - b`.
pub fn difference() -> Vec<u8> {
    let graph = Graph::default().input("a", F32, "n").input("b", F32, "n");
    graph.node("Sub", &["a", "b"], "y").output("y", F32, "n").model()
}

/// Has the unknown ops `Frobnicate` and `Twiddle`.
pub fn unsupported() -> Vec<u8> {
    let graph = Graph::default().input("x", F32, "1").node("Frobnicate", &["x"], "t");
    graph.node("Twiddle", &["t"], "y").output("y", F32, "1").model()
}
