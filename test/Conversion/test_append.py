"""`lowp.append`, and arguments that are updated in place."""

from dataclasses import replace

import numpy as np
import pytest
from attentions import E4M3, PER_TENSOR, TOKENS, Format
from pairs import TARGETS
from programs import assert_same_bits
from stock_runner import Case, reference, run
from sweeps import seeds
from tokens import Append, random_append

import lowp_abi as abi

CACHE = "!lowp.qtensor<?x16x2x64xf8E4M3FN, block = [*, *, *, *], scale = f32>"


def run_in_place(program, inputs, tied):
    """Gives the first results the memory of these argument parts. Returns the kernels too."""
    function = program.function
    arguments = function.upload(*inputs)
    results = [arguments[at] for at in tied] + function.empty_results(arguments)[len(tied) :]
    kernels = [launch.kernel for launch in function.plan(arguments, results).launches]
    workspace = function.workspace(arguments, results)
    function.run(arguments, results, prepared=function.prepare(arguments), workspace=workspace)
    program.device.synchronize()
    return [result.read() for result in results], kernels


@pytest.mark.parametrize("seed", range(30))
def test_the_reference_writes_what_numpy_does(seed, tmp_path):
    case = random_append(seed)
    results = reference(Case(case.source, case.inputs), len(case.parts), tmp_path)
    for ours, theirs in zip(results, case.expected(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", seeds(18, 90))
def test_kernels_give_the_references_bits(build, seed):
    case = random_append(seed)
    program = build(case.source, TARGETS[seed % 3])
    expected = program.reference(*case.inputs)
    assert_same_bits(program.strided(np.random.default_rng(seed), *case.inputs), expected)
    if case.in_place:
        results, kernels = run_in_place(program, case.inputs, range(len(case.parts)))
        assert_same_bits(results, expected)
        assert all("append" in kernel for kernel in kernels)


def test_linalg_gives_the_references_bits(tmp_path):
    cases = [random_append(seed, depths=(8, 5)) for seed in range(16)]
    for case, results in zip(cases, run([Case(c.source, c.inputs) for c in cases]), strict=True):
        assert_same_bits(results, reference(Case(case.source, case.inputs), len(results), tmp_path))


def test_the_last_of_many_tokens_with_one_slot_wins(build):
    tokens = np.arange(1200.0)[:, None, None] * np.ones((1, 8))
    case = Append(np.zeros((1, 4, 1, 8)), tokens, np.arange(1200) // 600 * 3, Format("f16"), "f16")
    [cache] = build(case.source)(*case.inputs)
    assert cache[0, :, 0, 0].tolist() == [599, 0, 0, 1199]


@pytest.mark.parametrize("form", [PER_TENSOR, Format(E4M3, TOKENS)], ids=["static", "per-token"])
def test_an_append_moves_only_its_tokens(build, form):
    rng = np.random.default_rng(0)
    case = Append(
        rng.standard_normal((64, 16, 8, 128)), rng.standard_normal((4, 8, 128)), np.arange(4), form
    )
    [kernel] = build(case.source, "sm_90a").check(*case.inputs)["kernels"]
    assert kernel["global_store_bytes"] == 4 * 8 * (128 + 4 * case.has_rule)


@pytest.mark.parametrize("target", TARGETS)
def test_a_decode_step_appends_twice_and_attends_without_a_copy(build, target):
    program = build(
        f"""!c = {CACHE}
        !x = tensor<?x2x64xbf16>
        !i = tensor<?xi32>
        func.func @main(%k: !c {{lowp.inplace = 0}}, %v: !c {{lowp.inplace = 1}}, %x: !x, %a: !i,
                        %b: !i, %starts: !i, %pages: tensor<?x?xi32>, %n: !i) -> (!c, !c, !x) {{
          %k1 = lowp.append %x to %k slots(%a : !i) : !x -> !c
          %k2 = lowp.append %x to %k1 slots(%b : !i) : !x -> !c
          %v1 = lowp.append %x to %v slots(%b : !i) : !x -> !c
          %o = lowp.attention %x, %k2, %v1 layout(thd) mask(causal) query_starts(%starts : !i)
              pages(%pages : tensor<?x?xi32>) key_lengths(%n : !i) : (!x, !c, !c) -> !x
          return %k2, %v1, %o : !c, !c, !x
        }}""",
        target,
    )
    rng = np.random.default_rng(0)
    cache = list(map(np.float32, PER_TENSOR.store("prgd", rng.standard_normal((4, 16, 2, 64)))[0]))
    indices = [[3, 40], [4, 41], [0, 1, 2], [[0, 1], [2, 3]], [5, 10]]
    inputs = [*cache, *cache, np.float32(rng.integers(-3, 4, (2, 2, 64))), *map(np.int32, indices)]
    program.check(*inputs)
    results, kernels = run_in_place(program, inputs, range(4))
    assert_same_bits(results, program(*inputs))
    assert [kernel.split("_")[1] for kernel in kernels] == ["append"] * 3 + ["attention"]


@pytest.mark.parametrize("rows, columns", [(1, 3), (16, 20), (1000, 9)])
def test_scaling_state_updates_in_place(build, rows, columns):
    program = build(
        """!h = tensor<?x?xf32>
        !m = tensor<?xf32>
        func.func @main(%h: !h {lowp.inplace = 0}, %m: !m {lowp.inplace = 1}, %a: !m)
            -> (!h, !m, !m) {
          %h1, %m1, %s1 = lowp.update_scale %a history(%h) multiplier(%m) limit(448.0) : !m, !h
          %h2, %m2, %s2 = lowp.update_scale %s1 history(%h1) multiplier(%m1) limit(448.0) : !m, !h
          return %h2, %m2, %s2 : !h, !m, !m
        }"""
    )
    rng = np.random.default_rng(0)
    inputs = [rng.random(shape, np.float32) for shape in [(rows, columns), columns, columns]]
    inputs[0][0], inputs[2][1] = 0, 0
    results, kernels = run_in_place(program, inputs, range(2))
    assert_same_bits(results, program.reference(*inputs))
    assert len(kernels) == 2


def test_one_address_with_other_strides_is_refused(build):
    case = Append(np.zeros((2, 2, 1, 8)), np.ones((1, 1, 8)), np.arange(1), Format("f16"))
    function = build(case.source).function
    arguments = function.upload(*case.inputs)
    swapped = replace(arguments[0], strides=(8, 16, 8, 1))
    with pytest.raises(abi.LowpError, match="different strides"):
        function.run(arguments, [swapped], prepared=function.prepare(arguments))
