//===- Interpreter.h - What a program means ---------------------*- C++ -*-===//

#ifndef LOWP_REFERENCE_INTERPRETER_H
#define LOWP_REFERENCE_INTERPRETER_H

#include "lowp/Reference/Tensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace lowp::reference {

/// Runs a verified function. Inputs and results are flat lists (Signature.h).
/// Emits a diagnostic and fails on an op that it does not know, on sizes that
/// disagree, and when memory runs out.
mlir::FailureOr<llvm::SmallVector<Tensor>>
interpret(mlir::func::FuncOp function, llvm::ArrayRef<Tensor> inputs);

} // namespace lowp::reference

#endif // LOWP_REFERENCE_INTERPRETER_H
