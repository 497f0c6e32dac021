//! The workloads on the CPU.

use pollster::block_on;
use tensorweft_graph::{DType, ErrorKind};
use tensorweft_runtime::DeviceHandle;
use tensorweft_workloads::{Resident, Settings, WORKLOADS, Work, Workload};

#[test]
fn right_results_pass_and_wrong_ones_do_not() {
    for workload in WORKLOADS {
        for (dtype, size) in [(DType::F32, 1), (DType::F32, 19), (DType::F16, 19), (DType::BF16, 19)] {
            if workload.name == "nbody" && dtype != DType::F32 {
                continue;
            }
            let settings = Settings { size, batch: 2, dtype };
            let resident = block_on(Resident::new(workload, settings, &DeviceHandle::cpu().unwrap())).unwrap();
            let result = block_on(resident.run(2)).unwrap();
            let passes = |result| block_on(resident.error(&result)).unwrap() <= resident.tolerance(DType::F32);
            assert!(passes(result.clone()), "{} with {settings:?}", workload.name);
            assert!(!passes(&result * 1.1 + 1e-3) && !passes(&result * f64::NAN), "{}", workload.name);
        }
    }
}

#[test]
fn work_is_counted_as_is_customary() {
    let settings = Settings { size: 10, batch: 3, dtype: DType::F16 };
    let work: Vec<Work> = WORKLOADS.iter().map(|workload| (workload.work)(settings)).collect();
    let [matmul, conv, attention, nbody] = [6_000.0, 88_473_600.0, 921_600.0, 6_000.0].map(Work::Flops);
    assert_eq!(work, [matmul, conv, attention, Work::Bytes(120.0), nbody]);
}

#[test]
fn what_cannot_be_run_is_refused_at_once() {
    let refused = |workload: &Workload, size, dtype| workload.validate(Settings { size, batch: 1, dtype }).unwrap_err();
    for workload in WORKLOADS {
        assert_eq!(refused(workload, usize::MAX, DType::F32).kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(refused(Workload::named("nbody").unwrap(), 8, DType::F16).help(), Some("use f32"));
}
