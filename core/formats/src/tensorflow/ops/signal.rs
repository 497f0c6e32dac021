//! Fourier transforms of real signals. ONNX keeps the parts of a complex number along a last axis.

use super::movement::stack;
use super::prelude::*;

pub fn parts<'a>(c: &Call<'a>) -> Result<[Value<'a>; 2]> {
    c.only()?.parts().ok_or_else(|| Error::invalid("its operand must be complex"))
}

/// Over the last axis, and with two lengths also over the one before.
pub fn forward<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, lengths] = c.operands()?;
    let length = |position| lengths.i64().at(0, position);
    let mut spectrum = x.unsqueeze(&[-1]).node("DFT", &[length(-1)]).int("onesided", 1).one();
    if lengths.fixed_size(0)? > 1 {
        spectrum = spectrum.node("DFT", &[length(0), c.builder.int(-3)]).one();
    }
    Ok(spectrum.at(-1, 0).complex(spectrum.at(-1, 1)))
}

pub fn inverse<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [spectrum, length] = c.operands()?;
    let parts = spectrum.parts().ok_or_else(|| Error::invalid("its operand must be complex"))?;
    let transform = stack(c.builder, &parts, -1).node("DFT", &[length.i64().at(0, 0)]);
    Ok(transform.int("onesided", 1).int("inverse", 1).one().squeeze(&[-1]))
}
