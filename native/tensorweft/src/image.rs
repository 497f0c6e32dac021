//! Photos on their way to a model's input.

use std::fmt;

use image::imageops::{self, FilterType};
use image::{ImageBuffer, ImageFormat, Rgb};
use tensorweft_formats::image::{check_size, decode};

use crate::{Error, ErrorKind, Result, Tensor};

/// An RGB image on the host, with 16 bits a sample. Sizes and positions are `[height, width]`.
///
/// ```
/// use tensorweft::{Filter, Image};
///
/// let image = Image::from_samples(vec![u16::MAX; 4 * 6 * 3], [4, 6])?;
/// let input = image.resize([2, 3], Filter::Bilinear)?.crop([0, 1], [2, 2])?.to_tensor()?;
/// assert_eq!((input.shape()?, input.to_vec::<f32>()?), (&[3, 2, 2][..], vec![1.0; 12]));
/// # Ok::<(), tensorweft::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Image(ImageBuffer<Rgb<u16>, Vec<u16>>);

/// How [`Image::resize`] interpolates. As in Pillow, all but `Nearest` widen when they shrink, which antialiases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest pixel.
    Nearest,
    /// A triangle.
    Bilinear,
    /// The Catmull-Rom spline.
    Bicubic,
    /// Lanczos' window, with three lobes.
    Lanczos,
}

impl Image {
    /// The content of a PNG or JPEG file, turned upright as its EXIF data says. Alpha is dropped.
    ///
    /// # Errors
    /// If it is in another format, is damaged or cut off, or has over 250 million pixels.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match image::guess_format(bytes) {
            Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => Ok(Self(decode(bytes, format)?.into_rgb16())),
            _ => {
                Err(Error::new(ErrorKind::InvalidFile, "it is not a PNG or JPEG image").with_help("convert it to one"))
            }
        }
    }

    /// An image of `samples`, in the order of [`Image::samples`].
    ///
    /// # Errors
    /// Unless there are three for each pixel, and from 1 to 250 million pixels.
    pub fn from_samples(samples: Vec<u16>, [height, width]: [u32; 2]) -> Result<Self> {
        check_size([height, width])?;
        let given = samples.len();
        let pixels = ImageBuffer::from_raw(width, height, samples).filter(|pixels| pixels.pixels().len() * 3 == given);
        pixels.map(Self).ok_or_else(|| {
            Error::invalid(format!("{given} samples are not an image of {height}x{width}"))
                .with_help("give red, green and blue for each pixel")
        })
    }

    /// Its height and width.
    pub fn size(&self) -> [u32; 2] {
        [self.0.height(), self.0.width()]
    }

    /// Red, green and blue of each pixel, row by row. Full scale is 65535.
    pub fn samples(&self) -> &[u16] {
        &self.0
    }

    /// The whole image at another size.
    ///
    /// # Errors
    /// If that has no pixels, or over 250 million.
    pub fn resize(&self, [height, width]: [u32; 2], filter: Filter) -> Result<Self> {
        check_size([height, width])?;
        // Rows are resized first, at the old width.
        check_size([height, self.0.width()])?;
        let filter = match filter {
            Filter::Nearest => FilterType::Nearest,
            Filter::Bilinear => FilterType::Triangle,
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Lanczos => FilterType::Lanczos3,
        };
        Ok(Self(imageops::resize(&self.0, width, height, filter)))
    }

    /// The part of this size whose first pixel is at `[top, left]`.
    ///
    /// # Errors
    /// If that has no pixels, or does not lie within the image.
    pub fn crop(&self, [top, left]: [u32; 2], [height, width]: [u32; 2]) -> Result<Self> {
        check_size([height, width])?;
        let [rows, columns] = self.size();
        if top.saturating_add(height) > rows || left.saturating_add(width) > columns {
            let message = format!("a crop of {height}x{width} at [{top}, {left}] does not fit in {rows}x{columns}");
            return Err(Error::invalid(message).with_help("crop less, or resize the image first"));
        }
        Ok(Self(imageops::crop_imm(&self.0, left, top, width, height).to_image()))
    }

    /// Its samples as f32 from 0 to 1, of shape `[3, height, width]`.
    ///
    /// # Errors
    /// If the host cannot hold them.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let [height, width] = self.size().map(|side| side as usize);
        let samples = (0..3).flat_map(|channel| self.0.pixels().map(move |pixel| pixel[channel]));
        let fractions = samples.map(|sample| f32::from(sample) / f32::from(u16::MAX));
        Tensor::from_scalars(fractions, crate::DType::F32, &[3, height, width])
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}x{})", self.0.height(), self.0.width())
    }
}
