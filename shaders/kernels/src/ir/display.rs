//! The IR as text for people.

use std::fmt;

use super::{Program, Statement, Type, Value};

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Register(_, number) => write!(f, "r{number}"),
            Self::Constant(Type::Bool, bits) => write!(f, "{}", bits != 0),
            Self::Constant(Type::F32, bits) => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Self::Constant(_, bits) => write!(f, "{bits}"),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "threads {}", self.threads)?;
        for (number, memory) in self.memories.iter().enumerate() {
            writeln!(f, "m{number}: {:?} {:?}", memory.space, memory.element)?;
        }
        block(f, &self.body, 0)
    }
}

fn block(f: &mut fmt::Formatter<'_>, body: &[Statement], indent: usize) -> fmt::Result {
    let spaced = |values: &[Value]| values.iter().map(|value| format!(" {value}")).collect::<String>();
    for statement in body {
        let line = match statement {
            Statement::Let { result, op, operands } => {
                format!("{result}: {:?} = {op:?}{}", result.ty(), spaced(operands))
            }
            Statement::Load { lanes, memory, index } => format!("{} = m{memory}[{index}]", spaced(lanes).trim_start()),
            Statement::Store { lanes, memory, index } => format!("m{memory}[{index}] ={}", spaced(lanes)),
            Statement::Atomic { op, memory, index, value } => format!("atomic {op:?} m{memory}[{index}] {value}"),
            Statement::If { condition, .. } => format!("if {condition}"),
            Statement::Loop { counter, count, .. } => format!("for {counter} in 0..{count}"),
            Statement::Intrinsic { op, results, operands } => {
                format!("{op:?}{} ->{}", spaced(operands), spaced(results))
            }
            Statement::Barrier => "barrier".into(),
        };
        writeln!(f, "{:indent$}{line}", "")?;
        if let Statement::If { body, .. } | Statement::Loop { body, .. } = statement {
            block(f, body, indent + 4)?;
        }
    }
    Ok(())
}
