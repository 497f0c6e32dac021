//! Reads ensembles of decision trees, in the two layouts that ONNX has for them.

mod forest;

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, HostOp, Result};

use self::forest::{Aggregate, Forest, Node, Test};
use super::{floats, operand};
use crate::onnx::attributes::Attributes;

/// In the order of their numbers.
const MODES: [&str; 7] = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"];
const AGGREGATES: [(&str, Aggregate); 4] =
    [("AVERAGE", Aggregate::Mean), ("SUM", Aggregate::Sum), ("MIN", Aggregate::Min), ("MAX", Aggregate::Max)];

fn misfit(what: &str) -> Error {
    Error::invalid(format!("its trees are damaged: {what}")).with_help("export the model again")
}

/// Floats that are a list, or for more digits a tensor.
pub fn listed(attributes: &Attributes, name: &str) -> Result<Vec<f64>> {
    match attributes.optional::<&Array>(&format!("{name}_as_tensor"))? {
        Some(array) => floats(array),
        None => Ok(attributes.get::<&[f32]>(name, &[])?.iter().map(|&each| each.into()).collect()),
    }
}

fn integers<'a, const N: usize>(attributes: &'a Attributes, names: [&str; N], len: usize) -> Result<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = attributes.get(name, &[][..])?;
        if list.len() != len {
            return Err(misfit(&format!("{name} has {} entries, not {len}", list.len())));
        }
    }
    Ok(lists)
}

fn below(index: i64, bound: usize, what: &str) -> Result<usize> {
    usize::try_from(index)
        .ok()
        .filter(|&index| index < bound)
        .ok_or_else(|| misfit(&format!("there is no {what} {index}")))
}

/// `children` are where a row goes if it passes, and if it does not.
fn branch(mode: usize, feature: i64, values: Vec<f64>, nan_passes: bool, [yes, no]: [usize; 2]) -> Result<Node> {
    let value = values.first().copied().unwrap_or(f64::NAN);
    let (test, is_negated) = match MODES.get(mode).copied() {
        // Nothing is below -∞, and nothing compares with a NaN.
        Some("LEQ" | "LT" | "GTE" | "GT") if value.is_nan() => (Test::Among(Vec::new()), false),
        Some(mode @ ("LT" | "GTE")) if value == f64::NEG_INFINITY => (Test::Among(Vec::new()), mode == "GTE"),
        Some("LEQ") => (Test::AtMost(value), false),
        Some("LT") => (Test::AtMost(value.next_down()), false),
        Some("GTE") => (Test::AtMost(value.next_down()), true),
        Some("GT") => (Test::AtMost(value), true),
        Some("EQ" | "MEMBER") => (Test::Among(values), false),
        Some(_) => (Test::Among(values), true),
        None => return Err(misfit("a node has no known mode")),
    };
    // A NaN differs from every value.
    let nan_passes = (nan_passes || MODES[mode] == "NEQ") != is_negated;
    let children = if is_negated { [no, yes] } else { [yes, no] };
    Ok(Node::Branch { feature: below(feature, u32::MAX as usize, "feature")?, test, nan_passes, children })
}

/// `keeps_f64` is whether such an input gives such a result.
fn running(forest: Forest, base: Vec<f64>, keeps_f64: bool) -> HostOp {
    Arc::new(move |inputs| {
        let x = operand(inputs, 0)?;
        let (rows, width) = match *x.shape() {
            [width] => (1, width),
            [rows, width] => (rows, width),
            _ => return Err(Error::invalid(format!("{} is not a matrix of features", x.ty()))),
        };
        let mut scores = match x.dtype() {
            DType::F32 => forest.scores(&x.raw::<f32>(), rows, width),
            _ => forest.scores(&x.scalars().map(|each| each.as_f64()).collect::<Vec<_>>(), rows, width),
        }?;
        scores.iter_mut().zip(base.iter().cycle()).for_each(|(score, base)| *score += base);
        let shape = [rows, forest.targets];
        Ok(vec![match x.dtype() {
            dtype if keeps_f64 && dtype != DType::F32 => {
                Array::from_scalars(dtype, &shape, scores.into_iter().map(Into::into))
            }
            _ => Array::from_vec(scores.into_iter().map(|score| score as f32).collect(), &shape),
        }?])
    })
}

/// `TreeEnsembleRegressor` and `TreeEnsembleClassifier`, whose nodes each have a number within a numbered tree. The
/// result has one column if only one of two classes is scored.
pub fn of_named_nodes(attributes: &Attributes) -> Result<HostOp> {
    let (modes, thresholds) = (attributes.required::<&[String]>("nodes_modes")?, listed(attributes, "nodes_values")?);
    let names = ["nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"];
    let [trees, numbers, features, yes, no] = integers(attributes, names, modes.len())?;
    let nan_passes = attributes.get::<&[i64]>("nodes_missing_value_tracks_true", &[])?;
    let places: HashMap<(i64, i64), usize> = (0..modes.len()).map(|at| ((trees[at], numbers[at]), at)).collect();
    if places.len() != modes.len() || thresholds.len() != modes.len() {
        return Err(misfit("its nodes do not each have a number and a value of their own"));
    }
    let place = |tree: i64, number: i64| {
        places.get(&(tree, number)).copied().ok_or_else(|| misfit(&format!("tree {tree} has no node {number}")))
    };
    let node = |(at, mode): (usize, &String)| {
        let Some(mode) = mode.strip_prefix("BRANCH_") else {
            return if mode == "LEAF" { Ok(Node::Leaf(Vec::new())) } else { Err(misfit("a node has no known mode")) };
        };
        let mode = MODES.iter().position(|&known| known == mode).unwrap_or(MODES.len());
        let children = [place(trees[at], yes[at])?, place(trees[at], no[at])?];
        branch(mode, features[at], vec![thresholds[at]], nan_passes.get(at) == Some(&1), children)
    };
    let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;
    let roots = (0..modes.len()).filter(|&at| at == 0 || trees[at] != trees[at - 1]).collect::<Vec<_>>();
    if roots.len() != trees.iter().collect::<std::collections::HashSet<_>>().len() {
        return Err(misfit("the nodes of a tree are not together"));
    }

    let labels = ["classlabels_int64s", "classlabels_strings"].map(|name| attributes.get::<&[i64]>(name, &[]));
    let classes = labels.into_iter().try_fold(0, |most, labels| labels.map(|labels| labels.len().max(most)))?;
    let kind = if classes == 0 { "target" } else { "class" };
    let weights = listed(attributes, &format!("{kind}_weights"))?;
    let names = ["treeids", "nodeids", "ids"].map(|name| format!("{kind}_{name}"));
    let [leaf_trees, leaf_numbers, targets] =
        integers(attributes, names.each_ref().map(String::as_str), weights.len())?;
    let count = if classes == 0 { attributes.get("n_targets", 1)? } else { classes };
    let only_class = targets.first().filter(|first| classes == 2 && targets.iter().all(|each| each == *first));
    for (at, &weight) in weights.iter().enumerate() {
        let target = below(targets[at], count, kind)?;
        if let Node::Leaf(scores) = &mut nodes[place(leaf_trees[at], leaf_numbers[at])?] {
            scores.push((if only_class.is_some() { 0 } else { target }, weight));
        }
    }
    let base = match (listed(attributes, "base_values")?, only_class) {
        (both, Some(&class)) if both.len() == 2 => vec![both[class as usize]],
        (base, _) if base.len() <= 1 || base.len() == count => base,
        _ => return Err(misfit("it does not have a base value for each score")),
    };
    let aggregate = attributes.get("aggregate_function", "SUM")?;
    let aggregate = AGGREGATES.iter().find(|(name, _)| *name == aggregate).map_or(Aggregate::Sum, |(_, found)| *found);
    let forest = Forest::new(&nodes, &roots, if only_class.is_some() { 1 } else { count }, aggregate)?;
    Ok(running(forest, base, false))
}

/// `TreeEnsemble`, which lists branches and leaves apart.
pub fn of_indexed_nodes(attributes: &Attributes) -> Result<HostOp> {
    let tensor = |name| attributes.required::<&Array>(name);
    let (splits, weights, modes) =
        (floats(tensor("nodes_splits")?)?, floats(tensor("leaf_weights")?)?, tensor("nodes_modes")?);
    let names = ["nodes_featureids", "nodes_truenodeids", "nodes_trueleafs", "nodes_falsenodeids", "nodes_falseleafs"];
    let [features, yes, yes_is_leaf, no, no_is_leaf] = integers(attributes, names, splits.len())?;
    let [targets] = integers(attributes, ["leaf_targetids"], weights.len())?;
    if modes.len() != splits.len() {
        return Err(misfit("its nodes do not each have a mode"));
    }
    let nan_passes = attributes.get::<&[i64]>("nodes_missing_value_tracks_true", &[])?;
    let members = attributes.optional::<&Array>("membership_values")?.map_or(Ok(Vec::new()), floats)?;
    let mut sets = members.split(|value| value.is_nan());
    let child = |index: i64, is_leaf: i64| match is_leaf {
        0 => below(index, splits.len(), "node"),
        _ => below(index, weights.len(), "leaf").map(|leaf| splits.len() + leaf),
    };
    let mut nodes = Vec::new();
    for (at, mode) in modes.scalars().map(|mode| mode.as_int() as usize).enumerate() {
        let is_set = MODES.get(mode) == Some(&"MEMBER");
        let values = if is_set { sets.next().unwrap_or_default().to_vec() } else { vec![splits[at]] };
        let children = [child(yes[at], yes_is_leaf[at])?, child(no[at], no_is_leaf[at])?];
        nodes.push(branch(mode, features[at], values, nan_passes.get(at) == Some(&1), children)?);
    }
    let count = attributes.get("n_targets", 1)?;
    for (&target, &weight) in targets.iter().zip(&weights) {
        nodes.push(Node::Leaf(vec![(below(target, count, "target")?, weight)]));
    }
    let roots = attributes.required::<&[i64]>("tree_roots")?.iter().map(|&root| below(root, splits.len(), "node"));
    let (_, aggregate) = AGGREGATES[below(attributes.get("aggregate_function", 1)?, AGGREGATES.len(), "aggregate")?];
    Ok(running(Forest::new(&nodes, &roots.collect::<Result<Vec<_>>>()?, count, aggregate)?, Vec::new(), true))
}
