"""lowp's GPU targets, for the tests and benchmarks that go through them."""

AMPERE_TO_HOPPER = ("sm_80", "sm_86", "sm_89", "sm_90a")
BLACKWELL = ("sm_100a", "sm_120a")
GFX11 = ("gfx1100", "gfx1151")
GPUS = (*AMPERE_TO_HOPPER, *BLACKWELL, *GFX11)
