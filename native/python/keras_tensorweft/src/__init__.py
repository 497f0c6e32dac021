"""What Keras asks of a back end."""

from keras.src.backend.common.name_scope import name_scope
from keras.src.random.seed_generator import SeedGenerator, make_default_seed

from . import ops
from . import random as _random
from . import rnn as _rnn
from .devices import device_scope
from .namespace import Namespace
from .symbolic import compute_output_spec
from .variable import Variable

IS_THREAD_SAFE = True
SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

distribution_lib = None
random = Namespace("random", _random)
vars(random).update(SeedGenerator=SeedGenerator, make_default_seed=make_default_seed)
rnn = Namespace("rnn", _rnn)

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
