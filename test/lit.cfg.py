"""lit's settings. CMake's lit.site.cfg.py sets the paths, then loads this file."""

import os
from pathlib import Path

import lit.formats

config = globals()["config"]
source = Path(config.lowp_source_dir)
build = Path(config.lowp_build_dir)

config.name = "lowp"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

# LLVM's folder has FileCheck, not, count, split-file and the stock mlir-opt.
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, config.environment["PATH"]]
)
if config.lowp_sanitize:
    config.available_features.add("sanitizers")
config.substitutions += [
    ("%python", f'"{source / ".venv/bin/python"}"'),
    ("%plugin", f'"{build / "lib/libLowpPlugin.so"}"'),
    ("%lib", f'"{build / "lib"}"'),
    ("%root", f'"{source}"'),
]
