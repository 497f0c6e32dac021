"""Fine-tunes with transformers and peft, from what Tensorweft saved: `peft_steps.py FOLDER CLASS STEPS RATE`.

The folder has `batch.npz`, and the models `first` and `trained`. With LoRA, each has its `adapter` too. It prints the
losses of training from the first, and writes the logits of the trained ones to `logits.npz`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from peft import PeftModel


def load(folder, kind, is_merged):
    if is_merged:
        model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
        assert not report["missing_keys"] and not report["mismatched_keys"], report
        return model
    base = json.loads((folder / "adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    config = kind.config_class.from_pretrained(folder)
    model = kind.from_pretrained(base, config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
    return PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True)


folder, kind, steps, rate = Path(sys.argv[1]), getattr(transformers, sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
batch = {name: torch.from_numpy(array) for name, array in np.load(folder / "batch.npz").items()}
has_adapter = (folder / "first/adapter").exists()

model = load(folder / "first", kind, not has_adapter).train()
optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], rate, momentum=0.9)
losses = []
for _ in range(steps):
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

with torch.no_grad():
    trained = {"theirs": model, "merged": load(folder / "trained", kind, True)}
    if has_adapter:
        trained["adapted"] = load(folder / "trained", kind, False)
    np.savez(folder / "logits.npz", **{name: each.eval()(**batch).logits.numpy() for name, each in trained.items()})
print(json.dumps(losses))
