//! Opens a model of any format, which its content tells.

#[cfg(not(target_family = "wasm"))]
use std::path::{Path, PathBuf};

use tensorweft_graph::{Bytes, Result};
#[cfg(feature = "translate")]
use tensorweft_graph::{Error, ErrorKind};

use crate::load_options::LoadOptions;
use crate::onnx::OnnxModel;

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
    load_with_files(path, None, options, &|_| Ok(())).map(|(model, _)| model)
}

/// Also gives the path of each file that it read, the main one first. Before it reads another, it calls `fetch` with
/// its path from their folder. Links may lead anywhere in `named_folder`, which is above `path`.
#[cfg(not(target_family = "wasm"))]
pub fn load_with_files(
    path: &Path,
    named_folder: Option<&Path>,
    options: &LoadOptions,
    fetch: &dyn Fn(&Path) -> Result<()>,
) -> Result<(OnnxModel, Vec<PathBuf>)> {
    let path = &match main_name(|name| path.join(name).is_file()) {
        Some(main) => crate::links::path_inside(path, Path::new(main))?,
        None => path.to_owned(),
    };
    let name = path.display().to_string();
    let bytes = crate::file::read_file(path)?;
    let files = std::cell::RefCell::new(vec![path.clone()]);
    let beside = path.parent().unwrap_or(path);
    let named = named_folder.and_then(|folder| Some((folder, beside.strip_prefix(folder).ok()?)));
    let (folder, subfolder) = named.unwrap_or((beside, Path::new("")));
    let open = |location: &Path| {
        fetch(location)?;
        let content = crate::file::read_inside(folder, &subfolder.join(location))?;
        files.borrow_mut().push(path.with_file_name(location));
        Ok(content)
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
            Err(Error::new(ErrorKind::Io, format!("{} is another file", location.display())))
        };
        if let Some(translation) = crate::tensorflow::translate(name, &bytes, &open, options)? {
            return translation.into_model(name);
        }
    }
    let model = OnnxModel::from_bytes(name, bytes)?;
    options.admit("an ONNX model", false, false).map(|()| model).map_err(|error| error.at(name))
}

#[cfg(not(target_family = "wasm"))]
impl OnnxModel {
    /// Reads the file, and any external data in its folder.
    pub fn load(path: &Path) -> Result<Self> {
        load(path, &LoadOptions::default())
    }
}
