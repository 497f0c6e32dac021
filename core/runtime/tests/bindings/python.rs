//! Prints the declarations as methods and functions in Python.

use tensorweft_runtime::tensor::declarations::{
    Declaration, Kind, Namespace, ParameterDeclaration, ResultType, declarations,
};

use super::{described, wrapped};

const IMPORTS: &str = r#"
# fmt: off
# ruff: noqa: E501, E741, F401, I001

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._apply import apply, apply_several, as_indices, as_padding, as_tensors, as_widths, dtype_or_none
from .._size import Size, integer, listed

if TYPE_CHECKING:
    from .._dtypes import DTypeLike
    from .._tensor import Axes, Tensor, TensorLike
"#;

/// Each with its path.
pub fn modules() -> Vec<(String, String)> {
    let within = |namespaces: &'static [Namespace]| declarations().filter(move |op| namespaces.contains(&op.namespace));
    let methods: String = within(&[Namespace::Method]).map(|op| definition(op, None)).collect();
    let of_methods = || within(&[Namespace::Method]).filter(|op| matches!(op.result, ResultType::Named(_)));
    let classes: String = of_methods().map(result_class).collect();
    let class_names = Vec::from_iter(of_methods().map(class_name)).join(", ");
    let functions = |namespaces| {
        let ops = || within(namespaces).filter_map(|op| Some((op, op.python_function?)));
        let names: Vec<&str> = ops().map(|(_, name)| name).collect();
        let all = wrapped(&format!("{names:?}"), 10).join("\n    ");
        ops().fold(format!("\n__all__ = {all}\n"), |text, (op, name)| {
            let class = if op.namespace == Namespace::Method { String::new() } else { result_class(op) };
            text + &class + &definition(op, Some(name))
        })
    };
    let modules = [
        ("methods", "The ops of a tensor", format!("{classes}\n\nclass Ops:\n    __slots__ = ()\n{methods}")),
        (
            "functions",
            "The ops as functions",
            format!("\nfrom .methods import {class_names}\n") + &functions(&[Namespace::Method, Namespace::Function]),
        ),
        ("linalg", "Linear algebra", functions(&[Namespace::Linalg])),
        ("fft", "Fourier transforms", functions(&[Namespace::Fft])),
        ("random", "Random tensors", functions(&[Namespace::Random])),
    ];
    let file = |(name, what, body): (&str, &str, String)| {
        let doc = format!("\"\"\"{what}. Generated from core/runtime/src/tensor/declarations; do not edit.\"\"\"\n");
        (format!("native/python/tensorweft/_ops/{name}.py"), doc + IMPORTS + &body)
    };
    modules.map(file).into()
}

fn class_name(op: &Declaration) -> String {
    format!("{}{}Result", op.name[..1].to_uppercase(), &op.name[1..])
}

fn result_class(op: &Declaration) -> String {
    let ResultType::Named(names) = op.result else { return String::new() };
    let fields: String = names.iter().map(|name| format!("    {name}: Tensor\n")).collect();
    format!("\n\nclass {}(NamedTuple):\n    \"\"\"What `{}` gives.\"\"\"\n\n{fields}", class_name(op), op.name)
}

/// A method, unless it has the name of a `function`.
fn definition(op: &Declaration, function: Option<&str>) -> String {
    let options = op.options.map_or(&[][..], |(_, options)| options);
    let parameters = &op.parameters[usize::from(function.is_none())..];
    // As in `x.reshape(2, 3)`.
    let is_spread =
        function.is_none() && matches!(parameters, [only] if matches!(only.kind, Kind::Shape | Kind::Order));
    let mut signature = Vec::from_iter(function.is_none().then(|| "self".to_owned()));
    let mut arguments = [vec![format!("{:?}", op.key)], signature.clone()].concat();
    signature.extend(parameters.iter().map(|parameter| declared(parameter, is_spread)));
    signature.extend(op.options.filter(|_| !is_spread).map(|_| "*".into()));
    signature.extend(options.iter().map(|option| declared(option, false)));
    arguments.extend(parameters.iter().map(|parameter| passed(parameter, is_spread)));
    arguments.extend(options.iter().map(|option| passed(option, false)));
    let arguments = arguments.join(", ");
    let (result, value) = match op.result {
        ResultType::List => ("tuple[Tensor, ...]".into(), format!("apply_several({arguments})")),
        ResultType::Named(_) => (class_name(op), format!("{}(*apply_several({arguments}))", class_name(op))),
        _ => ("Tensor".into(), format!("apply({arguments})")),
    };
    let mut doc = wrapped(op.doc, 14);
    doc.extend(op.options.map(|_| String::new()));
    doc.extend(options.iter().map(|option| format!("{}: {}", option.name, described(option))));
    // A quote may not end a docstring's text.
    let end = if doc.len() > 1 || op.doc.ends_with('"') { "\n" } else { "" };
    let body = format!("\"\"\"{}{end}\"\"\"\nreturn {value}", doc.join("\n"));
    let text =
        format!("def {}({}) -> {result}:\n{}", function.unwrap_or(op.name), signature.join(", "), indented(&body));
    if function.is_some() { format!("\n\n{text}") } else { format!("\n{}", indented(&text)) }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("    {line}\n") }).collect()
}

fn declared(parameter: &ParameterDeclaration, is_spread: bool) -> String {
    let ty = match parameter.kind {
        Kind::Tensor | Kind::Indices | Kind::Operand | Kind::Branch => "TensorLike".into(),
        Kind::Tensors => "Iterable[TensorLike]".into(),
        Kind::Integer | Kind::Count => "int".into(),
        Kind::Real => "float".into(),
        Kind::Flag => "bool".into(),
        Kind::Text => "str".into(),
        Kind::DType => "DTypeLike".into(),
        Kind::Size => "int | Size".into(),
        Kind::Shape => "int | Size | Sequence[int | Size]".into(),
        Kind::Axes | Kind::Order | Kind::PerAxis => "int | Sequence[int]".into(),
        Kind::Widths => "int | Sequence[int | Sequence[int | Size]]".into(),
        Kind::Padding => r#"int | Sequence[int | Sequence[int]] | Literal["same", "valid"]"#.into(),
        Kind::Choice(words) => format!("Literal{words:?}"),
        Kind::RealOr(words) => format!("float | Literal{words:?}"),
    };
    let default = match parameter.default {
        Some("true") => " = True".into(),
        Some("false") => " = False".into(),
        Some(default) => format!(" = {}", default.replace("- ", "-")),
        None if parameter.is_optional => " = None".into(),
        None => String::new(),
    };
    let or_none = if parameter.is_optional { " | None" } else { "" };
    format!("{}{}: {ty}{or_none}{default}", if is_spread { "*" } else { "" }, parameter.name)
}

fn passed(parameter: &ParameterDeclaration, is_spread: bool) -> String {
    let name = parameter.name;
    let converted = match parameter.kind {
        Kind::Tensor | Kind::Operand | Kind::Branch | Kind::Text | Kind::Choice(_) | Kind::RealOr(_) => {
            return name.into();
        }
        Kind::DType => return format!("dtype_or_none({name})"),
        Kind::Tensors => format!("as_tensors({name})"),
        Kind::Indices => format!("as_indices({name})"),
        Kind::Integer | Kind::Count | Kind::Size => format!("integer({name})"),
        Kind::Real => format!("float({name})"),
        Kind::Flag => format!("bool({name})"),
        Kind::Shape | Kind::Order if is_spread => format!("listed({name})"),
        Kind::Axes | Kind::Shape | Kind::Order | Kind::PerAxis => format!("listed([{name}])"),
        Kind::Padding => format!("as_padding({name})"),
        Kind::Widths => format!("as_widths({name})"),
    };
    if parameter.is_optional { format!("None if {name} is None else {converted}") } else { converted }
}
