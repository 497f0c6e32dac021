//! The arrays of `--data`, in the dtypes that NumPy users give them.

use std::path::Path;

use tensorweft::train::Dataset;
use tensorweft::{DType, Error, Model, Port, Result, Tensor, load_tensors};

use crate::console::note;

/// The training examples, or those of the test.
pub struct Arrays {
    /// Each with the dtype that its batches are converted to.
    inputs: Vec<(Tensor, DType)>,
    labels: Tensor,
    split: &'static str,
}

impl Arrays {
    pub fn read(path: &Path, model: &Model) -> Result<[Self; 2]> {
        let (named, ports) = (load_tensors(path)?, model.inputs());
        let read = |split: &'static str| {
            let input = |port: &Port| {
                let name = format!("{}_{split}", if ports.len() == 1 { "x" } else { port.name() });
                let x = array_named(&named, &name)?;
                check_conversion(&x, &name, port).map(|()| (x, port.dtype()))
            };
            Ok(Self {
                inputs: ports.iter().map(input).collect::<Result<_>>()?,
                labels: array_named(&named, &format!("y_{split}"))?,
                split,
            })
        };
        read("train").and_then(|train| Ok([train, read("test")?])).map_err(|error: Error| error.at(path.display()))
    }

    pub fn first_inputs(&self, count: usize) -> Result<Vec<Tensor>> {
        let data = self.with_labels(&self.labels).map_err(|error| error.at("x_train and y_train"))?;
        Ok(data.batch(&(0..count.min(data.len())).collect::<Vec<_>>())?.0)
    }

    /// For a model that gives `width` logits. Labels may be whole floats, and one-hot rows may be integers.
    pub fn dataset(self, width: usize) -> Result<Dataset> {
        let (shape, name) = (self.labels.shape()?, format!("y_{}", self.split));
        let are_shares = width == 1 || shape.get(1..) == Some(&[width]);
        if let &[_, given @ (2..)] = shape
            && !are_shares
        {
            return Err(Error::invalid(format!("{name} has rows of {given}, but the model has {width} classes"))
                .with_help("give labels, or a probability for each class"));
        }
        if !are_shares
            && let Some(label) =
                self.labels.cast(DType::F64).to_vec::<f64>()?.into_iter().find(|label| label.fract() != 0.0)
        {
            return Err(Error::invalid(format!("{name} holds {label}, which is not a label"))
                .with_help("number the classes from 0"));
        }
        let labels = self.labels.cast(if are_shares { DType::F32 } else { DType::I64 });
        self.with_labels(&labels).map_err(|error| error.at(name))
    }

    fn with_labels(&self, labels: &Tensor) -> Result<Dataset> {
        let mut data = Dataset::new(&self.inputs.iter().map(|(x, _)| x).collect::<Vec<_>>(), labels)?;
        for (position, &(_, dtype)) in self.inputs.iter().enumerate() {
            data = data.cast_input(position, dtype)?;
        }
        Ok(data)
    }
}

pub fn array_named(named: &[(String, Tensor)], name: &str) -> Result<Tensor> {
    named.iter().find(|(key, _)| key == name).map(|(_, tensor)| tensor.clone()).ok_or_else(|| {
Error::invalid(format!("it has no {name:?}, only {:?}", named.iter().map(|(name, _)| name).collect::<Vec<_>>()))
.with_help("save x_train, y_train, x_test and y_test; for a model of several inputs, NAME_train and NAME_test in place of x")
})
}

fn check_conversion(x: &Tensor, name: &str, port: &Port) -> Result<()> {
    let (given, wanted) = (x.dtype()?, port.dtype());
    if given.is_float() && !wanted.is_float() {
        return Err(Error::invalid(format!("{name} is {given}, but input {:?} is {wanted}", port.name()))
            .with_help(format!("convert it to {wanted} before saving it")));
    }
    if given == wanted {
        return Ok(());
    }
    note(format_args!(
        "converted {name} from {given} to {wanted}{}",
        if given == DType::U8 { ", without scaling it" } else { "" }
    ));
    Ok(())
}
