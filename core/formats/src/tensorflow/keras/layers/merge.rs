//! Layers that join several inputs.

use tensorweft_graph::{DType, Result};

use super::norm::unit;
use super::operation::matmul_dtype;
use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::keras::call::Tensor;
use crate::tensorflow::keras::dtypes::{promoted, real};
use crate::tensorflow::keras::layer::Layer;

/// In the dtype that they meet in.
fn operands<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let inputs = l.inputs()?;
    if inputs.is_empty() {
        return Err(damaged("it is given nothing"));
    }
    let dtype = inputs.iter().map(|input| input.value.dtype()).fold(DType::Bool, promoted);
    let sees_masks = l.passes_masks_of_lists();
    let operand =
        |input: Tensor<'a>| Tensor { value: input.value.cast(dtype), mask: input.mask.filter(|_| sees_masks) };
    Ok(inputs.into_iter().map(operand).collect())
}

pub fn elementwise<'a>(l: &Layer<'a>, class: &str) -> Result<Tensor<'a>> {
    let mut inputs = operands(l)?;
    // An input of lower rank gets its further axes after the batch.
    let rank = inputs.iter().filter_map(|input| input.value.rank().ok()).max().unwrap_or(0);
    for Tensor { value, .. } in &mut inputs {
        let value_rank = value.rank().ok().filter(|&known| known > 0).unwrap_or(rank);
        *value = value.unsqueeze(&(1..=rank - value_rank).collect::<Vec<_>>());
    }
    let masks = inputs.iter().filter_map(|input| input.mask);
    let mask = match l.is_three() {
        true => masks.reduce(|a, b| a.with("Or", b)).filter(|_| inputs.iter().all(|input| input.mask.is_some())),
        false => masks.reduce(|a, b| a.with("And", b)),
    };
    // In Keras 3 a product, a maximum and a minimum pass over what is masked.
    let counts = |input: &Tensor<'a>| input.mask.filter(|_| l.is_three()).map(|mask| mask.unsqueeze(&[-1]));
    let (values, first) = (inputs.iter().map(|input| input.value), inputs[0].value);
    let value = match class {
        "Add" => values.skip(1).fold(first, |sum, x| sum + x),
        "Average" => values.skip(1).fold(first, |sum, x| sum + x).cast(real(first.dtype())) / inputs.len() as f64,
        "Subtract" => values.skip(1).fold(first, |rest, x| rest - x),
        "Multiply" => {
            let factors =
                inputs.iter().map(|input| counts(input).map_or(input.value, |kept| input.value.only_if(kept, 1.0)));
            let product = factors.reduce(|product, x| product * x).unwrap_or(first);
            counts(&Tensor { value: product, mask }).map_or(product, |kept| product.only_if(kept, 0.0))
        }
        _ => {
            let join = |(best, seen): (Value<'a>, Option<Value<'a>>), input: &Tensor<'a>| {
                let x = counts(input).map_or(input.value, |kept| input.value.only_if(kept, best));
                let best = seen.map_or(best, |seen| best.only_if(seen, x));
                let seen = seen.zip(counts(input)).map(|(seen, kept)| seen.with("Or", kept));
                (if class == "Maximum" { best.max(x) } else { best.min(x) }, seen)
            };
            inputs[1..].iter().fold((first, counts(&inputs[0])), join).0
        }
    };
    Ok(Tensor { value, mask })
}

pub fn concatenate<'a>(l: &Layer<'a>) -> Result<Tensor<'a>> {
    let (inputs, axis, builder) = (operands(l)?, l.config.int("axis", -1)?, l.builder);
    let joined =
        |part: &dyn Fn(&Tensor<'a>) -> Value<'a>| builder.concat(&inputs.iter().map(part).collect::<Vec<_>>(), axis);
    let mask = inputs.iter().any(|input| input.mask.is_some()).then(|| {
        let counts =
            |input: &Tensor<'a>| input.mask.map_or(builder.scalar(DType::Bool, 1.0), |mask| mask.unsqueeze(&[-1]));
        let (all, last) = (joined(&|input| counts(input).expand(input.value.shape())), builder.ints(&[-1]));
        if l.is_three() { all.any(last, false) } else { all.all(last, false) }
    });
    Ok(Tensor { value: joined(&|input| input.value), mask })
}

/// For each item of the batch, the sum over one axis of each input.
pub fn dot<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let [a, b] = operands(l)?[..] else { return Err(damaged("it takes two inputs")) };
    let axes = l.config.each("axes", 2, None)?;
    let normalises = l.config.flag("normalize", false)?;
    let is_whole = a.value.dtype().is_integer() && !normalises;
    let [a, b] = [a, b].map(|x| if is_whole { x.value.cast(matmul_dtype(l, x.value.dtype())) } else { l.real(x) });
    let factor = |x: Value<'a>, axis: i64| {
        let x = if normalises { unit(l, x, &[axis], 1e-14) } else { x }.move_axis(axis, -1)?;
        Result::<_>::Ok((x.regroup(&[x.len(0), l.builder.int(-1), x.len(-1)]), x.shape_of(1, -1)))
    };
    let ((rows, outer), (columns, inner)) = (factor(a, axes[0])?, factor(b, axes[1])?);
    let product = rows.with("MatMul", columns.permute(&[0, 2, 1]));
    // Two vectors give a vector of one.
    Ok(if a.rank()? + b.rank()? == 4 { product.squeeze(&[2]) } else { product.regroup(&[a.len(0), outer, inner]) })
}
