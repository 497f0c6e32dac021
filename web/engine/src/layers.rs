//! Functions of tensors that JavaScript gives: layers and losses.

use std::sync::Arc;

use js_sys::{Array, Function};
use tensorweft::bindings::tensor::failed;
use tensorweft::bindings::train::LayerId;
use tensorweft::train::{
    self as train, BatchNorm, Conv, ConvTranspose, Dense, Dropout, Embedding, Flatten, GlobalAvgPool, Gru, Imported,
    Init, Layer, LayerNorm, Lstm, ResNet50, SelfAttention, Upsample,
};
use tensorweft::{Error, Result};
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::model::Parsed;
use crate::tensor::{Tensor, Tensors};

/// `function` takes an array of tensors and `extra`, and returns a tensor or the text of what it threw.
pub fn call(function: &Function, tensors: &[&tensorweft::Tensor], extra: JsValue) -> tensorweft::Tensor {
    let result = || {
        let handles =
            tensors.iter().map(|&tensor| Tensor::new(tensor.clone()).map(JsValue::from)).collect::<Result<Array>>()?;
        let returned = function.call2(&JsValue::UNDEFINED, &handles, &extra).unwrap_or_else(|thrown| thrown);
        Tensor::try_from_js_value(returned).map_err(|text| Error::invalid(text.as_string().unwrap_or_default()))
    };
    result().map_or_else(failed, |handle| handle.0.clone())
}

#[wasm_bindgen]
#[derive(Clone)]
pub struct AnyLayer(Arc<dyn Layer>);

impl Layer for AnyLayer {
    fn forward(&self, x: &tensorweft::Tensor, scope: &train::Scope) -> tensorweft::Tensor {
        self.0.forward(x, scope)
    }

    fn as_imported(&self) -> Option<&Imported> {
        self.0.as_imported()
    }
}

#[allow(clippy::arc_with_non_send_sync)]
fn any(layer: impl Layer + 'static) -> AnyLayer {
    AnyLayer(Arc::new(layer))
}

/// The kinds are in the order of `INITS` in TypeScript.
fn init(kind: f64, number: f64) -> Init {
    [
        Init::Constant(number as f32),
        Init::Uniform(number as f32),
        Init::Normal(number as f32),
        Init::GlorotUniform,
        Init::HeNormal,
    ][kind as usize]
}

#[wasm_bindgen]
impl AnyLayer {
    pub fn of(function: Function) -> Self {
        any(move |x: &tensorweft::Tensor, scope: &train::Scope| call(&function, &[x], Scope(scope.clone()).into()))
    }

    pub fn imported(model: &Parsed, logits: bool) -> Self {
        let layer = model.0.layer();
        any(if logits { layer.logits() } else { layer })
    }

    /// `numbers` are its settings, which the caller has checked. A negative padding is `same`.
    pub fn built_in(name: &str, numbers: &[f64]) -> Throws<Self> {
        let (size, on) = (|at: usize| numbers[at] as usize, |at: usize| numbers[at] != 0.0);
        macro_rules! conv {
            ($layer:expr) => {{
                let layer = $layer.stride(size(5)).dilation(size(6)).groups(size(7)).init(init(numbers[0], numbers[1]));
                let layer = if numbers[8] < 0.0 { layer.same_padding() } else { layer.padding(size(8)) };
                any(if on(2) { layer } else { layer.without_bias() })
            }};
        }
        macro_rules! recurrent {
            ($layer:expr) => {{
                let layer = if numbers.len() > 3 { $layer.mask_input(size(3)) } else { $layer };
                let layer = if on(1) { layer.bidirectional() } else { layer };
                any(if on(2) { layer.final_state() } else { layer })
            }};
        }
        Ok(match name {
            "dense" => {
                let layer = Dense::new(size(3)).init(init(numbers[0], numbers[1]));
                any(if on(2) { layer } else { layer.without_bias() })
            }
            "conv" => conv!(Conv::new(size(3), size(4))),
            "convTranspose" => conv!(ConvTranspose::new(size(3), size(4)).output_padding(size(9))),
            "upsample" => any(if on(1) { Upsample::new(size(0)).linear() } else { Upsample::new(size(0)) }),
            "lstm" => recurrent!(Lstm::new(size(0))),
            "gru" => recurrent!(Gru::new(size(0))),
            "embedding" => any(Embedding::new(size(2), size(3)).init(init(numbers[0], numbers[1]))),
            "batchNorm" => any(BatchNorm::default().momentum(numbers[0] as f32).epsilon(numbers[1] as f32)),
            "layerNorm" => any(LayerNorm::default().epsilon(numbers[0] as f32)),
            "selfAttention" => {
                let layer = numbers
                    .get(2)
                    .iter()
                    .fold(SelfAttention::new(size(0)), |layer, &&input| layer.mask_input(input as usize));
                any(if on(1) { layer.causal() } else { layer })
            }
            "dropout" => any(Dropout::new(numbers[0] as f32)),
            "flatten" => any(Flatten),
            "globalAvgPool" => any(GlobalAvgPool),
            "resnet50" => any(ResNet50::new(size(0))),
            _ => return Err(Error::invalid(format!("there is no layer {name}")).into()),
        })
    }
}

#[wasm_bindgen]
pub struct Scope(train::Scope);

impl Scope {
    fn owned_by(&self, owner: Option<u32>) -> train::Scope {
        owner.map_or_else(|| self.0.clone(), |owner| self.0.owned_by(LayerId::foreign(owner.into())))
    }
}

#[wasm_bindgen]
impl Scope {
    /// `owner` numbers the layer of the package's own on whose behalf this is called.
    pub fn apply(&self, name: &str, layer: &AnyLayer, inputs: &Tensors, owner: Option<u32>) -> Throws<Tensor> {
        let scope = self.owned_by(owner);
        Ok(Tensor::new(match &inputs.all()[..] {
            [x] => scope.apply(name, layer, x),
            several => scope.apply_with(name, layer, several),
        })?)
    }

    /// Runs `layer` with its weights in this scope itself.
    pub fn forward(&self, layer: &AnyLayer, x: &Tensor, owner: Option<u32>) -> Throws<Tensor> {
        Ok(Tensor::new(layer.forward(&x.0, &self.owned_by(owner)))?)
    }

    pub fn variable(&self, name: &str, learns: bool, shape: &[usize], kind: f64, number: f64) -> Throws<Tensor> {
        let make = if learns { train::Scope::weight } else { train::Scope::state };
        Ok(Tensor::new(make(&self.0, name, shape, init(kind, number)))?)
    }

    pub fn set_state(&self, name: &str, value: &Tensor) {
        self.0.set_state(name, &value.0)
    }

    pub fn is_training(&self) -> bool {
        self.0.is_training()
    }

    pub fn precision(&self) -> String {
        self.0.precision().to_string()
    }

    pub fn input(&self, position: usize) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.input(position))?)
    }

    pub fn output(&self, name: &str, value: &Tensor) {
        self.0.output(name, &value.0)
    }

    pub fn uniform(&self, shape: &[usize]) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.uniform(shape))?)
    }
}
