"""One rank of a Keras job, for test_keras.py. Rank 0 prints what each has found."""

import json
import sys
from pathlib import Path

import keras
import keras_cases
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
losses = {name: keras_cases.losses(name) for name in ["mnist_convnet", "clipping", "loss scale"]}

# Each rank starts from other weights, and has a folder of its own. The last batch has one example.
keras.utils.set_random_seed(world.rank)
folder = Path(sys.argv[1], str(world.rank))
folder.mkdir()
x = np.random.default_rng(0).standard_normal((33, 4), np.float32)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.BatchNormalization()])
model.compile("adam", "mse")
writers = [keras.callbacks.ModelCheckpoint(folder / "best.keras"), keras.callbacks.CSVLogger(folder / "log.csv")]
model.fit(x, x[:, 1:], 8, epochs=2, callbacks=writers, verbose=0)
model.save(folder.with_name("0") / "last.keras")

found = world.gather({"losses": losses, "weights": model.get_weights()[0].tolist()})
if world.rank == 0:
    print(json.dumps(found))
