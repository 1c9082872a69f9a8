"""The counts that MXFP8, MXFP4 and NVFP4 products on Blackwell are held to."""

from itertools import product

import pytest

from block_scaled import FORMATS, SHARED_BYTES, lowp_figures, triton_figures

pytestmark = pytest.mark.xdist_group("block_scaled")
CASES = list(product(SHARED_BYTES, FORMATS, (False, True)))
QUICK = ("sm_120a", "mxfp8", False)
LOSSES = [("sm_100a", name, False) for name in FORMATS]
loses = pytest.mark.xfail(strict=True, raises=AssertionError, reason="Triton issues less")


def cases(losses=()):
    return pytest.mark.parametrize(
        ("target", "name", "quantizes"),
        [
            pytest.param(*c, marks=[pytest.mark.slow] * (c != QUICK) + [loses] * (c in losses))
            for c in CASES
        ],
    )


@cases()
def test_the_einsum_is_one_launch_of_block_scaled_mmas(target, name, quantizes):
    ours = lowp_figures(target, name, quantizes)
    assert ours.launches == ("quantize",) * quantizes + ("matmul",)
    assert ours.native and triton_figures(target, name).native


@cases(LOSSES)
def test_a_step_issues_no_more_than_tritons(target, name, quantizes):
    assert lowp_figures(target, name, quantizes).issued <= triton_figures(target, name).issued


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "quantizes"),
    [
        pytest.param(*c, marks=[loses] * (c == ("nvfp4", False)))
        for c in product(FORMATS, (False, True))
    ],
)
def test_a_step_issues_no_more_than_one_as_deep_of_tritons(name, quantizes):
    assert (
        lowp_figures("sm_100a", name, quantizes).issued <= triton_figures("sm_100a", name, 4).issued
    )
