//! The recipes that transformers and timm store beside a model.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use tensorweft::{Error, Filter, Model, Result};

use super::{IMAGENET_CROP, IMAGENET_MEAN, IMAGENET_STD, Recipe, Resize, Size};
use crate::console::note;
use crate::model::side_json;

/// The families of transformers' processors for which a size of one number is the shortest edge, not a square.
const KEEP_ASPECT: [&str; 7] = ["CLIP", "Bit", "MobileNet", "MobileViT", "Detr", "Yolos", "ConvNext"];

/// Steps that some processors have and that are not carried out here.
const OTHER_STEPS: [&str; 7] = [
    "do_pad",
    "do_thumbnail",
    "keep_aspect_ratio",
    "size_divisor",
    "ensure_multiple_of",
    "rescale_offset",
    "include_top",
];

/// The model's recipe, if it has one, and the file that it is from.
pub fn recipe(model: &Model) -> Result<Option<(Recipe, &'static str)>> {
    let (recipe, file) = if let Some(config) = side_json::<Processor>(model, "preprocessor_config.json")? {
        (config.recipe(), "preprocessor_config.json")
    } else if let Some(TimmConfig { pretrained_cfg: Some(config) }) = side_json(model, "config.json")? {
        (config.recipe(), "config.json")
    } else {
        return Ok(None);
    };
    Ok(Some((recipe.map_err(|error| error.at(file))?, file)))
}

/// The `preprocessor_config.json` of transformers.
#[derive(Deserialize)]
struct Processor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<StoredSize>,
    max_size: Option<u32>,
    resample: Option<u8>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    crop_size: Option<StoredSize>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Numbers>,
    image_std: Option<Numbers>,
    do_flip_channel_order: Option<bool>,
    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a size is a number, or has height and width, or has shortest_edge")]
enum StoredSize {
    One(u32),
    Pair(Size),
    Exact { height: u32, width: u32 },
    Edges { shortest_edge: u32, longest_edge: Option<u32> },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a mean or std is a number or a list of numbers")]
enum Numbers {
    One(f64),
    Many(Vec<f64>),
}

impl Processor {
    fn recipe(self) -> Result<Recipe> {
        let family = self.image_processor_type.or(self.feature_extractor_type).unwrap_or_default();
        let crop_pct = self.crop_pct.or(family.contains("ConvNext").then_some(IMAGENET_CROP));
        let keeps_aspect = crop_pct.is_some() || KEEP_ASPECT.iter().any(|name| family.contains(name));
        let read = |size| match size {
            StoredSize::One(edge) if keeps_aspect => Resize::Shortest { edge, longest: self.max_size },
            StoredSize::One(side) => Resize::Exact([side; 2]),
            StoredSize::Pair([height, width]) | StoredSize::Exact { height, width } => Resize::Exact([height, width]),
            StoredSize::Edges { shortest_edge, longest_edge } => {
                Resize::Shortest { edge: shortest_edge, longest: longest_edge }
            }
        };
        let mut resize = self.size.map(read).filter(|_| self.do_resize != Some(false));
        let mut crop = self.crop_size.map(|size| read(size).as_crop()).filter(|_| self.do_center_crop != Some(false));
        if let (Some(fraction), Some(size)) = (crop_pct, resize.map(Resize::as_crop)) {
            (resize, crop) = match size[0] {
                // ConvNeXt's processor warps rather than crops from this size on.
                384.. if crop.is_none() => (Some(Resize::Exact(size)), None),
                _ => (Some(Resize::around(size, fraction)), crop.or(Some(size))),
            };
        }
        // Pillow's numbers.
        let filter = match self.resample.unwrap_or(2) {
            0 => Filter::Nearest,
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => return Err(unsupported(format_args!("resample {other}"))),
        };
        let numbers = |stored, neutral| match (self.do_normalize, stored) {
            (Some(false), _) | (None, None) => vec![neutral],
            (Some(true), None) => vec![0.5],
            (_, Some(Numbers::One(number))) => vec![number],
            (_, Some(Numbers::Many(numbers))) => numbers,
        };
        for step in OTHER_STEPS {
            if self.other.get(step).is_some_and(|value| *value == true || value.as_u64() > Some(1)) {
                note(format_args!("{step} in preprocessor_config.json is not carried out"));
            }
        }
        Ok(Recipe {
            resize,
            filter,
            crop,
            even_margin: false,
            rescale: if self.do_rescale == Some(false) { 1.0 } else { self.rescale_factor.unwrap_or(1.0 / 255.0) },
            mean: numbers(self.image_mean, 0.0),
            std: numbers(self.image_std, 1.0),
            bgr: self.do_flip_channel_order == Some(true),
        })
    }
}

#[derive(Deserialize)]
struct TimmConfig {
    pretrained_cfg: Option<Timm>,
}

#[derive(Deserialize)]
struct Timm {
    input_size: [u32; 3],
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Option<Vec<f64>>,
    std: Option<Vec<f64>>,
}

impl Timm {
    fn recipe(self) -> Result<Recipe> {
        let [_, height, width] = self.input_size;
        let around = Resize::around([height, width], self.crop_pct.unwrap_or(IMAGENET_CROP));
        let resize = match self.crop_mode.as_deref().unwrap_or("center") {
            "center" if height == width => around,
            "center" => return Err(unsupported("a centre crop that is not square")),
            "squash" => Resize::Exact(around.as_crop()),
            other => return Err(unsupported(format_args!("crop_mode {other:?}"))),
        };
        let filter = match self.interpolation.as_deref().unwrap_or("bicubic") {
            "nearest" => Filter::Nearest,
            "lanczos" => Filter::Lanczos,
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            other => return Err(unsupported(format_args!("interpolation {other:?}"))),
        };
        Ok(Recipe {
            resize: Some(resize),
            filter,
            crop: Some([height, width]),
            even_margin: true,
            mean: self.mean.unwrap_or(IMAGENET_MEAN.into()),
            std: self.std.unwrap_or(IMAGENET_STD.into()),
            ..Recipe::default()
        })
    }
}

fn unsupported(what: impl fmt::Display) -> Error {
    Error::unsupported(format!("{what} is not supported")).with_help("prepare the image yourself, and give it as .npy")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn processor(config: Value) -> Recipe {
        serde_json::from_value::<Processor>(config).unwrap().recipe().unwrap()
    }

    /// The size that a 300x451 photo is resized to, and the crop.
    fn geometry(recipe: &Recipe) -> (Option<Size>, Option<Size>) {
        (recipe.resize.map(|resize| resize.apply([300, 451])), recipe.crop)
    }

    #[test]
    fn each_processor_style_has_its_geometry() {
        let crop = Some([224, 224]);
        for (config, resized, cropped) in [
            (json!({"size": 224}), [224, 224], None),
            (json!({"size": {"height": 96, "width": 128}}), [96, 128], None),
            (json!({"size": 224, "crop_pct": 0.875}), [256, 384], crop),
            (json!({"size": {"shortest_edge": 384}, "crop_pct": 0.875}), [384, 384], None),
            (
                json!({"size": 224, "crop_size": 224, "feature_extractor_type": "CLIPFeatureExtractor"}),
                [224, 336],
                crop,
            ),
            (
                json!({"size": 256, "crop_size": 224, "feature_extractor_type": "DeiTFeatureExtractor"}),
                [256, 256],
                crop,
            ),
            (json!({"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}), [256, 384], crop),
            (json!({"size": {"shortest_edge": 800, "longest_edge": 902}}), [600, 902], None),
            (json!({"size": 224, "crop_size": 100, "do_center_crop": false}), [224, 224], None),
        ] {
            assert_eq!(geometry(&processor(config.clone())), (Some(resized), cropped), "{config}");
        }
    }

    #[test]
    fn switches_turn_steps_off() {
        let recipe = processor(json!({
            "do_resize": false, "size": 224, "do_rescale": false, "do_normalize": false, "image_mean": [1, 2, 3]
        }));
        assert_eq!(recipe, Recipe { rescale: 1.0, ..Recipe::default() });
    }

    #[test]
    fn timm_resizes_to_the_floor_of_size_over_crop_pct() {
        let timm = |mode| {
            let config = json!({"input_size": [3, 224, 224], "crop_pct": 0.95, "crop_mode": mode});
            serde_json::from_value::<Timm>(config).unwrap().recipe()
        };
        assert_eq!(geometry(&timm("center").unwrap()), (Some([235, 353]), Some([224, 224])));
        assert_eq!(geometry(&timm("squash").unwrap()), (Some([235, 235]), Some([224, 224])));
        assert!(timm("border").is_err());
    }
}
