//! The errors for reading a tensor that belongs to a trace, and so has no value.

use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use super::join::join;
use super::{Inner, State, Tensor, TraceKind, is_traced, trace};

impl TraceKind {
    fn place(self) -> String {
        match self {
            Self::Jit => "a function that `jit` traces".into(),
            Self::Gradient => "a function that `grad` differentiates".into(),
            Self::Transform("scan") => "the step of a `scan`".into(),
            Self::Transform(name) => format!("a function of `{name}`"),
            Self::Network => "a layer or a loss".into(),
        }
    }

    fn instead_of_reading(self) -> &'static str {
        match self {
            Self::Jit => "to branch, compute both sides and choose with `select`; to see it, return it as an output",
            Self::Gradient => "to branch, compute both sides and choose with `select`; or read its `stop_gradient`",
            Self::Transform(_) => {
                "to branch, compute both sides and choose with `select`; to see it, make it an output"
            }
            Self::Network => "to branch, compute both sides and choose with `select`; to see it, `predict` it",
        }
    }

    fn instead_of_leaking(self) -> &'static str {
        match self {
            Self::Transform("scan") => "return it from the step, and use what `scan` gives; set state after the scan",
            _ => "return it from the function, and use the result",
        }
    }
}

pub(super) fn readable(tensor: &Tensor) -> Result<&Arc<Inner>> {
    tensor.inner().and_then(|inner| if is_traced(tensor) { Err(unreadable(inner)) } else { Ok(inner) })
}

/// Names the line of Rust that reads. Other languages have a stack trace for that.
#[cfg(not(target_family = "wasm"))]
#[track_caller]
pub(super) fn check_at_caller(tensor: &Tensor) -> Result<()> {
    let caller = std::panic::Location::caller();
    if is_traced(tensor) { readable(tensor).map(drop).map_err(|error| error.at(caller)) } else { Ok(()) }
}

pub(super) fn unreadable(tensor: &Arc<Inner>) -> Error {
    let placeholders = placeholders_of(tensor);
    if let Some(leak) = leak_among(&placeholders) {
        return leak;
    }
    let kind = tensor.trace.upgrade().map(|trace| trace.kind);
    let kind = kind.or(placeholders.first().map(|(_, kind)| *kind)).unwrap_or(TraceKind::Jit);
    let layer = trace::label();
    let place = if layer.is_empty() { kind.place() } else { format!("layer {layer:?}") };
    Error::invalid(format!("a tensor of {} cannot be read inside {place}, where it has no value", tensor.ty()))
        .with_help(kind.instead_of_reading())
}

/// The error for a tensor that is made from a placeholder whose trace has ended.
pub(crate) fn leak_in(tensor: &Tensor) -> Option<Error> {
    leak_among(&placeholders_of(tensor.inner().ok()?))
}

fn leak_among(placeholders: &[(Arc<Inner>, TraceKind)]) -> Option<Error> {
    let (leaked, kind) = placeholders.iter().find(|(placeholder, _)| !placeholder.is_traced())?;
    let message =
        format!("a tensor of {} from {} is used outside it, where it has no value", leaked.ty(), kind.place());
    Some(Error::invalid(message).with_help(kind.instead_of_leaking()))
}

fn placeholders_of(tensor: &Arc<Inner>) -> Vec<(Arc<Inner>, TraceKind)> {
    let leaves = join(std::slice::from_ref(tensor), &|_| false).map_or(Vec::new(), |(_, leaves)| leaves);
    let with_kind = |leaf: &Arc<Inner>| match *leaf.state() {
        State::Placeholder(kind) => Some((leaf.clone(), kind)),
        _ => None,
    };
    leaves.iter().filter_map(with_kind).collect()
}
