//! Devices.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorweft::bindings::devices::Counter;
use tensorweft::{AsDevice, DeviceInfo, DeviceOptions};

use crate::lazy::extracted;
use crate::model::Model;
use crate::work::{aside, here};

#[pyclass(frozen)]
pub struct Device(pub tensorweft::Device);

/// The fields of the package's `DeviceInfo`.
fn fields(py: Python<'_>, info: DeviceInfo) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("id", info.id)?;
    fields.set_item("other_ids", info.other_ids)?;
    fields.set_item("name", info.name)?;
    fields.set_item("software", info.software)?;
    fields.set_item("memory_bytes", info.memory_bytes)?;
    fields.set_item("pci_id", info.pci_id)?;
    fields.set_item("architecture", info.architecture)?;
    fields.set_item("compute_capability", info.compute_capability)?;
    fields.set_item("driver", info.driver)?;
    fields.set_item("features", info.features)?;
    fields.set_item("details", info.details)?;
    Ok(fields)
}

extracted! {
    getattr;
    /// The package's `Request`.
    pub struct Request {
        name: String,
        threads: Option<usize>,
        tf32: bool,
        bf16: bool,
        local_rank: usize,
        min_compute_capability: Option<(u32, u32)>,
        min_memory: Option<u64>,
        /// Whether even a named device must give a known answer.
        proven: bool,
    }
}

#[pymethods]
impl Device {
    #[new]
    fn open(py: Python<'_>, request: Request) -> PyResult<Self> {
        let mut options = DeviceOptions::default().tf32(request.tf32).bf16(request.bf16).local_rank(request.local_rank);
        if let Some(threads) = request.threads {
            options = options.threads(threads);
        }
        if let Some(bytes) = request.min_memory {
            options = options.min_memory(bytes);
        }
        if let Some((major, minor)) = request.min_compute_capability {
            options = options.min_compute_capability(major, minor);
        }
        let open = if request.proven { tensorweft::internal::doctor::require } else { tensorweft::Device::open_with };
        here(py, async || open(&request.name, &options)).map(Self)
    }

    /// What `auto` takes for this model, if it is not this device, which `auto` took without knowing of it.
    fn instead_for(&self, py: Python<'_>, model: &Model) -> PyResult<Option<Self>> {
        let (device, model) = (self.0.clone(), model.0.clone());
        aside(py, move || async move { Ok(suited(&device, &model)?.map(Self)) })
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        fields(py, self.0.info().clone())
    }

    /// What the device has done since it was opened.
    fn counts(&self) -> HashMap<&'static str, u64> {
        let handle = self.0.handle();
        let counts = Counter::ALL.map(|(counter, name)| (name, handle.counts()[counter]));
        counts.into_iter().chain([("compilations", handle.compilations() as u64)]).collect()
    }

    fn reason(&self) -> &str {
        self.0.reason()
    }
}

/// What `auto` takes for a model that the device it took before does not suit.
pub fn suited(
    automatic: &tensorweft::Device,
    model: &tensorweft::Model,
) -> tensorweft::Result<Option<tensorweft::Device>> {
    let demand = Arc::new(model.demand());
    let is_unsuited = automatic.is_unsuited_to(&demand);
    is_unsuited.then(|| tensorweft::Device::auto_with(&DeviceOptions::default().for_demand(demand))).transpose()
}

#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    here(py, async || tensorweft::Device::list())?.into_iter().map(|info| fields(py, info)).collect()
}
