"""The ops of the domain ai.onnx.ml, strings, and weights that are sparse or are inputs too, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import tensorweft
from cases import MICROSOFT, ML, RNG, assert_right, model_of, normal, onnx_runtime, op, written
from onnx import helper, numpy_helper

LABELLED = ["label", "scores"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def floats(count):
    return normal(count).tolist()


def features():
    x = normal(6, 3)
    yield op("Scaler", x, offset=floats(3), scale=floats(3), domain=ML)
    yield op("Binarizer", x, threshold=0.3, domain=ML)
    yield op("ArrayFeatureExtractor", x, np.int64([2, 0]), domain=ML)
    yield op("FeatureVectorizer", x, normal(6, 2), inputdimensions=[2, 4], live=(0, 1), domain=ML)
    yield op(
        "Imputer", np.where(x > 0, x, np.nan), imputed_value_floats=floats(3), replaced_value_float=np.nan, domain=ML
    )
    for norm in ["MAX", "L1", "L2"]:
        yield op("Normalizer", x * np.float32([[0], [1], [1], [1], [1], [1]]), norm=norm, domain=ML)


def linear():
    x = normal(6, 3)
    yield op("LinearRegressor", x, coefficients=floats(6), intercepts=floats(2), targets=2, domain=ML)
    for transform in ["NONE", "SOFTMAX", "LOGISTIC"]:
        weights = {"coefficients": floats(9), "intercepts": floats(3), "classlabels_ints": [7, 2, 5]}
        yield op("LinearClassifier", x, outputs=LABELLED, post_transform=transform, domain=ML, **weights)
    for kind in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        kernel = {"kernel_type": kind, "kernel_params": [0.4, 0.5, 3.0], "support_vectors": floats(15), "domain": ML}
        yield op("SVMRegressor", x, coefficients=floats(5), rho=[0.2], n_supports=5, one_class=kind == "RBF", **kernel)
        for counts in [[2, 3], [2, 1, 2]]:
            yield op("SVMClassifier", x, outputs=LABELLED, **machine(counts), **kernel)


def machine(counts):
    pairs = len(counts) * (len(counts) - 1) // 2
    weights = {"coefficients": floats(sum(counts) * (len(counts) - 1)), "rho": floats(pairs)}
    return weights | {"vectors_per_class": counts, "classlabels_ints": [4, 9, 1][: len(counts)]}


def forest(kind, targets, weight=lambda: RNG.normal()):
    """Trees of many depths with every mode, over whole numbers so that rows meet the thresholds."""
    nodes, leaves = [], []

    def grow(tree, depth):
        node = [tree, sum(other[0] == tree for other in nodes), 0, 0.0, "LEAF", 0, 0, 0]
        nodes.append(node)
        if depth and RNG.random() < 0.8:
            node[2:6] = (
                RNG.integers(4),
                RNG.choice([-1, 0, 0, 1, -np.inf]),
                f"BRANCH_{RNG.choice(MODES)}",
                RNG.integers(2),
            )
            node[6:] = grow(tree, depth - 1), grow(tree, depth - 1)
        else:
            leaves.extend([tree, node[1], target, weight()] for target in targets)
        return node[1]

    for tree in range(11):
        grow(tree, 5)
    names = [
        "treeids",
        "nodeids",
        "featureids",
        "values",
        "modes",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    columns = {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    return columns | {
        f"{kind}_{name}": column for name, column in zip(["treeids", "nodeids", "ids", "weights"], zip(*leaves))
    }


def rows(count):
    return RNG.choice(np.float32([-1, 0, 0.5, 1, np.nan, -np.inf]), (count, 4))


def on_the_host():
    for aggregate, count in [("SUM", 1), ("AVERAGE", 300), ("MIN", 9), ("MAX", 9)]:
        settings = {"n_targets": 2, "base_values": floats(2), "aggregate_function": aggregate}
        yield op("TreeEnsembleRegressor", rows(count), **settings, **forest("target", [0, 1]), domain=ML)
    for labels, trees, transform in [
        ([3, 1, 8], forest("class", [0, 1, 2]), "SOFTMAX"),
        ([3, 1], forest("class", [0]), "LOGISTIC"),
        ([3, 1], forest("class", [0], lambda: RNG.random() / 11), "NONE"),
    ]:
        settings = {"classlabels_int64s": labels, "post_transform": transform, "outputs": LABELLED}
        yield op("TreeEnsembleClassifier", rows(40), **settings, **trees, domain=ML)
    kernel = {"kernel_type": "RBF", "kernel_params": [0.4, 0.0, 0.0], "support_vectors": floats(15), "domain": ML}
    yield op(
        "SVMClassifier",
        normal(6, 3),
        outputs=LABELLED,
        prob_a=floats(3),
        prob_b=floats(3),
        **machine([2, 1, 2]),
        **kernel,
    )
    yield op("OneHotEncoder", np.float32([[5], [0], [9], [np.nan]]), cats_int64s=[0, 5], domain=ML)
    yield op("LabelEncoder", np.float32([1.5, np.nan, 3]), keys_floats=[np.nan, 1.5], values_int64s=[4, 6], domain=ML)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize(("family", "on_host"), [(features, 0), (linear, 0), (on_the_host, 10)])
def test_each_case_is_right(weft, folder, family, on_host, device):
    assert_right(weft, folder, family, device, on_host)


def loaded(model):
    return tensorweft.load(model.SerializeToString(), "cpu")


def typed(case, *types):
    for port, ty in zip(case.model.graph.output, types):
        port.type.CopyFrom(ty if isinstance(ty, onnx.TypeProto) else helper.make_tensor_type_proto(ty, None))
    return case.model


def test_strings_go_in_and_come_out():
    weights = {"coefficients": floats(9), "intercepts": floats(3), "classlabels_strings": ["sí", "no", ""]}
    nodes = [
        helper.make_node("OneHotEncoder", ["town"], ["hot"], cats_strings=["Oslo", "Köln", "no"], domain=ML),
        helper.make_node("LinearClassifier", ["hot"], LABELLED, domain=ML, **weights),
        helper.make_node("ZipMap", ["scores"], ["by_class"], classlabels_strings=["sí", "no", ""], domain=ML),
        helper.make_node("LabelEncoder", ["town"], ["land"], keys_strings=["Köln"], values_strings=["DE"], domain=ML),
        helper.make_node("Concat", ["town", "label"], ["both"], axis=0),
    ]
    given = {"town": np.array(["Köln", "Lima", "no", "Oslo", "Pisa"], object)}
    text, real = onnx.TensorProto.STRING, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(text, real))
    model = typed(model_of(nodes, given, ["label", "by_class", "land", "both"]), text, maps, text, text)
    label, by_class, land, both = onnx_runtime(model).run(None, given)
    found = loaded(model).run(given)
    assert [found[name].tolist() for name in ["label", "land", "both"]] == [
        label.tolist(),
        land.tolist(),
        both.tolist(),
    ]
    np.testing.assert_allclose(
        found["by_class"], [[row[name] for name in ["sí", "no", ""]] for row in by_class], atol=1e-6
    )
    with pytest.raises(tensorweft.TensorweftError, match="expects strings"):
        loaded(model).run({"town": np.int64([1])})


def test_a_string_is_never_taken_for_a_number():
    model = typed(op("Cast", np.array(["1.5"], object), to=onnx.TensorProto.FLOAT), onnx.TensorProto.FLOAT)
    with pytest.raises(tensorweft.TensorweftError, match="strings in Cast"):
        loaded(model)


def test_damaged_trees_and_short_rows_are_refused():
    trees, real = forest("target", [0]), onnx.TensorProto.FLOAT
    circle = trees | {"nodes_truenodeids": [0] * len(trees["nodes_modes"])}
    with pytest.raises(tensorweft.TensorweftError, match="leads back to itself"):
        loaded(typed(op("TreeEnsembleRegressor", rows(2), n_targets=1, **circle, domain=ML), real))
    short = rows(2)[:, :2]
    with pytest.raises(tensorweft.TensorweftError, match="a row has 2"):
        loaded(typed(op("TreeEnsembleRegressor", short, n_targets=1, **trees, domain=ML), real)).run({"x0": short})


MISFITS = {
    "out of range": lambda: op("ArrayFeatureExtractor", normal(1, 2), np.int64([5]), domain=ML),
    "2 numbers for 1 columns": lambda: op("Scaler", normal(3, 1), offset=floats(2), domain=ML),
    "n_supports is negative": lambda: op(
        "SVMRegressor", normal(1, 2), coefficients=floats(2), rho=[0.0], n_supports=-2, domain=ML
    ),
    "its keys are i64": lambda: op("LabelEncoder", normal(2), keys_int64s=[1], values_floats=[2.0], domain=ML),
    "has 32 scales": lambda: op(
        "QMoE",
        normal(1, 16),
        normal(1, 2),
        *[np.zeros((2, 16, 8), np.uint8), normal(2, 16, 32), None] * 2,
        live=(0, 1),
        domain=MICROSOFT,
    ),
}


@pytest.mark.parametrize("message", MISFITS)
def test_settings_that_do_not_fit_are_refused(message):
    case = MISFITS[message]()
    given = {port.name: x for port, x in zip(case.model.graph.input, case.runs[0])}
    with pytest.raises(tensorweft.TensorweftError, match=message):
        loaded(typed(case, onnx.TensorProto.FLOAT)).run(given)


def test_an_input_with_a_default_may_be_given():
    text = "(float[3] x, float strength) => (float[3] y) { doubled = Add(strength, strength) y = Mul(x, doubled) }"
    model, x = loaded(written(text, strength=np.float32(1)).model), np.float32([1, 2, 3])
    assert [port.name for port in model.inputs] == ["x"]
    found = [model.run({"x": x, **extra})["y"][2] for extra in [{}, {"strength": np.array(4, np.float32)}, {}]]
    assert found == [6, 24, 6]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6]])
def test_a_sparse_weight_is_made_dense(indices):
    model = written("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }").model
    parts = numpy_helper.from_array(np.float32([7, 9]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    if indices == [1, 6]:
        with pytest.raises(tensorweft.TensorweftError, match="do not place"):
            loaded(model)
    else:
        assert loaded(model).run({"x": np.zeros((2, 3), np.float32)})["y"].tolist() == [[0, 7, 0], [0, 0, 9]]


def test_the_ops_of_opset_28_and_attention_within_a_window():
    x, y = normal(2, 1, 2, 4, 6)

    def run(op_type, *inputs, **attributes):
        case = op(op_type, *inputs, opset=28, live=range(len(inputs)), **attributes)
        return loaded(typed(case, onnx.TensorProto.FLOAT)).run({f"x{at}": each for at, each in enumerate(inputs)})["y"]

    np.testing.assert_allclose(run("SwiGLU", x, y, alpha=2.0), x / (1 + np.exp(-2 * x)) * y, atol=1e-6)
    unshuffled = x.reshape(1, 2, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(1, 8, 2, 3)
    np.testing.assert_array_equal(run("SpaceToDepth", x, blocksize=2, mode="CRD"), unshuffled)
    behind = np.arange(4)[:, None] - np.arange(4)
    weights = np.exp(x @ y.swapaxes(2, 3) / np.sqrt(6)) * ((behind <= 1) & (behind >= -2))
    found = run("Attention", x, y, y, left_window_size=1, right_window_size=2)
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True) @ y, atol=1e-5)
