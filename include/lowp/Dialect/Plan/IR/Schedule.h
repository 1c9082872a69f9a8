//===- Schedule.h - How a matmul is cut up ----------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_IR_SCHEDULE_H
#define LOWP_DIALECT_PLAN_IR_SCHEDULE_H

#include "lowp/Dialect/Plan/IR/PlanDialect.h"

namespace lowp::plan {

/// The weights' rows and depth that one warp reads with whole 16-byte loads.
/// Packed weights are stored in records of this size.
constexpr int64_t kRecordRows = 32, kRecordDepth = 64;
/// Where there are several groups, a scale multiplies at most this many
/// products.
constexpr int64_t kMaxGroup = 128;

/// A tile with more rows of x than this skips its chunks past M.
constexpr int64_t kTallestUnbranched = 16;

struct Mnk {
  int64_t m, n, k;
  int64_t volume() const { return m * n * k; }
  Mnk operator/(const Mnk &by) const { return {m / by.m, n / by.n, k / by.k}; }
};

/// A matmul's weights as its kernel sees them. In a group along k,
///
///     weight = (code - pivot) * scale + residual
///
/// where the pivot is an integer in the codes' range, so the subtraction is
/// exact in 16 bits. A zero point of the codes' own type is the pivot. Any
/// other zero point or offset gives the nearest pivot and leaves a residual,
/// which costs another MMA to sum x.
struct WeightFormat {
  /// Fails, with a diagnostic, if blocks along k do not suit the tensor cores.
  static mlir::FailureOr<WeightFormat> of(MatmulOp op);

  /// As the user wrote them. Plain weights have a float `code` and no others.
  mlir::Type code, scale, zero, offset;
  /// Elements along k that share their parameters; 0 if all do.
  int64_t group = 0;
  /// Whether `prepare` packs them. Otherwise they are read where they lie.
  bool packed = false;

  int64_t codeBits() const { return code.getIntOrFloatBitWidth(); }
  bool isSigned() const { return code.isSignlessInteger(); }
  bool hasPivot() const { return zero || offset; }
  bool hasResidual() const { return offset || (zero && zero != code); }
  /// Of the scale, the pivot and the residual's source, for one row of a group.
  int64_t parameterBytes() const;
  /// The type in which the residual's source is packed.
  mlir::Type shiftType() const;
};

mlir::FailureOr<llvm::SmallVector<int64_t>>
parseTriple(mlir::AsmParser &parser);

} // namespace lowp::plan

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Plan/IR/Schedule.h.inc"

namespace lowp::plan {

/// The schedules on `op`, in order; none if it has none, or something else.
llvm::SmallVector<ScheduleAttr> getSchedules(mlir::Operation *op);

/// The rows of x that a block multiplies at once. Two MMAs' width for each warp
/// keeps few partial sums live, and still gives four independent chains of
/// MMAs.
inline int64_t chunkRows(ScheduleAttr schedule) {
  int64_t narrowest = 8 * schedule.getWarpGrid().m;
  return schedule.getTileSize().m % (2 * narrowest) == 0 ? 2 * narrowest
                                                         : narrowest;
}

} // namespace lowp::plan

#endif // LOWP_DIALECT_PLAN_IR_SCHEDULE_H
