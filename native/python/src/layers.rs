//! Layers, built in or written in Python, and the scope that they are handed.

use std::sync::Arc;

use pyo3::prelude::*;
use tensorweft::Error;
use tensorweft::bindings::train::LayerId;
use tensorweft::train::{
    self, BatchNorm, Conv, ConvTranspose, Dense, Dropout, Embedding, Flatten, GlobalAvgPool, Gru, Imported, LayerNorm,
    Lstm, ResNet50, SelfAttention, Upsample,
};

use crate::errors::OrRaise;
use crate::lazy::extracted;
use crate::settings::Init;
use crate::tensor::{Tensor, borrowed};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Layer(Arc<dyn train::Layer>);

impl Layer {
    pub fn of(layer: impl train::Layer + 'static) -> Self {
        Self(Arc::new(layer))
    }

    fn imported(&self) -> Imported {
        self.0.as_imported().expect("only the package's Imported calls this").clone()
    }
}

impl train::Layer for Layer {
    fn forward(&self, x: &tensorweft::Tensor, scope: &train::Scope) -> tensorweft::Tensor {
        self.0.forward(x, scope)
    }

    fn as_imported(&self) -> Option<&Imported> {
        self.0.as_imported()
    }
}

extracted! {
    get_item;
    struct ConvSettings {
        filters: usize,
        size: usize,
        stride: usize,
        /// `None` is "same".
        padding: Option<usize>,
        dilation: usize,
        groups: usize,
        /// Only a transposed conv has it.
        output_padding: Option<usize>,
        bias: bool,
        init: Init,
    }
}

#[pymethods]
impl Layer {
    /// `function` takes the handles of a tensor and of a scope.
    #[new]
    fn new(function: Py<PyAny>) -> Self {
        Self::of(move |x: &tensorweft::Tensor, scope: &train::Scope| {
            if x.dtype().is_err() {
                return x.clone();
            }
            Python::attach(|py| {
                Tensor::returned(Bound::new(py, Scope(Some(scope.clone()))).and_then(|scope| {
                    let result = function.bind(py).call1((Tensor(x.clone()), &scope));
                    scope.borrow_mut().0 = None;
                    result
                }))
            })
        })
    }

    fn value_names(&self) -> Vec<String> {
        self.imported().value_names()
    }

    fn cut(&self, names: Vec<String>) -> PyResult<Self> {
        self.imported().cut(&names.iter().map(String::as_str).collect::<Vec<_>>()).map(Self::of).or_raise()
    }

    fn attach(&self, name: &str, pattern: &str, layer: Self) -> Self {
        Self::of(self.imported().attach(name, pattern, layer))
    }

    fn inference_mode(&self) -> Self {
        Self::of(self.imported().inference_mode())
    }

    #[staticmethod]
    fn dense(units: usize, bias: bool, init: Init) -> Self {
        let layer = Dense::new(units).init(init.into());
        Self::of(if bias { layer } else { layer.without_bias() })
    }

    #[staticmethod]
    fn conv(settings: ConvSettings) -> Self {
        let ConvSettings { filters, size, stride, padding, dilation, groups, output_padding, bias, init } = settings;
        macro_rules! configured {
            ($layer:expr) => {{
                let layer = $layer.stride(stride).dilation(dilation).groups(groups).init(init.into());
                let layer = padding.map_or(layer.same_padding(), |padding| layer.padding(padding));
                Self::of(if bias { layer } else { layer.without_bias() })
            }};
        }
        match output_padding {
            Some(padding) => configured!(ConvTranspose::new(filters, size).output_padding(padding)),
            None => configured!(Conv::new(filters, size)),
        }
    }

    #[staticmethod]
    fn upsample(factor: usize, linear: bool) -> Self {
        Self::of(if linear { Upsample::new(factor).linear() } else { Upsample::new(factor) })
    }

    #[staticmethod]
    fn recurrent(cell: &str, units: usize, bidirectional: bool, final_state: bool, mask_input: Option<usize>) -> Self {
        macro_rules! configured {
            ($layer:expr) => {{
                let layer = mask_input.map_or($layer, |position| $layer.mask_input(position));
                let layer = if bidirectional { layer.bidirectional() } else { layer };
                Self::of(if final_state { layer.final_state() } else { layer })
            }};
        }
        if cell == "lstm" { configured!(Lstm::new(units)) } else { configured!(Gru::new(units)) }
    }

    #[staticmethod]
    fn embedding(count: usize, width: usize, init: Init) -> Self {
        Self::of(Embedding::new(count, width).init(init.into()))
    }

    #[staticmethod]
    fn self_attention(heads: usize, causal: bool, mask_input: Option<usize>) -> Self {
        let layer = mask_input.into_iter().fold(SelfAttention::new(heads), SelfAttention::mask_input);
        Self::of(if causal { layer.causal() } else { layer })
    }

    #[staticmethod]
    fn batch_norm(momentum: f32, epsilon: f32) -> Self {
        Self::of(BatchNorm::default().momentum(momentum).epsilon(epsilon))
    }

    #[staticmethod]
    fn layer_norm(epsilon: f32) -> Self {
        Self::of(LayerNorm::default().epsilon(epsilon))
    }

    #[staticmethod]
    fn dropout(rate: f32) -> Self {
        Self::of(Dropout::new(rate))
    }

    #[staticmethod]
    fn flatten() -> Self {
        Self::of(Flatten)
    }

    #[staticmethod]
    fn global_avg_pool() -> Self {
        Self::of(GlobalAvgPool)
    }

    #[staticmethod]
    fn resnet50(classes: usize) -> Self {
        Self::of(ResNet50::new(classes))
    }
}

/// Empty once its layer has returned.
#[pyclass(unsendable)]
pub struct Scope(Option<train::Scope>);

impl Scope {
    fn open(&self) -> PyResult<&train::Scope> {
        let late = || Error::invalid("a scope was used after its layer had returned").with_help("use each call's own");
        self.0.as_ref().ok_or_else(late).or_raise()
    }

    /// `owner` numbers the layer object that is calling, if one is.
    fn owned_by(&self, owner: Option<u64>) -> PyResult<train::Scope> {
        let scope = self.open()?;
        Ok(owner.map_or_else(|| scope.clone(), |owner| scope.owned_by(LayerId::foreign(owner))))
    }
}

#[pymethods]
impl Scope {
    fn apply(&self, name: &str, layer: &Layer, inputs: Vec<Tensor>, owner: Option<u64>) -> PyResult<Tensor> {
        let scope = self.owned_by(owner)?;
        Tensor::checked(match &borrowed(&inputs)[..] {
            [x] => scope.apply(name, layer, x),
            several => scope.apply_with(name, layer, several),
        })
    }

    /// Runs `layer` with its weights in this scope itself.
    fn forward(&self, layer: &Layer, x: &Tensor) -> PyResult<Tensor> {
        Tensor::checked(layer.0.forward(&x.0, self.open()?))
    }

    fn forward_all(&self, layer: &Layer, inputs: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
        layer.imported().forward_all(&borrowed(&inputs), self.open()?).into_iter().map(Tensor::checked).collect()
    }

    fn weight(&self, name: &str, shape: Vec<usize>, init: Init, owner: Option<u64>) -> PyResult<Tensor> {
        Tensor::checked(self.owned_by(owner)?.weight(name, &shape, init.into()))
    }

    fn state(&self, name: &str, shape: Vec<usize>, init: Init, owner: Option<u64>) -> PyResult<Tensor> {
        Tensor::checked(self.owned_by(owner)?.state(name, &shape, init.into()))
    }

    fn set_state(&self, name: &str, value: &Tensor, owner: Option<u64>) -> PyResult<()> {
        self.owned_by(owner).map(|scope| scope.set_state(name, &value.0))
    }

    fn input(&self, position: usize) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.input(position))
    }

    fn output(&self, name: &str, value: &Tensor) -> PyResult<()> {
        self.open().map(|scope| scope.output(name, &value.0))
    }

    fn uniform(&self, shape: Vec<usize>) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.uniform(&shape))
    }

    fn is_training(&self) -> PyResult<bool> {
        self.open().map(train::Scope::is_training)
    }

    fn precision(&self) -> PyResult<String> {
        self.open().map(|scope| scope.precision().to_string())
    }
}
