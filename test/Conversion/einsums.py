"""Einsums over any formats: their text, random data, and what NumPy says they give."""

import itertools
import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from programs import Program, run_tool, tensor
from retarget import retarget

import lowp_abi as abi

NARROW = {
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}
WIDE = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
FLOATS = NARROW | WIDE
CODES = {"i4": (-8, 7), "ui4": (0, 15), "i8": (-128, 127), "ui8": (0, 255)}
INTEGERS = CODES | {"i16": (-(2**15), 2**15 - 1), "i32": (-(2**31), 2**31 - 1)}


def rounded(values, element):
    return np.asarray(values).astype(FLOATS[element]).astype(np.float64)


def random_elements(rng, shape, element, exact):
    """With `exact`, numbers so short that f32 holds their sums of products."""
    if element in INTEGERS:
        low, high = INTEGERS[element]
        if exact:
            low, high = max(low, -3), 3
        return rng.integers(low, high, shape, endpoint=True)
    if exact:
        return rng.integers(-3, 4, shape).astype(np.float64)
    return rounded(np.clip(2 * rng.standard_normal(shape), -6, 6), element)


@dataclass(frozen=True)
class Operand:
    """A plain tensor, or with `block` a qtensor. None in a block is the whole axis."""

    shape: tuple
    element: str
    block: tuple | None = None
    scale: str = "f32"
    zero: str | None = None
    offset: str | None = None
    global_axes: tuple | None = None
    dynamic: tuple = ()
    weight: bool = False

    @property
    def type(self):
        sizes = ["?" if axis in self.dynamic else size for axis, size in enumerate(self.shape)]
        text = tensor(sizes, self.element)
        if self.block is None:
            return text
        block = ", ".join(str(size or "*") for size in self.block)
        fields = [text[len("tensor<") : -1], f"block = [{block}]", f"scale = {self.scale}"]
        fields += [f"zero = {self.zero}"] * bool(self.zero)
        fields += [f"offset = {self.offset}"] * bool(self.offset)
        fields += ["global = f32"] * (self.global_axes is not None)
        fields += [f"global_axes = {list(self.global_axes or ())}"] * bool(self.global_axes)
        return f"!lowp.qtensor<{', '.join(fields)}>"

    @property
    def is_integer(self):
        return self.block is None and self.element in INTEGERS

    def random_parts(self, rng, exact=False):
        parts = [random_elements(rng, self.shape, self.element, exact)]
        if self.block is None:
            return parts
        pairs = zip(self.shape, self.block, strict=True)
        counts = [-(-size // block) if block else 1 for size, block in pairs]

        def scales(shape, element):
            if exact or element == "f8E8M0FNU":
                return np.asarray(2.0 ** rng.integers(-2, 2, shape))
            return rounded(2.0 ** rng.uniform(-5, 1, shape), element)

        parts.append(scales(counts, self.scale))
        if shift := self.zero or self.offset:
            parts.append(random_elements(rng, counts, shift, exact))
        if self.global_axes is not None:
            parts.append(scales([self.shape[axis] for axis in self.global_axes], "f32"))
        return parts

    def values(self, parts):
        """The real numbers that the parts stand for."""
        codes = np.asarray(parts[0], np.float64)
        if self.block is None:
            return codes

        def spread(part):
            for axis, (size, block) in enumerate(zip(self.shape, self.block, strict=True)):
                part = np.take(part, np.arange(size) // (block or max(size, 1)), axis)
            return part

        if self.offset:
            return codes * spread(parts[1]) + spread(parts[2])
        values = (codes - (spread(parts[2]) if self.zero else 0)) * spread(parts[1])
        if self.global_axes is None:
            return values
        shape = [size if axis in self.global_axes else 1 for axis, size in enumerate(self.shape)]
        return values * np.reshape(parts[-1], shape)


@dataclass
class Einsum:
    equation: str
    operands: list
    result: str = "f32"
    parts: list = field(default_factory=list, repr=False)

    def draw(self, rng, exact=False):
        self.parts = [operand.random_parts(rng, exact) for operand in self.operands]
        return self

    @property
    def inputs(self):
        return list(itertools.chain(*self.parts))

    @property
    def values(self):
        return [o.values(parts) for o, parts in zip(self.operands, self.parts, strict=True)]

    def function(self, name="main"):
        shape = self.numpy([np.zeros(operand.shape, bool) for operand in self.operands]).shape
        if any(operand.dynamic for operand in self.operands):
            shape = "?" * len(shape)
        result = tensor(shape, self.result)
        arguments = ", ".join(
            f"%{i}: {operand.type}" + " {lowp.weight}" * operand.weight
            for i, operand in enumerate(self.operands)
        )
        names = ", ".join(f"%{i}" for i in range(len(self.operands)))
        types = ", ".join(operand.type for operand in self.operands)
        return f"""func.func @{name}({arguments}) -> {result} {{
          %y = lowp.einsum "{self.equation}" {names} : ({types}) -> {result}
          return %y : {result}
        }}\n"""

    def numpy(self, values):
        return np.asarray(np.einsum(self.equation, *values))

    def expected(self):
        if self.result != "i32":
            return self.numpy(self.values)
        # NumPy's integers wrap at 2^64, which keeps the low 32 bits right.
        return self.numpy([value.astype(np.int64) for value in self.values]).astype(np.int32)

    def bound(self):
        """How far a result may be from `expected`, by the derivation in docs/numerics.md.

        It leaves out `u`, since these kernels never round an operand to 16 bits.
        """
        if self.result == "i32":
            return 0
        values, operands = self.values, self.operands
        terms = self.numpy([np.ones_like(value) for value in values])
        magnitude = self.numpy([abs(value) for value in values])
        in_f64 = all(o.is_integer for o in operands) or any(o.element == "f64" for o in operands)
        steps = 1.25 * terms + 16 * max(len(operands) - 1, 1)
        growth = math.prod(3 if (o.zero or o.offset) in WIDE else 1 for o in operands)
        error = growth * np.expm1(steps * 2.0 ** (-52 if in_f64 else -23)) * magnitude
        result = ml_dtypes.finfo(WIDE[self.result])
        rounding = (abs(self.expected()) + error) * float(result.eps) / 2
        return error + rounding + float(result.smallest_subnormal)

    def is_within_bound(self, got):
        expected = self.expected()
        return got.shape == expected.shape and bool(
            (abs(got.astype(np.float64) - expected) <= self.bound()).all()
        )


def compile_all(device, folder, sources, target="sm_80"):
    """Compiles functions named f0, f1 and so on as one module. Returns a `Program` for each."""
    path, library = folder / "all.mlir", folder / "all.so"
    path.write_text("".join(sources))
    run_tool("lowp-compile", path, "--target", retarget(target), "--emit", "so", "-o", library)
    module, programs = abi.Module(device, library), []
    for index, source in enumerate(sources):
        programs.append(Program(device, folder / str(index), source, target))
        programs[-1].folder.mkdir()
        programs[-1].function = module.function(f"f{index}")
    return programs


def compile_einsums(device, folder, einsums):
    return compile_all(device, folder, [e.function(f"f{i}") for i, e in enumerate(einsums)])
