//! Reads a model of any format, compiles it, and runs it.

use std::path::Path;
use std::sync::Arc;

use tensorweft_formats::onnx::{OnnxModel, decode_value};
use tensorweft_formats::{LoadOptions, tensorflow};
use tensorweft_graph::{Array, Bytes, ModelDefinition, Port, Result, Scalar, element_count};
use tensorweft_runtime::{session, tensor};

use crate::budget;
use crate::folder::Folder;

const NAME: &str = "the model";
const OPEN_SIZE: usize = 2;
const MOST_MADE_UP: usize = 1 << 16;

/// `input` is a [`Folder`], in which `input_N.pb` is the value of an input. Those that it lacks are made up.
pub fn model(input: &[u8]) {
    _ = run(&Folder::unpack(input));
}

fn run(folder: &Folder) -> Result<()> {
    let (bytes, open) = (Bytes::new(folder.main.clone()), |path: &Path| folder.open(path));
    let model = Arc::new(match tensorflow::translate(NAME, &bytes, &open, &LoadOptions::default())? {
        Some(translation) => translation.into_model(NAME)?,
        None => OnnxModel::from_parts(NAME, &bytes, &open)?,
    });
    let session = budget::finish(session::new_in_steps(model.clone(), &budget::device(), true))?;
    let mut inputs = Vec::new();
    for (position, port) in model.inputs().iter().enumerate() {
        match folder.open(Path::new(&format!("input_{position}.pb"))) {
            Ok(file) => inputs.extend(decode_value(&file, port)?),
            Err(_) => inputs.push((port.name.clone(), made_up(port)?)),
        }
    }
    let inputs = inputs.into_iter().map(|(name, array)| (name, tensor::from_array(array)));
    budget::finish(session.run_async(inputs)).map(drop)
}

fn made_up(port: &Port) -> Result<Array> {
    let shape: Vec<usize> = port.shape.iter().flatten().map(|dim| dim.as_usize().unwrap_or(OPEN_SIZE)).collect();
    // Too few values are an error, which ends the run of a model with large inputs.
    let values = (0..element_count(&shape)?.min(MOST_MADE_UP)).map(|at| Scalar::from((at + 1) as i64 % 3));
    Array::from_scalars(port.dtype, &shape, values)
}
