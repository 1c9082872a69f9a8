"""Floats of 8 bits or fewer in kernels, as raw bytes, against ml_dtypes."""

import functools
import math
import subprocess

import ml_dtypes
import numpy as np
import pytest
from programs import BIN, Program, run_tool
from reference_rules import NARROW as SIGNED_NARROW
from retarget import retarget

import lowp_abi as abi

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = SIGNED_NARROW | {"f8E8M0FNU": ml_dtypes.float8_e8m0fnu}
WIDE = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {"i4": ml_dtypes.int4, "ui4": ml_dtypes.uint4, "i16": np.int16, "i32": np.int32}
DTYPES = NARROW | WIDE | INTEGERS
HARDWARE = ("f8E4M3FN", "f8E5M2")


def cast(source, target, shape="?"):
    x, y = f"tensor<{shape}x{source}>", f"tensor<{shape}x{target}>"
    if source == target:
        return f"(%x: {x}) -> {x} {{ return %x : {x} }}"
    op = "extf" if target in WIDE else "truncf"
    if source in INTEGERS:
        op = "sitofp"
    return f"(%x: {x}) -> {y} {{\n%y = arith.{op} %x : {x} to {y}\nreturn %y : {y} }}"


def casts_of(types, wide=WIDE):
    pairs = [pair for n in types for w in wide for pair in ((n, w), (w, n))]
    return {f"{a}_to_{b}": cast(a, b) for a, b in pairs if (a, b) != ("f8E8M0FNU", "f16")}


def saturate(source, target):
    x, y = f"tensor<?x{source}>", f"tensor<?x{target}>"
    q = f"!lowp.qtensor<?x{target}, block = [*], scale = f32>"
    return f"""(%x: {x}) -> {y} {{
      %one = arith.constant dense<1.0> : tensor<1xf32>
      %q = lowp.quantize %x scale(%one : tensor<1xf32>) : {x} -> {q}
      %y, %scale = lowp.disassemble %q : {q} -> ({y}, tensor<1xf32>)
      return %y : {y}
    }}"""


def arithmetic(element):
    t = f"tensor<?x{element}>"
    return f"""(%a: {t}, %b: {t}) -> {t} {{
      %less = arith.cmpf olt, %a, %b : {t}
      %sum = arith.addf %a, %b : {t}
      %product = arith.mulf %a, %b : {t}
      %y = arith.select %less, %sum, %product : tensor<?xi1>, {t}
      return %y : {t}
    }}"""


COPIED = ("f8E5M2", "f6E3M2FN", "f4E2M1FN", "i4", "ui4", "i16", "i32", "f64")
COMPUTED = ("f8E4M3FN", "f6E2M3FN", "f8E8M0FNU")
SATURATING = [(w, n) for w in ("f16", "bf16", "f32") for n in NARROW if n != "f8E8M0FNU"]
QUANTIZES = {f"saturate_{w}_{n}": saturate(w, n) for w, n in SATURATING}
FUNCTIONS = {
    "sm_80": casts_of(NARROW)
    | {f"copy_{t}": cast(t, t, "?x?x?") for t in COPIED}
    | {f"compute_{t}": arithmetic(t) for t in COMPUTED}
    | QUANTIZES
    | {"i32_to_f8E5M2": cast("i32", "f8E5M2")},
    "sm_86": casts_of(HARDWARE, ["f32"]),
    "sm_89": casts_of(NARROW) | QUANTIZES,
    "sm_90a": casts_of((*HARDWARE, "f4E2M1FN"), ["bf16", "f32"]),
}
CASTS = [
    (target, *name.split("_to_"))
    for target, functions in FUNCTIONS.items()
    for name in functions
    if "_to_" in name
]


def source_for(target):
    return "\n".join(f"func.func @{name}{text}" for name, text in FUNCTIONS[target].items())


def ptx_for(source, target):
    command = [BIN / "lowp-compile", "-", "--target", target, "--emit", "ptx", "-o", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def kernels(device, tmp_path_factory):
    """Finds a function by target and name. Each target's module goes through ptxas once."""

    @functools.cache
    def load(target):
        folder = tmp_path_factory.mktemp(target)
        (folder / "f.mlir").write_text(source_for(target))
        flags = ["--target", retarget(target), "--emit", "so", "-o", folder / "f.so"]
        run_tool("lowp-compile", folder / "f.mlir", *flags)
        return abi.Module(device, folder / "f.so")

    return lambda target, name: load(target).function(name)


class Memory:
    """A tensor in a buffer that ends with its last byte, addressed bit by bit."""

    def __init__(self, device, part, shape, strides=(1,), margin=0):
        offsets = sum(i * stride for i, stride in zip(np.indices(shape), strides, strict=True))
        first = margin + -(offsets.min() * part.bits // 8)
        self.positions = (8 * first + offsets * part.bits)[..., None] + np.arange(part.bits)
        self.buffer = abi.Buffer(device, int(self.positions.max()) // 8 + 1)
        self.tensor = abi.Tensor(part, self.buffer.address + int(first), shape, strides)
        self.dtype = np.dtype(DTYPES[part.type])

    def bits(self):
        return np.unpackbits(self.buffer.read(), bitorder="little")

    def write(self, values):
        data = np.ascontiguousarray(values)[..., None].view(np.uint8)
        bits = self.bits()
        bits[self.positions] = np.unpackbits(data, -1, self.tensor.part.bits, "little")
        self.buffer.write(np.packbits(bits, bitorder="little"))

    def read(self):
        return np.packbits(self.bits()[self.positions], -1, "little").view(self.dtype)[..., 0]


def launch(device, function, arguments, result):
    arguments, results = [memory.tensor for memory in arguments], [result.tensor]
    prepared, workspace = function.prepare(arguments), function.workspace(arguments, results)
    function.run(arguments, results, prepared=prepared, workspace=workspace)
    device.synchronize()
    return result.read()


def apply(device, function, *values):
    *arguments, result = (
        Memory(device, part, values[0].shape) for part in (*function.arguments, *function.results)
    )
    for memory, value in zip(arguments, values, strict=True):
        memory.write(value)
    return launch(device, function, arguments, result)


def raw(array):
    return array.view(f"u{array.itemsize}")


def every_code(element):
    dtype = np.dtype(DTYPES[element])
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def around_ties(narrow, dtype):
    """Each value and each tie with its neighbours, past both ends of the range."""
    values = every_code(narrow).astype(np.float64)
    values = np.unique(abs(values[np.isfinite(values)]))
    values = np.append(values, [2 * values[-1] - values[-2], 2 * values[-1]])
    info = np.finfo(dtype)
    ends = [0, info.smallest_subnormal, info.tiny, 1e30, info.max, np.inf, np.nan]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, ends]).astype(dtype)
    points = np.concatenate([points, *(np.nextafter(points, dtype(to)) for to in (0, np.inf))])
    return np.concatenate([points, -points])


def rounded(values, element):
    """ml_dtypes's cast, but a NaN becomes +0 in a type that has none."""
    values = values.astype(np.float64)
    if element in WIDE:
        return values.astype(WIDE[element])
    if not element.startswith("f8"):
        values = np.where(np.isnan(values), 0, values)
    return values.astype(NARROW[element])


def assert_same_codes(actual, expected, inputs):
    both_nan = np.isnan(actual.astype(np.float64)) & np.isnan(expected.astype(np.float64))
    wrong = (raw(actual) != raw(expected)) & ~both_nan
    assert not wrong.any(), (
        f"{inputs[wrong][:4]} gave {actual[wrong][:4]}, not {expected[wrong][:4]}"
    )


@pytest.mark.parametrize(("target", "source", "result"), CASTS)
def test_a_cast_agrees_with_ml_dtypes(device, kernels, target, source, result):
    if source in ("f32", "f64"):
        inputs = around_ties(result, WIDE[source])
    elif source == "i32":
        inputs = np.int32([*range(-70, 70), 57344, 61439, 61440, 2**31 - 1, -(2**31)])
    else:
        inputs = every_code(source)
    actual = apply(device, kernels(target, f"{source}_to_{result}"), inputs)
    assert_same_codes(actual, rounded(inputs, result), inputs)


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
@pytest.mark.parametrize(("source", "result"), SATURATING)
def test_quantize_is_a_cast_that_saturates(device, kernels, target, source, result):
    inputs = around_ties(result, np.float32) if source == "f32" else every_code(source)
    largest = float(ml_dtypes.finfo(NARROW[result]).max)
    expected = rounded(inputs.astype(np.float64).clip(-largest, largest), result)
    actual = apply(device, kernels(target, f"saturate_{source}_{result}"), inputs)
    assert_same_codes(actual, expected, inputs)


@pytest.mark.parametrize("element", HARDWARE)
def test_nans_have_the_same_bits_with_and_without_hardware(device, kernels, element):
    inputs = np.uint32([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF]).view(np.float32)
    for target in FUNCTIONS:
        codes = apply(device, kernels(target, f"f32_to_{element}"), inputs)
        assert raw(codes).tolist() == [0x7F] * 4


@pytest.mark.parametrize("target", FUNCTIONS)
def test_only_ada_and_hopper_convert_in_hardware(target):
    source = "\n".join(f"func.func @{n}{f}" for n, f in casts_of(HARDWARE, ["f32"]).items())
    ptx = ptx_for(source, target)
    for pair in ("e4m3x2", "e5m2x2"):
        # A thread converts eight elements.
        expected = 4 if target in ("sm_89", "sm_90a") else 0
        assert ptx.count(f"cvt.rn.satfinite.{pair}.f32") == expected
        assert ptx.count(f"cvt.rn.f16x2.{pair}") == expected


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
@pytest.mark.parametrize(
    ("element", "data", "right"),
    [
        ("f8E4M3FN", [0x38, 0x7E, 0x7F, 0x80], [1, 448, np.nan, -0.0]),
        ("f8E4M3FNUZ", [0x38, 0x7E, 0x7F, 0x80], [0.5, 224, 240, np.nan]),
        ("f8E8M0FNU", [0, 134, 254, 255], [2.0**-127, 128, 2.0**127, np.nan]),
        ("f4E2M1FN", [0xF8], [-0.0, -6]),
        ("f6E2M3FN", [0b11_001000, 0b0001_0111, 0b111111_00], [1, 7.5, 0.125, -7.5]),
    ],
)
def test_bytes_have_their_known_values(device, kernels, target, element, data, right):
    function, right = kernels(target, f"{element}_to_f32"), np.float32(right)
    x, y = (Memory(device, p, right.shape) for p in (*function.arguments, *function.results))
    x.buffer.write(np.uint8(data))
    assert_same_codes(launch(device, function, [x], y), right, np.arange(right.size))


@pytest.mark.parametrize("target", FUNCTIONS)
def test_truncf_does_not_saturate(device, kernels, target):
    y = apply(device, kernels(target, "f32_to_f8E4M3FN"), np.float32([464, 465, -1000, np.nan]))
    np.testing.assert_array_equal(y.astype(np.float32), [448, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("element", COMPUTED)
def test_arithmetic_rounds_each_result_once(device, kernels, element):
    a, b = (x.ravel() for x in np.meshgrid(every_code(element), every_code(element)))
    x, y = a.astype(np.float64), b.astype(np.float64)
    actual = apply(device, kernels("sm_80", f"compute_{element}"), a, b)
    assert_same_codes(actual, rounded(np.where(x < y, x + y, x * y), element), np.stack([x, y], 1))


def scattered(rng, device, part, shape):
    """Any order of axes, padded and reversed rows, and a start at any byte that is allowed."""
    pack = 8 // math.gcd(part.bits, 8)
    strides, stride = [0] * len(shape), 1
    for position, axis in enumerate(rng.permutation(len(shape))):
        strides[axis] = -stride if position and rng.random() < 0.3 else stride
        stride = (-(-stride * shape[axis] // pack) + int(rng.integers(3))) * pack
    margin = int(rng.integers(4)) * max(part.bits // 8, 1)
    return Memory(device, part, shape, tuple(strides), margin)


@pytest.mark.parametrize("element", COPIED)
def test_any_strides_copy_to_any_others_and_touch_no_other_byte(device, kernels, element):
    function, rng = kernels("sm_80", f"copy_{element}"), np.random.default_rng(0)
    shapes = [
        (1, 1, 1),
        (2, 3, 1030),
        *(rng.choice([1, 2, 3, 4, 5, 6, 7, 33], 3) for _ in range(40)),
    ]
    for shape in shapes:
        x, y = (
            scattered(rng, device, part, tuple(map(int, shape)))
            for part in (*function.arguments, *function.results)
        )
        x.buffer.write(rng.integers(0, 256, x.buffer.size, np.uint8))
        expected = y.bits()
        expected.reshape(-1, 8)[y.positions // 8] = 0
        expected[y.positions] = x.bits()[x.positions]
        launch(device, function, [x], y)
        np.testing.assert_array_equal(y.bits(), expected, f"{x.tensor} to {y.tensor}")


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
@pytest.mark.parametrize(("element", "launches"), [("f16", 1), ("f8E4M3FN", 2), ("f6E3M2FN", 2)])
def test_an_epilogue_converts_as_the_reference_does(device, tmp_path, target, element, launches):
    """Small integers make the sum exact, so each rounding after it has one right answer."""
    w = "!lowp.qtensor<9x32xi4, block = [1, 32], scale = f16>"
    y, result = "tensor<5x9xf32>", f"tensor<5x9x{element}>"
    source = f"""
    func.func @main(%x: tensor<5x32xf16>, %w: {w}, %bias: tensor<5x9xf4E2M1FN>) -> {result} {{
      %sum = lowp.einsum "mk,nk->mn" %x, %w : (tensor<5x32xf16>, {w}) -> {y}
      %fp8 = arith.truncf %sum : {y} to tensor<5x9xf8E5M2>
      %back = arith.extf %fp8 : tensor<5x9xf8E5M2> to {y}
      %wide = arith.extf %bias : tensor<5x9xf4E2M1FN> to {y}
      %y = arith.addf %back, %wide : {y}
      %z = arith.truncf %y : {y} to {result}
      return %z : {result}
    }}"""
    rng = np.random.default_rng(0)
    x, codes = rng.integers(-2, 3, (5, 32)), rng.integers(-8, 8, (9, 32))
    bias = rng.choice(every_code("f4E2M1FN"), (5, 9)).astype(np.float32)
    stats = Program(device, tmp_path, source, target).check(
        x, codes, np.ones((9, 1)), bias, flags=[f"--output={tmp_path / 'z.npy'}"]
    )
    expected = rounded(rounded(x @ codes.T, "f8E5M2").astype(np.float64) + bias, element)
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), expected.astype(np.float32))
    assert sum("elementwise" in kernel["name"] for kernel in stats["kernels"]) == launches - 1


def test_constants_pack_as_arguments_do(build):
    rows = [[1, -2, 0.5, 4, -0.5], [2, 1, -4, 0.5, 1]]
    elements, wide = ("f8E4M3FNUZ", "f6E3M2FN", "f4E2M1FN"), "tensor<2x5xf32>"
    lines = [f"func.func @main(%y0: {wide}) -> {wide} {{"]
    for i, element in enumerate(elements):
        narrow = f"tensor<2x5x{element}>"
        lines += [
            f"%c{i} = arith.constant dense<{np.float32(rows).tolist()}> : {narrow}",
            f"%n{i} = arith.truncf %y{i} : {wide} to {narrow}",
            f"%p{i} = arith.mulf %n{i}, %c{i} : {narrow}",
            f"%y{i + 1} = arith.extf %p{i} : {narrow} to {wide}",
        ]
    (y,) = build("\n".join([*lines, f"return %y3 : {wide} }}"]))(np.full((2, 5), 0.25))
    expected = np.full((2, 5), 0.25)
    for element in elements:
        expected = rounded(rounded(expected, element).astype(float) * rows, element).astype(float)
    np.testing.assert_array_equal(y, expected)


def ops_on_constants(element):
    """Yields an op, its operands' type, their values, and its result before it is rounded."""
    for value in np.float32([np.inf, -np.inf, np.nan, -np.nan, 0, -0.0, -1, 2, 465, 2.0**-127]):
        yield "truncf", "f32", [value], value
    for value in np.int32([0, -1, 5, 10**6]):
        yield "sitofp", "i32", [value], value
    values = every_code(element)
    least, largest = values[0], ml_dtypes.finfo(values.dtype).max
    one, two = np.array([1, 2]).astype(values.dtype)
    yield "negf", element, [two], -2
    pairs = [(one, two), (one, one), (one, least), (least, least), (largest, largest)]
    for name, op in {"subf": np.subtract, "mulf": np.multiply, "divf": np.divide}.items():
        for pair in pairs:
            yield name, element, pair, op(*np.float64(pair))


@pytest.mark.parametrize("element", NARROW)
def test_constants_fold_to_what_kernels_compute(build, element):
    """Upstream folds a cast only if it thinks that nothing is lost, so each value is alone."""
    cases = list(ops_on_constants(element))
    narrow, wide = f"tensor<1x{element}>", "tensor<1xf32>"
    types = ", ".join([wide] * len(cases))
    lines = [f"func.func @main() -> ({types}) {{"]
    for i, (op, source, values, _) in enumerate(cases):
        given, names = f"tensor<1x{source}>", [f"%c{i}_{j}" for j in range(len(values))]
        for name, value in zip(names, values, strict=True):
            lines.append(f"{name} = arith.constant dense<0x{raw(np.array(value)):X}> : {given}")
        signature = narrow if given == narrow else f"{given} to {narrow}"
        lines += [
            f"%n{i} = arith.{op} {', '.join(names)} : {signature}",
            f"%y{i} = arith.extf %n{i} : {narrow} to {wide}",
        ]
    lines.append(f"return {', '.join(f'%y{i}' for i in range(len(cases)))} : {types} }}")
    program = build("\n".join(lines))
    command = [BIN / "lowp-opt", program.path, "--canonicalize"]
    folded = build(subprocess.check_output(command, text=True))
    expected = np.float32([rounded(np.array(exact), element) for *_, exact in cases])
    for results in (program(), program.reference(), folded.reference()):
        assert_same_codes(np.concatenate(results), expected, np.array([op for op, *_ in cases]))


def test_nibbles_that_change_threads_stay_in_registers():
    q = "!lowp.qtensor<?x13x?xi4, block = [4, 1, 1], scale = f8E4M3FN>"
    source = f"""func.func @main(%q: {q}) -> tensor<?x13x?xf32> {{
      %y = lowp.dequantize %q : {q} -> tensor<?x13x?xf32>
      return %y : tensor<?x13x?xf32>
    }}"""
    ptx = ptx_for(source, "sm_80")
    assert "ld.shared.v2" in ptx
    assert ".local" not in ptx
