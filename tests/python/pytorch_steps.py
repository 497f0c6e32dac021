"""Print PyTorch's losses over five steps of an LSTM and a GRU, and then outside training, for pytorch_steps.json.

usage: pytorch_steps.py [FOLDER], where it saves what each of PyTorch's exporters makes of a nest of modules
"""

import sys
from pathlib import Path

import torch
from fine_tuning_cases import RATE, SEQUENCE, STEPS, TARGETS, UNITS, batch, noise, print_report, torch_weights
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cell, self.head = cell(SEQUENCE[1], UNITS, batch_first=True), nn.Linear(UNITS, TARGETS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cell(x)[0][:, -1])


class Body(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Sequential(nn.Conv1d(5, 5, 1), nn.BatchNorm1d(5)), nn.Linear(3, 8, bias=False))
        self.layers = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 8, bias=False)])
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.block(self.layers[1](self.layers[0](self.stem(x)).tanh()))


class Nested(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.head = Body(), nn.Linear(8, TARGETS, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(x)).mean(1)


class Tables(nn.Module):
    """It has buffers, positions and states for an exporter to fold, and modules in a container that is never called."""

    def __init__(self) -> None:
        super().__init__()
        steps, features = SEQUENCE
        parts = {"stem": nn.Linear(features, features), "places": nn.Embedding(steps, features)}
        self.body = nn.ModuleDict(parts | {"cell": nn.GRU(features, UNITS, batch_first=True, bias=False)})
        self.head = nn.Linear(UNITS, TARGETS)
        self.register_buffer("table", torch.tensor(noise("table", *SEQUENCE)))
        self.register_buffer("causal", torch.ones(steps + 1, steps + 1).tril())
        self.load_state_dict({name: torch.tensor(noise(name, *p.shape)) for name, p in self.named_parameters()}, False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        places = torch.arange(SEQUENCE[0])
        x = self.body["stem"](x) + self.table + self.body["places"](places) + places.float()[:, None].sin()
        x = torch.cat([torch.ones_like(x[:, :1]), self.get_buffer("causal")[1:, 1:] @ x / 4], 1)
        return self.head(self.body["cell"](x)[0][:, -1])


def recurrent(cell: type[nn.RNNBase], gates: int) -> nn.Module:
    model = Recurrent(cell)
    model.load_state_dict({name: torch.tensor(value) for name, value in torch_weights(gates).items()})
    return model


def losses(model: nn.Module) -> list[float]:
    optimizer, found = torch.optim.SGD(model.parameters(), RATE), []
    for step in range(STEPS + 1):
        x, y = map(torch.tensor, batch(step, SEQUENCE))
        loss = nn.functional.mse_loss(model(x), y)
        found.append(loss.item())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return found


def main(folder: str | None = None) -> None:
    print_report(
        {"LSTM": losses(recurrent(nn.LSTM, 4)), "GRU": losses(recurrent(nn.GRU, 3)), "tables": losses(Tables())}
    )
    for dynamo in [False, True] if folder else []:
        example, path = torch.tensor(batch(0, SEQUENCE)[0]), Path(folder) / f"dynamo_{dynamo}.onnx"
        torch.onnx.export(Nested().eval(), (example,), path, dynamo=dynamo, verbose=False)
        torch.onnx.export(Tables().eval(), (example,), path.with_stem(f"tables_{dynamo}"), dynamo=dynamo, verbose=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
