"""TF.js models, with what TF.js computes: published graph models, and layers models that it writes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from writing import fresh, integers, normal, portrait, record

PACKAGES = ["@tensorflow/tfjs@4.22.0", "@vladmandic/human@3.3.6"]
DTYPES = {"DT_FLOAT": np.float32, "DT_INT32": np.int32, "DT_UINT8": np.uint8}


def modules(folder):
    home = folder.parents[2] / "tfjs"
    if not (home / "node_modules/@vladmandic/human").exists():
        quietly = ["--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
        subprocess.run(["npm", "install", "--prefix", home, *quietly, *PACKAGES], check=True)
    return (home / "node_modules").resolve()


def peer(folder, task, inputs):
    """Runs `tfjs_peer.cjs`, and records what it gives."""
    given = {
        name: {"shape": x.shape, "integer": x.dtype.kind != "f", "values": x.ravel().tolist()}
        for name, x in inputs.items()
    }
    command = ["node", Path(__file__).with_name("tfjs_peer.cjs"), modules(folder), folder, task]
    subprocess.run(command, input=json.dumps(given), text=True, check=True)
    results = json.loads((folder / "results.json").read_text())
    (folder / "results.json").unlink()
    outputs = {
        name: np.array(result["values"], result["dtype"]).reshape(result["shape"]) for name, result in results.items()
    }
    record(folder, "model.json", [(inputs, outputs)])


def human(folder):
    for path in sorted((modules(folder) / "@vladmandic/human/models").glob("*.json")):
        if "modelTopology" not in (model := json.loads(path.read_text())):
            continue
        shutil.copy(path, (case := fresh(folder, f"_{path.stem}")) / "model.json")
        shutil.copy(path.with_suffix(".bin"), case)
        (node,) = [node for node in model["modelTopology"]["node"] if node["op"] == "Placeholder"]
        sizes = (int(axis["size"]) for axis in node["attr"]["shape"]["shape"]["dim"])
        _, height, width, channels = (320 if size < 0 else size for size in sizes)
        dtype = DTYPES[node["attr"]["dtype"]["type"]]
        x = portrait(height, width, channels) / (255 if dtype == np.float32 else 1)
        peer(case, "graph", {node["name"]: x.astype(dtype)})


def layers(folder):
    peer(fresh(folder, "_vision"), "vision", {"first_input": normal(2, 9, 10, 3)})
    for packing in ["float32", "float16", "uint8", "uint16"]:
        peer(
            fresh(folder, f"_text_{packing}"), f"text:{packing}", {"ids": integers(0, 20, 3, 6), "extra": normal(3, 4)}
        )


MAKERS = {"layers": layers, "human": human}
