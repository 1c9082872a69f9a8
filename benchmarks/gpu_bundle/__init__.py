"""Checks and times lowp's kernels on a machine that has a GPU and no MLIR.

`make` and `cases` pack the bundle. It carries the other modules, and starts at `run`.
"""
