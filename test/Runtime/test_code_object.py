"""A library for gfx11 holds a code object that meets LLVM's AMDGPUUsage, as ROCm's loader needs."""

import ctypes
import json
import re
import struct
import subprocess

import pytest

import lowp_abi as abi
from counting.figures import compile_lowp
from layers.base import Layer

MACHINES = {"gfx1100": 0x41, "gfx1151": 0x4A}  # EF_AMDGPU_MACH, with no feature's bits.
KERNARG_POINTER, WAVE_32 = 1 << 3, 1 << 10  # Of kernel_code_properties.
MODE_SHIFT, KEEP_SUBNORMALS = 12, 0xF0  # In COMPUTE_PGM_RSRC1. Rounding to nearest is 0.


def read_elf(path, *flags):
    return subprocess.check_output(["llvm-readelf-22", *flags, path], text=True)


@pytest.mark.parametrize("target", MACHINES)
def test_the_code_object_is_loadable(tmp_path, target):
    compile_lowp(Layer(64, 256).source(16), target, "so", tmp_path / "layer.so")
    module = abi.Module(abi.Device("sim", target=target), tmp_path / "layer.so")
    image = ctypes.string_at(module.descriptor.cubin, module.descriptor.cubin_size)
    path = tmp_path / "layer.hsaco"
    path.write_bytes(image)

    # 64 bits, little-endian, AMDGPU_HSA, code object version 5, ET_DYN and EM_AMDGPU.
    assert struct.unpack_from("<4sBBxBB7xHH", image) == (b"\x7fELF", 2, 1, 64, 3, 3, 224)
    assert struct.unpack_from("<I", image, 48) == (MACHINES[target],)
    assert "NEEDED" not in read_elf(path, "--dynamic")
    (file,) = json.loads(read_elf(path, "--elf-output-style=JSON", "-Sr", "--dyn-syms"))
    assert not file["Relocations"]
    sections = [entry["Section"] for entry in file["Sections"]]
    symbols = {s["Symbol"]["Name"]["Name"]: s["Symbol"] for s in file["DynamicSymbols"][1:]}
    assert all(symbol["Section"]["Value"] for symbol in symbols.values()), "undefined"

    notes = read_elf(path, "--notes")
    assert f"amdgcn-amd-amdhsa--{target}" in notes and "hidden_" not in notes
    kernels = re.findall(r"\.symbol: +(\w+)\.kd", notes)
    assert sorted(kernels) == sorted(
        re.findall(r"amdgpu_kernel void @(\w+)", str(module.descriptor.ptx))
    )
    assert len(kernels) > 1
    for name in kernels:
        code, descriptor = symbols[name], symbols[f"{name}.kd"]
        assert (descriptor["Size"], descriptor["Value"] % 64, code["Value"] % 256) == (64, 0, 0)
        section = sections[descriptor["Section"]["Value"]]
        offset = section["Offset"] + descriptor["Value"] - section["Address"]
        scratch, entry, modes, properties = struct.unpack_from("<4xI8xq24xI4xH", image, offset)
        assert descriptor["Value"] + entry == code["Value"]
        assert (scratch, properties) == (0, KERNARG_POINTER | WAVE_32)
        assert modes >> MODE_SHIFT & 0xFF == KEEP_SUBNORMALS
