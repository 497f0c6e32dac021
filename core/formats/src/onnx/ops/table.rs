//! The table of ops. To add one, write its function in the file of its family and give it a row.

use tensorweft_graph::{ListOp, NormKind};

use tensorweft_ops::math::Math;

use super::operator::Operator;
use super::prelude::{MapOp, ReduceOp, add, less, mul, select, sigmoid};
use super::{
    activation, attention, control, conv, create, elementwise, grid, index, integer, linear, linear_attention, loss,
    microsoft, microsoft_attention, microsoft_quantised, norm, pool, quantise, quantised_lstm, random, recurrent,
    reduce, resize, scatter, sequence, shape, signal, slice,
};
use crate::onnx::composer::Composer;
use crate::onnx::host_ops;
use crate::onnx::node::Import::{self, Composed, HostOp, Identity, If, List, Loop, Many, Map, One, Random};

const fn op(name: &'static str, attributes: &'static str, import: Import) -> Operator {
    Operator { name, attributes, import }
}

/// An op that a function over a [`Composer`] writes as several nodes.
macro_rules! composed {
    ($compose:path) => {
        Composed(|slots, node| Composer::expand(slots, node, $compose))
    };
}

pub const DOMAINS: [(&str, &[Operator]); 3] =
    [("ai.onnx", STANDARD), ("ai.onnx.preview", PREVIEW), ("com.microsoft", MICROSOFT)];

const STANDARD: &[Operator] = &[
    op("Abs", "", Map(MapOp::Abs)),
    op("Acos", "", One(|cx| elementwise::function(cx, Math::acos))),
    op("Acosh", "", One(|cx| elementwise::function(cx, Math::acosh))),
    op("Add", "", Map(MapOp::Add)),
    op("AffineGrid", "align_corners", One(grid::affine)),
    op("And", "", Map(MapOp::And)),
    op("ArgMax", "axis keepdims select_last_index", One(|cx| reduce::arg_extreme(cx, ReduceOp::Max))),
    op("ArgMin", "axis keepdims select_last_index", One(|cx| reduce::arg_extreme(cx, ReduceOp::Min))),
    op("Asin", "", One(|cx| elementwise::function(cx, Math::asin))),
    op("Asinh", "", One(|cx| elementwise::function(cx, Math::asinh))),
    op("Atan", "", One(|cx| elementwise::function(cx, Math::atan))),
    op("Atanh", "", One(|cx| elementwise::function(cx, Math::atanh))),
    op(
        "Attention",
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
        Many(attention::attention),
    ),
    op(
        "AveragePool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode count_include_pad dilations kernel_shape pads \
         strides",
        One(|cx| pool::average_pool(cx, cx.input(0)?)),
    ),
    op("BatchNormalization", "epsilon momentum spatial training_mode", Many(norm::batch)),
    op("Bernoulli", "dtype seed", Random(random::bernoulli)),
    op("BitCast", "to", One(elementwise::bit_cast)),
    op("BitShift", "direction=LEFT|RIGHT", One(elementwise::bit_shift)),
    op("BitwiseAnd", "", Map(MapOp::And)),
    op("BitwiseNot", "", Map(MapOp::Not)),
    op("BitwiseOr", "", Map(MapOp::Or)),
    op("BitwiseXor", "", Map(MapOp::Xor)),
    op("BlackmanWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[0.42, -0.5, 0.08]))),
    op("Cast", "round_mode=up|down|nearest saturate to", One(elementwise::cast_to)),
    op("CastLike", "round_mode=up|down|nearest saturate", One(elementwise::cast_like)),
    op("CausalConvWithState", "activation=none|silu|swish", Many(sequence::causal_conv)),
    op("Ceil", "", Map(MapOp::Ceil)),
    op("Celu", "alpha", One(activation::celu)),
    op("CenterCropPad", "axes", One(slice::center_crop_pad)),
    op("Clip", "max min", One(activation::clip)),
    op("Col2Im", "dilations pads strides", One(pool::col2im)),
    op("Compress", "axis", composed!(index::compress)),
    op("Concat", "axis", One(slice::concat)),
    op(
        "ConcatFromSequence",
        "axis new_axis",
        List(|given| Ok(ListOp::Concat { axis: given.required("axis")?, new_axis: given.get("new_axis", false)? })),
    ),
    op("Constant", "value value_float value_floats value_int value_ints", One(create::constant)),
    op("ConstantOfShape", "value", One(create::constant_of_shape)),
    op(
        "Conv",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations group kernel_shape pads strides",
        One(conv::conv),
    ),
    op(
        "ConvInteger",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations group kernel_shape pads strides",
        One(integer::conv),
    ),
    op(
        "ConvTranspose",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations group kernel_shape output_padding \
         output_shape pads strides",
        One(conv::conv_transpose),
    ),
    op("Cos", "", Map(MapOp::Cos)),
    op("Cosh", "", One(|cx| elementwise::function(cx, Math::cosh))),
    op("CumProd", "exclusive reverse", One(|cx| reduce::cumulative(cx, ReduceOp::Product))),
    op("CumSum", "exclusive reverse", One(|cx| reduce::cumulative(cx, ReduceOp::Sum))),
    op("DFT", "axis inverse onesided", One(signal::dft)),
    op("DeformConv", "dilations group kernel_shape offset_group pads strides", One(conv::deformable)),
    op("DepthToSpace", "blocksize mode=DCR|CRD", One(shape::depth_to_space)),
    op("DequantizeLinear", "axis block_size output_dtype", One(quantise::dequantise)),
    op("Det", "", HostOp(1, host_ops::determinant::determinant)),
    op("Div", "", Map(MapOp::Div)),
    op("Dropout", "ratio seed", composed!(random::dropout)),
    op("DynamicQuantizeLinear", "", Many(|cx| Ok(cx.graph.dynamic_quantise(cx.input(0)?)?.into()))),
    op("Einsum", "equation", One(linear::einsum)),
    op("Elu", "alpha", One(activation::elu)),
    op("Equal", "", Map(MapOp::Equal)),
    op("Erf", "", Map(MapOp::Erf)),
    op("Exp", "", Map(MapOp::Exp)),
    op("Expand", "", One(shape::expand)),
    op("EyeLike", "dtype k", One(create::eye_like)),
    op("Flatten", "axis", One(shape::flatten)),
    op("Floor", "", Map(MapOp::Floor)),
    op(
        "GRU",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional \
         hidden_size layout linear_before_reset",
        Many(recurrent::gru),
    ),
    op("Gather", "axis", One(index::gather)),
    op("GatherElements", "axis", One(index::gather_elements)),
    op("GatherND", "batch_dims", One(index::gather_nd)),
    op("Gelu", "approximate=none|tanh", One(activation::gelu)),
    op("Gemm", "alpha beta transA transB", One(linear::gemm)),
    op("GlobalAveragePool", "", One(|cx| reduce::global_pool(cx, cx.input(0)?, ReduceOp::Mean))),
    op("GlobalLpPool", "p", One(reduce::global_lp_pool)),
    op("GlobalMaxPool", "", One(|cx| reduce::global_pool(cx, cx.input(0)?, ReduceOp::Max))),
    op("Greater", "", One(|cx| elementwise::swapped(cx, MapOp::Less))),
    op("GreaterOrEqual", "", One(|cx| elementwise::swapped(cx, MapOp::LessEqual))),
    op(
        "GridSample",
        "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
        One(grid::sample),
    ),
    op("GroupNormalization", "epsilon num_groups stash_type", One(norm::group)),
    op("HammingWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[25.0 / 46.0, -21.0 / 46.0]))),
    op("HannWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[0.5, -0.5]))),
    op("HardSigmoid", "alpha beta", One(activation::hard_sigmoid)),
    op("HardSwish", "", One(activation::hard_swish)),
    op("Hardmax", "axis", One(norm::hardmax)),
    op("Identity", "", Identity),
    op("If", "else_branch then_branch", If),
    op("InstanceNormalization", "epsilon", One(norm::instance)),
    op("IsInf", "detect_negative detect_positive", One(elementwise::is_inf)),
    op("IsNaN", "", One(elementwise::is_not_a_number)),
    op("LRN", "alpha beta bias size", One(norm::local_response)),
    op(
        "LSTM",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional \
         hidden_size input_forget layout",
        Many(recurrent::lstm),
    ),
    op("LayerNormalization", "axis epsilon stash_type", Many(norm::layer)),
    op("LeakyRelu", "alpha", One(activation::leaky_relu)),
    op("Less", "", Map(MapOp::Less)),
    op("LessOrEqual", "", Map(MapOp::LessEqual)),
    op(
        "LinearAttention",
        "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta",
        composed!(linear_attention::linear_attention),
    ),
    op("Log", "", One(activation::logarithm)),
    op("LogSoftmax", "axis", One(norm::log_softmax)),
    op("Loop", "body", Loop),
    op("LpNormalization", "axis p", One(norm::lp)),
    op(
        "LpPool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode dilations kernel_shape p pads strides",
        One(pool::lp_pool),
    ),
    op("MatMul", "", One(linear::matmul)),
    op("MatMulInteger", "", One(integer::matmul)),
    op("Max", "", One(|cx| elementwise::variadic(cx, MapOp::Max))),
    op(
        "MaxPool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode dilations kernel_shape pads storage_order \
         strides",
        Many(pool::max_pool),
    ),
    op("MaxRoiPool", "pooled_shape spatial_scale", HostOp(2, host_ops::regions::max_pool)),
    op("MaxUnpool", "kernel_shape pads strides", One(pool::max_unpool)),
    op("Mean", "", One(elementwise::mean)),
    op("MeanVarianceNormalization", "axes", One(norm::mean_variance)),
    op("MelWeightMatrix", "output_datatype", One(signal::mel_weights)),
    op("Min", "", One(|cx| elementwise::variadic(cx, MapOp::Min))),
    op("Mish", "", One(activation::mish)),
    op("Mod", "fmod", One(elementwise::modulo)),
    op("Mul", "", Map(MapOp::Mul)),
    op("Multinomial", "dtype sample_size seed", Random(random::multinomial)),
    op("Neg", "", Map(MapOp::Neg)),
    op("NegativeLogLikelihoodLoss", "ignore_index reduction=none|sum|mean", One(loss::negative_log_likelihood)),
    op("NonMaxSuppression", "center_point_box", HostOp(5, host_ops::suppress::non_maximum)),
    op("NonZero", "", HostOp(1, host_ops::select::non_zero)),
    op("Not", "", Map(MapOp::Not)),
    op("OneHot", "axis", One(create::one_hot)),
    op("Optional", "type", List(|_| Ok(ListOp::Wrap))),
    op("OptionalGetElement", "", List(|_| Ok(ListOp::Unwrap))),
    op("OptionalHasElement", "", List(|_| Ok(ListOp::IsPresent))),
    op("Or", "", Map(MapOp::Or)),
    op("PRelu", "", One(activation::prelu)),
    op("Pad", "mode=constant|edge|reflect|wrap pads value", One(slice::pad)),
    op("Pow", "", One(elementwise::power)),
    op(
        "QLinearConv",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations group kernel_shape pads strides",
        One(integer::linear_conv),
    ),
    op("QLinearMatMul", "", One(integer::linear_matmul)),
    op("QuantizeLinear", "axis block_size output_dtype precision saturate", One(quantise::quantise)),
    op("RMSNormalization", "axis epsilon stash_type", One(norm::rms)),
    op(
        "RNN",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional \
         hidden_size layout",
        Many(recurrent::rnn),
    ),
    op("RandomNormal", "dtype mean scale seed shape", Random(random::normal)),
    op("RandomNormalLike", "dtype mean scale seed", Random(random::normal)),
    op("RandomUniform", "dtype high low seed shape", Random(random::uniform)),
    op("RandomUniformLike", "dtype high low seed", Random(random::uniform)),
    op("Range", "stash_type", One(create::range)),
    op("Reciprocal", "", One(elementwise::reciprocal)),
    op("ReduceL1", "axes keepdims noop_with_empty_axes", One(reduce::l1)),
    op("ReduceL2", "axes keepdims noop_with_empty_axes", One(reduce::l2)),
    op("ReduceLogSum", "axes keepdims noop_with_empty_axes", One(reduce::log_sum)),
    op("ReduceLogSumExp", "axes keepdims noop_with_empty_axes", One(reduce::log_sum_exp)),
    op("ReduceMax", "axes keepdims noop_with_empty_axes", One(|cx| reduce::plain(cx, ReduceOp::Max))),
    op("ReduceMean", "axes keepdims noop_with_empty_axes", One(reduce::mean)),
    op("ReduceMin", "axes keepdims noop_with_empty_axes", One(|cx| reduce::plain(cx, ReduceOp::Min))),
    op("ReduceProd", "axes keepdims noop_with_empty_axes", One(|cx| reduce::plain(cx, ReduceOp::Product))),
    op("ReduceSum", "axes keepdims noop_with_empty_axes", One(|cx| reduce::plain(cx, ReduceOp::Sum))),
    op("ReduceSumSquare", "axes keepdims noop_with_empty_axes", One(reduce::sum_square)),
    op("Relu", "", One(activation::relu)),
    op("Reshape", "allowzero", One(shape::reshape)),
    op(
        "Resize",
        "antialias axes \
         coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize \
         cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|bilinear|cubic \
         nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
        One(resize::resize),
    ),
    op("ReverseSequence", "batch_axis time_axis", One(sequence::reverse)),
    op(
        "RoiAlign",
        "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width \
         sampling_ratio spatial_scale",
        composed!(grid::align_regions),
    ),
    op("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", One(attention::rotary_embedding)),
    op("Round", "", Map(MapOp::Round)),
    op("STFT", "onesided", One(signal::stft)),
    op(
        "Scan",
        "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
         scan_output_directions",
        composed!(control::scan),
    ),
    op("Scatter", "axis", One(scatter::elements)),
    op("ScatterElements", "axis reduction=none|add|mul|max|min", One(scatter::elements)),
    op("ScatterND", "reduction=none|add|mul|max|min", One(scatter::nd)),
    op("Selu", "alpha gamma", One(activation::selu)),
    op("SequenceAt", "", List(|_| Ok(ListOp::At))),
    op("SequenceConstruct", "", List(|_| Ok(ListOp::Collect))),
    op("SequenceEmpty", "dtype", List(|_| Ok(ListOp::Collect))),
    op("SequenceErase", "", List(|_| Ok(ListOp::Erase))),
    op("SequenceInsert", "", List(|_| Ok(ListOp::Insert))),
    op("SequenceLength", "", List(|_| Ok(ListOp::Length))),
    op("SequenceMap", "body", composed!(control::sequence_map)),
    op("Shape", "end start", One(shape::shape)),
    op("Shrink", "bias lambd", One(activation::shrink)),
    op("Sigmoid", "", Map(MapOp::Sigmoid)),
    op("Sign", "", Map(MapOp::Sign)),
    op("SimplifiedLayerNormalization", "axis epsilon stash_type", One(norm::rms)),
    op("Sin", "", Map(MapOp::Sin)),
    op("Sinh", "", One(|cx| elementwise::function(cx, Math::sinh))),
    op("Size", "", One(shape::size)),
    op("Slice", "axes ends starts", One(slice::slice)),
    op("Softmax", "axis", One(|cx| norm::softmax(cx, cx.input(0)?))),
    op("SoftmaxCrossEntropyLoss", "ignore_index reduction=none|sum|mean", Many(loss::softmax_cross_entropy)),
    op("Softplus", "", One(activation::softplus)),
    op("Softsign", "", One(activation::softsign)),
    op("SpaceToDepth", "blocksize", One(shape::space_to_depth)),
    op("Split", "axis num_outputs split", Many(slice::split)),
    op(
        "SplitToSequence",
        "axis keepdims",
        List(|given| Ok(ListOp::Split { axis: given.get("axis", 0)?, keep_axis: given.get("keepdims", true)? })),
    ),
    op("Sqrt", "", Map(MapOp::Sqrt)),
    op("Squeeze", "axes", One(shape::squeeze)),
    op("Sub", "", Map(MapOp::Sub)),
    op("Sum", "", One(|cx| elementwise::variadic(cx, MapOp::Add))),
    op("Swish", "alpha", One(activation::swish)),
    op("Tan", "", One(|cx| elementwise::function(cx, Math::tan))),
    op("Tanh", "", Map(MapOp::Tanh)),
    op("TensorScatter", "axis mode=linear|circular", One(sequence::tensor_scatter)),
    op(
        "TfIdfVectorizer",
        "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts ngram_indexes \
         pool_int64s weights",
        HostOp(1, host_ops::ngrams::tf_idf),
    ),
    op("ThresholdedRelu", "alpha", One(activation::thresholded_relu)),
    op("Tile", "", One(shape::tile)),
    op("TopK", "axis k largest sorted", Many(scatter::top_k)),
    op("Transpose", "perm", One(shape::transpose)),
    op("Trilu", "upper", One(create::trilu)),
    op("Unique", "axis sorted", HostOp(1, host_ops::select::unique)),
    op("Unsqueeze", "axes", One(shape::unsqueeze)),
    op("Upsample", "mode=nearest|linear|bilinear scales", One(resize::resize)),
    op("Where", "", Map(MapOp::Select)),
    op("Xor", "", Map(MapOp::Xor)),
];

const PREVIEW: &[Operator] =
    &[op("FlexAttention", "prob_mod scale score_mod softmax_precision", composed!(attention::flexible))];

const MICROSOFT: &[Operator] = &[
    op(
        "Attention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes \
         rotary_embedding_dim scale unidirectional",
        Many(microsoft_attention::packed),
    ),
    op("BiasGelu", "", One(|cx| microsoft::gelu(cx, MapOp::Gelu))),
    op("DequantizeLinear", "axis", One(quantise::dequantise)),
    op(
        "DynamicQuantizeLSTM",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size \
         input_forget",
        composed!(quantised_lstm::lstm),
    ),
    op("DynamicQuantizeMatMul", "", One(microsoft_quantised::dynamic_matmul)),
    op("EmbedLayerNormalization", "epsilon mask_index_type", Many(microsoft::embed_norm)),
    op("FastGelu", "", One(|cx| microsoft::gelu(cx, MapOp::GeluTanh))),
    op(
        "FusedConv",
        "activation activation_params auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| dilations group kernel_shape pads \
         strides",
        One(microsoft::fused_conv),
    ),
    op("FusedGemm", "activation activation_alpha activation_beta alpha beta transA transB", One(microsoft::fused_gemm)),
    op("FusedMatMul", "alpha transA transB transBatchA transBatchB", One(microsoft::fused_matmul)),
    op("GatherBlockQuantized", "bits block_size gather_axis quantize_axis", One(microsoft_quantised::gather_blocks)),
    op("Gelu", "", One(|cx| microsoft::gelu(cx, MapOp::Gelu))),
    op(
        "GroupQueryAttention",
        "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap",
        Many(microsoft_attention::grouped),
    ),
    op("MatMulIntegerToFloat", "", One(microsoft_quantised::matmul_to_float)),
    op("MatMulNBits", "K N accuracy_level bits block_size weight_prepacked", One(microsoft_quantised::matmul_n_bits)),
    op("MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", Many(microsoft_attention::multi_head)),
    op(
        "QAttention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
        Many(microsoft_attention::quantised_packed),
    ),
    op("QGemm", "alpha transA transB", One(microsoft_quantised::gemm)),
    op("QLinearAdd", "", One(|cx| integer::through_floats(cx, |_, [a, b]| Ok(add(a, b))))),
    op(
        "QLinearAveragePool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode channels_last count_include_pad kernel_shape \
         pads strides",
        One(|cx| microsoft_quantised::pool(cx, pool::average_pool)),
    ),
    op("QLinearConcat", "axis", One(microsoft_quantised::concat)),
    op(
        "QLinearGlobalAveragePool",
        "channels_last",
        One(|cx| microsoft_quantised::pool(cx, |cx, x| reduce::global_pool(cx, x, ReduceOp::Mean))),
    ),
    op(
        "QLinearLeakyRelu",
        "alpha",
        One(|cx| integer::through_floats(cx, |cx, [x]| Ok(select(less(x, 0.0), mul(x, cx.get("alpha", 0.01)?), x)))),
    ),
    op("QLinearMul", "", One(|cx| integer::through_floats(cx, |_, [a, b]| Ok(mul(a, b))))),
    op("QLinearSigmoid", "", One(|cx| integer::through_floats(cx, |_, [x]| Ok(sigmoid(x))))),
    op("QLinearSoftmax", "axis opset", One(microsoft_quantised::softmax)),
    op("QLinearWhere", "", One(microsoft_quantised::choose)),
    op("QuantizeLinear", "axis", One(quantise::quantise)),
    op("QuickGelu", "alpha", One(microsoft::quick_gelu)),
    op(
        "RotaryEmbedding",
        "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
        One(microsoft_attention::rotary_embedding),
    ),
    op("SkipLayerNormalization", "epsilon", Many(|cx| microsoft::skip_norm(cx, NormKind::Layer))),
    op("SkipSimplifiedLayerNormalization", "epsilon", Many(|cx| microsoft::skip_norm(cx, NormKind::Rms))),
];
