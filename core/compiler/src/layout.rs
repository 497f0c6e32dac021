//! The order in which a result's axes lie in memory.
//!
//! Convs and pools are channels-last by definition. Every other op stores its result in the order of its operands, so
//! the layout spreads through a whole conv region, and the permutations around each conv cost nothing.

use std::cmp::Reverse;

use crate::View;

/// The axes of the first of `operands` that repeats nothing, from outermost in memory to innermost.
/// Axes of size 1 stay where they are, and so does everything if there is no such operand.
pub(crate) fn memory_order<'a>(rank: usize, operands: impl IntoIterator<Item = &'a View>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();

    if let Some(view) = operands.into_iter().find(|view| !view.repeats()) {
        let places: Vec<usize> = (0..rank).filter(|&axis| view.shape[axis] != 1).collect();
        let mut axes = places.clone();
        axes.sort_by_key(|&axis| Reverse(view.strides[axis].estimate().unsigned_abs()));
        places.into_iter().zip(axes).for_each(|(place, axis)| order[place] = axis);
    }
    order
}
