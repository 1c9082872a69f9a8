"""lowp.jax beside AQT itself."""

import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from aqt.jax.v2 import config
from jax.sharding import PartitionSpec

import lowp

BITS = {"int4": 4, "int8": 8, "e4m3": "e4m3", "e5m2": "e5m2", None: None}
pytestmark = pytest.mark.filterwarnings("ignore::lowp.PerformanceWarning")


def both(forward, dlhs, drhs):
    theirs = config.set_bits(
        config.default_unquantized_config(), *(BITS[f] for f in forward + dlhs + drhs)
    )
    ours = functools.partial(lowp.jax.dot_general, forward=forward, dlhs=dlhs, drhs=drhs)
    return ours, lambda x, y, *others, **options: theirs(
        jax.numpy.asarray(x), jax.numpy.asarray(y), *others, **options
    )


def assert_close(got, wanted):
    """Both round only sums and scalings in f32."""
    assert got.shape == wanted.shape and np.abs(got - wanted).max() <= 2e-6 * np.abs(wanted).max()


@pytest.mark.parametrize(
    "formats",
    [
        (("int8", "int8"), ("int8", "int8"), (None, None)),
        (("e4m3", "e4m3"), ("e5m2", "e4m3"), ("e5m2", "e4m3")),
        (("int4", "e4m3"), (None, "int8"), ("int8", "int4")),
    ],
)
def test_values_and_gradients_under_jit_and_vmap(formats):
    rng = np.random.default_rng(0)
    x, w, dy = (
        rng.standard_normal(shape, np.float32)
        for shape in [(3, 2, 6, 32), (32, 2, 5), (3, 2, 6, 5)]
    )

    def step(dot_general, x, dy):
        y, pull = jax.vjp(lambda a, b: dot_general(a, b, (((2,), (0,)), ((0,), (1,)))), x, w)
        return y, *pull(dy)

    ours, theirs = (jax.jit(jax.vmap(functools.partial(step, f)))(x, dy) for f in both(*formats))
    jax.tree.map(assert_close, ours, theirs)


def test_it_serves_a_dense_layer():
    x = np.random.default_rng(1).standard_normal((4, 3, 32), np.float32)
    layers = [nn.Dense(8, dot_general=f) for f in both(*[("int8", "int8")] * 3)]
    parameters = layers[0].init(jax.random.key(0), x)

    def loss(layer, own):
        return (layer.apply(own, x) ** 2).sum()

    jax.tree.map(
        assert_close,
        *(jax.value_and_grad(functools.partial(loss, each))(parameters) for each in layers),
    )


@pytest.mark.parametrize(
    "pair", list(itertools.product(["int4", "e4m3", "e5m2", "bf16"], repeat=2))
)
def test_every_pairing_of_formats(pair):
    rng = np.random.default_rng(2)
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(5, 64), (64, 7)])
    x, w = (np.float32(z.astype(jax.numpy.bfloat16)) for z in (x, w))
    _, theirs = both(tuple(None if f == "bf16" else f for f in pair), (None, None), (None, None))
    assert_close(
        lowp.jax.einsum("mk,kn", x, w, forward=pair), theirs(x, w, (((1,), (0,)), ((), ())))
    )


def test_gradients_inside_shard_map():
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    x, w = np.ones((4, 32), np.float32), np.ones((32, 2), np.float32)
    rows = PartitionSpec("rows")
    layer = jax.shard_map(
        functools.partial(lowp.jax.einsum, "mk,kn"),
        mesh=mesh,
        in_specs=(rows, PartitionSpec()),
        out_specs=rows,
    )
    np.testing.assert_array_equal(jax.grad(lambda own: layer(x, own).sum())(w), 4 * w)
