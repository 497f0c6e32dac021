"""Training: layers, losses, optimisers, data and checkpoints, on one device or on the ranks of an MPI job."""

from ._data import Dataset
from ._imported import Imported, load_layer
from ._layers import (
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAvgPool,
    Gru,
    LayerNorm,
    Lstm,
    ResNet50,
    SelfAttention,
    Sequential,
    Upsample,
)
from ._pretrained import Lora, Pretrained
from ._scope import Layer, Scope
from ._settings import Init, Loss, Optimizer, Schedule
from ._trainer import Epoch, Metrics, Trainer

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dataset",
    "Dense",
    "Dropout",
    "Embedding",
    "Epoch",
    "Flatten",
    "GlobalAvgPool",
    "Gru",
    "Imported",
    "Init",
    "Layer",
    "LayerNorm",
    "Lora",
    "Loss",
    "Lstm",
    "Metrics",
    "Optimizer",
    "Pretrained",
    "ResNet50",
    "Scope",
    "Schedule",
    "SelfAttention",
    "Sequential",
    "Trainer",
    "Upsample",
    "load_layer",
]
