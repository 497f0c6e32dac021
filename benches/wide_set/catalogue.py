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


def dac_decoder() -> nn.Module:
    return hf.DacModel(hf.DacConfig(decoder_hidden_size=512)).decoder


def yolos() -> nn.Module:
    config = hf.YolosConfig(image_size=[320, 320], **layers(6, 192))
    return first_output(hf.YolosForObjectDetection(config))


def upernet() -> nn.Module:
    features = [f"stage{number}" for number in range(1, 5)]
    backbone = hf.ConvNextConfig(hidden_sizes=[48, 96, 192, 384], depths=[2, 2, 4, 2], out_features=features)
    config = hf.UperNetConfig(backbone_config=backbone, hidden_size=128, use_auxiliary_head=False, num_labels=21)
    return first_output(hf.UperNetForSemanticSegmentation(config))


def conformer() -> nn.Module:
    config = hf.Wav2Vec2ConformerConfig(conv_dim=[128] * 7, **layers(4, 256))
    return first_output(hf.Wav2Vec2ConformerModel(config))


def tab_transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(32, 8, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(1000, 32), nn.TransformerEncoder(layer, 3), nn.Flatten(), mlp(640, 128, 1))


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

HELD_OUT = {
    "ghostnet": image("ghostnet_100"),
    "res2net50": image("res2net50_26w_4s"),
    "poolformer_s12": image("poolformer_s12"),
    "edgenext_small": image("edgenext_small", side=256),
    "dpn68": image("dpn68"),
    "mnasnet_int8": image("mnasnet_100", precision="int8"),
    "darknet_f16": image("cs3darknet_m", precision="f16"),
    "mixer_batch32": Entry("vision", partial(timm.create_model, "mixer_s32_224"), (32, 3, 224, 224)),
    "yolos": Entry("detection", yolos, (1, 3, 320, 320)),
    "upernet": Entry("segmentation", upernet, (1, 3, 192, 192)),
    "s3d": Entry("video", video.s3d, (1, 3, 16, 224, 224)),
    "conformer": Entry("audio", conformer, (1, 64_000)),
    "dac_decoder": Entry("speech synthesis", dac_decoder, (1, 1024, 32)),
    "deberta_256_tokens": text("deberta-v2", (1, 256), relative_attention=True, **layers(3, 384)),
    "electra_int8": text("electra", (1, 128), "dynamic int8"),
    "albert_f16_batch32": text("albert", (32, 16), "f16", **layers(4, 384)),
    "stacked_gru_batch32": Entry(
        "recurrent", lambda: Tagger(nn.GRU(64, 192, 3, batch_first=True)), (32, 50), vocabulary=10_000
    ),
    "elman_rnn": Entry("recurrent", lambda: Tagger(nn.RNN(64, 256, batch_first=True)), (1, 500), vocabulary=10_000),
    "tab_transformer_batch32": Entry("tabular", tab_transformer, (32, 20), vocabulary=1000),
}
