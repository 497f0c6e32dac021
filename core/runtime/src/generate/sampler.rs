//! Chooses each token on the device that has the logits.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Composite, DType, Dim, Error, Graph, Op, Result, SAMPLE_SETTINGS, TensorType, Value};

use crate::{DeviceHandle, tensor};

/// The settings of sampling, and its random numbers.
pub(super) struct Sampler {
    pub(super) inverse_temperature: f32,
    /// 1 takes the likeliest token.
    pub(super) top_k: f32,
    pub(super) top_p: f32,
    /// Zero for none.
    pub(super) min_p: f32,
    pub(super) random: fastrand::Rng,
}

impl Sampler {
    /// The input that [`sample`] adds to a graph. It holds the next random number for each text. With `!draws` it takes
    /// the likeliest token, which costs least.
    pub(super) fn settings(&mut self, texts: usize, draws: bool) -> Result<Data> {
        let row = |_| match draws {
            true => self.draw(self.top_p),
            false => [1.0; SAMPLE_SETTINGS],
        };
        Array::from_vec((0..texts).flat_map(row).collect(), &[texts, SAMPLE_SETTINGS]).map(Data::Host)
    }

    fn draw(&mut self, top_p: f32) -> [f32; SAMPLE_SETTINGS] {
        [self.inverse_temperature, self.top_k, top_p, (1.0 - self.random.f64()) as f32]
    }

    /// Whether it has to see the logits on the host.
    pub(super) fn has_min_p(&self) -> bool {
        self.min_p > 0.0 && self.top_k > 1.0
    }

    /// [`Sampler::settings`] for logits on the host, which it puts through min-p.
    pub(super) fn settings_for(&mut self, logits: &mut [f32], texts: usize) -> Result<Data> {
        let mut settings = Vec::new();
        for row in logits.chunks_mut((logits.len() / texts).max(1)) {
            let top_p = if self.has_min_p() { self.apply_min_p(row) } else { self.top_p };
            settings.extend(self.draw(top_p));
        }
        Array::from_vec(settings, &[texts, SAMPLE_SETTINGS]).map(Data::Host)
    }

    /// Min-p comes after top-p. So it gives the top-p that keeps the same tokens among those that it leaves.
    fn apply_min_p(&self, logits: &mut [f32]) -> f32 {
        let greatest = peak(logits);
        let odds = |logit: f32| ((logit - greatest) * self.inverse_temperature).exp();
        let top_k_mass = |logits: &[f32]| {
            let mut sorted = logits.to_vec();
            let count = (self.top_k as usize).min(sorted.len());
            sorted.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a));
            sorted[..count].iter().map(|&logit| f64::from(odds(logit))).sum::<f64>()
        };
        let before = (self.top_p < 1.0).then(|| top_k_mass(logits));
        let least = greatest + self.min_p.ln() / self.inverse_temperature;
        logits.iter_mut().filter(|logit| **logit < least).for_each(|logit| *logit = f32::NEG_INFINITY);
        before.map_or(1.0, |before| (self.top_p * (before / top_k_mass(logits)) as f32).min(1.0))
    }
}

/// The token that is sampled from the last row of each text's `logits`, and those rows in f32, one after another. The
/// settings are a new last input.
pub(super) fn sample(graph: &mut Graph, logits: Value, batch: &Dim) -> Result<[Value; 2]> {
    let Some((vocabulary, leading)) = graph.shape(logits).split_last() else {
        return Err(Error::invalid("its logits are a single number"));
    };
    let vocabulary = vocabulary.clone();
    let rows: Dim = leading.iter().skip(usize::from(*batch != 1)).product();
    let matrices = graph.reshape(logits, &[batch.clone(), rows.clone(), vocabulary.clone()])?;
    let last = graph.slice(matrices, 1, rows - 1, 1, Dim::ONE)?;
    let last = graph.reshape(last, &[batch.clone(), vocabulary.clone()])?;
    let last = graph.cast(last, DType::F32)?;
    let settings = settings_input(graph, batch);
    let tokens = graph.push(Op::Composite(Composite::Sample), &[last, settings])?;
    Ok([tokens, graph.reshape(last, &[batch * vocabulary])?])
}

pub(super) fn settings_input(graph: &mut Graph, batch: &Dim) -> Value {
    graph.input(TensorType::new(DType::F32, vec![batch.clone(), SAMPLE_SETTINGS.into()]))
}

/// [`sample`] alone.
pub(super) async fn sample_from(logits: Data, settings: Data, device: &DeviceHandle) -> Result<[Data; 2]> {
    let mut graph = Graph::new();
    let shape: Vec<Dim> = (0..logits.shape().len()).map(|axis| Dim::symbol(&format!("axis {axis}"))).collect();
    let batch = shape.first().filter(|_| settings.shape()[0] > 1).cloned().unwrap_or(Dim::ONE);
    let input = graph.input(TensorType::new(logits.dtype(), shape));
    graph.outputs = sample(&mut graph, input, &batch)?.into();
    let outputs = tensor::compiled(graph, device, None)?.run(vec![logits, settings]).await?;
    Ok([outputs[0].clone(), outputs[1].clone()])
}

/// Reads sampled tokens. The logits are read only to say why there is none.
pub(super) async fn read_tokens([tokens, logits]: &[Data; 2]) -> Result<Vec<u32>> {
    let tokens = tokens.read().await?;
    let mut read = Vec::new();
    for text in 0..tokens.len() {
        let Ok(token) = tokens.get(text).as_int().try_into() else {
            let logits = logits.read().await?;
            let vocabulary = logits.len() / tokens.len();
            return Err(not_finite(peak(&logits.raw()[text * vocabulary..][..vocabulary])));
        };
        read.push(token);
    }
    Ok(read)
}

/// The greatest logit, or NaN if there is one.
pub(super) fn peak(logits: &[f32]) -> f32 {
    logits.iter().fold(f32::NEG_INFINITY, |peak, &logit| if logit > peak || logit.is_nan() { logit } else { peak })
}

pub(super) fn not_finite(peak: f32) -> Error {
    Error::invalid(format!("its greatest logit is {peak}"))
        .with_help("`weft compare` finds where a device goes wrong; if none does, use an export of higher precision")
}

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::*;
    use crate::GenerateOptions;

    fn tokens(options: GenerateOptions, logits: &[f32], count: usize) -> Result<Vec<u32>> {
        let device = DeviceHandle::cpu()?;
        let mut sampler = options.seed(1).sampler()?;
        let choose = |_| {
            let mut logits = logits.to_vec();
            let (settings, shape) = (sampler.settings_for(&mut logits, 1)?, [logits.len()]);
            let outputs = block_on(sample_from(Data::Host(Array::from_vec(logits, &shape)?), settings, &device))?;
            Ok(block_on(read_tokens(&outputs))?[0])
        };
        (0..count).map(choose).collect()
    }

    #[test]
    fn tokens_come_as_often_as_the_options_say() {
        const DRAWS: usize = 20_000;
        let plain = GenerateOptions::default;
        for (options, odds) in [
            (plain(), [0, 1, 0, 0, 0]),
            (plain().temperature(1.0), [1, 4, 0, 2, 3]),
            (plain().temperature(0.5), [1, 16, 0, 4, 9]),
            (plain().temperature(1e-300), [0, 1, 0, 0, 0]),
            (plain().temperature(1e300), [1, 1, 0, 1, 1]),
            (plain().top_k(2), [0, 4, 0, 0, 3]),
            (plain().top_p(0.8), [0, 4, 0, 2, 3]),
            (plain().top_k(3).top_p(0.75), [0, 4, 0, 0, 3]),
            (plain().top_p(1e-9), [0, 1, 0, 0, 0]),
            (plain().min_p(0.3), [0, 4, 0, 2, 3]),
            (plain().temperature(0.5).min_p(0.3), [0, 16, 0, 0, 9]),
            (plain().top_p(0.75).min_p(0.3), [0, 4, 0, 2, 3]),
            (plain().top_p(0.65).min_p(0.3), [0, 4, 0, 0, 3]),
        ] {
            let drawn = tokens(options.clone(), &[0.1f32, 0.4, 0.0, 0.2, 0.3].map(f32::ln), DRAWS).unwrap();
            for (token, weight) in (0..).zip(odds) {
                let share = drawn.iter().filter(|&&drawn| drawn == token).count() as f64 / DRAWS as f64;
                let expected = f64::from(weight) / f64::from(odds.iter().sum::<i32>());
                assert!((share - expected).abs() <= 0.02 * expected.sqrt(), "{options:?}: {share} are {token}");
            }
        }
    }

    #[test]
    fn logits_that_are_not_finite_are_named() {
        for (bad, name) in [(f32::NAN, "is NaN"), (f32::INFINITY, "is inf")] {
            let error = tokens(GenerateOptions::default(), &[1.0, bad, 2.0], 1).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    }
}
