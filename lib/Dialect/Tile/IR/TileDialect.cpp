//===- TileDialect.cpp - The tile dialect's attributes and types ----------===//

#include "lowp/Dialect/Tile/IR/TileDialect.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "lowp/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "lowp/Dialect/Tile/IR/TileEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Tile/IR/TileAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "lowp/Dialect/Tile/IR/TileTypes.cpp.inc"

namespace lowp::tile {

namespace {
struct TileAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attr, raw_ostream &os) const final {
    if (!isa<LayoutAttr, MemoryAttr>(attr))
      return AliasResult::NoAlias;
    os << (isa<LayoutAttr>(attr) ? "layout" : "memory");
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<LayoutAttr, MemoryAttr>();
  addTypes<SharedType>();
  addOperations<
#define GET_OP_LIST
#include "lowp/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
  addInterfaces<TileAliases>();
}

LogicalResult TileDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attr) {
  auto number = dyn_cast<IntegerAttr>(attr.getValue());
  int64_t value = number ? number.getValue().trySExtValue().value_or(-1) : -1;
  StringRef name = attr.getName();
  if (name == kThreadsAttr) {
    if (value >= kWarpSize && value <= kMaxWarps * kWarpSize &&
        llvm::isPowerOf2_64(value))
      return success();
    return op->emitError() << name << " must be a power of two from 32 to 1024";
  }
  if (name == kStagesAttr || name == kResidentAttr) {
    int64_t limit = name == kStagesAttr ? kMaxStages : kMaxWarps;
    if (value >= 1 && value <= limit)
      return success();
    return op->emitError() << name << " must be from 1 to " << limit;
  }
  if (name == kClusterAttr)
    return value >= 1 && value <= kMaxCluster && llvm::isPowerOf2_64(value)
               ? success()
               : op->emitError() << name << " must be 1, 2, 4 or 8";
  if (name == kProducersAttr)
    return value == kGroupWarps * kWarpSize
               ? success()
               : op->emitError() << name << " must be 128, one warp group";
  if (name == kRingAttr) {
    auto ring = dyn_cast<DenseI64ArrayAttr>(attr.getValue());
    if (ring && ring.size() == 2 && ring[1] >= 1 && ring[1] <= kMaxStages)
      return success();
    return op->emitError() << name << " must hold a number, and from 1 to "
                           << kMaxStages << " slots";
  }
  if (name == kOverlapsAttr)
    return success();
  if (name == kSharedBytesAttr)
    return value >= 0 ? success()
                      : op->emitError() << name << " must be a count of bytes";
  return op->emitError() << "unknown attribute " << name;
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static ParseResult parseCoord(AsmParser &parser, Coord &coord) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseInteger(coord.emplace_back());
  });
}

/// Parses `name = [[...], ...],`.
static ParseResult parseBases(AsmParser &parser, StringRef name, Bases &bases) {
  return failure(
      parser.parseKeyword(name) || parser.parseEqual() ||
      parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Square,
          [&] { return parseCoord(parser, bases.emplace_back()); }) ||
      parser.parseComma());
}

/// Parses `name = [...]>`.
static ParseResult parseLastField(AsmParser &parser, StringRef name,
                                  Coord &coord) {
  return failure(parser.parseKeyword(name) || parser.parseEqual() ||
                 parseCoord(parser, coord) || parser.parseGreater());
}

static void printCoord(AsmPrinter &printer, const Coord &coord) {
  printer << '[';
  llvm::interleaveComma(coord, printer);
  printer << ']';
}

static void printBases(AsmPrinter &printer, StringRef name,
                       const Bases &bases) {
  printer << name << " = [";
  llvm::interleaveComma(
      bases, printer, [&](const Coord &basis) { printCoord(printer, basis); });
  printer << "], ";
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  Layout layout;
  if (parser.parseLess() || parseBases(parser, "registers", layout.registers) ||
      parseBases(parser, "lanes", layout.lanes) ||
      parseBases(parser, "warps", layout.warps) ||
      parseLastField(parser, "repeats", layout.repeats))
    return {};
  return parser.getChecked<LayoutAttr>(loc, parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printBases(printer, "registers", getValue().registers);
  printBases(printer, "lanes", getValue().lanes);
  printBases(printer, "warps", getValue().warps);
  printer << "repeats = ";
  printCoord(printer, getValue().repeats);
  printer << '>';
}

// NOLINTBEGIN(performance-unnecessary-value-param): TableGen's signatures.
LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Layout value) {
  std::optional<std::string> defect = value.defect();
  return defect ? emitError() << *defect : success();
}

LogicalResult MemoryAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 MemoryLayout value) {
  std::optional<std::string> defect = value.defect();
  return defect ? emitError() << *defect : success();
}
// NOLINTEND(performance-unnecessary-value-param)

Attribute MemoryAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  MemoryLayout layout;
  if (parser.parseLess() || parseBases(parser, "offsets", layout.offsets) ||
      parseLastField(parser, "strides", layout.strides))
    return {};
  return parser.getChecked<MemoryAttr>(loc, parser.getContext(), layout);
}

void MemoryAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printBases(printer, "offsets", getValue().offsets);
  printer << "strides = ";
  printCoord(printer, getValue().strides);
  printer << '>';
}

Type SharedType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  MemoryAttr memory;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseComma() ||
      parser.parseAttribute(memory) || parser.parseGreater())
    return {};
  return parser.getChecked<SharedType>(loc, parser.getContext(),
                                       ArrayRef(shape), element, memory);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << '<';
  for (int64_t size : getShape())
    printer << size << 'x';
  printer << getElementType() << ", " << Attribute(getMemory()) << '>';
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> shape, Type elementType,
                                 MemoryAttr memory) {
  if (!elementType.isSignlessIntOrFloat() ||
      !llvm::is_contained({4, 8, 16, 32, 64}, elementBits(elementType)))
    return emitError() << "shared memory holds signless integers or floats of "
                          "4, 8, 16, 32 or 64 bits, not "
                       << elementType;
  Coord extent = memory.getValue().extent();
  if (extent.size() != shape.size() ||
      !llvm::all_of_zip(shape, extent, [](int64_t size, int64_t inner) {
        return size > 0 && size <= (1 << 24) && size % inner == 0;
      }))
    return emitError() << "the shape must be a multiple of the memory layout's "
                          "extent ["
                       << ArrayRef(extent) << "], and at most 2^24 a side";
  return success();
}

SharedType SharedType::get(ArrayRef<int64_t> shape, Type element,
                           const MemoryLayout &layout) {
  MLIRContext *context = element.getContext();
  return get(context, shape, element, MemoryAttr::get(context, layout));
}

const MemoryLayout &SharedType::getLayout() const {
  return getMemory().getValue();
}

bool SharedType::holdsBoxes() const {
  int64_t bits = elementBits(getElementType());
  return MemoryLayout::fitsBoxes(getShape(), bits) &&
         getLayout() == MemoryLayout::boxes(getShape(), bits);
}

int64_t SharedType::getBytes() const {
  return llvm::divideCeilSigned(
      getLayout().span(getShape()) * elementBits(getElementType()), 8);
}

} // namespace lowp::tile
