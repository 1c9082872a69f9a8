"""Saves and loads the state of delayed scaling, as safetensors."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from lowp._arrays import Array
from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp._files import PathLike, replace_file
from lowp._scaling import ScalingState

States: TypeAlias = Mapping[str, ScalingState]

_VERSION = 1
_METADATA_KEY = "lowp.scaling"
_TENSORS = ("history", "multiplier")
_SETTINGS = ("format", "margin", "algorithm")


def check_states(states: object, what: str) -> None:
    if not isinstance(states, Mapping):
        raise TypeError(f"{what} must map names to ScalingStates, not be a {type(states).__name__}")
    for name, state in states.items():
        if not isinstance(name, str) or not isinstance(state, ScalingState):
            raise TypeError(
                f"{what} must map names to ScalingStates, but maps {name!r} "
                f"to a {type(state).__name__}"
            )


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Says where a value was that the code inside refuses."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise CheckpointError(f"{place}: {error}") from None


@contextmanager
def open_safetensors(path: PathLike) -> Iterator[Any]:
    """A file whose tensors come as NumPy arrays."""
    with open(path, "rb"):  # Python's errors name the path.
        pass
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            yield file
    except (safetensors.SafetensorError, AttributeError) as error:
        raise ValueError(
            f"it is cut short, damaged or not safetensors ({error}); restore it from a copy, "
            "or use import_te_scaling if PyTorch wrote it"
        ) from None


def save_scaling(path: PathLike, states: States) -> None:
    """Writes named states to a safetensors file, which replaces any old one in a single step."""
    check_states(states, "states")
    tensors = {
        f"{name}.{part}": getattr(state, part)
        for name, state in states.items()
        for part in _TENSORS
    }
    settings = {
        name: {key: getattr(state, key) for key in _SETTINGS} for name, state in states.items()
    }
    header = json.dumps({"version": _VERSION, "states": settings})
    replace_file(path, safetensors.numpy.save(tensors, {_METADATA_KEY: header}))


def _read_settings(metadata: Mapping[str, str]) -> dict[str, object]:
    if _METADATA_KEY not in metadata:
        raise ValueError(
            "save_scaling did not write it; for TransformerEngine's state, use import_te_scaling"
        )
    try:
        header = json.loads(metadata[_METADATA_KEY])
    except (ValueError, RecursionError):
        header = None
    match header:
        case {"version": int(version)} if version > _VERSION:
            raise ValueError(
                f"it has version {version} of the format, but this lowp reads up to "
                f"version {_VERSION}; use a newer lowp"
            )
        case {"version": 1, "states": dict(settings)}:
            return settings
    raise ValueError("its list of states is damaged; restore it from a copy")


def load_scaling(
    path: PathLike, expected: States | None = None, *, strict: bool = True
) -> dict[str, ScalingState]:
    """Reads what `save_scaling` wrote.

    `expected` has the states of the model that is to go on from the file. A CheckpointError then
    names each one that is missing, unexpected or different in kind. Without `strict` those are
    warnings: a missing state is taken from `expected`, an unexpected one is returned too, and a
    history is cut or padded at its old end.
    """
    place, states = os.fspath(path), {}
    with reading(place):
        with open_safetensors(path) as file:
            settings = _read_settings(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        listed = {f"{name}.{part}" for name in settings for part in _TENSORS}
        if stray := listed ^ tensors.keys():
            raise ValueError(
                f"its tensors and its list of states differ in {sorted(stray)}; "
                "restore it from a copy"
            )
        for name, options in settings.items():
            with reading(f"state {name!r}"):
                if not isinstance(options, dict) or options.keys() != set(_SETTINGS):
                    raise ValueError("its settings are damaged; restore the file from a copy")
                arrays = (tensors[f"{name}.{part}"] for part in _TENSORS)
                states[name] = ScalingState(*arrays, **options)
    return match_states(states, expected, strict, place)


def _resize(history: Array, length: int) -> Array:
    resized, kept = np.zeros((length, *history.shape[1:]), history.dtype), min(len(history), length)
    resized[0], resized[length - kept + 1 :] = history[0], history[len(history) - kept + 1 :]
    return resized


def match_states(
    found: dict[str, ScalingState], expected: States | None, strict: bool, place: str
) -> dict[str, ScalingState]:
    """As `load_scaling` describes."""
    if expected is None:
        return found
    check_states(expected, "expected")
    mendable = [f"{name!r} is missing" for name in expected if name not in found]
    mendable += [f"{name!r} is unexpected" for name in found if name not in expected]
    fatal: list[str] = []
    matched = {**expected, **found}
    for name in filter(found.__contains__, expected):
        have, want = found[name], expected[name]
        for problems, what, had, wanted in [
            (fatal, "the shape", have.multiplier.shape, want.multiplier.shape),
            (fatal, "the format", have.format, want.format),
            (mendable, "a history length of", len(have.history), len(want.history)),
            (mendable, "the margin", have.margin, want.margin),
            (mendable, "the algorithm", have.algorithm, want.algorithm),
        ]:
            if had != wanted:
                problems.append(f"{name!r} has {what} {had}, not {wanted}")
        history = _resize(have.history, len(want.history))
        matched[name] = dataclasses.replace(want, history=history, multiplier=have.multiplier)
    if fatal or (mendable and strict):
        remedy = "load it without `expected`" if fatal else "pass strict=False to go on from it"
        listed = "".join(f"\n  {problem}" for problem in fatal + mendable)
        raise CheckpointError(f"{place} does not have the expected states; {remedy}:{listed}")
    warn((f"{place}: {problem}" for problem in mendable), CheckpointWarning)
    return matched
