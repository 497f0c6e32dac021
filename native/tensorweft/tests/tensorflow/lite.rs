//! TFLite files.

use tensorweft::{Model, Tensor};

use self::Item::{List, Number, Table, Tables};
use crate::{assert_refused, bytes_of, floats, run, survives_damage};

/// A part of a FlatBuffer.
#[derive(Clone)]
enum Item {
    Number(i32),
    /// The count of its elements, and their bytes.
    List(usize, Vec<u8>),
    Table(Vec<(usize, Item)>),
    Tables(Vec<Item>),
}

fn bytes(content: impl AsRef<[u8]>) -> Item {
    List(content.as_ref().len(), content.as_ref().to_vec())
}

fn ints(values: &[i32]) -> Item {
    List(values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

/// Appends `item`, and fills the word at `at` with it or with the way to it.
fn write(file: &mut Vec<u8>, at: usize, item: &Item) {
    let mut start = file.len();
    let inner: Vec<&Item> = match item {
        Number(number) => return file[at..at + 4].copy_from_slice(&number.to_le_bytes()),
        List(count, content) => {
            file.extend([&(*count as u32).to_le_bytes(), &content[..]].concat());
            Vec::new()
        }
        Tables(all) => {
            file.extend((all.len() as u32).to_le_bytes());
            all.iter().collect()
        }
        Table(fields) => {
            let mut directory = [0u16; 10];
            directory[..2].copy_from_slice(&[20, 4 + 4 * fields.len() as u16]);
            fields.iter().zip(1..).for_each(|((number, _), word)| directory[2 + number] = 4 * word);
            file.extend(directory.iter().flat_map(|entry| entry.to_le_bytes()).chain(20i32.to_le_bytes()));
            start += 20;
            fields.iter().map(|(_, item)| item).collect()
        }
    };
    file[at..at + 4].copy_from_slice(&((start - at) as u32).to_le_bytes());
    file.resize(file.len() + 4 * inner.len(), 0);
    inner.into_iter().zip(1..).for_each(|(item, word)| write(file, start + 4 * word, item));
}

fn tensor(name: &str, kind: i32, shape: &[i32], buffer: i32, more: &[(usize, Item)]) -> Item {
    Table([&[(0, ints(shape)), (1, Number(kind)), (2, Number(buffer)), (3, bytes(name))], more].concat())
}

/// Each op is its code, its inputs, its output and its options. The first tensor is the input, and the last the output.
fn file(tensors: Vec<Item>, buffers: &[Vec<u8>], ops: &[(i32, &[i32], i32, Item)]) -> Vec<u8> {
    let codes = ops.iter().map(|(code, ..)| Table(vec![(1, bytes("Own")), (3, Number(*code))])).collect();
    let ops = ops.iter().zip(0..).map(|((_, inputs, output, options), code)| {
        Table(vec![(0, Number(code)), (1, ints(inputs)), (2, ints(&[*output])), (4, options.clone())])
    });
    let last = tensors.len() as i32 - 1;
    let graph = Table(vec![(0, Tables(tensors)), (1, ints(&[0])), (2, ints(&[last])), (3, Tables(ops.collect()))]);
    let buffers = [&[Vec::new()], buffers].concat().into_iter().map(|data| Table(vec![(0, bytes(data))])).collect();
    let mut file = b"\0\0\0\0TFL3".to_vec();
    write(&mut file, 0, &Table(vec![(1, Tables(codes)), (2, Tables(vec![graph])), (4, Tables(buffers))]));
    file
}

const F32: i32 = 0;
const I32: i32 = 2;
const I8: i32 = 9;
const FULLY_CONNECTED: i32 = 9;

/// A dense layer of int8 with a scale for each unit, and a fused ReLU.
fn quantised() -> Vec<u8> {
    let quantisation = |scales: &[f32], zero: i64| {
        [(4, Table(vec![(2, List(scales.len(), bytes_of(scales))), (3, List(1, zero.to_le_bytes().to_vec()))]))]
    };
    let tensors = vec![
        tensor("x", I8, &[1, 2], 0, &quantisation(&[0.5], 1)),
        tensor("weights", I8, &[2, 2], 1, &quantisation(&[1.0, 0.25], 0)),
        tensor("bias", I32, &[2], 2, &quantisation(&[0.5, 0.125], 0)),
        tensor("y", I8, &[1, 2], 0, &quantisation(&[0.25], -10)),
    ];
    let buffers = [vec![1, 2, -4i8 as u8, 4], [2i32, 8].map(i32::to_le_bytes).concat()];
    file(tensors, &buffers, &[(FULLY_CONNECTED, &[0, 1, 2], 3, Table(vec![(0, Number(1))]))])
}

#[test]
fn quantised_values_go_through_their_scales_and_zero_points() {
    // [4, 1] by [[1, 2], [-1, 1]], plus [1, 1], is [7, -2].
    let x = Tensor::from_vec(vec![9i8, 3], &[1, 2]).unwrap();
    assert_eq!(run(&Model::from_bytes(quantised()).unwrap(), ("x", x), "y").to_vec::<i8>().unwrap(), [18, -10]);
}

/// The weights `[[0, 0, 2], [3, 0, 4]]`, with each row compressed.
fn sparse() -> Vec<u8> {
    let list = |values: &[u8]| Table(vec![(0, bytes(values))]);
    let rows = vec![(0, Number(1)), (2, Number(3)), (3, list(&[0, 1, 3])), (4, Number(3)), (5, list(&[2, 0, 2]))];
    let layout = Table(vec![(0, ints(&[0, 1])), (2, Tables(vec![Table(vec![(1, Number(2))]), Table(rows)]))]);
    let tensors = vec![
        tensor("x", F32, &[1, 3], 0, &[]),
        tensor("weights", F32, &[2, 3], 1, &[(6, layout)]),
        tensor("y", F32, &[1, 2], 0, &[]),
    ];
    file(tensors, &[bytes_of(&[2.0, 3.0, 4.0])], &[(FULLY_CONNECTED, &[0, 1, -1], 2, Table(Vec::new()))])
}

#[test]
fn sparse_weights_are_filled_in() {
    let y = run(&Model::from_bytes(sparse()).unwrap(), ("x", floats(&[1.0, 10.0, 100.0], &[1, 3])), "y");
    assert_eq!(y.to_vec::<f32>().unwrap(), [200.0, 403.0]);
}

#[test]
fn all_that_is_lacking_is_listed_at_once() {
    let tensors = ["x", "a", "y"].map(|name| tensor(name, F32, &[1], 0, &[])).to_vec();
    let file = file(tensors, &[], &[(27, &[0], 1, Table(Vec::new())), (32, &[1], 2, Table(Vec::new()))]);
    assert_refused(Model::from_bytes(file), &["op SVDF: node \"a\"", "custom op Own: node \"y\""]);
}

#[test]
fn an_option_that_nothing_reads_is_refused() {
    const NEG: i32 = 59;
    let with = |value| {
        let tensors = ["x", "y"].map(|name| tensor(name, F32, &[1], 0, &[])).to_vec();
        Model::from_bytes(file(tensors, &[], &[(NEG, &[0], 1, Table(vec![(3, Number(value))]))]))
    };
    assert_refused(with(256), &["the option 3 of NEG: node \"y\""]);
    assert!(with(0).is_ok());
}

#[test]
fn damaged_files_do_not_panic() {
    survives_damage(&quantised());
    survives_damage(&sparse());
}
