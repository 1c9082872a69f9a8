"""What lowp raises and warns of."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

_LIBRARIES = ("lowp", "jax", "torch", "transformers")


@dataclass(frozen=True)
class Diagnostic:
    """An `error`, `warning`, `remark` or `note`. Its line is 0 if it has no place in the source."""

    severity: str
    message: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        place = f"{self.line}:{self.column}: " if self.line else ""
        return f"{place}{self.severity}: {self.message}"


class CompileError(ValueError):
    """The program is wrong, or its target cannot run it."""

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = tuple(diagnostics)


class PerformanceWarning(UserWarning):
    """lowp took a slow path, for the reason in the message."""


class CheckpointError(ValueError):
    """A checkpoint is damaged, unsafe to read, or not the one that was expected."""


class CheckpointWarning(UserWarning):
    """Some of a checkpoint was left, changed, or needs a step of the caller's."""


def warn(messages: Iterable[str], kind: type[Warning] = PerformanceWarning) -> None:
    """Blames the nearest caller outside lowp and the frameworks that call it."""
    for message in messages:
        level, frame = 1, inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
            level, frame = level + 1, frame.f_back
        warnings.warn(message, kind, stacklevel=level)
