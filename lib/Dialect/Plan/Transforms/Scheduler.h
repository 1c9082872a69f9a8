//===- Scheduler.h - Ranks the schedules of a matmul on a GPU ---*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_PLAN_TRANSFORMS_SCHEDULER_H
#define LOWP_LIB_DIALECT_PLAN_TRANSFORMS_SCHEDULER_H

#include "Candidates.h"

namespace lowp::plan {

/// The product of the sizes of `axes`, if they are all static.
std::optional<int64_t> staticProduct(mlir::Value tensor,
                                     llvm::ArrayRef<int64_t> axes);

void setSchedules(MatmulOp op, llvm::ArrayRef<ScheduleAttr> schedules);

class Scheduler {
public:
  using Schedules = llvm::SmallVector<ScheduleAttr>;

  Scheduler(MatmulOp op, const TargetInfo &target);

  /// One for each range of M.
  mlir::FailureOr<Schedules> choose() const;
  /// Checks the user's schedules, and fills in what they leave out.
  mlir::FailureOr<Schedules> complete() const;
  /// All that could take the place of one that it chose, the likeliest first.
  Schedules rivals(ScheduleAttr chosen) const;

private:
  mlir::FailureOr<Schedules> whenNoneFits() const;
  ScheduleAttr cheapestFor(llvm::ArrayRef<ScheduleAttr> kernels,
                           int64_t m) const;
  double score(ScheduleAttr schedule, llvm::ArrayRef<int64_t> ms) const;
  ScheduleAttr cheapest(llvm::ArrayRef<ScheduleAttr> schedules,
                        llvm::ArrayRef<int64_t> ms) const;

  mutable MatmulOp op;
  const TargetInfo &target;
  Candidates candidates;
  int64_t batch, n, k;
  llvm::ArrayRef<int64_t> heights, switchPoints;
  std::optional<int64_t> staticM;
};

} // namespace lowp::plan

#endif // LOWP_LIB_DIALECT_PLAN_TRANSFORMS_SCHEDULER_H
