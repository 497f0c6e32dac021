//! Sampling an image at given coordinates, which run from -1 to 1 and name the last spatial axis first.

use tensorweft_ops::math::floor_mod;

use super::prelude::*;

/// Each is a gather of its own. This allows cubic interpolation in four dimensions.
const MAX_TAPS: usize = 256;
/// Pixels are counted in i32, with room for the taps around this.
const FARTHEST: f64 = (1 << 30) as f64;

/// One pixel that an axis contributes.
struct Tap {
    index: Value,
    inside: Value,
    weight: Formula,
}

pub fn sample(cx: &mut Context) -> ImportResult<Value> {
    let (x, grid) = (cx.input(0)?, cx.input(1)?);
    let (shape, grid_shape) = (cx.shape(x), cx.shape(grid));
    let ([batch, channels, space @ ..], [_, points @ .., rank]) = (&shape[..], &grid_shape[..]) else {
        return invalid(format!("{} cannot be sampled at {}", cx.graph.ty(x), cx.graph.ty(grid)));
    };
    if space.is_empty() || points.len() != space.len() || known(rank)? != space.len() as i64 {
        return invalid(format!("the grid {} does not fit the spatial axes of {}", cx.graph.ty(grid), cx.graph.ty(x)));
    }
    let (pixels, count): (Dim, Dim) = (space.iter().product(), points.iter().product());
    let image = cx.graph.reshape(x, &[batch.clone(), channels.clone(), pixels.clone()])?;
    let grid = cx.graph.reshape(grid, &[grid_shape[0].clone(), Dim::ONE, count.clone(), rank.clone()])?;
    let (grid, dtype) = (cx.widen(grid)?, cx.graph.dtype(x));
    let wide = if dtype.is_float() { dtype.accumulator() } else { cx.graph.dtype(grid) };

    let (zero, yes) = (cx.graph.scalar(DType::I32, 0), cx.graph.scalar(DType::Bool, true));
    let mut corners = vec![Tap { index: zero, inside: yes, weight: cx.graph.scalar(wide, 1).into() }];
    for (axis, len) in space.iter().enumerate() {
        let coordinate = cx.graph.slice(grid, 3, (space.len() - 1 - axis).into(), 1, Dim::ONE)?;
        let (coordinate, len) = (cx.graph.squeeze(coordinate, &[3])?, cx.size_as(len, DType::I32)?);
        let taps = taps(cx, coordinate, len)?;
        if corners.len() * taps.len() > MAX_TAPS {
            return unsupported(format_args!("interpolating between more than {MAX_TAPS} pixels"));
        }
        let pairs: Vec<_> = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap))).collect();
        let join = |(corner, tap): (&Tap, &Tap)| {
            let index = cx.build(add(mul(corner.index, len), tap.index))?;
            let weight = mul(&corner.weight, cast(&tap.weight, wide));
            Ok(Tap { index, inside: cx.build(and(corner.inside, tap.inside))?, weight })
        };
        corners = pairs.into_iter().map(join).collect::<ImportResult<_>>()?;
    }

    let (beyond, mut total) = (cx.size_as(&pixels, DType::I32)?, None);
    for Tap { index, inside, weight } in &corners {
        // A gather gives zero beyond the end, which a weight of zero would not make of an infinite pixel.
        let index = cx.build(select(*inside, *index, beyond))?;
        let index = cx.graph.broadcast(index, &[batch.clone(), channels.clone(), count.clone()])?;
        let pixel = cx.graph.push(Op::Gather { axis: 2 }, &[image, index])?;
        let term = if corners.len() == 1 { pixel.into() } else { mul(cast(pixel, wide), weight) };
        total = Some(cx.build(total.map_or(term.clone(), |total: Value| add(total, term)))?);
    }
    let sampled = cx.narrow(total.expect("there is a tap"), x)?;
    Ok(cx.graph.reshape(sampled, &[&shape[..2], points].concat())?)
}

/// The pixels around `coordinate`, on an axis of `len`.
fn taps(cx: &mut Context, coordinate: Value, len: Value) -> ImportResult<Vec<Tap>> {
    let (aligned, size) = (cx.get("align_corners", false)?, cast(len, cx.graph.dtype(coordinate)));
    let position = cx.build(match aligned {
        true => mul(mul(add(coordinate, 1.0), 0.5), sub(size, 1.0)),
        false => mul(sub(mul(add(coordinate, 1.0), size), 1.0), 0.5),
    })?;
    let (below, part) = (floor(position), cx.build(sub(position, floor(position)))?);
    let (first, weights) = match cx.get("mode", "linear")? {
        "nearest" => (round(position), vec![cx.graph.scalar(cx.graph.dtype(position), 1).into()]),
        "linear" | "bilinear" => (below, vec![sub(1.0, part), part.into()]),
        "cubic" | "bicubic" => {
            const A: f64 = -0.75;
            let near = |d: Formula| add(mul(sub(mul(&d, A + 2.0), A + 3.0), mul(&d, &d)), 1.0);
            let far = |d: Formula| sub(mul(add(mul(sub(mul(&d, A), 5.0 * A), &d), 8.0 * A), &d), 4.0 * A);
            (sub(below, 1.0), vec![far(add(part, 1.0)), near(part.into()), near(sub(1.0, part)), far(sub(2.0, part))])
        }
        other => return unsupported(format_args!("mode {other:?}")),
    };
    let (first, last) = (cx.build(cast(min(max(first, -FARTHEST), FARTHEST), DType::I32))?, sub(len, 1.0));
    let yes = cx.graph.scalar(DType::Bool, true);
    let tap = |(step, weight): (u8, Formula)| {
        let at = cx.build(add(first, f64::from(step)))?;
        let (index, inside) = match cx.get("padding_mode", "zeros")? {
            "zeros" => (at.into(), and(less_equal(0.0, at), less(at, len))),
            "border" => (min(max(at, 0.0), &last), yes.into()),
            "reflection" => {
                // The mirrors stand on the outer pixels if corners are aligned, and else just beyond them.
                let period = cx.build(if aligned { max(mul(&last, 2.0), 1.0) } else { mul(len, 2.0) })?;
                let folded = cx.build(floor_mod(at, period))?;
                (min(folded, sub(sub(period, folded), f64::from(!aligned))), yes.into())
            }
            other => return unsupported(format_args!("padding_mode {other:?}")),
        };
        Ok(Tap { index: cx.build(index)?, inside: cx.build(inside)?, weight: cx.build(weight)?.into() })
    };
    (0..).zip(weights).map(tap).collect()
}

pub fn affine(cx: &mut Context) -> ImportResult<Value> {
    let (theta, size) = (cx.input(0)?, cx.input(1)?);
    let ([batch, rows, columns], size) = (cx.shape_of_rank(theta)?, cx.dims(size)?);
    let space = size.get(2..).unwrap_or_default();
    let rank = space.len();
    if rank == 0
        || [known(&rows)?, known(&columns)? - 1] != [rank as i64; 2]
        || !cx.graph.assume_equal(&batch, &size[0])
    {
        return invalid(format!("{} does not transform images of size {}", cx.graph.ty(theta), List(&size)));
    }
    let rows = [rows];
    let (wide, shape) = (cx.widen(theta)?, [&size[..1], space, &rows].concat());
    let dtype = cx.graph.dtype(wide);
    let column = |cx: &mut Context, at: usize| -> ImportResult<Value> {
        let column = cx.graph.slice(wide, 2, at.into(), 1, Dim::ONE)?;
        Ok(cx.graph.reshape(column, &[&size[..1], &vec![Dim::ONE; rank], &rows].concat())?)
    };
    let shift = column(cx, rank)?;
    let mut grid = cx.graph.broadcast(shift, &shape)?;
    for (axis, len) in space.iter().enumerate() {
        let (at, len) = (cast(cx.graph.iota_along(grid, axis + 1)?, dtype), cx.size_as(len, dtype)?);
        let extent = if cx.get("align_corners", false)? { max(sub(len, 1.0), 1.0) } else { len.into() };
        let factor = column(cx, rank - 1 - axis)?;
        grid = cx.build(add(grid, mul(factor, div(sub(mul(at, 2.0), sub(len, 1.0)), extent))))?;
    }
    cx.narrow(grid, theta)
}

/// Before opset 16 a region's corners were not shifted by half a pixel.
pub fn align_regions(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(3)?;
    let inputs = [c.input(0)?, c.input(1)?, c.input(2)?, c.number((c.node.opset >= 16).into())];
    Ok(c.add(Import::HostOp(inputs.len(), crate::onnx::host_ops::regions::align), &given(&inputs), 1))
}
