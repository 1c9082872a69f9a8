//===- Rules.cpp - Scales computed from the data --------------------------===//
//
// The names and the order of operations are those of `lowp.quantize`'s
// description.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "../FloatBits.h"
#include "Rounding.h"

#include <cfloat>
#include <cmath>

using namespace mlir;

namespace lowp::to_linalg {

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

/// The least and greatest element of each block: +inf and -inf if it is empty.
/// There is a loop over the blocks of each axis, then one inside each block.
static ValueRange reduceBlocks(Builder &b, Value input, const Parts &parts) {
  QTensorType type = parts.type;
  int64_t rank = type.getRank();
  Scalars sizes = sizesOf(b, input), extents;
  SmallVector<int64_t> blockShape, innerAxes;
  for (auto [axis, block, size] :
       llvm::enumerate(type.getBlock(), type.getShape())) {
    if (block == 1)
      continue;
    bool isWhole = block == QTensorType::kWholeAxis;
    innerAxes.push_back(axis);
    extents.push_back(isWhole ? sizes[axis] : sizes[axis].min(block));
    blockShape.push_back(
        isWhole || ShapedType::isDynamic(size) ? size : std::min(size, block));
  }
  // It is never read: linalg takes the length of each loop from an operand.
  Value window =
      emptyTensor(b, RankedTensorType::get(blockShape, b.getI8Type()), extents);

  auto rangeType = RankedTensorType::get(type.getScaleShape(), b.getF32Type());
  auto start = [&](double value) {
    return filledTensor(rangeType, parts.partSizes(PartRole::Scale, sizes),
                        Scalar::real(b, b.getF32Type(), value));
  };
  AffineMap all = b.getMultiDimIdentityMap(rank + innerAxes.size());
  AffineMap outer = all.getSliceMap(0, rank);
  return buildGeneric(b, window, {start(HUGE_VAL), start(-HUGE_VAL)},
                      {all.getSliceMap(rank, innerAxes.size()), outer, outer},
                      [&](ArrayRef<Scalar> elements) -> Scalars {
                        Scalars at = loopIndices(b, all.getNumDims());
                        for (auto [inner, axis] : llvm::enumerate(innerAxes)) {
                          at[axis] =
                              at[axis] * extents[inner] + at[rank + inner];
                          // A ragged block repeats its last element.
                          at[axis] = at[axis].min(sizes[axis] - 1);
                        }
                        Scalar x =
                            elementAt(b, input, ArrayRef(at).take_front(rank))
                                .to(b.getF32Type());
                        return {elements[1].min(x), elements[2].max(x)};
                      });
}

namespace {
struct BlockRange {
  BlockRange(Scalar least, Scalar greatest) {
    Scalar isEmpty = least > greatest;
    lo = least.unless(isEmpty, 0);
    hi = greatest.unless(isEmpty, 0);
  }
  Scalar amax() const { return lo.abs().max(hi.abs()); }

  Scalar lo, hi;
};
} // namespace

static Value computeGlobalScale(Builder &b, ValueRange ranges,
                                const Parts &parts) {
  Type type = parts.type.getPartTypes().back();
  Scalars sizes = parts.partSizes(PartRole::Global, sizesOf(b, ranges[0]));
  AffineMap all = b.getMultiDimIdentityMap(parts.type.getRank());
  AffineMap kept =
      all.getSubMap(llvm::to_vector_of<unsigned>(parts.type.getGlobalAxes()));
  ValueRange amax = buildGeneric(
      b, ranges, filledTensor(type, sizes, Scalar::real(b, b.getF32Type(), 0)),
      {all, all, kept}, [](ArrayRef<Scalar> x) -> Scalars {
        return {x[2].max(BlockRange(x[0], x[1]).amax())};
      });
  return tabulate(b, type, sizes, amax, [](ArrayRef<Scalar> x) -> Scalars {
    Scalar g = (x[0] / 2688).max(0x1p-121).unless(x[0].equals(0), 1);
    return {g.like(std::nan("")).unless(x[0].isFinite(), g)};
  })[0];
}

//===----------------------------------------------------------------------===//
// One block
//===----------------------------------------------------------------------===//

namespace {
/// In f32. The scale is a value of its stored type.
struct BlockScale {
  Scalar scale;
  /// The zero point or offset.
  Scalar shift = {};
};
} // namespace

static Scalar keepScale(Scalar v, Type type) {
  if (isa<Float8E8M0FNUType>(type))
    return powerOfTwo(codeOfPowerAbove(v).min(254));
  return roundToFloat(v.max(FloatLimits(type).tiny), type).to(v.type());
}

/// The greatest value of `type` whose product with `top` is within f32.
static double scaleCap(Type type, double top) {
  FloatLimits limits(type);
  double quotient = FLT_MAX / top;
  double step = std::ldexp(1, std::ilogb(quotient) - limits.fractionBits);
  return std::min(std::floor(quotient / step) * step, limits.largest);
}

static BlockScale absMaxScale(Scalar amax, QTensorType type, Rule rule) {
  Type code = type.getCodeType();
  double largest = largestCode(code), zero = 0;
  if (code.isUnsignedInteger() && type.getZeroType())
    zero = (largest + 1) / 2;
  double half = isa<FloatType>(code) ? 0 : 0.5, limit = largest - zero + half;
  auto scaleFor = [&](Scalar value) {
    double cap = scaleCap(type.getScaleType(), limit + half);
    return keepScale((value / limit).min(cap), type.getScaleType());
  };
  Scalar isZero = amax.equals(0);
  if (rule == Rule::Aqt)
    return {scaleFor(amax.unless(isZero, 1))};
  return {scaleFor(amax).unless(isZero, 1), amax.like(zero)};
}

static BlockScale minMaxScale(BlockRange range, QTensorType type) {
  range.lo = range.lo.clamp(-kMinMaxLimit, kMinMaxLimit);
  range.hi = range.hi.clamp(-kMinMaxLimit, kMinMaxLimit);
  auto [lo, hi] = range;
  auto [qmin, qmax] = getCodeRange(type.getCodeType());
  int64_t levels = qmax - qmin;
  Type stored = type.getScaleType();
  if (type.getOffsetType()) {
    Scalar s = keepScale((hi - lo).max(1e-6) / levels, stored);
    return {s, lo + s * -qmin};
  }
  Scalar amax = range.amax(), isZero = amax.equals(0);
  if (isa<FloatType>(type.getZeroType())) {
    Scalar s = keepScale(((hi - lo) / levels).max(amax * 0x1p-14), stored)
                   .unless(isZero, 1);
    return {s, s.like(qmin) - lo / s};
  }
  lo = lo.min(0);
  Scalar s = keepScale((hi.max(0) - lo) / levels, stored).unless(isZero, 1);
  return {s, (s.like(qmin) - roundToInteger(lo / s)).clamp(qmin, qmax)};
}

static Scalar powerOfTwoScale(Scalar amax, QuantizeOp op) {
  Type code = op.getType().getCodeType(), stored = op.getType().getScaleType();
  double largest = largestCode(code);
  int emax = std::ilogb(largest);
  int m = isa<FloatType>(code) ? FloatLimits(code).fractionBits : emax;
  Scalar bits = amax.bits();
  Scalar evenField = (bits + (1 << (22 - m))) >> 23;

  Scalar c;
  if (op.getRule() == Rule::Floor)
    c = (bits >> 23) - emax;
  else if (op.getRule() == Rule::Ceil)
    c = ((bits + 0x7FFFFF) >> 23) - emax;
  else if (op.getRule() == Rule::Even)
    c = evenField - emax;
  else
    c = codeOfPowerAbove(amax * (1.0F / static_cast<float>(largest)));

  // No element may round up to 2^128.
  Scalar capped = c.min(254 - emax);
  c = isa<IntegerType>(code) || op.getSeed()
          ? capped
          : c.unless(evenField >= 255, capped);
  FloatLimits limits(stored);
  return powerOfTwo(c.clamp(std::max(127 + std::ilogb(limits.tiny), 0),
                            127 + std::ilogb(limits.largest)));
}

/// `global` is null if the type has none.
static BlockScale scaleByRule(BlockRange range, Scalar global, QuantizeOp op) {
  Rule rule = *op.getRule();
  if (rule == Rule::MinMax)
    return minMaxScale(range, op.getType());
  if (isPowerOfTwoRule(rule))
    return {powerOfTwoScale(range.amax(), op)};
  if (rule != Rule::NvFp4)
    return absMaxScale(range.amax(), op.getType(), rule);
  Scalar s = range.amax() / 6;
  s = (global ? s / global : s).clamp(0x1p-6, 448);
  return {s.to(op.getType().getScaleType()).to(s.type())};
}

Value applyRule(Builder &b, QuantizeOp op, Parts &parts) {
  QTensorType type = op.getType();
  ValueRange ranges = reduceBlocks(b, op.getInput(), parts);
  if (type.getGlobalType() && !op.getGlobal())
    parts[PartRole::Global] = computeGlobalScale(b, ranges, parts);

  Type shiftType =
      type.getZeroType() ? type.getZeroType() : type.getOffsetType();
  SmallVector<Type, 3> types = type.getPartTypes();
  ValueRange results =
      tabulate(b, ArrayRef(types).slice(1, shiftType ? 2 : 1),
               sizesOf(b, ranges[0]), ranges, [&](ArrayRef<Scalar> x) {
                 BlockRange range(x[0], x[1]);
                 // Global axes have blocks of 1, so a block's index serves.
                 Scalar global = parts.read(b, PartRole::Global,
                                            loopIndices(b, type.getRank()));
                 auto [scale, shift] = scaleByRule(range, global, op);
                 Scalar isFinite = range.amax().isFinite();
                 scale = scale.like(std::nan("")).unless(isFinite, scale);
                 Scalars stored = {scale.to(type.getScaleType())};
                 if (!shiftType)
                   return stored;
                 shift = shift.like(0).unless(isFinite, shift);
                 stored.push_back(isa<FloatType>(shiftType)
                                      ? roundToFloat(shift, shiftType)
                                      : shift.to(shiftType));
                 return stored;
               });
  parts[PartRole::Scale] = results[0];
  if (shiftType)
    parts[type.getZeroType() ? PartRole::Zero : PartRole::Offset] = results[1];
  return ranges[0];
}

} // namespace lowp::to_linalg
