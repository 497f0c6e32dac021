//! A model as a function of its parameters.
//!
//! The `passes` change the file's nodes, which are then prepared and imported as for a run. A translated file has `notes`
//! that name its parameters and say what training does; of any other the parameters are a `guess`.

mod constants;
mod guess;
mod modules;
mod passes;
mod paths;
mod records;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorweft_graph::{
    Array, Built, Bytes, DType, Effect, Error, Graph, GraphRequest, InputSpec, Parameter, ParameterKind,
    ParametricGraph, RNG_KEY, Result, Slot, TensorType,
};

use self::records::Records;
use super::import::{self, Imported, untrainable};
use super::link::order;
use super::node::{Body, Constant, Import, Node, Slots, nested};
use super::notes::{Note, NoteKind, Notes};
use super::{prepare, steps};

/// The main graph before it is prepared for runs.
pub struct Source {
    /// Its nodes are in the file's order.
    pub body: Body,
    pub slot_count: usize,
    pub notes: Notes,
}

impl Source {
    /// `None` if it has none.
    pub fn without_notes(&self) -> Option<Self> {
        (!self.notes.all.is_empty()).then(|| self.bare())
    }

    pub fn bare(&self) -> Self {
        Self { body: self.body.clone(), slot_count: self.slot_count, notes: Notes::default() }
    }
}

/// What training reads of a loaded model.
#[derive(Clone, Copy)]
pub struct Parsed<'m> {
    pub file: &'m Bytes,
    pub source: &'m Source,
    pub slots: &'m Slots,
    pub is_translated: bool,
}

/// What every graph of a model's parameters starts from.
pub struct Trainable {
    /// In dependency order.
    nodes: Vec<Node>,
    slots: Slots,
    /// The weights that the file does not have, since it ties them to others.
    copies: Vec<Slot>,
    parameters: Vec<Parameter>,
    /// One for each parameter.
    parameter_slots: Vec<Slot>,
}

impl Trainable {
    pub fn of(model: Parsed) -> Result<Self> {
        let Source { body, slot_count, notes } = model.source;
        let mut slots = model.slots.unprepared(*slot_count);
        let mut weights: Vec<Slot> =
            model.initialisers().filter(|(.., array)| array.dtype().is_float()).map(|(slot, ..)| slot).collect();
        let declared: HashMap<Slot, ParameterKind> = notes.all.iter().filter_map(declaration).collect();

        let mut nodes = body.nodes.clone();
        passes::remove_assertions(&mut nodes);
        passes::use_stored_statistics(&mut nodes);
        let untied = if declared.is_empty() { &weights[..] } else { &[] };
        let copies = passes::untie(&mut nodes, &mut slots, untied, &body.results);
        weights.extend(&copies);
        let nodes = order(nodes)?;

        let mut prepared_slots = slots.unprepared(slots.info.len());
        let prepared = prepare::prepare(Body { nodes: nodes.clone(), ..Body::default() }, &mut prepared_slots)?;
        let guessed = guess::learned(&prepared.nodes, &prepared_slots, &weights);
        let biases = guess::conv_biases(&prepared.nodes, &prepared_slots);
        let records = if model.is_translated { Records::default() } else { Records::of(model.file)? };
        let constants = constants::among(&weights, &nodes, &slots, &records);
        let kind_of = |slot: &Slot| match declared.is_empty() {
            // As a state it never learns, and still takes the value that a checkpoint has for it.
            true if constants.contains(slot) => guessed.contains(slot).then_some(ParameterKind::State),
            true => (guessed.contains(slot) || biases.contains(slot)).then_some(ParameterKind::Learning),
            false => declared.get(slot).copied(),
        };
        weights.retain(|slot| kind_of(slot).is_some());

        let name_of = |slot: &Slot| &slots.info[*slot].name[..];
        let original_of = |slot: &Slot| passes::original_name(name_of(slot)).unwrap_or(name_of(slot));
        let is_made_up = |slot: &Slot| {
            !model.is_translated && (modules::is_made_up(name_of(slot)) || records.is_folded(original_of(slot)))
        };
        let made_up: Vec<Slot> = weights.iter().copied().filter(is_made_up).collect();
        let originals: HashSet<&str> = copies.iter().filter_map(|copy| passes::original_name(name_of(copy))).collect();
        let is_merged = |slot: &Slot| originals.contains(original_of(slot));
        let merged: Vec<Slot> = weights.iter().copied().filter(is_merged).collect();
        let prefixes = modules::prefixes(&records, &nodes, &slots, &made_up, &merged);
        let parameter = |slot: &Slot| {
            let stored_name = &slots.info[*slot].name;
            let prefix = prefixes.get(slot);
            let others = prefix.iter().flat_map(|prefix| &prefix.others);
            Some(Parameter {
                is_constant: false,
                name: format!("{}{stored_name}", prefix.map_or("", |prefix| &prefix.likeliest)),
                value: slots.stored(*slot)?.clone(),
                kind: kind_of(slot)?,
                former_name: guessed.contains(slot).then(|| stored_name.clone()),
                is_anonymous: prefix.is_none() && is_made_up(slot),
                possible_names: others.map(|prefix| format!("{prefix}{stored_name}")).collect(),
            })
        };
        let parameters = weights.iter().filter_map(parameter).collect();
        Ok(Self { nodes, slots, copies, parameters, parameter_slots: weights })
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }
}

fn declaration(note: &Note) -> Option<(Slot, ParameterKind)> {
    let kind = match note.kind {
        NoteKind::Learning => ParameterKind::Learning,
        NoteKind::Frozen => ParameterKind::Frozen,
        NoteKind::State => ParameterKind::State,
        _ => return None,
    };
    Some((note.subject, kind))
}

impl<'m> Parsed<'m> {
    /// The main graph's initialisers, which have the first slots.
    fn initialisers(self) -> impl Iterator<Item = (Slot, &'m str, &'m Array)> {
        self.slots.info.iter().enumerate().skip(RNG_KEY + 1).map_while(|(slot, info)| match &info.constant {
            Some(Constant::Array(array)) => Some((slot, &info.name[..], array)),
            _ => None,
        })
    }

    /// The model's outputs, those of its layers, and those of its nodes. Of two with one name, the first counts.
    pub fn named_values(self) -> Vec<(&'m str, Slot)> {
        let Source { body, notes, .. } = self.source;
        let named = |&slot: &Slot| (&self.slots.info[slot].name[..], slot);
        let layers = notes.all.iter().filter(|note| note.kind == NoteKind::Layer);
        let mut values: Vec<(&str, Slot)> = body.results.iter().map(named).collect();
        values.extend(layers.map(|note| (&note.text[..], note.subject)));
        values.extend(body.nodes.iter().flat_map(|node| node.outputs.iter().flatten()).map(named));
        values
    }

    pub fn graph_of_parameters(self, trainable: &Trainable, request: &GraphRequest) -> Result<ParametricGraph> {
        let values = self.named_values();
        let find = |wanted: &String| {
            let found = values.iter().find(|(name, _)| name == wanted);
            found.map(|&(_, slot)| slot).ok_or_else(|| Error::invalid(format!("it has no value {wanted:?}")))
        };
        let mut results = request.outputs.iter().map(find).collect::<Result<Vec<_>>>()?;

        let positions: HashMap<Slot, usize> = trainable.parameter_slots.iter().copied().zip(0..).collect();
        let is_frozen = |slot: &Slot| positions.get(slot).is_some_and(|&position| request.frozen[position]);
        let used = passes::needed(&trainable.nodes, &results);
        let holds = |note: &&Note| {
            used.contains(&note.subject) && !is_frozen(&note.subject) && !note.gate.as_ref().is_some_and(is_frozen)
        };
        let notes: Vec<&Note> = self.source.notes.all.iter().filter(holds).collect();

        let mut effects = Vec::new();
        let mut penalties = HashSet::new();
        for note in &notes {
            effects.push(match (note.kind, positions.get(&note.subject).copied()) {
                // A layer's penalty is noted for each of its outputs, of which any may be the one in use.
                (NoteKind::Penalty, None) if !penalties.insert((&note.text, note.value)) => continue,
                (NoteKind::Penalty, parameter) => Effect::Penalty(parameter),
                (NoteKind::Constraint, Some(parameter)) => Effect::Constraint(parameter),
                (NoteKind::Update, Some(state)) if request.training => Effect::Update(state),
                (NoteKind::Refusal, parameter) if request.training || parameter.is_some() => {
                    let way_round = if parameter.is_some() { "" } else { ", or call inference_mode on its layer" };
                    return Err(Error::unsupported(format!("it cannot be trained: {} is not supported", note.text))
                        .with_help(format!("save the model without it{way_round}")));
                }
                _ => continue,
            });
            results.push(note.value);
        }

        let mut nodes = [&trainable.nodes[..], &self.source.notes.nodes].concat();
        if request.training {
            passes::replace_values(&mut nodes, &notes);
        } else {
            passes::turn_dropout_off(&mut nodes);
        }
        let mut nodes = order(nodes)?;
        let inputs = self.source.body.inputs.clone();
        passes::remove_dead(&mut nodes, &trainable.slots, &inputs, &results)?;
        let declared = vec![None; results.len()];
        let graph = trainable.import(Body { inputs, nodes, results, declared }, &request.inputs)?;
        Ok(ParametricGraph { graph, effects })
    }
}

impl Trainable {
    /// `body` as one graph of its inputs, a u32 scalar for its random ops, and the parameters.
    fn import(&self, body: Body, inputs: &[TensorType]) -> Result<Graph> {
        let mut slots = self.slots.unprepared(self.slots.info.len());
        let body = Arc::new(prepare::prepare(body, &mut slots)?);
        let slots = Arc::new(slots);
        // This checks that each loop and op on lists fits its operands.
        steps::host_program(body.clone(), slots.clone())?;
        if let Some(node) = nested(&body.nodes).into_iter().find(|node| matches!(node.import, Import::HostOp(..))) {
            return Err(untrainable(format!("{} has no gradient", node.label())));
        }

        let given = [&body.inputs[..], &[RNG_KEY], &self.parameter_slots].concat();
        let key = TensorType::new(DType::U32, Vec::new());
        let types = inputs.iter().cloned().chain([key]).chain(self.parameters.iter().map(|each| each.value.ty()));
        let specs: Vec<InputSpec> = types.map(InputSpec::Type).collect();
        match import::build(&slots, &body.nodes, [&given, &body.results], &specs)? {
            Imported::Built(Built::Graph(graph)) => Ok(graph),
            Imported::Built(Built::NeedsValues(needed)) if !needed.is_empty() => {
                Err(untrainable(format!("a size depends on the values of {:?}", slots.info[given[needed[0]]].name)))
            }
            Imported::CutBefore(position) => {
                Err(untrainable(format!("{} depends on computed values", body.nodes[position].label())))
            }
            Imported::Built(_) => Err(untrainable("its sizes cannot be worked out")),
        }
    }
}
