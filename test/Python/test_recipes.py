"""`lowp.attention(precision="fp8")`, against NumPy in float64 on the same 16-bit inputs."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from attentions import BF16, Attention, normal, random_case, run_on, sqnr
from sweeps import seeds
from tokens import turn_pairs

import attention_accuracy as accuracy
import lowp

BFLOAT = ml_dtypes.bfloat16
FLOORS = {"default": 28, "precise": 39}


def stored(tensors):
    return {name: x.astype(BFLOAT) if name in "qkv" else x for name, x in tensors.items()}


@pytest.mark.parametrize("seed", seeds(30, 120))
def test_every_clause_holds_under_a_recipe(seed):
    """On a GPU every third time. int8 logits leave `precise` some 40 dB, so any mix-up shows."""
    drawn = random_case(seed, depths=(32, 64, 80, 96), longest=140)
    if "pages" in drawn.tensors:
        with pytest.raises(ValueError, match="cannot go with pages"):
            lowp.attention(**stored(drawn.tensors), precision="fp8", layout=drawn.layout)
        return
    drawn.tensors["k"] += np.random.default_rng(seed).standard_normal(drawn.size("d"))
    case = Attention(drawn.tensors, (BF16,) * 3, drawn.layout, drawn.options, lse=True)
    target = ["ref", "ref", "sm_89", "ref", "ref", "sm_90a"][seed % 6]
    with warnings.catch_warnings(action="ignore", category=lowp.PerformanceWarning):
        output, lse = lowp.attention(
            **stored(case.values),
            **case.options,
            precision="fp8",
            recipe="precise",
            layout=case.layout,
            lse=True,
            **run_on(target),
        )
    exact, exact_lse = case.expected()
    assert np.linalg.norm(np.float64(output) - exact) <= np.linalg.norm(exact) * 10 ** (-30 / 20)
    # Without its correction, smoothing would move `lse` by more than 1.
    np.testing.assert_allclose(lse, exact_lse, rtol=0, atol=0.3)


@pytest.mark.parametrize("target", ["ref", "sm_90a"])
@pytest.mark.parametrize("interleaved, pairs", [(False, 32), (True, 32), (False, 12)])
@pytest.mark.parametrize("mask, first", [("causal", 30), ("causal_top_left", 0), ("none", 100)])
def test_rope_turns_each_token_by_its_position(target, interleaved, pairs, mask, first):
    tensors = stored(normal(np.random.default_rng(0), "bshd", b=2, h=2, s=70, n=100, d=64))
    angles = np.outer(np.arange(170), 100.0 ** -(np.arange(pairs) / pairs))
    cos, sin = np.float32([np.cos(angles), np.sin(angles)])
    given = {"query_positions": first + np.arange(70)} if mask == "none" else {}
    options = {"mask": mask, "layout": "bshd", **run_on(target), **given}
    options |= {"rope": (cos, sin), "rope_interleaved": interleaved, "recipe": "precise"}
    with warnings.catch_warnings(action="ignore", category=lowp.PerformanceWarning):
        output = lowp.attention(**tensors, precision="fp8", **options)
    for name, rows in ("q", np.s_[first : first + 70, None]), ("k", np.s_[:100, None]):
        tensors[name] = turn_pairs(np.float64(tensors[name]), cos[rows], sin[rows], interleaved)
    exact = Attention(tensors, (BF16,) * 3, "bshd", {"mask": mask}).expected()[0]
    assert sqnr(np.float64(output), exact) >= 37


@pytest.mark.parametrize("recipe", ["default", "precise", "per_head", "per_tensor"])
def test_padding_has_no_effect_even_as_nan(recipe):
    tensors = stored(normal(np.random.default_rng(0), b=2, h=2, s=20, n=50, d=32))
    options = {"precision": "fp8", "recipe": recipe, "target": "sm_89", "device": "sim"}
    options |= {"query_lengths": [20, 9], "key_lengths": [37, 50]}
    clean = lowp.attention(**tensors, **options)
    tensors["q"][1, :, 9:] = tensors["k"][0, :, 37:] = tensors["v"][0, :, 37:] = np.nan
    assert lowp.attention(**tensors, **options).tobytes() == clean.tobytes()


@pytest.mark.parametrize("recipe", ["default", "precise", "per_head", "per_tensor"])
@pytest.mark.parametrize("lse", [False, True])
def test_no_recipe_takes_a_slow_path(recipe, lse):
    tensors = stored(normal(np.random.default_rng(0), h=4, g=2, s=70, n=70, d=128))
    tables = np.ones((2, 70, 64), np.float32)
    options = {"precision": "fp8", "recipe": recipe, "rope": tuple(tables), "lse": lse}
    with warnings.catch_warnings(action="error"):
        lowp.attention(**tensors, **options, target="sm_90a", device="sim")


@pytest.mark.parametrize("recipe", ["default", "precise"])
@pytest.mark.parametrize("target", ["ref", "sm_90a"])
def test_a_packed_sequence_does_not_depend_on_the_others(recipe, target):
    tensors = stored(normal(np.random.default_rng(0), "thd", s=300, n=300, d=64))
    options = {"precision": "fp8", "recipe": recipe, "layout": "thd", **run_on(target)}
    options |= {"query_starts": [0, 140, 300], "key_starts": [0, 140, 300]}
    clean = lowp.attention(**tensors, **options)[:140]
    exact = Attention({n: x[None, :140] for n, x in tensors.items()}, (BF16,) * 3, "bshd")
    assert sqnr(np.float64(clean), exact.expected()[0][0]) >= FLOORS[recipe]
    tensors["k"][140:] += 100
    tensors["v"][140:] = np.nan
    assert lowp.attention(**tensors, **options)[:140].tobytes() == clean.tobytes()


@pytest.mark.parametrize("recipe", ["default", "per_head"])
@pytest.mark.parametrize("additive", [False, True])
def test_keys_that_a_bias_hides_from_all_have_no_effect(recipe, additive):
    tensors = stored(normal(np.random.default_rng(0), b=2, s=20, n=50, d=32))
    shown = np.tri(20, 50, 30, bool) & (np.arange(50) >= np.reshape([0, 25], (2, 1, 1, 1)))
    bias = np.float32(np.where(shown, 0, -np.inf)) if additive else shown
    options = {"precision": "fp8", "recipe": recipe, "bias": bias, **run_on("sm_89")}
    clean = lowp.attention(**tensors, **options)
    tensors["k"][1, :, :25] = tensors["v"][1, :, :25] = 1e4
    assert lowp.attention(**tensors, **options).tobytes() == clean.tobytes()


@pytest.mark.parametrize(
    "layout, sizes, options",
    [
        ("bhsd", {}, {"query_starts": [0, 3]}),
        ("thd", {}, {"query_starts": [0, 3], "key_lengths": [1, 2]}),
        ("thd", {}, {"query_starts": np.int32([]), "key_starts": np.int32([])}),
        ("bhsd", {"g": 0}, {"lse": True}),
        ("bhsd", {"d": 0}, {"lse": True}),
    ],
)
def test_bad_shapes_are_refused_by_lowp(layout, sizes, options):
    tensors = stored(normal(np.random.default_rng(0), layout, **{"s": 3, "n": 3, "d": 8} | sizes))
    with pytest.raises(ValueError, match=r"starts|attention"):
        lowp.attention(**tensors, **options, layout=layout, precision="fp8", target="ref")


def test_per_head_scales_are_torchaos():
    tensors = stored(normal(np.random.default_rng(0), b=2, h=4, g=2, s=9, n=9, d=32))
    blocks = {"q": (1, 2, None, None), "k": (1, 1, None, None), "v": (1, 1, None, None)}
    codes = {name: lowp.quantize(x, "fp8", block=blocks[name]) for name, x in tensors.items()}
    ours = lowp.attention(**tensors, precision="fp8", recipe="per_head", target="ref")
    assert ours.tobytes() == lowp.attention(**codes, dtype=BFLOAT, target="ref").tobytes()


TABLE = np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"precision": "fp4"}, ValueError, "precision"),
        ({"precision": "precise"}, ValueError, "recipe='precise'"),
        ({"precision": None, "recipe": "precise"}, ValueError, "recipe needs precision"),
        ({"precision": None, "rope": (TABLE, TABLE)}, ValueError, "rope needs precision"),
        ({"recipe": "fast"}, ValueError, "per_head"),
        ({"hadamard": "yes"}, TypeError, "hadamard must be"),
        ({"smooth": True, "softcap": 30}, ValueError, "softcap or sinks"),
        ({"rope": TABLE}, TypeError, "pair"),
        ({"rope": (TABLE, TABLE[:2])}, ValueError, "sin has the shape"),
        ({"rope": (TABLE[:2], TABLE[:2])}, ValueError, "at position 2"),
        ({"rope": (np.tile(TABLE, 2),) * 2}, ValueError, "each angle once"),
        ({"rope": (TABLE, TABLE), "key_positions": [0, 1]}, ValueError, "key_positions has the"),
        ({"rope": (TABLE, TABLE), "key_positions": [0, -1, 1]}, ValueError, "negative"),
        ({"query_positions": [0, 1, 2]}, ValueError, "needs rope"),
        ({"rope_interleaved": True}, ValueError, "needs rope"),
    ],
)
def test_bad_options_are_named(options, error, message):
    tensors = stored(normal(np.random.default_rng(0), s=3, n=3, d=8))
    with pytest.raises(error, match=message):
        lowp.attention(**tensors, **{"precision": "fp8"} | options, target="ref")


@pytest.mark.parametrize("recipe", FLOORS)
@pytest.mark.parametrize("kind", accuracy.KINDS)
@pytest.mark.parametrize(
    "target, seed",
    [
        ("sm_90a", 0),
        *(pytest.param(*p, marks=pytest.mark.slow) for p in (("sm_89", 1), ("sm_80", 2))),
    ],
)
@pytest.mark.filterwarnings("ignore::lowp.PerformanceWarning")
def test_recipes_reach_their_floors(recipe, kind, target, seed):
    assert accuracy.sqnr(accuracy.draw(kind, seed), recipe, target=target) >= FLOORS[recipe]


@pytest.mark.parametrize("recipe", ["per_head", "default"])
@pytest.mark.parametrize("kind, floor", [("long rows", 50), ("sink first", 23), ("sink last", 23)])
def test_the_stress_cases_hold(recipe, kind, floor):
    """Sums left in the tensor cores give 32 dB on the first, and unscaled weights 2 and 19."""
    assert accuracy.sqnr(accuracy.draw(kind, 0), recipe) >= floor
