//===- Quantize.cpp - Bit-exact quantize and dequantize -------------------===//
//
// Follows the descriptions of the two ops line by line, in `float`.
//
//===----------------------------------------------------------------------===//

#include "Quantize.h"

#include "Numbers.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// What the third part of a qtensor is.
enum class Shift : uint8_t { None, IntegerZero, FloatZero, Offset };

/// The stored numbers of a block, and the value that `minmax` with an offset
/// measures its elements from.
struct BlockNumbers {
  float scale;
  float shift = 0;
  float origin = 0;
};

/// The constants of a format that the rules use.
struct RuleConstants {
  explicit RuleConstants(QTensorType type);

  float keep(float value) const;
  BlockNumbers absMax(float lo, float hi) const;
  BlockNumbers minMax(float lo, float hi) const;

  Shift shift;
  float qmin, qmax;
  FloatFormat scaleFormat;
  FloatFormat shiftFormat;
  bool scaleIsF16;
};
} // namespace

static Shift getShift(QTensorType type) {
  if (Type zero = type.getZeroType())
    return isa<FloatType>(zero) ? Shift::FloatZero : Shift::IntegerZero;
  return type.getOffsetType() ? Shift::Offset : Shift::None;
}

static float rne(float value) {
  return std::isnan(value) ? 0 : std::nearbyint(value);
}

static float storeAs(float value, FloatFormat format) {
  return static_cast<float>(
      format.round(std::clamp<double>(value, -format.max, format.max)));
}

RuleConstants::RuleConstants(QTensorType type)
    : shift(getShift(type)),
      qmin(static_cast<float>(IntegerRange::of(type.getCodeType()).min)),
      qmax(static_cast<float>(IntegerRange::of(type.getCodeType()).max)),
      scaleFormat(FloatFormat::of(type.getScaleType())),
      shiftFormat(
          FloatFormat::of(type.getParts().back().type.getElementType())),
      scaleIsF16(type.getScaleType().isF16()) {}

float RuleConstants::keep(float value) const {
  float stored = storeAs(value, scaleFormat);
  return stored > 0 ? stored : static_cast<float>(scaleFormat.tiny());
}

BlockNumbers RuleConstants::absMax(float lo, float hi) const {
  float amax = std::max(std::fabs(lo), std::fabs(hi));
  float zero = qmin == 0 && shift != Shift::None ? (qmax + 1) / 2 : 0;
  float top = qmax - zero + 0.5F;
  auto cap = static_cast<float>(scaleFormat.max);
  if (!scaleIsF16)
    cap /= top + 0.5F;
  return {amax == 0 ? 1 : keep(std::min(amax / top, cap)), zero};
}

BlockNumbers RuleConstants::minMax(float lo, float hi) const {
  lo = std::clamp(lo, -0x1p126F, 0x1p126F);
  hi = std::clamp(hi, -0x1p126F, 0x1p126F);
  float amax = std::max(std::fabs(lo), std::fabs(hi));
  float levels = qmax - qmin;
  if (shift == Shift::IntegerZero) {
    lo = std::min(lo, 0.0F);
    hi = std::max(hi, 0.0F);
    float s = amax == 0 ? 1 : keep((hi - lo) / levels);
    return {s, std::clamp(qmin - rne(lo / s), qmin, qmax)};
  }
  if (shift == Shift::FloatZero) {
    float s =
        amax == 0 ? 1 : keep(std::max((hi - lo) / levels, amax * 0x1p-14F));
    return {s, storeAs(qmin - lo / s, shiftFormat)};
  }
  float s = keep(std::max(hi - lo, 1e-6F) / levels);
  return {s, storeAs(lo + (0 - qmin) * s, shiftFormat), lo};
}

SmallVector<int64_t> reference::countBlocks(ArrayRef<int64_t> shape,
                                            ArrayRef<int64_t> block) {
  SmallVector<int64_t> counts;
  for (auto [size, extent] : llvm::zip_equal(shape, block))
    counts.push_back(extent == QTensorType::kWholeAxis
                         ? 1
                         : llvm::divideCeilSigned(size, extent));
  return counts;
}

/// Reads `tensor` in runs, and calls `visit` with each run's first index, its
/// values, and the row-major index of each value's block.
static void forEachRun(
    const Tensor &tensor, ArrayRef<int64_t> block,
    function_ref<void(int64_t, MutableArrayRef<double>, ArrayRef<int64_t>)>
        visit) {
  constexpr int64_t kRun = 4096;
  ArrayRef<int64_t> shape = tensor.getShape();
  SmallVector<int64_t> counts = countBlocks(shape, block);
  int64_t rowSize = shape.empty() ? 1 : shape.back();
  int64_t rowBlock = shape.empty() || block.back() == QTensorType::kWholeAxis
                         ? rowSize
                         : block.back();
  std::vector<double> values;
  std::vector<int64_t> blocks;
  for (int64_t begin = 0; begin < tensor.size(); begin += std::ssize(values)) {
    int64_t current = 0;
    for (auto [axis, at] : llvm::enumerate(getCoordinates(begin, shape)))
      current = current * counts[axis] + findBlock(at, block[axis]);
    int64_t column = begin % rowSize;
    values.resize(std::min(kRun, rowSize - column));
    blocks.resize(values.size());
    int64_t left = rowBlock - column % rowBlock;
    for (int64_t &index : blocks) {
      index = current;
      if (--left == 0) {
        left = rowBlock;
        ++current;
      }
    }
    tensor.read(begin, values);
    visit(begin, values, blocks);
  }
}

/// Fills the scale and shift parts by a rule. Returns each block's `origin`.
static std::vector<float> applyRule(const Tensor &input, QTensorType type,
                                    Rule rule, Parts &parts) {
  constexpr auto kHuge = static_cast<float>(kInfinity);
  std::vector<float> lows(parts[1].size(), input.size() == 0 ? 0 : kHuge);
  std::vector<float> highs(parts[1].size(), input.size() == 0 ? 0 : -kHuge);
  forEachRun(input, type.getBlock(), [&](int64_t, auto values, auto blocks) {
    for (auto [value, block] : llvm::zip_equal(values, blocks)) {
      float x = std::isnan(value) ? kHuge : static_cast<float>(value);
      lows[block] = std::min(lows[block], x);
      highs[block] = std::max(highs[block], x);
    }
  });

  RuleConstants constants(type);
  for (int64_t block = 0; block < parts[1].size(); ++block) {
    float lo = lows[block], hi = highs[block];
    BlockNumbers numbers = {static_cast<float>(kNaN)};
    if (std::isfinite(lo) && std::isfinite(hi))
      numbers = rule == Rule::AbsMax ? constants.absMax(lo, hi)
                                     : constants.minMax(lo, hi);
    parts[1].set(block, numbers.scale);
    if (constants.shift != Shift::None)
      parts[2].set(block, numbers.shift);
    lows[block] = numbers.origin;
  }
  return lows;
}

/// Each value's scale and its zero point or offset, which is 0 if there is
/// none.
static std::pair<std::vector<double>, std::vector<double>>
gatherBlockNumbers(ArrayRef<Tensor> parts, ArrayRef<int64_t> blocks) {
  std::vector<double> scales(blocks.size()), shifts(blocks.size());
  parts[1].gather(0, blocks, scales.data());
  if (parts.size() > 2)
    parts[2].gather(0, blocks, shifts.data());
  return {std::move(scales), std::move(shifts)};
}

llvm::Expected<Parts> reference::quantize(const Tensor &input, QTensorType type,
                                          std::optional<Rule> rule,
                                          ArrayRef<Tensor> given) {
  Parts parts;
  SmallVector<int64_t> counts = countBlocks(input.getShape(), type.getBlock());
  SmallVector<Part, 3> layout = type.getParts();
  for (const Part &part : ArrayRef(layout).drop_back(given.size())) {
    llvm::Expected<Tensor> tensor = Tensor::create(
        part.type.getElementType(),
        part.role == PartRole::Codes ? input.getShape() : ArrayRef(counts));
    if (!tensor)
      return tensor.takeError();
    parts.push_back(std::move(*tensor));
  }
  llvm::append_range(parts, given);
  std::vector<float> origins;
  if (rule)
    origins = applyRule(input, type, *rule, parts);

  RuleConstants format(type);
  forEachRun(input, type.getBlock(), [&](int64_t begin, auto run, auto blocks) {
    auto [scales, shifts] = gatherBlockNumbers(parts, blocks);
    for (size_t i = 0; i < run.size(); ++i) {
      auto x = static_cast<float>(run[i]), s = static_cast<float>(scales[i]),
           shift = static_cast<float>(shifts[i]);
      float code = 0;
      if (format.shift == Shift::FloatZero)
        code = rne(x / s + shift);
      else if (format.shift != Shift::Offset)
        code = rne(x / s) + shift;
      else if (rule)
        code = rne((x - origins[blocks[i]]) / s) + format.qmin;
      else
        code = rne((x - shift) / s);
      run[i] = std::clamp(code, format.qmin, format.qmax);
    }
    parts[0].write(begin, run);
  });
  return parts;
}

llvm::Expected<Tensor> reference::dequantize(ArrayRef<Tensor> parts,
                                             QTensorType type,
                                             Type resultType) {
  llvm::Expected<Tensor> result =
      Tensor::create(resultType, parts[0].getShape());
  if (!result)
    return result;
  bool hasOffset = getShift(type) == Shift::Offset;
  forEachRun(parts[0], type.getBlock(),
             [&](int64_t begin, auto run, auto blocks) {
               auto [scales, shifts] = gatherBlockNumbers(parts, blocks);
               for (size_t i = 0; i < run.size(); ++i) {
                 auto code = static_cast<float>(run[i]),
                      s = static_cast<float>(scales[i]),
                      shift = static_cast<float>(shifts[i]);
                 run[i] = hasOffset ? code * s + shift : (code - shift) * s;
               }
               result->write(begin, run);
             });
  return result;
}
