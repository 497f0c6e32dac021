//! Which loops are written out in full.

use crate::ir::{Program, Space, Statement, Value, walk};

/// The most statements that a loop may become. More would cost compile time and instruction cache.
const MAX_STATEMENTS: u64 = 2048;

/// The most rounds of an inner loop. Longer ones are left to the driver's compiler.
const MAX_INNER_ROUNDS: u64 = 8;

/// The rounds of a loop that is worth unrolling: one that indexes a private array, whose elements are then plain
/// registers, or a short inner one, whose addresses in workgroup memory then differ by constants.
pub(super) fn rounds(program: &Program, count: Value, body: &[Statement]) -> Option<u32> {
    let Value::Constant(_, count) = count else { return None };
    let (mut statements, mut indexes_array, mut inner) = (0, false, count <= MAX_INNER_ROUNDS);
    walk(body, &mut |statement| {
        statements += 1;
        match statement {
            Statement::Let { .. } => {}
            Statement::Load { memory, index, .. } | Statement::Store { memory, index, .. } => {
                match program.space(*memory) {
                    Space::Private(_) => indexes_array |= matches!(index, Value::Register(..)),
                    Space::Workgroup(_) => {}
                    _ => inner = false,
                }
            }
            _ => inner = false,
        }
    });
    ((indexes_array || inner) && count * statements <= MAX_STATEMENTS).then_some(count as u32)
}
