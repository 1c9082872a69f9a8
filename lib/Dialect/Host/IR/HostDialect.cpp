//===- HostDialect.cpp - Builders, syntax and verifiers of lowp_host ------===//

#include "lowp/Dialect/Host/IR/HostDialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace lowp::host;

LLVM::LLVMPointerType lowp::host::getPointerType(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(context, /*addressSpace=*/1);
}

//===----------------------------------------------------------------------===//
// Parts and entries
//===----------------------------------------------------------------------===//

LogicalResult PartAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               RankedTensorType type, Role /*role*/,
                               unsigned /*owner*/, lowp::host::Use /*use*/) {
  if (!type.getElementType().isIntOrFloat())
    return emitError() << "a part holds integers or floats, not "
                       << type.getElementType();
  return success();
}

unsigned PartAttr::getStorageBits() const {
  unsigned bits = getType().getElementTypeBitWidth();
  return bits == 1 || getRole() == Role::Zero ? std::max(bits, 8U) : bits;
}

void EntryOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                    ArrayRef<PartAttr> arguments, ArrayRef<PartAttr> results) {
  auto &properties = state.getOrAddProperties<Properties>();
  properties.function_name = builder.getStringAttr(name);
  properties.argument_parts =
      builder.getArrayAttr(llvm::to_vector_of<Attribute>(arguments));
  properties.result_parts =
      builder.getArrayAttr(llvm::to_vector_of<Attribute>(results));
  for (int region = 0; region < 3; ++region)
    state.addRegion()->emplaceBlock();
}

LogicalResult EntryOp::verify() {
  for (PartAttr part : getResultParts().getAsRange<PartAttr>())
    if (part.getUse() != lowp::host::Use::Plain)
      return emitOpError("has a result that is not plain: ") << part;
  return success();
}

/// Whether `op` is somewhere in the `run` region of an entry.
static bool isInRun(Operation *op) {
  auto entry = op->getParentOfType<EntryOp>();
  return entry && entry.getRun().isAncestor(op->getParentRegion());
}

/// Checks that `parts` has a part `index` of the given rank.
static LogicalResult verifyPartIndex(Operation *op, ArrayAttr parts,
                                     unsigned index, size_t rank) {
  if (index >= parts.size())
    return op->emitOpError("names part ")
           << index << ", but the entry has " << parts.size();
  int64_t expected = cast<PartAttr>(parts[index]).getType().getRank();
  if (expected != static_cast<int64_t>(rank))
    return op->emitOpError("has rank ")
           << rank << ", but part " << index << " has rank " << expected;
  return success();
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

void ArgumentOp::build(OpBuilder &builder, OperationState &state,
                       unsigned index, unsigned rank) {
  state.getOrAddProperties<Properties>().index =
      builder.getI32IntegerAttr(static_cast<int32_t>(index));
  state.addTypes(getPointerType(builder.getContext()));
  state.types.append(2 * size_t{rank}, builder.getI64Type());
}

static ParseResult parseRank(OpAsmParser &parser, SmallVectorImpl<Type> &sizes,
                             SmallVectorImpl<Type> &strides) {
  uint8_t rank = 0;
  if (parser.parseKeyword("rank") || parser.parseInteger(rank))
    return failure();
  sizes.assign(rank, parser.getBuilder().getI64Type());
  strides.assign(rank, parser.getBuilder().getI64Type());
  return success();
}

static void printRank(OpAsmPrinter &printer, Operation *, TypeRange sizes,
                      TypeRange) {
  printer << "rank " << sizes.size();
}

LogicalResult ArgumentOp::verify() {
  auto entry = (*this)->getParentOfType<EntryOp>();
  if (!entry)
    return emitOpError("must be inside an entry");
  if (failed(verifyPartIndex(*this, entry.getArgumentParts(), getIndex(),
                             getSizes().size())))
    return failure();
  if (!isInRun(*this) &&
      entry.getArgumentPart(getIndex()).getUse() == lowp::host::Use::Plain)
    return emitOpError("names a plain part, which only the run region has");
  return success();
}

void ResultOp::build(OpBuilder &builder, OperationState &state, unsigned index,
                     ValueRange sizes) {
  state.getOrAddProperties<Properties>().index =
      builder.getI32IntegerAttr(static_cast<int32_t>(index));
  state.addOperands(sizes);
  state.addTypes(getPointerType(builder.getContext()));
  state.types.append(sizes.size(), builder.getI64Type());
}

static ParseResult
parseSizes(OpAsmParser &parser,
           SmallVectorImpl<OpAsmParser::UnresolvedOperand> &sizes,
           SmallVectorImpl<Type> &strides) {
  if (parser.parseKeyword("sizes") ||
      parser.parseOperandList(sizes, OpAsmParser::Delimiter::Square))
    return failure();
  strides.assign(sizes.size(), parser.getBuilder().getI64Type());
  return success();
}

static void printSizes(OpAsmPrinter &printer, Operation *, OperandRange sizes,
                       TypeRange) {
  printer << "sizes [" << sizes << "]";
}

LogicalResult ResultOp::verify() {
  if (!isInRun(*this))
    return emitOpError("must be inside the run region of an entry");
  if (getStrides().size() != getSizes().size())
    return emitOpError("must have one stride for each size");
  auto entry = (*this)->getParentOfType<EntryOp>();
  if (std::optional<uint32_t> tied = getTied();
      tied && failed(verifyPartIndex(*this, entry.getArgumentParts(), *tied,
                                     getSizes().size())))
    return failure();
  return verifyPartIndex(*this, entry.getResultParts(), getIndex(),
                         getSizes().size());
}

LogicalResult WorkspaceOp::verify() {
  if (!isInRun(*this))
    return emitOpError("must be inside the run region of an entry");
  return success();
}

LogicalResult ConstantOp::verify() {
  auto value = dyn_cast<DenseIntOrFPElementsAttr>(getValue());
  if (!value || !value.getElementType().isIntOrFloat() ||
      value.getElementType().getIntOrFloatBitWidth() % 8 != 0)
    return emitOpError("needs dense elements that are whole bytes");
  return success();
}

//===----------------------------------------------------------------------===//
// Messages and launches
//===----------------------------------------------------------------------===//

/// A slot is one digit in braces. Any other text stands for itself, since a
/// message may quote a user's names.
static LogicalResult verifySlots(Operation *op, StringRef message,
                                 size_t values) {
  for (size_t slot = 0; slot < values; ++slot)
    if (slot > 9 || !message.contains(("{" + Twine(slot) + "}").str()))
      return op->emitOpError("has no slot for value ") << slot;
  return success();
}

LogicalResult RequireOp::verify() {
  return verifySlots(*this, getMessage(), getValues().size());
}

LogicalResult NoteOp::verify() {
  return verifySlots(*this, getMessage(), getValues().size());
}

LogicalResult TensorMapOp::verify() {
  if (getSizes().size() < 2 || getSizes().size() > 5)
    return emitOpError("takes 2 to 5 axes");
  if (!llvm::is_contained({1U, 2U, 4U}, getElementBytes()) ||
      !llvm::is_contained({32U, 64U, 128U}, getWidth() * getElementBytes()) ||
      getHeight() < 1 || getHeight() > 256)
    return emitOpError("needs elements of 1, 2 or 4 bytes, and a box of 32, 64 "
                       "or 128 bytes by 1 to 256 rows");
  return success();
}

void LaunchOp::build(OpBuilder &builder, OperationState &state,
                     StringRef kernel, Value blocks, ValueRange arguments) {
  MLIRContext *context = builder.getContext();
  build(builder, state,
        SymbolRefAttr::get(context, kKernelsModuleName,
                           {FlatSymbolRefAttr::get(context, kernel)}),
        blocks, arguments);
}

TypeRange lowp::host::getLaunchedTypes(LLVM::LLVMFuncOp kernel) {
  ArrayRef<Type> types = kernel.getArgumentTypes();
  return kernel->hasAttr(kCpuKernelAttrName) && types.size() >= 2
             ? types.drop_back(2)
             : types;
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *kernel = symbols.lookupNearestSymbolFrom(*this, getKernel());
  if (!kernel)
    return emitOpError("names no kernel: ") << getKernel();
  auto function = dyn_cast<LLVM::LLVMFuncOp>(kernel);
  if (function && getLaunchedTypes(function) != getArguments().getTypes())
    return emitOpError("passes (")
           << getArguments().getTypes() << ") to a kernel that takes ("
           << getLaunchedTypes(function) << ")";
  return success();
}

//===----------------------------------------------------------------------===//
// The dialect
//===----------------------------------------------------------------------===//

#include "lowp/Dialect/Host/IR/HostDialect.cpp.inc"
#include "lowp/Dialect/Host/IR/HostEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Host/IR/HostAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "lowp/Dialect/Host/IR/HostOps.cpp.inc"

void HostDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "lowp/Dialect/Host/IR/HostAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "lowp/Dialect/Host/IR/HostOps.cpp.inc"
      >();
}
