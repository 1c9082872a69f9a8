"""Measures schedules on this machine, and compiles with the ones that won."""

from __future__ import annotations

import hashlib
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lowp import _calls
from lowp._files import PathLike, replace_file
from lowp._function import check_source

# More than a tuning file may have.
_MOST_READ = 1 << 23


def _to_sizes(call: int | Sequence[int]) -> list[int]:
    sizes = [operator.index(size) for size in (call if isinstance(call, Iterable) else [call])]
    if not sizes or not all(0 < size < 2**31 for size in sizes):
        raise ValueError(f"a size must be from 1 to 2^31 - 1, not {call!r}")
    return sizes


def tune(
    mlir_text: str | bytes,
    path: PathLike,
    target: str | None = None,
    *,
    entry: str | None = None,
    sizes: Iterable[int | Sequence[int]] = (),
    candidates: int = 8,
    progress: Callable[[int, int, str], object] | None = None,
) -> None:
    """Times schedules for a function's matmuls, checks their values, and saves the best in `path`.

    Each of `sizes` is one call to time: a number for every dynamic size, or one for each in turn.
    `candidates` are tried in the place of each default. `progress` hears how many are done, how
    many there are, and what was found. What the file has for other matmuls and devices stays.
    """
    check_source(mlir_text, entry)
    if not 0 < operator.index(candidates) < 2**31:
        raise ValueError(f"candidates must be positive, not {candidates}")
    folder = Path(os.path.realpath(path)).parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OSError(
            f"cannot write {os.fspath(path)}; give a name in a folder that can be written"
        )

    # A signal is handled only in Python code, so this always has some.
    def report(done: int, total: int, text: str) -> None:
        if progress:
            progress(done, total, text)

    text = _calls.tune(
        mlir_text.encode() if isinstance(mlir_text, str) else mlir_text,
        _calls.default_target() if target is None else target,
        entry,
        os.fsencode(path) if os.path.exists(path) and os.path.getsize(path) else b"",
        [_to_sizes(call) for call in sizes],
        candidates,
        report,
    )
    replace_file(path, text.encode())
    if os.fsencode(Path(path).resolve()) == _calls.tuning.path:
        use_tuning(path)


def use_tuning(path: PathLike | None) -> None:
    """What is compiled from now on takes its schedules from this file, or with None from none.

    A file that is missing, damaged or stale gets a PerformanceWarning then, and is ignored.
    """
    if path is None:
        _calls.tuning = _calls.Tuning()
        return
    whole, content = Path(path).resolve(), b""
    if whole.is_file():
        with suppress(OSError), whole.open("rb") as file:
            content = file.read(_MOST_READ)
    _calls.tuning = _calls.Tuning(os.fsencode(whole), hashlib.sha256(content).hexdigest()[:12])
