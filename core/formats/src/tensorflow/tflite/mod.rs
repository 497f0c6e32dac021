//! TFLite files.
//!
//! An op on quantised tensors is its float form between a dequantisation and a quantisation, from which the compiler
//! makes integer matmuls and convs.

mod builtin;
mod custom;
mod detection;
mod flatbuffer;
mod flexbuffer;
mod layers;
mod op;
mod options;
mod sparse;
mod tensor;

use std::cell::RefCell;
use std::collections::HashMap;

use tensorweft_graph::{Bytes, DType, Result};

use self::flatbuffer::{Table, entry};
use self::op::Op;
use self::options::Options;
use self::tensor::Tensor;
use super::Translation;
use super::call::unsupported;
use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::load_options::LoadOptions;
use crate::onnx::builder::{Builder, Value};
use crate::tensorflow::files::choose_signature;

const MODEL_CODES: usize = 1;
const MODEL_GRAPHS: usize = 2;
const MODEL_BUFFERS: usize = 4;
const MODEL_SIGNATURES: usize = 7;
/// A byte, which codes past 127 have outgrown.
const CODE_SHORT: usize = 0;
const CODE_CUSTOM: usize = 1;
const CODE_LONG: usize = 3;
const GRAPH_TENSORS: usize = 0;
const GRAPH_INPUTS: usize = 1;
const GRAPH_OUTPUTS: usize = 2;
const GRAPH_OPS: usize = 3;
const OP_CODE: usize = 0;
const OP_INPUTS: usize = 1;
const OP_OUTPUTS: usize = 2;
const OP_OPTIONS: usize = 4;
const OP_CUSTOM_OPTIONS: usize = 5;
const OP_NEWER_OPTIONS: usize = 12;
const SIGNATURE_INPUTS: usize = 0;
const SIGNATURE_OUTPUTS: usize = 1;
const SIGNATURE_NAME: usize = 2;
const SIGNATURE_GRAPH: usize = 4;
const PORT_NAME: usize = 0;
const PORT_TENSOR: usize = 1;

/// These only move their first operand's elements, so quantised values stay quantised.
const MOVERS: &[&str] = &["EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"];
/// These take and give tensors as they are stored.
const VERBATIM: &[&str] = &["CAST", "DENSIFY", "IF", "STABLEHLO_COMPOSITE", "WHILE"];

struct Subgraph<'f> {
    tensors: Vec<Tensor<'f>>,
    inputs: Vec<i32>,
    outputs: Vec<i32>,
    ops: Vec<Table<'f>>,
}

struct Model<'a> {
    builder: &'a Builder,
    file: &'a Bytes,
    codes: Vec<Table<'a>>,
    graphs: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    growth: Growth,
    /// By subgraph and tensor.
    weights: RefCell<HashMap<(i64, i32), Value<'a>>>,
}

pub fn translate(file: &Bytes, options: &LoadOptions) -> Result<Translation> {
    let (builder, root) = (&Builder::new(), Table::root(file)?);
    let (codes, graphs, buffers) = (root.tables(MODEL_CODES)?, root.tables(MODEL_GRAPHS)?, root.tables(MODEL_BUFFERS)?);
    let model =
        Model { builder, file, codes, graphs, buffers, growth: Growth::of(file.len()), weights: RefCell::default() };
    let signatures = root.tables(MODEL_SIGNATURES)?;
    let names = signatures.iter().map(|table| table.text(SIGNATURE_NAME)).collect::<Result<Vec<_>>>()?;
    let signature = match names.is_empty() && options.signature.is_none() {
        true => None,
        false => Some(signatures[choose_signature(&names.iter().map(String::as_str).collect::<Vec<_>>(), options)?]),
    };
    let number = signature.map_or(Ok(0), |table| table.int(SIGNATURE_GRAPH))?;
    let graph = model.subgraph(number)?;

    let named = |field, indices: &[i32]| -> Result<Vec<(String, i32)>> {
        let Some(signature) = signature else {
            return indices.iter().map(|&index| Ok((entry(&graph.tensors, index, "tensor")?.name()?, index))).collect();
        };
        let ports =
            signature.tables(field)?.into_iter().map(|port| Ok((port.text(PORT_NAME)?, port.number(PORT_TENSOR)?)));
        let mut ports = ports.collect::<Result<Vec<_>>>()?;
        ports.sort_by_key(|(_, index)| indices.iter().position(|listed| listed == index));
        Ok(ports)
    };
    let mut values = HashMap::new();
    for (name, index) in named(SIGNATURE_INPUTS, &graph.inputs)? {
        let tensor = *entry(&graph.tensors, index, "tensor")?;
        let name = if name.is_empty() { format!("input_{index}") } else { name };
        let input = builder.within("input", &name, || builder.input(&name, tensor.dtype()?, Some(tensor.sizes()?)))?;
        values.insert(index, input.unwrap_or(builder.lacking()));
    }
    let (names, outputs): (Vec<String>, Vec<i32>) = named(SIGNATURE_OUTPUTS, &graph.outputs)?.into_iter().unzip();
    let results = model.run(number, &Subgraph { outputs, ..graph }, values)?;
    builder.finish(&names.into_iter().zip(results).collect::<Vec<_>>())
}

impl<'a> Model<'a> {
    fn subgraph(&self, number: i64) -> Result<Subgraph<'a>> {
        let table = entry(&self.graphs, number, "subgraph")?;
        let graph = Subgraph {
            tensors: table.tables(GRAPH_TENSORS)?.into_iter().map(Tensor).collect(),
            inputs: table.numbers(GRAPH_INPUTS)?,
            outputs: table.numbers(GRAPH_OUTPUTS)?,
            ops: table.tables(GRAPH_OPS)?,
        };
        self.builder.read_through(graph.tensors.len() + graph.inputs.len() + graph.outputs.len());
        Ok(graph)
    }

    fn call(&self, number: i64, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let graph = self.subgraph(number)?;
        if graph.inputs.len() != inputs.len() {
            return Err(damaged(format!(
                "subgraph {number} takes {} inputs, not {}",
                graph.inputs.len(),
                inputs.len()
            )));
        }
        self.run(number, &graph, graph.inputs.iter().copied().zip(inputs.iter().copied()).collect())
    }

    /// The ops are stored in the order in which they run.
    fn run(&self, number: i64, graph: &Subgraph<'a>, mut values: HashMap<i32, Value<'a>>) -> Result<Vec<Value<'a>>> {
        for (position, &op) in graph.ops.iter().enumerate() {
            let outputs = op.numbers::<i32>(OP_OUTPUTS)?;
            self.builder.read_through(outputs.len());
            let first = outputs.first().map(|&index| entry(&graph.tensors, index, "tensor")?.name()).transpose()?;
            // The name of a fused op is those of its parts, between semicolons.
            let name = first.as_deref().and_then(|name| name.split(';').next()).filter(|name| !name.is_empty());
            let name = name.map_or(format!("op {position}"), String::from);
            let stored = |index| self.stored(number, graph, &values, index);
            let results = self.builder.within("node", &name, || self.op(op, graph, &stored))?.unwrap_or_default();
            values
                .extend(outputs.into_iter().zip(results.into_iter().chain(std::iter::repeat(self.builder.lacking()))));
        }
        graph.outputs.iter().map(|&index| self.stored(number, graph, &values, index)).collect()
    }

    /// A tensor as it is stored, which for a quantised one is its quantised values.
    fn stored(&self, number: i64, graph: &Subgraph, values: &HashMap<i32, Value<'a>>, index: i32) -> Result<Value<'a>> {
        let known = values.get(&index).copied().or_else(|| self.weights.borrow().get(&(number, index)).copied());
        if let Some(value) = known {
            return Ok(value);
        }
        let (builder, tensor) = (self.builder, *entry(&graph.tensors, index, "tensor")?);
        // A run starts from no state.
        if tensor.is_state()? {
            return Ok(builder.absent());
        }
        let name = tensor.name()?;
        let array = builder.within("tensor", &name, || tensor.content(self.file, &self.buffers, &self.growth))?;
        let weight = array.map_or(builder.lacking(), |array| builder.weight(&name, array));
        self.weights.borrow_mut().insert((number, index), weight);
        Ok(weight)
    }

    fn op(
        &self,
        op: Table<'a>,
        graph: &Subgraph<'a>,
        stored: &dyn Fn(i32) -> Result<Value<'a>>,
    ) -> Result<Vec<Value<'a>>> {
        let (builder, code) = (self.builder, entry(&self.codes, op.number::<u32>(OP_CODE)?, "op code")?);
        let name = match builtin::name(code.int(CODE_LONG)?.max(code.number::<i8>(CODE_SHORT)?.into())) {
            name if name == "CUSTOM" => format!("custom op {}", code.text(CODE_CUSTOM)?.escape_debug()),
            name => name,
        };
        builder.count(name.trim_start_matches("custom op "));
        let tensor = |index: i32| entry(&graph.tensors, index, "tensor").copied();
        let indices = op.numbers::<i32>(OP_INPUTS)?;
        builder.read_through(indices.len());
        let outputs = op.numbers::<i32>(OP_OUTPUTS)?.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let stays_quantised = match (indices.first(), &outputs[..]) {
            (Some(&first), [only]) if MOVERS.contains(&&name[..]) => {
                tensor(first)?.quantisation()? == only.quantisation()?
            }
            _ => VERBATIM.contains(&&name[..]),
        };
        let real = |&index: &i32| {
            if index < 0 {
                return Ok(builder.absent());
            }
            let value = stored(index)?;
            match tensor(index)?.quantisation()?.filter(|_| !stays_quantised && !value.is_absent()) {
                Some(quantisation) => quantisation.real(value),
                None => Ok(value),
            }
        };
        // Early files have signed weights that are marked as unsigned, in ops that otherwise take floats.
        if let ("CONV_2D" | "EMBEDDING_LOOKUP" | "FULLY_CONNECTED", [_, weights, ..], [only]) =
            (&name[..], &indices[..], &outputs[..])
            && tensor(*weights)?.dtype()? == DType::U8
            && only.dtype()?.is_float()
        {
            return unsupported("uint8 weights in an op of floats");
        }
        let inputs = indices.iter().map(real).collect::<Result<Vec<_>>>()?;
        let options =
            Some(op.table(OP_OPTIONS)?).filter(|table| table.is_present()).unwrap_or(op.table(OP_NEWER_OPTIONS)?);
        let op = Op {
            builder,
            inputs,
            options: Options::new(options),
            custom_options: op.bytes(OP_CUSTOM_OPTIONS)?,
            outputs,
        };
        let results = match &name[..] {
            "IF" => self.branch(&op)?,
            "WHILE" => self.repeat(&op)?,
            "STABLEHLO_COMPOSITE" => self.call(op.options.int(1)?, &op.inputs)?,
            // Keras 3 advances the seeds of its dropout even when it predicts, and reads none of them.
            "ASSIGN_VARIABLE" | "CALL_ONCE" => Vec::new(),
            "READ_VARIABLE" => vec![builder.lacking()],
            "VAR_HANDLE" => {
                vec![builder.withhold(&op.options.text(1)?, "a variable, which keeps its value from run to run")]
            }
            _ => builtin::apply(&name, &op)?,
        };
        op.options.finish(&name)?;
        if results.len() < op.outputs.len() {
            return unsupported(format!("output {} of {name}", results.len()));
        }
        let store = |(value, tensor): (Value<'a>, &Tensor)| match tensor.quantisation()? {
            _ if value.parts().is_some() || tensor.is_handle()? => Ok(value),
            Some(quantisation) if !stays_quantised => quantisation.quantise(value, tensor.dtype()?),
            _ => Ok(value.cast(tensor.dtype()?)),
        };
        results.into_iter().zip(&op.outputs).map(store).collect()
    }

    fn branch(&self, op: &Op<'a>) -> Result<Vec<Value<'a>>> {
        let (condition, inputs) = op.inputs.split_first().ok_or_else(|| damaged("it has no condition"))?;
        let arms = [op.options.int(1)?, op.options.int(0)?];
        self.builder.branch(*condition, &|truth| self.call(arms[usize::from(truth)], inputs))
    }

    fn repeat(&self, op: &Op<'a>) -> Result<Vec<Value<'a>>> {
        let (condition, body) = (op.options.int(0)?, op.options.int(1)?);
        let Subgraph { inputs, outputs, .. } = self.subgraph(body)?;
        let changing: Vec<usize> = (0..op.inputs.len()).filter(|&at| inputs.get(at) != outputs.get(at)).collect();
        let condition = |all: &[Value<'a>]| entry(&self.call(condition, all)?, 0, "result").copied();
        self.builder.repeat_while(&op.inputs, &changing, &condition, &|all| self.call(body, all))
    }
}
