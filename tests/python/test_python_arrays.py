"""The array API in Python: each function against NumPy, and its gradient against finite differences."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from array_cases import CASES, INEXACT
from conftest import PACKAGE
from installed import absent

tw = pytest.importorskip("tensorweft")

DTYPES = [*INEXACT, "float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(scope="module", params=["cpu", "wgpu"])
def device(request):
    try:
        return tw.Device(request.param)
    except tw.TensorweftError as error:
        absent("lavapipe", error.message)


def results_of(case, xp, operands):
    results = case.call(xp, *operands)
    return list(results) if isinstance(results, (tuple, list)) else [results]


def assert_same(found, expected):
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = 100 * np.finfo(expected.dtype).eps
        largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        np.testing.assert_allclose(found.numpy(), expected, rtol=tolerance, atol=tolerance * largest / 10)
    else:
        np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name[:50])
def test_a_function_is_numpys(device, case):
    on_a_gpu = [dtype for dtype in case.dtypes if dtype in ("float32", "int32", "complex64", "bool")]
    for dtype in case.dtypes if device.id == "cpu" else on_a_gpu:
        operands = case.operands(dtype)
        found = results_of(case, tw, [tw.asarray(operand, device=device) for operand in operands])
        tw.eval_all(found)
        for result, expected in zip(found, results_of(case, np, operands), strict=True):
            assert_same(result, expected)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.is_differentiable and "float64" in case.dtypes],
    ids=lambda case: case.name[:50],
)
def test_its_gradient_is_numpys_finite_difference(device, case):
    def total(xp, *operands):
        parts = [part for result in results_of(case, xp, operands) for part in (xp.real(result), xp.imag(result))]
        weights = (np.cos(np.arange(part.size)).reshape(part.shape).astype(np.float32) for part in parts)
        return sum(xp.sum(part * weight) for part, weight in zip(parts, weights))

    dtype, tolerance = ("float64", 1e-6) if device.id == "cpu" else ("float32", 1e-3)
    at = [operand.astype(np.float64) for operand in case.operands(dtype)]
    gradients = tw.grad(lambda *given: total(tw, *given), [tw.asarray(x, dtype=dtype, device=device) for x in at])
    tw.eval_all(gradients)
    for round in 1, 2:
        direction = case.operands("float64", round)
        ahead, behind = (total(np, *(x + step * way for x, way in zip(at, direction))) for step in (1e-7, -1e-7))
        terms = np.concatenate([(gradient.numpy() * way).ravel() for gradient, way in zip(gradients, direction)])
        assert terms.sum() == pytest.approx((ahead - behind) / 2e-7, abs=tolerance * (1 + np.abs(terms).sum()))


@pytest.mark.parametrize("name", ["tan", "asin", "atan", "sinh", "asinh", "atanh", "expm1", "log1p"])
def test_a_function_keeps_its_digits_and_its_slope_near_zero(device, name):
    x = np.float32([0, -0.0, 1e-30, -1e-12, 1e-6, -1e-3])
    on = tw.asarray(x, device=device)
    found = getattr(tw, name)(on).numpy()
    np.testing.assert_allclose(found, getattr(np, name)(x), rtol=1e-6)
    assert (np.signbit(found) == np.signbit(x)).all()
    np.testing.assert_allclose(tw.grad(lambda x: getattr(tw, name)(x).sum())(on)[:5], 1, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_answers_are_exact(dtype):
    exponents = np.arange(-30, 31).astype(dtype)
    assert (tw.log2(2**exponents).numpy() == exponents).all()
    assert (tw.log10(10 ** exponents[30:40]).numpy() == exponents[30:40]).all()
    assert tw.hypot(np.array([3, 5, 3 * 2.0**100], dtype), [4, 12, 4 * 2.0**100]).tolist() == [5, 13, 5 * 2.0**100]
    assert (tw.asarray(1, dtype=dtype) // 0.1).item() == np.array(1, dtype) // 0.1 == 9


@pytest.mark.parametrize("first", DTYPES)
def test_dtypes_mix_as_in_numpy(first):
    for second in DTYPES:
        assert (
            (tw.ones(1, first) * tw.ones(1, second)).dtype
            == tw.result_type(first, second)
            == np.result_type(first, second)
        )
    for number in True, 2, 2.0, 2j:
        expected = (np.ones(1, first) * number).dtype
        if expected.kind in "fc" and np.dtype(first).kind in "biu" and np.dtype(first).itemsize <= 2:
            expected = {"f": "f32", "c": "c64"}[expected.kind]
        assert (tw.ones(1, first) * number).dtype == expected


def test_integers_compare_exactly_across_signs():
    unsigned, signed = np.uint64([2**63 + 1, 2**62 + 1, 0]), np.int64([-1, 2**62, 0])
    assert (tw.asarray(unsigned) > signed).tolist() == (unsigned > signed).tolist() == [True, True, False]


def test_tensors_are_made_as_in_numpy():
    for make in [
        lambda xp: xp.arange(2, 11, 3),
        lambda xp: xp.arange(1, -1, -0.25, dtype=xp.float32),
        lambda xp: xp.linspace(-1, 2, 7, dtype=xp.float64, endpoint=False),
        lambda xp: xp.linspace(0, 1j, 3, dtype=xp.complex64),
        lambda xp: xp.eye(2, 3, k=1, dtype=xp.bool),
        lambda xp: xp.full((2, 1), 7),
        lambda xp: xp.zeros((2, 0), dtype=xp.complex128),
        lambda xp: xp.asarray([xp.arange(2), xp.arange(2) + 1]),
        lambda xp: xp.fft.fftfreq(5, d=0.5).astype(xp.float32),
        lambda xp: xp.fft.rfftfreq(6).astype(xp.float32),
        lambda xp: xp.bincount(xp.asarray([3, 1, 1]), minlength=5),
    ]:
        assert_same(make(tw), make(np))
    assert_same(tw.full(7, [2]), np.float32([7, 7]))


@pytest.mark.parametrize("values", [[3, -1, 3, 2**40], [5, 4, 5, 5], [0.0, np.nan, -0.0, np.nan, -2.5], [1j, 1, 1j]])
def test_unique(device, values):
    x = tw.asarray(values)
    for found, expected in zip(tw.unique_all(x.to(device)), np.unique_all(x.numpy())):
        assert_same(found, expected)


@pytest.mark.parametrize(
    "key, value",
    [
        (1, 7),
        (np.s_[:, 1:, -1], [1, 2]),
        (np.s_[..., ::-2], X[..., :2]),
        (np.s_[[1, 0], :, [0, -1]], X[:, :, 0]),
        (X > 9, 0),
        (X > 19, [4, 3, 2, 1]),
        (np.s_[np.array([True, False])], X[1]),
    ],
)
def test_assignment_is_numpys_and_spares_what_was_made_before(device, key, value):
    x, expected = tw.asarray(X, device=device), X.copy()
    before = x + 0
    x[key] = expected[key] = value
    assert_same(x, expected)
    assert_same(before, X)


def test_assignment_to_a_slice_reaches_its_tensor():
    x, expected = tw.asarray(X), X.copy()
    for target in x, expected:
        target[1][::2][0, 1:] = -1
        target[0].copy()[0] = -2
        target[0, 0] += 5
    assert_same(x, expected)


def test_scatters_and_segments(device):
    x, ids = tw.asarray(X[0].T, device=device), np.array([2, 0, 2, 2])
    for join, ufunc, identity in [("sum", np.add, 0), ("max", np.maximum, -np.inf), ("min", np.minimum, np.inf)]:
        expected = np.full((3, 3), identity, np.float32)
        ufunc.at(expected, ids, X[0].T)
        assert_same(getattr(tw, f"segment_{join}")(x, ids, 3), expected)
    expected = X[0].T.copy()
    np.put_along_axis(expected, ids[:, None], -1, 1)
    assert_same(x.scatter(ids[:, None], -1), expected)
    assert_same(tw.one_hot(tw.asarray(ids, device=device), 3), np.eye(3, dtype=np.float32)[ids])


def test_the_methods_keep_their_axis_and_the_functions_flatten():
    x = tw.asarray(X)
    assert (x.argmax().shape, x.cumsum().shape, x.transpose().shape) == ((2, 3), (2, 3, 4), (2, 4, 3))
    assert x.__array_namespace__() is tw
    assert int(tw.argmax(x)) == np.argmax(x) == 23
    assert np.sum(x) == np.concatenate([x, -x]).max() * 12


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda x: x + x[..., :3], ValueError, "f32[2, 3, 4] and f32[2, 3, 3]"),
        (lambda x: x @ x, ValueError, "f32[2, 3, 4] and f32[2, 3, 4]"),
        (lambda x: x.sum(axis=3), np.exceptions.AxisError, "f32[2, 3, 4] has no axis 3"),
        (lambda x: x.sum((1, 1)), ValueError, "repeat"),
        (lambda x: x[:, :0].max(), ValueError, "no elements"),
        (lambda x: x & 1, TypeError, "f32"),
        (lambda x: x * 1j < 1, TypeError, "c64[2, 3, 4]"),
        (lambda x: (x * 1j).cast("f32"), TypeError, "imaginary"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0"),
        (lambda x: x[[0, 2]], IndexError, "size 2"),
        (lambda x: x[0, 0, 0, 0], IndexError, "4 axes"),
        (lambda x: x[x[0] > 0], IndexError, "mask"),
        (lambda x: x[x], IndexError, "integers"),
        (lambda x: x.cast("u8") + 256, OverflowError, "256"),
        (lambda x: x.flatten()[None, None, None].max_pool(1, padding=[[0, 1]]), ValueError, "has 2"),
        (lambda x: tw.pad(x.flatten()[None], [1, 1, 2, 2]), ValueError, "pair"),
        (lambda x: bool(x), ValueError, "any"),
        (lambda x: tw.linalg.inv(tw.ones((2, 2))), np.linalg.LinAlgError, "singular"),
        (lambda x: tw.linalg.cholesky(-tw.eye(2)), np.linalg.LinAlgError, "positive definite"),
        (lambda x: tw.linalg.svd(x / 0), np.linalg.LinAlgError, "matrix 0"),
        (lambda x: tw.jit(lambda x: x[x > 0])(x), ValueError, "select"),
    ],
)
def test_bad_input_raises_what_numpy_does_at_once(call, error, words):
    with pytest.raises(error) as raised:
        call(tw.asarray(X))
    assert isinstance(raised.value, tw.TensorweftError)
    assert words in str(raised.value)


def test_a_tensor_is_at_home_in_python(device):
    x = tw.asarray([[1.5, -2]], dtype="bf16", device=device)
    for other in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert (other.tolist(), other.dtype, other.device) == ([[1.5, -2]], "bf16", device.id)
        other[0] = 0
    assert repr(x.to_device("cpu")) == "Tensor([[ 1.5, -2. ]], dtype=bf16)"
    assert (f"{x[0, 0]:.2f}", f"{x}", complex(x[0, 1]), -2 in x) == ("1.50", "[[ 1.5 -2. ]]", -2, True)
    assert [10, 20][tw.asarray(1)] == 20
    seen = []
    tw.jit(lambda x: seen.append(repr(x)) or x)(X)
    assert seen == ["<Tensor f32[2, 3, 4] on cpu>"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_both_ways(dtype):
    source = (X % 2).astype(dtype)
    shared = tw.from_dlpack(source)
    assert np.shares_memory(np.from_dlpack(shared), source)
    assert not np.shares_memory(np.from_dlpack(shared, copy=True), source)
    apart = [tw.from_dlpack(source, copy=True), tw.from_dlpack(source.T).T, shared * True]
    source[:] = 0
    assert not shared.any()
    for each in apart:
        assert_same(each, (X % 2).astype(dtype))
    with pytest.raises(BufferError):
        tw.from_dlpack(source.T, copy=False)


def test_dlpack_releases_what_it_was_lent():
    source = np.ones(4)
    before = sys.getrefcount(source)
    unused_capsule = tw.from_dlpack(source).__dlpack__()
    assert sys.getrefcount(source) > before
    del unused_capsule
    assert sys.getrefcount(source) == before


def test_dlpack_copies_nothing_on_cuda(standin_environment):
    program = """
import types, tensorweft as tw
gpu = tw.Device("cuda")
x = tw.arange(64.0).to(gpu) * 2
foreign = types.SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
shared = tw.from_dlpack(foreign, copy=False)
assert (x.__dlpack_device__(), shared.device, gpu._handle.counts()["bytes_read_back"]) == ((2, 0), "cuda:0", 0)
del x, foreign
assert (shared + 1).sum().item() == 64 * 64
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=standin_environment() | {"PYTHONPATH": PACKAGE},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "stand-in: " in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize(
    "draw, mean, variance",
    [
        (lambda key, shape: tw.random.uniform(key, shape, low=-1, high=5), 2, 3),
        (tw.random.normal, 0, 1),
        (lambda key, shape: tw.random.normal(key, shape, dtype="f64"), 0, 1),
        (tw.random.truncated_normal, 0, 0.7737),
        (tw.random.exponential, 1, 1),
        (lambda key, shape: tw.random.randint(key, shape, -2, 5), 1, 4),
        (lambda key, shape: tw.random.bernoulli(key, 0.2, shape), 0.2, 0.16),
        (lambda key, shape: tw.random.categorical(key, np.log(np.float32([0.5, 0.3, 0.2])), shape), 0.7, 0.61),
    ],
)
def test_a_distribution_has_its_moments_and_follows_from_its_key(device, draw, mean, variance):
    count = 40_000
    first, second = (draw(key, [count]).numpy().astype(float) for key in tw.random.split(tw.random.key(7).to(device)))
    assert first.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / count))
    assert first.var() == pytest.approx(variance, rel=0.06)
    assert np.abs(np.corrcoef([first, second, np.roll(first, 1)])[0, 1:]).max() < 4 / np.sqrt(count)
    np.testing.assert_allclose(draw(tw.random.split(7)[0], [count]), first, atol=1e-4)


def test_a_generator_repeats_by_its_seed():
    def drawn(rng):
        return [rng.random(3).tolist(), rng.random(3).tolist(), rng.permutation(20).tolist()]

    first, second, order = drawn(tw.random.default_rng(3))
    assert [first, second, order] == drawn(tw.random.default_rng(3)) != drawn(tw.random.default_rng())
    assert first != second
    assert order != sorted(order) == list(range(20))


def test_bernoulli_is_a_uniform_number_below_its_probability(device):
    key, uniform = tw.asarray(5, device=device), tw.random.uniform(5, (40, 7)).numpy()
    for chances in (np.float32(0.3), np.float32([-1, 0, np.nan, uniform[0, 3], 1e-9, 1, 2])):
        found = tw.random.bernoulli(key, tw.asarray(chances, device=device), (40, 7))
        assert found.tolist() == (uniform < chances).tolist()


def test_a_complex_matrix_takes_a_number_as_its_tolerance():
    x = np.diag(np.complex64([2j, 0.1]))
    assert tw.linalg.matrix_rank(tw.asarray(x), rtol=0.1).item() == 1
    np.testing.assert_allclose(tw.linalg.pinv(tw.asarray(x), rtol=0.1).numpy(), np.diag([-0.5j, 0]), atol=1e-6)


@pytest.mark.parametrize(
    "expression",
    [
        "small + [100, 100, 100, 300]",
        "small @ [1, 2, 3, 4]",
        "small < (300, 1, 1, -1)",
        "xp.concatenate([wide, [0.1]])",
        "xp.stack([wide[0], 0.1])",
        "xp.asarray([wide[0], 0.1])",
    ],
)
def test_a_list_neither_wraps_nor_loses_digits(expression):
    def result(xp):
        return eval(
            expression, {"xp": xp, "small": xp.asarray(np.uint8([0, 200, 255, 7])), "wide": xp.ones(2, "float64")}
        )

    assert (result(tw).dtype, result(tw).tolist()) == (result(np).dtype, result(np).tolist())


def test_pad_refuses_a_constant_for_each_side():
    with pytest.raises(ValueError, match="one number"):
        tw.pad(tw.zeros(2), 2, constant_values=(3, 4))
