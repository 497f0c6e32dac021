//! Recognises the formula that PyTorch exports for atan2, which ONNX lacks:
//!
//! ```text
//! slope = Atan(y / x)
//! Where(x < 0, Where(y > 0, slope + π, slope - π), slope)
//! ```
//!
//! As written it gives -π for π where `y` is exactly 0, as in the first and last bins of a real signal's spectrum, and
//! NaN at the origin. The model was trained with the true function.

use std::collections::HashMap;
use std::f64::consts::PI;

use tensorweft_graph::{Array, Slot};

use super::composer::given;
use super::node::{Node, Slots};
use super::ops::ATAN2;

/// Half a step of an f16 at π.
const PI_TOLERANCE: f64 = 1e-3;

/// Replaces the last node of each such formula. `nodes` are as the file has them.
pub fn recognise(nodes: &mut [Node], slots: &Slots) {
    if !nodes.iter().any(|node| node.op_type == "Atan") {
        return;
    }
    let makers = nodes.iter().filter_map(|node| Some(((*node.outputs.first()?)?, node))).collect();
    let matcher = Matcher { makers, slots };
    let found: Vec<Option<[Slot; 2]>> = nodes.iter().map(|node| matcher.coordinates(node)).collect();
    for (node, coordinates) in nodes.iter_mut().zip(found) {
        if let Some(coordinates) = coordinates {
            *node = node.doing(ATAN2, given(&coordinates), node.outputs.clone());
        }
    }
}

struct Matcher<'a> {
    makers: HashMap<Slot, &'a Node>,
    slots: &'a Slots,
}

impl Matcher<'_> {
    /// `y` and `x`, if `last` ends the formula.
    fn coordinates(&self, last: &Node) -> Option<[Slot; 2]> {
        let [is_left, shifted, slope] = self.operands((*last.outputs.first()?)?, "Where")?;
        let [quotient] = self.operands(slope, "Atan")?;
        let [y, x] = self.operands(quotient, "Div")?;
        let [is_above, plus_pi, minus_pi] = self.operands(shifted, "Where")?;
        let relates = |result: Slot, op_type: &str, operand: Slot, number: f64, tolerance: f64| {
            let [first, second] = self.operands(result, op_type)?;
            (first == operand && (self.number(second)? - number).abs() <= tolerance).then_some(())
        };
        relates(is_left, "Less", x, 0.0, 0.0)?;
        relates(is_above, "Greater", y, 0.0, 0.0)?;
        relates(plus_pi, "Add", slope, PI, PI_TOLERANCE)?;
        relates(minus_pi, "Sub", slope, PI, PI_TOLERANCE)?;
        Some([y, x])
    }

    /// The inputs of the node that makes `slot`, if that is an `op_type`.
    fn operands<const N: usize>(&self, slot: Slot, op_type: &str) -> Option<[Slot; N]> {
        let node = self.makers.get(&slot).filter(|node| node.op_type == op_type)?;
        node.inputs.iter().copied().collect::<Option<Vec<Slot>>>()?.try_into().ok()
    }

    /// The value of a constant scalar, which may have been renamed or cast.
    fn number(&self, mut slot: Slot) -> Option<f64> {
        let array: &Array = loop {
            let Some(node) = self.makers.get(&slot) else { break self.slots.stored(slot)? };
            match &node.op_type[..] {
                "Identity" | "Cast" | "CastLike" => slot = (*node.inputs.first()?)?,
                "Constant" => match node.attributes.required("value") {
                    Ok(array) => break array,
                    Err(_) => return node.attributes.required("value_float").ok(),
                },
                _ => return None,
            }
        };
        array.shape().is_empty().then(|| array.get(0).as_f64())
    }
}
