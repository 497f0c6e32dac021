//! Non-maximum suppression.

use std::sync::Arc;

use tensorweft_graph::{Error, HostOp, Result, Scalar};

use super::{operand, positions, single};
use crate::onnx::attributes::Attributes;

/// The low and the high edge, along each axis.
type Corners = [[f32; 2]; 2];

fn overlap(a: &Corners, b: &Corners) -> f32 {
    let area = |[[top, bottom], [left, right]]: Corners| (bottom - top).max(0.0) * (right - left).max(0.0);
    let common = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if common > 0.0 { common / (area(*a) + area(*b) - common) } else { 0.0 }
}

pub fn non_maximum(attributes: &Attributes) -> Result<HostOp> {
    let centred = attributes.get("center_point_box", false)?;
    Ok(Arc::new(move |inputs| {
        let (boxes, scores) = (operand(inputs, 0)?, operand(inputs, 1)?);
        let (classes, count) = match (boxes.shape(), scores.shape()) {
            (&[images, count, 4], &[batch, classes, scored]) if [images, count] == [batch, scored] => (classes, count),
            _ => return Err(Error::invalid(format!("the boxes {} do not fit the scores {}", boxes.ty(), scores.ty()))),
        };
        let most = usize::try_from(single(inputs, 2)?.map_or(0, Scalar::as_int).max(0)).unwrap_or(usize::MAX);
        let [allowed, least] =
            [single(inputs, 3)?, single(inputs, 4)?].map(|given| given.map(|value| value.as_f64() as f32));
        let bounds = |&[a, b, c, d]: &[f32; 4]| match centred {
            true => [[a - c / 2.0, a + c / 2.0], [b - d / 2.0, b + d / 2.0]],
            false => [[a.min(c), a.max(c)], [b.min(d), b.max(d)]],
        };
        let boxes: Vec<Corners> = boxes.to_vec::<f32>()?.as_chunks().0.iter().map(bounds).collect();

        let mut chosen = Vec::new();
        for (row, scores) in scores.to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
            let boxes = &boxes[row / classes * count..];
            let mut order: Vec<usize> = (0..count).filter(|&at| least.is_none_or(|least| scores[at] > least)).collect();
            order.sort_by(|&a, &b| Scalar::from(scores[b]).order(scores[a].into()));
            let mut kept: Vec<usize> = Vec::new();
            for at in order {
                if kept.len() < most
                    && kept.iter().all(|&other| overlap(&boxes[at], &boxes[other]) <= allowed.unwrap_or(0.0))
                {
                    kept.push(at);
                }
            }
            chosen.extend(kept.into_iter().map(|at| [row / classes, row % classes, at]));
        }
        Ok(vec![positions(chosen.concat(), &[chosen.len(), 3])?])
    }))
}
