//! Rotary position embedding (RoPE), its ways to reach longer texts, and the kinds of layers that differ in it.

use std::f64::consts::TAU;

use tensorweft_graph::{DType, Error, ErrorKind, Result};
use tensorweft_runtime::Tensor;

use crate::config::Config;

/// Whether a layer sees all keys or a window of them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerKind {
    Full,
    Sliding,
}

impl LayerKind {
    /// One for each layer. Without `layer_types`, those of `is_sliding` have a window.
    pub(crate) fn read(config: &Config, layers: usize, is_sliding: impl Fn(usize) -> bool) -> Result<Vec<Self>> {
        let Some(names) = config.texts("layer_types")? else {
            return Ok((0..layers).map(|layer| if is_sliding(layer) { Self::Sliding } else { Self::Full }).collect());
        };
        let named = |name: &&str| [Self::Full, Self::Sliding].into_iter().find(|kind| kind.name() == *name);
        let kinds: Option<Vec<Self>> = names.iter().map(named).collect();
        kinds.filter(|kinds| kinds.len() == layers).ok_or_else(|| config.unsupported("layer_types"))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Full => "full_attention",
            Self::Sliding => "sliding_attention",
        }
    }
}

/// The angles of some positions.
#[derive(Clone)]
pub(crate) struct Rotary {
    cosines: Tensor,
    sines: Tensor,
}

impl Rotary {
    /// For layers of one `kind`, and `positions` of `[batch, tokens]`. Before version 5, transformers kept the base apart,
    /// as `old_theta`, and the rest in `rope_scaling`, which applies if `takes_old_scaling`.
    pub(crate) fn read(
        config: &Config,
        kind: LayerKind,
        (old_theta, takes_old_scaling): (f64, bool),
        head_size: usize,
        positions: &Tensor,
    ) -> Result<Self> {
        let current = config.section("rope_parameters")?;
        let current = if current.get(kind.name()).is_some() { current.section(kind.name())? } else { current };
        let theta = current.number("rope_theta", old_theta)?;
        let has_old_scaling = takes_old_scaling && config.get("rope_scaling").is_some();
        let settings = if has_old_scaling { config.section("rope_scaling")? } else { current };
        config.require("partial_rotary_factor", 1)?;
        settings.require("partial_rotary_factor", 1)?;

        let (frequencies, gain) = frequencies(config, &settings, settings.number("rope_theta", theta)?, head_size)?;
        let frequencies =
            Tensor::from_vec(frequencies.into_iter().map(|each| each as f32).collect(), &[head_size / 2])?;
        let angles = positions.cast(DType::F32).unsqueeze(1).unsqueeze(-1) * frequencies;
        let scaled = |x: Tensor| if gain == 1.0 { x } else { x * gain };
        Ok(Self { cosines: scaled(angles.cos()), sines: scaled(angles.sin()) })
    }

    /// Turns queries and keys.
    pub(crate) fn apply(&self, [queries, keys, values]: [Tensor; 3]) -> [Tensor; 3] {
        [queries.rope(&self.cosines, &self.sines), keys.rope(&self.cosines, &self.sines), values]
    }
}

/// The angle that each pair turns for each position, and what cosines and sines are multiplied by.
fn frequencies(config: &Config, settings: &Config, theta: f64, head_size: usize) -> Result<(Vec<f64>, f64)> {
    // GGUF has Llama 3's scaling as such a table.
    let divisors = settings.numbers("frequency_divisors")?.unwrap_or(vec![1.0; head_size / 2]);
    if divisors.len() != head_size / 2 {
        return Err(settings.unsupported("frequency_divisors"));
    }
    let plain = (0..head_size / 2).map(|pair| theta.powf(-2.0 * pair as f64 / head_size as f64) / divisors[pair]);
    let needed = |key: &str| {
        settings.optional_number(key)?.ok_or_else(|| {
            Error::new(ErrorKind::InvalidFile, format!("config.json scales RoPE, and has no {key} for that"))
                .with_help("use the file that transformers saved")
        })
    };
    let trained_length =
        || settings.number("original_max_position_embeddings", config.number("max_position_embeddings", 2048.0)?);
    // Between a frequency as it is, at 0, and divided by the factor, at 1.
    let slowed = |frequency: f64, share: f64, factor: f64| {
        let share = share.clamp(0.0, 1.0);
        frequency * (1.0 - share + share / factor)
    };
    let key = if settings.get("rope_type").is_some() { "rope_type" } else { "type" };
    match settings.text(key, "default")? {
        "default" => Ok((plain.collect(), 1.0)),
        "linear" => needed("factor").map(|factor| (plain.map(|frequency| frequency / factor).collect(), 1.0)),
        "llama3" => {
            let factor = needed("factor")?;
            let [low, high] = [needed("low_freq_factor")?, needed("high_freq_factor")?];
            let length = trained_length()?;
            let scaled = |frequency: f64| slowed(frequency, (high - length * frequency / TAU) / (high - low), factor);
            Ok((plain.map(scaled).collect(), 1.0))
        }
        "yarn" => {
            settings.require("mscale_all_dim", 0)?;
            settings.require("truncate", true)?;
            let factor = needed("factor")?;
            let length = trained_length()?;
            let pair_that_turns = |times: f64| head_size as f64 * (length / (times * TAU)).ln() / (2.0 * theta.ln());
            let first = pair_that_turns(settings.number("beta_fast", 32.0)?).floor().max(0.0);
            let last = pair_that_turns(settings.number("beta_slow", 1.0)?).ceil().min(head_size as f64 - 1.0);
            let span = if last == first { 0.001 } else { last - first };
            let scaled = |(pair, frequency)| slowed(frequency, (pair as f64 - first) / span, factor);
            let gain = settings.number("attention_factor", 1.0 + 0.1 * factor.max(1.0).ln())?;
            Ok((plain.enumerate().map(scaled).collect(), gain))
        }
        _ => Err(settings.unsupported(key)),
    }
}
