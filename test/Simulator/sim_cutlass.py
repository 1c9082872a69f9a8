"""Builds CUTLASS matmuls with their host code, and launches them in the simulator."""

import ctypes
import functools
import subprocess
from pathlib import Path

from sim_driver import LIBRARY, aligned_bytes

from peers import cutlass_kernels

INPUTS = Path(__file__).parent / "Inputs"


@functools.cache
def build(source, *definitions, sm=90):
    """Returns the PTX and the host's library."""
    flags = [
        f"-gencode=arch=compute_{sm}a,code=compute_{sm}a", "-shared", "-Xcompiler=-fPIC",
        f"-L{cutlass_kernels.TOOLKIT / 'lib'}", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL",
        *(f"-D{definition}" for definition in definitions),
    ]  # fmt: skip
    if sm == 120:  # CUTLASS's shift of e2m1 codes compiles only after this header.
        flags.append("--pre-include=cute/tensor.hpp")
    library = cutlass_kernels.nvcc([source, INPUTS / "cutlass_host.cu"], flags, ".so")
    dump = [cutlass_kernels.TOOLKIT / "bin/cuobjdump", "-ptx", library]
    text = subprocess.check_output(dump, text=True)
    # The host code calls cuTensorMapEncodeTiled, which must be the simulator's.
    ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
    return text[text.index(".version") :], ctypes.CDLL(str(library))


def launch(sim, built, shape, *tensors, sms=4, overlap=True):
    ptx, host = built
    parameters, figures = aligned_bytes(4096), (ctypes.c_uint * 9)()
    addresses = (ctypes.c_uint64 * len(tensors))(*(tensor.address for tensor in tensors))
    host.prepare(*shape, sms, addresses, parameters, figures)
    assert figures[8] <= len(parameters)
    return sim.launch(
        sim.load(ptx, cutlass_kernels.KERNEL), parameters,
        grid=figures[0:3], cluster=figures[3:6], threads=figures[6], shared=figures[7],
        overlap=overlap,
    )  # fmt: skip
