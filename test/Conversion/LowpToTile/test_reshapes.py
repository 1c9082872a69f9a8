"""tensor.expand_shape and tensor.collapse_shape, against NumPy's reshape."""

import numpy as np
import pytest
from programs import assert_same_bits

import lowp_abi as abi


@pytest.mark.parametrize("element", ["i4", "f16"])
def test_axes_are_split_and_joined_under_any_strides(build, element):
    program = build(f"""
      !x = tensor<?x15x{element}>
      !split = tensor<?x3x1x5x{element}>
      !joined = tensor<?x5x{element}>
      func.func @main(%x: !x) -> (!split, !joined) {{
        %c0 = arith.constant 0 : index
        %m = tensor.dim %x, %c0 : !x
        %split = tensor.expand_shape %x [[0], [1, 2, 3]] output_shape [%m, 3, 1, 5] : !x into !split
        %joined = tensor.collapse_shape %split [[0, 1], [2, 3]] : !split into !joined
        return %split, %joined : !split, !joined
      }}""")
    rng = np.random.default_rng(0)
    for rows in (0, 1, 2, 7, 7, 7, 300):
        x = rng.integers(-8, 8, (rows, 15))
        assert_same_bits(program.strided(rng, x), [x.reshape(-1, 3, 1, 5), x.reshape(-1, 5)])


def test_split_sizes_must_multiply_to_the_axis(build):
    program = build("""
      func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?x2xf32> {
        %c0 = arith.constant 0 : index
        %m = tensor.dim %y, %c0 : tensor<?xf32>
        %z = tensor.expand_shape %x [[0, 1]] output_shape [%m, 2]
            : tensor<?xf32> into tensor<?x2xf32>
        return %z : tensor<?x2xf32>
      }""")
    assert program([1, 2, 3, 4], [0, 0])[0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(abi.LowpError, match="axis of size 4 into sizes that multiply to 6"):
        program([1, 2, 3, 4], [0, 0, 0])


@pytest.mark.parametrize("k", [7, 32])
def test_views_feed_an_einsum_and_its_epilogue(build, k):
    """With an odd k, every other row of codes starts in the middle of a byte."""
    program = build(f"""
      !flat = tensor<{6 * k}xi4>
      !codes = tensor<6x{k}xi4>
      !w = !lowp.qtensor<6x{k}xi4, block = [1, *], scale = f32>
      !y = tensor<6xf32>
      func.func @main(%x: tensor<1x{k}xf16>, %flat: !flat, %s: !y, %b: tensor<1x6xf32>) -> !y {{
        %row = tensor.collapse_shape %x [[0, 1]] : tensor<1x{k}xf16> into tensor<{k}xf16>
        %codes = tensor.expand_shape %flat [[0, 1]] output_shape [6, {k}] : !flat into !codes
        %scale = tensor.expand_shape %s [[0, 1]] output_shape [6, 1] : !y into tensor<6x1xf32>
        %w = lowp.assemble %codes, %scale : (!codes, tensor<6x1xf32>) -> !w
        %y = lowp.einsum "k,nk->n" %row, %w : (tensor<{k}xf16>, !w) -> !y
        %bias = tensor.collapse_shape %b [[0, 1]] : tensor<1x6xf32> into !y
        %sum = arith.addf %y, %bias : !y
        return %sum : !y
      }}""")
    rng = np.random.default_rng(0)
    values = x, flat, s, b = [rng.integers(1, 8, shape) for shape in ((1, k), 6 * k, 6, (1, 6))]
    assert_same_bits(program(*values), [flat.reshape(6, k) @ x[0] * s + b[0]])
    assert not {"main_reshape", "main_elementwise"} & set(program.kernels(*values))
