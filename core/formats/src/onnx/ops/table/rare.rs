//! The other standard ops.

use tensorweft_graph::ListOp;

use super::{Operator, op};
use crate::onnx::composer::Composer;
use crate::onnx::host_ops;
use crate::onnx::node::Import::{Composed, HostOp, If, List, Loop, Many, One, Random};
use crate::onnx::ops::prelude::ReduceOp;
use crate::onnx::ops::{
    activation, attention, control, conv, create, elementwise, grid, index, linear, linear_attention, loss, norm, pool,
    random, recurrent, reduce, scatter, sequence, signal, slice,
};

pub const OPS: &[Operator] = &[
    op("AffineGrid", "align_corners", One(grid::affine)),
    op(
        "Attention",
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap \
         softmax_precision",
        Many(attention::attention),
    ),
    op("Bernoulli", "dtype seed", Random(random::bernoulli)),
    op("BitCast", "to", One(elementwise::bit_cast)),
    op("BitShift", "direction=LEFT|RIGHT", One(elementwise::bit_shift)),
    op("BlackmanWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[0.42, -0.5, 0.08]))),
    op("CausalConvWithState", "activation=none|silu|swish", Many(sequence::causal_conv)),
    op("CenterCropPad", "axes", One(slice::center_crop_pad)),
    op("Col2Im", "dilations pads strides", One(pool::col2im)),
    op("Compress", "axis", composed!(index::compress)),
    op(
        "ConcatFromSequence",
        "axis new_axis",
        List(|given| Ok(ListOp::Concat { axis: given.required("axis")?, new_axis: given.get("new_axis", false)? })),
    ),
    op("CumProd", "exclusive reverse", One(|cx| reduce::cumulative(cx, ReduceOp::Product))),
    op("DFT", "axis inverse onesided", One(signal::dft)),
    op("DeformConv", "dilations group kernel_shape offset_group pads strides", One(conv::deformable)),
    op("Det", "", HostOp(1, host_ops::determinant::determinant)),
    op("Dropout", "ratio seed", composed!(random::dropout)),
    op("Einsum", "equation", One(linear::einsum)),
    op("EyeLike", "dtype k", One(create::eye_like)),
    op(
        "GRU",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional \
         hidden_size layout linear_before_reset",
        Many(recurrent::gru),
    ),
    op("GlobalLpPool", "p", One(reduce::global_lp_pool)),
    op(
        "GridSample",
        "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
        One(grid::sample),
    ),
    op("HammingWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[25.0 / 46.0, -21.0 / 46.0]))),
    op("HannWindow", "output_datatype periodic", One(|cx| signal::cosine_window(cx, &[0.5, -0.5]))),
    op("Hardmax", "axis", One(norm::hardmax)),
    op("If", "else_branch then_branch", If),
    op("LRN", "alpha beta bias size", One(norm::local_response)),
    op(
        "LSTM",
        "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional \
         hidden_size input_forget layout",
        Many(recurrent::lstm),
    ),
    op(
        "LinearAttention",
        "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta",
        composed!(linear_attention::linear_attention),
    ),
    op("Loop", "body", Loop),
    op(
        "LpPool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER| ceil_mode dilations kernel_shape p pads strides",
        One(pool::lp_pool),
    ),
    op("MaxRoiPool", "pooled_shape spatial_scale", HostOp(2, host_ops::regions::max_pool)),
    op("MaxUnpool", "kernel_shape pads strides", One(pool::max_unpool)),
    op("MeanVarianceNormalization", "axes", One(norm::mean_variance)),
    op("MelWeightMatrix", "output_datatype", One(signal::mel_weights)),
    op("Multinomial", "dtype sample_size seed", Random(random::multinomial)),
    op("NegativeLogLikelihoodLoss", "ignore_index reduction=none|sum|mean", One(loss::negative_log_likelihood)),
    op("NonMaxSuppression", "center_point_box", HostOp(5, host_ops::suppress::non_maximum)),
    op("NonZero", "", HostOp(1, host_ops::select::non_zero)),
    op("Optional", "type", List(|_| Ok(ListOp::Wrap))),
    op("OptionalGetElement", "", List(|_| Ok(ListOp::Unwrap))),
    op("OptionalHasElement", "", List(|_| Ok(ListOp::IsPresent))),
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
    op("ReverseSequence", "batch_axis time_axis", One(sequence::reverse)),
    op(
        "RoiAlign",
        "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width \
         sampling_ratio spatial_scale",
        composed!(grid::align_regions),
    ),
    op("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", One(attention::rotary_embedding)),
    op("STFT", "onesided", One(signal::stft)),
    op(
        "Scan",
        "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
         scan_output_directions",
        composed!(control::scan),
    ),
    op("Scatter", "axis", One(scatter::elements)),
    op("ScatterElements", "axis reduction=none|add|mul|max|min", One(scatter::elements)),
    op("SequenceAt", "", List(|_| Ok(ListOp::At))),
    op("SequenceConstruct", "", List(|_| Ok(ListOp::Collect))),
    op("SequenceEmpty", "dtype", List(|_| Ok(ListOp::Collect))),
    op("SequenceErase", "", List(|_| Ok(ListOp::Erase))),
    op("SequenceInsert", "", List(|_| Ok(ListOp::Insert))),
    op("SequenceLength", "", List(|_| Ok(ListOp::Length))),
    op("SequenceMap", "body", composed!(control::sequence_map)),
    op("SoftmaxCrossEntropyLoss", "ignore_index reduction=none|sum|mean", Many(loss::softmax_cross_entropy)),
    op(
        "SplitToSequence",
        "axis keepdims",
        List(|given| Ok(ListOp::Split { axis: given.get("axis", 0)?, keep_axis: given.get("keepdims", true)? })),
    ),
    op("SwiGLU", "alpha", One(activation::swiglu)),
    op("TensorScatter", "axis mode=linear|circular", One(sequence::tensor_scatter)),
    op(
        "TfIdfVectorizer",
        "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts ngram_indexes \
         pool_int64s weights",
        HostOp(1, host_ops::ngrams::tf_idf),
    ),
    op("TopK", "axis k largest sorted", Many(scatter::top_k)),
    op("Unique", "axis sorted", HostOp(1, host_ops::select::unique)),
];

pub const PREVIEW: &[Operator] =
    &[op("FlexAttention", "prob_mod scale score_mod softmax_precision", composed!(attention::flexible))];
