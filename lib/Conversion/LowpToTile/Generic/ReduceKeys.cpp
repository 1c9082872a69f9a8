//===- ReduceKeys.cpp - Any combiner as a sum, a maximum or a minimum -----===//

#include "Reduce.h"
#include "lowp/Dialect/Tile/IR/Arithmetic.h"

#include <cmath>

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

using ReductionKind = plan::Reduction::Combiner;

static Combiner tileCombinerFor(ReductionKind kind) {
  using enum plan::Reduction::Combiner;
  if (kind == AddF || kind == AddI)
    return Combiner::Add;
  return llvm::is_contained({MaximumF, MaxNumF, MaxSI, MaxUI}, kind)
             ? Combiner::Max
             : Combiner::Min;
}

static int64_t leastOfType(Type type) {
  return type.isInteger(64) ? INT64_MIN : INT32_MIN;
}

/// Goes either way between a float's bits and an integer of the same order.
static Expr flipNegatives(Expr bits) {
  return select(bits < 0, bits ^ ~leastOfType(bits.element()), bits);
}

ReductionKeys::ReductionKeys(Builder &b, ReductionKind kind, Type element)
    : b(b), kind(kind), element(element), tileCombiner(tileCombinerFor(kind)) {
  bool isLong = element.getIntOrFloatBitWidth() > 32;
  Type integer = b.getIntegerType(isLong ? 64 : 32);
  Type real = isLong ? b.getF64Type() : b.getF32Type();
  wide = isa<FloatType>(element) ? real : integer;
  keyType = skipsNan() ? integer : wide;
}

bool ReductionKeys::skipsNan() const {
  return kind == ReductionKind::MaxNumF || kind == ReductionKind::MinNumF;
}

bool ReductionKeys::isUnsigned() const {
  return kind == ReductionKind::MaxUI || kind == ReductionKind::MinUI;
}

Expr ReductionKeys::neutral() const {
  bool isMax = tileCombiner == Combiner::Max;
  if (tileCombiner == Combiner::Add)
    return keyType.isInteger() ? b.integer(keyType, 0) : b.real(keyType, -0.0);
  if (!keyType.isInteger())
    return b.real(keyType, isMax ? -INFINITY : INFINITY);
  return b.integer(keyType,
                   isMax ? leastOfType(keyType) : ~leastOfType(keyType));
}

Expr ReductionKeys::keyOf(Expr term) const {
  if (isUnsigned())
    return term.unsignedTo(wide) ^ leastOfType(wide);
  term = term.to(wide);
  // Both neutral keys stand for a NaN, so `finish` needs no such test.
  return skipsNan() ? select(notEqual(term, term), neutral(),
                             flipNegatives(term.bitcast(keyType)))
                    : term;
}

Expr ReductionKeys::combine(Expr lhs, Expr rhs) const {
  return tile::combineBy(tileCombiner, lhs, rhs);
}

Expr ReductionKeys::finish(Expr init, Expr keys) const {
  Expr total = combine(keyOf(init), keys);
  if (isUnsigned())
    total = total ^ leastOfType(wide);
  if (skipsNan())
    total = flipNegatives(total).bitcast(wide);
  return total.to(element);
}

} // namespace lowp
