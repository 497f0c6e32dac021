"""A model file trains as it would where it was made, and can be frozen by name, cut and attached to."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from fine_tuning_cases import (
    BATCH,
    KERAS,
    L2,
    RATE,
    SEQUENCE,
    STEPS,
    TARGETS,
    UNITS,
    WRAPPERS,
    batch,
    dense,
    first_weights,
    noise,
    norm,
    setting,
    torch_weights,
    write_layers,
)
from onnx import helper, numpy_helper, parser
from test_peers_training import CACHE, HERE, output_of

tw = pytest.importorskip("tensorweft")
train = tw.train
IN_KERAS, IN_PYTORCH = (json.loads((HERE / f"{peer}_steps.json").read_text()) for peer in ["keras", "pytorch"])
CLOSE = {"rel": 1e-4, "abs": 1e-5}


def trainer_of(layer, examples, rate=RATE, momentum=0.0, **options):
    optimizer = train.Optimizer.sgd(rate, momentum=momentum)
    return train.Trainer(
        layer, examples, loss=train.Loss.mean_squared_error(), optimizer=optimizer, device="cpu", **options
    )


def weights_of(trainer):
    return {name: value.numpy() for name, value in trainer.weights().items()}


def losses_of(trainer, shape):
    """Of each step, and then outside training."""
    losses = [trainer.step(*batch(step, shape)).loss for step in range(STEPS)]
    return [*losses, trainer.evaluate(train.Dataset(*batch(STEPS, shape))).loss]


def changed_by_a_step(trainer, shape):
    before = weights_of(trainer)
    trainer.step(*batch(0, shape))
    return {name for name, value in weights_of(trainer).items() if not np.array_equal(value, before[name])}


def assert_trains_as_keras(name, path, shape):
    trainer = trainer_of(train.load_layer(path), batch(0, shape)[0])
    assert losses_of(trainer, shape) == pytest.approx(IN_KERAS[name], **CLOSE)
    expected = {key.split()[1]: values for key, values in IN_KERAS.items() if key.startswith(f"{name} ")}
    found = {key: value.ravel().tolist() for key, value in weights_of(trainer).items()}
    assert found == {key: pytest.approx(values, **CLOSE) for key, values in expected.items()}
    return trainer


def assert_exports(trainer, path, inputs):
    trainer.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs)})[0]
    np.testing.assert_allclose(found, trainer.predict(inputs).numpy(), atol=1e-5)


def model_of(text, weights):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


@pytest.mark.parametrize(("name", "size"), [*((name, None) for name in KERAS), ("norms", 2)])
def test_a_keras_model_gets_keras_losses_and_weights(name, size, tmp_path):
    shape, layers = KERAS[name]
    trainer = assert_trains_as_keras(name, write_layers(tmp_path, shape, layers, size), shape)
    assert_exports(trainer, tmp_path / "out.onnx", [batch(0, shape)[0][:size]])
    again = trainer_of(train.load_layer(tmp_path / "out.onnx"), batch(0, shape)[0])
    assert losses_of(again, shape) == losses_of(trainer, shape)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_keras_wrapper_gets_keras_losses(name, tmp_path):
    shape, layers = WRAPPERS[name]
    trainer = trainer_of(train.load_layer(write_layers(tmp_path, shape, layers)), batch(0, shape)[0])
    assert losses_of(trainer, shape) == pytest.approx(IN_KERAS[name], **CLOSE)
    assert_exports(trainer, tmp_path / "out.onnx", [batch(0, shape)[0]])


def test_a_keras_batch_norm_keeps_its_statistics_while_it_is_frozen_or_predicts(tmp_path):
    layer, x = train.load_layer(write_layers(tmp_path, *KERAS["norms"])), batch(0, KERAS["norms"][0])[0]

    def moving(trainer):
        return {name.split("/")[0] for name in changed_by_a_step(trainer, x.shape[1:]) if "moving" in name}

    assert moving(trainer_of(layer, x, freeze=["first"])) == {"last"}
    assert moving(trainer_of(layer, x, only=["frozen_norm"])) == {"frozen_norm"}
    assert moving(trainer_of(layer.inference_mode(), x)) == set()


def in_training(layer, x):
    """What `layer` gives in a step of training."""

    def recorded(x, scope):
        scope.state("seen", x.shape, train.Init.constant(0))
        scope.set_state("seen", y := scope.apply("model", layer, x))
        return y * scope.weight("gain", [], train.Init.constant(1))

    trainer = trainer_of(recorded, x)
    np.testing.assert_array_equal(trainer.predict(x).numpy(), x)
    trainer.step(x, x)
    return weights_of(trainer)["seen"]


# By Keras' definitions, for an input of ones: the mean, the variance, and the axes along which one draw is shared.
NOISES = {
    "Dropout": ({"rate": 0.2}, 1, 0.25, ()),
    "Dropout of rows": ({"rate": 0.2, "noise_shape": [None, None, 1]}, 1, 0.25, (2,)),
    "SpatialDropout1D": ({"rate": 0.5}, 1, 1, (1,)),
    "GaussianDropout": ({"rate": 0.2}, 1, 0.25, ()),
    "GaussianNoise": ({"stddev": 0.5}, 1, 0.25, ()),
    "AlphaDropout": ({"rate": 0.2}, 0.703, 0.940, ()),
}


@pytest.mark.parametrize("name", NOISES)
def test_keras_noise_is_on_in_training_alone(name, tmp_path):
    (config, mean, variance, shared), x = NOISES[name], np.ones((400, 30, 30), np.float32)
    layer = train.load_layer(write_layers(tmp_path, x.shape[1:], [(name.split()[0], {"name": "n", **config}, {})]))
    y = in_training(layer, x)
    assert (y.mean(), y.var()) == pytest.approx((mean, variance), rel=0.04)
    assert tuple(axis for axis in range(3) if np.ptp(y, axis).max() == 0) == shared
    np.testing.assert_array_equal(in_training(layer.inference_mode(), x), x)


def test_keras_flips_half_of_the_images(tmp_path):
    x, flip = noise("x", 400, 2, 3, 1), ("RandomFlip", {"name": "flip", "mode": "horizontal"}, {})
    y = in_training(train.load_layer(write_layers(tmp_path, x.shape[1:], [flip])), x)
    kept, flipped = ((y == each).all((1, 2, 3)) for each in (x, x[:, :, ::-1]))
    assert (kept ^ flipped).all() and 0.4 < flipped.mean() < 0.6


def test_the_dropout_of_a_keras_recurrent_layer_is_on(tmp_path):
    shape, ((kind, config, weights), head) = KERAS["gru"]
    layer = train.load_layer(write_layers(tmp_path, shape, [(kind, config | {"dropout": 0.5}, weights), head]))
    trainer, (x, y) = trainer_of(layer, batch(0, shape)[0]), batch(0, shape)
    assert trainer.evaluate(train.Dataset(x, y)).loss == pytest.approx(IN_KERAS["gru"][0], **CLOSE)
    assert trainer.step(x, y).loss != pytest.approx(IN_KERAS["gru"][0], rel=1e-3)


def test_what_keras_would_train_otherwise_is_refused_and_still_runs(tmp_path):
    x = noise("x", 2, 4, 4, 3)
    write_layers(tmp_path, x.shape[1:], [("RandomZoom", {"name": "zoom"}, {}), dense("head", 3, 2)])
    with pytest.raises(tw.TensorweftError, match='a RandomZoom layer, at "zoom", is not supported'):
        trainer_of(train.load_layer(tmp_path), x)
    predicted = trainer_of(train.load_layer(tmp_path).inference_mode(), x).predict(x).numpy()
    np.testing.assert_allclose(predicted, x @ noise("head/kernel", 3, 2) + noise("head/bias", 2), atol=1e-6)
    write_layers(tmp_path, x.shape[1:], [dense("head", 3, 2, kernel_regularizer=setting("my>Own"))])
    np.testing.assert_allclose(tw.load(tmp_path, device="cpu").run({"x": x})["head"], predicted, atol=1e-6)
    with pytest.raises(tw.TensorweftError, match='the regulariser my>Own, at "head"'):
        trainer_of(train.load_layer(tmp_path), x)


def recurrent_model(op, state=None, expanded=False):
    """`state` names the zeros that it starts from, which are stored for the whole batch or `expanded` to it."""
    order = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}[op]
    weights = torch_weights(len(order))

    def gates(name):
        return np.concatenate([np.split(weights[f"cell.{name}_l0"], len(order))[gate] for gate in order])[None]

    stored = {"w": gates("weight_ih"), "r": gates("weight_hh"), "b": np.hstack([gates("bias_ih"), gates("bias_hh")])}
    stored |= {"head": weights["head.weight"], "bias": weights["head.bias"], "first": np.int64([0])}
    if state:
        stored[state] = np.zeros((1, 1 if expanded else BATCH, UNITS), np.float32)
    stored["sizes"] = np.int64([1, BATCH, UNITS])
    states = f", , {', '.join(['start' if expanded else state] * (2 if op == 'LSTM' else 1))}" if state else ""
    size = BATCH if state else "batch"
    text = f"""(float[{size}, time, {SEQUENCE[1]}] x) => (float[{size}, {TARGETS}] y) {{
        {f"start = Expand({state}, sizes)" * expanded}
        steps = Transpose<perm = [1, 0, 2]>(x)
        all, last = {op}<hidden_size = {UNITS}{", linear_before_reset = 1" * (op == "GRU")}>(steps, w, r, b{states})
        state = Squeeze(last, first)
        y = Gemm<transB = 1>(state, head, bias) }}"""
    return model_of(text, stored).SerializeToString()


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
@pytest.mark.parametrize(("state", "expanded"), [(None, False), ("val_16", False), ("val_16", True)])
def test_an_onnx_recurrent_layer_follows_pytorchs_losses(op, state, expanded):
    trainer = trainer_of(train.load_layer(recurrent_model(op, state, expanded)), batch(0, SEQUENCE)[0], only=[""])
    assert losses_of(trainer, SEQUENCE) == pytest.approx(IN_PYTORCH[op], **CLOSE)


def test_an_initial_state_with_a_parameters_name_learns():
    trainer = trainer_of(train.load_layer(recurrent_model("GRU", "h0", True)), batch(0, SEQUENCE)[0])
    assert "h0" in changed_by_a_step(trainer, SEQUENCE)


def test_a_checkpoint_in_which_a_constant_learned_opens_with_that_value(tmp_path):
    x, path = batch(0, SEQUENCE)[0], tmp_path / "checkpoint"
    layers = [train.load_layer(recurrent_model("LSTM", state)) for state in ["h0", "val_16"]]
    first, second = (trainer_of(layer, x, momentum=0.9) for layer in layers)
    losses_of(first, SEQUENCE)
    first.save(path)
    rewrite_checkpoint(path, lambda name: name.replace("h0", "val_16"))
    second.restore(path)
    assert weights_of(second)["val_16#2"].any()
    np.testing.assert_array_equal(second.predict(x).numpy(), first.predict(x).numpy())
    assert changed_by_a_step(second, SEQUENCE) == {"w", "r", "b", "head", "bias"}
    assert_exports(second, tmp_path / "out.onnx", [x])


def test_only_what_pytorch_records_as_parameters_or_folds_from_them_learns():
    text = """(float[batch, 2] x) => (float[batch, 2] y) {
        a = Add(x, table)  b = Mul(a, alias)  c = Add(b, sin)  d = Add(c, embedding)  y = Mul(d, gain) }"""
    model = model_of(text, {name: noise(name, 2) for name in ["table", "alias", "sin", "embedding", "gain"]})
    targets = {"gain": "PARAMETER", "places.weight": "PARAMETER", "table": "BUFFER", "causal": "BUFFER"}
    signature = "\n".join(f"input: {kind} target={name!r}" for name, kind in targets.items())
    helper.set_metadata_props(model.graph, {"pkg.torch.export.ExportedProgram.graph_signature": signature})
    for name, sources in {"alias": ["causal"], "sin": ["arange"], "embedding": ["arange", "places.weight"]}.items():
        value = model.graph.value_info.add(name=name)
        helper.set_metadata_props(value, {"pkg.onnxscript.optimizer.folded_from": str(sources)})
    layer, x = train.load_layer(model.SerializeToString()), batch(0, (2,))[0]
    assert changed_by_a_step(trainer_of(layer, x), (2,)) == {"gain", "places.embedding"}
    assert changed_by_a_step(trainer_of(layer, x, freeze=["places."]), (2,)) == {"gain"}


def test_the_bias_of_a_conv_with_one_filter_learns_where_it_is_added_afterwards():
    text = """(float[batch, 2, 2] x) => (float[batch, 2] y) {
        c = Conv(x, filter)  t = Transpose<perm = [0, 2, 1]>(c)  s = Add(t, shift)  y = Flatten(s) }"""
    model = model_of(text, {"filter": noise("f", 1, 2, 1), "shift": noise("s", 1)}).SerializeToString()
    assert changed_by_a_step(trainer_of(train.load_layer(model), batch(0, (2, 2))[0]), (2, 2)) == {"filter", "shift"}


def exported_by_pytorch(exporter):
    """Three linear layers, of which the second has a bias, named as that exporter does it."""
    text = """(float[batch, 3] x) => (float[batch, 2] y, float[batch, 4] z) {
        a = MatMul(x, w0)  b = MatMul(a, w1)  c = Add(bias, b)  z = Tanh(c)  y = MatMul(z, w2) }"""
    model = model_of(
        text, {"w0": noise("0", 3, 4), "w1": noise("1", 4, 4), "bias": noise("b", 4), "w2": noise("2", 4, 2)}
    )
    stem = "val_" if exporter == "dynamo" else "onnx::MatMul_"
    names = {f"w{number}": f"{stem}{number}" for number in range(3)} | {"bias": "body.fc.bias"}
    for weight in model.graph.initializer:
        weight.name = names[weight.name]
    paths = ["/body/stem/stem.0/MatMul", "/body/fc/MatMul", "/body/fc/Add", "/body/Tanh", "/head/MatMul"]
    for node, path, module in zip(model.graph.node, paths, ["body.stem.0", "body.fc", "body.fc", "body", "head"]):
        node.input[:] = [names.get(name, name) for name in node.input]
        if exporter == "script":
            node.name = path
        elif exporter == "dynamo":
            helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": str(["", module, "linear"])})
    return model.SerializeToString(), stem


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_weights_that_pytorch_numbered_are_frozen_with_their_modules(exporter, tmp_path):
    (model, stem), x = exported_by_pytorch(exporter), batch(0, (3,))[0]
    trainer = trainer_of(train.load_layer(model), x, freeze=["body."])
    assert list(trainer.weights()) == [f"body.stem.0.{stem}0", f"body.fc.{stem}1", "body.fc.bias", f"head.{stem}2"]
    assert changed_by_a_step(trainer, (3,)) == {f"head.{stem}2"}
    assert_exports(trainer, tmp_path / "out.onnx", [x])


def test_a_prefix_that_may_include_a_weight_without_a_name_is_refused_until_that_is_named():
    layer, x = train.load_layer(exported_by_pytorch("bare")[0]), batch(0, (3,))[0]
    with pytest.raises(tw.TensorweftError, match=r'whether "body." includes .*"onnx::MatMul_0", "onnx::MatMul_2"'):
        trainer_of(layer, x, freeze=["body."])
    trainer = trainer_of(layer, x, only=["", "onnx::MatMul_2"], freeze=["body.", "onnx::MatMul_0"])
    assert changed_by_a_step(trainer, (3,)) == {"onnx::MatMul_2"}


def layer_of_paths(weights):
    """A chain of nodes with these names, each of which reads one weight: a matrix if its name is a number."""
    nodes, stored = [], {}
    for at, (path, weight) in enumerate(weights.items()):
        is_matrix = isinstance(weight, int)
        name = f"onnx::MatMul_{weight}" if is_matrix else weight
        stored[name] = noise(name, 2, 2) if is_matrix else noise(name, 2)
        nodes.append(helper.make_node("MatMul" if is_matrix else "Mul", [f"v{at}", name], [f"v{at + 1}"], path))
    model = model_of(f"(float[batch, 2] v0) => (float[batch, 2] v{len(nodes)}) {{}}", stored)
    model.graph.node.extend(nodes)
    return train.load_layer(model.SerializeToString())


def learning(layer, **options):
    return changed_by_a_step(trainer_of(layer, batch(0, (2,))[0], **options), (2,))


def test_a_container_that_is_never_called_is_found_from_the_named_weights():
    paths = {"/h.0/norm/Mul": "transformer.h.0.norm.weight", "/h.0/mlp/mlp.0/MatMul": 0, "/head/Mul": "head.gain"}
    layer = layer_of_paths(paths | {"/head/fc/MatMul": 1})
    assert learning(layer, freeze=["transformer."]) == {"head.gain", "head.fc.onnx::MatMul_1"}
    assert learning(layer, only=["transformer.h.0.mlp."]) == {"transformer.h.0.mlp.0.onnx::MatMul_0"}


def test_a_weight_that_may_be_in_such_a_container_is_refused_until_it_is_named():
    layer = layer_of_paths({"/body/wte/Mul": "body.parts.wte.weight", "/body/proj/MatMul": 0, "/head/MatMul": 1})
    head, projection = "head.onnx::MatMul_1", "body.proj.onnx::MatMul_0"
    for options in [{"freeze": ["body.parts."]}, {"only": ["body.parts."]}, {"only": ["body."], "freeze": ["body.pa"]}]:
        with pytest.raises(tw.TensorweftError, match=rf'whether "body.pa.*" includes .*\["{projection}"\]'):
            learning(layer, **options)
    assert learning(layer, freeze=["body."]) == {head}
    assert learning(layer, freeze=["body.parts.", "body.proj."]) == {head}
    assert learning(layer, only=["", "body.proj."], freeze=["body.parts."]) == {head, projection}


def test_a_weight_that_may_be_of_a_modules_second_call_is_refused():
    layer = layer_of_paths({"/fc/MatMul": 0, "/fc_1/MatMul": 1, "/head/MatMul": 2})
    with pytest.raises(tw.TensorweftError, match=r'whether "fc." includes .*"fc_1.onnx::MatMul_1"'):
        learning(layer, freeze=["fc."])


def rewrite_checkpoint(path: Path, rename):
    """Leaves out the tensors for which `rename` gives None."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    old = json.loads(content[8:start])
    new, data = {"__metadata__": old.pop("__metadata__")}, b""
    for name, entry in old.items():
        if rename(name):
            part = content[start:][slice(*entry["data_offsets"])]
            new[rename(name)] = entry | {"data_offsets": [len(data), len(data) + len(part)]}
            data += part
    header = json.dumps(new).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def test_a_checkpoint_with_the_exporters_names_resumes_to_the_bit(tmp_path):
    layer, x, path = train.load_layer(exported_by_pytorch("script")[0]), batch(0, (3,))[0], tmp_path / "checkpoint"
    first, second = (trainer_of(train.Sequential(layer), x, momentum=0.9) for _ in range(2))
    losses_of(first, (3,))
    first.save(path)
    modules = ["body.stem.0.onnx", "body.fc.onnx", "head.onnx"]
    rewrite_checkpoint(path, lambda name: next((name.replace(m, "onnx") for m in modules if m in name), name))
    assert b"velocity/0.onnx::MatMul_1" in path.read_bytes()
    second.restore(path)
    assert losses_of(second, (3,)) == losses_of(first, (3,))


def test_a_checkpoint_from_before_a_keras_file_named_its_parameters_opens(tmp_path):
    (shape, layers), path = KERAS["norms"], tmp_path / "checkpoint"
    layer, x = train.load_layer(write_layers(tmp_path, shape, layers)), batch(0, shape)[0]
    first, second = trainer_of(layer, x, momentum=0.9, only=[""]), trainer_of(layer, x, momentum=0.9)
    losses_of(first, shape)
    first.save(path)
    untrained = {
        name: value for name, value in first_weights(layers).items() if "moving" in name or name == "conv/bias"
    }
    rewrite_checkpoint(path, lambda name: None if name.removeprefix("optimizer/velocity/") in untrained else name)
    second.restore(path)
    np.testing.assert_equal(weights_of(second), weights_of(first) | untrained)


def test_a_model_is_cut_at_an_inner_value_and_keeps_only_the_weights_before_it(tmp_path):
    layer, x = train.load_layer(exported_by_pytorch("script")[0]), batch(0, (3,))[0]
    assert layer.value_names() == ["y", "z", "a", "b", "c"]
    trainer = trainer_of(layer.cut("b"), x)
    assert len(trainer.weights()) == 2
    np.testing.assert_allclose(trainer.predict(x).numpy(), x @ noise("0", 3, 4) @ noise("1", 4, 4), atol=1e-6)
    assert_exports(trainer, tmp_path / "out.onnx", [x])
    with pytest.raises(tw.TensorweftError, match='has no value "d"'):
        layer.cut("d")


def test_a_keras_model_is_cut_at_the_output_of_a_layer(tmp_path):
    layers = [dense("hidden", 3, 2, activation="tanh"), norm("norm", 2), dense("head", 2, 2, kernel_regularizer=L2)]
    layer, (x, y) = train.load_layer(write_layers(tmp_path, (3,), layers)), batch(0, (3,))
    hidden = np.tanh(x @ noise("hidden/kernel", 3, 2) + noise("hidden/bias", 2))
    assert trainer_of(layer.cut("hidden"), x).step(x, y).loss == pytest.approx(((hidden - y) ** 2).mean(), **CLOSE)


def test_all_inputs_and_outputs_are_used_and_what_cannot_be_trained_is_cut_off():
    text = """(float[batch, 3] p, float[batch, 3] q) => (float[batch, 2] y, float[batch, 3] z, int64[2, n] found) {
        z = Sub(p, q)  y = MatMul(z, w)  found = NonZero(y) }"""
    layer = train.load_layer(model_of(text, {"w": noise("w", 3, 2)}).SerializeToString())
    p, q = noise("p", BATCH, 3), noise("q", BATCH, 3)

    def both(model):
        return lambda x, scope: tw.concat(model.forward_all([scope.input(1), x], scope), axis=1)

    found = trainer_of(both(layer.cut("z", "y")), [q, p]).predict([q, p]).numpy()
    np.testing.assert_allclose(found, np.hstack([p - q, (p - q) @ noise("w", 3, 2)]), atol=1e-6)
    with pytest.raises(tw.TensorweftError, match="NonZero.* has no gradient"):
        trainer_of(both(layer), [q, p])


def lora(x, scope):
    y = scope.input(1)
    down = scope.weight("down", [x.shape[-1], 2], train.Init.normal(0.5))
    return y + x @ down @ scope.weight("up", [2, y.shape[-1]], train.Init.constant(0))


def test_a_layer_on_an_inner_matmul_learns_as_a_change_of_its_weight(tmp_path):
    layer, x = train.load_layer(exported_by_pytorch("script")[0]), batch(0, (3,))[0]
    trainer = trainer_of(layer.attach("lora", "body.", lora), x, only=["lora."])
    losses_of(trainer, (3,))
    weights = weights_of(trainer)

    def merged(name):
        assert np.abs(weights[f"lora.{name}.up"]).min() > 0
        return weights[name] + weights[f"lora.{name}.down"] @ weights[f"lora.{name}.up"]

    hidden = x @ merged("body.stem.0.onnx::MatMul_0") @ merged("body.fc.onnx::MatMul_1") + noise("b", 4)
    np.testing.assert_allclose(trainer.predict(x).numpy(), np.tanh(hidden) @ noise("2", 4, 2), atol=1e-6)
    assert_exports(trainer, tmp_path / "out.onnx", [x])
    with pytest.raises(tw.TensorweftError, match='no matmul by a weight whose name contains "query"'):
        trainer_of(layer.attach("lora", "query", lora), x)
    with pytest.raises(tw.TensorweftError, match=r"gives \[6, 4\], and its matmul gives \[6, 2\]"):
        trainer_of(layer.attach("lora", "head", lambda x: x), x)


@pytest.mark.full
def test_the_recorded_steps_are_those_of_keras_whose_own_files_train_the_same(tmp_path):
    found = json.loads(output_of(CACHE / "tensorflow-venv/bin/python", HERE / "keras_steps.py", tmp_path))
    assert found == {name: pytest.approx(values, **CLOSE) for name, values in IN_KERAS.items()}
    for name, shape in ({name: shape for name, (shape, _) in KERAS.items()} | {"functional": SEQUENCE}).items():
        assert_trains_as_keras(name, tmp_path / f"{name}.keras", shape)
    assert_trains_as_keras("states", tmp_path / "states.keras", SEQUENCE)
    for name, (shape, _) in WRAPPERS.items():
        trainer = trainer_of(train.load_layer(tmp_path / f"{name}.keras"), batch(0, shape)[0])
        assert losses_of(trainer, shape) == pytest.approx(IN_KERAS[name], **CLOSE)
    saved = trainer_of(train.load_layer(tmp_path / "masked_lstm"), batch(0, SEQUENCE)[0])
    assert losses_of(saved, SEQUENCE) == pytest.approx(IN_KERAS["masked_lstm"], **CLOSE)
    assert_exports(saved, tmp_path / "saved.onnx", [batch(0, SEQUENCE)[0]])


@pytest.mark.full
def test_the_recorded_steps_are_those_of_pytorch_whose_own_exports_are_frozen_by_module(tmp_path):
    found = json.loads(output_of(CACHE / "export-venv/bin/python", HERE / "pytorch_steps.py", tmp_path))
    assert found == {name: pytest.approx(values, **CLOSE) for name, values in IN_PYTORCH.items()}
    for dynamo in [False, True]:
        layer, x = train.load_layer(tmp_path / f"dynamo_{dynamo}.onnx"), batch(0, SEQUENCE)[0]
        (head,) = changed_by_a_step(trainer_of(layer, x, freeze=["body."]), SEQUENCE)
        assert head.startswith("head.")
        for module, count in {"body.stem.0.0.": 2, "body.layers.1.": 1, "body.block.norm2.": 2}.items():
            assert len(changed_by_a_step(trainer_of(layer, x, only=[module]), SEQUENCE)) == count
    layer = train.load_layer(tmp_path / "tables_True.onnx")
    assert losses_of(trainer_of(layer, x), SEQUENCE) == pytest.approx(IN_PYTORCH["tables"], **CLOSE)
    assert changed_by_a_step(trainer_of(layer, x, freeze=["body."]), SEQUENCE) == {"head.weight", "head.bias"}
    with pytest.raises(tw.TensorweftError, match=r'whether "body." includes .*"cell.onnx::GRU'):
        trainer_of(train.load_layer(tmp_path / "tables_False.onnx"), x, freeze=["body."])
