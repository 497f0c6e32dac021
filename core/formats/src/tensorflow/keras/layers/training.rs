//! Which layers act otherwise in training.

use serde_json::Value as Json;

use crate::tensorflow::files::list;
use crate::tensorflow::keras::entry::{class, layers};

/// These act only in training. Those for images drop a mask, and the others keep it.
const IDLE: &str = "\
    ActivityRegularization AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout1D SpatialDropout2D \
    SpatialDropout3D RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast \
    RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue \
    RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear \
    RandomTranslation RandomWidth RandomZoom AugMix CutMix MixUp Solarization";

pub fn is_for_images(class: &str) -> bool {
    class.starts_with("Rand") || class.ends_with("Mix") || matches!(class, "MixUp" | "Solarization")
}

pub fn is_idle(class: &str) -> bool {
    IDLE.split(' ').any(|idle| idle == class)
}

/// Whether `training=True` changes the result of a layer or a model.
pub fn matters(entry: &Json) -> bool {
    let config = &entry["config"];
    let drops = ["dropout", "recurrent_dropout"].iter().any(|key| config[key].as_f64().is_some_and(|rate| rate > 0.0));
    match class(entry) {
        "ActivityRegularization" => false,
        "BatchNormalization" => config["trainable"] != false,
        "BatchNormalizationV1" | "RandomCrop" | "StochasticDepth" => true,
        class => is_idle(class) || drops || parts(entry).any(matters),
    }
}

pub fn has_batch_norm(entry: &Json) -> bool {
    class(entry) == "BatchNormalization" || parts(entry).any(has_batch_norm)
}

/// The layers and cells directly in a layer or a model.
fn parts(entry: &Json) -> impl Iterator<Item = &Json> {
    let config = &entry["config"];
    let wrapped = ["layer", "backward_layer", "cell"].into_iter().filter_map(|key| config.get(key));
    layers(entry).iter().chain(list(&config["cells"])).chain(wrapped)
}
