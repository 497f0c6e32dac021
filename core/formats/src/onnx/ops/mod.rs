//! The table of ops. To add one, write its function in the file of its family and give it a row.

mod activation;
mod arc;
mod attention;
mod conv;
mod create;
mod einsum;
mod elementwise;
mod grid;
mod index;
mod linear;
mod loss;
mod microsoft;
mod norm;
mod quantise;
mod reduce;
mod resize;
mod sequence;
mod shape;
mod signal;
mod slice;

use tensorweft_graph::{MapOp, ReduceOp, Value};

use super::context::Context;
use super::import::Step;

/// How a node becomes graph ops.
#[derive(Clone, Copy)]
pub enum Import {
    /// One map over the inputs.
    Map(MapOp),
    One(fn(&mut Context) -> Step<Value>),
    /// Optional outputs may be left off the end.
    Many(fn(&mut Context) -> Step<Vec<Value>>),
}

impl Import {
    pub fn run(self, cx: &mut Context) -> Step<Vec<Value>> {
        match self {
            Self::Map(op) => Ok(vec![elementwise::map(cx, op)?]),
            Self::One(import) => Ok(vec![import(cx)?]),
            Self::Many(import) => import(cx),
        }
    }
}

/// The import of an op of the standard domain.
pub fn find(op_type: &str) -> Option<Import> {
    use Import::{Many, Map, One};
    Some(match op_type {
        "Abs" => Map(MapOp::Abs),
        "Acos" => One(arc::acos),
        "Acosh" => One(elementwise::acosh),
        "Add" => Map(MapOp::Add),
        "AffineGrid" => One(grid::affine),
        "And" | "BitwiseAnd" => Map(MapOp::And),
        "ArgMax" => One(|cx| reduce::arg_extreme(cx, ReduceOp::Max)),
        "ArgMin" => One(|cx| reduce::arg_extreme(cx, ReduceOp::Min)),
        "Asin" => One(arc::asin),
        "Asinh" => One(elementwise::asinh),
        "Atan" => One(arc::atan),
        "Atanh" => One(elementwise::atanh),
        "Attention" => Many(attention::attention),
        "AveragePool" => One(conv::average_pool),
        "BatchNormalization" => One(norm::batch),
        "BitShift" => One(elementwise::bit_shift),
        "BlackmanWindow" => One(|cx| signal::cosine_window(cx, &[0.42, -0.5, 0.08])),
        "Cast" => One(elementwise::cast_to),
        "CastLike" => One(elementwise::cast_like),
        "CausalConvWithState" => Many(sequence::causal_conv),
        "Ceil" => Map(MapOp::Ceil),
        "Celu" => One(activation::celu),
        "CenterCropPad" => One(slice::center_crop_pad),
        "Clip" => One(activation::clip),
        "Col2Im" => One(conv::col2im),
        "Concat" => One(slice::concat),
        "Constant" => One(create::constant),
        "ConstantOfShape" => One(create::constant_of_shape),
        "Conv" => One(conv::conv),
        "ConvTranspose" => One(conv::conv_transpose),
        "Cos" => Map(MapOp::Cos),
        "Cosh" => One(elementwise::cosh),
        "CumProd" => One(|cx| reduce::cumulative(cx, ReduceOp::Product)),
        "CumSum" => One(|cx| reduce::cumulative(cx, ReduceOp::Sum)),
        "DFT" => One(signal::dft),
        "DepthToSpace" => One(shape::depth_to_space),
        "DequantizeLinear" => One(quantise::dequantise),
        "Div" => Map(MapOp::Div),
        "Dropout" => Many(activation::dropout),
        "DynamicQuantizeLinear" => Many(quantise::dynamic_quantise),
        "Einsum" => One(einsum::einsum),
        "Elu" => One(activation::elu),
        "Equal" => Map(MapOp::Equal),
        "Erf" => Map(MapOp::Erf),
        "Exp" => Map(MapOp::Exp),
        "Expand" => One(shape::expand),
        "EyeLike" => One(create::eye_like),
        "Flatten" => One(shape::flatten),
        "Floor" => Map(MapOp::Floor),
        "Gather" => One(index::gather),
        "GatherElements" => One(index::gather_elements),
        "GatherND" => One(index::gather_nd),
        "Gelu" => One(activation::gelu),
        "Gemm" => One(linear::gemm),
        "GlobalAveragePool" => One(|cx| reduce::global_pool(cx, ReduceOp::Mean)),
        "GlobalLpPool" => One(reduce::global_lp_pool),
        "GlobalMaxPool" => One(|cx| reduce::global_pool(cx, ReduceOp::Max)),
        "Greater" => One(|cx| elementwise::swapped(cx, MapOp::Less)),
        "GreaterOrEqual" => One(|cx| elementwise::swapped(cx, MapOp::LessEqual)),
        "GridSample" => One(grid::sample),
        "GroupNormalization" => One(norm::group),
        "HammingWindow" => One(|cx| signal::cosine_window(cx, &[25.0 / 46.0, -21.0 / 46.0])),
        "HannWindow" => One(|cx| signal::cosine_window(cx, &[0.5, -0.5])),
        "HardSigmoid" => One(activation::hard_sigmoid),
        "HardSwish" => One(activation::hard_swish),
        "Hardmax" => One(norm::hardmax),
        "Identity" => One(|cx| cx.input(0)),
        "InstanceNormalization" => One(norm::instance),
        "IsInf" => One(elementwise::is_inf),
        "IsNaN" => Map(MapOp::IsNan),
        "LRN" => One(norm::local_response),
        "LayerNormalization" => Many(norm::layer),
        "LeakyRelu" => One(activation::leaky_relu),
        "Less" => Map(MapOp::Less),
        "LessOrEqual" => Map(MapOp::LessEqual),
        "Log" => Map(MapOp::Log),
        "LogSoftmax" => One(norm::log_softmax),
        "LpNormalization" => One(norm::lp),
        "LpPool" => One(conv::lp_pool),
        "MatMul" => One(linear::matmul),
        "MatMulInteger" => One(quantise::matmul_integer),
        "Max" => One(|cx| elementwise::variadic(cx, MapOp::Max)),
        "MaxPool" => One(conv::max_pool),
        "Mean" => One(elementwise::mean),
        "MeanVarianceNormalization" => One(norm::mean_variance),
        "MelWeightMatrix" => One(signal::mel_weights),
        "Min" => One(|cx| elementwise::variadic(cx, MapOp::Min)),
        "Mish" => One(activation::mish),
        "Mod" => One(elementwise::modulo),
        "Mul" => Map(MapOp::Mul),
        "Neg" => Map(MapOp::Neg),
        "NegativeLogLikelihoodLoss" => One(loss::negative_log_likelihood),
        "Not" | "BitwiseNot" => Map(MapOp::Not),
        "OneHot" => One(create::one_hot),
        "Or" | "BitwiseOr" => Map(MapOp::Or),
        "PRelu" => One(activation::prelu),
        "Pad" => One(slice::pad),
        "Pow" => One(elementwise::power),
        "QLinearMatMul" => One(quantise::matmul),
        "QuantizeLinear" => One(quantise::quantise),
        "RMSNormalization" | "SimplifiedLayerNormalization" => One(norm::rms),
        "Range" => One(create::range),
        "Reciprocal" => One(elementwise::reciprocal),
        "ReduceL1" => One(reduce::l1),
        "ReduceL2" => One(reduce::l2),
        "ReduceLogSum" => One(reduce::log_sum),
        "ReduceLogSumExp" => One(reduce::log_sum_exp),
        "ReduceMax" => One(|cx| reduce::plain(cx, ReduceOp::Max)),
        "ReduceMean" => One(reduce::mean),
        "ReduceMin" => One(|cx| reduce::plain(cx, ReduceOp::Min)),
        "ReduceProd" => One(|cx| reduce::plain(cx, ReduceOp::Product)),
        "ReduceSum" => One(|cx| reduce::plain(cx, ReduceOp::Sum)),
        "ReduceSumSquare" => One(reduce::sum_square),
        "Relu" => One(activation::relu),
        "Reshape" => One(shape::reshape),
        "Resize" | "Upsample" => One(resize::resize),
        "ReverseSequence" => One(sequence::reverse),
        "RotaryEmbedding" => One(attention::rotary_embedding),
        "Round" => Map(MapOp::Round),
        "STFT" => One(signal::stft),
        "Selu" => One(activation::selu),
        "Shape" => One(shape::shape),
        "Shrink" => One(activation::shrink),
        "Sigmoid" => Map(MapOp::Sigmoid),
        "Sign" => Map(MapOp::Sign),
        "Sin" => Map(MapOp::Sin),
        "Sinh" => One(elementwise::sinh),
        "Size" => One(shape::size),
        "Slice" => One(slice::slice),
        "Softmax" => One(norm::softmax),
        "SoftmaxCrossEntropyLoss" => Many(loss::softmax_cross_entropy),
        "Softplus" => One(activation::softplus),
        "Softsign" => One(activation::softsign),
        "SpaceToDepth" => One(shape::space_to_depth),
        "Split" => Many(slice::split),
        "Sqrt" => Map(MapOp::Sqrt),
        "Squeeze" => One(shape::squeeze),
        "Sub" => Map(MapOp::Sub),
        "Sum" => One(|cx| elementwise::variadic(cx, MapOp::Add)),
        "Swish" => One(activation::swish),
        "Tan" => One(elementwise::tan),
        "Tanh" => Map(MapOp::Tanh),
        "TensorScatter" => One(sequence::tensor_scatter),
        "ThresholdedRelu" => One(activation::thresholded_relu),
        "Tile" => One(shape::tile),
        "Transpose" => One(shape::transpose),
        "Trilu" => One(create::trilu),
        "Unsqueeze" => One(shape::unsqueeze),
        "Where" => Map(MapOp::Select),
        "Xor" | "BitwiseXor" => Map(MapOp::Xor),
        _ => return None,
    })
}

/// The import of an op of another domain.
pub fn find_in(domain: &str, op_type: &str) -> Option<Import> {
    microsoft::find(op_type).filter(|_| domain == "com.microsoft")
}

/// What every family uses.
mod prelude {
    pub use tensorweft_graph::{DType, Dim, List, MapOp, Op, ReduceOp, Value};

    pub use crate::onnx::context::{Context, axes_of, axis_of, invalid, known, unsupported};
    pub use crate::onnx::formula::*;
    pub use crate::onnx::import::Step;
}
