//===- LowpOps.cpp - Verifiers and folds ----------------------------------===//

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp;

static ParseResult parseRuleName(OpAsmParser &parser, RuleAttr &rule) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  std::optional<Rule> value = symbolizeRule(name);
  if (!value)
    return parser.emitError(loc)
           << "rule '" << name << "' is not supported; use absmax or minmax";
  rule = RuleAttr::get(parser.getContext(), *value);
  return success();
}

static void printRuleName(OpAsmPrinter &printer, Operation *, RuleAttr rule) {
  printer << stringifyRule(rule.getValue());
}

#define GET_OP_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpOps.cpp.inc"

static std::string showSize(int64_t size) {
  return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
}

static std::string showShape(ArrayRef<int64_t> shape) {
  return "[" + llvm::join(llvm::map_range(shape, showSize), ", ") + "]";
}

/// Checks that `actual` is the type of `part`, and says where it differs.
static LogicalResult verifyPartType(Operation *op, QTensorType whole, Part part,
                                    Type actual, StringRef label) {
  if (actual == part.type)
    return success();
  auto given = cast<RankedTensorType>(actual);
  InFlightDiagnostic error = op->emitOpError() << stringifyPartRole(part.role);
  if (part.role != PartRole::Codes && given.getRank() == whole.getRank() &&
      given.getShape() != part.type.getShape()) {
    unsigned axis = 0;
    while (given.getDimSize(axis) == part.type.getDimSize(axis))
      ++axis;
    int64_t block = whole.getBlock()[axis];
    error << " has " << showSize(given.getDimSize(axis))
          << " entries in dimension " << axis << ", but "
          << showSize(whole.getDimSize(axis)) << " elements in "
          << (block == QTensorType::kWholeAxis ? "one block"
                                               : "blocks of " + showSize(block))
          << " need " << showSize(part.type.getDimSize(axis));
  } else {
    error << " has type " << actual << ", but the qtensor needs " << part.type;
  }
  error << " (" << label << ")";
  error.attachNote() << "use " << part.type << ", or change the qtensor type";
  return error;
}

static LogicalResult verifyPartTypes(Operation *op, QTensorType whole,
                                     TypeRange actual) {
  std::string label = op->getName().stripDialect().str();
  SmallVector<Part, 3> parts = whole.getParts();
  if (actual.size() != parts.size()) {
    InFlightDiagnostic error = op->emitOpError()
                               << "has " << actual.size()
                               << " parts, but the qtensor has " << parts.size()
                               << " (" << label << "_c1)";
    Diagnostic &note = error.attachNote() << "its parts are";
    for (const Part &part : parts)
      note << (part.role == PartRole::Codes ? " " : ", ")
           << stringifyPartRole(part.role) << " " << part.type;
    return error;
  }
  for (auto [part, type] : llvm::zip_equal(parts, actual))
    if (failed(verifyPartType(op, whole, part, type, label + "_c2")))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Quantize and dequantize
//===----------------------------------------------------------------------===//

static LogicalResult verifyGivenParts(QuantizeOp op) {
  QTensorType type = op.getType();
  SmallVector<Part, 3> parts = type.getParts();
  if (failed(verifyPartType(op, type, parts[1], op.getScale().getType(),
                            "quantize_c2")))
    return failure();
  std::pair<PartRole, Value> operands[] = {{PartRole::Zero, op.getZero()},
                                           {PartRole::Offset, op.getOffset()}};
  for (auto [role, value] : operands) {
    StringRef name = stringifyPartRole(role);
    const Part *part =
        llvm::find_if(parts, [&](const Part &p) { return p.role == role; });
    if (value && part == parts.end())
      return op.emitOpError()
             << "is given " << name << "(...), but the result type has no '"
             << name << "' (quantize_c4); add that field or drop the operand";
    if (!value && part != parts.end())
      return op.emitOpError()
             << "lacks the " << name << " that the result type has "
             << "(quantize_c4); add " << name << "(...) with a " << part->type;
    if (value &&
        failed(verifyPartType(op, type, *part, value.getType(), "quantize_c4")))
      return failure();
  }
  return success();
}

static LogicalResult verifyRule(QuantizeOp op, Rule rule) {
  QTensorType type = op.getType();
  if (op.getZero() || op.getOffset())
    return op.emitOpError() << "is given a zero or offset that its rule "
                               "computes (quantize_c4); drop the operand, or "
                               "give scale(...) in place of the rule";
  if (rule == Rule::MinMax && !type.getZeroType() && !type.getOffsetType())
    return op.emitOpError() << "rule(minmax) needs a zero or an offset in the "
                               "result type (quantize_c5); add one, or use "
                               "rule(absmax)";
  if (rule == Rule::AbsMax && type.getOffsetType())
    return op.emitOpError() << "rule(absmax) computes no offset (quantize_c5); "
                               "use rule(minmax), or drop the offset";
  if (!isa_and_present<IntegerType>(type.getZeroType()))
    return success();
  CodeRange needed = getCodeRange(type.getCodeType());
  if (rule == Rule::AbsMax)
    needed.min = needed.max = (needed.min + needed.max + 1) / 2;
  CodeRange held = getCodeRange(type.getZeroType());
  if (held.min <= needed.min && needed.max <= held.max)
    return success();
  return op.emitOpError() << "rule(" << stringifyRule(rule)
                          << ") gives zero points from " << needed.min << " to "
                          << needed.max << ", which " << type.getZeroType()
                          << " does not hold (quantize_c6); make the zero type "
                          << type.getCodeType();
}

LogicalResult QuantizeOp::verify() {
  RankedTensorType input = getInput().getType();
  if (!isScaleType(input.getElementType()))
    return emitOpError() << "input has elements of type "
                         << input.getElementType()
                         << " (quantize_c1); convert them to f16, bf16 or f32";
  if (input.getShape() != getType().getShape())
    return emitOpError() << "input has shape " << showShape(input.getShape())
                         << ", but the result has "
                         << showShape(getType().getShape())
                         << " (quantize_c1); they must be the same";
  if (getRule().has_value() == static_cast<bool>(getScale()))
    return emitOpError() << "needs exactly one of scale(...) and rule(...) "
                            "(quantize_c3)";
  if (std::optional<Rule> rule = getRule())
    return verifyRule(*this, *rule);
  return verifyGivenParts(*this);
}

LogicalResult DequantizeOp::verify() {
  ArrayRef<int64_t> shape = getInput().getType().getShape();
  if (shape != getType().getShape())
    return emitOpError() << "input has shape " << showShape(shape)
                         << ", but the result has "
                         << showShape(getType().getShape())
                         << " (dequantize_c1); they must be the same";
  if (!isScaleType(getType().getElementType()))
    return emitOpError() << "result has elements of type "
                         << getType().getElementType()
                         << " (dequantize_c2); use f16, bf16 or f32";
  return success();
}

//===----------------------------------------------------------------------===//
// Assemble, disassemble and dim
//===----------------------------------------------------------------------===//

LogicalResult AssembleOp::verify() {
  return verifyPartTypes(*this, getType(), getParts().getTypes());
}

OpFoldResult AssembleOp::fold(FoldAdaptor) {
  auto source = getParts().front().getDefiningOp<DisassembleOp>();
  // Equal parts can still differ in format, as blocks of 3 and 4 do on 6 codes.
  if (source && source.getInput().getType() == getType() &&
      llvm::equal(source.getParts(), getParts()))
    return source.getInput();
  return {};
}

LogicalResult DisassembleOp::verify() {
  return verifyPartTypes(*this, getInput().getType(), getParts().getTypes());
}

LogicalResult DisassembleOp::fold(FoldAdaptor,
                                  SmallVectorImpl<OpFoldResult> &results) {
  auto source = getInput().getDefiningOp<AssembleOp>();
  if (!source)
    return failure();
  llvm::append_range(results, source.getParts());
  return success();
}

LogicalResult DimOp::verify() {
  int64_t axis = getAxisAttr().getInt(), rank = getInput().getType().getRank();
  if (axis < 0 || axis >= rank)
    return emitOpError() << "axis " << axis << " is outside a qtensor of rank "
                         << rank << " (dim_c1); axes count from 0";
  return success();
}

OpFoldResult DimOp::fold(FoldAdaptor) {
  int64_t size = getInput().getType().getDimSize(getAxis());
  if (ShapedType::isDynamic(size))
    return {};
  return IntegerAttr::get(getType(), size);
}

//===----------------------------------------------------------------------===//
// Einsum
//===----------------------------------------------------------------------===//

static FailureOr<Equation> parseEquationOf(EinsumOp op) {
  SmallVector<Equation::Shape> shapes =
      llvm::map_to_vector(op.getInputs().getTypes(), getTensorShape);
  return Equation::parse(op.getEquation(), shapes,
                         [&] { return op.emitOpError(); });
}

Equation EinsumOp::getParsedEquation() { return *parseEquationOf(*this); }

static LogicalResult verifyEinsumElements(EinsumOp op) {
  bool allIntegers = true;
  for (auto [index, type] : llvm::enumerate(op.getInputs().getTypes())) {
    Type element = getElementTypeOrSelf(type);
    bool integer = isCodeType(element) || element.isSignlessInteger(16) ||
                   element.isSignlessInteger(32);
    allIntegers &= integer;
    if (!integer && !isa<QTensorType>(type) && !isScaleType(element) &&
        !element.isF64())
      return op.emitOpError()
             << "operand " << index << " has elements of type " << element
             << " (einsum_c6); use i4, ui4, i8, ui8, i16, i32, f16, bf16, f32, "
                "f64 or a qtensor";
  }
  Type result = op.getType().getElementType();
  if (isScaleType(result) || result.isF64() ||
      (allIntegers && result.isSignlessInteger(32)))
    return success();
  return op.emitOpError() << "result has elements of type " << result
                          << " (einsum_c7); use f16, bf16, f32 or f64, or i32 "
                             "if all operands are plain integers";
}

LogicalResult EinsumOp::verify() {
  FailureOr<Equation> equation = parseEquationOf(*this);
  if (failed(equation))
    return failure();
  SmallVector<int64_t> expected = equation->getOutputShape();
  ArrayRef<int64_t> written = getType().getShape();
  if (written.size() != expected.size())
    return emitOpError() << "result has rank " << written.size()
                         << ", but the equation gives the shape "
                         << showShape(expected) << " (einsum_c5)";
  for (auto [axis, label] : llvm::enumerate(equation->getOutputLabels()))
    if (failed(verifyCompatibleDims({written[axis], expected[axis]})))
      return emitOpError() << Equation::describe(label) << " has size "
                           << expected[axis] << " in the operands but size "
                           << written[axis] << " in the result (einsum_c5); "
                           << "give the result the shape "
                           << showShape(expected);
  return verifyEinsumElements(*this);
}
