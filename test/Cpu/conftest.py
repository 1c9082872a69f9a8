import itertools

import pytest
from programs import Program
from retarget import FencedBuffer

import lowp_abi as abi


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Makes a `Program` for a CPU from its text."""
    monkeypatch.setattr(abi, "Buffer", FencedBuffer)
    monkeypatch.setenv("LOWP_CACHE_DIR", "")
    device, numbers = abi.Device("cpu"), itertools.count()

    def make(source, target="cpu"):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        return Program(device, folder, source, target)

    return make
