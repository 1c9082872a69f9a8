"""Fuzzes the reader of PyTorch's files and pickles, with libFuzzer through Atheris."""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np


def read(data):
    """As a whole file, and as the pickle of one module."""
    import lowp

    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Path(file.name).write_bytes(data)
        for source in file.name, {"a._extra_state": np.frombuffer(data, np.uint8)}:
            with contextlib.suppress(lowp.CheckpointError):
                lowp.import_te_scaling(source)


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["lowp", "pickletools", "zipfile"]):
        import lowp  # noqa: F401
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
