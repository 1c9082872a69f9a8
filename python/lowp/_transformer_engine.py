"""Delayed scaling as TransformerEngine's modules keep it, under their `_extra_state` keys."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import numpy as np

from lowp import _pickles, _torch_files
from lowp._arrays import Array
from lowp._budget import Budget, check_modules
from lowp._checkpoints import States, check_states, match_states, open_safetensors, reading
from lowp._errors import CheckpointError, CheckpointWarning, warn
from lowp._files import PathLike, replace_file
from lowp._formats import choose
from lowp._pickles import Call
from lowp._scaling import ALGORITHMS, ScalingState

_KEY = "_extra_state"
_VARIABLES = "extra_fp8_variables"
_ATTENTION, _OLD_ATTENTION = "core_attention", "core_attention.fused_attention"
_RECIPES = "transformer_engine.common.recipe."
_RECIPE_CLASSES = [
    *("DelayedScaling", "Format", "_FormatHelper", "MMParams", "QParams", "CustomRecipe"),
    *("Float8CurrentScaling", "Float8BlockScaling", "MXFP8BlockScaling", "NVFP4BlockScaling"),
]
_FORMAT_OF_MAX = {448: "fp8_e4m3", 57344: "fp8_e5m2"}
_MAX_OF_FORMATS = {"hybrid": (448, 57344), "e4m3": (448, 448), "e5m2": (57344, 57344)}
_NESTED = (list, Mapping)
_MOST_DEPTH = 32


class _Pass(NamedTuple):
    name: str
    suffix: str
    columns_per_gemm: int

    @property
    def keys(self) -> tuple[str, str]:
        """Of its history and its multipliers."""
        return f"amax_history_{self.suffix}", f"scale_{self.suffix}"

    def fields(self, module: Mapping[str, Any]) -> Mapping[str, Any]:
        """Modules of the operation API have a dict for each pass."""
        nested = module.get(self.name)
        return nested if isinstance(nested, dict) else module


_PASSES = _Pass("forward", "fwd", 3), _Pass("backward", "bwd", 2)


def _join(*names: str) -> str:
    return ".".join(filter(None, names))


def _is_key(name: str) -> bool:
    return name.rpartition(".")[2] == _KEY


def _find_entries(top: object) -> list[tuple[str, Any]]:
    """Each module's path and value. The keys of enclosing dicts and lists start the path."""
    entries: list[tuple[str, Any]] = []
    seen: set[int] = set()

    def visit(value: Mapping[Any, Any] | list[Any], path: tuple[str, ...]) -> None:
        if len(path) > _MOST_DEPTH:
            raise ValueError(f"it nests more than {_MOST_DEPTH} deep; pass just the state_dict")
        seen.add(id(value))
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            if isinstance(key, str) and _is_key(key):
                entries.append((_join(*path, key.rpartition(".")[0]), item))
                check_modules(len(entries))
            elif isinstance(item, _NESTED) and isinstance(key, str | int) and id(item) not in seen:
                visit(item, (*path, str(key)))

    if isinstance(top, _NESTED):
        visit(top, ())
    return entries


def _read_safetensors(path: PathLike) -> dict[str, Array]:
    with open_safetensors(path) as file:
        names, budget = [*filter(_is_key, file.keys())], Budget()
        check_modules(len(names))
        for tensor in map(file.get_slice, names):
            spend = budget.spend_module if tensor.get_dtype() == "U8" else budget.spend_bytes
            bits = re.search(r"\d+", tensor.get_dtype())  # BOOL has no number.
            spend(math.prod(tensor.get_shape()) * (int(bits[0]) if bits else 8) // 8)
        return {name: file.get_tensor(name) for name in names}


def _open(path: PathLike, reader: _torch_files.Reader, opened: ExitStack) -> object:
    file = opened.enter_context(open(path, "rb"))  # noqa: SIM115
    start = file.read(9)
    if start[8:] == b"{":
        return _read_safetensors(path)
    if not start.startswith((b"\x80", b"PK")):
        raise ValueError("neither torch.save nor safetensors wrote it")
    file.seek(0)
    return reader.load_file(file, opened)


def _name_fields(value: object) -> object:
    """The first generation kept a list."""
    if not (isinstance(value, list) and len(value) == 10):
        return value
    keys = [key for way in _PASSES for key in reversed(way.keys)]
    return dict(zip([*keys, "global_fp8_buffer"], value, strict=False))


def _unwrap(value: object, reader: _torch_files.Reader) -> object:
    """Takes a module's state out of whichever container its generation used."""
    if (data := reader.buffer(value)) is not None:
        return reader.load_buffer(data)
    if (data := reader.pickle(value)) is not None:
        return reader.load_pickle(data) if data else None
    return _name_fields(value)


def _check_limits(entries: list[tuple[str, Any]], reader: _torch_files.Reader) -> None:
    """Before any module is loaded: all sizes, which need no reading, then the largest pickles."""
    packed = []
    for module, value in entries:
        with reading(key := repr(_join(module, _KEY))):
            if size := reader.charge_size(value):
                packed.append((size, key, value))
            elif isinstance(fields := _name_fields(value), dict):
                for way in _PASSES:
                    for name in way.keys:
                        reader.charge_size(way.fields(fields).get(name))
    for _, key, value in sorted(packed, key=lambda entry: -entry[0]):
        with reading(key):
            reader.charge_pickles(value, len(packed))


def _recorded_settings(fields: Mapping[str, Any], way: _Pass) -> dict[str, Any]:
    match fields.get("recipe"):
        case Call(path, _, dict(recipe)) if path == f"{_RECIPES}DelayedScaling":
            match recipe.get("fp8_format"):
                case Call(_, (Call(_, (_, _) as maxima),)):
                    largest = maxima[_PASSES.index(way)]
                case _:
                    raise ValueError("its recipe has no format; restore it from a copy")
            margin, algorithm = recipe.get("margin"), recipe.get("amax_compute_algo")
            if not isinstance(margin, int) or not isinstance(algorithm, str):
                raise ValueError("its recipe has no margin or algorithm; restore it from a copy")
            return {"format": largest, "margin": margin, "algorithm": algorithm}
    variables = fields.get(_VARIABLES)
    return {"format": variables.get(f"fp8_max_{way.suffix}")} if isinstance(variables, dict) else {}


def _read_pass(
    fields: Mapping[str, Any], way: _Pass, given: Mapping[str, Any], reader: _torch_files.Reader
) -> ScalingState | None:
    keys = way.keys
    if not any(key in fields for key in keys):
        return None
    history, multiplier = (reader.array(fields.get(key)) for key in keys)
    if history is None or multiplier is None or history.ndim != 2:
        raise ValueError(f"{' and '.join(keys)} are not a matrix and a row; restore it from a copy")
    recorded = _recorded_settings(fields, way)
    settings = {
        key: own if recorded.get(key) is None else recorded[key] for key, own in given.items()
    }
    if unknown := [f"{key}=" for key, value in settings.items() if value is None]:
        raise ValueError(
            f"it does not record its whole recipe; pass {' and '.join(unknown)} as in training"
        )
    largest = settings["format"]
    if not isinstance(largest, int | float) or largest not in _FORMAT_OF_MAX:
        raise ValueError("its format is neither E4M3 nor E5M2; restore it from a copy")
    settings["format"] = _FORMAT_OF_MAX[int(largest)]
    return ScalingState(history, multiplier, **settings)


def _add_result_columns(state: ScalingState, way: _Pass) -> ScalingState:
    """The first generations had no column for what a GEMM gives."""

    def pad(array: Array, value: int) -> Array:
        by_gemm = array.reshape(*array.shape[:-1], -1, way.columns_per_gemm - 1)
        added = np.full((*by_gemm.shape[:-1], 1), value, array.dtype)
        return np.concatenate([by_gemm, added], -1).reshape(*array.shape[:-1], -1)

    return dataclasses.replace(
        state, history=pad(state.history, 0), multiplier=pad(state.multiplier, 1)
    )


def _read_module(
    fields: Mapping[str, Any], given: Mapping[_Pass, Any], reader: _torch_files.Reader
) -> dict[_Pass, ScalingState]:
    states = {}
    for way in _PASSES:
        if state := _read_pass(way.fields(fields), way, given[way], reader):
            states[way] = state
    if "global_fp8_buffer" not in fields:
        return states
    # These generations updated at the start of the next pass.
    widths = [state.multiplier.size for state in states.values()]
    if len(widths) == 2 and widths[0] == 2 * widths[1] > 0:
        states = {way: _add_result_columns(state, way) for way, state in states.items()}
    return {
        way: state.update(np.zeros_like(state.multiplier), target="ref")
        for way, state in states.items()
    }


def _is_transformer_engines(fields: object) -> bool:
    marks = {"recipe", _VARIABLES, "forward", "backward", "scale_fwd", "scale_bwd"}
    return isinstance(fields, dict) and (not fields or not marks.isdisjoint(fields))


def _read_modules(
    top: object, given: Mapping[_Pass, Any], reader: _torch_files.Reader
) -> tuple[dict[str, ScalingState], list[str]]:
    """The states by name, and what else the caller should hear."""
    entries, notes = _find_entries(top), []
    _check_limits(entries, reader)
    states: dict[str, ScalingState] = {}
    # Attention's present key comes first, and so wins.
    for module, value in sorted(entries, key=lambda entry: entry[0].endswith(_OLD_ATTENTION)):
        key = repr(_join(module, _KEY))
        with reading(key):
            fields = _unwrap(value, reader)
            if not _is_transformer_engines(fields):
                notes += (
                    [] if fields is None else [f"{key} is not TransformerEngine's, and is left"]
                )
                continue
            found = _read_module(cast(dict[str, Any], fields), given, reader)
        if module.endswith(_OLD_ATTENTION):
            module = module.removesuffix(_OLD_ATTENTION) + _ATTENTION
        for way, state in found.items():
            if states.setdefault(name := _join(module, way.name), state) != state:
                notes.append(f"{key} has another state for {name!r}, which is left")
    return states, notes if states else [*notes, "it has no state of delayed scaling"]


def import_te_scaling(
    source: PathLike | Mapping[str, Any],
    expected: States | None = None,
    *,
    strict: bool = True,
    margin: int | None = None,
    algorithm: str | None = None,
    format: str | None = None,
) -> dict[str, ScalingState]:
    """Reads the state of any TransformerEngine, from a state_dict or a file with one in it.

    Each module gives the states `<module>.forward` and `<module>.backward`. `margin`, `algorithm`
    and `format`, which is "hybrid", "e4m3" or "e5m2", serve only where the source does not record
    them. `expected` and `strict` are those of `load_scaling`. No code in a pickle is run.
    """
    maxima: tuple[int | None, ...] = (None, None)
    if format is not None:
        maxima = _MAX_OF_FORMATS[choose(format, "format", list(_MAX_OF_FORMATS))]
    algorithm = None if algorithm is None else choose(algorithm, "algorithm", ALGORITHMS)
    given = {
        way: {"format": largest, "margin": margin, "algorithm": algorithm}
        for way, largest in zip(_PASSES, maxima, strict=True)
    }
    reader = _torch_files.Reader([_RECIPES + name for name in _RECIPE_CLASSES])
    place = "the state_dict" if isinstance(source, Mapping) else os.fspath(source)
    with ExitStack() as opened, reading(place):
        top = source if isinstance(source, Mapping) else _open(source, reader, opened)
        states, notes = _read_modules(top, given, reader)
    warn((f"{place}: {note}" for note in notes), CheckpointWarning)
    return match_states(states, expected, strict, place)


def _write_recipe(module: str, states: Mapping[_Pass, ScalingState]) -> Call:
    first, *_ = states.values()
    kinds = {(len(state.history), state.margin, state.algorithm) for state in states.values()}
    fitting = [
        maxima
        for maxima in _MAX_OF_FORMATS.values()
        if all(_FORMAT_OF_MAX[maxima[_PASSES.index(way)]] == states[way].format for way in states)
    ]
    if len(kinds) > 1 or not fitting:
        raise CheckpointError(
            f"no recipe of TransformerEngine's fits module {module!r}; give its passes one history "
            "length, margin and algorithm, and fp8_e4m3 or fp8_e5m2, with fp8_e4m3 first in a mix"
        )
    format = Call(f"{_RECIPES}Format", (Call(f"{_RECIPES}_FormatHelper", fitting[0], is_new=True),))
    settings = {
        "margin": first.margin,
        "fp8_format": format,
        "amax_history_len": len(first.history),
        "amax_compute_algo": first.algorithm,
        "scaling_factor_compute_algo": None,
        "reduce_amax": True,
        "fp8_dpa": False,
        "fp8_mha": False,
    }
    return Call(f"{_RECIPES}DelayedScaling", (), settings, is_new=True)


def _write_module(module: str, states: Mapping[_Pass, ScalingState]) -> Array:
    """One payload for both kinds of module: each ignores the keys of the other."""
    recipe = _write_recipe(module, states)
    flat: dict[str, object] = {}
    payload: dict[str, object] = {}
    for way, state in states.items():
        arrays = {
            "scale": state.multiplier,
            "scale_inv": state.scale,
            "amax_history": state.history,
        }
        tensors = {
            f"{key}_{way.suffix}": _torch_files.pickled_tensor(a) for key, a in arrays.items()
        }
        payload[way.name] = {"recipe": recipe, **tensors, _VARIABLES: {}}
        flat |= tensors
    gemms = [divmod(state.multiplier.size, way.columns_per_gemm) for way, state in states.items()]
    if gemms == [(gemms[0][0], 0)] * len(_PASSES):
        payload |= {"recipe": recipe, **flat, _VARIABLES: {"num_gemms": gemms[0][0]}}
    return np.frombuffer(bytearray(_pickles.dump(payload, 3)), np.uint8)


def export_te_scaling(states: States, path: PathLike | None = None) -> dict[str, Array]:
    """The `_extra_state` entries, as arrays of bytes, for states named as `import_te_scaling` does.

    With `path`, also writes them as a file for `torch.load`, which replaces any old one in a single
    step. Warns of the variable that TransformerEngine needs before it loads them.
    """
    check_states(states, "states")
    modules: dict[str, dict[_Pass, ScalingState]] = {}
    for name, state in states.items():
        module, _, last = name.rpartition(".")
        way = next((way for way in _PASSES if way.name == last), None)
        if way is None or state.multiplier.ndim != 1:
            raise CheckpointError(
                f"TransformerEngine has no place for {name!r}; end its name in .forward or "
                ".backward, and give it one axis of columns"
            )
        modules.setdefault(module, {})[way] = state
    entries = {_join(module, _KEY): _write_module(module, own) for module, own in modules.items()}
    if path is not None:
        replace_file(path, _torch_files.saved_tensors(entries))
    advice = (
        "TransformerEngine 2.16.1 and later need NVTE_ALLOW_UNSAFE_PICKLE_EXTRA_STATE=1 to load it"
    )
    warn([f"delayed-scaling state is a pickle, so {advice}"], CheckpointWarning)
    return entries
