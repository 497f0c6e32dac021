//! Keras' containers: the `.keras` archive, the same as a folder, and the older `.h5`.

use std::io::{self, Cursor};

use tensorweft_graph::{Bytes, Result};
use zip::{CompressionMethod, ZipArchive};

use super::hdf5::{self, File, unreadable};
use super::{Dialect, Weights, translate};
use crate::diagnose::damaged;
use crate::growth::{Growth, unpack};
use crate::tensorflow::Translation;
use crate::tensorflow::files::{Open, json, only_weights, open_part};

const WEIGHTS: &str = "model.weights.h5";

pub fn archive(bytes: &Bytes) -> Result<Translation> {
    let archive = ZipArchive::new(Cursor::new(&bytes[..])).map_err(|cause| damaged(format!("its archive: {cause}")))?;
    let growth = Growth::of(bytes.len());
    let part = |name: &str| {
        let failed = |cause: &dyn std::fmt::Display| damaged(format!("its {name}: {cause}"));
        let mut archive = archive.clone();
        let mut entry = archive.by_name(name).map_err(|cause| failed(&cause))?;
        let range = entry
            .data_start()
            .and_then(|start| Some(start.try_into().ok()?..start.checked_add(entry.size())?.try_into().ok()?));
        // What is stored as it is stays in the file. Reading to the end checks the checksum.
        match range.filter(|_| entry.compression() == CompressionMethod::Stored).and_then(|range| bytes.slice(range)) {
            Some(stored) => io::copy(&mut entry, &mut io::sink()).map(|_| stored).map_err(|cause| failed(&cause)),
            None => {
                let content = growth.take(entry.size()).and_then(|len| unpack(entry, len));
                content.map(Bytes::new).map_err(|error| error.at(format_args!("its {name}")))
            }
        }
    };
    from_parts(&part("config.json")?, &part("metadata.json")?, &part(WEIGHTS)?)
}

pub fn folder(config: &Bytes, open: Open) -> Result<Translation> {
    let help = "the layers alone are not a model; save the whole of it with model.save";
    from_parts(config, &open_part(open, "metadata.json", help)?, &open_part(open, WEIGHTS, help)?)
}

fn from_parts(config: &[u8], metadata: &[u8], weights: &Bytes) -> Result<Translation> {
    let arrays = File::open(weights)?.arrays(|path| !path.starts_with("optimizer") && !path.contains("metrics/"))?;
    translate(json(config)?, &Weights::by_class(&arrays), Dialect::of(json(metadata)?["keras_version"].as_str()))
}

pub fn hdf5(bytes: &Bytes) -> Result<Translation> {
    let file = File::open(bytes)?;
    let root = file.root()?;
    let config = hdf5::texts(&root, "model_config")?.pop().ok_or_else(|| only_weights("an HDF5 file"))?;
    let (all, mut arrays) = (root.group("model_weights").map_err(unreadable)?, Vec::new());
    for layer in hdf5::texts(&all, "layer_names")? {
        // A slash in a name makes a group inside a group.
        let mut group = None;
        for part in layer.split('/') {
            group = Some(group.as_ref().unwrap_or(&all).group(part).map_err(unreadable)?);
        }
        let group = group.as_ref().unwrap_or(&all);
        for name in hdf5::texts(group, "weight_names")? {
            let array = file.array_at(group, &name).map_err(|error| error.at(format_args!("weight {name:?}")))?;
            arrays.push((format!("{layer}/{name}"), array));
        }
    }
    let version = [hdf5::texts(&root, "keras_version")?, hdf5::texts(&all, "keras_version")?].concat();
    translate(json(config.as_bytes())?, &Weights::named(&arrays), Dialect::of(version.first().map(String::as_str)))
}
