//! Upper bounds on what one thread does, from which an executor keeps clear of a driver's limits.

use std::collections::HashMap;

use super::{Op, Program, Space, Statement, Value};

/// An element of a buffer takes about as long to move as this many instructions take to run.
const BUFFER_ACCESS: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub instructions: u64,
    /// How often any loop's condition is tested.
    pub iterations: u64,
}

impl Program {
    /// The cost with these values for [`Program::arguments`], if every branch is taken.
    pub fn cost(&self, arguments: &[u32]) -> Cost {
        let mut given = HashMap::new();
        self.walk(&mut |statement| {
            if let Statement::Let { result, op: Op::Argument(position), .. } = statement {
                given.insert(*result, u64::from(arguments[*position]));
            }
        });
        let mut cost = Cost::default();
        self.add_cost(&self.body, 1, &given, &mut cost);
        cost
    }

    fn add_cost(&self, body: &[Statement], times: u64, given: &HashMap<Value, u64>, cost: &mut Cost) {
        for statement in body {
            let instructions = match statement {
                Statement::Let { .. } | Statement::Barrier | Statement::Intrinsic { .. } => 1,
                Statement::Atomic { .. } => BUFFER_ACCESS,
                Statement::Load { lanes, memory, .. } | Statement::Store { lanes, memory, .. } => {
                    match self.space(*memory) {
                        Space::Input | Space::Output => BUFFER_ACCESS * lanes.len() as u64,
                        Space::Workgroup(_) | Space::View(_) => lanes.len() as u64,
                        Space::Private(_) | Space::Matrix { .. } => 0,
                    }
                }
                Statement::If { body, .. } => {
                    self.add_cost(body, times, given, cost);
                    1
                }
                Statement::Loop { count, body, .. } => {
                    let count = match count {
                        Value::Constant(_, count) => *count,
                        Value::Register(..) => given.get(count).copied().unwrap_or(self.threads.into()),
                    };
                    cost.iterations = cost.iterations.saturating_add(times.saturating_mul(count + 1));
                    self.add_cost(body, times.saturating_mul(count), given, cost);
                    count
                }
            };
            cost.instructions = cost.instructions.saturating_add(times.saturating_mul(instructions));
        }
    }
}
