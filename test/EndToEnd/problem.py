"""A quantized matmul as MLIR, as data, and as NumPy's answer, which shares nothing with lowp."""

import random
import subprocess
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from retarget import BIN, assemble, is_cpu, retarget, run_flags

from gpu_targets import AMPERE_TO_HOPPER
from lowp_abi import is_amd

TARGETS = AMPERE_TO_HOPPER
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
INTEGERS = {"i4": (-8, 7), "ui4": (0, 15), "i8": (-128, 127), "ui8": (0, 255)}


def rounded(values, name):
    """To the float type `name`, and then widened, as .npy files hold it."""
    return np.asarray(values).astype(FLOATS[name]).astype(np.float32)


@dataclass(frozen=True)
class Problem:
    m: int
    n: int
    k: int
    x: str = "f16"
    y: str = "f32"
    code: str = "ui4"
    scale: str = "f16"
    zero: str | None = "ui4"
    offset: str | None = None
    group: int | None = 128  # None is the whole axis.
    columns: int | None = 1  # The block along N.
    stored: str = "nk"
    batch: tuple[int, ...] = ()
    shared_weights: bool = False  # Only x has the batch axes.
    weight: bool = True
    bias: bool = False
    dynamic: str = ""  # The labels of the dynamic sizes. Batch axes are a and b.
    schedule: str = ""
    target: str = "sm_80"

    @property
    def sizes(self):
        return {"m": self.m, "n": self.n, "k": self.k, **dict(zip("ab", self.batch, strict=False))}

    @property
    def labels(self):
        """Of x, w and y."""
        batch = "ab"[: len(self.batch)]
        return batch + "mk", ("" if self.shared_weights else batch) + self.stored, batch + "mn"

    @property
    def blocks(self):
        return [{"n": self.columns, "k": self.group}.get(label, 1) for label in self.labels[1]]

    def shape(self, labels):
        return tuple(self.sizes[label] for label in labels)

    @property
    def scale_shape(self):
        pairs = zip(self.shape(self.labels[1]), self.blocks, strict=True)
        return tuple(-(-size // block) if block else 1 for size, block in pairs)

    def source(self):
        def sized(labels):
            return "".join("?x" if c in self.dynamic else f"{self.sizes[c]}x" for c in labels)

        x, w, y = self.labels
        block = ", ".join(str(block or "*") for block in self.blocks)
        shift = f", zero = {self.zero}" if self.zero else ""
        shift += f", offset = {self.offset}" if self.offset else ""
        pin = f"{{lowp.schedule = #lowp_plan.schedule<{self.schedule}>}}" if self.schedule else ""
        mark = "{lowp.weight}" if self.weight else ""
        bias, epilogue = "", "return %y : !y"
        if self.bias:
            axes = ", ".join(y)
            bias = f", %bias: tensor<{sized('n')}{self.y}>"
            epilogue = f"""%biased = linalg.generic {{
      indexing_maps = [affine_map<({axes}) -> (n)>, affine_map<({axes}) -> ({axes})>],
      iterator_types = [{", ".join(['"parallel"'] * len(y))}]}}
      ins(%bias : tensor<{sized("n")}{self.y}>) outs(%y : !y) {{
  ^bb0(%b: {self.y}, %v: {self.y}):
    %sum = arith.addf %v, %b : {self.y}
    linalg.yield %sum : {self.y}
  }} -> !y
  return %biased : !y"""
        return f"""\
!x = tensor<{sized(x)}{self.x}>
!w = !lowp.qtensor<{sized(w)}{self.code}, block = [{block}], scale = {self.scale}{shift}>
!y = tensor<{sized(y)}{self.y}>
func.func @main(%x: !x, %w: !w {mark}{bias}) -> !y {{
  %y = lowp.einsum "{x},{w}->{y}" %x, %w {pin} : (!x, !w) -> !y
  {epilogue}
}}
"""

    def _integers(self, rng, name, shape, within=(-128, 255)):
        low, high = max(INTEGERS[name][0], within[0]), min(INTEGERS[name][1], within[1])
        return rng.integers(low, high, shape, np.int8 if low < 0 else np.uint8, endpoint=True)

    def exact_inputs(self, seed=0):
        """Each weight is exact in bf16, and each partial sum in f32, in any order."""
        rng = np.random.default_rng(seed)
        low, high = INTEGERS[self.code]
        near = (high - 255, low + 255)  # Keeps |code - zero| to 8 bits.
        if high - low < 255 and self.k > 4096:
            near = (low, high)
        # A term is at most 2 * |code - zero| * 8 steps of the least scale.
        assert self.k * 2 * (near[1] - low) * 8 < 2**24
        x = rng.integers(-2, 3, self.shape(self.labels[0])).astype(np.float32)
        codes = self._integers(rng, self.code, self.shape(self.labels[1]))
        scale = np.ldexp(np.float32(1), rng.integers(-7, -3, self.scale_shape))
        scale *= rng.choice(np.float32([1, 1, 1, -1]), self.scale_shape)
        inputs = [x, codes, scale]
        if self.zero in INTEGERS:
            inputs.append(self._integers(rng, self.zero, self.scale_shape, near))
        elif self.zero or self.offset:
            zero = self._integers(rng, self.code, self.scale_shape).astype(np.float32)
            inputs.append(zero if self.zero else -zero * scale)
        return inputs + [rng.integers(-9, 9, self.n).astype(np.float32)] * self.bias

    def random_inputs(self, seed=0):
        rng = np.random.default_rng(seed)
        low, high = INTEGERS[self.code]
        x = rounded(rng.standard_normal(self.shape(self.labels[0])), self.x)
        codes = self._integers(rng, self.code, self.shape(self.labels[1]))
        scale = rounded(rng.lognormal(-2, 1, self.scale_shape) / (high - low), self.scale)
        inputs = [x, codes, scale]
        if self.zero in INTEGERS:
            inputs.append(self._integers(rng, self.zero, self.scale_shape))
        elif self.zero or self.offset:
            zero = rng.uniform(low, high, self.scale_shape)
            inputs.append(rounded(zero if self.zero else -zero * scale, self.zero or self.offset))
        return inputs + [rounded(rng.standard_normal(self.n), self.y)] * self.bias

    def oracle(self, inputs):
        """The product in f64, and for each of its elements the sum of the terms' magnitudes."""
        x, codes, *groups = inputs[: len(inputs) - self.bias]
        x = x.astype(np.float64)
        if self.stored == "kn":
            codes, *groups = (np.swapaxes(part, -1, -2) for part in (codes, *groups))
        product, magnitude = np.empty((2, *self.shape(self.labels[2])))
        along_k = np.arange(self.k) // (self.group or max(self.k, 1))
        for start in range(0, self.n, 256):  # In bands, so that a large layer fits the cache.
            band = slice(start, min(start + 256, self.n))
            along_n = np.arange(band.start, band.stop) // (self.columns or self.n)
            scale, *shift = (np.float64(g[..., along_n, :])[..., along_k] for g in groups)
            code = codes[..., band, :].astype(np.float64)
            if self.offset:
                w, size = code * scale + shift[0], abs(code * scale) + abs(shift[0])
            elif self.zero in FLOATS:
                w, size = (code - shift[0]) * scale, (abs(code) + abs(shift[0])) * abs(scale)
            else:
                w = (code - (shift[0] if shift else 0)) * scale
                size = abs(w)
            product[..., band] = x @ np.swapaxes(w, -1, -2)
            magnitude[..., band] = abs(x) @ np.swapaxes(size, -1, -2)
        return product, magnitude

    def execute(self, folder, inputs, *flags):
        """Runs lowp-run on the simulator or this processor, and returns what it printed."""
        (folder / "f.mlir").write_text(self.source())
        command = [BIN / "lowp-run", folder / "f.mlir", *run_flags(self.target)]
        if is_cpu(retarget(self.target)):
            flags = without_simulator(flags)
        for index, values in enumerate(inputs):
            np.save(folder / f"{index}.npy", values)
            command += ["--input", folder / f"{index}.npy"]
        command += [str(flag) for flag in flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, f"{self!r} {flags}\n{self.source()}{done.stderr[-3000:]}"
        assemble(folder / "f.mlir")
        return done.stdout

    @property
    def exact_flags(self):
        """What makes the simulator exact on small integers."""
        return ["--ideal-dots"] * is_amd(retarget(self.target))

    def run(self, folder, inputs, *flags):
        if "--check" not in flags:
            flags = (*flags, *self.exact_flags)
        self.execute(folder, inputs, "--output", folder / "y.npy", *flags)
        y = np.load(folder / "y.npy").astype(np.float32)
        assert y.shape == self.shape(self.labels[2])
        return y

    def exact_result(self, inputs):
        y = rounded(self.oracle(inputs)[0], self.y)
        return rounded(y + inputs[-1], self.y) if self.bias else y

    def check_exact(self, folder, *flags, seed=0):
        inputs = self.exact_inputs(seed)
        got = self.run(folder, inputs, *flags)
        np.testing.assert_array_equal(got, self.exact_result(inputs), f"{self!r} {flags}")

    def check_random(self, folder, *flags, seed=0):
        """Both `--check` and the bound here must pass.

        This bound allows one rounding of each weight to the type of x, a truncation
        of the f32 sum at each term and scale, and each rounding to the type of y.
        """
        inputs = self.random_inputs(seed)
        product, magnitude = self.oracle(inputs)
        x, y = (ml_dtypes.finfo(FLOATS[name]) for name in (self.x, self.y))
        bound = magnitude * (float(x.eps) / 2 + (self.k + 4) * 2.0**-23)
        for addend in [0, inputs[-1]] if self.bias else [0]:
            product = product + addend
            bound += (abs(product) + bound) * float(y.eps) / 2 + float(y.smallest_subnormal) / 2
        error = abs(self.run(folder, inputs, "--check", *flags) - product)
        assert (error <= bound).all(), f"{self!r} {flags}: {np.max(error / bound)} of the bound"


def without_simulator(flags):
    """Drops the flags that only steer the simulator, with their values."""
    kept, rest = [], iter(flags)
    for flag in rest:
        if flag in ("--block-order", "--sm-count", "--sample-blocks"):
            next(rest)
        else:
            kept.append(flag)
    return kept


def draw(seed):
    """A problem, and flags for the simulator."""
    rng = random.Random(seed)

    def size(most):
        edge = rng.choice([step for step in (8, 16, 32, 64, 128, 256, 512) if step < most])
        sizes = [0, 1, edge + rng.choice((-1, 0, 1)), rng.randrange(2, most), rng.randrange(2, 24)]
        return rng.choices(sizes, weights=(1, 2, 8, 10, 3))[0]

    batch = rng.choices([(), (rng.randint(1, 3),), (2, rng.randint(0, 3))], weights=(7, 2, 1))[0]
    shift = rng.choice(["none", "codes", "codes", "integer", "float", "offset"])
    code = rng.choice(["ui4", "ui4", "i4", "i4", "i8", "ui8"])
    zeros = {"codes": code, "integer": rng.choice([*INTEGERS]), "float": rng.choice([*FLOATS])}
    x = rng.choice(["f16", "bf16"])
    problem = Problem(
        m=size(rng.choice([20, 70, 300])),
        n=size(300),
        k=size(rng.choice([300, 1500])),
        x=x,
        y=rng.choice([x, "f32", "f32", rng.choice([*FLOATS])]),
        code=code,
        scale=rng.choice([x, *FLOATS]),
        zero=zeros.get(shift),
        offset=rng.choice([*FLOATS]) if shift == "offset" else None,
        group=rng.choice([16, 32, 64, 128, 128, None]),
        columns=rng.choices([1, 16, None], weights=(12, 1, 1))[0],
        stored=rng.choice(["nk", "nk", "kn"]),
        batch=batch,
        shared_weights=bool(batch) and rng.random() < 0.4,
        weight=rng.random() < 0.7,
        bias=rng.random() < 0.2,
        dynamic=rng.choices(["", "m", "abm", "k", "n", "abmnk"], weights=(10, 2, 1, 1, 1, 1))[0],
        target=rng.choice(TARGETS),
    )
    order = rng.choice(["forward", "reversed", "shuffled", "shuffled"])
    sm_count = rng.choice([0, 0, 1, 7, 46, 200])
    return problem, ("--block-order", order, "--sm-count", sm_count, "--seed", seed)
