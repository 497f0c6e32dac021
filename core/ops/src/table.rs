//! Constants that an op works out in f64.

use tensorweft_graph::{Array, Bytes, DType, Error, Graph, Result, Scalar, Value};

const MAX_TABLE: usize = 1 << 26;

pub fn table(graph: &mut Graph, dtype: DType, shape: &[usize], element: impl Fn(usize) -> f64) -> Result<Value> {
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= MAX_TABLE);
    let Some(len) = len else {
        let message = format!("a table of {shape:?}, past {MAX_TABLE} elements, is not supported");
        return Err(Error::unsupported(message).with_help("use a shorter transform"));
    };
    graph.reserve_table(len, dtype.size())?;
    let array = match dtype {
        DType::F32 => {
            Array::from_bytes(dtype, shape.to_vec(), Bytes::new(Vec::from_iter((0..len).map(|at| element(at) as f32))))
        }
        _ => Array::from_scalars(dtype, shape, (0..len).map(element).map(Scalar::from)),
    };
    Ok(graph.constant(array?))
}
