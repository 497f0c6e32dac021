//! ONNX Runtime's own ops.

use tensorweft_graph::NormKind;

use super::{Operator, op};
use crate::onnx::composer::Composer;
use crate::onnx::node::Import::{Composed, Many, One};
use crate::onnx::ops::prelude::{MapOp, ReduceOp, add, less, mul, select, sigmoid};
use crate::onnx::ops::{
    experts, integer, microsoft, microsoft_attention, microsoft_quantised, pool, quantise, quantised_lstm, reduce,
};

pub const OPS: &[Operator] = &[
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
    op(
        "FusedGemm",
        "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
        One(microsoft::fused_gemm),
    ),
    op("FusedMatMul", "alpha transA transB transBatchA transBatchB", One(microsoft::fused_matmul)),
    op("GatherBlockQuantized", "bits block_size gather_axis quantize_axis", One(microsoft_quantised::gather_blocks)),
    op("Gelu", "", One(|cx| microsoft::gelu(cx, MapOp::Gelu))),
    op(
        "GroupQueryAttention",
        "causal do_rotary k_norm_epsilon k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads local_window_size num_heads \
         q_norm_epsilon qk_norm_epsilon qk_output=0 rotary_interleaved scale sliding_window_cache=0 smooth_softmax softcap \
         v_quant_type=NONE",
        Many(microsoft_attention::grouped),
    ),
    op("MatMulBnb4", "K N block_size quant_type training_mode transB", One(microsoft_quantised::matmul_bnb4)),
    op("MatMulIntegerToFloat", "", One(microsoft_quantised::matmul_to_float)),
    op("MatMulNBits", "K N accuracy_level bits block_size weight_prepacked=0", One(microsoft_quantised::matmul_n_bits)),
    op(
        "MoE",
        "activation_alpha activation_beta activation_type=relu|gelu|silu|swiglu|identity|relu2|geglu k \
         normalize_routing_weights swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer=0",
        One(experts::plain),
    ),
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
    op(
        "QMoE",
        "accuracy_level activation_alpha activation_beta activation_type=relu|gelu|silu|swiglu|identity|relu2|geglu \
         block_size expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k \
         normalize_routing_weights quant_type=int swiglu_fusion swiglu_limit swiglu_limit_after_activation \
         use_sparse_mixer=0 weights_prepacked",
        One(experts::quantised),
    ),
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
