//! The types of values while a model is being built.
//!
//! Each node is imported as it is added, into a graph that is thrown away. Where that needs a run's shapes or values,
//! the result gets its rank, and new symbols for sizes. The type of a sequence is that of its elements.

use tensorweft_graph::{Array, DType, Dim, Error, Graph, MAX_RANK, TensorType, Value};

use crate::onnx::attributes::Attributes;
use crate::onnx::fold::Folder;
use crate::onnx::node::{Import, Node};
use crate::onnx::ops;
use crate::onnx::stop::Stop;

pub const OPSET: i64 = 21;

/// The size of each axis, `None` where it is open.
pub type Sizes = Vec<Option<usize>>;

#[derive(Clone, Copy)]
pub struct Typed {
    pub dtype: DType,
    /// `None` if even the rank is open.
    value: Option<Value>,
}

impl Typed {
    pub fn unknown(dtype: DType) -> Self {
        Self { dtype, value: None }
    }
}

pub struct Probe {
    graph: Graph,
    folder: Folder,
    /// The first node that was refused, which may be why a later one has no rank.
    pub fault: Option<Error>,
}

impl Default for Probe {
    fn default() -> Self {
        Self { graph: Graph::new(), folder: Folder::new(&[]), fault: None }
    }
}

impl Probe {
    fn of(&self, value: Value) -> Typed {
        Typed { dtype: self.graph.dtype(value), value: Some(value) }
    }

    pub fn constant(&mut self, array: Array) -> Typed {
        let value = self.graph.constant(array);
        self.of(value)
    }

    /// A value whose content is not known.
    pub fn declared(&mut self, dtype: DType, sizes: Option<Sizes>) -> Typed {
        let Some(sizes) = sizes.filter(|sizes| sizes.len() <= MAX_RANK) else { return Typed::unknown(dtype) };
        let shape = sizes.into_iter().map(|size| size.map_or_else(|| self.folder.sizes.new_symbol(), Dim::from));
        let value = self.graph.input(TensorType::new(dtype, shape.collect()));
        self.of(value)
    }

    pub fn sizes(&self, typed: Typed) -> Option<Sizes> {
        Some(self.graph.shape(typed.value?).iter().map(Dim::as_usize).collect())
    }

    /// A value that is either of these.
    pub fn either(&mut self, a: Typed, b: Typed) -> Typed {
        let sizes = self.sizes(a).zip(self.sizes(b)).filter(|(a, b)| a.len() == b.len());
        self.declared(a.dtype, sizes.map(|(a, b)| a.into_iter().zip(b).map(|(a, b)| a.filter(|_| a == b)).collect()))
    }

    /// Any number of `element`, along a new first axis.
    pub fn stacked(&mut self, element: Typed) -> Typed {
        self.declared(element.dtype, self.sizes(element).map(|sizes| [vec![None], sizes].concat()))
    }

    pub fn ints(&mut self, typed: Typed) -> Option<Vec<i64>> {
        self.folder.dims(&mut self.graph, typed.value?).ok()?.iter().map(Dim::known).collect()
    }

    pub fn array(&mut self, typed: Typed) -> Option<Array> {
        self.folder.array(&mut self.graph, typed.value?).ok()
    }

    pub fn results(
        &mut self,
        origin: &str,
        op: &str,
        attributes: &Attributes,
        inputs: &[Option<Typed>],
        count: usize,
    ) -> Vec<Typed> {
        let import = ops::find("", op).expect("translators use standard ops").import;
        let node = Node {
            op_type: op.to_owned(),
            opset: OPSET,
            outputs: vec![Some(0); count],
            attributes: attributes.clone(),
            composed: false,
            ..Node::plain(origin, import, None, 0)
        };
        let operands = inputs.iter().map(|input| input.map_or(Some(None), |typed| typed.value.map(Some))).collect();
        if let (Some(operands), Import::Map(_) | Import::One(_) | Import::Many(_)) = (operands, import) {
            match ops::import_node(&mut self.graph, &mut self.folder, &node, operands, None) {
                Ok(values)
                    if values.len() >= count && !values.iter().any(|&value| self.graph.ty(value).is_unwieldy()) =>
                {
                    return values[..count].iter().map(|&value| self.certain(op, inputs, self.of(value))).collect();
                }
                Err(Stop::Failed(error)) => _ = self.fault.get_or_insert(node.locate(error)),
                _ => {}
            }
        }
        let inputs: Vec<(DType, Option<Sizes>)> = inputs
            .iter()
            .map(|input| input.map_or((DType::F32, None), |typed| (typed.dtype, self.sizes(typed))))
            .collect();
        let sizes = outline(op, attributes, &inputs);
        (0..count).map(|output| self.declared(dtype_of(op, attributes, &inputs, output), sizes.clone())).collect()
    }

    /// The importer guesses that a slice ends inside an open axis, and a type may not rest on a guess.
    fn certain(&mut self, op: &str, inputs: &[Option<Typed>], result: Typed) -> Typed {
        let whole = inputs.first().and_then(|&input| self.sizes(input?)).filter(|_| op == "Slice");
        let (Some(whole), Some(part)) = (whole, self.sizes(result)) else { return result };
        let sure: Sizes = whole.iter().zip(&part).map(|(&whole, &part)| whole.and(part)).collect();
        if sure == part { result } else { self.declared(result.dtype, Some(sure)) }
    }
}

fn dtype_of(op: &str, attributes: &Attributes, inputs: &[(DType, Option<Sizes>)], output: usize) -> DType {
    let of = |index: usize| inputs.get(index).map_or(DType::F32, |input| input.0);
    match (op, output) {
        ("BitCast" | "Cast", _) => attributes.required("to").unwrap_or(DType::F32),
        ("Multinomial" | "SequenceEmpty", _) => attributes.required("dtype").unwrap_or(DType::F32),
        ("Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf", _) => DType::Bool,
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression" | "SequenceLength", _) => DType::I64,
        ("TopK" | "Unique", 1..) => DType::I64,
        ("Where" | "DequantizeLinear" | "SequenceInsert", _) => of(1),
        ("QuantizeLinear" | "OneHot", _) => of(2),
        _ => of(0),
    }
}

/// What is sure of a result's sizes without importing its node.
fn outline(op: &str, attributes: &Attributes, inputs: &[(DType, Option<Sizes>)]) -> Option<Sizes> {
    let sizes = |index: usize| inputs.get(index)?.1.clone();
    let size = |index: usize, axis: usize| *sizes(index)?.get(axis)?;
    let list = |name: &str| attributes.required::<&[i64]>(name).ok();
    let open = |rank: usize| (rank <= MAX_RANK).then(|| vec![None; rank]);
    let image = |channels, rank: usize| Some([vec![size(0, 0), channels], open(rank)?].concat());
    match op {
        "Conv" => image(size(1, 0), list("strides")?.len()),
        "ConvTranspose" => image(None, list("strides")?.len()),
        "MaxPool" | "AveragePool" => image(size(0, 1), list("strides")?.len()),
        "Resize" => Some(vec![size(0, 0), None, None, size(0, 3)]),
        "Transpose" => open(list("perm")?.len()),
        "Slice" | "Pad" | "Tile" | "TopK" | "Split" | "DFT" => open(sizes(0)?.len()),
        "Reshape" => open(size(1, 0)?),
        "Expand" => open(size(1, 0)?.max(sizes(0)?.len())),
        "OneHot" => open(sizes(0)?.len() + 1),
        "Range" | "Unique" | "Shape" => open(1),
        "Size" | "SequenceLength" => open(0),
        "NonZero" => Some(vec![sizes(0).map(|sizes| sizes.len().max(1)), None]),
        "Multinomial" => Some(vec![size(0, 0), None]),
        "NonMaxSuppression" => Some(vec![None, Some(3)]),
        "BitCast" | "CumSum" | "CumProd" | "RandomUniformLike" | "RandomNormalLike" | "SequenceAt"
        | "SequenceErase" => sizes(0),
        "SequenceInsert" => sizes(1),
        // An empty row holds the place of one whose size is not known yet.
        "SplitToSequence" => Some(sizes(0)?.get(1..)?.iter().map(|size| size.filter(|&size| size > 0)).collect()),
        "ConcatFromSequence" => {
            let (element, stacks) = (sizes(0)?, attributes.get("new_axis", false).ok()?);
            Some([&[None], element.get(usize::from(!stacks)..)?].concat())
        }
        _ => None,
    }
}
