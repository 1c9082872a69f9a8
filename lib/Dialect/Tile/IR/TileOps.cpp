//===- TileOps.cpp - Verifiers of the tile dialect ------------------------===//

#include "lowp/Dialect/Tile/IR/MmaTable.h"
#include "lowp/Dialect/Tile/IR/TileDialect.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "lowp/Dialect/Tile/IR/TileOps.cpp.inc"

namespace lowp::tile {

static LogicalResult verifyAxis(Operation *op, uint32_t axis, Value tile) {
  if (axis < layoutOf(tile).rank())
    return success();
  return op->emitOpError() << "has no axis " << axis << ": the tile has rank "
                           << layoutOf(tile).rank();
}

static LogicalResult verifyAlike(Operation *op, Value lhs, Value rhs) {
  if (layoutOf(lhs) == layoutOf(rhs))
    return success();
  return op->emitOpError(
      "needs its tiles in one layout; use lowp_tile.convert");
}

static LogicalResult verifyVector(Operation *op, Value tile, int64_t vector,
                                  int64_t minBits) {
  int64_t width = elementBits(tile.getType()), bits = vector * width;
  bool held = vector <= int64_t{1} << layoutOf(tile).registers.size();
  if (width == 6) {
    if (held && (llvm::is_contained({4, 8, 16, 32, 64}, vector) ||
                 (vector == 1 && bits >= minBits)))
      return success();
    return op->emitOpError()
           << "needs a vector of 4, 8, 16, 32 or 64 of 'i6' that the layout's "
              "register bases hold, or to load one; it has "
           << vector;
  }
  if (held && width >= 4 && llvm::isPowerOf2_64(bits) && bits >= minBits &&
      bits <= kMaxVectorBits)
    return success();
  return op->emitOpError()
         << "needs a vector of a power of two of bits, from " << minBits
         << " to 128, that the layout's register bases hold; it has " << vector
         << " of " << getElementTypeOrSelf(tile);
}

/// Checks that `part`, placed at `origin`, lies inside `whole` and that adding
/// the origin never carries into the bits that threads contribute.
static LogicalResult verifyWindow(Operation *op, ArrayRef<int64_t> whole,
                                  const Layout &part,
                                  ArrayRef<int64_t> origin) {
  if (whole.size() != part.rank() || origin.size() != part.rank())
    return op->emitOpError(
        "needs a source, an origin and a result of one rank");
  for (auto [size, length, extent, start] :
       llvm::zip_equal(whole, part.shape(), part.extent(), origin))
    if (start < 0 || start > size - length || start % extent != 0)
      return op->emitOpError()
             << "takes " << length << " of " << size << " elements from "
             << start << ", which must fit and be a multiple of " << extent;
  return success();
}

static LogicalResult verifySameThreads(Operation *op, const Layout &lhs,
                                       const Layout &rhs) {
  if (lhs.threads() == rhs.threads())
    return success();
  return op->emitOpError("cannot move elements between threads, so the lanes "
                         "and warps of its layouts must agree");
}

static LogicalResult verifyCopy(Operation *op, Value offsets,
                                SharedType target) {
  const Layout &layout = layoutOf(offsets);
  if (!target.getShape().equals(layout.shape()))
    return op->emitOpError("needs one offset for each element of the buffer");
  int64_t width = elementBits(target.getElementType());
  SmallVector<unsigned> bits =
      contiguousRegisterBits(layout, target.getLayout(), width);
  if ((width << bits.size()) != kMaxVectorBits ||
      !llvm::equal(bits, llvm::seq<unsigned>(bits.size())))
    return op->emitOpError("copies 16 bytes at a time, "
                           "so a thread's first registers must be that long a "
                           "run of the buffer");
  return success();
}

LogicalResult IotaOp::verify() {
  return verifyAxis(*this, getAxis(), getResult());
}

LogicalResult LoadOp::verify() {
  return success(succeeded(verifyAlike(*this, getOffsets(), getResult())) &&
                 succeeded(verifyVector(*this, getResult(), getVector(), 4)));
}

LogicalResult StoreOp::verify() {
  return success(succeeded(verifyAlike(*this, getOffsets(), getValue())) &&
                 succeeded(verifyVector(*this, getValue(), getVector(), 8)));
}

LogicalResult AtomicOp::verify() {
  return verifyAlike(*this, getOffsets(), getValue());
}

LogicalResult ArriveOp::verify() {
  if (getScratch().getType().getBytes() < 4)
    return emitOpError("needs 4 bytes of scratch");
  return success();
}

LogicalResult FetchOp::verify() {
  return verifyCopy(*this, getOffsets(), getType());
}

LogicalResult CopyAsyncOp::verify() {
  return verifyCopy(*this, getOffsets(), getTarget().getType());
}

LogicalResult ViewOp::verify() {
  int64_t start = 0;
  if (APInt constant; matchPattern(getBytes(), m_ConstantInt(&constant)))
    start = constant.getSExtValue();
  int64_t size = getSource().getType().getBytes();
  if (start < 0 || start % 16 != 0 || start + getType().getBytes() > size)
    return emitOpError() << "takes " << getType().getBytes() << " of " << size
                         << " bytes from " << start
                         << ", which must fit and be a multiple of 16";
  return success();
}

LogicalResult ReadOp::verify() {
  SharedType source = getSource().getType();
  if (source.getElementType() != getType().getElementType())
    return emitOpError("cannot change the element type; use lowp_tile.view");
  const Layout &layout = layoutOf(getResult());
  if (failed(verifyWindow(*this, source.getShape(), layout, getOrigin())))
    return failure();
  int64_t width = elementBits(getType());
  int64_t vector =
      int64_t{1}
      << contiguousRegisterBits(layout, source.getLayout(), width).size();
  Offset start = source.getLayout().offsetOf(getOrigin());
  if (vector * width < 8 || (start.swizzled | start.strided) % vector != 0)
    return emitOpError("must read whole bytes, from an origin as well aligned "
                       "as the runs that its layouts have in common");
  return success();
}

static LogicalResult verifyWrite(Operation *op, RankedTensorType value,
                                 SharedType target) {
  if (value.getShape() != target.getShape() ||
      value.getElementType() != target.getElementType() ||
      elementBits(value) < 8)
    return op->emitOpError("needs a buffer of the tile's shape and element "
                           "type, of at least 8 bits");
  return success();
}

LogicalResult WriteOp::verify() {
  SharedType target = getTarget().getType();
  if (DenseI64ArrayAttr origin = getOriginAttr()) {
    const Layout &layout = layoutOf(getValue());
    if (failed(verifyWindow(*this, target.getShape(), layout, origin)))
      return failure();
    target = SharedType::get(layout.shape(), target.getElementType(),
                             MemoryLayout::rowMajor(layout.shape()));
  }
  return verifyWrite(*this, getValue().getType(), target);
}

LogicalResult StageOp::verify() {
  return verifyWrite(*this, getValue().getType(), getType());
}

LogicalResult ReshapeOp::verify() {
  auto threadsOf = [](Value tile) {
    const Layout &layout = layoutOf(tile);
    return llvm::map_to_vector(layout.threads(), [&](const Coord &basis) {
      return linearize(basis, computeStrides(layout.shape()));
    });
  };
  if (getType().getNumElements() != getSource().getType().getNumElements() ||
      threadsOf(getSource()) != threadsOf(getResult()) ||
      layoutOf(getSource()).registers.size() !=
          layoutOf(getResult()).registers.size())
    return emitOpError("must keep the elements, each in its thread");
  return success();
}

LogicalResult RelabelOp::verify() {
  const Layout &source = layoutOf(getSource()), &result = layoutOf(getResult());
  if (source.numRegisters() != result.numRegisters() ||
      llvm::map_to_vector(source.threads(), isZero) !=
          llvm::map_to_vector(result.threads(), isZero))
    return emitOpError("must keep the number of registers, and which threads "
                       "hold copies");
  return success();
}

LogicalResult TransposeOp::verify() {
  const Layout &source = layoutOf(getSource());
  if (source.rank() < 2 || source.transposed() != layoutOf(getResult()))
    return emitOpError("needs its source's layout with the last two axes "
                       "swapped");
  return success();
}

LogicalResult SliceOp::verify() {
  const Layout &source = layoutOf(getSource()), &result = layoutOf(getResult());
  return success(
      succeeded(verifyWindow(*this, source.shape(), result, getOrigin())) &&
      succeeded(verifySameThreads(*this, source, result)));
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getSources().front())))
    return failure();
  const Layout &source = layoutOf(getSources().front());
  Coord shape = source.shape();
  shape[getAxis()] *= static_cast<int64_t>(getSources().size());
  if (!getType().getShape().equals(shape))
    return emitOpError() << "makes a tile of shape [" << ArrayRef(shape) << "]";
  return verifySameThreads(*this, source, layoutOf(getResult()));
}

LogicalResult BroadcastOp::verify() {
  const Layout &source = layoutOf(getSource());
  Layout collapsed = layoutOf(getResult());
  if (source.rank() != collapsed.rank())
    return emitOpError("cannot change the rank");
  for (auto [axis, size] : llvm::enumerate(source.shape()))
    if (size == 1)
      collapsed = collapsed.resized(axis, 1);
  if (collapsed.shape() != source.shape())
    return emitOpError("can only stretch axes of size 1");
  return verifySameThreads(*this, source, collapsed);
}

LogicalResult ConvertOp::verify() {
  if (layoutOf(getSource()).threads() != layoutOf(getResult()).threads() &&
      !llvm::is_contained({8, 16, 32, 64}, elementBits(getType())))
    return emitOpError("only moves elements of 8, 16, 32 or 64 bits between "
                       "threads; widen them first");
  return success();
}

LogicalResult SwapOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getSource())))
    return failure();
  const Layout &layout = layoutOf(getSource());
  Coord basis = along(layout.rank(), getAxis(), getBit());
  if (getBit() == 0 || !(llvm::is_contained(layout.registers, basis) ||
                         llvm::is_contained(layout.lanes, basis)))
    return emitOpError("needs a bit that its layout's registers or lanes hold");
  return success();
}

LogicalResult ToScalarOp::verify() {
  if (getSource().getType().getNumElements() != 1)
    return emitOpError("needs a tile of one element; reduce it first");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getSource())))
    return failure();
  if (elementBits(getType()) != 32 && !getType().getElementType().isF64())
    return emitOpError("reduces f64, f32 or i32; widen the tile first");
  const Layout &source = layoutOf(getSource());
  Layout expected =
      getInWarps() ? source.perWarp(getAxis()) : source.resized(getAxis(), 1);
  if (expected.shape() != layoutOf(getResult()).shape())
    return emitOpError("keeps the reduced axis, with size 1, and the others");
  return verifySameThreads(*this, expected, layoutOf(getResult()));
}

LogicalResult ProductOp::verify() {
  ArrayRef<int64_t> a = getA().getType().getShape(),
                    b = getB().getType().getShape();
  if (a.size() != 2 || b.size() != 2 || a[1] != b[1] ||
      !getType().getShape().equals({a[0], b[0]}))
    return emitOpError("takes [m, k] and [n, k], and gives [m, n]");
  return success();
}

LogicalResult WidenOp::verify() {
  return verifyAlike(*this, getSource(), getResult());
}

LogicalResult NarrowOp::verify() {
  return verifyAlike(*this, getSource(), getResult());
}

static Type elementOf(Value operand) {
  auto buffer = dyn_cast<SharedType>(operand.getType());
  return buffer ? buffer.getElementType() : getElementTypeOrSelf(operand);
}

/// Returns null, after an error, unless the table has a row that suits `op`.
template <typename Op>
static const MmaInstruction *verifyInstruction(Op op, bool byGroup) {
  const MmaInstruction *instruction = lookupMma(op.getInstruction());
  if (!instruction || instruction->byGroup != byGroup) {
    InFlightDiagnostic error = op.emitOpError()
                               << "names an unknown instruction; the table has";
    for (const MmaInstruction &row : mmaTable())
      if (row.byGroup == byGroup)
        error << " " << row.name;
    return nullptr;
  }
  if (instruction->takes(elementOf(op.getA()), elementOf(op.getB()),
                         elementOf(op.getResult())))
    return instruction;
  op.emitOpError() << "has element types that " << op.getInstruction()
                   << " does not take";
  return nullptr;
}

/// Whether a transposed B is whole boxes wide, and whole instructions deep.
static bool fitsTransposed(GroupMmaOp op) {
  SharedType buffer = op.getB().getType();
  ArrayRef<int64_t> origin = op.getBOrigin();
  if (!buffer.holdsBoxes() || elementBits(buffer.getElementType()) != 16 ||
      origin.size() != 3 || origin[0] != 0)
    return false;
  int64_t box = buffer.getLayout().extent()[2], n = op.getType().getDimSize(2);
  return origin[1] >= 0 && origin[1] % 16 == 0 &&
         origin[1] <= buffer.getShape()[1] - op.getDepth() && origin[2] >= 0 &&
         origin[2] % box == 0 && n % box == 0 &&
         origin[2] <= buffer.getShape()[2] - n;
}

LogicalResult GroupMmaOp::verify() {
  const MmaInstruction *instruction = verifyInstruction(*this, true);
  if (!instruction)
    return failure();
  if (getAcc() && getAcc().getType() != getType())
    return emitOpError("needs an accumulator of its result's type");
  const Layout &sums = layoutOf(getResult());
  auto held = dyn_cast<RankedTensorType>(getA().getType());
  if (!coverWithGroupMma(*instruction, held ? &layoutOf(held) : nullptr, sums))
    return emitOpError() << "has layouts that are not fragments of "
                         << getInstruction() << "; use lowp_tile.convert";
  int64_t depth = getDepth();
  auto fits = [&](Value operand, ArrayRef<int64_t> origin, int64_t rows) {
    auto buffer = dyn_cast<SharedType>(operand.getType());
    ArrayRef<int64_t> shape = buffer ? buffer.getShape() : held.getShape();
    return (buffer ? buffer.holdsBoxes() : shape[1] == rows) &&
           origin.size() == 3 && origin[0] == 0 && origin[1] % 8 == 0 &&
           origin[2] % instruction->k() == 0 && origin[1] >= 0 &&
           origin[2] >= 0 && origin[1] <= shape[1] - rows &&
           origin[2] <= shape[2] - depth;
  };
  if (depth <= 0 || depth % instruction->k() != 0 ||
      !fits(getA(), getAOrigin(), sums.shape()[1]) ||
      !(getTransposed() ? fitsTransposed(*this)
                        : fits(getB(), getBOrigin(), sums.shape()[2])))
    return emitOpError("must take whole instructions, from whole fragments or "
                       "from groups of 8 rows of a buffer of boxes");
  if (getAsync() && (getAcc() || !getResult().hasOneUse() ||
                     !isa<AwaitMmaOp>(*getResult().user_begin()) ||
                     getResult().use_begin()->getOperandNumber() != 0))
    return emitOpError("is async, so it starts from zero and only one "
                       "await_mma uses it");
  return success();
}

GroupMmaOp AwaitMmaOp::getStart() {
  return getStarted().getDefiningOp<GroupMmaOp>();
}

SmallVector<GroupMmaOp, 1> AwaitMmaOp::getLater() {
  SmallVector<GroupMmaOp, 1> later;
  for (Operation *op = getStart()->getNextNode(); op && op != *this;
       op = op->getNextNode())
    op->walk([&](GroupMmaOp product) { later.push_back(product); });
  return later;
}

LogicalResult AwaitMmaOp::verify() {
  GroupMmaOp start = getStart();
  if (!start || !start.getAsync() || start->getBlock() != (*this)->getBlock())
    return emitOpError("must follow an async group_mma in its block");
  SmallVector<GroupMmaOp, 1> later = getLater();
  auto endsAfter = [&](GroupMmaOp op) {
    return op.getAsync() && llvm::all_of(op->getUsers(), [&](Operation *user) {
             return user->getBlock() == start->getBlock() &&
                    (*this)->isBeforeInBlock(user);
           });
  };
  if (later.size() > 1 || !llvm::all_of(later, endsAfter))
    return emitOpError("lets one more product start before it, which must be "
                       "async and end after it");
  return success();
}

LogicalResult TurnOp::verify() {
  Operation *kernel = *this;
  while (kernel && !kernel->hasAttr(kThreadsAttr))
    kernel = kernel->getParentOp();
  auto threads =
      kernel ? kernel->getAttrOfType<IntegerAttr>(kThreadsAttr) : IntegerAttr();
  if (!threads || threads.getValue() != 2 * kGroupWarps * kWarpSize)
    return emitOpError("needs a kernel of two warp groups");
  return success();
}

LogicalResult MmaOp::verify() {
  const MmaInstruction *instruction = verifyInstruction(*this, false);
  if (!instruction)
    return failure();
  if (!coverWithMma(*instruction, layoutOf(getA()), layoutOf(getB()),
                    layoutOf(getAcc())))
    return emitOpError() << "has layouts that are not fragments of "
                         << getInstruction()
                         << ", or that disagree; use lowp_tile.convert";
  return success();
}

} // namespace lowp::tile
