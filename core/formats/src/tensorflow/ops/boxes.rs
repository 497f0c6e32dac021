//! Non-maximum suppression.

use super::movement::pad_axes;
use super::prelude::*;

/// The first `len` rows of `x`, of which any that it lacks are zeros.
fn filled<'a>(x: Value<'a>, len: Value<'a>) -> Value<'a> {
    pad_axes(x, &[0], x.builder.join(&[x.builder.int(0), len.list() - x.len(0)]))
}

/// The positions of the boxes that are kept, their scores, and how many they are.
pub fn suppress<'a>(c: &Call<'a>) -> Result<[Value<'a>; 3]> {
    let ([boxes, scores, most, overlap], further) = c.leading()?;
    if further.get(1).is_some_and(|sigma| sigma.as_number() != Some(0.0)) {
        return unsupported("soft non-maximum suppression");
    }
    let limits =
        [overlap].into_iter().chain(further.first().copied()).map(|limit| limit.cast(DType::F32).reshaped(&[1]));
    let given = [boxes.cast(DType::F32).unsqueeze(&[0]), scores.cast(DType::F32).unsqueeze(&[0, 1]), most.list()];
    let kept = c.builder.node("NonMaxSuppression", &given.into_iter().chain(limits).collect::<Vec<_>>()).one().at(1, 2);
    let (count, mut lists) = (kept.len(0), [kept.cast(DType::I32), scores.take(0, kept)]);
    if c.flag("pad_to_max_output_size")? {
        lists = lists.map(|list| filled(list, most));
    }
    Ok([lists[0], lists[1], count.cast(DType::I32)])
}

/// The limits of a choice among the boxes of several classes. Each is one number.
pub struct Limits<'a> {
    pub of_a_class: Value<'a>,
    pub in_all: Value<'a>,
    pub overlap: Value<'a>,
    /// A score must be above this.
    pub score: Value<'a>,
}

/// The best of `boxes[class, box, 4]` by `scores[class, box]`, each class suppressed on its own. This gives their
/// boxes, their scores and their `labels[class, box]`, all filled up with zeros, and how many they are.
pub fn best<'a>([boxes, scores, labels]: [Value<'a>; 3], limits: &Limits<'a>) -> [Value<'a>; 4] {
    let (builder, shape) = (boxes.builder, scores.shape());
    let boxes = boxes.expand(builder.join(&[shape, builder.int(4)]));
    let [overlap, score] = [limits.overlap, limits.score].map(|limit| limit.reshaped(&[1]));
    let kept =
        boxes.node("NonMaxSuppression", &[scores.unsqueeze(&[1]), limits.of_a_class.list(), overlap, score]).one();
    let kept = kept.take(1, builder.ints(&[0, 2]));
    let count = kept.len(0).min(limits.in_all.i64());
    let chosen = kept.take(0, scores.with("GatherND", kept).node("TopK", &[count.list()]).many(2)[1]);
    let [boxes, scores, labels] =
        [boxes, scores, labels.expand(shape)].map(|all| filled(all.with("GatherND", chosen), limits.in_all));
    [boxes, scores, labels.cast(DType::F32), count]
}

/// For each image, of `boxes[image, box, class or 1, 4]` by `scores[image, box, class]`.
pub fn combined<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let [boxes, scores, of_a_class, in_all, overlap, score] = c.operands()?;
    let in_all = if c.flag("pad_per_class")? { in_all.i64().min(of_a_class.i64() * scores.len(2)) } else { in_all };
    let (limits, clips) = (Limits { of_a_class, in_all, overlap, score }, c.int("clip_boxes", 1)? != 0);
    let labels = scores.len(2).range().unsqueeze(&[1]);
    c.builder.repeat([scores.len(0), c.builder.absent()], &[], |image, _| {
        let own = [boxes.take(0, image).permute(&[1, 0, 2]), scores.take(0, image).permute(&[1, 0]), labels];
        let [boxes, scores, labels, count] = best(own, &limits);
        let boxes = if clips { boxes.clip(0.0, 1.0) } else { boxes };
        Ok(vec![c.builder.scalar(DType::Bool, 1.0), boxes, scores, labels, count.cast(DType::I32)])
    })
}
