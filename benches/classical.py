"""Runs exports of scikit-learn, XGBoost and LightGBM beside ONNX Runtime, and prints the worst first."""

import time
import warnings
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime as ort
import skl2onnx
import tensorweft
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    cluster,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

FEATURES = 20
BATCHES = [1, 10_000]
THREADS = 2
SECONDS = 0.3


def exports(x: NDArray[np.float32], classes: NDArray[np.int64]) -> Iterator[tuple[str, onnx.ModelProto]]:
    amounts, names, pair = x[:, 0] * x[:, 1] + classes, np.array(["low", "middle", "high"])[classes], classes % 2
    prepared = [
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        decomposition.PCA(8),
        preprocessing.Normalizer(),
    ]
    for name, model, targets in [
        ("random forest", ensemble.RandomForestClassifier(100, random_state=0), names),
        ("random forest, regression", ensemble.RandomForestRegressor(50, random_state=0, max_features=0.3), amounts),
        ("extra trees, two classes", ensemble.ExtraTreesClassifier(50, random_state=0), pair),
        ("gradient boosting, two classes", ensemble.GradientBoostingClassifier(max_features=0.3, random_state=0), pair),
        ("decision tree", tree.DecisionTreeClassifier(random_state=0), classes),
        ("logistic regression", pipeline.make_pipeline(*prepared, linear_model.LogisticRegression()), names),
        ("ridge", linear_model.Ridge(), amounts),
        ("linear SVC", svm.LinearSVC(), pair),
        ("SVC", svm.SVC(probability=True, random_state=0), classes),
        ("SVR", svm.SVR(), amounts),
        ("perceptron", neural_network.MLPClassifier(max_iter=20, random_state=0), names),
        ("naive Bayes", naive_bayes.GaussianNB(), classes),
        ("k-means", cluster.KMeans(5, random_state=0), None),
    ]:
        yield name, skl2onnx.to_onnx(model.fit(x, targets), x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    near = neighbors.KNeighborsRegressor().fit(x[:100], amounts[:100])
    yield "nearest neighbours", skl2onnx.to_onnx(near, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    ports = {"initial_types": [("X", FloatTensorType([None, FEATURES]))]}
    yield "XGBoost", onnxmltools.convert_xgboost(xgboost.XGBClassifier().fit(x, classes), **ports)
    yield "XGBoost, regression", onnxmltools.convert_xgboost(xgboost.XGBRegressor().fit(x, amounts), **ports)
    boosted = lightgbm.LGBMClassifier(verbose=-1).fit(x, pair)
    yield "LightGBM, two classes", onnxmltools.convert_lightgbm(boosted, zipmap=False, **ports)
    yield (
        "LightGBM, regression",
        onnxmltools.convert_lightgbm(lightgbm.LGBMRegressor(verbose=-1).fit(x, amounts), **ports),
    )


def without_maps(model: onnx.ModelProto) -> onnx.ModelProto:
    """So that ONNX Runtime's time is not that of making dictionaries."""
    plain: onnx.ModelProto = onnx.ModelProto.FromString(model.SerializeToString())
    for node in plain.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            port = next(port for port in plain.graph.output if port.name == node.output[0])
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, None))
    return plain


def milliseconds(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def contest(name: str, model: onnx.ModelProto, rows: NDArray[np.float32]) -> tuple[float, str]:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    peer = ort.InferenceSession(without_maps(model).SerializeToString(), options)
    ours = tensorweft.load(model.SerializeToString(), tensorweft.Device("cpu", threads=THREADS))
    for found, expected in zip(ours.run({"X": rows}).values(), peer.run(None, {"X": rows}), strict=True):
        same = np.isclose(found, expected, 1e-3, 2e-3) if found.dtype.kind == "f" else found == expected
        # A label may differ where two classes tie.
        if same.mean() < (1 if found.dtype.kind == "f" else 0.99):
            raise SystemExit(f"error: {name} differs in {1 - same.mean():.2%} of an output")
    cells, speeds = [name], []
    for batch in BATCHES:
        given = {"X": rows[:batch]}
        times = milliseconds(lambda: ours.run(given)), milliseconds(lambda: peer.run(None, given))  # noqa: B023
        speeds.append(times[1] / times[0])
        cells.append(f"{times[0]:.3g} / {times[1]:.3g} = {speeds[-1]:.2f}×")
    return min(speeds), f"| {' | '.join(cells)} |"


def main() -> None:
    warnings.simplefilter("ignore")
    fitted = 3000
    x, classes = datasets.make_classification(
        fitted + max(BATCHES), FEATURES, n_informative=10, n_classes=3, random_state=0
    )
    x = x.astype(np.float32)
    rows = [contest(name, model, x[fitted:]) for name, model in exports(x[:fitted], classes[:fitted])]
    print(f"| Model | {' | '.join(f'Batch {batch:,}: ms, ours and the peer' for batch in BATCHES)} |\n|---|---|---|")
    print("\n".join(text for _, text in sorted(rows)))


if __name__ == "__main__":
    main()
