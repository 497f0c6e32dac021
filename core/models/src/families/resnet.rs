//! ResNet 1.5, under transformers' names and, as a backbone, under timm's.

use tensorweft_graph::Result;
use tensorweft_runtime::{ConvOptions, PoolOptions, Tensor};

use super::{Family, IMAGE_HEADS};
use crate::Head;
use crate::blocks::{Activation, inputs};
use crate::builder::Builder;
use crate::config::Config;
use crate::module::Module;

pub(super) const RESNET: Family = Family {
    model_type: "resnet",
    class: "ResNet",
    prefixes: &["resnet."],
    heads: IMAGE_HEADS,
    lora_targets: &[],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

fn build(builder: &Builder) -> Result<()> {
    let pixels = inputs::pixels(builder, builder.config, "batch_size", None)?;
    let features = ResNet::read(builder.config)?.apply(&builder.body(), &pixels)?;
    let pooled = features.mean(&[2, 3]);
    if builder.head == Head::ImageClassification {
        builder.output("logits", &builder.top().classifier("classifier.1", &pooled, true));
    } else {
        builder.output("last_hidden_state", &features);
        builder.output("pooler_output", &pooled.unsqueeze(2).unsqueeze(3));
    }
    Ok(())
}

pub(super) struct ResNet {
    /// The blocks of each stage.
    depths: Vec<usize>,
    is_bottleneck: bool,
    activation: Activation,
    strides_first_stage: bool,
    /// Whether a bottleneck strides in its first conv, as in version 1, and not in its second.
    strides_early: bool,
    has_timm_names: bool,
    /// Whether the last stage dilates where it would stride.
    pub(super) dilates_last_stage: bool,
    pub(super) has_frozen_norms: bool,
}

impl ResNet {
    pub(super) fn read(config: &Config) -> Result<Self> {
        Ok(Self {
            depths: config.counts("depths", &[3, 4, 6, 3])?,
            is_bottleneck: match config.text("layer_type", "bottleneck")? {
                "bottleneck" => true,
                "basic" => false,
                _ => return Err(config.unsupported("layer_type")),
            },
            activation: Activation::read(config, "hidden_act", "relu")?,
            strides_first_stage: config.flag("downsample_in_first_stage", false)?,
            strides_early: config.flag("downsample_in_bottleneck", false)?,
            has_timm_names: false,
            dilates_last_stage: false,
            has_frozen_norms: false,
        })
    }

    /// timm's architecture of this name, if it is a plain ResNet.
    pub(super) fn of_timm(name: &str) -> Option<Self> {
        let (depths, is_bottleneck) = match name.split('.').next()? {
            "resnet18" => ([2, 2, 2, 2], false),
            "resnet34" => ([3, 4, 6, 3], false),
            "resnet50" => ([3, 4, 6, 3], true),
            "resnet101" => ([3, 4, 23, 3], true),
            "resnet152" => ([3, 8, 36, 3], true),
            _ => return None,
        };
        let usual = Self::read(&Config::default()).ok()?;
        Some(Self { depths: depths.into(), is_bottleneck, activation: Activation::RELU, has_timm_names: true, ..usual })
    }

    /// The last stage's features.
    pub(super) fn apply(&self, module: &Module, pixels: &Tensor) -> Result<Tensor> {
        let stem = self.names(["conv1", "bn1"], "embedder.embedder");
        let x = self.activation.apply(&self.conv_norm(module, &stem, pixels, 2, 1)?);
        let mut x = x.max_pool(PoolOptions::new(3).stride(2).padding(1));
        for (stage, &depth) in self.depths.iter().enumerate() {
            let list = if self.has_timm_names {
                format!("layer{}", stage + 1)
            } else {
                format!("encoder.stages.{stage}.layers")
            };
            let is_dilated = self.dilates_last_stage && stage + 1 == self.depths.len();
            let is_strided = (stage > 0 || self.strides_first_stage) && !is_dilated;
            for (number, block) in module.list(&list, depth)?.iter().enumerate() {
                let stride = if is_strided && number == 0 { 2 } else { 1 };
                // A dilation begins after the conv that would have strided.
                let dilations = if is_dilated { [number.min(1) + 1, 2] } else { [1, 1] };
                x = self.block(block, &x, stride, dilations)?;
            }
        }
        Ok(x)
    }

    /// `dilations` are those of the block's first wide conv, and of its second.
    fn block(&self, block: &Module, input: &Tensor, stride: usize, dilations: [usize; 2]) -> Result<Tensor> {
        let convs = match (self.is_bottleneck, self.strides_early) {
            (true, true) => vec![(stride, 1), (1, dilations[0]), (1, 1)],
            (true, false) => vec![(1, 1), (stride, dilations[0]), (1, 1)],
            (false, _) => vec![(stride, dilations[0]), (1, dilations[1])],
        };
        let mut x = input.clone();
        for (number, &(stride, dilation)) in convs.iter().enumerate() {
            let timm_names = ["conv", "bn"].map(|layer| format!("{layer}{}", number + 1));
            let names = self.names([&timm_names[0], &timm_names[1]], &format!("layer.{number}"));
            x = self.conv_norm(block, &names, &x, stride, dilation)?;
            if number + 1 < convs.len() {
                x = self.activation.apply(&x);
            }
        }
        let shortcut = match stride == 1 && x.size(1)? == input.size(1)? {
            true => input.clone(),
            false => {
                self.conv_norm(block, &self.names(["downsample.0", "downsample.1"], "shortcut"), input, stride, 1)?
            }
        };
        Ok(self.activation.apply(&(x + shortcut)))
    }

    /// Of a conv and its batch norm, which transformers keeps in one `module`.
    fn names(&self, timm_names: [&str; 2], module: &str) -> [String; 2] {
        match self.has_timm_names {
            true => timm_names.map(Into::into),
            false => ["convolution", "normalization"].map(|layer| format!("{module}.{layer}")),
        }
    }

    fn conv_norm(
        &self,
        module: &Module,
        [conv, norm]: &[String; 2],
        x: &Tensor,
        stride: usize,
        dilation: usize,
    ) -> Result<Tensor> {
        let taps = module.at(conv).weight("weight").stored.size(2)?.value()?;
        let options = ConvOptions::default().stride(stride).dilation(dilation).padding(taps / 2 * dilation);
        Ok(module.batch_norm(norm, &module.conv(conv, x, options, false), self.has_frozen_norms))
    }
}
