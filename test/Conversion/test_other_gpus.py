"""A few seeds of each sweep on gfx11 and Blackwell. LOWP_TEST_GPU runs all of them there."""

import numpy as np
import pytest
import tokens
from attentions import exact_cases, random_case
from pairs import PAIRS, Product
from programs import assert_same_bits
from retarget import as_written, gpu_only

from gpu_targets import BLACKWELL, GFX11

pytestmark = [as_written, gpu_only]
TARGETS = GFX11 + BLACKWELL
turns = pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS * 2)))


@turns
def test_attention_stays_within_the_bound(build, seed, target):
    case = random_case(3000 + seed, queries=(1, 20, 130), keys=(97, 300))
    build(case.source, target).check(*case.inputs)


@pytest.mark.parametrize(("target", "form"), [("sm_100a", "tcgen05.mma"), ("gfx1151", "wmma")])
def test_fp8_prefill_is_exact_on_tensor_cores(build, target, form):
    case = dict(exact_cases())["fp8-prefill"]
    program = build(case.source, target)
    np.testing.assert_array_equal(program(*case.inputs)[0], case.expected()[0].astype(np.float16))
    assert any(form in each for each in program.check(*case.inputs)["kernels"][-1]["forms"])


@turns
def test_two_narrow_operands_stay_within_the_bound(build, seed, target):
    product = Product(
        *PAIRS[(2 + 3 * seed) % len(PAIRS)], {"m": 20 + 20 * seed, "n": 150, "k": 416}
    )
    build(product.source(), target).check()


@turns
def test_quantizing_tokens_gives_the_references_bits(build, seed, target):
    case = (tokens.random_append, tokens.random_preparation)[seed // 4](seed)
    program = build(case.source, target)
    assert_same_bits(program(*case.inputs), program.reference(*case.inputs))


@pytest.mark.parametrize("target", TARGETS[1:3])
def test_quantizing_to_mx_and_nvfp4_gives_the_references_bits(build, target):
    formats = {
        "floor": "f4E2M1FN, block = [1, 32], scale = f8E8M0FNU",
        "rceil": "f6E3M2FN, block = [1, 32], scale = f8E8M0FNU",
        "even": "f6E2M3FN, block = [32, 1], scale = f8E8M0FNU",
        "nvfp4": "f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32",
    }
    types = {rule: f"!lowp.qtensor<64x256x{format}>" for rule, format in formats.items()}
    body = "\n".join(f"%{r} = lowp.quantize %x rule({r}) : !x -> {t}" for r, t in types.items())
    results = ", ".join(types.values())
    source = f"""!x = tensor<64x256xf32>
    func.func @main(%x: !x) -> ({results}) {{
      {body}
      return %{", %".join(types)} : {results}
    }}"""
    rng = np.random.default_rng(0)
    x = np.float32(rng.integers(-64, 65, (64, 256)) * 2.0 ** rng.integers(-140, 110, (64, 1)))
    program = build(source, target)
    assert_same_bits(program(x), program.reference(x))
