//! Writes a checkpoint as transformers does, and adapters as peft does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tensorweft_formats::tensors::safetensors;
use tensorweft_graph::{Array, DType, Error, ModelDefinition, ParameterKind, Result};
use tensorweft_runtime::tensor;

use crate::definition::Definition;
use crate::pretrained::{CONFIG_FILE, WEIGHTS_FILE};
use crate::{Head, Pretrained};

/// The names and contents of files.
type Files = [(&'static str, Vec<u8>); 2];

impl Pretrained {
    /// What `from_pretrained` reads. Adapters are merged into their layers' weights.
    pub async fn checkpoint_files(&self, head: Head) -> Result<Files> {
        if self.is_compact {
            return Err(Error::unsupported(format!(
                "{} is quantised or from GGUF, which transformers cannot load",
                self.name
            ))
            .with_help("train it with LoRA and save the adapters, or start from the float checkpoint"));
        }
        let definition = Definition::new(self.clone(), head)?;
        let mut weights = self.unchanged_body(head);
        weights.extend(definition.parameters()?.into_iter().map(|parameter| (parameter.name, parameter.value)));
        for layer in definition.traced.adapted_layers() {
            let [weight, down, up] = ["weight", "lora_A.weight", "lora_B.weight"].map(|name| {
                let value = weights.remove(&format!("{layer}.{name}")).expect("an adapted layer has all three");
                tensor::from_array(value).cast(DType::F32)
            });
            let change = up.matmul(&down) * self.lora.as_ref().map_or(0.0, |lora| lora.scale());
            let change = if self.family.has_transposed_weights { change.transpose() } else { change };
            weights.insert(format!("{layer}.weight"), tensor::to_array(&(weight + change)).await?);
        }

        let mut config = self.config.settings.clone();
        config.insert("architectures".into(), json!([self.family.class_of(head)]));
        if self.lora.is_some() || !self.trained.is_empty() {
            // In 16 bits, much of what was learnt would be rounded away.
            config.remove("torch_dtype");
            config.insert("dtype".into(), "float32".into());
        }
        Ok([(CONFIG_FILE, pretty(&config.into())), (WEIGHTS_FILE, encode(weights)?)])
    }

    /// The file's weights of the body. transformers wants those too that this head does not read.
    fn unchanged_body(&self, head: Head) -> BTreeMap<String, Array> {
        let renamed = |(name, value): (&String, &Array)| {
            Some((format!("{}{}", self.prefix(head), name.strip_prefix(self.stored_prefix)?), value.clone()))
        };
        // The copies of a tied embedding would be stale.
        let is_tied = |name: &str| name.ends_with("embed_tokens.weight") || name.ends_with("lm_head.weight");
        self.weights.iter().filter(|(name, _)| !is_tied(name)).filter_map(renamed).collect()
    }

    /// What `PeftModel.from_pretrained` reads: the adapters, and the layers of the head that learn. `base` names the
    /// model that they adapt.
    pub fn adapter_files(&self, head: Head, base: &str) -> Result<Files> {
        let lora = self.lora.as_ref().ok_or_else(|| {
            Error::invalid(format!("{} has no adapters", self.name))
                .with_help("add LoRA first, or save the whole model")
        })?;
        let mut weights = BTreeMap::new();
        let mut whole_modules = BTreeSet::new();
        let definition = Definition::new(self.clone(), head)?;
        let parameters = definition.parameters()?;
        for parameter in parameters.iter().filter(|parameter| parameter.kind == ParameterKind::Learning) {
            let name = &parameter.name;
            if !name.contains(".lora_") {
                let within = name.strip_prefix(self.prefix(head)).unwrap_or(name);
                whole_modules.extend(within.split('.').next());
            }
            weights.insert(format!("base_model.model.{}", self.name_in_peft(name)?), parameter.value.clone());
        }
        let mut targets = lora.targets.clone();
        if !self.family.renamed_on_load.is_empty() {
            targets =
                definition.traced.adapted_layers().map(|layer| self.name_in_peft(layer)).collect::<Result<_>>()?;
        }
        let task = match head {
            Head::CausalLm => Some("CAUSAL_LM"),
            Head::SequenceClassification => Some("SEQ_CLS"),
            Head::TokenClassification => Some("TOKEN_CLS"),
            _ => None,
        };
        let config = json!({
            "peft_type": "LORA",
            "task_type": task,
            "base_model_name_or_path": base,
            "r": lora.rank,
            "lora_alpha": lora.alpha,
            "lora_dropout": lora.dropout,
            "target_modules": targets,
            "modules_to_save": (!whole_modules.is_empty()).then_some(whole_modules),
            "fan_in_fan_out": self.family.has_transposed_weights,
            "bias": "none",
            "inference_mode": true,
        });
        Ok([("adapter_config.json", pretty(&config)), ("adapter_model.safetensors", encode(weights)?)])
    }

    fn name_in_peft(&self, name: &str) -> Result<String> {
        self.family.renamed_on_load.iter().try_fold(name.to_owned(), |name, &(old, new)| match new {
            "" if name.contains(old) => Err(Error::unsupported(format!("peft has no layer {old:?} to adapt"))
                .with_help("save the whole model, which has the adapters merged in")),
            _ => Ok(name.replace(old, new)),
        })
    }
}

fn pretty(json: &Value) -> Vec<u8> {
    format!("{json:#}\n").into_bytes()
}

fn encode(weights: BTreeMap<String, Array>) -> Result<Vec<u8>> {
    safetensors::encode(&weights.into_iter().collect::<Vec<_>>(), Some(("format", "pt")))
}
