"""What pipelines.py times, as each library is asked for it."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SAMPLES = Path(__file__).parents[1] / "tests/python/samples"
CAT, SPEECH = str(SAMPLES / "cat.png"), SAMPLES / "speech.wav"
CHAT_MODEL, SPEECH_TASK = "HuggingFaceTB/SmolLM2-135M-Instruct", "automatic-speech-recognition"

SENTENCE = "Angela Merkel flew from Berlin to New York on Tuesday, where the central bank had raised its rates again. "
# From 4 words to 130, most of them short, in no order.
LENGTHS = np.random.default_rng(0).lognormal(3.0, 0.9, 64).clip(4, 130).astype(int)
TEXTS = [" ".join((SENTENCE * 8).split()[:length]) for length in LENGTHS]
QUESTION = [{"role": "user", "content": "Why is the sky blue?"}]
GREEDY = {"do_sample": False, "min_new_tokens": 32, "max_new_tokens": 32}
ONE_BEAM = {"generate_kwargs": {"num_beams": 1, "language": "en"}}

# By task: the model, the inputs and the options.
TASKS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "sentence-embedding": ("sentence-transformers/all-MiniLM-L6-v2", TEXTS, {}),
    "feature-extraction": ("sentence-transformers/all-MiniLM-L6-v2", SENTENCE, {}),
    "text-classification": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS[:8], {}),
    "token-classification": ("dslim/bert-base-NER", SENTENCE, {"aggregation_strategy": "simple"}),
    "zero-shot-classification": (
        "cross-encoder/nli-MiniLM2-L6-H768",
        SENTENCE,
        {"candidate_labels": ["money", "travel", "sport", "pets"]},
    ),
    "fill-mask": ("distilbert/distilbert-base-uncased", "Paris is the [MASK] of France.", {}),
    "text-generation": (CHAT_MODEL, QUESTION, GREEDY),
    "text2text-generation": ("google-t5/t5-small", f"translate English to German: {SENTENCE}", {"num_beams": 1}),
    "image-classification": ("microsoft/resnet-50", CAT, {}),
    "image-feature-extraction": ("facebook/dinov2-small", CAT, {"pool": True}),
    "object-detection": ("facebook/detr-resnet-50", CAT, {}),
    SPEECH_TASK: ("openai/whisper-tiny", None, ONE_BEAM),
}
# Each does one task.
SPECIALISTS = {"fastembed": "sentence-embedding", "faster-whisper": SPEECH_TASK}


def task_call(library: str, task: str, threads: int) -> Callable[[], Any]:
    model, inputs, options = TASKS[task]
    if task == SPEECH_TASK:
        # transformers would need ffmpeg to read the file.
        inputs = np.frombuffer(SPEECH.read_bytes().partition(b"data")[2][4:], "<i2") / np.float32(32768)
    if library == "tensorweft":
        import tensorweft

        pipeline: Any = tensorweft.pipeline(task, model, "cpu")
    elif library == "fastembed":
        pipeline = fastembed_pipeline(model, threads)
    elif library == "faster-whisper":
        pipeline = faster_whisper_pipeline(model, threads)
    else:
        pipeline = transformers_pipeline(task, model)
    return lambda: pipeline(inputs, **options)


def transformers_pipeline(task: str, model: str) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    if task == "sentence-embedding":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(model, device="cpu").encode
    if task != "text2text-generation":
        return transformers.pipeline(task, model, dtype=torch.float32, device="cpu")

    # Transformers 5 has no pipeline for this task.
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(model)

    def generate(text: str, **options: Any) -> Any:
        (tokens,) = network.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=256, **options)
        return [{"generated_text": tokenizer.decode(tokens, skip_special_tokens=True)}]

    return generate


def fastembed_pipeline(model: str, threads: int) -> Any:
    """On the f32 export of the same weights, in batches of sentence-transformers' size."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    export = f"Xenova/{model.partition('/')[2]}"
    TextEmbedding.add_custom_model(export, PoolingType.MEAN, True, ModelSource(hf=export), dim=384)
    embedder = TextEmbedding(export, threads=threads)
    embedder.model.tokenizer.enable_truncation(256)
    embedder.model.tokenizer.enable_padding()
    return lambda texts: np.stack(list(embedder.embed(texts, batch_size=32)))


def faster_whisper_pipeline(model: str, threads: int) -> Any:
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    with tempfile.TemporaryDirectory() as folder:
        TransformersConverter(model, copy_files=["tokenizer.json"]).convert(folder, force=True)
        whisper = WhisperModel(folder, "cpu", compute_type="float32", cpu_threads=threads)

    def transcribe(samples: Any, **_: Any) -> Any:
        segments, _info = whisper.transcribe(samples, "en", beam_size=1, temperature=0, without_timestamps=True)
        return {"text": "".join(segment.text for segment in segments)}

    return transcribe


def lora_step(library: str) -> Callable[[], float]:
    """AdamW on rank 8 of the queries and values, over 4 texts of 128 tokens. Both compute in f32."""
    ids = np.random.default_rng(0).integers(100, 40000, (4, 128))
    if library == "tensorweft":
        from tensorweft.train import Lora, Loss, Optimizer, Pretrained, Trainer

        model, inputs = Pretrained(f"hf:{CHAT_MODEL}/model.safetensors", lora=Lora(8)), [ids, np.ones_like(ids)]
        trainer = Trainer(model, inputs, loss=Loss.next_token(), optimizer=Optimizer.adamw(1e-4), device="cpu")
        return lambda: trainer.step(inputs, ids).loss

    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    network, tokens = get_peft_model(base, LoraConfig(r=8)).train(), torch.from_numpy(ids)
    optimizer = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], 1e-4)

    def step() -> float:
        loss = network(input_ids=tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step
