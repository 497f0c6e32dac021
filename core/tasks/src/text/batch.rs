//! Which texts run together, and the inputs that they make.

use tensorweft_graph::{Array, Dim, Error, Port, Result, Scalar};
use tokenizers::Encoding;

use super::Tokenizer;

/// More tokens than this in a batch make its matmuls no faster, and its attention leave the cache.
const BATCH_TOKENS: usize = 2048;
/// The padding, in tokens, that costs as much as another run.
const PADDING_PER_RUN: usize = 24;

/// One text's part of an input.
type Column<'a> = dyn Fn(&Encoding) -> Vec<u32> + 'a;

pub struct Padded {
    /// For those of the model's inputs that texts fill.
    pub inputs: Vec<(String, Array)>,
    /// Of each row.
    pub length: usize,
}

pub fn ids_port(ports: &[Port]) -> Option<&Port> {
    let sole_integers = <&[Port; 1]>::try_from(ports).ok().map(|[port]| port).filter(|port| port.dtype.is_integer());
    ports.iter().find(|port| port.name == "input_ids").or(sole_integers)
}

/// Sorts texts of these lengths into batches of at most `most`, so that little padding is computed.
pub fn batches(lengths: &[usize], most: usize, may_pad: bool) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..lengths.len()).collect();
    order.sort_by_key(|&text| std::cmp::Reverse(lengths[text]));
    let mut batches: Vec<Vec<usize>> = Vec::new();
    let mut padding = 0;
    for text in order {
        let longest = batches.last().map_or(0, |batch| lengths[batch[0]]);
        padding += longest.saturating_sub(lengths[text]);
        let allowed = if may_pad { PADDING_PER_RUN } else { 0 };
        match batches.last_mut() {
            Some(batch) if padding <= allowed && batch.len() < most && (batch.len() + 1) * longest <= BATCH_TOKENS => {
                batch.push(text);
            }
            _ => {
                padding = 0;
                batches.push(vec![text]);
            }
        }
    }
    batches
}

/// Pads `rows` to the longest, to the length that the model fixes, or to `at_least`.
pub fn pad(rows: &[&Encoding], ports: &[Port], tokenizer: &Tokenizer, left: bool, at_least: usize) -> Result<Padded> {
    let ids_port = ids_port(ports).ok_or_else(|| {
        Error::invalid("the model takes no text: it has no input named \"input_ids\"").with_help("use a text model")
    })?;
    let longest = rows.iter().map(|row| row.len()).max().unwrap_or(0);
    let fixed = ids_port.shape.as_ref().and_then(|shape| shape.last()).and_then(Dim::as_usize);
    let length = fixed.unwrap_or(longest.max(at_least));
    if longest > length {
        return Err(Error::invalid(format!("a text has {longest} tokens, and the model takes {length}"))
            .with_help("shorten it, or set the option truncation"));
    }
    let first_position = tokenizer.first_position as u32;
    let mut inputs = Vec::new();
    for port in ports {
        let (tokens, filler): (&Column<'_>, u32) = match &port.name[..] {
            name if name == ids_port.name => (&|row| row.get_ids().to_vec(), tokenizer.pad_id.unwrap_or(0)),
            "attention_mask" => (&|row| vec![1; row.len()], 0),
            "token_type_ids" => (&|row| row.get_type_ids().to_vec(), 0),
            "position_ids" => (&|row| (first_position..).take(row.len()).collect(), first_position.saturating_sub(1)),
            _ => continue,
        };
        let mut values = vec![filler; rows.len() * length];
        for (row, place) in rows.iter().zip(values.chunks_mut(length.max(1))) {
            let start = if left { length - row.len() } else { 0 };
            place[start..][..row.len()].copy_from_slice(&tokens(row));
        }
        let values = values.into_iter().map(|value| Scalar::from(i64::from(value)));
        inputs.push((port.name.clone(), Array::from_scalars(port.dtype, &[rows.len(), length], values)?));
    }
    Ok(Padded { inputs, length })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_of_like_length_run_together() {
        let lengths = [5, 200, 6, 198, 5];
        assert_eq!(batches(&lengths, 32, true), [vec![1, 3], vec![2, 0, 4]]);
        assert_eq!(batches(&lengths, 2, true), [vec![1, 3], vec![2, 0], vec![4]]);
        assert_eq!(batches(&lengths, 32, false), [vec![1], vec![3], vec![2], vec![0, 4]]);
    }
}
