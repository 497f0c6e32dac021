//! Checkpoints of transformers: reading them, changing their heads, and saving them.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tensorweft_formats::{gguf, io_error, read_file, read_inside, write_file};
use tensorweft_graph::Bytes;
use tensorweft_models::{CONFIG_FILE, Head, INDEX_FILE, Lora, Pretrained, WEIGHTS_FILE, parse_json};
use tensorweft_runtime::tensor;

use super::belongings::SIDE_FILES;
use crate::{Error, ErrorKind, LoadOptions, Model, Result, Tensor};

/// What a model was traced from.
#[derive(Clone)]
pub(super) struct Checkpoint {
    pub(super) pretrained: Pretrained,
    head: Head,
    /// What transformers would load it by.
    name_or_path: String,
}

/// Whether this file stands for such a checkpoint. Keras has a `config.json` too.
pub(super) fn is_checkpoint(path: &Path) -> bool {
    let is_of_keras = || {
        let config = std::fs::read(path).ok().and_then(|bytes| parse_json(&bytes).ok());
        config.is_some_and(|config| config.get("class_name").is_some())
    };
    path.ends_with(WEIGHTS_FILE) || path.ends_with(INDEX_FILE) || (path.ends_with(CONFIG_FILE) && !is_of_keras())
}

/// The checkpoint in the folder of `path`, and the files that were read. Each is given to `fetch` first.
pub(super) fn read(
    path: &Path,
    options: &LoadOptions,
    fetch: &dyn Fn(&Path) -> Result<()>,
) -> Result<(Pretrained, Vec<PathBuf>)> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let name = folder.display().to_string();
    options.admit("a checkpoint of transformers", false, false).map_err(|error| error.at(&name))?;
    let files = RefCell::new(Vec::new());
    let pretrained = Pretrained::open(&name, &|file| {
        fetch(Path::new(file))?;
        if !folder.join(file).exists() {
            return Ok(None);
        }
        files.borrow_mut().push(folder.join(file));
        read_inside(folder, Path::new(file)).map(Some)
    })?;
    Ok((pretrained, files.take()))
}

/// By its name or its first bytes. A pipe is not looked into, since that would take them.
pub(super) fn is_gguf(path: &Path) -> bool {
    let mut head = vec![0; 4];
    let is_read = path.is_file() && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok();
    super::source::has_gguf_name(&path.to_string_lossy()) || (is_read && gguf::is_gguf(&Bytes::new(head)))
}

/// Like [`read`], for a GGUF file and its other parts.
pub(super) fn read_gguf(
    path: &Path,
    options: &LoadOptions,
    fetch: &dyn Fn(&Path) -> Result<()>,
) -> Result<(Pretrained, Vec<PathBuf>)> {
    let name = path.display().to_string();
    options.admit("a GGUF file", false, false).map_err(|error| error.at(&name))?;
    let files = RefCell::new(vec![path.to_owned()]);
    let pretrained = Pretrained::from_gguf(&name, &read_file(path)?, &|part| {
        fetch(Path::new(part))?;
        files.borrow_mut().push(path.with_file_name(part));
        read_inside(path.parent().unwrap_or(path), Path::new(part)).map_err(|error| match error.kind() {
            ErrorKind::Io => error.with_help("keep all the parts of a split model in one folder"),
            _ => error,
        })
    })?;
    Ok((pretrained, files.take()))
}

impl Checkpoint {
    /// With the head that it was saved with. `name` is what it was loaded by.
    pub(super) fn new(pretrained: Pretrained, name: &Path) -> Self {
        let name_or_path = match name.to_str().and_then(|name| name.strip_prefix("hf:")) {
            Some(name) => name.split(['/', '@']).take(2).collect::<Vec<_>>().join("/"),
            None => {
                let path = std::path::absolute(name).unwrap_or_else(|_| name.into());
                path.parent().filter(|_| path.is_file()).unwrap_or(&path).display().to_string()
            }
        };
        Self { head: pretrained.head(), pretrained, name_or_path }
    }

    pub(super) fn into_model(self) -> Result<Model> {
        let definition = self.pretrained.model(self.head)?;
        Ok(Model { checkpoint: Some(Arc::new(self)), ..Model::of(definition) })
    }
}

/// These are for a model that was loaded from `config.json` and safetensors, or from GGUF. For any other they give an error.
impl Model {
    /// The head that it has, if it is such a model. At first that is the one it was saved with.
    pub fn head(&self) -> Option<Head> {
        self.checkpoint.as_ref().map(|checkpoint| checkpoint.head)
    }

    /// The same weights under another head, such as [`Head::Base`] for hidden states.
    ///
    /// # Errors
    /// If its family has no such head, or the checkpoint lacks its weights.
    pub fn with_head(&self, head: Head) -> Result<Self> {
        self.changed(head, self.checkpoint()?.pretrained.clone())
    }

    /// The same model with its linear layers in blocks of 8 or 4 `bits`, its embeddings in 8, and a KV cache of 16. The
    /// blocks are GGUF's Q8_0 and Q4_0. Each weight is rounded as the model is compiled, so the floats are never all in
    /// memory.
    ///
    /// # Errors
    /// If it is quantised already, or `bits` is another number.
    pub fn quantised(&self, bits: u32) -> Result<Self> {
        let Checkpoint { pretrained, head, .. } = self.checkpoint()?;
        self.changed(*head, pretrained.quantised(bits)?)
    }

    /// The same body under a new, untrained classifier. The `head` is for sequence, token or image classification.
    ///
    /// # Errors
    /// If its family has no such head, or there are no labels, or two are the same.
    pub fn with_new_head(&self, head: Head, labels: &[impl AsRef<str>], seed: u64) -> Result<Self> {
        let labels: Vec<String> = labels.iter().map(|label| label.as_ref().into()).collect();
        self.changed(head, self.checkpoint()?.pretrained.with_labels(head, &labels, seed)?)
    }

    /// The same model with new adapters, which change nothing until they are trained. In [`Model::layer`], only they and
    /// a classifier then learn.
    ///
    /// # Errors
    /// If a setting is out of range, or a target is none of the body's linear layers.
    pub fn with_lora(&self, lora: &Lora, seed: u64) -> Result<Self> {
        let Checkpoint { pretrained, head, .. } = self.checkpoint()?;
        self.changed(*head, pretrained.with_lora(lora, seed)?)
    }

    /// The same model with other values for some parameters, such as the weights of a network that trained its layer.
    ///
    /// # Errors
    /// If it has no parameter of such a name and shape.
    pub fn with_weights<N: Into<String>>(&self, weights: impl IntoIterator<Item = (N, Tensor)>) -> Result<Self> {
        let Checkpoint { pretrained, head, .. } = self.checkpoint()?;
        let read = |(name, value): (N, Tensor)| Ok((name.into(), pollster::block_on(tensor::to_array(&value))?));
        let values = weights.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        self.changed(*head, pretrained.with_weights(*head, values)?)
    }

    /// Writes a folder that [`Model::load`] and transformers' `from_pretrained` read, with the side files of the
    /// tokenizer or processor. Adapters are merged into the weights.
    ///
    /// # Errors
    /// If a file cannot be fetched or written.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let Checkpoint { pretrained, head, .. } = self.checkpoint()?;
        let mut files = Vec::new();
        for name in SIDE_FILES.into_iter().filter(|&name| name != CONFIG_FILE) {
            if let Some(path) = self.side_file(name)? {
                files.push((name, crate::read_file(path)?));
            }
        }
        files.extend(pollster::block_on(pretrained.checkpoint_files(*head))?);
        write_folder(folder.as_ref(), &files)
    }

    /// Writes a folder that peft's `PeftModel.from_pretrained` reads: the adapters, and the classifier if there is one.
    ///
    /// # Errors
    /// If the model has no adapters, or a file cannot be written.
    pub fn save_adapter(&self, folder: impl AsRef<Path>) -> Result<()> {
        let Checkpoint { pretrained, head, name_or_path } = self.checkpoint()?;
        write_folder(folder.as_ref(), &pretrained.adapter_files(*head, name_or_path)?)
    }

    fn checkpoint(&self) -> Result<&Checkpoint> {
        self.checkpoint.as_deref().ok_or_else(|| {
            Error::invalid(format!("{} is not a checkpoint of transformers", self.name()))
                .with_help("load a folder that has config.json and safetensors, or name its model.safetensors")
        })
    }

    fn changed(&self, head: Head, pretrained: Pretrained) -> Result<Self> {
        let checkpoint = Checkpoint { pretrained, head, name_or_path: self.checkpoint()?.name_or_path.clone() };
        Ok(Self { source: self.source.clone(), ..checkpoint.into_model()? })
    }
}

fn write_folder(folder: &Path, files: &[(&str, Vec<u8>)]) -> Result<()> {
    // A write would replace what a link leads to, such as a blob of the hub's cache.
    if let Some((name, _)) = files.iter().find(|(name, _)| folder.join(name).is_symlink()) {
        return Err(Error::invalid(format!("{} is a link to another model's file", folder.join(name).display()))
            .with_help("save into a new folder"));
    }
    std::fs::create_dir_all(folder).map_err(|cause| io_error("create", folder, &cause))?;
    files.iter().try_for_each(|(name, bytes)| write_file(&folder.join(name), |file| file.write_all(bytes)))
}
