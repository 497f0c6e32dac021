//! TFLite's ops. Most are one of TensorFlow's, with attributes from the numbered fields of their options.

use tensorweft_graph::{DType, Result};

use super::flatbuffer::entry;
use super::layers::{self, activated};
use super::op::Op;
use super::{custom, detection};
use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::call::{Attr, Call, unsupported};
use crate::tensorflow::ops::{self, arithmetic, index};

/// In the order of their codes. After `=` is TensorFlow's op, where that does the same with the same operands.
const OPS: &str = "\
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE=DepthToSpace DEQUANTIZE=Identity \
    EMBEDDING_LOOKUP FLOOR=Floor FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D \
    LOCAL_RESPONSE_NORMALIZATION=LRN LOGISTIC=Sigmoid LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU=Relu RELU_N1_TO_1 \
    RELU6=Relu6 RESHAPE RESIZE_BILINEAR=ResizeBilinear RNN SOFTMAX SPACE_TO_DEPTH=SpaceToDepth SVDF TANH=Tanh \
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD=Pad UNIDIRECTIONAL_SEQUENCE_RNN GATHER \
    BATCH_TO_SPACE_ND=BatchToSpaceND SPACE_TO_BATCH_ND=SpaceToBatchND TRANSPOSE=Transpose MEAN=Mean SUB DIV \
    SQUEEZE=Squeeze UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP=Exp TOPK_V2=TopKV2 \
    SPLIT=Split LOG_SOFTMAX=LogSoftmax DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST=Identity PRELU=Prelu MAXIMUM=Maximum \
    ARG_MAX=ArgMax MINIMUM=Minimum LESS=Less NEG=Neg PADV2=PadV2 GREATER=Greater GREATER_EQUAL=GreaterEqual \
    LESS_EQUAL=LessEqual SELECT=Select SLICE=Slice SIN=Sin TRANSPOSE_CONV SPARSE_TO_DENSE=SparseToDense TILE=Tile \
    EXPAND_DIMS=ExpandDims EQUAL=Equal NOT_EQUAL=NotEqual LOG=Log SUM=Sum SQRT=Sqrt RSQRT=Rsqrt SHAPE=Shape POW=Pow \
    ARG_MIN=ArgMin FAKE_QUANT=FakeQuantWithMinMaxArgs REDUCE_PROD=Prod REDUCE_MAX=Max PACK=Pack LOGICAL_OR=LogicalOr \
    ONE_HOT=OneHot LOGICAL_AND=LogicalAnd LOGICAL_NOT=LogicalNot UNPACK=Unpack REDUCE_MIN=Min FLOOR_DIV=FloorDiv \
    REDUCE_ANY=Any SQUARE=Square ZEROS_LIKE=ZerosLike FILL=Fill FLOOR_MOD=FloorMod RANGE=Range \
    RESIZE_NEAREST_NEIGHBOR=ResizeNearestNeighbor LEAKY_RELU=LeakyRelu SQUARED_DIFFERENCE=SquaredDifference \
    MIRROR_PAD=MirrorPad ABS=Abs SPLIT_V=SplitV UNIQUE=Unique CEIL=Ceil REVERSE_V2=ReverseV2 ADD_N=AddN \
    GATHER_ND=GatherNd COS=Cos WHERE=Where RANK=Rank ELU=Elu REVERSE_SEQUENCE=ReverseSequence MATRIX_DIAG=MatrixDiag \
    QUANTIZE=Identity MATRIX_SET_DIAG=MatrixSetDiag ROUND=Round HARD_SWISH IF WHILE \
    NON_MAX_SUPPRESSION_V4=NonMaxSuppressionV4 NON_MAX_SUPPRESSION_V5=NonMaxSuppressionV5 SCATTER_ND=ScatterNd \
    SELECT_V2=SelectV2 DENSIFY=Identity SEGMENT_SUM=SegmentSum BATCH_MATMUL=BatchMatMulV2 \
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM=Cumsum CALL_ONCE BROADCAST_TO=BroadcastTo RFFT2D=RFFT2D CONV_3D IMAG=Imag \
    REAL=Real COMPLEX_ABS=ComplexAbs HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL=All \
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS=BroadcastArgs \
    RANDOM_STANDARD_NORMAL=RandomStandardNormal BUCKETIZE=Bucketize RANDOM_UNIFORM=RandomUniform MULTINOMIAL GELU \
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD=UnsortedSegmentProd \
    UNSORTED_SEGMENT_MAX=UnsortedSegmentMax \
    UNSORTED_SEGMENT_SUM=UnsortedSegmentSum ATAN2=Atan2 UNSORTED_SEGMENT_MIN=UnsortedSegmentMin SIGN=Sign BITCAST \
    BITWISE_XOR=BitwiseXor RIGHT_SHIFT=RightShift";

const COMPOSITE: i64 = 206;

fn rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    OPS.split(' ').map(|row| row.split_once('=').unwrap_or((row, "")))
}

pub fn name(code: i64) -> String {
    match usize::try_from(code).ok().and_then(|code| rows().nth(code)) {
        Some((name, _)) => name.to_owned(),
        None if code == COMPOSITE => "STABLEHLO_COMPOSITE".to_owned(),
        None => format!("number {code}"),
    }
}

/// Those of TensorFlow's op.
fn attributes(name: &str, op: &Op) -> Result<Vec<(&'static str, Attr)>> {
    let options = &op.options;
    let int = |name, field| options.int(field).map(|value| (name, Attr::Int(value)));
    let flag = |name, field| options.byte(field).map(|value| (name, Attr::Int(value.into())));
    let float = |name, field| options.number(field).map(|value| (name, Attr::Float(value)));
    match name {
        "BATCH_MATMUL" => vec![flag("adj_x", 0), flag("adj_y", 1)],
        "BUCKETIZE" => vec![Ok(("boundaries", Attr::List(options.numbers(0)?.into_iter().map(Attr::Float).collect())))],
        "CUMSUM" => vec![flag("exclusive", 0), flag("reverse", 1)],
        "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" => vec![int("block_size", 0)],
        "FAKE_QUANT" => vec![float("min", 0), float("max", 1), int("num_bits", 2), flag("narrow_range", 3)],
        "GATHER" => vec![int("batch_dims", 1)],
        "LEAKY_RELU" => vec![float("alpha", 0)],
        "LOCAL_RESPONSE_NORMALIZATION" => {
            vec![int("depth_radius", 0), float("bias", 1), float("alpha", 2), float("beta", 3)]
        }
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" => {
            vec![flag("keep_dims", 0)]
        }
        "MIRROR_PAD" => {
            vec![Ok(("mode", Attr::Text(if options.byte(0)? == 0 { "REFLECT" } else { "SYMMETRIC" }.into())))]
        }
        "NON_MAX_SUPPRESSION_V4" | "NON_MAX_SUPPRESSION_V5" => {
            ["pad_to_max_output_size", "always_limited"].map(|name| Ok((name, Attr::Int(1)))).to_vec()
        }
        "ONE_HOT" => vec![int("axis", 0)],
        "PACK" => vec![int("axis", 1)],
        "RANDOM_STANDARD_NORMAL" | "RANDOM_UNIFORM" => {
            let seed = |name, field| options.number(field).map(|value| (name, Attr::Int(value)));
            vec![seed("seed", 0), seed("seed2", 1)]
        }
        "RESIZE_BILINEAR" => vec![flag("align_corners", 2), flag("half_pixel_centers", 3)],
        "RESIZE_NEAREST_NEIGHBOR" => vec![flag("align_corners", 0), flag("half_pixel_centers", 1)],
        "REVERSE_SEQUENCE" => vec![int("seq_dim", 0), int("batch_dim", 1)],
        "SPLIT" | "SPLIT_V" => vec![int("num_split", 0)],
        "SQUEEZE" => {
            let axes = options.numbers::<i32>(0)?.into_iter().map(|axis| Attr::Int(axis.into()));
            vec![Ok(("squeeze_dims", Attr::List(axes.collect())))]
        }
        "STRIDED_SLICE" => {
            let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
            masks.into_iter().zip(0..).map(|(name, field)| int(name, field)).collect()
        }
        "UNPACK" => vec![int("num", 0), int("axis", 1)],
        _ => Vec::new(),
    }
    .into_iter()
    .collect()
}

pub fn apply<'a>(name: &str, op: &Op<'a>) -> Result<Vec<Value<'a>>> {
    let (builder, options) = (op.builder, &op.options);
    let call = Call::new(builder, &op.inputs, &attributes(name, op)?);
    let with = |inputs: Vec<Value<'a>>| Call { inputs, ..call.clone() };
    let binary = |onnx| call.operands().and_then(|[x, y]| activated(x.with(onnx, y), options.byte(0)?));
    Ok(vec![match name {
        "ADD" => binary("Add")?,
        "SUB" => binary("Sub")?,
        "MUL" => binary("Mul")?,
        "DIV" => binary("Div")?,
        "AVERAGE_POOL_2D" => layers::pool(op, call.only()?, "AveragePool")?,
        "MAX_POOL_2D" => layers::pool(op, call.only()?, "MaxPool")?,
        "CONCATENATION" => activated(builder.concat(&op.inputs, options.int(0)?), options.byte(1)?)?,
        "CONV_2D" => layers::conv(op, &call)?,
        "CONV_3D" => layers::conv_3d(op, &call)?,
        "CONV_3D_TRANSPOSE" => layers::transposed_3d(op, &call)?,
        "L2_POOL_2D" => layers::root_mean_square_pool(op, call.only()?)?,
        "DEPTHWISE_CONV_2D" => layers::depthwise(op, &call)?,
        "TRANSPOSE_CONV" => layers::transposed(op, &call)?,
        "custom op Convolution2DTransposeBias" => layers::mediapipe_transposed(op, &call)?,
        "custom op TFLite_Detection_PostProcess" => return detection::postprocess(op, &call),
        "custom op AudioSpectrogram" | "custom op Mfcc" => return custom::audio(&name["custom op ".len()..], op),
        _ if name.starts_with("custom op Flex") => return custom::flex(op),
        "BITCAST" => arithmetic::reinterpret(call.only()?, entry(&op.outputs, 0, "output")?.dtype()?)?,
        "FULLY_CONNECTED" => layers::dense(op, &call)?,
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => layers::long_short_term(op)?,
        "DYNAMIC_UPDATE_SLICE" => update_slice(call.operands()?)?,
        "EMBEDDING_LOOKUP" => call.operands().map(|[ids, table]| index::look_up(table, 0, ids))?,
        "GATHER" => return ops::apply("GatherV2", &with([&op.inputs[..], &[builder.int(options.int(0)?)]].concat())),
        "GELU" => arithmetic::gelu(call.only()?, options.byte(0)? != 0),
        "HARD_SWISH" => call.only()?.map("HardSwish"),
        "L2_NORMALIZATION" => call.only().map(|x| x / x.reduce("ReduceL2", &[-1], true).max(1e-6))?,
        "RELU_0_TO_1" => call.only()?.clip(0.0, 1.0),
        "RELU_N1_TO_1" => call.only()?.clip(-1.0, 1.0),
        "RESHAPE" => return ops::apply("Reshape", &with(vec![call.leading::<1>()?.0[0], new_shape(op)?])),
        "SOFTMAX" => match options.number::<f32>(0)? {
            1.0 => call.only()?.map("Softmax"),
            beta => (call.only()? * f64::from(beta)).map("Softmax"),
        },
        "STRIDED_SLICE" => {
            let [x, starts, ends, steps] = call.operands()?;
            let ends = if options.byte(5)? != 0 { starts + ends } else { ends };
            return ops::apply("StridedSlice", &with(vec![x, starts, ends, steps]));
        }
        _ => {
            return match rows().find(|&(key, same)| key == name && !same.is_empty()) {
                Some((_, same)) => ops::apply(same, &call),
                None if name.starts_with("custom") => unsupported(name),
                None => unsupported(format!("op {name}")),
            };
        }
    }])
}

/// An operand if that is a vector of i32, and else an option, in which old files write a scalar's shape as `[0]`.
fn new_shape<'a>(op: &Op<'a>) -> Result<Value<'a>> {
    let is_list = |shape: &&Value| shape.dtype() == DType::I32 && shape.sizes().is_none_or(|sizes| sizes.len() == 1);
    let sizes: Vec<i64> = op.options.numbers::<i32>(0)?.into_iter().map(i64::from).collect();
    Ok(op
        .inputs
        .get(1)
        .filter(is_list)
        .copied()
        .unwrap_or_else(|| op.builder.ints(if sizes == [0] { &[] } else { &sizes })))
}

/// The starts are moved so that the update fits. Each position reads the update where that covers it.
fn update_slice<'a>([x, mut update, starts]: [Value<'a>; 3]) -> Result<Value<'a>> {
    let (rank, mut covered) = (x.rank()?, x.builder.scalar(DType::Bool, 1.0));
    if update.rank()? != rank {
        return Err(damaged("its update has another rank than its operand"));
    }
    for axis in 0..rank {
        if x.size(axis).is_some() && x.size(axis) == update.size(axis) {
            continue;
        }
        let len = update.len(axis);
        let from = x.len(axis).range() - starts.i64().at(0, axis).min(x.len(axis) - len).max(0.0);
        let inside = from.greater(-1.0).with("And", from.less(len));
        covered = covered.with("And", inside.unsqueeze(&(1..rank - axis).collect::<Vec<_>>()));
        update = update.take(axis, from.only_if(inside, 0.0));
    }
    Ok(update.only_if(covered, x))
}
