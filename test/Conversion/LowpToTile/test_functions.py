"""Arguments, results, constants and elementwise ops of a compiled function."""

import numpy as np
import pytest
from programs import assert_same_bits, tensor

import lowp_abi as abi

RANGES = {"i1": (0, 1), "i4": (-8, 7), "ui4": (0, 15), "i8": (-128, 127), "ui8": (0, 255)}
OTHERS = ["i16", "i32", "i64", "f16", "bf16", "f32", "f64"]


@pytest.mark.parametrize("element", [*RANGES, *OTHERS])
def test_an_argument_is_copied_between_any_strides(build, element):
    type = tensor("???", element)
    program = build(f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}")
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.choice([0, 1, 1, 1, 2, 3, 5, 17], 3)
        shape[rng.integers(3)] = rng.choice([1, 7, 64, 1025])
        x = rng.integers(*RANGES.get(element, (-200, 200)), shape, endpoint=True)
        assert_same_bits(program.strided(rng, x), [x])


def test_offsets_have_64_bits(build, device):
    """The rows are 2^32 codes apart. The simulator commits only the pages that are used."""
    function = build(
        "func.func @main(%x: tensor<2x2xui4>) -> tensor<2x2xui4> {\nreturn %x : tensor<2x2xui4> }"
    ).function
    part = function.arguments[0]
    pointer = abi.c.c_void_p()
    device.call("lowpAllocate", device.handle, abi.c.c_int64(2**31 + 1), abi.c.byref(pointer))
    far = abi.Tensor(part, pointer.value, (2, 2), (2**32, 1))
    back = device.empty(part, (2, 2))
    source = device.upload(part, [[1, 2], [3, 4]])
    function.run([source], [far])
    function.run([far], [back])
    assert back.read().tolist() == [[1, 2], [3, 4]]
    device.call("lowpFree", device.handle, pointer)


def test_a_value_returned_twice_is_computed_once(build):
    program = build("""
      !t = tensor<?xf32>
      func.func @main(%x: !t) -> (!t, !t, !t) {
        %y = arith.negf %x : !t
        return %y, %x, %y : !t, !t, !t
      }""")
    assert [y.tolist() for y in program([1, 2])] == [[-1, -2], [1, 2], [-1, -2]]
    assert program.kernels([1, 2]) == ["main_elementwise", "main_copy", "main_copy"]


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("i4", [[-8, 7, -1], [0, 3, -4]]),
        ("ui4", [[15, 8, 1], [0, 3, 9]]),
        ("ui8", [[255, 128, 1], [0, 3, 9]]),
        ("i1", [[1, 0, 1], [0, 0, 1]]),
        ("bf16", [[0.5, -2.0, 3.0], [0.0, 1.0, 256.0]]),
        ("i4", -3),
        ("i1", 1),
        ("f16", 1.5),
    ],
)
def test_constants(build, element, values):
    type = tensor((2, 3), element)
    program = build(f"""
      func.func @main() -> {type} {{
        %c = arith.constant dense<{values}> : {type}
        return %c : {type}
      }}""")
    np.testing.assert_array_equal(program()[0], np.broadcast_to(values, (2, 3)))


PARTS = """
  !q = !lowp.qtensor<?x5xi4, block = [1, 2], scale = f16, zero = i4>
  !codes = tensor<?x5xi4>
  !scale = tensor<?x3xf16>
  !zero = tensor<?x3xi4>
"""
CODES, SCALE = np.arange(-5, 5).reshape(2, 5), np.array([[1, 2, 4], [8, 16, 32]])
ZERO = np.array([[-8, 7, -1], [0, 1, -2]])


def test_assemble_gives_each_zero_point_a_byte(build):
    program = build(f"""{PARTS}
      func.func @main(%c: !codes, %s: !scale, %z: !zero) -> (!q, tensor<?x5xf32>) {{
        %q = lowp.assemble %c, %s, %z : (!codes, !scale, !zero) -> !q
        %y = lowp.dequantize %q : !q -> tensor<?x5xf32>
        return %q, %y : !q, tensor<?x5xf32>
      }}""")
    y = (CODES - ZERO.repeat(2, 1)[:, :5]) * SCALE.repeat(2, 1)[:, :5]
    assert_same_bits(program(CODES, SCALE, ZERO), [CODES, SCALE, ZERO, y])
    message = "zero of lowp.assemble has size 1 along axis 0, but 2 elements in blocks of 1 need 2"
    with pytest.raises(abi.LowpError, match=message):
        program(CODES, SCALE, ZERO[:1])


def test_disassemble_packs_zero_points(build):
    program = build(f"""{PARTS}
      func.func @main(%q: !q) -> (!zero, tensor<?x3xi32>) {{
        %c, %s, %z = lowp.disassemble %q : !q -> (!codes, !scale, !zero)
        %wide = arith.extui %z : !zero to tensor<?x3xi32>
        return %z, %wide : !zero, tensor<?x3xi32>
      }}""")
    assert_same_bits(program(CODES, SCALE, ZERO), [ZERO, ZERO & 15])
    with pytest.raises(abi.LowpError, match="scale of argument 0 has size 1 along axis 0"):
        program(CODES, SCALE[:1], ZERO)


def test_disassembled_results_are_written_in_place(build):
    program = build("""
      !q = !lowp.qtensor<2xi4, block = [*], scale = f16>
      func.func @main(%x: tensor<2xf32>) -> (tensor<1xf16>, tensor<?xi4>) {
        %q = lowp.quantize %x rule(absmax) : tensor<2xf32> -> !q
        %c, %s = lowp.disassemble %q : !q -> (tensor<2xi4>, tensor<1xf16>)
        %any = tensor.cast %c : tensor<2xi4> to tensor<?xi4>
        return %s, %any : tensor<1xf16>, tensor<?xi4>
      }""")
    assert [part.tolist() for part in program([-15, 4])] == [[2], [-8, 2]]
    assert program.kernels([-15, 4]) == ["main_quantize"]


def test_a_cast_checks_its_size(build):
    program = build("""
      func.func @main(%x: tensor<?xf32>) -> tensor<2xf32> {
        %y = tensor.cast %x : tensor<?xf32> to tensor<2xf32>
        return %y : tensor<2xf32>
      }""")
    assert program([1, 2])[0].tolist() == [1, 2]
    with pytest.raises(abi.LowpError, match="has size 3 along axis 0, but its type says 2"):
        program([1, 2, 3])


def test_broadcast_transpose_index_and_sizes(build):
    program = build("""
      func.func @main(%x: tensor<?x?xf32>, %b: tensor<?x1xf32>)
          -> (tensor<?x?xf32>, tensor<?x?xi1>) {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %m = tensor.dim %x, %c0 : tensor<?x?xf32>
        %n = tensor.dim %x, %c1 : tensor<?x?xf32>
        %size = arith.muli %m, %n : index
        %count = arith.index_cast %size : index to i32
        %total = arith.sitofp %count : i32 to f32
        %transposed = tensor.empty(%n, %m) : tensor<?x?xf32>
        %flags = tensor.empty(%m, %n) : tensor<?x?xi1>
        %y, %below = linalg.generic {
            indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>,
                             affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>],
            iterator_types = ["parallel", "parallel"]}
            ins(%x, %b : tensor<?x?xf32>, tensor<?x1xf32>)
            outs(%transposed, %flags : tensor<?x?xf32>, tensor<?x?xi1>) {
        ^bb0(%element: f32, %bias: f32, %unused: f32, %unset: i1):
          %sum = arith.addf %element, %bias : f32
          %scaled = arith.mulf %sum, %total : f32
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %flag = arith.cmpi ult, %j, %i : index
          linalg.yield %scaled, %flag : f32, i1
        } -> (tensor<?x?xf32>, tensor<?x?xi1>)
        return %y, %below : tensor<?x?xf32>, tensor<?x?xi1>
      }""")
    rng = np.random.default_rng(0)
    x, b = rng.integers(1, 9, (37, 45)), rng.integers(1, 9, (37, 1))
    assert_same_bits(program.strided(rng, x, b), [((x + b) * x.size).T, np.tri(37, 45, -1)])
    with pytest.raises(abi.LowpError, match="has size 36 along axis 0, but the result needs 37"):
        program(x, b[1:])


FILL = """
  func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xi32> {{
    %c0 = arith.constant 0 : index
    %a = tensor.dim %x, %c0 : tensor<?xf32>
    %b = tensor.dim %y, %c0 : tensor<?xf32>
    %size = {} %a, %b : index
    %value = arith.index_cast %a : index to i32
    %z = tensor.splat %value[%size] : tensor<?xi32>
    return %z : tensor<?xi32>
  }}"""


@pytest.mark.parametrize(
    ("op", "size", "bad", "message"),
    [
        ("arith.subi", 4, 7, "size -1 along axis 0, but a size must be from 0"),
        ("arith.divui", 3, 0, "needs a positive divisor, but has 0"),
    ],
)
def test_computed_sizes(build, op, size, bad, message):
    program = build(FILL.format(op))
    assert program(np.ones(6), np.ones(2))[0].tolist() == [6] * size
    with pytest.raises(abi.LowpError, match=message):
        program(np.ones(6), np.ones(bad))


def test_an_intermediate_too_large_to_count_is_refused(build):
    function = build("""
      !t = tensor<?x?x?xf32>
      !q = !lowp.qtensor<?x?x?xi8, block = [*, *, *], scale = f32>
      func.func @main(%x: tensor<?xf32>) -> tensor<1x1x1xf32> {
        %c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : tensor<?xf32>
        %cube = tensor.empty(%n, %n, %n) : !t
        %full = linalg.broadcast ins(%x : tensor<?xf32>) outs(%cube : !t) dimensions = [0, 1]
        %q = lowp.quantize %full rule(absmax) : !t -> !q
        %c, %s = lowp.disassemble %q : !q -> (tensor<?x?x?xi8>, tensor<1x1x1xf32>)
        return %s : tensor<1x1x1xf32>
      }""").function
    assert function([1, -255, 3])[0] == 2
    with pytest.raises(abi.LowpError, match="multiply to more than 2\\^48"):
        function.plan([abi.Tensor(function.arguments[0], 0, (2**22,))])


def test_calls_are_inlined(build):
    program = build("""
      !t = tensor<2xf16>
      func.func private @square(%x: !t) -> !t {
        %y = arith.mulf %x, %x : !t
        return %y : !t
      }
      func.func @kernels(%x: !t) -> !t {
        %y = call @square(%x) : (!t) -> !t
        %z = call @square(%y) : (!t) -> !t
        return %z : !t
      }""")
    assert program([2, 3])[0].tolist() == [16, 81]
    assert program.kernels([2, 3]) == ["kernels_elementwise"]
