"""The jobs of yardsticks.c, which take turns with each case that is timed on a CPU."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

PIECES, PIECE_BYTES = 16, 16 << 20  # Together they are larger than a cache.


@cache
def jobs() -> dict[str, list[Callable[[], object]]]:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "yardsticks.so")
        flags = ["-O2", "-march=native", "-shared", "-fPIC", "-l:libgomp.so.1"]
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["clang-22", source, *flags, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.readAll.argtypes = [np.ctypeslib.ndpointer(), ctypes.c_size_t]
    pieces = np.ones((PIECES, PIECE_BYTES // 4), np.float32)
    return {
        "arithmetic": [library.multiply],
        "memory": [partial(library.readAll, piece, PIECE_BYTES) for piece in pieces],
        "handover": [library.passOn],
    }
