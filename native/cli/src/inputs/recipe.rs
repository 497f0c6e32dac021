//! How an image becomes a model's input: what its side files say, or a default, with the flags laid over that.

use std::collections::BTreeMap;
use std::fmt;

use image::imageops::FilterType;
use serde::Deserialize;
use serde_json::Value;
use tensorweft::{Error, Result};

use super::image::Layout;
use crate::console::note;
use crate::model::Model;

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
const IMAGENET_SIDE: u32 = 224;
const IMAGENET_CROP: f64 = 0.875;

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

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Images (by default, as the model's preprocessor_config.json says)")]
pub struct ImageArgs {
    /// Resize the shortest edge to N, or the image to HxW
    #[arg(long, value_name = "N|HxW", value_parser = parse_size)]
    resize: Option<Resize>,
    /// Then cut out the centre
    #[arg(long, value_name = "N|HxW", value_parser = parse_size)]
    crop: Option<Resize>,
    /// Multiply the values, which run from 0 to 255, by this [default: 1/255]
    #[arg(long, value_name = "FACTOR")]
    rescale: Option<f64>,
    /// Then subtract this: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    mean: Option<Vec<f64>>,
    /// Then divide by this: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    std: Option<Vec<f64>>,
}

fn parse_size(text: &str) -> Result<Resize, String> {
    match text.split(['x', 'X']).map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok(&[edge]) if edge > 0 => Ok(Resize::Shortest { edge, longest: None }),
        Ok(&[height, width]) if height > 0 && width > 0 => Ok(Resize::Exact([height, width])),
        _ => Err("write a number of pixels, or height and width as in 224x224".into()),
    }
}

/// Height and width.
pub type Size = [u32; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resize {
    Exact(Size),
    /// Keeps the aspect ratio.
    Shortest {
        edge: u32,
        longest: Option<u32>,
    },
}

impl Resize {
    /// The new size, rounded as torchvision and transformers do.
    pub fn apply(self, size: Size) -> Size {
        let (edge, longest) = match self {
            Self::Exact(size) => return size,
            Self::Shortest { edge, longest } => (f64::from(edge), longest.map_or(f64::INFINITY, f64::from)),
        };
        let (short, long) = (f64::from(size[0].min(size[1])), f64::from(size[0].max(size[1])));
        let (short, long) = match edge * long / short {
            scaled if scaled > longest => ((longest * short / long).round_ties_even().max(1.0), longest),
            scaled => (edge, scaled),
        };
        if size[0] <= size[1] { [short as u32, long as u32] } else { [long as u32, short as u32] }
    }

    /// The size read as a crop, where one number is a square.
    fn as_crop(self) -> Size {
        match self {
            Self::Exact(size) => size,
            Self::Shortest { edge, .. } => [edge; 2],
        }
    }

    /// The resize after which `crop` is the given fraction of the image.
    fn around(crop: Size, fraction: f64) -> Self {
        match crop.map(|side| (f64::from(side) / fraction) as u32) {
            [height, width] if height == width => Self::Shortest { edge: height, longest: None },
            size => Self::Exact(size),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub resize: Option<Resize>,
    pub filter: FilterType,
    pub crop: Option<Size>,
    /// Where a crop's margin is odd, torchvision rounds its half to even and transformers rounds it down.
    pub even_margin: bool,
    pub rescale: f64,
    /// One value, or one for each channel.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub bgr: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            resize: None,
            filter: FilterType::Triangle,
            crop: None,
            even_margin: false,
            rescale: 1.0 / 255.0,
            mean: vec![0.0],
            std: vec![1.0],
            bgr: false,
        }
    }
}

impl ImageArgs {
    pub fn any(&self) -> bool {
        self.resize.or(self.crop).is_some() || self.rescale.is_some() || self.mean.is_some() || self.std.is_some()
    }

    pub fn recipe(&self, model: &Model, layout: &Layout) -> Result<Recipe> {
        let (base, origin) = if let Some(config) = model.side_json::<Processor>("preprocessor_config.json")? {
            (config.recipe().map_err(|error| error.at("preprocessor_config.json"))?, "preprocessor_config.json")
        } else if let Some(TimmConfig { pretrained_cfg: Some(config) }) = model.side_json("config.json")? {
            (config.recipe().map_err(|error| error.at("config.json"))?, "config.json")
        } else {
            (fallback(layout), "the default for a model without preprocessor_config.json")
        };
        let recipe = self.over(base, layout);
        note(format_args!("images, by {}{origin}: {recipe}", if self.any() { "the flags and " } else { "" }));
        recipe.check(layout.channels)?;
        Ok(recipe)
    }

    fn over(&self, mut recipe: Recipe, layout: &Layout) -> Recipe {
        if layout.raw_bytes {
            (recipe.rescale, recipe.mean, recipe.std) = (1.0, vec![0.0], vec![1.0]);
        }
        if self.resize.or(self.crop).is_some() {
            let keeps_aspect = matches!(self.resize, Some(Resize::Shortest { .. }));
            recipe.resize = self.resize;
            recipe.crop = self.crop.map(Resize::as_crop).or(layout.size.filter(|_| keeps_aspect));
        }
        recipe.rescale = self.rescale.unwrap_or(recipe.rescale);
        recipe.mean = self.mean.clone().unwrap_or(recipe.mean);
        recipe.std = self.std.clone().unwrap_or(recipe.std);
        recipe
    }
}

/// ImageNet's usual recipe for colour. Models of grey images mostly take the whole image, from 0 to 1.
fn fallback(layout: &Layout) -> Recipe {
    if layout.channels == 1 {
        return Recipe { resize: layout.size.map(Resize::Exact), ..Recipe::default() };
    }
    let size = layout.size.unwrap_or([IMAGENET_SIDE; 2]);
    Recipe {
        resize: Some(Resize::around(size, IMAGENET_CROP)),
        crop: Some(size),
        even_margin: true,
        mean: IMAGENET_MEAN.into(),
        std: IMAGENET_STD.into(),
        ..Recipe::default()
    }
}

impl Recipe {
    fn check(&self, channels: usize) -> Result<()> {
        for (name, values) in [("mean", &self.mean), ("std", &self.std)] {
            if values.len() != 1 && values.len() != channels {
                return Err(Error::invalid(format!(
                    "the {name} has {} values for {channels} channel(s)",
                    values.len()
                ))
                .with_help(format!("give --{name} one value, or one for each channel")));
            }
        }
        let mut numbers = self.mean.iter().chain(&self.std).chain([&self.rescale]);
        if self.std.contains(&0.0) || !numbers.all(|number| number.is_finite()) {
            return Err(Error::invalid("the images' normalisation divides by zero or is not finite")
                .with_help("give --rescale, --mean and --std finite numbers, and --std no zero"));
        }
        Ok(())
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resize {
            Some(Resize::Exact([height, width])) => write!(f, "resize to {height}x{width}, ")?,
            Some(Resize::Shortest { edge, .. }) => write!(f, "resize the shortest edge to {edge}, ")?,
            None => {}
        }
        self.crop.iter().try_for_each(|[height, width]| write!(f, "crop to {height}x{width}, "))?;
        match self.rescale {
            factor if factor > 0.0 && factor < 1.0 => write!(f, "rescale by 1/{}", (1.0 / factor) as f32)?,
            factor => write!(f, "rescale by {factor}")?,
        }
        write!(f, ", mean {:?}, std {:?}{}", self.mean, self.std, if self.bgr { ", as BGR" } else { "" })
    }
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
            0 => FilterType::Nearest,
            1 => FilterType::Lanczos3,
            2 => FilterType::Triangle,
            3 => FilterType::CatmullRom,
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
            "nearest" => FilterType::Nearest,
            "lanczos" => FilterType::Lanczos3,
            "bilinear" => FilterType::Triangle,
            "bicubic" => FilterType::CatmullRom,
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

    #[test]
    fn a_portrait_keeps_its_orientation() {
        assert_eq!(Resize::Shortest { edge: 100, longest: None }.apply([451, 300]), [150, 100]);
    }
}
