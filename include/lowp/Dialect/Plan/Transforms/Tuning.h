//===- Tuning.h - Schedules that were measured ------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_TRANSFORMS_TUNING_H
#define LOWP_DIALECT_PLAN_TRANSFORMS_TUNING_H

#include "lowp/Target/Targets.h"
#include "mlir/IR/BuiltinOps.h"

namespace lowp::plan {

/// Carries a tuning file on a module until `--lowp-schedule` takes it.
constexpr llvm::StringLiteral kTuningAttrName = "lowp.tuning";

/// With a `device`, what was measured on another is stale. A file that cannot
/// be read gets a warning.
void attachTuningFile(mlir::ModuleOp module, llvm::StringRef path,
                      llvm::StringRef device = "");
void attachTuning(mlir::ModuleOp module, llvm::StringRef bytes,
                  llvm::StringRef path, llvm::StringRef device);

/// A schedule that the compiler chose, as a tuning file spells it.
struct Choice {
  std::string matmul, chosen;
  /// The likeliest first.
  llvm::SmallVector<std::string, 0> rivals;
};

/// Those of each distinct matmul that has no schedule yet.
mlir::FailureOr<llvm::SmallVector<Choice>>
listChoices(mlir::ModuleOp module, const TargetInfo &target);

} // namespace lowp::plan

#endif // LOWP_DIALECT_PLAN_TRANSFORMS_TUNING_H
