//! What a file may say, and a translator may leave unread, because no prediction depends on it.
//!
//! Each reader notes the attributes, settings and arguments that it has consumed, and refuses any other that is not
//! null or listed here.

/// Each row has some ops or classes, or `*` for all, and then their names, both between spaces.
pub struct Harmless(&'static [(&'static str, &'static str)]);

impl Harmless {
    /// An owner or a name in a row may end or start with `*`, for any text.
    pub fn has(&self, owner: &str, name: &str) -> bool {
        self.0.iter().any(|(owners, names)| lists(owners, owner) && lists(names, name))
    }
}

fn lists(patterns: &str, word: &str) -> bool {
    patterns.split(' ').any(|pattern| match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(start), _) => word.starts_with(start),
        (_, Some(end)) => word.ends_with(end),
        _ => word == pattern,
    })
}

/// Of the nodes of a graph.
pub const ATTRIBUTES: Harmless = Harmless(&[
    // Notes of TensorFlow's own tools.
    ("*", "_*"),
    // The number, the dtypes and the shapes of operands, which the operands tell.
    ("*", "N T TArgs TI T_threshold Ta Taxis Tb Tblock_shape Tcond Tcrops Tdim Tidx Tin Tindex Tindices Tk Tlen"),
    ("*", "Tmultiples Tnumsegments Toutput_types Tpaddings Tparams Tperm Tsegmentids Tshape Tshift"),
    ("Cast", "SrcT"),
    ("Slice StridedSlice", "Index"),
    ("Fill", "index_type"),
    ("FusedBatchNorm*", "U"),
    ("Angle Complex ComplexAbs Imag Real RandomUniformInt", "Tout"),
    ("*FFT RFFT2D", "Tcomplex Treal"),
    ("Const PlaceholderWithDefault ReadVariableOp ResourceGather* TensorArrayGatherV3 TensorArrayReadV3", "dtype"),
    ("PlaceholderWithDefault", "shape"),
    ("EmptyTensorList TensorList*", "element_dtype shape_type"),
    ("TensorListStack", "num_elements"),
    ("TensorArrayGatherV3 TensorListConcatV2", "element_shape"),
    ("*Case *If *PartitionedCall *While", "Tout output_shapes"),
    ("_Fused* FusedDepthwiseConv2dNative", "num_args num_host_args"),
    // Where and how to run it.
    ("*PartitionedCall", "config config_proto executor_type"),
    ("Enter *While", "is_constant parallel_iterations"),
    ("VarHandleOp Variable VariableV2", "allowed_devices container debug_name dtype shape shared_name"),
    ("TensorArrayV3", "clear_after_read identical_element_shapes tensor_array_name"),
    ("Conv* _Fused* *Conv2dNative", "use_cudnn_on_gpu"),
    // For gradients and for training.
    ("BatchMatMul* MatMul _FusedMatMul", "grad_a grad_b grad_x grad_y"),
    ("SparseSegment*", "sparse_gradient"),
    ("FusedBatchNorm*", "exponential_avg_factor"),
    ("PreventGradient", "message"),
    // For forms of the op that are refused: a fused batch norm, other diagonals, the mode SCALED.
    ("_Fused* FusedDepthwiseConv2dNative", "epsilon"),
    ("Matrix*", "align"),
    ("Dequantize", "narrow_range"),
    // Freedoms that are not taken: indices are checked, shapes must broadcast, and the results are sorted.
    ("Gather ResourceGather SparseToDense", "validate_indices"),
    ("Equal NotEqual", "incompatible_shape_error"),
    ("TopKV2", "sorted"),
    ("Assert", "summarize"),
]);

/// Of Keras' layers, cells and models.
pub const SETTINGS: Harmless = Harmless(&[
    ("*", "name"),
    // For building and for training.
    ("*", "trainable autocast rng_type seed *_constraint *_initializer *_regularizer"),
    ("*", "batch_input_shape build_input_shape input_dim input_dtype input_length input_shape"),
    ("*Attention *RNN GRU LSTM *Cell ConvLSTM*", "dropout recurrent_dropout unit_forget_bias"),
    ("BatchNormalization*", "momentum renorm_clipping renorm_momentum synchronized virtual_batch_size"),
    ("InputLayer", "optional"),
    ("Dense Embedding *RNN GRU LSTM", "init inner_init"),
    ("LayerScale StochasticDepth", "drop_path_rate init_values projection_dim"),
    // The operand tells these.
    ("Unstack", "num"),
    ("ConvertToTensor", "ragged sparse"),
    // Freedoms that are not taken.
    ("Moments TopK", "is_stable sorted synchronized"),
    // The weights tell these. An archive has LoRA's merged with the others.
    ("Dense Embedding *RNN GRU LSTM *Cell", "bias output_dim units"),
    ("Conv* DepthwiseConv* SeparableConv*", "depth_multiplier filters kernel_size"),
    ("Conv* Dense EinsumDense Embedding", "lora_alpha lora_rank"),
    ("*Attention", "key_shape num_heads num_query_heads output_shape query_shape value_dim value_shape"),
    ("EinsumDense", "output_shape"),
    ("PReLU", "shared_axes"),
    ("STFTSpectrogram", "fft_length frame_length periodic scaling window"),
    // Keras 2 writes this for convs that never use it.
    ("*Transpose DepthwiseConv* SeparableConv*", "groups"),
    // Which kernels to use.
    ("*RNN GRU LSTM *Cell ConvLSTM*", "enable_caching_device implementation use_cudnn"),
    ("*Attention", "flash_attention softmax_robust_masking"),
    // For bounding boxes, which are refused, and for padding, where there is none.
    ("CenterCrop Resize Resizing", "bounding_box_format fill_mode fill_value"),
]);

/// Of the operations between Keras' layers, by the names that `operation` gives them.
pub const ARGUMENTS: Harmless = Harmless(&[
    ("*", "name"),
    ("matmul", "a_is_sparse b_is_sparse grad_a grad_b"),
    ("einsum oneslike zeroslike", "optimize"),
    ("converttotensor", "dtype_hint"),
    ("gather", "validate_indices"),
    // The operand tells the count, and is real.
    ("split unstack", "num"),
    ("transpose", "conjugate"),
]);

/// Of TFLite's ops, by the numbers of the fields of their options.
pub const OPTIONS: Harmless = Harmless(&[
    // The dtypes and the number of operands, which the tensors tell.
    ("ARG_MAX ARG_MIN CAST PACK SHAPE UNIQUE", "0"),
    ("CAST", "1"),
    ("CONV_2D", "6"),
    ("FULLY_CONNECTED TRANSPOSE_CONV", "4"),
    // A size that an operand has replaced.
    ("RESIZE_BILINEAR", "0 1"),
    // How to round activations, which stay floats here, and the scales of 16-bit sums.
    ("BATCH_MATMUL", "2"),
    ("FULLY_CONNECTED", "3"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "4"),
    ("ADD SUB", "1"),
    // The limit of a projection, which is refused.
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "2"),
    // Whether to check indices.
    ("SPARSE_TO_DENSE", "0"),
    // Variables, which no output may be made from.
    ("CALL_ONCE VAR_HANDLE", "0"),
    // Its subgraph says all that it does.
    ("STABLEHLO_COMPOSITE", "0 2 3 4"),
]);
