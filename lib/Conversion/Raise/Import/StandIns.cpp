//===- StandIns.cpp - Parsers for the dialects of front ends --------------===//

#include "lowp/Conversion/Raise.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;

/// `ins(%a, %b : A, B)`.
static ParseResult parseOperandGroup(OpAsmParser &parser, StringRef keyword,
                                     OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  SMLoc start = parser.getCurrentLocation();
  return failure(
      parser.parseKeyword(keyword) || parser.parseLParen() ||
      parser.parseOperandList(operands) || parser.parseColonTypeList(types) ||
      parser.parseRParen() ||
      parser.resolveOperands(operands, types, start, state.operands));
}

static ParseResult parseTorchOp(OpAsmParser &parser, OperationState &state) {
  if (state.name.getStringRef() != "tm_tensor.attention")
    return parser.emitError(parser.getNameLoc())
           << "has no kernel, as of this dialect only attention has. In place "
              "of a scatter, grow a cache with torch.cat or write to it with "
              "torch.where";
  return failure(parser.parseOptionalAttrDict(state.attributes) ||
                 parseOperandGroup(parser, "ins", state) ||
                 parseOperandGroup(parser, "outs", state) ||
                 parser.parseArrowTypeList(state.types));
}

/// Reads the text as that of `Op`, whose syntax is the same.
template <typename Op>
static ParseResult parseAs(OpAsmParser &parser, OperationState &state) {
  parser.getContext()->loadDialect<func::FuncDialect>();
  state.name = OperationName(Op::getOperationName(), parser.getContext());
  return Op::parse(parser, state);
}

namespace {
struct TorchStandIn : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchStandIn)

  static constexpr StringLiteral getDialectNamespace() { return "tm_tensor"; }
  explicit TorchStandIn(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TorchStandIn>()) {
    allowUnknownOperations();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseTorchOp);
  }
};

struct IreeStandIn : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IreeStandIn)

  static constexpr StringLiteral getDialectNamespace() { return "util"; }
  explicit IreeStandIn(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<IreeStandIn>()) {}

  std::optional<ParseOpHook>
  getParseOperationHook(StringRef name) const override {
    if (name == "util.func")
      return ParseOpHook(parseAs<func::FuncOp>);
    if (name == "util.call")
      return ParseOpHook(parseAs<func::CallOp>);
    if (name == "util.return")
      return ParseOpHook(parseAs<func::ReturnOp>);
    return std::nullopt;
  }
};
} // namespace

void lowp::registerFrontEndStandIns(DialectRegistry &registry) {
  registry.insert<TorchStandIn, IreeStandIn>();
}
