//! Reads one `--input [NAME=]FILE`.

use std::path::Path;

use image::ImageFormat;
use tensorweft::internal::arrays::{Array, Bytes};
use tensorweft::internal::files::{copy_of_file, decode_arrays};
use tensorweft::{Error, Model, Result};

use super::position_of;

pub struct Item {
    /// The position of the input that it is named for.
    pub input: Option<usize>,
    /// Its file, for messages.
    pub source: String,
    pub content: Content,
}

pub enum Content {
    Array(Array),
    /// Still encoded, so that a batch holds one full-size photo at a time.
    Image(Bytes, ImageFormat),
}

impl Item {
    pub fn is_image(&self) -> bool {
        matches!(self.content, Content::Image(..))
    }
}

pub fn read(argument: &Path, model: &Model) -> Result<Vec<Item>> {
    let (input, path) = split(argument, model)?;
    let source = path.display().to_string();
    let item = |input, content| Item { input, source: source.clone(), content };
    let bytes = copy_of_file(path)?;
    let format = image::guess_format(&bytes).ok();
    if let Some(format @ (ImageFormat::Png | ImageFormat::Jpeg)) = format {
        return Ok(vec![item(input, Content::Image(bytes, format))]);
    }
    // The other image formats have signatures so short that a tensor file can begin with one.
    let mut arrays = decode_arrays(&source, bytes).map_err(|error| match format {
        Some(format) => Error::unsupported(format!("{source} is an image of the format {format:?}"))
            .with_help("convert it to PNG or JPEG"),
        None => error,
    })?;

    let ports = &model.inputs();
    let named_for = |name: &Option<String>| ports.iter().position(|port| Some(port.name()) == name.as_deref());
    match (input, arrays.len()) {
        (_, 0) => Err(Error::invalid(format!("{source} holds no arrays")).with_help("save the inputs into it")),
        (_, 1) => {
            let (name, array) = arrays.remove(0);
            let misnamed = |name: &&str| !name.is_empty() && !name.starts_with("arr_") && ports.len() > 1;
            if let (None, Some(name)) = (input.or(named_for(&name)), name.as_deref().filter(misnamed)) {
                crate::console::note(format_args!("no input is named {name:?}, so {source} goes to the next free one"));
            }
            Ok(vec![item(input.or(named_for(&name)), Content::Array(array))])
        }
        (Some(input), _) => match arrays.iter().position(|(name, _)| named_for(name) == Some(input)) {
            Some(found) => Ok(vec![item(Some(input), Content::Array(arrays.remove(found).1))]),
            None => {
                let names: Vec<String> = arrays.into_iter().filter_map(|(name, _)| name).collect();
                Err(Error::invalid(format!(
                    "{source} holds several arrays, and none is named {:?}",
                    ports[input].name()
                ))
                .with_help(format!("it holds {names:?}; save the one that is meant on its own")))
            }
        },
        (None, _) => {
            let place = |(name, array): (Option<String>, Array)| {
                let input = match name.as_deref().unwrap_or_default() {
                    // NumPy's names for arrays that were saved without one.
                    text if text.starts_with("arr_") => named_for(&name),
                    text => Some(position_of(text, model).map_err(|error| error.at(&source))?),
                };
                Ok(item(input, Content::Array(array)))
            };
            arrays.into_iter().map(place).collect()
        }
    }
}

/// Both names and paths may hold `=`, so the reading under which the file exists wins.
pub fn split<'a>(argument: &'a Path, model: &Model) -> Result<(Option<usize>, &'a Path)> {
    let text = argument.to_str().unwrap_or_default();
    let readings = || text.match_indices('=').map(|(at, _)| (&text[..at], Path::new(&text[at + 1..])));
    let known = || readings().filter_map(|(name, path)| Some((Some(position_of(name, model).ok()?), path)));
    let whole = (None, argument);
    if let Some(reading) = known().chain([whole]).find(|(_, path)| path.exists()).or_else(|| known().next()) {
        return Ok(reading);
    }
    match readings().find(|(_, path)| path.exists()) {
        Some((name, path)) => Ok((Some(position_of(name, model)?), path)),
        None => Ok(whole),
    }
}
