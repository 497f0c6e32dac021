//! Which exported masks become attention's own band. The seeded cases hold the results.

use tensorweft_cases::BAND_SPELLINGS;
use tensorweft_graph::Array;
use tensorweft_kernels::{Target, WgslTarget};
use tensorweft_runtime::Program;
use tensorweft_tests::FAMILIES;

use crate::kernels::open;

pub fn are_found_in_exported_masks() {
    let device = open(&Target::Wgsl(WgslTarget::default()));
    let family = FAMILIES.iter().find(|family| family.name == "exported_masks").unwrap();
    for number in 0..family.count {
        let case = family.case(number);
        let program = Program::compile(case.graph, &device, true).unwrap();
        let sizes = program.sizes_for(case.inputs.iter().map(Array::shape)).unwrap();
        let launches = program.overview(&sizes).unwrap().launches;
        let (attention, masks) = launches.split_last().unwrap();
        let is_band = number / 2 < BAND_SPELLINGS;
        assert_eq!(attention.summary.contains("causal="), is_band, "{}: {}", case.name, attention.summary);
        assert_eq!(attention.summary.contains("window_from="), [2, 8].contains(&(number / 2)), "{}", case.name);
        // What is left of the mask has no element for each score.
        assert!(!is_band || masks.iter().all(|launch| launch.bytes < 40 * 75), "{}", case.name);
    }
}
