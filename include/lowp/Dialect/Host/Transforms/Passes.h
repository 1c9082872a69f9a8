//===- Passes.h - Passes over host code -------------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_HOST_TRANSFORMS_PASSES_H
#define LOWP_DIALECT_HOST_TRANSFORMS_PASSES_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace lowp::host {

/// What --lowp-host-to-llvm leaves on the top module.
constexpr llvm::StringLiteral kEntriesAttrName = "lowp_host.entries";
constexpr llvm::StringLiteral kConstantsAttrName = "lowp_host.constants";

/// The nested module of kernels, or null.
mlir::ModuleOp getKernelsModule(mlir::ModuleOp module);

/// The kernels of a lowered module, in the order that launches count them.
llvm::SmallVector<mlir::LLVM::LLVMFuncOp> getKernels(mlir::ModuleOp module);

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lowp/Dialect/Host/Transforms/Passes.h.inc"

} // namespace lowp::host

#endif // LOWP_DIALECT_HOST_TRANSFORMS_PASSES_H
