//! Prints the declarations as methods and functions in TypeScript.

use std::collections::BTreeMap;

use tensorweft_graph::DType;
use tensorweft_runtime::tensor::declarations::{
    Declaration, Kind, Namespace, ParameterDeclaration, ResultType, declarations,
};
use tensorweft_runtime::tensor::promotion::common_dtype;

use super::{described, wrapped};

/// These are `full` and `slice` there, whose arguments differ.
const HAND_WRITTEN: [&str; 2] = ["filled", "slice"];

const IMPORTS: &str = r#"/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";
"#;

const OPTION_IMPORTS: &str = r#"
import type { DType } from "./dtypes.js";
import type { Operand } from "./tensor.js";
"#;

/// Each with its path.
pub fn modules() -> Vec<(String, String)> {
    let definitions = |namespace| -> String {
        let ops = declarations().filter(|op| op.namespace == namespace && !HAND_WRITTEN.contains(&op.key));
        ops.map(definition).collect()
    };
    let methods = indented(&definitions(Namespace::Method));
    let class =
        format!("\n/** The ops of a `Tensor`. */\nexport abstract class TensorOps<D extends DType> {{{methods}}}\n");
    let modules = [
        ("ops", "The ops of a tensor", IMPORTS.to_owned() + &class),
        ("functions", "The ops that are no method", IMPORTS.to_owned() + &definitions(Namespace::Function)),
        ("linalg", "Linear algebra", IMPORTS.to_owned() + &definitions(Namespace::Linalg)),
        ("fft", "Fourier transforms", IMPORTS.to_owned() + &definitions(Namespace::Fft)),
        ("random", "Random tensors", IMPORTS.to_owned() + &definitions(Namespace::Random)),
        ("options", "The options of ops", OPTION_IMPORTS.to_owned() + &interfaces()),
        ("promotion", "How dtypes mix", promotions()),
    ];
    let file = |(name, what, body): (&str, &str, String)| {
        (
            format!("web/src/{name}.ts"),
            format!("// {what}. Generated from core/runtime/src/tensor; do not edit.\n{body}"),
        )
    };
    modules.map(file).into()
}

fn promotions() -> String {
    let dtypes = [DType::ALL, DType::COMPLEX, DType::STORAGE].concat();
    let row = |&first: &DType| {
        let entry = |&second: &DType| match common_dtype(first, second) {
            Ok(common) => format!("{second}: \"{common}\""),
            Err(_) => format!("{second}: never"),
        };
        format!("  {first}: {{ {} }};\n", Vec::from_iter(dtypes.iter().map(entry)).join("; "))
    };
    format!("\nexport interface Promotions {{\n{}}}\n", String::from_iter(dtypes.iter().map(row)))
}

fn interfaces() -> String {
    let all: BTreeMap<_, _> = declarations().filter_map(|op| op.options).collect();
    let interface = |(name, options): (&str, &[ParameterDeclaration])| {
        let generic = if dtype_option(options).is_some() { "<T extends DType = DType>" } else { "" };
        let fields = indented(&String::from_iter(options.iter().map(field)));
        format!("\n/** The options of an op. */\nexport interface {name}{generic} {{\n{fields}}}\n")
    };
    all.into_iter().map(interface).collect()
}

fn field(option: &ParameterDeclaration) -> String {
    let default = default_of(option).map_or(String::new(), |value| format!(" The default is {value}."));
    let doc = comment(&(described(option).to_owned() + &default));
    format!("{doc}{}?: {};\n", camel(option.name), ty(kind_of_option(option)))
}

/// An option that is a tensor, such as a tolerance, may also be a number.
fn kind_of_option(option: &ParameterDeclaration) -> Kind {
    if option.kind == Kind::Tensor { Kind::Operand } else { option.kind }
}

fn dtype_option(options: &[ParameterDeclaration]) -> Option<&ParameterDeclaration> {
    options.iter().find(|option| option.kind == Kind::DType)
}

fn default_of(parameter: &ParameterDeclaration) -> Option<String> {
    parameter.default.map(|value| value.replace("- ", "-"))
}

/// Also of each name within a sentence.
fn camel(text: &str) -> String {
    let mut words = text.split('_');
    let first = words.next().unwrap().to_owned();
    let joined = words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..]);
    joined.replace("isNan", "isNaN").replace("keepdims", "keepDims")
}

fn comment(doc: &str) -> String {
    match &wrapped(&camel(doc), 8)[..] {
        [line] => format!("/** {line} */\n"),
        lines => format!("/**\n * {}\n */\n", lines.join("\n * ")),
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("  {line}\n") }).collect()
}

fn ty(kind: Kind) -> String {
    let one_of = |words: &[&str]| Vec::from_iter(words.iter().map(|word| format!("{word:?}"))).join(" | ");
    match kind {
        Kind::Tensor | Kind::Indices => "Tensor".into(),
        Kind::Operand | Kind::Branch => "Operand".into(),
        Kind::Tensors => "readonly Tensor<D>[]".into(),
        Kind::Integer | Kind::Count | Kind::Real => "number".into(),
        Kind::Flag => "boolean".into(),
        Kind::Text => "string".into(),
        Kind::DType => "T".into(),
        Kind::Size => "number | Size".into(),
        Kind::Shape => "readonly (number | Size)[]".into(),
        Kind::Axes | Kind::PerAxis => "number | readonly number[]".into(),
        Kind::Order => "readonly number[]".into(),
        Kind::Widths => "number | Size | readonly (number | Size)[] | readonly (readonly (number | Size)[])[]".into(),
        Kind::Padding => r#"number | readonly (number | readonly number[])[] | "same" | "valid""#.into(),
        Kind::Choice(words) => one_of(words),
        Kind::RealOr(words) => format!("number | {}", one_of(words)),
    }
}

/// The dtype of a result, by its name if there are several. `D` is that of the first tensor.
fn result_dtype(op: &Declaration, name: &str) -> &'static str {
    let is_mixed = !mixed_parameters(op).is_empty();
    match (op.result, op.name, name) {
        (ResultType::Same, ..) if is_mixed => "Promoted<D, Other>",
        (ResultType::Floating, ..) if is_mixed => "Quotient<D, Other>",
        (ResultType::Same | ResultType::List, ..) => "D",
        (ResultType::Bool, ..) => r#""bool""#,
        (ResultType::I64, ..) => r#""i64""#,
        (ResultType::Promoted, ..) => "Promoted<D, Other>",
        (ResultType::Quotient, ..) => "Quotient<D, Other>",
        (ResultType::Widened, ..) => "Widened<D>",
        (ResultType::Floating, ..) => "Floating<D>",
        (ResultType::Real, ..) => "Real<D>",
        (ResultType::Chosen, ..) => "Chosen<First, Second>",
        (_, "complex", _) => "Complex<Chosen<First, Second>>",
        (_, "key" | "split", _) => r#""u32""#,
        (_, "matrix_power", _) => "D | Floating<D>",
        (_, "irfft" | "irfftn" | "hfft", _) => "Real<Complex<D>>",
        (_, "eig" | "eigvals" | "view_as_complex", _) => "Complex<D>",
        _ if op.namespace == Namespace::Fft => "Complex<D>",
        (_, "angle" | "var" | "std" | "eigvalsh" | "svdvals" | "matrix_norm" | "vector_norm", _)
        | (_, _, "eigenvalues" | "logabsdet" | "S") => "Real<Floating<D>>",
        (ResultType::Named(_), ..) => "Floating<D>",
        (ResultType::Any, ..) => "DType",
    }
}

/// The parameters whose dtypes mix into the result's, each with the name of its type.
fn mixed_parameters(op: &Declaration) -> Vec<(&'static str, &'static str)> {
    let names = Vec::from_iter(op.parameters.iter().map(|parameter| parameter.name));
    match names[..] {
        [.., first @ ("yes" | "real"), second] => vec![(first, "First"), (second, "Second")],
        [_, other @ ("other" | "right_side"), ..] if op.result != ResultType::Bool => vec![(other, "Other")],
        _ => Vec::new(),
    }
}

fn definition(op: &Declaration) -> String {
    let name = camel(op.name);
    let is_method = op.namespace == Namespace::Method;
    let parameters = &op.parameters[usize::from(is_method)..];
    let options = op.options.map_or(&[][..], |(_, options)| options);
    let mixed = mixed_parameters(op);
    let typed_by = op.parameters.iter().find(|parameter| matches!(parameter.kind, Kind::Tensor | Kind::Tensors));

    let mut generics = Vec::new();
    let mut signature = Vec::new();
    for parameter in parameters {
        let mut ty = ty(parameter.kind);
        if let Some((_, generic)) = mixed.iter().find(|(name, _)| *name == parameter.name) {
            generics.push(format!("{generic} extends {ty}"));
            ty = generic.to_string();
        } else if typed_by.is_some_and(|first| first.name == parameter.name) && !is_method {
            generics.push("D extends DType".into());
            ty += if parameter.kind == Kind::Tensor { "<D>" } else { "" };
        }
        signature.push(declared(parameter, &ty));
    }

    let mut dtype = result_dtype(op, "");
    let mut type_argument = "";
    if let Some(option) = dtype_option(options) {
        generics.push(format!("T extends DType = {}", option.default.unwrap_or(dtype)));
        (dtype, type_argument) = ("NoInfer<T>", "<T>");
    }

    let help = op.surplus_help.map_or(String::new(), |help| format!(", {:?}", camel(help)));
    let mut body = format!("noMore({name:?}, extra{help});\n");
    let mut arguments = Vec::from_iter(is_method.then(|| format!("pass.tensor({name:?}, this)")));
    if let [(first, _), (second, _)] = mixed[..] {
        arguments.push(format!("...pass.pair({name:?}, {first}, {second})"));
    } else {
        arguments.extend(parameters.iter().map(|parameter| passed(&name, parameter, parameter.kind)));
    }
    if let Some((interface, _)) = op.options {
        signature.push(format!("options: Options.{interface}{type_argument} = {{}}"));
        let fields = Vec::from_iter(options.iter().map(|option| camel(option.name) + &initialiser(option)));
        let keys = Vec::from_iter(options.iter().map(|option| camel(option.name)));
        body += &format!("const {{ {} }} = settings({name:?}, options, {keys:?});\n", fields.join(", "));
        arguments.extend(options.iter().map(|option| passed(&name, option, kind_of_option(option))));
    }
    signature.push("...extra: []".into());

    let call = format!("{:?}, {name:?}, [{}]", op.key, arguments.join(", "));
    let (result, value) = match op.result {
        ResultType::List => (format!("Tensor<{dtype}>[]"), format!("applyList({call})")),
        ResultType::Named(names) => {
            let keys = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
            let field = |(key, name): (&String, &&str)| format!("{key}: Tensor<{}>", result_dtype(op, name));
            let fields = Vec::from_iter(keys.iter().zip(names).map(field));
            (format!("{{ {} }}", fields.join("; ")), format!("applyNamed({call}, {keys:?})"))
        }
        _ => (format!("Tensor<{dtype}>"), format!("apply({call})")),
    };
    let generics = if generics.is_empty() { String::new() } else { format!("<{}>", generics.join(", ")) };
    let head = format!("{}{name}{generics}({})", if is_method { "" } else { "export function " }, signature.join(", "));
    format!("\n{}{head}: {result} {{\n{}}}\n", comment(&doc_of(op)), indented(&format!("{body}return {value};")))
}

fn doc_of(op: &Declaration) -> String {
    let mut doc = op.doc.to_owned();
    if op.parameters.iter().any(is_nullable) {
        doc += " An `axis` of `null` flattens first.";
    }
    if op.result == ResultType::List {
        doc += " The runtime must have started.";
    }
    doc
}

/// Leaving it out gives its default, so `null` says that there is none.
fn is_nullable(parameter: &ParameterDeclaration) -> bool {
    parameter.is_optional && parameter.default.is_some()
}

fn initialiser(parameter: &ParameterDeclaration) -> String {
    default_of(parameter).map_or(String::new(), |value| format!(" = {value}"))
}

fn declared(parameter: &ParameterDeclaration, ty: &str) -> String {
    let mark = if parameter.is_optional && parameter.default.is_none() { "?" } else { "" };
    let or_null = if is_nullable(parameter) { " | null" } else { "" };
    format!("{}{mark}: {ty}{or_null}{}", camel(parameter.name), initialiser(parameter))
}

fn passed(call: &str, parameter: &ParameterDeclaration, kind: Kind) -> String {
    let name = camel(parameter.name);
    let by = |converter: &str| format!("pass.{converter}({name:?}, {name})");
    let converted = match kind {
        Kind::Tensor | Kind::Indices => format!("pass.tensor({call:?}, {name})"),
        Kind::Operand | Kind::Branch => format!("pass.operand({call:?}, {name})"),
        Kind::Tensors => format!("pass.tensors({call:?}, {name})"),
        Kind::Integer => by("integer"),
        Kind::Count => by("count"),
        Kind::Real => by("real"),
        Kind::Flag => by("flag"),
        Kind::Text | Kind::Choice(_) => by("text"),
        Kind::RealOr(_) => by("realOrText"),
        Kind::Size => by("size"),
        Kind::Shape => by("shape"),
        Kind::Axes | Kind::PerAxis => by("oneOrSeveral"),
        Kind::Order => by("order"),
        Kind::Widths => by("widths"),
        Kind::DType => format!("pass.dtype({name})"),
        Kind::Padding => format!("pass.padding({name}, this)"),
    };
    let absent = if is_nullable(parameter) { "null" } else { "undefined" };
    if parameter.is_optional { format!("{name} === {absent} ? pass.absent : {converted}") } else { converted }
}
