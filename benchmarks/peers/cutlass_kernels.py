"""Compiles CUTLASS kernels for sm_90a. That takes long, so results are kept in build/cutlass."""

from __future__ import annotations

import hashlib
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from harness import ROOT

PACKAGES = Path(sysconfig.get_path("purelib"))
TOOLKIT = PACKAGES / "nvidia/cu13"
CACHE = ROOT / "build/cutlass"
BLOCKWISE = Path(__file__).with_name("cutlass_blockwise.cu")
KERNEL = "cutlass_matmul"

_TOOLS = ("nvidia-cutlass", "nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-cccl")
_FLAGS = (
    "-ccbin", "clang++-22", "-allow-unsupported-compiler", "-std=c++17", "-DNDEBUG", "-w",
    "--expt-relaxed-constexpr", "-DCUTLASS_ENABLE_GDC_FOR_SM90",
    f"-I{PACKAGES / 'cutlass_library/source/include'}", f"-I{TOOLKIT / 'include/cccl'}",
)  # fmt: skip


def nvcc(sources: Sequence[Path], flags: Sequence[str], suffix: str) -> Path:
    """Compiles the sources as one file, in order, unless the cache has the result."""
    text = "\n".join(source.read_text() for source in sources)
    key = repr((text, flags, _FLAGS[:-2], [version(tool) for tool in _TOOLS]))
    result = CACHE / f"{sources[0].stem}-{hashlib.sha256(key.encode()).hexdigest()[:16]}{suffix}"
    if result.exists():
        return result
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        source, output = Path(folder, "source.cu"), Path(folder, result.name)
        source.write_text(text)
        subprocess.run([TOOLKIT / "bin/nvcc", *_FLAGS, *flags, source, "-o", output], check=True)
        return output.replace(result)


def blockwise_cubin() -> Path:
    """The kernel of cutlass_blockwise.cu. A trip of its main loop is 128 x 128 x 128."""
    return nvcc([BLOCKWISE], ["-arch=sm_90a", "-cubin"], ".cubin")
