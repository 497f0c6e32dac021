//! The weights of a TF.js model. Those of a group lie one after another, in files that may be cut anywhere.

use std::collections::HashSet;
use std::path::{Component, Path};

use serde_json::Value as Json;
use tensorweft_graph::{Array, Bytes, DType, Result, element_count};

use crate::diagnose::{FETCH_AGAIN, damaged};
use crate::stored::stored_array;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::list;
use crate::tensorflow::files::{Open, open_part};

/// An error in a weight's place names a dtype that is not supported, which matters only if the weight is used.
pub type Named = Vec<(String, Result<Array>)>;

/// The files of a group, and how far they have been read.
struct Shards {
    files: Vec<Bytes>,
    file: usize,
    offset: usize,
}

impl Shards {
    /// Only what spans two files is copied.
    fn take(&mut self, len: usize) -> Option<Bytes> {
        let (mut parts, mut wanted) = (Vec::new(), len);
        while wanted > 0 {
            let file = self.files.get(self.file)?;
            let part = file.slice(self.offset..file.len().min(self.offset.saturating_add(wanted)))?;
            (wanted, self.offset) = (wanted - part.len(), self.offset + part.len());
            if self.offset == file.len() {
                (self.file, self.offset) = (self.file + 1, 0);
            }
            parts.push(part);
        }
        Some(if parts.len() == 1 {
            parts.remove(0)
        } else {
            Bytes::new(parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat())
        })
    }
}

pub fn read(manifest: &Json, open: Open) -> Result<Named> {
    let (mut all, mut named) = (Vec::new(), HashSet::new());
    for group in list(manifest) {
        let paths: Vec<&str> = list(&group["paths"]).iter().map(|path| path.as_str().unwrap_or_default()).collect();
        // Or a short list could join one shard to itself, to any length.
        let parts = |path| Path::new(path).components().filter(|part| *part != Component::CurDir).collect::<Vec<_>>();
        if let Some(path) = paths.iter().find(|&&path| !named.insert(parts(path))) {
            return Err(damaged(format!("its manifest lists the shard {path:?} twice")));
        }
        let files = paths.iter().map(|path| shard(path, open)).collect::<Result<_>>()?;
        let mut shards = Shards { files, file: 0, offset: 0 };
        let misfit = |how| {
            damaged(format!("{} hold {how} bytes than the weights take", paths.join(", "))).with_help(FETCH_AGAIN)
        };
        for entry in list(&group["weights"]) {
            let name = entry["name"].as_str().unwrap_or_default();
            let array = weight(entry, &mut |len| shards.take(len).ok_or_else(|| misfit("fewer")));
            all.push((name.to_owned(), array.map_err(|error| error.at(format_args!("weight {name:?}")))?));
        }
        // Writers may fill the last word.
        if shards.take(4).is_some() {
            return Err(misfit("more"));
        }
    }
    Ok(all)
}

fn shard(path: &str, open: Open) -> Result<Bytes> {
    let inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !inside || path.is_empty() {
        return Err(damaged(format!("its weights are at {path:?}, which is not inside the model's folder"))
            .with_help("put the shards beside model.json, and name them by relative paths"));
    }
    open_part(open, path.trim_start_matches("./"), "a shard of the weights is missing; keep them all beside model.json")
}

fn weight(entry: &Json, take: &mut dyn FnMut(usize) -> Result<Bytes>) -> Result<Result<Array>> {
    let shape =
        list(&entry["shape"]).iter().map(|size| usize::try_from(size.as_u64()?).ok()).collect::<Option<Vec<_>>>();
    let shape = shape.ok_or_else(|| damaged("its shape is not valid"))?;
    let (count, packing) = (element_count(&shape)?, &entry["quantization"]);
    let dtype = match entry["dtype"].as_str().unwrap_or_default() {
        "float32" => DType::F32,
        "int32" => DType::I32,
        "bool" => DType::Bool,
        "complex64" => return take(count.saturating_mul(8)).map(|_| unsupported("dtype complex")),
        "string" => {
            for _ in 0..count {
                let len = take(4)?.first_chunk().map_or(0, |&word| u32::from_le_bytes(word));
                take(len as usize)?;
            }
            return Ok(unsupported("dtype string"));
        }
        other => return Err(damaged(format!("it has the dtype {other:?}"))),
    };
    let stored = match packing["dtype"].as_str() {
        None => dtype,
        Some("float16") => DType::F16,
        Some("uint8") => DType::U8,
        Some("uint16") => DType::U16,
        Some(other) => return Err(damaged(format!("it is quantised to {other:?}"))),
    };
    let array = stored_array(stored, shape, take(count.saturating_mul(stored.size()))?)?;
    Ok(Ok(match (stored, packing["scale"].as_f64().zip(packing["min"].as_f64())) {
        _ if stored == dtype => array,
        (DType::F16, _) => {
            array.widened().filter(|_| dtype == DType::F32).ok_or_else(|| damaged("only floats can be halves"))?
        }
        (_, Some((scale, least))) => {
            let quantised = array
                .bytes()
                .chunks(stored.size())
                .map(|value| value.iter().rfold(0.0, |sum, &byte| sum * 256.0 + f64::from(byte)));
            let values = quantised.map(|value| value * scale + least);
            match dtype {
                DType::F32 => Array::from_vec(values.map(|value| value as f32).collect(), array.shape())?,
                _ => Array::from_scalars(dtype, array.shape(), values.map(|value| (value + 0.5).floor().into()))?,
            }
        }
        _ => return Err(damaged("its quantisation has no scale and minimum")),
    }))
}
