"""One rank of a job in Python, for test_python_training.py. The first argument names what it does."""

import os
import sys

import numpy as np
import tensorweft as tw
from mpi4py import MPI
from tensorweft.train import BatchNorm, Dataset, Dense, Dropout, Flatten, Loss, Optimizer, Sequential, Trainer

task, path = sys.argv[1:]
world, data = MPI.COMM_WORLD, np.load(path)
x, y = data["x_train"], data["y_train"]


def trainer(comm, *first, seed=0, freeze=()):
    layers = Sequential(Flatten(), *first, Dense(16), tw.Tensor.tanh, Dense(3))
    optimizer = Optimizer.sgd(0.1, momentum=0.9)
    return Trainer(layers, x[:1], optimizer=optimizer, device="cpu", seed=seed, freeze=freeze, comm=comm)


def flat(trained):
    return np.concatenate([weight.numpy().ravel() for weight in trained.weights().values()])


if task == "agree":
    # Each rank starts from other weights, and takes rank 0's.
    together, alone = trainer(world, seed=world.rank), trainer(MPI.COMM_SELF)
    start = flat(alone)
    together.fit(Dataset(x, y), epochs=2, batch=16)
    alone.fit(Dataset(x, y), epochs=2, batch=32, quiet=True)
    shard = [slice(0, 5), slice(5, 32)][world.rank]
    assert abs(together.step(x[shard], y[shard]).loss - alone.step(x[:32], y[:32]).loss) < 1e-4
    assert np.abs(flat(together) - flat(alone)).max() < 1e-4 < 0.1 < np.abs(flat(alone) - start).max()

    # Rank 1 has no part of the last batch, and it alone asks to stop.
    together, alone = trainer(world), trainer(MPI.COMM_SELF)
    local = [(x[start : start + 32][shard], y[start : start + 32][shard]) for start in (0, 32)]
    local += [(x[64:70], y[64:70])] * (1 - world.rank)
    history = together.fit(local, epochs=5, on_epoch=lambda epoch: world.rank and epoch.number == 2 and together.stop())
    expected = alone.fit([(x[:32], y[:32]), (x[32:64], y[32:64]), (x[64:70], y[64:70])], epochs=2, quiet=True)
    assert len(history) == 2 and abs(history[1].training.loss - expected[1].training.loss) < 1e-4
    assert np.abs(flat(together) - flat(alone)).max() < 1e-4

    # A frozen first layer is a constant of the step, and must be rank 0's too.
    together, alone = trainer(world, seed=world.rank, freeze=["1."]), trainer(MPI.COMM_SELF, freeze=["1."])
    for _ in range(2):
        assert abs(together.step(x[shard], y[shard]).loss - alone.step(x[:32], y[:32]).loss) < 1e-4
    assert np.abs(flat(together) - flat(alone)).max() < 1e-4

    normed = trainer(world, BatchNorm(momentum=1), Dropout(0.5))
    normed.step(x[shard], y[shard])
    np.testing.assert_allclose(normed.weights()["1.running_mean"], x[:32].mean(0).ravel(), atol=1e-5)
    np.testing.assert_array_equal(*world.allgather(flat(normed)))

    # An overflow on one rank makes both skip the step, and both go on once the loss's scale is small enough.
    halves = Trainer(Dense(1), x[:1], loss=Loss.mean_squared_error(), precision="f16", device="cpu", comm=world)
    before, target = flat(halves), np.full((1, 1, 8, 1), 1000 * world.rank, np.float32)
    halves.step(x[:1], target)
    np.testing.assert_array_equal(flat(halves), before)
    for _ in range(16):
        halves.step(x[:1], target)
    assert (flat(halves) != before).all()
    np.testing.assert_array_equal(*world.allgather(flat(halves)))

    # With the same masks on both ranks, one example would leave the same half of the weights unchanged.
    ones = np.ones((1, 2000), np.float32)
    layers = Sequential(Dropout(0.5), Dense(1, bias=False))
    dropped = Trainer(layers, ones, loss=Loss.mean_absolute_error(), device="cpu", comm=world)
    before = flat(dropped)
    dropped.step(ones, [100.0])
    assert 0.7 < np.mean(flat(dropped) != before) < 0.8
elif task == "mistakes":
    together = trainer(world)
    for mistake in [
        lambda: together.step(x[:4], y[:4] + 9 * world.rank),
        lambda: together.fit(Dataset(x[world.rank :: 2], y[world.rank :: 2])),
        lambda: together.fit(Dataset(x, y)) if world.rank else together.step(x, y),
    ]:
        try:
            mistake()
        except tw.TensorweftError as error:
            os.write(1, f"{world.rank}: {error.message}\n".encode())
elif task == "cards":
    Trainer(Dense(1), x[:1], device=tw.Device("cuda"), comm=world)
elif task == "die":
    together = trainer(world)
    while together.steps < 3 or world.rank == 0:
        together.step(x, y)
    raise RuntimeError("rank 1 gives up")
