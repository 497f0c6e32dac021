//! Seeded data for the inputs that were not given, for commands that need only their shapes.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use tensorweft::{DType, Error, Model, Port, Result, Scalar, Tensor};

use super::{given_twice, list_inputs, position_of};
use crate::console::note;

const SEED: u64 = 1;
/// Of all made-up inputs together: where a flag asks for a size, and where the model alone does.
const MAX_GIB_ASKED: u64 = 4;
const MAX_GIB_DECLARED: u64 = 1;
/// Larger data repeats, which is far faster to make.
const MAX_FRESH: usize = 1 << 22;

#[derive(clap::Args)]
#[command(next_help_heading = "Made-up inputs")]
pub struct ShapeArgs {
    /// Make up seeded data of this shape, as in pixel_values=1x3x224x224; repeat it. Other inputs that are not given
    /// take their declared shapes
    #[arg(long, value_name = "NAME=SHAPE", value_parser = parse_shape)]
    pub shape: Vec<(Option<String>, Vec<usize>)>,
    /// The size of the leading axis of made-up inputs [default: 1]
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZeroUsize>,
}

fn parse_shape(text: &str) -> Result<(Option<String>, Vec<usize>), String> {
    let (name, sizes) = text.rsplit_once('=').map_or((None, text), |(name, sizes)| (Some(name.to_owned()), sizes));
    let shape = sizes.split_terminator(['x', 'X', ',']).map(|size| size.trim().parse()).collect::<Result<_, _>>();
    Ok((name, shape.map_err(|_| "write whole numbers with x between them, as in NAME=1x3x224x224")?))
}

impl ShapeArgs {
    /// Completes `given`, which has one place for each input.
    pub fn fill(&self, model: &Model, given: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let ports = &model.inputs();
        let stated = given.iter().map(|tensor| tensor.as_ref().map(Tensor::shape).transpose());
        let mut stated = stated.collect::<Result<Vec<_>>>()?;
        for (name, shape) in &self.shape {
            let input = match (name, &ports[..]) {
                (Some(name), _) => position_of(name, model)?,
                (None, [_]) => 0,
                (None, _) => {
                    return Err(Error::invalid("--shape must name its input")
                        .with_help(format!("write NAME=SHAPE; {}", list_inputs(ports))));
                }
            };
            if stated[input].replace(shape).is_some() {
                return Err(given_twice(&ports[input], "--shape", "another flag"));
            }
        }
        let shapes = complete(ports, &stated, self.batch.map(NonZeroUsize::get))?;
        let most = if self.shape.is_empty() && self.batch.is_none() { MAX_GIB_DECLARED } else { MAX_GIB_ASKED };
        let mut total = 0u64;
        for ((port, shape), _) in ports.iter().zip(&shapes).zip(&given).filter(|(_, tensor)| tensor.is_none()) {
            let locate = |error: Error| error.at(format_args!("input {:?}", port.name()));
            total = total.saturating_add((element_count(shape) as u64).saturating_mul(port.dtype().size() as u64));
            if total > most << 30 {
                // No flag helps a shape that no tensor can have. This allocates nothing.
                Tensor::full(false, shape).shape().map_err(locate)?;
                let error = Error::invalid(format!("shape {shape:?} is past the limit of {most} GiB for made-up data"));
                return Err(locate(error.with_help("choose a smaller shape or batch, or give the data with --input")));
            }
        }
        let mut random = fastrand::Rng::with_seed(SEED);
        let inputs = ports.iter().zip(given).zip(shapes);
        inputs.map(|((port, tensor), shape)| tensor.map_or_else(|| data(port, &shape, &mut random), Ok)).collect()
    }
}

/// A shape for every input.
fn complete(ports: &[Port], stated: &[Option<&[usize]>], batch: Option<usize>) -> Result<Vec<Vec<usize>>> {
    // The open axes of the stated inputs, by symbol, and by place for exporters that give each axis its own symbol.
    let (mut by_symbol, mut by_place) = (HashMap::new(), HashMap::new());
    for (port, shape) in ports.iter().zip(stated).filter_map(|(port, shape)| Some((port, (*shape)?))) {
        for (axis, (dim, &size)) in port.sizes().into_iter().flatten().zip(shape).enumerate() {
            if dim.known().is_none() {
                by_symbol.insert(dim, size);
                by_place.insert((shape.len(), axis), size);
            }
        }
    }
    let (mut shapes, mut assumed) = (Vec::new(), Vec::new());
    for (port, stated) in ports.iter().zip(stated) {
        if let Some(shape) = stated {
            shapes.push(shape.to_vec());
            continue;
        }
        let (dims, usual) = port.sizes().zip(port.usual_shape()).ok_or_else(|| {
            Error::invalid(format!("the model declares no shape for input {:?}", port.name()))
                .with_help(format!("give one, as in --shape {}=1x3x224x224", port.name()))
        })?;
        let mut shape = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            let implied = by_place.get(&(dims.len(), axis)).copied().or(batch.filter(|_| port.is_batch_axis(axis)));
            let assume = || {
                let size = usual[axis];
                assumed.push(format!("{dim} = {size}"));
                size
            };
            shape.push(match dim.known() {
                Some(_) => usual[axis],
                None => *by_symbol.entry(dim.clone()).or_insert_with(|| implied.unwrap_or_else(assume)),
            });
        }
        shapes.push(shape);
    }
    if let Some(batch) = batch {
        check_batch(ports, &shapes, batch)?;
    }
    if !assumed.is_empty() {
        note(format_args!("assuming {}; set sizes with --shape or --batch", assumed.join(", ")));
    }
    Ok(shapes)
}

/// A time that is reported for another batch than was asked for would mislead.
fn check_batch(ports: &[Port], shapes: &[Vec<usize>], batch: usize) -> Result<()> {
    let has_batch = |(port, shape): (&Port, &Vec<usize>)| {
        let named = port.sizes().iter().flatten().position(|dim| dim.to_string().to_lowercase().contains("batch"));
        shape.get(named.unwrap_or(0)) == Some(&batch)
    };
    if ports.iter().zip(shapes).any(has_batch) {
        return Ok(());
    }
    let described =
        ports.iter().zip(shapes).map(|(port, shape)| format!("{:?} {} is {shape:?}", port.name(), port.type_name()));
    Err(Error::invalid(format!("--batch {batch} fits no input: {}", described.collect::<Vec<_>>().join(", ")))
        .with_help("leave out --batch; it sizes a leading axis that the model and the other flags leave open"))
}

fn data(port: &Port, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    let locate = |error: Error| error.at(format_args!("input {:?}", port.name()));
    let count = element_count(shape);
    let name = port.name().to_lowercase();
    let (is_mask, is_type, is_position) = (name.contains("mask"), name.contains("type"), name.contains("position"));
    let value = |at: usize| match port.dtype() {
        _ if is_mask => Scalar::Int(1),
        dtype if dtype.is_float() => Scalar::Float(random.f64() * 2.0 - 1.0),
        _ if is_type => Scalar::Int(0),
        _ if is_position => Scalar::Int((at % shape.last().unwrap_or(&1)) as i128),
        DType::U8 => Scalar::Int(random.u8(..).into()),
        // These index any table that has a choice at all.
        _ => random.bool().into(),
    };
    // Whole rows repeat, so that positions stay right.
    let row = shape.last().map_or(1, |&len| len.clamp(1, MAX_FRESH));
    let fresh_len = count.min(MAX_FRESH / row * row);
    let fresh_shape = if fresh_len == count { shape } else { &[fresh_len] };
    let fresh = Tensor::from_scalars((0..fresh_len).map(value), port.dtype(), fresh_shape).map_err(locate)?;
    let whole = if fresh_len == count { fresh } else { repeated(&fresh, fresh_len, count).reshape(shape) };
    whole.eval().map_err(locate)
}

/// A vector of `count` elements, from copies of one of `len`.
fn repeated(vector: &Tensor, len: usize, count: usize) -> Tensor {
    let mut parts = vec![vector; count / len];
    let rest = vector.narrow(0, 0, count % len);
    parts.push(&rest);
    Tensor::concat(&parts, 0)
}

/// It saturates, so that a vast shape is refused for its size.
fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}
