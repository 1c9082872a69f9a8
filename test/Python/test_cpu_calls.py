"""Calls on `cpu`, which reads arrays where they lie and repeats a call with no Python code."""

import gc
import warnings
import weakref

import numpy as np
import pytest

import lowp

X = np.arange(64, dtype=np.float32).reshape(2, 32)


def weights(value):
    return lowp.QTensor.from_codes(
        np.full((16, 32), value), np.ones((16, 1), np.float32), "int8", block=(1, 32)
    )


def layer(w):
    return lowp.compile(
        f"""func.func @main(%x: tensor<?x32xf32>, %w: {w.type} {{lowp.weight}})
            -> tensor<?x16xf32> {{
          %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x32xf32>, {w.type}) -> tensor<?x16xf32>
          return %y : tensor<?x16xf32>
        }}""",
        "cpu",
    )


def test_a_repeated_call_sees_each_change():
    w = weights(np.int8(1))
    function = layer(w)
    assert function.device == "cpu"
    odd = np.frombuffer(b" " + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    first = function(X, w)
    for x in X + 1, X[:1], X, np.asfortranarray(X), X[::-1], X, odd, X.astype(">f4"), X.tolist():
        for _ in range(2):
            np.testing.assert_array_equal(function(x, w)[:, 0], np.sum(x, 1))
    np.testing.assert_array_equal(first[:, 0], X.sum(1))
    function(X, w)
    with pytest.raises(TypeError, match="int32"):
        function(X.view(np.int32), w)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        function(X)
    np.testing.assert_array_equal(function(X, weights(np.int8(2))), 2 * first)
    function(X, w)
    lowp.quantize(np.full((16, 32), -1, np.float32), "int8", block=(1, 32), out=w)
    np.testing.assert_allclose(function(X, w), -first, rtol=0.01)


def test_borrowed_weights_are_compared_on_each_call():
    codes = np.ones((16, 32), np.int8)
    w = lowp.QTensor.from_packed(codes, np.ones((16, 1), np.float32), "int8", block=(1, 32))
    function = layer(w)
    first = function(X, w)
    codes[:] = 3
    np.testing.assert_array_equal(function(X, w), 3 * first)


def test_a_function_keeps_no_weights_alive():
    w = weights(np.int8(1))
    function, alive = layer(w), weakref.ref(w)
    function(X, w)
    del w
    gc.collect()
    assert alive() is None


def test_an_update_in_place_leaves_the_argument():
    function = lowp.compile(
        """!h = tensor<4xf32>
        func.func @main(%h: !h {lowp.inplace = 0}, %a: tensor<f32>) -> (!h, tensor<f32>) {
          %r:3 = lowp.update_scale %a history(%h) multiplier(%a) limit(448.0) : tensor<f32>, !h
          return %r#0, %r#1 : !h, tensor<f32>
        }""",
        "cpu",
    )
    history = np.float32([0, 1, 2, 3])
    for _ in range(2):
        assert function(history, np.array(7, np.float32))[0].tolist() == [0, 2, 3, 7]
        assert history.tolist() == [0, 1, 2, 3]


@pytest.mark.skipif(lowp.default_target() != "cpu", reason="there is a GPU")
def test_the_default_falls_back_to_the_reference_and_says_so():
    source = """!x = tensor<2xf32>
    func.func @main(%a: !x) -> !x {
      %y = arith.remf %a, %a : !x
      return %y : !x
    }"""
    with pytest.warns(lowp.PerformanceWarning, match="reference interpreter.*arith.remf"):
        function = lowp.compile(source)
    assert function.target == "ref" and function([1, 2]).tolist() == [0, 0]
    with pytest.raises(lowp.CompileError, match="arith.remf"):
        lowp.compile(source, "cpu")
    with warnings.catch_warnings(action="error"):
        assert lowp.compile(source.replace("remf", "addf")).target == "cpu"


def test_the_reference_repeats_no_shape_that_values_decide():
    function = lowp.compile(
        """func.func @main(%x: tensor<8xf32>, %n: tensor<i32>) -> tensor<?xf32> {
          %v = tensor.extract %n[] : tensor<i32>
          %i = arith.index_cast %v : i32 to index
          %y = tensor.extract_slice %x[0] [%i] [1] : tensor<8xf32> to tensor<?xf32>
          return %y : tensor<?xf32>
        }""",
        "ref",
    )
    for n in 3, 5:
        assert function(X[0, :8], np.array(n, np.int32)).tolist() == list(range(n))
