//===- EinsumErrorModel.cpp - How far a correct einsum may err ------------===//
//
// docs/numerics.md derives each constant, under the same names.
//
//===----------------------------------------------------------------------===//

#include "Einsum.h"

#include "Fp8Sums.h"
#include "lowp/Dialect/Lowp/IR/ContractionOrder.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

template <typename Visitor>
static void forEachValue(const Tensor &tensor, Visitor visit) {
  constexpr int64_t kChunk = 4096;
  std::vector<double> values;
  for (int64_t begin = 0; begin < tensor.size(); begin += kChunk) {
    values.resize(std::min(kChunk, tensor.size() - begin));
    tensor.read(begin, values);
    llvm::for_each(values, visit);
  }
}

static bool holdsInfinity(const Tensor &tensor) {
  bool found = false;
  forEachValue(tensor, [&](double value) { found |= std::isinf(value); });
  return found;
}

static double findLargestFinite(const Tensor &tensor) {
  double largest = 0;
  forEachValue(tensor, [&](double value) {
    if (std::isfinite(value))
      largest = std::max(largest, std::fabs(value));
  });
  return largest;
}

/// Whether FP8 tensor cores can multiply these operands' codes as they are.
static bool fitsFp8TensorCores(ArrayRef<Parts> operands) {
  auto isFloat = [](const Parts &parts) {
    return isa<Float8E4M3FNType, Float8E5M2Type, Float6E2M3FNType,
               Float6E3M2FNType, Float4E2M1FNType>(parts[0].getElementType());
  };
  return operands.size() == 2 && llvm::any_of(operands, isFloat) &&
         llvm::all_of(operands, [&](const Parts &parts) {
           return isFloat(parts) || parts[0].getElementType().isInteger(4);
         });
}

/// How many times f32's smallest subnormal a term can lose, when the scales of
/// two qtensors are multiplied first and underflow.
static double boundScaleUnderflow(TypeRange types, ArrayRef<Parts> operands) {
  if (operands.size() != 2 || !llvm::all_of(types, llvm::IsaPred<QTensorType>))
    return 0;
  // No integer code, less its zero point or in both its parts, comes to this.
  constexpr double kIntegerSpan = 512;
  double codes = 1, weight = 1;
  for (auto [index, parts] : llvm::enumerate(operands)) {
    Type code = parts[0].getElementType();
    codes *= code.isInteger() ? kIntegerSpan : FloatFormat::of(code).max;
    if (!cast<QTensorType>(types[1 - index]).getGlobalType())
      continue;
    bool hasGlobal =
        static_cast<bool>(cast<QTensorType>(types[index]).getGlobalType());
    weight += findLargestFinite(parts[1]) *
              (hasGlobal ? findLargestFinite(parts.back()) : 1);
  }
  return codes * weight;
}

/// Whether some label is summed that not every operand follows, so that a
/// kernel may sum over it before it multiplies by the others.
static bool sumsInStages(const Equation &equation) {
  for (unsigned operand = 0; operand < equation.getNumOperands(); ++operand)
    for (char label : equation.getContractedLabels())
      if (size_t axis = equation.getOperandLabels(operand).find(label);
          axis == StringRef::npos || equation.isBroadcast(operand, axis))
        return true;
  return false;
}

double reference::countTerms(const Equation &planned,
                             const Equation &equation) {
  SmallVector<std::string> labels;
  for (unsigned operand = 0; operand < equation.getNumOperands(); ++operand) {
    std::string &followed = labels.emplace_back();
    for (auto [axis, label] :
         llvm::enumerate(equation.getOperandLabels(operand)))
      if (!equation.isBroadcast(operand, axis))
        followed.push_back(label);
  }
  ContractionOrder order = chooseContractionOrder(planned);
  double terms = 0;
  for (const ContractionStep &step : order.steps) {
    std::string loops;
    for (unsigned input : step.inputs)
      loops = unionOf(loops, labels[input]);
    terms += volumeOf(equation, differenceOf(loops, step.labels));
    labels.push_back(step.labels);
  }
  return terms;
}

EinsumErrorModel::EinsumErrorModel(const BoundEinsum &einsum, Fp8Cores fp8,
                                   double referenceTerms) {
  const Equation &equation = einsum.equation;
  ArrayRef<Parts> operands = einsum.operands;
  TypeRange types(einsum.op->getOperands().take_front(operands.size()));
  int scaledOperands = 0, narrowOperands = 0;
  double growth = 1;
  llvm::SmallDenseSet<Type> plainFloats;
  bool sumsInF64 = false, allIntegers = true, staged = sumsInStages(equation);
  for (auto [type, parts] : llvm::zip_equal(types, operands)) {
    hasInfiniteFactor |=
        llvm::any_of(llvm::drop_begin(parts, staged ? 0 : 1), holdsInfinity);
    auto quantized = dyn_cast<QTensorType>(type);
    Type element = parts[0].getElementType();
    allIntegers &= !quantized && element.isInteger();
    narrowOperands +=
        element.getIntOrFloatBitWidth() <= (isa<FloatType>(element) ? 16 : 8);
    if (!quantized) {
      sumsInF64 |= element.isF64();
      if (isa<FloatType>(element) && !isNarrowFloat(element))
        plainFloats.insert(element);
      continue;
    }
    ++scaledOperands;
    if (quantized.getOffsetType() ||
        isa_and_present<FloatType>(quantized.getZeroType()))
      growth *= 3;
  }
  // Integers are summed exactly, or in f64 if i32 might not hold them.
  sumsInF64 |= allIntegers;
  mayUseTensorCores = !sumsInF64 && narrowOperands >= 2;
  // The compute type is the plain operands' own. Two different ones join in
  // f32.
  if (scaledOperands > 0 && plainFloats.size() == 1)
    recipe.operandPrecision = FloatFormat::of(*plainFloats.begin()).precision;
  double operandError =
      std::pow(1 + powerOfTwo(-recipe.operandPrecision), scaledOperands) - 1;

  Builder builder(einsum.op->getContext());
  FloatFormat accumulator =
      FloatFormat::of(sumsInF64 ? builder.getF64Type() : builder.getF32Type());
  double unit = powerOfTwo(1 - accumulator.precision);
  // The compiler chooses the order before it knows the dynamic sizes.
  double n = countTerms(einsum.planned, equation);
  double pairs = std::max(static_cast<double>(operands.size()) - 1, 1.0);
  double steps = 1.25 * n + 16 * pairs;
  double gamma = std::expm1(steps * unit);

  termRelative =
      operandError + std::max(referenceTerms - n, 0.0) * powerOfTwo(-53);
  sumRelative = (1 + operandError) * growth * gamma;
  noiseRelative = (16 * pairs * growth + std::sqrt(n) / 4) * unit;
  absolute =
      (steps + n * boundScaleUnderflow(types, operands)) * accumulator.tiny();
  overflowsAbove = accumulator.max / (growth * (1 + operandError));

  if (!fp8.haveShortSums || einsum.accumulate == Accumulate::Exact || staged ||
      !fitsFp8TensorCores(operands))
    return;
  recipe.fp8Run = einsum.accumulate == Accumulate::Fast
                      ? std::numeric_limits<int64_t>::max()
                      : int64_t{kFp8RunTerms};
  double run = std::min(n, static_cast<double>(recipe.fp8Run));
  fp8Relative = fp8RunError(run);
}

std::pair<Interval, Interval>
EinsumErrorModel::getIntervals(const TermSums &sums) const {
  if (!std::isfinite(sums.exact)) {
    // A kernel that splits an operand may meet inf - inf or inf * 0 on the way.
    // One that multiplies a partial sum by inf never meets the reference's.
    Interval special =
        hasInfiniteFactor ? Interval::anything() : Interval::of(sums.exact);
    special.mayBeNaN = true;
    return {special, special};
  }
  if (sums.magnitude > overflowsAbove)
    return {Interval::anything(), Interval::anything()};
  if (sums.magnitude == 0)
    return {Interval::of(0), Interval::of(0)};

  double aligned = mayUseTensorCores ? sums.aligned : sums.magnitude;
  double worst = termRelative * sums.magnitude +
                 (sumRelative + fp8Relative) * aligned + absolute;
  // Magnitudes, so that the emulation's errors cannot cancel by luck.
  double emulated = std::fabs(sums.roundingShift) +
                    std::fabs(sums.truncated - sums.exact) + sums.fp8Error;
  double likely = std::min(worst, 2 * emulated + noiseRelative * aligned +
                                      sums.fp8Noise + absolute);
  return {{sums.exact - worst, sums.exact + worst},
          {sums.exact - likely, sums.exact + likely}};
}
