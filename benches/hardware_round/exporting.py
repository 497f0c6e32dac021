"""What the modules that export models share: `python -m MODULE FOLDER quick|full NAME...`."""

import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

# Takes an empty folder, and whether the sizes are those of a rehearsal.
Exporter = Callable[[Path, bool], None]


def export_named(exporters: Mapping[str, Exporter]) -> None:
    """Each folder gets its name once it is whole. One that fails does not stop the others."""
    root, sizes, *names = sys.argv[1:]
    for name in names:
        draft = Path(root, f"{name}.draft")
        draft.mkdir()
        try:
            exporters[name](draft, sizes == "quick")
            draft.rename(draft.with_name(name))
        except Exception:
            traceback.print_exc()
