//===- Shared.h - Syntax and checks that several ops have -------*- C++ -*-===//

#ifndef LOWP_LIB_DIALECT_LOWP_IR_SHARED_H
#define LOWP_LIB_DIALECT_LOWP_IR_SHARED_H

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

namespace lowp {

/// Parses `fast` or `exact`.
mlir::ParseResult parseAccumulateName(mlir::OpAsmParser &parser,
                                      AccumulateAttr &accumulate);

/// Whether `type` is i32 or i64.
inline bool isIndexElement(mlir::Type type) {
  return type.isSignlessInteger(32) || type.isSignlessInteger(64);
}

/// Whether each part of both has the same element type.
bool haveSameElements(QTensorType lhs, QTensorType rhs);

/// Refuses the elements of `term` unless `holds`. `label` names the constraint,
/// and `choices` the types that meet it.
inline mlir::LogicalResult requireElement(mlir::Operation *op,
                                          const LabelledValue &term, bool holds,
                                          llvm::StringRef label,
                                          llvm::StringRef choices) {
  if (holds)
    return mlir::success();
  return op->emitOpError() << term.name << " has elements of type "
                           << getStoredElement(term.value.getType()) << " ("
                           << label << "); use " << choices;
}

/// Checks that an einsum takes each of `types`. `label` names the constraint.
mlir::LogicalResult verifyEinsumOperands(mlir::TypeRange types,
                                         llvm::StringRef label,
                                         Equation::ErrorEmitter emitError);

/// Checks constraints C5 to C7 of `lowp.quantize`, for `op`.
mlir::LogicalResult verifyRuleFits(mlir::Operation *op, QTensorType type,
                                   Rule rule);

} // namespace lowp

#endif // LOWP_LIB_DIALECT_LOWP_IR_SHARED_H
