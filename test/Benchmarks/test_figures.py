"""Holds the counts of the 4096 x 4096 layer to their limits. docs/performance.md defines them."""

from functools import cache
from itertools import cycle, product

import pytest
from problem import Problem

from counting import sass
from counting.figures import LowpLayer, compile_lowp
from gpu_targets import AMPERE_TO_HOPPER
from layers.base import Layer
from layers.floats import FORMATS, FloatLayer
from lowp_abi import Device

LAYER = Layer(4096, 4096)
FLOAT_LAYERS = {name: FloatLayer(4096, 4096, name) for name in ("fp8", "mxfp4")}
pytestmark = pytest.mark.xdist_group("figures")
static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


@cache
def module(m, layer):
    return LowpLayer(Device("sim"), layer, m)


@cache
def measure(m, dynamic, layer=LAYER):
    return module(None if dynamic else m, layer).measure(m)


@static_and_dynamic
@pytest.mark.parametrize(("m", "limit"), [(1, 14), (8, 14), (16, 16)])
def test_instructions_per_256_weights(m, limit, dynamic):
    assert measure(m, dynamic).per_256_weights <= limit


@static_and_dynamic
def test_instructions_per_useful_mma(dynamic):
    assert measure(256, dynamic).per_useful_mma <= 3.2


@static_and_dynamic
@pytest.mark.parametrize("m", [1, 8, 16, 256])
def test_one_wide_launch_with_no_bank_conflicts(m, dynamic):
    (launch,) = measure(m, dynamic).launches
    assert launch["blocks"] >= 96
    assert launch["shared_bank_conflicts"] == 0


@static_and_dynamic
@pytest.mark.parametrize("m", [1, 8, 16])
def test_decode_covers_memory_latency(m, dynamic):
    assert measure(m, dynamic).warps >= 768
    assert measure(m, dynamic).bytes_in_flight >= 2 * 2**20


@static_and_dynamic
def test_prefill_fills_its_waves(dynamic):
    assert measure(256, dynamic).wave_fill >= 0.75


@static_and_dynamic
def test_one_row_loads_little_but_the_weights(dynamic):
    assert 1 <= measure(1, dynamic).load_ratio <= 1.3


@static_and_dynamic
@pytest.mark.parametrize(("m", "limit"), [(1, 21), (8, 21), (16, 24)])
@pytest.mark.parametrize("name", FLOAT_LAYERS)
def test_float_weights_decode_in_one_short_loop(name, m, limit, dynamic):
    figures = measure(m, dynamic, FLOAT_LAYERS[name])
    assert figures.per_256_weights <= limit
    (launch,) = figures.launches
    assert launch["shared_bank_conflicts"] == 0


def assert_no_spills(text, target, folder):
    report = compile_lowp(text, target, "cubin", folder / "k.cubin", "-v")
    assert "serializ" not in report
    spills = sass.parse_spills(report)
    assert any("matmul" in name for name in spills)
    assert {name: size for name, size in spills.items() if size} == {}


@pytest.mark.parametrize("m", [1, 16, 256, None])
@pytest.mark.parametrize("target", AMPERE_TO_HOPPER)
def test_no_kernel_spills(target, m, tmp_path):
    assert_no_spills(LAYER.source(m), target, tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"x": "bf16", "y": "bf16", "scale": "bf16"},
        {"x": "bf16", "y": "bf16", "scale": "bf16", "code": "i4", "zero": None, "group": 32},
        {"x": "bf16", "y": "bf16", "scale": "bf16", "zero": None, "offset": "bf16", "group": 64},
        {"y": "f16", "zero": "f16", "group": 16},
        {"x": "bf16", "y": "bf16", "scale": "bf16", "zero": "bf16", "group": 64},
        {"y": "f16", "code": "i8", "scale": "f32", "zero": None, "group": None, "bias": True},
        {"code": "ui8", "zero": "ui8"},
    ],
    ids=lambda fields: "-".join(map(str, fields.values())),
)
@pytest.mark.parametrize("target", AMPERE_TO_HOPPER)
def test_no_other_format_spills(target, fields, tmp_path):
    assert_no_spills(Problem(1, 4096, 4096, dynamic="m", **fields).source(), target, tmp_path)


def float_spill_cases():
    """By default, each format with each type of x and a dynamic M, on the targets in turn."""
    turns = cycle(AMPERE_TO_HOPPER)
    for name, x in product(FORMATS, ["f16", "bf16"]):
        quick = (next(turns), None)
        for case in product(AMPERE_TO_HOPPER, [1, 16, 256, None]):
            yield pytest.param(name, x, *case, marks=() if case == quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "x", "target", "m"), list(float_spill_cases()))
def test_no_float_format_spills(name, x, target, m, tmp_path):
    assert_no_spills(FloatLayer(4096, 4096, name, x=x).source(m), target, tmp_path)
