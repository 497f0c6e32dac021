//! Ops that collect rows by a number that each has.

use super::index::{look_up, scattered};
use super::prelude::*;

/// What an empty segment gives. An integer takes its own type's extreme.
fn neutral<'a>(x: Value<'a>, reduction: &str) -> Value<'a> {
    let largest = if x.dtype() == DType::F32 { f32::MAX.into() } else { f64::INFINITY };
    x.number(match reduction {
        "max" => -largest,
        "min" => largest,
        "mul" => 1.0,
        _ => 0.0,
    })
}

/// `reduction` is ScatterND's. A segment that is not among the `count` is an error.
fn collected<'a>([x, segments, count]: [Value<'a>; 3], reduction: &str) -> Result<Value<'a>> {
    let first = neutral(x, reduction).expand(x.builder.join(&[count, x.shape_of(segments.rank()?, END)]));
    Ok(scattered([first, segments.unsqueeze(&[-1]), x], reduction))
}

/// The rows of a negative segment are left out: they become neutral, and join the first.
pub fn unsorted<'a>(c: &Call<'a>, reduction: &str) -> Result<Value<'a>> {
    let [x, segments, count] = c.operands()?;
    let (segments, count) = (segments.i64(), count.list());
    let is_left_out = segments.less(0.0);
    let ones = x.shape_of(segments.rank()?, END) * 0.0 + 1.0;
    let rows = x.unless(is_left_out.regroup(&[segments.shape(), ones]), neutral(x, reduction));
    // Without any segments they need a spare one, which no other row may reach.
    let spare = count.equal(0.0).i64().reshaped(&[]);
    let places = (segments + spare).unless(is_left_out, 0.0);
    Ok(collected([rows, places, count + spare], reduction)?.node("Slice", &[c.builder.ints(&[0]), count]).one())
}

/// The segments end with the last that is named. With three operands, the second picks the rows.
pub fn sorted<'a>(c: &Call<'a>, reduction: &str) -> Result<Value<'a>> {
    let [x, segments] = match c.inputs[..] {
        [x, rows, segments] => [look_up(x, 0, rows), segments],
        _ => c.operands()?,
    };
    let count = c.builder.join(&[segments, c.builder.int(-1)]).reduce("ReduceMax", &[0], false) + 1.0;
    let sums = |x| collected([x, segments, count], "add");
    let sizes = || sums(x.number(1.0).expand(x.shape()));
    match reduction {
        "mean" => Ok(sums(x)? / sizes()?.max(1.0)),
        "root" => Ok(sums(x)? / sizes()?.max(1.0).map("Sqrt")),
        // Here an empty segment gives zero.
        "max" | "min" => Ok(collected([x, segments, count], reduction)?.unless(sizes()?.equal(0.0), 0.0)),
        _ => collected([x, segments, count], reduction),
    }
}

/// For each number below a limit, the sum of the weights of the elements that equal it. Without weights each is 1.
pub fn counts<'a>(c: &Call<'a>, by_row: bool) -> Result<Value<'a>> {
    let [x, limit, weights] = c.operands()?;
    let has_negative = x.less(0.0).reshaped(&[-1]).any(c.builder.ints(&[0]), false);
    c.builder.assert(has_negative.map("Not"), "the values that are counted must not be negative");
    let column = |x: Value<'a>| if by_row { x.unsqueeze(&[-1]) } else { x.reshaped(&[-1, 1]) };
    let binary = c.flag("binary_output")?;
    let each = if binary || weights.size(0) == Some(0) { weights.number(1.0) } else { column(weights) };
    let sums = each.only_if(column(x).i64().equal(limit.reshaped(&[]).range()), 0.0).reduce("ReduceSum", &[-2], false);
    Ok(if binary { sums.min(1.0) } else { sums })
}
