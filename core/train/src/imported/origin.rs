//! What a network remembers of a variable that a model gave it, for `freeze` and for older checkpoints.

use std::collections::HashMap;

use tensorweft_graph::{Array, Error, Parameter, Result};

use crate::Network;
use crate::network::{LISTED, Variable};
use crate::scope::Kind;

#[derive(Clone)]
pub(crate) struct Origin {
    pub parameter: Parameter,
    /// How the names of all the model's variables start.
    pub scope: String,
    pub choice: Choice,
}

/// Whether it is clear that a weight whose module is in doubt is to learn, or not to.
#[derive(Clone, PartialEq)]
pub(crate) enum Choice {
    Clear,
    /// It was frozen or unfrozen by its name.
    Named,
    /// This prefix changed other weights of the model, and may have been meant for it too.
    Doubtful(String),
}

/// Notes what freezing or unfreezing `prefix` leaves in doubt.
pub(crate) fn note_choice(variables: &mut [Variable], prefix: &str, kind: Kind) {
    let is_chosen_module = |variable: &Variable| {
        let is_inside = |origin: &Origin| !origin.parameter.is_anonymous && prefix.len() > origin.scope.len();
        variable.name.starts_with(prefix) && variable.origin.as_ref().is_some_and(is_inside)
    };
    let chooses_module = variables.iter().any(is_chosen_module);
    for variable in variables.iter_mut().filter(|variable| variable.kind != Kind::State) {
        let Some(Origin { parameter, scope, choice }) = &mut variable.origin else { continue };
        let inner_prefix = prefix.strip_prefix(&scope[..]).unwrap_or_default();
        let mut in_other_modules = parameter.possible_names.iter().map(|name| name.starts_with(inner_prefix));
        if variable.name.starts_with(prefix) {
            let is_singled_out =
                if parameter.is_anonymous { !inner_prefix.is_empty() } else { in_other_modules.any(|inside| !inside) };
            *choice = if is_singled_out { Choice::Named } else { Choice::Clear };
        } else if !inner_prefix.is_empty()
            && (if parameter.is_anonymous { chooses_module } else { in_other_modules.any(|inside| inside) })
            && variable.kind != kind
            && *choice != Choice::Named
        {
            *choice = Choice::Doubtful(prefix.to_owned());
        }
    }
}

impl Network {
    pub(crate) fn check_choices(&self) -> Result<()> {
        let doubts = self.variables.iter().filter_map(|variable| match &variable.origin.as_ref()?.choice {
            Choice::Doubtful(prefix) => Some((prefix, &variable.name)),
            _ => None,
        });
        let (prefixes, names): (Vec<&String>, Vec<&String>) = doubts.take(LISTED).unzip();
        let Some(prefix) = prefixes.first() else { return Ok(()) };
        Err(Error::invalid(format!("the model does not say whether {prefix:?} includes weights such as {names:?}"))
            .with_help("freeze or unfreeze those by their names too, or export it with do_constant_folding=False"))
    }

    /// The network as version 1 of checkpoints has it, with a weight of its own for each use of one that starts uniform.
    /// `learned` says whether a weight learned, where that is known. `None` if that form has no weight that this one lacks.
    pub(crate) fn with_guessed_parameters(&self, learned: impl Fn(&str) -> Option<bool>) -> Option<Self> {
        let is_declared = |variable: &Variable| variable.origin.is_some();
        if self.guesses_parameters || !self.variables.iter().any(is_declared) {
            return None;
        }
        let mut guessed = Self { guesses_parameters: true, ..self.clone() }.with_new_variables().ok()?;
        let kinds: HashMap<&str, Kind> = self.variables.iter().map(|each| (&each.name[..], each.kind)).collect();
        let has_more = guessed.variables.iter().any(|variable| !kinds.contains_key(&variable.name[..]));
        for variable in guessed.variables.iter_mut().filter(|variable| variable.kind != Kind::State) {
            let original = variable.name.rsplit_once('#').map_or(&variable.name[..], |(name, _)| name);
            let kind = kinds.get(&variable.name[..]).or(kinds.get(original));
            let learns = learned(&variable.name).unwrap_or(kind.is_none_or(|&kind| kind == Kind::Learning));
            variable.kind = if learns { Kind::Learning } else { Kind::Frozen };
        }
        has_more.then_some(guessed)
    }

    /// Gives the tensors of an earlier release the names that they have now. A name is a prefix and then a variable's.
    pub(crate) fn rename_former(&self, stored: &mut HashMap<String, Array>, prefixes: &[String]) {
        for variable in &self.variables {
            let Some(Origin { parameter, scope, .. }) = &variable.origin else { continue };
            let Some(former) = parameter.former_name.as_ref().filter(|&former| *former != parameter.name) else {
                continue;
            };
            let number = variable.name.strip_prefix(&format!("{scope}{}", parameter.name)).unwrap_or_default();
            for prefix in prefixes {
                if let Some(array) = stored.remove(&format!("{prefix}{scope}{former}{number}")) {
                    stored.insert(format!("{prefix}{}", variable.name), array);
                }
            }
        }
    }

    /// Earlier releases left some parameters as the file has them, and trained those that a file does not let learn.
    /// `slots` are the prefixes of the optimiser's tensors.
    pub(crate) fn complete_checkpoint(&self, stored: &mut HashMap<String, Array>, slots: &[String]) -> Result<()> {
        for variable in &self.variables {
            let Some(Origin { parameter, .. }) = &variable.origin else { continue };
            let slot_names = slots.iter().map(|slot| format!("{slot}{}", variable.name));
            if parameter.former_name.is_none() && !stored.contains_key(&variable.name) {
                stored.insert(variable.name.clone(), crate::scope::widened(&parameter.value)?);
                if variable.kind == Kind::Learning {
                    let zeros = Array::from_vec(vec![0f32; parameter.value.len()], parameter.value.shape())?;
                    stored.extend(slot_names.map(|name| (name, zeros.clone())));
                }
            } else if parameter.kind != Kind::Learning && variable.kind == parameter.kind {
                slot_names.for_each(|name| _ = stored.remove(&name));
            }
        }
        Ok(())
    }
}
