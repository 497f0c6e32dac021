//! Inferences whose shapes change take no more memory once the caches are full.

use fastrand::Rng;
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::standin::Scenario;

use crate::work::{FORMS, Form, Inference};
use crate::{Device, by_tier};

/// More than any cache holds, the largest being wgpu's 512 pipelines, with several for a shape.
const SHAPES: usize = 300;

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for (device, (name, form)) in Device::ALL.into_iter().flat_map(|device| FORMS.map(|form| (device, form))) {
        let runs = match (device, form) {
            (Device::Cpu, _) => by_tier(2_500, 100_000),
            (Device::Cuda, Form::Symbolic) => by_tier(2_000, 10_000),
            (Device::Wgpu, Form::Symbolic) => by_tier(0, 10_000),
            // Each of these runs compiles shaders.
            _ => by_tier(0, 1_800),
        };
        let scenario = device.scenario(&format!("flat_memory_{name}"), move |device| stays_flat(form, runs, device));
        scenarios.push(scenario.only_if(runs > 0));
    }
    let leak = |_, _: &mut Rng| std::mem::forget(std::hint::black_box(Box::new(0u8)));
    scenarios.push(Scenario::new("a_leak_of_one_byte_a_run_shows", move || assert!(growth(2_000, leak).is_some())));
    // What a thread's own cache holds would count as in use.
    let measured = |scenario: Scenario| scenario.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    scenarios.into_iter().map(|scenario| measured(scenario).only_if(cfg!(target_env = "gnu"))).collect()
}

/// The bytes that `malloc` has handed out, to the drivers too, and the bytes that are resident.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn in_use() -> [usize; 2] {
    // SAFETY: it only reads the allocator's counters, under their locks.
    let heap = unsafe { libc::mallinfo2() };
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<usize>().ok());
    [heap.uordblks + heap.hblkhd, kib.unwrap() << 10]
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn in_use() -> [usize; 2] {
    unreachable!("the test is skipped")
}

/// Calls `run` with a number of rows, and says what has grown once the caches were full, if too much has.
fn growth(runs: usize, run: impl Fn(usize, &mut Rng)) -> Option<String> {
    let mut rng = Rng::with_seed(1);
    // Each measure follows the same round of shapes, so the caches then hold the same. Between the two, there are
    // shapes that were never seen.
    let measure = |rng: &mut Rng| {
        (0..2 * SHAPES).for_each(|iteration| run(SHAPES - iteration % SHAPES, rng));
        in_use()
    };
    // A pool keeps a block of each class of sizes.
    (SHAPES..=2 * SHAPES).step_by(10).for_each(|rows| run(rows, &mut rng));
    let before = measure(&mut rng);
    (4 * SHAPES..runs).for_each(|_| run(rng.usize(1..=2 * SHAPES), &mut rng));
    let after = measure(&mut rng);
    let [heap, resident] = [0, 1].map(|at| after[at] as i64 - before[at] as i64);
    let growth = format!("over {runs} runs the heap grew by {heap} bytes, and what is resident by {resident}");
    println!("{growth}");
    (heap > 32 << 10 || resident > 4 << 20).then_some(growth)
}

fn stays_flat(form: Form, runs: usize, device: &DeviceHandle) {
    let inference = Inference::new(form, device);
    assert_eq!(growth(runs, |rows, rng| inference.check(rows, rng)), None);
    match form {
        Form::Symbolic => assert_eq!(inference.builds(), 1),
        Form::Specialised => assert!(inference.builds() > runs / 2),
        Form::Tensors => {}
    }
}
