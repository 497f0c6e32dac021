//! Chooses each token on the device that has the logits.

use tensorweft_compiler::Data;
use tensorweft_graph::{
    Array, Composite, DType, Dim, Error, Graph, Op, Result, SAMPLE_SETTINGS, TensorType, Value, dims,
};

use crate::{DeviceHandle, Program};

/// The settings of one text, and its random numbers.
pub(super) struct Sampler {
    pub(super) inverse_temperature: f32,
    /// 1 takes the likeliest token.
    pub(super) top_k: f32,
    pub(super) top_p: f32,
    pub(super) random: fastrand::Rng,
}

impl Sampler {
    /// The input that [`sample`] adds to a graph. It holds the next random number, or with `!draws` any.
    pub(super) fn settings(&mut self, draws: bool) -> Result<Data> {
        let draw = if draws { 1.0 - self.random.f64() } else { 1.0 };
        let settings = vec![self.inverse_temperature, self.top_k, self.top_p, draw as f32];
        Array::from_vec(settings, &[1, SAMPLE_SETTINGS]).map(Data::Host)
    }
}

/// The token that is sampled from the last row of `logits`, and that row in f32. The settings are a new last input.
pub(super) fn sample(graph: &mut Graph, logits: Value) -> Result<[Value; 2]> {
    let Some((vocabulary, leading)) = graph.shape(logits).split_last() else {
        return Err(Error::invalid("its logits are a single number"));
    };
    let vocabulary = vocabulary.clone();
    let rows: Dim = leading.iter().product();
    let matrix = graph.reshape(logits, &[rows.clone(), vocabulary.clone()])?;
    let row = graph.slice(matrix, 0, rows - 1, 1, Dim::ONE)?;
    let row = graph.cast(row, DType::F32)?;
    let settings = graph.input(TensorType::new(DType::F32, dims(&[1, SAMPLE_SETTINGS])));
    let token = graph.push(Op::Composite(Composite::Sample), &[row, settings])?;
    Ok([token, graph.reshape(row, &[vocabulary])?])
}

/// [`sample`] alone, for logits of this dtype and rank.
pub(super) fn program(dtype: DType, rank: usize, device: &DeviceHandle) -> Result<Program> {
    let mut graph = Graph::new();
    let shape = (0..rank).map(|axis| Dim::symbol(&format!("axis {axis}"))).collect();
    let logits = graph.input(TensorType::new(dtype, shape));
    graph.outputs = sample(&mut graph, logits)?.into();
    Program::compile(graph, device, true)
}

/// Reads a sampled token. The logits are read only to say why there is none.
pub(super) async fn read_token(token: &Data, logits: &Data) -> Result<u32> {
    if let Ok(token) = token.read().await?.get(0).as_int().try_into() {
        return Ok(token);
    }
    let greater = |peak: f32, &logit: &f32| if logit > peak || logit.is_nan() { logit } else { peak };
    let peak = logits.read().await?.raw::<f32>().iter().fold(f32::NEG_INFINITY, greater);
    Err(Error::invalid(format!("its greatest logit is {peak}"))
        .with_help("`weft compare` finds where a device goes wrong; if none does, use an export of higher precision"))
}

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::*;
    use crate::GenerateOptions;

    fn tokens(options: GenerateOptions, logits: &[f32], count: usize) -> Result<Vec<u32>> {
        let program = program(DType::F32, 1, &DeviceHandle::cpu()?)?;
        let logits = Data::Host(Array::from_vec(logits.to_vec(), &[logits.len()])?);
        let mut sampler = options.seed(1).sampler()?;
        let choose = |_| {
            let outputs = block_on(program.run(vec![logits.clone(), sampler.settings(true)?]))?;
            block_on(read_token(&outputs[0], &outputs[1]))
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
