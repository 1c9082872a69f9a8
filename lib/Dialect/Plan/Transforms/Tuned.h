//===- Tuned.h - Applies a tuning file --------------------------*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TUNED_H
#define LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TUNED_H

#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "lowp/Support/Tuning.h"
#include "lowp/Target/Targets.h"

namespace lowp::plan {

/// All of a matmul that the choice of its schedules depends on.
std::string describeMatmul(MatmulOp op);
std::string spell(ScheduleAttr schedule);

llvm::SmallVector<ScheduleAttr>
listRivals(MatmulOp op, const TargetInfo &target, ScheduleAttr chosen);

class TunedSchedules {
public:
  /// Takes the module's tuning, if it has one, and warns if that is of no use.
  TunedSchedules(mlir::ModuleOp module, const TargetInfo &target);

  /// Replaces the op's default schedules, and says whether any was measured.
  bool apply(MatmulOp op);

private:
  const TargetInfo &target;
  std::string path;
  Tuning entries;
};

} // namespace lowp::plan

#endif // LOWP_LIB_DIALECT_PLAN_TRANSFORMS_TUNED_H
