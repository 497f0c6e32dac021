"""The Python package: models, NumPy's arrays, threads and signals, and the adapter for `onnx.backend`."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from cases import normal, onnx_runtime, written
from classifiers import classifier
from installed import absent
from onnx import numpy_helper
from test_conformance import KNOWN, NODE_CASES

tw = pytest.importorskip("tensorweft")
backend = pytest.importorskip("tensorweft.backend")


def load(text, **weights):
    return tw.load(written(text, **weights).model.SerializeToString(), "cpu")


@pytest.fixture(scope="module")
def net(folder):
    return classifier(folder / "net.onnx")


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_a_model_gives_what_onnx_runtime_does(net, device):
    if not any(info.id.startswith(device) for info in tw.devices()):
        absent("lavapipe", f"there is no {device}")
    model = tw.load(net, device=device)
    assert model.inputs == [tw.Port("x", "f32", (None, 1, 8, 8), False, False)] and model.device.id.startswith(device)
    for x in [normal(1, 1, 8, 8), normal(100, 1, 8, 8)]:
        (expected,) = onnx_runtime(onnx.load(net)).run(None, {"x": x})
        for given in [x, tw.tensor(x).to(model.device), x.tolist()]:
            np.testing.assert_allclose(model.run({"x": given})["y"], expected, rtol=1e-4, atol=1e-5)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("side", [4, 128])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.transpose,
        unaligned,
        lambda x: x[::-1, ::2],
        lambda x: x[1:3],
        lambda x: x[:0],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f4"),
        lambda x: x.view(np.recarray),
    ],
)
def test_any_strides_and_order_work(form, side):
    x = form(normal(side, side))
    np.testing.assert_array_equal(load("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }").run({"x": x})["y"], -x)


def test_an_output_is_the_caller_s_own_and_no_input_is_kept():
    model = load("(float[n] x, int64[2] s) => (float[n] same, float[a, b] y) { same = Identity(x) y = Reshape(x, s) }")
    x, shape = normal(8192), np.array([2, 4096])
    first = model.run({"x": x, "s": shape})
    first["same"][0] = 7
    shape[:] = [4096, 2]
    second = model.run({"x": x, "s": shape})
    assert (first["y"].shape, second["y"].shape) == ((2, 4096), (4096, 2)) and x[0] == second["same"][0] != 7


def test_dtypes_that_numpy_lacks():
    found = load("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }").run({"x": np.array([1, 2.5], ml_dtypes.bfloat16)})
    assert found["y"].dtype == np.float32 and found["y"].tolist() == [-1, -2.5]


@pytest.mark.parametrize(
    "inputs, words",
    [
        ({"x": np.zeros((1, 1, 8, 8))}, 'input "x" has dtype f64, but'),
        ({"x": normal(1, 8, 8, 1)}, "looks channels-last"),
        ({"x": np.zeros((1, 1, 8, 8), complex)}, 'input "x": this takes real numbers, and is given c128'),
        ({"x": np.array(["a"], object)}, "cannot hold object"),
        ({"x": None}, "input 'x' is a NoneType"),
        ({"z": normal(1)}, 'no input named "z"'),
        ({}, 'also needs input "x"'),
        (normal(1, 1, 8, 8), "name the inputs: {'x': ...}"),
    ],
)
def test_bad_inputs_raise(net, inputs, words):
    with pytest.raises(tw.TensorweftError) as raised:
        tw.load(net, "cpu").run(inputs)
    assert words in str(raised.value) and raised.value.kind == "invalid-input" and raised.value.help


@pytest.mark.parametrize(
    "call, kind",
    [
        (lambda: tw.load("absent.onnx", "cpu"), "io"),
        (lambda: tw.load(b"\x08\x09 no model", "cpu"), "invalid-file"),
        (lambda: tw.Device("cuda:99"), "device-unavailable"),
        (lambda: tw.Device("tpu"), "invalid-input"),
        (lambda: tw.Device("cpu", threads=-1), "invalid-input"),
        (lambda: tw.require(min_memory=1 << 60), "device-unavailable"),
        (lambda: tw.require("cpu", min_compute_capability=(8, 0)), "device-unavailable"),
    ],
)
def test_each_error_has_its_kind_and_survives_pickling(call, kind):
    with pytest.raises(tw.TensorweftError) as raised:
        call()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.kind, str(copy)) == (kind, str(raised.value))


def test_devices(monkeypatch):
    assert tw.devices()[0].id == "cpu" and "3 threads" in tw.require("cpu", threads=3).info.details
    monkeypatch.setenv("WEFT_DEVICE", "rocm:99")
    with pytest.raises(tw.TensorweftError, match="WEFT_DEVICE: device rocm:99"):
        tw.Device()


def test_the_names_of_one_gpu_are_one_device():
    if not any(info.id == "wgpu:0" for info in tw.devices()):
        absent("lavapipe", "there is no wgpu")
    total = tw.tensor(1.0).to("wgpu") + tw.tensor(2.0).to(tw.require("wgpu:0"))
    assert (total.device, total.item()) == ("wgpu:0", 3)


def test_a_forked_child_draws_random_numbers_of_its_own(tmp_path):
    onnx.save(written("(float[8] x) => (float[8] y) { y = RandomUniformLike(x) }").model, tmp_path / "model.onnx")
    model = tw.load(tmp_path / "model.onnx", "cpu")
    model.run({"x": normal(8)})
    if (child := os.fork()) == 0:
        signal.alarm(60)
        np.save(tmp_path / "child.npy", model.run({"x": normal(8)})["y"])
        os._exit(0)
    in_parent = model.run({"x": normal(8)})["y"]
    os.waitpid(child, 0)
    assert not np.array_equal(in_parent, np.load(tmp_path / "child.npy"))


def test_threads_share_a_model_and_a_forked_child_can_run_it(net):
    model, batches = tw.load(net, "cpu"), [normal(size, 1, 8, 8) for size in range(1, 41)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(batches, pool.map(lambda x: model.run({"x": x})["y"], batches)):
            np.testing.assert_array_equal(found, model.run({"x": x})["y"])
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(len(model.run({"x": normal(77, 1, 8, 8)})["y"]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 77


ENDLESS = """(int64 trips, float[1] x) => (float[1] y) {
    y = Loop(trips, "", x) <body = body (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
        on = Identity(go) b = Neg(a)
    }>
}"""


def press_ctrl_c():
    """From a thread of Python's, which gets to do so only if the computing one has let go of the GIL."""
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


@pytest.mark.parametrize("known_to_be_short", [False, True])
def test_ctrl_c_ends_a_run_that_would_never_end(known_to_be_short):
    model = load(ENDLESS)
    if known_to_be_short:
        model.run({"trips": 1, "x": [1]})
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        model.run({"trips": 1 << 62, "x": [1]})
    assert model.run({"trips": 3, "x": [1]})["y"].tolist() == [-1]


def test_a_timeout_ends_a_run_that_would_never_end():
    model = load(ENDLESS)
    for timeout, kind in [(0.05, "timed-out"), (-1, "invalid-input"), (float("nan"), "invalid-input")]:
        with pytest.raises(tw.TensorweftError) as raised:
            model.run({"trips": 1 << 62, "x": [1]}, timeout=timeout)
        assert raised.value.kind == kind
    assert model.run({"trips": 3, "x": [1]}, timeout=600)["y"].tolist() == [-1]


def test_ctrl_c_does_not_wait_for_a_long_kernel():
    """The sum of 10⁹ sines is one kernel. It is still at work when the exception has been raised."""
    side = tw.arange(1 << 15).cast("f32").to(tw.Device("cpu", threads=1))
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        (side[:, None] * side).sin().sum().numpy()
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before > 0.005


def stored(path, declared):
    kind = declared.type.WhichOneof("value")
    if kind == "tensor_type":
        return numpy_helper.to_array(onnx.load_tensor(path))
    proto, read = (
        (onnx.SequenceProto, numpy_helper.to_list)
        if kind == "sequence_type"
        else (onnx.OptionalProto, numpy_helper.to_optional)
    )
    return read(proto.FromString(path.read_bytes()))


def assert_alike(found, expected):
    if isinstance(expected, list):
        assert len(found) == len(expected)
        list(map(assert_alike, found, expected))
    elif expected is None:
        assert found is None
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        rtol = 2**-6 if expected.dtype == ml_dtypes.bfloat16 else 1e-3
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=rtol, atol=1e-5)


def test_the_backend_passes_the_node_cases_that_weft_does():
    cases, wrong = [case for case in sorted(NODE_CASES.iterdir()) if case.name not in KNOWN], {}
    for case in cases:
        model, data = onnx.load(case / "model.onnx"), case / "test_data_set_0"
        inputs, expected = (
            [stored(data / f"{side}_{at}.pb", port) for at, port in enumerate(ports)]
            for side, ports in [("input", model.graph.input), ("output", model.graph.output)]
        )
        try:
            assert_alike(backend.run_model(model, inputs), expected)
        except (AssertionError, tw.TensorweftError) as error:
            wrong[case.name] = str(error)[:300]
    assert len(cases) > 1700 and wrong == {}


def test_the_backend_s_other_calls(net):
    x, model = normal(2, 1, 8, 8), onnx.load(net)
    prepared = backend.prepare(model)
    np.testing.assert_array_equal(prepared.run(x)["y"], prepared.run({"x": x})[0])
    values, places = backend.run_node(
        onnx.helper.make_node("TopK", ["x", "k"], ["v", "i"]), [np.float32([1, 5, 3]), [2]]
    )
    assert (values.tolist(), places.tolist()) == ([5, 3], [1, 2])
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:99") and backend.is_compatible(model)
    model.graph.node[0].op_type = "Unheard"
    assert not backend.is_compatible(model)


def test_a_large_output_is_not_copied_and_is_the_caller_s_alone():
    text = "(int32[n] x) => (int32[n] y, int32[n] same) { y = Neg(x) same = Identity(x) }"
    model = tw.load(written(text).model.SerializeToString(), "cpu")
    x = np.arange(100_000, dtype=np.int32)
    first = model.run({"x": x})
    assert not first["y"].flags.owndata
    first["y"] += 1
    first["same"][:] = 0
    second = model.run({"x": x + 5})
    del model
    assert (first["y"] == 1 - np.arange(100_000)).all() and (second["y"] == -x - 5).all() and x[7] == 7


def test_threads_change_no_result():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((24, 24, 3, 3), np.float32)
    weights[0, 0, 0, 0] = np.inf
    text = """(float[32, 64, 7, 7] a, double[32, 64, 7, 7] b, float[1, 24, 33, 33] x)
        => (float[] s, double[] t, float[] y) { s = ReduceSum(a, axes)  t = ReduceSum(b, axes)
        y = Conv<dilations = [12, 12], pads = [12, 12, 12, 12]>(x, w) }"""
    model = written(text, axes=np.int64([0, 2, 3]), w=weights).model
    b = rng.standard_normal((32, 64, 7, 7))
    feed = {"a": np.float32(b), "b": b, "x": rng.standard_normal((1, 24, 33, 33), np.float32)}
    one, *others = (tw.load(model.SerializeToString(), tw.Device("cpu", threads=n)).run(feed) for n in (1, 2, 3))
    np.testing.assert_equal(others, [one, one])
    np.testing.assert_array_equal(np.isnan(one["y"]), np.isnan(onnx_runtime(model).run(["y"], feed)[0]))


def test_a_product_is_taken_in_order():
    text = "(double[n] x) => (double[] y, float[] z) { y = ReduceProd(x) f = Cast<to = 1>(x) z = ReduceProd(f) }"
    found = tw.load(written(text).model.SerializeToString(), "cpu").run({"x": np.tile([2.0**40, 2.0**-40], 512)})
    assert (found["y"].item(), found["z"].item()) == (1, 1)
