//! Reads one `--input [NAME=]FILE`.

use std::path::Path;

use image::ImageFormat;
use tensorweft::{Error, Model, Result, Tensor, decode_tensors, read_file};

use super::position_of;

pub struct Item {
    /// The position of the input that it is named for.
    pub input: Option<usize>,
    /// Its file, for messages.
    pub source: String,
    pub content: Content,
}

pub enum Content {
    Tensor(Tensor),
    /// Still encoded, so that a batch holds one full-size photo at a time.
    Image(Vec<u8>),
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
    let bytes = read_file(path)?;
    let format = image::guess_format(&bytes).ok();
    if let Some(ImageFormat::Png | ImageFormat::Jpeg) = format {
        return Ok(vec![item(input, Content::Image(bytes))]);
    }
    // The other image formats have signatures so short that a tensor file can begin with one.
    let mut tensors = decode_tensors(&source, bytes).map_err(|error| match format {
        Some(format) => Error::unsupported(format!("{source} is an image of the format {format:?}"))
            .with_help("convert it to PNG or JPEG"),
        None => error,
    })?;

    let ports = &model.inputs();
    let named_for = |name: &str| ports.iter().position(|port| !name.is_empty() && port.name() == name);
    match (input, tensors.len()) {
        (_, 0) => Err(Error::invalid(format!("{source} holds no arrays")).with_help("save the inputs into it")),
        (_, 1) => {
            let (name, tensor) = tensors.remove(0);
            let input = input.or(named_for(&name));
            if input.is_none() && !name.is_empty() && !name.starts_with("arr_") && ports.len() > 1 {
                crate::console::note(format_args!("no input is named {name:?}, so {source} goes to the next free one"));
            }
            Ok(vec![item(input, Content::Tensor(tensor))])
        }
        (Some(input), _) => match tensors.iter().position(|(name, _)| named_for(name) == Some(input)) {
            Some(found) => Ok(vec![item(Some(input), Content::Tensor(tensors.remove(found).1))]),
            None => {
                let names: Vec<String> = tensors.into_iter().map(|(name, _)| name).collect();
                Err(Error::invalid(format!(
                    "{source} holds several arrays, and none is named {:?}",
                    ports[input].name()
                ))
                .with_help(format!("it holds {names:?}; save the one that is meant on its own")))
            }
        },
        (None, _) => {
            let place = |(name, tensor): (String, Tensor)| {
                let input = match &name[..] {
                    // NumPy's names for arrays that were saved without one.
                    text if text.starts_with("arr_") => named_for(&name),
                    text => Some(position_of(text, model).map_err(|error| error.at(&source))?),
                };
                Ok(item(input, Content::Tensor(tensor)))
            };
            tensors.into_iter().map(place).collect()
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
