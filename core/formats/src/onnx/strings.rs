//! Strings, as class labels and as the keys of lookups. In a model each is an i64: its position in the vocabulary, which
//! has all strings that the file holds.

use std::collections::HashMap;

use tensorweft_graph::{Error, Result, Slot};

use super::attributes::{Attribute, TENSOR};
use super::missing::Missing;
use super::node::{Node, Slots};
use super::tensor;
use super::wire::Message;

/// They only move the elements of their first input.
const MOVE_FIRST: &str = "ArrayFeatureExtractor Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split \
    Squeeze Tile Transpose Unsqueeze";

#[derive(Default)]
pub struct Vocabulary {
    pub strings: Vec<String>,
    codes: HashMap<String, i64>,
}

impl Vocabulary {
    pub fn code(&mut self, string: String) -> i64 {
        *self.codes.entry(string).or_insert_with_key(|string| {
            self.strings.push(string.clone());
            self.strings.len() as i64 - 1
        })
    }

    /// An attribute that is a tensor of strings, if it is one. Its name then says so, as those of lists do.
    pub fn tensor_attribute(&mut self, name: &str, stored: &Message) -> Result<Option<(String, Attribute)>> {
        let Some(stored) = stored.message(TENSOR)?.filter(|stored| tensor::holds_strings(stored).unwrap_or(false))
        else {
            return Ok(None);
        };
        let codes = tensor::coded_strings(&stored, |string| self.code(string))?;
        Ok(Some((format!("{name}_of_strings"), Attribute::Tensor(codes))))
    }

    /// Puts codes in place of the strings of an attribute that holds data, and not a choice of words.
    pub fn coded(&mut self, name: &str, value: Attribute) -> Attribute {
        match value {
            Attribute::Text(string) if name.ends_with("_string") => Attribute::Int(self.code(string)),
            Attribute::Texts(all) if name.ends_with("_strings") => {
                Attribute::Ints(all.into_iter().map(|string| self.code(string)).collect())
            }
            other => other,
        }
    }
}

/// Finds the slots that hold strings, and lists the nodes that would take their codes for numbers.
pub fn trace(nodes: &[Node], slots: &mut Slots, missing: &mut Missing) -> Result<()> {
    for node in nodes {
        let is_text = |slot: &Slot| slots.info[*slot].holds_strings;
        let given: Vec<bool> = node.inputs.iter().map(|slot| slot.as_ref().is_some_and(is_text)).collect();
        let outcome = match &node.bodies[..] {
            [] => gives_strings(node, &given),
            _ if node.reads().iter().any(is_text) => Err(refused(node)),
            bodies => {
                bodies.iter().try_for_each(|(_, body)| trace(&body.nodes, slots, missing))?;
                let mut results = bodies.iter().flat_map(|(_, body)| &body.results);
                if results.any(|&slot| slots.info[slot].holds_strings) { Err(refused(node)) } else { Ok(false) }
            }
        };
        if missing.note("node", &node.name, outcome)? == Some(true) {
            // A classifier's second output is its scores.
            let count = if node.op_type.ends_with("Classifier") { 1 } else { node.outputs.len() };
            node.outputs.iter().take(count).flatten().for_each(|&slot| slots.info[slot].holds_strings = true);
        }
    }
    Ok(())
}

fn refused(node: &Node) -> Error {
    Error::unsupported(format!("strings in {}", node.op_type))
}

fn gives_strings(node: &Node, given: &[bool]) -> Result<bool> {
    let has =
        |start: &str| node.attributes.0.iter().any(|(name, _)| name.starts_with(start) && name.contains("_string"));
    let first = given.first() == Some(&true);
    let (fits, gives) = match (&node.op_type[..], given) {
        ("Constant", _) => (true, has("value")),
        ("Shape" | "Size", _) => (true, false),
        ("Equal", &[a, b]) => (a == b, false),
        ("Where", &[false, yes, no]) => (yes == no, yes),
        ("Concat", _) => (given.iter().all(|&each| each == first), first),
        ("CategoryMapper", _) => (true, !first),
        ("LabelEncoder", _) => (first == has("keys"), has("values")),
        ("OneHotEncoder", _) => (first == has("cats"), false),
        (op, [_, rest @ ..]) if MOVE_FIRST.split_whitespace().any(|name| name == op) => (!rest.contains(&true), first),
        (op, _) => (!given.contains(&true), op.ends_with("Classifier") && has("classlabels")),
    };
    if fits { Ok(gives) } else { Err(refused(node)) }
}
