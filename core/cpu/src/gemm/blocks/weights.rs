//! Lays weights out as panels, each one stream of bytes along K.
//!
//! Every item is a row with an entry for each column. A *span* of steps opens with its `d`s, and its `dmin`s if it has
//! mins. Each step then has the `scale`s and `min`s of its groups, if the format has those, and its [`Planes`].

use std::ops::Range;

use tensorweft_graph::{BlockFormat, DType, Planes, Result, STEP_WORDS, Storage, UnpackedBlock, WeightFormat, f16};

use super::{STEP, panel_width};
use crate::block::Block;
use crate::gemm::Stored;
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::filled;

/// A weight is `d · scale · (level - zero) - dmin · min`, as in [`BlockFormat`].
#[derive(Clone, Copy)]
pub(super) struct Coding {
    pub(super) planes: Planes,
    pub(super) zero: i32,
    /// The weights that share a `scale`.
    pub(super) group: usize,
    /// The steps that share a `d`.
    pub(super) span: usize,
    /// Of a `d`: an f16 or an f32.
    pub(super) d_bytes: usize,
    pub(super) has_group_scales: bool,
    pub(super) has_mins: bool,
}

impl Coding {
    /// What one column has of a span's opening, and of a step's scales and mins.
    fn header_bytes(self) -> [usize; 2] {
        let kinds = 1 + usize::from(self.has_mins);
        [kinds * self.d_bytes, if self.has_group_scales { kinds * STEP / self.group } else { 0 }]
    }

    fn step_bytes(self) -> usize {
        self.header_bytes()[1] + 4 * self.planes.words()
    }

    fn span_bytes(self) -> usize {
        self.header_bytes()[0] + self.span * self.step_bytes()
    }
}

pub struct BlockWeights {
    bytes: Block,
    pub k: usize,
    pub columns: usize,
    pub(super) coding: Coding,
    width: usize,
}

/// Where one column of a panel has its entries.
struct Column {
    lane: usize,
    width: usize,
    /// The start of the next row.
    at: usize,
}

impl Column {
    #[inline]
    fn next(&mut self, size: usize) -> Range<usize> {
        let start = self.at + self.lane * size;
        self.at += self.width * size;
        start..start + size
    }

    #[inline]
    fn put<const N: usize>(&mut self, panel: &mut [u8], entry: [u8; N]) {
        panel[self.next(N)].copy_from_slice(&entry);
    }

    fn take<const N: usize>(&mut self, panel: &[u8]) -> [u8; N] {
        panel[self.next(N)].try_into().expect("it has that size")
    }
}

impl BlockWeights {
    /// Whether a GEMM may take this kernel, if its activations may be quantised.
    pub fn suit(format: WeightFormat, k: usize) -> bool {
        match format {
            WeightFormat::Blocks(_) => true,
            WeightFormat::F16 | WeightFormat::BF16 => false,
            _ => format.block().min(k).is_multiple_of(STEP) && k.is_multiple_of(format.block().min(k)),
        }
    }

    pub fn pack<S: Simd>(pool: &Pool, format: WeightFormat, operands: &[Stored; 3]) -> Result<Self> {
        let k = format.weights_in(operands[0].rows()).expect("typing saw to that");
        match format {
            WeightFormat::Blocks(format) => Self::of_blocks::<S>(pool, format, k, &operands[0]),
            _ => Self::of_integers::<S>(pool, format, k, operands),
        }
    }

    /// `fill` is given a panel, a column's place in that, and the column's number.
    fn filled<S: Simd>(
        pool: &Pool,
        coding: Coding,
        [k, columns]: [usize; 2],
        fill: impl Fn(&mut [u8], Column, usize) + Sync,
    ) -> Result<Self> {
        let width = panel_width::<S>();
        let words = k / (coding.span * STEP) * coding.span_bytes() * width / size_of::<u32>();
        let bytes = filled(pool, columns.div_ceil(width), words, 0, |panel, words| {
            for (lane, column) in (panel * width..columns).take(width).enumerate() {
                fill(bytemuck::cast_slice_mut(words), Column { lane, width, at: 0 }, column);
            }
        })?;
        Ok(Self { bytes, k, columns, coding, width })
    }

    fn of_blocks<S: Simd>(pool: &Pool, format: BlockFormat, k: usize, quants: &Stored) -> Result<Self> {
        let coding = Coding {
            planes: format.planes(),
            zero: format.zero().into(),
            group: format.group(),
            span: format.weights() / STEP,
            d_bytes: size_of::<f16>(),
            has_group_scales: format.has_group_scales(),
            has_mins: format.has_mins(),
        };
        Self::filled::<S>(pool, coding, [k, quants.columns], |panel, mut column, number| {
            let mut block = UnpackedBlock::new(format);
            for bytes in quants.column(number).chunks_exact(format.bytes()) {
                block.read(bytes);
                column.put(panel, block.d.to_le_bytes());
                if coding.has_mins {
                    column.put(panel, block.dmin.to_le_bytes());
                }
                for (step, codes) in block.codes().chunks_exact(STEP).enumerate() {
                    for group in coding.groups_of(step) {
                        column.put(panel, block.scales[group].to_le_bytes().map(|scale| scale ^ 0x80));
                        if coding.has_mins {
                            column.put(panel, [block.mins[group]]);
                        }
                    }
                    let words = coding.planes.pack(codes);
                    words[..coding.planes.words()].iter().for_each(|word| column.put(panel, word.to_le_bytes()));
                }
            }
        })
    }

    /// A zero point becomes a min, unless all are one whole number.
    fn of_integers<S: Simd>(
        pool: &Pool,
        format: WeightFormat,
        k: usize,
        [quants, zeros, scales]: &[Stored; 3],
    ) -> Result<Self> {
        let (bits, block) = (format.bits(), format.block().min(k));
        // Signed values are moved up, and their zero points with them.
        let flip = if quants.dtype() == DType::I8 { 0x80 } else { 0 };
        let float = |stored: &Stored, row, column| f32::from_le_bytes(stored.element(row, column));
        let first = float(zeros, 0, 0) + f32::from(flip);
        let uniform = (zeros.is_uniform() && first == f32::from(first as u8)).then_some(first);
        let zero = uniform.unwrap_or((1 << (bits - 1)) as f32);
        let coding = Coding {
            planes: Planes { low_bits: bits, high_bits: 0, has_codebook: false },
            zero: zero as i32,
            group: STEP,
            span: block / STEP,
            d_bytes: size_of::<f32>(),
            has_group_scales: false,
            has_mins: uniform.is_none(),
        };
        Self::filled::<S>(pool, coding, [k, quants.columns], |panel, mut column, number| {
            for (step, bytes) in quants.column(number).chunks_exact(STEP * bits / 8).enumerate() {
                if step.is_multiple_of(coding.span) {
                    let scale = float(scales, step / coding.span, number);
                    column.put(panel, scale.to_le_bytes());
                    if coding.has_mins {
                        let beyond = float(zeros, step / coding.span, number) + f32::from(flip) - zero;
                        column.put(panel, (beyond * scale).to_le_bytes());
                    }
                }
                let mut codes = [0; STEP];
                for (byte, codes) in bytes.iter().zip(codes.chunks_exact_mut(8 / bits)) {
                    let field = |at: usize| ((byte ^ flip) >> (at * bits)) & (u8::MAX >> (8 - bits));
                    codes.iter_mut().enumerate().for_each(|(at, code)| *code = field(at));
                }
                coding.planes.pack(&codes)[..bits].iter().for_each(|word| column.put(panel, word.to_le_bytes()));
            }
        })
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.bytes().len()
    }

    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub(super) fn panel(&self, number: usize) -> &[u8] {
        let len = self.byte_len() / self.panels();
        &self.bytes.bytes()[number * len..][..len]
    }

    /// Writes a column as `format` has it, which it was packed from. Bytes come out unsigned.
    pub fn unpack_column(&self, format: WeightFormat, number: usize, out: &mut [u8]) {
        let (coding, panel) = (self.coding, self.panel(number / self.width));
        let mut column = Column { lane: number % self.width, width: self.width, at: 0 };
        let read_step = |column: &mut Column, codes: &mut [u8]| {
            let mut words = [0; STEP_WORDS];
            words[..coding.planes.words()].fill_with(|| u32::from_le_bytes(column.take(panel)));
            coding.planes.unpack(&words, codes);
        };
        let WeightFormat::Blocks(format) = format else {
            let bits = format.bits();
            for (step, out) in out.chunks_exact_mut(STEP * bits / 8).enumerate() {
                if step.is_multiple_of(coding.span) {
                    column.next(coding.header_bytes()[0]);
                }
                let mut codes = [0; STEP];
                read_step(&mut column, &mut codes);
                for (byte, codes) in out.iter_mut().zip(codes.chunks_exact(8 / bits)) {
                    *byte = codes.iter().enumerate().map(|(at, code)| code << (at * bits)).sum();
                }
            }
            return;
        };
        let mut block = UnpackedBlock::new(format);
        for out in out.chunks_exact_mut(format.bytes()) {
            block.d = f16::from_le_bytes(column.take(panel));
            if coding.has_mins {
                block.dmin = f16::from_le_bytes(column.take(panel));
            }
            for step in 0..coding.span {
                for group in coding.groups_of(step) {
                    block.scales[group] = i8::from_le_bytes(column.take(panel).map(|scale| scale ^ 0x80));
                    if coding.has_mins {
                        [block.mins[group]] = column.take(panel);
                    }
                }
                read_step(&mut column, &mut block.codes_mut()[step * STEP..]);
            }
            block.write(out);
        }
    }
}

impl Coding {
    /// Those of a step of a span that have scales of their own.
    #[inline]
    fn groups_of(self, step: usize) -> Range<usize> {
        let count = if self.has_group_scales { STEP / self.group } else { 0 };
        step * count..(step + 1) * count
    }
}
