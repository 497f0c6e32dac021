//! The custom op that ends an SSD detector.

use tensorweft_graph::{DType, Result};

use super::custom;
use super::op::Op;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::{Attr, Call, unsupported};
use crate::tensorflow::ops::boxes::{Limits, best};

const USUAL_OF_A_CLASS: f64 = 100.0;

/// From one image's offsets and scores, and the anchors, to its boxes, classes and scores, and their count.
pub fn postprocess<'a>(op: &Op, call: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let ([offsets, scores, anchors], builder) = (call.operands()?, call.builder);
    let options = custom::attrs(op, |_, number| Attr::Float(number as f32))?;
    let option = |key: &str| match options.get(key) {
        Some(_) => options.float(key, 0.0),
        None => Err(damaged(format!("its option {key} is missing"))),
    };
    if option("max_classes_per_detection")? != 1.0 {
        return unsupported("a detection of several classes");
    }

    // An anchor is its centre and its size, down and then across. Further offsets are those of key points.
    let scales = [option("y_scale")?, option("x_scale")?, option("h_scale")?, option("w_scale")?];
    let offsets = offsets.squeeze(&[0]).slice(1, 0, 4, 1) / builder.vector(scales.map(|scale| scale as f32).to_vec());
    let (offsets, anchors) = (offsets.split(1, 2), anchors.split(1, 2));
    let (centres, halves) = (offsets[0] * anchors[1] + anchors[0], offsets[1].map("Exp") * anchors[1] * 0.5);
    let boxes = builder.concat(&[centres - halves, centres + halves], 1);

    // The first class may be the background.
    let classes = option("num_classes")?.max(1.0) as i64;
    let scores = scores.squeeze(&[0]).slice(1, -classes, END, 1).permute(&[1, 0]);
    let in_all = option("max_detections")?;
    let of_a_class = options.float("detections_per_class", USUAL_OF_A_CLASS)?.min(in_all);
    let (scores, labels, of_a_class) = match options.float("use_regular_nms", 0.0)? != 0.0 {
        true => (scores, scores.len(0).range().unsqueeze(&[1]), of_a_class),
        // Each box has only its best class, and all compete.
        false => (scores.reduce("ReduceMax", &[0], true), scores.map("ArgMax"), in_all),
    };
    let limits = Limits {
        of_a_class: builder.int(of_a_class as i64),
        in_all: builder.int(in_all as i64),
        overlap: boxes.number(option("nms_iou_threshold")?),
        // A score may equal this op's threshold.
        score: boxes.number((option("nms_score_threshold")? as f32).next_down().into()),
    };
    options.finish("TFLite_Detection_PostProcess")?;
    let [boxes, scores, labels, count] = best([boxes, scores, labels], &limits);
    Ok([boxes, labels, scores, count.cast(DType::F32)].map(|result| result.unsqueeze(&[0])).to_vec())
}
