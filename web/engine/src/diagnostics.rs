//! What `weft bench` and `weft selftest` run, for the benchmark page.

use std::cell::RefCell;
use std::rc::Rc;

use js_sys::Array;
use tensorweft::AsDevice;
use tensorweft::bindings::diagnostics::{FAMILIES, Family, GPU_FAMILIES};
use tensorweft::bindings::diagnostics::{Resident, Settings, WORKLOADS, Work, Workload};
use tensorweft::{DType, Error, Result, Tensor};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::host::Throws;
use crate::task::Task;
use crate::tensor::dtype_named;

/// The name and default size of each.
#[wasm_bindgen]
pub fn workloads() -> Array {
    WORKLOADS.iter().map(|workload| Array::of2(&workload.name.into(), &workload.default_size.into())).collect()
}

/// A workload at one size.
#[wasm_bindgen]
pub struct SizedWorkload(&'static Workload, Settings);

#[wasm_bindgen]
impl SizedWorkload {
    #[wasm_bindgen(constructor)]
    pub fn new(name: &str, size: usize, batch: usize, dtype: &str) -> Throws<SizedWorkload> {
        let workload = Workload::named(name).ok_or_else(|| Error::invalid(format!("{name:?} is not a workload")))?;
        let settings = Settings { size: size.max(1), batch: batch.max(1), dtype: dtype_named(dtype)? };
        workload.validate(settings)?;
        Ok(Self(workload, settings))
    }

    /// The name and shape of each.
    pub fn inputs(&self) -> Array {
        let input = |(name, shape): (&str, Vec<usize>)| {
            Array::of2(&name.into(), &shape.into_iter().map(JsValue::from).collect::<Array>())
        };
        (self.0.inputs)(self.1).into_iter().map(input).collect()
    }

    /// The unit, and how many of it a run does.
    pub fn work(&self) -> Array {
        let (unit, amount) = match (self.0.work)(self.1) {
            Work::Flops(flops) => ("flops", flops),
            Work::Bytes(bytes) => ("bytes", bytes),
        };
        Array::of2(&unit.into(), &amount.into())
    }

    /// Gives a `Bench`.
    pub fn load(&self, device: &Device) -> Task {
        let (workload, settings, device) = (self.0, self.1, device.0.handle().clone());
        Task::new(async move { Ok(Bench(Rc::new((Resident::new(workload, settings, &device).await?, None.into())))) })
    }
}

/// A job whose inputs are on a device, and its latest result.
#[wasm_bindgen]
pub struct Bench(Rc<(Resident, RefCell<Option<Tensor>>)>);

#[wasm_bindgen]
impl Bench {
    pub fn run(&self, repeat: usize) -> Task {
        let bench = self.0.clone();
        Task::new(async move {
            bench.1.take();
            bench.1.replace(Some(bench.0.run(repeat).await?));
            Ok(JsValue::UNDEFINED)
        })
    }

    /// Gives the latest result's error, and the most that is allowed.
    pub fn check(&self) -> Task {
        let bench = self.0.clone();
        Task::new(async move {
            let result = bench.1.borrow().clone().ok_or_else(|| Error::invalid("the workload has not run"))?;
            Ok(Array::of2(&bench.0.error(&result).await?.into(), &bench.0.tolerance(DType::F32).into()))
        })
    }
}

fn families_for(device: &Device) -> impl Iterator<Item = &'static Family> {
    FAMILIES.iter().chain(if device.0.info().id == "cpu" { &[] } else { GPU_FAMILIES })
}

/// The name of each family of kernel cases, and how many it has.
#[wasm_bindgen]
pub fn families(device: &Device) -> Array {
    families_for(device).map(|family| Array::of2(&family.name.into(), &family.count.into())).collect()
}

/// Gives how the device differs from the reference evaluator on one case, if it does.
#[wasm_bindgen]
pub fn check_case(device: &Device, name: String, number: usize) -> Task {
    let (family, device) = (families_for(device).find(|family| family.name == name), device.0.handle().clone());
    Task::new(async move {
        let family: Result<_> = family.ok_or_else(|| Error::invalid(format!("{name:?} is not a family of cases")));
        tensorweft::bindings::diagnostics::pending_difference(&family?.case(number), &device, DType::F32).await
    })
}
