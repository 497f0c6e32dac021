//! Turns the input flags into one tensor for each input of a model.
//!
//! Files with a name take their inputs first, then `--text`, then files without a name in the model's order. What is
//! left is made up, or is an error.

mod convert;
mod files;
mod image;
mod made_up;
mod text;

use std::path::PathBuf;

use tensorweft::{Error, Model, Port, Result, Tensor};

use self::files::{Content, Item};
use self::image::ImageArgs;
pub use self::made_up::ShapeArgs;
use crate::console::{counted, type_name};
use crate::model::belongings;
use crate::overwrite::{self, Named};

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputArgs {
    /// A .npy, .npz, .safetensors, .pb, PNG or JPEG file; repeat it. Unnamed files go in the model's order, and
    /// several images for one input form a batch, as several files do a sequence
    #[arg(long, value_name = "[NAME=]FILE")]
    input: Vec<PathBuf>,
    /// A text to tokenise; repeat it for a batch
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
    /// The second text of a pair, as a reranker takes; one for each --text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "text")]
    text_pair: Vec<String>,
    /// The tokenizer for --text [default: the model's tokenizer.json]
    #[arg(long, value_name = "FILE", requires = "text")]
    tokenizer: Option<PathBuf>,
    #[command(flatten)]
    image: ImageArgs,
}

pub struct Inputs {
    /// In the model's order.
    pub tensors: Vec<(String, Tensor)>,
    /// What each item of the batch is, where that is known: a text, or an image's path.
    pub captions: Vec<String>,
    /// For each text, which positions hold its tokens rather than padding.
    pub token_masks: Vec<Vec<bool>>,
}

impl Inputs {
    /// The shape of each input, by name.
    pub fn shapes_json(&self) -> Result<serde_json::Value> {
        self.tensors.iter().map(|(name, tensor)| Ok((name.clone(), tensor.shape()?))).collect()
    }

    pub fn describe(&self) -> Result<String> {
        let described = self.tensors.iter().map(|(name, tensor)| Ok(format!("{name} {}", type_name(tensor)?)));
        let described = described.collect::<Result<Vec<_>>>()?;
        Ok(if described.is_empty() { "no inputs".into() } else { described.join(", ") })
    }
}

impl InputArgs {
    pub fn any(&self) -> bool {
        !self.input.is_empty() || !self.text.is_empty() || self.image.any()
    }

    /// The files that these flags name, and those of `model`.
    pub fn files_with(&self, model: &Model) -> Result<Vec<Named>> {
        let mut named = [belongings(model), overwrite::named("--tokenizer", &self.tokenizer)].concat();
        for argument in &self.input {
            named.push(("--input", files::split(argument, model)?.1.into()));
        }
        Ok(named)
    }

    /// Without `shapes`, every input must be given.
    pub fn gather(&self, model: &Model, shapes: Option<&ShapeArgs>) -> Result<Inputs> {
        let ports = &model.inputs();
        let mut assigned: Vec<Vec<Item>> = ports.iter().map(|_| Vec::new()).collect();
        let mut unnamed = Vec::new();
        for argument in &self.input {
            for item in files::read(argument, model)? {
                match item.input {
                    Some(input) => assigned[input].push(item),
                    None => unnamed.push(item),
                }
            }
        }

        let mut tensors: Vec<Option<Tensor>> = vec![None; ports.len()];
        let (mut captions, mut token_masks) = (Vec::new(), Vec::new());
        if !self.text.is_empty() {
            let tokens = text::tokenise(&self.text, &self.text_pair, self.tokenizer.as_deref(), model)?;
            if !assigned[tokens.ids_input].is_empty() {
                return Err(given_twice(&ports[tokens.ids_input], "--text", &assigned[tokens.ids_input][0].source));
            }
            (tensors, captions, token_masks) = (tokens.tensors, self.text.clone(), tokens.masks);
        }

        let free: Vec<usize> =
            (0..ports.len()).filter(|&at| assigned[at].is_empty() && tensors[at].is_none()).collect();
        let one_batch = matches!(free[..], [only] if ports[only].is_sequence() || unnamed.iter().all(Item::is_image));
        for (position, item) in unnamed.into_iter().enumerate() {
            let surplus = || {
                let has = counted(ports.len(), "input");
                Error::invalid(format!("no input is left for {}: the model has {has}", item.source))
                    .with_help(list_inputs(ports))
            };
            let input = *free.get(if one_batch { 0 } else { position }).ok_or_else(surplus)?;
            assigned[input].push(item);
        }

        let mut later_elements = vec![Vec::new(); ports.len()];
        for (((port, items), tensor), later) in ports.iter().zip(&assigned).zip(&mut tensors).zip(&mut later_elements) {
            match &items[..] {
                [] => {}
                _ if port.is_sequence() => {
                    *later = items.iter().map(|item| self.element(item, port, model)).collect::<Result<_>>()?;
                    *tensor = Some(later.remove(0));
                }

                [Item { content: Content::Tensor(given), source, .. }] => {
                    *tensor = Some(convert::to_declared_dtype(given, port, source)?);
                }
                [first, second, ..] if !items.iter().all(Item::is_image) => {
                    return Err(given_twice(port, &first.source, &second.source));
                }
                images => {
                    *tensor = Some(image::batch(images, port, &self.image, model)?);
                    captions = images.iter().map(|image| image.source.clone()).collect();
                }
            }
        }
        if self.image.any() && !assigned.iter().flatten().any(Item::is_image) {
            return Err(Error::invalid("the image flags have no image to work on")
                .with_help("give a PNG or JPEG with --input; arrays are used as they are"));
        }

        let tensors = match shapes {
            Some(shapes) => shapes.fill(model, tensors)?.into_iter().map(Some).collect(),
            None => require_all(ports, tensors)?,
        };
        let named = ports.iter().zip(tensors).zip(later_elements).flat_map(|((port, first), later)| {
            let name = |position| if port.is_sequence() { port.element_name(position) } else { port.name().to_owned() };
            (0..).map(name).zip(first.into_iter().chain(later))
        });
        Ok(Inputs { tensors: named.collect(), captions, token_masks })
    }

    fn element(&self, item: &Item, port: &Port, model: &Model) -> Result<Tensor> {
        match &item.content {
            Content::Tensor(given) => convert::to_declared_dtype(given, port, &item.source),
            Content::Image(..) => image::batch(std::slice::from_ref(item), port, &self.image, model),
        }
    }
}

fn require_all(ports: &[Port], tensors: Vec<Option<Tensor>>) -> Result<Vec<Option<Tensor>>> {
    let absent = ports.iter().zip(&tensors).filter(|(port, tensor)| tensor.is_none() && !port.is_optional());
    match &absent.map(|(port, _)| format!("{:?}", port.name())).collect::<Vec<_>>()[..] {
        [] => Ok(tensors),
        absent => Err(Error::invalid(format!("nothing is given for input {}", absent.join(" and ")))
            .with_help(format!("use --input [NAME=]FILE or --text TEXT; {}", list_inputs(ports)))),
    }
}

fn position_of(name: &str, model: &Model) -> Result<usize> {
    let ports = &model.inputs();
    ports.iter().position(|port| port.name() == name).ok_or_else(|| {
        Error::invalid(format!("{} has no input named {name:?}", model.name())).with_help(list_inputs(ports))
    })
}

fn given_twice(port: &Port, first: &str, second: &str) -> Error {
    Error::invalid(format!("input {:?} is given twice, by {first} and by {second}", port.name()))
        .with_help("give each input once")
}

fn list_inputs(ports: &[Port]) -> String {
    let described: Vec<String> = ports.iter().map(|port| format!("{:?} {}", port.name(), port.type_name())).collect();
    format!("the model's inputs are {}", if ports.is_empty() { "none".into() } else { described.join(", ") })
}
