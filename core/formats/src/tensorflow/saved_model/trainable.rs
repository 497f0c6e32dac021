//! Which of a SavedModel's variables are trainable.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::Result;

use crate::onnx::wire::Message;
use crate::tensorflow::graph::ports::short;
use crate::tensorflow::graph::proto::{KEY, VALUE};

const META_COLLECTIONS: u64 = 4;
const META_OBJECTS: u64 = 7;
const COLLECTION_BYTES: u64 = 2;
const BYTES_VALUES: u64 = 1;
const DEFINITION_NAME: u64 = 1;
const OBJECTS: u64 = 1;
const OBJECT_CHILDREN: u64 = 1;
const OBJECT_VARIABLE: u64 = 7;
const CHILD_OBJECT: u64 = 1;
const CHILD_NAME: u64 = 2;
const VARIABLE_IS_TRAINABLE: u64 = 3;

const ALL: &str = "variables";
const TRAINABLE: &str = "trainable_variables";

pub enum Trainable {
    /// TensorFlow 1 lists the nodes.
    Nodes(HashSet<String>),
    /// TensorFlow 2 has a graph of objects, the root first. A variable's key in the checkpoint is a path in it.
    Objects {
        objects: Vec<Object>,
        /// Freezing a Keras layer leaves its variables' flags, and takes them off the model's list.
        frozen: HashSet<usize>,
    },
}

pub struct Object {
    /// The position of each, by its escaped name.
    children: HashMap<String, usize>,
    /// Whether it is a variable that was made with `trainable=False`.
    is_fixed: bool,
}

impl Trainable {
    /// `None` if the file does not say.
    pub fn of(meta: &Message) -> Result<Option<Self>> {
        if let Some(graph) = meta.message(META_OBJECTS)? {
            let objects = graph.messages(OBJECTS)?.iter().map(Object::of).collect::<Result<Vec<_>>>()?;
            let listed = |name: &str| {
                let list = objects.get(*objects.first()?.children.get(name)?)?;
                Some(list.children.values().copied().collect::<HashSet<_>>())
            };
            let frozen = listed(ALL).zip(listed(TRAINABLE)).map(|(all, trainable)| &all - &trainable);
            return Ok(Some(Self::Objects { frozen: frozen.unwrap_or_default(), objects }));
        }
        for collection in meta.messages(META_COLLECTIONS)? {
            if collection.text(KEY)? == TRAINABLE
                && let Some(definition) = collection.message(VALUE)?
                && let Some(list) = definition.message(COLLECTION_BYTES)?
            {
                let node = |variable: &Message| Ok(short(&variable.text(DEFINITION_NAME)?));
                return Ok(Some(Self::Nodes(list.messages(BYTES_VALUES)?.iter().map(node).collect::<Result<_>>()?)));
            }
        }
        Ok(None)
    }

    /// Of the variable that has this node, and this key in the checkpoint.
    pub fn includes(&self, node: &str, key: &str) -> bool {
        match self {
            Self::Nodes(nodes) => nodes.contains(node),
            // One that is saved through a wrapper has TensorFlow's default.
            Self::Objects { objects, frozen } => {
                position(objects, key).is_none_or(|found| !objects[found].is_fixed && !frozen.contains(&found))
            }
        }
    }
}

impl Object {
    fn of(object: &Message) -> Result<Self> {
        let child = |child: &Message| {
            let position = usize::try_from(child.int(CHILD_OBJECT)?.unwrap_or(0)).unwrap_or(usize::MAX);
            Ok((escaped(&child.text(CHILD_NAME)?), position))
        };
        let children = object.messages(OBJECT_CHILDREN)?.iter().map(child).collect::<Result<_>>()?;
        let is_fixed = match object.message(OBJECT_VARIABLE)? {
            Some(variable) => variable.int(VARIABLE_IS_TRAINABLE)?.unwrap_or(0) == 0,
            None => false,
        };
        Ok(Self { children, is_fixed })
    }
}

/// A child's name as a key spells it.
fn escaped(name: &str) -> String {
    name.replace('.', "..").replace('/', ".S")
}

/// The object that a key such as `layer/kernel/.ATTRIBUTES/VARIABLE_VALUE` belongs to.
fn position(objects: &[Object], key: &str) -> Option<usize> {
    let mut path = key.split('/').take_while(|&name| name != ".ATTRIBUTES");
    let found = path.try_fold(0, |parent, name| objects.get(parent)?.children.get(name).copied());
    found.filter(|&found| found < objects.len())
}
