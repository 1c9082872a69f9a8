"""With LOWP_TEST_CPU set to a CPU target, tests of values run there and not on a GPU."""

import ctypes
import mmap
import os

import pytest

import lowp_abi as abi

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


def shared_kernels(plan):
    """The names of a call's kernels, without those that only a CPU's matmul adds."""
    names = [launch.kernel for launch in plan.launches]
    return [name for name in names if not CPU or name.split("_")[1] not in ("activations", "pack")]


class NoCounts:
    """Ends a test, after its check of values, where it turns to the simulator's counts."""

    def __getitem__(self, _):
        pytest.skip("only the simulator counts")


class FencedBuffer(abi.Buffer):
    """A CPU's memory that ends at a page which may not be touched, as the simulator's does."""

    def __init__(self, device, size):
        self.device, self.size = device, size
        padded = -(-size // 16) * 16
        room = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        self.pages = mmap.mmap(-1, room + mmap.PAGESIZE)
        fence = ctypes.addressof(ctypes.c_char.from_buffer(self.pages)) + room
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0) == 0
        self.address = fence - padded if size else 0
        self.fill(abi.GARBAGE)

    def free(self):
        self.pages = None
