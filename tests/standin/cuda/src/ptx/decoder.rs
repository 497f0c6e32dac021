//! Resolves one instruction's modifiers and operands. Whatever is left over is an error.

use std::collections::HashMap;

use super::syntax::{Kind, Operand, Parsed, Type};
use super::{Header, Version, access, arithmetic, collective, convert, tensor_copy, warpgroup};
use crate::machine::{Action, Finding, Kernel, Lanes, Preset, Row, Space};

#[derive(Clone, Copy)]
pub enum Symbol {
    Register(Type, Row),
    Parameter(Type, Row),
    TensorMap(Row),
    Variable(Space, u64),
}

#[derive(Default)]
struct Scope<'a> {
    named: HashMap<&'a str, Symbol>,
    /// Declarations such as `%r<9>`. A register gets its row when it is first named.
    numbered: HashMap<&'a str, (Type, u64)>,
}

pub struct Symbols<'a> {
    scopes: Vec<Scope<'a>>,
    presets: HashMap<Preset, Row>,
}

impl Default for Symbols<'_> {
    fn default() -> Self {
        Self { scopes: vec![Scope::default()], presets: HashMap::new() }
    }
}

impl<'a> Symbols<'a> {
    pub fn open(&mut self) {
        self.scopes.push(Scope::default());
    }

    /// False once the entry's body has ended.
    pub fn close(&mut self) -> bool {
        self.scopes.pop();
        self.scopes.len() > 1
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the parameters' scope is never closed")
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol) -> Parsed<()> {
        self.innermost().named.insert(name, symbol).map_or(Ok(()), |_| Err(format!("{name} is declared twice")))
    }

    pub fn declare_numbered(&mut self, stem: &'a str, ty: Type, count: u64) -> Parsed<()> {
        self.innermost().numbered.insert(stem, (ty, count)).map_or(Ok(()), |_| Err(format!("{stem} is declared twice")))
    }
}

pub struct Decoder<'a, 'b> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
    operands: std::slice::Iter<'b, Operand<'a>>,
    pub header: Header,
    pub kernel: &'b mut Kernel,
    symbols: &'b mut Symbols<'a>,
}

/// A register, or a constant's row, and an offset.
#[derive(Clone, Copy)]
pub struct Address {
    base: Row,
    wide: bool,
    offset: u64,
}

impl Address {
    pub fn of(self, registers: &crate::machine::Registers) -> Lanes<u64> {
        if self.wide {
            registers.read::<u64>(self.base).map(|base| base.wrapping_add(self.offset))
        } else {
            registers.read::<u32>(self.base).map(|base| base.wrapping_add(self.offset as u32).into())
        }
    }
}

impl<'a, 'b> Decoder<'a, 'b> {
    pub fn new(
        opcode: &'a str,
        operands: &'b [Operand<'a>],
        header: Header,
        kernel: &'b mut Kernel,
        symbols: &'b mut Symbols<'a>,
    ) -> Self {
        let mut parts = opcode.split('.');
        let name = parts.next().unwrap_or_default();
        Self { name, modifiers: parts.collect(), operands: operands.iter(), header, kernel, symbols }
    }

    pub fn guard(&mut self, name: &'a str) -> Parsed<Row> {
        self.register(&Operand::Name(name), Type::PRED)
    }

    pub fn finish(mut self) -> Parsed<Action> {
        let action = match self.name {
            "bra" => match self.next()? {
                Operand::Name(_) => Action::Branch { target: 0, uniform: self.has("uni") },
                _ => return Err("expected a label".into()),
            },
            "ret" | "exit" => Action::Exit,
            "bar" | "barrier" => self.barrier()?,
            "ld" | "st" | "atom" | "red" | "cp" => access::decode(&mut self)?,
            "shfl" | "ldmatrix" | "mma" => collective::decode(&mut self)?,
            "mbarrier" => tensor_copy::barrier(&mut self)?,
            "fence" => tensor_copy::fence(&mut self)?,
            "wgmma" => warpgroup::decode(&mut self)?,
            "trap" => Action::effect(|_, _, _| Err(Finding::undefined("trap".into()))),
            "mov" | "cvt" | "cvta" => convert::decode(&mut self)?,
            _ => arithmetic::decode(&mut self)?,
        };
        match (self.modifiers.first(), self.operands.next()) {
            (Some(modifier), _) => Err(format!("the stand-in does not know .{modifier} here")),
            (_, Some(_)) => Err("too many operands".into()),
            _ => Ok(action),
        }
    }

    fn barrier(&mut self) -> Parsed<Action> {
        if self.name == "barrier" {
            self.needs((6, 0), 30)?;
            self.has("aligned");
        }
        self.require("sync")?;
        if self.immediate()? < 16 { Ok(Action::Barrier) } else { Err("barriers are numbered below 16".into()) }
    }

    pub fn needs(&self, version: Version, sm: u32) -> Parsed<()> {
        if self.header.sm < sm {
            Err(format!("needs .target sm_{sm} or higher"))
        } else if self.header.version < version {
            Err(format!("needs .version {}.{} or later", version.0, version.1))
        } else {
            Ok(())
        }
    }

    /// Takes the first modifier that is one of `choices`.
    pub fn choice(&mut self, choices: &[&str]) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.modifiers.remove(at))
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Parsed<&'a str> {
        self.choice(choices).ok_or_else(|| format!("expected .{}", choices.join(" or .")))
    }

    pub fn has(&mut self, modifier: &str) -> bool {
        self.choice(&[modifier]).is_some()
    }

    pub fn require(&mut self, modifier: &str) -> Parsed<()> {
        self.one_of(&[modifier]).map(drop)
    }

    /// Takes the first type among the modifiers.
    pub fn ty(&mut self) -> Parsed<Type> {
        let found = self.modifiers.iter().enumerate().find_map(|(at, modifier)| Some((at, Type::named(modifier)?)));
        let (at, ty) = found.ok_or_else(|| self.unknown())?;
        self.modifiers.remove(at);
        Ok(ty)
    }

    pub fn unknown(&self) -> String {
        "the stand-in does not know this instruction".into()
    }

    pub fn peek(&self, ahead: usize) -> Option<&'b Operand<'a>> {
        self.operands.as_slice().get(ahead)
    }

    pub fn next(&mut self) -> Parsed<&'b Operand<'a>> {
        self.operands.next().ok_or_else(|| "too few operands".into())
    }

    pub fn immediate(&mut self) -> Parsed<u64> {
        match self.next()? {
            Operand::Integer(value) => Ok(*value),
            _ => Err("expected a constant".into()),
        }
    }

    /// The next operand's `count` elements. One needs no braces.
    pub fn vector(&mut self, count: usize) -> Parsed<&'b [Operand<'a>]> {
        match self.next()? {
            Operand::Vector(elements) if elements.len() == count => Ok(elements),
            single if count == 1 => Ok(std::slice::from_ref(single)),
            _ => Err(format!("expected a vector of {count}")),
        }
    }

    pub fn symbol(&mut self, name: &'a str) -> Parsed<Symbol> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        for scope in self.symbols.scopes.iter_mut().rev() {
            if let Some(symbol) = scope.named.get(name) {
                return Ok(*symbol);
            }
            if let Some(&(ty, count)) = scope.numbered.get(stem)
                && name[stem.len()..].parse().is_ok_and(|number: u64| number < count)
            {
                return Ok(*scope.named.entry(name).or_insert(Symbol::Register(ty, self.kernel.add_rows(ty.bits))));
            }
        }
        Err(format!("{name} is not declared"))
    }

    pub fn preset(&mut self, preset: Preset) -> Row {
        *self.symbols.presets.entry(preset).or_insert_with(|| {
            let row = self.kernel.add_rows(if matches!(preset, Preset::Wide(_)) { 64 } else { 32 });
            self.kernel.presets.push((row, preset));
            row
        })
    }

    pub fn constant(&mut self, value: u64, bits: usize) -> Row {
        self.preset(if bits == 64 { Preset::Wide(value) } else { Preset::Word(value as u32 & (!0 >> (32 - bits))) })
    }

    /// Also gives the register's width. Loads, stores and conversions of integers may use one wider than their type.
    pub fn relaxed_register(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<(Row, usize)> {
        let Operand::Name(name) = operand else { return Err("expected a register".into()) };
        let Symbol::Register(found, row) = self.symbol(name)? else { return Err(format!("{name} is no register")) };
        let widened = Type { bits: if ty.kind == Kind::Float { ty.bits } else { ty.bits.max(found.bits) }, ..ty };
        if found.serves_as(widened) {
            Ok((row, found.bits))
        } else {
            Err(format!("{name} is .{}, which does not serve as .{}", found.name, ty.name))
        }
    }

    pub fn register(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Row> {
        match self.relaxed_register(operand, ty)? {
            (row, bits) if bits == ty.bits => Ok(row),
            (_, bits) => Err(format!("a register of {bits} bits does not serve as .{}", ty.name)),
        }
    }

    /// A register or a constant.
    pub fn value(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Row> {
        match *operand {
            Operand::Integer(value) if ty == Type::PRED => Ok(self.constant((value != 0).into(), 32)),
            Operand::Integer(value) if ty.kind != Kind::Float => Ok(self.constant(value, ty.bits)),
            Operand::Float(bits) if Type::F32.serves_as(ty) => Ok(self.constant(bits.into(), 32)),
            _ => self.register(operand, ty),
        }
    }

    pub fn relaxed_value(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Row> {
        match operand {
            Operand::Name(_) => Ok(self.relaxed_register(operand, ty)?.0),
            _ => self.value(operand, ty),
        }
    }

    pub fn destination(&mut self, ty: Type) -> Parsed<Row> {
        self.next().and_then(|operand| self.register(operand, ty))
    }

    pub fn source(&mut self, ty: Type) -> Parsed<Row> {
        self.next().and_then(|operand| self.value(operand, ty))
    }

    pub fn destinations(&mut self, count: usize, ty: Type) -> Parsed<Vec<Row>> {
        self.vector(count)?.iter().map(|operand| self.register(operand, ty)).collect()
    }

    pub fn sources(&mut self, count: usize, ty: Type) -> Parsed<Vec<Row>> {
        self.vector(count)?.iter().map(|operand| self.value(operand, ty)).collect()
    }

    /// Of an access of `bytes`.
    pub fn address(&mut self, space: Space, bytes: usize) -> Parsed<Address> {
        let &Operand::Address(name, offset) = self.next()? else { return Err("expected an address".into()) };
        if i32::try_from(offset as i64).is_err() {
            return Err("an address's offset is a signed 32-bit number".into());
        }
        if space == Space::Shared {
            self.kernel.shared_granule = self.kernel.shared_granule.min(bytes);
        }
        let (base, wide) = match self.symbol(name)? {
            Symbol::Register(ty, row) if ty.serves_as(Type::U64) => (row, true),
            Symbol::Register(ty, row) if ty.serves_as(Type::U32) && space != Space::Global => (row, false),
            Symbol::Variable(home, address) if home == space => (self.constant(address, 32), false),
            _ => return Err(format!("{name} is no address in {space:?} memory")),
        };
        Ok(Address { base, wide, offset })
    }
}
