//! Values and arrays as JSON and blobs.

use tensorweft_formats::image::{Pixels, Samples};
use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_tasks::Value;

#[derive(Default)]
pub struct Message {
    pub json: Value,
    blobs: Vec<Vec<u8>>,
}

pub fn numbers(list: &Value) -> Vec<usize> {
    list.as_list().unwrap_or_default().iter().filter_map(Value::as_f64).map(|number| number as usize).collect()
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

pub fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

impl Message {
    pub fn of<const N: usize>(entries: [(&str, Value); N]) -> Self {
        Self { json: Value::map(entries), blobs: Vec::new() }
    }

    pub fn done(result: Value) -> Self {
        let mut message = Self::default();
        message.json = Value::map([("done", message.pack(result))]);
        message
    }

    pub fn read(mut parts: Vec<Vec<u8>>) -> Result<Self> {
        let json = parts.drain(..parts.len().min(1)).next().unwrap_or_default();
        Ok(Self { json: String::from_utf8_lossy(&json).parse()?, blobs: parts })
    }

    pub fn into_parts(self) -> Vec<Vec<u8>> {
        std::iter::once(self.json.to_string().into_bytes()).chain(self.blobs).collect()
    }

    pub fn attach(&mut self, blob: Vec<u8>) -> Value {
        self.blobs.push(blob);
        (self.blobs.len() - 1).into()
    }

    pub fn blob(&self, number: &Value) -> Option<&[u8]> {
        self.blobs.get(number.as_f64()? as usize).map(Vec::as_slice)
    }

    /// An input, whose files, samples and pixels are blobs.
    pub fn unpack(&self, value: &Value) -> Result<Value> {
        let blob = |key: &str| self.blob(&value[key]);
        if let Some(bytes) = blob("$bytes") {
            return Ok(Value::Bytes(bytes.to_vec()));
        }
        if let Some(bytes) = blob("$floats") {
            return Ok(Value::Array { shape: vec![bytes.len() / 4], values: floats(bytes) });
        }
        let rgb =
            |rgba: &[u8]| rgba.as_chunks().0.iter().flat_map(|&[red, green, blue, _]| [red, green, blue]).collect();
        let deep = |rgb: &[u8]| Samples::Deep(rgb.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect());
        let bytes = blob("$rgba").map(rgb).or(blob("$rgb").map(<[u8]>::to_vec));
        if let Some(samples) = bytes.map(Samples::Bytes).or(blob("$rgb16").map(deep)) {
            let size = ["height", "width"].map(|side| value[side].as_f64().unwrap_or(0.0) as u32);
            return Pixels::new(samples, size).map(Value::Pixels);
        }
        Ok(match value {
            Value::List(items) => items.iter().map(|item| self.unpack(item)).collect::<Result<_>>()?,
            Value::Map(entries) => Value::Map(
                entries.iter().map(|(key, item)| Ok((key.clone(), self.unpack(item)?))).collect::<Result<_>>()?,
            ),
            _ => value.clone(),
        })
    }

    /// A result, whose arrays and pixels become blobs.
    fn pack(&mut self, value: Value) -> Value {
        match value {
            Value::List(items) => items.into_iter().map(|item| self.pack(item)).collect(),
            Value::Array { shape, values } => {
                Value::map([("$floats", self.attach(float_bytes(&values))), ("shape", shape.into())])
            }
            Value::Map(entries) => Value::Map(entries.into_iter().map(|(key, item)| (key, self.pack(item))).collect()),
            Value::Pixels(pixels) => {
                let (key, bytes) = match pixels.samples() {
                    Samples::Bytes(samples) => ("$rgb", samples.clone()),
                    Samples::Deep(samples) => {
                        ("$rgb16", samples.iter().flat_map(|level| level.to_le_bytes()).collect())
                    }
                };
                let [height, width] = pixels.size();
                Value::map([(key, self.attach(bytes)), ("height", height.into()), ("width", width.into())])
            }
            other => other,
        }
    }

    /// A model's inputs. Their elements go as f32 or as i64, and the engine gives them their dtypes.
    pub fn pack_arrays(&mut self, arrays: Vec<(String, Array)>) -> Result<Value> {
        let pack = |(name, array): (String, Array)| {
            let sent = if array.dtype().is_float() { DType::F32 } else { DType::I64 };
            let bytes = match array.dtype() == sent {
                true => array.bytes().to_vec(),
                false => Array::from_scalars(sent, array.shape(), array.scalars())?.bytes().to_vec(),
            };
            Ok(Value::map([
                ("name", name.into()),
                ("dtype", array.dtype().to_string().into()),
                ("shape", array.shape().to_vec().into()),
                (if sent == DType::F32 { "floats" } else { "integers" }, self.attach(bytes)),
            ]))
        };
        arrays.into_iter().map(pack).collect()
    }

    /// A model's output.
    pub fn unpack_array(&self, value: &Value) -> Result<Array> {
        let bytes = self.blob(&value["floats"]).ok_or_else(|| Error::invalid("an output is missing"))?;
        Array::from_vec(floats(bytes), &numbers(&value["shape"]))
    }
}
