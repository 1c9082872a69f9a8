"""With LOWP_TEST_CPU set to a CPU target, tests of values run there and not on a GPU."""

import os

import pytest

CPU = os.environ.get("LOWP_TEST_CPU")
DEVICE = "cpu" if CPU else "sim"
gpu_only = pytest.mark.skipif(bool(CPU), reason="it is about a GPU's kernels")


def retarget(target):
    return CPU or target


def is_cpu(target):
    return target.startswith("cpu")


def run_flags(target):
    """What makes lowp-run take the simulator, or this processor."""
    target = retarget(target)
    return [f"--target={target}", f"--device={'auto' if is_cpu(target) else 'sim'}"]


class NoCounts:
    """Ends a test, after its check of values, where it turns to the simulator's counts."""

    def __getitem__(self, _):
        pytest.skip("only the simulator counts")
