//! Images' colours, which are their last axis. Hue, saturation and value go from 0 to 1.

use super::prelude::*;

pub fn channels(x: Value) -> [Value; 3] {
    let parts = x.split(-1, 3);
    [parts[0], parts[1], parts[2]]
}

pub fn to_hsv(x: Value) -> [Value; 3] {
    let [red, green, blue] = channels(x);
    let value = red.max(green).max(blue);
    let range = value - red.min(green).min(blue);
    let sixths = ((red - green) / range + 4.0).unless(green.equal(value), (blue - red) / range + 2.0);
    let sixths = sixths.unless(red.equal(value), (green - blue) / range).only_if(range.greater(0.0), 0.0);
    [fraction(sixths / 6.0), (range / value).only_if(value.greater(0.0), 0.0), value]
}

fn fraction(x: Value) -> Value {
    x - x.map("Floor")
}

pub fn to_rgb<'a>([hue, saturation, value]: [Value<'a>; 3]) -> Value<'a> {
    let away = |centre: f64| (hue * 6.0 - centre).map("Abs");
    let pure = hue.builder.concat(&[away(3.0) - 1.0, -away(2.0) + 2.0, -away(4.0) + 2.0], -1).clip(0.0, 1.0);
    ((pure - 1.0) * saturation + 1.0) * value
}

pub fn contrast<'a>(x: Value<'a>, factor: Value<'a>) -> Value<'a> {
    let mean = x.reduce("ReduceMean", &[-3, -2], true);
    (x - mean) * factor.cast(x.dtype()) + mean
}

pub fn hue<'a>(x: Value<'a>, shift: Value<'a>) -> Value<'a> {
    // It keeps the least and the greatest channel, which may be negative.
    let least = x.reduce("ReduceMin", &[-1], true);
    let [hue, saturation, value] = to_hsv(x - least);
    to_rgb([fraction(hue + shift.cast(x.dtype())), saturation, value]) + least
}

pub fn saturation<'a>(x: Value<'a>, factor: Value<'a>) -> Value<'a> {
    let [hue, saturation, value] = to_hsv(x);
    to_rgb([hue, (saturation * factor.cast(x.dtype())).clip(0.0, 1.0), value])
}
