//===- Slopes.cpp - What offsets and masks do over a chunk ----------------===//

#include "Core.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::tile {

using Slope = Core::Slope;

static std::optional<int64_t> constantOf(Value value) {
  APInt bits;
  if (!matchPattern(value, m_ConstantInt(&bits)))
    return std::nullopt;
  return bits.getSExtValue();
}

static int64_t multiplyAlignments(int64_t lhs, int64_t rhs) {
  return std::min(lhs * rhs, kAnyAlignment);
}

/// A power of two that divides a scalar of the old kernel.
static int64_t scalarAlignment(Value value, int depth = 0) {
  constexpr int kDeepest = 6;
  if (std::optional<int64_t> constant = constantOf(value))
    return alignmentOf(*constant);
  auto of = [&](Value operand) { return scalarAlignment(operand, depth + 1); };
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    return loop && value == loop.getInductionVar()
               ? std::min(of(loop.getLowerBound()), of(loop.getStep()))
               : 1;
  }
  Operation *op = value.getDefiningOp();
  if (depth >= kDeepest)
    return 1;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return std::min(of(op->getOperand(0)), of(op->getOperand(1)));
  if (isa<arith::MulIOp>(op))
    return multiplyAlignments(of(op->getOperand(0)), of(op->getOperand(1)));
  if (isa<arith::ShLIOp>(op))
    return multiplyAlignments(
        of(op->getOperand(0)),
        int64_t{1} << std::clamp<int64_t>(
            constantOf(op->getOperand(1)).value_or(0), 0, 30));
  return isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op)
             ? of(op->getOperand(0))
             : 1;
}

static std::optional<Slope> addSlopes(Slope lhs, const Slope &rhs,
                                      int64_t sign) {
  if (lhs.isFlat())
    lhs.scale = rhs.scale;
  else if (!rhs.isFlat() && Value(lhs.scale) != Value(rhs.scale))
    return std::nullopt;
  for (auto [step, other] : llvm::zip_equal(lhs.steps, rhs.steps))
    step += sign * other;
  lhs.alignment = std::min(lhs.alignment, rhs.alignment);
  return lhs;
}

/// Of an unsigned quotient or remainder, where each step changes only one of
/// the two.
static std::optional<Slope> divideSlope(Slope slope, int64_t divisor,
                                        bool keepsRemainder) {
  if (divisor <= 0 || (slope.scale && !slope.isFlat()))
    return std::nullopt;
  int64_t room = std::min(slope.alignment, alignmentOf(divisor));
  slope.alignment = keepsRemainder ? room
                    : llvm::isPowerOf2_64(divisor)
                        ? std::max<int64_t>(slope.alignment / divisor, 1)
                        : 1;
  for (int64_t &step : slope.steps) {
    room -= step % divisor;
    // Only a power of two divides 2^32, by which a masked lane may be off.
    if (step < 0 || room <= 0 ||
        (step >= divisor && !llvm::isPowerOf2_64(divisor)))
      return std::nullopt;
    step = keepsRemainder ? step % divisor : step / divisor;
  }
  return slope;
}

std::optional<Slope> Core::findSlope(Operation *op, const Chunk &chunk) {
  // No product of two steps overflows.
  constexpr int64_t kLargestStep = int64_t{1} << 31;
  Slope flat{Coord(chunk.lanes.size(), 0)};
  if (auto iota = dyn_cast<IotaOp>(op))
    return Slope{chunk.steps(along(chunk.origin.size(), iota.getAxis(), 1)),
                 {},
                 chunk.alignment[iota.getAxis()]};
  SmallVector<Slope, 3> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Slope> slope =
        isa<TensorType>(operand.getType())
            ? slopeOf(operand, chunk)
            : Slope{flat.steps, {}, scalarAlignment(operand)};
    if (!slope || llvm::any_of(slope->steps, [](int64_t step) {
          return std::abs(step) >= kLargestStep;
        }))
      return std::nullopt;
    operands.push_back(*slope);
  }
  if (operands.empty())
    return Slope{flat.steps, {}, scalarAlignment(op->getResult(0))};

  Type element = getElementTypeOrSelf(op->getResult(0));
  Slope first = operands.front();
  // Narrower integers are data, and may well wrap.
  bool isIndex = element.isInteger() && elementBits(element) >= 32 &&
                 getElementTypeOrSelf(op->getOperand(0)).isInteger() &&
                 elementBits(op->getOperand(0).getType()) >= 32;
  if (isIndex &&
      isa<tensor::SplatOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(
          op)) {
    if (first.scale)
      first.scale = first.scale.to(element);
    return first;
  }
  if (isIndex && isa<arith::AddIOp, arith::SubIOp>(op))
    return addSlopes(first, operands[1], isa<arith::AddIOp>(op) ? 1 : -1);
  if (isIndex && isa<arith::MulIOp>(op) &&
      (first.isFlat() || operands[1].isFlat())) {
    unsigned fixed = operands[1].isFlat() ? 1 : 0;
    Slope slope = operands[1 - fixed];
    slope.alignment =
        multiplyAlignments(first.alignment, operands[1].alignment);
    std::optional<int64_t> factor = constantOf(op->getOperand(fixed));
    if (factor && *factor > -kLargestStep && *factor < kLargestStep) {
      for (int64_t &step : slope.steps)
        step *= *factor;
    } else if (!slope.isFlat()) {
      Expr other = evaluate(op->getOperand(fixed), chunk.at(int64_t{0}));
      slope.scale = slope.scale ? slope.scale * other : other;
    }
    return slope;
  }
  if (std::optional<int64_t> right = isIndex && operands.size() == 2
                                         ? constantOf(op->getOperand(1))
                                         : std::nullopt;
      right && *right >= 0 && *right < kLargestStep) {
    if (isa<arith::DivUIOp, arith::RemUIOp>(op))
      return divideSlope(first, *right, isa<arith::RemUIOp>(op));
    if (isa<arith::ShRUIOp>(op) && *right < 31)
      return divideSlope(first, int64_t{1} << *right, /*keepsRemainder=*/false);
    if (isa<arith::AndIOp>(op) && llvm::isPowerOf2_64(*right + 1))
      return divideSlope(first, *right + 1, /*keepsRemainder=*/true);
  }
  if (llvm::all_of(operands, [](const Slope &each) { return each.isFlat(); }))
    return flat;
  return std::nullopt;
}

std::optional<Slope> Core::slopeOf(Value tile, Chunk chunk) {
  Key key = keyOf(tile, chunk);
  if (slopes.contains(key))
    return slopes[key];
  std::optional<Slope> slope;
  if (auto source = sourceOf(tile, chunk))
    slope = slopeOf(source->first, source->second);
  else if (!buffers.contains(tile))
    slope = findSlope(tile.getDefiningOp(), chunk);
  else if (llvm::all_of(chunk.lanes, isZero))
    slope = Slope{Coord(chunk.lanes.size(), 0)};
  return slopes[key] = slope;
}

Core::Coverage Core::coverageOf(Value mask, const Chunk &chunk) {
  if (!mask)
    return {b.i1(true), b.i1(true)};
  if (auto source = sourceOf(mask, chunk))
    return coverageOf(source->first, source->second);
  Operation *op = buffers.contains(mask) ? nullptr : mask.getDefiningOp();
  if (isa_and_present<arith::AndIOp>(op)) {
    Coverage lhs = coverageOf(op->getOperand(0), chunk),
             rhs = coverageOf(op->getOperand(1), chunk);
    return {lhs.all & rhs.all, lhs.any & rhs.any};
  }
  // An ordering holds everywhere if it does at both ends.
  using Predicate = arith::CmpIPredicate;
  if (auto compare = dyn_cast_if_present<arith::CmpIOp>(op);
      compare && llvm::is_contained({Predicate::slt, Predicate::sle,
                                     Predicate::sgt, Predicate::sge},
                                    compare.getPredicate())) {
    std::optional<Slope> lhs = slopeOf(compare.getLhs(), chunk),
                         rhs = slopeOf(compare.getRhs(), chunk);
    if (std::optional<Slope> gap =
            lhs && rhs ? addSlopes(*lhs, *rhs, -1) : std::nullopt;
        gap && !gap->scale) {
      int64_t least = 0, most = 0;
      for (auto [bit, step] : llvm::enumerate(gap->steps))
        (step < 0 ? least : most) |= int64_t{step != 0} << bit;
      Expr low = evaluate(mask, chunk.at(least));
      Expr high = evaluate(mask, chunk.at(most));
      return {low & high, low | high};
    }
  }
  Expr lanes = evaluate(mask, chunk);
  auto combined = [&](vector::CombiningKind kind) {
    return lanesOf(lanes) == 0
               ? lanes
               : b(vector::ReductionOp::create(b, kind, Value(lanes)));
  };
  return {combined(vector::CombiningKind::AND),
          combined(vector::CombiningKind::OR)};
}

} // namespace lowp::tile
