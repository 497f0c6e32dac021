"""The files of an earlier Keras 3, which treats masks otherwise and writes them into its configurations."""

import importlib

from keras_version import use_keras

use_keras("3.12.4")
# Not the vision layers, since it cannot run channels-first ones on a CPU.
GROUPS = ["masks_3", "refused_3", "sequences_3", "sequential_3", "structure_3"]
MAKERS = {name: importlib.import_module("keras_files").MAKERS[name] for name in GROUPS}
RECIPES = ["past_masks_3", "shared_between_models_3", "transfer_3", "translator_3"]
MAKERS |= {name: importlib.import_module("recipes").MAKERS[name] for name in RECIPES}
