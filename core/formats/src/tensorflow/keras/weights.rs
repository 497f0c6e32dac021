//! Shares out a file's weights among its layers.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorweft_graph::Array;

use super::entry::{class, is_layer, is_model, layers, name};
use crate::tensorflow::files::list;

/// The parts of a layer that have weights, in the order in which the layer lists them.
const PARTS: &[&str] =
    &["vars", "cell", "forward_layer", "backward_layer", "query_dense", "key_dense", "value_dense", "output_dense"];

const MAX_NAME_PARTS: usize = 8;

/// Those of one model or layer, each with what is left of its path.
#[derive(Clone, Default)]
pub struct Weights<'w> {
    entries: Vec<(Vec<&'w str>, &'w Array)>,
    /// Whether the paths go by the classes of the layers, as in an archive, rather than by their names.
    by_class: bool,
}

impl<'w> Weights<'w> {
    /// Each path has its layer's name in it, and a layer's weights are in its order.
    pub fn named(all: &'w [(String, Array)]) -> Self {
        let entries = all.iter().map(|(path, array)| (path.split(['/', '\\']).collect(), array));
        Self { entries: entries.collect(), by_class: false }
    }

    /// Each path is like `layers/dense_1/vars/0`.
    pub fn by_class(all: &'w [(String, Array)]) -> Self {
        Self { by_class: true, ..Self::named(all) }
    }

    /// Those of each of a model's layers.
    pub fn share(&self, model: &Json) -> Vec<Self> {
        let layers = layers(model);
        let mut shares = vec![Self { entries: Vec::new(), ..*self }; layers.len()];
        let owners = if self.by_class { owners_by_class(layers) } else { owners_by_name(layers) };
        let is_layer = |name: &str| owners.get(name).is_some_and(|&(_, is_direct)| is_direct);
        for (path, array) in &self.entries {
            // A name of Keras 2 may have slashes in it.
            let owner = |start: usize| {
                (start + 1..path.len().min(start + MAX_NAME_PARTS)).rev().find_map(|end| {
                    let &(layer, is_direct) = owners.get(&path[start..end].join("/"))?;
                    Some((layer, if is_direct { end } else { start }))
                })
            };
            let found = match self.by_class {
                true => owner(1).filter(|_| matches!(path[0], "layers" | "_layer_checkpoint_dependencies")),
                // A path may open with the model's own name, which a layer further in may have too.
                false => {
                    let inner = owner(1).filter(|_| path[0] == name(model) && !is_layer(path[0]));
                    inner.or_else(|| (0..path.len()).find_map(owner)).or_else(|| renumbered(path, &owners))
                }
            };
            if let Some((layer, used)) = found {
                shares[layer].entries.push((path[used..].to_vec(), array));
            }
        }
        shares
    }

    /// Those of the layer that a wrapper holds.
    pub fn wrapped(&self) -> Self {
        let inner =
            self.entries.iter().map(|(path, array)| (path.strip_prefix(&["layer"]).unwrap_or(path).to_vec(), *array));
        Self { entries: inner.collect(), ..*self }
    }

    /// The layers at any depth of `model` that have weights.
    pub fn holders(&self, model: &'w Json) -> Holders<'w> {
        let (mut holders, mut pending) = (Holders::default(), vec![(model, self.clone())]);
        while let Some((entry, weights)) = pending.pop() {
            match class(entry) {
                _ if weights.entries.is_empty() => {}
                _ if is_model(entry) => pending.extend(layers(entry).iter().zip(weights.share(entry))),
                "TimeDistributed" => pending.push((&entry["config"]["layer"], weights.wrapped())),
                class => holders.0.entry((class, name(entry))).or_default().push((entry, weights)),
            }
        }
        holders
    }

    /// Those of one layer, in its order.
    pub fn in_order(&self, layer: &Json) -> Vec<&'w Array> {
        let mut entries = self.entries.clone();
        entries.retain(|(path, _)| !path.iter().any(|part| part.starts_with("seed_generator")));
        if self.by_class {
            let cell = &layer["config"].get("layer").unwrap_or(layer)["config"]["cell"];
            let cells = owners_by_class(list(&cell["config"]["cells"]));
            let place = |part: &&str| {
                let listed = PARTS.iter().position(|known| *known == part.trim_start_matches('_'));
                part.parse().ok().or(listed).or(cells.get(*part).map(|&(position, _)| position))
            };
            entries.sort_by_key(|(path, _)| path.iter().map(place).collect::<Vec<_>>());
        }
        entries.into_iter().map(|(_, array)| array).collect()
    }
}

/// By class and name. An archive has the weights of a layer that several models share under only one of them.
#[derive(Default)]
pub struct Holders<'w>(HashMap<(&'w str, &'w str), Vec<(&'w Json, Weights<'w>)>>);

impl<'w> Holders<'w> {
    /// Those of the same layer in another model. Keras does not mark its first use in every kind of model.
    pub fn shared_with(&self, layer: &'w Json) -> Option<&Weights<'w>> {
        let (namesakes, mark) = (self.0.get(&(class(layer), name(layer)))?, layer.get("shared_object_id")?);
        let only = |mark: Option<&Json>| {
            let mut found = namesakes.iter().filter(|(holder, _)| holder.get("shared_object_id") == mark);
            found.next().filter(|_| found.next().is_none())
        };
        only(Some(mark)).or_else(|| only(None)).map(|(_, weights)| weights)
    }
}

/// For each part of a path, the layer that it leads to, and whether it is that layer's own name.
type Owners = HashMap<String, (usize, bool)>;

/// The layers of one class are `dense`, `dense_1` and so on, whatever their names.
fn owners_by_class(layers: &[Json]) -> Owners {
    let mut counts = HashMap::<String, usize>::new();
    let key = |(position, layer)| {
        let stem = snake_case(class(layer));
        let earlier = *counts.entry(stem.clone()).and_modify(|count| *count += 1).or_default();
        (if earlier == 0 { stem } else { format!("{stem}_{earlier}") }, (position, true))
    };
    layers.iter().enumerate().filter(|(_, layer)| is_layer(layer)).map(key).collect()
}

/// A path may leave out the models and wrappers that its layer is inside.
fn owners_by_name(all: &[Json]) -> Owners {
    let mut owners = Owners::new();
    for (position, layer) in all.iter().enumerate() {
        let mut pending = vec![layer];
        while let Some(outer) = pending.pop() {
            let inner = layers(outer).iter().chain(outer["config"].get("layer"));
            inner.clone().for_each(|nested| _ = owners.entry(name(nested).to_owned()).or_insert((position, false)));
            pending.extend(inner);
        }
    }
    owners.extend(all.iter().enumerate().map(|(position, layer)| (name(layer).to_owned(), (position, true))));
    owners
}

/// TensorFlow 1 adds a number to the names of the weights of a layer that is built a second time.
fn renumbered(path: &[&str], owners: &Owners) -> Option<(usize, usize)> {
    let (stem, _) = path.first()?.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok())?;
    owners.get(stem).map(|&(layer, is_direct)| (layer, usize::from(is_direct)))
}

/// A word starts at a capital that has a small letter on either side: `Conv2DTranspose` is `conv2d_transpose`.
fn snake_case(class: &str) -> String {
    let (letters, mut snake): (Vec<char>, _) = (class.chars().collect(), String::new());
    for (at, letter) in letters.iter().enumerate() {
        let is_small = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && at > 0 && (is_small(at - 1) || is_small(at + 1)) {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
