//! Pictures: reading PNG and JPEG, resizing and cropping.

mod resize;

use std::fmt;
use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use tensorweft_graph::{Error, ErrorKind, Result};

pub use self::resize::Filter;
use self::resize::resize;

const MAX_PIXELS: u64 = 250_000_000;

/// An RGB picture. Sizes and positions are `[height, width]`.
#[derive(Clone, PartialEq, Eq)]
pub struct Pixels {
    size: [u32; 2],
    samples: Samples,
}

/// Red, green and blue of each pixel, row by row.
#[derive(Clone, PartialEq, Eq)]
pub enum Samples {
    Bytes(Vec<u8>),
    Deep(Vec<u16>),
}

impl Pixels {
    pub fn new(samples: Samples, size @ [height, width]: [u32; 2]) -> Result<Self> {
        check_size(size)?;
        let given = match &samples {
            Samples::Bytes(samples) => samples.len(),
            Samples::Deep(samples) => samples.len(),
        };
        if given != height as usize * width as usize * 3 {
            return Err(Error::invalid(format!("{given} samples are not an image of {height}x{width}"))
                .with_help("give red, green and blue for each pixel"));
        }
        Ok(Self { size, samples })
    }

    /// The content of a PNG or JPEG file, upright. Alpha is dropped.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) = image::guess_format(bytes) else {
            return Err(
                Error::new(ErrorKind::InvalidFile, "it is not a PNG or JPEG image").with_help("convert it to one")
            );
        };
        let image = decode(bytes, format)?;
        let size = [image.height(), image.width()];
        match image.color().bytes_per_pixel() == image.color().channel_count() {
            true => Self::new(Samples::Bytes(image.into_rgb8().into_raw()), size),
            false => Self::new(Samples::Deep(image.into_rgb16().into_raw()), size),
        }
    }

    pub fn size(&self) -> [u32; 2] {
        self.size
    }

    pub fn samples(&self) -> &Samples {
        &self.samples
    }

    /// The same picture with 16 bits a sample, which resizing rounds less.
    pub fn deepened(&self) -> Self {
        let samples = match &self.samples {
            Samples::Bytes(samples) => samples.iter().map(|&sample| u16::from(sample) * 257).collect(),
            Samples::Deep(samples) => samples.clone(),
        };
        Self { size: self.size, samples: Samples::Deep(samples) }
    }

    pub fn resize(&self, size: [u32; 2], filter: Filter) -> Result<Self> {
        check_size(size)?;
        // Each row is resized first, at the old height.
        check_size([self.size[0], size[1]])?;
        let samples = match &self.samples {
            Samples::Bytes(samples) => Samples::Bytes(resize(samples, self.size, size, filter)),
            Samples::Deep(samples) => Samples::Deep(resize(samples, self.size, size, filter)),
        };
        Ok(Self { size, samples })
    }

    /// The part of this size whose first pixel is at `[top, left]`. It must lie within the picture.
    pub fn crop(&self, [top, left]: [u32; 2], [height, width]: [u32; 2]) -> Result<Self> {
        let [rows, columns] = self.size;
        if top.saturating_add(height) > rows || left.saturating_add(width) > columns {
            let message = format!("a crop of {height}x{width} at [{top}, {left}] does not fit in {rows}x{columns}");
            return Err(Error::invalid(message).with_help("crop less, or resize the image first"));
        }
        self.window([top.into(), left.into()], [height, width], [0; 3])
    }

    /// Like [`Pixels::crop`], with the colour `fill` outside the picture.
    pub fn window(&self, corner: [i64; 2], size: [u32; 2], fill: [u8; 3]) -> Result<Self> {
        check_size(size)?;
        let samples = match &self.samples {
            Samples::Bytes(samples) => Samples::Bytes(window(samples, self.size, corner, size, fill)),
            Samples::Deep(samples) => {
                Samples::Deep(window(samples, self.size, corner, size, fill.map(|level| u16::from(level) * 257)))
            }
        };
        Ok(Self { size, samples })
    }

    /// The red, the green and the blue plane. Each sample is `value(channel, level)`, with levels from 0 to 255.
    pub fn planes<T: Copy>(&self, value: impl Fn(usize, f32) -> T) -> Vec<T> {
        let mut planes = Vec::with_capacity(self.size[0] as usize * self.size[1] as usize * 3);
        for channel in 0..3 {
            match &self.samples {
                Samples::Bytes(samples) => {
                    let table: [T; 256] = std::array::from_fn(|level| value(channel, level as f32));
                    planes.extend(samples.as_chunks::<3>().0.iter().map(|pixel| table[usize::from(pixel[channel])]));
                }
                Samples::Deep(samples) => {
                    let levels = samples.as_chunks::<3>().0.iter().map(|pixel| f32::from(pixel[channel]) / 257.0);
                    planes.extend(levels.map(|level| value(channel, level)));
                }
            }
        }
        planes
    }
}

impl fmt::Debug for Pixels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}x{})", self.size[0], self.size[1])
    }
}

fn window<T: Copy>(samples: &[T], from: [u32; 2], [top, left]: [i64; 2], size: [u32; 2], fill: [T; 3]) -> Vec<T> {
    let ([rows, columns], [height, width]) = (from.map(i64::from), size.map(i64::from));
    let mut kept = fill.repeat((height * width) as usize);
    let (first, end) = (left.clamp(0, columns), (left + width).clamp(0, columns));
    let count = (end - first) as usize * 3;
    for row in (top.max(0)..(top + height).min(rows)).filter(|_| count > 0) {
        let (source, target) = ((row * columns + first) as usize, ((row - top) * width + first - left) as usize);
        kept[target * 3..][..count].copy_from_slice(&samples[source * 3..][..count]);
    }
    kept
}

fn decode(bytes: &[u8], format: ImageFormat) -> Result<DynamicImage> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::InvalidFile, format!("cannot be read as an image: {cause}"))
            .with_help("if it was cut off, download or save it again")
    };
    if format == ImageFormat::Jpeg && !jpeg_ends(bytes) {
        return Err(damaged(&"it ends before its last pixel"));
    }
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(|e| damaged(&e))?;
    let (width, height) = decoder.dimensions();
    check_size([height, width])?;
    let orientation = decoder.orientation().map_err(|cause| damaged(&cause))?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(|cause| damaged(&cause))?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether an end marker follows the first scan. The decoder fills a cut-off JPEG with grey and reports nothing.
fn jpeg_ends(mut rest: &[u8]) -> bool {
    loop {
        rest = match rest {
            [0xff, 0xda, scans @ ..] => return scans.windows(2).any(|pair| pair == [0xff, 0xd9]),
            // Segments are skipped whole, as a thumbnail inside one has markers of its own.
            [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}

pub fn check_size([height, width]: [u32; 2]) -> Result<()> {
    if (1..=MAX_PIXELS).contains(&(u64::from(height) * u64::from(width))) {
        return Ok(());
    }
    Err(Error::invalid(format!("a size of {height}x{width} is outside the limits of 1 to 250 million pixels"))
        .with_help("use a smaller image, or resize it to less"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thumbnail_does_not_pass_for_the_end_of_a_jpeg() {
        let cut = [0xff, 0xd8, 0xff, 0xe1, 0, 6, 0xff, 0xda, 0xff, 0xd9, 0xff, 0xda, 1, 2];
        assert!(!jpeg_ends(&cut));
        assert!(jpeg_ends(&[&cut[..], &[0xff, 0xd9, 7]].concat()));
    }
}
