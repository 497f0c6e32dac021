"""Calls of pipelines. Run with PyTorch, it prints what transformers gives for them, which is pipelines.json."""

import json
import sys
import wave
from functools import lru_cache
from pathlib import Path

import numpy as np

SAMPLES = Path(__file__).with_name("samples")
CAT = str(SAMPLES / "cat.png")
with wave.open(str(SAMPLES / "speech.wav")) as recording:
    SPEECH = np.frombuffer(recording.readframes(recording.getnframes()), "<i2") / np.float32(32768)
# Over 30 seconds, with pauses that differ, so that a window ends within a sentence.
LONG_SPEECH = np.concatenate([np.pad(SPEECH, (0, 16000 * pause)) for pause in (2, 3, 2, 1, 3, 0)])

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT, NER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER"
MASKED, NLI = "distilbert/distilbert-base-uncased", "cross-encoder/nli-MiniLM2-L6-H768"
GPT2, CHAT, T5 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
RESNET, VIT, DINO, DETR = (
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/detr-resnet-50",
)
WHISPER, WAV2VEC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
ASR = "automatic-speech-recognition"

TEXTS = ["A cat sleeps.", "The central bank raised interest rates on Tuesday. " * 6, "Ünïcödé 猫, twice!", "No."]
PAIR = {"text": "How many people live in Berlin?", "text_pair": "Berlin has 3.5 million inhabitants."}
NAMES = "Zoë Wolfeschlegel of Acme Corporation flew from São Paulo to New York 🚀 with Angela Merkel."
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"do_sample": False, "max_new_tokens": 12}
TRANSLATE = ["translate English to German: The house is wonderful.", "translate English to French: Thank you."]

# The task, the model, the inputs and the options. The quick tier runs the first few.
QUICK = {
    "embeddings": ("sentence-embedding", EMBEDDER, TEXTS, {}),
    "one embedding": ("sentence-embedding", EMBEDDER, "word " * 400, {}),
    "features": ("feature-extraction", EMBEDDER, TEXTS[::3], {}),
    "reranking": ("text-classification", RERANKER, [PAIR, PAIR | {"text_pair": "No."}], {"function_to_apply": "none"}),
    "one pair": ("text-classification", RERANKER, PAIR, {}),
    "chat": ("text-generation", CHAT, QUESTION, GREEDY),
    "open chat": ("text-generation", CHAT, [*QUESTION, {"role": "assistant", "content": "Well, it"}], GREEDY),
    "picture": ("image-classification", RESNET, CAT, {}),
    "speech": (ASR, WHISPER, SPEECH, {"return_timestamps": True, "return_language": True}),
}
# One for each of texts, pictures and sound, as the interfaces that take files and JSON are given them.
FROM_FILES = {name: QUICK[name] for name in ("reranking", "picture")}
FROM_FILES["speech"] = (ASR, WHISPER, str(SAMPLES / "speech.wav"), QUICK["speech"][3])
CASES = QUICK | {
    "sentiment": ("sentiment-analysis", SENTIMENT, "I love it.", {}),
    "all labels": ("text-classification", SENTIMENT, TEXTS, {"top_k": None}),
    "truncated": ("text-classification", SENTIMENT, "dull " * 600, {"truncation": True, "top_k": 1}),
    "tokens": ("ner", NER, NAMES, {}),
    **{
        f"entities, {way}": ("token-classification", NER, [NAMES, "Hello."], {"aggregation_strategy": way})
        for way in ("simple", "first", "average", "max")
    },
    "stride": ("ner", NER, "so it goes " * 165 + NAMES, {"aggregation_strategy": "simple", "stride": 16}),
    "zero-shot": ("zero-shot-classification", NLI, TEXTS[:2], {"candidate_labels": ["money", "pets", "sport"]}),
    "multi-label": ("zero-shot-classification", NLI, TEXTS[0], {"candidate_labels": "pets, rest", "multi_label": True}),
    "mask": ("fill-mask", MASKED, "Paris is the [MASK] of France, isn't it?", {}),
    "masks": ("fill-mask", MASKED, ["A [MASK] of [MASK].", "I [MASK] you."], {"top_k": 2}),
    "targets": ("fill-mask", MASKED, "I [MASK] you.", {"targets": ["love", "unbelievably"]}),
    "continuation": ("text-generation", GPT2, ["Once upon a time", "The"], GREEDY | {"repetition_penalty": 1.3}),
    "beams": ("text-generation", GPT2, "My dog", GREEDY | {"num_beams": 3, "no_repeat_ngram_size": 2}),
    "stop": ("text-generation", GPT2, "My dog", GREEDY | {"stop_sequence": ".", "return_full_text": False}),
    "translation": ("text2text-generation", T5, TRANSLATE, {}),
    "pictures": ("image-classification", VIT, [CAT, CAT], {"top_k": 2}),
    "patches": ("image-feature-extraction", DINO, CAT, {}),
    "pooled": ("image-feature-extraction", DINO, [CAT], {"pool": True}),
    "boxes": ("object-detection", DETR, CAT, {"threshold": 0.3}),
    "plain speech": (ASR, WHISPER, [SPEECH, SPEECH[:30000]], {}),
    "translated speech": (ASR, WHISPER, SPEECH, {"generate_kwargs": {"language": "en", "task": "translate"}}),
    "long speech": (ASR, WHISPER, LONG_SPEECH, {"return_timestamps": True, "generate_kwargs": {"num_beams": 1}}),
    "chunked speech": (ASR, WHISPER, LONG_SPEECH, {"chunk_length_s": 18, "generate_kwargs": {"num_beams": 1}}),
    "words": (ASR, WAV2VEC, SPEECH, {"return_timestamps": "word"}),
    "chunked characters": (ASR, WAV2VEC, SPEECH, {"return_timestamps": "char", "chunk_length_s": 2}),
}


def summary(result):
    """As JSON holds it, with a large array cut to its shape and a few of its values."""
    if isinstance(result, dict):
        return {key: summary(value) for key, value in result.items()}
    if isinstance(result, (list, tuple, np.ndarray)):
        first = result
        while isinstance(first, (list, np.ndarray)) and len(first) and np.size(first[0]) > 1:
            first = first[0]
        if len(first) > 100 and isinstance(first[0], (float, np.floating)) and len({np.shape(r) for r in result}) == 1:
            array = np.asarray(result)
            return {"shape": list(array.shape), "values": summary(array.ravel()[:: array.size // 7].tolist())}
        return [summary(item) for item in result]
    result = result.item() if isinstance(result, np.generic) else result
    return round(result, 6) if isinstance(result, float) else result


@lru_cache(1)
def reference(task, model):
    import torch
    import transformers as hf

    if task == "sentence-embedding":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(model).encode
    if task != "text2text-generation":
        return hf.pipeline(task, model, dtype=torch.float32)

    # Transformers 5 has dropped this pipeline. These were its defaults.
    tokenizer, network = hf.AutoTokenizer.from_pretrained(model), hf.AutoModelForSeq2SeqLM.from_pretrained(model)

    def generate(text):
        (tokens,) = network.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=256, num_beams=4)
        return {"generated_text": tokenizer.decode(tokens, skip_special_tokens=True)}

    return lambda texts: list(map(generate, texts))


if __name__ == "__main__":
    lines = []
    for name in sys.argv[1:] or CASES:
        task, model, inputs, options = CASES[name]
        lines.append(f"{json.dumps(name)}: {json.dumps(summary(reference(task, model)(inputs, **options)))}")
    print("{\n" + ",\n".join(lines) + "\n}")
