"""`weft run` reads side files as transformers does. The models give their inputs back."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import side_file_cases as cases
import tensorweft
from cases import written
from onnx import TensorProto, helper
from test_real_models import MODELS
from tiny_checkpoints import WORDS

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "side_files.json").read_text())
TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids", "position_ids"]


def save_model(folder, names, dtype, shape, op="Identity"):
    inputs, outputs = ([helper.make_tensor_value_info(n + end, dtype, shape) for n in names] for end in ("", "_out"))
    graph = helper.make_graph([helper.make_node(op, [n], [f"{n}_out"]) for n in names], "echo", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")


def seen(weft, folder, *flags):
    weft("run", folder, *flags, "--device", "cpu", "--output", folder / "out.npz")
    return {name.removesuffix("_out"): values for name, values in np.load(folder / "out.npz").items()}


def with_picture(folder, files):
    save_model(folder, ["pixel_values"], TensorProto.FLOAT, ["n", 3, "h", "w"])
    cases.write_json(folder, files)
    cases.picture().save(folder / "noise.png")
    return ["--input", folder / "noise.png"]


@pytest.mark.parametrize("case", cases.PROCESSORS)
def test_image_processor(weft, tmp_path, case):
    found = cases.digest(seen(weft, tmp_path, *with_picture(tmp_path, cases.PROCESSORS[case]))["pixel_values"])
    assert found["shape"] == RECORDED[case]["shape"]
    assert found["projections"] == pytest.approx(RECORDED[case]["projections"], abs=1e-4)


@pytest.mark.parametrize(
    "files, named",
    [
        (cases.processor("Qwen2VL"), "Qwen2VLImageProcessor"),
        (cases.processor("Donut", do_align_long_axis=True), "do_align_long_axis"),
        (cases.processor("ViT", resample=4), "resample"),
    ],
)
def test_what_is_not_carried_out_is_refused_by_name(tmp_path, files, named):
    command = [os.environ["WEFT"], "run", tmp_path, *with_picture(tmp_path, files)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and named in done.stderr


@pytest.mark.parametrize("case", cases.TOKENIZERS)
def test_tokenizer(weft, tmp_path, case):
    save_model(tmp_path, TOKEN_INPUTS, TensorProto.INT64, ["n", "t"])
    cases.write_tokenizer(tmp_path, case)
    repository, *_, pairs = cases.TOKENIZERS[case]
    flags = [f"--text={text}" for text in cases.TEXTS] + [f"--text-pair={text}" for text in pairs or []]
    found = seen(weft, tmp_path, *flags)
    assert {name: found[name].tolist() for name in RECORDED[case]} == RECORDED[case]
    first = 2 if repository == cases.ROBERTA else 0
    for positions, mask in zip(found["position_ids"], found["attention_mask"]):
        assert positions[mask == 1].tolist() == list(range(first, first + mask.sum()))


@pytest.mark.parametrize(
    "op, config, expected",
    [
        ("Sigmoid", {"problem_type": "multi_label_classification"}, 0.75),
        ("Identity", {"problem_type": "multi_label_classification"}, 0.75),
        ("Identity", {"function_to_apply": "sigmoid"}, 0.75),
        ("Identity", {}, 0.9),
    ],
)
def test_an_activation_is_applied_once(weft, tmp_path, op, config, expected):
    save_model(tmp_path, ["x"], TensorProto.FLOAT, ["n", 2], op)
    cases.write_json(tmp_path, {"config.json": {"id2label": {"0": "no", "1": "yes"}, **config}})
    np.save(tmp_path / "x.npy", np.log(np.float32([[1 / 3, 3]])))
    best = weft("run", tmp_path, "--input", tmp_path / "x.npy", "--device", "cpu")["labels"]["top"][0][0]
    assert (best["label"], best["probability"]) == ("yes", pytest.approx(expected))


def test_sentences_are_cut_and_pooled_as_their_modules_say(weft, tmp_path):
    table = np.random.default_rng(0).normal(size=(len(WORDS), 8)).astype(np.float32)
    # Each token's vector is the sum of its own and those after it, so the first has all that the model saw.
    text = """(int64[n, t] input_ids) => (float[n, t, 8] last_hidden_state) {
        own = Gather(table, input_ids) last_hidden_state = CumSum<reverse = 1>(own, axis) }"""
    onnx.save(written(text, table=table, axis=1).model, tmp_path / "model.onnx")
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "config.json": {"model_type": "bert"},
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules],
        "sentence_bert_config.json": {"max_seq_length": 4},
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    }
    cases.write_json(tmp_path, files)
    texts = ["very good film", "the bad cafe"]
    kept = [["[CLS]", *text.split()[:2], "[SEP]"] for text in texts]
    first, second = expected = [table[[WORDS.index(word) for word in words]].sum(0) for words in kept]
    report = weft("run", tmp_path, "--text", texts[0], "--text", texts[1], "--device", "cpu")
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert report["similarity"]["cosine"][0][1] == pytest.approx(cosine, abs=1e-6)
    np.testing.assert_allclose(tensorweft.pipeline("sentence-embedding", tmp_path, "cpu")(texts), expected, atol=1e-6)


@pytest.mark.full
def test_the_record_is_that_of_transformers():
    command = [MODELS.parent / "export-venv/bin/python", HERE / "side_file_cases.py"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for case, recorded in RECORDED.items():
        close = {"projections": pytest.approx(recorded["projections"], abs=1e-5)} if "shape" in recorded else {}
        assert found[case] == recorded | close
