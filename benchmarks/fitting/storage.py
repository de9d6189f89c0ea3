"""Writing the coefficient file."""

import json
from pathlib import Path
from typing import Any

FILE = Path(__file__).resolve().parents[2] / "sklearn_idiv" / "_explain" / "coefficients.json"


def update(parts: dict[str, dict[str, Any]]) -> None:
    """Replace some entries of some parts of the file."""
    everything = json.loads(FILE.read_text())
    everything |= {name: everything.get(name, {}) | part for name, part in parts.items()}
    FILE.write_text(indented(everything) + "\n")


def indented(value: Any, depth: int = 0) -> str:
    """Write JSON with one line for each statistic and each explanation."""
    if depth == 3 or not isinstance(value, dict):
        return json.dumps(value)
    lines = (f"{' ' * (depth + 1)}{json.dumps(key)}: {indented(part, depth + 1)}" for key, part in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{' ' * depth}}}"
