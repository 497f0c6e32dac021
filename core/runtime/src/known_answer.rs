//! One small kernel that tells a working device from one that merely opens.

use tensorweft_graph::{Error, ErrorKind, Result};

use crate::{DeviceHandle, Tensor, tensor};

const ROWS: usize = 3;
/// Long enough that the threads of a row must exchange their sums, and ragged for every size of reduction group.
const COLUMNS: usize = 777;

/// Sums the squares of small whole numbers, which is exact in any order.
pub async fn check_known_answer(device: &DeviceHandle) -> Result<()> {
    let values: Vec<f32> = (0..ROWS * COLUMNS).map(|at| (at * at % 101) as f32 - 50.0).collect();
    let expected: Vec<f32> = values.chunks(COLUMNS).map(|row| row.iter().map(|x| x * x).sum()).collect();
    let x = Tensor::from_vec(values, &[ROWS, COLUMNS])?.to(device);
    let found = tensor::to_array(&(&x * &x).sum(&[1])).await?.to_vec::<f32>()?;
    if found == expected {
        return Ok(());
    }
    let help = "update the driver; `weft selftest` shows which kernels go wrong";
    Err(Error::new(ErrorKind::DeviceUnavailable, format!("it gave {found:?} instead of {expected:?}")).with_help(help))
}
