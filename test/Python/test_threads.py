"""Many threads compile, call, fail and free at once, on every kind of target."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowp

THREADS = 16
TARGETS = ("cpu", "ref", "sm_80", "sm_90a", "gfx1151")


def source(n):
    return f"""!w = !lowp.qtensor<{n}x64xi8, block = [1, *], scale = f32>
    func.func @main(%x: tensor<9x64xi8>, %w: !w {{lowp.weight}}) -> tensor<9x{n}xf32> {{
      %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<9x64xi8>, !w) -> tensor<9x{n}xf32>
      return %y : tensor<9x{n}xf32>
    }}"""


@pytest.mark.filterwarnings("ignore::lowp.PerformanceWarning")
def test_each_thread_gets_its_own_results_and_errors():
    start = threading.Barrier(THREADS)

    def work(number):
        # Some threads share a program, and all share the devices and the disk cache.
        rng, n, target = (
            np.random.default_rng(number),
            8 + number % 2,
            TARGETS[number % len(TARGETS)],
        )
        start.wait()
        function = lowp.compile(
            source(n), target, device="sim" if "_" in target or "gfx" in target else "auto"
        )
        for _ in range(10):
            x, codes = (rng.integers(-9, 10, (rows, 64), np.int8) for rows in (9, n))
            w = lowp.QTensor.from_packed(
                codes.view(np.uint8), np.ones((n, 1), np.float32), "int8", block=(1, None)
            )
            np.testing.assert_array_equal(function(x, w), x.astype(int) @ codes.T)
            with pytest.raises(lowp.CompileError, match=f"'wrong{number}'"):
                lowp.compile(f"wrong{number}", target)
            gc.collect(0)

    with ThreadPoolExecutor(THREADS) as pool:
        assert len(list(pool.map(work, range(THREADS)))) == THREADS
