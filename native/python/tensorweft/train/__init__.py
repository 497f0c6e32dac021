"""Training: layers, losses, optimisers, data and checkpoints, on one device or on the ranks of an MPI job."""

from ._data import Dataset
from ._imported import Imported, load_layer
from ._layers import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    ResNet50,
    SelfAttention,
    Sequential,
)
from ._pretrained import Lora, Pretrained
from ._scope import Layer, Scope
from ._settings import Init, Loss, Optimizer, Schedule
from ._trainer import Epoch, Metrics, Trainer

__all__ = [
    "BatchNorm",
    "Conv",
    "Dataset",
    "Dense",
    "Dropout",
    "Embedding",
    "Epoch",
    "Flatten",
    "GlobalAvgPool",
    "Imported",
    "Init",
    "Layer",
    "LayerNorm",
    "Lora",
    "Loss",
    "Metrics",
    "Optimizer",
    "Pretrained",
    "ResNet50",
    "Scope",
    "Schedule",
    "SelfAttention",
    "Sequential",
    "Trainer",
    "load_layer",
]
