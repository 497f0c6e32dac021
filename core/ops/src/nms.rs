//! Non-maximum suppression (NMS). The size of its result depends on values, so the host runs it, on arrays.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tensorweft_graph::{Array, Result};

use crate::check::invalid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BoxFormat {
    /// Two opposite corners, `[y1, x1, y2, x2]` or `[x1, y1, x2, y2]`.
    #[default]
    Corners,
    /// `[x, y, width, height]`, around the centre.
    Centre,
}

#[derive(Clone, Debug)]
pub struct NmsOptions {
    pub format: BoxFormat,
    /// A box is dropped if its intersection over union with a better one is more than this.
    pub iou_threshold: f32,
    /// A box is dropped unless its score is more than this.
    pub score_threshold: Option<f32>,
    /// For each class of each image.
    pub max_boxes: usize,
}

/// The low and the high edge, along each axis.
type Edges = [[f32; 2]; 2];

/// From f32 `boxes[images, count, 4]` and `scores[images, classes, count]`, the i64 `[kept, 3]` image, class and box of
/// each one that is kept. Within a class the best comes first.
pub fn non_max_suppression(boxes: &Array, scores: &Array, options: &NmsOptions) -> Result<Array> {
    let (classes, count) = match (boxes.shape(), scores.shape()) {
        (&[images, count, 4], &[batch, classes, scored]) if [images, count] == [batch, scored] => (classes, count),
        _ => {
            return invalid(format!(
                "the boxes {} do not fit the scores {}: they must be [images, boxes, 4] and [images, classes, boxes]",
                boxes.ty(),
                scores.ty()
            ));
        }
    };
    let edges = |&[a, b, c, d]: &[f32; 4]| match options.format {
        BoxFormat::Centre => [[a - c / 2.0, a + c / 2.0], [b - d / 2.0, b + d / 2.0]],
        BoxFormat::Corners => [[a.min(c), a.max(c)], [b.min(d), b.max(d)]],
    };
    let boxes: Vec<Edges> = boxes.to_vec::<f32>()?.as_chunks().0.iter().map(edges).collect();

    let mut chosen = Vec::new();
    for (row, scores) in scores.to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
        let (image, class) = (row / classes, row % classes);
        for index in kept_boxes(&boxes[image * count..], scores, options) {
            chosen.extend([image, class, index].map(|number| number as i64));
        }
    }
    let kept = chosen.len() / 3;
    Array::from_vec(chosen, &[kept, 3])
}

fn kept_boxes(boxes: &[Edges], scores: &[f32], options: &NmsOptions) -> Vec<usize> {
    let is_candidate = |&index: &usize| options.score_threshold.is_none_or(|least| scores[index] > least);
    // A heap, since few may be wanted. Of equal scores the first comes first.
    let ranked = |index: usize| (rank_of(scores[index]), Reverse(index));
    let mut candidates: BinaryHeap<_> = (0..scores.len()).filter(is_candidate).map(ranked).collect();
    let mut kept: Vec<usize> = Vec::new();
    while kept.len() < options.max_boxes
        && let Some((_, Reverse(index))) = candidates.pop()
    {
        if kept.iter().all(|&better| iou(&boxes[index], &boxes[better]) <= options.iou_threshold) {
            kept.push(index);
        }
    }
    kept
}

/// An integer in the order of scores, in which the zeros are equal and NaN is the greatest.
fn rank_of(score: f32) -> i32 {
    let magnitude = score.abs().to_bits() as i32;
    match score {
        _ if score.is_nan() => i32::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

fn iou(a: &Edges, b: &Edges) -> f32 {
    let area = |[[top, bottom], [left, right]]: Edges| (bottom - top).max(0.0) * (right - left).max(0.0);
    if (0..2).fold(false, |is_apart, axis| is_apart | (a[axis][1] <= b[axis][0]) | (b[axis][1] <= a[axis][0])) {
        return 0.0;
    }
    let common = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if common > 0.0 { common / (area(*a) + area(*b) - common) } else { 0.0 }
}
