//===- Tensors.cpp - Tensors defined element by element -------------------===//

#include "Tensors.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace lowp::to_linalg {

Scalars sizesOf(Builder &b, Value tensor) {
  Scalars sizes;
  for (auto [axis, size] : llvm::enumerate(getTensorShape(tensor.getType())))
    sizes.push_back(ShapedType::isDynamic(size)
                        ? Scalar(b, b.createOrFold<tensor::DimOp>(tensor, axis))
                        : Scalar::index(b, size));
  return sizes;
}

Value emptyTensor(Builder &b, Type type, ArrayRef<Scalar> sizes) {
  SmallVector<Value> dynamic;
  for (auto [size, value] : llvm::zip_equal(getTensorShape(type), sizes))
    if (ShapedType::isDynamic(size))
      dynamic.push_back(value);
  return tensor::EmptyOp::create(b, type, dynamic);
}

Value filledTensor(Type type, ArrayRef<Scalar> sizes, Scalar element) {
  Builder &b = element.builder();
  return linalg::FillOp::create(b, Value(element), emptyTensor(b, type, sizes))
      .getResult(0);
}

RankedTensorType withElements(Type tensor, Type element) {
  return RankedTensorType::get(getTensorShape(tensor), element);
}

RankedTensorType dynamicType(size_t rank, Type element) {
  return RankedTensorType::get(SmallVector<int64_t>(rank, ShapedType::kDynamic),
                               element);
}

Scalar elementAt(Builder &b, Value tensor, ArrayRef<Scalar> indices) {
  return {b, tensor::ExtractOp::create(b, tensor,
                                       llvm::to_vector_of<Value>(indices))};
}

Scalars loopIndices(Builder &b, int64_t count) {
  Scalars indices;
  for (int64_t loop = 0; loop < count; ++loop)
    indices.emplace_back(b, linalg::IndexOp::create(b, loop));
  return indices;
}

Scalar rowMajorPosition(Builder &b, ArrayRef<Scalar> indices,
                        ArrayRef<Scalar> sizes) {
  Scalar position = Scalar::index(b, 0);
  for (auto [index, size] : llvm::zip_equal(indices, sizes))
    position = position * size + index;
  return position;
}

ValueRange buildGeneric(Builder &b, ValueRange inputs, ValueRange outputs,
                        ArrayRef<AffineMap> maps, ElementFunction body) {
  SmallVector<utils::IteratorType> loops;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    loops.push_back(maps.back().isFunctionOfDim(loop)
                        ? utils::IteratorType::parallel
                        : utils::IteratorType::reduction);
  // The builder that the callback is given is `b` itself.
  auto buildBody = [&](OpBuilder &, Location, ValueRange arguments) {
    Scalars elements;
    for (Value argument : arguments)
      elements.emplace_back(b, argument);
    linalg::YieldOp::create(b, llvm::to_vector_of<Value>(body(elements)));
  };
  return linalg::GenericOp::create(b, outputs.getTypes(), inputs, outputs, maps,
                                   loops, buildBody)
      .getResults();
}

ValueRange tabulate(Builder &b, TypeRange types, ArrayRef<Scalar> sizes,
                    ValueRange inputs, ElementFunction body) {
  AffineMap identity = b.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineMap> maps;
  for (Type type : inputs.getTypes())
    maps.push_back(isa<TensorType>(type) ? identity : identity.getSubMap({}));
  maps.append(types.size(), identity);
  SmallVector<Value> outputs = llvm::map_to_vector(
      types, [&](Type type) { return emptyTensor(b, type, sizes); });
  return buildGeneric(b, inputs, outputs, maps, body);
}

void require(Scalar condition, const Twine &message) {
  if (matchPattern(Value(condition), m_One()))
    return;
  Builder &b = condition.builder();
  std::string place;
  if (auto at = b.getLoc()->findInstanceOf<FileLineColLoc>())
    place = llvm::formatv("{0}:{1}:{2}: ", at.getFilename().getValue(),
                          at.getLine(), at.getColumn());
  cf::AssertOp::create(b, condition, (place + "error: " + message).str());
}

Parts::Parts(QTensorType type, ValueRange values) : type(type) {
  for (auto [part, value] : llvm::zip_equal(type.getParts(), values))
    (*this)[part.role] = value;
}

Parts Parts::of(Builder &b, Value qtensor) {
  SmallVector<Value> values;
  b.createOrFold<DisassembleOp>(values, qtensor);
  return {cast<QTensorType>(qtensor.getType()), values};
}

Value &Parts::operator[](PartRole role) {
  return values[llvm::to_underlying(role)];
}

Value Parts::assemble(Builder &b) {
  SmallVector<Value> operands;
  for (const Part &part : type.getParts())
    operands.push_back((*this)[part.role]);
  return AssembleOp::create(b, type, operands);
}

Scalars Parts::partSizes(PartRole role, ArrayRef<Scalar> sizes) const {
  if (role == PartRole::Codes || role == PartRole::Global)
    return partIndices(role, sizes);
  Scalars counts;
  for (auto [size, block] : llvm::zip_equal(sizes, type.getBlock()))
    counts.push_back(block == QTensorType::kWholeAxis
                         ? size.like(1)
                         : (size + (block - 1)) / block);
  return counts;
}

Scalars Parts::partIndices(PartRole role, ArrayRef<Scalar> indices) const {
  if (role == PartRole::Codes)
    return Scalars(indices);
  Scalars result;
  if (role == PartRole::Global) {
    for (int64_t axis : type.getGlobalAxes())
      result.push_back(indices[axis]);
    return result;
  }
  for (auto [index, block] : llvm::zip_equal(indices, type.getBlock()))
    result.push_back(block == QTensorType::kWholeAxis ? index.like(0)
                                                      : index / block);
  return result;
}

Scalar Parts::read(Builder &b, PartRole role, ArrayRef<Scalar> indices) {
  if (!(*this)[role])
    return {};
  return elementAt(b, (*this)[role], partIndices(role, indices))
      .to(b.getF32Type());
}

void Parts::requireSizes(Builder &b, ArrayRef<Scalar> sizes) {
  for (const Part &part : type.getParts()) {
    Value value = (*this)[part.role];
    if (!value || part.role == PartRole::Codes)
      continue;
    for (auto [axis, actual, expected] :
         llvm::enumerate(sizesOf(b, value), partSizes(part.role, sizes)))
      require(actual.equals(expected),
              "the size of the " + stringifyPartRole(part.role) +
                  " along its axis " + Twine(axis) +
                  " does not fit the qtensor's shape and blocks");
  }
}

Value codesOrTensor(Builder &b, Value value) {
  return isa<QTensorType>(value.getType())
             ? Parts::of(b, value)[PartRole::Codes]
             : value;
}

} // namespace lowp::to_linalg
