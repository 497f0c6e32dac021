//! Non-maximum suppression.

use super::movement::pad_axes;
use super::prelude::*;

/// The first `len` rows of `x`, of which any that it lacks are zeros.
pub fn filled<'a>(x: Value<'a>, len: Value<'a>) -> Value<'a> {
    pad_axes(x, &[0], x.builder.join(&[x.builder.int(0), len.list() - x.len(0)]))
}

/// The positions of the boxes that are kept, their scores, and how many they are.
pub fn suppress<'a>(c: &Call<'a>) -> Result<[Value<'a>; 3]> {
    let ([boxes, scores, most, overlap], further) = c.leading()?;
    let (builder, real) = (c.builder, |x: Value<'a>| x.cast(DType::F32));
    let hard = || {
        let limits = [overlap].into_iter().chain(further.first().copied()).map(|limit| real(limit).reshaped(&[1]));
        let given = [real(boxes).unsqueeze(&[0]), real(scores).unsqueeze(&[0, 1]), most.list()];
        let kept =
            builder.node("NonMaxSuppression", &given.into_iter().chain(limits).collect::<Vec<_>>()).one().at(1, 2);
        vec![kept, scores.take(0, kept)]
    };
    let chosen = match *further {
        [least, sigma] => builder.branch(sigma.greater(0.0), &|is_soft| {
            // TensorFlow then ignores the limit of overlap, and LiteRT does not.
            let overlap = if c.flag("always_limited")? { overlap } else { overlap.number(f64::INFINITY) };
            if is_soft { softly([boxes, scores, most, overlap, least, sigma]) } else { Ok(hard()) }
        })?,
        _ => hard(),
    };
    let (count, mut lists) = (chosen[0].len(0), [chosen[0].cast(DType::I32), chosen[1]]);
    if c.flag("pad_to_max_output_size")? {
        lists = lists.map(|list| filled(list, most));
    }
    Ok([lists[0], lists[1], count.cast(DType::I32)])
}

/// Each iteration takes the best box, and lowers the others' scores by how much they overlap it.
fn softly<'a>([boxes, scores, most, overlap, least, sigma]: [Value<'a>; 6]) -> Result<Vec<Value<'a>>> {
    let builder = boxes.builder;
    let corners = boxes.split(1, 2);
    let trip_count = most.i64().reshaped(&[]).min(scores.len(0));
    let (low, high) = (corners[0].min(corners[1]), corners[0].max(corners[1]));
    let area = |sides: Value<'a>| sides.max(0.0).reduce("ReduceProd", &[1], false);
    let (areas, counts) = (area(high - low), |scores: Value<'a>| scores.greater(least));
    let going = |scores| counts(scores).any(builder.ints(&[0]), false);
    let first = [
        scores,
        builder.int(0).expand(trip_count.list()),
        scores.number(0.0).expand(trip_count.list()),
        builder.int(0),
    ];
    let last = builder.repeat([trip_count, going(scores)], &first, |iteration, carried| {
        let (scores, is_now) = (carried[0], trip_count.range().equal(iteration));
        let best = scores.node("ArgMax", &[]).int("keepdims", 0).one();
        let common = area(high.min(high.take(0, best)) - low.max(low.take(0, best)));
        let share = (common / (areas + areas.take(0, best) - common)).only_if(common.greater(0.0), 0.0);
        let stays =
            counts(scores).with("And", share.less(overlap)).with("And", scores.len(0).range().equal(best).map("Not"));
        let next = (scores * (share * share * -0.5 / sigma).map("Exp")).only_if(stays, f64::NEG_INFINITY);
        let kept = [best.only_if(is_now, carried[1]), scores.take(0, best).only_if(is_now, carried[2])];
        Ok(vec![going(next), next, kept[0], kept[1], iteration + 1.0])
    })?;
    Ok(last[1..3].iter().map(|list| list.take(0, last[3].range())).collect())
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
        let candidates = [boxes.take(0, image).permute(&[1, 0, 2]), scores.take(0, image).permute(&[1, 0]), labels];
        let [boxes, scores, labels, count] = best(candidates, &limits);
        let boxes = if clips { boxes.clip(0.0, 1.0) } else { boxes };
        Ok(vec![c.builder.scalar(DType::Bool, 1.0), boxes, scores, labels, count.cast(DType::I32)])
    })
}
