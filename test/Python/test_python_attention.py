"""`lowp.attention`, against NumPy in float64."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from attentions import Attention, normal, random_case, run_on, sqnr

import lowp

ARRAYS = ("q", "k", "v")


def halves(**sizes):
    return [x.astype(np.float16) for x in normal(np.random.default_rng(0), **sizes).values()]


@pytest.mark.parametrize("seed", range(24))
def test_every_clause_reaches_the_op(seed):
    drawn = random_case(seed, depths=(8, 16, 5, 3), longest=20)
    case = Attention(drawn.tensors, layout=drawn.layout, options=drawn.options, lse=True)
    given = case.values | {name: case.values[name].astype(np.float16) for name in ARRAYS}
    results = lowp.attention(
        **given, **case.options, layout=case.layout, lse=True, dtype=np.float32, target="ref"
    )
    for ours, theirs in zip(results, case.expected(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2.0**-23, atol=1e-12)


def test_quantized_operands_and_new_lengths_share_one_program():
    compiled = []
    for s, n in (70, 70), (1, 600), (9, 33):
        q, k, v = (
            lowp.quantize(x, "fp8", block=(1, 1, None, None), target="ref")
            for x in halves(h=4, g=2, s=s, n=n, d=64)
        )
        exact = lowp.attention(q, k, v, mask="causal", target="ref")
        before, out = lowp.cache_info().compiled, np.empty_like(exact)
        assert lowp.attention(q, k, v, mask="causal", target="sm_89", device="sim", out=out) is out
        compiled.append(lowp.cache_info().compiled - before)
        # No weight is off by more than E4M3's rounding.
        assert np.linalg.norm(out - exact) < np.linalg.norm(exact) / 16
    assert compiled == [1, 0, 0]


def test_a_bias_broadcasts_as_in_numpy():
    q, k, v = halves(h=2, g=2, s=3, n=3, d=8)
    causal = lowp.attention(q, k, v, mask="causal", target="ref")
    for bias in np.tri(3, dtype=bool), np.tri(3, dtype=bool).tolist():
        np.testing.assert_array_equal(lowp.attention(q, k, v, bias=bias, target="ref"), causal)


@pytest.mark.parametrize("scale", [np.float16(0.5), ml_dtypes.bfloat16(0.5)])
def test_a_scale_may_be_any_float(scale):
    q, k, v = halves(s=3, n=3, d=8)
    with warnings.catch_warnings(action="error"):
        output = lowp.attention(q, k, v, scale=scale, bias=np.True_, target="ref")
    np.testing.assert_array_equal(output, lowp.attention(q, k, v, scale=0.5, target="ref"))


def test_a_slow_path_warns():
    with warnings.catch_warnings(record=True, action="always") as heard:
        lowp.attention(*halves(s=3, n=3, d=12), target="sm_80", device="sim")
    assert any("the attention first copies its k" in str(item.message) for item in heard)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"layout": "sbhd"}, ValueError, "layout"),
        ({"layout": "thd"}, ValueError, "q has the shape"),
        ({"mask": "causal) x"}, ValueError, "mask"),
        ({"window": 3}, TypeError, "pair"),
        ({"window": (-5, 0)}, ValueError, "must be from -1"),
        ({"scale": "1"}, TypeError, "scale must be a number"),
        ({"scale": np.nan}, ValueError, "finite"),
        ({"scale": np.float16("inf")}, ValueError, "finite"),
        ({"bias": [[1, 0, 0]]}, TypeError, "bool for a mask"),
        ({"softcap": 0}, lowp.CompileError, "needs a softcap"),
        ({"key_lengths": [1, 2]}, ValueError, "key_lengths has the shape"),
        ({"key_lengths": [1.0]}, TypeError, "key_lengths"),
        ({"bias": np.zeros((2, 3), np.float32)}, ValueError, "bias has the shape"),
        ({"bias": np.zeros((1,) * 5, np.float32)}, ValueError, "bias has the shape"),
        ({"lse": True, "out": np.empty((1, 1, 3, 8), np.float16)}, ValueError, "pair"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        lowp.attention(*halves(s=3, n=3, d=8), **options, target="ref")


@pytest.mark.parametrize("target", ["ref", "sm_89"])
@pytest.mark.parametrize("block", [None, (1, 1, 1, None)], ids=["static", "per-token"])
def test_an_append_fills_the_cache_that_attention_reads(target, block):
    q, k, v = halves(layout="thd", h=4, g=2, s=5, n=20, d=64)
    slots, where = np.r_[32:48, 0:4], run_on(target)
    caches = []
    for tokens in k, v:
        caches.append(lowp.quantize(np.full((3, 16, 2, 64), 5, np.float32), "fp8", block=block))
        with warnings.catch_warnings(action="error"):
            lowp.append(caches[-1], tokens, slots, **where)
        held = caches[-1].dequantize().reshape(48, 2, 64)
        np.testing.assert_allclose(held[slots], tokens, rtol=2.0**-4, atol=2.0**-16)
        np.testing.assert_allclose(np.delete(held, slots, 0), 5, rtol=2.0**-23)
    shared = {"layout": "thd", "mask": "causal", "query_starts": [0, 5]}
    paged = lowp.attention(q, *caches, pages=[[2, 0]], key_lengths=[20], **shared, **where)
    assert sqnr(np.float64(paged), lowp.attention(q, k, v, key_starts=[0, 20], **shared)) >= 25


@pytest.mark.parametrize(
    "cache, slots, error, message",
    [
        (np.zeros((2, 4, 1, 8), np.float16), [8], ValueError, "only 8 rows"),
        (np.zeros((2, 4, 1, 8), np.float16), [0, 1], ValueError, "slots has the shape"),
        (np.zeros((2, 4, 2, 8), np.float16), [0], ValueError, "tokens has the shape"),
        (np.zeros((2, 4, 1, 8), np.float32), [0], lowp.CompileError, "cannot write to"),
        (np.broadcast_to(np.float16(0), (2, 4, 1, 8)), [0], ValueError, "read-only"),
        ([[[[0.0] * 8]]], [0], TypeError, "NumPy array or a QTensor"),
    ],
)
def test_bad_appends_are_named(cache, slots, error, message):
    with pytest.raises(error, match=message):
        lowp.append(cache, np.ones((1, 1, 8), np.float16), slots, target="ref")


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("queries, keys", [(130, 130), (2, 600)])
def test_a_step_of_delayed_scaling_is_one_kernel(target, queries, keys):
    q, k, v = halves(b=2, h=2, s=queries, n=keys, d=64)
    where = run_on(target)
    y, delayed = lowp.attention(q, k, v, dtype=np.float32, **where), {"output_format": "fp8"}
    delayed |= {"amax": True, "output_scale": 2.0**-9, **where}
    with warnings.catch_warnings(action="error"):
        codes, amax = lowp.attention(q, k, v, **delayed)
    assert amax == np.abs(y).max()
    np.testing.assert_array_equal(codes.codes, lowp.quantize(y, "fp8", scale=2.0**-9).codes)
    assert "main_quantize" not in lowp.explain(lowp.attention, q, k, v, **delayed)


def test_append_writes_only_what_changes():
    scale = lowp.quantize(np.full((1, 1, 1, 1), 448, np.float32), "fp8").scale
    codes = np.zeros((2, 2, 1, 8), np.uint8)
    cache = lowp.QTensor.from_packed(codes, scale, "fp8")
    lowp.append(cache, np.full((1, 1, 8), 3, np.float16), [2], target="ref")
    assert cache.dequantize(target="ref")[:, :, 0, 0].tolist() == [[0, 0], [3, 0]]
    frozen = np.frombuffer(bytes(64), np.float16).reshape(codes.shape)
    with pytest.raises(ValueError, match="cache is read-only"):
        lowp.append(frozen, np.ones((1, 1, 8), np.float16), [2], target="ref")
