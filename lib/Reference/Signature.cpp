//===- Signature.cpp - A function's inputs and outputs, as flat lists -----===//

#include "lowp/Reference/Signature.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;
using llvm::createStringError;
using llvm::Expected;
using llvm::formatv;

std::string Slot::describe(StringRef noun) const {
  std::string whole = noun.str() + " " + std::to_string(owner);
  return role ? "the " + stringifyPartRole(*role).str() + " of " + whole
              : whole;
}

Expected<SmallVector<Slot>> reference::flatten(TypeRange types) {
  SmallVector<Slot> slots;
  for (unsigned owner = 0; owner < types.size(); ++owner) {
    Type type = types[owner];
    if (auto quantized = dyn_cast<QTensorType>(type))
      for (const Part &part : quantized.getParts())
        slots.push_back({owner, part.role, part.type});
    else if (auto tensor = dyn_cast<RankedTensorType>(type))
      slots.push_back({owner, std::nullopt, tensor});
    else if (type.isIntOrIndexOrFloat())
      slots.push_back({owner, std::nullopt, RankedTensorType::get({}, type)});
    else
      return createStringError(
          formatv("the type {0} cannot be an input or an output; use a ranked "
                  "tensor, a qtensor or a scalar",
                  type));
  }
  return slots;
}

SmallVector<std::optional<size_t>>
reference::findTiedSlots(func::FuncOp function) {
  SmallVector<Slot> arguments =
      llvm::cantFail(flatten(function.getArgumentTypes()));
  SmallVector<Slot> results =
      llvm::cantFail(flatten(function.getResultTypes()));
  SmallVector<std::optional<size_t>> ties(results.size());
  for (auto [index, argument] : llvm::enumerate(arguments))
    if (std::optional<unsigned> owner =
            getInPlaceResult(function, argument.owner))
      for (auto [result, tie] : llvm::zip_equal(results, ties))
        if (result.owner == owner && result.role == argument.role)
          tie = index;
  return ties;
}

static ArrayRef<int64_t> getShapeOrNone(Type type) {
  return isa<QTensorType, RankedTensorType>(type) ? getTensorShape(type)
                                                  : ArrayRef<int64_t>();
}

size_t reference::countDynamicSizes(TypeRange types) {
  size_t dynamic = 0;
  for (const Type type : types)
    dynamic += llvm::count_if(getShapeOrNone(type), ShapedType::isDynamic);
  return dynamic;
}

Expected<SmallVector<Type>> reference::withSizes(TypeRange types,
                                                 ArrayRef<int64_t> sizes) {
  const size_t dynamic = countDynamicSizes(types);
  if (sizes.size() != dynamic && (sizes.size() != 1 || dynamic == 0))
    return createStringError("has " + Twine(sizes.size()) +
                             " values, but the arguments have " +
                             Twine(dynamic) + " dynamic sizes");
  SmallVector<Type> sized;
  size_t next = 0;
  for (Type type : types) {
    SmallVector<int64_t> shape(getShapeOrNone(type));
    for (int64_t &size : shape)
      if (ShapedType::isDynamic(size))
        size = sizes[next++ % sizes.size()];
    if (auto quantized = dyn_cast<QTensorType>(type))
      type = quantized.withShape(shape);
    else if (auto tensor = dyn_cast<RankedTensorType>(type))
      type = tensor.clone(shape);
    sized.push_back(type);
  }
  return sized;
}

void reference::appendResults(func::FuncOp function, ValueRange values) {
  function.front().getTerminator()->insertOperands(function.getNumResults(),
                                                   values);
  for (const Type type : values.getTypes())
    std::ignore = function.insertResult(function.getNumResults(), type, {});
}
