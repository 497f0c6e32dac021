//! Saves an ONNX file, with its weights beside it if they do not fit inside.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tensorweft_graph::{Bytes, Error, Result};

use super::resolve::field::{GRAPH_WEIGHTS, MODEL_GRAPH};
use super::wire::{Message, without};
use super::{external, tensor};
use crate::file::write_file;

/// The longest message that protobuf's readers take.
pub const MAX_FILE_BYTES: usize = i32::MAX as usize;
/// A smaller tensor stays in the file, where shape inference can read it.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// So that a reader can map each tensor.
const ALIGNMENT: usize = 4096;

/// Where [`save`] puts the external data of the model at `path`.
pub fn data_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".data");
    name.into()
}

/// Writes the encoded `model`. If it is longer than `max_bytes`, its weights become external data.
pub fn save(path: &Path, model: Vec<u8>, max_bytes: usize) -> Result<()> {
    if model.len() <= max_bytes {
        return write_file(path, |file| file.write_all(&model));
    }
    let data_path = data_path(path);
    let location = data_path.file_name().and_then(|name| name.to_str()).ok_or_else(|| {
        Error::invalid(format!("a model cannot refer to {}", data_path.display())).with_help("give it a name in UTF-8")
    })?;

    let model = Bytes::new(model);
    let fields = Message::parse(&model)?;
    let old_graph = fields.bytes(MODEL_GRAPH)?.expect("a model has a graph");
    let mut graph = without(old_graph, &[GRAPH_WEIGHTS])?;
    let mut parts = Vec::new();
    let mut offset = 0;
    for weight in Message::parse(old_graph)?.blobs(GRAPH_WEIGHTS) {
        let weight = weight?;
        let stored = Message::parse(weight)?;
        let Some(data) = stored.bytes(tensor::RAW_DATA)?.filter(|data| data.len() >= MIN_EXTERNAL_BYTES) else {
            graph = graph.bytes(GRAPH_WEIGHTS, &weight[..]);
            continue;
        };
        let header = without(weight, &[tensor::RAW_DATA, external::DATA_LOCATION])?;
        graph = graph.bytes(GRAPH_WEIGHTS, external::refer(header, location, offset, data.len()));
        offset += data.len().next_multiple_of(ALIGNMENT);
        parts.push(data.clone());
    }
    let rest = without(&model, &[MODEL_GRAPH])?.bytes(MODEL_GRAPH, graph).0;
    if rest.len() > max_bytes {
        return Err(Error::unsupported("even without its weights, the model is too large for an ONNX file")
            .with_help("save the weights as safetensors"));
    }

    // The data comes first, so that the model never refers to a file that is not there.
    write_file(&data_path, |file| -> io::Result<()> {
        for part in &parts {
            file.write_all(part)?;
            file.write_all(&[0; ALIGNMENT][..part.len().next_multiple_of(ALIGNMENT) - part.len()])?;
        }
        Ok(())
    })?;
    write_file(path, |file| file.write_all(&rest))
}
