//! Pooling over regions of interest, each of which takes as many samples as its size asks for.

use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, HostOp, Result, Scalar, ensure_room};

use super::{floats, operand, zeros};
use crate::onnx::attributes::Attributes;

/// Along one axis of a bin. A region that needs more is far larger than any image.
const MAX_SAMPLES: f64 = 1024.0;

/// One channel of an image. That of an f32 image is read where it lies, since regions may cover little of it.
#[derive(Clone, Copy)]
enum Plane<'a> {
    Single(&'a [[u8; 4]]),
    Double(&'a [f64]),
}

impl Plane<'_> {
    #[inline(always)]
    fn at(self, pixel: usize) -> f64 {
        match self {
            Self::Single(pixels) => f32::from_le_bytes(pixels[pixel]).into(),
            Self::Double(pixels) => pixels[pixel],
        }
    }
}

/// Pools each region of each channel with what `pooling` makes of the region's image number and corners.
fn pooled<P: Fn(Plane, [usize; 2]) -> f64>(
    x: &Array,
    regions: Vec<(f64, [f64; 4])>,
    bins: [usize; 2],
    pooling: impl Fn([f64; 4], [usize; 2]) -> Result<P>,
) -> Result<Vec<Array>> {
    let &[images, channels, height @ (1..), width @ (1..)] = x.shape() else {
        return Err(Error::invalid(format!("{} is not a batch of images", x.ty())));
    };
    let widened = if x.dtype() == DType::F32 { None } else { Some(floats(x)?) };
    let plane = |number: usize| match &widened {
        Some(pixels) => Plane::Double(&pixels[number * height * width..]),
        None => Plane::Single(&x.bytes().as_chunks().0[number * height * width..]),
    };
    let shape = [regions.len(), channels, bins[0], bins[1]];
    let mut results = zeros(&shape)?;
    for ((image, corners), results) in
        regions.into_iter().zip(results.chunks_mut((channels * bins[0] * bins[1]).max(1)))
    {
        if !(0.0..images as f64).contains(&image) {
            return Err(Error::invalid(format!("a region is of image {image}, and the batch has {images}")));
        }
        let pool = pooling(corners, [height, width])?;
        for (channel, results) in results.chunks_mut(bins[0] * bins[1]).enumerate() {
            let plane = plane(image as usize * channels + channel);
            for (row, results) in results.chunks_mut(bins[1]).enumerate() {
                results.iter_mut().enumerate().for_each(|(column, result)| *result = pool(plane, [row, column]));
            }
        }
    }
    if x.dtype() == DType::F32 {
        return Ok(vec![Array::from_vec(results.iter().map(|&result| result as f32).collect(), &shape)?]);
    }
    Ok(vec![Array::from_scalars(x.dtype(), &shape, results.into_iter().map(Scalar::from))?])
}

pub fn align(attributes: &Attributes) -> Result<HostOp> {
    let bins = [attributes.get("output_height", 1usize)?, attributes.get("output_width", 1usize)?];
    let (scale, ratio) = (attributes.get("spatial_scale", 1.0)?, attributes.get("sampling_ratio", 0i64)?);
    let averages = attributes.get("mode", "avg")? == "avg";
    let transformation =
        attributes.optional::<&str>("coordinate_transformation_mode")?.map(|mode| mode == "half_pixel");
    Ok(Arc::new(move |inputs| {
        let (corners, images) = (operand(inputs, 1)?, operand(inputs, 2)?);
        if corners.shape() != [images.len(), 4] {
            return Err(Error::invalid(format!(
                "the regions {} do not fit their indices {}",
                corners.ty(),
                images.ty()
            )));
        }
        let half_pixel = transformation.unwrap_or(operand(inputs, 3)?.get(0).is_true());
        let regions =
            images.scalars().map(Scalar::as_f64).zip(floats(corners)?.as_chunks().0.iter().copied()).collect();
        pooled(operand(inputs, 0)?, regions, bins, |corners, sizes| {
            let [left, top, right, bottom] = corners.map(|edge| edge * scale - if half_pixel { 0.5 } else { 0.0 });
            let [down, across] = [(0, top, bottom), (1, left, right)].map(|(axis, start, end)| {
                let extent = if half_pixel { end - start } else { (end - start).max(1.0) };
                samples(start, extent / bins[axis] as f64, bins[axis], ratio, sizes[axis])
            });
            let (down, across) = (down?, across?);
            Ok(move |plane: Plane, [row, column]: [usize; 2]| {
                let rows = &down[row];
                let columns = &across[column];
                if averages {
                    let line =
                        |y: usize| columns.iter().map(|(x, weight)| plane.at(y * sizes[1] + x) * weight).sum::<f64>();
                    let sum = rows.iter().fold(0.0, |sum, &(y, weight)| sum + line(y) * weight);
                    return sum / (rows.len() * columns.len() / 4).max(1) as f64;
                }
                let terms =
                    rows.iter().flat_map(|(y, a)| columns.iter().map(move |(x, b)| plane.at(y * sizes[1] + x) * a * b));
                terms.reduce(f64::max).unwrap_or(0.0)
            })
        })
    }))
}

/// For each bin along one axis, the two pixels around each of its samples, with their weights.
fn samples(start: f64, extent: f64, bins: usize, ratio: i64, size: usize) -> Result<Vec<Vec<(usize, f64)>>> {
    let count = if ratio > 0 { ratio as f64 } else { f64::from(extent as f32).ceil() };
    if count > MAX_SAMPLES {
        return Err(Error::invalid(format!(
            "a bin of a region takes {count} samples across, past the limit of {MAX_SAMPLES}"
        )));
    }
    ensure_room(bins.saturating_mul(count as usize + 1).saturating_mul(2 * size_of::<(usize, f64)>()))?;
    let pair = |at: f64| {
        let (inside, clamped) = (f64::from((-1.0..=size as f64).contains(&at)), at.max(0.0).min((size - 1) as f64));
        [
            (clamped as usize, inside * (1.0 - clamped.fract())),
            ((clamped as usize + 1).min(size - 1), inside * clamped.fract()),
        ]
    };
    let bin = |bin: usize| {
        (0..count as usize)
            .flat_map(|sample| pair(start + extent * (bin as f64 + (sample as f64 + 0.5) / count)))
            .collect()
    };
    Ok((0..bins).map(bin).collect())
}

pub fn max_pool(attributes: &Attributes) -> Result<HostOp> {
    let (&[rows @ 1..=0xffff, columns @ 1..=0xffff], scale) =
        (attributes.required::<&[i64]>("pooled_shape")?, attributes.get("spatial_scale", 1.0)?)
    else {
        return Err(Error::invalid("pooled_shape must be two sizes from 1 to 65535"));
    };
    let bins = [rows as usize, columns as usize];
    Ok(Arc::new(move |inputs| {
        let given = operand(inputs, 1)?;
        let [_, 5] = given.shape() else { return Err(Error::invalid(format!("{} holds no regions", given.ty()))) };
        let regions = floats(given)?.as_chunks().0.iter().map(|&[image, a, b, c, d]| (image, [a, b, c, d])).collect();
        pooled(operand(inputs, 0)?, regions, bins, |corners, sizes| {
            let [left, top, right, bottom] = corners.map(|edge| ((edge * scale) as f32).round());
            let span = move |axis: usize, start: f32, end: f32, bin: usize| {
                let extent = (end - start + 1.0).max(1.0) / bins[axis] as f32;
                let [from, to] = [(bin as f32 * extent).floor(), ((bin + 1) as f32 * extent).ceil()];
                ((start + from) as usize).min(sizes[axis])..((start + to) as usize).min(sizes[axis])
            };
            Ok(move |plane: Plane, [row, column]: [usize; 2]| {
                let line = |y: usize| span(1, left, right, column).map(move |x| plane.at(y * sizes[1] + x));
                span(0, top, bottom, row).flat_map(line).reduce(f64::max).unwrap_or(0.0)
            })
        })
    }))
}
