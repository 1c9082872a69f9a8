"""Compiles MODULE for IREE's CPU back end, and runs its @main from IN.npz to OUT.npz."""

import sys

import numpy as np
from iree import compiler, runtime

module, inputs, outputs = sys.argv[1:]
flags = ["--iree-llvmcpu-target-cpu=host"]
compiled = compiler.compile_file(module, target_backends=["llvm-cpu"], extra_args=flags)
results = runtime.load_vm_flatbuffer(compiled, driver="local-sync").main(*np.load(inputs).values())
np.savez(outputs, *(x.to_host() for x in (results if isinstance(results, tuple) else [results])))
