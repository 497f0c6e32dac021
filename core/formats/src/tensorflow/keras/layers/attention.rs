//! Attention, with one head or several.

use tensorweft_graph::{DType, MASKED, Result};

use super::noise;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::call::{Tensor, only};
use crate::tensorflow::keras::entry::class;
use crate::tensorflow::keras::layer::Layer;

/// `[queries, keys]`: whether the key is not after the query.
fn causal<'a>(queries: Value<'a>, keys: Value<'a>) -> Value<'a> {
    queries.range().unsqueeze(&[1]).with("GreaterOrEqual", keys.range())
}

fn all_of<'a>(masks: impl IntoIterator<Item = Option<Value<'a>>>) -> Option<Value<'a>> {
    masks.into_iter().flatten().reduce(|a, b| a.with("And", b))
}

/// Keras puts -1e9 in place of a masked score. A lower number gives the same weights, and lets the compiler fuse the
/// attention and find a causal mask in it.
fn weights<'a>(scores: Value<'a>, mask: Option<Value<'a>>, zero_masked: bool) -> Value<'a> {
    let masked = mask.map_or(scores, |mask| scores.only_if(mask, f64::from(MASKED)));
    let weights = masked.node("Softmax", &[]).int("axis", -1).one();
    mask.filter(|_| zero_masked).map_or(weights, |mask| weights.only_if(mask, 0.0))
}

fn dropped<'a>(l: &Layer<'a>, shares: Value<'a>) -> Result<Value<'a>> {
    Ok(noise::dropout(l, shares, l.config.float("dropout", 0.0)?, shares.shape()))
}

fn results<'a>(l: &Layer<'a>, output: Tensor<'a>, shares: Value<'a>) -> Result<Vec<Tensor<'a>>> {
    Ok([output].into_iter().chain(l.args.flag("return_attention_scores")?.then_some(shares.into())).collect())
}

pub fn multi_head<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    l.config.without(&["use_gate", "sliding_window"])?;
    let bare = only(l.tensors("query")?)?;
    let masked = l.masked(bare, "query_mask")?;
    // Since Keras 3.8, this layer puts the query's own mask in place of one that it is given.
    let query = if l.is_since(8) && class(l.entry) == "MultiHeadAttention" { bare } else { masked };
    let value = l.masked(l.tensor("value")?.ok_or_else(|| damaged("it needs a value"))?, "value_mask")?;
    let key = l.masked(l.tensor("key")?.unwrap_or(value.value.into()), "key_mask")?;
    let with_scores = l.args.flag("return_attention_scores")?;
    let (rank, open) = (query.value.rank()?, l.builder.int(-1));
    let spans_all = |axes: Vec<i64>| axes.into_iter().map(|axis| axis.rem_euclid(rank.max(1))).eq(1..rank - 1);
    if l.config.has("attention_axes") && !spans_all(l.config.ints("attention_axes", None)?) {
        return unsupported("attention over only some axes");
    }
    let bias = |y: Value<'a>, role: &str| {
        Ok(l.weight_if(l.config, "use_bias", &format!("{role}/bias"))?.map_or(y, |bias| y + bias))
    };
    // To [batch, head, position, feature], by a kernel of [in, head, feature].
    let project = |x: Tensor<'a>, role: &str| -> Result<Value<'a>> {
        let kernel = l.weight(&format!("{role}/kernel"))?;
        let y = l.real(x).with("MatMul", kernel.regroup(&[kernel.len(0), open]));
        Ok(bias(y.regroup(&[y.len(0), open, kernel.shape_of(1, END)]), role)?.permute(&[0, 2, 1, 3]))
    };
    let (queries, keys, values) = (project(query, "query")?, project(key, "key")?, project(value, "value")?);
    // Neighbouring heads of queries may share one of keys and values.
    let shared = |x: Value<'a>| match l.config.has("num_key_value_heads") {
        true => x.take(1, queries.len(1).range() * x.len(1) / queries.len(1)),
        false => x,
    };
    let (keys, values) = (shared(keys), shared(values));
    let width = l.config.int(if l.config.has("head_dim") { "head_dim" } else { "key_dim" }, None)?;
    let scores = queries.with("MatMul", keys.permute(&[0, 1, 3, 2])) * (width as f64).powf(-0.5);

    let given = l.tensor("attention_mask")?.map(|mask| mask.value.cast(DType::Bool));
    let mask = all_of([
        query.mask.map(|mask| mask.unsqueeze(&[-1])),
        value.mask.map(|mask| mask.unsqueeze(&[-2])),
        key.mask.map(|mask| mask.unsqueeze(&[-2])),
        l.args.flag("use_causal_mask")?.then(|| causal(queries.len(2), keys.len(2))),
        given,
    ]);
    if rank > 3 && (mask.is_some() || with_scores) {
        return unsupported("a mask or the scores of attention over several axes");
    }
    let mask =
        mask.map(|mask| mask.rank().map(|rank| if rank == 3 { mask.unsqueeze(&[1]) } else { mask })).transpose()?;
    // Only where Keras 3 takes its slower path does a query that sees nothing give zeros.
    let zero_masked = l.is_three() && (l.config.float("dropout", 0.0)? > 0.0 || with_scores);
    let shares = weights(scores, mask, zero_masked);

    let (kernel, places) = (l.weight("attention_output/kernel")?, query.value.shape_of(0, -1));
    let width = kernel.len(0) * kernel.len(1);
    let joined = dropped(l, shares)?.with("MatMul", values).permute(&[0, 2, 1, 3]).regroup(&[places, width]);
    let output = joined.with("MatMul", kernel.regroup(&[width, open])).regroup(&[places, kernel.shape_of(2, END)]);
    results(l, Tensor { value: bias(output, "attention_output")?, mask: query.mask }, shares)
}

/// Luong's attention, or with `additive` Bahdanau's. The inputs are the query, the value and perhaps the key.
pub fn single<'a>(l: &Layer<'a>, additive: bool) -> Result<Vec<Tensor<'a>>> {
    let (query, value, key) = match l.inputs()?[..] {
        [query, value] => (query, value, value),
        [query, value, key] => (query, value, key),
        _ => return Err(damaged("it takes two or three inputs")),
    };
    let [query_mask, value_mask] = match l.args.masks(l.builder, 2)? {
        Some(given) => [given[0], given[1]],
        None => [query.mask, value.mask],
    };
    let scale = l.config.flag("use_scale", additive)?.then(|| l.weight("scale")).transpose()?;
    let scaled = |x: Value<'a>| scale.map_or(x, |scale| x * scale);
    let sums = || l.real(query).unsqueeze(&[-2]) + l.real(key).unsqueeze(&[-3]);
    let scores = match l.config.text("score_mode", "dot")? {
        _ if additive => scaled(sums().map("Tanh")).reduce("ReduceSum", &[-1], false),
        "concat" => scaled(sums()).map("Tanh").reduce("ReduceSum", &[-1], false) * l.weight("concat_score_weight")?,
        _ => scaled(l.real(query).with("MatMul", l.real(key).move_axis(-1, -2)?)),
    };
    let is_causal = l.args.flag("use_causal_mask")? | l.config.flag("causal", false)?;
    let mask = all_of([
        value_mask.map(|mask| mask.unsqueeze(&[-2])),
        is_causal.then(|| causal(scores.len(-2), scores.len(-1))),
    ]);
    let shares = dropped(l, weights(scores, mask, l.is_three()))?;
    let output = shares.with("MatMul", l.real(value));
    let value = query_mask.map_or(output, |mask| output.only_if(mask.unsqueeze(&[-1]), 0.0));
    results(l, Tensor { value, mask: query_mask.filter(|_| l.passes_masks_of_lists()) }, shares)
}
