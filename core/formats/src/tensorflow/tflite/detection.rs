//! The custom op that ends an SSD detector.

use tensorweft_graph::{DType, Result};

use super::custom;
use super::op::Op;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::{Attr, Call};
use crate::tensorflow::ops::boxes::{Limits, best, filled};
use crate::tensorflow::ops::movement::pad_axes;

const USUAL_OF_A_CLASS: f64 = 100.0;

/// From one image's offsets and scores, and the anchors, to its boxes, classes and scores, and their count.
pub fn postprocess<'a>(op: &Op, call: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let ([offsets, scores, anchors], builder) = (call.operands()?, call.builder);
    let options = custom::attrs(op, |_, number| Attr::Float(number as f32))?;
    let option = |key: &str| match options.get(key) {
        Some(_) => options.float(key, 0.0),
        None => Err(damaged(format!("its option {key} is missing"))),
    };
    let of_a_box = option("max_classes_per_detection")?.max(1.0) as i64;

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
    let is_regular = options.float("use_regular_nms", 0.0)? != 0.0;
    let (competing, labels, of_a_class) = match is_regular {
        true => (scores, scores.len(0).range().unsqueeze(&[1]), of_a_class),
        // Each box competes with its best score, under its own number.
        false => (scores.reduce("ReduceMax", &[0], true), scores.len(1).range(), in_all),
    };
    let limits = Limits {
        of_a_class: builder.int(of_a_class as i64),
        in_all: builder.int(in_all as i64),
        overlap: boxes.number(option("nms_iou_threshold")?),
        // A score may equal this op's threshold.
        score: boxes.number((option("nms_score_threshold")? as f32).next_down().into()),
    };
    options.finish("TFLite_Detection_PostProcess")?;
    let [boxes, best_scores, labels, count] = best([boxes, competing, labels], &limits);
    let found = match is_regular {
        true => [boxes, labels, best_scores].map(|rows| filled(rows, limits.in_all * builder.int(of_a_box))),
        false => best_classes(boxes, scores.take(1, labels).permute(&[1, 0]), count, [of_a_box.min(classes), of_a_box]),
    };
    Ok(found.into_iter().chain([count.cast(DType::F32)]).map(|result| result.unsqueeze(&[0])).collect())
}

/// The boxes, labels and scores of the `best` classes of each of the first `count` boxes, with `room` rows for a box.
fn best_classes<'a>(boxes: Value<'a>, scores: Value<'a>, count: Value<'a>, [best, room]: [i64; 2]) -> [Value<'a>; 3] {
    let builder = boxes.builder;
    let found = scores.node("TopK", &[builder.ints(&[best])]).many(2);
    let is_found = boxes.len(0).range().less(count).unsqueeze(&[1, 2]);
    let spaced = |x: Value<'a>| pad_axes(x.only_if(is_found, 0.0), &[1], builder.ints(&[0, room - best]));
    let boxes = spaced(boxes.unsqueeze(&[1]).expand(builder.ints(&[1, best, 1]))).reshaped(&[-1, 4]);
    let [labels, scores] = [found[1].cast(DType::F32), found[0]].map(|x| spaced(x.unsqueeze(&[2])).reshaped(&[-1]));
    [boxes, labels, scores]
}
