//! Prints the declarations as methods in Python.

use tensorweft_runtime::tensor::declarations::{DECLARATIONS, Declaration, Kind, ParameterDeclaration};

use super::wrapped;

const HEAD: &str = r#""""The ops of a tensor. Generated from core/runtime/src/tensor/declarations; do not edit."""

# fmt: off
# ruff: noqa: E501

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._size import Size, integer, listed

if TYPE_CHECKING:
    from ._tensor import Axes, Tensor, TensorLike


class Ops:
    __slots__ = ()

    def _apply(self, op: str, *arguments: object) -> Tensor:
        raise NotImplementedError

    def _indices(self, indices: TensorLike) -> Tensor:
        raise NotImplementedError
"#;

pub fn module() -> String {
    DECLARATIONS.iter().fold(HEAD.into(), |text, op| text + &method(op))
}

fn method(op: &Declaration) -> String {
    let options = op.options.map_or(&[][..], |(_, options)| options);
    let mut signature = vec!["self".to_owned()];
    signature.extend(op.parameters.iter().map(declared));
    signature.extend(op.options.map(|_| "*".into()));
    signature.extend(options.iter().map(declared));
    let mut arguments = vec![format!("{:?}", op.name), "self".into()];
    arguments.extend(op.parameters.iter().chain(options).map(passed));
    let mut doc = wrapped(op.doc, 14);
    doc.extend(op.options.map(|_| String::new()));
    doc.extend(options.iter().map(|option| format!("{}:{}", option.name, option.doc)));
    let end = if doc.len() > 1 { "\n        " } else { "" };
    let doc = doc.join("\n        ").replace("        \n", "\n");
    format!(
        "\n    def {}({}) -> Tensor:\n        \"\"\"{doc}{end}\"\"\"\n        return self._apply({})\n",
        op.name,
        signature.join(", "),
        arguments.join(", ")
    )
}

fn declared(parameter: &ParameterDeclaration) -> String {
    let name = parameter.name;
    let ty = match parameter.kind {
        Kind::Tensor | Kind::Indices | Kind::Operand | Kind::Branch => "TensorLike",
        Kind::Integer | Kind::Count => "int",
        Kind::Real => "float",
        Kind::Size => "int | Size",
        Kind::Axes => return format!("{name}: Axes = None"),
        Kind::Shape => return format!("*{name}: int | Size | Sequence[int | Size]"),
        Kind::Order => return format!("*{name}: int | Sequence[int]"),
    };
    match parameter.default {
        Some(number) if parameter.kind == Kind::Real => format!("{name}: {ty} = {number:?}"),
        Some(number) => format!("{name}: {ty} = {number}"),
        None if parameter.is_optional => format!("{name}: {ty} | None = None"),
        None => format!("{name}: {ty}"),
    }
}

fn passed(parameter: &ParameterDeclaration) -> String {
    let name = parameter.name;
    let converted = match parameter.kind {
        Kind::Tensor | Kind::Operand | Kind::Branch => return name.into(),
        Kind::Indices => format!("self._indices({name})"),
        Kind::Integer | Kind::Count | Kind::Size => format!("integer({name})"),
        Kind::Real => format!("float({name})"),
        Kind::Axes => format!("listed([{name}])"),
        Kind::Shape | Kind::Order => format!("listed({name})"),
    };
    if parameter.is_optional { format!("None if {name} is None else {converted}") } else { converted }
}
