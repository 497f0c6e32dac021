"""The list of models. No kernel is tuned on those that are held out, and their profiles are not read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import timm
import transformers as hf
from torch import nn
from torchvision import models
from torchvision.models import detection, segmentation, video

from .networks import Crnn, Dlrm, Retriever, Tagger, UNet, Wrapped, detector, first_output, mlp, segmenter

Precision = Literal["f32", "f16", "int8", "dynamic int8"]


@dataclass
class Entry:
    kind: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    precision: Precision = "f32"
    # If set, the input is ids below this.
    vocabulary: int = 0
    # PyTorch's newer exporter is slower, but the older one cannot take decoders.
    dynamo: bool = False


def image(name: str, batch: int = 1, side: int = 224, precision: Precision = "f32") -> Entry:
    return Entry("vision", partial(timm.create_model, name), (batch, 3, side, side), precision)


def boxes(build: Callable[..., nn.Module], side: int) -> Entry:
    return Entry("detection", lambda: detector(build(weights_backbone=None)), (1, 3, side, side))


def masks(build: Callable[..., nn.Module], side: int) -> Entry:
    return Entry("segmentation", lambda: segmenter(build(weights_backbone=None)), (1, 3, side, side))


def text(family: str, shape: tuple[int, int], precision: Precision = "f32", **settings: object) -> Entry:
    def build() -> nn.Module:
        config = hf.AutoConfig.for_model(family, vocab_size=8000, use_cache=False, **settings)
        return first_output((hf.T5EncoderModel if family == "t5" else hf.AutoModel.from_config)(config))

    return Entry("text", build, shape, precision, vocabulary=8000, dynamo=family == "llama")


def layers(count: int, width: int) -> dict[str, Any]:
    sizes = {"num_hidden_layers": count, "hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_attention_heads": width // 64}


def whisper_encoder() -> nn.Module:
    return first_output(hf.WhisperModel(hf.WhisperConfig()).encoder)


def segformer() -> nn.Module:
    return first_output(hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150)))


def hifi_gan() -> nn.Module:
    return hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.03))


def encodec_decoder() -> nn.Module:
    return Wrapped(hf.EncodecModel(hf.EncodecConfig()).decoder, lambda inner, x: inner(x))


def wav2vec2() -> nn.Module:
    return first_output(hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=4)))


TUNED = {
    "resnext50": image("resnext50_32x4d"),
    "densenet121": image("densenet121"),
    "efficientnet_b0": image("efficientnet_b0"),
    "shufflenet_v2": Entry("vision", models.shufflenet_v2_x1_0, (1, 3, 224, 224)),
    "swin_tiny": image("swin_tiny_patch4_window7_224"),
    "squeezenet_batch32": Entry("vision", models.squeezenet1_1, (32, 3, 128, 128)),
    "resnet18_f16": image("resnet18", precision="f16"),
    "mobilenet_v2_int8": image("mobilenetv2_100", precision="int8"),
    "resnet34_int8": image("resnet34", precision="int8"),
    "ssdlite": boxes(detection.ssdlite320_mobilenet_v3_large, 320),
    "fcos": boxes(detection.fcos_resnet50_fpn, 256),
    "deeplab_v3": masks(segmentation.deeplabv3_mobilenet_v3_large, 320),
    "unet": Entry("segmentation", UNet, (1, 3, 256, 256)),
    "segformer_b0": Entry("segmentation", segformer, (1, 3, 256, 256)),
    "r3d_18": Entry("video", video.r3d_18, (1, 3, 8, 112, 112)),
    "wav2vec2": Entry("audio", wav2vec2, (1, 48_000)),
    "hifi_gan": Entry("speech synthesis", hifi_gan, (1, 64, 80)),
    "bert_8_tokens": text("bert", (1, 8), **layers(4, 512)),
    "bert_f16": text("bert", (1, 128), "f16", **layers(4, 512)),
    "distilbert_512_tokens": text("distilbert", (1, 512), n_layers=3),
    "llama_2048_tokens": text("llama", (1, 2048), num_key_value_heads=2, **layers(2, 256)),
    "small_gru": Entry("recurrent", lambda: Tagger(nn.GRU(32, 64, batch_first=True)), (1, 100), vocabulary=10_000),
    "bidirectional_lstm": Entry(
        "recurrent", lambda: Tagger(nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)), (1, 100), "f32", 10_000
    ),
    "retriever_batch32": Entry("tabular", Retriever, (32, 200), vocabulary=50_000),
    "mlp": Entry("tabular", lambda: mlp(100, 512, 256, 64, 2), (1, 100)),
}

HELD_OUT = {
    "regnety_008": image("regnety_008"),
    "inception_v3": image("inception_v3", side=299),
    "mobilevit_xs": image("mobilevit_xs", side=256),
    "efficientnet_lite0_int8": image("efficientnet_lite0", precision="int8"),
    "retinanet": boxes(detection.retinanet_resnet50_fpn, 256),
    "lraspp": masks(segmentation.lraspp_mobilenet_v3_large, 512),
    "r2plus1d_18": Entry("video", video.r2plus1d_18, (1, 3, 8, 112, 112)),
    "whisper_encoder": Entry("audio", whisper_encoder, (1, 80, 3000)),
    "encodec_decoder": Entry("speech synthesis", encodec_decoder, (1, 128, 150)),
    "t5_encoder_f16": text("t5", (1, 256), "f16"),
    "roberta_int8_batch32": text("roberta", (32, 32), "dynamic int8", **layers(4, 384)),
    "crnn": Entry("recurrent", Crnn, (1, 1, 32, 256)),
    "dlrm_batch32": Entry("tabular", Dlrm, (32, 26), vocabulary=1000),
}
