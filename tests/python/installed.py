"""What set-up has installed must be found. Otherwise a fault in finding it would only skip its tests."""

from pathlib import Path
from typing import NoReturn

import pytest

RECORDS = Path(__file__).resolve().parents[2] / ".cache/installed"


def absent(name: str, reason: str) -> NoReturn:
    """Ends a test that lacks `name`: with a failure if scripts/setup.sh has recorded it, and else with a skip."""
    if (RECORDS / name).exists():
        pytest.fail(f"{reason}, but set-up installed {name}: see {RECORDS / name}")
    pytest.skip(reason)


def needs(name: str, is_found: object) -> pytest.MarkDecorator:
    """A mark, on which conftest.py acts."""
    return pytest.mark.needs(name, bool(is_found))
