"""Any order of an einsum's axes and operands, with a fused broadcast and transpose."""

import numpy as np
import pytest
from programs import assert_same_bits, tensor


def shuffled(rng, labels):
    return "".join(rng.permutation(list(labels)))


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))]
)
def test_random_equations(build, seed):
    rng = np.random.default_rng(seed)
    batch, m, n = (labels[: rng.integers(3)] for labels in ("ab", "lm", "no"))
    x, w, y = (
        shuffled(rng, labels) for labels in (batch + m + "k", batch + n + "k", batch + m + n)
    )
    out, bias = shuffled(rng, y), shuffled(rng, y)[: rng.integers(len(y) + 1)]
    size = {label: int(rng.integers(1, 6)) for label in y} | {"k": int(rng.integers(1, 100))}
    written = {label: "?" if rng.random() < 0.4 else value for label, value in size.items()}

    def plain(labels, element):
        return tensor([written[label] for label in labels], element)

    def indexing(labels):
        return f"affine_map<({', '.join(y)}) -> ({', '.join(labels)})>"

    block = [32 if label == "k" else 1 for label in w]
    operands = [(x, "%x", plain(x, "f16")), (w, "%w", "!w")][:: rng.choice([1, -1])]
    terms, names, types = (", ".join(column) for column in zip(*operands, strict=True))
    dynamic = [label for label in out if written[label] == "?"]
    sizes = "".join(
        f"%axis_{label} = arith.constant {y.index(label)} : index\n"
        f"%size_{label} = tensor.dim %y, %axis_{label} : !y\n"
        for label in dynamic
    )
    program = build(f"""
      !w = !lowp.qtensor<{plain(w, "i4")[len("tensor<") : -1]}, block = {block}, scale = f16>
      !y = {plain(y, "f32")}
      !b = {plain(bias, "f32")}
      !out = {plain(out, "f32")}
      func.func @main(%x: {plain(x, "f16")}, %w: !w {{lowp.weight}}, %b: !b) -> !out {{
        %y = lowp.einsum "{terms}->{y}" {names} : ({types}) -> !y
        {sizes}
        %empty = tensor.empty({", ".join(f"%size_{label}" for label in dynamic)}) : !out
        %out = linalg.generic {{
            indexing_maps = [{indexing(bias)}, {indexing(y)}, {indexing(out)}],
            iterator_types = [{", ".join('"parallel"' for _ in y)}]}}
            ins(%b, %y : !b, !y) outs(%empty : !out) {{
        ^bb0(%bias: f32, %product: f32, %unused: f32):
          %sum = arith.addf %product, %bias : f32
          linalg.yield %sum : f32
        }} -> !out
        return %out : !out
      }}""")

    activations, codes, b = (
        rng.integers(-8, 8, [size[label] for label in labels]) for labels in (x, w, bias)
    )
    scales = 2.0 ** rng.integers(-2, 3, -(-np.array(codes.shape) // block))
    weights = codes * scales.take(np.arange(size["k"]) // 32, axis=w.index("k"))
    product = np.einsum(f"{x},{w}->{out}", activations, weights)
    expected = product + np.einsum(f"{bias},{out}->{out}", b, np.ones_like(product)) + 0.0
    values = activations, codes, scales, b
    assert "main_elementwise" not in program.kernels(*values)
    assert_same_bits(program.strided(rng, *values), [expected])


@pytest.mark.parametrize("mark", ["", "{lowp.weight}"])
@pytest.mark.parametrize(
    ("x_type", "w_type", "x_batch", "w_batch"),
    [
        ("1x1", "?x1", (1, 1), (1, 1)),
        ("1x?", "3x1", (1, 2), (3, 1)),
        ("?x2", "1x2", (3, 2), (1, 2)),
    ],
)
def test_batch_axes_of_size_one_broadcast(build, x_type, w_type, x_batch, w_batch, mark):
    program = build(f"""
      !x = tensor<{x_type}x5x64xf16>
      !w = !lowp.qtensor<{w_type}x9x64xi4, block = [1, 1, 1, 32], scale = f16>
      !y = tensor<?x?x5x9xf32>
      func.func @main(%x: !x, %w: !w {mark}) -> !y {{
        %y = lowp.einsum "abmk,abnk->abmn" %x, %w : (!x, !w) -> !y
        %twice = arith.addf %y, %y : !y
        return %twice : !y
      }}""")
    rng = np.random.default_rng(0)
    x, codes = rng.integers(-8, 8, (*x_batch, 5, 64)), rng.integers(-8, 8, (*w_batch, 9, 64))
    scales = 2.0 ** rng.integers(-2, 3, (*w_batch, 9, 2))
    expected = 2 * x @ (codes * scales.repeat(32, -1)).swapaxes(-1, -2)
    np.testing.assert_array_equal(program(x, codes, scales)[0], expected)
    np.testing.assert_array_equal(program.strided(rng, x, codes, scales)[0], expected)


def test_a_result_may_be_more_dynamic_than_its_operands(build):
    program = build("""
      !w = !lowp.qtensor<3x32xi4, block = [1, 32], scale = f16>
      !y = tensor<?x?xf32>
      func.func @main(%x: tensor<2x32xf16>, %w: !w, %b: tensor<2x3xf32>) -> !y {
        %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<2x32xf16>, !w) -> !y
        %bias = tensor.cast %b : tensor<2x3xf32> to !y
        %negated = arith.negf %bias : !y
        %sum = arith.addf %y, %negated : !y
        return %sum : !y
      }""")
    values = np.ones((2, 32)), np.ones((3, 32)), np.ones((3, 1)), np.arange(6).reshape(2, 3)
    assert program(*values)[0].tolist() == [[32, 31, 30], [29, 28, 27]]
    assert len(program.kernels(*values)) == 1
