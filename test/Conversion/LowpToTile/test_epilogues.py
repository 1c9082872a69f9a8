"""Elementwise ops after an einsum run inside its kernel, with each rounding kept."""

import numpy as np
import pytest
from programs import assert_same_bits

import lowp_abi as abi

M, N, K = 19, 45, 64


def layer(body, half="f16", result=None):
    """`body` makes %out from the product %y, the broadcast %bias and the residual %r."""
    return f"""
      !w = !lowp.qtensor<{N}x{K}xui4, block = [1, 32], scale = {half}, zero = ui4>
      !e = {half}
      !t = tensor<?x{N}x{half}>
      !wide = tensor<?x{N}xf32>
      func.func @main(%x: tensor<?x{K}x!e>, %w: !w {{lowp.weight}}, %b: tensor<{N}x!e>, %r: !t)
          -> ({result or "!t"}) {{
        %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x{K}x!e>, !w) -> !t
        %c0 = arith.constant 0 : index
        %m = tensor.dim %y, %c0 : !t
        %empty = tensor.empty(%m) : !t
        %bias = linalg.broadcast ins(%b : tensor<{N}x!e>) outs(%empty : !t) dimensions = [0]
        {body}
        return %out : {result or "!t"}
      }}"""


def splat(name, value):
    return f"%{name}0 = arith.constant {value} : !e\n%{name} = tensor.splat %{name}0[%m] : !t\n"


BIAS = "%h = linalg.add ins(%y, %bias : !t, !t) outs(%empty : !t) -> !t\n"
EXACT = {
    "bias": ("%out = arith.addf %y, %bias : !t", None),
    "relu": (BIAS + splat("zero", 0.0) + "%out = arith.maximumf %h, %zero : !t", None),
    "residual": (
        BIAS + "%out = linalg.map { arith.addf } ins(%r, %h : !t, !t) outs(%empty : !t)",
        None,
    ),
    "widen": (BIAS + "%out = arith.extf %h : !t to !wide", "!wide"),
    "select": (
        "%less = arith.cmpf olt, %y, %r : !t\n"
        f"%out = arith.select %less, %bias, %y : tensor<?x{N}xi1>, !t",
        None,
    ),
    "transpose": (
        BIAS + f"%to = tensor.empty(%m) : tensor<{N}x?x!e>\n"
        f"%out = linalg.transpose ins(%h : !t) outs(%to : tensor<{N}x?x!e>) permutation = [1, 0]",
        f"tensor<{N}x?x!e>",
    ),
}
INEXACT = {
    "gelu": BIAS
    + splat("one", 1.0)
    + splat("half", 0.5)
    + splat("root", 0.70710678)
    + """
      %scaled = arith.mulf %h, %root : !t
      %erf = math.erf %scaled : !t
      %sum = arith.addf %erf, %one : !t
      %halved = arith.mulf %h, %half : !t
      %out = arith.mulf %halved, %sum : !t""",
    "silu": BIAS
    + splat("one", 1.0)
    + """
      %minus = arith.negf %h : !t
      %exp = math.exp %minus : !t
      %sum = arith.addf %exp, %one : !t
      %out = arith.divf %h, %sum : !t""",
    "tanh": BIAS + "%out = linalg.tanh ins(%h : !t) outs(%empty : !t) -> !t",
}


def exact_inputs(rng, rows=M):
    """Sums are exact in f32, but most need rounding to 16 bits."""
    return [
        rng.integers(-64, 64, (rows, K)),
        rng.integers(0, 16, (N, K)),
        2.0 ** rng.integers(-1, 3, (N, K // 32)),
        rng.integers(0, 16, (N, K // 32)),
        rng.integers(-100, 100, N) / 4,
        rng.integers(-100, 100, (rows, N)),
    ]


@pytest.mark.parametrize("half", ["f16", "bf16"])
@pytest.mark.parametrize("name", EXACT)
def test_exact_epilogues(build, name, half):
    body, result = EXACT[name]
    program = build(layer(body, half, result))
    rng = np.random.default_rng(0)
    for rows in [1, M, 130]:
        values = exact_inputs(rng, rows)
        assert len(program.kernels(*values)) == 1
        assert_same_bits(program.strided(rng, *values), program.reference(*values))


@pytest.mark.parametrize("half", ["f16", "bf16"])
@pytest.mark.parametrize("name", INEXACT)
def test_activations(build, name, half):
    stats = build(layer(INEXACT[name], half)).check(flags=[f"--size={M}"])
    assert [kernel.get("prepare", False) for kernel in stats["kernels"]].count(False) == 1


def ones(x):
    """Weights of 1, a bias of 1 and no residual."""
    return [x, np.ones((N, K)), np.ones((N, 2)), np.zeros((N, 2)), np.ones(N), np.zeros((1, N))]


def test_the_sum_is_rounded_before_the_bias(build):
    """In f16, 2049 rounds to 2048, and so does 2048 + 1. One rounding would give 2050."""
    x = np.zeros((1, K))
    x[0, :2] = 2048, 1
    (y,) = build(layer(BIAS + "%out = arith.extf %h : !t to !wide", result="!wide"))(*ones(x))
    assert (y == 2048).all()


def test_a_residual_of_another_size_is_refused(build):
    program = build(layer("%out = arith.addf %y, %r : !t"))
    with pytest.raises(abi.LowpError, match="has size 1 along axis 0, but the result needs 2"):
        program(*ones(np.ones((2, K))))


def test_an_empty_sum_still_gets_its_bias(build):
    program = build("""
      !w = !lowp.qtensor<2x0xi4, block = [1, 32], scale = f16>
      func.func @main(%x: tensor<2x0xf16>, %w: !w {lowp.weight}) -> tensor<2x2xf32> {
        %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<2x0xf16>, !w) -> tensor<2x2xf32>
        %bias = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
        %out = arith.addf %y, %bias : tensor<2x2xf32>
        return %out : tensor<2x2xf32>
      }""")
    assert program(*[np.ones((2, 0))] * 3)[0].tolist() == [[1, 2], [3, 4]]


def test_a_gated_product_takes_two_launches(build):
    body = f"""
      %up = lowp.einsum "nk,mk->mn" %w, %x : (!w, tensor<?x{K}x!e>) -> !t
      %gate = math.absf %y : !t
      %out = arith.subf %gate, %up : !t"""
    program = build(layer(body))
    values = exact_inputs(np.random.default_rng(1))
    assert len(program.kernels(*values)) == 2
    assert_same_bits(program(*values), program.reference(*values))


def test_weights_quantized_in_the_same_function(build):
    program = build("""
      !w = !lowp.qtensor<100x24xi4, block = [32, 1], scale = f16>
      func.func @main(%x: tensor<3x2x100xf16>, %dense: tensor<100x24xf16>) -> tensor<2x24x3xf32> {
        %w = lowp.quantize %dense rule(absmax) : tensor<100x24xf16> -> !w
        %y = lowp.einsum "abk,kn->bna" %x, %w : (tensor<3x2x100xf16>, !w) -> tensor<2x24x3xf32>
        return %y : tensor<2x24x3xf32>
      }""")
    program.check()


@pytest.mark.parametrize("code", [7, -3])
def test_constant_weights(build, code):
    program = build(f"""
      !w = !lowp.qtensor<3x200xi4, block = [1, 128], scale = f16>
      func.func @main() -> tensor<2x3xf32> {{
        %x = arith.constant dense<1.0> : tensor<2x200xf16>
        %c = arith.constant dense<{code}> : tensor<3x200xi4>
        %s = arith.constant dense<[[1.0, 2.0], [1.0, 2.0], [1.0, 2.0]]> : tensor<3x2xf16>
        %w = lowp.assemble %c, %s : (tensor<3x200xi4>, tensor<3x2xf16>) -> !w
        %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<2x200xf16>, !w) -> tensor<2x3xf32>
        return %y : tensor<2x3xf32>
      }}""")
    assert (program()[0] == 272 * code).all()
