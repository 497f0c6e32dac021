//! The inputs that several families declare alike.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{ConvOptions, Size, Tensor, sizes};

use super::{Memory, padding_bias};
use crate::builder::Builder;
use crate::config::Config;
use crate::module::Module;

/// Token ids, and what places them.
pub(crate) struct Text {
    pub(crate) ids: Tensor,
    /// 0 for padding. It covers the past too.
    pub(crate) mask: Option<Tensor>,
    /// `[batch, tokens]`, if they are not simply counted.
    given_positions: Option<Tensor>,
}

impl Text {
    /// `input_ids` and `attention_mask`; while decoding, also `position_ids`.
    pub(crate) fn declare(builder: &Builder) -> Result<Self> {
        let ids = builder.tokens("input_ids");
        if !builder.is_decoding() {
            return Ok(Self { ids, mask: Some(builder.tokens("attention_mask")), given_positions: None });
        }
        let mask = builder.input("attention_mask", DType::I64, &sizes!["batch_size", "total_sequence_length"]);
        let mask = mask.narrow(1, 0, builder.past_length() + ids.size(1)?);
        Ok(Self { ids, mask: Some(mask), given_positions: Some(builder.tokens("position_ids")) })
    }

    /// `decoder_input_ids`, which are padded at their end if at all.
    pub(crate) fn declare_target(builder: &Builder) -> Self {
        Self::unmasked(builder.input("decoder_input_ids", DType::I64, &sizes!["batch_size", "decoder_sequence_length"]))
    }

    pub(crate) fn unmasked(ids: Tensor) -> Self {
        Self { ids, mask: None, given_positions: None }
    }

    pub(crate) fn length(&self) -> Result<Size> {
        self.ids.size(1)
    }

    pub(crate) fn bias(&self) -> Option<Tensor> {
        self.mask.as_ref().map(padding_bias)
    }

    /// `[batch or 1, tokens]`.
    pub(crate) fn positions(&self) -> Result<Tensor> {
        Ok(self.given_positions.clone().unwrap_or(Tensor::iota(self.length()?).unsqueeze(0)))
    }

    /// The rows of a learnt embedding of positions, in which position 0 has the row `first`.
    pub(crate) fn position_embeddings(&self, module: &Module, name: &str, first: usize) -> Result<Tensor> {
        Ok(match &self.given_positions {
            Some(positions) if first == 0 => module.embedding(name, positions),
            Some(positions) => module.embedding(name, &(positions + first as i64)),
            None => module.leading_rows(name, first, self.length()?),
        })
    }
}

impl Memory {
    /// `encoder_hidden_states`, and its mask if the encoder takes one.
    pub(crate) fn declare(builder: &Builder, width: usize, is_masked: bool) -> Self {
        let tokens = sizes!["batch_size", "encoder_sequence_length"];
        let states = builder.input("encoder_hidden_states", DType::F32, &[&tokens[..], &sizes![width]].concat());
        let bias = is_masked.then(|| padding_bias(&builder.input("encoder_attention_mask", DType::I64, &tokens)));
        Self { states, bias }
    }
}

/// `pixel_values`, of any size unless one is given.
pub(crate) fn pixels(builder: &Builder, config: &Config, batch: &str, size: Option<[usize; 2]>) -> Result<Tensor> {
    let [height, width] = size.map_or(sizes!["height", "width"], |size| size.map(Size::from));
    Ok(builder.input("pixel_values", DType::F32, &sizes![batch, config.count("num_channels", 3)?, height, width]))
}

/// `[batch, channels, height, width]` as `[batch, pixels, channels]`.
pub(crate) fn as_sequence(image: &Tensor) -> Result<Tensor> {
    Ok(image.permute(&[0, 2, 3, 1]).view(&sizes![image.size(0)?, image.size(2)? * image.size(3)?, image.size(1)?]))
}

/// A token for each patch, after the class token.
pub(crate) fn patch_tokens(
    module: &Module,
    [conv, class_token]: [&str; 2],
    pixels: &Tensor,
    patch: [usize; 2],
    has_bias: bool,
) -> Result<Tensor> {
    let patches = as_sequence(&module.conv(conv, pixels, ConvOptions::default().stride(patch), has_bias))?;
    let shape = sizes![patches.size(0)?, 1, patches.size(2)?];
    let class_token = module.tensor(class_token).view(&sizes![1, 1, &shape[2]]).expand(&shape);
    Ok(Tensor::concat(&[&class_token, &patches], 1))
}
