//===- Signature.cpp - A function's type, as C sees it --------------------===//

#include "Signature.h"

#include "lowp/Reference/Signature.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::capi;

static_assert(QTensorType::kWholeAxis == LOWP_WHOLE_AXIS);

static int64_t getElementBits(Type type) {
  if (type.isIndex())
    return 64;
  const unsigned width = type.getIntOrFloatBitWidth();
  return width == 1 ? 8 : width < 8 ? width : llvm::PowerOf2Ceil(width);
}

LowpStatus ValueList::describe(TypeRange types,
                               function_ref<bool(unsigned)> isWeight, Log log) {
  llvm::Expected<SmallVector<reference::Slot>> slots =
      reference::flatten(types);
  if (!slots)
    return log.refuse(slots.takeError());
  auto spell = [&](Type type) {
    return saveText(memory, llvm::formatv("{0}", type));
  };
  for (const Type type : types) {
    LowpValue &value = values.emplace_back(LowpValue{spell(type)});
    if (auto quantized = dyn_cast<QTensorType>(type)) {
      value.block = quantized.getBlock().copy(memory).data();
      value.globalAxisCount = quantized.getGlobalAxes().size();
      value.globalAxes = quantized.getGlobalAxes().copy(memory).data();
    }
  }

  parts.reserve(slots->size()); // The values point into it.
  for (const reference::Slot &slot : *slots) {
    const Type element = slot.type.getElementType();
    if (auto empty = reference::Tensor::create(element, {0}); !empty)
      return log.refuse(empty.takeError());
    Sizes sizes(slot.type.getShape());
    llvm::replace(sizes, ShapedType::kDynamic, int64_t{LOWP_DYNAMIC});
    parts.push_back(
        {spell(element),
         slot.role ? saveText(memory, stringifyPartRole(*slot.role)) : "tensor",
         slot.owner, isWeight(slot.owner) ? LOWP_USE_WEIGHT : LOWP_USE_PLAIN,
         getElementBits(element), slot.type.getRank(),
         ArrayRef(sizes).copy(memory).data()});
    if (values[slot.owner].partCount++ == 0)
      values[slot.owner].parts = &parts.back();
  }
  return LOWP_OK;
}

LowpStatus Signature::describe(func::FuncOp function, Log log) {
  name = function.getName();
  auto isWeight = [&](unsigned position) {
    return function.getArgAttr(position, LowpDialect::kWeightAttrName) !=
           nullptr;
  };
  LOWP_TRY(arguments.describe(function.getArgumentTypes(), isWeight, log));
  LOWP_TRY(results.describe(
      function.getResultTypes(), [](unsigned) { return false; }, log));
  ties = reference::findTiedSlots(function);
  return LOWP_OK;
}

LowpStatus Signature::bind(LowpUse use, int64_t count, const LowpArray *given,
                           SmallVectorImpl<Array> &arrays, Log log) const {
  if (count != std::ssize(arguments.parts) || (count > 0 && !given))
    return log.refuse("@" + name + " has " + Twine(arguments.parts.size()) +
                      " argument parts, but the call gives " +
                      Twine(given ? count : 0));
  arrays.resize(count);
  for (auto [index, part, array] : llvm::enumerate(arguments.parts, arrays)) {
    if (part.use != use)
      continue;
    const bool isWhole = StringRef(part.role) == "tensor";
    const auto what = llvm::formatv(
        "{0}{1}{2}argument {3}", isWhole ? "" : "the ",
        isWhole ? "" : part.role, isWhole ? "" : " of ", part.owner);
    LOWP_TRY(Array::wrap(given + index, part.bits, what, array, log));
    Sizes wanted(ArrayRef(part.sizes, part.rank));
    llvm::replace(wanted, int64_t{LOWP_DYNAMIC}, ShapedType::kDynamic);
    if (failed(verifyCompatibleShape(array.sizes, wanted)))
      return log.refuse(what + " has the shape " +
                        reference::formatList(array.sizes) +
                        ", but its type has " + reference::formatList(wanted));
  }
  return LOWP_OK;
}

Extension capi::getExtension(const LowpPart &part) {
  const StringRef type = part.type;
  return type.starts_with("i") || type.starts_with("si") ? Extension::Sign
                                                         : Extension::Zero;
}
