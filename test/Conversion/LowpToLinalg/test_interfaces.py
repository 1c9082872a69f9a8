"""Upstream's tiling and bufferization take lowp's ops, and the results stay right."""

import re
import subprocess

import numpy as np
import pytest
import stock_runner
from programs import BIN, tensor
from stock_runner import E8M0, Case, function, lowp_opt, qtensor, random_values, reference

TILE = """module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
    %op = transform.structured.match ops{{["lowp.einsum"]}} in %root
      : (!transform.any_op) -> !transform.any_op
    %tiled:{count} = transform.structured.tile_using_{loop} %op tile_sizes {sizes}
      : (!transform.any_op) -> ({types})
    transform.yield
  }}
}}"""
FORMATS = [
    ("i8", (1, "*"), "f32", ""),
    ("ui4", (1, 16), "f16", ", zero = ui4"),
    ("f8E4M3FN", (8, 16), "f32", ""),
    ("f4E2M1FN", (8, 32), E8M0, ", global = f32"),
    ("i4", ("*", 1), "bf16", ", offset = bf16"),
]


def tile(source, sizes, loop, folder):
    count = 2 if loop == "forall" else 1 + np.count_nonzero(sizes)
    types = ", ".join(["!transform.any_op"] * count)
    (folder / "tile.mlir").write_text(TILE.format(count=count, loop=loop, sizes=sizes, types=types))
    script = f"--transform-preload-library=transform-library-paths={folder}/tile.mlir"
    return lowp_opt(source, script, "--transform-interpreter")


def draw_layer(rng, format_, rows):
    """Its products and sums are exact in f32."""
    code, block, scale, more = format_
    x, w, y = (
        tensor((rows, 64), "f16"),
        qtensor((20, 64), code, block, scale, more),
        tensor((rows, 20), "f32"),
    )
    blocks = [
        1 if size == "*" else -(-whole // size) for whole, size in zip((20, 64), block, strict=True)
    ]
    inputs = [
        rng.integers(-3, 4, (7, 64)),
        rng.integers(0, 5, (20, 64)),
        2.0 ** rng.integers(-2, 2, blocks),
    ]
    inputs += [np.float32(0.75) if "global" in more else rng.integers(0, 4, blocks)] if more else []
    line = f'%y = lowp.einsum "mk,nk->mn" %x, %w : ({x}, {w}) -> {y}'
    return Case(function({"x": x, "w": w}, {"y": y}, line), inputs)


def run_bufferized(case):
    """Upstream's bufferization meets lowp's ops, where the runner would have lowered them."""
    parts = lowp_opt(case.source, "--lowp-decompose")
    arguments, results = stock_runner.signature(parts, "main")
    lines = []
    for i, ((shape, element), values) in enumerate(zip(arguments, case.inputs, strict=True)):
        fixed = tensor(np.shape(values), element)
        numbers = np.asarray(values).astype(float if element[0] in "fb" else int).tolist()
        lines.append(f"%c{i} = arith.constant dense<{numbers}> : {fixed}")
        lines.append(f"%a{i} = tensor.cast %c{i} : {fixed} to {tensor(shape, element)}")
    ins, out = ", ".join(tensor(*each) for each in arguments), tensor(*results[0])
    names = ", ".join(f"%a{i}" for i in range(len(arguments)))
    lines += [
        f"%y = call @main({names}) : ({ins}) -> {out}",
        f"%any = tensor.cast %y : {out} to tensor<*xf32>",
    ]
    lines += ["call @printMemrefF32(%any) : (tensor<*xf32>) -> ()", "return"]
    drive = [
        "func.func private @printMemrefF32(tensor<*xf32>)",
        "func.func @drive() {",
        *lines,
        "}}",
    ]
    module = parts.rstrip().removesuffix("}") + "\n".join(drive)
    buffers = lowp_opt(module, stock_runner.PIPELINE[0])
    assert not re.search(r"lowp\.|tensor<", buffers)
    passes = ["--scf-forall-to-for", *stock_runner.PIPELINE[1:]]
    llvm = stock_runner.pipe([stock_runner.LLVM / "mlir-opt", *passes], buffers)
    libraries = [
        next((stock_runner.LLVM.parent / "lib").glob(f"libmlir_{c}runner_utils.so*"))
        for c in ("", "c_")
    ]
    runner = [stock_runner.LLVM / "mlir-runner", "-e=drive", "--entry-point-result=void"]
    printed = stock_runner.pipe(
        [*runner, *(f"--shared-libs={each}" for each in libraries)], llvm.decode()
    )
    return np.array(re.findall(r"-?[\d.]+", printed.decode().split("data =")[1]), float)


@pytest.mark.parametrize("format_", FORMATS, ids=lambda each: each[0])
@pytest.mark.parametrize(
    ("sizes", "loop", "rows"), [([4, 8], "for", "?"), ([0, 6], "for", 7), ([3, 16], "forall", 7)]
)
def test_a_tiled_and_bufferized_einsum_is_the_same(format_, sizes, loop, rows, tmp_path):
    case = draw_layer(np.random.default_rng(0), format_, rows)
    (expected,) = reference(case, 1, tmp_path)
    tiled = tile(case.source, sizes, loop, tmp_path)
    assert re.search(rf"scf.{loop} .*lowp.einsum", tiled, re.DOTALL)
    # Only a tile that may start inside a block needs scales of its own.
    assert ("lowp.assemble" in tiled) == (format_[1][0] == 8 and sizes[1] == 6)
    # Six digits are printed.
    np.testing.assert_allclose(
        run_bufferized(Case(tiled, case.inputs)), expected.ravel(), rtol=5e-6
    )


def test_a_part_that_is_overwritten_later_keeps_its_values_in_the_qtensor():
    q, x, s = qtensor((4,), "i8", ("*",), "f32"), tensor((4,), "i8"), tensor((1,), "f32")
    y = tensor((4,), "f32")
    source = function(
        {"codes": x, "s": s},
        {"y": y},
        "%c0 = arith.constant 0 : index",
        "%two = arith.constant 2.0 : f32",
        "%ten = arith.constant 10.0 : f32",
        f"%empty = tensor.empty() : {s}",
        f"%scale = linalg.fill ins(%two : f32) outs(%empty : {s}) -> {s}",
        f"%q = lowp.assemble %codes, %scale : ({x}, {s}) -> {q}",
        f"%other = tensor.insert %ten into %scale[%c0] : {s}",
        f"%values = lowp.dequantize %q : {q} -> {y}",
        f"%y = tensor.insert_slice %other into %values[3] [1] [1] : {s} into {y}",
    )
    np.testing.assert_array_equal(
        run_bufferized(Case(source, [[1, 2, 3, 4], [0.0]])), [2, 4, 6, 10]
    )


def test_a_quantize_a_view_and_an_attention_bufferize(tmp_path):
    x = tensor((1, 2, 3, 8), "f32")
    q, t = (
        qtensor(shape, "f8E4M3FN", (1, 1, 1, "*"), "f32") for shape in [(1, 2, 3, 8), (1, 3, 2, 8)]
    )
    y = tensor((1, 3, 2, 8), "f32")
    source = function(
        {"x": x},
        {"y": y},
        f"%q = lowp.quantize %x rule(absmax) : {x} -> {q}",
        f"%t = lowp.transpose %q [0, 2, 1, 3] : {q} -> {t}",
        f"%y = lowp.attention %t, %t, %t layout(bshd) mask(causal) : ({t}, {t}, {t}) -> {y}",
    )
    case = Case(
        source, [random_values(np.random.default_rng(0), "f16", (1, 2, 3, 8), positive=True)]
    )
    # The logits are at most 12, and each has a few roundings of 2^-24 for each of its 8 terms.
    np.testing.assert_allclose(
        run_bufferized(case),
        reference(case, 1, tmp_path)[0].ravel(),
        rtol=5e-6 + 12 * 32 * 2.0**-24,
    )


def test_a_qtensor_argument_must_be_decomposed_first():
    case = draw_layer(np.random.default_rng(0), FORMATS[0], 7)
    command = [BIN / "lowp-opt", "--one-shot-bufferize"]
    done = subprocess.run(command, input=case.source, capture_output=True, text=True)
    assert done.returncode == 1
    assert "run --lowp-decompose first" in done.stderr
