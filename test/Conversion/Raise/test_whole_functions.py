"""The ops around lowp's own become kernels, which give NumPy's values."""

import numpy as np
import pytest
from graphs import Graph, raise_source

import lowp_abi as abi

X = np.arange(35.0).reshape(5, 7) - 11
WIDE = "tensor<?x7xf32>"
SIZES = f"""%c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : {WIDE}
  %nine = arith.constant 9.0 : f32"""


def inserted(rows, columns, patch):
    result = X.copy()
    result[rows, columns] = patch
    return result


# The type of %y, the ops that give it from %x, and its values.
CASES = {
    "pad": (
        "?x10xf32",
        f"""%y = tensor.pad %x low[%c1, 2] high[%rows, 1] {{
        ^bb0(%i: index, %j: index):
          tensor.yield %nine : f32
        }} : {WIDE} to tensor<?x10xf32>""",
        np.pad(X, ((1, 5), (2, 1)), constant_values=9),
    ),
    "insert_slice": (
        "?x7xf32",
        f"""%part = tensor.extract_slice %x[3, 0] [2, 3] [1, 1] : {WIDE} to tensor<2x3xf32>
        %y = tensor.insert_slice %part into %x[%c1, 1] [2, 3] [2, 2]
          : tensor<2x3xf32> into {WIDE}""",
        inserted(slice(1, 4, 2), slice(1, 7, 2), X[3:, :3]),
    ),
    "a row at a position that the device holds": (
        "?x7xf32",
        f"""%c3 = arith.constant 3 : index
        %real = tensor.extract %x[%c1, %c3] : {WIDE}
        %back = arith.negf %real : f32
        %whole = arith.fptosi %back : f32 to i32
        %at = arith.index_cast %whole : i32 to index
        %next = arith.addi %at, %c1 : index
        %row = tensor.extract_slice %x[%at, 0] [1, 7] [1, 1] : {WIDE} to tensor<7xf32>
        %y = tensor.insert_slice %row into %x[%next, 0] [1, 7] [1, 1]
          : tensor<7xf32> into {WIDE}""",
        inserted(2, slice(None), X[1]),
    ),
    "an empty slice into an empty tensor": (
        "5x7xf32",
        f"""%c5 = arith.constant 5 : index
        %count = arith.subi %rows, %c5 : index
        %none = tensor.extract_slice %x[0, 0] [%count, 7] [1, 1] : {WIDE} to {WIDE}
        %empty = tensor.empty() : tensor<5x7xf32>
        %all = tensor.insert_slice %x into %empty[0, 0] [%rows, 7] [1, 1]
          : {WIDE} into tensor<5x7xf32>
        %y = tensor.insert_slice %none into %all[1, 0] [%count, 7] [1, 1]
          : {WIDE} into tensor<5x7xf32>""",
        X,
    ),
    "generate": (
        "?xi32",
        """%y = tensor.generate %rows {
        ^bb0(%i: index):
          %odd = affine.apply affine_map<(i)[n] -> (2 * i + n)>(%i)[%rows]
          %narrow = arith.index_cast %odd : index to i32
          tensor.yield %narrow : i32
        } : tensor<?xi32>""",
        2 * np.arange(5) + 5,
    ),
    "gather": (
        "3x7xf32",
        f"""%at = arith.constant dense<[[4], [0], [4]]> : tensor<3x1xi32>
        %y = tensor.gather %x[%at] gather_dims([0])
          : ({WIDE}, tensor<3x1xi32>) -> tensor<3x7xf32>""",
        X[[4, 0, 4]],
    ),
    "from_elements": (
        "2xf32",
        f"""%one = tensor.extract %x[%c1, %c1] : {WIDE}
        %y = tensor.from_elements %nine, %one : tensor<2xf32>""",
        [9, X[1, 1]],
    ),
    "reshape": (
        "7x?xf32",
        f"""%c7 = arith.constant 7 : index
        %shape = tensor.from_elements %c7, %rows : tensor<2xindex>
        %y = tensor.reshape %x(%shape) : ({WIDE}, tensor<2xindex>) -> tensor<7x?xf32>""",
        X.reshape(7, 5),
    ),
    "a reversing map": (
        "?x7xf32",
        f"""%y = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i, 6 - j)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} ins(%x : {WIDE}) outs(%x : {WIDE}) {{
        ^bb0(%far: f32, %near: f32):
          %sum = arith.subf %far, %near : f32
          linalg.yield %sum : f32
        }} -> {WIDE}""",
        X[:, ::-1] - X,
    ),
    "an unquantized matmul": (
        "7x7xf32",
        f"""%half = arith.truncf %x : {WIDE} to tensor<?x7xf16>
        %start = arith.constant dense<1.0> : tensor<7x7xf32>
        %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k, m)>,
            affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
          ins(%half, %half : tensor<?x7xf16>, tensor<?x7xf16>)
          outs(%start : tensor<7x7xf32>) -> tensor<7x7xf32>""",
        X.T @ X + 1,
    ),
    "a convolution": (
        "5xf32",
        f"""%row = tensor.extract_slice %x[2, 0] [1, 7] [1, 1] : {WIDE} to tensor<7xf32>
        %taps = arith.constant dense<[1.0, -2.0, 4.0]> : tensor<3xf32>
        %start = arith.constant dense<0.0> : tensor<5xf32>
        %y = linalg.conv_1d ins(%row, %taps : tensor<7xf32>, tensor<3xf32>)
          outs(%start : tensor<5xf32>) -> tensor<5xf32>""",
        np.correlate(X[2], [1, -2, 4]),
    ),
    "softmax": (
        "?x7xf32",
        f"""%flat = arith.subf %x, %x : {WIDE}
        %y = linalg.softmax dimension(1) ins(%flat : {WIDE}) outs(%x : {WIDE}) -> {WIDE}""",
        np.full((5, 7), np.float32(1) / np.float32(7)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_upstream_op_gives_its_values(build, name):
    result, body, expected = CASES[name]
    program = build(f"""func.func @main(%x: {WIDE}) -> tensor<{result}> {{
      {SIZES}
      {body}
      return %y : tensor<{result}>
    }}""")
    for values in program(X), program.reference(X), program.strided(np.random.default_rng(0), X):
        np.testing.assert_array_equal(values[0], expected)
    if "matmul" in name:
        assert any("matmul" in kernel for kernel in program.kernels(X))


def test_no_index_of_a_gather_reads_outside_its_source(build):
    g = Graph()
    table, at = g.argument(X[0], "f32"), g.argument([3, -1, 7, 2**31 - 1, -(2**31)], "i32")
    body = f"""%i = arith.index_cast %x0 : i32 to index
      %r = tensor.extract {table.name}[%i] : {table.type}"""
    y = g.generic([at], [["d0"]] * 2, body, "f32", table.values[at.values.clip(0, 6).astype(int)])
    np.testing.assert_array_equal(build(g.source(y))(*g.inputs)[0], y.values)


def test_buffers_whose_lives_do_not_overlap_share_the_workspace(build):
    def run_chain(steps):
        g = Graph()
        y = x = g.argument(np.arange(4096).reshape(64, 64) % 13, "f32")
        for _ in range(steps):
            flipped = g.transpose(y, [1, 0])
            y = g.map("subf", g.map("maximumf", y, g.reduce("maximumf", flipped, -1e9)), x)
        program = build(g.source(y))
        np.testing.assert_array_equal(program(*g.inputs)[0], y.values)
        return program.function.plan(program.function.upload(*g.inputs)).workspace_size

    assert 0 < run_chain(3) == run_chain(12)


def test_dynamic_sizes_that_a_model_needs_equal_are_checked(build):
    raised, _ = (
        raise_source("""func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %own = tensor.dim %x, %c0 : tensor<?xf32>
      %z = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%y : tensor<?xf32>) {
      ^bb0(%unused: f32):
        %i = linalg.index 0 : index
        %is_one = arith.cmpi eq, %own, %c1 : index
        %at = arith.select %is_one, %c0, %i : index
        %element = tensor.extract %x[%at] : tensor<?xf32>
        linalg.yield %element : f32
      } -> tensor<?xf32>
      return %z : tensor<?xf32>
    }""")
    )
    program = build(raised)
    np.testing.assert_array_equal(program(X[0], X[1])[0], X[0])
    with pytest.raises(abi.LowpError, match="a dynamic size of 1 does not broadcast"):
        program(X[0, :1], X[1])


@pytest.mark.parametrize(
    ("name", "message"), [("insert", "outside its destination"), ("slide", "too small")]
)
def test_a_call_that_reaches_outside_a_tensor_is_refused(build, name, message):
    body = {
        "insert": "tensor.insert_slice %w into %x[3] [3] [1] : tensor<3xf32> into !t",
        "slide": "linalg.conv_1d ins(%x, %w : !t, tensor<3xf32>) outs(%start : !t) -> !t",
    }[name]
    program = build(f"""!t = tensor<?xf32>
    func.func @main(%x: !t, %w: tensor<3xf32>, %start: !t) -> !t {{
      %y = {body}
      return %y : !t
    }}""")
    assert program(X[0, :6], X[1, :3], X[2, :4])[0].shape == ((6,) if name == "insert" else (4,))
    with pytest.raises(abi.LowpError, match=message):
        program(X[0, :5], X[1, :3], X[2, :4])


def test_a_gather_may_read_a_cache_before_its_update_in_place(build):
    build("""!cache = tensor<2x2x1x8xf16>
    !x = tensor<2x1x8xf16>
    func.func @main(%old: !cache {lowp.inplace = 0}, %x: !x) -> (!cache, tensor<8xf16>) {
      %c0 = arith.constant 0 : index
      %first = tensor.generate {
      ^bb0(%i: index):
        %element = tensor.extract %old[%c0, %c0, %c0, %i] : !cache
        tensor.yield %element : f16
      } : tensor<8xf16>
      %slots = arith.constant dense<[0, 3]> : tensor<2xi32>
      %new = lowp.append %x to %old slots(%slots : tensor<2xi32>) : !x -> !cache
      return %new, %first : !cache, tensor<8xf16>
    }""").check()
