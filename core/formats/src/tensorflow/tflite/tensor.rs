//! A tensor of a TFLite file: its type, its quantisation and its content.

use tensorweft_graph::{Array, Bytes, DType, Result, element_count};

use super::flatbuffer::{Table, entry};
use super::sparse;
use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::onnx::builder::{Builder, Sizes, Value};
use crate::stored::stored_array;
use crate::tensorflow::call::unsupported;

const SHAPE: usize = 0;
const TYPE: usize = 1;
const BUFFER: usize = 2;
const NAME: usize = 3;
const QUANTISATION: usize = 4;
const IS_STATE: usize = 5;
const SPARSITY: usize = 6;
const OPEN_SHAPE: usize = 7;
const EXTERNAL_BUFFER: usize = 10;
const SCALES: usize = 2;
const ZEROS: usize = 3;
const SCHEME: usize = 4;
const QUANTISED_AXIS: usize = 6;
const BUFFER_DATA: usize = 0;
/// A file of more than 2 GiB keeps its weights after the tables.
const BUFFER_OFFSET: usize = 1;
const BUFFER_SIZE: usize = 2;

const VARIABLE: u8 = 13;
const LIST: u8 = 14;
const INT4: u8 = 17;

#[derive(Clone, Copy)]
pub struct Tensor<'f>(pub Table<'f>);

/// A quantised value `q` stands for `(q - zero) · scale`. There is one pair, or one for each position of `axis`.
#[derive(PartialEq)]
pub struct Quantisation {
    scales: Vec<f32>,
    zeros: Vec<i64>,
    axis: i64,
}

impl Tensor<'_> {
    pub fn name(self) -> Result<String> {
        self.0.text(NAME)
    }

    /// 4-bit integers are read as bytes.
    pub fn dtype(self) -> Result<DType> {
        Ok(match self.0.byte(TYPE)? {
            0 => DType::F32,
            1 => DType::F16,
            2 => DType::I32,
            3 => DType::U8,
            4 => DType::I64,
            6 => DType::Bool,
            7 => DType::I16,
            9 | INT4 => DType::I8,
            10 => DType::F64,
            12 => DType::U64,
            15 => DType::U32,
            16 => DType::U16,
            18 => DType::BF16,
            5 => return unsupported("dtype string"),
            8 | 11 => return unsupported("dtype complex"),
            VARIABLE | LIST => return unsupported("a variable or a list as a port or a weight"),
            code => return unsupported(format!("dtype number {code}")),
        })
    }

    pub fn shape(self) -> Result<Vec<usize>> {
        let sizes = self.0.numbers::<i32>(SHAPE)?.into_iter().map(usize::try_from);
        sizes.collect::<Result<_, _>>().map_err(|_| damaged("it has a negative size"))
    }

    pub fn sizes(self) -> Result<Sizes> {
        Ok(match &self.0.numbers::<i32>(OPEN_SHAPE)?[..] {
            [] => self.shape()?.into_iter().map(Some).collect(),
            sizes => sizes.iter().map(|&size| size.try_into().ok()).collect(),
        })
    }

    /// Whether it stands for a variable or a list, and so has no dtype.
    pub fn is_handle(self) -> Result<bool> {
        Ok(matches!(self.0.byte(TYPE)?, VARIABLE | LIST))
    }

    /// Whether a recurrent op keeps its state in it.
    pub fn is_state(self) -> Result<bool> {
        Ok(self.0.byte(IS_STATE)? != 0)
    }

    pub fn quantisation(self) -> Result<Option<Quantisation>> {
        let table = self.0.table(QUANTISATION)?;
        if table.byte(SCHEME)? != 0 {
            return unsupported("quantisation by blocks or by a custom scheme");
        }
        let (scales, mut zeros) = (table.numbers::<f32>(SCALES)?, table.numbers::<i64>(ZEROS)?);
        // The converter gives the scale 0 to a 16-bit tensor that is all zeros. Others have it for no scale.
        let is_plain =
            scales.iter().all(|&scale| scale == 0.0) && (scales.is_empty() || self.dtype().ok() != Some(DType::I16));
        if is_plain || !self.dtype().is_ok_and(DType::is_integer) {
            return Ok(None);
        }
        if zeros.len() <= 1 {
            zeros = vec![zeros.first().copied().unwrap_or(0); scales.len()];
        }
        // A vector of biases may have the axis of its filter.
        let axis = if self.shape()?.len() == 1 { 0 } else { table.int(QUANTISED_AXIS)? };
        Ok(Some(Quantisation { scales, zeros, axis }))
    }

    pub fn content(self, file: &Bytes, buffers: &[Table], growth: &Growth) -> Result<Array> {
        if self.0.number::<u32>(EXTERNAL_BUFFER)? != 0 {
            return unsupported("a weight in another file");
        }
        let (dtype, shape, buffer) =
            (self.dtype()?, self.shape()?, *entry(buffers, self.0.number::<u32>(BUFFER)?, "buffer")?);
        let [offset, size] = [buffer.number::<u64>(BUFFER_OFFSET)?, buffer.number(BUFFER_SIZE)?]
            .map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        let mut bytes = match offset {
            0 | 1 => buffer.bytes(BUFFER_DATA)?,
            _ => file.slice(offset..offset.saturating_add(size)).ok_or_else(|| damaged("it is cut off"))?,
        };
        if self.0.byte(TYPE)? == INT4 {
            growth.take(2 * bytes.len() as u64)?;
            let nibbles = bytes.iter().flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
            bytes = Bytes::new(nibbles.take(element_count(&shape)?).collect::<Vec<i8>>());
        }
        if self.0.table(SPARSITY)?.is_present() {
            bytes = sparse::densify(self.0.table(SPARSITY)?, &shape, dtype.size(), &bytes, growth)?;
        }
        stored_array(dtype, shape, bytes)
    }
}

impl Quantisation {
    fn parameters<'a>(&self, builder: &'a Builder, dtype: DType) -> Result<[Value<'a>; 2]> {
        let shape = if self.scales.len() == 1 { Vec::new() } else { vec![self.scales.len()] };
        let zeros = Array::from_scalars(dtype, &shape, self.zeros.iter().map(|&zero| zero.into()))?;
        Ok([Array::from_vec(self.scales.clone(), &shape)?, zeros].map(|array| builder.constant(array)))
    }

    pub fn real<'a>(&self, quantised: Value<'a>) -> Result<Value<'a>> {
        // ONNX does not dequantise the 64-bit biases of a 16-bit model.
        if quantised.dtype() == DType::I64 {
            let [scales, zeros] = self.parameters(quantised.builder, DType::F32)?;
            return Ok((quantised.cast(DType::F32) - zeros) * scales);
        }
        Ok(quantised
            .node("DequantizeLinear", &self.parameters(quantised.builder, quantised.dtype())?)
            .int("axis", self.axis)
            .one())
    }

    pub fn quantise<'a>(&self, real: Value<'a>, dtype: DType) -> Result<Value<'a>> {
        let parameters = self.parameters(real.builder, dtype)?;
        Ok(real.cast(DType::F32).node("QuantizeLinear", &parameters).int("axis", self.axis).one())
    }
}
