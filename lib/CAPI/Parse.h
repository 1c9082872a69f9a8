//===- Parse.h - Reads a caller's source and options ------------*- C++ -*-===//

#ifndef LOWP_LIB_CAPI_PARSE_H
#define LOWP_LIB_CAPI_PARSE_H

#include "Diagnostics.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace lowp::capi {

/// A verified module whose only function is the one to call.
struct Parsed {
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp function;
};

bool isReadable(LowpBytes bytes);

/// Fills in the defaults, and checks the rest.
LowpStatus completeOptions(const LowpCompileOptions &given,
                           LowpCompileOptions &options, Log log);

/// Finds the function, and leaves the others in the module.
LowpStatus parseEntry(llvm::StringRef source, const LowpCompileOptions &options,
                      Parsed &parsed, Log log);
LowpStatus dropOtherFunctions(Parsed &parsed, Log log);

} // namespace lowp::capi

#endif // LOWP_LIB_CAPI_PARSE_H
