"""The programs whose values the GPU bundle checks, with their arguments and exact results.

They are built from the tests' helpers when the bundle is packed. It does not carry this file.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import attentions
import ml_dtypes
import numpy as np
import pairs
import scale_updates
from einsums import Einsum, Operand
from problem import draw, rounded
from programs import Program
from quantize_cases import (
    BYTE_FLOATS,
    E2M1,
    E4M3,
    E8M0,
    FLAVOURS,
    FLOATS,
    NARROW,
    POWER_RULES,
    Format,
    Quantize,
    dequantize,
    draw_values,
    module,
)

from harness import ROOT
from layers.base import Array
from layers.dot_bounds import Bounds, sum_bounds
from layers.floats import FORMATS
from lowp_abi import Device

PRODUCT = "mk,nk->mn"
E5M2 = "f8E5M2"
# A timed tensor repeats a square tile. Every block divides its side, which is no power of two.
TILE, TIMED_SIDE, SMALL_SIDE = 384, 8192, 512
# What --small keeps of the stages that have many cases.
SMALL = {
    "floats": ("mxfp4-bf16-m1-packed", "mxfp8-km-kn", "every-f6E2M3FN-bf16-in-place"),
    "rules": ("nvfp4-stochastic", "every-f16-to-f8E4M3FN", "f8E5M2-to-bf16"),
    "einsums": ("integers", "long-sum"),
    "pairs": ("0-m19", "grouped-by-id-fp8", "gated-quantize-amax-m9"),
    "attention": ("fp8-tokens-prefill", "bf16-fp8-decode"),
    "quantize": ("quantize-mxfp6", "quantize-nvfp4-given-global", "dequantize-mxfp4"),
}


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    inputs: Sequence[Array]
    results: Callable[[], Sequence[Array]]
    signed_zeros: bool = False  # The sign of a sum that is zero depends on its order.
    # Of the only result on gfx11. None if it is exact there too.
    bounds: Callable[[], Bounds] | None = None


def growth(*operands: Any) -> int:
    """A float zero point or an offset splits a sum in two, as docs/numerics.md says."""
    return math.prod(3 if (one.zero or one.offset) in FLOATS else 1 for one in operands)


def f32_bounds(terms: int, total: Array, magnitude: Array) -> Bounds:
    low, high = sum_bounds(terms, total, magnitude)
    return low.astype(np.float32), high.astype(np.float32)


def einsum_bounds(einsum: Any) -> Bounds:
    terms = int(einsum.numpy([np.ones_like(value) for value in einsum.values]).max())
    magnitude = einsum.numpy([abs(value) for value in einsum.values])
    return f32_bounds(terms, einsum.expected(), growth(*einsum.operands) * magnitude)


def problem_bounds(problem: Any, inputs: Sequence[Array]) -> Bounds:
    total, magnitude = problem.oracle(inputs)
    ends = sum_bounds(problem.k, total, growth(problem) * magnitude)
    bias = inputs[-1] if problem.bias else np.float32(0)
    low, high = (rounded(rounded(end, problem.y) + bias, problem.y) for end in ends)
    return low, high


def reference(source: str, inputs: Sequence[Array]) -> Sequence[Array]:
    with tempfile.TemporaryDirectory() as folder:
        results: Sequence[Array] = Program(Device("sim"), Path(folder), source).reference(*inputs)
        return results


def by_reference(name: str, source: str, inputs: Sequence[Array]) -> Case:
    return Case(name, source, inputs, partial(reference, source, inputs), signed_zeros=True)


def by_numpy(name: str, einsum: Any) -> Case:
    """Without parts, it draws numbers so short that every order of summing is exact."""
    if not einsum.parts:
        einsum.draw(np.random.default_rng(0), exact=True)
    dtype = {"f32": np.float32, "f64": np.float64, "i32": np.int32}[einsum.result]
    case = Case(name, einsum.function(), einsum.inputs, lambda: [einsum.expected().astype(dtype)])
    # No dot instruction takes an f32 operand.
    if dtype != np.float32 or any(operand.element == "f32" for operand in einsum.operands):
        return case
    return replace(case, bounds=partial(einsum_bounds, einsum))


def every_value(element: str) -> Array:
    dtype = np.dtype((BYTE_FLOATS | FLOATS)[element])
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return np.asarray(codes.view(dtype), np.float32)


def int4_sweep(count: int) -> Iterator[Case]:
    """Some of the tests' sweep of integer weights, and a quantize."""
    for seed in range(count):
        problem = draw(seed)[0]
        inputs = problem.exact_inputs(seed)
        results: Callable[[], list[Array]] = partial(list, [problem.exact_result(inputs)])
        bounds = partial(problem_bounds, problem, inputs)
        yield Case(f"sweep-{seed}", problem.source(), inputs, results, bounds=bounds)
    text = (ROOT / "examples/quantize.mlir").read_text().replace("4096x4096", "37x300")
    dense = np.random.default_rng(0).standard_normal((37, 300)).astype(np.float16)
    yield by_reference("quantize", text, [dense])


def weights(name: str, shape: tuple[int, ...], axis: int = -1, **fields: Any) -> Any:
    """An operand in one of the benchmarks' formats, with its blocks along `axis`."""
    form = FORMATS[name]
    block: list[int | None] = [1] * len(shape)
    block[axis] = form.group
    global_axes = () if form.has_global else None
    return Operand(shape, form.code, tuple(block), form.scale, global_axes=global_axes, **fields)


def float_weights() -> Iterator[Case]:
    ms = cycle([1, 16, 7, 70, 130])
    for x, packed in product(("f16", "bf16"), (True, False)):
        how = "packed" if packed else "in-place"
        for name in FORMATS:
            m = next(ms)
            operands = [Operand((m, 704), x), weights(name, (150, 704), weight=packed)]
            yield by_numpy(f"{name}-{x}-m{m}-{how}", Einsum(PRODUCT, operands))
        next(ms)  # So each format meets four sizes.

        # One product in each sum, so the tensor cores must keep subnormal codes and scales.
        for code in NARROW:
            values = every_value(code)
            values = values[np.isfinite(values)]
            codes = values[np.add.outer(np.arange(values.size), 7 * np.arange(32)) % values.size]
            operands = [Operand((32, 32), x), Operand(codes.shape, code, weight=packed)]
            einsum = Einsum(PRODUCT, operands, parts=[[np.eye(32)], [codes]])
            yield by_numpy(f"every-{code}-{x}-{how}", einsum)
            if code == E4M3:
                operands = [operands[0], weights("fp8", codes.shape, weight=packed)]
                parts = [[np.eye(32)], [codes, np.full((len(codes), 1), 0.75)]]
                yield by_numpy(f"every-fp8-{x}-{how}", Einsum(PRODUCT, operands, parts=parts))
        for scale, group in (E8M0, 32), (E4M3, 16):
            values = every_value(scale)
            values = values[abs(values) <= 2.0**125]  # Six times the others overflows.
            codes = np.resize(every_value(E2M1), (values.size, 2 * group))
            w = Operand(codes.shape, E2M1, (1, group), scale, weight=packed)
            parts = [[np.eye(2 * group)], [codes, np.stack([values, values[::-1]], axis=1)]]
            einsum = Einsum(PRODUCT, [Operand((2 * group, 2 * group), x), w], parts=parts)
            yield by_numpy(f"every-{scale}-scale-{x}-{how}", einsum)

    sizes = {"b": 2, "j": 3, "m": 40, "n": 96, "k": 160}
    for equation in "mk,kn->mn", "km,nk->mn", "km,kn->nm", "kbm,bkn->bmn", "mjk,njk->mn":
        left, right = equation.partition("-")[0].split(",")
        x_shape, shape = (tuple(sizes[label] for label in labels) for labels in (left, right))
        mxfp8 = weights("mxfp8", shape, right.index("k"))
        int4 = replace(mxfp8, element="i4", scale="f16")
        for name, w in {"f16": Operand(shape, "f16"), "int4": int4, "mxfp8": mxfp8}.items():
            einsum = Einsum(equation, [Operand(x_shape, "f16"), w])
            yield by_numpy(f"{name}-{left}-{right}", einsum)


def recipes(shape: tuple[int, int]) -> dict[str, list[Any]]:
    """The usual ways to quantize, which the bundle both checks and times."""

    def mx(code: str, rule: str, block: tuple[int, int] = (1, 32)) -> Any:
        return Quantize(Format(shape, code, block, E8M0), rule)

    nvfp4 = Quantize(Format(shape, E2M1, (1, 16), E4M3, global_axes=()), "nvfp4")
    return {
        "mxfp8": [mx(E4M3, "rceil")],
        "mxfp8-columns": [mx(E4M3, "rceil", (32, 1))],
        "mxfp8-both-ways": [mx(E4M3, "rceil"), mx(E4M3, "rceil", (32, 1))],
        "mxfp6": [mx("f6E2M3FN", "floor")],
        "mxfp4": [mx(E2M1, "floor")],
        "nvfp4": [nvfp4],
        "nvfp4-given-global": [replace(nvfp4, given_global=True)],
        "fp8-rows": [Quantize(Format(shape, E4M3, (1, "*")), "absmax")],
        "fp8-squares": [Quantize(Format(shape, E4M3, (128, 128)), "absmax")],
        "int4": [Quantize(Format(shape, "ui4", (1, 128), "f16", ("zero", "ui4")), "minmax")],
    }


def round_trip(name: str, quantizes: list[Any], source: str, result: str) -> Case:
    """Bands of rows are each of one kind: ties, subnormals, the largest values and so on.

    A scale for the whole tensor would be NaN with infinities, so then there are none.
    """
    rng, form = np.random.default_rng(0), quantizes[0].format
    rows, columns = form.shape
    whole = form.global_axes is not None or form.block[0] != 1
    kinds = [kind for kind in FLAVOURS if not (whole and kind in ("special", "huge", "spread"))]
    bands = [draw_values(rng, (-(-rows // len(kinds)), columns), source, kind) for kind in kinds]
    inputs = [np.concatenate(bands)[:rows]]
    for role, _, element in quantizes[0].operands(form.shape):
        inputs.append(
            np.array(
                0x123456789ABCDEF if role == "stochastic" else 0.3,
                None if element == "i64" else np.float32,
            )
        )
    return by_reference(name, module(quantizes, source, result), inputs)


def rules() -> Iterator[Case]:
    shape, ragged = (32, 256), (37, 203)
    types = cycle(product(FLOATS, repeat=2))
    cases = recipes((160, 256))
    cases |= {
        f"{name}-ragged": recipes(ragged)[name] for name in ("mxfp8-both-ways", "mxfp6", "nvfp4")
    }
    for rule, code in product(POWER_RULES, (E4M3, E5M2, "f6E3M2FN", E2M1, "i8")):
        cases[f"{rule}-{code}"] = [Quantize(Format(shape, code, (1, 32), E8M0), rule)]
    for rule, code in product(("absmax", "aqt"), (E4M3, E5M2, "f8E4M3FNUZ", "f8E5M2FNUZ", "i4")):
        cases[f"{rule}-{code}"] = [Quantize(Format(shape, code, (1, "*")), rule)]
    cases["fp8-per-tensor"] = [Quantize(Format((160, 256), E4M3, ("*", "*")), "absmax")]
    for name in "mxfp8", "mxfp8-columns", "mxfp6-ragged", "mxfp4", "nvfp4", "int4":
        cases[f"{name}-stochastic"] = [replace(cases[name][0], stochastic=True)]
    for name, quantizes in cases.items():
        yield round_trip(name, quantizes, *next(types))

    # From sm_89 on these use the hardware's conversions.
    for code, wide in product((E4M3, E5M2), FLOATS):
        one = np.ones((1, 1), np.float32)
        values = every_value("f16" if wide == "f32" else wide).reshape(256, 256)
        if wide == "f32":  # Every tie is an f16, so this moves each just off it.
            with np.errstate(invalid="ignore"):
                values = np.concatenate(
                    [np.nextafter(values, np.float32(end)) for end in (0, np.inf)]
                )
        saturate = module([Quantize(Format(values.shape, code, ("*", "*")))], wide)
        yield by_reference(f"every-{wide}-to-{code}", saturate, [values, one])
        widen = dequantize(Format((4, 64), code, ("*", "*")), wide)
        yield by_reference(f"{code}-to-{wide}", widen, [every_value(code).reshape(4, 64), one])

    for seed in range(8):
        source, inputs, _ = scale_updates.random_case(seed)
        yield by_reference(f"update-scale-{seed}", source, inputs)


def einsums() -> Iterator[Case]:
    """The kernel for CUDA cores, and the one that widens an operand for the tensor cores."""
    short = Operand((9, 96), E2M1, (1, 8), E8M0)
    x, mxfp4 = (9, 96), weights("mxfp4", (40, 96))
    int4 = Operand((40, 96), "ui4", (1, 8), "f16", zero="ui4")
    cases = {
        "f32-by-mxfp4": Einsum(PRODUCT, [Operand((70, 96), "f32"), mxfp4]),
        "short-blocks": Einsum(PRODUCT, [Operand(x, "bf16", dynamic=(0,)), int4]),
        "widened": Einsum(PRODUCT, [short, mxfp4]),
        "integers": Einsum(PRODUCT, [Operand((9, 1025), "i16"), Operand((40, 1025), "i8")], "i32"),
        "diagonal": Einsum("iij->ji", [Operand((7, 7, 33), "f6E3M2FN")]),
        "broadcast": Einsum("...k,...k", [Operand((3, 1, 96), "f8E4M3FNUZ"), int4]),
        "chain": Einsum("mk,nk,np->mp", [Operand(x, "f16"), mxfp4, Operand((40, 50), "f16")]),
        "long-sum": Einsum("k,k->", [Operand((50001,), "f32"), weights("mxfp6", (50001,))]),
        "f64": Einsum("jkm->m", [Operand((70, 300, 3), "f64")], "f64"),
    }
    for name, einsum in cases.items():
        yield by_numpy(name, einsum)


def narrow_pairs() -> Iterator[Case]:
    """Two narrow operands, groups, and what fuses after a sum."""
    rng = np.random.default_rng(0)

    def unsigned(side: Any) -> Any:
        return SimpleNamespace(draw=lambda *given: ([], abs(side.draw(*given)[1])))

    def exact(name: str, source: str, k: int, sides: Any, draw_with: Callable[..., Any]) -> Case:
        magnitude = growth(*sides) * draw_with(deepcopy(rng), *map(unsigned, sides))[1]
        inputs, result = draw_with(rng, *sides)
        return Case(
            name,
            source,
            [np.asarray(part, np.float32) for part in inputs],
            lambda: [np.asarray(result, np.float32)],
            bounds=partial(f32_bounds, k, result, magnitude),
        )

    def multiply(name: str, x: Any, w: Any, m: int, **fields: Any) -> Case:
        case = pairs.Product(x, w, {"m": m, "n": 150, "k": 416}, **fields)
        return exact(
            name, case.source(), 416, (x, w), lambda rng, x, w: replace(case, x=x, w=w).draw(rng)
        )

    def group(name: str, equation: str, sides: Any) -> Case:
        sizes = {"g": 5, "m": 150, "n": 136, "k": 288, "j": 2}
        source = pairs.grouped_source(equation, *sides, sizes)
        return exact(
            name, source, 288, sides, lambda rng, *of: pairs.draw_grouped(rng, equation, *of, sizes)
        )

    for index, (x, w) in enumerate(pairs.PAIRS + pairs.RARE_PAIRS):
        m = 270 if index % 3 == 2 else 19
        yield multiply(f"{index}-m{m}", x, w, m)
    fp8 = pairs.FP8_1X128, pairs.FP8_128X128
    yield multiply("backward", *fp8, 80, equation="km,kn->mn", marked=False)
    for index, option in enumerate(["accumulate(fast)", "accumulate(exact)", "batch_invariant"]):
        yield multiply(f"option-{index}", pairs.FP8_ROW, pairs.FP8_ROW, 130, options=option)

    forms = {"contiguous": pairs.CONTIGUOUS, "masked": pairs.MASKED, "by-id": pairs.BY_ID}
    formats = {"fp8": fp8, "int4": (pairs.BF16, pairs.UINT4)}
    for (form, equation), (name, sides) in product(forms.items(), formats.items()):
        yield group(f"grouped-{form}-{name}", equation, sides)
    for m in (9, 200):
        sizes = {"m": m, "n": 304, "k": 256}
        inputs = fp8[0].draw(rng, "mk", sizes)[0]
        inputs += fp8[1].draw(rng, "nk", sizes)[0] + fp8[1].draw(rng, "nk", sizes)[0]
        # The signs move to the scales. Even gfx11 then sums a block exactly, so ties stay ties.
        inputs[0::2] = map(abs, inputs[0::2])
        inputs[1::2] = [scale * rng.choice([-1, 1], scale.shape) for scale in inputs[1::2]]
        quantized = fp8[0].type("mk", {"m": m, "k": 304})
        body = f"""%u = lowp.einsum "mk,nk->mn" %x, %up : (!x, !w) -> !y
        %h = arith.addf %y, %u : !y
        %q = lowp.quantize %h rule(absmax) : !y -> {quantized}
        {pairs.amax([0, 1], "tensor<f32>", "0.0", "%h")}
        return %q, %max : {quantized}, tensor<f32>"""
        source = pairs.layer(
            *fp8, sizes, ", %up: !w {lowp.weight}", f"{quantized}, tensor<f32>", body
        )
        case = by_reference(f"gated-quantize-amax-m{m}", source, inputs)
        yield replace(case, signed_zeros=False)


def timed_quantizes(side: int) -> Iterator[Case]:
    """The programs are for a square of this side, and their data is one tile of it."""
    x = draw_values(np.random.default_rng(0), (TILE, TILE), "bf16", "normal")
    tiles = recipes((TILE, TILE))
    for name, quantizes in recipes((side, side)).items():
        inputs = [x, np.array(0.002, np.float32)][: 1 + quantizes[0].given_global]
        case = by_reference(f"quantize-{name}", module(tiles[name], "bf16"), inputs)
        yield replace(case, source=module(quantizes, "bf16"))
        if name in ("mxfp8", "mxfp4", "nvfp4"):
            back = by_reference(
                f"dequantize-{name}", dequantize(tiles[name][0].format, "bf16"), case.results()
            )
            yield replace(back, source=dequantize(quantizes[0].format, "bf16"))


def sections(small: bool) -> dict[str, list[Case]]:
    """The cases of each stage."""
    families = {
        "floats": float_weights(),
        "rules": rules(),
        "einsums": einsums(),
        "pairs": narrow_pairs(),
        "attention": (by_reference(n, c.source, c.inputs) for n, c in attentions.exact_cases()),
        "quantize": timed_quantizes(SMALL_SIDE if small else TIMED_SIDE),
    }
    found = {"formats": list(int4_sweep(4 if small else 32))}
    for section, cases in families.items():
        named = {case.name: case for case in cases}
        found[section] = [named[name] for name in (SMALL[section] if small else named)]
    return found
