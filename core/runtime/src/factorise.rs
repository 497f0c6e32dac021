//! Has the host factorise a stack of matrices, one at a time.

use std::sync::OnceLock;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Data, Pending};
use tensorweft_graph::{Array, DType, Error, Factorisation, Misuse, Result, element_count, ensure_room};

/// One factorisation. Its matrices are finite and not empty, row-major, with a complex element's parts side by side.
pub struct FactorisationTask<'a> {
    pub method: Factorisation,
    pub is_complex: bool,
    /// The elements, rows and columns of each.
    pub operands: Vec<(&'a [f64], usize, usize)>,
}

/// Gives the results one after another, in the same layout.
pub type Factoriser = for<'a> fn(FactorisationTask<'a>) -> Pending<'a, Vec<f64>>;

static FACTORISER: OnceLock<Factoriser> = OnceLock::new();

/// For a build that fetches its factorisations when it needs them.
pub fn set_factoriser(factoriser: Factoriser) {
    _ = FACTORISER.set(factoriser);
}

#[cfg(feature = "linalg")]
fn built_in(task: FactorisationTask) -> Result<Vec<f64>> {
    let matrix = |&(elements, rows, columns)| tensorweft_linalg::Matrix { elements, rows, columns };
    let mut results = [const { Vec::new() }; 3];
    tensorweft_linalg::factorise(
        task.method,
        task.is_complex,
        &Vec::from_iter(task.operands.iter().map(matrix)),
        &mut results,
    )
    .map_err(|reason| Error::misused(Misuse::Matrix, reason))?;
    Ok(results.concat())
}

#[cfg(not(feature = "linalg"))]
fn built_in(_: FactorisationTask) -> Result<Vec<f64>> {
    Err(Error::unsupported("this build has no factorisations").with_help("turn on the Cargo feature `linalg`"))
}

/// `shapes` are those of the results.
pub(crate) async fn factorise(
    method: Factorisation,
    is_complex: bool,
    operands: &[Data],
    shapes: &[Vec<usize>],
) -> Result<Vec<Data>> {
    let dtype = operands[0].dtype();
    let batch_rank = operands[0].shape().len() - 2 - usize::from(is_complex);
    let count: usize = operands[0].shape()[..batch_rank].iter().product();
    let mut stacks = Vec::new();
    for operand in operands {
        let array = operand.read().await?;
        // For the copies in f64, and the working memory.
        ensure_room(array.len().saturating_mul(8 * size_of::<f64>()))?;
        let elements = match dtype {
            DType::F32 => array.raw::<f32>().iter().map(|&x| x.into()).collect(),
            _ => array.to_vec::<f64>()?,
        };
        stacks.push((elements, array.shape()[batch_rank], array.shape()[batch_rank + 1]));
    }
    let mut results = Vec::new();
    for shape in shapes {
        ensure_room(element_count(shape)?.saturating_mul(4 * size_of::<f64>()))?;
        results.push((Vec::<f64>::new(), &shape[batch_rank..]));
    }
    for position in 0..count {
        pause().await;
        let operands = stacks
            .iter()
            .map(|(all, rows, columns)| (&all[all.len() / count * position..][..all.len() / count], *rows, *columns));
        let task = FactorisationTask { method, is_complex, operands: operands.collect() };
        let place =
            || if batch_rank == 0 { method.name().into() } else { format!("{} of matrix {position}", method.name()) };
        let found = solved(task, &results).await.map_err(|error| error.at(place()))?;
        let mut rest = &found[..];
        for (result, shape) in &mut results {
            result.extend(rest.split_off(..shape.iter().product()).expect("the results have their types' sizes"));
        }
    }
    let array = |((result, _), shape): ((Vec<f64>, _), &Vec<usize>)| match dtype {
        DType::F32 => Array::from_vec(result.iter().map(|&x| x as f32).collect(), shape),
        _ => Array::from_vec(result, shape),
    };
    results.into_iter().zip(shapes).map(array).map(|array| array.map(Data::Host)).collect()
}

async fn solved(task: FactorisationTask<'_>, results: &[(Vec<f64>, &[usize])]) -> Result<Vec<f64>> {
    let total = results.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum();
    let (matrix, ..) = task.operands[0];
    if matrix.is_empty() || total == 0 {
        // Such a result is empty, or an identity matrix, or a determinant of one.
        let identity = |(result, (_, shape)): (usize, &(Vec<f64>, &[usize]))| {
            let parts = 1 + usize::from(task.method.gives_complex(result, task.is_complex));
            let diagonal_step = shape.get(1).map_or(1, |columns| columns + 1) * parts;
            let is_logarithm = (task.method, result) == (Factorisation::Determinant, 2);
            (0..shape.iter().product())
                .map(move |at: usize| f64::from(at.is_multiple_of(diagonal_step) && !is_logarithm))
        };
        return Ok(results.iter().enumerate().flat_map(identity).collect());
    }
    if !matrix.iter().all(|x| x.is_finite()) {
        return match task.method {
            Factorisation::Solve | Factorisation::Determinant | Factorisation::Qr { .. } => Ok(vec![f64::NAN; total]),
            _ => Err(Error::misused(Misuse::Matrix, "the matrix holds an infinity or a NaN")),
        };
    }
    match FACTORISER.get() {
        Some(factoriser) => factoriser(task).await,
        None => built_in(task),
    }
}
