//! Ops that pass their operand on, or fail the run.

use super::prelude::*;

pub fn finite<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let x = c.only()?;
    let is_finite = x.map("Abs").less(f64::INFINITY).reshaped(&[-1]).all(c.builder.ints(&[0]), false);
    c.builder.assert(is_finite, &format!("{}: a tensor has NaN or infinite values", c.text("message", "")?));
    Ok(x)
}

pub fn shaped<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let x = c.only()?;
    let Some(wanted) = c.shape("shape")? else { return Ok(x) };
    let real = x.parts().map_or(x, |[real, _]| real);
    let rank = wanted.len();
    if real.sizes().is_none_or(|sizes| sizes.len() != rank) {
        c.builder.assert(real.shape().map("Size").equal(rank as f64), &format!("a tensor must have {rank} axes"));
    }
    for (axis, size) in (0..).zip(wanted) {
        if let Some(size) = size.filter(|&size| real.size(axis) != Some(size as i64)) {
            c.builder.assert(real.len(axis).equal(size as f64), &format!("axis {axis} must have size {size}"));
        }
    }
    Ok(x)
}
