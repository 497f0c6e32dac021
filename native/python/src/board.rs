//! TensorBoard's logs.

use std::path::PathBuf;

use pyo3::prelude::*;
use tensorweft::train;

use crate::errors::OrRaise;
use crate::tensor::Tensor;

#[pyclass]
pub struct TensorBoard(train::TensorBoard);

#[pymethods]
impl TensorBoard {
    #[new]
    fn new(folder: PathBuf) -> PyResult<Self> {
        train::TensorBoard::create(folder).or_raise().map(Self)
    }

    fn scalar(&mut self, tag: &str, step: u64, value: f64) -> PyResult<()> {
        self.0.scalar(tag, step, value).or_raise()
    }

    fn histogram(&mut self, py: Python<'_>, tag: &str, step: u64, values: &Tensor) -> PyResult<()> {
        py.detach(|| self.0.histogram(tag, step, &values.0)).or_raise()
    }

    fn text(&mut self, tag: &str, step: u64, text: &str) -> PyResult<()> {
        self.0.text(tag, step, text).or_raise()
    }
}
