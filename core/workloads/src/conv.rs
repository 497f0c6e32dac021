//! A padded 3×3 conv of square images from 128 channels to 128, stored channels-last.

use tensorweft_graph::Array;
use tensorweft_runtime::{ConvOptions, Tensor};

use crate::{FLOATS, Settings, Work, Workload, element, unravel};

const CHANNELS: usize = 128;

pub const WORKLOAD: Workload = Workload {
    name: "conv",
    default_size: 56,
    dtypes: FLOATS,
    inputs: |s| vec![("images", vec![s.batch, s.size, s.size, CHANNELS]), ("filters", vec![CHANNELS, 3, 3, CHANNELS])],
    work: |s| Work::Flops(2.0 * s.batch as f64 * (3.0 * s.size as f64 * CHANNELS as f64).powi(2)),
    record,
    expected,
};

fn record(_: Settings, x: &[Tensor]) -> Tensor {
    let [images, filters] = [&x[0], &x[1]].map(|stored| stored.permute(&[0, 3, 1, 2]));
    images.conv(&filters, ConvOptions::default().padding(1)).permute(&[0, 2, 3, 1])
}

fn expected(settings: Settings, x: &[Array], position: usize) -> f64 {
    let [item, row, column, filter] = unravel(position, x[0].shape());
    let inside = |padded: usize| padded.checked_sub(1).filter(|&at| at < settings.size);
    let term = |tap| {
        let [down, across, channel] = unravel(tap, &[3, 3, CHANNELS]);
        let pixel = element(&x[0], &[item, inside(row + down)?, inside(column + across)?, channel]);
        Some(pixel * element(&x[1], &[filter, down, across, channel]))
    };
    (0..9 * CHANNELS).filter_map(term).sum()
}
