//! A model's recipe for pictures.

use std::fmt;

use pollster::block_on;
use tensorweft_runtime::tensor;
use tensorweft_tasks::image::{Layout, ProcessorFiles, Recipe, Resize, Step};

use super::SideFiles;
use crate::{Error, Image, Model, Port, Result, Tensor};

/// Resizes, crops and normalises pictures for one input of a model, as transformers or timm does with the same side
/// files. It displays as its steps. Sizes are `[height, width]`.
#[derive(Clone, Debug)]
pub struct ImageProcessor {
    recipe: Recipe,
    layout: Layout,
    origin: String,
}

impl ImageProcessor {
    /// From `processor_config.json`, `preprocessor_config.json` or timm's `config.json`. Without any it is ImageNet's usual
    /// recipe. The port tells the dtype and the order of the axes.
    ///
    /// # Errors
    /// If the port takes no pictures, or the file names a processor or a step that is not supported.
    pub fn for_model(model: &Model, port: &Port) -> Result<Self> {
        let layout = Layout::of(&port.0).ok_or_else(|| {
            Error::invalid(format!("input {:?} is {}", port.name(), port.type_name()))
                .with_help("an image needs a float or u8 input with 1 or 3 channels")
        })?;
        let (recipe, origin) = block_on(ProcessorFiles::read(&SideFiles(model)))?.recipe(&layout)?;
        Ok(Self { recipe, layout, origin })
    }

    /// Whether a port can take pictures.
    pub fn suits(port: &Port) -> bool {
        Layout::of(&port.0).is_some()
    }

    /// The file that the steps are from, or that they are the default.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Leaves pictures at their size, unless steps are added.
    #[must_use]
    pub fn without_resizing(mut self) -> Self {
        self.recipe.steps.clear();
        self
    }

    /// Adds a step that resizes to this size.
    #[must_use]
    pub fn resize(self, size: [u32; 2]) -> Self {
        self.then(Resize::Exact(size).into())
    }

    /// Adds a step that resizes the shortest edge, and keeps the aspect ratio.
    #[must_use]
    pub fn resize_shortest_edge(self, edge: u32) -> Self {
        self.then(Resize::shortest(edge).into())
    }

    /// Adds a step that cuts out the centre.
    #[must_use]
    pub fn crop(self, size: [u32; 2]) -> Self {
        let even_margin = self.recipe.even_margin;
        self.then(Step::CentreCrop { size, even_margin })
    }

    fn then(mut self, step: Step) -> Self {
        self.recipe.steps.push(step);
        self
    }

    /// The size that the input fixes, if it does.
    pub fn input_size(&self) -> Option<[u32; 2]> {
        self.layout.size
    }

    /// What the values, which run from 0 to 255, are multiplied by.
    #[must_use]
    pub fn rescale(mut self, factor: f64) -> Self {
        self.recipe.rescale = factor;
        self
    }

    /// What is then subtracted: one number, or one for each channel.
    #[must_use]
    pub fn mean(mut self, mean: &[f64]) -> Self {
        self.recipe.mean = mean.to_vec();
        self
    }

    /// What they are then divided by: one number, or one for each channel.
    #[must_use]
    pub fn std(mut self, std: &[f64]) -> Self {
        self.recipe.std = std.to_vec();
        self
    }

    /// The input that holds these pictures. Each is let go of once it has been resized.
    ///
    /// # Errors
    /// The first of `images`; or if they do not come to one size, or are not as many as the input fixes.
    pub fn batch(&self, images: impl IntoIterator<Item = Result<Image>>) -> Result<Tensor> {
        let fitted = images.into_iter().map(|image| self.recipe.fit(&image?.pixels)).collect::<Result<Vec<_>>>()?;
        if let Some(count) = self.layout.count.filter(|&count| count != fitted.len()) {
            return Err(Error::invalid(format!("the input holds {count} image(s), not {}", fitted.len()))
                .with_help("give that many, or export the model with an open batch size"));
        }
        Ok(tensor::from_array(self.recipe.batch(&fitted, &self.layout)?.values))
    }
}

impl fmt::Display for ImageProcessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.recipe.fmt(f)
    }
}
