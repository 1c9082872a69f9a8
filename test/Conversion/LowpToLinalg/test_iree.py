"""The real IREE compiles and runs the output of --lowp-to-linalg on its CPU back end."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import tensor
from stock_runner import (
    DTYPES,
    E8M0,
    ROOT,
    Case,
    function,
    lowp_opt,
    qtensor,
    random_values,
    reference,
)

pytestmark = pytest.mark.slow
M, N, K = 5, 48, 256

# The codes, the block along K, the scales, any zero points, and the rule for x.
FORMATS = {
    "int4": ("ui4", 128, "f16", "ui4", None),
    "fp8": ("f8E4M3FN", K, "f32", None, "absmax"),
    "mxfp4": ("f4E2M1FN", 32, E8M0, None, "floor"),
}


def run_iree(case, elements, folder):
    (folder / "linalg.mlir").write_text(lowp_opt(case.source, "--lowp-to-linalg"))
    arrays = [np.asarray(x).astype(DTYPES[e]) for x, e in zip(case.inputs, elements, strict=True)]
    np.savez(folder / "in.npz", *(x.view(np.int8) if x.itemsize == 1 else x for x in arrays))
    script = Path(__file__).parent / "Inputs/run_iree.py"
    command = [ROOT / ".venv-peers/bin/python", script, "linalg.mlir", "in.npz", "out.npz"]
    subprocess.run(command, cwd=folder, check=True)
    return list(np.load(folder / "out.npz").values())


@pytest.mark.parametrize("rows", [M, "?"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_layer_matches_the_reference(name, rows, tmp_path):
    rng = np.random.default_rng(0)
    code, block, scale, zero, rule = FORMATS[name]
    x, y = tensor((rows, K), "f16"), tensor((rows, N), "f32")
    w = qtensor((N, K), code, (1, block), scale, f", zero = {zero}" if zero else "")
    q = qtensor((rows, K), code, (1, block), scale) if rule else x
    results = {"y": y, "values": tensor((N, K), "f32")}
    lines = [f"%q = lowp.quantize %x rule({rule}) : {x} -> {q}"] if rule else []
    lines.append(f'%y = lowp.einsum "mk,nk->mn" {"%q" if rule else "%x"}, %w : ({q}, {w}) -> {y}')
    lines.append(f"%values = lowp.dequantize %w : {w} -> {results['values']}")
    elements = ["f16", code, scale, *([zero] if zero else [])]
    shapes = [(M, K), (N, K), (N, K // block), (N, K // block)]
    inputs = [
        random_values(rng, e, shape, e == scale) for e, shape in zip(elements, shapes, strict=False)
    ]
    case = Case(function({"x": x, "w": f"{w} {{lowp.weight}}"}, results, *lines), inputs)

    (sums, values), (exact, same) = run_iree(case, elements, tmp_path), reference(case, 2, tmp_path)
    np.testing.assert_array_equal(values, same)
    # Each term has two roundings for its operands, one for its product and up to K for the sum,
    # and the reference one. Quantizing x at most doubles a magnitude.
    magnitudes = (2 if rule else 1) * np.abs(inputs[0]).astype(float) @ np.abs(same).T
    assert np.all(np.abs(sums - exact) <= (K + 4) * 2.0**-24 * magnitudes)


def test_an_append_and_an_attention_match_the_reference(tmp_path):
    rng = np.random.default_rng(0)
    cache, x, slots = tensor((1, 6, 2, 8), "f16"), tensor((2, 2, 8), "f16"), tensor((2,), "i32")
    y = tensor((1, 6, 2, 8), "f32")
    source = function(
        {"old": cache, "x": x, "slots": slots},
        {"c": cache, "y": y},
        f"%c = lowp.append %x to %old slots(%slots : {slots}) : {x} -> {cache}",
        "%y = lowp.attention %c, %c, %c layout(bshd) mask(causal)",
        f"  : ({cache}, {cache}, {cache}) -> {y}",
    )
    inputs = [
        random_values(rng, "f16", shape, positive=True) for shape in [(1, 6, 2, 8), (2, 2, 8)]
    ]
    case = Case(source, [*inputs, np.int32([4, 1])])
    (new, result), (same, exact) = (
        run_iree(case, ["f16", "f16", "i32"], tmp_path),
        reference(case, 2, tmp_path),
    )
    np.testing.assert_array_equal(new, same)
    # The logits are at most 12, and each has a few roundings of 2^-24 for each of its 8 terms.
    np.testing.assert_allclose(result, exact, rtol=12 * 32 * 2.0**-24)
