//! Opens a model of any format, which its content tells.

#[cfg(not(target_family = "wasm"))]
use std::path::{Path, PathBuf};

use tensorweft_graph::{Bytes, Error, Result};

use crate::onnx::OnnxModel;

/// Which part of a file is the model, where the file leaves a choice.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LoadOptions {
    pub(crate) signature: Option<String>,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

impl LoadOptions {
    /// The signature of a SavedModel or a TFLite file. By default it is `serving_default`, or the only one.
    #[must_use]
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// Tensors of a frozen graph that a run gives, as `node` or `node:1`, beside the placeholders that are still read.
    #[must_use]
    pub fn inputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.inputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// The tensors of a frozen graph that a run returns. By default they are those that nothing reads.
    #[must_use]
    pub fn outputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.outputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// Refuses the choices that a `format` does not offer.
    pub(crate) fn admit(&self, format: &str, signatures: bool, tensors: bool) -> Result<()> {
        if self.signature.is_some() && !signatures {
            return Err(Error::invalid(format!("a signature is named, but {format} has none"))
                .with_help("name a signature only for a SavedModel or a TFLite file"));
        }
        if self.inputs.len() + self.outputs.len() > 0 && !tensors {
            return Err(Error::invalid(format!("inputs or outputs are named, but {format} has its own"))
                .with_help("name them only for a frozen graph or a TF.js graph model"));
        }
        Ok(())
    }
}

/// The name of the file that stands for a folder which is one model, given whether the folder `has` one of a name.
#[cfg(not(target_family = "wasm"))]
pub fn main_name(has: impl Fn(&str) -> bool) -> Option<&'static str> {
    let names = ["saved_model.pb", "saved_model.pbtxt", "model.json", "model.weights.h5"];
    let found = names.into_iter().find(|name| has(name))?;
    Some(if found == "model.weights.h5" && has("config.json") { "config.json" } else { found })
}

/// Reads a file, or the main one of a folder, and those beside it that hold its weights.
#[cfg(not(target_family = "wasm"))]
pub fn load(path: &Path, options: &LoadOptions) -> Result<OnnxModel> {
    load_with_files(path, options, &|_| Ok(())).map(|(model, _)| model)
}

/// Also gives the path of each file that it read, the main one first. Before it reads another, it calls `fetch` with
/// its path from their folder.
#[cfg(not(target_family = "wasm"))]
pub fn load_with_files(
    path: &Path,
    options: &LoadOptions,
    fetch: &dyn Fn(&Path) -> Result<()>,
) -> Result<(OnnxModel, Vec<PathBuf>)> {
    let path = &match main_name(|name| path.join(name).is_file()) {
        Some(main) => crate::path_inside(path, Path::new(main))?,
        None => path.to_owned(),
    };
    let name = path.display().to_string();
    let bytes = crate::read_file(path)?;
    let files = std::cell::RefCell::new(vec![path.clone()]);
    let open = |location: &Path| {
        fetch(location)?;
        crate::file::read_beside(path, location).inspect(|_| files.borrow_mut().push(path.with_file_name(location)))
    };
    #[cfg(feature = "translate")]
    if let Some(translation) = crate::tensorflow::translate(&name, &bytes, &open, options)? {
        return Ok((translation.into_model(&name)?, files.take()));
    }
    let help = "keep the model's external data in the same folder as the model";
    let external = |location: &Path| open(location).map_err(|error| crate::diagnose::if_unreadable(error, help));
    let model = OnnxModel::from_parts(&name, &bytes, &external)?;
    options.admit("an ONNX model", false, false).map_err(|error| error.at(name))?;
    Ok((model, files.take()))
}

/// Reads a model that is one file. `name` is for messages.
pub fn from_bytes(name: &str, bytes: Bytes, options: &LoadOptions) -> Result<OnnxModel> {
    #[cfg(feature = "translate")]
    {
        let open = |location: &std::path::Path| {
            Err(Error::new(tensorweft_graph::ErrorKind::Io, format!("{} is another file", location.display())))
        };
        if let Some(translation) = crate::tensorflow::translate(name, &bytes, &open, options)? {
            return translation.into_model(name);
        }
    }
    let model = OnnxModel::from_bytes(name, bytes)?;
    options.admit("an ONNX model", false, false).map(|()| model).map_err(|error| error.at(name))
}
