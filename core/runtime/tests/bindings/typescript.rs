//! Prints the declarations as methods in TypeScript.

use std::collections::BTreeMap;

use tensorweft_runtime::tensor::declarations::{DECLARATIONS, Declaration, Kind, ParameterDeclaration, ResultType};

use super::wrapped;

const HEAD: &str = r#"// The ops of a tensor. Generated from core/runtime/src/tensor/declarations; do not edit.

import { APPLY, asAxes, asOperand, asShape, asSize, asTensor, type Argument } from "./arguments.js";
import { noMore, number, settings, whole, wholes } from "./checks.js";
import type { DType, Floating, Promoted, Quotient, Widened } from "./dtypes.js";
import type { Size } from "./size.js";
import type { Tensor } from "./tensor.js";
"#;

const CLASS: &str = r#"
/** The ops of a `Tensor`. */
export abstract class TensorOps<D extends DType> {
  /** @internal */
  abstract [APPLY]<To extends DType>(op: string, method: string, rest: Argument[]): Tensor<To>;
"#;

const OPERAND: &str = "Tensor | number | bigint | Size";

pub fn module() -> String {
    let interfaces: BTreeMap<_, _> = DECLARATIONS.iter().filter_map(|op| op.options).collect();
    let mut text = HEAD.to_owned();
    for (name, options) in interfaces {
        text += &format!("\n/** The options of an op. */\nexport interface {name} {{\n");
        for option in options {
            let default = option.default.map_or(String::new(), |number| format!(" The default is {number}."));
            text += &format!(
                "{}  {}?: {};\n",
                comment(&(option.doc.to_owned() + &default)),
                camel(option.name),
                ty(option)
            );
        }
        text += "}\n";
    }
    DECLARATIONS.iter().fold(text + CLASS, |text, op| text + &method(op)) + "}\n"
}

fn camel(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..]).replace("Nan", "NaN")
}

fn comment(doc: &str) -> String {
    match &wrapped(doc, 8)[..] {
        [line] => format!("  /** {line} */\n"),
        lines => format!("  /**\n   * {}\n   */\n", lines.join("\n   * ")),
    }
}

fn ty(parameter: &ParameterDeclaration) -> &'static str {
    match parameter.kind {
        Kind::Tensor | Kind::Indices => "Tensor",
        Kind::Operand => OPERAND,
        Kind::Branch => "Tensor<T>",
        Kind::Integer | Kind::Count | Kind::Real => "number",
        Kind::Size => "number | Size",
        Kind::Shape => "readonly (number | Size)[]",
        Kind::Axes => "number | readonly number[]",
        Kind::Order => "readonly number[]",
    }
}

fn method(op: &Declaration) -> String {
    let name = camel(op.name);
    let is_generic = matches!(op.result, ResultType::Promoted | ResultType::Quotient);
    let (generics, dtype) = match op.result {
        ResultType::Same => (String::new(), "D"),
        ResultType::Bool => (String::new(), "\"bool\""),
        ResultType::I64 => (String::new(), "\"i64\""),
        ResultType::Widened => (String::new(), "Widened<D>"),
        ResultType::Floating => (String::new(), "Floating<D>"),
        ResultType::Promoted => (format!("<Other extends {OPERAND}>"), "Promoted<D, Other>"),
        ResultType::Quotient => (format!("<Other extends {OPERAND}>"), "Quotient<D, Other>"),
        ResultType::Chosen => ("<T extends DType>".into(), "T"),
    };
    let with_default = |parameter: &ParameterDeclaration| {
        camel(parameter.name) + &parameter.default.map_or(String::new(), |number| format!(" = {number}"))
    };
    let declared = |parameter: &ParameterDeclaration| match parameter.default {
        Some(_) => with_default(parameter),
        None if is_generic => format!("{}: Other", camel(parameter.name)),
        None => format!("{}{}: {}", camel(parameter.name), if parameter.is_optional { "?" } else { "" }, ty(parameter)),
    };
    let mut signature: Vec<String> = op.parameters.iter().map(declared).collect();
    let help = op.surplus_help.map_or(String::new(), |help| format!(", {help:?}"));
    let mut body = format!("    noMore({name:?}, extra{help});\n");
    let mut arguments: Vec<String> = op.parameters.iter().map(|parameter| passed(&name, parameter)).collect();
    if let Some((interface, options)) = op.options {
        signature.push(format!("options: {interface} = {{}}"));
        let fields: Vec<String> = options.iter().map(with_default).collect();
        let keys: Vec<String> = options.iter().map(|option| camel(option.name)).collect();
        body += &format!("    const {{ {} }} = settings({name:?}, options, {keys:?});\n", fields.join(", "));
        arguments.extend(options.iter().map(|option| passed(&name, option)));
    }
    signature.push("...extra: []".into());
    body += &format!("    return this[APPLY]({:?}, {name:?}, [{}]);\n", op.name, arguments.join(", "));
    format!("\n{}  {name}{generics}({}): Tensor<{dtype}> {{\n{body}  }}\n", comment(op.doc), signature.join(", "))
}

fn passed(method: &str, parameter: &ParameterDeclaration) -> String {
    let name = camel(parameter.name);
    let converted = match parameter.kind {
        Kind::Tensor | Kind::Indices | Kind::Branch => format!("asTensor({method:?}, {name})"),
        Kind::Operand => format!("asOperand({method:?}, {name})"),
        Kind::Integer => format!("asSize({name:?}, whole({name:?}, {name}))"),
        Kind::Count => format!("asSize({name:?}, whole({name:?}, {name}, 0))"),
        Kind::Real => format!("number({name:?}, {name})"),
        Kind::Size => format!("asSize({name:?}, {name})"),
        Kind::Shape => format!("asShape({name:?}, {name})"),
        Kind::Axes => format!("asAxes({name})"),
        Kind::Order => format!("asShape({name:?}, wholes({name:?}, {name}))"),
    };
    if parameter.is_optional { format!("{name} === undefined ? undefined : {converted}") } else { converted }
}
