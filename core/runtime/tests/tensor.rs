//! The `Tensor` API, against values worked out by hand.

use tensorweft_graph::{DType, ErrorKind};
use tensorweft_runtime::{ConvOptions, PoolOptions, Tensor};

/// 0, 1, 2, … as f32.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::arange(shape.iter().product()).cast(DType::F32).reshape(shape)
}

#[track_caller]
fn assert_holds(tensor: Tensor, shape: &[usize], expected: &[f32]) {
    let found = tensor.cast(DType::F32).to_vec::<f32>().unwrap();
    assert_eq!((tensor.shape().unwrap(), found.len()), (shape, expected.len()));
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?} is not {expected:?}");
}

#[test]
fn arithmetic_broadcasts_and_takes_numbers_on_either_side() {
    let (x, row) = (counting(&[2, 3]), counting(&[3]));
    assert_holds((&x - &row) * 2 + 0.5, &[2, 3], &[0.5, 0.5, 0.5, 6.5, 6.5, 6.5]);
    assert_holds(6.0 / (1.0 - -&row), &[3], &[6.0, 3.0, 2.0]);
    assert_holds(x.greater(2).select(&x, -1), &[2, 3], &[-1.0, -1.0, -1.0, 3.0, 4.0, 5.0]);
    assert_holds(row.pow(3).minimum(5).maximum(0.5), &[3], &[0.5, 1.0, 5.0]);
}

#[test]
fn movement() {
    let x = counting(&[2, 3]);
    assert_holds(x.transpose().slice(0, 1..), &[2, 2], &[1.0, 4.0, 2.0, 5.0]);
    assert_holds(Tensor::concat(&[&x.slice(-1, ..=0), &x], 1), &[2, 4], &[0.0, 0.0, 1.0, 2.0, 3.0, 3.0, 4.0, 5.0]);
    assert_holds(x.take(1, &Tensor::from_vec(vec![-1, 0, 1], &[3]).unwrap()), &[2, 3], &[2.0, 0.0, 1.0, 5.0, 3.0, 4.0]);
    let past_the_end = x.take(1, &(Tensor::arange(3) + 1)).to_vec::<f32>().unwrap_err();
    assert_eq!(past_the_end.message(), "an index is out of range: it is 3, but it indexes an axis of size 3");
    assert_holds(counting(&[2]).unsqueeze(-1).broadcast_to(&[1, 2, 2]).squeeze(0), &[2, 2], &[0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn reductions() {
    let x = counting(&[2, 3]);
    assert_holds(x.sum(&[0]), &[3], &[3.0, 5.0, 7.0]);
    assert_holds(x.mean(&[-1, 0]), &[], &[2.5]);
    assert_holds(x.max(&[1]) - x.min(&[1]), &[2], &[2.0, 2.0]);
    assert_holds((&x - 3).abs().argmax(1), &[2], &[0.0, 2.0]);
    assert_holds(x.cumsum(1), &[2, 3], &[0.0, 1.0, 3.0, 3.0, 7.0, 12.0]);
}

#[test]
fn network_ops() {
    let image = counting(&[1, 1, 3, 3]);
    let conv = image.conv(&Tensor::full(1f32, &[1, 1, 2, 2]), ConvOptions::default().stride(2).padding(1));
    assert_holds(conv, &[1, 1, 2, 2], &[0.0, 3.0, 9.0, 24.0]);
    assert_holds(image.max_pool(PoolOptions::new(2).stride(1)), &[1, 1, 2, 2], &[4.0, 5.0, 7.0, 8.0]);
    assert_holds(image.avg_pool(PoolOptions::new(2).padding(1)), &[1, 1, 2, 2], &[0.0, 0.75, 2.25, 6.0]);
    assert_holds(counting(&[2, 3]).matmul(&counting(&[3])), &[2], &[5.0, 14.0]);
    assert_holds((counting(&[4]) + 1).log().softmax(0), &[4], &[0.1, 0.2, 0.3, 0.4]);
    assert_holds(counting(&[2]).layer_norm(0.75), &[2], &[-0.5, 0.5]);
    assert_holds(counting(&[2]).rms_norm(3.5), &[2], &[0.0, 0.5]);

    // The scores are 0 and 4 · ln 3 / 2 / √4, so the weights are 1/4 and 3/4.
    let (query, keys) = (Tensor::full(3f32.ln() / 2.0, &[1, 4]), counting(&[2, 1]).broadcast_to(&[2, 4]));
    assert_holds(query.attention(&keys, &counting(&[2, 2]), None), &[1, 2], &[1.5, 2.5]);
    // Equal scores give the mean of the values so far, and the two queries follow one earlier key.
    let [queries, keys] = [2, 3].map(|rows| Tensor::full(0f32, &[rows, 4]));
    assert_holds(queries.causal_attention(&keys, &counting(&[3, 1]), None), &[2, 1], &[0.5, 1.0]);
}

#[test]
fn a_refused_op_surfaces_when_the_result_is_read() {
    let message = |tensor: Tensor| {
        let error = tensor.relu().to_vec::<f32>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        error.message().to_owned()
    };
    let x = counting(&[2, 3]);
    assert_eq!(message(x.matmul(&x)), "matmul of f32[2, 3] and f32[2, 3]: the inner sizes 3 and 2 differ");
    assert_eq!(message(&x + counting(&[2])), "add of f32[2, 3] and f32[2]: shapes [2, 3] and [2] do not broadcast");
    assert_eq!(message(x.reshape(&[4])), "reshape of f32[2, 3]: its 6 elements do not fill shape [4]");
    assert_eq!(message(x.sum(&[2])), "f32[2, 3] has no axis 2");
    assert_eq!(message(Tensor::arange(3) * 0.5), "0.5 is not a value of i64, the tensor's dtype");
    assert!(message(&x + Tensor::arange(3)).contains("the dtypes differ"));
    assert!(message(x.slice(1, 2..5)).contains("lie outside axis 1"));
    assert!(message(x.permute(&[0, 0])).contains("each axis once"));
    assert!(message(x.conv(&x, ConvOptions::default())).contains("spatial axes"));
    assert!(message(Tensor::full(0f32, &[usize::MAX, 2])).contains("past the limit"));
    assert!(message(Tensor::arange(3)).contains("cannot be read as f32"));
    assert!(Tensor::from_vec(vec![1u8; 5], &[2, 3]).unwrap_err().message().contains("6 u8 values, but 5 were given"));
}

#[test]
fn a_long_chain_neither_overflows_the_stack_nor_loses_a_step() {
    let chain = |steps| (0..steps).fold(counting(&[2]), |x, _| x + 1);
    assert_holds(chain(5_000), &[2], &[5_000.0, 5_001.0]);
    drop(chain(50_000));
}

#[test]
fn working_memory_that_cannot_be_had_is_an_error() {
    let one = Tensor::from_vec(vec![1f32], &[1, 1]).unwrap();
    let keys = one.broadcast_to(&[1 << 39, 1]);
    let error = one.attention(&keys, &keys, None).to_vec::<f32>().unwrap_err();
    assert_eq!(error.kind(), tensorweft_graph::ErrorKind::OutOfMemory);
}
