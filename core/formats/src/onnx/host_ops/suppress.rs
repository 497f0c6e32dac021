//! Non-maximum suppression.

use std::sync::Arc;

use tensorweft_graph::{HostOp, Result, Scalar};
use tensorweft_ops::{BoxFormat, NmsOptions, non_max_suppression};

use super::{operand, single};
use crate::onnx::attributes::Attributes;

pub fn non_maximum(attributes: &Attributes) -> Result<HostOp> {
    let format = if attributes.get("center_point_box", false)? { BoxFormat::Centre } else { BoxFormat::Corners };
    Ok(Arc::new(move |inputs| {
        let threshold = |index| single(inputs, index).map(|given| given.map(|value| value.as_f64() as f32));
        let options = NmsOptions {
            format,
            max_boxes: usize::try_from(single(inputs, 2)?.map_or(0, Scalar::as_int).max(0)).unwrap_or(usize::MAX),
            iou_threshold: threshold(3)?.unwrap_or(0.0),
            score_threshold: threshold(4)?,
        };
        Ok(vec![non_max_suppression(operand(inputs, 0)?, operand(inputs, 1)?, &options)?])
    }))
}
