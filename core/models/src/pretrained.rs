//! A checkpoint: its configuration, its weights, and what has been changed in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};
use tensorweft_formats::tensors;
use tensorweft_graph::{Array, Bytes, Error, ErrorKind, ModelDefinition, Result};

use crate::config::{Config, USE_AN_EXPORT, parse_json};
use crate::definition::Definition;
use crate::families::{self, Family};
use crate::gguf::Keys;
use crate::{Head, Lora, Weights};

pub const CONFIG_FILE: &str = "config.json";
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// It says which shard holds each weight.
pub const INDEX_FILE: &str = "model.safetensors.index.json";

/// A model of one of the families. Cloning copies no weights.
#[derive(Clone)]
pub struct Pretrained {
    pub(crate) name: String,
    pub(crate) family: &'static Family,
    pub(crate) config: Arc<Config>,
    pub(crate) weights: Arc<Weights>,
    /// What the names of the body's weights start with in the file.
    pub(crate) stored_prefix: &'static str,
    /// By parameter: values that take the place of the file's.
    pub(crate) trained: BTreeMap<String, Array>,
    /// The labels of a new head.
    pub(crate) new_labels: Option<usize>,
    pub(crate) lora: Option<Lora>,
    /// Of the weights that no file has.
    pub(crate) seed: u64,
    /// The metadata of the GGUF file that it is from.
    pub(crate) gguf: Option<Arc<Keys>>,
    /// Whether it is from GGUF or has been quantised. Its KV cache is then of f16.
    pub(crate) is_compact: bool,
}

/// The shards that an index names.
pub fn weight_files(index_json: &[u8]) -> Result<Vec<String>> {
    let index = parse_json(index_json).map_err(|error| error.at(INDEX_FILE))?;
    let shards = index["weight_map"].as_object().and_then(|map| map.values().map(Value::as_str).collect());
    let shards: BTreeSet<&str> = shards.ok_or_else(|| {
        Error::new(ErrorKind::InvalidFile, format!("{INDEX_FILE} has no weight_map from names to files"))
            .with_help("download it again")
    })?;
    Ok(shards.into_iter().map(Into::into).collect())
}

/// The error for a checkpoint that has a configuration, and its weights in another format or in none.
pub fn no_safetensors() -> Error {
    Error::unsupported(format!(
        "it has no {WEIGHTS_FILE}, and pickled weights such as pytorch_model.bin are not read, since they can run code"
    ))
    .with_help("if you trust it, load it in transformers and call save_pretrained, which writes safetensors")
}

impl Pretrained {
    /// Reads `config.json`, and then the weights. `read` gives `None` for a file that is not there. `name` is for messages.
    pub fn open(name: &str, read: &dyn Fn(&str) -> Result<Option<Bytes>>) -> Result<Self> {
        let needed = |file: &str| {
            read(file)?.ok_or_else(|| {
                Error::new(ErrorKind::Io, format!("{name} has no {file}"))
                    .with_help("keep config.json and all the files of weights in one folder")
            })
        };
        let config = parse_json(&needed(CONFIG_FILE)?).map_err(|error| error.at(CONFIG_FILE).at(name))?;
        // So that nothing large is fetched for a model that would be refused.
        Self::new(name, config.clone(), Weights::default())?;

        let mut named = Vec::new();
        let mut take = |file: &str, bytes: Bytes| {
            let arrays = tensors::decode_safetensors(&format!("{name}/{file}"), bytes)?;
            named.extend(arrays.into_iter().map(|(name, array)| (name.unwrap_or_default(), array)));
            Ok::<_, Error>(())
        };
        if let Some(bytes) = read(WEIGHTS_FILE)? {
            take(WEIGHTS_FILE, bytes)?;
        } else {
            let index = read(INDEX_FILE)?.ok_or_else(|| no_safetensors().at(name))?;
            for shard in weight_files(&index).map_err(|error| error.at(name))? {
                take(&shard, needed(&shard)?)?;
            }
        }
        Self::new(name, config, named.into_iter().collect())
    }

    /// From what `config.json` would hold, and weights from anywhere.
    pub fn new(name: &str, config: Value, weights: Weights) -> Result<Self> {
        let (family, config) = Config::new(config).and_then(admit).map_err(|error| error.at(name))?;
        let is_used = |prefix: &&str| weights.iter().any(|(name, _)| name.starts_with(prefix));
        Ok(Self {
            name: name.into(),
            family,
            config: config.into(),
            stored_prefix: family.prefixes.iter().copied().find(is_used).unwrap_or(""),
            weights: weights.into(),
            trained: BTreeMap::new(),
            new_labels: None,
            lora: None,
            seed: 0,
            gguf: None,
            is_compact: false,
        })
    }

    /// The head of the class that it was saved from, or else the body alone.
    pub fn head(&self) -> Head {
        let class = self.config.get("architectures").and_then(|classes| classes[0].as_str()).unwrap_or_default();
        let named: Vec<Head> = Head::of_class(class).collect();
        let known = named.iter().find(|head| self.family.heads.contains(head));
        let head = known.or(named.first()).copied().unwrap_or(Head::Base);
        // sentence-transformers has saved bodies under the classes that they came from. These heads may be tied to one.
        let is_only_body = self.stored_prefix.is_empty() && !self.family.prefixes.is_empty();
        if is_only_body && !matches!(head, Head::CausalLm | Head::Seq2Seq) { Head::Base } else { head }
    }

    /// The model with this head.
    pub fn model(&self, head: Head) -> Result<Arc<dyn ModelDefinition>> {
        if !self.family.heads.contains(&head) {
            let Family { class, heads, .. } = self.family;
            let message = format!("{}: the head {head:?} is not implemented for {class}", self.name);
            return Err(
                Error::unsupported(message).with_help(format!("it has {heads:?}; for another, {USE_AN_EXPORT}"))
            );
        }
        Ok(Arc::new(Definition::new(self.clone(), head)?))
    }

    /// With a new, untrained last layer for these labels. A single one is a number to regress.
    pub fn with_labels(&self, head: Head, labels: &[String], seed: u64) -> Result<Self> {
        if !head.has_labels() {
            return Err(Error::invalid(format!("the head {head:?} has no labels"))
                .with_help("give labels to a head for sequence, token or image classification"));
        }
        let ids: Map<_, _> = labels.iter().enumerate().map(|(id, label)| (label.clone(), id.into())).collect();
        if labels.is_empty() || ids.len() < labels.len() {
            return Err(Error::invalid(format!("the labels are {labels:?}")).with_help("give at least one, each once"));
        }
        let names: Map<_, _> =
            labels.iter().enumerate().map(|(id, label)| (id.to_string(), label[..].into())).collect();
        let mut config = (*self.config).clone();
        // They describe the old head.
        for key in ["num_labels", "_num_labels", "problem_type", "finetuning_task"] {
            config.settings.remove(key);
        }
        config.settings.extend([("id2label".into(), names.into()), ("label2id".into(), ids.into())]);
        self.ensure_untrained("a new head")?;
        Ok(Self { config: config.into(), new_labels: Some(labels.len()), seed, ..self.clone() })
    }

    /// With the body frozen, and adapters on its linear layers.
    pub fn with_lora(&self, lora: &Lora, seed: u64) -> Result<Self> {
        lora.check()?;
        self.ensure_untrained("LoRA")?;
        let mut lora = lora.clone();
        if lora.targets.is_empty() {
            lora = lora.targets(self.family.lora_targets.iter().copied());
        }
        if lora.targets.is_empty() {
            return Err(Error::unsupported(format!("{} has no linear layers for LoRA to adapt", self.name))
                .with_help("train all of it, or freeze a part"));
        }
        Ok(Self { lora: Some(lora), seed, ..self.clone() })
    }

    /// Whether the float weights of its linear layers are `[inputs, outputs]`.
    pub(crate) fn has_transposed_weights(&self) -> bool {
        self.family.has_transposed_weights && self.gguf.is_none()
    }

    pub(crate) fn ensure_untrained(&self, change: &str) -> Result<()> {
        if self.trained.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("{} has been given new weights, and cannot then take {change}", self.name))
            .with_help("save it, and load that"))
    }

    /// With other values for parameters of the model that has this head.
    pub fn with_weights(&self, head: Head, values: impl IntoIterator<Item = (String, Array)>) -> Result<Self> {
        let parameters = self.model(head)?.parameters()?;
        let mut trained = self.trained.clone();
        for (name, value) in values {
            let Some(parameter) = parameters.iter().find(|parameter| parameter.name == name) else {
                return Err(Error::invalid(format!("{} has no parameter {name:?}", self.name))
                    .with_help("give the weights of a network that is this model's layer"));
            };
            if value.shape() != parameter.value.shape() || !value.dtype().is_float() {
                let message =
                    format!("{name:?} is {} in {}, and is given {}", parameter.value.ty(), self.name, value.ty());
                return Err(Error::invalid(message).with_help("give floats of that shape"));
            }
            trained.insert(name, value);
        }
        Ok(Self { trained, ..self.clone() })
    }

    /// What the names of the body's parameters start with under this head.
    pub(crate) fn prefix(&self, head: Head) -> &'static str {
        self.family.prefixes.first().filter(|_| head != Head::Base).unwrap_or(&"")
    }
}

/// The family of a configuration, unless that asks for what no family does.
fn admit(config: Config) -> Result<(&'static Family, Config)> {
    let classes = config.section("auto_map")?;
    if let Some((_, code)) = classes.settings.iter().find(|(class, _)| class.starts_with("AutoModel")) {
        return Err(Error::unsupported(format!("its architecture is remote code, {code}, which is never run"))
            .with_help(USE_AN_EXPORT));
    }
    if config.get("quantization_config").is_some() {
        let method = config.section("quantization_config")?.text("quant_method", "an unnamed method")?.to_owned();
        return Err(Error::unsupported(format!("its quantization_config, of {method}, is not implemented"))
            .with_help("use the model that it was made from, or a quantised ONNX export"));
    }
    config.require("pruned_heads", Map::new())?;
    config.require("per_layer_config", Map::new())?;
    families::of(config)
}
