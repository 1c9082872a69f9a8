"""Each math op, run in a kernel, against NumPy in f64."""

import math

import ml_dtypes
import numpy as np
import pytest
from programs import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The limits that docs/functions.md states, in units in the last place of f32.
ULPS, INVERSE_TRIG_ULPS = 5, 48

EXACT = {
    "absf": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "roundeven": np.rint,
    "sqrt": np.sqrt,
    "trunc": np.trunc,
}
APPROXIMATE = {
    **{name: getattr(np, name) for name in ["exp", "exp2", "expm1", "cbrt"]},
    **{name: getattr(np, name) for name in ["log", "log2", "log10", "log1p"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{"a" + name: getattr(np, "arc" + name) for name in ["sin", "cos", "tan"]},
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.0**-149, 3e38, -3e38]


def arguments(rng):
    any_bits = rng.integers(0, 2**32, 20000, np.uint32).view(np.float32)
    near_zeros = np.arange(-500, 500) * np.pi / 2
    usual = [rng.uniform(-limit, limit, 10000) for limit in (1, 10, 160)]
    return np.concatenate([EDGES, any_bits, near_zeros, *usual], dtype=np.float32)


def apply(name, element="f32", arity=1):
    type = f"tensor<?x{element}>"
    names = ["%x", "%y"][:arity]
    return f"""
      func.func @main({", ".join(f"{name}: {type}" for name in names)}) -> {type} {{
        %z = math.{name} {", ".join(names)} : {type}
        return %z : {type}
      }}"""


def assert_within(actual, exact, ulps, floor=0.0):
    rounded = exact.astype(np.float32)
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    close = np.abs(actual - exact) <= np.maximum(ulps * np.spacing(np.abs(rounded)), floor)
    wrong = np.flatnonzero(~(same | close))
    assert wrong.size == 0, (wrong, actual[wrong], exact[wrong])


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations(build, name):
    x = arguments(np.random.default_rng(0))
    ulps = INVERSE_TRIG_ULPS if name in ("asin", "acos", "atan") else ULPS
    floor = 2.0**-126 if name == "erfc" else 0
    assert_within(build(apply(name))(x)[0], APPROXIMATE[name](x.astype(np.float64)), ulps, floor)


@pytest.mark.parametrize("name", EXACT)
def test_exact_ops(build, name):
    x = np.concatenate([arguments(np.random.default_rng(0)), np.arange(-9, 9) / 2], dtype="f4")
    assert_same_bits(build(apply(name))(x), [EXACT[name](x.astype(np.float64)).astype("f4")])


@pytest.mark.parametrize(
    ("name", "function", "ulps"),
    [("powf", np.power, ULPS), ("atan2", np.arctan2, INVERSE_TRIG_ULPS)],
)
def test_two_operands(build, name, function, ulps):
    rng = np.random.default_rng(0)
    x, y = arguments(rng), rng.permutation(arguments(rng))
    y[::3] = rng.integers(-9, 9, y[::3].size)
    x, y = (
        np.append(*pair).astype("f4")
        for pair in zip((x, y), np.meshgrid(EDGES, EDGES), strict=True)
    )
    exact = function(x.astype(np.float64), y.astype(np.float64))
    assert_within(build(apply(name, arity=2))(x, y)[0], exact, ulps)


@pytest.mark.parametrize("power", [2, 3, -5])
def test_constant_powers(build, power):
    program = build(f"""
      func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
        %n = arith.constant dense<{power}> : tensor<4xi32>
        %y = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi32>
        return %y : tensor<4xf32>
      }}""")
    x = np.array([-2, 0.5, 4, -0.0])
    assert_same_bits(program(x), [x**power])


@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@pytest.mark.parametrize("name", ["exp", "sqrt", "roundeven"])
def test_sixteen_bits_round_the_f32_result(build, name, element, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    expected = build(apply(name))(x)[0].astype(dtype).astype(np.float32)
    assert_same_bits(build(apply(name, element))(x), [expected])
