"""Programs that quantize, and inputs for them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from programs import tensor
from reference_rules import NARROW

from gpu_targets import AMPERE_TO_HOPPER

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
CODES = {"i4": (-8, 7), "ui4": (0, 15), "i8": (-128, 127), "ui8": (0, 255)}
E4M3, E2M1, E8M0 = "f8E4M3FN", "f4E2M1FN", "f8E8M0FNU"
BYTE_FLOATS = NARROW | {E8M0: ml_dtypes.float8_e8m0fnu}
POWER_RULES = ["floor", "ceil", "even", "rceil"]
TARGETS = AMPERE_TO_HOPPER


@dataclass
class Format:
    shape: tuple
    code: str
    block: tuple
    scale: str = "f32"
    shift: tuple = ()  # ("zero", type) or ("offset", type)
    global_axes: tuple | None = None  # None if there is no global scale

    def __str__(self):
        codes = tensor(self.shape, self.code)[len("tensor<") : -1]
        shift = ", {} = {}".format(*self.shift) if self.shift else ""
        if self.global_axes is not None:
            shift += ", global = f32"
        if self.global_axes:
            shift += f", global_axes = {list(self.global_axes)}"
        block = ", ".join(map(str, self.block))
        return f"!lowp.qtensor<{codes}, block = [{block}], scale = {self.scale}{shift}>"

    def counts(self, shape):
        pairs = zip(shape, self.block, strict=True)
        return tuple(1 if b == "*" else "?" if n == "?" else -(-n // b) for n, b in pairs)

    def given(self, shape):
        """The name, sizes and element type of each part after the codes."""
        pairs = [("scale", self.scale), *([self.shift] if self.shift else [])]
        parts = [(name, self.counts(shape), type) for name, type in pairs]
        if self.global_axes is not None:
            parts.append(("global", tuple(shape[axis] for axis in self.global_axes), "f32"))
        return parts


@dataclass
class Quantize:
    """Without a rule it takes all the parts, and with one at most the global scale."""

    format: Format
    rule: str | None = None
    given_global: bool = False
    stochastic: bool = False
    order: tuple = ()  # Transposes the input first. The format has the axes of that transpose.

    def sizes(self, source):
        return tuple(source[axis] for axis in self.order) or source

    def operands(self, source):
        parts = self.format.given(self.sizes(source))
        if self.rule:
            parts = parts[-1:] if self.given_global else []
        return parts + [("stochastic", (), "i64")] * self.stochastic


def transpose(name, shape, order, element):
    """The ops that give `name` a transpose of `%x`."""
    x, t = tensor(shape, element), tensor([shape[axis] for axis in order], element)
    dynamic = [axis for axis in order if shape[axis] == "?"]
    for axis in dynamic:
        yield f"{name}_axis{axis} = arith.constant {axis} : index"
        yield f"{name}_{axis} = tensor.dim %x, {name}_axis{axis} : {x}"
    yield f"{name}_empty = tensor.empty({', '.join(f'{name}_{axis}' for axis in dynamic)}) : {t}"
    yield f"{name} = linalg.transpose ins(%x : {x}) outs({name}_empty : {t})"
    yield f"    permutation = {list(order)}"


def module(quantizes, source="f32", result=None):
    """Quantizes one input in each way. With a `result` type, also dequantizes the last."""
    shape = quantizes[0].format.shape
    shape = tuple(shape[axis] for axis in np.argsort(quantizes[0].order)) or shape
    x = tensor(shape, source)
    arguments, lines, returned = [f"%x: {x}"], [], {}
    for i, q in enumerate(quantizes):
        operands = [(n, f"%{n}{i} : {tensor(s, t)}") for n, s, t in q.operands(shape)]
        arguments += [value for _, value in operands]
        how = " ".join(f"{n}({v})" for n, v in [("rule", q.rule)] * bool(q.rule) + operands)
        read, type = "%x", tensor(q.format.shape, source)
        if q.order:
            read = f"%t{i}"
            lines += transpose(read, shape, q.order, source)
        lines.append(f"%q{i} = lowp.quantize {read} {how} : {type} -> {q.format}")
        returned[f"%q{i}"] = str(q.format)
    if result:
        returned["%y"] = tensor(q.format.shape, result)
        lines.append(f"%y = lowp.dequantize %q{i} : {q.format} -> {returned['%y']}")
    types = ", ".join(returned.values())
    lines.append(f"return {', '.join(returned)} : {types}")
    return f"func.func @main({', '.join(arguments)}) -> ({types}) {{\n" + "\n".join(lines) + "\n}"


def round_trip(format, rule=None, source="f32", result="f32"):
    """Returns the qtensor and its dequantized value. Without a rule, takes the given parts."""
    return module([Quantize(format, rule)], source, result)


def dequantize(format, result="f32"):
    y = tensor(format.shape, result)
    return f"""
      func.func @main(%q: {format}) -> {y} {{
        %y = lowp.dequantize %q : {format} -> {y}
        return %y : {y}
      }}"""


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def draw_values(rng, shape, type, flavour):
    if type in CODES:
        return rng.integers(*CODES[type], shape, endpoint=True)
    if type == "i64":
        return rng.integers(-(2**63), 2**63, shape)
    if type in BYTE_FLOATS:
        codes = rng.integers(2 ** ml_dtypes.finfo(BYTE_FLOATS[type]).bits, size=shape)
        if type == E8M0 and flavour == "ties":
            codes = codes % 8 + 123
        return np.asarray(codes, np.uint8).view(BYTE_FLOATS[type]).astype(np.float32)
    info = ml_dtypes.finfo(FLOATS[type])
    values = rng.standard_normal(shape)
    if flavour == "ties":
        values = rng.integers(-40, 40, shape) / 4
    elif flavour == "lopsided":
        values = values + pick(rng, [-1000, -5, 5, 1000])
    elif flavour == "tiny":
        values = values * float(info.smallest_subnormal) * 2.0 ** rng.integers(12)
    elif flavour == "huge":
        values = rng.uniform(-1, 1, shape) * float(info.max)
    elif flavour == "special":
        specials = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        values = np.where(rng.random(shape) < pick(rng, [0.01, 0.3]), specials, values)
    elif flavour == "spread":
        exponents = rng.integers(
            info.minexp - info.nmant, info.maxexp - 8, (*shape[:1], *[1] * len(shape[1:]))
        )
        values = values * 2.0 ** (exponents + rng.integers(-12, 5, shape))
    elif flavour == "sparse":
        values = values * (rng.random(shape) < 0.05)
    return np.asarray(values, np.float32).astype(FLOATS[type]).astype(np.float32)


FLAVOURS = ["normal", "ties", "lopsided", "tiny", "huge", "special", "spread", "sparse"]
