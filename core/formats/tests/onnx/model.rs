//! Builds ONNX files field by field, and runs them as a session would.

use tensorweft_formats::onnx::OnnxModel;
use tensorweft_graph::{
    Array, Built, Bytes, Element, Graph, InputSpec, ModelDefinition, Result, TensorType, reference,
};

pub const F32: i64 = 1;
pub const I64: i64 = 7;

pub fn varint(value: i64) -> Vec<u8> {
    let (mut value, mut bytes) = (value as u64, Vec::new());
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn int(field: i64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn blob(field: i64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(content.as_ref().len() as i64), content.as_ref()].concat()
}

pub fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A tensor message whose `data` fields are given.
pub fn tensor(name: &str, dtype: i64, shape: &[i64], data: &[u8]) -> Vec<u8> {
    [shape.iter().flat_map(|&size| int(1, size)).collect(), int(2, dtype), blob(8, name), data.to_vec()].concat()
}

pub fn int_attribute(name: &str, value: i64) -> Vec<u8> {
    [blob(1, name), int(3, value), int(20, 2)].concat()
}

pub fn ints_attribute(name: &str, values: &[i64]) -> Vec<u8> {
    [blob(1, name), values.iter().flat_map(|&value| int(8, value)).collect(), int(20, 7)].concat()
}

pub fn text_attribute(name: &str, value: &str) -> Vec<u8> {
    [blob(1, name), blob(4, value), int(20, 3)].concat()
}

/// The fields of a graph so far.
#[derive(Clone, Default)]
pub struct Model(Vec<u8>);

impl Model {
    pub fn field(mut self, field: i64, content: impl AsRef<[u8]>) -> Self {
        self.0.extend(blob(field, content));
        self
    }

    /// `shape` lists sizes and symbols, as in `"batch 3"`.
    pub fn input(self, name: &str, dtype: i64, shape: &str) -> Self {
        let dim = |dim: &str| blob(1, dim.parse().map_or_else(|_| blob(2, dim), |size| int(1, size)));
        let shape: Vec<u8> = shape.split_whitespace().flat_map(dim).collect();
        self.field(11, [blob(1, name), blob(2, blob(1, [int(1, dtype), blob(2, shape)].concat()))].concat())
    }

    pub fn output(self, name: &str, dtype: i64) -> Self {
        self.field(12, [blob(1, name), blob(2, blob(1, int(1, dtype)))].concat())
    }

    pub fn floats(self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        self.field(5, tensor(name, F32, shape, &blob(9, float_bytes(values))))
    }

    pub fn ints(self, name: &str, shape: &[i64], values: &[i64]) -> Self {
        self.field(5, tensor(name, I64, shape, &values.iter().flat_map(|&value| int(7, value)).collect::<Vec<u8>>()))
    }

    /// Adds a node written as `"outputs = Op inputs"`, where `_` is an input left out.
    pub fn node_with(self, line: &str, attributes: &[Vec<u8>]) -> Self {
        let (outputs, call) = line.split_once(" = ").unwrap();
        let mut words = call.split(' ');
        let mut node = [blob(3, format!("make_{outputs}")), blob(4, words.next().unwrap())].concat();
        node.extend(words.flat_map(|input| blob(1, input.trim_matches('_'))));
        node.extend(outputs.split(' ').flat_map(|output| blob(2, output)));
        node.extend(attributes.iter().flat_map(|attribute| blob(5, attribute)));
        self.field(1, node)
    }

    pub fn node(self, line: &str) -> Self {
        self.node_with(line, &[])
    }

    pub fn file(&self, opset: i64) -> Vec<u8> {
        [int(1, 9), blob(7, &self.0), blob(8, int(2, opset))].concat()
    }

    pub fn load(&self) -> Result<OnnxModel> {
        load(self.file(19))
    }
}

pub fn load(file: Vec<u8>) -> Result<OnnxModel> {
    OnnxModel::from_bytes("m.onnx", Bytes::new(file))
}

/// Builds for the declared types.
pub fn build(model: &OnnxModel) -> Result<Built> {
    let ty = |port: &tensorweft_graph::Port| TensorType::new(port.dtype, port.shape.clone().unwrap_or_default());
    model.host_program().build(&model.inputs().iter().map(ty).map(InputSpec::Type).collect::<Vec<_>>())
}

pub fn graph(built: Result<Built>) -> Graph {
    match built.unwrap() {
        Built::Graph(graph) => graph,
        Built::Steps(_) => panic!("the model is more than one graph"),
        Built::NeedsShapes => panic!("the build needs shapes"),
        Built::NeedsValues(inputs) => panic!("the build needs the values of {inputs:?}"),
    }
}

/// The first output, from a build with concrete shapes.
pub fn run(model: &OnnxModel, inputs: &[Array]) -> Array {
    let specs: Vec<InputSpec> = inputs.iter().map(|input| InputSpec::Type(input.ty())).collect();
    reference::evaluate(&graph(model.host_program().build(&specs)), inputs).unwrap().remove(0)
}

/// 0, 1, 2 and so on.
pub fn counting(shape: &[usize]) -> Array {
    Array::from_vec((0..shape.iter().product()).map(|index: usize| index as f32).collect(), shape).unwrap()
}

pub fn values<T: Element>(array: &Array) -> Vec<T> {
    array.to_vec().unwrap()
}
