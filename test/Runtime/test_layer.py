"""A compiled int4 layer under every way of calling it that the runtime allows."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lowp_abi as abi

TOOL = Path(__file__).resolve().parents[2] / "build/bin/lowp-compile"


@pytest.fixture(scope="module")
def device():
    return abi.Device("sim")


@pytest.fixture(autouse=True)
def default_options(device):
    device.set_options()
    yield
    device.set_options()


@pytest.fixture(scope="module")
def build(device, tmp_path_factory):
    """Compiles y = x . w for weights of N x K, once for each format."""
    libraries = {}

    def build(n, k, *, code="ui4", group=32, result="f32", transposed=False):
        shape, block, axes = (f"{n}x{k}", f"1, {group}", "nk")
        if transposed:
            shape, block, axes = (f"{k}x{n}", f"{group}, 1", "kn")
        source = f"""
            !w = !lowp.qtensor<{shape}x{code}, block = [{block}], scale = f16, zero = {code}>
            !x = tensor<?x{k}xf16>
            !y = tensor<?x{n}x{result}>
            func.func @layer(%x: !x, %w: !w {{lowp.weight}}) -> !y {{
              %y = lowp.einsum "mk,{axes}->mn" %x, %w : (!x, !w) -> !y
              return %y : !y
            }}"""
        if source not in libraries:
            libraries[source] = tmp_path_factory.mktemp("layer") / "layer.so"
            command = [TOOL, "-", "--target", "sm_80", "--emit", "so", "--no-cubin"]
            subprocess.run([*command, "-o", libraries[source]], input=source, text=True, check=True)
        return abi.Module(device, libraries[source]).function()

    return build


def ones(layer):
    codes, scale, zero = layer.arguments[1:]
    return [np.ones(codes.shape), np.ones(scale.shape), np.zeros(zero.shape)]


def small_integers(layer, m, seed=0):
    """Inputs whose products and sums are exact, and the result that they give."""
    random = np.random.default_rng(seed)
    codes, scale, _ = layer.arguments[1:]
    k = codes.shape[1]
    x, q = random.integers(-3, 4, (m, k)), random.integers(0, 16, codes.shape)
    s, z = 2.0 ** random.integers(-2, 2, scale.shape), random.integers(0, 16, scale.shape)
    group = np.arange(k) // 32
    return [x, q, s, z], x @ ((q - z[:, group]) * s[:, group]).T


def call(layer, arguments, results=None):
    results = results or layer.empty_results(arguments)
    prepared, workspace = layer.prepare(arguments), layer.workspace(arguments, results)
    layer.run(arguments, results, prepared=prepared, workspace=workspace)
    layer.device.synchronize()
    return results[0].read()


def test_strided_input(build):
    layer = build(8, 32)
    rows = np.full((2, 64), 100)
    rows[:, :32] = [[1], [2]]
    x, *weights = layer.upload(rows, *ones(layer))
    y = call(layer, [replace(x, shape=(2, 32), strides=(64, 1)), *weights])
    assert y.tolist() == [[32] * 8, [64] * 8]


@pytest.mark.parametrize(("x_margin", "y_margin"), [(1, 128), (128, 1), (1, 1)])
def test_misaligned_input_and_output(device, build, x_margin, y_margin):
    layer = build(24, 46, result="f16")
    x = device.upload(layer.arguments[0], np.ones((3, 46)), margin=x_margin)
    y = device.empty(layer.results[0], (3, 24), margin=y_margin)
    assert (call(layer, [x, *layer.upload(x.read(), *ones(layer))[1:]], [y]) == 46).all()
    assert x.neighbours_untouched() and y.neighbours_untouched()


def random_strides(random, part, shape):
    """Either axis innermost, with gaps and flips where the element type allows them."""
    inner = random.integers(2)
    step = 1 if part.bits < 8 else random.choice([1, 1, -1, 3])
    pitch = (abs(step) * shape[inner] + 1) // 2 * 2 + random.choice([0, 2, 8, 64])
    pitch *= random.choice([1, 1, -1])
    return (int(pitch), int(step)) if inner else (int(step), int(pitch))


@pytest.mark.parametrize("seed", range(16))
def test_any_layout_gives_the_same_values(device, build, seed):
    random = np.random.default_rng(seed)
    layer = build(*[(72, 128), (37, 77)][seed % 2])
    values, expected = small_integers(layer, random.choice([1, 5, 16, 33]), seed)

    def layout(part, shape):
        return {"strides": random_strides(random, part, shape), "margin": random.choice([0, 1, 64])}

    pairs = zip(layer.arguments, values, strict=True)
    arguments = [device.upload(part, data, **layout(part, data.shape)) for part, data in pairs]
    y = device.empty(layer.results[0], expected.shape, **layout(layer.results[0], expected.shape))
    np.testing.assert_array_equal(call(layer, arguments, [y]), expected)
    assert y.neighbours_untouched()

    unknown = [replace(tensor, address=0) for tensor in arguments]
    worst = layer.plan(unknown, [replace(y, address=0)]).workspace_size
    assert worst >= layer.plan(arguments, [y]).workspace_size


def test_broadcast_input(build):
    layer = build(72, 128)
    values, expected = small_integers(layer, 1)
    x, *weights = layer.upload(*values)
    y = call(layer, [replace(x, shape=(9, 128), strides=(0, 1)), *weights])
    np.testing.assert_array_equal(y, expected.repeat(9, axis=0))


def test_a_copy_is_never_silent(device, build):
    layer = build(72, 128)
    x, *weights = layer.upload(*small_integers(layer, 4)[0])
    results = layer.empty_results([x, *weights])
    fast = layer.plan([x, *weights], results)
    slow = layer.plan([device.upload(x.part, x.read(), margin=1), *weights], results)
    assert (len(fast.launches), fast.notes) == (1, [])
    assert slow.notes


@pytest.fixture
def split(build):
    """A long, narrow layer, so that its blocks share sums, with inputs that round."""
    layer = build(64, 4096)
    values, _ = small_integers(layer, 4)
    values[0] = np.random.default_rng(1).standard_normal(values[0].shape)
    arguments = layer.upload(*values)
    assert layer.plan(arguments, layer.empty_results(arguments)).workspace_size > 0
    plain = call(layer, arguments)
    assert np.isfinite(plain).all()
    return layer, arguments, plain


def test_workspace_may_hold_anything(split):
    layer, arguments, plain = split
    prepared, workspace = layer.prepare(arguments), layer.workspace(arguments)
    for byte in (0xFF, 0, 1, None):  # None keeps what the last run left.
        if byte is not None:
            workspace.fill(byte)
        results = layer.empty_results(arguments)
        layer.run(arguments, results, prepared=prepared, workspace=workspace)
        assert results[0].read().tobytes() == plain.tobytes()


@pytest.mark.parametrize("order", ["reversed", "shuffled"])
def test_one_resident_block_in_any_order(device, split, order):
    """The simulator runs each block to its end, so one that waited for another would fail."""
    layer, arguments, plain = split
    device.set_options(order=order, seed=3)
    assert call(layer, arguments).tobytes() == plain.tobytes()


@pytest.mark.parametrize("sm_count", [1, 7, 500])
def test_any_number_of_sms(device, build, sm_count):
    device.set_options(sm_count=sm_count)
    layer = build(64, 4096)
    values, expected = small_integers(layer, 4)
    np.testing.assert_array_equal(layer(*values)[0], expected)


def test_two_streams_share_a_module(device, split):
    layer, (x, *weights), plain = split
    prepared = layer.prepare([x, *weights])

    def work(factor):
        stream = device.create_stream()
        arguments = [device.upload(x.part, x.read() * factor), *weights]
        workspace = layer.workspace(arguments)
        for _ in range(4):
            results = layer.empty_results(arguments)
            layer.run(arguments, results, prepared=prepared, workspace=workspace, stream=stream)
            device.synchronize(stream)
            np.testing.assert_array_equal(results[0].read(), plain * factor)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [1, 2]))


def test_one_prepared_buffer_serves_every_m_without_the_originals(device, build):
    layer = build(72, 128)
    values, expected = small_integers(layer, 70)
    x, *weights = layer.upload(*values)
    prepared = layer.prepare([x, *weights])
    for weight in weights:
        assert weight.part.use == "prepared"
        weight.buffer.free()
    for m in (1, 16, 70):
        arguments = [replace(x, shape=(m, 128)), *weights]
        results, workspace = layer.empty_results(arguments), layer.workspace(arguments)
        layer.run(arguments, results, prepared=prepared, workspace=workspace)
        np.testing.assert_array_equal(results[0].read(), expected[:m])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("code", "low"), [("ui4", 0), ("i4", -8), ("ui8", 0), ("i8", -128)])
def test_unprepare_restores_every_bit(device, build, code, low, transposed):
    random = np.random.default_rng(0)
    layer = build(37, 77, code=code, transposed=transposed)
    codes, scale, zero = layer.arguments[1:]
    values = [
        random.integers(low, low + 2**codes.bits, codes.shape),
        random.integers(0, 2**16, scale.shape, np.uint16).view(np.float16),  # NaNs too.
        random.integers(low, low + 2**codes.bits, zero.shape),
    ]
    x, *weights = layer.upload(np.ones((1, 77)), *values)
    prepared = layer.prepare([x, *weights])
    restored = [
        device.empty(w.part, w.shape, strides=random_strides(random, w.part, w.shape), margin=2)
        for w in weights
    ]
    layer.unprepare([x, *restored], prepared)
    for before, after in zip(weights, restored, strict=True):
        assert after.read().tobytes() == before.read().tobytes()
        assert after.neighbours_untouched()
