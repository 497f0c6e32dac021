//! wav2vec 2.0, with XLSR.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{ConvOptions, Tensor, sizes};

use super::Family;
use crate::Head;
use crate::blocks::{Activation, Attention, Layer, LayerNames, Mlp, Residual, padding_bias};
use crate::builder::Builder;

pub(super) const WAV2VEC2: Family = Family {
    model_type: "wav2vec2",
    class: "Wav2Vec2",
    prefixes: &["wav2vec2."],
    heads: &[Head::Base, Head::Ctc],
    lora_targets: &["q_proj", "v_proj"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

const NAMES: LayerNames = LayerNames {
    attention: ["attention.q_proj", "attention.k_proj", "attention.v_proj", "attention.out_proj"],
    attention_norm: "layer_norm",
    mlp: ["feed_forward.intermediate_dense", "feed_forward.output_dense"],
    mlp_norm: "final_layer_norm",
};
/// That of the norms between the convs.
const CONV_EPSILON: f32 = 1e-5;

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    config.require("add_adapter", false)?;
    config.require("adapter_attn_dim", ())?;
    let has_layer_norms = match config.text("feat_extract_norm", "group")? {
        "group" => false,
        "layer" => true,
        _ => return Err(config.unsupported("feat_extract_norm")),
    };
    let samples = builder.input("input_values", DType::F32, &sizes!["batch_size", "sequence_length"]);
    // A group norm spans the padding, so those models were trained without a mask.
    let lengths = has_layer_norms.then(|| builder.tokens("attention_mask").sum(&[1]));
    let activation = Activation::read(config, "feat_extract_activation", "gelu")?;
    let (features, lengths) = extract_features(builder, &samples, lengths, activation)?;

    let layer = Layer {
        names: &NAMES,
        attention: Attention::new(config.count("num_attention_heads", 12)?, config.rate("attention_dropout", 0.1)?),
        mlp: Mlp {
            dropout: config.rate("activation_dropout", 0.1)?,
            ..Mlp::new(Activation::read(config, "hidden_act", "gelu")?)
        },
        residual: Residual {
            is_pre_norm: config.flag("do_stable_layer_norm", false)?,
            epsilon: config.epsilon("layer_norm_eps", 1e-5)?,
            dropout: config.rate("hidden_dropout", 0.1)?,
        },
    };
    let Residual { is_pre_norm, epsilon, dropout } = layer.residual;
    let projection = builder.body().at("feature_projection");
    let x = projection.linear("projection", &projection.layer_norm("layer_norm", &features, epsilon));
    let mut x = builder.dropout(&x, config.rate("feat_proj_dropout", 0.0)?);
    let frames = x.size(1)?;
    let mask = lengths.map(|lengths| Tensor::iota(frames).less(lengths.unsqueeze(1)));
    if let Some(mask) = &mask {
        x = mask.unsqueeze(2).select(&x, 0);
    }
    x = &x + activation.apply(&position_embeddings(builder, &x)?);

    let encoder = builder.body().at("encoder");
    let norm_if = |is_due: bool, x: Tensor| if is_due { encoder.layer_norm("layer_norm", &x, epsilon) } else { x };
    let layers = encoder.list("layers", config.count("num_hidden_layers", 12)?)?;
    let bias = mask.map(|mask| padding_bias(&mask.cast(DType::I64)));
    let x = layer.stack(&layers, builder.dropout(&norm_if(!is_pre_norm, x), dropout), bias.as_ref(), None)?;
    let states = norm_if(is_pre_norm, x);
    if builder.head == Head::Ctc {
        let states = builder.dropout(&states, config.rate("final_dropout", 0.1)?);
        builder.output("logits", &builder.top().linear("lm_head", &states));
    } else {
        builder.output("last_hidden_state", &states);
    }
    Ok(())
}

/// `[batch, frames, channels]`. With the `lengths` of the recordings, each conv has a layer norm, and those are counted
/// in frames.
fn extract_features(
    builder: &Builder,
    samples: &Tensor,
    mut lengths: Option<Tensor>,
    activation: Activation,
) -> Result<(Tensor, Option<Tensor>)> {
    let strides = builder.config.counts("conv_stride", &[5, 2, 2, 2, 2, 2, 2])?;
    let has_bias = builder.config.flag("conv_bias", false)?;
    let layers = builder.body().list("feature_extractor.conv_layers", strides.len())?;
    let mut x = samples.unsqueeze(1);
    for (number, (layer, stride)) in layers.iter().zip(strides).enumerate() {
        x = layer.conv("conv", &x, ConvOptions::default().stride(stride), has_bias);
        if let Some(lengths) = &mut lengths {
            *lengths = (&*lengths - layer.weight("conv.weight").stored.size(2)?).floor_divide(stride as i64) + 1;
            x = layer.layer_norm("layer_norm", &x.transpose(), CONV_EPSILON).transpose();
        } else if number == 0 {
            let norm = layer.at("layer_norm");
            x = x.layer_norm(CONV_EPSILON) * norm.per_channel("weight", &x)? + norm.per_channel("bias", &x)?;
        }
        x = activation.apply(&x);
    }
    Ok((x.transpose(), lengths))
}

/// A wide conv over time, whose filter is kept as a direction and a length for each tap.
fn position_embeddings(builder: &Builder, x: &Tensor) -> Result<Tensor> {
    let conv = builder.body().at("encoder.pos_conv_embed.conv");
    let length = conv.tensor("parametrizations.weight.original0");
    let direction = conv.tensor("parametrizations.weight.original1");
    let filter = &direction * (length / (&direction * &direction).sum(&[0, 1]).sqrt());
    let groups = builder.config.count("num_conv_pos_embedding_groups", 16)?;
    let y = x.transpose().conv(&filter, ConvOptions::default().padding(filter.size(2)?.value()? / 2).groups(groups));
    Ok((&y + conv.per_channel("bias", &y)?).narrow(2, 0, x.size(1)?).transpose())
}
