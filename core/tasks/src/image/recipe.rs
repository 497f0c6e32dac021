//! The steps by which pictures become a model's input.

use std::borrow::Cow;
use std::fmt;

use tensorweft_formats::image::{Filter, Pixels, check_size};
use tensorweft_graph::{Array, Error, Result};

use super::{Layout, Resize, Size, Step};
use crate::model::floats_as;

pub const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
pub const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
pub const IMAGENET_CROP: f64 = 0.875;
const IMAGENET_SIDE: u32 = 224;
/// The weights by which Pillow makes grey, and so by which most models' training images were made.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub steps: Vec<Step>,
    pub filter: Filter,
    /// For a crop that is added: whether the recipe comes from torchvision.
    pub even_margin: bool,
    /// Whether the steps keep more than 8 bits.
    pub deep: bool,
    pub rescale: f64,
    /// One value, or one for each channel.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub bgr: bool,
    /// With zeros, after normalising.
    pub padding: Option<Padding>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    /// Below and to the right.
    To(Size),
    /// The same, to the largest of the batch.
    ToLargest,
    /// All round.
    ToMultiple(u32),
}

pub struct Batch {
    pub values: Array,
    pub size: Size,
    /// Of each picture, without its padding.
    pub sizes: Vec<Size>,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            steps: Vec::new(),
            filter: Filter::Bilinear,
            even_margin: false,
            deep: false,
            rescale: 1.0 / 255.0,
            mean: vec![0.0],
            std: vec![1.0],
            bgr: false,
            padding: None,
        }
    }
}

impl Recipe {
    /// ImageNet's usual recipe for colour. Models of grey images mostly take the whole image, from 0 to 1.
    pub fn usual(layout: &Layout) -> Self {
        if layout.channels == 1 {
            return Self {
                steps: layout.size.iter().map(|&size| Resize::Exact(size).into()).collect(),
                ..Self::default()
            };
        }
        let size = layout.size.unwrap_or([IMAGENET_SIDE; 2]);
        Self {
            steps: vec![Resize::around(size, IMAGENET_CROP).into(), Step::CentreCrop { size, even_margin: true }],
            even_margin: true,
            mean: IMAGENET_MEAN.into(),
            std: IMAGENET_STD.into(),
            ..Self::default()
        }
    }

    /// The picture after the steps.
    pub fn fit(&self, image: &Pixels) -> Result<Pixels> {
        let mut image = if self.deep { Cow::Owned(image.deepened()) } else { Cow::Borrowed(image) };
        for step in &self.steps {
            image = Cow::Owned(step.apply(&image, self.filter)?);
        }
        Ok(image.into_owned())
    }

    /// The input that holds pictures which have been [fitted](Self::fit).
    pub fn batch(&self, images: &[Pixels], layout: &Layout) -> Result<Batch> {
        self.check(layout.channels)?;
        let sizes: Vec<Size> = images.iter().map(Pixels::size).collect();
        let largest = [0, 1].map(|axis| sizes.iter().map(|size| size[axis]).max().unwrap_or(1));
        let size = match self.padding {
            Some(Padding::To(size)) => size,
            Some(Padding::ToMultiple(multiple)) => largest.map(|side| side.div_ceil(multiple).saturating_mul(multiple)),
            Some(Padding::ToLargest) => layout.size.unwrap_or(largest),
            None => layout.size.or(sizes.first().copied()).unwrap_or(largest),
        };
        check_size(size)?;
        let expected = layout.size.unwrap_or(size);
        let fits = |fitted: &Size| {
            if self.padding.is_some() { fitted[0] <= size[0] && fitted[1] <= size[1] } else { *fitted == size }
        };
        if let Some([height, width]) =
            sizes.iter().copied().find(|fitted| !fits(fitted)).or((expected != size).then_some(size))
        {
            let [rows, columns] = expected;
            return Err(Error::invalid(format!(
                "an image comes to {height}x{width}, but the batch is of {rows}x{columns}"
            ))
            .with_help(format!("resize it to that, as `weft run --resize {rows}x{columns}` does")));
        }
        let [height, width] = size.map(|side| side as usize);
        let mut values = Vec::with_capacity(images.len() * layout.channels * height * width);
        for image in images {
            let planes = self.padded(self.normalised(image, layout.channels), image.size(), size);
            match layout.channels_last {
                true => values.extend((0..height * width).flat_map(|at| planes[at..].iter().step_by(height * width))),
                false => values.extend(planes),
            }
        }
        if layout.takes_bytes() {
            values.iter_mut().for_each(|value: &mut f32| *value = value.round());
        }
        let shape = match layout.channels_last {
            true => [images.len(), height, width, layout.channels],
            false => [images.len(), layout.channels, height, width],
        };
        Ok(Batch { values: floats_as(layout.dtype, values, &shape[usize::from(!layout.batched)..])?, size, sizes })
    }

    /// One plane for each channel.
    fn normalised(&self, image: &Pixels, channels: usize) -> Vec<f32> {
        let normalise = |channel: usize, level: f32| {
            let of_channel = |values: &[f64]| values[channel % values.len()];
            ((f64::from(level) * self.rescale - of_channel(&self.mean)) / of_channel(&self.std)) as f32
        };
        let area = image.size().iter().map(|&side| side as usize).product();
        if channels == 1 {
            let shares = image.planes(|channel, level| level * LUMA[channel]);
            return (0..area).map(|at| normalise(0, shares[at..].iter().step_by(area).sum())).collect();
        }
        let mut planes = image.planes(normalise);
        if self.bgr {
            let (red, rest) = planes.split_at_mut(area);
            red.swap_with_slice(&mut rest[area..]);
        }
        planes
    }

    fn padded(&self, planes: Vec<f32>, from: Size, to: Size) -> Vec<f32> {
        if from == to {
            return planes;
        }
        let ([rows, columns], [height, width]) = (from.map(|side| side as usize), to.map(|side| side as usize));
        let start = match self.padding {
            Some(Padding::ToMultiple(_)) => (height - rows) / 2 * width + (width - columns) / 2,
            _ => 0,
        };
        let mut padded = vec![0.0; planes.len() / (rows * columns) * height * width];
        for (number, row) in planes.chunks(columns).enumerate() {
            padded[start + (number / rows * height + number % rows) * width..][..columns].copy_from_slice(row);
        }
        padded
    }

    fn check(&self, channels: usize) -> Result<()> {
        for (name, values) in [("mean", &self.mean), ("std", &self.std)] {
            if values.len() != 1 && values.len() != channels {
                return Err(Error::invalid(format!(
                    "the {name} has {} values for {channels} channel(s)",
                    values.len()
                ))
                .with_help("give one value, or one for each channel"));
            }
        }
        let mut numbers = self.mean.iter().chain(&self.std).chain([&self.rescale]);
        if self.std.contains(&0.0) || !numbers.all(|number| number.is_finite()) {
            return Err(Error::invalid("the images' normalisation divides by zero or is not finite")
                .with_help("give a finite factor, mean and std, and no std of zero"));
        }
        Ok(())
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| write!(f, "{step}, "))?;
        match self.rescale {
            factor if factor > 0.0 && factor < 1.0 => write!(f, "rescale by 1/{}", (1.0 / factor) as f32)?,
            factor => write!(f, "rescale by {factor}")?,
        }
        write!(f, ", mean {:?}, std {:?}{}", self.mean, self.std, if self.bgr { ", as BGR" } else { "" })?;
        match self.padding {
            Some(Padding::To([height, width])) => write!(f, ", pad to {height}x{width}"),
            Some(Padding::ToMultiple(multiple)) => write!(f, ", pad to a multiple of {multiple}"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorweft_formats::image::Samples;

    use super::*;

    #[test]
    fn channels_are_normalised_before_they_are_flipped() {
        let recipe = Recipe { rescale: 1.0, mean: vec![1.0, 2.0, 3.0], std: vec![2.0], bgr: true, ..Recipe::default() };
        let pixel = Pixels::new(Samples::Bytes(vec![11, 22, 33]), [1, 1]).unwrap();
        assert_eq!(recipe.normalised(&pixel, 3), [15.0, 10.0, 5.0]);
    }
}
