"""Which buffers a matmul accepts, and which it reads in place."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import lowp_abi as abi

TOOL = Path(__file__).resolve().parents[2] / "build/bin/lowp-compile"
WEIGHTS = "!w = !lowp.qtensor<64x64xui4, block = [32, 32], scale = f32>\n"
CODES, SCALES = np.tile(np.arange(64) % 16, (64, 1)), np.ones((2, 2))


def load(folder, source):
    command = [TOOL, "-", "--target", "sm_80", "--emit", "so", "--no-cubin", "-o", folder / "f.so"]
    subprocess.run(command, input=WEIGHTS + source, text=True, check=True)
    return abi.Module(abi.Device("sim"), folder / "f.so")


def two_products(name, first, second, m=1):
    x, y = f"tensor<{m}x64xf16>", f"tensor<{m}x64xf32>"
    pin = "{lowp.schedule = #lowp_plan.schedule<tile = [8, 32, 64], warps = [1, 1, 1], stages = 2>}"
    return f"""
    func.func @{name}(%x: {x}, %a: !w {{lowp.weight}}, %b: !w {{lowp.weight}}) -> ({y}, {y}) {{
      %p = lowp.einsum {first} {pin} : ({x}, !w) -> {y}
      %q = lowp.einsum {second} {pin} : ({x}, !w) -> {y}
      return %p, %q : {y}, {y}
    }}"""


def test_a_prepared_buffer_serves_only_functions_that_pack_alike(tmp_path):
    a, b = '"mk,nk->mn" %x, %a', '"mk,nk->mn" %x, %b'
    module = load(
        tmp_path,
        two_products("prefill", a, b, m=20)
        + two_products("decode", a, b)
        + two_products("swapped", b, a)
        + two_products("transposed", a.replace("nk", "kn"), b),
    )
    weights = CODES, SCALES, CODES, 2 * SCALES
    prefill = module.function("prefill")
    prepared = prefill.prepare(prefill.upload(np.ones((20, 64)), *weights))

    def run(name):
        function = module.function(name)
        arguments = function.upload(np.ones((1, 64)), *weights)
        results = function.empty_results(arguments)
        workspace = function.workspace(arguments, results)
        function.run(arguments, results, prepared=prepared, workspace=workspace)
        return [result.read()[0, 0] for result in results]

    assert run("decode") == [480, 960]
    for name in "swapped", "transposed":
        with pytest.raises(abi.LowpError, match="a layout that this function does not use"):
            run(name)


def test_the_last_token_of_each_sequence_is_read_in_place(tmp_path):
    function = load(
        tmp_path,
        """func.func @main(%x: tensor<?x?x64xf16>, %w: !w {lowp.weight}) -> tensor<?x?x64xf32> {
          %y = lowp.einsum "bmk,nk->bmn" %x, %w : (tensor<?x?x64xf16>, !w) -> tensor<?x?x64xf32>
          return %y : tensor<?x?x64xf32>
        }""",
    ).function()
    x = np.arange(4 * 64).reshape(4, 1, 64) % 7
    arguments = function.upload(x, CODES, SCALES)
    arguments[0] = function.device.upload(function.arguments[0], x, strides=(640, 64, 1))
    results = function.empty_results(arguments)
    plan = function.plan(arguments, results)
    assert (len(plan.launches), plan.notes) == (1, [])
    workspace = function.workspace(arguments, results)
    function.run(arguments, results, prepared=function.prepare(arguments), workspace=workspace)
    np.testing.assert_array_equal(results[0].read(), x @ CODES.T)
