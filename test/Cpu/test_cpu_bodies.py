"""Elementwise bodies, which the analysis of offsets must not take for offsets."""

import numpy as np

POSITIONS = np.arange(64, dtype=np.int32)


def generic(*lines):
    """`%x` and `%i` are an element and its position, and the last line defines `%y`."""
    body = "\n".join(lines)
    return f"""!x = tensor<64xi32>
    func.func @main(%a: !x) -> !x {{
      %b = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%a : !x) outs(%a : !x) {{
      ^bb0(%x: i32, %unused: i32):
        %at = linalg.index 0 : index
        %i = arith.index_cast %at : index to i32
        {body}
        linalg.yield %y : i32
      }} -> !x
      return %b : !x
    }}"""


def test_a_remainder_sees_a_product_wrap(build):
    source = generic(
        "%odd = arith.constant 100000005 : i32",
        "%three = arith.constant 3 : i32",
        "%hash = arith.muli %i, %odd : i32",
        "%y = arith.remui %hash, %three : i32",
    )
    expected = (POSITIONS * 100000005).view(np.uint32) % 3
    np.testing.assert_array_equal(build(source)(POSITIONS)[0], expected)


def test_an_extension_sees_a_product_wrap(build):
    source = generic(
        "%odd = arith.constant 100000005 : i32",
        "%wide_odd = arith.constant 100000005 : i64",
        "%shift = arith.constant 32 : i64",
        "%wide_i = arith.index_cast %at : index to i64",
        "%exact = arith.muli %wide_i, %wide_odd : i64",
        "%narrow = arith.muli %i, %odd : i32",
        "%wrapped = arith.extsi %narrow : i32 to i64",
        "%lost = arith.subi %exact, %wrapped : i64",
        "%wraps = arith.shrsi %lost, %shift : i64",
        "%y = arith.trunci %wraps : i64 to i32",
    )
    expected = (POSITIONS.astype(np.int64) * 100000005 + 2**31) >> 32
    np.testing.assert_array_equal(build(source)(POSITIONS)[0], expected)


def test_a_long_body_does_not_exhaust_the_stack(build):
    lines, expected = ["%v0 = arith.addi %x, %i : i32"], 2 * POSITIONS
    for step in range(3000):
        lines.append(f"%p{step} = arith.muli %v{step}, %x : i32")
        lines.append(f"%v{step + 1} = arith.addi %p{step}, %x : i32")
        expected = expected * POSITIONS + POSITIONS
    source = generic(*lines, "%y = arith.xori %v3000, %x : i32")
    np.testing.assert_array_equal(build(source)(POSITIONS)[0], expected ^ POSITIONS)
