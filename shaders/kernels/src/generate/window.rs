//! What a sliding window sees of a dense, channels-last input.

use tensorweft_compiler::Access;
use tensorweft_graph::{Dim, Window};

use super::index::{last, unravel};
use crate::ir::{Builder, Val};

pub(super) struct Patches<'a> {
    pub(super) x: &'a Access,
    pub(super) window: &'a Window,
}

impl Patches<'_> {
    /// The batch and the window's positions along each axis.
    pub(super) fn shape(&self) -> Vec<Dim> {
        let shape = &self.x.view.shape;
        let positions = (0..self.window.size.len()).map(|axis| self.window.positions(axis, &shape[axis + 1]));
        [shape[0].clone()].into_iter().chain(positions).collect()
    }

    pub(super) fn channels(&self) -> &Dim {
        last(&self.x.view.shape)
    }

    /// Whether `tap` of the window at row-major `position` is inside the input, and the element of its first channel.
    pub(super) fn locate<'b>(&self, position: Val<'b>, tap: &[Val<'b>]) -> (Val<'b>, Val<'b>) {
        let (Window { strides, dilations, pads, .. }, view) = (self.window, &self.x.view);
        let at = unravel(position, &self.shape());
        let (mut inside, mut start) = (position.builder.bool(true), at[0] * &view.strides[0]);
        for (axis, &tap) in tap.iter().enumerate() {
            // Before the input, this wraps to a number that is past its end.
            let seen = at[axis + 1] * strides[axis] as u32 - pads[axis].0 as u32 + tap * dilations[axis] as u32;
            if pads[axis] != (0, 0) {
                inside = inside & seen.below(&view.shape[axis + 1]);
            }
            start = start + seen * &view.strides[axis + 1];
        }
        (inside, start)
    }

    /// Loops over the window's taps.
    pub(super) fn for_each_tap<'b>(&self, b: &'b Builder, visit: impl FnOnce(&[Val<'b>])) {
        fn nest<'b>(b: &'b Builder, sizes: &[usize], tap: &[Val<'b>], visit: impl FnOnce(&[Val<'b>])) {
            match sizes.split_first() {
                None => visit(tap),
                Some((&size, rest)) => b.repeat(size as u32, |at| nest(b, rest, &[tap, &[at]].concat(), visit)),
            }
        }
        nest(b, &self.window.size, &[], visit);
    }
}
