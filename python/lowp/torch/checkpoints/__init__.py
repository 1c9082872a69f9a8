"""Reads the checkpoints of other quantizers, and writes compressed-tensors."""
