"""Models for the npm package's tests, with what ONNX Runtime computes for them.

    python make_web_fixtures.py FOLDER [MODEL_FOLDER...]

Each gets FOLDER/NAME/model.onnx and cases.json. A MODEL_FOLDER is one that make_models.py built.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf_files
import language_models
import numpy as np
import onnx
import onnxruntime as ort
import side_file_cases
from cases import written
from huggingface_hub import hf_hub_download
from manual import small_resnet
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

Feed = dict[str, NDArray[Any]]

MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A man is playing a guitar on stage.", "Rain fell.", "It snowed all night."]
DTYPES = {"float32": "f32", "float64": "f64", "int64": "i64"}
MARKUP = "<img src=x onerror=document.title='markup'>"
RNG = np.random.default_rng(1)


def write_cases(folder: Path, feeds: list[Feed], rtol: float = 1e-3, atol: float = 1e-5) -> None:
    def described(arrays: Feed) -> dict[str, Any]:
        return {
            name: {"dtype": DTYPES[array.dtype.name], "shape": array.shape, "data": array.ravel().tolist()}
            for name, array in arrays.items()
        }

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_outputs()]
    cases = [{"inputs": described(f), "outputs": described(dict(zip(names, session.run(None, f))))} for f in feeds]
    (folder / "cases.json").write_text(json.dumps({"rtol": rtol, "atol": atol, "cases": cases}))


def save(folder: Path, graph: onnx.GraphProto, external: str | None = None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    if external:
        (folder / external).unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=bool(external), location=external, size_threshold=0)
    return folder


def link(folder: Path, name: str, target: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(target.resolve())


def layer(x: str = "x", y: str = "y") -> onnx.GraphProto:
    """A dense layer and a norm over [batch, tokens, 8]. Its first output can be its next input."""
    shapes = {"w": (8, 8), "b": (8,), "scale": (8,)}
    weights = [numpy_helper.from_array(RNG.normal(size=shape).astype(np.float32), n) for n, shape in shapes.items()]
    nodes = [
        helper.make_node("MatMul", [x, "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["active"]),
        helper.make_node("LayerNormalization", ["active", "scale"], [y]),
        helper.make_node("ReduceMean", [y], ["mean"], axes=[1], keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", "tokens", 8])]
    outputs = [
        helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", "tokens", 8]),
        helper.make_tensor_value_info("mean", TensorProto.FLOAT, ["batch", 8]),
    ]
    return helper.make_graph(nodes, "layer", inputs, outputs, weights)


def one_op(op: str, dtype: int) -> onnx.GraphProto:
    x, y = (helper.make_tensor_value_info(name, dtype, [3]) for name in "xy")
    return helper.make_graph([helper.make_node(op, ["x"], ["y"], "only")], op, [x], [y])


def minilm(folder: Path) -> None:
    for file in ["onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]:
        link(folder, Path(file).name, Path(hf_hub_download(MINILM, file)))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batches = [tokenizer.encode_batch(TEXTS[:1]), tokenizer.encode_batch(TEXTS[1:])]
    feeds = [{n: np.array([getattr(t, f) for t in batch], np.int64) for n, f in fields.items()} for batch in batches]
    write_cases(folder, feeds, atol=1e-4)


def pipelines(root: Path) -> None:
    """Laid out as the hub serves them. What transformers gives for them is in pipelines.json and side_files.json."""
    side_files = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    whisper = ["generation_config.json", "preprocessor_config.json"]
    whisper += [f"onnx/{name}.onnx" for name in ("encoder_model", "decoder_model_merged")]
    checkpoint = {"sentence-transformers/all-MiniLM-L6-v2": ["model.safetensors"]}
    repositories = {MINILM: ["onnx/model.onnx"], "Xenova/whisper-tiny": whisper} | checkpoint
    for repository, files in repositories.items():
        for file in side_files + files:
            path = root / "hub" / repository / "resolve/main" / file
            link(path.parent, path.name, Path(hf_hub_download(repository, file)))

    # Its features are the digest of its input.
    shape = json.loads(Path(__file__).with_name("side_files.json").read_text())["old CLIP"]["shape"]
    text = f"""(float[n, {", ".join(map(str, shape))}] pixel_values) => (float[n, 2] y) {{
        x = Flatten(pixel_values) y = MatMul(x, w) }}"""
    weights = np.float32(side_file_cases.projections(int(np.prod(shape))).T)
    (root / "digest").mkdir(exist_ok=True)
    onnx.save(written(text, w=weights).model, root / "digest/model.onnx")
    side_file_cases.write_json(root / "digest", side_file_cases.PROCESSORS["old CLIP"])
    side_file_cases.picture().save(root / "digest/noise.png")


def gguf_models(folder: Path) -> None:
    """What llama.cpp gives for the variants is in gguf.json."""
    folder.mkdir(exist_ok=True)
    gguf_files.write(folder / "llama.gguf", split=12)
    gguf_files.write(folder / "gemma3.gguf", "gemma3")
    for name in gguf_files.HALVES:
        for suffix, widened in [("", False), ("-widened", True)]:
            gguf_files.write(folder / f"{name}{suffix}.gguf", "qwen3", name, name, widened=widened, layers=1)
    (folder / "cases.json").write_text(
        json.dumps({"tokens": gguf_files.TOKENS, "texts": gguf_files.TEXTS, "formats": list(gguf_files.HALVES)})
    )


def exported(folder: Path, source: Path) -> None:
    link(folder, "model.onnx", source / "model.onnx")
    info = json.loads((source / "source.json").read_text())
    if "derived_from" in info:
        info = json.loads((source.with_name(info["derived_from"]) / "source.json").read_text())
    if "greedy_ids" in info:
        prompt = Tokenizer.from_file(str(source / "tokenizer.json")).encode(info["prompt"]).ids
        (folder / "cases.json").write_text(json.dumps({"prompt": prompt, "tokens": info["greedy_ids"]}))
        return
    data_sets = [map(onnx.load_tensor, sorted(path.glob("input_*.pb"))) for path in sorted(source.glob("test_data_*"))]
    feeds = [{tensor.name: numpy_helper.to_array(tensor) for tensor in tensors} for tensors in data_sets]
    write_cases(folder, feeds, **json.loads((source / "data.json").read_text()))


def chain_without_data(path: Path, count: int) -> None:
    """Matmuls by `count` weights of 64 MiB, twelve to a file. The tests make up those files."""
    side = 4096
    weights = []
    for number in range(count):
        weight = TensorProto(name=f"w{number}", data_type=TensorProto.FLOAT, dims=[side, side])
        weight.data_location = TensorProto.EXTERNAL
        for key, value in {"location": f"{number // 12}.bin", "offset": number % 12 * side * side * 4}.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
    names = ["x", *(f"h{number}" for number in range(1, count)), "y"]
    nodes = [helper.make_node("MatMul", [names[at], f"w{at}"], [names[at + 1]]) for at in range(count)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, side]) for name in "xy")
    model = helper.make_model(helper.make_graph(nodes, "chain", [x], [y], weights), ir_version=9)
    model.opset_import[0].version = 17
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())


def rounded_layer(folder: Path) -> None:
    """Its inputs and outputs are f32, and it computes in f16."""
    values = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16)
    nodes = [
        helper.make_node("Cast", ["x"], ["narrow"], to=TensorProto.FLOAT16),
        helper.make_node("MatMul", ["narrow", "w"], ["product"]),
        helper.make_node("Sin", ["product"], ["sine"]),
        helper.make_node("Cast", ["sine"], ["y"], to=TensorProto.FLOAT),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 64]) for name in "xy")
    save(folder, helper.make_graph(nodes, "rounded", [x], [y], [numpy_helper.from_array(values, "w")]))


def main(root: Path, sources: list[Path]) -> None:
    xs = [RNG.normal(size=shape).astype(np.float32) for shape in [(1, 5, 8), (3, 2, 8)]]
    write_cases(save(root / "layer", layer()), [{"x": x} for x in xs])
    write_cases(save(root / "external", layer(), external="weights 100%.bin"), [{"x": x} for x in xs])
    write_cases(save(root / "markup", layer(MARKUP, "__proto__")), [{MARKUP: xs[0]}])
    rounded_layer(root / "rounded")
    for count in 16, 36, 80:
        chain_without_data(root / f"big/{count}.onnx", count)
    write_cases(save(root / "doubles", one_op("Sqrt", TensorProto.DOUBLE)), [{"x": np.array([2.0, 3.0, 1e-300])}])
    save(root / "random", one_op("RandomUniformLike", TensorProto.FLOAT))
    save(root / "unsupported", one_op("NoSuchOp", TensorProto.FLOAT))
    text = "(seq(float[n]) parts, optional(float[1]) x) => (seq(float[n]) rest, bool given, float8e5m2[1] last) {"
    text += (
        "rest = SequenceErase(parts) given = OptionalHasElement(x) y = SequenceAt(parts, end) last = Cast<to = 19>(y) }"
    )
    (root / "lists").mkdir(exist_ok=True)
    onnx.save(written(text, end=-1).model, root / "lists/model.onnx")
    text = """(int64 trips) => (float y) { y = Loop(trips, "", one) <body = body (int64 i, bool go, float a)
        => (bool on, float b) { on = Identity(go) b = Neg(a) }> }"""
    (root / "loop").mkdir(exist_ok=True)
    onnx.save(written(text, one=np.float32(1)).model, root / "loop/model.onnx")
    expected = small_resnet(root / "readme")
    (root / "readme/cases.json").write_text(json.dumps({"class": expected}))
    answer = {"prompt": [5, 9, 33], "tokens": language_models.greedy("joined", [5, 9, 33], 24)}
    (language_models.save(root / "decoder", "joined") / "cases.json").write_text(json.dumps(answer))
    minilm(root / "minilm")
    pipelines(root)
    gguf_models(root / "gguf")
    for source in sources:
        exported(root / source.name, source)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(folder) for folder in sys.argv[2:]])
