import subprocess
from pathlib import Path

import numpy as np
import pytest

TOOL = Path(__file__).resolve().parents[2] / "build/bin/lowp-run"


class Interpreter:
    """Runs lowp-run on a source. An input is an array, or the bytes of a file."""

    def __init__(self, folder):
        self.folder = folder

    def execute(self, source, inputs=(), flags=("--target", "ref")):
        (self.folder / "f.mlir").write_text(source)
        command = [TOOL, "f.mlir", *flags]
        for index, values in enumerate(inputs):
            path = self.folder / f"in{index}.npy"
            if isinstance(values, bytes):
                path.write_bytes(values)
            else:
                np.save(path, values)
            command.append(f"--input={path.name}")
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def __call__(self, source, *inputs, outputs=1):
        names = [f"out{index}.npy" for index in range(outputs)]
        flags = ["--target", "ref", *(f"--output={name}" for name in names)]
        done = self.execute(source, inputs, flags)
        assert done.returncode == 0, source + done.stderr
        return [np.load(self.folder / name) for name in names]

    def error(self, source, *inputs):
        done = self.execute(source, inputs)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr


@pytest.fixture
def interpret(tmp_path):
    return Interpreter(tmp_path)
