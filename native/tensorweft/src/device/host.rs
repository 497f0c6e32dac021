//! The machine that this process runs on. Each GPU library is loaded when first asked for, and not before.

use std::cell::LazyCell;
use std::sync::{Arc, OnceLock};

use tensorweft_compiler::fork::Process;
use tensorweft_compiler::{Backend, get_or_init};
use tensorweft_driver::{Card, OpenOptions};
use tensorweft_kernels::Disabled;
use tensorweft_runtime::DeviceHandle;
use tensorweft_wgpu::Adapter;

use super::machine::{AMD, Machine, NVIDIA, Route};
use super::race::{self, Race};
use super::request::Api;
use super::{DeviceInfo, DeviceOptions, features, vulkan};
use crate::Result;

/// The process in which an API's driver was started. CUDA and ROCm start when they list their cards.
fn starter(api: Api) -> &'static OnceLock<Process> {
    static STARTERS: [OnceLock<Process>; 4] = [const { OnceLock::new() }; 4];
    &STARTERS[api as usize]
}

pub struct Host {
    cpu: Arc<dyn Backend>,
    cpu_info: DeviceInfo,
    options: OpenOptions,
    cuda: LazyCell<Result<Vec<Card>>>,
    rocm: LazyCell<Result<Vec<Card>>>,
    wgpu: LazyCell<Vec<Adapter>>,
}

impl Host {
    pub fn new(options: &DeviceOptions) -> Result<Self> {
        let settings = tensorweft_cpu::Options { threads: options.threads, isa: None, bf16: options.bf16 };
        let (isa, threads) = settings.resolve()?;
        Ok(Self {
            cpu: tensorweft_cpu::backend(&settings)?,
            cpu_info: DeviceInfo {
                architecture: Some(isa.to_string()),
                features: isa.has_bf16().then(|| "bf16".into()).into_iter().collect(),
                details: format!("{isa}, {threads} thread{}", if threads == 1 { "" } else { "s" }),
                ..DeviceInfo::new("cpu".into(), tensorweft_cpu::processor_name())
            },
            options: OpenOptions { tf32: options.tf32, disabled: features::disabled()? },
            cuda: LazyCell::new(tensorweft_cuda::cards),
            rocm: LazyCell::new(tensorweft_rocm::cards),
            wgpu: LazyCell::new(|| pollster::block_on(tensorweft_wgpu::adapters())),
        })
    }

    fn cards(&self, api: Api) -> Result<&[Card]> {
        if api == Api::Cuda { &self.cuda } else { &self.rocm }.as_deref().map_err(Clone::clone)
    }

    fn card(&self, route: &Route) -> Result<&Card> {
        Ok(self.cards(route.api)?.iter().find(|card| card.ordinal == route.index).expect("the route was listed"))
    }
}

impl Machine for Host {
    type Opened = DeviceHandle;

    fn routes(&self, api: Api) -> Result<Vec<Route>> {
        starter(api).get().map_or(Ok(()), |process| process.check_gpu(&api.to_string()))?;
        let disabled = &self.options.disabled;
        match api {
            Api::Cpu => Ok(vec![Route::new(api, 0, 0, self.cpu_info.clone())]),
            Api::Cuda | Api::Rocm => {
                let mut cards: Vec<&Card> = self.cards(api)?.iter().collect();
                get_or_init(starter(api), Process::current);
                cards.sort_by_key(|card| card.integrated);
                Ok(cards.into_iter().map(|card| card_route(api, card, disabled)).collect())
            }
            Api::Wgpu if self.wgpu.is_empty() => Err(vulkan::why_no_gpu(false)),
            Api::Wgpu => Ok(self.wgpu.iter().map(|adapter| adapter_route(adapter, disabled)).collect()),
        }
    }

    fn is_set(&self, variable: &str) -> bool {
        std::env::var_os(variable).is_some()
    }

    fn open(&self, route: &Route) -> Result<DeviceHandle> {
        let backend = match route.api {
            Api::Cpu => self.cpu.clone(),
            Api::Cuda => tensorweft_cuda::open(self.card(route)?, &self.options)?,
            Api::Rocm => tensorweft_rocm::open(self.card(route)?, &self.options)?,
            Api::Wgpu => {
                get_or_init(starter(Api::Wgpu), Process::current);
                let adapter = &self.wgpu[route.index];
                pollster::block_on(adapter.open(features::of_adapter(adapter, &self.options.disabled)))?
            }
        };
        Ok(DeviceHandle::new(backend, self.cpu.clone()))
    }

    fn check(&self, opened: &DeviceHandle) -> Result<()> {
        pollster::block_on(tensorweft_runtime::check_known_answer(opened))
    }

    fn race(&self, route: &Route, opened: &DeviceHandle) -> Result<Race> {
        let race = Race::run(opened, &DeviceHandle::new(self.cpu.clone(), self.cpu.clone()))?;
        if let Some(path) = race::path(&route.info, &self.cpu_info) {
            race.save(&path);
        }
        Ok(race)
    }

    fn earlier_race(&self, route: &Route) -> Option<Race> {
        Race::load(&race::path(&route.info, &self.cpu_info)?)
    }
}

fn card_route(api: Api, card: &Card, disabled: &Disabled) -> Route {
    let info = DeviceInfo {
        memory_bytes: Some(card.memory_bytes),
        pci_id: Some(card.pci_id.to_lowercase()).filter(|id| !id.is_empty()),
        architecture: Some(card.architecture.clone()),
        compute_capability: card.compute_capability,
        driver: Some(card.driver.clone()),
        features: card.features.iter().filter(|feature| !disabled.hides(feature)).cloned().collect(),
        ..DeviceInfo::new(format!("{api}:{}", card.ordinal), card.name.clone())
    };
    let vendor = if api == Api::Cuda { NVIDIA } else { AMD };
    Route { integrated: card.integrated, ..Route::new(api, card.ordinal, vendor, info.described()) }
}

fn adapter_route(adapter: &Adapter, disabled: &Disabled) -> Route {
    let info = DeviceInfo::of_adapter(adapter, features::of_adapter(adapter, disabled));
    Route {
        integrated: adapter.integrated,
        max_tensor_bytes: Some(adapter.max_tensor_bytes),
        ..Route::new(Api::Wgpu, adapter.index, adapter.vendor, info)
    }
}
