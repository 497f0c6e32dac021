//! The files that an input may be. A host decodes them, so that the browser can fetch the decoders apart.

use tensorweft_formats::image::Pixels;
use tensorweft_graph::Result;

use crate::{Value, audio};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Picture,
    Sound,
}

impl Medium {
    /// Pixels, or `{raw, sampling_rate}`. An error names the `location`, if the file has one.
    pub fn decode(self, file: &[u8], location: Option<&str>) -> Result<Value> {
        let decoded = match self {
            Self::Picture => Pixels::decode(file).map(Value::Pixels),
            Self::Sound => audio::decode(file).map(|(values, rate)| {
                let raw = Value::Array { shape: vec![values.len()], values };
                Value::map([("raw", raw), ("sampling_rate", rate.into())])
            }),
        };
        decoded.map_err(|error| if let Some(location) = location { error.at(location) } else { error })
    }
}
