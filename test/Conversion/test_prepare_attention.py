"""`lowp.prepare_attention` in the interpreter, on each GPU and through linalg."""

import numpy as np
import pytest
from attentions import E4M3, HEADS, INT8_PER_TOKEN, PER_HEAD, Format, normal
from pairs import TARGETS
from programs import assert_same_bits
from stock_runner import Case, reference, run
from sweeps import seeds
from tokens import Preparation, random_preparation

import lowp_abi as abi

DEFAULT = (INT8_PER_TOKEN, INT8_PER_TOKEN, Format(E4M3, HEADS | {"e": 1}))


def count_parts(case):
    return sum(2 if form else 1 for form in case.formats) + case.smooth


@pytest.mark.parametrize("seed", range(40))
def test_the_reference_quantizes_what_numpy_gives(seed, tmp_path):
    case = random_preparation(seed, longest=300)
    parts = iter(reference(Case(case.source, case.inputs), count_parts(case), tmp_path))
    for name, form in zip("qkv", case.formats, strict=True):
        codes = next(parts)
        if not form:
            assert_same_bits([codes], [case.values[name]])
            continue
        scales = next(parts)
        for axis, label in enumerate(case.labels[name]):
            scales = scales.take(
                np.arange(codes.shape[axis]) // form.blocks.get(label, 2**40), axis
            )
        exact = case.expected(name)
        # Half a step of the codes, and 2^-17 for some 60 roundings in f32 of numbers below 16.
        relative, absolute = {"i8": (0, 0.5), E4M3: (2**-4, 2**-10)}.get(form.code, (2**-3, 2**-17))
        bound = relative * np.abs(exact) + absolute * scales + 16 * 2.0**-17
        assert (np.abs(codes * scales - exact) <= bound).all()


@pytest.mark.parametrize("seed", seeds(24, 150))
def test_kernels_give_the_references_bits(build, seed):
    case = random_preparation(seed)
    program = build(case.source, TARGETS[seed % 3])
    expected = program.reference(*case.inputs)
    assert_same_bits(program(*case.inputs), expected)
    assert_same_bits(program.strided(np.random.default_rng(seed), *case.inputs), expected)


def test_linalg_gives_the_references_bits(tmp_path):
    cases = [random_preparation(seed, depths=(8, 6, 12), longest=270) for seed in range(12)]
    for case, results in zip(cases, run([Case(c.source, c.inputs) for c in cases]), strict=True):
        assert_same_bits(results, reference(Case(case.source, case.inputs), len(results), tmp_path))


@pytest.mark.parametrize(
    "formats, smooth, kernels",
    [
        (DEFAULT, True, ["ranges", "codes"]),
        ((PER_HEAD,) * 3, False, ["ranges", "codes"]),
        ((PER_HEAD,) * 3, True, ["ranges", "smoothed_ranges", "codes"]),
        ((INT8_PER_TOKEN, INT8_PER_TOKEN, None), False, ["codes"]),
    ],
)
def test_one_stage_serves_all_three_tensors(build, formats, smooth, kernels):
    tensors = normal(np.random.default_rng(0), h=4, g=2, s=300, n=4500, d=64)
    case = Preparation(tensors, formats, flags=("hadamard",), smooth=smooth)
    launches = build(case.source, "sm_89").check(*case.inputs)["kernels"]
    own = [launch for launch in launches if "prepare" in launch["name"]]
    assert [launch["name"].removeprefix("main_prepare_") for launch in own] == kernels
    assert not any(launch["shared_bank_conflicts"] for launch in own)


@pytest.mark.parametrize("target", TARGETS)
def test_an_absent_token_has_no_effect_and_a_nan_spoils_only_its_own(build, target):
    tensors = normal(np.random.default_rng(0), s=40, n=300, d=64)
    tensors["key_positions"] = np.where(np.arange(300) % 7 == 0, -1, 0)[None]
    case = Preparation(tensors, DEFAULT, flags=("hadamard",), smooth=True)
    program = build(case.source, target)
    clean = program(*case.inputs)
    case.inputs[1][:, :, ::7] = case.inputs[2][:, :, ::7] = np.nan
    assert_same_bits(program(*case.inputs), clean)
    case.inputs[1][0, 0, 1, 5] = np.nan
    results = program(*case.inputs)
    assert_same_bits(results, program.reference(*case.inputs))
    assert np.flatnonzero(np.isnan(results[3])).tolist() == [1] and not results[-1].any()


@pytest.mark.parametrize(
    "name, shape", [("v", (1, 1, 6, 32)), ("key_positions", (1, 4)), ("sin", (2, 4))]
)
def test_sizes_are_checked_on_each_call(build, tmp_path, name, shape):
    tensors = normal(np.random.default_rng(0), s=4, n=5, d=32)
    tensors |= {"query_positions": np.ones((1, 4)), "key_positions": np.ones((1, 5))}
    tensors |= {"cos": np.ones((3, 4)), "sin": np.ones((3, 4)), name: np.ones(shape)}
    case = Preparation(tensors, DEFAULT, dynamic="nt")
    with pytest.raises(abi.LowpError, match=f"{name} gives"):
        build(case.source)(*case.inputs)
    with pytest.raises(AssertionError, match=f"in {name}"):
        reference(Case(case.source, case.inputs), 6, tmp_path)
