"""An index out of range is an error that names its node, wherever the index comes from."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from cases import assert_right, written
from installed import absent

TABLE = np.arange(10, dtype=np.float32).reshape(5, 2) + 1
# Each reads `at`, which is computed from the input. Positions up to 4 fit.
USES = {
    "Gather": "y = Gather(table, at)",
    "GatherElements": "column = Unsqueeze(at, last) y = GatherElements(table, column)",
    "GatherND": "column = Unsqueeze(at, last) y = GatherND(table, column)",
    "ScatterElements": "pair = Unsqueeze(at, last) new = Cast<to = 1>(pair) y = ScatterElements(table, pair, new)",
    "ScatterND": "column = Unsqueeze(at, last) new = Gather(table, ids) y = ScatterND(table, column, new)",
    "NegativeLogLikelihoodLoss": "rows = Transpose(table) y = NegativeLogLikelihoodLoss<ignore_index = 3>(rows, at)",
}


def doubling(use, *runs):
    text = f"(int64[n] ids) => (float[] y) {{ at = Add(ids, ids) {use} }}"
    case = written(text, *runs, table=TABLE, last=[-1], turns=3)
    case.model.graph.node[-1].name = "lookup"
    case.model.graph.output[0].type.tensor_type.ClearField("shape")
    return case


def run(folder, case, ids, device, **env):
    onnx.save(case.model, folder / "model.onnx")
    np.save(folder / "ids.npy", np.array(ids, np.int64))
    command = [os.environ["WEFT"], "run", folder / "model.onnx", "--input", folder / "ids.npy", "--device", device]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    if done.returncode == 3 and "is not available" in done.stderr:
        absent("lavapipe", done.stderr.splitlines()[0])
    return done


def fitting():
    for use in USES.values():
        yield doubling(use, [[0, 2]], [[2, 1]])
    yield doubling(USES["Gather"], [[-1, -2]], [np.zeros(0, np.int64)])
    yield doubling("rows = Transpose(table) y = NegativeLogLikelihoodLoss<ignore_index = -100>(rows, at)", [[-50, 1]])
    yield doubling("pair = Constant<value_floats = [0.0, 1.0]>() y = OneHot(at, turns, pair)", [[1, 4]])


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_indices_that_fit_or_are_excused_give_onnx_runtimes_results(weft, folder, device):
    assert_right(weft, folder, fitting, device, on_host=2)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("op", USES)
def test_a_computed_index_out_of_range_names_its_node_and_the_way_back(tmp_path, op, device):
    for bad in [3, -3]:
        done = run(tmp_path, doubling(USES[op]), [0, bad], device)
        assert done.returncode == 2, done.stdout
        assert '"lookup"' in done.stderr and f"it is {2 * bad}," in done.stderr
        assert "WEFT_ZERO_BAD_INDICES=1" in done.stderr


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_an_index_goes_out_of_range_inside_a_loop(tmp_path, device):
    body = """(int64 turn, bool go) => (bool again, float[] rows) {
        again = Identity(go) further = Add(at, turn) rows = Gather(table, further)
    }"""
    case = doubling(f'y = Loop<body = turn {body}>(turns, "")')
    assert run(tmp_path, case, [0, 1], device).returncode == 0
    assert "it is 5," in run(tmp_path, case, [0, 2], device).stderr


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("op", ["Gather", "GatherND"])
def test_nan_is_not_an_index(tmp_path, op, device):
    text = f"(int64[n] ids) => (float[n, 2] y) {{ x = Cast<to = 1>(ids) r = Sqrt(x) at = Cast<to = 7>(r) {USES[op]} }}"
    case = written(text, table=TABLE, last=[-1])
    assert run(tmp_path, case, [0, 16], device).returncode == 0
    assert "it is NaN," in run(tmp_path, case, [0, -1], device).stderr


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_the_option_gives_zeros(weft, tmp_path, device):
    run(tmp_path, doubling(USES["Gather"]), [1, 3], device)
    flags = ["--input", tmp_path / "ids.npy", "--device", device]
    report = weft("run", tmp_path / "model.onnx", *flags, WEFT_ZERO_BAD_INDICES="1")
    assert report["outputs"][0]["leading_values"] == [5, 6, 0, 0]


def test_python_has_the_option():
    import tensorweft as tw

    model, inputs = doubling(USES["Gather"]).model.SerializeToString(), {"ids": np.array([1, 3])}
    with pytest.raises(tw.TensorweftError, match="zero_bad_indices"):
        tw.load(model, "cpu").run(inputs)
    assert tw.load(model, "cpu", zero_bad_indices=True).run(inputs)["y"].tolist() == [[5, 6], [0, 0]]
