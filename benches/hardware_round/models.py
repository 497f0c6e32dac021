"""Real architectures with seeded weights, exported in the ONNX test-data layout with their expected outputs."""

import importlib
import inspect
import json
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
import transformers

from .exporting import export_named

# The batch of each set of inputs. CUDA and ROCm record a graph at the second run, and replay it after that.
BATCHES = [1, 1, 1, 2]
SIDE, QUICK_SIDE = 224, 64
# Allowed error of a model's output, as a share of its largest element: in f32, and in f16 or int8.
EXACT, ROUNDED = 1e-4, 3e-2


class FirstOutput(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """A model that takes its inputs by position and gives one tensor."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        if isinstance(self.model, transformers.PreTrainedModel):
            return self.model(**dict(zip(self.names, inputs)))[0]
        return self.model(*inputs)


def seeded_inputs(name: str, quick: bool, batch: int) -> dict[str, Any]:
    side, tokens = (QUICK_SIDE, 16) if quick else (SIDE, 128)
    if name != "minilm":
        return {"pixel_values": torch.randn(batch, 3, side, side)}
    mask = (torch.arange(tokens) < tokens - 3).long().repeat(batch, 1)
    return {"input_ids": torch.randint(30_000, (batch, tokens)), "attention_mask": mask}


def seeded_model(name: str, quick: bool) -> FirstOutput:
    torch.manual_seed(0)
    inputs = seeded_inputs(name, quick, 4)
    if name == "resnet50":
        model = timm.create_model("resnet50", pretrained=False)
    elif name == "vit":
        side = inputs["pixel_values"].shape[-1]
        config = transformers.ViTConfig(image_size=side, num_hidden_layers=1 if quick else 12, num_labels=1000)
        model = transformers.ViTForImageClassification(config)
    else:
        config = transformers.BertConfig(hidden_size=384, num_hidden_layers=2 if quick else 6, intermediate_size=1536)
        model = transformers.BertModel(config, add_pooling_layer=False)
    # Biases and some scales start at zero, which would hide a fault in them or in the branch that they end.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    if name == "resnet50":
        torch.optim.swa_utils.update_bn([inputs["pixel_values"]], model)
    wrapped: FirstOutput = FirstOutput(model, list(inputs)).eval()
    return wrapped


def rounded(tensor: Any, dtype: Any) -> Any:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def export(name: str, dtype: Any, folder: Path, quick: bool, batches: Sequence[int] = BATCHES) -> None:
    """The expected outputs are PyTorch's own, on the CPU and in f32."""
    model, peaks = seeded_model(name, quick), []
    for number, batch in enumerate(batches):
        inputs = [rounded(tensor, dtype) for tensor in seeded_inputs(name, quick, batch).values()]
        expected = model(*(rounded(tensor, torch.float32) for tensor in inputs)).to(dtype)
        peaks.append(float(expected.abs().max()))
        files = {f"input_{at}": named for at, named in enumerate(zip(model.names, inputs))}
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for file, (port, tensor) in (files | {"output_0": ("output", expected)}).items():
            onnx.save_tensor(onnx.numpy_helper.from_array(tensor.numpy(), port), data_set / f"{file}.pb")
    tolerance = EXACT if dtype == torch.float32 else ROUNDED
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": tolerance * min(peaks)}))

    ports = {"input_names": model.names, "output_names": ["output"]}
    write = partial(torch.onnx.export, model.to(dtype), tuple(inputs), str(folder / "model.onnx"), **ports)
    # The tracing exporter is the quicker and needs no onnxscript, but it mixes up the dtypes of attention in f16.
    if dtype == torch.float32:
        tracing = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
        try:
            write(opset_version=17, dynamic_axes={port: {0: "batch"} for port in [*model.names, "output"]}, **tracing)
            return
        except Exception:
            traceback.print_exc()
    shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),)
    write(dynamo=True, opset_version=18, external_data=False, dynamic_shapes=shapes, verbose=False)


def real_recipes() -> Any:
    """The module that makes the tests' real models, whose recipes serve for seeded ones too."""
    sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/python"))
    return importlib.import_module("make_models")


def resnet50_qdq(folder: Path, quick: bool) -> None:
    base = "resnet50"
    if quick:
        # Only over a full image does the last pool average out the noise of rounding, in ONNX Runtime too.
        base = "resnet50_full_size"
        folder.with_name(base).mkdir()
        export("resnet50", torch.float32, folder.with_name(base), quick=False, batches=BATCHES[:1])
    recipes = real_recipes()
    recipes.derived(base, ("seeded", ""), recipes.to_qdq, ROUNDED, folder)


def minilm_int8(folder: Path, _: bool) -> None:
    from onnxruntime.quantization import quantize_dynamic

    real_recipes().derived("minilm", ("seeded", ""), quantize_dynamic, ROUNDED, folder)


def smollm2_q4(folder: Path, quick: bool) -> None:
    """SmolLM2's layers, but few of them, with a vocabulary of made-up words. The answer is ONNX Runtime's."""
    import numpy as np
    from tokenizers import Tokenizer, models, pre_tokenizers

    recipes = real_recipes()
    weights, exported = folder.with_name("smollm2_weights"), folder.with_name("smollm2")
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(1024)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(weights)
    torch.manual_seed(0)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    layers = 1 if quick else 4
    config = transformers.LlamaConfig(vocab_size=1024, num_hidden_layers=layers, eos_token_id=None, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(weights)

    prompt = [7 * number for number in range(6 if quick else 40)]
    text = " ".join(f"w{token}" for token in prompt)
    exported.mkdir()
    recipes.decoder((str(weights), "main"), text, exported, 3)
    recipes.derived("smollm2", ("seeded", ""), recipes.to_q4, ROUNDED, folder)

    session, tokens = recipes.Case(folder).session, list(prompt)
    empty_cache = {port.name: np.zeros((1, 3, 0, 64), np.float32) for port in session.get_inputs()[3:]}
    for _ in range(4 if quick else 16):
        ids = np.array([tokens])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(len(tokens))[None]}
        tokens.append(int(session.run(["logits"], feed | empty_cache)[0][0, -1].argmax()))
    answer = [f"w{token}" for token in tokens[len(prompt) :]]
    (folder / "answer.json").write_text(json.dumps({"prompt": text, "text": " ".join(answer), "tokens": len(answer)}))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    floats = {name: partial(export, name, torch.float32) for name in ("resnet50", "minilm", "vit")}
    halves = {f"{name}_f16": partial(export, name, torch.float16) for name in ("resnet50", "minilm")}
    export_named(
        {**floats, **halves, "resnet50_qdq": resnet50_qdq, "minilm_int8": minilm_int8, "smollm2_q4": smollm2_q4}
    )
