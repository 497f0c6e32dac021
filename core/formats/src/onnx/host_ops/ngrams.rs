//! Counts of n-grams of integers.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_graph::{Array, Error, HostOp, Result};

use super::{operand, zeros};
use crate::onnx::attributes::Attributes;

pub fn tf_idf(attributes: &Attributes) -> Result<HostOp> {
    let list = |name| attributes.required::<&[i64]>(name);
    let (pool, starts, places) = (list("pool_int64s")?, list("ngram_counts")?, list("ngram_indexes")?);
    let (mode, weights) =
        (attributes.required::<&str>("mode")?.to_owned(), attributes.get::<&[f32]>("weights", &[])?.to_vec());
    let lengths = attributes.required::<usize>("min_gram_length")?
        ..=attributes.required::<usize>("max_gram_length")?.min(starts.len());
    let misfit = || Error::invalid("its pool, counts, indexes, weights and skips do not fit each other");
    let most_skipped = usize::try_from(attributes.required::<i64>("max_skip_count")?).map_err(|_| misfit())?;

    let (mut grams, mut unused) = (HashMap::<Vec<i64>, usize>::new(), places.iter());
    for (level, &start) in starts.iter().enumerate() {
        let end = starts.get(level + 1).map_or(pool.len(), |&end| end as usize);
        for gram in pool.get(start as usize..end).ok_or_else(misfit)?.chunks(level + 1) {
            grams.insert(gram.to_vec(), unused.next().and_then(|&place| place.try_into().ok()).ok_or_else(misfit)?);
        }
    }
    let width = grams.values().max().map_or(0, |last| last + 1);
    if !weights.is_empty() && weights.len() < width {
        return Err(misfit());
    }
    Ok(Arc::new(move |inputs| {
        let x = operand(inputs, 0)?;
        let ([batch @ .., len], true) = (x.shape(), x.dtype().is_integer()) else {
            return Err(Error::invalid(format!("{} holds no rows of integers", x.ty())));
        };
        let (shape, tokens) =
            ([batch, &[width]].concat(), x.scalars().map(|token| token.as_int() as i64).collect::<Vec<_>>());
        let mut counts = zeros(&shape)?;
        for (row, counts) in tokens.chunks((*len).max(1)).zip(counts.chunks_mut(width.max(1))) {
            for (length, start) in lengths.clone().flat_map(|length| (0..*len).map(move |start| (length, start))) {
                for skipped in 0..=if length == 1 { 0 } else { most_skipped.min(*len) } {
                    let gram: Vec<i64> = row[start..].iter().step_by(skipped + 1).take(length).copied().collect();
                    grams
                        .get(&gram)
                        .filter(|_| gram.len() == length)
                        .into_iter()
                        .for_each(|&place| counts[place] += 1.0);
                }
            }
        }
        let weighted =
            counts.iter().enumerate().map(|(at, &count)| match (&mode[..], weights.get(at % width).unwrap_or(&1.0)) {
                ("TF", _) => count as f32,
                ("IDF", weight) => count.min(1.0) as f32 * weight,
                (_, weight) => count as f32 * weight,
            });
        Ok(vec![Array::from_vec(weighted.collect(), &shape)?])
    }))
}
