"""Every op that has one right answer, in a kernel, on the edges of each type."""

import numpy as np
import pytest

FLOATS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
WIDTHS = [1, 4, 8, 16, 32, 64]


def each_op(element, ops):
    """`ops` pairs an op's text, which may end in ` to`, with its result's element type."""
    type, results = f"tensor<?x{element}>", [f"tensor<?x{result}>" for _, result in ops]
    body = ""
    for index, ((op, _), result) in enumerate(zip(ops, results, strict=True)):
        signature = f"{type} to {result}" if op.endswith(" to") else type
        body += f"%r{index} = {op.removesuffix(' to')} : {signature}\n"
    return f"""
      func.func @main(%a: {type}, %b: {type}, %c: {type}) -> ({", ".join(results)}) {{
        {body}
        return {", ".join(f"%r{index}" for index in range(len(ops)))} : {", ".join(results)}
      }}"""


def every_triple(*values):
    return [grid.ravel() for grid in np.meshgrid(*values)]


@pytest.mark.parametrize("element", FLOATS)
def test_float_ops_equal_the_reference(build, element):
    binary = ["addf", "subf", "mulf", "divf", "minimumf", "maximumf", "minnumf", "maxnumf"]
    unary = ["absf", "ceil", "floor", "round", "roundeven", "trunc", "sqrt"]
    same = [f"arith.{name} %a, %b" for name in binary] + [f"math.{name} %a" for name in unary]
    same += ["arith.negf %a", "math.copysign %a, %b", "math.fma %a, %b, %c"]
    same += ["math.clampf %a to [%b, %c]"]
    tests = [f"math.{name} %a" for name in ("isnan", "isinf", "isfinite")]
    tests += [f"arith.cmpf {name}, %a, %b" for name in ("oeq", "one", "ult", "uno")]
    ops = [(op, element) for op in same] + [(op, "i1") for op in tests]
    for other, width in FLOATS.items():
        if width != FLOATS[element]:
            ops.append((f"arith.{'extf' if width > FLOATS[element] else 'truncf'} %a to", other))
    # The last two are just above ties of bf16 and f16, which two roundings would meet.
    edges = [0, -0.0, 1, -1, 0.5, 2.5, -2.5, 3.3, np.inf, -np.inf, np.nan, 6e-8, 60000]
    edges += [1.00390626, 2049.0001]
    build(each_op(element, ops)).check(*every_triple(edges, edges, [0, 1, -3.3, np.nan]))


@pytest.mark.parametrize("width", WIDTHS[1:-1])
def test_integer_ops_equal_the_reference(build, width):
    binary = ["addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"]
    binary += ["divsi", "floordivsi", "ceildivsi", "remsi", "divui", "ceildivui", "remui"]
    same = [f"arith.{name} %a, %b" for name in binary] + ["math.absi %a"]
    same += [f"arith.{name} %a, %c" for name in ("shli", "shrsi", "shrui")]
    ops = [(op, f"i{width}") for op in same]
    ops += [(f"arith.{name} %a to", to) for name in ("sitofp", "uitofp") for to in FLOATS]
    ops += [("arith.trunci %a to", f"i{other}") for other in WIDTHS if other < width]
    ops += [(f"arith.{name} %a to", "i64") for name in ("extsi", "extui")]
    top = 2 ** (width - 1) - 1
    edges = [-top, -3, -1, 1, 2, top]
    build(each_op(f"i{width}", ops)).check(*every_triple([0, *edges], edges, [0, 1, width - 1]))


def test_clamp(build):
    program = build(each_op("f16", [("math.clampf %a to [%b, %c]", "f16")]))
    assert program([-1, 2, 7], [0] * 3, [6] * 3)[0].tolist() == [0, 2, 6]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("element", "power"), [("i32", 24), ("i32", 30), ("i64", 37), ("i64", 60)])
def test_an_integer_rounds_once_to_bf16(build, element, power, target):
    ops = [("arith.sitofp %a to", "bf16"), ("arith.uitofp %a to", "bf16")]
    low, step = 2**power, 2 ** (power - 7)
    x = np.array([low + step // 2 + nudge for nudge in (-1, 0, 1)], np.int64)
    program, right = build(each_op(element, ops), target), [low, low, low + step]
    assert [y.tolist() for y in program(x, x, x)] == [right, right]
    assert (-program(-x, x, x)[0]).tolist() == right
