//! DINOv2: ViT with layer scales, for images of any size.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{Size, Tensor, sizes};

use super::Family;
use super::vit::{self, NAMES, PATCHES, VIT};
use crate::Head;
use crate::blocks::{Activation, Layer, Mlp, heads, inputs};
use crate::builder::Builder;

pub(super) const DINOV2: Family = Family {
    model_type: "dinov2",
    class: "Dinov2",
    prefixes: &["dinov2."],
    renamed_on_load: &[
        ("attention.query", "q_proj"),
        ("attention.key", "k_proj"),
        ("attention.value", "v_proj"),
        ("attention.output.dense", "attention.o_proj"),
        ("weights_in", ""),
        ("weights_out", "down_proj"),
    ],
    build,
    ..VIT
};

/// The parameter of PyTorch's cubic convolution. Pillow's, which `Tensor::resize_with` has, is -0.5.
const CUBIC: f64 = -0.75;

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let body = builder.body();
    let pixels = inputs::pixels(builder, config, "batch_size", None)?;
    let Layer { attention, mlp, residual, .. } = vit::layer(config, 1e-6)?;
    let swiglu = config.flag("use_swiglu_ffn", false)?.then_some(Mlp::new(Activation::SILU));

    let patch = config.pair("patch_size", 14)?;
    let grid = [pixels.size(2)? / patch[0], pixels.size(3)? / patch[1]];
    let positions = resized_positions(&body.tensor("embeddings.position_embeddings"), &grid)?;
    let mut x =
        builder.dropout(&(inputs::patch_tokens(&body, PATCHES, &pixels, patch, true)? + positions), residual.dropout);
    for layer in body.list("encoder.layer", config.count("num_hidden_layers", 12)?)? {
        x = residual.apply(&layer, "norm1", &x, |x| {
            Ok(attention.apply(&layer, NAMES.attention, [x; 3], None)? * layer.tensor("layer_scale1.lambda1"))
        })?;
        let input = layer.layer_norm("norm2", &x, residual.epsilon);
        let branch = match swiglu {
            Some(swiglu) => swiglu.fused_gated(&layer, ["mlp.weights_in", "mlp.weights_out"], &input)?,
            None => mlp.apply(&layer, ["mlp.fc1", "mlp.fc2"], &input),
        };
        x = x + branch * layer.tensor("layer_scale2.lambda1");
    }
    let states = body.layer_norm("layernorm", &x, residual.epsilon);

    let class_token = heads::first_token(&states);
    if builder.head == Head::ImageClassification {
        let mean_patch = states.narrow(1, 1, &grid[0] * &grid[1]).mean(&[1]);
        let features = Tensor::concat(&[&class_token, &mean_patch], 1);
        builder.output("logits", &builder.top().classifier("classifier", &features, true));
    } else {
        builder.output("last_hidden_state", &states);
        builder.output("pooler_output", &class_token);
    }
    Ok(())
}

/// The embeddings of the class token and of a square of patches, with the square resized to `grid`.
fn resized_positions(embeddings: &Tensor, [rows, columns]: &[Size; 2]) -> Result<Tensor> {
    let patches = embeddings.size(1)?.value()?.saturating_sub(1);
    let side = patches.isqrt();
    let width = embeddings.size(2)?;
    let square = embeddings.narrow(1, 1, patches).view(&sizes![side, &width * side]);
    let by_rows = cubic_weights(side, rows).matmul(&square).view(&sizes![rows, side, &width]);
    let resized = cubic_weights(side, columns).matmul(&by_rows).view(&sizes![1, rows * columns, width]);
    Ok(Tensor::concat(&[&embeddings.narrow(1, 0, 1), &resized], 1))
}

/// The `[to, from]` matrix of bicubic interpolation, in which pixels beyond an edge repeat it.
fn cubic_weights(from: usize, to: &Size) -> Tensor {
    let centres = ((Tensor::iota(to).cast(DType::F32) + 0.5) * from as f64 / to - 0.5).unsqueeze(1);
    let taps = centres.floor() + (Tensor::arange(4) - 1).cast(DType::F32);
    let distance = (&taps - centres).abs();
    let near = ((CUBIC + 2.0) * &distance - (CUBIC + 3.0)) * &distance * &distance + 1;
    let far = (((&distance - 5) * &distance + 8) * &distance - 4) * CUBIC;
    let sources = taps.clip(0, from as f64 - 1.0).cast(DType::I64).one_hot(from, DType::F32);
    (distance.less_equal(1).select(&near, far).unsqueeze(2) * sources).sum(&[1])
}
