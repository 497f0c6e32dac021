//! A machine as its APIs list it, and which of those devices may be shown and used.

use tensorweft_runtime::demand::Capacity;

use super::DeviceInfo;
use super::race::Race;
use super::request::{Api, unavailable};
use crate::Result;

pub const NVIDIA: u32 = 0x10de;
pub const AMD: u32 = 0x1002;

/// For each PCI vendor, its API and the variables that hide its cards. HIP obeys CUDA's variable too.
const MASKS: [(u32, Api, &[&str]); 2] = [
    (NVIDIA, Api::Cuda, &["CUDA_VISIBLE_DEVICES"]),
    (AMD, Api::Rocm, &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]),
];

impl Api {
    /// Best first.
    pub const GPUS: [Self; 3] = [Self::Cuda, Self::Rocm, Self::Wgpu];
}

/// A device as one API sees it.
#[derive(Clone, Debug)]
pub struct Route {
    pub api: Api,
    /// The N of `cuda:N`.
    pub index: usize,
    /// The PCI vendor, or 0.
    pub vendor: u32,
    pub info: DeviceInfo,
    /// Whether it is a GPU that is known to be part of the processor.
    pub integrated: bool,
    pub max_tensor_bytes: Option<u64>,
}

impl Route {
    pub fn new(api: Api, index: usize, vendor: u32, info: DeviceInfo) -> Self {
        Self { api, index, vendor, info, integrated: false, max_tensor_bytes: None }
    }

    pub fn capacity(&self) -> Capacity {
        Capacity { memory_bytes: self.info.memory_bytes, max_tensor_bytes: self.max_tensor_bytes }
    }
}

pub trait Machine {
    type Opened;

    /// An API's devices, best first, or why it has none. Asking loads that API's library.
    fn routes(&self, api: Api) -> Result<Vec<Route>>;

    fn is_set(&self, variable: &str) -> bool;

    fn open(&self, route: &Route) -> Result<Self::Opened>;

    /// Runs a kernel whose answer is known.
    fn check(&self, opened: &Self::Opened) -> Result<()>;

    /// Times the GPU beside the CPU, and keeps the result for [`Machine::earlier_race`].
    fn race(&self, route: &Route, opened: &Self::Opened) -> Result<Race>;

    fn earlier_race(&self, route: &Route) -> Option<Race>;
}

/// Refuses a card that the user has hidden, in words that follow its name.
///
/// Only the vendor's library knows which cards a variable's numbers and UUIDs mean, and graphics APIs ignore them. So
/// while one is set, wgpu may use only a card that this library lists, at the same place on the bus.
pub fn visible(machine: &impl Machine, route: &Route) -> Result<()> {
    let mask = MASKS.iter().find(|(vendor, ..)| route.api == Api::Wgpu && *vendor == route.vendor);
    let Some((_, api, variables)) = mask else { return Ok(()) };
    let set: Vec<&str> = variables.iter().copied().filter(|variable| machine.is_set(variable)).collect();
    if set.is_empty() {
        return Ok(());
    }
    let why = match machine.routes(*api) {
        Ok(cards) if cards.iter().any(|card| card.info.is_same_card(&route.info)) => return Ok(()),
        Ok(_) if route.info.pci_id.is_some() => String::new(),
        Ok(_) => ", since it has no PCI id to tell it from the hidden cards".into(),
        Err(_) => format!(", since {api} lists no card as visible"),
    };
    let set = set.join(" and ");
    Err(unavailable(format!("is hidden by {set}{why}"), format!("if the card is yours to use, unset {set}")))
}

/// The CPU, then each visible card once, under its best API.
pub fn list(machine: &impl Machine) -> Vec<DeviceInfo> {
    let routes = [Api::Cpu].into_iter().chain(Api::GPUS).flat_map(|api| machine.routes(api).unwrap_or_default());
    let mut cards: Vec<DeviceInfo> = Vec::new();
    for Route { api, info, .. } in routes.filter(|route| visible(machine, route).is_ok()) {
        // The partitions of one card share its PCI id, and are devices of their own under CUDA and ROCm.
        match cards.iter_mut().find(|card| api == Api::Wgpu && card.is_same_card(&info)) {
            Some(card) => card.other_ids.push(info.id),
            None => cards.push(info),
        }
    }
    cards
}
