"""Quantized products for JAX, with a format for the forward pass and for each gradient."""

from lowp.jax._products import dot_general, einsum

__all__ = ["dot_general", "einsum"]
