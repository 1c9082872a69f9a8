//===- ShapeOps.cpp - Sizes and views of qtensors -------------------------===//

#include "lowp/Dialect/Lowp/IR/ShapeOps.h"

#include "Shared.h"
#include "Show.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace lowp;

static constexpr int64_t kWhole = QTensorType::kWholeAxis;

SmallVector<int64_t> lowp::getPartBlock(QTensorType type, PartRole role) {
  if (role == PartRole::Codes)
    return SmallVector<int64_t>(type.getRank(), 1);
  if (role != PartRole::Global)
    return llvm::to_vector(type.getBlock());
  SmallVector<int64_t> block(type.getRank(), kAbsentAxis);
  for (int64_t axis : type.getGlobalAxes())
    block[axis] = 1;
  return block;
}

/// `type`'s element types on other axes. `global` is as `getPartBlock` gives
/// it.
static QTensorType withAxes(QTensorType type, ArrayRef<int64_t> shape,
                            ArrayRef<int64_t> block, ArrayRef<int64_t> global) {
  SmallVector<int64_t> globalAxes;
  for (auto [axis, size] : llvm::enumerate(global))
    if (size != kAbsentAxis)
      globalAxes.push_back(static_cast<int64_t>(axis));
  return QTensorType::get(type.getContext(), shape, type.getCodeType(), block,
                          type.getScaleType(), type.getZeroType(),
                          type.getOffsetType(), type.getGlobalType(),
                          globalAxes);
}

bool lowp::haveSameElements(QTensorType lhs, QTensorType rhs) {
  return withAxes(lhs, {}, {}, {}) == withAxes(rhs, {}, {}, {});
}

static std::string showBlock(int64_t block) {
  return block == kWhole ? "*" : std::to_string(block);
}

static bool isCountable(ArrayRef<int64_t> shape) {
  int64_t count = 1;
  return llvm::none_of(shape, [&](int64_t size) {
    return size > 0 &&
           (llvm::MulOverflow(count, size, count) || count >= int64_t{1} << 62);
  });
}

static LogicalResult verifyAxis(Operation *op, int64_t axis, QTensorType type,
                                StringRef label) {
  if (axis >= 0 && axis < type.getRank())
    return success();
  return op->emitOpError() << "axis " << axis
                           << " is outside a qtensor of rank " << type.getRank()
                           << " (" << label << "); axes count from 0";
}

static LogicalResult verifyResultType(Operation *op, QTensorType expected,
                                      StringRef label) {
  Type written = op->getResult(0).getType();
  if (written == expected)
    return success();
  return op->emitOpError() << "result is of type " << written << " (" << label
                           << "); write " << expected;
}

//===----------------------------------------------------------------------===//
// lowp.dim
//===----------------------------------------------------------------------===//

LogicalResult DimOp::verify() {
  return verifyAxis(*this, getAxisAttr().getInt(), getInput().getType(),
                    "dim_c1");
}

OpFoldResult DimOp::fold(FoldAdaptor) {
  int64_t size = getInput().getType().getDimSize(getAxis());
  if (ShapedType::isDynamic(size))
    return {};
  return IntegerAttr::get(getType(), size);
}

//===----------------------------------------------------------------------===//
// lowp.slice
//===----------------------------------------------------------------------===//

void SliceOp::build(OpBuilder &builder, OperationState &state, Value input,
                    ArrayRef<OpFoldResult> offsets,
                    ArrayRef<OpFoldResult> sizes) {
  auto [staticOffsets, dynamicOffsets] = decomposeMixedValues(offsets);
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(sizes);
  build(builder, state,
        cast<QTensorType>(input.getType()).withShape(staticSizes), input,
        dynamicOffsets, dynamicSizes, staticOffsets, staticSizes);
}

SmallVector<OpFoldResult> SliceOp::getMixedOffsets() {
  return getMixedValues(getStaticOffsets(), getOffsets(), getContext());
}

SmallVector<OpFoldResult> SliceOp::getMixedSizes() {
  return getMixedValues(getStaticSizes(), getSizes(), getContext());
}

LogicalResult SliceOp::verify() {
  QTensorType input = getInput().getType();
  auto fitsRank = [&](ArrayRef<int64_t> list, ValueRange dynamic) {
    return std::ssize(list) == input.getRank() &&
           llvm::count_if(list, ShapedType::isDynamic) == std::ssize(dynamic);
  };
  if (!fitsRank(getStaticOffsets(), getOffsets()) ||
      !fitsRank(getStaticSizes(), getSizes()))
    return emitOpError() << "needs " << input.getRank()
                         << " offsets and as many sizes (slice_c1); give one "
                            "of each for every axis";
  auto least = [](int64_t n) { return ShapedType::isDynamic(n) ? 0 : n; };
  for (auto [axis, offset, size, whole, block] :
       llvm::enumerate(getStaticOffsets(), getStaticSizes(), input.getShape(),
                       input.getBlock())) {
    int64_t end = ShapedType::isDynamic(whole) ? INT64_MAX : whole;
    if (least(offset) < 0 || least(size) < 0 ||
        least(size) > end - least(offset))
      return emitOpError() << "takes " << showSize(size) << " elements from "
                           << showSize(offset) << " on, but axis " << axis
                           << " has " << showSize(whole)
                           << " (slice_c2); keep the box inside the input";
    if (block != kWhole && least(offset) % block != 0)
      return emitOpError() << "starts at " << offset << " on axis " << axis
                           << ", inside a block of " << block
                           << " (slice_c3); start at " << offset / block * block
                           << ", or dequantize first";
  }
  if (!isCountable(getStaticSizes()))
    return emitOpError() << "has sizes that multiply to 2^62 or more "
                            "(slice_c2); keep the box inside the input";
  return verifyResultType(*this, input.withShape(getStaticSizes()), "slice_c4");
}

/// The input of `concat` that `slice` cuts out again, if there is one.
static Value findConcatInput(SliceOp slice, ConcatOp concat) {
  SmallVector<int64_t> start(slice.getType().getRank(), 0);
  for (Value input : concat.getInputs()) {
    auto type = cast<QTensorType>(input.getType());
    if (!type.hasStaticShape())
      break;
    if (type == slice.getType() && ArrayRef(start) == slice.getStaticOffsets())
      return input;
    start[concat.getAxis()] += type.getDimSize(concat.getAxis());
  }
  return {};
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (!getOffsets().empty() || !getSizes().empty())
    return {};
  if (getType() == getInput().getType())
    return getInput();
  if (auto concat = getInput().getDefiningOp<ConcatOp>())
    return findConcatInput(*this, concat);
  return {};
}

//===----------------------------------------------------------------------===//
// lowp.transpose
//===----------------------------------------------------------------------===//

QTensorType lowp::inferTransposeType(QTensorType input,
                                     ArrayRef<int64_t> permutation) {
  return withAxes(
      input, applyPermutation(input.getShape(), permutation),
      applyPermutation(input.getBlock(), permutation),
      applyPermutation(getPartBlock(input, PartRole::Global), permutation));
}

void TransposeOp::build(OpBuilder &builder, OperationState &state, Value input,
                        ArrayRef<int64_t> permutation) {
  build(builder, state,
        inferTransposeType(cast<QTensorType>(input.getType()), permutation),
        input, permutation);
}

LogicalResult TransposeOp::verify() {
  QTensorType input = getInput().getType();
  auto axes = llvm::to_vector(llvm::seq(input.getRank()));
  ArrayRef<int64_t> order = getPermutation();
  if (!std::is_permutation(axes.begin(), axes.end(), order.begin(),
                           order.end()))
    return emitOpError() << showShape(order) << " is no order of the "
                         << axes.size()
                         << " axes (transpose_c1); name each once, from 0";
  return verifyResultType(*this, inferTransposeType(input, order),
                          "transpose_c2");
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  auto earlier = getInput().getDefiningOp<TransposeOp>();
  SmallVector<int64_t> order(getPermutation());
  if (earlier)
    order = applyPermutation(earlier.getPermutation(), order);
  Value source = earlier ? earlier.getInput() : getInput();
  if (llvm::is_sorted(order))
    return source;
  if (!earlier)
    return {};
  getInputMutable().assign(source);
  setPermutation(order);
  return getResult();
}

//===----------------------------------------------------------------------===//
// lowp.concat
//===----------------------------------------------------------------------===//

/// `known` has the static sizes of the result and of the earlier inputs.
static LogicalResult verifyConcatInput(ConcatOp op, size_t index,
                                       MutableArrayRef<int64_t> known) {
  QTensorType result = op.getType();
  auto input = cast<QTensorType>(op.getInputs()[index].getType());
  auto emitError = [&] {
    return std::move(op.emitOpError() << "input " << index << " has ");
  };
  if (input.getRank() != result.getRank() || !haveSameElements(input, result))
    return emitError() << "another rank or other element types than the result "
                          "(concat_c2); join qtensors of one format";
  for (auto [axis, size, block, resultSize, resultBlock] : llvm::enumerate(
           input.getShape(), input.getBlock(), known, result.getBlock())) {
    bool joined = axis == op.getAxis();
    if (!joined && failed(verifyCompatibleDims({size, resultSize})))
      return emitError() << "size " << size << " on axis " << axis
                         << ", where the result has " << resultSize
                         << " (concat_c3); only the joined axis may differ";
    if (ShapedType::isStatic(size))
      resultSize = size;
    if (block != kWhole && (resultBlock == kWhole || block % resultBlock != 0))
      return emitError() << "block size " << block << " on axis " << axis
                         << ", where the result has " << showBlock(resultBlock)
                         << " (concat_c4); give the result a divisor of "
                         << block;
    if (joined && index + 1 < op.getInputs().size() &&
        ShapedType::isStatic(size) && size % resultBlock != 0)
      return emitError() << "size " << size << " on axis " << axis
                         << ", which ends inside a block of " << resultBlock
                         << " (concat_c4); give the result the block size "
                         << std::gcd(size, resultBlock);
  }
  for (int64_t axis : input.getGlobalAxes())
    if (!llvm::is_contained(result.getGlobalAxes(), axis))
      return emitError() << "global scales along axis " << axis
                         << " (concat_c5); add it to the result's global_axes";
  return success();
}

LogicalResult ConcatOp::verify() {
  QTensorType result = getType();
  int64_t axis = getAxisAttr().getInt();
  if (getInputs().empty())
    return emitOpError() << "has no input (concat_c1); give at least one";
  if (failed(verifyAxis(*this, axis, result, "concat_c1")))
    return failure();
  if (result.getBlock()[axis] == kWhole)
    return emitOpError() << "result has one block along axis " << axis
                         << ", but the inputs' scales may differ (concat_c4); "
                            "give it a block size, such as 1";
  if (result.getGlobalType() &&
      !llvm::is_contained(result.getGlobalAxes(), axis))
    return emitOpError() << "result has one global scale along axis " << axis
                         << ", but the inputs' may differ (concat_c5); add "
                         << axis
                         << " to its global_axes, with a block size of 1";
  int64_t total = 0;
  bool known = true;
  SmallVector<int64_t> sizes(result.getShape());
  for (auto [index, type] : llvm::enumerate(getInputs().getTypes())) {
    if (failed(verifyConcatInput(*this, index, sizes)))
      return failure();
    int64_t size = getTensorShape(type)[axis];
    known &= ShapedType::isStatic(size);
    total = std::min(total + std::max<int64_t>(size, 0), int64_t{1} << 62);
  }
  int64_t written = result.getDimSize(axis);
  if (ShapedType::isStatic(written) &&
      (known ? written != total : written < total))
    return emitOpError() << "result has size " << written << " on axis " << axis
                         << ", but the inputs' sizes add up to "
                         << (known ? "" : "at least ") << total
                         << " (concat_c3); give it their sum";
  return success();
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  if (getInputs().size() == 1 && getInputs().front().getType() == getType())
    return getInputs().front();
  return {};
}

//===----------------------------------------------------------------------===//
// lowp.gather
//===----------------------------------------------------------------------===//

/// `list` with `entries` in place of its entry at `axis`.
static SmallVector<int64_t> spliceAxis(ArrayRef<int64_t> list, int64_t axis,
                                       ArrayRef<int64_t> entries) {
  SmallVector<int64_t> result(list);
  result.insert(result.erase(result.begin() + axis), entries.begin(),
                entries.end());
  return result;
}

QTensorType lowp::inferGatherType(QTensorType input, int64_t axis,
                                  ArrayRef<int64_t> indicesShape) {
  auto spread = [&](PartRole role) {
    SmallVector<int64_t> block = getPartBlock(input, role);
    return spliceAxis(block, axis,
                      SmallVector<int64_t>(indicesShape.size(), block[axis]));
  };
  return withAxes(input, spliceAxis(input.getShape(), axis, indicesShape),
                  spread(PartRole::Scale), spread(PartRole::Global));
}

void GatherOp::build(OpBuilder &builder, OperationState &state, Value input,
                     Value indices, int64_t axis) {
  build(builder, state,
        inferGatherType(cast<QTensorType>(input.getType()), axis,
                        getTensorShape(indices.getType())),
        input, indices, builder.getI64IntegerAttr(axis));
}

LogicalResult GatherOp::verify() {
  QTensorType input = getInput().getType();
  RankedTensorType indices = getIndices().getType();
  int64_t axis = getAxisAttr().getInt();
  if (failed(verifyAxis(*this, axis, input, "gather_c1")))
    return failure();
  SmallVector<int64_t> shape =
      spliceAxis(input.getShape(), axis, indices.getShape());
  if (std::ssize(shape) > kMaxRank || !isCountable(shape))
    return emitOpError() << "gives the shape " << showShape(shape)
                         << ", past the limits of " << kMaxRank
                         << " axes and 2^62 elements (gather_c1); use fewer "
                            "indices, or fewer axes of them";
  Type element = indices.getElementType();
  if (!isIndexElement(element))
    return emitOpError() << "indices are of type " << element
                         << " (gather_c2); use i32 or i64";
  int64_t block = input.getBlock()[axis];
  if (block != 1 && block != kWhole)
    return emitOpError() << "would break up the blocks of " << block
                         << " along axis " << axis
                         << " (gather_c3); reshape that axis into blocks and "
                            "gather whole ones, or dequantize first";
  return verifyResultType(
      *this, inferGatherType(input, axis, indices.getShape()), "gather_c4");
}
