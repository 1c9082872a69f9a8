//===- LowpDialect.h - The lowp dialect, its type and its ops ---*- C++ -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_LOWPDIALECT_H
#define LOWP_DIALECT_LOWP_IR_LOWPDIALECT_H

#include "lowp/Dialect/Lowp/IR/Equation.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace lowp {

/// The highest rank of a qtensor, and of an einsum's operands and result.
inline constexpr int64_t kMaxRank = 8;

enum class PartRole : uint8_t { Codes, Scale, Zero, Offset, Global };

/// "codes", "scale", "zero", "offset" or "global".
llvm::StringRef stringifyPartRole(PartRole role);

/// One of the plain tensors that a qtensor consists of.
struct Part {
  PartRole role;
  mlir::RankedTensorType type;
};

/// Whether `type` is i4, ui4, i8 or ui8.
bool isCodeType(mlir::Type type);

/// Whether `type` is f16, bf16 or f32.
bool isScaleType(mlir::Type type);

/// Whether `type` is f8E4M3FN, f8E5M2, f8E4M3FNUZ, f8E5M2FNUZ, f6E2M3FN,
/// f6E3M2FN or f4E2M1FN. These can be codes too.
bool isNarrowFloat(mlir::Type type);

/// Whether `type` is f8E8M0FNU or f8E4M3FN. These can be scales too.
bool isNarrowScale(mlir::Type type);

/// The least and greatest value of an integer code type. Signless types are
/// signed.
struct CodeRange {
  int64_t min;
  int64_t max;
};
CodeRange getCodeRange(mlir::Type codeType);

/// The sizes of a ranked tensor type or a qtensor type.
llvm::ArrayRef<int64_t> getTensorShape(mlir::Type type);

/// The code type of a qtensor type, or the element type of any other.
mlir::Type getStoredElement(mlir::Type type);

/// An operand or a result, with a letter of its op's description for each axis.
struct LabelledValue {
  llvm::StringRef name;
  mlir::Value value;
  std::string labels;

  /// Whether it is a qtensor with several blocks along any of these axes.
  bool scalesVaryAlong(llvm::StringRef axes) const;
};

/// The result that `lowp.inplace` ties an argument of a function to.
std::optional<unsigned> getInPlaceResult(mlir::Operation *function,
                                         unsigned argument);

} // namespace lowp

#include "lowp/Dialect/Lowp/IR/LowpDialect.h.inc"
#include "lowp/Dialect/Lowp/IR/LowpEnums.h.inc"

namespace lowp {
/// Whether `rule` is floor, ceil, even or rceil.
bool isPowerOfTwoRule(Rule rule);

/// The labels of all axes but the last, of queries and of keys that are not in
/// pages.
std::pair<std::string, std::string>
getTokenLabels(std::optional<TokenLayout> layout);
} // namespace lowp

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpTypes.h.inc"

#define GET_OP_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpOps.h.inc"

#endif // LOWP_DIALECT_LOWP_IR_LOWPDIALECT_H
