//! Tokens and operands.

/// What is wrong with a module. The caller adds the line.
pub type Parsed<T> = Result<T, String>;

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    Integer(u64),
    /// The bits of a `0f` literal.
    Float(u32),
    Vector(Vec<Operand<'a>>),
    Address(&'a str, u64),
    /// A tensor map's address, and coordinates.
    Tensor(&'a str, Vec<Operand<'a>>),
}

pub struct Tokens<'a> {
    rest: &'a str,
    /// Counted from one.
    pub line: usize,
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.%$".contains(c)
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { rest: source, line: 1 }
    }

    fn advance(&mut self, bytes: usize) {
        self.line += self.rest[..bytes].bytes().filter(|&byte| byte == b'\n').count();
        self.rest = &self.rest[bytes..];
    }

    /// A word or one other character; empty at the end.
    pub fn peek(&mut self) -> &'a str {
        loop {
            self.advance(self.rest.len() - self.rest.trim_ascii_start().len());
            let end = match self.rest.get(..2) {
                Some("//") => self.rest.find('\n'),
                Some("/*") => self.rest.find("*/").map(|at| at + 2),
                _ => break,
            };
            self.advance(end.unwrap_or(self.rest.len()));
        }
        let word = |from: usize| self.rest[from..].find(|c| !in_word(c)).map_or(self.rest.len(), |at| from + at);
        let mut end = word(0);
        while end > 0 && self.rest[end..].starts_with("::") {
            end = word(end + 2);
        }
        &self.rest[..end.max(self.rest.chars().next().map_or(0, char::len_utf8))]
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest[token.len()..];
        token
    }

    pub fn accept(&mut self, token: &str) -> bool {
        self.peek() == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.accept(token) { Ok(()) } else { Err(format!("expected `{token}`, found `{}`", self.peek())) }
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        let token = self.take();
        let named = token.starts_with(|c: char| in_word(c) && c != '.' && !c.is_ascii_digit());
        if named { Ok(token) } else { Err(format!("expected a name, found `{token}`")) }
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        let (negative, token) = (self.accept("-"), self.take());
        let digits = token.trim_end_matches('U');
        let value = match digits.get(..2) {
            Some("0x" | "0X") => u64::from_str_radix(&digits[2..], 16),
            Some("0b" | "0B") => u64::from_str_radix(&digits[2..], 2),
            Some(_) if digits.starts_with('0') => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        };
        let value = value.map_err(|_| format!("expected an integer, found `{token}`"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// Items between commas, and then `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        let token = self.peek();
        if self.accept("{") {
            self.list("}", Self::operand).map(Operand::Vector)
        } else if self.accept("[") {
            let (base, offset) = (self.name()?, if self.accept("+") { self.integer()? } else { 0 });
            if offset == 0 && self.accept(",") {
                let coordinates = self.expect("{").and_then(|()| self.list("}", Self::operand))?;
                return self.expect("]").map(|()| Operand::Tensor(base, coordinates));
            }
            self.expect("]").map(|()| Operand::Address(base, offset))
        } else if token.len() == 10 && (token.starts_with("0f") || token.starts_with("0F")) {
            u32::from_str_radix(&self.take()[2..], 16).map(Operand::Float).map_err(|_| format!("bad float `{token}`"))
        } else if token.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            self.integer().map(Operand::Integer)
        } else {
            self.name().map(Operand::Name)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub name: &'static str,
    pub kind: Kind,
    pub bits: usize,
}

impl Type {
    pub const PRED: Self = Self { name: "pred", kind: Kind::Predicate, bits: 1 };
    pub const B16: Self = Self { name: "b16", kind: Kind::Bits, bits: 16 };
    pub const B32: Self = Self { name: "b32", kind: Kind::Bits, bits: 32 };
    pub const U32: Self = Self { name: "u32", kind: Kind::Unsigned, bits: 32 };
    pub const U64: Self = Self { name: "u64", kind: Kind::Unsigned, bits: 64 };
    pub const F32: Self = Self { name: "f32", kind: Kind::Float, bits: 32 };

    pub fn named(name: &str) -> Option<Self> {
        const SIZED: [(Kind, [&str; 4]); 3] = [
            (Kind::Bits, ["b8", "b16", "b32", "b64"]),
            (Kind::Unsigned, ["u8", "u16", "u32", "u64"]),
            (Kind::Signed, ["s8", "s16", "s32", "s64"]),
        ];
        let float = |name, bits| Some(Self { name, kind: Kind::Float, bits });
        match name {
            "pred" => Some(Self::PRED),
            "f16" => float("f16", 16),
            "f16x2" => float("f16x2", 32),
            "f32" => Some(Self::F32),
            // These have no registers of their own, and live in untyped ones.
            "bf16" => float("bf16", 16),
            "bf16x2" => float("bf16x2", 32),
            "tf32" => float("tf32", 32),
            _ => SIZED.iter().find_map(|&(kind, names)| {
                let at = names.iter().position(|&known| known == name)?;
                Some(Self { name: names[at], kind, bits: 8 << at })
            }),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Unsigned | Kind::Signed)
    }

    /// Whether a register of this type may stand where an instruction wants `wanted`.
    pub fn serves_as(self, wanted: Self) -> bool {
        let untyped = self.kind == Kind::Bits || wanted.kind == Kind::Bits;
        self.bits == wanted.bits && (self == wanted || untyped || (self.is_integer() && wanted.is_integer()))
    }
}
