//! Images as a model's input: by its side files, or a default, with the flags laid over that.

use tensorweft::{Error, Image, ImageProcessor, Model, Port, Result, Tensor};

use super::files::{Content, Item};
use crate::console::note;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Images (by default, as the model's preprocessor_config.json says)")]
pub struct ImageArgs {
    /// Resize the shortest edge to N, or the image to HxW
    #[arg(long, value_name = "N|HxW", value_parser = parse_size)]
    resize: Option<Size>,
    /// Then cut out the centre
    #[arg(long, value_name = "N|HxW", value_parser = parse_size)]
    crop: Option<Size>,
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

#[derive(Clone, Copy)]
enum Size {
    Edge(u32),
    Sides([u32; 2]),
}

fn parse_size(text: &str) -> Result<Size, String> {
    match text.split(['x', 'X']).map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok(&[edge]) if edge > 0 => Ok(Size::Edge(edge)),
        Ok(&[height, width]) if height > 0 && width > 0 => Ok(Size::Sides([height, width])),
        _ => Err("write a number of pixels, or height and width as in 224x224".into()),
    }
}

impl ImageArgs {
    pub fn any(&self) -> bool {
        self.resize.or(self.crop).is_some() || self.rescale.is_some() || self.mean.is_some() || self.std.is_some()
    }

    fn over(&self, mut processor: ImageProcessor) -> ImageProcessor {
        if self.resize.or(self.crop).is_some() {
            processor = processor.without_resizing();
        }
        let mut crop = self.crop.map(|size| match size {
            Size::Edge(side) => [side; 2],
            Size::Sides(size) => size,
        });
        match self.resize {
            Some(Size::Edge(edge)) => {
                crop = crop.or(processor.input_size());
                processor = processor.resize_shortest_edge(edge);
            }
            Some(Size::Sides(size)) => processor = processor.resize(size),
            None => {}
        }
        if let Some(size) = crop {
            processor = processor.crop(size);
        }
        if let Some(factor) = self.rescale {
            processor = processor.rescale(factor);
        }
        if let Some(mean) = &self.mean {
            processor = processor.mean(mean);
        }
        if let Some(std) = &self.std {
            processor = processor.std(std);
        }
        processor
    }
}

/// The tensor for `port` that holds these images.
pub fn batch(images: &[Item], port: &Port, flags: &ImageArgs, model: &Model) -> Result<Tensor> {
    if !ImageProcessor::suits(port) {
        let (source, input) = (&images[0].source, port.name());
        return Err(Error::invalid(format!("{source} is an image, but input {input:?} is {}", port.type_name()))
            .with_help("an image needs a float or u8 input with 1 or 3 channels; give other data as .npy"));
    }
    let processor = flags.over(ImageProcessor::for_model(model, port)?);
    let by_flags = if flags.any() { "the flags and " } else { "" };
    note(format_args!("images, by {by_flags}{}: {processor}", processor.origin()));
    let decoded = images.iter().filter_map(|Item { source, content, .. }| match content {
        Content::Image(bytes) => Some(Image::decode(bytes).map_err(|error| error.at(source))),
        Content::Tensor(_) => None,
    });
    processor.batch(decoded)
}
