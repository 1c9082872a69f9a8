//===- Generics.cpp - Writing linalg.generic ops tersely ------------------===//

#include "Generics.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace lowp::raising {

static Value buildLoops(Builder &b, Value init, ValueRange inputs,
                        ArrayRef<AffineMap> maps, Combine body) {
  SmallVector<utils::IteratorType> kinds(maps.back().getNumResults(),
                                         utils::IteratorType::parallel);
  kinds.resize(maps.back().getNumDims(), utils::IteratorType::reduction);
  // A builder of its own leaves `b` where it is.
  Builder outer = b;
  return linalg::GenericOp::create(
             outer, init.getType(), inputs, init, maps, kinds,
             [&](OpBuilder &builder, Location loc, ValueRange elements) {
               Builder inner(loc, builder);
               linalg::YieldOp::create(inner, body(inner, elements));
             })
      .getResult(0);
}

Value buildEmptyLike(Builder &b, Value like, Type element) {
  return tensor::EmptyOp::create(b, tensor::getMixedSizes(b, b.getLoc(), like),
                                 element);
}

Value tabulate(Builder &b, Value init, ValueRange inputs,
               ArrayRef<AffineMap> maps, Combine body) {
  SmallVector<AffineMap> all(maps);
  all.push_back(
      b.getMultiDimIdentityMap(cast<ShapedType>(init.getType()).getRank()));
  return buildLoops(b, init, inputs, all,
                    [&](Builder &inner, ValueRange elements) {
                      return body(inner, elements.drop_back());
                    });
}

Value mapElements(Builder &b, ValueRange inputs, Type element, Combine body) {
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, b.getLoc(), inputs.front());
  SmallVector<AffineMap> maps(inputs.size(),
                              b.getMultiDimIdentityMap(sizes.size()));
  Value empty =
      castTo(b, tensor::EmptyOp::create(b, sizes, element),
             cast<ShapedType>(inputs.front().getType()).clone(element));
  return tabulate(b, empty, inputs, maps, body);
}

Value reduceRows(Builder &b, Value input, TypedAttr init, Combine body) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), input);
  AffineMap all = b.getMultiDimIdentityMap(sizes.size());
  sizes.pop_back();
  Value empty = tensor::EmptyOp::create(b, sizes, init.getType());
  Value start = arith::ConstantOp::create(b, init);
  return buildLoops(b, linalg::FillOp::create(b, start, empty).getResult(0),
                    input, {all, all.dropResult(std::ssize(sizes))}, body);
}

Value buildRowMaxima(Builder &b, Value input) {
  return reduceRows(b, input,
                    b.getFloatAttr(getElementTypeOrSelf(input), kMinusInfinity),
                    [](Builder &inner, ValueRange x) {
                      return arith::MaximumFOp::create(inner, x[0], x[1]);
                    });
}

SmallVector<Value> loopIndices(Builder &b, int64_t count) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t loop) -> Value {
    return linalg::IndexOp::create(b, loop);
  });
}

Value buildNumber(Builder &b, Type type, double number) {
  return arith::ConstantOp::create(
      b, isa<FloatType>(type)
             ? TypedAttr(b.getFloatAttr(type, number))
             : TypedAttr(b.getIntegerAttr(type, static_cast<int64_t>(number))));
}

Value convertFloat(Builder &b, Value value, Type type) {
  if (value.getType() == type)
    return value;
  unsigned from = value.getType().getIntOrFloatBitWidth();
  if (from < type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(b, type, value);
  if (from == type.getIntOrFloatBitWidth())
    value = arith::ExtFOp::create(b, b.getF32Type(), value);
  return arith::TruncFOp::create(b, type, value);
}

Value bitcastElements(Builder &b, Value tensor, Type element) {
  if (!tensor || getElementTypeOrSelf(tensor) == element)
    return tensor;
  return b.createOrFold<tensor::BitcastOp>(
      cast<ShapedType>(tensor.getType()).clone(element), tensor);
}

Value buildAssemble(Builder &b, QTensorType type, ValueRange parts) {
  SmallVector<Value> cast;
  for (auto [part, expected] : llvm::zip_equal(parts, type.getPartTypes()))
    cast.push_back(castTo(b, part, expected));
  return AssembleOp::create(b, type, cast);
}

Value copySlice(Builder &b, Value value, IRMapping &copies,
                function_ref<bool(Operation *)> isCopied) {
  SmallVector<std::pair<Operation *, bool>> pending;
  auto want = [&](Value wanted) {
    if (Operation *op = wanted.getDefiningOp();
        op && !copies.contains(wanted) && isCopied(op))
      pending.emplace_back(op, false);
  };
  want(value);
  while (!pending.empty()) {
    auto [op, isReady] = pending.pop_back_val();
    if (copies.contains(op->getResult(0)))
      continue;
    if (isReady) {
      b.clone(*op, copies);
      continue;
    }
    pending.emplace_back(op, true);
    llvm::for_each(op->getOperands(), want);
  }
  return copies.lookupOrDefault(value);
}

void replaceValue(Builder &b, Value old, Value value) {
  old.replaceAllUsesWith(castTo(b, value, old.getType()));
}

} // namespace lowp::raising
