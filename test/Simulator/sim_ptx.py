"""Wraps a few lines of PTX in a kernel."""

import numpy as np

_KERNEL = """.version 9.0
.target {target}
.address_size 64
.extern .shared .align 16 .b8 pool[];
{module}
.visible .entry kernel(.param .u64 memory) {attributes}
{{
  .reg .pred %p<8>;
  .reg .b16 %h<8>;
  .reg .b32 %r<32>, %thread, %lane, %warp, %block, %pool;
  .reg .b64 %d<8>, %memory, %own;
  ld.param.u64 %memory, [memory];
  mov.u32 %thread, %tid.x;
  mov.u32 %lane, %laneid;
  mov.u32 %warp, %warpid;
  mov.u32 %block, %ctaid.x;
  mov.u32 %pool, pool;
  mad.lo.u32 %r0, %block, %ntid.x, %thread;
  mad.wide.u32 %own, %r0, {stride}, %memory;
{body}
  ret;
}}
"""
WRAPPER_INSTRUCTIONS = 9


def kernel(body, *, stride=4, target="sm_80", module="", attributes=""):
    """%own points at the thread's `stride` bytes of the one argument, %memory."""
    return _KERNEL.format(**locals())


def run(sim, body, data, *, grid=1, threads=32, shared=0, **options):
    """Gives each thread one row of `data`. Returns the data afterwards, and the launch."""
    buffer = sim.upload(data)
    function = sim.load(kernel(body, stride=data.strides[0], **options))
    stats = sim.launch(function, buffer, grid=grid, threads=threads, shared=shared)
    return sim.download(buffer), stats


def evaluate(sim, instruction, result, *sources, target="sm_90a"):
    """Applies `instruction`, whose operands are $0 (the result), $1 and so on, elementwise."""
    arrays = [np.zeros(len(sources[0]), result), *sources]
    data = np.zeros((-(-len(arrays[0]) // 128) * 128, len(arrays)), np.uint64)
    lines = []
    for index, array in enumerate(arrays):
        bits = max(8 * array.itemsize, 16)
        register = {16: "%h", 32: "%r", 64: "%d"}[bits] + str(index + 1)
        data[: len(array), index] = array.view(f"u{array.itemsize}")
        instruction = instruction.replace(f"${index}", register)
        if index:
            lines.append(f"ld.global.b{bits} {register}, [%own+{8 * index}];")
        else:
            store = f"st.global.b{bits} [%own], {register};"
    body = "\n".join([*lines, instruction + ";", store])
    data, _ = run(sim, body, data, grid=len(data) // 128, threads=128, target=target)
    return data[: len(arrays[0]), 0].astype(f"u{arrays[0].itemsize}").view(result)
