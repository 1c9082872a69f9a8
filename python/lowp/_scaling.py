"""The state of delayed scaling, and its update."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from lowp import _arrays, _calls, _sources
from lowp._arguments import check_shape
from lowp._arrays import Array
from lowp._formats import FORMATS, choose, find_format
from lowp._function import call
from lowp._ir import F32
from lowp._types import to_integer, to_integers

ALGORITHMS = ("max", "most_recent")
_FORMATS = {
    FORMATS[f"fp8_{kind}"]: f"fp8_{kind}" for kind in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
}
_MOST_MARGIN = 64


def _own_copy(value: object, what: str) -> Array:
    return _arrays.read_only(np.array(_arrays.to_typed_array(value, F32, what), order="C"))


@dataclass(frozen=True, eq=False)
class ScalingState:
    """The past amaxes of some FP8 tensors, and the scales to quantize them with next.

    `history` has the shape (L, ...), with a column for each tensor, and `multiplier` (...). A
    multiplier takes the peak of its column, by `algorithm`, to the largest code over `2 ** margin`.
    States are equal if they have the same bits.

    >>> state = ScalingState.initial(length=3).update(2).update(7).update(3.5)
    >>> state.history, float(state.multiplier), float(state.scale)
    (array([0. , 7. , 3.5], dtype=float32), 64.0, 0.015625)
    """

    history: Array
    multiplier: Array
    _: KW_ONLY
    format: str = "fp8_e4m3"
    margin: int = 0
    algorithm: str = "max"

    def __post_init__(self) -> None:
        history = _own_copy(self.history, "history")
        multiplier = _own_copy(self.multiplier, "multiplier")
        if history.ndim == 0 or len(history) == 0:
            raise ValueError(f"history has the shape {history.shape}, but needs at least one row")
        check_shape(multiplier, history.shape[1:], "multiplier")
        if (wrong := multiplier[~(np.isfinite(multiplier) & (multiplier > 0))]).size:
            raise ValueError(f"multiplier has {wrong[0]}, but must be finite and positive")
        if (format := _FORMATS.get(find_format(self.format))) is None:
            raise ValueError(
                f"delayed scaling has no format {self.format!r}; "
                f"choose one of {', '.join(_FORMATS.values())}"
            )
        vars(self).update(
            history=history,
            multiplier=multiplier,
            format=format,
            margin=to_integer(self.margin, "margin", -_MOST_MARGIN, _MOST_MARGIN + 1),
            algorithm=choose(self.algorithm, "algorithm", ALGORITHMS),
        )

    @classmethod
    def initial(
        cls,
        shape: int | Sequence[int] = (),
        *,
        length: int = 1024,
        format: str = "fp8_e4m3",
        margin: int = 0,
        algorithm: str = "max",
    ) -> ScalingState:
        """No history, and scales of 1."""
        sizes = to_integers(shape if isinstance(shape, Sequence) else (shape,), "shape")
        history = np.zeros((to_integer(length, "length", low=1), *sizes), F32)
        return cls(history, np.ones(sizes, F32), format=format, margin=margin, algorithm=algorithm)

    @property
    def scale(self) -> Array:
        """`1 / multiplier`, which is what `quantize` and `linear` take."""
        return np.asarray(1 / self.multiplier)

    @property
    def largest_code(self) -> float:
        return float(ml_dtypes.finfo(FORMATS[self.format].codes).max)

    def update(
        self, amax: ArrayLike, *, target: str | None = None, device: str = "auto"
    ) -> ScalingState:
        """The state after a step in which the tensors had these largest magnitudes.

        A tensor whose amax is 0 counts as unused, and keeps its state.
        """
        given = _arrays.to_typed_array(amax, F32, "amax")
        check_shape(given, self.multiplier.shape, "amax")
        limit = self.largest_code * 2.0**-self.margin
        source = _sources.update_scale(len(self.history), limit, self.algorithm == "most_recent")
        flat = [given.ravel(), self.history.reshape(len(self.history), -1), self.multiplier.ravel()]
        history, multiplier = cast(
            list[Array], call(_calls.load(source, target, device), flat, [None, None])
        )
        return dataclasses.replace(
            self,
            history=history.reshape(self.history.shape),
            multiplier=multiplier.reshape(given.shape),
        )

    def _identity(self) -> tuple[object, ...]:
        arrays = self.history.shape, self.history.tobytes(), self.multiplier.tobytes()
        return *arrays, self.format, self.margin, self.algorithm

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScalingState) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())
