//===- LowpTypes.cpp - The qtensor type and the enum attributes -----------===//

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace lowp;

#include "lowp/Dialect/Lowp/IR/LowpEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "lowp/Dialect/Lowp/IR/LowpTypes.cpp.inc"

void LowpDialect::registerTypes() {
  addAttributes<AccumulateAttr, ActivationAttr, MaskAttr, TokenLayoutAttr,
                RuleAttr>();
  addTypes<QTensorType>();
}

StringRef lowp::stringifyPartRole(PartRole role) {
  switch (role) {
  case PartRole::Codes:
    return "codes";
  case PartRole::Scale:
    return "scale";
  case PartRole::Zero:
    return "zero";
  case PartRole::Offset:
    return "offset";
  case PartRole::Global:
    return "global";
  }
  llvm_unreachable("unknown part");
}

bool lowp::isCodeType(Type type) {
  return (type.isInteger(4) || type.isInteger(8)) && !type.isSignedInteger();
}

bool lowp::isScaleType(Type type) {
  return type.isF16() || type.isBF16() || type.isF32();
}

bool lowp::isNarrowFloat(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type, Float8E4M3FNUZType,
             Float8E5M2FNUZType, Float6E2M3FNType, Float6E3M2FNType,
             Float4E2M1FNType>(type);
}

bool lowp::isNarrowScale(Type type) {
  return isa<Float8E8M0FNUType, Float8E4M3FNType>(type);
}

bool lowp::isPowerOfTwoRule(Rule rule) {
  return llvm::is_contained({Rule::Floor, Rule::Ceil, Rule::Even, Rule::RCeil},
                            rule);
}

CodeRange lowp::getCodeRange(Type codeType) {
  int64_t count = int64_t{1} << codeType.getIntOrFloatBitWidth();
  if (codeType.isUnsignedInteger())
    return {0, count - 1};
  return {-count / 2, count / 2 - 1};
}

ArrayRef<int64_t> lowp::getTensorShape(Type type) {
  if (auto quantized = dyn_cast<QTensorType>(type))
    return quantized.getShape();
  return cast<RankedTensorType>(type).getShape();
}

Type lowp::getStoredElement(Type type) {
  auto quantized = dyn_cast<QTensorType>(type);
  return quantized ? quantized.getCodeType() : getElementTypeOrSelf(type);
}

SmallVector<int64_t> QTensorType::getScaleShape() const {
  SmallVector<int64_t> counts;
  for (auto [size, block] : llvm::zip_equal(getShape(), getBlock())) {
    if (block == kWholeAxis)
      counts.push_back(1);
    else if (ShapedType::isDynamic(size))
      counts.push_back(ShapedType::kDynamic);
    else
      counts.push_back(llvm::divideCeilSigned(size, block));
  }
  return counts;
}

SmallVector<int64_t> QTensorType::getGlobalShape() const {
  SmallVector<int64_t> sizes;
  for (int64_t axis : getGlobalAxes())
    sizes.push_back(getDimSize(axis));
  return sizes;
}

SmallVector<Part, 3> QTensorType::getParts() const {
  SmallVector<int64_t> blocks = getScaleShape();
  SmallVector<Part, 3> parts = {
      {PartRole::Codes, RankedTensorType::get(getShape(), getCodeType())},
      {PartRole::Scale, RankedTensorType::get(blocks, getScaleType())}};
  if (Type zero = getZeroType())
    parts.push_back({PartRole::Zero, RankedTensorType::get(blocks, zero)});
  if (Type offset = getOffsetType())
    parts.push_back({PartRole::Offset, RankedTensorType::get(blocks, offset)});
  if (Type global = getGlobalType())
    parts.push_back(
        {PartRole::Global, RankedTensorType::get(getGlobalShape(), global)});
  return parts;
}

SmallVector<Type, 3> QTensorType::getPartTypes() const {
  SmallVector<Type, 3> types;
  for (const Part &part : getParts())
    types.push_back(part.type);
  return types;
}

QTensorType QTensorType::withShape(ArrayRef<int64_t> shape) const {
  return get(getContext(), shape, getCodeType(), getBlock(), getScaleType(),
             getZeroType(), getOffsetType(), getGlobalType(), getGlobalAxes());
}

static LogicalResult verifySizes(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> shape) {
  if (std::ssize(shape) > kMaxRank)
    return emitError() << "qtensor has rank " << shape.size()
                       << ", above the limit of " << kMaxRank
                       << " (qtensor_c1); merge some leading axes";
  int64_t count = 1;
  for (int64_t size : shape) {
    if (ShapedType::isDynamic(size) || size == 0)
      continue;
    if (size < 0)
      return emitError() << "qtensor has the negative size " << size
                         << " (qtensor_c1)";
    if (llvm::MulOverflow(count, size, count) || count >= int64_t{1} << 62)
      return emitError() << "qtensor's sizes multiply to 2^62 or more, which "
                            "no memory holds (qtensor_c1)";
  }
  return success();
}

static LogicalResult verifyGlobal(function_ref<InFlightDiagnostic()> emitError,
                                  Type type, ArrayRef<int64_t> axes,
                                  ArrayRef<int64_t> block) {
  if (type && !type.isF32())
    return emitError() << "global type " << type
                       << " is not supported (qtensor_c9); use f32";
  if (!type && !axes.empty())
    return emitError() << "qtensor has global_axes but no global "
                          "(qtensor_c10); add global = f32";
  int64_t previous = -1;
  for (int64_t axis : axes) {
    if (axis <= previous || axis >= std::ssize(block))
      return emitError() << "global axis " << axis
                         << " is out of range or out of order (qtensor_c10); "
                            "list axes below the rank, "
                         << block.size() << ", in increasing order";
    if (block[axis] != 1)
      return emitError() << "the global scale varies along axis " << axis
                         << ", whose block is not 1 (qtensor_c10); make that "
                            "block 1, or drop the axis from global_axes";
    previous = axis;
  }
  return success();
}

LogicalResult QTensorType::verify(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<int64_t> shape, Type codeType,
                                  ArrayRef<int64_t> block, Type scaleType,
                                  Type zeroType, Type offsetType,
                                  Type globalType,
                                  ArrayRef<int64_t> globalAxes) {
  if (failed(verifySizes(emitError, shape)))
    return failure();
  if (!isCodeType(codeType) && !isNarrowFloat(codeType))
    return emitError()
           << "code type " << codeType
           << " is not supported (qtensor_c2); use i4 or i8, which "
              "are signed, or ui4 or ui8, or f8E4M3FN, f8E5M2, f8E4M3FNUZ, "
              "f8E5M2FNUZ, f6E2M3FN, f6E3M2FN or f4E2M1FN";
  if (block.size() != shape.size())
    return emitError() << "block has " << block.size()
                       << " entries, but the rank is " << shape.size()
                       << " (qtensor_c3); give one per axis, with 1 where "
                          "elements share no scale";
  for (auto [axis, size] : llvm::enumerate(block))
    if (size <= 0 && size != kWholeAxis)
      return emitError() << "block size " << size << " of axis " << axis
                         << " is not positive (qtensor_c3); write * for the "
                            "whole axis";
  if (!isScaleType(scaleType) && !isNarrowScale(scaleType))
    return emitError() << "scale type " << scaleType
                       << " is not supported (qtensor_c4); use f16, bf16, f32, "
                          "f8E8M0FNU or f8E4M3FN";
  if (zeroType && !isCodeType(zeroType) && !isScaleType(zeroType))
    return emitError() << "zero type " << zeroType
                       << " is not supported (qtensor_c5); use i4, ui4, i8, "
                          "ui8, f16, bf16 or f32";
  if (offsetType && !isScaleType(offsetType))
    return emitError()
           << "offset type " << offsetType
           << " is not supported (qtensor_c6); use f16, bf16 or f32";
  if (zeroType && offsetType)
    return emitError() << "qtensor has both a zero and an offset (qtensor_c7); "
                          "keep 'zero' for (code - zero) * scale, or 'offset' "
                          "for code * scale + offset";
  if ((zeroType || offsetType) && isNarrowFloat(codeType))
    return emitError() << "codes of type " << codeType
                       << " take no zero or offset (qtensor_c8); drop that "
                          "field, or use integer codes";
  if (globalType && offsetType)
    return emitError()
           << "qtensor has both a global scale and an offset (qtensor_c9); "
              "multiply the global scale into the scales, or use a zero";
  return verifyGlobal(emitError, globalType, globalAxes, block);
}

static ParseResult parseBlockSizes(AsmParser &parser,
                                   SmallVectorImpl<int64_t> &block) {
  return parser.parseCommaSeparatedList(
      AsmParser::Delimiter::Square, [&]() -> ParseResult {
        int64_t &size = block.emplace_back(QTensorType::kWholeAxis);
        if (succeeded(parser.parseOptionalStar()))
          return success();
        SMLoc loc = parser.getCurrentLocation();
        // Parsed wide, so that neither -1 nor 2^64 - 1 can pass for `*`.
        APInt value;
        OptionalParseResult parsed = parser.parseOptionalInteger(value);
        if (parsed.has_value() && failed(*parsed))
          return failure();
        if (!parsed.has_value() || !value.isStrictlyPositive() ||
            value.getSignificantBits() > 64)
          return parser.emitError(loc)
                 << "block size of axis " << block.size() - 1
                 << " is not a positive 64-bit integer (qtensor_c3); write * "
                    "for the whole axis";
        size = value.getSExtValue();
        return success();
      });
}

static ParseResult parseGlobalAxes(AsmParser &parser,
                                   SmallVectorImpl<int64_t> &axes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseInteger(axes.emplace_back());
  });
}

Type QTensorType::parse(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  SmallVector<int64_t> shape, block, globalAxes;
  Type code, scale, zero, offset, global;
  if (parser.parseLess())
    return {};
  if (succeeded(parser.parseOptionalStar())) {
    parser.emitError(start)
        << "qtensor needs a rank; write ? for each size that is not known";
    return {};
  }
  if (parser.parseDimensionList(shape) || parser.parseType(code))
    return {};

  SmallVector<StringRef> seen;
  while (succeeded(parser.parseOptionalComma())) {
    SMLoc loc = parser.getCurrentLocation();
    StringRef field;
    if (parser.parseKeyword(&field))
      return {};
    Type *type = llvm::StringSwitch<Type *>(field)
                     .Case("scale", &scale)
                     .Case("zero", &zero)
                     .Case("offset", &offset)
                     .Case("global", &global)
                     .Default(nullptr);
    if (!type && field != "block" && field != "global_axes") {
      parser.emitError(loc) << "qtensor field '" << field
                            << "' is not supported; the fields are block, "
                               "scale, zero, offset, global and global_axes";
      return {};
    }
    if (llvm::is_contained(seen, field)) {
      parser.emitError(loc) << "qtensor field '" << field << "' is given twice";
      return {};
    }
    seen.push_back(field);
    if (parser.parseEqual() || (type && parser.parseType(*type)) ||
        (field == "block" && parseBlockSizes(parser, block)) ||
        (field == "global_axes" && parseGlobalAxes(parser, globalAxes)))
      return {};
  }
  if (parser.parseGreater())
    return {};

  for (StringRef field : {"block", "scale"}) {
    if (llvm::is_contained(seen, field))
      continue;
    parser.emitError(start)
        << "qtensor lacks its '" << field
        << "' field; write it as in !lowp.qtensor<64x256xi4, block = [1, 128], "
           "scale = f16>";
    return {};
  }
  return getChecked([&] { return parser.emitError(start); },
                    parser.getContext(), ArrayRef(shape), code, ArrayRef(block),
                    scale, zero, offset, global, ArrayRef(globalAxes));
}

void QTensorType::print(AsmPrinter &printer) const {
  printer << '<';
  if (getRank() > 0) {
    printer.printDimensionList(getShape());
    printer << 'x';
  }
  printer << getCodeType() << ", block = [";
  llvm::interleaveComma(getBlock(), printer, [&](int64_t size) {
    if (size == kWholeAxis)
      printer << '*';
    else
      printer << size;
  });
  printer << "], scale = " << getScaleType();
  if (getZeroType())
    printer << ", zero = " << getZeroType();
  if (getOffsetType())
    printer << ", offset = " << getOffsetType();
  if (getGlobalType())
    printer << ", global = " << getGlobalType();
  if (!getGlobalAxes().empty()) {
    printer << ", global_axes = [";
    llvm::interleaveComma(getGlobalAxes(), printer);
    printer << ']';
  }
  printer << '>';
}
