"""The Triton kernels are right, and the figures count them as a hand calculation does."""

import numpy as np
import pytest

from counting.figures import TritonKernel
from layers.base import Layer
from layers.floats import FloatLayer
from layers.pairs import PairLayer
from lowp_abi import Buffer, Device
from peers.triton_kernels import candidates, compile_kernel
from peers.triton_launch import PAIR_KINDS, Runner, pack

LAYERS = {
    **dict.fromkeys(["plain", "tuned"], Layer(512, 1024)),
    "fp8": FloatLayer(512, 2048, "fp8"),
    "mxfp4": FloatLayer(512, 2048, "mxfp4", x="bf16"),
}
CASES = [(m, c) for m in (3, 13, 20, 130) for kind in LAYERS for c in candidates(kind, m)]
QUICK = [
    (m, candidates(kind, m)[index])
    for m in (13, 130)
    for kind, index in [("plain", 0), ("tuned", 1)]
] + [(13, candidates(kind, 13)[-1]) for kind in ("fp8", "mxfp4")]


@pytest.mark.parametrize(
    ("m", "config"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
    ids=str,
)
def test_values_and_counts(m, config):
    kernel = TritonKernel.analyse(compile_kernel(config, "sm_80"))
    figures = kernel.measure(Device("sim"), LAYERS[config.kind], m)  # This checks every value.
    weights_per_trip_and_warp = config.n * config.k / config.warps
    per_256_weights = kernel.loop.instructions * 256 / weights_per_trip_and_warp
    assert figures.per_256_weights == pytest.approx(per_256_weights * -(-m // config.m))
    assert figures.per_useful_mma == pytest.approx(figures.per_256_weights * 8 / m)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("m", [13, pytest.param(1100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("recipe", "kind"), PAIR_KINDS.items())
def test_the_kernels_on_two_fp8_operands(recipe, kind, m, target):
    layer, config, device = PairLayer(256, 512, recipe), candidates(kind, m)[0], Device("sim")
    device.set_options(strict=0)  # Triton lets wgmma read what cp.async wrote with no fence.
    runner = Runner(device, compile_kernel(config, target), layer, m)
    weights = [Buffer.holding(device, part) for part in pack(layer, config)]
    runner.launch(weights)
    np.testing.assert_array_equal(runner.result(), layer.expected(m))
