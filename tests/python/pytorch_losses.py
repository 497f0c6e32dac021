"""Print PyTorch's losses over 20 steps of the networks of tests/tests/training.rs, for tests/tests/training.json.

Weights and batches are hashes of names and positions, which that test computes too.
"""

import json

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

STEPS = 20


def noise(name, *shape):
    """Within ±1."""
    key = np.uint32(sum(byte * (at + 1) ** 3 for at, byte in enumerate(name.encode())))
    bits = np.arange(np.prod(shape), dtype=np.uint32) + key
    for _ in range(3):
        bits = (bits ^ bits >> 15) * np.uint32(2654435761)
    return torch.tensor((bits >> 8).astype(np.float32).reshape(shape) / 2**23 - 1)


def below(count, name, *shape):
    return ((noise(name, *shape) + 1) / 2 * count).long()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.conv1, self.bn1 = nn.Conv2d(8, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.conv2, self.bn2 = nn.Conv2d(16, 16, 3, 1, 1, groups=16, bias=False), nn.BatchNorm2d(16)
        self.shortcut, self.fc = nn.Conv2d(8, 16, 1, 2), nn.Linear(16, 5)

    def forward(self, x):
        x = functional.max_pool2d(self.norm(self.stem(x)).relu(), 3, 2, 1)
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return self.fc(functional.avg_pool2d((y + self.shortcut(x)).relu(), 2).mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 16), nn.Parameter(torch.zeros(6, 16))
        self.attention = nn.ModuleDict({name: nn.Linear(16, 16) for name in ["query", "key", "value", "output"]})
        self.norm1, self.norm2 = nn.LayerNorm(16), nn.LayerNorm(16)
        self.up, self.down, self.head = nn.Linear(16, 32), nn.Linear(32, 16), nn.Linear(16, 11)

    def forward(self, ids):
        x = self.words(ids) + self.places
        qkv = [
            self.attention[name](self.norm1(x)).view(-1, 6, 2, 8).transpose(1, 2) for name in ["query", "key", "value"]
        ]
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.attention["output"](mixed.transpose(1, 2).flatten(2))
        return self.head(x + self.down(functional.gelu(self.up(self.norm2(x)))))


class Tagger(nn.Module):
    """It gives a tag for each token, and a number and a flag for the text. Token 0 pads the end."""

    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(11, 5), nn.LSTM(5, 6, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 7, batch_first=True, bidirectional=True)
        self.tags, self.score, self.flag = nn.Linear(12, 3), nn.Linear(14, 1), nn.Linear(14, 1)

    def forward(self, ids):
        packed = rnn.pack_padded_sequence(self.words(ids), (ids != 0).sum(1), batch_first=True, enforce_sorted=False)
        states, _ = self.lstm(packed)
        summary = torch.cat(list(self.gru(states)[1]), -1)
        states, _ = rnn.pad_packed_sequence(states, batch_first=True, total_length=ids.shape[1])
        return self.tags(states), self.score(summary), self.flag(summary)


def tagger_loss(outputs, targets):
    weights = torch.tensor([0.5, 2.0, 1.0])
    tags = functional.cross_entropy(outputs[0].mT, targets[0], weights, ignore_index=-1, label_smoothing=0.1)
    flag = functional.binary_cross_entropy_with_logits(outputs[2], targets[2], pos_weight=torch.tensor(3.0))
    return tags + 0.5 * functional.mse_loss(outputs[1], targets[1]) + 0.25 * flag


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.deep = nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 6, 3, 2, 1)
        self.up, self.out = nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), nn.ConvTranspose2d(14, 3, 4, 2, 1)
        self.skip = nn.Conv2d(4, 3, 3, padding="same")

    def forward(self, x):
        down = self.down(functional.pad(x, (0, 1, 0, 1))).tanh()
        deep = self.deep(down).tanh()
        joined = torch.cat([down, self.up(deep), functional.interpolate(deep, scale_factor=2)], 1)
        return self.out(joined) + functional.interpolate(self.skip(down), scale_factor=2, mode="bilinear")


def classes_loss(smoothing=0.0):
    return lambda logits, y: functional.cross_entropy(logits.flatten(0, -2), y.flatten(), label_smoothing=smoothing)


def losses(model, optimizer, batch, loss_of=classes_loss(), clip=None, rate=lambda step: 1):
    """And last, the loss outside training, which depends on the running statistics."""
    for name, weight in model.named_parameters():
        weight.data = noise(name, *weight.shape) * 0.3 + ("norm" in name or "bn" in name) * name.endswith("weight")
    schedule, found = torch.optim.lr_scheduler.LambdaLR(optimizer, rate), []
    for step in range(STEPS + 1):
        x, y = batch(step % 3)
        loss = loss_of(model.train(step < STEPS)(x), y)
        found.append(round(loss.item(), 6))
        optimizer.zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        schedule.step()
    return found


def images(number):
    return noise(f"x{number}", 8, 3, 16, 16), below(5, f"y{number}", 8)


def texts(number):
    return below(11, f"x{number}", 4, 6), below(11, f"y{number}", 4, 6)


def tagged_texts(number):
    counts = torch.arange(6) <= below(6, f"lengths{number}", 4, 1)
    ids, tags = (below(10, f"x{number}", 4, 6) + 1) * counts, below(3, f"y{number}", 4, 6).where(counts, -1)
    return ids, [tags, noise(f"score{number}", 4, 1), below(2, f"flag{number}", 4, 1).float()]


def masks(number):
    return noise(f"x{number}", 4, 3, 8, 8), below(4, f"y{number}", 4, 8, 8)


def warm_cosine(step):
    return (step + 1) / 4 if step < 4 else (1 + np.cos(np.pi * (step - 4) / 16)) / 2


if __name__ == "__main__":
    first, second, third = Residual(), Transformer(), Transformer()
    tagger, unet = Tagger(), UNet()
    sgd = torch.optim.SGD(first.parameters(), 0.05, momentum=0.9, weight_decay=1e-3)
    adamw = torch.optim.AdamW(third.parameters(), 0.01, weight_decay=0.1)
    report = {
        "residual_sgd": losses(first, sgd, images),
        "transformer_adam": losses(second, torch.optim.Adam(second.parameters(), 0.005), texts),
        "transformer_adamw": losses(third, adamw, texts, classes_loss(0.1), clip=0.5, rate=warm_cosine),
        "tagger": losses(tagger, torch.optim.Adam(tagger.parameters(), 0.01), tagged_texts, tagger_loss),
        "unet": losses(unet, torch.optim.Adam(unet.parameters(), 0.01), masks, nn.CrossEntropyLoss(ignore_index=3)),
    }
    print("{\n" + ",\n".join(f'  "{name}": {json.dumps(values)}' for name, values in report.items()) + "\n}")
