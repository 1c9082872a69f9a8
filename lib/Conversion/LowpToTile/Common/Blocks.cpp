//===- Blocks.cpp - The blocks of a qtensor, and the numbers of each ------===//

#include "Blocks.h"

#include "Floats.h"
#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

static bool isWholeAxis(int64_t block) {
  return block == QTensorType::kWholeAxis;
}

int64_t cappedBlock(int64_t block) {
  return isWholeAxis(block) ? INT32_MAX : std::min<int64_t>(block, INT32_MAX);
}

Exprs countBlocks(Builder &b, ArrayRef<Expr> sizes, ArrayRef<int64_t> block) {
  Exprs counts;
  for (auto [size, length] : llvm::zip_equal(sizes, block))
    if (length != kAbsentAxis)
      counts.push_back(
          isWholeAxis(length) ? b.i64(1) : ceilDiv(size, cappedBlock(length)));
  return counts;
}

Exprs blockCoords(Coords coords, ArrayRef<int64_t> block) {
  Exprs result;
  for (auto [coord, length] : llvm::zip_equal(coords, block))
    result.push_back(
        !coord || cappedBlock(length) == INT32_MAX ? Expr() : coord / length);
  return result;
}

Exprs partCoords(Builder &b, ArrayRef<int64_t> block, Coords coords) {
  Exprs result;
  for (auto [count, coord] : llvm::zip_equal(block, coords))
    if (isWholeAxis(count))
      result.push_back(b.i32(0));
    else if (count != kAbsentAxis)
      result.push_back(coord / cappedBlock(count));
  return result;
}

Exprs firstElementOf(Builder &b, ArrayRef<int64_t> block, Coords coords) {
  return llvm::map_to_vector(block, [&](int64_t count) {
    Expr coord = count == kAbsentAxis ? Expr() : coords.consume_front();
    return coord ? coord.i32() * std::clamp<int64_t>(count, 0, INT32_MAX)
                 : b.i32(0);
  });
}

void requireBlockCounts(QTensorType type, ArrayRef<Buffer> parts,
                        const Twine &owner) {
  ArrayRef<Expr> sizes = parts.front().sizes;
  Exprs counts =
      countBlocks(parts.front().pointer.getBuilder(), sizes, type.getBlock());
  if (type.getGlobalType())
    for (auto [index, size, axis] :
         llvm::enumerate(parts.consume_back().sizes, type.getGlobalAxes()))
      requireEqual(size, sizes[axis],
                   "the global scale of " + owner +
                       " has size {0} along axis " + Twine(index) +
                       ", but the codes have {1} along axis " + Twine(axis));
  SmallVector<Part, 3> roles = type.getParts();
  for (size_t part = 1; part < parts.size(); ++part)
    for (auto [axis, size, length] :
         llvm::enumerate(parts[part].sizes, type.getBlock()))
      require(equal(size, counts[axis]),
              "the " + stringifyPartRole(roles[part].role) + " of " + owner +
                  " has size {0} along axis " + Twine(axis) +
                  ", but {1} elements in blocks of " +
                  (isWholeAxis(length) ? "*" : std::to_string(length)) +
                  " need {2}",
              {size, sizes[axis], counts[axis]});
}

SmallVector<int64_t> globalBlock(QTensorType type) {
  SmallVector<int64_t> block(type.getRank(), QTensorType::kWholeAxis);
  for (int64_t axis : type.getGlobalAxes())
    block[axis] = 1;
  return block;
}

Buffer spreadGlobal(QTensorType type, const Buffer &global) {
  Builder &b = global.pointer.getBuilder();
  Buffer spread = global;
  spread.sizes.assign(type.getRank(), b.i64(1));
  spread.strides.assign(type.getRank(), b.i64(0));
  for (auto [index, axis] : llvm::enumerate(type.getGlobalAxes())) {
    spread.sizes[axis] = global.sizes[index];
    spread.strides[axis] = global.strides[index];
  }
  return spread;
}

static Expr storedAsF32(Expr values, Type element) {
  Type f32 = values.getBuilder().getF32Type();
  if (isa<IntegerType>(element))
    return resizeInteger(values, element, 32).f32();
  return convertValues(values, element, f32);
}

BlockNumbers loadBlockNumbers(QTensorType type, ArrayRef<Buffer> parts,
                              BlockLoader load) {
  BlockNumbers numbers;
  Expr scale = load(parts[1], type.getBlock());
  numbers.scale = storedAsF32(scale, type.getScaleType());
  if (isa<Float8E8M0FNUType>(type.getScaleType()))
    numbers.exponent = scale;
  if (type.getZeroType() || type.getOffsetType())
    numbers.shift =
        storedAsF32(load(parts[2], type.getBlock()), parts[2].element);
  if (type.getGlobalType())
    numbers.global = load(spreadGlobal(type, parts.back()), globalBlock(type));
  return numbers;
}

BlockNumbers loadBlockNumbers(QTensorType type, ArrayRef<Buffer> parts,
                              Coords coords, Expr mask) {
  auto load = [&](const Buffer &part, ArrayRef<int64_t> block) {
    return loadValues(mask.getBuilder(), part, blockCoords(coords, block),
                      mask);
  };
  return loadBlockNumbers(type, parts, load);
}

Expr dequantizeCodes(QTensorType type, Expr codes,
                     const BlockNumbers &numbers) {
  Expr value = storedAsF32(codes, type.getCodeType());
  if (type.getZeroType())
    value = value - numbers.shift;
  value =
      value * (numbers.global ? numbers.scale * numbers.global : numbers.scale);
  return type.getOffsetType() ? value + numbers.shift : value;
}

Expr loadDequantized(Builder &b, QTensorType type, ArrayRef<Buffer> parts,
                     Coords coords, Expr mask) {

  Expr codes = loadValues(b, parts[0], coords, mask);
  return dequantizeCodes(type, codes,
                         loadBlockNumbers(type, parts, coords, mask));
}

} // namespace lowp
