//! Packs the operands of a quantised GEMM for its kernels.
//!
//! The weights become `[rows, n]` words, so one 128-bit load has four columns of a word of K each. Byte `b` of a word
//! holds its weights `b`, `b + 4` and so on from the low bits up, so a shift and a mask give four neighbours along K.
//! K is padded to whole [`K_STEP`]s and `n` to four, both with zeros. The kernel's access keeps the shape that the
//! graph gave, from which [`words_view`] follows.
//!
//! | GEMM | Weights | In place of the zero points |
//! |---|---|---|
//! | of floats | unsigned | the same as u8 if all are bytes, else as f32; only one if all are alike |
//! | of bytes | signed | u32 `[1, n]` sums of the columns, and unless all are 0 a second row of zero points |

use tensorweft_compiler::{Access, View, Work};
use tensorweft_graph::{Activations, Array, Bytes, DType, Dim, Identity, WeightFormat, dims};

use super::{Weight, blocks};

/// The K that a thread takes at once.
pub(crate) const K_STEP: u32 = Activations::BLOCK as u32;

/// Whether both operands of a quantised GEMM are bytes by the time that they are multiplied, with exact sums.
pub(crate) fn is_integer(work: &Work) -> bool {
    matches!(work, Work::Integer { .. } | Work::Quantised { activations: Activations::Uint8ByTensor, .. })
}

pub(crate) fn format(work: &Work) -> WeightFormat {
    if let Work::Quantised { format, .. } = work { *format } else { WeightFormat::PER_COLUMN }
}

/// The K and N of a quantised GEMM.
pub(crate) fn extent(work: &Work) -> [usize; 2] {
    let (rows, columns) = stored_axes(work);
    let elements = rows.iter().map(|(size, _)| size).product();
    [format(work).weights_in(elements).expect("typing saw to that"), columns.0]
}

/// The packed words as a matrix.
pub(crate) fn words_view(work: &Work) -> View {
    let [k, n] = extent(work);
    let rows = k.next_multiple_of(K_STEP as usize) * format(work).bits() / 32;
    View::dense(&dims(&[rows, n.next_multiple_of(4)]))
}

/// A size and a stride.
type Axis = (usize, isize);

fn axes(view: &View) -> Vec<Axis> {
    let known = |dim: &Dim| dim.known().expect("weights have known views");
    view.shape.iter().zip(&view.strides).map(|(size, stride)| (known(size) as usize, known(stride) as isize)).collect()
}

/// The axes of the graph's weights that make up K, and that of the columns.
fn stored_axes(work: &Work) -> (Vec<Axis>, Axis) {
    let mut axes = axes(&work.operands()[1].view);
    let columns = axes.remove(usize::from(matches!(work.gemm(), Work::MatMul { .. })));
    (axes, columns)
}

/// The graph's weights as a matrix of bytes.
#[derive(Clone, Hash)]
struct Stored {
    rows: Vec<Axis>,
    columns: Axis,
    offset: isize,
    /// The s8-to-u8 shift, or its reverse, where the kernel wants the other signedness.
    flip: u8,
}

impl Stored {
    fn row_starts(&self) -> Vec<isize> {
        super::starts(self.offset, &self.rows)
    }

    fn pack(&self, bytes: &[u8], bits: usize, len: usize) -> Vec<u32> {
        /// This is mostly a transposition, so columns move in blocks that stay in the cache.
        const COLUMNS: usize = 32;
        let (n, pitch) = (self.columns.0, self.columns.0.next_multiple_of(4));
        let per_byte = 8 / bits;
        let spread = |position: usize, byte: usize| {
            let field = |at: usize| ((byte ^ usize::from(self.flip)) >> (at * bits)) & ((1 << bits) - 1);
            (0..per_byte)
                .map(|at| (field(at) as u32) << field_shift((position * per_byte + at) as u32, bits as u32))
                .sum()
        };
        let spread: Vec<u32> = (0..4 * 256).map(|entry| spread(entry / 256, entry % 256)).collect();
        let (starts, mut words) = (self.row_starts(), vec![0; len]);
        for first in (0..n).step_by(COLUMNS) {
            for (starts, row) in starts.chunks(4).zip(words.chunks_mut(pitch)) {
                for (start, spread) in starts.iter().zip(spread.chunks(256)) {
                    for (column, word) in (first..).zip(&mut row[first..n.min(first + COLUMNS)]) {
                        *word |= spread[usize::from(bytes[(start + column as isize * self.columns.1) as usize])];
                    }
                }
            }
        }
        words
    }

    fn column_sums(&self, bytes: &[u8]) -> Vec<i32> {
        let mut sums = vec![0i32; self.columns.0.next_multiple_of(4)];
        for start in self.row_starts() {
            for (column, sum) in (0..).zip(&mut sums[..self.columns.0]) {
                *sum = sum.wrapping_add(((bytes[(start + column * self.columns.1) as usize] ^ self.flip) as i8).into());
            }
        }
        sums
    }
}

/// Where a word holds its weight number `position`.
pub(crate) fn field_shift(position: u32, bits: u32) -> u32 {
    position % 4 * 8 + position / 4 * bits
}

/// What takes the places of the weights and of the zero points, which lie in `quantised` and `zeros`.
pub(super) fn pack(work: &Work, quantised: &Array, zeros: &Array) -> [(Weight, View); 2] {
    let operands = work.operands();
    let is_flipped = is_integer(work) != (quantised.dtype() == DType::I8);
    let (rows, columns) = stored_axes(work);
    let offset = operands[1].view.offset.known().expect("weights have known views") as isize;
    let stored = Stored { rows, columns, offset, flip: if is_flipped { 0x80 } else { 0 } };

    if let WeightFormat::Blocks(format) = format(work) {
        let extent @ [k, n] = extent(work);
        let len = blocks::Parts::of(format, k).mins.end * n.next_multiple_of(4);
        let method = Identity::of(&("blocks", &stored, format));
        let words = Weight::made(quantised, method, DType::U32, len, move |source| {
            let (bytes, [(rows, row_stride)]) =
                (&source.bytes()[..], stored.rows[..].try_into().expect("it is a matrix"));
            let byte = |row: usize, at: usize| {
                bytes[(offset + row as isize * row_stride + at as isize * stored.columns.1) as usize]
            };
            let column = |at: usize| (0..rows).map(|row| byte(row, at)).collect();
            Bytes::new(blocks::pack(format, extent, column))
        });
        return [
            (words, View::dense(&operands[1].view.shape)),
            (Weight::plain(zeros.clone()), operands[2].view.clone()),
        ];
    }

    let sign_shift = match (is_flipped, is_integer(work)) {
        (false, _) => 0.0,
        (true, true) => -128.0,
        (true, false) => 128.0,
    };
    let zero_points = zero_points(operands[2], zeros, sign_shift);
    let second = match is_integer(work) {
        true => column_table(stored.clone(), quantised, &zero_points),
        false => {
            let (array, view) = compact(zero_points, &operands[2].view.shape);
            let method = Identity::of(&("zero points", &operands[2].view, is_flipped));
            (Weight::made(zeros, method, array.dtype(), array.len(), move |_| array.bytes().clone()), view)
        }
    };

    let bits = format(work).bits();
    let len = words_view(work).count().as_usize().expect("weights have known views");
    let method = Identity::of(&("words", &stored, bits, len));
    let words = Weight::made(quantised, method, DType::U32, len, move |source| {
        Bytes::new(stored.pack(source.bytes(), bits, len))
    });
    [(words, View::dense(&operands[1].view.shape)), second]
}

/// Row by row, or only one if the view repeats it.
fn zero_points(access: &Access, zeros: &Array, sign_shift: f32) -> Vec<f32> {
    let mut axes = axes(&access.view);
    if axes.iter().all(|&(_, stride)| stride == 0) {
        axes.clear();
    }
    let (values, offset) = (zeros.raw::<f32>(), access.view.offset.known().expect("weights have known views"));
    super::starts(offset as isize, &axes).into_iter().map(|at| values[at as usize] + sign_shift).collect()
}

fn column_table(stored: Stored, quantised: &Array, zero_points: &[f32]) -> (Weight, View) {
    let pitch = stored.columns.0.next_multiple_of(4);
    let is_symmetric = zero_points.iter().all(|&zero| zero == 0.0);
    let second_row: Vec<i32> =
        zero_points.iter().cycle().take(if is_symmetric { 0 } else { pitch }).map(|&zero| zero as i32).collect();
    let view = View::dense(&dims(&[if is_symmetric { 1 } else { 2 }, pitch]));
    let len = pitch + second_row.len();
    let method = Identity::of(&("column table", &stored, &second_row));
    let table = move |source: &Array| Bytes::new([stored.column_sums(source.bytes()), second_row].concat());
    (Weight::made(quantised, method, DType::U32, len, table), view)
}

fn compact(mut zero_points: Vec<f32>, shape: &[Dim]) -> (Array, View) {
    let n = shape[1].as_usize().expect("weights have known views");
    let mut view = View::dense(&[Dim::ONE, Dim::ONE]).broadcast(shape);
    if zero_points.iter().all(|zero| zero.to_bits() == zero_points[0].to_bits()) {
        zero_points.truncate(1);
    } else {
        let padding = &[0.0; 3][..n.next_multiple_of(4) - n];
        zero_points = zero_points.chunks(n).flat_map(|row| row.iter().chain(padding)).copied().collect();
        view = View::dense(&[shape[0].clone(), n.next_multiple_of(4).into()]);
    }
    let len = zero_points.len();
    let array = match zero_points.iter().all(|&zero| f32::from(zero as u8) == zero) {
        true => Array::from_vec(zero_points.into_iter().map(|zero| zero as u8).collect(), &[len]),
        false => Array::from_vec(zero_points, &[len]),
    };
    (array.expect("the length fits"), view)
}
