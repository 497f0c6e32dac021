//! Pooling over regions of interest, each of which takes as many samples as its size asks for.

use std::sync::Arc;

use tensorweft_graph::{Array, Error, HostOp, Result, Scalar, ensure_room};

use super::{floats, operand, zeros};
use crate::onnx::attributes::Attributes;

/// Along one axis of a bin. A region that needs more is far larger than any image.
const MAX_SAMPLES: f64 = 1024.0;

/// Pools each region of each channel with what `pooling` makes of the region's image number and corners.
fn pooled<P: Fn(&[f64], usize) -> f64>(
    x: &Array,
    regions: Vec<(f64, [f64; 4])>,
    bins: [usize; 2],
    pooling: impl Fn([f64; 4], [usize; 2]) -> Result<P>,
) -> Result<Vec<Array>> {
    let &[images, channels, height @ (1..), width @ (1..)] = x.shape() else {
        return Err(Error::invalid(format!("{} is not a batch of images", x.ty())));
    };
    let (pixels, shape) = (floats(x)?, [regions.len(), channels, bins[0], bins[1]]);
    let mut results = zeros(&shape)?;
    for ((image, corners), results) in
        regions.into_iter().zip(results.chunks_mut((channels * bins[0] * bins[1]).max(1)))
    {
        if !(0.0..images as f64).contains(&image) {
            return Err(Error::invalid(format!("a region is of image {image}, and the batch has {images}")));
        }
        let (pool, planes) =
            (pooling(corners, [height, width])?, pixels.chunks(height * width).skip(image as usize * channels));
        for (plane, results) in planes.zip(results.chunks_mut(bins[0] * bins[1])) {
            results.iter_mut().enumerate().for_each(|(bin, result)| *result = pool(plane, bin));
        }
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
            Ok(move |plane: &[f64], bin: usize| {
                let (rows, columns) = (&down[bin / bins[1]], &across[bin % bins[1]]);
                let terms =
                    rows.iter().flat_map(|(y, a)| columns.iter().map(move |(x, b)| plane[y * sizes[1] + x] * a * b));
                match averages {
                    true => terms.sum::<f64>() / (rows.len() * columns.len() / 4).max(1) as f64,
                    false => terms.reduce(f64::max).unwrap_or(0.0),
                }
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
            Ok(move |plane: &[f64], bin: usize| {
                let row = |y: usize| span(1, left, right, bin % bins[1]).map(move |x| plane[y * sizes[1] + x]);
                span(0, top, bottom, bin / bins[1]).flat_map(row).reduce(f64::max).unwrap_or(0.0)
            })
        })
    }))
}
