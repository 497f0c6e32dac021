//! Finds the module of a node from the path that TorchScript's exporter gives it for a name.
//!
//! A path has the modules that were called, each under its last name: a node of `encoder.layers.0.fc` is
//! `/encoder/layers/layers.0/fc/MatMul`, or the same without `layers/`. A container that is never called, such as a
//! `ModuleDict`, is left out, and only the weights that kept their names show it.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::records::module_of;
use crate::onnx::node::{Node, Slots};

/// Modules are given as prefixes of names, such as `encoder.fc.`.
#[derive(Default)]
pub struct Paths<'a> {
    called: HashSet<Vec<&'a str>>,
    /// Where a named weight shows it.
    modules: HashMap<Vec<&'a str>, String>,
    /// The modules below a path that are left out of some longer one.
    containers: HashMap<Vec<&'a str>, BTreeSet<String>>,
}

impl<'a> Paths<'a> {
    /// `is_named` says whether a stored tensor has the name that it had in PyTorch.
    pub fn of(nodes: &'a [Node], slots: &Slots, is_named: impl Fn(&str) -> bool) -> Self {
        let mut paths = Self::default();
        for node in nodes {
            let Some(path) = path_of(&node.name) else { continue };
            paths.called.extend((1..=path.len()).map(|len| path[..len].to_vec()));
            let stored = node.inputs.iter().flatten().filter(|&&slot| slots.is_constant(slot));
            for name in stored.map(|&slot| &slots.info[slot].name).filter(|name| is_named(name)) {
                paths.learn(&path, module_of(name));
            }
        }
        let called: HashSet<&String> = paths.modules.values().collect();
        paths.containers.values_mut().for_each(|containers| containers.retain(|module| !called.contains(module)));
        paths
    }

    /// Notes what a read at `path` of a weight of `module` shows. One that is tied to another module's shows nothing.
    fn learn(&mut self, path: &[&'a str], module: &str) {
        let names: Vec<&str> = module.split('.').filter(|name| !name.is_empty()).collect();
        let mut spans = Vec::new();
        let mut end = 0;
        for depth in 0..path.len() {
            let find = |step: &str| {
                let wanted: Vec<&str> = step.split('.').collect();
                let start = (end..names.len()).find(|&start| names[start..].starts_with(&wanted))?;
                Some(start..start + wanted.len())
            };
            let step = step_at(path, depth);
            let Some(span) = find(step).or_else(|| find(without_call_number(step)?)) else { return };
            end = span.end;
            spans.push(span);
        }
        let prefix = |len: usize| names[..len].iter().flat_map(|&name| [name, "."]).collect::<String>();
        let mut end = 0;
        for depth in 0..=path.len() {
            let start = spans.get(depth).map_or(names.len(), |span| span.start);
            self.containers.entry(path[..depth].to_vec()).or_default().extend((end + 1..=start).map(prefix));
            if let Some(span) = spans.get(depth) {
                end = span.end;
                self.modules.entry(path[..=depth].to_vec()).or_insert_with(|| prefix(end));
            }
        }
    }

    /// The module of a node if it is in no container that is left out, and the others that it may be.
    pub fn modules_of(&self, node_name: &'a str) -> Option<(String, Vec<String>)> {
        let path = path_of(node_name)?;
        let known = (1..=path.len()).rev().find_map(|len| Some((len, self.modules.get(&path[..len])?.clone())));
        let (known_len, outer) = known.unwrap_or_default();
        let mut as_written = String::new();
        let mut as_first_called = String::new();
        for depth in known_len..path.len() {
            let step = step_at(&path, depth);
            let is_called_again = without_call_number(path[depth])
                .is_some_and(|first| self.called.contains(&[&path[..depth], &[first]].concat()));
            as_written += &format!("{step}.");
            as_first_called += &format!("{}.", without_call_number(step).filter(|_| is_called_again).unwrap_or(step));
        }
        let mut others = BTreeSet::new();
        if known_len < path.len() {
            let containers = self.containers.get(&path[..known_len]).into_iter().flatten();
            for start in containers.chain([&outer]) {
                others.extend([format!("{start}{as_written}"), format!("{start}{as_first_called}")]);
            }
        }
        let module = outer + &as_written;
        others.remove(&module);
        Some((module, others.into_iter().collect()))
    }
}

fn path_of(node_name: &str) -> Option<Vec<&str>> {
    let mut path: Vec<&str> = node_name.strip_prefix('/')?.split('/').collect();
    path.pop();
    Some(path)
}

/// What a part of a path adds to the module's name. An item of a list repeats the list's name.
fn step_at<'a>(path: &[&'a str], depth: usize) -> &'a str {
    let Some(&outer) = path[..depth].last() else { return path[depth] };
    let mut lists = [outer].into_iter().chain(without_call_number(outer));
    lists.find_map(|list| path[depth].strip_prefix(list)?.strip_prefix('.')).unwrap_or(path[depth])
}

/// The second call of `fc` is `fc_1`, and so is the first of another `fc`, in a container that is left out.
fn without_call_number(part: &str) -> Option<&str> {
    part.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map(|(name, _)| name)
}
