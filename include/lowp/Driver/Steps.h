//===- Steps.h - What the tools and the C API share -------------*- C++ -*-===//

#ifndef LOWP_DRIVER_STEPS_H
#define LOWP_DRIVER_STEPS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <string>

namespace lowp {

/// Whether the pipeline has already run on this module.
bool isLowered(mlir::ModuleOp module);

/// Checks that the module has the function `name`. With no `name` it finds the
/// only function, else @main, else the only public one. An error tells the user
/// to pass `option`.
llvm::Expected<std::string>
findEntry(mlir::ModuleOp module, llvm::StringRef name, llvm::StringRef option);

/// Inlines the calls of the function `name`, expands its `lowp.moe` ops and
/// legalizes it, and drops the other functions.
mlir::LogicalResult isolateEntry(mlir::ModuleOp module, llvm::StringRef name);

/// A sentence for each kernel that spills, from the report of `ptxas -v`.
llvm::SmallVector<std::string> describeSpills(llvm::StringRef report);

} // namespace lowp

#endif // LOWP_DRIVER_STEPS_H
