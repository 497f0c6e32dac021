//! PNG and JPEG.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use tensorweft_graph::{Error, ErrorKind, Result};

const MAX_PIXELS: u64 = 250_000_000;

/// The image upright.
pub fn decode(bytes: &[u8], format: ImageFormat) -> Result<DynamicImage> {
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
