//===- LowpDialect.cpp - The dialect and its discardable attributes -------===//

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace lowp;

#include "lowp/Dialect/Lowp/IR/LowpDialect.cpp.inc"

namespace {
struct LowpInliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void LowpDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "lowp/Dialect/Lowp/IR/LowpOps.cpp.inc"
      >();
  registerTypes();
  registerBytecode();
  addInterfaces<LowpInliner>();
}

Operation *LowpDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

LogicalResult LowpDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attribute) {
  if (attribute.getName() == kWeightAttrName ||
      attribute.getName() == kInPlaceAttrName)
    return op->emitOpError() << "has '" << attribute.getName().getValue()
                             << "', which belongs on a "
                                "function argument, after its type";
  if (attribute.getName() == kDerivedWeightsAttrName &&
      (!isa<FunctionOpInterface>(op) || !isa<UnitAttr>(attribute.getValue())))
    return op->emitOpError()
           << "has 'lowp.derived_weights', which belongs on a function and "
              "takes no value";
  // Later stages annotate their own ops, and verify those annotations.
  if (op->getDialect() != this || (isa<EinsumOp, GroupedEinsumOp>(op) &&
                                   attribute.getName() == kScheduleAttrName))
    return success();
  return op->emitOpError() << "does not take the attribute '"
                           << attribute.getName().getValue()
                           << "'; only 'lowp.einsum' and 'lowp.grouped_einsum' "
                              "take one, 'lowp.schedule'";
}

std::optional<unsigned> lowp::getInPlaceResult(Operation *function,
                                               unsigned argument) {
  auto index =
      cast<FunctionOpInterface>(function).getArgAttrOfType<IntegerAttr>(
          argument, LowpDialect::kInPlaceAttrName);
  if (!index)
    return std::nullopt;
  return index.getValue().getLimitedValue(UINT_MAX);
}

static LogicalResult verifyTie(FunctionOpInterface function, unsigned index,
                               function_ref<InFlightDiagnostic()> emitError) {
  std::optional<unsigned> result = getInPlaceResult(function, index);
  if (!result || *result >= function.getNumResults())
    return emitError() << "needs the number of one of the function's "
                       << function.getNumResults()
                       << " results in 'lowp.inplace', counted from 0";
  if (Type type = function.getResultTypes()[*result];
      type != function.getArgumentTypes()[index])
    return emitError() << "is tied to result " << *result << ", a " << type
                       << "; give them one type";
  if (function.getArgAttr(index, LowpDialect::kWeightAttrName))
    return emitError() << "has both 'lowp.inplace' and 'lowp.weight', but a "
                          "weight never changes; drop one";
  for (unsigned other = 0; other < index; ++other)
    if (getInPlaceResult(function, other) == result)
      return emitError() << "is tied to result " << *result << ", as argument "
                         << other << " is; drop one";
  return success();
}

LogicalResult LowpDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned index,
                                                    NamedAttribute attribute) {
  auto emitError = [&] {
    return mlir::emitError(op->getLoc()) << "argument " << index << " ";
  };
  StringRef name = attribute.getName();
  bool isWeight = name == kWeightAttrName;
  if (!isWeight && name != kInPlaceAttrName)
    return emitError()
           << "has the unknown attribute '" << name
           << "'; an argument takes only 'lowp.weight' or 'lowp.inplace'";
  if (isWeight && !isa<UnitAttr>(attribute.getValue()))
    return emitError() << "gives 'lowp.weight' a value; write {lowp.weight}, "
                          "or leave it out";
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return emitError() << "has '" << name << "' but is not a function's";
  Type type = function.getArgumentTypes()[index];
  // Upstream's lowerings keep the attributes of arguments.
  if (isa<MemRefType>(type) || op->getName().getDialectNamespace() == "llvm")
    return success();
  if (!isa<RankedTensorType, QTensorType>(type))
    return emitError() << "has '" << name << "' but is of type " << type
                       << "; only a ranked tensor or a qtensor can be "
                       << (isWeight ? "a weight" : "updated");
  return isWeight ? success() : verifyTie(function, index, emitError);
}

LogicalResult LowpDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned index, NamedAttribute attribute) {
  return emitError(op->getLoc())
         << "result " << index << " has '" << attribute.getName().getValue()
         << "', but a result takes no lowp attribute";
}
