"""Print PyTorch's losses over 20 steps of the networks of tests/tests/training.rs, for tests/tests/training.json.

Weights and batches are hashes of names and positions, which that test computes too.
"""

import json

import numpy as np
import torch
from torch import nn
from torch.nn import functional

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


def losses(model, optimizer, batch, smoothing=0.0, clip=None, rate=lambda step: 1):
    """And last, the loss outside training, which depends on the running statistics."""
    for name, weight in model.named_parameters():
        weight.data = noise(name, *weight.shape) * 0.3 + ("norm" in name or "bn" in name) * name.endswith("weight")
    schedule, found = torch.optim.lr_scheduler.LambdaLR(optimizer, rate), []
    for step in range(STEPS + 1):
        x, y = batch(step % 3)
        logits = model.train(step < STEPS)(x)
        loss = functional.cross_entropy(logits.flatten(0, -2), y.flatten(), label_smoothing=smoothing)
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


def warm_cosine(step):
    return (step + 1) / 4 if step < 4 else (1 + np.cos(np.pi * (step - 4) / 16)) / 2


if __name__ == "__main__":
    first, second, third = Residual(), Transformer(), Transformer()
    sgd = torch.optim.SGD(first.parameters(), 0.05, momentum=0.9, weight_decay=1e-3)
    adamw = torch.optim.AdamW(third.parameters(), 0.01, weight_decay=0.1)
    report = {
        "residual_sgd": losses(first, sgd, images),
        "transformer_adam": losses(second, torch.optim.Adam(second.parameters(), 0.005), texts),
        "transformer_adamw": losses(third, adamw, texts, smoothing=0.1, clip=0.5, rate=warm_cosine),
    }
    print("{\n" + ",\n".join(f'  "{name}": {json.dumps(values)}' for name, values in report.items()) + "\n}")
