"""Converts the StableHLO that JAX exports to linalg, with IREE's input pipeline."""

import subprocess
import sys
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

BLOCK_SCALED_DOT = "__op$block_scaled_dot"


def call_function_instead(op: ir.Operation, name: str, module: ir.Module) -> None:
    """IREE refuses a custom call that it does not know, but leaves a call of a function alone."""
    results = [result.type for result in op.results]
    signature = ir.FunctionType.get([operand.type for operand in op.operands], results)
    declaration = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(signature),
    }
    with op.location:
        inside = ir.InsertionPoint(module.body)
        ir.Operation.create("func.func", attributes=declaration, regions=1, ip=inside)
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        call = ir.Operation.create(
            "func.call", results, list(op.operands), callee, ip=ir.InsertionPoint(op)
        )
    for old, new in zip(op.results, call.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def convert(stablehlo: str) -> str:
    with ir.Context():
        module = ir.Module.parse(stablehlo)
        scaled_dots = []

        def visit(op: ir.Operation) -> ir.WalkResult:
            # IREE has no lowering for a dot that names its algorithm. lowp sums in f32 anyway.
            if op.name == "stablehlo.dot_general" and "algorithm" in op.attributes:
                del op.attributes["algorithm"]
            is_custom = op.name == "stablehlo.custom_call"
            if is_custom and op.attributes["call_target_name"].value == BLOCK_SCALED_DOT:
                scaled_dots.append(op)
            return ir.WalkResult.ADVANCE

        module.operation.walk(visit)
        for number, op in enumerate(scaled_dots):
            call_function_instead(op, f"{BLOCK_SCALED_DOT}.{number}", module)
        text = str(module)
    command = [find_tool("iree-opt"), "--iree-stablehlo-input-transformation-pipeline"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    sys.stdout.write(convert(Path(sys.argv[1]).read_text()))
