"""This processor as a device: its threads, its state, and what it refuses."""

import ctypes
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from pairs import BF16, UINT4, Product
from programs import BIN, assert_same_bits, run_tool

import lowp_abi as abi

LAYER = Product(BF16, UINT4, {"m": 5, "n": 500, "k": 256})
DECODE = """!q = tensor<1x4x1x64xf16>
!k = tensor<1x1x3000x64xf16>
func.func @main(%q: !q, %k: !k, %v: !k) -> tensor<1x4x1x64xf32> {
  %o = lowp.attention %q, %k, %v : (!q, !k, !k) -> tensor<1x4x1x64xf32>
  return %o : tensor<1x4x1x64xf32>
}"""
Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, Body, ctypes.c_void_p)


def elementwise(op, element):
    return f"""!x = tensor<?x{element}>
    func.func @main(%a: !x, %b: !x) -> !x {{
      %y = {op} %a, %b : !x
      return %y : !x
    }}"""


@pytest.mark.parametrize("source", [LAYER.source(), DECODE], ids=["matmul", "decode"])
def test_the_threads_change_no_bit(build, source):
    program, outputs = build(source), []
    for threads in 1, 2, 7:
        path = program.folder / f"{threads}.npy"
        command = [BIN / "lowp-run", program.path, "--target=cpu", f"--output={path}"]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, check=True)
        outputs.append(path.read_bytes())
    assert outputs[0] == outputs[1] == outputs[2]


def test_a_callers_pool_runs_the_blocks(build):
    counts = []

    @ParallelFor
    def backwards(_, count, body, context):
        counts.append(count)
        for index in reversed(range(count)):
            body(context, index)

    program = build(LAYER.source())
    program.device.call("lowpSetParallelFor", program.device.handle, backwards, None)
    inputs, expected = LAYER.draw(np.random.default_rng(0))
    np.testing.assert_array_equal(program(*inputs)[0], expected)
    assert counts[-1] == 8
    simulator = abi.Device("sim")
    with pytest.raises(abi.LowpError, match="needs a device of LOWP_DEVICE_CPU"):
        simulator.call("lowpSetParallelFor", simulator.handle, backwards, None)


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    script = """if True:
        import os, numpy as np, lowp
        x = np.ones((512, 512), np.float32)
        def works():
            return (lowp.quantize(x, "mxfp8", target="cpu").dequantize(target="cpu") == 1).all()
        assert works()
        if os.fork() == 0:
            os._exit(0 if works() else 1)
        assert os.wait()[1] == 0"""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "LOWP_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's register")
def test_the_callers_float_mode_is_ignored_and_kept(build):
    program, libm = build(elementwise("arith.addf", "f32")), ctypes.CDLL("libm.so.6")
    function, tiny = program.function, np.float32([1e-45, 1])
    arguments = function.upload(tiny, np.float32([1e-45, 1e-10]))
    results = function.empty_results(arguments)
    usual, odd, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libm.fegetenv(usual)
    odd[:] = usual
    odd[7] |= 0x8040 | 0x4000  # Flush subnormals, and round up.
    libm.fesetenv(odd)
    try:
        function.run(arguments, results)
        libm.fegetenv(after)
    finally:
        libm.fesetenv(usual)
    assert_same_bits([results[0].read()], [np.float32([3e-45, 1])])
    assert after[7] >> 6 == odd[7] >> 6


@pytest.mark.parametrize("op", ["divsi", "remsi", "floordivsi", "ceildivsi", "divui", "remui"])
def test_no_division_ends_the_process(build, op):
    (y,) = build(elementwise(f"arith.{op}", "i32"))([6, 1, -(2**31)], [3, 0, -1])
    assert y[0] == (0 if op.startswith("rem") else 2)


def test_a_module_loads_only_where_it_can_run(build, tmp_path):
    program = build(elementwise("arith.addf", "f32"))

    def compiled(targets):
        library = tmp_path / f"{targets}.so"
        run_tool("lowp-compile", program.path, "--target", targets, "--emit=so", "-o", library)
        return library

    with pytest.raises(abi.LowpError, match="for sm_80, but the device is a CPU"):
        abi.Module(program.device, compiled("sm_80"))
    with pytest.raises(abi.LowpError, match="open LOWP_DEVICE_CPU"):
        abi.Module(abi.Device("sim"), compiled("cpu"))

    rows = ["sm_80", "cpu_generic", "cpu"]
    if platform.machine() == "x86_64":
        rows.append("cpu_avx512_bf16")
    library = ctypes.CDLL(str(compiled(",".join(rows)).rename(tmp_path / "all.so")))
    name = "_".join(rows)
    found = [ctypes.addressof(ctypes.c_char.in_dll(library, f"{name}_module_{r}")) for r in rows]
    module, runtime = ctypes.c_void_p(), program.device.runtime
    descriptors, count = (ctypes.c_void_p * len(rows))(*found), ctypes.c_int64(len(rows))
    program.device.call(
        "lowpLoadBest", program.device.handle, descriptors, count, ctypes.byref(module)
    )
    runtime.lowpDescriptorOf.restype = ctypes.POINTER(ctypes.c_char_p)
    assert runtime.lowpDescriptorOf(module)[1].decode() == program.function.module.target
    runtime.lowpUnload(module)


def test_a_child_that_is_first_to_load_lowp_does_not_wait_either():
    script = """if True:
        import ctypes, os, signal
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        if os.fork() == 0:
            signal.alarm(100)
            import numpy as np, lowp
            q = lowp.quantize(np.ones((512, 512), np.float32), "mxfp8", target="cpu")
            os._exit(0 if (q.dequantize(target="cpu") == 1).all() else 1)
        assert os.wait()[1] == 0"""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "LOWP_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses x86's FE_DOWNWARD")
def test_host_code_ignores_the_callers_rounding_too(build):
    program = build("""!x = tensor<?xf32>
    func.func @main(%x: !x) -> !x {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      %n = tensor.dim %x, %c0 : !x
      %i = arith.index_cast %n : index to i32
      %f = arith.sitofp %i : i32 to f32
      %r = arith.divf %one, %f : f32
      %t = tensor.splat %r[%n] : !x
      %y = arith.mulf %x, %t : !x
      return %y : !x
    }""")
    libm = ctypes.CDLL("libm.so.6")
    libm.fesetround(0x400)
    try:
        (y,) = program(np.ones(3, np.float32))
    finally:
        libm.fesetround(0)
    assert_same_bits([y], [np.full(3, 1 / 3, np.float32)])
