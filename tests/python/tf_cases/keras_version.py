"""Makes `import keras` give another release than the installed one."""

import importlib
import subprocess
import sys
from pathlib import Path


def use_keras(version: str) -> None:
    home = Path(__file__).parents[3] / f".cache/keras-{version}"
    if not home.exists():
        install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", str(home), f"keras=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    sys.path.insert(0, str(home))
    assert importlib.import_module("keras").__version__ == version
