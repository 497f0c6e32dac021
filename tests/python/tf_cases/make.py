"""Makes one family of TensorFlow's files, with what TensorFlow, LiteRT or Keras computes for them.

usage: make.py ROOT FAMILY [MAKER..]

A family is a module beside this one. It is made again when any of the scripts that it uses has changed.
"""

import hashlib
import importlib
import os
import shutil
import sys
import traceback
from pathlib import Path

HERE = Path(__file__).parent
SHARED = ["writing.py", "op_groups.py", "layer_groups.py", "keras_files.py", "tfjs_peer.cjs"]
BORROWED = {"arguments": ["recipes.py"], "older_keras": ["recipes.py"], "quantised": ["applications.py"]}
BORROWED["breadth"] = ["lite.py"]
BORROWED["early_keras"] = ["arguments.py", "recipes.py"]


def main(root, family, *chosen):
    folder = Path(root) / family
    names = [f"{family}.py", *SHARED, *BORROWED.get(family, [])]
    sources = b"".join((HERE / name).read_bytes() for name in names if (HERE / name).exists())
    stamp, digest = folder / "stamp", hashlib.sha256(sources).hexdigest()
    if not chosen:
        if stamp.exists() and stamp.read_text() == digest:
            return
        shutil.rmtree(folder, ignore_errors=True)
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0")
    failed = []
    for name, make in importlib.import_module(family).MAKERS.items():
        try:
            if name in chosen or not chosen:
                importlib.import_module("writing").reseed()
                make(folder / name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"could not make {failed} of {family}")
    if not chosen:
        stamp.write_text(digest)


if __name__ == "__main__":
    main(*sys.argv[1:])
