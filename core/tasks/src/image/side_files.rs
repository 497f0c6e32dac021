//! The recipes that transformers and timm store beside a model.

use tensorweft_formats::image::Filter;
use tensorweft_graph::{Error, Result};

use super::classes::{self, Class, Style};
use super::geometry::Rounding;
use super::recipe::{IMAGENET_CROP, IMAGENET_MEAN, IMAGENET_STD, Padding};
use super::{Layout, Recipe, Resize, Size, Step};
use crate::settings::{Setting, Settings};
use crate::{Files, Value};

const REMEDY: &str = "prepare the image yourself, and give the model a tensor";

/// Steps that some classes have, and that are not carried out here.
const OTHER_STEPS: [&str; 8] = [
    "do_align_long_axis",
    "do_color_quantize",
    "do_crop_margin",
    "do_grayscale",
    "do_image_splitting",
    "do_pan_and_scan",
    "do_split_image",
    "return_codebook_pixels",
];

pub struct ProcessorFiles {
    processor: Settings,
    config: Settings,
}

/// Without `ImageProcessor` or what older versions called that, and in lower case.
pub fn class_name(files: &ProcessorFiles) -> Result<Option<String>> {
    let named =
        files.processor.get::<String>("image_processor_type")?.or(files.processor.get("feature_extractor_type")?);
    let short = |name: String| {
        let suffixes = ["Fast", "Pil", "ImageProcessor", "FeatureExtractor"];
        suffixes.iter().fold(&name[..], |name, suffix| name.strip_suffix(suffix).unwrap_or(name)).to_lowercase()
    };
    let implied = files.config.value()["model_type"].as_str().map(classes::of_model_type);
    // The base classes say nothing.
    let named = named.map(short).filter(|name| !["", "base", "auto"].contains(&&name[..]));
    Ok(named.or(implied.filter(|name| classes::class(name).is_some())))
}

impl ProcessorFiles {
    pub async fn read(files: &dyn Files) -> Result<Self> {
        Ok(Self {
            processor: files.processor(&["image_processor"]).await?,
            config: files.settings("config.json").await?,
        })
    }

    /// The model's recipe, and what messages call its origin.
    pub fn recipe(&self, layout: &Layout) -> Result<(Recipe, String)> {
        let timm = self.config.section("pretrained_cfg");
        let (mut recipe, origin) = if self.processor.is_present() {
            let class = match class_name(self)? {
                None => classes::UNNAMED,
                Some(name) => classes::class(&name).ok_or_else(|| {
                    let key = ["image_processor_type", "feature_extractor_type"]
                        .into_iter()
                        .find(|key| self.processor.value()[*key] != Value::Null);
                    self.processor.unsupported(key.unwrap_or_default(), REMEDY)
                })?,
            };
            (transformers_recipe(&self.processor, class)?, self.processor.file())
        } else if timm.is_present() {
            (timm_recipe(&timm)?, timm.file())
        } else {
            (Recipe::usual(layout), "the default for a model without preprocessor_config.json")
        };
        if layout.takes_bytes() {
            (recipe.rescale, recipe.mean, recipe.std) = (1.0, vec![0.0], vec![1.0]);
        }
        Ok((recipe, origin.to_owned()))
    }
}

enum StoredSize {
    /// The class says whether it is a square or the shortest edge.
    Number(u32),
    Stated(Resize),
}

impl Setting for StoredSize {
    fn expected() -> String {
        "a number of pixels, or have height and width, shortest_edge or longest_edge".into()
    }

    fn read(value: &Value) -> Option<Self> {
        let side = |value: &Value| u32::read(value).filter(|&side| side > 0);
        let pair = |first: &Value, second: &Value| side(first).zip(side(second)).map(Size::from);
        let longest = side(&value["longest_edge"]);
        let resize = (side(&value["shortest_edge"]).map(|edge| Resize::Shortest { edge, longest }))
            .or(pair(&value["max_height"], &value["max_width"]).map(Resize::Within))
            .or(pair(&value["height"], &value["width"]).or(pair(&value[0], &value[1])).map(Resize::Exact))
            .or(longest.map(Resize::Longest));
        resize.map(Self::Stated).or(side(value).map(Self::Number))
    }
}

/// A size as a box, where one number is a square.
fn as_box(resize: Resize) -> Size {
    match resize {
        Resize::Exact(size) | Resize::Within(size) | Resize::Thumbnail(size) | Resize::Closest(size) => size,
        Resize::Shortest { edge, .. } | Resize::ShortestRounded { edge, .. } | Resize::Longest(edge) => [edge; 2],
        Resize::Unchanged => [1; 2],
    }
}

fn transformers_recipe(file: &Settings, class: Class) -> Result<Recipe> {
    let is_named = class.size.is_some();
    file.refuse_if_on(&OTHER_STEPS, REMEDY)?;
    if !is_named {
        file.refuse_if_on(&["auto_map", "do_thumbnail", "keep_aspect_ratio", "size_divisor", "include_top"], REMEDY)?;
    }
    let switch = |key, default| Ok::<_, Error>(file.get(key)?.unwrap_or(default));
    let boxed = |key| {
        Ok::<_, Error>(file.get::<StoredSize>(key)?.map(|stored| match stored {
            StoredSize::Number(side) => [side; 2],
            StoredSize::Stated(resize) => as_box(resize),
        }))
    };
    let numbers = |key, default: [f64; 3]| match file.get::<Vec<f64>>(key)? {
        Some(numbers) if numbers.is_empty() => Err(file.wrong(key, "one number, or one for each channel")),
        None if !is_named => Ok(vec![default[0]]),
        numbers => Ok(numbers.unwrap_or(default.into())),
    };
    let has_statistics = !is_named && (file.raw("image_mean").is_some() || file.raw("image_std").is_some());
    let normalises = switch("do_normalize", class.normalises || has_statistics)? && class.style != Style::MobileVit;
    let rescales = switch("do_rescale", true)?;
    let mut recipe = Recipe {
        filter: match file.get("resample")?.unwrap_or(class.resample) {
            0 => Filter::Nearest,
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            _ => return Err(file.unsupported("resample", REMEDY)),
        },
        deep: class.style == Style::DinoV3,
        rescale: if rescales { file.get("rescale_factor")?.unwrap_or(class.rescale) } else { 1.0 },
        bgr: switch("do_flip_channel_order", class.style == Style::MobileVit)?,
        ..Recipe::default()
    };
    let (mean, std) = (numbers("image_mean", class.statistics.0)?, numbers("image_std", class.statistics.1)?);
    if normalises {
        (recipe.mean, recipe.std) = (mean.clone(), std.clone());
    }
    if rescales && file.flag("rescale_offset")? {
        recipe.mean.iter_mut().for_each(|mean| *mean += 1.0);
    }
    if class.style == Style::EfficientNet && switch("include_top", true)? {
        recipe.std = std.iter().map(|std| if normalises { std * std } else { *std }).collect();
    }

    let size = stored_size(file, class)?;
    let pads = switch("do_pad", switch("pad_and_return_pixel_mask", class.pads)?)?;
    let mean_colour = [0, 1, 2].map(|channel| (mean[channel % mean.len()] * 255.0) as u8);
    if pads && class.style == Style::Llava {
        recipe.steps.push(Step::PadToSquare(mean_colour));
    }
    let crop = boxed("crop_size")?.or(class.crop);
    let crops = switch("do_center_crop", class.crops || !is_named && crop.is_some())?;
    let crop = if crops { Some(crop.ok_or_else(|| file.wrong("crop_size", "given"))?) } else { None };
    if let (Style::Perceiver, Some(size), Some(crop)) = (class.style, size, crop) {
        recipe.steps.push(Step::CropFraction([0, 1].map(|axis| f64::from(as_box(size)[axis]) / f64::from(crop[axis]))));
    }
    if let (Some(size), true) = (size, switch("do_resize", true)?) {
        recipe.steps.extend(resizing(file, class, size, crop.is_some())?);
    }
    recipe.steps.extend(crop.filter(|_| class.style != Style::Perceiver).map(Step::CentreWindow));
    match class.style {
        _ if !pads => {}
        Style::DeepseekVl => recipe.steps.push(Step::PadToSquare(mean_colour)),
        Style::Donut => recipe.steps.extend(size.map(|size| Step::CentreWindow(as_box(size)))),
        Style::Dpt => recipe.padding = divisor(file, "size_divisor")?.map(Padding::ToMultiple),
        Style::Llava => {}
        _ => recipe.padding = Some(boxed("pad_size")?.or(class.pad_size).map_or(Padding::ToLargest, Padding::To)),
    }
    Ok(recipe)
}

fn stored_size(file: &Settings, class: Class) -> Result<Option<Resize>> {
    let keeps_aspect = class.keeps_aspect || class.size.is_none() && file.raw("crop_pct").is_some();
    Ok(match file.get("size")? {
        _ if class.style == Style::Glpn => class.size,
        None => class.size,
        Some(StoredSize::Number(edge)) if file.get("default_to_square")?.unwrap_or(!keeps_aspect) => {
            Some(Resize::Exact([edge; 2]))
        }
        Some(StoredSize::Number(edge)) => {
            let usual = if let Some(Resize::Shortest { longest, .. }) = class.size { longest } else { None };
            let longest = if file.raw("max_size").is_some() { file.get("max_size")? } else { usual };
            Some(Resize::Shortest { edge, longest })
        }
        // As a list, Donut's has the width first.
        Some(StoredSize::Stated(Resize::Exact([width, height])))
            if class.style == Style::Donut && file.value()["size"].as_list().is_some() =>
        {
            Some(Resize::Exact([height, width]))
        }
        Some(StoredSize::Stated(resize)) => Some(resize),
    })
}

fn divisor(file: &Settings, key: &str) -> Result<Option<u32>> {
    Ok(file.get::<u32>(key)?.filter(|&divisor| divisor > 0))
}

fn resizing(file: &Settings, class: Class, size: Resize, crops: bool) -> Result<Vec<Step>> {
    const USUAL_DIVISOR: u32 = 32;
    let sides @ [height, width] = as_box(size);
    let crop_pct = file.get::<f64>("crop_pct")?;
    let multiple = match file.raw("size_divisor") {
        Some(_) => divisor(file, "size_divisor")?.unwrap_or(1),
        None => divisor(file, "size_divisibility")?.unwrap_or(USUAL_DIVISOR),
    };
    let style = if class.size.is_none() && crop_pct.is_some() { Style::ConvNext } else { class.style };
    Ok(match (style, size) {
        (Style::ConvNext, _) if class.size.is_none() && crops => {
            vec![Resize::around(sides, crop_pct.unwrap_or(IMAGENET_CROP)).into()]
        }
        (Style::ConvNext, _) if height >= 384 => vec![Resize::Exact(sides).into()],
        (Style::ConvNext, _) => {
            vec![Resize::around(sides, crop_pct.unwrap_or(IMAGENET_CROP)).into(), Step::CentreWindow(sides)]
        }
        (Style::DeepseekVl, _) => vec![Resize::Longest(height).into()],
        (Style::Donut, _) => {
            let thumbnail = file.get("do_thumbnail")?.unwrap_or(true).then_some(Resize::Thumbnail(sides));
            [Resize::shortest(height.min(width))].into_iter().chain(thumbnail).map(Step::from).collect()
        }
        (Style::Dpt, _) => {
            let resize = if file.flag("keep_aspect_ratio")? { Resize::Closest(sides) } else { Resize::Exact(sides) };
            vec![Step::Resize(resize, divisor(file, "ensure_multiple_of")?.unwrap_or(1), Rounding::Nearest)]
        }
        (Style::Glpn, _) => vec![Step::Resize(size, multiple, Rounding::Down)],
        (Style::Levit, Resize::Shortest { edge, .. }) => {
            vec![Resize::shortest((256.0 / 224.0 * f64::from(edge)) as u32).into()]
        }
        (Style::PoolFormer, _) if file.raw("crop_pct") != Some(&Value::Null) => {
            vec![Resize::around(sides, crop_pct.unwrap_or(0.9)).into()]
        }
        (Style::RoundsUp, _) => vec![Step::Resize(size, multiple, Rounding::Up)],
        (Style::Vilt, _) => {
            let longest = (1333.0 / 800.0 * f64::from(height)) as u32;
            vec![Step::Resize(Resize::ShortestRounded { edge: height, longest }, multiple, Rounding::Down)]
        }
        (Style::Yolos, Resize::Shortest { .. }) => vec![Step::Resize(size, 16, Rounding::Down)],
        _ => vec![size.into()],
    })
}

fn timm_recipe(config: &Settings) -> Result<Recipe> {
    let [_, height, width] = config.require::<Vec<u32>>("input_size")?[..] else {
        return Err(config.wrong("input_size", "channels, height and width"));
    };
    let size = [height, width];
    let around = Resize::around(size, config.get("crop_pct")?.unwrap_or(IMAGENET_CROP));
    let resize = match config.get::<String>("crop_mode")?.as_deref().unwrap_or("center") {
        "center" if height == width => around,
        "center" => return Err(config.unsupported("input_size", REMEDY)),
        "squash" => Resize::Exact(as_box(around)),
        _ => return Err(config.unsupported("crop_mode", REMEDY)),
    };
    let filters = [
        ("nearest", Filter::Nearest),
        ("lanczos", Filter::Lanczos),
        ("bilinear", Filter::Bilinear),
        ("bicubic", Filter::Bicubic),
    ];
    Ok(Recipe {
        steps: vec![resize.into(), Step::CentreCrop { size, even_margin: true }],
        even_margin: true,
        filter: config.choice("interpolation", &filters)?.unwrap_or(Filter::Bicubic),
        mean: config.get("mean")?.unwrap_or(IMAGENET_MEAN.into()),
        std: config.get("std")?.unwrap_or(IMAGENET_STD.into()),
        ..Recipe::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timm_resizes_to_the_floor_of_size_over_crop_pct() {
        let steps = |mode| {
            let config = format!(r#"{{"input_size": [3, 224, 224], "crop_pct": 0.95, "crop_mode": "{mode}"}}"#);
            timm_recipe(&Settings::of_file("config.json", config.parse().unwrap())).map(|recipe| recipe.steps)
        };
        let crop = Step::CentreCrop { size: [224; 2], even_margin: true };
        assert_eq!(steps("center").unwrap(), [Resize::shortest(235).into(), crop]);
        assert_eq!(steps("squash").unwrap(), [Resize::Exact([235; 2]).into(), crop]);
        assert!(steps("border").is_err());
    }
}
