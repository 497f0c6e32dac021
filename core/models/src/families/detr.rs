//! DETR, over a ResNet.

use std::f64::consts::TAU;

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{ConvOptions, Size, Tensor, sizes};

use super::Family;
use super::bart::{self, BART, Defaults};
use super::resnet::ResNet;
use crate::Head;
use crate::blocks::{Layer, LayerNames, inputs, padding_bias};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const DETR: Family = Family {
    model_type: "detr",
    class: "Detr",
    heads: &[Head::Base, Head::ObjectDetection],
    renamed_on_load: &[("out_proj", "o_proj"), ("fc1", "mlp.fc1"), ("fc2", "mlp.fc2")],
    build,
    ..BART
};

const DEFAULTS: Defaults = Defaults { heads: 8, activation: "relu", dropout: 0.1 };

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    config.require("position_embedding_type", "sine")?;
    let body = builder.body();
    let pixels = inputs::pixels(builder, config, "batch_size", None)?;
    let pixel_mask = builder.input("pixel_mask", DType::I64, &sizes!["batch_size", "height", "width"]);
    let features = backbone(config)?.apply(&body.at("backbone.conv_encoder.model"), &pixels)?;
    let features = body.conv("input_projection", &features, ConvOptions::default(), true);
    let mask = shrunk(&shrunk(&pixel_mask, 1, features.size(2)?)?, 2, features.size(3)?)?;
    let mut memory = inputs::as_sequence(&features)?;
    let positions = sine_positions(&mask, memory.size(2)?.value()?)?.view(&memory.sizes()?);
    let bias = padding_bias(&mask.view(&memory.sizes()?[..2]));

    let Layer { names, attention, mlp, residual } = bart::layer(config, "encoder", &DEFAULTS)?;
    memory = builder.dropout(&memory, residual.dropout);
    for layer in body.list("encoder.layers", config.count("encoder_layers", 6)?)? {
        memory = residual.apply(&layer, names.attention_norm, &memory, |x| {
            let placed = x + &positions;
            attention.apply(&layer, names.attention, [&placed, &placed, x], Some(&bias))
        })?;
        memory = residual.apply(&layer, names.mlp_norm, &memory, |x| Ok(mlp.apply(&layer, names.mlp, x)))?;
    }

    let attention = bart::layer(config, "decoder", &DEFAULTS)?.attention;
    let queries = body.tensor("query_position_embeddings.weight");
    let placed_memory = &memory + positions;
    let mut x = Tensor::filled(0, DType::F32, &sizes![memory.size(0)?, queries.size(0)?, queries.size(1)?]);
    for layer in body.list("decoder.layers", config.count("decoder_layers", 6)?)? {
        x = residual.apply(&layer, names.attention_norm, &x, |x| {
            let placed = x + &queries;
            attention.apply(&layer, names.attention, [&placed, &placed, x], None)
        })?;
        x = residual.apply(&layer, LayerNames::CROSS_ATTENTION_NORM, &x, |x| {
            attention.apply(
                &layer,
                LayerNames::CROSS_ATTENTION,
                [&(x + &queries), &placed_memory, &memory],
                Some(&bias),
            )
        })?;
        x = residual.apply(&layer, names.mlp_norm, &x, |x| Ok(mlp.apply(&layer, names.mlp, x)))?;
    }
    let states = body.layer_norm("decoder.layernorm", &x, residual.epsilon);

    if builder.head == Head::Base {
        builder.output("last_hidden_state", &states);
        return Ok(());
    }
    builder.output("logits", &builder.top().linear("class_labels_classifier", &states));
    let boxes = builder.top().at("bbox_predictor.layers");
    let hidden = boxes.linear("1", &boxes.linear("0", &states).relu()).relu();
    builder.output("pred_boxes", &boxes.linear("2", &hidden).sigmoid());
    Ok(())
}

fn backbone(config: &Config) -> Result<ResNet> {
    let nested = config.section("backbone_config")?;
    let of_timm = |config: &Config| {
        ResNet::of_timm(config.text("backbone", "resnet50")?).ok_or_else(|| config.unsupported("backbone"))
    };
    let mut backbone;
    match nested.text("model_type", "")? {
        "resnet" => backbone = ResNet::read(&nested)?,
        "timm_backbone" => {
            backbone = of_timm(&nested)?;
            backbone.dilates_last_stage = match nested.count("output_stride", 32)? {
                16 => true,
                32 => false,
                _ => return Err(nested.unsupported("output_stride")),
            };
        }
        "" => {
            config.require("use_timm_backbone", true)?;
            backbone = of_timm(config)?;
            backbone.dilates_last_stage = config.flag("dilation", false)?;
        }
        _ => return Err(nested.unsupported("model_type")),
    }
    backbone.has_frozen_norms = true;
    Ok(backbone)
}

/// PyTorch's nearest interpolation along one axis, which rounds down.
fn shrunk(mask: &Tensor, axis: isize, len: Size) -> Result<Tensor> {
    let before = mask.size(axis)?;
    let step = Tensor::filled(&before, DType::F32, &[]) / &len;
    Ok(mask.take(axis, &(Tensor::iota(len).cast(DType::F32) * step).cast(DType::I64).minimum(before - 1)))
}

/// `[batch, height, width, 2, features / 4, 2]`: a sine and a cosine at each wavelength, for the row and then the column
/// of each pixel within its image.
fn sine_positions(mask: &Tensor, features: usize) -> Result<Tensor> {
    let count = features / 4;
    let wavelengths = (0..count).map(|at| 10_000f32.powf(at as f32 / count as f32)).collect();
    let wavelengths = Tensor::from_vec(wavelengths, &[count])?;
    let along = |axis: isize| {
        let steps = mask.cast(DType::F32).cumsum(axis);
        let angles = (&steps / (steps.max(&[axis]).unsqueeze(axis) + 1e-6) * TAU).unsqueeze(3) / &wavelengths;
        Tensor::stack(&[&angles.sin(), &angles.cos()], 4)
    };
    Ok(Tensor::stack(&[&along(1), &along(2)], 3))
}
