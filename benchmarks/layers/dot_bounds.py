"""How far gfx11 may be from a sum that is exact elsewhere. It needs only NumPy.

Take n terms whose magnitudes add up to A, and whose sum is y. In any order, no partial sum is
above S = (A + |y|) / 2. By docs/simulator-amd.md, a step adds two products to a sum c. It loses
under five units, of 2^-24 times its larger product or 2^-26 |c|, and then rounds. In 2^-24:

- The units of products come to 5 A. A code that is left subnormal counts as its type's least normal
  number, which is at most 8 times as much. That makes 40 A.
- Those of c, and the rounding, come to 2.25 S for each of n / 2 steps. Padding changes nothing.
- Scaling a group of at least 16 and adding it on are two roundings, which come to n S / 8.
- Another 64 S covers a ragged end, the parts of a split sum, and errors in the errors.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from layers.base import PERIOD, Array, Layer

# The least and the greatest that each element of a result may be.
Bounds = tuple[Array, Array]


def sum_bounds(terms: int, total: Array, magnitude: Array) -> Bounds:
    """In f64. Rounding is monotonic, so they still hold after the same one as the result."""
    total, magnitude = np.asarray(total, np.float64), np.asarray(magnitude, np.float64)
    error = 2.0**-24 * (40 * magnitude + (1.25 * terms + 64) * (magnitude + abs(total)) / 2)
    return total - error, total + error


@cache
def _period_bounds(layer: Layer) -> Bounds:
    x = layer.activations(PERIOD).astype(np.float32)
    bands = (layer.weights(slice(row, row + 1024)) for row in range(0, layer.n, 1024))
    sums = np.concatenate([[x @ band.T, abs(x) @ abs(band.T)] for band in bands], axis=-1)
    low, high = sum_bounds(layer.k, *sums)
    return low.astype(np.float16), high.astype(np.float16)


def layer_bounds(layer: Layer, m: int) -> Bounds:
    """Around `layer.expected(m)`, for a layer with no bias."""
    (low, high), rows = _period_bounds(layer), np.arange(m) % PERIOD
    return low[rows], high[rows]


def count_outside(got: Array, bounds: Bounds) -> int:
    low, high = bounds
    if got.shape != low.shape:
        return max(got.size, low.size)
    return int((~((low <= got) & (got <= high))).sum())
