//! Reads a PTX module, and decodes each instruction into a closure that runs it for a warp.

mod access;
mod arithmetic;
mod collective;
mod convert;
mod decoder;
mod syntax;
mod tensor_copy;
mod warpgroup;

use std::collections::HashMap;
use std::sync::Arc;

use self::decoder::{Decoder, Symbol, Symbols};
use self::syntax::{Operand, Parsed, Tokens, Type};
use crate::machine::{Action, Instruction, Kernel, Parameter, Space};

/// A PTX ISA version, as major and minor.
pub type Version = (u32, u32);

/// Each target, and the version that introduced it.
const TARGETS: [(u32, Version); 15] = [
    (50, (4, 0)),
    (52, (4, 1)),
    (60, (5, 0)),
    (61, (5, 0)),
    (62, (5, 0)),
    (70, (6, 0)),
    (72, (6, 1)),
    (75, (6, 3)),
    (80, (7, 0)),
    (86, (7, 1)),
    (87, (7, 4)),
    (89, (7, 8)),
    (90, (7, 8)),
    (100, (8, 6)),
    (120, (8, 7)),
];

pub const MAX_STATIC_SHARED_BYTES: usize = 48 * 1024;

#[derive(Clone, Copy)]
pub struct Header {
    pub version: Version,
    pub sm: u32,
    /// The target is sm_90a, which runs on no later card.
    pub is_exact: bool,
}

pub struct Module {
    pub header: Header,
    pub kernels: Vec<Arc<Kernel>>,
}

/// The error is a line of the compiler's log.
pub fn parse(source: &str) -> Result<Module, String> {
    let mut tokens = Tokens::new(source);
    let mut module = || {
        let (header, mut kernels) = (header(&mut tokens)?, Vec::new());
        let dynamic = if tokens.accept(".extern") { Some(dynamic_array(&mut tokens)?) } else { None };
        while !tokens.peek().is_empty() {
            kernels.push(Arc::new(entry(&mut tokens, header, dynamic, source)?));
        }
        Parsed::Ok(Module { header, kernels })
    };
    module().map_err(|problem| format!("line {}: {problem}", tokens.line))
}

fn header(tokens: &mut Tokens) -> Parsed<Header> {
    tokens.expect(".version")?;
    let version = tokens.take().split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    let version = version.ok_or("bad .version")?;
    tokens.expect(".target")?;
    let target = tokens.take();
    let is_exact = target == "sm_90a" && version >= (8, 0);
    let plain = if is_exact { "sm_90" } else { target };
    let known = TARGETS.iter().find(|&&(sm, since)| plain == format!("sm_{sm}") && version >= since);
    let &(sm, _) = known.ok_or_else(|| format!("PTX {}.{} has no target {target}", version.0, version.1))?;
    tokens.expect(".address_size")?;
    tokens.expect("64")?;
    Ok(Header { version, sm, is_exact })
}

/// The name and alignment of the shared array whose size a launch gives.
fn dynamic_array<'a>(tokens: &mut Tokens<'a>) -> Parsed<(&'a str, u64)> {
    [".shared", ".align"].into_iter().try_for_each(|token| tokens.expect(token))?;
    let (alignment, _, name) = (tokens.integer()?, declared_type(tokens)?, tokens.name()?);
    ["[", "]", ";"].into_iter().try_for_each(|token| tokens.expect(token)).map(|()| (name, alignment))
}

/// The only array that a parameter may be.
fn tensor_map<'a>(tokens: &mut Tokens<'a>, kernel: &mut Kernel, symbols: &mut Symbols<'a>) -> Parsed<()> {
    let row = kernel.add_rows(64);
    kernel.parameters.push(Parameter { row, bytes: 8, is_map: true });
    ["64", ".b8"].into_iter().try_for_each(|token| tokens.expect(token))?;
    symbols.declare(tokens.name()?, Symbol::TensorMap(row))?;
    ["[", "128", "]"].into_iter().try_for_each(|token| tokens.expect(token))
}

fn declared_type(tokens: &mut Tokens) -> Parsed<Type> {
    let token = tokens.take();
    token.strip_prefix('.').and_then(Type::named).ok_or_else(|| format!("`{token}` is no type that the stand-in knows"))
}

fn entry<'a>(tokens: &mut Tokens<'a>, header: Header, dynamic: Option<(&'a str, u64)>, source: &str) -> Parsed<Kernel> {
    tokens.accept(".visible");
    tokens.expect(".entry")?;
    let mut kernel = Kernel::new(tokens.name()?, source);
    let mut symbols = Symbols::default();
    if let Some((name, alignment)) = dynamic {
        symbols.declare(name, Symbol::Variable(Space::Shared, kernel.shared.add_dynamic(name, alignment)))?;
    }
    tokens.expect("(")?;
    tokens.list(")", |tokens| {
        tokens.expect(".param")?;
        if tokens.accept(".align") {
            return tensor_map(tokens, &mut kernel, &mut symbols);
        }
        let ty = declared_type(tokens)?;
        let row = kernel.add_rows(ty.bits);
        kernel.parameters.push(Parameter { row, bytes: ty.bits / 8, is_map: false });
        symbols.declare(tokens.name()?, Symbol::Parameter(ty, row))
    })?;
    while !tokens.accept("{") {
        let (directive, mut product) = (tokens.take(), tokens.integer()? as u32);
        while tokens.accept(",") {
            product *= tokens.integer()? as u32;
        }
        match directive {
            ".maxntid" => kernel.threads = 1..=product,
            ".reqntid" => kernel.threads = product..=product,
            ".minnctapersm" | ".maxnreg" => {}
            _ => return Err(format!("unknown directive `{directive}`")),
        }
    }
    body(tokens, header, &mut kernel, symbols)?;
    match kernel.shared.bytes() {
        0..=MAX_STATIC_SHARED_BYTES => Ok(kernel),
        bytes => Err(format!("{} declares {bytes} bytes of shared memory, which is over 48 KiB", kernel.name)),
    }
}

fn body<'a>(tokens: &mut Tokens<'a>, header: Header, kernel: &mut Kernel, mut symbols: Symbols<'a>) -> Parsed<()> {
    let (mut labels, mut branches) = (HashMap::new(), Vec::new());
    symbols.open();
    loop {
        match tokens.take() {
            "{" => symbols.open(),
            "}" if symbols.close() => {}
            "}" => break,
            ".reg" => registers(tokens, kernel, &mut symbols)?,
            ".shared" => variable(tokens, Space::Shared, kernel, &mut symbols)?,
            ".local" => variable(tokens, Space::Local, kernel, &mut symbols)?,
            ".pragma" => while !matches!(tokens.take(), ";" | "") {},
            label if tokens.accept(":") => {
                if labels.insert(label, kernel.code.len()).is_some() {
                    return Err(format!("the label {label} is defined twice"));
                }
            }
            first => {
                let guard = if first == "@" { Some((!tokens.accept("!"), tokens.name()?)) } else { None };
                let (opcode, line) = (if guard.is_some() { tokens.take() } else { first }, tokens.line);
                let operands = tokens.list(";", Tokens::operand)?;
                if let [Operand::Name(label)] = operands[..]
                    && matches!(opcode, "bra" | "bra.uni")
                {
                    branches.push((kernel.code.len(), label));
                }
                let mut decoder = Decoder::new(opcode, &operands, header, kernel, &mut symbols);
                let guard = guard.map(|(sense, name)| decoder.guard(name).map(|row| (row, sense))).transpose()?;
                let action = decoder.finish().map_err(|problem| format!("`{opcode}`: {problem}"))?;
                kernel.code.push(Instruction { guard, action, line });
            }
        }
    }
    kernel.code.push(Instruction { guard: None, action: Action::Exit, line: tokens.line });
    for (at, label) in branches {
        if let Action::Branch { target, .. } = &mut kernel.code[at].action {
            *target = *labels.get(label).ok_or_else(|| format!("the label {label} is not defined"))?;
        }
    }
    Ok(())
}

fn registers<'a>(tokens: &mut Tokens<'a>, kernel: &mut Kernel, symbols: &mut Symbols<'a>) -> Parsed<()> {
    let ty = declared_type(tokens)?;
    let declare = |tokens: &mut Tokens<'a>| {
        let name = tokens.name()?;
        if !tokens.accept("<") {
            return symbols.declare(name, Symbol::Register(ty, kernel.add_rows(ty.bits)));
        }
        symbols.declare_numbered(name, ty, tokens.integer()?)?;
        tokens.expect(">")
    };
    tokens.list(";", declare).map(drop)
}

fn variable<'a>(tokens: &mut Tokens<'a>, space: Space, kernel: &mut Kernel, symbols: &mut Symbols<'a>) -> Parsed<()> {
    let alignment = if tokens.accept(".align") { Some(tokens.integer()?) } else { None };
    let (element, name) = (declared_type(tokens)?.bits / 8, tokens.name()?);
    let mut bytes = element;
    while tokens.accept("[") {
        bytes *= tokens.integer()? as usize;
        tokens.expect("]")?;
    }
    let layout = if space == Space::Shared { &mut kernel.shared } else { &mut kernel.local };
    let address = layout.add(name, bytes, alignment.unwrap_or(element as u64));
    symbols.declare(name, Symbol::Variable(space, address))?;
    tokens.expect(";")
}
