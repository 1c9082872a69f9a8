"""Makes Triton use its own LLVM, which needs no GPU."""

import os
import tempfile

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def double(x):
    tl.store(x, 2 * tl.load(x))


with tempfile.TemporaryDirectory() as folder:
    os.environ["TRITON_CACHE_DIR"] = folder
    kernel = triton.compile(ASTSource(double, {"x": "*fp32"}), target=GPUTarget("cuda", 90, 32))
    assert "st.global" in kernel.asm["ptx"]
