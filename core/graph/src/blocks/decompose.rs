//! Blocks as floats, in primitives.

use super::layout::{Field, Number};
use super::{BlockFormat, CODEBOOK};
use crate::MapOp::{Add, And, Mul, ShiftRight, Sub};
use crate::{Array, Composite, DType, Dim, Error, Graph, Op, Result, Value, f16};

impl Graph {
    /// The f32 weights of `blocks`, whose last axis is rows of bytes in `format`.
    pub fn dequantise_blocks(&mut self, blocks: Value, format: BlockFormat) -> Result<Value> {
        let shape = self.shape(blocks).to_vec();
        let (bytes, leading) = shape.split_last().ok_or_else(|| Error::invalid("a single byte is not a block"))?;
        let rows = self.reshape(blocks, &[leading.iter().product(), bytes.clone()])?;
        let weights = self.push(Op::Composite(Composite::Dequantise(format)), &[rows])?;
        self.reshape(weights, &[leading, &self.shape(weights)[1..]].concat())
    }

    /// A [`Composite::Dequantise`].
    pub(crate) fn blocks_by_fields(&mut self, rows: Value, format: BlockFormat) -> Result<Value> {
        let [height, bytes] = [0, 1].map(|axis| self.shape(rows)[axis].clone());
        let per_row = bytes.as_usize().expect("typing saw to that") / format.bytes();
        let count = &height * per_row;
        let blocks = self.reshape(rows, &[count.clone(), format.bytes().into()])?;
        let groups = format.weights() / format.group();
        // Each becomes `[blocks, groups, weights of a group]`, or has 1 for what it does not vary along.
        let numbers = |graph: &mut Self, across: [usize; 2], number: &dyn Fn(usize) -> Number| {
            let all: Vec<Number> = (0..across[0] * across[1]).map(number).collect();
            let values = graph.numbers(blocks, &all)?;
            graph.reshape(values, &[count.clone(), across[0].into(), across[1].into()])
        };
        let half = |graph: &mut Self, at: usize| {
            let halves = graph.halves(blocks, at)?;
            graph.reshape(halves, &[count.clone(), Dim::ONE, Dim::ONE])
        };

        let mut levels = numbers(self, [groups, format.group()], &|weight| format.code(weight))?;
        if format.planes().has_codebook {
            let codebook = self.constant(Array::from_vec(CODEBOOK.map(i32::from).to_vec(), &[CODEBOOK.len()])?);
            levels = self.take(codebook, levels, 0)?;
        }
        let centred = self.signed_byte(levels, i32::from(format.code_flip()) - i32::from(format.zero()))?;
        let mut scales = half(self, format.d_at())?;
        if format.has_group_scales() {
            let stored = numbers(self, [groups, 1], &|group| format.scale(group))?;
            let of_groups = self.signed_byte(stored, format.scale_bias().into())?;
            scales = self.map(Mul, &[scales, of_groups])?;
        }
        let mut weights = self.map(Mul, &[scales, centred])?;
        if let Some(at) = format.dmin_at() {
            let dmin = half(self, at)?;
            weights = if format.has_group_scales() {
                let mins = numbers(self, [groups, 1], &|group| format.min(group))?;
                let offsets = self.cast(mins, DType::F32).and_then(|mins| self.map(Mul, &[dmin, mins]))?;
                self.map(Sub, &[weights, offsets])?
            } else {
                self.map(Add, &[weights, dmin])?
            };
        }
        self.reshape(weights, &[height, Dim::from(per_row * format.weights())])
    }

    /// The f16 at a byte of each of `blocks`, as f32. It is worked out, since an export has no bitcast. A NaN is infinite.
    fn halves(&mut self, blocks: Value, at: usize) -> Result<Value> {
        let field = |byte, shift, bits| Field { byte, shift, bits };
        let fraction = self.numbers(blocks, &[[field(at, 0, 8), field(at + 1, 0, 2)]])?;
        let sign_and_exponent = self.numbers(blocks, &[[field(at + 1, 2, 6), field(at, 0, 0)]])?;
        let mut look_up = |entry: fn(u16) -> f32| {
            let table = self.constant(Array::from_vec((0..64).map(|top| entry(top << 10)).collect(), &[64])?);
            self.take(table, sign_and_exponent, 0)
        };
        let first = look_up(|bits| f16::from_bits(bits).to_f32())?;
        let step = look_up(|bits| match f16::from_bits(bits) {
            first if first.is_finite() => f16::from_bits(bits + 1).to_f32() - first.to_f32(),
            _ => 0.0,
        })?;
        let steps = self.cast(fraction, DType::F32).and_then(|fraction| self.map(Mul, &[fraction, step]))?;
        self.map(Add, &[first, steps])
    }

    /// These numbers of each of `blocks`, as i32.
    fn numbers(&mut self, blocks: Value, numbers: &[Number]) -> Result<Value> {
        let mut table = |entry: &dyn Fn(&Number) -> usize| {
            let entries = numbers.iter().map(|number| entry(number) as i32).collect();
            Array::from_vec(entries, &[numbers.len()]).map(|table| self.constant(table))
        };
        let weight = table(&|[low, _]| 1 << low.bits)?;
        let has_high_bits = numbers.iter().any(|[_, high]| high.bits > 0);
        let mut tables = Vec::new();
        for part in 0..1 + usize::from(has_high_bits) {
            let bytes = table(&|number| number[part].byte)?;
            let shifts = table(&|number| number[part].shift)?;
            tables.push([bytes, shifts, table(&|number| number[part].mask().into())?]);
        }
        let mut fields = Vec::new();
        for [bytes, shifts, masks] in tables {
            let bytes = self.take(blocks, bytes, 1).and_then(|bytes| self.cast(bytes, DType::I32))?;
            let shifted = self.map(ShiftRight, &[bytes, shifts])?;
            fields.push(self.map(And, &[shifted, masks])?);
        }
        let &[low, high] = &fields[..] else { return Ok(fields[0]) };
        let raised = self.map(Mul, &[high, weight])?;
        self.map(Add, &[low, raised])
    }

    /// `x + term`, wrapped to a signed byte, as f32.
    fn signed_byte(&mut self, x: Value, term: i32) -> Result<Value> {
        let raised = self.map_scalar(Add, x, term + 128)?;
        let wrapped = self.map_scalar(And, raised, 0xff)?;
        let centred = self.map_scalar(Sub, wrapped, 128)?;
        self.cast(centred, DType::F32)
    }
}
