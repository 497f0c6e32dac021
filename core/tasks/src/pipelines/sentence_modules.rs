//! What sentence-transformers does with the vectors of a text's tokens, as `modules.json` lists it.

use tensorweft_formats::tensors::safetensors;
use tensorweft_graph::{Error, ErrorKind, Result};

use crate::model::Floats;
use crate::settings::Settings;
use crate::{Files, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    First,
    Max,
    Mean,
    SumOverRoot,
    WeightedMean,
    Last,
}

/// Each with its switch in older files. Where several are on, their results are joined in this order.
const MODES: [(&str, Mode, &str); 6] = [
    ("cls", Mode::First, "pooling_mode_cls_token"),
    ("max", Mode::Max, "pooling_mode_max_tokens"),
    ("mean", Mode::Mean, "pooling_mode_mean_tokens"),
    ("mean_sqrt_len_tokens", Mode::SumOverRoot, "pooling_mode_mean_sqrt_len_tokens"),
    ("weightedmean", Mode::WeightedMean, "pooling_mode_weightedmean_tokens"),
    ("lasttoken", Mode::Last, "pooling_mode_lasttoken"),
];

pub struct Pooling {
    modes: Vec<Mode>,
    pub includes_prompt: bool,
    layers: Vec<Layer>,
    /// `max_seq_length`.
    pub max_length: Option<usize>,
    pub lowercases: bool,
}

enum Layer {
    Normalise,
    Dense { weight: Floats, bias: Vec<f32>, tanh: bool },
}

/// Without `modules.json` it is the mean, or the last token of a causal language model.
pub async fn pooling_of(files: &dyn Files) -> Result<Pooling> {
    let modules = files.settings("modules.json").await?;
    let transformer = files.settings("sentence_bert_config.json").await?;
    transformer.refuse_if_on(&["processing_kwargs", "query_expansion"], "use the task feature-extraction")?;
    let config = files.settings("config.json").await?;
    let is_causal = config.value()["architectures"][0].as_str().is_some_and(|name| name.ends_with("ForCausalLM"))
        && config.value()["is_causal"] != Value::Bool(false);
    let mut pooling = Pooling {
        max_length: transformer.count("max_seq_length")?,
        lowercases: transformer.flag("do_lower_case")?,
        ..Pooling::by(if is_causal { Mode::Last } else { Mode::Mean })
    };
    for module in modules.value().as_list().unwrap_or_default() {
        let module = Settings::of_file("modules.json", module.clone());
        let (class, folder) = (module.require::<String>("type")?, module.get::<String>("path")?.unwrap_or_default());
        let config = format!("{folder}/config.json");
        match class.strip_prefix("sentence_transformers.").and_then(|path| path.rsplit('.').next()) {
            Some("Transformer") if folder.is_empty() => {}
            Some("Transformer") => return Err(module.unsupported("path", "name that folder as the model")),
            Some("Pooling") => pooling.read(&required(files, &config).await?)?,
            Some("Normalize") => pooling.layers.push(Layer::Normalise),
            Some("Dense") => pooling.layers.push(dense(files, &folder, &required(files, &config).await?).await?),
            Some("Dropout") => {}
            _ => return Err(module.unsupported("type", "use the task feature-extraction, and do that step yourself")),
        }
    }
    Ok(pooling)
}

async fn required(files: &dyn Files, path: &str) -> Result<Settings> {
    Some(files.settings(path).await?).filter(Settings::is_present).ok_or_else(|| missing(files, path))
}

fn missing(files: &dyn Files, path: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, format!("{} has no {path}, which its modules.json needs", files.name()))
        .with_help("copy the model's subfolders too; pickled weights must be saved again as safetensors")
}

async fn dense(files: &dyn Files, folder: &str, config: &Settings) -> Result<Layer> {
    const REMEDY: &str = "use the task feature-extraction, and apply that layer yourself";
    config.refuse_if_on(&["use_residual"], REMEDY)?;
    if config.get::<String>("module_input_name")?.is_some_and(|name| name != "sentence_embedding") {
        return Err(config.unsupported("module_input_name", REMEDY));
    }
    let tanh = match config.get::<String>("activation_function")?.as_deref().and_then(|path| path.rsplit('.').next()) {
        None | Some("Tanh") => true,
        Some("Identity") => false,
        Some(_) => return Err(config.unsupported("activation_function", REMEDY)),
    };
    let path = format!("{folder}/model.safetensors");
    let bytes = files.read(&path).await?.ok_or_else(|| missing(files, &path))?;
    let arrays = safetensors::decode(&bytes).map_err(|error| error.at(&path))?;
    let named =
        |wanted| arrays.iter().find(|(name, _)| name.as_deref() == Some(wanted)).map(|(_, array)| Floats::of(array));
    let weight = named("linear.weight").filter(|weight| weight.shape.len() == 2 && !weight.values.is_empty());
    let layer = weight.and_then(|weight| {
        let bias = named("linear.bias").map_or(vec![0.0; weight.shape[0]], |bias| bias.values);
        (bias.len() == weight.shape[0]).then_some(Layer::Dense { weight, bias, tanh })
    });
    layer.ok_or_else(|| {
        Error::new(ErrorKind::InvalidFile, format!("{path} does not hold a linear layer"))
            .with_help("download it again")
    })
}

impl Pooling {
    pub(super) fn by(mode: Mode) -> Self {
        Self { modes: vec![mode], includes_prompt: true, layers: Vec::new(), max_length: None, lowercases: false }
    }

    /// The option `pooling`, with the names of sentence-transformers and of transformers.js.
    pub(super) fn chosen(options: &Settings) -> Result<Option<Mode>> {
        let others = [("first_token", Some(Mode::First)), ("last_token", Some(Mode::Last)), ("none", None)];
        let choices = [&MODES.map(|(name, mode, _)| (name, Some(mode)))[..], &others].concat();
        Ok(options.choice("pooling", &choices)?.flatten())
    }

    pub fn name(&self) -> String {
        let name = |mode: &Mode| MODES.iter().find(|(_, known, _)| known == mode).map(|(name, ..)| *name);
        self.modes.iter().filter_map(name).collect::<Vec<_>>().join("+")
    }

    fn read(&mut self, config: &Settings) -> Result<()> {
        self.includes_prompt = config.get("include_prompt")?.unwrap_or(true);
        self.modes.clear();
        if let Some(names) = config.get::<Vec<String>>("pooling_mode")? {
            for name in names {
                let found = MODES.iter().find(|(known, ..)| *known == name);
                self.modes.push(found.ok_or_else(|| config.unsupported("pooling_mode", "use feature-extraction"))?.1);
            }
        } else {
            for (_, mode, switch) in MODES {
                self.modes.extend(config.flag(switch)?.then_some(mode));
            }
        }
        if self.modes.is_empty() {
            self.modes.push(Mode::Mean);
        }
        Ok(())
    }

    /// The embedding of a text whose tokens' vectors have this `width`. The first `skipped` are those of a prompt.
    pub fn apply(&self, tokens: &[f32], width: usize, skipped: usize) -> Result<Vec<f32>> {
        self.apply_as(&self.modes, tokens, width, skipped)
    }

    pub(super) fn apply_by(
        &self,
        mode: Option<Mode>,
        tokens: &[f32],
        width: usize,
        skipped: usize,
    ) -> Result<Vec<f32>> {
        self.apply_as(if mode.is_some() { mode.as_slice() } else { &self.modes }, tokens, width, skipped)
    }

    fn apply_as(&self, modes: &[Mode], tokens: &[f32], width: usize, skipped: usize) -> Result<Vec<f32>> {
        let skipped = skipped.min(tokens.len() / width - 1);
        let mut embedding: Vec<f32> = modes.iter().flat_map(|&mode| pool(mode, tokens, width, skipped)).collect();
        for layer in &self.layers {
            match layer {
                Layer::Normalise => normalise(&mut embedding),
                Layer::Dense { weight, .. } if weight.width() != embedding.len() => {
                    let (takes, given) = (weight.width(), embedding.len());
                    return Err(Error::new(
                        ErrorKind::InvalidFile,
                        format!("a Dense module takes {takes} values, not {given}"),
                    )
                    .with_help("use the modules that were published with the model"));
                }
                Layer::Dense { weight, bias, tanh } => {
                    let sums = bias.iter().enumerate().map(|(row, bias)| dot(weight.item(row), &embedding) + bias);
                    embedding = sums.map(|sum| if *tanh { sum.tanh() } else { sum }).collect();
                }
            }
        }
        Ok(embedding)
    }
}

fn pool(mode: Mode, tokens: &[f32], width: usize, skipped: usize) -> Vec<f32> {
    let kept = || tokens.chunks(width).enumerate().skip(skipped);
    let weighted = |weight: &dyn Fn(usize) -> f32| {
        let mut sums = vec![0.0; width];
        for (position, token) in kept() {
            let weight = weight(position);
            sums.iter_mut().zip(token).for_each(|(sum, value)| *sum += weight * value);
        }
        sums
    };
    let count = kept().len() as f32;
    match mode {
        Mode::First => tokens[skipped * width..][..width].to_vec(),
        Mode::Last => tokens[tokens.len() - width..].to_vec(),
        Mode::Max => {
            (0..width).map(|at| kept().map(|(_, token)| token[at]).fold(f32::NEG_INFINITY, f32::max)).collect()
        }
        Mode::Mean => weighted(&|_| count.recip()),
        Mode::SumOverRoot => weighted(&|_| count.sqrt().recip()),
        Mode::WeightedMean => {
            let total: f32 = kept().map(|(position, _)| (position + 1) as f32).sum();
            weighted(&|position| (position + 1) as f32 / total)
        }
    }
}

/// In lanes, so that it is vectorised.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 16;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let add =
        |sums: [f32; LANES], (a, b): (&[f32; LANES], &[f32; LANES])| std::array::from_fn(|at| sums[at] + a[at] * b[at]);
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    a.iter().zip(b).fold([0.0; LANES], add).iter().sum::<f32>() + rest
}

pub(super) fn normalise(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}
