"""Seeded random problems. A failure prints its Problem, which can be run again alone."""

import numpy as np
import pytest
from problem import FLOATS, INTEGERS, TARGETS, Problem, draw
from retarget import as_written

from gpu_bundle.make import ALTERNATIVES

QUICK, ALL = 100, 1000


def seeds(first):
    return [
        pytest.param(seed, marks=() if seed < QUICK else pytest.mark.slow)
        for seed in range(first, ALL, 2)
    ]


@pytest.mark.parametrize("seed", seeds(0))
def test_small_integers_are_exact(seed, folder):
    problem, flags = draw(seed)
    problem.check_exact(folder, *flags, seed=seed)


@pytest.mark.parametrize("seed", seeds(1))
def test_random_values_are_inside_the_bound(seed, folder):
    problem, flags = draw(seed)
    problem.check_random(folder, *flags, seed=seed)


@pytest.mark.parametrize("first", [0, 1])
def test_the_quick_seeds_reach_every_kind(first):
    drawn = [draw(seed)[0] for seed in range(first, QUICK, 2)]
    drawn = [problem for problem in drawn if all(problem.sizes.values())]
    assert {p.code for p in drawn} == set(INTEGERS)
    assert {p.scale for p in drawn} == {p.y for p in drawn} == set(FLOATS)
    assert {p.group for p in drawn} == {16, 32, 64, 128, None}
    assert {p.target for p in drawn} == set(TARGETS)
    assert {len(p.batch) for p in drawn} == {0, 1, 2}
    assert len({(p.x, p.stored, p.weight) for p in drawn}) == 8
    assert len({(p.zero in INTEGERS, p.zero in FLOATS, bool(p.offset)) for p in drawn}) == 4
    assert any(p.group and p.k > p.group and p.k % p.group for p in drawn)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("x", ["f16", "bf16"])
@pytest.mark.parametrize("m", [5, 16, 30, 60, 600])
def test_each_target_runs_many_trips_of_each_loop(target, x, m, folder):
    """A dynamic N and K get a large layer's schedule. With one SM, its ring of stages wraps."""
    problem = Problem(m, 72, 4000, x=x, scale=x, dynamic="nk", target=target)
    problem.check_exact(folder, "--sm-count", 1)


@pytest.mark.parametrize("m", [1, 16, 100])
def test_split_sums_give_the_same_bits_in_any_order(m, folder):
    problem = Problem(m, 200, 3000)
    inputs = problem.random_inputs()
    forward = problem.run(folder, inputs)
    for flags in ("--block-order", "reversed"), ("--block-order", "shuffled", "--seed", 5):
        np.testing.assert_array_equal(problem.run(folder, inputs, *flags), forward)


@pytest.mark.parametrize("pinned", [row[1:] for row in ALTERNATIVES], ids=str)
@as_written
def test_each_schedule_of_the_gpu_bundle_is_exact(pinned, folder):
    schedule = "tile = {}, warps = {}, stages = {}, resident = {}".format(*pinned)
    problem = Problem(pinned[0][0] + 3, 300, 4500, schedule=schedule)
    problem.check_exact(folder, "--sm-count", 5, "--block-order", "shuffled")
