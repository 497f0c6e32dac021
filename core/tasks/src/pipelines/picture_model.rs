//! An image processor and the network that it feeds.

use tensorweft_formats::image::Pixels;
use tensorweft_graph::{Array, Dim, Error, Result, Scalar};

use super::with_content;
use crate::image::{Batch, Layout, ProcessorFiles, Recipe, Size, class_name};
use crate::model::Floats;
use crate::{Head, Host, Medium, Network, Surroundings, Value};

/// More pixels than this in a batch make a run no faster for each.
const BATCH_PIXELS: usize = 8 * 224 * 224;

pub struct PictureModel {
    pub network: Box<dyn Network>,
    /// Of the processor, as [`class_name`] gives it.
    pub class: String,
    input: String,
    layout: Layout,
    recipe: Recipe,
}

/// What is asked of a run.
pub struct Request<'a> {
    pub outputs: &'a [String],
    pub ranks: &'a [usize],
    /// Those that are the same for every picture.
    pub other_inputs: &'a [(String, Array)],
    pub batch_size: usize,
}

impl PictureModel {
    pub async fn open(host: &dyn Host, head: Head) -> Result<Self> {
        let files = ProcessorFiles::read(host).await?;
        let network = host.network(head).await?;
        let ports = network.inputs();
        let port = ports.iter().find(|port| port.name == "pixel_values").or(ports.first());
        let (input, layout) = port.and_then(|port| Some((port.name.clone(), Layout::of(port)?))).ok_or_else(|| {
            Error::invalid(format!("{} takes no pictures", host.name()))
                .with_help("use a model that was made for the task")
        })?;
        let (recipe, _) = files.recipe(&layout)?;
        Ok(Self { network, class: class_name(&files)?.unwrap_or_default(), input, layout, recipe })
    }

    /// What `finish` makes of the outputs, given each picture's row in them and its original size. Only pictures that
    /// come to one size run together, so each gets the result that it would alone.
    pub async fn run(
        &self,
        inputs: &[Value],
        request: Request<'_>,
        world: &dyn Surroundings,
        mut finish: impl FnMut(&[Floats], usize, Size) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let mut results = Vec::new();
        let (mut waiting, mut originals): (Vec<Pixels>, Vec<Size>) = (Vec::new(), Vec::new());
        // `None` sends off the last batch.
        for input in inputs.iter().map(Some).chain([None]) {
            let mut next = None;
            if let Some(input) = input {
                let prepare = |content: &Value| {
                    let image = picture(content)?;
                    Ok((self.recipe.fit(image)?, image.size()))
                };
                next = Some(with_content(input, Medium::Picture, world, prepare).await?);
            }
            let joins = |first: &Pixels| {
                let [height, width] = first.size().map(|side| side as usize);
                let most = self.layout.count.unwrap_or(request.batch_size.min(BATCH_PIXELS / (height * width)));
                waiting.len() < most && next.as_ref().is_some_and(|(image, _)| image.size() == first.size())
            };
            if waiting.first().is_some_and(|first| !joins(first)) {
                let outputs = self.run_batch(std::mem::take(&mut waiting), &request).await?;
                for (row, size) in originals.drain(..).enumerate() {
                    results.push(finish(&outputs, row, size)?);
                }
            }
            if let Some((image, size)) = next {
                waiting.push(image);
                originals.push(size);
            }
        }
        Ok(results)
    }

    async fn run_batch(&self, mut images: Vec<Pixels>, request: &Request<'_>) -> Result<Vec<Floats>> {
        if let Some(count) = self.layout.count.filter(|&count| count > images.len()) {
            images.resize(count, images[0].clone());
        }
        let batch = self.recipe.batch(&images, &self.layout)?;
        let mut inputs = request.other_inputs.to_vec();
        inputs.extend(self.mask(&batch)?);
        inputs.push((self.input.clone(), batch.values));
        self.network.floats(inputs, request.outputs, images.len(), request.ranks).await
    }

    /// Some exports fix the mask's size, since the model scales it to its features anyway.
    fn mask(&self, batch: &Batch) -> Result<Option<(String, Array)>> {
        let Some(port) = self.network.inputs().iter().find(|port| port.name == "pixel_mask") else { return Ok(None) };
        let whole = batch.size.map(|side| side as usize);
        let fixed = |axis: usize| port.shape.as_ref()?.get(axis + 1).and_then(Dim::as_usize);
        let sides @ [height, width] = [0, 1].map(|axis| fixed(axis).unwrap_or(whole[axis]));
        let values = batch.sizes.iter().flat_map(|size| {
            let [rows, columns] = [0, 1].map(|axis| (size[axis] as usize * sides[axis]).div_ceil(whole[axis]));
            (0..height).flat_map(move |row| (0..width).map(move |column| i64::from(row < rows && column < columns)))
        });
        let mask = Array::from_scalars(port.dtype, &[batch.sizes.len(), height, width], values.map(Scalar::from))?;
        Ok(Some((port.name.clone(), mask)))
    }
}

fn picture(content: &Value) -> Result<&Pixels> {
    match content {
        Value::Pixels(pixels) => Ok(pixels),
        _ => Err(Error::invalid(format!("{} is not a picture", content.shown()))
            .with_help("give a PNG or JPEG file, or pixels of 8 bits as [height, width, 3]")),
    }
}
