//===- Intervals.cpp - Carrying error bounds through elementwise ops ------===//
//
// One rule serves every op: evaluate it at the few points of its operands'
// intervals where it can have an extreme, and take the hull of the results.
//
//===----------------------------------------------------------------------===//

#include "ScalarOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp::reference;

namespace {
/// An integer interval of at most this many values is tried in full.
constexpr int kMaxEnumerated = 8;
constexpr size_t kMaxScalarOperands = 3;

/// The values of one operand to try.
struct Probes {
  SmallVector<double, kMaxEnumerated + 2> points;
  /// Whether the operand can have no other value.
  bool complete = true;
};

class IntervalRule {
public:
  IntervalRule(Operation *op, const ScalarOp &scalar,
               ArrayRef<const Estimates *> operands)
      : scalar(scalar), operands(operands),
        resultType(getElementTypeOrSelf(op->getResult(0))),
        format(FloatFormat::of(resultType)) {
    for (Type type : op->getOperandTypes())
      isInteger.push_back(getElementTypeOrSelf(type).isIntOrIndex());
  }

  /// The result's interval for element `i`, from the operands' on one track.
  Interval apply(std::vector<Interval> Estimates::*track, size_t i) const;

private:
  void includeResults(ArrayRef<Probes> probes, size_t operand, double *point,
                      Interval &hull) const;

  const ScalarOp &scalar;
  ArrayRef<const Estimates *> operands;
  Type resultType;
  FloatFormat format;
  SmallVector<bool> isInteger;
};
} // namespace

static void chooseProbes(const Interval &interval, bool isInteger,
                         Probes &probes) {
  if (interval.mayBeNaN)
    probes.points.push_back(kNaN);
  if (interval.low > interval.high)
    return;
  if (isInteger && interval.high - interval.low < kMaxEnumerated) {
    for (int step = 0; step <= interval.high - interval.low; ++step)
      probes.points.push_back(interval.low + step);
    return;
  }
  probes.points.push_back(interval.low);
  probes.complete = interval.low == interval.high;
  if (!probes.complete)
    probes.points.push_back(interval.high);
  if (interval.contains(0))
    probes.points.append({-0.0, 0.0});
}

/// Tries every combination of the probes from `operand` on.
void IntervalRule::includeResults(ArrayRef<Probes> probes, size_t operand,
                                  double *point, Interval &hull) const {
  if (operand < probes.size()) {
    for (double value : probes[operand].points) {
      point[operand] = value;
      includeResults(probes, operand + 1, point, hull);
    }
    return;
  }
  double result = scalar.apply(point);
  double slack = scalar.tolerance && std::isfinite(result)
                     ? scalar.tolerance(point[0], result)
                     : 0;
  if (!std::isfinite(slack)) // Only a result near f64's end overflows it.
    slack = 0;
  hull.include(result - slack);
  hull.include(result + slack);
}

Interval IntervalRule::apply(std::vector<Interval> Estimates::*track,
                             size_t i) const {
  Probes storage[kMaxScalarOperands];
  MutableArrayRef<Probes> probes(storage, operands.size());
  Interval ranges[kMaxScalarOperands];
  for (auto [k, operand] : llvm::enumerate(operands)) {
    if (operand->isExact()) {
      ranges[k] = Interval::of(operand->values[i]);
      probes[k].points.push_back(operand->values[i]);
    } else {
      ranges[k] = (operand->*track)[i];
      chooseProbes(ranges[k], isInteger[k], probes[k]);
    }
  }
  if (scalar.kind == ScalarOp::Kind::Comparison)
    for (int k : {0, 1})
      if (ranges[k].contains(ranges[1 - k].low))
        probes[k].points.push_back(ranges[1 - k].low);

  bool complete = llvm::all_of(probes, [](auto &p) { return p.complete; });
  Interval hull;
  double point[kMaxScalarOperands] = {};
  if (scalar.kind == ScalarOp::Kind::Erratic && !complete)
    hull = Interval::anything();
  else
    includeResults(probes, 0, point, hull);
  if (scalar.kind == ScalarOp::Kind::Wave && !complete) {
    double reach = std::min((ranges[0].high - ranges[0].low) / 2, 2.0);
    hull = {std::min(hull.low, 1.0) - reach, std::max(hull.high, -1.0) + reach,
            hull.mayBeNaN};
  }

  if (isa<FloatType>(resultType))
    return hull.rounded(format);
  // For an integer, NaN stands for a value that is undefined or unknown.
  if (!hull.mayBeNaN)
    return hull;
  IntegerRange range = IntegerRange::of(resultType);
  return {range.min, range.max};
}

FailureOr<Estimates> lowp::reference::applyScalarOp(
    Operation *op, ArrayRef<const Estimates *> operands, bool withIntervals) {
  std::optional<ScalarOp> scalar = lookupScalarOp(op);
  if (!scalar)
    return op->emitOpError() << "is not elementwise";
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isFloat = isa<FloatType>(type);
  FloatFormat format = FloatFormat::of(type);

  Estimates result;
  result.values.resize(operands.front()->values.size());
  for (auto [i, value] : llvm::enumerate(result.values)) {
    double point[kMaxScalarOperands] = {};
    for (auto [k, operand] : llvm::enumerate(operands))
      point[k] = operand->values[i];
    value = scalar->apply(point);
    if (isFloat)
      value = format.round(value);
    else if (std::isnan(value))
      return op->emitOpError() << "divides by zero, or gives an integer beyond "
                                  "the interpreter's limit of 2^53";
  }

  bool exact = !scalar->tolerance &&
               llvm::all_of(operands, [](auto *e) { return e->isExact(); });
  if (exact || !withIntervals)
    return result;
  IntervalRule rule(op, *scalar, operands);
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.worst.push_back(rule.apply(&Estimates::worst, i));
    result.likely.push_back(rule.apply(&Estimates::likely, i));
  }
  return result;
}
