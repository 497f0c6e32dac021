//! The optional features of a GPU that a user may turn off, to get past a driver's fault or to locate one.
//!
//! To add one, give it a row in `FEATURES`, and clear its flag in [`Disabled::apply`].

use std::str::FromStr;

use tensorweft_graph::Error;

use crate::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feature {
    Wgmma,
    Matrix,
    Subgroups,
    /// WGSL's `shader-f16`.
    F16,
    /// WGSL's `dot4I8Packed`.
    Dot,
    /// Recording a run once and replaying it, under CUDA and ROCm.
    Graphs,
}

struct Row {
    feature: Feature,
    name: &'static str,
    /// What goes with it, of the features that a device lists.
    listed_as: &'static [&'static str],
}

const COOPERATIVE: &str = "cooperative matrices";

const FEATURES: &[Row] = &[
    Row { feature: Feature::Wgmma, name: "wgmma", listed_as: &["wgmma"] },
    Row {
        feature: Feature::Matrix,
        name: "matrix",
        listed_as: &["f16 tensor cores", "bf16 tensor cores", "tf32", "wgmma", "MFMA", "WMMA", COOPERATIVE],
    },
    Row { feature: Feature::Subgroups, name: "subgroups", listed_as: &["subgroups", COOPERATIVE] },
    Row { feature: Feature::F16, name: "f16", listed_as: &["f16", COOPERATIVE] },
    Row { feature: Feature::Dot, name: "dot", listed_as: &[] },
    Row { feature: Feature::Graphs, name: "graphs", listed_as: &[] },
];

/// The features that are turned off. It is parsed from their names, with commas between.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disabled(Vec<Feature>);

impl Disabled {
    pub fn contains(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }

    /// Whether a feature that a device lists under this name is off.
    pub fn hides(&self, listed: &str) -> bool {
        FEATURES.iter().any(|row| self.contains(row.feature) && row.listed_as.contains(&listed))
    }

    pub fn apply(&self, mut target: Target) -> Target {
        let allows = |feature| !self.contains(feature);
        match &mut target {
            Target::Wgsl(wgsl) => {
                wgsl.f16 &= allows(Feature::F16);
                wgsl.dot_products &= allows(Feature::Dot);
                wgsl.subgroups &= allows(Feature::Subgroups);
                wgsl.cooperative.take_if(|_| self.hides(COOPERATIVE));
            }
            Target::Ptx(ptx) => {
                ptx.matrix &= allows(Feature::Matrix);
                ptx.wgmma &= allows(Feature::Matrix) && allows(Feature::Wgmma);
            }
            Target::Hip(hip) => hip.matrix &= allows(Feature::Matrix),
        }
        target
    }
}

impl FromStr for Disabled {
    type Err = Error;

    fn from_str(names: &str) -> Result<Self, Error> {
        let mut features = Vec::new();
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let Some(row) = FEATURES.iter().find(|row| row.name == name) else {
                let known: Vec<&str> = FEATURES.iter().map(|row| row.name).collect();
                return Err(Error::invalid(format!("{name:?} is not a feature"))
                    .with_help(format!("list any of these, with commas between: {}", known.join(", "))));
            };
            features.push(row.feature);
        }
        features.sort();
        features.dedup();
        Ok(Self(features))
    }
}
