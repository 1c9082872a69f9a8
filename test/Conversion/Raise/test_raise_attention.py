"""Matmul, softmax and matmul become one kernel that gives the source's values."""

import re

import numpy as np
import pytest
from graphs import Graph, raise_source

HEAD = 32


def softmax(g, logits):
    powers = g.map("math.exp", g.map("subf", logits, g.reduce("maximumf", logits, -np.inf)))
    return g.map("divf", powers, g.reduce("addf", powers, 0))


def build_mask(g, rng, kind, queries, keys):
    """Which keys are seen, and the clauses that should say so."""
    if kind == "tensor":
        seen = rng.random((queries, keys)) < 0.7
        seen[:, 0] = True
        return g.argument(seen, "i1"), "bias("
    key, query = g.iota(keys), g.reshape(g.iota(queries), (queries, 1))
    if kind == "top left":
        return g.map(
            "cmpi sge,", query, key
        ), "mask(causal_top_left)" if keys > queries else "mask(causal)"
    query = g.map("addi", query, keys - queries)
    causal = g.map("cmpi slt,", key, g.map("addi", query, 1))
    if kind == "causal":
        return causal, "mask(causal)"
    if kind == "shifted":
        return g.map("cmpi sle,", key, g.map("addi", query, 2)), "bias("
    near = g.map("cmpi slt,", g.map("subi", query, key), 5)
    return g.map("andi", causal, near), "mask(causal) window(4, -1)"


def attend(
    g,
    rng,
    *,
    shape=(2, 4, 2, 9, 21),
    element="f16",
    codes=None,
    token_major=False,
    logits_in="f32",
    edit=lambda z: z,
):
    """The result, and V. `edit` changes the scaled logits."""
    batch, heads, key_heads, queries, keys = shape

    def operand(count, tokens, code=None):
        sizes = (batch, tokens, count, HEAD) if token_major else (batch, count, tokens, HEAD)
        x = g.argument(rng.standard_normal(sizes) * (20 if code == "i8" else 1), code or element)
        if code:
            x = g.map("sitofp", x, to="f32") if code == "i8" else g.cast(x, "f32")
            x = g.map(
                "mulf",
                x,
                g.argument(
                    2.0 ** -rng.integers(1, 3, (*sizes[:3], 1)) / (8 if code == "i8" else 1), "f32"
                ),
            )
        x = g.transpose(x, [0, 2, 1, 3]) if token_major else x
        return x if count == heads else g.repeat(x, heads // count, 1)

    q, k, v = (
        operand(heads, queries),
        operand(key_heads, keys, codes),
        operand(key_heads, keys, codes),
    )
    flat = [g.reshape(x, (batch * heads, -1, HEAD)) for x in (q, k, v)]
    logits = g.reshape(
        g.contract("bsd,bnd->bsn", *flat[:2], logits_in), (batch, heads, queries, keys)
    )
    weights = softmax(g, edit(g.map("mulf", g.cast(logits, "f32"), HEAD**-0.5)))
    result = g.contract("bsn,bne->bse", g.reshape(weights, (-1, queries, keys)), flat[2], "f32")
    result = g.reshape(result, (batch, heads, queries, HEAD))
    if token_major:
        result = g.reshape(g.transpose(result, [0, 2, 1, 3]), (batch, queries, heads, HEAD))
    return result, v


def run_raised(build, g, result, v, options="", target="sm_89"):
    """A kernel rounds each weight to 16 bits, and all else is in f32: under 2^-15 here."""
    raised, remarks = raise_source(g.source(result), options)
    program = build(raised, target)
    bound = ((2.0**-8 if v.element == "bf16" else 2.0**-11) + 2.0**-15) * np.abs(v.values).max()
    np.testing.assert_allclose(program(*g.inputs)[0], result.values, rtol=0, atol=bound)
    return (
        raised,
        remarks,
        [re.sub(r"main_|_\d.*", "", name) for name in program.kernels(*g.inputs)],
    )


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(s, marks=pytest.mark.slow) for s in range(24, 200))]
)
def test_any_attention_becomes_one_op(build, seed):
    rng, g = np.random.default_rng(seed), Graph()
    key_heads, queries = int(rng.choice([1, 2])), int(rng.choice([2, 9, 21]))
    shape = int(rng.choice([1, 2])), key_heads * int(rng.choice([1, 3])), key_heads, queries, 21
    kind = [None, "causal", "top left", "window", "shifted", "tensor"][seed % 6]
    is_capped, is_biased, is_added = rng.random(3) < 0.3
    fill = -np.inf if is_added else rng.choice([-np.inf, -1e30])
    clauses = []

    def edit(z):
        if is_capped:
            z = g.map("mulf", g.map("math.tanh", g.map("divf", z, 2)), 2)
            clauses.append("softcap(2.0")
        if is_biased:
            z = g.map(
                "addf", g.cast(g.argument(rng.standard_normal((shape[1], 1, 21)), "f16"), "f32"), z
            )
            clauses.append("bias(")
        if not kind:
            return z
        seen, clause = build_mask(g, rng, kind, queries, 21)
        # A bias might hide all the keys that the mask leaves.
        clauses.append("bias(" if is_biased and np.isfinite(fill) else clause)
        hidden = g.constant(fill, "f32")
        return (
            g.map("addf", z, g.map("select", seen, 0, hidden))
            if is_added
            else g.map("select", seen, z, hidden)
        )

    codes = [None, None, "i8", "f8E4M3FN"][rng.integers(4)]
    element = "f16" if codes else rng.choice(["f16", "bf16"])
    result, v = attend(
        g, rng, shape=shape, element=element, codes=codes, token_major=rng.random() < 0.5, edit=edit
    )
    raised, remarks, kernels = run_raised(
        build, g, result, v, target=rng.choice(["sm_89", "sm_90a"])
    )
    assert (remarks, kernels.count("attention"), "einsum" in raised) == ("", 1, False)
    op = re.search("lowp.attention.*", raised)[0]
    assert [clause for clause in clauses if clause not in op] == []
    assert op.count("qtensor") == (2 if codes else 0)
    assert ("accumulate(exact)" in op) == (codes == "f8E4M3FN")


@pytest.mark.parametrize("other", [None, "causal after", "bias after", "bias before", "added"])
@pytest.mark.parametrize("fill", [-1e9, -3e38])
def test_a_row_of_finitely_hidden_keys_averages_those_that_nothing_else_hides(build, other, fill):
    rng, g = np.random.default_rng(0), Graph()
    seen = rng.random((9, 21)) < 0.5
    seen[3] = False
    bias = np.where(rng.random((9, 21)) < 0.3, -np.inf, 50.0 * rng.integers(2, size=(9, 21)))
    bias[:, 0], bias[5] = 0, np.where(seen[5], -np.inf, 0)

    def edit(z):
        if other == "added":
            hiding = g.map(
                "select",
                g.argument(seen, "i1"),
                0,
                g.constant(fill * 1e10 if fill > -1e18 else fill, "f32"),
            )
            return g.map("addf", z, hiding)
        z = g.map("addf", z, g.argument(bias, "f32")) if other == "bias before" else z
        z = g.map("select", g.argument(seen, "i1"), z, fill)
        if other == "causal after":
            return g.map("select", build_mask(g, rng, "top left", 9, 21)[0], z, -np.inf)
        return g.map("addf", z, g.argument(bias, "f32")) if other == "bias after" else z

    result, v = attend(g, rng, edit=edit)
    assert "attention" in run_raised(build, g, result, v)[2]


def test_a_causal_mask_is_found_behind_a_triangle_of_ones(build):
    rng, g = np.random.default_rng(0), Graph()

    def edit(z):
        ones = g.map("select", build_mask(g, rng, "causal", 9, 21)[0], 1, g.constant(0, "f32"))
        return g.map("select", g.map("cmpf oeq,", ones, 0), -np.inf, z)

    raised = run_raised(build, g, *attend(g, rng, edit=edit))[0]
    assert ("mask(causal)" in raised, "bias(" in raised) == (True, False)


def test_scales_of_the_logits_go_back_to_their_codes(build):
    rng, g = np.random.default_rng(0), Graph()
    q, k = (g.argument(rng.integers(-3, 4, (2, tokens, HEAD)), "f8E4M3FN") for tokens in (9, 21))
    z = g.contract("hsd,hnd->hsn", q, k, "f32")
    for shape in (2, 9, 1), (2, 1, 21):
        z = g.map("mulf", z, g.argument(rng.uniform(0.1, 0.3, shape), "f32"))
    v = g.argument(rng.standard_normal((2, 21, HEAD)), "f16")
    raised, remarks, _ = run_raised(
        build, g, g.contract("hsn,hne->hse", softmax(g, z), v, "f32"), v
    )
    assert (remarks, re.search("lowp.attention.*", raised)[0].count("qtensor")) == ("", 2)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"element": "f32"}, "must be f16 or bf16"),
        ({"element": "bf16", "logits_in": "bf16"}, "rounds its logits to 16 bits"),
        ({"edit": "late scale"}, "scales the logits after adding a bias"),
        ({"edit": "small fill"}, "selects of -1e9 or less"),
        ({"edit": "nan fill"}, "selects of -1e9 or less"),
        ({"edit": "fp8"}, "fewer than 16 bits"),
        ({"edit": "factor"}, "neither a constant nor a scale"),
    ],
)
def test_a_near_miss_is_explained_and_still_right(build, options, reason):
    rng, g = np.random.default_rng(0), Graph()
    edits = {
        None: lambda z: z,
        "late scale": lambda z: g.map(
            "mulf", g.map("addf", z, g.argument(rng.random(21), "f32")), 2
        ),
        "small fill": lambda z: g.map("select", g.argument(rng.random(21) < 0.5, "i1"), z, -5),
        "nan fill": lambda z: g.map(
            "select", g.argument(rng.random((9, 1)) < 0.5, "i1"), z, np.nan
        ),
        "fp8": lambda z: g.cast(g.cast(z, "f8E5M2"), "f32"),
        "factor": lambda z: g.map("mulf", z, g.argument(rng.random((9, 21)), "f32")),
    }
    result, v = attend(g, rng, **{**options, "edit": edits[options.get("edit")]})
    raised, remarks, _ = run_raised(build, g, result, v)
    assert re.search(f"this attention is not raised.*{reason}", remarks)
    assert "lowp.attention" not in raised
    dropped, _ = raise_source(g.source(result), "drop-roundings")
    assert ("lowp.attention" in dropped) == ("logits_in" in options)


def test_a_softmax_over_the_queries_is_no_attention(build):
    rng, g = np.random.default_rng(0), Graph()
    q, k, v = (g.argument(rng.standard_normal((9, HEAD)) / 2, "f16") for _ in range(3))
    weights = softmax(g, g.contract("sd,nd->ns", q, k, "f32"))
    raised, remarks, _ = run_raised(build, g, g.contract("ns,ne->se", weights, v, "f32"), v)
    assert (remarks, "lowp.attention" in raised) == ("", False)
