//! The guard of Winograd's method: whatever else the image holds, an output's error is bounded by its own products.

use fastrand::Rng;
use libtest_mimic::Failed;
use tensorweft_graph::{Array, Composite, Graph, Op, Window};
use tensorweft_runtime::{DeviceHandle, Program};

use crate::gemm::run;

type Test = fn(&DeviceHandle) -> Result<(), Failed>;

pub const TESTS: [(&str, Test); 4] = [
    ("outliers", outliers_reach_only_their_windows),
    ("filters", unusual_filters_are_bounded_by_their_products),
    ("whole_numbers", whole_numbers_stay_whole),
    ("ordinary_data", ordinary_data_is_not_summed_directly),
];

/// None fills a whole number of patches, vectors or blocks.
const SIDE: usize = 14;
const CHANNELS: usize = 35;
const FILTERS: usize = 70;
/// Of the sum of the magnitudes of an output's products.
const TOLERANCE: f64 = 1e-5;

/// Channels are last in both.
#[derive(Clone)]
struct Conv {
    image: Vec<f32>,
    weights: Vec<f32>,
}

impl Conv {
    fn seeded() -> Self {
        let mut rng = Rng::with_seed(1);
        let mut draw = |count: usize| (0..count).map(|_| (rng.f64() * 2.0 - 1.0) as f32).collect();
        Self { image: draw(SIDE * SIDE * CHANNELS), weights: draw(FILTERS * 9 * CHANNELS) }
    }

    /// `change` gets the row and column, the channel and the value.
    fn with_image(mut self, change: impl Fn([usize; 2], usize, f32) -> f32) -> Self {
        for (at, value) in self.image.iter_mut().enumerate() {
            *value = change([at / CHANNELS / SIDE, at / CHANNELS % SIDE], at % CHANNELS, *value);
        }
        self
    }

    /// `change` gets the filter, the tap, the channel and the weight.
    fn with_weights(mut self, change: impl Fn(usize, usize, usize, f32) -> f32) -> Self {
        for (at, weight) in self.weights.iter_mut().enumerate() {
            *weight = change(at / CHANNELS / 9, at / CHANNELS % 9, at % CHANNELS, *weight);
        }
        self
    }

    fn run(&self, device: &DeviceHandle, has_constant_weights: bool) -> Result<Vec<f32>, Failed> {
        let mut graph = Graph::new();
        let mut inputs = vec![Array::from_vec(self.image.clone(), &[1, SIDE, SIDE, CHANNELS])?];
        let x = graph.input(inputs[0].ty());
        let weights = Array::from_vec(self.weights.clone(), &[FILTERS, 3, 3, CHANNELS])?;
        let w = if has_constant_weights {
            graph.constant(weights)
        } else {
            inputs.push(weights);
            graph.input(inputs[1].ty())
        };
        let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
        graph.outputs = vec![graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, w])?];
        Ok(run(&Program::compile(graph, device, true)?, &inputs)?[0].to_vec()?)
    }

    /// One output's sum in f64, and that of its products' magnitudes.
    fn exact(&self, pixel: usize, filter: usize) -> (f64, f64) {
        let mut sum = 0.0;
        let mut magnitude = 0.0;
        for tap in 0..9 {
            let [row, column] = [pixel / SIDE + tap / 3, pixel % SIDE + tap % 3].map(|at| at.wrapping_sub(1));
            if row >= SIDE || column >= SIDE {
                continue;
            }
            let values = &self.image[(row * SIDE + column) * CHANNELS..][..CHANNELS];
            for (&value, &weight) in values.iter().zip(&self.weights[(filter * 9 + tap) * CHANNELS..]) {
                let product = f64::from(value) * f64::from(weight);
                sum += product;
                magnitude += product.abs();
            }
        }
        (sum, magnitude)
    }

    fn check(&self, device: &DeviceHandle, what: &str, tolerance: f64) -> Result<(), Failed> {
        let results = [self.run(device, true)?, self.run(device, false)?];
        for at in 0..SIDE * SIDE * FILTERS {
            let (sum, magnitude) = self.exact(at / FILTERS, at % FILTERS);
            for found in results.iter().map(|result| f64::from(result[at])) {
                let is_close = sum.is_finite() && (found - sum).abs() <= tolerance * magnitude;
                if !(is_close || found == sum || (found.is_nan() && sum.is_nan())) {
                    return Err(format!("{what}: output {at} is {found} instead of {sum}").into());
                }
            }
        }
        Ok(())
    }
}

fn outliers_reach_only_their_windows(device: &DeviceHandle) -> Result<(), Failed> {
    // The first two are about as large as the guard lets pass, in all channels and in one.
    for outlier in [20.0, 600.0, 65535.0, f32::INFINITY, f32::NAN] {
        let conv = Conv::seeded().with_image(|pixel, channel, x| match (pixel, channel) {
            ([4, 3], _) | ([9, 10], 34) => outlier,
            _ => x,
        });
        conv.check(device, &format!("an outlier of {outlier}"), TOLERANCE)?;
    }
    let masked = Conv::seeded().with_image(|[row, column], _, x| if row > 5 && column < 7 { x } else { 0.0 });
    masked.check(device, "a mask", TOLERANCE)?;
    let no_data = Conv::seeded().with_image(|_, channel, x| if channel == 3 { f32::MIN } else { x });
    no_data.with_weights(|_, _, _, w| w / 100.0).check(device, "the least float throughout", TOLERANCE)
}

fn unusual_filters_are_bounded_by_their_products(device: &DeviceHandle) -> Result<(), Failed> {
    let hidden = Conv::seeded().with_image(|pixel, channel, x| match (pixel, channel) {
        (_, 0) => x * 1e8,
        ([5, 5], 1) => 1e6,
        _ => x,
    });
    for ignoring in [0..FILTERS, 66..67] {
        let scaled = |filter, _, channel, w| if channel == 0 && ignoring.contains(&filter) { w * 1e-8 } else { w };
        hidden.clone().with_weights(scaled).check(device, "an outlier beside a large channel", TOLERANCE)?;
    }
    // Every window holds one line of the image.
    let lines = Conv::seeded().with_image(|[row, _], _, x| if row % 3 == 0 { x } else { 0.0 });
    for factor in [0.0, 1e-6] {
        let causal = |filter, tap, _, w| if filter == 40 && tap > 4 { w * factor } else { w };
        lines.clone().with_weights(causal).check(device, "taps that are masked", TOLERANCE)?;
    }
    let one_channel = lines.with_image(|_, channel, x| if channel == 2 { x } else { 0.0 });
    let pruned = one_channel.with_weights(|_, tap, channel, w| if channel == 2 && tap < 3 { 0.0 } else { w });
    pruned.check(device, "pruned weights", TOLERANCE)?;
    // With operands of one sign, the bound is relative to the output itself.
    let positive = Conv::seeded().with_image(|_, _, x| (x * 12.0).exp()).with_weights(|_, _, _, w| w.abs());
    positive.check(device, "positive operands", TOLERANCE)
}

fn whole_numbers_stay_whole(device: &DeviceHandle) -> Result<(), Failed> {
    let signs = Conv::seeded().with_image(|_, _, x| x.signum());
    signs.clone().with_weights(|_, _, _, w| w.signum()).check(device, "signs", 0.0)?;
    signs.with_weights(|_, _, _, w| ((w * 2e4).floor() + 0.5) / 256.0).check(device, "fixed point", 0.0)
}

/// One filter of ones sends the whole conv to the direct kernel, which rounds otherwise.
fn ordinary_data_is_not_summed_directly(device: &DeviceHandle) -> Result<(), Failed> {
    // The last filter is as faint as some in f16 models are, and so has few bits.
    let underflowed = |w: f32| (w * 1e3).round() / (1 << 24) as f32;
    let conv = Conv::seeded().with_image(|_, _, x| x.max(0.0));
    let conv = conv.with_weights(|filter, _, _, w| if filter == FILTERS - 1 { underflowed(w) } else { w });
    conv.check(device, "a ReLU's outputs", TOLERANCE)?;
    let found = conv.run(device, true)?;
    let direct = conv.with_weights(|filter, _, _, w| if filter == 0 { 1.0 } else { w }).run(device, true)?;
    match found.chunks(FILTERS).zip(direct.chunks(FILTERS)).position(|(found, direct)| found[1..] == direct[1..]) {
        Some(pixel) => Err(format!("pixel {pixel} has the direct kernel's bits").into()),
        None => Ok(()),
    }
}
