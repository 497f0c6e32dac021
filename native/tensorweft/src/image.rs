//! Photos on their way to a model's input.

use std::fmt;
use std::sync::OnceLock;

pub use tensorweft_formats::image::Filter;
use tensorweft_formats::image::{Pixels, Samples};

use crate::{Result, Tensor};

/// An RGB image on the host, with 8 or 16 bits a sample. Sizes and positions are `[height, width]`.
///
/// ```
/// use tensorweft::{Filter, Image};
///
/// let image = Image::from_samples(vec![u16::MAX; 4 * 6 * 3], [4, 6])?;
/// let input = image.resize([2, 3], Filter::Bilinear)?.crop([0, 1], [2, 2])?.to_tensor()?;
/// assert_eq!((input.shape()?, input.to_vec::<f32>()?), (&[3, 2, 2][..], vec![1.0; 12]));
/// # Ok::<(), tensorweft::Error>(())
/// ```
#[derive(Clone)]
pub struct Image {
    pub(crate) pixels: Pixels,
    /// The samples of an image of 8 bits, once they have been asked for.
    deep: OnceLock<Vec<u16>>,
}

impl Image {
    fn of(pixels: Pixels) -> Self {
        Self { pixels, deep: OnceLock::new() }
    }

    /// The content of a PNG or JPEG file, turned upright as its EXIF data says. Alpha is dropped.
    ///
    /// # Errors
    /// If it is in another format, is damaged or cut off, or has over 250 million pixels.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Pixels::decode(bytes).map(Self::of)
    }

    /// An image of `samples`, in the order of [`Image::samples`].
    ///
    /// # Errors
    /// Unless there are three for each pixel, and from 1 to 250 million pixels.
    pub fn from_samples(samples: Vec<u16>, size: [u32; 2]) -> Result<Self> {
        Pixels::new(Samples::Deep(samples), size).map(Self::of)
    }

    /// [`Image::from_samples`] with 8 bits a sample.
    ///
    /// # Errors
    /// As for [`Image::from_samples`].
    pub fn from_rgb8(samples: Vec<u8>, size: [u32; 2]) -> Result<Self> {
        Pixels::new(Samples::Bytes(samples), size).map(Self::of)
    }

    /// Its height and width.
    pub fn size(&self) -> [u32; 2] {
        self.pixels.size()
    }

    /// Red, green and blue of each pixel, row by row. Full scale is 65535.
    pub fn samples(&self) -> &[u16] {
        match self.pixels.samples() {
            Samples::Deep(samples) => samples,
            Samples::Bytes(samples) => {
                self.deep.get_or_init(|| samples.iter().map(|&level| u16::from(level) * 257).collect())
            }
        }
    }

    /// The whole image at another size.
    ///
    /// # Errors
    /// If that has no pixels, or over 250 million.
    pub fn resize(&self, size: [u32; 2], filter: Filter) -> Result<Self> {
        self.pixels.resize(size, filter).map(Self::of)
    }

    /// The part of this size whose first pixel is at `corner`, which is `[top, left]`.
    ///
    /// # Errors
    /// If that has no pixels, or does not lie within the image.
    pub fn crop(&self, corner: [u32; 2], size: [u32; 2]) -> Result<Self> {
        self.pixels.crop(corner, size).map(Self::of)
    }

    /// Its samples as f32 from 0 to 1, of shape `[3, height, width]`.
    ///
    /// # Errors
    /// If the host cannot hold them.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let [height, width] = self.size().map(|side| side as usize);
        Tensor::from_vec(self.pixels.planes(|_, level| level / 255.0), &[3, height, width])
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.size() == other.size() && self.samples() == other.samples()
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pixels.fmt(f)
    }
}
