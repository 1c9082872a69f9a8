"""The recorded files. A kernel, a launch or a time takes one line, so that a diff can be read."""

from __future__ import annotations

import json
import re
from pathlib import Path

from lowp._files import replace_file
from regression import Record

FOLDER = Path(__file__).resolve().parent / "golden"


def counts_path(target: str) -> Path:
    return FOLDER / f"{target}.json"


def times_path(device: str, target: str) -> Path:
    name = re.sub(r"[^a-z0-9]+", "-", f"{device} {target}".lower()).strip("-")
    return FOLDER / "times" / f"{name}.json"


def read(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} does not hold a JSON object")
    return content


def _format(value: object, indent: str = "") -> str:
    is_nested = isinstance(value, dict) and any(isinstance(each, dict) for each in value.values())
    if not (isinstance(value, dict) and value and (is_nested or len(indent) < 2)):
        return json.dumps(value)
    inner = indent + " "
    lines = (f"{inner}{json.dumps(name)}: {_format(each, inner)}" for name, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write(path: Path, content: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, (_format(content) + "\n").encode())
