//! The choice and the list, on made-up machines.

use std::cell::RefCell;

use super::choice::choose;
use super::machine::{AMD, Machine, NVIDIA, Route, list};
use super::race::Race;
use super::request::{Api, Request, unavailable};
use super::{DeviceInfo, DeviceOptions};
use crate::{ErrorKind, Result};

const INTEL: u32 = 0x8086;

#[derive(Default)]
struct MadeUp {
    routes: Vec<Route>,
    variables: Vec<&'static str>,
    unopenable: Vec<&'static str>,
    wrong: Vec<&'static str>,
    asked: RefCell<Vec<Api>>,
    /// What a GPU takes over a matmul that takes the CPU 10 ms.
    gpu_ms: f64,
    races: RefCell<Vec<Race>>,
}

impl Machine for MadeUp {
    type Opened = String;

    fn routes(&self, api: Api) -> Result<Vec<Route>> {
        self.asked.borrow_mut().push(api);
        let routes: Vec<Route> = self.routes.iter().filter(|route| route.api == api).cloned().collect();
        if routes.is_empty() { Err(unavailable(format!("no lib{api}"), format!("install {api}"))) } else { Ok(routes) }
    }

    fn is_set(&self, variable: &str) -> bool {
        self.variables.contains(&variable)
    }

    fn open(&self, route: &Route) -> Result<String> {
        let id = route.info.id.clone();
        if self.unopenable.contains(&&id[..]) { Err(unavailable("it is busy", "wait")) } else { Ok(id) }
    }

    fn check(&self, id: &String) -> Result<()> {
        if self.wrong.contains(&&id[..]) { Err(unavailable("it gave 5", "update")) } else { Ok(()) }
    }

    fn race(&self, _: &Route, _: &String) -> Result<Race> {
        let race = Race { gpu_ms: self.gpu_ms, cpu_ms: 10.0 };
        self.races.borrow_mut().push(race);
        Ok(race)
    }

    fn earlier_race(&self, _: &Route) -> Option<Race> {
        self.races.borrow().last().copied()
    }
}

impl MadeUp {
    fn new() -> Self {
        let info = DeviceInfo::new("cpu".into(), "a processor".into());
        Self { routes: vec![Route::new(Api::Cpu, 0, 0, info)], ..Self::default() }
    }

    fn with(mut self, api: Api, vendor: u32, bus: Option<u8>, change: impl FnOnce(&mut DeviceInfo)) -> Self {
        let index = self.routes.iter().filter(|route| route.api == api).count();
        let mut info = DeviceInfo::new(format!("{api}:{index}"), "a card".into());
        info.pci_id = bus.map(|bus| format!("0000:{bus:02x}:00.0"));
        change(&mut info);
        self.routes.push(Route::new(api, index, vendor, info));
        self
    }

    fn cuda(self, bus: u8, capability: (u32, u32), gibibytes: u64) -> Self {
        self.with(Api::Cuda, NVIDIA, Some(bus), |info| {
            (info.compute_capability, info.memory_bytes) = (Some(capability), Some(gibibytes << 30));
        })
    }

    fn rocm(self, bus: u8) -> Self {
        self.with(Api::Rocm, AMD, Some(bus), |info| info.memory_bytes = Some(64 << 30))
    }

    fn vulkan(self, vendor: u32, bus: impl Into<Option<u8>>) -> Self {
        self.with(Api::Wgpu, vendor, bus.into(), |_| ())
    }

    fn integrated(self, gpu_ms: f64) -> Self {
        let mut machine = Self { gpu_ms, ..self.vulkan(INTEL, 0) };
        machine.routes.last_mut().unwrap().integrated = true;
        machine
    }

    fn lavapipe(self) -> Self {
        self.with(Api::Wgpu, 0x10005, None, |info| info.software = true)
    }

    fn set(self, variable: &'static str) -> Self {
        Self { variables: vec![variable], ..self }
    }

    /// The id and the reason.
    fn take(&self, name: &str, options: &DeviceOptions) -> Result<(String, String)> {
        let choice = choose(self, Request::parse(name)?, options)?;
        assert_eq!(choice.opened, choice.info.id);
        Ok((choice.opened, choice.reason))
    }

    fn id(&self, name: &str) -> String {
        self.take(name, &DeviceOptions::default()).unwrap().0
    }

    #[track_caller]
    fn refuses(&self, name: &str, options: &DeviceOptions, part: &str) {
        let error = self.take(name, options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DeviceUnavailable);
        assert!(error.to_string().contains(part) && error.help().is_some(), "{error}");
    }

    fn listed(&self) -> Vec<String> {
        list(self).into_iter().map(|info| [vec![info.id], info.other_ids].concat().join("=")).collect()
    }
}

fn any() -> DeviceOptions {
    DeviceOptions::default()
}

#[test]
fn vendor_apis_rank_above_wgpu_and_that_above_the_cpu() {
    let machine = MadeUp::new().lavapipe();
    assert_eq!(machine.id("auto"), "cpu");
    let machine = machine.vulkan(INTEL, 0);
    assert_eq!(machine.id("auto"), "wgpu:1");
    let machine = machine.rocm(2);
    assert_eq!(machine.id("auto"), "rocm:0");
    let machine = machine.cuda(1, (6, 1), 6);
    let ids = ["auto", "gpu", "rocm", "wgpu:1", "cpu"].map(|name| machine.id(name));
    assert_eq!(ids, ["cuda:0", "cuda:0", "rocm:0", "wgpu:1", "cpu"]);
}

#[test]
fn without_a_gpu_each_reason_is_given() {
    let machine = MadeUp::new().lavapipe();
    let reasons = "cuda: no libcuda; rocm: no librocm; wgpu:0 is a software adapter";
    assert!(machine.take("auto", &any()).unwrap().1.ends_with(reasons));
    machine.refuses("gpu", &any(), reasons);
    machine.refuses("cuda", &any(), "no libcuda\n  help: install cuda");
    machine.refuses("rocm:1", &any(), "no librocm\n  help: install rocm");
    machine.refuses("wgpu:1", &any(), "there is only wgpu:0");
    assert_eq!(machine.id("wgpu"), "wgpu:0");
}

#[test]
fn only_the_libraries_that_are_needed_are_loaded() {
    for (name, api) in [("cpu", Api::Cpu), ("auto", Api::Cuda), ("rocm", Api::Rocm), ("wgpu", Api::Wgpu)] {
        let machine = MadeUp::new().cuda(1, (8, 0), 40).rocm(2).vulkan(NVIDIA, 1);
        machine.id(name);
        assert_eq!(machine.asked.into_inner(), [api]);
    }
}

#[test]
fn auto_passes_over_a_device_that_fails_and_says_so() {
    let cards = MadeUp::new().cuda(1, (8, 0), 40).cuda(2, (8, 0), 40).vulkan(NVIDIA, 1);
    let mut machine = MadeUp { unopenable: vec!["cuda:0"], wrong: vec!["cuda:1"], ..cards };
    let (id, reason) = machine.take("auto", &any()).unwrap();
    assert_eq!(id, "wgpu:0");
    assert!(reason.contains("cuda:0 failed to open: it is busy; cuda:1 failed the known-answer kernel: it gave 5"));
    machine.refuses("cuda", &any(), "it is busy");
    machine.wrong.push("wgpu:0");
    assert_eq!(machine.id("auto"), "cpu");
    machine.refuses("gpu", &any(), "wgpu:0 failed the known-answer kernel");
}

#[test]
fn auto_takes_an_integrated_gpu_only_if_it_wins_and_measures_that_once() {
    for (gpu_ms, id, reason) in [
        (4.0, "wgpu:0", "the best usable GPU, and took 4.00 ms over a matmul that took the CPU 10.00 ms"),
        (12.0, "cpu", "wgpu:0 is integrated, and took 12.00 ms"),
    ] {
        let machine = MadeUp::new().integrated(gpu_ms);
        assert_eq!(["gpu", "wgpu"].map(|name| machine.id(name)), ["wgpu:0"; 2]);
        assert_eq!(machine.take("auto", &any().require_gpu()).unwrap().0, "wgpu:0");
        assert!(machine.races.borrow().is_empty());
        for _ in 0..2 {
            let taken = machine.take("auto", &any()).unwrap();
            assert!(taken.0 == id && taken.1.contains(reason), "{taken:?}");
        }
        assert_eq!(machine.races.borrow().len(), 1);
    }
    let machine = MadeUp::new().cuda(1, (8, 0), 40).integrated(1.0);
    assert!(machine.id("auto") == "cuda:0" && machine.races.borrow().is_empty());
}

#[test]
fn a_card_is_listed_once() {
    let machine = MadeUp::new().cuda(0xa1, (9, 0), 80).rocm(3).rocm(3).vulkan(AMD, 3);
    let machine = machine.with(Api::Wgpu, NVIDIA, None, |info| info.pci_id = Some("0000:A1:00.0".into()));
    let machine = machine.vulkan(INTEL, 0).vulkan(INTEL, 0).vulkan(NVIDIA, None).lavapipe();
    assert_eq!(
        machine.listed(),
        ["cpu", "cuda:0=wgpu:1", "rocm:0=wgpu:0", "rocm:1", "wgpu:2=wgpu:3", "wgpu:4", "wgpu:5"]
    );
}

#[test]
fn a_hidden_card_is_not_reached_through_vulkan() {
    // The driver has applied the variable, and lists the second card alone.
    let cards = MadeUp::new().cuda(2, (8, 0), 40).vulkan(NVIDIA, 1).vulkan(NVIDIA, 2).vulkan(NVIDIA, None);
    let machine = MadeUp { wrong: vec!["cuda:0"], ..cards }.set("CUDA_VISIBLE_DEVICES");
    assert_eq!(machine.listed(), ["cpu", "cuda:0=wgpu:1"]);
    assert_eq!(["auto", "gpu", "wgpu"].map(|name| machine.id(name)), ["wgpu:1"; 3]);
    machine.refuses("wgpu:0", &any(), "wgpu:0 is hidden by CUDA_VISIBLE_DEVICES\n");
    machine.refuses("wgpu:2", &any(), "no PCI id");
}

#[test]
fn each_variable_hides_its_vendors_cards_when_their_library_lists_none() {
    for (variable, listed) in [
        ("PATH", &["cpu", "wgpu:0", "wgpu:1", "wgpu:2"][..]),
        ("CUDA_VISIBLE_DEVICES", &["cpu", "wgpu:2"]),
        ("ROCR_VISIBLE_DEVICES", &["cpu", "wgpu:1", "wgpu:2"]),
        ("HIP_VISIBLE_DEVICES", &["cpu", "wgpu:1", "wgpu:2"]),
    ] {
        let machine = MadeUp::new().vulkan(AMD, 1).vulkan(NVIDIA, 2).vulkan(INTEL, 0).set(variable);
        assert_eq!(machine.listed(), listed);
        assert_eq!(machine.id("auto"), listed[1]);
    }
    let machine = MadeUp::new().rocm(2).vulkan(AMD, 1).vulkan(AMD, 2).set("ROCR_VISIBLE_DEVICES");
    assert_eq!(machine.listed(), ["cpu", "rocm:0=wgpu:1"]);
    let (id, reason) = MadeUp::new().vulkan(NVIDIA, 1).set("CUDA_VISIBLE_DEVICES").take("auto", &any()).unwrap();
    assert!(id == "cpu" && reason.contains("wgpu:0 is hidden by CUDA_VISIBLE_DEVICES"), "{reason}");
}

#[test]
fn requirements_pick_among_cards() {
    let machine = MadeUp::new().cuda(1, (7, 5), 16).cuda(2, (12, 0), 8).rocm(3);
    for (name, options, id) in [
        ("auto", any().min_compute_capability(7, 5), "cuda:0"),
        ("auto", any().min_compute_capability(8, 6), "cuda:1"),
        ("cuda", any().min_compute_capability(7, 6), "cuda:1"),
        ("gpu", any().min_memory(16 << 30), "cuda:0"),
        ("auto", any().min_memory((16 << 30) + 1), "rocm:0"),
    ] {
        assert_eq!(machine.take(name, &options).unwrap().0, id);
    }
    machine.refuses("auto", &any().min_compute_capability(12, 1), "compute capability 12.0, and 12.1 is required");
    machine.refuses("auto", &any().require_cuda().min_memory(20 << 30), "16384 MiB of memory, and 20480 MiB");
    machine.refuses("cuda:0", &any().min_compute_capability(8, 0), "compute capability 7.5");
    machine.refuses("rocm", &any().require_cuda(), "rocm:0 is not a CUDA GPU");
}

#[test]
fn a_requirement_never_falls_back() {
    let machine = MadeUp::new().lavapipe();
    for options in [any().require_gpu(), any().require_cuda(), any().min_compute_capability(0, 0), any().min_memory(0)]
    {
        machine.refuses("auto", &options, "no libcuda");
        machine.refuses("cpu", &options, "which is required");
        machine.refuses("wgpu", &options, "which is required");
    }
    MadeUp::new().vulkan(NVIDIA, 1).refuses("auto", &any().require_cuda(), "help: install cuda");
    MadeUp::new().vulkan(0, None).refuses("auto", &any().min_memory(1), "an unknown amount of memory");
}

#[test]
fn other_names_are_bad_input() {
    for name in ["", "tpu", "cpu:0", "gpu:0", "auto:1", "cuda:", "cuda:-1", "cuda:0:0"] {
        assert_eq!(Request::parse(name).unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
    }
}

#[test]
fn each_local_rank_takes_its_own_usable_card() {
    let machine = MadeUp::new().cuda(1, (8, 0), 40).cuda(2, (6, 1), 8).cuda(3, (8, 0), 40).lavapipe();
    let taken = |name, options: DeviceOptions| {
        [0, 1, 2, 3].map(|rank| machine.take(name, &options.clone().local_rank(rank)).unwrap().0).join(" ")
    };
    for name in ["auto", "gpu", "cuda"] {
        assert_eq!(taken(name, any()), "cuda:0 cuda:1 cuda:2 cuda:0");
        assert_eq!(taken(name, any().min_compute_capability(8, 0)), "cuda:0 cuda:2 cuda:0 cuda:2");
    }
    assert_eq!(taken("cuda:1", any()), "cuda:1 cuda:1 cuda:1 cuda:1");
    assert_eq!([taken("cpu", any()), taken("wgpu", any())], ["cpu cpu cpu cpu", "wgpu:0 wgpu:0 wgpu:0 wgpu:0"]);
}
