//===- Passes.td - Passes over host code -------------------*- tablegen -*-===//

#ifndef LOWP_DIALECT_HOST_TRANSFORMS_PASSES_TD
#define LOWP_DIALECT_HOST_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def MergeKernels : Pass<"lowp-merge-kernels", "::mlir::ModuleOp"> {
  let summary = "Keeps the first of each set of identical kernels";
  let description = [{
    A launch of another then names that one, and takes over the other's location and
    its lines for `--explain`.
  }];
}

def PlanWorkspace : Pass<"lowp-plan-workspace", "::mlir::ModuleOp"> {
  let summary = "Lets buffers that are never in use together share workspace";
  let description = [{
    It gives each `lowp_host.workspace` a slot. The largest buffers choose first, with
    each dynamic size taken to be 1024, so that a slot holds buffers of similar sizes.
  }];
}

def HostToLLVM : Pass<"lowp-host-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Turns host entries into functions that call the runtime";
  let description = [{
    Each region of an entry becomes a `LowpHostFunction` (see
    `lowp/Runtime/Descriptor.h`), and each host op a call of the function that
    the runtime passes to it. The code therefore has no undefined symbol.

    The module of kernels is left as it is. A launch refers to a kernel by its
    position among that module's kernels. The pass leaves two attributes on the
    top module: `lowp_host.entries`, with each entry's name, parts and three
    functions, and `lowp_host.constants`, in the order that the code counts them.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect"];
}

#endif // LOWP_DIALECT_HOST_TRANSFORMS_PASSES_TD
