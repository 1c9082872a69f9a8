//===- Passes.td - Passes over host code -------------------*- tablegen -*-===//

#ifndef LOWP_DIALECT_HOST_TRANSFORMS_PASSES_TD
#define LOWP_DIALECT_HOST_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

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
