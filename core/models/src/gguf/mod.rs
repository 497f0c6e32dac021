//! A GGUF file as the checkpoint that it was converted from: its configuration, its weights and its side files.

mod configuration;
mod keys;
mod tensors;
mod vocabulary;

use tensorweft_formats::gguf::Gguf;
use tensorweft_graph::{Bytes, Error, Result};

pub(crate) use self::keys::Keys;
use crate::{CONFIG_FILE, Pretrained};

/// What `general.architecture` may be.
#[derive(Clone, Copy, PartialEq)]
enum Architecture {
    /// Mistral's files have it too.
    Llama,
    Qwen2,
    Qwen3,
    Gemma3,
    Gpt2,
}

const ARCHITECTURES: [(&str, Architecture); 5] = [
    ("llama", Architecture::Llama),
    ("qwen2", Architecture::Qwen2),
    ("qwen3", Architecture::Qwen3),
    ("gemma3", Architecture::Gemma3),
    ("gpt2", Architecture::Gpt2),
];

impl Pretrained {
    /// `name` is the file's path or URL. `beside` gives the other parts of a split model, by their file names.
    pub fn from_gguf(name: &str, bytes: &Bytes, beside: &dyn Fn(&str) -> Result<Bytes>) -> Result<Self> {
        let file_name = name.rsplit(['/', '\\']).next().unwrap_or(name);
        let read = || {
            let Gguf { metadata, mut tensors } = Gguf::read(file_name, bytes, beside)?;
            let keys = Keys(metadata);
            let (prefix, architecture) = architecture(&keys)?;
            let config = configuration::of(architecture, keys.under(prefix), &mut tensors)?;
            let weights = tensors::weights(architecture, &config, tensors)?;
            Ok::<_, Error>((vocabulary::with_token_ids(config, &keys)?, weights, keys))
        };
        let (config, weights, keys) = read().map_err(|error| error.at(name))?;
        Ok(Self { gguf: Some(keys.into()), is_compact: true, ..Self::new(name, config, weights)? })
    }

    /// Whether it holds its own tokenizer, so that the files beside it are not its.
    pub fn has_own_side_files(&self) -> bool {
        self.gguf.as_ref().is_some_and(|keys| vocabulary::is_in(keys))
    }

    /// What a GGUF file has in the place of the side file of this name.
    pub fn side_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(keys) = &self.gguf else { return Ok(None) };
        let text = match name {
            CONFIG_FILE => Ok(serde_json::to_string(&self.config.settings).ok()),
            _ if vocabulary::is_in(keys) => vocabulary::side_file(keys, name),
            _ => Ok(None),
        };
        Ok(text.map_err(|error| error.at(&self.name))?.map(String::into_bytes))
    }
}

fn architecture(keys: &Keys) -> Result<(&'static str, Architecture)> {
    if let Some(kind) = keys.text("general.type")?.filter(|&kind| kind != "model") {
        return Err(Error::unsupported(format!("it is a GGUF file of the type {kind:?}, not a model"))
            .with_help("give the file of the language model itself"));
    }
    let named = keys.text("general.architecture")?.ok_or_else(|| keys::missing("general.architecture"))?;
    ARCHITECTURES.into_iter().find(|(name, _)| *name == named).ok_or_else(|| {
        let known = ARCHITECTURES.map(|(name, _)| name).join(", ");
        Error::unsupported(format!("its family, {named:?}, is not implemented for GGUF"))
            .with_help(format!("GGUF serves for {known}; for another, use the model's ONNX export"))
    })
}
