//===- ContractionOperand.cpp - Reading an einsum's operand ---------------===//

#include "ContractionOperand.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

Places OperandReader::locate(StringRef some, ArrayRef<int64_t> sizes,
                             ArrayRef<int64_t> indices) const {
  Places places;
  ArrayRef<int64_t> shape = parts[0].getShape();
  for (int64_t index : indices) {
    SmallVector<int64_t> coordinates = getCoordinates(index, sizes);
    int64_t element = 0, block = 0, global = 0;
    for (auto [axis, label] : llvm::enumerate(labels)) {
      size_t found = some.find(label);
      int64_t at =
          found == StringRef::npos || shape[axis] == 1 ? 0 : coordinates[found];
      element = element * shape[axis] + at;
      if (type)
        block = block * parts[1].getShape()[axis] +
                findBlock(at, type.getBlock()[axis]);
      if (type &&
          llvm::is_contained(type.getGlobalAxes(), static_cast<int64_t>(axis)))
        global = global * shape[axis] + at;
    }
    places.elements.push_back(element);
    places.blocks.push_back(block);
    places.globals.push_back(global);
  }
  return places;
}

static constexpr double kLeastNormalF16 = 0x1p-14, kLeastNormalBF16 = 0x1p-126;

/// The least normal number of a 16-bit float in which `element` has subnormals,
/// or else 0.
static double leastNormalFor(Type element) {
  if (isa<Float16Type, Float8E5M2Type, Float8E5M2FNUZType>(element))
    return kLeastNormalF16;
  return element.isBF16() ? kLeastNormalBF16 : 0;
}

/// The least magnitude by which an FP8 tensor core may align a code. A 4-bit
/// integer is given to it as an E4M3 with the same bits, whose 8 is normal.
static double leastFp8Code(Type code) {
  return code.isInteger() ? 8 : powerOfTwo(FloatFormat::of(code).minExponent);
}

static Fp8Term feedCode(double code, double least, double scale) {
  // A sum with a NaN or an infinity has no error to emulate.
  if (code == 0 || !std::isfinite(code))
    return {0, 0, scale};
  double power = powerOfTwo(exponentOf(alignedMagnitude(code, least)));
  return {static_cast<float>(code), static_cast<float>(power), scale};
}

void OperandReader::read(const Places &bases, size_t which,
                         const Places &offsets, TermRun &terms) const {
  parts[0].gather(bases.elements[which], offsets.elements, terms.values);
  if (type)
    return dequantize(bases, which, offsets, terms);
  Type element = parts[0].getElementType();
  double least = feedsFp8 ? leastFp8Code(element) : leastNormalFor(element);
  for (size_t i = 0; i < offsets.elements.size(); ++i) {
    terms.aligned[i] = alignedMagnitude(terms.values[i], least);
    if (feedsFp8)
      terms.fed[i] = feedCode(terms.values[i], least, 1);
  }
}

void OperandReader::dequantize(const Places &bases, size_t which,
                               const Places &offsets, TermRun &terms) const {
  double scales[kTileTerms], shifts[kTileTerms] = {}, globals[kTileTerms];
  parts[1].gather(bases.blocks[which], offsets.blocks, scales);
  bool hasOffset = static_cast<bool>(type.getOffsetType());
  if (hasOffset || type.getZeroType())
    parts[2].gather(bases.blocks[which], offsets.blocks, shifts);
  if (type.getGlobalType())
    parts.back().gather(bases.globals[which], offsets.globals, globals);
  else
    std::fill_n(globals, offsets.elements.size(), 1.0);
  // A kernel may decode FP8 and FP6 so that their subnormals stay subnormal.
  Type codeType = type.getCodeType();
  double leastCode = leastNormalFor(codeType);
  if (feedsFp8)
    leastCode = leastFp8Code(codeType);
  else if (isa<FloatType>(codeType) && codeType.getIntOrFloatBitWidth() > 4)
    leastCode =
        std::max(leastCode, powerOfTwo(FloatFormat::of(codeType).minExponent));
  // It may multiply a power of two into a bf16 code.
  double leastScaled =
      isa<Float8E8M0FNUType>(type.getScaleType()) ? kLeastNormalBF16 : 0;
  IntegerRange range = IntegerRange::of(codeType);
  bool hasFloatShift =
      hasOffset || isa_and_present<FloatType>(type.getZeroType());
  for (size_t i = 0; i < offsets.elements.size(); ++i) {
    double code = terms.values[i], scale = scales[i] * globals[i];
    if (hasOffset) {
      terms.values[i] = code * scale + shifts[i];
      terms.aligned[i] = std::fabs(terms.values[i]);
    } else {
      terms.values[i] = (code - shifts[i]) * scale;
      terms.aligned[i] =
          alignedMagnitude(alignedMagnitude(code - shifts[i], leastCode) *
                               scales[i],
                           leastScaled) *
          std::fabs(globals[i]);
    }
    if (!feedsFp8)
      continue;
    double zero = hasOffset ? -shifts[i] / scale : shifts[i];
    double pivot = std::clamp(std::nearbyint(zero), range.min, range.max);
    terms.fed[i] = feedCode(code - pivot, leastCode, scale);
    // The two parts of a split value, whichever way a tie for the pivot goes.
    if (double size = std::fabs(terms.values[i]);
        hasFloatShift || pivot != zero)
      terms.aligned[i] =
          size + alignedMagnitude(2 * size, leastCode * std::fabs(scale));
  }
}
