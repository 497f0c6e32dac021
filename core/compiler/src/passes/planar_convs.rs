//! 3-D convs as 2-D convs that Winograd's method takes. Each frame is an image, whose channels are those of all the
//! frames under the window.

use tensorweft_graph::{Composite, Dim, Graph, Op, Result, Value, Window};

use crate::Backend;

pub fn make_convs_planar(graph: Graph, device: &dyn Backend) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let (Op::Composite(Composite::Conv { window, groups: 1 }), [_, _, _, _, filters]) =
            (&node.op, &node.ty.shape[..])
        else {
            return Ok(None);
        };
        let x = moved.get(node.inputs[0]);
        let frames = &node.ty.shape[1];
        let shape = new.shape(x).to_vec();
        let images = [&shape[0] * frames, shape[2].clone(), shape[3].clone(), &shape[4] * window.size[0]];
        let planar = Window {
            size: window.size[1..].to_vec(),
            strides: window.strides[1..].to_vec(),
            dilations: window.dilations[1..].to_vec(),
            pads: window.pads[1..].to_vec(),
        };
        // Without its neighbours, a lone frame would mostly be multiplied with padding.
        if (shape[1] == 1 && window.size[0] > 1) || !device.has_winograd_for(&images, filters, &planar) {
            return Ok(None);
        }
        let filter = new.move_axis(moved.get(node.inputs[1]), 1, 3)?;
        let filter =
            new.reshape(filter, &[filters.clone(), planar.size[0].into(), planar.size[1].into(), images[3].clone()])?;
        let stacked = stack_frames(new, x, window, frames)?;
        let stacked = new.reshape(stacked, &images)?;
        let result = new.push(Op::Composite(Composite::Conv { window: planar, groups: 1 }), &[stacked, filter])?;
        new.reshape(result, &node.ty.shape).map(Some)
    })
}

fn stack_frames(graph: &mut Graph, x: Value, window: &Window, frames: &Dim) -> Result<Value> {
    let (before, after) = window.pads[0];
    let zero = graph.scalar(graph.dtype(x), 0);
    let padded = graph.pad(x, 1, before.into(), after.into(), zero)?;
    let mut seen = Vec::new();
    for tap in 0..window.size[0] {
        let start = tap * window.dilations[0];
        seen.push(graph.slice(padded, 1, start.into(), window.strides[0] as i64, frames.clone())?);
    }
    graph.concat(&seen, 4)
}
