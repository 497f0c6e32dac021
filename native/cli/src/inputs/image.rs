//! Lays images out as a model's input.

use tensorweft::{DType, Error, Image, Model, Port, Result, Tensor};

use super::files::{Content, Item};
use super::recipe::{ImageArgs, Recipe, Size};

/// The weights by which Pillow makes grey, and so by which most models' training images were made.
const LUMA: [f64; 3] = [0.299, 0.587, 0.114];

/// What a model's declaration says of the images that it takes.
pub struct Layout {
    pub channels: usize,
    /// If it is fixed.
    pub size: Option<Size>,
    /// The model takes u8, and so does its own scaling.
    pub raw_bytes: bool,
    channels_last: bool,
    batched: bool,
}

impl Layout {
    fn of(dtype: DType, shape: Option<Vec<Option<usize>>>) -> Option<Self> {
        (dtype.is_float() || dtype == DType::U8).then_some(())?;
        let declared = shape.unwrap_or(vec![None; 4]);
        let ([_, first, middle, last] | [first, middle, last]) = declared[..] else { return None };
        let (channels, channels_last) = match (first, last) {
            (Some(3), _) => (3, false),
            (_, Some(3)) => (3, true),
            (Some(1), _) => (1, false),
            (_, Some(1)) => (1, true),
            (None, _) if declared.len() == 4 => (3, false),
            _ => return None,
        };
        let sides = if channels_last { [first, middle] } else { [middle, last] };
        let [height, width] = sides.map(|side| u32::try_from(side?).ok());
        let (size, raw_bytes) = (height.zip(width).map(Size::from), dtype == DType::U8);
        Some(Self { channels, size, raw_bytes, channels_last, batched: declared.len() == 4 })
    }
}

/// The tensor for `port` that holds these images.
pub fn batch(images: &[Item], port: &Port, flags: &ImageArgs, model: &Model) -> Result<Tensor> {
    let input = format!("input {:?} is {}", port.name(), port.type_name());
    let layout = Layout::of(port.dtype(), port.shape()).ok_or_else(|| {
        Error::invalid(format!("{} is an image, but {input}", images[0].source))
            .with_help("an image needs a float or u8 input with 1 or 3 channels; give other data as .npy")
    })?;
    let fixed_count = port.shape().and_then(|shape| if layout.batched { shape[0] } else { Some(1) });
    if let Some(count) = fixed_count.filter(|&count| count != images.len()) {
        return Err(Error::invalid(format!("{input}, which holds {count} image(s), not {}", images.len()))
            .with_help("give that many, or export the model with an open batch size"));
    }
    let recipe = flags.recipe(model, &layout)?;

    let (mut size, mut values) = (layout.size, Vec::new());
    for Item { source, content, .. } in images {
        let Content::Image(bytes) = content else { continue };
        let image = Image::decode(bytes).and_then(|image| fit(image, &recipe)).map_err(|error| error.at(source))?;
        let actual = image.size();
        let [height, width] = *size.get_or_insert(actual);
        if actual != [height, width] {
            let why = if layout.size.is_some() { &input } else { "the first of the batch has another size" };
            return Err(Error::invalid(format!("{source} comes to {}x{}, but {why}", actual[0], actual[1]))
                .with_help(format!("add --resize {height}x{width}")));
        }
        values.extend(normalise(&image, &recipe, &layout));
    }
    let [height, width] = size.unwrap_or_default().map(|side| side as usize);
    let shape = match layout.channels_last {
        true => [images.len(), height, width, layout.channels],
        false => [images.len(), layout.channels, height, width],
    };
    let values = values.into_iter().map(|value| if layout.raw_bytes { value.round() } else { value });
    Tensor::from_scalars(values, port.dtype(), &shape[usize::from(!layout.batched)..])
}

fn fit(mut image: Image, recipe: &Recipe) -> Result<Image> {
    if let Some(resize) = recipe.resize {
        image = image.resize(resize.apply(image.size()), recipe.filter)?;
    }
    let Some([height, width]) = recipe.crop else { return Ok(image) };
    let [rows, columns] = image.size();
    let offset = |side: u32, kept: u32| {
        let half = f64::from(side.checked_sub(kept)?) / 2.0;
        Some(if recipe.even_margin { half.round_ties_even() } else { half } as u32)
    };
    let (top, left) = offset(rows, height).zip(offset(columns, width)).ok_or_else(|| {
        Error::invalid(format!("a crop of {height}x{width} does not fit in {rows}x{columns}"))
            .with_help("use a larger --resize or a smaller --crop")
    })?;
    image.crop([top, left], [height, width])
}

/// The values in the layout's order.
fn normalise(image: &Image, recipe: &Recipe, layout: &Layout) -> Vec<f32> {
    let value = |colour: &[u16; 3], channel: usize| {
        let channel = if recipe.bgr { layout.channels - 1 - channel } else { channel };
        let level = match layout.channels {
            1 => colour.iter().zip(LUMA).map(|(&level, weight)| f64::from(level) * weight).sum(),
            _ => f64::from(colour[channel]),
        };
        let of_channel = |values: &[f64]| values[channel % values.len()];
        // 65535 / 257 = 255, the range that rescale factors are written for.
        ((level / 257.0 * recipe.rescale - of_channel(&recipe.mean)) / of_channel(&recipe.std)) as f32
    };
    let (pixels, _) = image.samples().as_chunks();
    let channels = || 0..layout.channels;
    match layout.channels_last {
        true => pixels.iter().flat_map(|pixel| channels().map(move |channel| value(pixel, channel))).collect(),
        false => channels().flat_map(|channel| pixels.iter().map(move |pixel| value(pixel, channel))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::recipe::Resize;
    use super::*;

    fn layout(shape: &[i64]) -> Option<Layout> {
        Layout::of(DType::F32, Some(shape.iter().map(|&size| usize::try_from(size).ok()).collect()))
    }

    fn grey_row(levels: &[u16]) -> Image {
        Image::from_samples(levels.iter().flat_map(|&level| [level; 3]).collect(), [1, levels.len() as u32]).unwrap()
    }

    #[test]
    fn the_declared_shape_tells_the_layout() {
        let read = |shape| layout(shape).map(|layout| (layout.channels, layout.channels_last, layout.size));
        assert_eq!(read(&[-1, 3, 8, 6]), Some((3, false, Some([8, 6]))));
        assert_eq!(read(&[1, 8, 6, 3]), Some((3, true, Some([8, 6]))));
        assert_eq!(read(&[-1, -1, -1, 3]), Some((3, true, None)));
        assert_eq!(read(&[-1, -1, -1, -1]), Some((3, false, None)));
        assert_eq!(read(&[1, 28, 28]), Some((1, false, Some([28, 28]))));
        assert_eq!(read(&[1, 4, 64, 64]), None);
        assert_eq!(read(&[-1, 784]), None);
    }

    #[test]
    fn an_odd_margin_is_split_as_each_library_does() {
        for (even_margin, kept) in [(false, [1, 2]), (true, [2, 3])] {
            let recipe = Recipe { crop: Some([1, 2]), even_margin, ..Recipe::default() };
            assert_eq!(fit(grey_row(&[0, 1, 2, 3, 4]), &recipe).unwrap(), grey_row(&kept));
        }
    }

    #[test]
    fn shrinking_widens_the_filter() {
        // A triangle two pixels in radius weighs the first three 3 : 3 : 1.
        let recipe = Recipe { resize: Some(Resize::Exact([1, 2])), ..Recipe::default() };
        assert_eq!(fit(grey_row(&[0, 700, 1400, 2100]), &recipe).unwrap(), grey_row(&[500, 1600]));
    }

    #[test]
    fn channels_are_normalised_before_they_are_flipped() {
        let recipe = Recipe { rescale: 1.0, mean: vec![1.0, 2.0, 3.0], std: vec![2.0], bgr: true, ..Recipe::default() };
        let pixel = Image::from_samples(vec![11 * 257, 22 * 257, 33 * 257], [1, 1]).unwrap();
        assert_eq!(normalise(&pixel, &recipe, &layout(&[1, 3, 1, 1]).unwrap()), [15.0, 10.0, 5.0]);
    }
}
