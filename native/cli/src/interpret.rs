//! What a model's outputs mean: a classifier's top labels, and how alike an encoder finds texts.

use tensorweft::{DType, Label, Labels, Pooling, Result, Tensor};

const TOP: usize = 5;

/// Whether `output` has the form of class scores, whatever the classes.
pub fn may_be_scores(output: &Tensor) -> bool {
    matches!(shape_of_floats(output), Some([_] | [_, _] | [_, _, 1, 1]))
}

/// The likeliest labels of each item, if `output` has one score for each label.
pub fn top_labels(labels: &Labels, name: &str, output: &Tensor) -> Option<Vec<Vec<Label>>> {
    let (&[classes] | &[_, classes, ..]) = shape_of_floats(output).filter(|_| may_be_scores(output))? else {
        return None;
    };
    floats(output).ok()?.chunks(classes).map(|scores| labels.top(name, scores, TOP)).collect()
}

/// Whether `output` holds an embedding for each token of several texts.
pub fn is_token_embeddings(name: &str, output: &Tensor, masks: &[Vec<bool>]) -> bool {
    let Some(&[texts, tokens, _]) = shape_of_floats(output) else { return false };
    !name.contains("logits") && texts >= 2 && texts == masks.len() && tokens == masks[0].len()
}

/// The cosine of each pair of texts, given their [token embeddings](is_token_embeddings). Padding is left out.
pub fn similarity(pooling: &Pooling, output: &Tensor, masks: &[Vec<bool>]) -> Result<Vec<Vec<f64>>> {
    let width = output.shape()?[2];
    let embed = |(vectors, mask): (&[f32], &Vec<bool>)| {
        let real = vectors.chunks(width).zip(mask).filter(|(_, real)| **real);
        pooling.apply(&real.flat_map(|(vector, _)| vector).copied().collect::<Vec<_>>(), width)
    };
    let embeddings =
        floats(output)?.chunks(masks[0].len() * width).zip(masks).map(embed).collect::<Result<Vec<_>>>()?;
    let cosine = |a: &[f32], b: &[f32]| (dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).clamp(-1.0, 1.0);
    Ok(embeddings.iter().map(|a| embeddings.iter().map(|b| cosine(a, b)).collect()).collect())
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// `None` for other dtypes, and if it has no elements.
fn shape_of_floats(output: &Tensor) -> Option<&[usize]> {
    output.shape().ok().filter(|shape| !shape.contains(&0) && output.dtype().is_ok_and(DType::is_float))
}

fn floats(output: &Tensor) -> Result<Vec<f32>> {
    Ok(output.scalars()?.map(|value| value.as_f64() as f32).collect())
}
