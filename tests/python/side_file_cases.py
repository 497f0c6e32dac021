"""Side files, and what transformers makes of them. Run with PyTorch, it prints side_files.json."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image

CLASSES = """Beit Bit Blip Chameleon ChineseCLIP CLIP ConditionalDetr ConvNext DeepseekVL DeformableDetr DeiT Detr
DINOv3ViT Donut DPT EfficientNet Eomt Flava Gemma3 GLPN GroundingDino Idefics Janus Levit Llava Mask2Former MaskFormer
MobileNetV1 MobileNetV2 MobileViT OwlViT Perceiver PI0 PoolFormer PPChart2Table PromptDepthAnything Pvt RTDetr Sam Sam2
Sam3 Segformer SegGpt Siglip SuperPoint TextNet Tipsv2 Tipsv2Dpt VideoMAE Vilt ViT Yolos""".split()  # noqa: SIM905


def processor(name, **settings):
    return {"preprocessor_config.json": {"image_processor_type": f"{name}ImageProcessor", **settings}}


def extractor(name, **settings):
    return {"preprocessor_config.json": {"feature_extractor_type": f"{name}FeatureExtractor", **settings}}


PROCESSORS = {name: processor(name) for name in CLASSES} | {
    "nested": {"processor_config.json": {"image_processor": {"image_processor_type": "CLIPImageProcessor"}}},
    "by model type": {"preprocessor_config.json": {"size": 64}, "config.json": {"model_type": "swin"}},
    "old CLIP": extractor("CLIP", size=64, crop_size=60),
    "old ConvNeXt": extractor("ConvNext", size=56, crop_pct=0.875),
    "old DETR": extractor("Detr", size=80, max_size=90),
    "old DeiT": extractor("DeiT", size=64, crop_size=56),
    "nearest": processor("ViT", size=[40, 50], resample=0),
    "steps off": processor("CLIP", do_resize=False, do_center_crop=False, do_rescale=False, do_normalize=False),
    "crop that pads": processor("CLIP", size={"shortest_edge": 40}, crop_size={"height": 45, "width": 50}),
    "padded DETR": processor("Detr", size={"max_height": 64, "max_width": 64}, pad_size={"height": 64, "width": 64}),
    "padded LLaVA": processor("Llava", do_pad=True),
    "padded DPT": processor(
        "DPT", size=70, keep_aspect_ratio=True, ensure_multiple_of=14, do_pad=True, size_divisor=32
    ),
    "offset": processor("EfficientNet", rescale_offset=True, rescale_factor=1 / 127.5, include_top=False),
    "small Donut": processor("Donut", size=[48, 64]),
}

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
TEXTS = ["Héllo, wörld! [MASK] <mask>", "A much longer text, of unbelievably many tokens, which goes on and on."]
PAIRS = ["Is it?", "Yes"]
# A repository, the files that are taken from it, those that are written, and the second texts.
TOKENIZERS = {
    "pairs": (BERT, ["tokenizer.json"], {"tokenizer_config.json": {"model_max_length": 16}}, PAIRS),
    "vocab.txt": (BERT, ["vocab.txt"], {}, PAIRS),
    "cased": (BERT, ["tokenizer.json"], {"tokenizer_config.json": {"do_lower_case": False}}, None),
    "left sides": (
        BERT,
        ["tokenizer.json"],
        {"tokenizer_config.json": {"padding_side": "left", "truncation_side": "left", "model_max_length": 14}},
        None,
    ),
    "special_tokens_map.json": (
        BERT,
        ["tokenizer.json"],
        {"special_tokens_map.json": {"pad_token": "[unused5]"}},
        None,
    ),
    "added_tokens.json": (BERT, ["vocab.txt"], {"added_tokens.json": {"unbelievably many": 30522}}, None),
    "RoBERTa": (ROBERTA, ["tokenizer.json"], {}, PAIRS),
    "merges.txt": (ROBERTA, ["vocab.json", "merges.txt"], {"tokenizer_config.json": {"add_prefix_space": True}}, PAIRS),
}


def write_json(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def write_tokenizer(folder, case):
    repository, taken, written, _ = TOKENIZERS[case]
    for name in ["config.json", *taken]:
        shutil.copy(hf_hub_download(repository, name), folder / name)
    write_json(folder, written)


def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (97, 131, 3), np.uint8))


def projections(size):
    return np.random.default_rng(0).uniform(-1, 1, (2, size)) / np.sqrt(size)


def digest(values):
    """Random projections, which one level in a hundredth of the pixels moves by 1e-3."""
    weights = projections(values.size)
    return {"shape": list(values.shape[-3:]), "projections": (weights @ values.ravel()).round(6).tolist()}


def main():
    import transformers as hf

    found = {}
    for case, files in PROCESSORS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_json(Path(folder), files)
            made = hf.AutoImageProcessor.from_pretrained(folder)(picture())
            found[case] = digest(np.asarray((made if isinstance(made, list) else made["pixel_values"])[0]))
    for case, (*_, pairs) in TOKENIZERS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(Path(folder), case)
            found[case] = dict(hf.AutoTokenizer.from_pretrained(folder)(TEXTS, pairs, padding=True, truncation=True))
    print("{\n" + ",\n".join(f"{json.dumps(case)}: {json.dumps(value)}" for case, value in found.items()) + "\n}")


if __name__ == "__main__":
    main()
