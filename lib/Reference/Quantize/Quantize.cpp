//===- Quantize.cpp - Bit-exact quantize and dequantize -------------------===//

#include "Quantize.h"

#include "Philox.h"
#include "Rules.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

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

namespace {
struct Extremes {
  float lo, hi;
};
} // namespace

/// The least and greatest element of each of `count` blocks. NaN counts as
/// infinity.
static std::vector<Extremes>
findExtremes(const Tensor &input, ArrayRef<int64_t> block, int64_t count) {
  constexpr auto kHuge = static_cast<float>(kInfinity);
  std::vector<Extremes> extremes(
      count, input.size() == 0 ? Extremes{0, 0} : Extremes{kHuge, -kHuge});
  forEachRun(input, block, [&](int64_t, auto values, auto blocks) {
    for (auto [value, index] : llvm::zip_equal(values, blocks)) {
      float x = std::isnan(value) ? kHuge : static_cast<float>(value);
      auto &[lo, hi] = extremes[index];
      lo = std::min(lo, x);
      hi = std::max(hi, x);
    }
  });
  return extremes;
}

static bool hasShift(QTensorType type) {
  return type.getZeroType() || type.getOffsetType();
}

/// Reads the stored numbers of every block.
static std::vector<BlockNumbers> readBlocks(QTensorType type,
                                            ArrayRef<Tensor> parts) {
  std::vector<BlockNumbers> numbers(parts[1].size());
  // Global axes have blocks of 1, so they index the scales as they do the
  // codes.
  forEachRun(parts[1], getSharingBlock(type, PartRole::Global),
             [&](int64_t begin, auto scales, auto slices) {
               std::vector<double> shifts(scales.size(), 0),
                   globals(scales.size(), 1);
               if (hasShift(type))
                 parts[2].read(begin, shifts);
               if (type.getGlobalType())
                 parts.back().gather(0, slices, globals.data());
               for (size_t i = 0; i < scales.size(); ++i)
                 numbers[begin + i] = {static_cast<float>(scales[i]),
                                       static_cast<float>(shifts[i]), 0,
                                       static_cast<float>(globals[i])};
             });
  return numbers;
}

static void fillGlobal(const Tensor &input, QTensorType type, Tensor &global) {
  std::vector<Extremes> slices = findExtremes(
      input, getSharingBlock(type, PartRole::Global), global.size());
  for (auto [index, slice] : llvm::enumerate(slices))
    global.set(index, Quantizer::chooseGlobal(
                          std::max(std::fabs(slice.lo), std::fabs(slice.hi))));
}

llvm::Expected<Parts> reference::quantize(const Tensor &input, QTensorType type,
                                          std::optional<Rule> rule,
                                          ArrayRef<Tensor> given,
                                          std::optional<uint64_t> seed) {
  Parts parts;
  SmallVector<Part, 3> layout = type.getParts();
  for (const Part &part : ArrayRef(layout).drop_back(given.size())) {
    llvm::Expected<Tensor> tensor =
        Tensor::create(part.type.getElementType(),
                       getPartShape(type, part.role, input.getShape()));
    if (!tensor)
      return tensor.takeError();
    if (part.role == PartRole::Global)
      fillGlobal(input, type, *tensor);
    parts.push_back(std::move(*tensor));
  }
  llvm::append_range(parts, given);

  Quantizer quantizer(type, rule);
  std::vector<BlockNumbers> numbers = readBlocks(type, parts);
  if (rule) {
    std::vector<Extremes> extremes =
        findExtremes(input, type.getBlock(), parts[1].size());
    for (auto [index, block, range] : llvm::enumerate(numbers, extremes)) {
      float global = block.global;
      block =
          quantizer.chooseNumbers(range.lo, range.hi, global, seed.has_value());
      block.global = global;
      parts[1].set(index, block.scale);
      if (hasShift(type))
        parts[2].set(index, block.shift);
    }
  }
  forEachRun(input, type.getBlock(), [&](int64_t begin, auto run, auto blocks) {
    for (size_t i = 0; i < run.size(); ++i)
      run[i] = quantizer.toCode(static_cast<float>(run[i]), numbers[blocks[i]],
                                seed ? std::optional(getNoise(*seed, begin + i))
                                     : std::nullopt);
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
  Quantizer quantizer(type);
  std::vector<BlockNumbers> numbers = readBlocks(type, parts);
  forEachRun(parts[0], type.getBlock(),
             [&](int64_t begin, auto run, auto blocks) {
               for (size_t i = 0; i < run.size(); ++i)
                 run[i] = quantizer.fromCode(static_cast<float>(run[i]),
                                             numbers[blocks[i]]);
               result->write(begin, run);
             });
  return result;
}
