//===- Reduction.cpp - Sums, maxima and minima, and their bounds ----------===//
//
// docs/numerics.md derives the bound on a sum.
//
//===----------------------------------------------------------------------===//

#include "Reduction.h"

#include "ScalarOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp::reference;

/// Beyond this many terms in all, a reduction would take years.
static constexpr double kMaxReductionTerms = 0x1p56;

Operation *lowp::reference::findCombineOp(linalg::LinalgOp op) {
  if (op->getNumResults() != 1)
    return nullptr;
  SmallVector<unsigned> parallel, kept;
  op.getParallelDims(parallel);
  OpOperand *init = op.getDpsInitOperand(0);
  for (auto [expr, size] : llvm::zip_equal(
           op.getMatchingIndexingMap(init).getResults(), op.getShape(init))) {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      kept.push_back(loop.getPosition());
    else if (expr != 0 || size != 1)
      return nullptr;
  }
  llvm::sort(kept);
  Value accumulator = op.getMatchingBlockArgument(init);
  if (kept != parallel || !accumulator.hasOneUse())
    return nullptr;
  Operation *user = *accumulator.user_begin();
  bool combines =
      isa<arith::AddFOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
          arith::MinNumFOp, arith::AddIOp, arith::MaxSIOp, arith::MinSIOp,
          arith::MaxUIOp, arith::MinUIOp>(user) &&
      user->hasOneUse() &&
      user->getResult(0) == op.getBlock()->getTerminator()->getOperand(0);
  return combines ? user : nullptr;
}

namespace {
/// One element of some `Estimates`.
struct Term {
  Term(const Estimates &all, size_t i)
      : value(all.values[i]), worst(all.worstAt(i)), likely(all.likelyAt(i)) {}

  double value;
  Interval worst, likely;
};

/// The real sums of the ends of some intervals.
class IntervalSum {
public:
  void add(const Interval &term) {
    sum.mayBeNaN |= term.mayBeNaN;
    if (term.low > term.high) {
      isNaN = true;
      return;
    }
    sum.low += term.low;
    sum.high += term.high;
    reach.include(term.low);
    reach.include(term.high);
    auto finite = [](double end) {
      return std::isfinite(end) ? std::fabs(end) : 0;
    };
    magnitude += std::max(finite(term.low), finite(term.high));
  }

  Interval widened(double error) const {
    if (isNaN)
      return Interval::of(kNaN);
    // An end is NaN if one term is surely an infinity, and another may be the
    // opposite one.
    return {std::isnan(sum.low) ? kInfinity : sum.low - error,
            std::isnan(sum.high) ? -kInfinity : sum.high + error,
            sum.mayBeNaN ||
                (reach.low == -kInfinity && reach.high == kInfinity)};
  }

  /// `T`: the sum of the greatest finite magnitudes.
  double magnitude = 0;

private:
  Interval sum{0, 0}, reach;
  bool isNaN = false;
};

/// The sum of floats that gives one element.
class FloatSum {
public:
  explicit FloatSum(Type type)
      : result(FloatFormat::of(type)),
        partial(FloatFormat::of(
            type.isF64() ? type : Float32Type::get(type.getContext()))) {}

  LogicalResult add(const Term &term) {
    exact += term.value;
    truncated += term.value;
    if (std::isfinite(truncated) && partial.precision < 53)
      truncated -= std::fmod(truncated, partial.step(std::fabs(truncated)));
    worst.add(term.worst);
    likely.add(term.likely);
    ++additions;
    return success();
  }

  void finish(Term &total) const {
    double unit = powerOfTwo(-partial.precision);
    double bound =
        std::expm1(additions * (unit + powerOfTwo(-53))) * worst.magnitude;
    double noise = (16 + std::sqrt(additions) / 4) * 2 * unit * worst.magnitude;
    double emulated = std::isfinite(exact) ? std::fabs(truncated - exact) : 0;
    total.value = result.round(exact);
    total.worst = worst.widened(bound).rounded(result);
    total.likely =
        likely.widened(std::min(bound, 2 * emulated + noise)).rounded(result);
    if (!(worst.magnitude + bound <= partial.max))
      total.worst = total.likely = Interval::anything();
  }

private:
  FloatFormat result, partial;
  double exact = -0.0, truncated = 0;
  /// The first term needs none.
  double additions = -1;
  IntervalSum worst, likely;
};

/// A reduction that every order of its terms gives the same bits.
class OrderlessFold {
public:
  OrderlessFold(Operation *op, const ScalarOp &scalar, bool isExact)
      : op(op), scalar(scalar), isExact(isExact) {}

  LogicalResult add(const Term &term) {
    if (!folded) {
      folded = term;
      return success();
    }
    folded->value = apply(folded->value, term.value);
    if (std::isnan(folded->value) && isa<arith::AddIOp>(op))
      return op->emitOpError()
             << "gives an integer beyond the interpreter's limit of 2^53";
    if (!isExact) {
      folded->worst = apply(folded->worst, term.worst);
      folded->likely = apply(folded->likely, term.likely);
    }
    return success();
  }

  void finish(Term &total) const { total = folded.value_or(total); }

private:
  double apply(double lhs, double rhs) const {
    double operands[] = {lhs, rhs};
    return scalar.apply(operands);
  }

  /// Whether the op only grows with its operands on these intervals.
  bool isMonotonic(const Interval &lhs, const Interval &rhs) const {
    if (isa<arith::AddIOp>(op))
      return apply(lhs.high, rhs.high) - apply(lhs.low, rhs.low) ==
             (lhs.high - lhs.low) + (rhs.high - rhs.low);
    auto keepsSign = [](const Interval &x) { return x.low >= 0 || x.high < 0; };
    return !isa<arith::MaxUIOp, arith::MinUIOp>(op) ||
           (keepsSign(lhs) && keepsSign(rhs));
  }

  Interval apply(const Interval &lhs, const Interval &rhs) const {
    if (!isMonotonic(lhs, rhs)) {
      IntegerRange range = IntegerRange::of(op->getResult(0).getType());
      return {range.min, range.max};
    }
    auto ends = [](const Interval &x) {
      SmallVector<double, 3> points;
      if (x.low <= x.high)
        points = {x.low, x.high};
      if (x.mayBeNaN)
        points.push_back(kNaN);
      return points;
    };
    Interval hull;
    for (double left : ends(lhs))
      for (double right : ends(rhs))
        hull.include(apply(left, right));
    return hull;
  }

  Operation *op;
  const ScalarOp &scalar;
  bool isExact;
  std::optional<Term> folded;
};
} // namespace

/// The points of the loops from number `begin` on, counting in `order`.
static std::vector<Indices> listPoints(int64_t begin, int64_t count,
                                       ArrayRef<unsigned> order,
                                       ArrayRef<int64_t> sizes) {
  std::vector<Indices> loops(sizes.size(), Indices(count));
  for (int64_t i = 0; i < count; ++i) {
    int64_t rest = begin + i;
    for (unsigned loop : llvm::reverse(order)) {
      loops[loop][i] = rest % sizes[loop];
      rest /= sizes[loop];
    }
  }
  return loops;
}

/// Replaces each of `totals`, which are the inits, by a copy of `empty` that
/// has taken it and its terms.
template <typename Fold>
static LogicalResult foldTerms(const Program &program, linalg::LinalgOp op,
                               Value term, ArrayRef<int64_t> sizes,
                               const Fold &empty, std::vector<Term> &totals) {
  // The result's loops come first, so that each element's terms are together.
  SmallVector<unsigned> order, reduced;
  for (AffineExpr expr : op.getIndexingMapsArray().back().getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      order.push_back(loop.getPosition());
  op.getReductionDims(reduced);
  order.append(reduced);
  int64_t length = 1;
  for (unsigned loop : reduced)
    length *= sizes[loop];

  Estimates terms;
  size_t next = 0;
  int64_t sampled = 0, all = length * std::ssize(totals);
  for (Term &total : totals) {
    Fold fold = empty;
    if (failed(fold.add(total)))
      return failure();
    for (int64_t step = 0; step < length; ++step) {
      if (next == terms.values.size()) {
        int64_t count = std::min(kSampleSize, all - sampled);
        FailureOr<Estimates> more = program.sampleInBody(
            op, term, listPoints(sampled, count, order, sizes));
        if (failed(more))
          return failure();
        terms = std::move(*more);
        sampled += count;
        next = 0;
      }
      if (failed(fold.add(Term(terms, next++))))
        return failure();
    }
    fold.finish(total);
  }
  return success();
}

FailureOr<Estimates>
lowp::reference::evaluateReduction(const Program &program, linalg::LinalgOp op,
                                   ArrayRef<int64_t> loopSizes, bool isExact) {
  double volume = 1;
  for (int64_t size : loopSizes)
    volume *= static_cast<double>(std::max<int64_t>(size, 1));
  if (volume > kMaxReductionTerms)
    return op->emitOpError() << "has more than 2^56 terms";

  OpOperand *init = op.getDpsInitOperand(0);
  Indices indices =
      countFrom(0, ShapedType::getNumElements(program.getShape(init->get())));
  Estimates result;
  if (indices.empty())
    return result;
  FailureOr<Estimates> inits = program.sample(init->get(), indices);
  if (failed(inits))
    return failure();
  std::vector<Term> totals;
  for (int64_t index : indices)
    totals.emplace_back(*inits, index);

  Operation *combine = findCombineOp(op);
  Value term = combine->getOperand(
      combine->getOperand(0) == op.getMatchingBlockArgument(init) ? 1 : 0);
  ScalarOp scalar = lookupScalarOp(combine).value_or(ScalarOp());
  if (failed(isa<arith::AddFOp>(combine)
                 ? foldTerms(program, op, term, loopSizes,
                             FloatSum(term.getType()), totals)
                 : foldTerms(program, op, term, loopSizes,
                             OrderlessFold(combine, scalar, isExact), totals)))
    return failure();
  for (const Term &total : totals) {
    result.values.push_back(total.value);
    if (isExact)
      continue;
    result.worst.push_back(total.worst);
    result.likely.push_back(total.likely);
  }
  return result;
}
