//! How an image becomes a model's input: what its side files say, or a default, with the flags laid over that.

mod side_files;

use std::fmt;

use tensorweft::{Error, Filter, Model, Result};

use super::image::Layout;
use crate::console::note;

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
const IMAGENET_SIDE: u32 = 224;
const IMAGENET_CROP: f64 = 0.875;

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
    pub filter: Filter,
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
            filter: Filter::Bilinear,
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
        let (base, origin) = side_files::recipe(model)?
            .unwrap_or_else(|| (fallback(layout), "the default for a model without preprocessor_config.json"));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_portrait_keeps_its_orientation() {
        assert_eq!(Resize::Shortest { edge: 100, longest: None }.apply([451, 300]), [150, 100]);
    }
}
