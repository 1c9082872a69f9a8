"""Compares lowp's counts and times with recorded ones. docs/regression.md describes it."""

from typing import Any

Record = dict[str, Any]
