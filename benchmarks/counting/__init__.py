"""Counts what kernels do, from their machine code and from the simulators."""
