"""Writes checkpoints, inputs, and what transformers makes of them: `transformers_cases.py FOLDER [CASE...]`.

A seeded case is a small model of one class. A real one is read from the hub, and only its results are written.
"""

import json
import sys
from pathlib import Path

TEXT = {"vocab_size": 60, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TOKENS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
BERT = TEXT | TOKENS | {"max_position_embeddings": 64}
DISTIL = TOKENS | {"vocab_size": 60, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}
MODERN = BERT | {"num_hidden_layers": 4, "local_attention": 6, "cls_token_id": 0, "sep_token_id": 2}
GPT2 = TOKENS | {"vocab_size": 60, "n_embd": 32, "n_layer": 2, "n_head": 4}
LLAMA = TEXT | TOKENS | {"num_key_value_heads": 2, "max_position_embeddings": 1024}
GEMMA = LLAMA | {"head_dim": 16, "sliding_window": 4, "query_pre_attn_scalar": 10}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"]}
T5 = {"vocab_size": 60, "d_model": 32, "d_kv": 12, "d_ff": 48, "num_layers": 2, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}
SIDES = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
FAIRSEQ = {"d_model": 32} | {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in SIDES.items()}
BART = FAIRSEQ | TOKENS | {"vocab_size": 60, "max_position_embeddings": 64, "forced_eos_token_id": None}
WHISPER = FAIRSEQ | TOKENS | {"vocab_size": 60, "num_mel_bins": 8, "max_source_positions": 10}
WHISPER |= {"decoder_start_token_id": 3, "begin_suppress_tokens": None}
WAV = TEXT | {"conv_dim": [16, 16, 24], "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
WAV |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
VIT = TEXT | {"image_size": 24, "patch_size": 8}
CLIP = {"text_config": BERT | {"eos_token_id": 59}, "vision_config": VIT, "projection_dim": 16}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]}
DETR = FAIRSEQ | {"num_queries": 5, "num_labels": 3}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 500.0}
TRAINED_AT = {"original_max_position_embeddings": 256}
ENCODERS = {"Bert": BERT, "Roberta": BERT, "DistilBert": DISTIL, "MPNet": BERT, "ModernBert": MODERN}
ENCODER_HEADS = ["Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]

# A name is a class, and after a dash what is special. In `file`, config.json is rewritten as older versions had it.
SEEDED = {family + head: settings for family, settings in ENCODERS.items() for head in ENCODER_HEADS} | {
    "BertForMaskedLM-untied": BERT | {"tie_word_embeddings": False, "hidden_act": "relu"},
    "XLMRobertaForSequenceClassification-float16": BERT | {"num_labels": 1},
    "ModernBertForSequenceClassification-mean": MODERN
    | {"classifier_pooling": "mean", "norm_bias": True, "attention_bias": True, "mlp_bias": True}
    | {"file": {"rope_parameters": None, "layer_types": None, "local_rope_theta": 50.0, "global_rope_theta": 900.0}},
    "GPT2Model": GPT2,
    "GPT2LMHeadModel": GPT2 | {"scale_attn_by_inverse_layer_idx": True},
    "GPT2ForSequenceClassification": GPT2 | {"scale_attn_weights": False},
    "LlamaModel": LLAMA | {"attention_bias": True, "mlp_bias": True},
    "LlamaForCausalLM-sharded": LLAMA | {"rope_parameters": LLAMA3 | TRAINED_AT},
    "LlamaForCausalLM-bfloat16": LLAMA | {"tie_word_embeddings": True, "num_key_value_heads": 4},
    "LlamaForSequenceClassification": LLAMA
    | {"file": {"rope_parameters": None, "rope_theta": 70.0, "rope_scaling": {"type": "linear", "factor": 2.0}}},
    "MistralForCausalLM": LLAMA | {"sliding_window": 5, "head_dim": 16},
    "Qwen2ForCausalLM": LLAMA
    | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "file": {"layer_types": None}},
    "Qwen3ForCausalLM": LLAMA | {"head_dim": 16, "rope_parameters": YARN | TRAINED_AT},
    "Gemma3ForCausalLM": GEMMA | {"final_logit_softcapping": 3.0},
    "Gemma3TextModel": GEMMA
    | {
        "file": {"rope_parameters": None, "layer_types": None, "sliding_window_pattern": 2}
        | {"rope_local_base_freq": 30.0, "rope_theta": 800.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    },
    "Gemma3ForConditionalGeneration": {"text_config": GEMMA, "vision_config": VIT, "mm_tokens_per_image": 9},
    "T5Model": T5,
    "T5EncoderModel": T5,
    "T5ForConditionalGeneration": T5,
    "T5ForConditionalGeneration-gated": T5
    | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    "BartModel": BART,
    "BartForConditionalGeneration": BART | {"scale_embedding": True},
    "BartForSequenceClassification": BART,
    "WhisperModel": WHISPER,
    "WhisperForConditionalGeneration": WHISPER,
    "Wav2Vec2Model": WAV,
    "Wav2Vec2ForCTC": WAV | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    "ViTModel": VIT | {"qkv_bias": False},
    "ViTForImageClassification": VIT,
    "Dinov2Model": VIT | {"use_swiglu_ffn": True},
    "Dinov2ForImageClassification": VIT | {"image_size": 64},
    "CLIPModel": CLIP,
    "CLIPTextModelWithProjection": BERT,
    "CLIPVisionModelWithProjection": VIT | {"hidden_act": "gelu"},
    "ResNetModel": RESNET | {"layer_type": "basic", "downsample_in_first_stage": True},
    "ResNetForImageClassification": RESNET | {"downsample_in_bottleneck": True},
    "DetrModel": DETR | {"backbone": "resnet18", "dilation": True},
    "DetrForObjectDetection": DETR | {"backbone_config": RESNET | {"model_type": "resnet"}},
}
REAL = {
    "sentence-transformers/all-mpnet-base-v2": "MPNetModel",
    "FacebookAI/roberta-base": "RobertaForMaskedLM",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "DistilBertForSequenceClassification",
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "LlamaForCausalLM",
    "google-t5/t5-small": "T5ForConditionalGeneration",
    "openai/whisper-tiny": "WhisperForConditionalGeneration",
    "facebook/wav2vec2-base-960h": "Wav2Vec2ForCTC",
    "google/vit-base-patch16-224": "ViTForImageClassification",
    "facebook/dinov2-small": "Dinov2Model",
    "microsoft/resnet-50": "ResNetForImageClassification",
    "facebook/detr-resnet-50": "DetrForObjectDetection",
}
GENERATING = ("LMHeadModel", "ForCausalLM", "ForConditionalGeneration")
STOPS = {"eos_token_id": [2, 7, 11, 19]}
OPTIONS = [
    {"eos_token_id": []},
    STOPS | {"repetition_penalty": 1.7, "min_new_tokens": 3},
    STOPS | {"no_repeat_ngram_size": 2, "suppress_tokens": [5, 6, 40], "bad_words_ids": [[9], [30, 31]]},
    STOPS | {"num_beams": 3},
    STOPS | {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 3},
    STOPS | {"num_beams": 2, "length_penalty": 0.5, "early_stopping": "never", "repetition_penalty": 1.3},
]


def generates(case):
    return REAL.get(case, case).split("-")[0].endswith(GENERATING)


def seeded(case, folder):
    """The default weights are so near 0 and 1 that a mistake would hardly show."""
    name, _, special = case.partition("-")
    kind, settings = getattr(transformers, name), dict(SEEDED[case])
    changes = settings.pop("file", {})
    model = kind(kind.config_class(**json.loads(json.dumps(settings))))
    if special == "gated":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    with torch.no_grad():
        for key, weight in model.state_dict().items():
            if weight.is_floating_point() and weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif weight.is_floating_point():
                weight.uniform_(*((0.5, 1.5) if key.endswith(("weight", "running_var")) else (-0.3, 0.3)))
    model.to(getattr(torch, special if "float" in special else "float32"))
    model.save_pretrained(folder, max_shard_size="30KB" if special == "sharded" else "1GB")
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None or key not in changes}
    (folder / "config.json").write_text(json.dumps(kept))
    return kind.from_pretrained(folder, dtype=torch.float32)


def inputs_of(model, is_real):
    """A batch of two, of which the second is padded."""
    config, name = model.config, type(model).__name__
    inputs = {}
    if name.startswith(("ViT", "CLIPModel", "CLIPVision", "Dinov2", "ResNet", "Detr")):
        side = getattr(getattr(config, "vision_config", config), "image_size", 0)
        size = [side] * 2 if name.startswith(("ViT", "CLIP")) else [131, 100] if is_real else [70, 49]
        inputs["pixel_values"] = torch.randn(3 if name == "CLIPModel" else 2, 3, *size)
        if name.startswith("Detr"):
            inputs["pixel_mask"] = torch.ones(2, *size, dtype=torch.int64)
            inputs["pixel_mask"][1, 40:] = inputs["pixel_mask"][1, :, 30:] = 0
    if name.startswith("Whisper"):
        inputs["input_features"] = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions) / 2
    elif name.startswith("Wav2Vec2"):
        inputs["input_values"] = torch.randn(2, 8000 if is_real else 333)
        if config.feat_extract_norm == "layer":
            inputs["attention_mask"] = (torch.arange(333) < torch.tensor([[333], [200]])).long()
    elif not inputs or name == "CLIPModel":
        ids, mask = torch.randint(3, 59, (2, 21)), (torch.arange(21) < torch.tensor([[21], [17]])).long()
        if name.startswith(("Bart", "CLIP")):
            ids[0, 20] = ids[1, 16] = 59 if name.startswith("CLIP") else 2
        inputs |= {"input_ids": ids * mask + 1 - mask, "attention_mask": mask}
        if name.startswith("Bert"):
            inputs["token_type_ids"] = torch.randint(0, 2, (2, 21))
    if name.startswith(("T5Model", "T5For", "Whisper", "BartForCond")):
        inputs["decoder_input_ids"] = torch.randint(3, 59, (2, 19))
    return inputs


def texts_of(model, inputs, options):
    """Each prompt is continued alone, so that padding has no part in the expected tokens."""
    prompts, texts = [], []
    for row in range(2):
        given = {name: value[row : row + 1] for name, value in inputs.items()}
        key = "decoder_input_ids" if "decoder_input_ids" in given else "input_ids"
        if key == "input_ids":
            given = {key: given[key][:, : 9 - 4 * row]}
        else:
            start = torch.tensor([[model.generation_config.decoder_start_token_id]])
            given[key] = torch.cat([start, given[key][:, : 2 * row]], 1)
        settings = options | {"max_new_tokens": 10, "eos_token_id": options["eos_token_id"] or None}
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=model.generation_config.decoder_start_token_id, pad_token_id=1
        )
        made = transformers.GenerationMixin.generate(
            model, **given, **settings, return_dict_in_generate=True, output_scores=True
        )
        prompts.append(given[key][0].tolist())
        tokens = made.sequences[0, len(prompts[-1]) :].tolist()
        stop = tokens.pop() if tokens[-1] in options["eos_token_id"] else None
        score = made.sequences_scores.item() if "num_beams" in options else None
        texts.append({"tokens": tokens, "stop": stop, "score": score})
    return {"prompts": prompts, "options": options | {"max_new_tokens": 10}, "expected": texts}


def write(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    is_real = case in REAL
    if is_real:
        model = getattr(transformers, REAL[case]).from_pretrained(case, dtype=torch.float32)
    else:
        model = seeded(case, folder)
    inputs = inputs_of(model, is_real)
    np.savez(folder / "inputs.npz", **{name: value.numpy() for name, value in inputs.items()})
    with torch.no_grad():
        outputs = {name: value.numpy() for name, value in model(**inputs).items() if torch.is_tensor(value)}
    np.savez(folder / "expected.npz", **outputs)
    if generates(case):
        requests = [texts_of(model, inputs, options) for options in (OPTIONS[:4:3] if is_real else OPTIONS)]
        if inputs.pop("decoder_input_ids", None) is not None:
            np.savez(folder / "encoded.npz", **{name: value.numpy() for name, value in inputs.items()})
            requests = [request | {"inputs": str(folder / "encoded.npz")} for request in requests]
        (folder / "requests.json").write_text(json.dumps(requests))


if __name__ == "__main__":
    import numpy as np
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for case in sys.argv[2:]:
        write(case, Path(sys.argv[1]) / case)
