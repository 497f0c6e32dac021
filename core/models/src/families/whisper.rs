//! Whisper.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{ConvOptions, Tensor, sizes};

use super::Family;
use super::bart::{self, BART, Defaults};
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Memory, heads};
use crate::builder::Builder;

pub(super) const WHISPER: Family = Family {
    model_type: "whisper",
    class: "Whisper",
    heads: &[Head::Base, Head::Seq2Seq, Head::Encoder],
    build,
    ..BART
};

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let states = if builder.is_decoding() {
        let text = Text::declare(builder)?;
        decode(builder, &text, &Memory::declare(builder, config.count("d_model", 384)?, false))?
    } else {
        let frames = 2 * config.count("max_source_positions", 1500)?;
        let shape = sizes!["batch_size", config.count("num_mel_bins", 80)?, frames];
        let features = builder.input("input_features", DType::F32, &shape);
        let target = (builder.head != Head::Encoder).then(|| Text::declare_target(builder));
        let states = encode(builder, &features)?;
        match target {
            Some(target) => decode(builder, &target, &Memory { states, bias: None })?,
            None => states,
        }
    };
    if builder.head == Head::Seq2Seq {
        let embedding = builder.body().weight("decoder.embed_tokens.weight");
        builder
            .output("logits", &heads::output_embedding(&builder.top(), "proj_out", &embedding, true)?.project(&states));
    } else {
        builder.output("last_hidden_state", &states);
    }
    Ok(())
}

fn encode(builder: &Builder, features: &Tensor) -> Result<Tensor> {
    let encoder = builder.body().at("encoder");
    let padded = ConvOptions::default().padding(1);
    let x = encoder.conv("conv1", features, padded, true).gelu();
    let x = encoder.conv("conv2", &x, padded.stride(2), true).gelu().transpose();
    stack(builder, "encoder", &(x + encoder.buffer("embed_positions.weight")), None, None)
}

fn decode(builder: &Builder, text: &Text, memory: &Memory) -> Result<Tensor> {
    let decoder = builder.body().at("decoder");
    let x = decoder.embedding("embed_tokens", &text.ids) + text.position_embeddings(&decoder, "embed_positions", 0)?;
    stack(builder, "decoder", &x, text.bias().as_ref(), Some(memory))
}

fn stack(builder: &Builder, side: &str, x: &Tensor, bias: Option<&Tensor>, memory: Option<&Memory>) -> Result<Tensor> {
    let module = builder.body().at(side);
    let mut layer = bart::layer(builder.config, side, &Defaults { heads: 6, activation: "gelu", dropout: 0.0 })?;
    layer.residual.is_pre_norm = true;
    layer.attention.is_causal = memory.is_some();
    layer.attention.biases = [true, false, true, true];
    let layers = module.list("layers", builder.config.count(&format!("{side}_layers"), 4)?)?;
    let x = layer.stack(&layers, builder.dropout(x, layer.residual.dropout), bias, memory)?;
    Ok(module.layer_norm("layer_norm", &x, layer.residual.epsilon))
}
