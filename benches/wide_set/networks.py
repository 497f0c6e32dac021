"""Common networks that no library of models has, and wrappers that leave a library's model with plain tensors."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class Wrapped(nn.Module):
    """`call(inner, x)` as a module."""

    def __init__(self, inner: nn.Module, call: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self.inner = inner
        self.call = call

    def forward(self, x: Tensor) -> Any:
        return self.call(self.inner, x)


def first_output(model: nn.Module) -> nn.Module:
    return Wrapped(model, lambda inner, x: inner(x)[0])


def segmenter(model: nn.Module) -> nn.Module:
    return Wrapped(model, lambda inner, x: inner(x)["out"])


def detector(model: nn.Module) -> nn.Module:
    """A torchvision detector up to its scores and boxes."""
    return Wrapped(model, lambda inner, x: tuple(inner.head(list(inner.backbone(x).values())).values()))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.down = nn.ModuleList(self.block(a, b) for a, b in [(3, widths[0]), *steps])
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in reversed(steps))
        self.merge = nn.ModuleList(self.block(2 * a, a) for a, _ in reversed(steps))
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        def layer(width: int) -> list[nn.Module]:
            return [nn.Conv2d(width, outputs, 3, padding=1), nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU()]

        return nn.Sequential(*layer(inputs), *layer(outputs))

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips[:-1])):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


class Tagger(nn.Module):
    """Embeddings, a recurrent layer, and a class for each token."""

    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10_000, cell.input_size)
        self.cell = cell
        self.head = nn.Linear(cell.hidden_size * (1 + cell.bidirectional), 20)

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.cell(self.embedding(ids))[0])


class Crnn(nn.Module):
    """Reads a line of text from an image that is 32 pixels high."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for number, (a, b) in enumerate(pairwise([1, 64, 128, 256, 256])):
            pool = nn.MaxPool2d(2 if number < 2 else (2, 1))
            layers += [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), pool]
        self.convs = nn.Sequential(*layers)
        self.cell = nn.LSTM(512, 128, num_layers=2, bidirectional=True)
        self.head = nn.Linear(256, 97)

    def forward(self, x: Tensor) -> Any:
        columns = self.convs(x).flatten(1, 2).permute(2, 0, 1)
        return self.head(self.cell(columns)[0]).log_softmax(-1)


def mlp(*widths: int) -> nn.Module:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Retriever(nn.Module):
    """The mean of a history's embeddings, scored against all items, of which the best are kept."""

    def __init__(self, items: int = 50_000, width: int = 64) -> None:
        super().__init__()
        self.history = nn.Embedding(items, width)
        self.tower = mlp(width, 256, width)
        self.items = nn.Linear(width, items, bias=False)

    def forward(self, ids: Tensor) -> Any:
        return self.items(self.tower(self.history(ids).mean(1))).topk(100).values


class Dlrm(nn.Module):
    """Embeddings of categories, their pairwise dot products, and an MLP."""

    def __init__(self, fields: int = 26, width: int = 32) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(1000, width) for _ in range(fields))
        self.pairs = torch.triu_indices(fields, fields, 1)
        self.top = mlp(self.pairs.shape[1], 512, 256, 1)

    def forward(self, ids: Tensor) -> Any:
        vectors = torch.stack([table(ids[:, field]) for field, table in enumerate(self.tables)], 1)
        products = vectors @ vectors.transpose(1, 2)
        return self.top(products[:, self.pairs[0], self.pairs[1]]).sigmoid()
